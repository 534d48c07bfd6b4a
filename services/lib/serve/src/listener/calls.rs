//! Whether a connection is in use.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// The calls of one connection. Each [`Call`] holds a share of it.
pub(super) struct Calls(Arc<AtomicBool>);

/// A call in progress: from its request's head until its answer is handed to the connection.
pub(super) struct Call(Arc<AtomicBool>);

impl Calls {
    /// Connecting counts as a call, so that a client has time for its first.
    pub(super) fn new() -> Self {
        Self(Arc::new(true.into()))
    }

    pub(super) fn begin(&self) -> Call {
        Call(Arc::clone(&self.0))
    }

    /// Whether no call is in progress, and none has ended since this was last asked.
    pub(super) fn are_idle(&self) -> bool {
        let in_progress = Arc::strong_count(&self.0) > 1;
        !self.0.swap(false, Relaxed) && !in_progress
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
