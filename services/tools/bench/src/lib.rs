//! The benchmarks behind `selvage bench`: Committer workloads, and REST workloads for the ordering
//! service and for searches.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod block_file;
mod committer;
mod driver;
mod error;
mod generator;
pub mod launch;
pub mod ordering;
mod report;
pub mod search;
mod stand_in;
mod sync_probe;
mod tracker;
mod usage;
pub mod wait;
mod workload;

pub use committer::Plan;
pub use error::Error;
pub use report::{Cpu, Percentiles, Report};
pub use workload::{KEYS_MIN, UnknownWorkload, Workload};
