//! The sidecar: verifies blocks, relays them to the coordinator and stores them with their statuses.
//!
//! A [`Session`] is the pipeline. Its source of blocks and its [`Sink`] are arguments: [`serve`]
//! passes a live orderer and the sidecar's ledger, and `selvage replay` passes files and a report.
//! The decisions are made by code without I/O: [`ChainVerifier`] verifies blocks, and the relay
//! decides what to send to the coordinator and when.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod api;
mod chain;
mod coordinator;
mod cursor;
mod entry;
mod error;
mod finished;
mod ledger;
mod metrics;
mod notifications;
mod orderer;
mod position;
mod pruning;
mod relay;
mod repair;
mod reported;
mod restore;
mod service;
mod session;
mod spans;
mod store;
#[cfg(test)]
mod testing;
mod writer;

pub use chain::{ChainVerifier, Invalid, Verified};
pub use error::Error;
pub use finished::{Comparison, Finished};
pub use ledger::{Blocks, LedgerReader, read_verified};
pub use position::Position;
pub use service::serve;
pub use session::Session;
pub use writer::Sink;
