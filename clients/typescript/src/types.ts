/** The values that the client takes and returns. Events keep the field names of the REST API. */

import type { Decimal, JsonObject } from "./json.js";
import type { Signer } from "./signing.js";

export type Status = "pending" | "rejected" | "ordered" | "committed" | "conflict" | "invalid";
export type Wait = "ordered" | "committed";

/** An event to send. */
export interface NewEvent {
  entity_id: string;
  event_type: string;
  /** Your own data. It may hold `bigint`, `Decimal` and `Date` values. */
  details?: object;
  /** Random by default. Derive it from your own data to make a restart of your program safe. */
  event_id?: string;
  /** The version that the entity must have. `null` means that it must have no event yet. */
  expected_version?: number | null;
  /** Business time: a `Date`, RFC 3339 text, or Unix seconds. */
  occurred_at?: Date | string | number | Decimal;
  /** The id of a committed event of the same entity, which this event replaces. */
  corrects?: string;
  /** Whether the event in `corrects` is withdrawn, and not replaced. */
  void?: boolean;
  /** The ids of the entities that this entity was made from. */
  inputs?: readonly string[];
  /** The details whose values can be erased later. `["*"]` stands for all of them. */
  erasable?: readonly string[];
  details_cid?: string;
  details_nonce?: string;
  details_metadata?: object;
}

/** An event whose id has been chosen, so that it is safe to send it more than once. */
export type IdentifiedEvent = NewEvent & { event_id: string };

/** How far an event has progressed. `block` and `index` are set once it is in a block. */
export interface Outcome {
  event_id: string;
  status: Status;
  message: string;
  block?: number;
  index?: number;
  /** Whether the chain already had the event, perhaps from an earlier try of the same call. */
  duplicate?: boolean;
  /** The id of the event's atomic group, if it has one. */
  group_id?: string;
  /** The id of the event that has replaced or withdrawn this one. */
  corrected_by?: string;
}

/** What a chain keeps of a rejected event. */
export interface Rejection {
  event_id: string;
  group_id?: string;
  /** Unix seconds. Convert it with `Number`. */
  timestamp: number | Decimal;
  submitted_by: string | null;
  organisation: string | null;
  message: string;
}

/** An event as the chain holds it. */
export interface StoredEvent {
  event_id: string;
  entity_id: string;
  event_type: string;
  /** Unix seconds. Convert it with `Number`. */
  timestamp: number | Decimal;
  details: JsonObject;
  submitted_by: string | null;
  organisation: string | null;
  sender: string | null;
  signature: string | null;
  signature_scheme?: string;
  signed_text?: string;
  expected_version?: number | bigint | Decimal | null;
  occurred_at?: string | number | Decimal;
  corrects?: string;
  void?: true;
  inputs?: string[];
  erasable?: string[];
  /** For each erased detail, the id of its erasure. The detail itself reads `{ erased_by: id }`. */
  erased?: Record<string, string>;
  /** The id of the erasure that took the signature, together with a value that it covered. */
  signature_erased_by?: string;
  details_cid?: string;
  details_nonce?: string;
  details_metadata?: JsonObject;
  /** The atomic group that the event was sent in, and the event's index in it. */
  atomic_group?: { id: string; index: number; size: number };
}

/** A stored event with its position and status. Only a `committed` one has changed state. */
export interface OrderedEvent extends StoredEvent {
  block: number;
  index: number;
  status: Status;
  /** In a trace or a search, the id of the event that has replaced or withdrawn this one. */
  corrected_by?: string;
  /** In a search with `current`, the details of the event's entity. */
  entity_details?: JsonObject | null;
}

/** An event from the feed. Pass `cursor` to `follow` to resume after it. */
export interface FeedEvent extends OrderedEvent {
  cursor: string;
}

/** An entity's latest committed event, and its version. */
export interface State {
  version: number;
  event: StoredEvent;
}

/** What an entity's events amount to once corrections are applied. */
export interface EntityView {
  /** The latest value of each detail, or `null` if the details have exceeded 1 MiB. */
  details: JsonObject | null;
  /** The number of events of each type, or `null` if there are more than 1,000 types. */
  types: Record<string, number> | null;
}

/** An entity's state and its view. */
export interface Entity extends State, EntityView {
  last_event_id: string | null;
}

/** An entity that a lineage reaches, as it is now. An input may have no events of its own. */
export interface Relative extends EntityView {
  entity_id: string;
  depth: number;
  version: number | null;
  last: StoredEvent | null;
}

/** Says that the entity `to` was made from the entity `from`. */
export interface Link {
  from: string;
  to: string;
  event_id: string;
  event_type: string;
  depth: number;
}

export interface ClientOptions {
  /** The chain's name. The default is `default`. */
  chain?: string;
  /** The API key, if the server requires one. */
  apiKey?: string | undefined;
  /**
   * An OpenID provider's token, in place of an API key. A function is called before each request, so
   * that it can return a new token when the old one expires.
   */
  token?: string | (() => string | Promise<string>) | undefined;
  /** The key that signs every event that this client sends. */
  signer?: Signer;
  /** In PEM, the authorities to trust instead of Node's own, and a client certificate and key. */
  tls?: { ca?: string; cert?: string; key?: string };
  /** The namespace of the chain's events. The default is `events`. */
  namespace?: string;
  /** How long the server waits for an outcome in one try. The default is 25,000, the most 120,000. */
  timeoutMs?: number;
  /** How long to keep retrying without progress. The default is 60,000, and 0 turns retries off. */
  retryForMs?: number;
}

export interface CallOptions {
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal;
}

export interface WaitOptions extends CallOptions {
  /** The status to wait for, or `null` not to wait. A send waits for `committed` by default. */
  wait?: Wait | null;
}

export interface ReceiptOptions extends CallOptions {
  /**
   * By default a receipt proves its event's outcome if the chain can prove outcomes. `committed`
   * insists on that, and `ordered` needs no Committer.
   */
  wait?: Wait;
  /** Whether to wait until the chain's witnesses have seen the event's block. */
  witnessed?: boolean;
}

export interface FollowOptions extends CallOptions {
  /** Start after this cursor. `now` skips the events that exist when the iteration first connects. */
  cursor?: string | undefined;
  /** Without a cursor, start at this block. The default is the beginning. */
  fromBlock?: number;
  entityId?: string | readonly string[];
  entityPrefix?: string | readonly string[];
  eventType?: string | readonly string[];
  /** The status that each event must have reached. The default is `committed`. */
  wait?: Wait;
  /** With `false`, the iteration ends after the newest event instead of waiting for more. */
  live?: boolean;
}

/** A `Date`, RFC 3339 text, a date such as `2026-03-01` for its start in UTC, or Unix seconds. */
export type Time = Date | string | number | Decimal;
export type DetailValue = string | number | bigint | Decimal | boolean | null;

/** Selects events. An event must meet every condition, and one value of each list. */
export interface Conditions {
  entityId?: string | readonly string[];
  entityPrefix?: string | readonly string[];
  eventType?: string | readonly string[];
  submittedBy?: string | readonly string[];
  organisation?: string | readonly string[];
  /** Values by path, such as `{ "items.sku": "A1", "kg.gt": 8 }`. */
  details?: Record<string, DetailValue | readonly DetailValue[]>;
  /** The earliest `occurred_at`. For an event without one, its `timestamp` counts. */
  from?: Time;
  /** The end of the period that `from` starts. An event at exactly this time is left out. */
  to?: Time;
  recordedFrom?: Time;
  recordedTo?: Time;
  /** The default is `committed` in a search, and `any` in an erasure. */
  status?: "committed" | "conflict" | "invalid" | "any";
  /** Whether the event must be its entity's last one, with corrections applied. */
  latest?: boolean;
  /** The same as `latest`, but `details` must hold for the entity, whichever event set them. */
  current?: boolean;
  /** Whether to leave out voids, and events that have been corrected. */
  standing?: boolean;
}

export interface SearchOptions extends CallOptions {
  newestFirst?: boolean;
  /** How many events each request fetches. The default and the most is 1,000. */
  pageSize?: number;
}

export interface SummaryOptions extends CallOptions {
  /** The length of each bucket, in UTC. The default is `day`. */
  interval?: "hour" | "day";
}

export interface EntityOptions extends CallOptions {
  /** Read the entity as the chain had it at this time. */
  asOf?: Time;
  /** Read the entity as it was at the end of this block. */
  asOfBlock?: number;
}

export interface LineageOptions extends CallOptions {
  /** `forward`, the default, leads to what was made from the entity, and `back` to its inputs. */
  direction?: "forward" | "back";
  /** The most links to follow in a row. By default there is no limit. */
  depth?: number;
}

export interface EraseOptions extends CallOptions {
  /** Why the values are erased. It stays on the chain. */
  reason: string;
  /** The details to erase. By default, all erasable ones are erased. */
  fields?: readonly string[];
  /** Whether to only list what would be erased. */
  dryRun?: boolean;
}

/** What an erasure deletes, and how far it has got. */
export interface Erasure {
  /** The id of the last event that records the erasure, or `null` if nothing was recorded. */
  erasure_id: string | null;
  status: "planned" | "unfinished" | "finished" | "nothing_to_erase";
  events: { event_id: string; fields: string[] }[];
  /** Whether a dry run lists only the first events, because those have very many values. */
  more: boolean;
  /** The first 1,000 selected events that have no erasable value. */
  not_erasable: string[];
  copies: { kind: "replica" | "archive"; name: string; confirmed: boolean }[];
}

/** The counts of the events that match a search. */
export interface Summary {
  total: number;
  by_type: Record<string, number>;
  /** The hours or days that have events, oldest first. `start` is in Unix seconds. */
  buckets: { start: number; total: number; by_type: Record<string, number> }[];
}
