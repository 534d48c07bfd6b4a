openapi: 3.1.0
info:
  title: Selvage
  version: set by the server
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: |
    Send events to a chain, learn what became of them, and read blocks and state. The routes and
    shapes are a superset of HieraChain's. Times are Unix seconds and hashes are hex.

    If the server has API keys, a request needs one in `X-API-Key` with one of the scopes that its
    operation lists, or with `all`. An unknown path gets 404 and `{"detail": "Not Found"}`, and a
    wrong method 405. Answers may gain fields.

    A query parameter or a body field that is not listed here gets 422, and so does one that is
    repeated with another value, unless it is an array. A server without API keys answers 403 to
    another site's web page and, on loopback without TLS, to a `Host` other than this machine.
tags:
  - {name: events, description: Submitting events and following them}
  - {name: chains, description: Chains and their blocks}
  - {name: proofs, description: "Receipts, and what links chains to each other"}
  - {name: state, description: "Committed state, from `selvage dev` or a query service"}
  - {name: server, description: The server itself}

paths:
  /api/ledger/chains/{chain}/events:
    post:
      operationId: submitEvent
      tags: [events]
      summary: Submit an event
      description: |
        A 2xx answer means that the event is durable, and its `status` says how much further it has
        got. A rejection or a conflict is an outcome, with 200 and `success: false`. A 4xx leaves no
        record. The body is at most 1,048,576 bytes.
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
            "400": {$ref: "#/components/responses/BadName"}
            "404": {$ref: "#/components/responses/NotFound"}
          "408": {$ref: "#/components/responses/TooSlow"}
          "409": {$ref: "#/components/responses/Conflict"}
          "413": {$ref: "#/components/responses/TooLarge"}
          "503": {$ref: "#/components/responses/SendAgain"}

  /api/ledger/chains/{chain}/events/bulk:
    post:
      operationId: submitEvents
      tags: [events]
      summary: Submit up to 1,000 events
      description: |
        Each event gets its own result, and a bad one does not stop the others. Those that are taken
        keep their order. The body is at most 8,388,608 bytes, and each event at most 1,048,576
        beside its `event_id`, `sender`, `signature` and `chain_id`.
        With `Idempotency-Key: K`, an event that has no `event_id` gets `K:N`, where N is its place
        from 0. If the chain can take none of them, the answer is 503, with `results`.
      security: [{apiKey: [events]}]
      parameters: [*chain, *wait, *timeout, *dryRun, *idempotencyKey]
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
        "202": {description: "The time ran out before all got as far as `wait`.", content: *bulk}
        <<: *submissionErrors

  /api/ledger/chains/{chain}/events/{event_id}:
    get:
      operationId: getEventStatus
      tags: [events]
      summary: What became of an event
      security: [{apiKey: [events]}, {apiKey: [chains]}]
      parameters:
        - *chain
        - {name: event_id, in: path, required: true, schema: &string {type: string}}
        - &id
          name: id
          in: query
          description: In place of the id or key in the path, for one that a path cannot hold, such as `..`.
          schema: *string
        - *wait
        - *timeout
      responses:
        "200": {$ref: "#/components/responses/Outcome"}
        "202": {$ref: "#/components/responses/Unfinished"}
        <<: &readErrors
          <<: *chainErrors
          "503": &unavailable {$ref: "#/components/responses/Unavailable"}

  /api/ledger/chains/{chain}/outcomes:
    post:
      operationId: getOutcomes
      tags: [events]
      summary: What became of up to 1,000 events
      security: [{apiKey: [events]}, {apiKey: [chains]}]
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
          description: One for each id, in the order asked. Null if the chain has no such event.
          content: &outcomes
            application/json:
              schema:
                type: object
                required: [outcomes]
                properties:
                  outcomes:
                    type: array
                    items: {oneOf: [{$ref: "#/components/schemas/Outcome"}, {type: "null"}]}
        "202": {description: "The time ran out before all got as far as `wait`.", content: *outcomes}
        "408": {$ref: "#/components/responses/TooSlow"}
        "413": {$ref: "#/components/responses/TooLarge"}
        <<: *readErrors

  /api/ledger/chains/{chain}/feed:
    get:
      operationId: followEvents
      tags: [events]
      summary: The chain's events with their outcomes, as server-sent events
      description: |
        In block order, each once. A message's `id` is a cursor, and its `data` an event as in a
        trace. A message without data only moves the cursor. A named message ends the stream: `end`,
        `stalled`, `renew` or `failure`. After the last two, ask again from the cursor.
      security: [{apiKey: [chains]}]
      parameters:
        - *chain
        - {name: cursor, in: query, description: "Start after this id or, for `now`, after the newest event.", schema: *string}
        - {name: Last-Event-ID, in: header, description: "As `cursor`, which it overrides.", schema: *string}
        - {name: from_block, in: query, description: "Without a cursor, start with this block.", schema: {type: integer, minimum: 0, default: 0}}
        - {name: entity_id, in: query, description: Only these entities., schema: &strings {type: array, items: *string}}
        - {name: entity_prefix, in: query, description: Only entities that start with one of these., schema: *strings}
        - {name: event_type, in: query, description: Only these types., schema: *strings}
        - name: wait
          in: query
          description: With `ordered`, the Committer is not asked, and every event has that status.
          schema: {type: string, enum: [ordered, committed], default: committed}
        - {name: follow, in: query, description: "With false, it ends after the blocks that the chain has now.", schema: {type: boolean, default: true}}
        - name: timeout
          in: query
          description: With `follow=false`, the most seconds to wait for an outcome before `stalled`.
          schema: {type: number, minimum: 0, maximum: 120, default: 25}
      responses:
        "200": {description: The stream., content: {text/event-stream: {}}}
        "409":
          description: The cursor's block is not on this chain. After a restore, `cursor` is where the histories part.
          content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        <<: *readErrors

  /api/admin/chains/{chain}/secure-events:
    post:
      operationId: submitSignedEvent
      tags: [events]
      summary: Submit a signed event
      description: |
        As submitting an event, but the signature is required and there is no off-chain data. A bad
        signature or a `timestamp` over 300 seconds off gets 422, a `nonce` that the sender has used
        within 600 seconds 409, and a sender who is not among the trusted signers 403.
      security: &chains [{apiKey: [chains]}]
      parameters: [*chain, *wait, *timeout, *dryRun, *idempotencyKey, *jws]
      requestBody:
        required: true
        content: {application/json: {schema: {oneOf: [{$ref: "#/components/schemas/SignedEvent"}, *signedText]}}}
      responses:
        "200":
          description: The event is durable.
          content: &signed {application/json: {schema: {$ref: "#/components/schemas/SignedOutcome"}}}
        "202": {description: "The time ran out before it got as far as `wait`.", content: *signed}
        <<: *submissionErrors

  /api/ledger/entities/{entity_id}/trace:
    get:
      operationId: traceEntity
      tags: [events]
      summary: An entity's events, chain by chain and oldest first
      description: A page also ends once it passes 16 MiB. An unknown entity gives empty lists.
      security: *chains
      parameters:
        - {name: entity_id, in: path, required: true, schema: *string}
        - *id
        - {name: chain_name, in: query, description: Look in this chain alone., schema: *string}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
        - &cursor {name: cursor, in: query, description: "The last page's `next_cursor`.", schema: *string}
        - &resolveCid
          name: resolve_cid
          in: query
          description: For HieraChain's SDK. With either value, off-chain data is given as its reference.
          schema: {type: boolean}
      responses:
        "200":
          description: A page of events.
          content: {application/json: {schema: {$ref: "#/components/schemas/Trace"}}}
        <<: *readErrors

  /api/ledger/chains:
    get:
      operationId: listChains
      tags: [chains]
      summary: The server's chains, `main_chain` first
      security: *chains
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
      description: |
        `selvage dev` holds up to 64 chains, each with its own Committer. Any other server runs one
        chain, and answers 409 with the way to make another.
      security: *chains
      parameters:
        - *chain
        - {name: chain_type, in: query, description: There is one type of chain., schema: {type: string, enum: [generic]}}
      responses:
        "200":
          description: It exists already.
          content: &done {application/json: {schema: {$ref: "#/components/schemas/Done"}}}
        "201": {description: It was created and takes events., content: *done}
        "400": {$ref: "#/components/responses/BadName"}
        "409":
          description: This server cannot hold another chain.
          content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        "503": *unavailable
        <<: *keyErrors

  /api/ledger/chains/{chain}/stats:
    get:
      operationId: getStats
      tags: [chains]
      summary: A chain's counts and state, and its Committer's lag
      security: *chains
      parameters: [*chain]
      responses:
        "200":
          description: The counts.
          content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}
        <<: *chainErrors

  /api/ledger/chains/{chain}/blocks:
    get:
      operationId: listBlocks
      tags: [chains]
      summary: Blocks, oldest first
      description: A page also ends once it passes 16 MiB. Events start in block 2.
      security: *chains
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
      summary: One block
      security: *chains
      parameters:
        - *chain
        - {name: block, in: path, required: true, description: Its index or its hash., schema: *string}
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
      summary: Block 0, which a Committer starts from
      security: *chains
      parameters: [*chain]
      responses:
        "200":
          description: A Fabric-X `common.Block`, as protobuf.
          content: {application/octet-stream: {}}
        <<: *chainErrors

  /api/ledger/chains/{chain}/flush:
    post:
      operationId: flush
      tags: [chains]
      summary: Ask for a block of the events that are waiting
      description: It is only a request. An event's status shows when its block is stored.
      security: &admin [{apiKey: [admin]}]
      parameters: [*chain]
      responses: &controlled
        "200": {description: Done., content: *done}
        "503": *unavailable
        <<: *chainErrors

  /api/ledger/chains/{chain}/lockdown:
    post:
      operationId: lockdown
      tags: [chains]
      summary: Stop taking events and sealing blocks
      description: It holds on every replica, and across restarts. Reads go on.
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
        "409": {description: "The SubChain's `spec.lockdown` keeps it locked.", content: *error}
        <<: *controlled

  /api/ledger/chains/{chain}/accept-loss:
    post:
      operationId: acceptLoss
      tags: [chains]
      summary: Go on without the replicas that one with an older volume waits for
      description: >-
        Events that only those replicas hold are lost, and they take no further part until their
        volumes are emptied. The chain records the choice as the event `loss_accepted` of `SYSTEM`.
      security: *admin
      parameters: [*chain]
      responses:
        "409": {description: No replica waits for another., content: *error}
        <<: *controlled

  /api/ledger/chains/{chain}/backup/state:
    get:
      operationId: getBackupState
      tags: [chains]
      summary: For `selvage chain backup`, the chain's size and its pending events
      security: *admin
      parameters: [*chain]
      responses:
        "200":
          description: A `selvage.v1.raft.Snapshot`, as protobuf.
          content: {application/octet-stream: {}}
        <<: *readErrors

  /api/ledger/chains/{chain}/backup/records:
    get:
      operationId: getBackupRecords
      tags: [chains]
      summary: For `selvage chain backup`, the next few MiB of blocks and rejections
      security: *admin
      parameters:
        - *chain
        - {name: blocks, in: query, description: How many the backup has., schema: {type: integer, default: 0}}
        - {name: rejections, in: query, description: How many the backup has., schema: {type: integer, default: 0}}
      responses:
        "200":
          description: A `selvage.v1.raft.Backfill`, as protobuf.
          content: {application/octet-stream: {}}
        <<: *readErrors

  /api/ledger/chains/{chain}/events/{event_id}/receipt:
    get:
      operationId: getReceipt
      tags: [proofs]
      summary: The proof that an event was ordered
      description: "`selvage proof verify` checks it offline, against the chain's block 0."
      security: [{apiKey: [events]}, {apiKey: [chains]}]
      parameters:
        - *chain
        - {name: event_id, in: path, required: true, schema: *string}
        - *id
        - name: timeout
          in: query
          description: The most seconds to wait for a pending event's block. The answer is then 503.
          schema: {type: number, minimum: 0, maximum: 120, default: 25}
      responses:
        "200":
          description: The receipt.
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
        "409": {description: "The event was rejected, or is a transaction from Broadcast.", content: *error}
        <<: *readErrors

  /api/ledger/chains/{chain}/submit-proof:
    post:
      operationId: submitProof
      tags: [proofs]
      summary: Record the chain's head on its parent now
      description: A head is recorded once. If the parent cannot be reached, the answer is 503.
      security: [{apiKey: [proofs]}]
      parameters: [*chain]
      responses:
        "200": &anchored
          description: A block of the parent holds the head.
          content: {application/json: {schema: {$ref: "#/components/schemas/Anchored"}}}
        "409": {description: The chain has no parent., content: *error}
        <<: *readErrors

  /api/ledger/chains/{chain}/anchors:
    post:
      operationId: recordAnchor
      tags: [proofs]
      summary: Record another chain's head on this one
      description: A child's ordering service calls it. No certification rule applies.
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
                genesis: {type: string, contentEncoding: base64, description: Its block 0.}
                block: {$ref: "#/components/schemas/Receipt/properties/block"}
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
      description: |
        A 2xx answer means that the transaction is durable, and that this chain will see it through.
        A rollback is an outcome, with 200 and `success: false`. The body is at most 1,048,576 bytes.
      security: [{apiKey: [events]}]
      parameters:
        - *chain
        - &untilFinal
          name: wait
          in: query
          description: Answer only once it is rolled back, or this chain's event has got this far.
          schema: {type: string, enum: [ordered, committed]}
        - {$ref: "#/components/parameters/timeout"}
        - {name: dry_run, in: query, description: A transaction has no dry run., schema: {type: boolean, enum: [false]}}
        - {$ref: "#/components/parameters/idempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewTransaction"}}}
      responses:
        "200": &transaction
          description: How far it has got.
          content: &standing {application/json: {schema: {$ref: "#/components/schemas/Transaction"}}}
        "202": &undecided {description: The time ran out before it was final., content: *standing}
        <<: *bodyErrors
    get:
      operationId: listUnfinishedTransactions
      tags: [proofs]
      summary: The transactions from or to this chain that wait for their peer
      description: One that is `rolled_back` is listed until its destination has confirmed that.
      security: *admin
      parameters: [*chain]
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Transaction"}}
        <<: *readErrors

  /api/ledger/chains/{chain}/cross-chain/{transaction_id}/settle:
    post:
      operationId: settleTransaction
      tags: [proofs]
      summary: End an unfinished transaction without its peer
      description: >-
        The chain records the choice as the event `transaction_settled` of `SYSTEM`. A choice that
        differs from the source's decision leaves the event on one chain only.
      security: *admin
      parameters:
        - *chain
        - {name: transaction_id, in: path, required: true, schema: *string}
        - *id
        - name: action
          in: query
          required: true
          description: >-
            At the destination, `commit` or `rollback` for a prepared transaction. At the source,
            `forget` for one that is decided.
          schema: {type: string, enum: [commit, rollback, forget]}
      responses:
        "200": {description: Done., content: *done}
        "409": {description: The action does not apply to the transaction., content: *error}
        <<: *readErrors

  /api/ledger/chains/{chain}/cross-chain/{transaction_id}:
    get:
      operationId: getTransaction
      tags: [proofs]
      summary: What has become of a transaction from or to this chain
      security: [{apiKey: [events]}, {apiKey: [chains]}]
      parameters:
        - *chain
        - {name: transaction_id, in: path, required: true, schema: *string}
        - *id
        - *untilFinal
        - {$ref: "#/components/parameters/timeout"}
      responses:
        "200": *transaction
        "202": *undecided
        <<: *readErrors

  /api/ledger/health:
    get:
      operationId: health
      tags: [server]
      summary: Whether the server answers
      responses: &healthy
        "200":
          description: "`status` is `healthy`."
          content: &health {application/json: {schema: {$ref: "#/components/schemas/Health"}}}
        <<: *anyErrors

  /health:
    get:
      operationId: rootHealth
      tags: [server]
      summary: The same, where HieraChain's SDK 0.2.0 looks for it
      responses: *healthy

  /api/ledger/ready:
    get:
      operationId: ready
      tags: [server]
      summary: Whether every chain takes events
      parameters:
        - name: committers
          in: query
          description: With true, a Committer that is stalled or out of reach also gives 503.
          schema: {type: boolean, default: false}
      responses:
        "200": {description: "`status` is `ready`.", content: *health}
        "503": {description: "`status` is `not_ready`, as in a lockdown.", content: *health}
        <<: *anyErrors

  /api/admin/status:
    get:
      operationId: status
      tags: [server]
      summary: The server's version and uptime
      responses:
        "200":
          description: The status.
          content: {application/json: {schema: {$ref: "#/components/schemas/NodeStatus"}}}
        <<: *anyErrors

  /openapi.json:
    get:
      operationId: openapi
      tags: [server]
      summary: This document
      responses:
        "200": {description: The document., content: {application/json: {schema: {type: object}}}}
        <<: *anyErrors

  /api/state/namespaces:
    get:
      operationId: listNamespaces
      tags: [state]
      summary: The namespaces of a chain's state
      security: *chains
      parameters:
        - &stateChain
          name: chain_name
          in: query
          description: |
            Whose state to read. `selvage dev` has that of each chain, and its first by default. A
            query service has one chain's, and refuses another name.
          schema: *string
      responses:
        "200":
          description: Their names.
          content:
            application/json:
              schema:
                type: object
                properties:
                  namespaces: *strings
                  <<: &asOf
                    chain: {type: [string, "null"], description: Whose state this is. Null until block 0 is committed.}
                    height: {type: [integer, "null"], description: The answer reflects at least this many blocks.}
        <<: &stateErrors
          <<: *keyErrors
          "404": {$ref: "#/components/responses/NotFound"}
          "409": {description: The service holds another chain's state., content: *error}
          "503": *unavailable

  /api/state/namespaces/{namespace}/keys/{key}:
    get:
      operationId: getState
      tags: [state]
      summary: A key's value and version
      description: In the namespace `events`, a key is an `entity_id` and its value the latest committed event.
      security: *chains
      parameters:
        - &namespace {name: namespace, in: path, required: true, schema: {type: string, examples: [events]}}
        - {name: key, in: path, required: true, schema: *string}
        - *id
        - &encoding
          name: encoding
          in: query
          description: Give keys in hex, and get keys and values so.
          schema: {type: string, enum: [hex]}
        - *stateChain
      responses:
        "200":
          description: The row, with `chain` and `height`. A 404 has those too.
          content: {application/json: {schema: {$ref: "#/components/schemas/Row"}}}
        <<: *stateErrors

  /api/state/namespaces/{namespace}/keys:
    get:
      operationId: listState
      tags: [state]
      summary: Rows in the order of their keys
      security: *chains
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
                  next_cursor: &nextCursor {type: [string, "null"], description: Null on the last page.}
                  <<: *asOf
        <<: *stateErrors

  /api/state/transactions/{tx_id}:
    get:
      operationId: getTransactionStatus
      tags: [state]
      summary: The Committer's status for a transaction or an event
      security: *chains
      parameters: [{name: tx_id, in: path, required: true, schema: *string}, *id, *stateChain]
      responses:
        "200":
          description: Its status, in Fabric-X's terms.
          content:
            application/json:
              schema:
                type: object
                required: [tx_id, status, status_code, block, index]
                properties:
                  tx_id: *string
                  status: {type: string, examples: [COMMITTED, ABORTED_MVCC_CONFLICT]}
                  status_code: &integer {type: integer}
                  block: *integer
                  index: *integer
                  <<: *asOf
        <<: *stateErrors

components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: X-API-Key}

  parameters:
    chain:
      name: chain
      in: path
      required: true
      schema: {type: string, pattern: "^[A-Za-z0-9_-]{1,64}$", examples: [default]}
    wait:
      name: wait
      in: query
      description: |
        Answer only once the event is rejected or has got this far. On a chain with no Committer,
        `committed` is the same as `ordered`.
      schema: {type: string, enum: [ordered, committed]}
    timeout:
      name: timeout
      in: query
      description: The most seconds to wait. The answer is then 202, with the status so far.
      schema: {type: number, minimum: 0, maximum: 120, default: 25}
    idempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same as `event_id`. If both are sent, they must be equal.
      schema: &name {type: string, minLength: 1, maxLength: 256}
    dryRun:
      name: dry_run
      in: query
      description: |
        Record nothing, and answer as the chain and its rules would. A new event that would be taken
        is `pending`, and a repeat has its real status. The answer has `dry_run: true`.
      schema: {type: boolean, default: false}
    jws:
      name: X-JWS-Signature
      in: header
      description: A detached JWS over the body, which is then an event as in `signed_text`.
      schema: &detached {type: string, maxLength: 8192, pattern: '^[A-Za-z0-9_-]+\.\.[A-Za-z0-9_-]+$'}
    raw:
      name: raw
      in: query
      description: Add each block's stored bytes, from which every hash and signature can be checked.
      schema: {type: boolean, default: false}

  responses:
    Outcome:
      description: The event is durable, and this is what has become of it.
      content: &outcome {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}
    Unfinished:
      description: The event is durable, but the time ran out before it got as far as `wait`.
      content: *outcome
    BadName: {description: The chain's name is not allowed., content: *error}
    Unauthorised: {description: "The API key is missing, unknown or expired.", content: *error}
    Forbidden: {description: "The key lacks the scope, the signer is not trusted, or a server without keys refuses the origin or the host.", content: *error}
    NotFound: {description: "There is no such chain, block, event or key. To a key without the scope `chains`, other parties' events are missing.", content: *error}
    TooSlow: {description: The body took over 30 seconds., content: *error}
    Conflict: {description: "The id belongs to other content or another party, or the nonce is used.", content: *error}
    TooLarge: {description: The body is over its limit., content: *error}
    Invalid: {description: "Bad input. `detail` names each field and its limit.", content: *error}
    TooManyRequests: {description: The key is over its rate limit., content: *error}
    Unavailable: {description: The server cannot answer now., content: *error}
    SendAgain:
      description: The chain is full, locked down or out of service. Send it again with the same id.
      headers:
        X-Lockdown-Mode: {description: Sent in a lockdown., schema: {type: string, enum: ["true"]}}
      content: *error

  schemas:
    NewEvent:
      type: object
      description: An event with a `signature` is checked as a signed one.
      required: [entity_id, event_type]
      additionalProperties: false
      properties:
        entity_id:
          type: string
          minLength: 1
          maxLength: 512
          description: What the event is about. Not blank, and not `SYSTEM`.
        event_type: *name
        <<: &eventFields
          details:
            type: [object, "null"]
            description: |
              Stored as sent, every digit included. At most 10 levels of objects and arrays, itself
              being the first. A key appears once in its object. A number has at most 1,000
              characters, and a float lies within the range of a double.
          event_id:
            type: [string, "null"]
            minLength: 1
            maxLength: 256
            description: |
              Makes a retry safe. The same id with the same content gets the first one's outcome
              and `duplicate: true`, and with other content 409. By default the server makes one.
          expected_version:
            type: [integer, "null"]
            minimum: 0
            maximum: 9223372036854775807
            description: |
              Commit only if the entity has this version or, if null, has no event yet. Otherwise
              the outcome is `conflict`. An entity's first event gives it version 0, and each later
              one adds 1. Left out, the event always commits.
          occurred_at:
            type: [string, number, "null"]
            description: Business time, in RFC 3339 or in Unix seconds from 1e8 to 1e10. It is stored as sent.
          sender:
            type: [string, "null"]
            pattern: &hex "^(0x)?([0-9a-fA-F]{2}){32,512}$"
            description: A public key. Either 32 bytes of Ed25519, or an ECDSA key in DER.
          signature:
            type: [string, "null"]
            pattern: *hex
            description: |
              Over the request without `signature`, as JSON with sorted keys and no spaces, string
              values in NFC, and each float as a string of 16 decimals without trailing zeros.
              A float that this would change gets 422.
          nonce: {type: [string, "null"], maxLength: 256, description: Signed events only.}
          timestamp:
            type: [number, "null"]
            description: Signed events only. Within 300 seconds of the server's time.
          chain_id: {type: [string, "null"], description: Signed events only. The chain's name.}
        details_cid: {type: [string, "null"], maxLength: 256, description: Names off-chain data.}
        details_nonce: {type: [string, "null"], pattern: "^(0x)?[0-9a-fA-F]{24}$"}
        details_metadata: {type: [object, "null"]}

    SignedEvent:
      type: object
      description: It needs `signature`, unless it comes with `X-JWS-Signature`.
      required: [entity_id, event_type, sender]
      additionalProperties: false
      properties:
        entity_id: {type: string, minLength: 1, maxLength: 128}
        event_type: {type: string, minLength: 1, maxLength: 64}
        <<: *eventFields

    SignedText:
      type: object
      description: An event that is signed byte for byte. A stored event has the same two fields.
      required: [signed_text, signature]
      additionalProperties: false
      properties:
        signed_text:
          type: string
          description: The JSON of an event with `sender`, `chain_id` and `event_id`, and without `signature`.
        signature: *detached

    Event:
      type: object
      description: |
        An event as stored. An entry that is no event is shown as one of the entity `SYSTEM`, whose
        type is `genesis` or `transaction`.
      required: [event_id, entity_id, event, event_type, timestamp, details]
      properties: &stored
        event_id: *string
        entity_id: *string
        event: {type: string, description: "The same as `event_type`."}
        event_type: *string
        timestamp: {type: number, description: "The server's time, or a signed event's own."}
        details: {type: object}
        submitted_by: {type: [string, "null"], description: "The API key's `user_id`."}
        organisation: {type: [string, "null"], description: "The API key's `organisation`."}
        sender: &stringOrNull {type: [string, "null"]}
        signature: *stringOrNull
        occurred_at: {type: [string, number]}
        expected_version: &integerOrNull {type: [integer, "null"]}
        details_cid: *string
        details_nonce: *string
        details_metadata: {type: object}
        nonce: *string
        chain_id: *string
        signature_scheme:
          type: string
          enum: [jws, hierachain, hierachain-payload]
          description: A signed event without it is `hierachain` if it has `signature_content`, and else `hierachain-payload`.
        signature_content: {type: object, description: "What HieraChain's scheme signed, beside `sender`."}
        signed_text: {type: string, description: What a JWS signed.}
        cross_chain:
          type: object
          description: The two chains of its cross-chain transaction, whose id is `event_id`.
          properties: {source: *string, destination: *string}

    Outcome:
      type: object
      required: [success, event_id, status, message]
      properties: &outcomeFields
        success: {type: boolean, description: False once the event can never change state.}
        event_id: *string
        status:
          type: string
          enum: [pending, rejected, ordered, committed, conflict, invalid]
          description: |
            `pending`: durable, and waiting for its block. `rejected`: it failed certification and is
            in no block. `ordered`: in a block. `committed`: it has also changed its entity's state.
            `conflict`: in a block, but its `expected_version` was wrong. `invalid`: in a block, but
            the Committer did not accept its transaction.
        message: {type: string, description: "For a rejected event, the rule's message."}
        block: {type: integer, description: The index of its block.}
        index: {type: integer, description: Its place in that block.}
        duplicate: {type: boolean, description: Whether this submission was a retry.}
        dry_run: &wasDryRun {type: boolean, enum: [true], description: Nothing was recorded.}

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
      required: [success, accepted, refused, results]
      properties:
        success: {type: boolean, description: "Whether every result's `success` is true."}
        accepted: {type: integer, description: "How many are on record, duplicates included."}
        refused: {type: integer, description: How many are not.}
        dry_run: *wasDryRun
        results: &results
          type: array
          description: One for each event, in the order sent.
          items:
            oneOf: [{$ref: "#/components/schemas/Outcome"}, {$ref: "#/components/schemas/Refused"}]

    Refused:
      type: object
      description: The error that the event would have been given alone.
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
        cursor: {type: string, description: "For a feed, where the histories part at the latest restore that lost the cursor's block."}
        restores:
          type: array
          description: For a feed, each restore that may have lost that block, oldest first.
          items: {type: object, properties: {cursor: *string, timestamp: *number}}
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
        journaled: {type: boolean, description: "If false, the event left no record. If true, it may have."}

    Trace:
      type: object
      required: [entity_id, chains, events, next_cursor]
      properties:
        entity_id: *string
        chains: {type: array, items: *string, description: The chains of this page's events.}
        next_cursor: *nextCursor
        events:
          type: array
          items:
            type: object
            required: [event_id, entity_id, event, timestamp, details, chain, block, index, status]
            properties:
              chain: *string
              block: *integer
              index: *integer
              status: {type: string, enum: [ordered, committed, conflict, invalid]}
              <<: *stored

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
        reason, format_level, committer]
      properties:
        chain_name: *string
        total_blocks: *integer
        total_events: {type: integer, description: "The entries in blocks, the chain's first two included."}
        proof_count: {type: [integer, "null"], description: "Its anchors. Null for none, except on `main_chain`."}
        registered_sub_chains: {type: [integer, "null"], description: "Null except on `main_chain`."}
        state: *state
        reason: {type: [string, "null"], description: "Why this replica is not active, or what is wrong although it is."}
        format_level: {type: [integer, "null"], description: Null while the replica's files are closed.}
        committer:
          type: [object, "null"]
          description: Null if the settings name no Committer. Its numbers are null if it is out of reach.
          required: [state, height, lag_blocks, lag_seconds]
          properties:
            state:
              type: string
              enum: [current, behind, stalled, unreachable]
              description: "`behind`: `lag_seconds` is 5 or more, or its sidecar is not ready. `stalled`: it has also committed nothing for 2 seconds."
            height: {type: [integer, "null"], description: How many blocks it has committed.}
            lag_blocks: {type: [integer, "null"], description: How many more the chain has.}
            lag_seconds: {type: [number, "null"], description: How long ago the oldest of those was sealed.}

    Done:
      type: object
      required: [success, message, chain_name]
      properties: {success: &boolean {type: boolean}, message: *string, chain_name: *string}

    Block:
      type: object
      required:
        [index, hash, previous_hash, data_hash, timestamp, merkle_root, nonce, creator_id, signature,
         events_count, events]
      properties:
        index: *integer
        hash: {type: string, description: The hash of its Fabric-X header.}
        previous_hash: {type: string, description: "`0` in block 0."}
        data_hash: *string
        timestamp: {type: number, description: When it was sealed. Block 0 shows block 1's time.}
        merkle_root: {type: string, description: "RFC 6962, over its entries' stored bytes."}
        nonce: {type: integer, enum: [0]}
        creator_id: {type: [string, "null"], description: The signer's organisation. Null in block 0.}
        signature: {type: [string, "null"], description: "ECDSA, in DER. Null in block 0."}
        events_count: *integer
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        raw: {type: string, contentEncoding: base64, description: "A Fabric-X `common.Block`."}

    BlockPage:
      type: object
      required: [chain_name, blocks, total_blocks, offset, limit, resolved]
      properties:
        chain_name: *string
        blocks: {type: array, items: {$ref: "#/components/schemas/Block"}}
        total_blocks: *integer
        offset: *integer
        limit: *integer
        resolved: {type: boolean, description: Always false. Off-chain data is never fetched.}

    Receipt:
      type: object
      description: Every field is verified, and no other is allowed.
      required: [format, version, channel_id, genesis_hash, event, block, index, entry, path]
      properties:
        format: {type: string, enum: [selvage-receipt]}
        version: {type: integer, enum: [1]}
        channel_id: *string
        genesis_hash: &hash {type: string, pattern: "^[0-9a-f]{64}$"}
        event: {$ref: "#/components/schemas/Event"}
        block:
          type: object
          properties:
            number: *integer
            hash: *hash
            previous_hash: *hash
            data_hash: *hash
            time_micros: *integer
            entries: *integer
            merkle_root: *hash
            previous_stamp_hash: *hash
            signature_header: &base64 {type: string, contentEncoding: base64}
            signature: *base64
        index: *integer
        entry: *base64
        path: {type: array, items: *hash, description: "RFC 6962, from the entry up."}

    Anchored:
      type: object
      required: [success, message, proof_id, proof_hash, parent, event_id, block]
      properties:
        success: *boolean
        message: *string
        proof_id: {type: string, description: "The chain's name and count of blocks.", examples: [orders_12]}
        proof_hash: *hash
        parent: *string
        event_id: {type: string, description: "The parent's event, which has a receipt like any other."}
        block: {type: integer, description: The parent's block that holds it.}

    NewTransaction:
      type: object
      description: Neither event may have an `expected_version`, or another id than the transaction's.
      required: [destination, event]
      additionalProperties: false
      properties:
        transaction_id: *name
        destination: {type: string, description: A peer of this chain.}
        event: {$ref: "#/components/schemas/NewEvent"}
        destination_event: {$ref: "#/components/schemas/NewEvent", description: "By default, `event`."}

    Transaction:
      type: object
      required: [success, transaction_id, source, destination, status, message]
      properties:
        success: {type: boolean, description: False once it is rolled back.}
        transaction_id: {type: string, description: Also the id of its event on each chain.}
        source: *string
        destination: *string
        status:
          type: string
          enum: [pending, prepared, in_doubt, committed, rolled_back]
          description: |
            `pending`: the source waits for the destination to prepare. `prepared`: the destination
            waits for the decision. `in_doubt`: it will commit, and the destination has not confirmed
            that. `committed`: both events are in blocks, or will be whatever happens.
        event_status:
          type: string
          enum: [pending, ordered, committed, invalid]
          description: Once the transaction is committed, how far this chain's event has got.
        message: {type: string, description: "After a rollback, the reason."}
        duplicate: {type: boolean, description: Whether this submission was a retry.}

    Row:
      type: object
      required: [key, key_encoding, version, value, value_encoding]
      properties:
        key: *string
        key_encoding: {type: string, enum: [text, hex]}
        version: *integer
        value: {description: A value that is JSON is embedded as it is.}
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
          description: For readiness, the worst state among the chains' Committers.

    NodeStatus:
      type: object
      required: [status, version, chains_active, license_active, uptime]
      properties:
        status: *string
        version: *string
        chains_active: {type: integer, description: "Active chains, without `main_chain`."}
        license_active: {type: boolean, description: Always true.}
        uptime: {type: string, examples: [0h 0m 5s]}
