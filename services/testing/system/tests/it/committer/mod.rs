//! Tests a Committer's services together, against the serial model.

mod cluster;
#[cfg(feature = "interop")]
mod interop;
pub(super) mod orderer;
mod property;
mod rewind;
mod scenarios;
mod service;
mod verdict;
