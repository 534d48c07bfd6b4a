//! Passes work between tasks and threads, with bounded queues and blocking calls.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod queue;

use tokio::task::{JoinError, spawn_blocking};

/// Runs `work` on a thread that may block, and waits for its result.
///
/// The work runs to its end even if the caller is cancelled. If it panics, so does the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}
