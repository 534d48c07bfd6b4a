//! Services composed in one process.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod audit;
pub mod backup;
pub mod bench;
pub mod bench_ordering;
pub mod bench_wait;
pub mod committer;
pub mod compare;
pub mod dev;
mod ordering;
pub mod replay;
pub mod restore;
mod running;
pub mod settings;
pub mod start;
#[cfg(test)]
mod tests;

pub use running::Running;
