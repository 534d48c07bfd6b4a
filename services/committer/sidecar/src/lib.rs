//! The sidecar: verifies blocks, relays them to the coordinator and stores them with their statuses.
//!
//! A [`Session`] is the pipeline. It takes its blocks and its [`Sink`] as arguments: [`serve`] gives
//! it a live orderer and the sidecar's ledger, and a replay gives it files and a report. The
//! decisions are made by pure code: [`ChainVerifier`] verifies blocks, and the relay orders what is sent.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod api;
mod chain;
mod coordinator;
mod entry;
mod error;
mod finished;
mod ledger;
mod mend;
mod metrics;
mod orderer;
mod relay;
mod restore;
mod service;
mod session;
mod spans;
mod store;
#[cfg(test)]
mod testing;
mod writer;

pub use chain::{ChainVerifier, Invalid, Position, Verified};
pub use error::Error;
pub use finished::{Comparison, Finished};
pub use ledger::{Blocks, LedgerReader, read_verified};
pub use service::serve;
pub use session::Session;
pub use writer::Sink;
