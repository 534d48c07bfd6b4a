/** The client's errors, and which of them each response of the server becomes. */

import { isObject, type JsonObject } from "./json.js";
import type { IdentifiedEvent, Outcome, Status } from "./types.js";

/** The base of this package's errors. None of them holds the API key. */
export class SelvageError extends Error {
  override name = this.constructor.name;
  /** The id of the event that was being sent, if the error concerns one event. */
  eventId?: string;
  /** After `sendAtomic`, the group's events with their ids, which are safe to send again. */
  group?: IdentifiedEvent[];
  /** The HTTP status, if the error comes from one. */
  statusCode?: number;
  /** The server's JSON error, if it sent one. For bad input, `detail` lists the bad fields. */
  body: JsonObject = {};
}

/** The event was acknowledged but will never change state. Its id cannot be used again. */
export class OutcomeError extends SelvageError {
  constructor(readonly outcome: Outcome) {
    super(outcome.message);
    this.eventId = outcome.event_id;
  }
}
/** The entity did not have the event's `expected_version`. */
export class ConflictError extends OutcomeError {}
/** A certification rule rejected the event. The message is the rule's. */
export class RejectedError extends OutcomeError {}
/** The event is in a block, but the Committer did not accept its transaction. */
export class InvalidTransactionError extends OutcomeError {}

/** The request was refused, and repeating it unchanged will not help. */
export class RefusedError extends SelvageError {}
/** The input is invalid or too large. */
export class BadRequestError extends RefusedError {}
/** The API key is missing, unknown or expired. */
export class AuthenticationError extends RefusedError {}
/** The API key lacks the scope, or the chain does not trust the signer. */
export class PermissionDeniedError extends RefusedError {}
/** The chain, the event or the route does not exist. */
export class NotFoundError extends RefusedError {}
/** The event's id belongs to an event with different content, or to another party. */
export class IdTakenError extends RefusedError {}
/** The feed's cursor is from another chain, or from blocks that a restore has lost. */
export class CursorLostError extends RefusedError {
  /** After a restore, the cursor at which the old and the new history diverge. */
  get cursor(): string | undefined {
    return typeof this.body.cursor === "string" ? this.body.cursor : undefined;
  }
}

/** The retries ran out. An event may have been recorded, so send it again with the same id. */
export class UnavailableError extends SelvageError {
  /** How long the server asked the client to wait. */
  retryAfterMs = 0;
}
/** The API key was still over its rate limit when the retries ran out. */
export class RateLimitError extends UnavailableError {}
/** The event is durable, but had not reached the awaited status when the retries ran out. */
export class WaitTimeoutError extends UnavailableError {}

/** The server's TLS certificate is not trusted, or is for another name. */
export class CertificateError extends SelvageError {}
/** The response is not one that the Selvage API gives. */
export class ProtocolError extends SelvageError {}
/** The receipt does not prove its event. The message says why. */
export class ReceiptError extends SelvageError {}

/** At least one event of a bulk send did not succeed. The others are recorded. */
export class BulkError extends SelvageError {
  constructor(
    /** For each event, in the order given, its outcome or its error. */
    readonly results: (Outcome | SelvageError)[],
    /** The events that have no final answer, with their ids. Send these again. */
    readonly unfinished: IdentifiedEvent[],
  ) {
    const errors = results.filter((result) => result instanceof SelvageError);
    const first = errors[0]?.message ?? "";
    super(`${errors.length} of ${results.length} events failed. The first error: ${first}`);
  }
}

const BY_OUTCOME: Partial<Record<Status, typeof OutcomeError>> = {
  conflict: ConflictError,
  rejected: RejectedError,
  invalid: InvalidTransactionError,
};
const BY_STATUS_CODE: Record<number, typeof SelvageError> = {
  400: BadRequestError,
  401: AuthenticationError,
  403: PermissionDeniedError,
  404: NotFoundError,
  408: UnavailableError,
  413: BadRequestError,
  422: BadRequestError,
  429: RateLimitError,
};

/** Returns the error for an outcome that is a failure. */
export function outcomeError(outcome: Outcome): OutcomeError | undefined {
  const Kind = BY_OUTCOME[outcome.status];
  return Kind && new Kind(outcome);
}

/** Returns the error for an event that has not reached the awaited status yet. */
export function waitTimeout({ event_id, status }: Outcome): WaitTimeoutError {
  return new WaitTimeoutError(`The event "${event_id}" is durable but still ${status}`);
}

/** Returns the error for an HTTP status and its JSON body, which may be empty. */
export function httpError(statusCode: number, body: JsonObject): SelvageError {
  let Kind = BY_STATUS_CODE[statusCode] ?? RefusedError;
  if (statusCode >= 500) Kind = UnavailableError;
  else if (statusCode === 409 && "event_id" in body) Kind = IdTakenError;
  let message = isObject(body.message) ? body.message.message : (body.message ?? body.detail);
  if (typeof message !== "string") message = "The response gives no reason";
  if (statusCode >= 300 && statusCode < 400) {
    message = "The server redirects, and the client never follows that. Use the final URL";
  }
  return Object.assign(new Kind(`${message} (HTTP ${statusCode})`), { statusCode, body });
}

/** Returns the message of anything that was thrown. Node gives some errors only a code. */
export function reason(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.message || ("code" in error ? String(error.code) : error.name);
}
