/** A client for the Selvage ledger. Start with {@link Client}. */

export { Client } from "./client.js";
export {
  AuthenticationError,
  BadRequestError,
  BulkError,
  CertificateError,
  ConflictError,
  CursorLostError,
  IdTakenError,
  InvalidTransactionError,
  NotFoundError,
  OutcomeError,
  PermissionDeniedError,
  ProtocolError,
  RateLimitError,
  ReceiptError,
  RefusedError,
  RejectedError,
  SelvageError,
  UnavailableError,
  WaitTimeoutError,
} from "./errors.js";
export { Decimal, type Json, type JsonObject, parse, stringify } from "./json.js";
export { type Proof, type VerifyOptions, verifyReceipt } from "./receipt.js";
export { Signer } from "./signing.js";
export type * from "./types.js";
