/** Sends any number of events in order, in bulk requests that fit the server's limits. */

import {
  BadRequestError,
  BulkError,
  httpError,
  outcomeError,
  ProtocolError,
  RefusedError,
  SelvageError,
  UnavailableError,
  waitTimeout,
  WaitTimeoutError,
} from "./errors.js";
import type { JsonObject } from "./json.js";
import type { Backoff } from "./retry.js";
import { decode, type Request, type Transport } from "./transport.js";
import type { IdentifiedEvent, Outcome } from "./types.js";

const EVENTS_MAX = 1000;
const REQUEST_BYTES_MAX = 8 << 20;

type Result = Outcome | SelvageError;
type Answer = Outcome | (JsonObject & { status: "refused"; status_code: number });

/** An event that has no final answer yet, with its position among all the events. */
interface Item {
  position: number;
  event: IdentifiedEvent;
  text: string;
}

/**
 * Returns the outcomes of `events`, or throws {@link BulkError} if any of them fails.
 *
 * One request is in flight at a time. When the server cannot take an event for now, it also refuses
 * the rest of that request. Those events lead the next request, so the order is kept.
 */
export async function sendAll(
  transport: Transport,
  request: Request,
  events: IdentifiedEvent[],
  encode: (event: IdentifiedEvent) => string,
  backoff: Backoff,
): Promise<Outcome[]> {
  const results = new Array<Result>(events.length);
  const queue: Item[] = [];
  for (const [position, event] of events.entries()) {
    try {
      queue.push({ position, event, text: encode(event) });
    } catch (error) {
      if (!(error instanceof BadRequestError)) throw error;
      results[position] = error;
    }
  }

  try {
    while (queue.length > 0) {
      const batch = nextBatch(queue);
      const body = `[${batch.map((item) => item.text).join(",")}]`;
      const response = await backoff.retry(() => transport.fetch({ ...request, body }));
      const answers = decode<{ results: Answer[] }>(response.body, "results").results;
      const awaited = response.statusCode === 202 ? request.params?.wait : undefined;
      for (const [at, { position, event }] of batch.entries()) {
        results[position] = readResult(answers[at], event.event_id, awaited);
      }
      const again = batch.filter((item) => results[item.position] instanceof UnavailableError);
      queue.splice(0, batch.length, ...again);
      if (again.length < batch.length) backoff.reset();
      if (again[0]) await backoff.pause(results[again[0].position]);
    }
  } catch (error) {
    if (!(error instanceof SelvageError)) throw error;
    // Later events must not overtake those that failed, so the rest are not sent.
    // A WaitTimeoutError would tell the caller that those events are durable.
    const isWait = error instanceof WaitTimeoutError;
    const stop = isWait ? new UnavailableError(`Sending stopped. ${error.message}`) : error;
    delete stop.eventId;
    for (const { position } of queue) results[position] = stop;
  }

  if (results.some((result) => result instanceof SelvageError)) {
    const unfinished = queue.map((item) => item.event);
    throw new BulkError(results, unfinished);
  }
  return results as Outcome[];
}

/** Sends events as one atomic group, and returns their outcomes or throws the first error. */
export async function sendGroup(
  transport: Transport,
  request: Request,
  events: IdentifiedEvent[],
  encode: (event: IdentifiedEvent) => string,
  backoff: Backoff,
): Promise<Outcome[]> {
  const [body, params] = [`[${events.map(encode).join(",")}]`, { ...request.params, atomic: true }];
  const size = Buffer.byteLength(body);
  // A server may close the connection on a body that is too large, which looks like an outage.
  if (size > REQUEST_BYTES_MAX) {
    throw new BadRequestError(`The group has ${size} bytes, over the limit of 4 MiB`);
  }
  return backoff.retry(async () => {
    const response = await transport.fetch({ ...request, params, body });
    const answers = decode<{ results: Answer[] }>(response.body, "results").results;
    const awaited = response.statusCode === 202 ? request.params?.wait : undefined;
    return events.map((event, at) => {
      const result = readResult(answers[at], event.event_id, awaited);
      if (result instanceof SelvageError) throw result;
      return result;
    });
  });
}

/**
 * Throws an error if the server would ignore `atomic`, as release 0.1.0 does.
 *
 * Dry runs came with the same release. The probe is an empty event, which no release records.
 */
export async function requireGroups(
  transport: Transport,
  request: Request,
  backoff: Backoff,
): Promise<void> {
  const probe = { ...request, params: { dry_run: true }, body: "[{}]" };
  const { body } = await backoff.retry(() => transport.fetch(probe));
  if (!decode<{ results: Answer[]; dry_run?: boolean }>(body, "results").dry_run) {
    throw new RefusedError("The server has no atomic groups; upgrade it from release 0.1.0");
  }
}

/** Returns as many items from the front of `queue` as fit in one request. */
function nextBatch(queue: Item[]): Item[] {
  let size = "[".length;
  return queue.slice(0, EVENTS_MAX).filter((item, at) => {
    size += Buffer.byteLength(item.text) + ",".length;
    return size <= REQUEST_BYTES_MAX || at === 0;
  });
}

/** Converts one result of a bulk response. `awaited` is the status that some events did not reach. */
function readResult(answer: Answer | undefined, eventId: string, awaited: unknown): Result {
  if (!answer) throw new ProtocolError("The response has fewer results than there were events");
  if (answer.status === "refused") {
    return Object.assign(httpError(answer.status_code, answer), { eventId });
  }
  const isUnderWay = answer.status === "pending" || answer.status === "ordered";
  if (awaited && isUnderWay && answer.status !== awaited) return waitTimeout(answer);
  return outcomeError(answer) ?? answer;
}
