//! Runs CPU-heavy work off the threads that serve requests.

use std::sync::LazyLock;

use tokio::{runtime::Handle, sync::Semaphore};

/// Runs `work`, whose cost grows with its input, on a thread where it delays no other request.
///
/// Such work can need many times its input in memory. So at most as many jobs run at a time as the
/// runtime has worker threads, and the others wait.
pub(crate) async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static THREADS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(Handle::current().metrics().num_workers().max(2)));
    let permit = THREADS.acquire().await;
    selvage_task::blocking(move || (work(), permit).0).await
}
