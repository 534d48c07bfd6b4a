//! The bugs that can be planted in the ordering service, to show that its simulation finds them.

use std::{env, sync::LazyLock};

/// A bug whose code is compiled only into the ordering crate's own tests.
#[derive(Clone, Copy, Debug)]
pub enum Bug {
    /// The journal acknowledges an event without syncing it.
    SkippedSync,
    /// A replica answers a read without waiting for the writes that the leader has acknowledged.
    StaleRead,
    /// The admission check overlooks the events that are in blocks, and so accepts a retry again.
    DoubledRetry,
    /// An erasure is confirmed while the journal still holds the value.
    SurvivingValue,
    /// An event does not change its entity's view, so the next is judged on a stale one.
    StaleView,
}

impl Bug {
    /// The environment variable that names the bug of a process.
    pub const VARIABLE: &str = "SELVAGE_PLANTED_BUG";

    /// Returns whether this process has the bug.
    pub fn is_planted(self) -> bool {
        static PLANTED: LazyLock<Option<String>> = LazyLock::new(|| env::var(Bug::VARIABLE).ok());
        PLANTED.as_ref().is_some_and(|name| *name == format!("{self:?}"))
    }
}
