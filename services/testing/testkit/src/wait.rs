//! Waits for things in tests, with a generous timeout.

use std::time::Duration;

use tokio::time::{sleep, timeout};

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
