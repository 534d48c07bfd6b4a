//! A SubChain's replicated state machine: journal entries go in, and blocks and rejections come out.
//!
//! This crate performs no I/O, reads no clock, draws no random numbers and runs no certification
//! rule. Every replica that applies the same entries therefore computes the same blocks. Start with
//! [`State`].
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod backlog;
mod config;
pub mod cross;
mod envelope;
mod error;
mod group;
mod head;
pub mod level;
pub mod rejection;
pub mod rules;
mod seal;
mod state;
#[cfg(test)]
mod tests;
pub mod values;

pub use backlog::{Backlog, Unsealed};
pub use config::{ChainConfig, config_event_id};
pub use envelope::{Party, id_of};
pub use error::Error;
pub use group::{event_count, has_id, member_ids};
pub use head::Head;
pub use seal::Sealed;
pub use state::{State, Transition};
