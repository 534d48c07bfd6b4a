//! Imports events from files, exports them, and signs them with a sender's key.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod correct;
mod error;
pub mod export;
mod formula;
pub mod import;
mod key;
mod notice;
mod quote;
pub mod read;
mod retry;
pub mod send;
mod spool;

pub use error::Error;
pub use key::{Algorithm, KeyError, SigningKey};
pub use notice::{Notice, Notify};
pub use read::error::{NameError, RowError, ValueError};
pub use retry::RetryPolicy;
