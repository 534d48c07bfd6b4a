//! Tracks whether a connection has active calls.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

/// The activity of one connection. Each [`Call`] holds a reference to the flag, and sets it when it
/// ends.
pub(super) struct Calls(Arc<AtomicBool>);

/// A call in progress. It lasts from the request's headers until the response has been handed to
/// the connection.
pub(super) struct Call(Arc<AtomicBool>);

impl Calls {
    /// Starts out as recently active, so that a new client has time to make its first call.
    pub(super) fn new() -> Self {
        Self(Arc::new(true.into()))
    }

    pub(super) fn begin(&self) -> Call {
        Call(Arc::clone(&self.0))
    }

    /// Returns whether no call is in progress, and none has ended since the previous check.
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
