//! The ledger's basic types and formats: heights, statuses, transactions, blocks and digests. This
//! crate performs no I/O.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod block;
pub mod digest;
pub mod envelope;
pub mod form;
mod height;
mod ids;
pub mod merkle;
pub mod namespace;
pub mod outcomes;
pub mod seek;
pub mod stamp;
mod status;
mod tip;
pub mod view;
mod wire;

pub use height::Height;
pub use ids::{BlockNumber, TxId, Version};
pub use status::Status;
pub use tip::{Mismatch, Tip};
pub use wire::for_each_field;

/// A SHA-256 hash.
pub type Hash = [u8; 32];

/// The longest key. A PostgreSQL index entry cannot hold much more.
pub const KEY_BYTES_MAX: usize = 2600;

/// The longest transaction id, for the same reason as [`KEY_BYTES_MAX`].
pub const TX_ID_BYTES_MAX: usize = 2600;
