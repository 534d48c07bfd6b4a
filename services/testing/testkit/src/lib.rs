//! Real components for tests: PostgreSQL, child processes, a small disk, a movable clock and a
//! fault-injecting proxy. Everything stays on loopback. If a component is not available, the test
//! fails instead of being skipped.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

mod clock;
mod damage;
mod disk;
mod library;
mod memory_bucket;
mod memory_disk;
mod planted;
mod port;
mod postgres;
mod process;
mod proxy;
mod sandbox;
mod seeds;
mod trace;
mod wait;

use std::path::{Path, PathBuf};

pub use clock::MovableClock;
pub use damage::{Damage, copy_directory, files_under};
pub use disk::SmallDisk;
pub use memory_bucket::MemoryBucket;
pub use memory_disk::{HeldSyncs, MemoryDisk};
pub use planted::Bug;
pub use port::free_port;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::Proxy;
pub use sandbox::Sandbox;
pub use seeds::{seeds, seeds_with_commit};
pub use trace::{Span, Trace};
pub use wait::{PATIENCE, eventually, within};

/// Returns the path of a file or directory under the repository's `fixtures/`.
pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../fixtures").join(path)
}

/// Generates two tests from each named function: one on PostgreSQL, and one on the embedded store.
/// The async `setup` receives the settings of an empty database, and its result is passed to the
/// function.
#[macro_export]
macro_rules! on_both_stores {
    ($setup:expr; $($test:ident),* $(,)?) => {
        mod postgres {
            use super::*;
            $(#[tokio::test]
            async fn $test() {
                let url = $crate::Postgres::shared().database().await;
                super::$test($setup(selvage_config::Database::postgres(url)).await).await;
            })*
        }
        mod embedded {
            use super::*;
            $(#[tokio::test]
            async fn $test() {
                let directory = tempfile::tempdir().unwrap();
                let database = selvage_config::Database::embedded(directory.path());
                super::$test($setup(database).await).await;
            })*
        }
    };
}
