openapi: 3.1.0
info:
  title: Selvage
  version: set by the server
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: |
    Send events to a chain, look up their outcomes, and read blocks and state. The routes and JSON
    formats are a superset of HieraChain's. Times are Unix seconds, and hashes are hex.

    If the server has API keys or OpenID issuers, a request needs a key in `X-API-Key` or a token in
    `Authorization: Bearer`. That must have one of the scopes that the operation lists, or the scope
    `all`. It may also be limited to some chains, entities, event types, event ids and peers. A request
    beyond those limits gets 403, and lists and searches leave out what lies beyond them.

    An unknown path gets 404 and
    `{"detail": "Not Found"}`, and a wrong method gets 405. Later releases may add fields to responses.

    A query parameter or body field that is not listed here gets 422. So does one that is repeated
    with a different value, unless it is an array. A server without API keys responds with 403 to a
    request from another site's web page. If it also listens on loopback without TLS, it responds
    with 403 to a `Host` header that does not name this machine.
tags:
  - {name: events, description: Submit events and follow their outcomes}
  - {name: chains, description: "List, read and control chains and their blocks"}
  - {name: proofs, description: "Receipts, anchors and cross-chain transactions"}
  - {name: search, description: "Search a chain's events, count them, and read an entity at any moment"}
  - {name: state, description: "Committed state. A Committer's query service also serves these routes itself"}
  - {name: server, description: The server's health and version}

paths:
  /api/ledger/chains/{chain}/events:
    post:
      operationId: submitEvent
      tags: [events]
      summary: Submit an event
      description: >-
        A 2xx response means that the event is durable, and its `status` says how far it has
        progressed since. A rejection or a conflict is an outcome, with 200 and `success: false`. A
        request that gets a 4xx leaves no record. The body is at most 1,048,576 bytes.
      security: [{apiKey: [events]}]
      parameters:
        - &chain {$ref: "#/components/parameters/chain"}
        - &wait {$ref: "#/components/parameters/wait"}
        - &timeout {$ref: "#/components/parameters/timeout"}
        - &dryRun {$ref: "#/components/parameters/dryRun"}
        - &idempotencyKey {$ref: "#/components/parameters/idempotencyKey"}
        - &jws {$ref: "#/components/parameters/jws"}
      requestBody:
        required: true
        content:
          application/json:
            schema: &anyEvent
              oneOf: [{$ref: "#/components/schemas/NewEvent"}, &signedText {$ref: "#/components/schemas/SignedText"}]
            example: {entity_id: PALLET-1, event_type: packed, details: {weight: 412.5}}
      responses:
        "200": {$ref: "#/components/responses/Outcome"}
        "202": {$ref: "#/components/responses/Unfinished"}
        <<: &submissionErrors
          <<: &chainErrors
            <<: &keyErrors
              <<: &anyErrors
                "403": {$ref: "#/components/responses/Forbidden"}
                "422": {$ref: "#/components/responses/Invalid"}
              "401": {$ref: "#/components/responses/Unauthorised"}
              "429": {$ref: "#/components/responses/TooManyRequests"}
              "503": {$ref: "#/components/responses/Unavailable"}
            "400": {$ref: "#/components/responses/BadName"}
            "404": {$ref: "#/components/responses/NotFound"}
          "408": {$ref: "#/components/responses/TooSlow"}
          "409": {$ref: "#/components/responses/Conflict"}
          "413": {$ref: "#/components/responses/TooLarge"}
          "424": &noCommitter {$ref: "#/components/responses/NoCommitter"}
          "503": {$ref: "#/components/responses/SendAgain"}
    get:
      operationId: searchEvents
      tags: [search]
      summary: Find the events that meet some conditions
      description: >-
        An event must meet every condition, and a repeated parameter means "or". The answer includes
        every event that was reported `committed` before the request. A key without the scope
        `chains` or `read` finds only its own party's events. A page ends early once it exceeds 8 MiB.
      security: &searchers [{apiKey: [events]}, {apiKey: [chains]}, {apiKey: [read]}]
      parameters:
        - *chain
        - &entityIds {name: entity_id, in: query, description: The event is about one of these entities., schema: &texts {type: array, items: {type: string}}}
        - &entityPrefixes {name: entity_prefix, in: query, description: The entity's id starts with one of these texts., schema: *texts}
        - &eventTypes {name: event_type, in: query, description: The event has one of these types., schema: *texts}
        - &submitters {name: submitted_by, in: query, description: The event was sent with an API key that has one of these user ids., schema: *texts}
        - &organisations {name: organisation, in: query, description: The event was sent with an API key of one of these organisations., schema: *texts}
        - &details
          name: details
          in: query
          description: >-
            Conditions on details. Each is a parameter of its own, such as `details.lot=007`,
            `details.items.sku=A1` or `details.temperature.gt=8`. Numbers are compared with `gt`,
            `gte`, `lt` and `lte`. In a key, write a dot as `~.` and a tilde as `~~`, and put `~`
            before a key that is named like a comparison.
          style: form
          explode: true
          schema: {type: object, additionalProperties: true, examples: [{details.lot: "007"}]}
        - &from {name: from, in: query, description: "The event's `occurred_at`, or else its `timestamp`, is at or after this date, RFC 3339 time or number of Unix seconds. A date means the start of that day in UTC.", schema: &time {type: string, examples: ["2026-03-01"]}}
        - &to {name: to, in: query, description: The time that `from` tests is before this one., schema: *time}
        - &recordedFrom {name: recorded_from, in: query, description: The event's `timestamp` is at or after this time., schema: *time}
        - &recordedTo {name: recorded_to, in: query, description: The event's `timestamp` is before this time., schema: *time}
        - &statuses {name: status, in: query, description: The event has one of these outcomes. The default is `committed`., schema: {type: array, items: {type: string, enum: [committed, conflict, invalid, any]}}}
        - &latest {name: latest, in: query, description: "The event is its entity's last one, in the corrected order. This needs the scope `chains`.", schema: {type: boolean, default: false}}
        - &current {name: current, in: query, description: "The same as `latest`, except that the conditions on details must hold for the entity's `details`. The events then come in the order in which one of those details was set.", schema: {type: boolean, default: false}}
        - &standing {name: standing, in: query, description: "The event is no void, and has not been corrected.", schema: {type: boolean, default: false}}
        - {name: order, in: query, description: "`asc` for chain order, or `desc` for the newest event first.", schema: {type: string, enum: [asc, desc], default: asc}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: cursor, in: query, description: The previous page's `next_cursor`. Send the same conditions and order with it., schema: {type: string}}
      responses:
        "200":
          description: A page of events. It can be short, or even empty, and still have a `next_cursor`.
          content: {application/json: {schema: {$ref: "#/components/schemas/SearchPage"}}}
        "409":
          description: The cursor's block is not on this chain.
          content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        <<: &searchErrors
          <<: *chainErrors
          "424": *noCommitter
          "501": &noService {$ref: "#/components/responses/NoService"}
          "503": {$ref: "#/components/responses/Unavailable"}

  /api/ledger/chains/{chain}/events/bulk:
    post:
      operationId: submitEvents
      tags: [events]
      summary: Submit up to 1,000 events
      description: >-
        Each event gets its own result, and a bad event does not stop the others. The accepted
        events keep their order. The body is at most 8,388,608 bytes. Each event is at most
        1,048,576 bytes, not counting its `event_id`, `sender`, `signature` and `chain_id`. With
        `Idempotency-Key: K`, an event that has no `event_id` gets `K:N`, where N is its position,
        counted from 0. If the chain is unable to accept any event for now, the response is 503,
        with `results`.
      security: [{apiKey: [events]}]
      parameters:
        - *chain
        - *wait
        - *timeout
        - *dryRun
        - *idempotencyKey
        - name: atomic
          in: query
          description: >-
            Records the events as one atomic group, so that all of them commit or none does. One
            failed rule rejects them all, and one wrong `expected_version` makes them all `conflict`.
            A bad event, or an entity or id that appears twice, refuses the whole request with 422.
            A group that takes over 4,194,304 bytes as a transaction gets 413. The same events, in
            any order, are a retry. Any other use of one of their ids gets 409.
          schema: {type: boolean, default: false}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              oneOf:
                - type: object
                  required: [events]
                  additionalProperties: false
                  properties:
                    events: &newEvents
                      type: array
                      minItems: 1
                      maxItems: 1000
                      items: *anyEvent
                - *newEvents
      responses:
        "200":
          description: A result for each event.
          content: &bulk {application/json: {schema: {$ref: "#/components/schemas/BulkOutcome"}}}
        "202": {description: The timeout expired before every event reached the stage in `wait`., content: *bulk}
        <<: *submissionErrors

  /api/ledger/chains/{chain}/events/{event_id}:
    get:
      operationId: getEventStatus
      tags: [events]
      summary: Get an event's outcome
      security: *searchers
      parameters:
        - *chain
        - {name: event_id, in: path, required: true, schema: &string {type: string}}
        - &id
          name: id
          in: query
          description: Replaces the id or key in the path. Use it for a value that a path cannot hold, such as `..`.
          schema: *string
        - *wait
        - *timeout
      responses:
        "200": {$ref: "#/components/responses/Outcome"}
        "202": {$ref: "#/components/responses/Unfinished"}
        "424": *noCommitter
        <<: &readErrors
          <<: *chainErrors
          "503": &unavailable {$ref: "#/components/responses/Unavailable"}

  /api/ledger/chains/{chain}/outcomes:
    post:
      operationId: getOutcomes
      tags: [events]
      summary: Get the outcomes of up to 1,000 events
      security: *searchers
      parameters: [*chain, *wait, *timeout]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [event_ids]
              additionalProperties: false
              properties: {event_ids: {type: array, maxItems: 1000, items: *string}}
      responses:
        "200":
          description: The outcome for each id, in the order of the request, or null if the chain has no such event.
          content: &outcomes
            application/json:
              schema:
                type: object
                required: [outcomes]
                properties:
                  outcomes:
                    type: array
                    items: {oneOf: [{$ref: "#/components/schemas/Outcome"}, {type: "null"}]}
        "202": {description: The timeout expired before every event reached the stage in `wait`., content: *outcomes}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "424": *noCommitter
        <<: *readErrors

  /api/ledger/chains/{chain}/id-prefix:
    get:
      operationId: getIdPrefix
      tags: [events]
      summary: Get the prefix for the event ids that a client generates
      security: *searchers
      parameters: [*chain]
      responses:
        "200":
          description: The first of the caller's `event_id_prefixes`, or an empty text if it has none.
          content:
            application/json:
              schema:
                type: object
                required: [event_id_prefix]
                properties:
                  event_id_prefix: {type: string}
        <<: *keyErrors

  /api/ledger/chains/{chain}/feed:
    get:
      operationId: followEvents
      tags: [events]
      summary: Stream the chain's events with their statuses, as server-sent events
      description: >-
        Each event is sent once, in block order. A message's `id` is a cursor, and its `data` is an
        `OrderedEvent`. A message without data only advances the cursor. A named message ends the
        stream: `end`, `stalled`, `renew` or `failure`. After `renew` or `failure`, reconnect with
        the last cursor.
      security: &readers [{apiKey: [chains]}, {apiKey: [read]}]
      parameters:
        - *chain
        - {name: cursor, in: query, description: "Start after the message with this id or, for `now`, after the newest event.", schema: *string}
        - {name: Last-Event-ID, in: header, description: "The same as `cursor`, which it overrides.", schema: *string}
        - {name: from_block, in: query, description: "Without a cursor, start with this block.", schema: {type: integer, minimum: 0, default: 0}}
        - {name: entity_id, in: query, description: Send only the events of these entities., schema: &strings {type: array, items: *string}}
        - {name: entity_prefix, in: query, description: Send only the events of entities whose ids have one of these prefixes., schema: *strings}
        - {name: event_type, in: query, description: Send only the events of these types., schema: *strings}
        - name: wait
          in: query
          description: With `ordered`, the feed does not wait for the Committer, and every event has the status `ordered`.
          schema: {type: string, enum: [ordered, committed], default: committed}
        - {name: follow, in: query, description: "If false, the stream ends after the blocks that the chain has now.", schema: {type: boolean, default: true}}
        - name: timeout
          in: query
          description: With `follow=false`, how many seconds to wait for an event's final status before ending with `stalled`.
          schema: {type: number, minimum: 0, maximum: 120, default: 25}
      responses:
        "200":
          description: The stream of events.
          content:
            text/event-stream:
              schema:
                type: string
                description: Server-sent events. The `data` of each unnamed message is an `OrderedEvent` in JSON.
        "409":
          description: The cursor's block is not on this chain. After a restore, `cursor` marks where the old and the new history diverge.
          content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        "424": *noCommitter
        <<: *readErrors

  /api/admin/chains/{chain}/secure-events:
    post:
      operationId: submitSignedEvent
      tags: [events]
      summary: Submit a signed event
      description: >-
        This works like submitting an event, but requires a signature and has no fields for
        off-chain data. An invalid signature, or a `timestamp` that is more than 300 seconds from
        the server's time, gets 422. A `nonce` that the sender has used within 600 seconds gets 409.
        A sender who is not among the trusted signers gets 403.
      security: [{apiKey: [chains]}]
      parameters: [*chain, *wait, *timeout, *dryRun, *idempotencyKey, *jws]
      requestBody:
        required: true
        content: {application/json: {schema: {oneOf: [{$ref: "#/components/schemas/SignedEvent"}, *signedText]}}}
      responses:
        "200":
          description: The event is durable.
          content: &signed {application/json: {schema: {$ref: "#/components/schemas/SignedOutcome"}}}
        "202": {description: The timeout expired before the event reached the stage in `wait`., content: *signed}
        <<: *submissionErrors

  /api/ledger/entities/{entity_id}/trace:
    get:
      operationId: traceEntity
      tags: [events]
      summary: List an entity's events, grouped by chain and oldest first
      description: A page ends early once it exceeds 16 MiB. For an unknown entity, the lists are empty.
      security: *readers
      parameters:
        - {name: entity_id, in: path, required: true, schema: *string}
        - *id
        - {name: chain_name, in: query, description: Search only this chain., schema: *string}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
        - &cursor {name: cursor, in: query, description: The previous page's `next_cursor`., schema: *string}
        - name: wait
          in: query
          description: With `ordered`, the Committer is not asked, and every event has the status `ordered`.
          schema: {type: string, enum: [ordered, committed], default: committed}
        - &resolveCid
          name: resolve_cid
          in: query
          description: Accepted because HieraChain's SDK sends it. Off-chain data is always returned as its reference.
          schema: {type: boolean}
      responses:
        "200":
          description: A page of events.
          content: {application/json: {schema: {$ref: "#/components/schemas/Trace"}}}
        <<: *readErrors

  /api/ledger/chains/{chain}/entities/{entity_id}:
    get:
      operationId: getEntity
      tags: [search]
      summary: Get an entity's state, details and counts of events, now or as the chain had it earlier
      description: An entity that had no committed event at that point gets 404.
      security: *readers
      parameters:
        - *chain
        - {name: entity_id, in: path, required: true, schema: *string}
        - *id
        - {name: as_of, in: query, description: "Count only the events that were recorded at or before this date, RFC 3339 time or number of Unix seconds.", schema: *time}
        - {name: as_of_block, in: query, description: Count only the events up to the end of this block., schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: The entity's state.
          content: {application/json: {schema: {$ref: "#/components/schemas/EntityState"}}}
        <<: *searchErrors

  /api/ledger/chains/{chain}/entities/{entity_id}/lineage:
    get:
      operationId: getLineage
      tags: [search]
      summary: List what was made from an entity, or what it was made from
      description: >-
        This follows the `inputs` of committed events that have not been corrected, nearest links
        first. Every page shows the chain as of the first page. An entity that has no committed event
        and is no event's input gets 404. A page ends early once it exceeds 8 MiB.
      security: *readers
      parameters:
        - *chain
        - {name: entity_id, in: path, required: true, schema: *string}
        - *id
        - {name: direction, in: query, description: "`forward` to what was made from the entity, or `back` to what it was made from.", schema: {type: string, enum: [forward, back], default: forward}}
        - {name: depth, in: query, description: The most links to follow in a row. By default there is no limit., schema: {type: integer, minimum: 1}}
        - {name: limit, in: query, description: The most links in the page., schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: cursor, in: query, description: The previous page's `next_cursor`. Send the same direction and depth with it., schema: {type: string}}
      responses:
        "200":
          description: A page of links, and the entities that they reach.
          content: {application/json: {schema: {$ref: "#/components/schemas/LineagePage"}}}
        "409":
          description: The cursor's block is not on this chain.
          content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        <<: *searchErrors

  /api/ledger/chains/{chain}/summary:
    get:
      operationId: summariseEvents
      tags: [search]
      summary: Count the events that meet some conditions, by type and by hour or day
      description: The conditions are those of a search. A summary has at most 10,000 counts, one for each event type in each bucket.
      security: *searchers
      parameters:
        - *chain
        - *entityIds
        - *entityPrefixes
        - *eventTypes
        - *submitters
        - *organisations
        - *details
        - *from
        - *to
        - *recordedFrom
        - *recordedTo
        - *statuses
        - *latest
        - *current
        - *standing
        - {name: interval, in: query, description: "The length of a bucket, in UTC.", schema: {type: string, enum: [hour, day], default: day}}
      responses:
        "200":
          description: The counts.
          content: {application/json: {schema: {$ref: "#/components/schemas/EventSummary"}}}
        <<: *searchErrors

  /api/ledger/chains:
    get:
      operationId: listChains
      tags: [chains]
      summary: List the server's chains, with `main_chain` first
      security: *readers
      responses:
        "200":
          description: The chains.
          content:
            application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Chain"}}}
        <<: *keyErrors

  /api/ledger/chains/{chain}/create:
    post:
      operationId: createChain
      tags: [chains]
      summary: Create a chain
      description: >-
        `selvage dev` runs up to 64 chains, each with its own Committer. Any other server runs one
        chain, and responds with 409 and instructions for creating another.
      security: [{apiKey: [chains]}]
      parameters:
        - *chain
        - {name: chain_type, in: query, description: Accepted for HieraChain's clients. Selvage has only one type of chain., schema: {type: string, enum: [generic]}}
      responses:
        "200":
          description: The chain already exists.
          content: &done {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        "201": {description: "The chain was created, and accepts events.", content: *done}
        "400": {$ref: "#/components/responses/BadName"}
        "409":
          description: This server cannot run another chain.
          content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        "503": *unavailable
        <<: *keyErrors

  /api/ledger/chains/{chain}/stats:
    get:
      operationId: getStats
      tags: [chains]
      summary: Get a chain's counters and state, and its Committer's lag
      security: *readers
      parameters: [*chain]
      responses:
        "200":
          description: The chain's counters and health.
          content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}
        <<: *chainErrors

  /api/ledger/chains/{chain}/replicas:
    get:
      operationId: getReplicas
      tags: [chains]
      summary: Get the status of each replica, and the age of the last backup
      description: The responding replica asks the others, and waits up to 2 seconds for them. It needs no quorum.
      security: *readers
      parameters: [*chain]
      responses:
        "200":
          description: What the replicas have answered.
          content: {application/json: {schema: {$ref: "#/components/schemas/Replicas"}}}
        <<: *chainErrors

  /api/ledger/chains/{chain}/rejections:
    get:
      operationId: listRejections
      tags: [events]
      summary: List rejected events, newest first
      description: >-
        A chain keeps none of a rejected event's text. A key that may only write sees its own party's
        rejections, and a key with `entity_prefixes` sees those sent under its own name. For such
        keys, a page may be short or empty although it is not the last.
      security: *searchers
      parameters:
        - *chain
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - *cursor
      responses:
        "200":
          description: A page of rejected events.
          content: {application/json: {schema: {$ref: "#/components/schemas/RejectionPage"}}}
        <<: *readErrors

  /api/ledger/chains/{chain}/blocks:
    get:
      operationId: listBlocks
      tags: [chains]
      summary: List blocks, oldest first
      description: A page ends early once it exceeds 16 MiB. Events start in block 2.
      security: *readers
      parameters:
        - *chain
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 10}}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - &raw {$ref: "#/components/parameters/raw"}
        - *resolveCid
      responses:
        "200":
          description: A page of blocks.
          content: {application/json: {schema: {$ref: "#/components/schemas/BlockPage"}}}
        <<: *readErrors

  /api/ledger/chains/{chain}/blocks/{block}:
    get:
      operationId: getBlock
      tags: [chains]
      summary: Get one block
      security: *readers
      parameters:
        - *chain
        - {name: block, in: path, required: true, description: The block's index or hash., schema: *string}
        - *raw
        - *resolveCid
      responses:
        "200":
          description: The block.
          content: {application/json: {schema: {$ref: "#/components/schemas/Block"}}}
        <<: *readErrors

  /api/ledger/chains/{chain}/genesis:
    get:
      operationId: getGenesis
      tags: [chains]
      summary: Get block 0, which a Committer needs as its root of trust
      security: *readers
      parameters: [*chain]
      responses:
        "200":
          description: A Fabric-X `common.Block`, as protobuf.
          content: &protobuf {application/octet-stream: {schema: {type: string, format: binary}}}
        <<: *chainErrors

  /api/ledger/chains/{chain}/log/checkpoint:
    get:
      operationId: getCheckpoint
      tags: [chains]
      summary: Get the last witnessed checkpoint of the chain's transparency log, or the newest if there is none
      description: This route and the tiles make `log/` a C2SP `tlog-tiles` log. They need no API key.
      parameters: [*chain]
      responses: &checkpoint
        "200":
          description: A C2SP checkpoint, as a signed note.
          content: {"text/plain; charset=utf-8": {schema: {type: string}}}
        "409": {description: The chain's config names no checkpoint key., content: *error}
        "503": *unavailable
        <<: *chainErrors

  /api/ledger/chains/{chain}/log/latest:
    get:
      operationId: getLatestCheckpoint
      tags: [chains]
      summary: Get the newest checkpoint, without cosignatures
      parameters:
        - *chain
        - name: after
          in: query
          description: The SHA-256 of an earlier checkpoint. The new one repeats it in an extension line, which proves their order.
          schema: {type: string, pattern: "^[0-9a-fA-F]{64}$"}
      responses: *checkpoint

  /api/ledger/chains/{chain}/log/tile/{tile}:
    get:
      operationId: getTile
      tags: [chains]
      summary: Get a tile of hashes, or a bundle of entries, of the chain's transparency log
      parameters:
        - *chain
        - {name: tile, in: path, required: true, schema: {type: string}, description: "A C2SP tile path, such as `0/000.p/17` or `entries/x001/234`."}
      responses:
        "200": {description: The tile., content: *protobuf}
        "503": *unavailable
        <<: *chainErrors

  /api/ledger/chains/{chain}/erasures:
    post:
      operationId: erase
      tags: [chains]
      summary: Erase the erasable values of some events
      description: >-
        The erasure is recorded as the event `erasure` of the entity `SYSTEM`, which lists the events
        and the names of their details. The request waits until every replica and the archive have
        confirmed that the values are gone. Repeating it is safe.
      security: [{apiKey: [erase]}]
      parameters:
        - *chain
        - {name: dry_run, in: query, description: "Only list what would be erased.", schema: {type: boolean, default: false}}
        - {name: timeout, in: query, description: How many seconds to wait for the copies., schema: {type: number, minimum: 0, maximum: 120, default: 25}}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewErasure"}}}
      responses:
        "200":
          description: Every copy has confirmed the erasure, or there was nothing to erase, or this is a dry run.
          content: &erasure {application/json: {schema: {$ref: "#/components/schemas/Erasure"}}}
        "202": &unfinishedErasure {description: "The erasure is recorded, and a copy has not confirmed it yet.", content: *erasure}
        "409": {description: "A value was not sent as erasable, so nothing was erased. `not_erasable` lists the events.", content: *error}
        "413": {description: The body is over 2 MiB., content: *error}
        "424": {description: "A search needs a Committer, and the chain has none.", content: *error}
        "501": {description: "A search needs the history service, and the chain has none.", content: *error}
        "503": *unavailable
        <<: *chainErrors

  /api/ledger/chains/{chain}/erasures/{erasure_id}:
    get:
      operationId: getErasure
      tags: [chains]
      summary: Get how far an erasure has got
      security: [{apiKey: [erase]}, {apiKey: [chains]}, {apiKey: [read]}]
      parameters:
        - *chain
        - {name: erasure_id, in: path, required: true, schema: *string}
        - {name: timeout, in: query, description: How many seconds to wait for the copies., schema: {type: number, minimum: 0, maximum: 120, default: 0}}
      responses:
        "200": {description: Every copy has confirmed the erasure., content: *erasure}
        "202": *unfinishedErasure
        "503": *unavailable
        <<: *chainErrors

  /api/ledger/chains/{chain}/flush:
    post:
      operationId: flush
      tags: [chains]
      summary: Put the pending events in a block now
      description: The response does not wait for the block. An event's status shows when its block is stored.
      security: &admin [{apiKey: [admin]}]
      parameters: [*chain]
      responses: &controlled
        "200": {description: The action was carried out., content: *done}
        "503": *unavailable
        <<: *chainErrors

  /api/ledger/chains/{chain}/lockdown:
    post:
      operationId: lockdown
      tags: [chains]
      summary: Stop accepting events and sealing blocks
      description: A lockdown applies to every replica, and survives restarts. Reads continue to work.
      security: *admin
      parameters: [*chain]
      responses: *controlled

  /api/ledger/chains/{chain}/resume:
    post:
      operationId: resume
      tags: [chains]
      summary: End a lockdown
      security: *admin
      parameters: [*chain]
      responses:
        "409": {description: "The chain stays locked down, because the SubChain's `spec.lockdown` is true.", content: *error}
        <<: *controlled

  /api/ledger/chains/{chain}/accept-loss:
    post:
      operationId: acceptLoss
      tags: [chains]
      summary: Continue without the replicas that an out-of-date replica is waiting for
      description: >-
        Events that only those replicas hold are lost, and the replicas cannot rejoin until their
        volumes are emptied. The chain records the decision as the event `loss_accepted` of the
        entity `SYSTEM`.
      security: *admin
      parameters: [*chain]
      responses:
        "409": {description: No replica is waiting for another., content: *error}
        <<: *controlled

  /api/ledger/chains/{chain}/config:
    get:
      operationId: getConfig
      tags: [chains]
      summary: Get the keys and the member organisations in force, and the changes that led to them
      security: [{apiKey: [chains]}, {apiKey: [read]}, {apiKey: [admin]}]
      parameters: [*chain]
      responses:
        "200": &configInForce
          description: The config in force.
          content: {application/json: {schema: {$ref: "#/components/schemas/ChainConfig"}}}
        <<: *readErrors
    post:
      operationId: submitConfig
      tags: [chains]
      summary: Submit a config change that the chain's admin has signed
      description: >-
        `selvage chain rotate --identity` calls this, and the server needs no admin key for it.
        Repeating the request is safe. The chain records each change as the event `config_changed`
        of the entity `SYSTEM`.
      security: *admin
      parameters: [*chain]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [envelope]
              additionalProperties: false
              properties:
                envelope: {type: string, contentEncoding: base64, description: "A `common.Envelope` of the type CONFIG, of at most 1,048,576 bytes."}
      responses: &reconfiguredWithBody
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        <<: &reconfigured
          "200": *configInForce
          "409": {description: "The change cannot be made now or here, and `reason` says why.", content: *error}
          <<: *readErrors

  /api/ledger/chains/{chain}/config/rotate:
    post:
      operationId: rotateKey
      tags: [chains]
      summary: Replace one of the chain's keys, on a server that has the admin key
      description: The server writes the new key to its own identity. Events are accepted throughout.
      security: *admin
      parameters:
        - *chain
        - {name: key, in: query, required: true, description: The key to replace., schema: &keyRole {type: string, enum: [orderer, endorser, admin, cluster, checkpoint, outcome]}}
        - {name: finish, in: query, description: "For `checkpoint`, make no new key, and stop signing with the older ones. The response is 409 while a witness has not accepted the new key.", schema: {type: boolean, default: false}}
        - {name: force, in: query, description: "With `finish`, do not wait for the witnesses.", schema: {type: boolean, default: false}}
      responses: *reconfigured

  /api/ledger/chains/{chain}/config/name-keys:
    post:
      operationId: nameKeys
      tags: [chains]
      summary: Give a chain from release 0.1.0 the keys that it lacks, on a server that has the admin key
      description: Any other change does this too. If the config names every key, nothing changes.
      security: *admin
      parameters: [*chain]
      responses: *reconfigured

  /api/ledger/chains/{chain}/config/organisations:
    post:
      operationId: setOrganisation
      tags: [chains]
      summary: Add or replace a member organisation, on a server that has the admin key
      description: An organisation with the same name loses every certificate and list that the body leaves out.
      security: *admin
      parameters: [*chain]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Organisation"}}}
      responses: *reconfiguredWithBody

  /api/ledger/chains/{chain}/config/organisations/remove:
    post:
      operationId: removeOrganisation
      tags: [chains]
      summary: Remove a member organisation, on a server that has the admin key
      description: If the chain has no such organisation, the response is 404.
      security: *admin
      parameters:
        - *chain
        - {name: name, in: query, required: true, description: The organisation's name., schema: *string}
      responses: *reconfigured

  /api/ledger/chains/{chain}/backup/state:
    get:
      operationId: getBackupState
      tags: [chains]
      summary: Get the chain's size and its pending events, for `selvage chain backup`
      security: &backup [{apiKey: [admin]}, {apiKey: [backup]}]
      parameters: [*chain]
      responses:
        "200":
          description: A `selvage.v1.raft.Snapshot`, as protobuf.
          content: *protobuf
        <<: *readErrors

  /api/ledger/chains/{chain}/backup/records:
    get:
      operationId: getBackupRecords
      tags: [chains]
      summary: Get the next few MiB of blocks and rejections, for `selvage chain backup`
      security: *backup
      parameters:
        - *chain
        - {name: blocks, in: query, description: The number of blocks that the backup already has., schema: {type: integer, default: 0}}
        - {name: rejections, in: query, description: The number of rejections that the backup already has., schema: {type: integer, default: 0}}
      responses:
        "200":
          description: A `selvage.v1.raft.Backfill`, as protobuf.
          content: *protobuf
        <<: *readErrors

  /api/ledger/chains/{chain}/backup/values:
    get:
      operationId: getBackupValues
      tags: [chains]
      summary: Get the erasable values and the deletions of the next few blocks, for `selvage chain backup`
      security: *backup
      parameters:
        - *chain
        - {name: start, in: query, description: The first block., schema: {type: integer, default: 0}}
        - {name: end, in: query, description: "The block after the last. By default, the chain's height.", schema: {type: integer}}
      responses:
        "200":
          description: A `selvage.v1.ValueBatch`, as protobuf.
          content: *protobuf
        <<: *readErrors

  /api/ledger/chains/{chain}/backup/completed:
    post:
      operationId: recordBackup
      tags: [chains]
      summary: Record that a backup has just succeeded, for `selvage chain backup`
      description: The replicas keep the time beside the chain, which does not change.
      security: *backup
      parameters: [*chain]
      responses: *controlled

  /api/ledger/chains/{chain}/events/{event_id}/receipt:
    get:
      operationId: getReceipt
      tags: [proofs]
      summary: Get the proof that an event was ordered, and of its outcome
      description: "`selvage proof verify` checks a receipt offline, against the chain's block 0."
      security: *searchers
      parameters:
        - *chain
        - {name: event_id, in: path, required: true, schema: *string}
        - *id
        - name: wait
          in: query
          description: "`ordered` leaves out the outcome, and so needs no Committer. With `committed`, a chain that cannot prove outcomes answers 424."
          schema: {type: string, enum: [ordered, committed]}
        - name: witnessed
          in: query
          description: Whether to wait for a witnessed checkpoint that covers the event's block. A chain without witnesses answers 424.
          schema: {type: boolean, default: false}
        - name: timeout
          in: query
          description: How many seconds to wait for the event's block, the Committer and the witnesses. After that, the response is 503.
          schema: {type: number, minimum: 0, maximum: 120, default: 25}
      responses:
        "200":
          description: The receipt.
          headers:
            Selvage-Ordering-Only: {description: "Why the receipt has no outcome, if it has none.", schema: *string}
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
        "409": {description: "The event was rejected, or the id belongs to a transaction that was sent with Broadcast.", content: *error}
        "424": {description: The chain cannot give the proof that `wait` or `witnessed` asks for., content: *error}
        <<: *readErrors

  /api/ledger/chains/{chain}/config/blocks:
    get:
      operationId: getConfigBlocks
      tags: [proofs]
      summary: Get the config blocks after block 0, with which a verifier refuses replaced keys
      security: *readers
      parameters: [*chain]
      responses:
        "200":
          description: The file that `selvage proof verify --configs` takes.
          content:
            application/json:
              schema:
                type: object
                required: [genesis_hash, configs]
                properties:
                  genesis_hash: *string
                  configs: {$ref: "#/components/schemas/ConfigBlocks"}
        <<: *readErrors

  /api/ledger/chains/{chain}/submit-proof:
    post:
      operationId: submitProof
      tags: [proofs]
      summary: Anchor the chain's newest block on its parent chain now
      description: Each head is recorded only once. If the parent cannot be reached, the response is 503.
      security: [{apiKey: [proofs]}]
      parameters: [*chain]
      responses:
        "200": &anchored
          description: The head is recorded in a block of the parent chain.
          content: {application/json: {schema: {$ref: "#/components/schemas/Anchored"}}}
        "409": {description: The chain has no parent., content: *error}
        <<: *readErrors

  /api/ledger/chains/{chain}/anchors:
    post:
      operationId: recordAnchor
      tags: [proofs]
      summary: Record another chain's head on this chain
      description: The ordering service of a child chain calls this. Certification rules do not apply to anchors.
      security: [{apiKey: [proofs]}]
      parameters: [*chain]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [sub_chain_name, genesis, block]
              additionalProperties: false
              properties:
                sub_chain_name: *string
                genesis: {type: string, contentEncoding: base64, description: The child chain's block 0.}
                configs: {$ref: "#/components/schemas/ConfigBlocks"}
                block: {$ref: "#/components/schemas/SignedBlock"}
      responses:
        "200": *anchored
        <<: &bodyErrors
          "408": {$ref: "#/components/responses/TooSlow"}
          "409": {$ref: "#/components/responses/Conflict"}
          "413": {$ref: "#/components/responses/TooLarge"}
          <<: *readErrors

  /api/ledger/chains/{chain}/cross-chain:
    post:
      operationId: beginTransaction
      tags: [proofs]
      summary: Put an event on this chain and on a peer, or on neither
      description: >-
        A 2xx response means that the transaction is durable, and that this chain will bring it to a
        commit or a rollback. A rollback is an outcome, with 200 and `success: false`. The body is
        at most 1,048,576 bytes.
      security: [{apiKey: [events]}]
      parameters:
        - *chain
        - &untilFinal
          name: wait
          in: query
          description: Respond only once the transaction is rolled back, or this chain's event has reached this stage.
          schema: {type: string, enum: [ordered, committed]}
        - {$ref: "#/components/parameters/timeout"}
        - {name: dry_run, in: query, description: Cross-chain transactions do not support dry runs., schema: {type: boolean, enum: [false]}}
        - {$ref: "#/components/parameters/idempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewTransaction"}}}
      responses:
        "200": &transaction
          description: The transaction's current status.
          content: &transactionBody {application/json: {schema: {$ref: "#/components/schemas/Transaction"}}}
        "202": &undecided {description: The timeout expired before the transaction was final., content: *transactionBody}
        <<: *bodyErrors
    get:
      operationId: listUnfinishedTransactions
      tags: [proofs]
      summary: List the transactions, from or to this chain, that are waiting for the other chain
      description: A transaction that is `rolled_back` is listed until its destination has confirmed the rollback.
      security: [{apiKey: [admin]}, {apiKey: [read]}]
      parameters: [*chain]
      responses:
        "200":
          description: Every unfinished transaction.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Transaction"}}
        <<: *readErrors

  /api/ledger/chains/{chain}/cross-chain/{transaction_id}/settle:
    post:
      operationId: settleTransaction
      tags: [proofs]
      summary: End an unfinished transaction without the other chain
      description: >-
        The chain records the action as the event `transaction_settled` of the entity `SYSTEM`. An
        action that differs from the source's decision leaves the event on only one chain.
      security: *admin
      parameters:
        - *chain
        - {name: transaction_id, in: path, required: true, schema: *string}
        - *id
        - name: action
          in: query
          required: true
          description: >-
            On the destination, `commit` or `rollback` ends a prepared transaction. On the source,
            `forget` ends a transaction that is already decided.
          schema: {type: string, enum: [commit, rollback, forget]}
      responses:
        "200": {description: The transaction is settled., content: *done}
        "409": {description: The action does not apply to the transaction., content: *error}
        <<: *readErrors

  /api/ledger/chains/{chain}/cross-chain/{transaction_id}:
    get:
      operationId: getTransaction
      tags: [proofs]
      summary: Get the status of a transaction from or to this chain
      security: *searchers
      parameters:
        - *chain
        - {name: transaction_id, in: path, required: true, schema: *string}
        - *id
        - *untilFinal
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "200": *transaction
        "202": *undecided
        "424": *noCommitter
        <<: *readErrors

  /api/ledger/health:
    get:
      operationId: health
      tags: [server]
      summary: Check that the server responds
      responses: &healthy
        "200":
          description: "`status` is `healthy`."
          content: &health {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
        <<: *anyErrors

  /health:
    get:
      operationId: rootHealth
      tags: [server]
      summary: Check that the server responds, at the path that HieraChain's SDK 0.2.0 uses
      responses: *healthy

  /api/ledger/ready:
    get:
      operationId: ready
      tags: [server]
      summary: Check that every chain accepts events
      parameters:
        - name: committers
          in: query
          description: If true, a Committer that is stalled or unreachable also causes a 503.
          schema: {type: boolean, default: false}
      responses:
        "200": {description: "`status` is `ready`.", content: *health}
        "503": {description: "`status` is `not_ready`, for example during a lockdown.", content: *health}
        <<: *anyErrors

  /api/admin/status:
    get:
      operationId: status
      tags: [server]
      summary: Get the server's version and uptime
      responses:
        "200":
          description: The server's status.
          content: {application/json: {schema: {$ref: "#/components/schemas/NodeStatus"}}}
        <<: *anyErrors

  /openapi.json:
    get:
      operationId: openapi
      tags: [server]
      summary: Get this OpenAPI document
      responses:
        "200": {description: The document., content: {application/json: {schema: {type: object, additionalProperties: true}}}}
        <<: *anyErrors

  /api/state/namespaces:
    get:
      operationId: listNamespaces
      tags: [state]
      summary: List the namespaces of a chain's state
      security: *readers
      parameters:
        - &stateChain
          name: chain_name
          in: query
          description: >-
            The chain whose state to read. An ordering service reads its first chain's state by
            default. A query service has the state of one chain, and refuses any
            other name.
          schema: *string
      responses:
        "200":
          description: The names of the namespaces.
          content:
            application/json:
              schema:
                type: object
                properties:
                  namespaces: *strings
                  <<: &asOf
                    chain: {type: [string, "null"], description: The chain whose state was read. It is null until block 0 is committed.}
                    height: {type: [integer, "null"], description: The response reflects at least this many blocks.}
        <<: &stateErrors
          <<: *keyErrors
          "404": {$ref: "#/components/responses/NotFound"}
          "409": {description: The service holds another chain's state., content: *error}
          "424": *noCommitter
          "501": *noService
          "503": *unavailable

  /api/state/namespaces/{namespace}/keys/{key}:
    get:
      operationId: getState
      tags: [state]
      summary: Get a key's value and version
      description: In the namespace `events`, a key is an `entity_id`, and its value is that entity's latest committed event.
      security: *readers
      parameters:
        - &namespace {name: namespace, in: path, required: true, schema: {type: string, examples: [events]}}
        - {name: key, in: path, required: true, schema: *string}
        - *id
        - &encoding
          name: encoding
          in: query
          description: With `hex`, keys in the request, and keys and values in the response, are in hex.
          schema: {type: string, enum: [hex]}
        - *stateChain
      responses:
        "200":
          description: The row, with the `chain` and `height` of the state. A 404 also has those two fields.
          content: {application/json: {schema: {$ref: "#/components/schemas/Row"}}}
        <<: *stateErrors

  /api/state/namespaces/{namespace}/keys:
    get:
      operationId: listState
      tags: [state]
      summary: List a namespace's rows, ordered by key
      security: *readers
      parameters:
        - *namespace
        - {name: prefix, in: query, schema: *string}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - *cursor
        - *encoding
        - *stateChain
      responses:
        "200":
          description: A page of rows.
          content:
            application/json:
              schema:
                type: object
                required: [rows, next_cursor]
                properties:
                  rows: {type: array, items: {$ref: "#/components/schemas/Row"}}
                  next_cursor: &nextCursor {type: [string, "null"], description: "The `cursor` for the next page, or null on the last page."}
                  <<: *asOf
        <<: *stateErrors

  /api/state/transactions/{tx_id}:
    get:
      operationId: getTransactionStatus
      tags: [state]
      summary: Get the Committer's status for a transaction or an event
      security: *readers
      parameters: [{name: tx_id, in: path, required: true, schema: *string}, *id, *stateChain]
      responses:
        "200":
          description: The status, with Fabric-X's name and code.
          content:
            application/json:
              schema:
                type: object
                required: [tx_id, status, status_code, block, index]
                properties:
                  tx_id: *string
                  group_id: {type: string, description: "If `tx_id` is an event of an atomic group, the id of that group's transaction."}
                  status: {type: string, examples: [COMMITTED, ABORTED_MVCC_CONFLICT]}
                  status_code: &integer {type: integer}
                  block: *integer
                  index: *integer
                  <<: *asOf
        <<: *stateErrors

components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-API-Key}
    bearer: {type: http, scheme: bearer, bearerFormat: JWT, description: A token of an OpenID issuer that the server's settings list.}

  parameters:
    chain:
      name: chain
      in: path
      required: true
      schema: {type: string, pattern: "^[A-Za-z0-9_-]{1,64}$", examples: [default]}
    wait:
      name: wait
      in: query
      description: >-
        Respond only once the event is rejected or has reached this stage. If the server's settings
        name no Committer, `committed` is the same as `ordered`. A SubChain on Kubernetes that has
        no Committer refuses `committed` with 424.
      schema: {type: string, enum: [ordered, committed]}
    timeout:
      name: timeout
      in: query
      description: How many seconds to wait. After that, the response is 202 with the current status, or 503 if the chain or its Committer has not answered.
      schema: {type: number, minimum: 0, maximum: 120, default: 25}
    idempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same as `event_id`. If both are sent, they must be equal.
      schema: &name {type: string, minLength: 1, maxLength: 256}
    dryRun:
      name: dry_run
      in: query
      description: >-
        Record nothing, and respond as the chain and its rules would. A new event that would be
        accepted is `pending`, and an event that the chain already has gets its real status. The
        response has `dry_run: true`.
      schema: {type: boolean, default: false}
    jws:
      name: X-JWS-Signature
      in: header
      description: A detached JWS over the body. The body must then have the fields that `signed_text` requires.
      schema: &detached {type: string, maxLength: 8192, pattern: '^[A-Za-z0-9_-]+\.\.[A-Za-z0-9_-]+$'}
    raw:
      name: raw
      in: query
      description: Include each block's stored bytes, from which every hash and signature can be verified.
      schema: {type: boolean, default: false}

  responses:
    Outcome:
      description: The event is durable. The body gives its outcome.
      content: &outcome {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}
    Unfinished:
      description: The event is durable, but the timeout expired before it reached the stage in `wait`.
      content: *outcome
    BadName: {description: The chain's name is invalid., content: *error}
    Unauthorised: {description: "The API key or token is missing, invalid or expired.", content: *error}
    Forbidden: {description: "The API key or token lacks the scope, or the request is beyond its limits, or the chain does not trust the signer, or a server without API keys refuses the request's origin or host.", content: *error}
    NotFound: {description: "There is no such chain, block, event or key. An event that the API key or token may not read gets this too.", content: *error}
    TooSlow: {description: The body took more than 30 seconds to arrive., content: *error}
    Conflict: {description: "The id belongs to an event with different content or from another party, or the nonce has been used.", content: *error}
    TooLarge: {description: The body exceeds its size limit., content: *error}
    Invalid: {description: The input is invalid. `detail` names each bad field and its limit., content: *error}
    NoCommitter: {description: "The request needs a Committer, and the chain has none.", content: *error}
    NoService: {description: "The chain has a Committer, but the server's settings do not name the service that answers this route.", content: *error}
    TooManyRequests:
      description: The API key is over its rate limit.
      headers: &retryAfter
        Retry-After: {description: How many seconds to wait before trying again., schema: {type: integer}}
      content: *error
    Unavailable:
      description: The server cannot answer now. `message` gives the cause.
      headers: *retryAfter
      content: *error
    SendAgain:
      description: The chain is full, locked down or out of service, a cross-chain transaction has reserved the entity, or the chain cannot read the status of a retried event or compare its erasable values. Send the event again with the same id.
      headers:
        <<: *retryAfter
        X-Lockdown-Mode: {description: Present during a lockdown., schema: {type: string, enum: ["true"]}}
      content: *error

  schemas:
    NewEvent:
      type: object
      description: An event to submit. If it has a `signature`, it is verified as a signed event.
      required: [entity_id, event_type]
      additionalProperties: false
      properties:
        entity_id:
          type: string
          minLength: 1
          maxLength: 512
          description: The entity that the event is about. It must not be blank or `SYSTEM`.
        event_type: *name
        <<: &eventFields
          details:
            type: [object, "null"]
            additionalProperties: true
            description: >-
              The sender's own data, which is stored as sent, with every digit. It may have at most
              10 levels of objects and arrays, counting itself. A key may appear only once in its
              object. A number may have at most 1,000 characters, and a float must be within the
              range of a double.
          event_id:
            type: [string, "null"]
            minLength: 1
            maxLength: 256
            description: >-
              An id that makes a retry safe. Sending the same id with the same content returns the
              first event's outcome with `duplicate: true`, and with different content gets 409. By
              default, the server generates an id.
          expected_version:
            type: [integer, "null"]
            minimum: 0
            maximum: 9223372036854775807
            description: >-
              Commit only if the entity has this version or, if this is null, has no event yet.
              Otherwise the outcome is `conflict`. An entity's first event gives it version 0, and
              each later one adds 1. Without this field, the event cannot conflict.
          occurred_at:
            type: [string, number, "null"]
            description: Business time, in RFC 3339 or in Unix seconds from 1e8 to 1e10. It is stored as sent.
          corrects:
            type: [string, "null"]
            minLength: 1
            maxLength: 256
            description: >-
              The id of the event that this one replaces. That must be a committed event of the same
              entity, which has not been corrected yet. Otherwise the outcome is `rejected`.
          void: {type: [boolean, "null"], description: "If true, the event in `corrects` is withdrawn, and nothing replaces it."}
          inputs:
            type: [array, "null"]
            maxItems: 1000
            items: {type: string, minLength: 1, maxLength: 512}
            description: The entities that this entity was made from, by a split, a merge or a repacking.
          erasable:
            type: [array, "null"]
            maxItems: 1000
            items: *string
            description: The top-level details whose values can be erased later. `*` stands for all of them. The chain's setting `erasable` may add more.
          sender:
            type: [string, "null"]
            pattern: &hex "^(0x)?([0-9a-fA-F]{2}){32,512}$"
            description: The sender's public key, which is either 32 bytes of Ed25519 or an ECDSA key in DER.
          signature:
            type: [string, "null"]
            pattern: *hex
            description: >-
              The sender's signature over the request without `signature`. The signed text is JSON
              with sorted keys and no spaces, string values in Unicode NFC, and each float as a
              string of 16 decimals without trailing zeros. A float whose value that rounding would
              change gets 422.
          nonce: {type: [string, "null"], maxLength: 256, description: Only for signed events. The sender cannot use the same nonce again for 600 seconds.}
          timestamp:
            type: [number, "null"]
            description: Only for signed events. It must be within 300 seconds of the server's time.
          chain_id: {type: [string, "null"], description: Only for signed events. It must be the chain's name.}
        details_cid: {type: [string, "null"], maxLength: 256, description: The identifier of data that is stored off the chain.}
        details_nonce: {type: [string, "null"], pattern: "^(0x)?[0-9a-fA-F]{24}$"}
        details_metadata: {type: [object, "null"], additionalProperties: true}

    SignedEvent:
      type: object
      description: A signed event to submit. It needs `signature`, unless the request has the header `X-JWS-Signature`.
      required: [entity_id, event_type, sender]
      additionalProperties: false
      properties:
        entity_id: {type: string, minLength: 1, maxLength: 128}
        event_type: {type: string, minLength: 1, maxLength: 64}
        <<: *eventFields

    SignedText:
      type: object
      description: An event whose exact bytes are signed with a JWS. The stored event has the same two fields.
      required: [signed_text, signature]
      additionalProperties: false
      properties:
        signed_text:
          type: string
          description: The JSON of an event with `sender`, `chain_id` and `event_id`, and without `signature`.
        signature: *detached

    Event:
      type: object
      description: >-
        An event as the chain stores it. An entry that is not an event is shown as an event of the
        entity `SYSTEM`, with the type `genesis`, `config` or `transaction`.
      required: [event_id, entity_id, event, event_type, timestamp, details]
      properties: &stored
        event_id: *string
        entity_id: *string
        event: {type: string, description: "The same as `event_type`."}
        event_type: *string
        timestamp: {type: number, description: "The time at which the server accepted the event, or a signed event's own `timestamp`."}
        details: {type: object, additionalProperties: true}
        submitted_by: {type: [string, "null"], description: "The API key's `user_id`."}
        organisation: {type: [string, "null"], description: "The API key's `organisation`."}
        sender: &stringOrNull {type: [string, "null"]}
        signature: {type: [string, object, "null"], additionalProperties: true, description: "It is an object only in a receipt, where it holds the digest of an erased signature."}
        occurred_at: {type: [string, number]}
        expected_version: &integerOrNull {type: [integer, "null"]}
        corrects: *string
        void: {type: boolean, enum: [true]}
        inputs: {type: array, items: *string}
        erasable: {type: array, items: *string, description: "The details whose values can be erased. An erased one reads `{\"erased_by\": ID}`."}
        erased: {type: object, additionalProperties: true, description: "For each erased detail, the id of the event that erased it."}
        signature_erased_by: {type: string, description: "The id of the event that erased the sender's signature, together with a value that it covered."}
        details_cid: *string
        details_nonce: *string
        details_metadata: {type: object, additionalProperties: true}
        nonce: *string
        chain_id: *string
        signature_scheme:
          type: string
          enum: [jws, hierachain, hierachain-payload]
          description: If a signed event lacks this field, its scheme is `hierachain` if it has `signature_content`, and `hierachain-payload` otherwise.
        signature_content: {type: object, additionalProperties: true, description: "The fields that were signed with HieraChain's scheme, in addition to `sender`."}
        signed_text: {type: [string, object], additionalProperties: true, description: "The text that the event's JWS signs. It is an object only where `signature` is."}
        cross_chain:
          type: object
          description: The two chains of the event's cross-chain transaction, whose id is `event_id`, and who sent it to the source.
          properties: {source: *string, destination: *string, submitted_by: *string, organisation: {type: [string, "null"]}}
        atomic_group:
          type: object
          description: The atomic group that the event was sent in, if any.
          required: [id, index, size]
          properties:
            id: {type: string, description: The id of the group's transaction.}
            index: {type: integer, description: "The event's position in the group, counted from 0."}
            size: {type: integer, description: The number of events in the group.}

    Outcome:
      type: object
      required: [success, event_id, status, message]
      properties: &outcomeFields
        success: {type: boolean, description: False once the event can never change state.}
        event_id: *string
        status:
          type: string
          enum: [pending, rejected, ordered, committed, conflict, invalid]
          description: >-
            `pending`: the event is durable, and is waiting for its block. `rejected`: it failed
            certification, and is in no block. `ordered`: it is in a block. `committed`: it has also
            changed its entity's state. `conflict`: it is in a block, but its `expected_version` was
            wrong. `invalid`: it is in a block, but the Committer did not accept its transaction.
        message: {type: string, description: "The status as a sentence. For a rejected event, this is the rule's message."}
        block: {type: integer, description: The index of the event's block.}
        index: {type: integer, description: "The position of the event's entry in that block, counted from 0. The events of an atomic group share one entry."}
        group_id: {type: string, description: "The id of the event's atomic group, if it has one."}
        corrected_by: {type: string, description: The id of the event that has replaced or withdrawn this one. The response to a submission does not have this field.}
        duplicate: {type: boolean, description: Whether this submission was a retry.}
        dry_run: &wasDryRun {type: boolean, enum: [true], description: "Present in a dry run, which records nothing."}

    SignedOutcome:
      type: object
      required: [status, event_hash, timestamp, success, event_id, message]
      properties:
        status:
          type: string
          enum: [queued, rejected, ordered, committed, conflict, invalid]
          description: "`queued` is HieraChain's word for `pending`."
        event_hash: {type: string, description: "The same as `event_id`."}
        timestamp: &number {type: number}
        <<: *outcomeFields

    BulkOutcome:
      type: object
      required: [success, accepted, rejected, refused, results]
      properties:
        success: {type: boolean, description: "Whether every result's `success` is true."}
        accepted: {type: integer, description: "The number of events that the chain has recorded, including duplicates."}
        rejected: {type: integer, description: "The number of accepted events that are known to be rejected. Without `wait`, new events are answered before they are judged."}
        refused: {type: integer, description: The number of events that were refused.}
        dry_run: *wasDryRun
        rules_read_entity: {type: boolean, enum: [true], description: "Present in a dry run if the rules read `entity`. A prediction then holds only until the entity has another event."}
        erasable: {type: array, items: *string, description: "Present in a dry run if the chain makes these details erasable in every event."}
        erasable_lists: {type: array, items: {type: array, items: *string}, description: "Present in a dry run that accepts no event, if the chain has erasable values. It has each list of erasable details that an event or an atomic group has had, unless `erasable_lists_incomplete` is set. A name is given as the first 16 hexadecimal digits of its SHA-256 hash."}
        erasable_lists_incomplete: {type: boolean, enum: [true], description: "Present if the chain has erasable values and the caller may not read every event, or if there are over 1,000 lists or 100,000 names in all of them. `erasable_lists` then covers only the pending events of the caller's party."}
        results: &results
          type: array
          description: The result of each event, in the order of the request.
          items:
            oneOf: [{$ref: "#/components/schemas/Outcome"}, {$ref: "#/components/schemas/Refused"}]

    Refused:
      type: object
      description: The error that the event would have received if it had been sent on its own.
      required: [success, status, status_code, message]
      properties:
        success: {type: boolean, enum: [false]}
        status: {type: string, enum: [refused]}
        <<: &errorFields
          error: *string
          status_code: *integer
          message: {oneOf: [*string, &later {$ref: "#/components/schemas/Later"}]}
          detail: {oneOf: [{type: array, items: {$ref: "#/components/schemas/Violation"}}, *later]}
          event_id: *string

    Error:
      type: object
      required: [error, message, status_code]
      properties:
        results: *results
        reason: {type: string, enum: [outdated, locked_down, keys_missing, awaiting_witnesses, no_admin_key, unchangeable], description: "For a config change, why it was not made."}
        cursor: {type: string, description: "For a feed, the point at which the histories diverge, at the latest restore that lost the cursor's block."}
        restores:
          type: array
          description: For a feed, each restore that may have lost that block, oldest first.
          items: {type: object, properties: {cursor: *string, timestamp: *number}}
        indexed_height: {type: integer, description: "For a search, how many blocks the index has."}
        chain_height: {type: integer, description: "For a search whose index lags, how many blocks the chain has."}
        lag_blocks: {type: integer, description: "For a search whose index lags, how many blocks the index lacks."}
        time_limit_seconds: {type: number, description: "For a search that was stopped, its time limit."}
        not_erasable: {type: array, items: *string, description: "For an erasure, the first 1,000 events in which it is not possible."}
        <<: [*errorFields, *asOf]

    Violation:
      type: object
      required: [type, loc, msg, input]
      properties:
        type: *string
        loc: {type: array, items: *string, examples: [[body, event_type]]}
        msg: *string
        input: {description: "A query parameter's value, or null."}

    Later:
      type: object
      required: [message, event_id, journaled]
      properties:
        message: *string
        event_id: *string
        journaled: {type: boolean, description: "If false, the event was not recorded. If true, it may have been recorded."}

    RejectionPage:
      type: object
      required: [rejections, next_cursor]
      properties:
        next_cursor: *nextCursor
        rejections:
          type: array
          items:
            type: object
            required: [event_id, timestamp, submitted_by, organisation, message]
            properties:
              event_id: *string
              group_id: {type: string, description: "The id of the event's atomic group, if it had one."}
              timestamp: {type: number, description: "When the event was rejected, in Unix seconds."}
              submitted_by: {type: [string, "null"], description: The name of the API key that sent the event.}
              organisation: {type: [string, "null"], description: The organisation of that key.}
              message: {type: string, description: "The reason, which is usually the message of a rule."}

    Trace:
      type: object
      required: [entity_id, chains, events, next_cursor]
      properties:
        entity_id: *string
        chains: {type: array, items: *string, description: The names of the chains that hold this page's events.}
        next_cursor: *nextCursor
        events: {type: array, items: {$ref: "#/components/schemas/OrderedEvent"}}

    OrderedEvent:
      description: A stored event with its chain, position and status.
      type: object
      required: [event_id, entity_id, event, event_type, timestamp, details, chain, block, index, status]
      properties:
        chain: *string
        block: *integer
        index: *integer
        status: {type: string, enum: [ordered, committed, conflict, invalid]}
        corrected_by: {type: string, description: The id of the event that has replaced or withdrawn this one. The feed does not have this field.}
        entity_details: {type: [object, "null"], additionalProperties: true, description: "In a search with `current=true`, the `details` of the event's entity."}
        <<: *stored

    NewErasure:
      type: object
      description: It must have exactly one of `event_ids`, `entity_id` and `search`.
      properties:
        event_ids: {type: array, minItems: 1, maxItems: 1000, items: *string}
        entity_id: *string
        search: {type: string, description: "The query string of a search for events, such as `details.driver=Ann`. Its `status` is `any` by default."}
        fields: {type: array, minItems: 1, maxItems: 1000, items: *string, description: "The details to erase. By default, all erasable ones."}
        cursor: {type: string, description: "The `next_cursor` of the answer before."}
        reason: {type: string, minLength: 1, maxLength: 1000, description: "Why the values are erased. It stays on the chain. It is required, except in a dry run."}

    Erasure:
      type: object
      required: [erasure_id, status, events, more, not_erasable, copies]
      properties:
        erasure_id: {type: [string, "null"], description: "The id of the event that records the erasure, or null if nothing was recorded."}
        status:
          type: string
          enum: [planned, unfinished, finished, nothing_to_erase]
          description: A request that finds nothing left to erase is `unfinished` while an earlier erasure is.
        events:
          type: array
          items: {type: object, required: [event_id, fields], properties: {event_id: *string, fields: {type: array, items: *string}}}
        more: {type: boolean, description: "Whether further events may match, because one erasure takes at most 1,000 and stops a long search. Repeat the request with `next_cursor`, even if `events` is empty."}
        next_cursor: {type: string, description: "If there are more, the `cursor` with which that request continues."}
        not_erasable: {type: array, items: *string, description: "The first 1,000 selected events that have no erasable value, or in which a detail that was searched for is not erasable."}
        copies:
          type: array
          items:
            type: object
            required: [kind, name, confirmed]
            properties: {kind: {type: string, enum: [replica, archive]}, name: *string, confirmed: {type: boolean}}

    SearchPage:
      type: object
      required: [events, next_cursor, indexed_height]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/OrderedEvent"}}
        next_cursor: *nextCursor
        indexed_height: &indexedHeight {type: integer, description: How many blocks were searched.}

    EntityState:
      type: object
      required: [entity_id, version, state, details, types, last_event_id, block, index, indexed_height]
      properties:
        entity_id: *string
        version: {type: integer, description: "0 after the entity's first committed event, and 1 more after each later one."}
        state: {$ref: "#/components/schemas/Event"}
        details: &entityDetails {type: [object, "null"], additionalProperties: true, description: "The latest value of each top-level detail, with corrections applied. It is null if the details have exceeded 1 MiB or 1,000 names."}
        types: &entityTypes {type: [object, "null"], additionalProperties: true, description: "The number of events of each type, with corrections applied. It is null if there are more than 1,000 types."}
        last_event_id: {type: [string, "null"], description: "The last event in the corrected order, or null if every event is voided."}
        block: {type: integer, description: The block that holds the event in `state`.}
        index: *integer
        indexed_height: *indexedHeight

    LineagePage:
      type: object
      required: [entity_id, direction, links, entities, next_cursor, has_deeper, indexed_height]
      properties:
        entity_id: *string
        direction: {type: string, enum: [forward, back]}
        links:
          type: array
          items:
            type: object
            description: The event `event_id` says that the entity `to` was made from the entity `from`.
            required: [from, to, event_id, event_type, depth]
            properties: {from: *string, to: *string, event_id: *string, event_type: *string, depth: *integer}
        entities:
          type: array
          description: The entities that these links are the first to reach, as they are now.
          items:
            type: object
            required: [entity_id, depth, version, details, types, last]
            properties:
              entity_id: *string
              depth: {type: integer, description: The fewest links that lead to the entity.}
              version: {type: [integer, "null"], description: Null for an input that has no committed event of its own.}
              details: *entityDetails
              types: *entityTypes
              last: {oneOf: [{$ref: "#/components/schemas/Event"}, {type: "null"}], description: The entity's last event in the corrected order.}
        next_cursor: *nextCursor
        has_deeper: {type: boolean, description: Whether this is the last page only because further links are beyond `depth`.}
        indexed_height: *indexedHeight

    EventSummary:
      type: object
      required: [total, by_type, interval, buckets, indexed_height]
      properties:
        total: *integer
        by_type: &byType {type: object, additionalProperties: true, description: The number of events of each type.}
        interval: {type: string, enum: [hour, day]}
        buckets:
          type: array
          description: The hours or days that have a matching event, oldest first.
          items:
            type: object
            required: [start, total, by_type]
            properties: {start: {type: number, description: "When the bucket starts, in whole Unix seconds."}, total: *integer, by_type: *byType}
        indexed_height: *indexedHeight

    Chain:
      type: object
      required: [name, type, block_count, latest_block_hash, state]
      properties:
        name: *string
        type: {type: string, enum: [main, sub]}
        block_count: *integer
        latest_block_hash: *stringOrNull
        state: &state {type: string, enum: [maintenance, active, lockdown, shutdown, error]}

    Stats:
      type: object
      required: [chain_name, total_blocks, total_events, proof_count, registered_sub_chains, state,
        reason, format_level, rejected_events, committer]
      properties:
        chain_name: *string
        total_blocks: *integer
        total_events: {type: integer, description: "The number of entries in the chain's blocks, including those of blocks 0 and 1. An atomic group counts once for each of its events."}
        rejected_events: {type: integer, description: The number of events that the chain has rejected.}
        proof_count: {type: [integer, "null"], description: "The number of anchors that the chain holds. It is null if there are none, except on `main_chain`."}
        registered_sub_chains: {type: [integer, "null"], description: The number of other chains on the server. It is null except on `main_chain`.}
        state: *state
        reason: {type: [string, "null"], description: "Why this replica is not active, or what is wrong although it is."}
        format_level: {type: [integer, "null"], description: "The chain's format level, or null while the replica's files are closed."}
        archive:
          type: [object, "null"]
          description: How far the archive has followed the chain, as this replica last saw it. It is null if the chain has no archive.
          required: [blocks, first_local_block, behind_seconds, problem]
          properties:
            blocks: {type: integer, description: The number of blocks that the archive holds.}
            first_local_block: {type: integer, description: The number of the oldest block on this replica's disk.}
            behind_seconds: {type: integer, description: For how long the archive has lacked blocks. It is 0 if it lacks none.}
            problem: {type: [string, "null"], description: "Why the archive cannot be written or read, if it cannot."}
        log:
          type: object
          description: The chain's transparency log and its witnesses.
          required: [origin, size, key, reason, witness_threshold, witnessed_size, witnessed_age_seconds, witnesses]
          properties:
            origin: {type: [string, "null"], description: The first line of the log's checkpoints. A restore changes it.}
            size: {type: integer, description: The number of blocks in the log.}
            key: {type: [string, "null"], description: The verifier key of the chain's newest checkpoint key.}
            reason: {type: [string, "null"], description: "Why this replica signs no checkpoints, if it does not."}
            witness_threshold: {type: integer, description: How many witnesses must cosign. It is 0 if the chain has none.}
            witnessed_size: {type: [integer, "null"], description: The number of blocks that the last witnessed checkpoint covers.}
            witnessed_age_seconds: {type: [number, "null"], description: The time since the witnesses cosigned that checkpoint.}
            witnesses:
              type: array
              items:
                type: object
                required: [name, problem, has_newest_key]
                properties:
                  name: *string
                  problem: {type: [string, "null"], description: Why the witness did not cosign when the leader last asked.}
                  has_newest_key: {type: boolean, description: Whether it has accepted a checkpoint that only the newest key had signed.}
        committer:
          type: [object, "null"]
          description: The status of the chain's Committer, or null if the settings name none. The numbers are null if it is unreachable.
          required: [state, height, lag_blocks, lag_seconds]
          properties:
            state:
              type: string
              enum: [current, behind, stalled, unreachable]
              description: "`behind`: `lag_seconds` is 5 or more, or the Committer's sidecar or database is not ready. `stalled`: it has also committed nothing for 2 seconds. `unreachable`: its sidecar does not answer."
            height: {type: [integer, "null"], description: The number of blocks that the Committer has committed.}
            lag_blocks: {type: [integer, "null"], description: The number of the chain's blocks that it has not committed yet.}
            lag_seconds: {type: [number, "null"], description: The age of the oldest block that it has not committed yet.}

    Replicas:
      type: object
      required: [replicas, last_backup_age_seconds]
      properties:
        replicas:
          type: array
          description: The replicas, by address. It is empty if the responding replica is new, or cannot read its files.
          items:
            type: object
            required: [address, role, state, reason, height]
            properties:
              address: {type: string, description: The address at which the other replicas reach it.}
              role: {type: string, enum: [leader, follower, learner], description: "Its role, as far as the responding replica knows. A learner is still catching up, and has no vote."}
              state: {type: [string, "null"], description: "Its state, as in `Stats`, or null if it did not answer."}
              reason: {type: [string, "null"], description: "Why it is not active, or what is wrong although it is."}
              height: {type: [integer, "null"], description: The number of blocks that it holds.}
        last_backup_age_seconds: {type: [number, "null"], description: The time since the last successful backup that any of them knows.}

    Done:
      type: object
      required: [success, message, chain_name]
      properties: {success: &boolean {type: boolean}, message: *string, chain_name: *string}

    ChainConfig:
      type: object
      required: [sequence, block, keys, organisations, changes, raw]
      properties:
        sequence: {type: integer, description: How many times the config has changed since block 0.}
        block: {type: integer, description: The number of the block that holds the config.}
        keys:
          type: array
          items:
            type: object
            required: [role, fingerprint]
            properties:
              role: *keyRole
              fingerprint: {type: string, description: "SHA-256 of the public key, or of the cluster's secret."}
        organisations: {type: array, items: {$ref: "#/components/schemas/Organisation"}}
        changes:
          type: array
          description: Each change, oldest first.
          items:
            type: object
            required: [sequence, block, timestamp, administrator, changes]
            properties:
              sequence: *integer
              block: *integer
              timestamp: *number
              administrator: {type: string, description: The name of the API key or token that sent the change. It is empty if there was none.}
              changes: {type: array, items: *string, examples: [[rotated the orderer key]]}
        raw: {type: string, contentEncoding: base64, description: "The config's block, which is a Fabric-X `common.Block`."}

    Organisation:
      type: object
      description: A member organisation. Each text holds one or more PEM blocks.
      required: [name, root_certificates]
      additionalProperties: false
      properties:
        name: {type: string, maxLength: 64, description: "The MSP id: letters, digits, dots and hyphens."}
        root_certificates: {type: array, items: *string}
        intermediate_certificates: {type: array, items: *string}
        admin_certificates: {type: array, items: *string, description: "If there are any, every certificate of the CAs is a member. Otherwise each needs one of the OUs client, peer, admin and orderer."}
        revocation_lists: {type: array, items: *string}
        tls_root_certificates: {type: array, items: *string, description: The root CAs of the TLS clients that may call the chain's Committers.}

    Block:
      type: object
      required:
        [index, hash, previous_hash, data_hash, timestamp, merkle_root, nonce, creator_id, signature,
         events_count, events]
      properties:
        index: *integer
        hash: {type: string, description: The hash of the block's Fabric-X header.}
        previous_hash: {type: string, description: "The hash of the previous block, or `0` in block 0."}
        data_hash: *string
        timestamp: {type: number, description: The time at which the block was sealed. Block 0 shows the time of block 1.}
        merkle_root: {type: string, description: The RFC 6962 Merkle root of the stored bytes of the block's entries.}
        nonce: {type: integer, enum: [0]}
        creator_id: {type: [string, "null"], description: The organisation that signed the block. It is null in block 0.}
        signature: {type: [string, "null"], description: "The orderer's ECDSA signature, in DER. It is null in block 0."}
        events_count: {type: integer, description: "The length of `events`, which lists each event of an atomic group."}
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        raw: {type: string, contentEncoding: base64, description: "The stored block, which is a Fabric-X `common.Block`."}

    BlockPage:
      type: object
      required: [chain_name, blocks, total_blocks, offset, limit, resolved]
      properties:
        chain_name: *string
        blocks: {type: array, items: {$ref: "#/components/schemas/Block"}}
        total_blocks: *integer
        offset: *integer
        limit: *integer
        resolved: {type: boolean, description: "Always false, because the server never fetches off-chain data."}

    SignedBlock:
      type: object
      description: The part of a block that its signature covers, with that signature.
      required: [number, hash, previous_hash, data_hash, time_micros, entries, merkle_root,
        previous_stamp_hash, signature_header, signature]
      additionalProperties: false
      properties:
        number: *integer
        hash: &hash {type: string, pattern: "^[0-9a-f]{64}$"}
        previous_hash: *hash
        data_hash: *hash
        time_micros: *integer
        entries: *integer
        merkle_root: *hash
        previous_stamp_hash: *hash
        signature_header: &base64 {type: string, contentEncoding: base64}
        signature: *base64

    Receipt:
      type: object
      description: The proof that an event is in a block, and of its outcome. Verification checks every field, and refuses any other field.
      required: [format, version, proves, channel_id, genesis_hash, event, block, index, entry, path, last_config, configs]
      properties:
        format: {type: string, enum: [selvage-receipt]}
        version: {type: integer, enum: [2]}
        proves: {type: array, items: {type: string, enum: [ordering, outcome, checkpoint]}}
        channel_id: *string
        genesis_hash: *hash
        event: {$ref: "#/components/schemas/Event"}
        disclosures: {type: array, items: *string, description: "The RFC 9901 disclosure of each erasable value that is not erased. `event` shows the others as digests."}
        outcome:
          type: object
          required: [status, code, path, signature]
          properties:
            status: {type: string, enum: [committed, conflict, invalid]}
            code: {type: integer, description: Fabric-X's number for the status.}
            path: {type: array, items: *hash}
            signature: *base64
        block: {$ref: "#/components/schemas/SignedBlock"}
        index: *integer
        group_index: {type: integer, description: "The event's position in the atomic group that `entry` holds, if it holds one."}
        entry: *base64
        path: {type: array, items: *hash, description: "The RFC 6962 Merkle path, from the entry up to the root."}
        checkpoint:
          type: object
          required: [note, path]
          properties:
            note: {type: string, description: A C2SP checkpoint with its witnesses' cosignatures.}
            path: {type: array, items: *hash}
        last_config: {type: integer, description: "The number of the last block in `configs`, or 0 if there is none."}
        configs: {$ref: "#/components/schemas/ConfigBlocks"}

    ConfigBlocks:
      type: array
      description: Every config block after block 0, oldest first.
      items:
        type: object
        required: [block, entry]
        properties:
          block: {$ref: "#/components/schemas/SignedBlock"}
          entry: *base64

    Anchored:
      type: object
      required: [success, message, proof_id, proof_hash, parent, event_id, block]
      properties:
        success: *boolean
        message: *string
        proof_id: {type: string, description: The anchored chain's name and its number of blocks., examples: [orders_12]}
        proof_hash: *hash
        parent: *string
        event_id: {type: string, description: The id of the parent's event that records the anchor. It has a receipt like any other event.}
        block: {type: integer, description: The index of the parent's block that holds that event.}

    NewTransaction:
      type: object
      description: A transaction to begin. Neither event may have an `expected_version`, or an id that differs from the transaction's.
      required: [destination, event]
      additionalProperties: false
      properties:
        transaction_id: *name
        destination: {type: string, description: "The other chain, which must be a peer of this one."}
        event: {$ref: "#/components/schemas/NewEvent"}
        destination_event: {$ref: "#/components/schemas/NewEvent", description: The event for the destination. The default is `event`.}

    Transaction:
      type: object
      required: [success, transaction_id, source, destination, status, message]
      properties:
        success: {type: boolean, description: False once the transaction is rolled back.}
        transaction_id: {type: string, description: "The transaction's id, which is also the id of its event on each chain."}
        source: *string
        destination: *string
        status:
          type: string
          enum: [pending, prepared, in_doubt, committed, rolled_back]
          description: >-
            `pending`: the source is waiting for the destination to prepare. `prepared`: the
            destination is waiting for the source's decision. `in_doubt`: the source has decided to
            commit, and the destination has not confirmed that. `committed`: both events are in
            blocks, or will be whatever happens. `rolled_back`: neither event will ever be in a
            block.
        event_status:
          type: string
          enum: [pending, ordered, committed, invalid]
          description: The status of this chain's event, once the transaction is committed.
        message: {type: string, description: "The status as a sentence or, after a rollback, the reason for it."}
        duplicate: {type: boolean, description: Whether this submission was a retry.}

    Row:
      type: object
      required: [key, key_encoding, version, value, value_encoding]
      properties:
        key: *string
        key_encoding: {type: string, enum: [text, hex]}
        version: *integer
        value: {description: "The value itself if it is JSON, and otherwise a string that encodes it."}
        value_encoding: {type: string, enum: [json, text, hex]}
        <<: *asOf

    Health:
      type: object
      required: [status, timestamp]
      properties:
        status: {type: string, enum: [healthy, ready, not_ready]}
        timestamp: *number
        message: *string
        committers:
          type: [string, "null"]
          enum: [current, behind, stalled, unreachable, null]
          description: In the response of `ready`, the worst state of any chain's Committer.

    NodeStatus:
      type: object
      required: [status, version, chains_active, license_active, uptime]
      properties:
        status: *string
        version: *string
        chains_active: {type: integer, description: "The number of active chains, not counting `main_chain`."}
        license_active: {type: boolean, description: Always true. The field exists because HieraChain's format has it.}
        uptime: {type: string, examples: [0h 0m 5s]}
