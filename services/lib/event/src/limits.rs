//! How large a request may be.

/// One event's JSON. Its `event_id`, `sender`, `signature` and `chain_id` do not count, so that an
/// event from an export still fits with its id, and with a new signature.
pub const EVENT_BYTES_MAX: usize = 1 << 20;
/// The most that those four fields may add.
pub const UNCOUNTED_BYTES_MAX: usize = 16 << 10;
/// One event as it is stored or exported. A signed one holds its content twice, and in
/// `signed_text` each quote and line end takes two bytes.
pub const STORED_EVENT_BYTES_MAX: usize = 3 * (EVENT_BYTES_MAX + 2 * UNCOUNTED_BYTES_MAX);
/// A detached JWS.
pub const JWS_BYTES_MAX: usize = 8 << 10;
/// A bulk request's JSON.
pub const BULK_BYTES_MAX: usize = 8 << 20;
/// The events in a bulk request.
pub const BULK_EVENTS_MAX: usize = 1000;
/// Levels of objects and arrays in `details`, which is itself the first.
pub const DEPTH_MAX: usize = 10;
/// The characters of one number. Python's JSON reader fails on much longer ones.
pub const NUMBER_CHARS_MAX: usize = 1000;
/// An `entity_id`. Four bytes for each of these still fit in a key.
pub const ENTITY_CHARS_MAX: usize = 512;
/// An `event_type`, `event_id`, `nonce`, `chain_id` or `details_cid`.
pub const NAME_CHARS_MAX: usize = 256;
/// An `entity_id` on the route for signed events.
pub const SIGNED_ENTITY_CHARS_MAX: usize = 128;
/// An `event_type` on the route for signed events.
pub const SIGNED_TYPE_CHARS_MAX: usize = 64;
/// The hex digits of a `sender` or a `signature`.
pub const HEX_DIGITS: std::ops::RangeInclusive<usize> = 64..=1024;

const _: () = assert!(4 * ENTITY_CHARS_MAX <= selvage_ledger::KEY_BYTES_MAX);
const _: () = assert!(4 * NAME_CHARS_MAX <= selvage_ledger::TX_ID_BYTES_MAX);
