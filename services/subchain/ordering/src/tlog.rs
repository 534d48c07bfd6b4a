//! The chain's transparency log: its tree, its signed checkpoints, and its witnesses.
//!
//! ```text
//! chain store ─► keeper ─► store ─► tiles
//!                        └─► sign ─► collect (leader) ─► witnessed ◄─ share (other replicas)
//! ```
//!
//! All of this follows the chain store from a task of its own. It writes nothing to the journal,
//! and none of its failures stops the replica, so it cannot delay ordering.

mod collect;
pub(crate) mod keeper;
mod reads;
mod report;
mod session;
pub(crate) mod settings;
mod share;
pub(crate) mod signing;
pub(crate) mod state;
mod store;
mod tree;
pub(crate) mod witnessed;
