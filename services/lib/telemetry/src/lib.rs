//! Logs, metrics and traces.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod causes;
mod export;
pub mod logging;
pub mod metrics;
pub mod trace;

pub use causes::Causes;
pub use export::{Error, Telemetry};
