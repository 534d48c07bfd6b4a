//! Services composed in one process.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod bench;
pub mod committer;
pub mod replay;
mod running;
pub mod settings;
pub mod start;
#[cfg(test)]
mod tests;

pub use running::Running;
