//! Test workloads for a Committer, and the oracle that says what it must do with them.
//!
//! [`serial`] executes entries one at a time, and gives the expected statuses and state. [`chain`]
//! builds signed blocks, by hand or at random, together with those expected results. [`entities`]
//! does the same for events, with their rules and corrections.

pub mod chain;
pub mod entities;
pub mod serial;
