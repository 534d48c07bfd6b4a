//! Work for a committer, and the means to judge what it did.
//!
//! - [`model`] executes entries one at a time. It is the oracle for statuses and state.
//! - [`chain`] builds signed blocks, by hand or at random, along with the model's verdicts.
//! - [`bench`](mod@bench) drives a coordinator with one of seven workloads, and measures it.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod bench;
pub mod chain;
pub mod model;
