//! The limits on the size of a request and of its fields.

/// The size of one event's JSON. Its `event_id`, `sender`, `signature` and `chain_id` do not count,
/// so that an exported event still fits with its id and a new signature.
pub const EVENT_BYTES_MAX: usize = 1 << 20;
/// The size that the four fields exempt from [`EVENT_BYTES_MAX`] may add together.
pub const UNCOUNTED_BYTES_MAX: usize = 16 << 10;
/// The maximum size of one event as it is stored or exported. A signed event holds its content
/// twice, and in `signed_text` each quote and line end takes two bytes.
pub const STORED_EVENT_BYTES_MAX: usize = 3 * (EVENT_BYTES_MAX + 2 * UNCOUNTED_BYTES_MAX);
/// The size of a detached JWS.
pub const JWS_BYTES_MAX: usize = 8 << 10;
/// The size of a bulk request's JSON.
pub const BULK_BYTES_MAX: usize = 8 << 20;
/// The number of events in a bulk request.
pub const BULK_EVENTS_MAX: usize = 1000;
/// The nesting depth of objects and arrays in `details`, which itself counts as the first level.
pub const DEPTH_MAX: usize = 10;
/// The nesting depth of an event as it is stored or exported. A signed event repeats `details` inside
/// `signature_content`, which is two levels deep.
pub const STORED_DEPTH_MAX: usize = DEPTH_MAX + 2;
/// The length of one JSON number. Python's JSON parser fails on much longer ones.
pub const NUMBER_CHARS_MAX: usize = 1000;
/// The length of an `entity_id`. Even at four bytes per character, it fits in a key of the state.
pub const ENTITY_CHARS_MAX: usize = 512;
/// The length of an `event_type`, `event_id`, `nonce`, `chain_id` or `details_cid`.
pub const NAME_CHARS_MAX: usize = 256;
/// The number of entities in an event's `inputs`.
pub const INPUTS_MAX: usize = 1000;
/// The number of erasable details in an event.
pub const ERASABLE_MAX: usize = 1000;
/// The size of the details in an entity's view, as JSON.
pub const VIEW_DETAILS_BYTES_MAX: usize = EVENT_BYTES_MAX;
/// The number of top-level details in an entity's view.
pub const VIEW_DETAILS_MAX: usize = 1000;
/// The number of event types in an entity's view.
pub const VIEW_TYPES_MAX: usize = 1000;
/// The length of an `entity_id` on the route `secure-events`.
pub const SIGNED_ENTITY_CHARS_MAX: usize = 128;
/// The length of an `event_type` on the route `secure-events`.
pub const SIGNED_TYPE_CHARS_MAX: usize = 64;
/// The allowed number of hex digits in a `sender` or a `signature`.
pub const HEX_DIGITS: std::ops::RangeInclusive<usize> = 64..=1024;

const _: () = assert!(4 * ENTITY_CHARS_MAX <= selvage_ledger::KEY_BYTES_MAX);
const _: () = assert!(4 * NAME_CHARS_MAX <= selvage_ledger::TX_ID_BYTES_MAX);
