//! Real components for tests: PostgreSQL, child processes, a small disk, a movable clock and a
//! fault-injecting proxy. Everything stays on loopback. If a component is not available, the test
//! fails instead of being skipped.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

mod damage;
mod disk;
mod memory_disk;
mod postgres;
mod process;
mod proxy;
mod seeds;
mod trace;

use std::{
    net::TcpListener,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

pub use damage::{Damage, copy_directory, files_under};
pub use disk::SmallDisk;
pub use memory_disk::{HeldSyncs, MemoryDisk};
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::Proxy;
pub use seeds::seeds;
use tokio::time::{sleep, timeout};
pub use trace::{Span, Trace};

/// How long a test waits for something that should happen at once. Only a failing test takes this
/// long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Awaits `future`, and fails the test if it takes longer than [`PATIENCE`].
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Polls `probe` until it returns a value, and fails the test if that takes longer than
/// [`PATIENCE`].
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    })
    .await
}

/// Returns a free loopback port, for a server that cannot use port 0 or must keep its port across a
/// restart. The port is below the kernel's ephemeral range, so nothing takes it by chance.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = std::process::id().wrapping_mul(7919);
    let next = || start.wrapping_add(NEXT.fetch_add(1, Ordering::Relaxed).into());
    std::iter::repeat_with(|| 12_000 + (next() % 20_000) as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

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
