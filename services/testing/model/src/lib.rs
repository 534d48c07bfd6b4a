//! Work for a Committer, and the means to judge what it did.
//!
//! - [`serial`] executes entries one at a time. It is the oracle for statuses and state.
//! - [`chain`] builds signed blocks, by hand or at random, along with the model's verdicts.

pub mod chain;
pub mod serial;
