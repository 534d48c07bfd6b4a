//! The ledger's vocabulary: heights, statuses, transactions, blocks and digests. No I/O.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod block;
mod der;
pub mod digest;
pub mod envelope;
pub mod form;
mod height;
pub mod merkle;
pub mod namespace;
pub mod seek;
pub mod stamp;
mod status;
pub mod view;
mod wire;

pub use height::Height;
pub use status::Status;

/// A SHA-256 hash.
pub type Hash = [u8; 32];

/// The longest key. A PostgreSQL index entry holds little more.
pub const KEY_BYTES_MAX: usize = 2600;

/// The longest transaction id, for the same reason as [`KEY_BYTES_MAX`].
pub const TX_ID_BYTES_MAX: usize = 2600;
