//! Tests a Committer's services together, against the serial model.

mod cluster;
#[cfg(feature = "interop")]
mod interop;
mod oracle;
pub(super) mod orderer;
mod property;
mod rewind;
mod scenarios;
mod service;
