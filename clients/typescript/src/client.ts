/** The operations of the REST API on one chain. */

import { randomUUID } from "node:crypto";

import { requireGroups, sendAll, sendGroup } from "./bulk.js";
import {
  BadRequestError,
  BulkError,
  NotFoundError,
  outcomeError,
  SelvageError,
  waitTimeout,
  WaitTimeoutError,
} from "./errors.js";
import { follow } from "./feed.js";
import { stringify } from "./json.js";
import { Backoff } from "./retry.js";
import { toParams, toQuery, toText } from "./search.js";
import type { Signer } from "./signing.js";
import { decode, type Params, type Request, Transport } from "./transport.js";
import type {
  CallOptions,
  ClientOptions,
  Conditions,
  Entity,
  EntityOptions,
  EraseOptions,
  Erasure,
  FeedEvent,
  FollowOptions,
  IdentifiedEvent,
  LineageOptions,
  Link,
  NewEvent,
  OrderedEvent,
  Outcome,
  ReceiptOptions,
  Rejection,
  Relative,
  SearchOptions,
  State,
  StoredEvent,
  Summary,
  SummaryOptions,
  Wait,
  WaitOptions,
} from "./types.js";

const EVENT_BYTES_MAX = 1 << 20;
const OUTCOME_IDS_MAX = 1000;
/** How long past `timeoutMs` a server may be silent. An idle feed sends a comment every 15 s. */
const SILENCE_MS = 20_000;

/** The events whose random ids have not yet been given the prefix which the API key may require. */
const awaitingPrefix = new WeakSet<NewEvent>();

interface Row {
  version: number;
  value: StoredEvent;
}

/** The fields in which pages hold their items. */
type Listing = "events" | "rows" | "entities" | "links" | "rejections";

/** A client for one chain. It connects when it is first used, and needs no closing. */
export class Client {
  readonly #transport: Transport;
  readonly #chain: string;
  readonly #namespace: string;
  readonly #signer: Signer | undefined;
  readonly #timeoutMs: number;
  readonly #retryForMs: number;
  #supportsGroups = false;
  /** What random ids must start with, once that is known. */
  #idPrefix: string | undefined;

  /** `url` is the server's address, such as `http://127.0.0.1:2661`. */
  constructor(url: string, options: ClientOptions = {}) {
    this.#chain = options.chain ?? "default";
    this.#namespace = options.namespace ?? "events";
    if (![this.#chain, this.#namespace].every((name) => /^[\w-]{1,64}$/.test(name))) {
      throw new TypeError("A chain or namespace is named by 1 to 64 letters, digits, _ or -");
    }
    if (options.apiKey === undefined && options.token === undefined) this.#idPrefix = "";
    this.#signer = options.signer;
    this.#timeoutMs = options.timeoutMs ?? 25_000;
    this.#retryForMs = options.retryForMs ?? 60_000;
    this.#transport = new Transport(url, options, this.#timeoutMs + SILENCE_MS);
  }

  /**
   * Sends an event, and waits until it has the status `wait`.
   *
   * Throws `ConflictError` or `RejectedError` if that is the event's outcome. With `wait: null` it
   * returns once the event is durable, which is usually before its outcome is known.
   */
  async send(event: NewEvent, { wait = "committed", signal }: WaitOptions = {}): Promise<Outcome> {
    const identified = identify(event);
    try {
      await this.#addPrefix([identified], signal);
      const { text, jws } = this.#encode(identified);
      const request: Request = { ...this.#waiting("events", wait, signal), body: text };
      if (jws) request.headers = { "X-JWS-Signature": jws };
      return await this.#backoff(signal).retry(async () => {
        const { statusCode, body } = await this.#transport.fetch(request);
        const outcome = decode<Outcome>(body, "event_id");
        const error = statusCode === 202 ? waitTimeout(outcome) : outcomeError(outcome);
        if (error) throw error;
        return outcome;
      });
    } catch (error) {
      if (error instanceof SelvageError) error.eventId = identified.event_id;
      throw error;
    }
  }

  /**
   * Sends any number of events in order, and returns their outcomes in that order.
   *
   * An event that is refused, rejected or in conflict does not stop the others. If any event fails,
   * this throws `BulkError`, which has the result of each.
   */
  async sendMany(
    events: Iterable<NewEvent>,
    { wait = "committed", signal }: WaitOptions = {},
  ): Promise<Outcome[]> {
    const request = this.#waiting("events/bulk", wait, signal);
    const identified = Array.from(events, identify);
    try {
      await this.#addPrefix(identified, signal);
    } catch (error) {
      if (!(error instanceof SelvageError)) throw error;
      throw new BulkError(new Array<SelvageError>(identified.length).fill(error), identified);
    }
    return sendAll(this.#transport, request, identified, this.#encodeItem, this.#backoff(signal));
  }

  /**
   * Sends up to 1,000 events of different entities, so that all of them commit or none does.
   *
   * Throws `ConflictError` or `RejectedError` if that is the group's outcome. An error has the
   * events with their ids in `group`, and it is safe to send those again.
   */
  async sendAtomic(
    events: Iterable<NewEvent>,
    { wait = "committed", signal }: WaitOptions = {},
  ): Promise<Outcome[]> {
    const request = this.#waiting("events/bulk", wait, signal);
    const [group, transport] = [Array.from(events, identify), this.#transport];
    try {
      await this.#addPrefix(group, signal);
      if (!this.#supportsGroups) await requireGroups(transport, request, this.#backoff(signal));
      this.#supportsGroups = true;
      return await sendGroup(transport, request, group, this.#encodeItem, this.#backoff(signal));
    } catch (error) {
      if (error instanceof SelvageError) error.group = group;
      throw error;
    }
  }

  /** Returns an event's outcome, even a failure, or `null` if the chain has no such event. */
  async outcome(eventId: string, options?: WaitOptions): Promise<Outcome | null> {
    return (await this.outcomes([eventId], options))[0] ?? null;
  }

  /** Returns what {@link outcome} would return for each of any number of ids. */
  async outcomes(
    eventIds: readonly string[],
    { wait = null, signal }: WaitOptions = {},
  ): Promise<(Outcome | null)[]> {
    const outcomes = [];
    for (let first = 0; first < eventIds.length; first += OUTCOME_IDS_MAX) {
      const body = stringify({ event_ids: eventIds.slice(first, first + OUTCOME_IDS_MAX) });
      const request = { ...this.#waiting("outcomes", wait, signal), body };
      const part = await this.#backoff(signal).retry(async () => {
        const response = await this.#transport.fetch(request);
        if (response.statusCode === 202) {
          throw new WaitTimeoutError(`An event is durable but not yet ${String(wait)}`);
        }
        return decode<{ outcomes: (Outcome | null)[] }>(response.body, "outcomes");
      });
      outcomes.push(...part.outcomes);
    }
    return outcomes;
  }

  /** Iterates over the chain's rejected events, newest first. */
  rejections({ signal }: CallOptions = {}): AsyncGenerator<Rejection, void> {
    return this.#pages({ path: this.#path("rejections"), signal }, "rejections");
  }

  /** Returns an entity's latest committed event and its version, or `null` if it has none. */
  async state(entityId: string, { signal }: CallOptions = {}): Promise<State | null> {
    const { segment, id } = locate(entityId);
    const path = `api/state/namespaces/${this.#namespace}/keys/${segment}`;
    try {
      const body = await this.#get({ path, params: { id, chain_name: this.#chain }, signal });
      return toState(decode<Row>(body, "version"));
    } catch (error) {
      // A 404 for an unknown chain or route has no height, and says nothing about the entity.
      if (error instanceof NotFoundError && "height" in error.body) return null;
      throw error;
    }
  }

  /** Iterates over the states of the entities whose ids start with `prefix`, ordered by id. */
  async *states(prefix = "", { signal }: CallOptions = {}): AsyncGenerator<State, void> {
    const path = `api/state/namespaces/${this.#namespace}/keys`;
    const params = { prefix: prefix || null, limit: 1000, chain_name: this.#chain };
    for await (const row of this.#pages<Row>({ path, params, signal }, "rows")) yield toState(row);
  }

  /** Iterates over an entity's events, oldest first, including those that lost a conflict. */
  trace(entityId: string, { signal }: CallOptions = {}): AsyncGenerator<OrderedEvent, void> {
    const { segment, id } = locate(entityId);
    const path = `api/ledger/entities/${segment}/trace`;
    return this.#pages({ path, params: { id, chain_name: this.#chain }, signal }, "events");
  }

  /** Iterates over the events that meet `conditions`, by default every committed one. */
  search(
    conditions: Conditions = {},
    { newestFirst, pageSize = 1000, signal }: SearchOptions = {},
  ): AsyncGenerator<OrderedEvent, void> {
    const params = {
      ...toParams(conditions),
      order: newestFirst ? "desc" : "asc",
      limit: pageSize,
    };
    return this.#pages({ path: this.#path("events"), params, signal }, "events");
  }

  /** Counts the events that meet `conditions`, by type and by hour or day. */
  async summary(
    conditions: Conditions = {},
    { interval, signal }: SummaryOptions = {},
  ): Promise<Summary> {
    const params = { ...toParams(conditions), interval };
    const body = await this.#get({ path: this.#path("summary"), params, signal });
    return decode<Summary>(body, "total");
  }

  /** Returns an entity now, at a time or after a block, or `null` if it had no event. */
  async entity(
    entityId: string,
    { asOf, asOfBlock, signal }: EntityOptions = {},
  ): Promise<Entity | null> {
    const { segment, id } = locate(entityId);
    const params = { id, as_of: asOf === undefined ? null : toText(asOf), as_of_block: asOfBlock };
    try {
      const body = await this.#get({ path: this.#path(`entities/${segment}`), params, signal });
      const found = decode<Omit<Entity, "event"> & { state: StoredEvent }>(body, "state");
      const { version, state, details, types, last_event_id } = found;
      return { version, event: state, details, types, last_event_id };
    } catch (error) {
      // A 404 for an unknown chain or route has no height, and says nothing about the entity.
      if (error instanceof NotFoundError && "indexed_height" in error.body) return null;
      throw error;
    }
  }

  /**
   * Iterates over what was made from an entity, or over what it was made from.
   *
   * Each entity comes once, nearest first. Throws `NotFoundError` if the entity has no committed
   * event and is no event's input.
   */
  lineage(entityId: string, options: LineageOptions = {}): AsyncGenerator<Relative, void> {
    return this.#pages(this.#lineage(entityId, options), "entities");
  }

  /** Iterates over the links that {@link lineage} follows. */
  links(entityId: string, options: LineageOptions = {}): AsyncGenerator<Link, void> {
    return this.#pages(this.#lineage(entityId, options), "links");
  }

  /** Iterates over the chain's events in block order, each once, and reconnects as needed. */
  follow(options: FollowOptions = {}): AsyncGenerator<FeedEvent, void> {
    const { cursor, fromBlock, entityId, entityPrefix, eventType, signal } = options;
    if ([entityId, entityPrefix, eventType].some((it) => Array.isArray(it) && it.length === 0)) {
      throw new TypeError("A filter has no values; omit it to get every event");
    }
    const request = this.#waiting("feed", options.wait ?? "committed", signal, {
      cursor,
      from_block: fromBlock,
      entity_id: entityId,
      entity_prefix: entityPrefix,
      event_type: eventType,
      follow: options.live ?? true,
    });
    return follow(this.#transport, request, this.#backoff(signal));
  }

  /** Returns an event's receipt as JSON, to store and to pass to `verifyReceipt`. */
  async receipt(eventId: string, options: ReceiptOptions = {}): Promise<string> {
    const { signal, wait = null, witnessed } = options;
    const { segment, id } = locate(eventId);
    const request = this.#waiting(`events/${segment}/receipt`, wait, signal, { id, witnessed });
    return (await this.#get(request)).toString();
  }

  /**
   * Erases the erasable values of the events with these ids, or of those that meet the conditions.
   *
   * The call goes on until every selected event is done, with one erasure for each 1,000. Check the
   * result's `status`. It is safe to repeat the call.
   */
  async erase(
    events: readonly string[] | Conditions,
    { reason, fields, dryRun, signal }: EraseOptions,
  ): Promise<Erasure> {
    const selection = Array.isArray(events)
      ? { event_ids: events }
      : { search: toQuery(events as Conditions) };
    const request = this.#waiting("erasures", null, signal, { dry_run: dryRun });
    let all: Erasure | undefined;
    let cursor: string | undefined;
    for (;;) {
      const body: string = stringify({ ...selection, fields, reason, cursor });
      const answer = await this.#get({ ...request, body });
      const { next_cursor, ...part } = decode<Erasure & { next_cursor?: string }>(answer, "status");
      all = all ? joinErasures(all, part) : part;
      // With the same cursor, a request gets further only because the earlier values are gone.
      if (!all.more || (dryRun && next_cursor === cursor)) return all;
      cursor = next_cursor;
    }
  }

  /** Returns how far an erasure has got. */
  async erasure(erasureId: string, { signal }: CallOptions = {}): Promise<Erasure> {
    const path = this.#path(`erasures/${encodeURIComponent(erasureId)}`);
    return decode<Erasure>(await this.#get({ path, signal }), "status");
  }

  /** Returns the chain's block 0. Fetch it once and keep it, because receipts rely on it. */
  genesis({ signal }: CallOptions = {}): Promise<Uint8Array> {
    return this.#get({ path: this.#path("genesis"), signal });
  }

  #path(route: string): string {
    return `api/ledger/chains/${this.#chain}/${route}`;
  }

  #lineage(entityId: string, { direction, depth, signal }: LineageOptions): Request {
    const { segment, id } = locate(entityId);
    const params = { id, direction, depth, limit: 1000 };
    return { path: this.#path(`entities/${segment}/lineage`), params, signal };
  }

  /** Returns a request to one of the chain's routes at which the server may wait. */
  #waiting(route: string, wait: Wait | null, signal?: AbortSignal, more?: Params): Request {
    const params = { ...more, wait, timeout: this.#timeoutMs / 1000 };
    return { path: this.#path(route), params, signal };
  }

  #backoff(signal: AbortSignal | undefined): Backoff {
    return new Backoff(this.#retryForMs, signal);
  }

  /** Puts the API key's prefix before each random id. */
  async #addPrefix(events: IdentifiedEvent[], signal: AbortSignal | undefined): Promise<void> {
    for (const event of events.filter((it) => awaitingPrefix.has(it))) {
      try {
        this.#idPrefix ??= decode<{ event_id_prefix: string }>(
          await this.#get({ path: this.#path("id-prefix"), signal }),
          "event_id_prefix",
        ).event_id_prefix;
      } catch (error) {
        // Release 0.1.0 has neither this route nor limits on ids.
        if (!(error instanceof NotFoundError)) throw error;
        this.#idPrefix = "";
      }
      event.event_id = this.#idPrefix + event.event_id;
      awaitingPrefix.delete(event);
    }
  }

  /** Returns the event's JSON, and the JWS over it if the client has a signer. */
  #encode(event: IdentifiedEvent): { text: string; jws: string | undefined } {
    const signer = this.#signer;
    const text = stringify({
      ...event,
      ...(signer && { chain_id: this.#chain, sender: signer.sender }),
    });
    const size = Buffer.byteLength(text);
    // A server may close the connection on a body that is too large, which looks like an outage.
    if (size > EVENT_BYTES_MAX) {
      const error = new BadRequestError(`The event has ${size} bytes, over the limit of 1 MiB`);
      throw Object.assign(error, { eventId: event.event_id });
    }
    return { text, jws: signer?.sign(text) };
  }

  /** Returns the event as an item of a bulk request. */
  readonly #encodeItem = (event: IdentifiedEvent): string => {
    const { text, jws } = this.#encode(event);
    return jws ? stringify({ signed_text: text, signature: jws }) : text;
  };

  async #get(request: Request): Promise<Buffer> {
    return (await this.#backoff(request.signal).retry(() => this.#transport.fetch(request))).body;
  }

  /** Yields the items in the field `member` of each page of a listing. */
  async *#pages<T>(request: Request, member: Listing): AsyncGenerator<T, void> {
    type Page = Record<typeof member, T[]> & { next_cursor: string | null };
    let cursor: string | null = null;
    do {
      const body = await this.#get({ ...request, params: { ...request.params, cursor } });
      const page: Page = decode<Page>(body, member);
      yield* page[member];
      cursor = page.next_cursor;
    } while (cursor);
  }
}

/** Combines the answers to two successive requests of one erasure. */
function joinErasures(first: Erasure, next: Erasure): Erasure {
  const erasure_id = next.erasure_id ?? first.erasure_id;
  const events = first.events.concat(next.events);
  // A copy that confirms a request has also carried out the earlier ones.
  const isDone = erasure_id !== null && next.status === "nothing_to_erase";
  return {
    ...next,
    erasure_id,
    status: first.status === "planned" ? "planned" : isDone ? "finished" : next.status,
    events: [...new Map(events.map((it) => [it.event_id, it])).values()],
    not_erasable: [...new Set([...first.not_erasable, ...next.not_erasable])].slice(0, 1000),
  };
}

/** Gives an event its id. Without one, the server would record each try as a new event. */
function identify(event: NewEvent): IdentifiedEvent {
  const identified = { ...event, event_id: event.event_id ?? randomUUID() };
  if (identified.event_id !== event.event_id || awaitingPrefix.has(event)) {
    awaitingPrefix.add(identified);
  }
  return identified;
}

/** Returns the path segment and the parameter that name an id. A path cannot hold . or .. */
function locate(id: string): { segment: string; id?: string } {
  return /^\.{0,2}$/.test(id) ? { segment: "~", id } : { segment: encodeURIComponent(id) };
}

function toState({ version, value }: Row): State {
  return { version, event: value };
}
