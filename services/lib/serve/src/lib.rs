//! The server code that every service shares: listeners, health, API keys, limits and shutdown.
//!
//! A service's entry point is `serve(config, listener, stop)`. It takes a bound [`Listener`],
//! reports that it is ready through [`Listener::readiness`], and returns soon after `stop` is
//! cancelled.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod api;
mod health;
mod limits;
mod listener;
pub mod monitoring;
mod peer;
mod quota;
mod request_budget;
pub mod shutdown;

pub use health::Readiness;
pub use listener::{ListenError, Listener};
pub use peer::Peer;
pub use request_budget::RequestBudget;
