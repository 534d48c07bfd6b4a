//! Retries REST calls through a leader election, a restart or a full queue.

use std::time::Duration;

use selvage_client::rest;
use selvage_config::{Interval, Retry};
use selvage_net::Backoff;
use selvage_telemetry::Causes;

use crate::notice::{Notice, Notify};

/// How long to keep retrying while a server makes no progress, and where to report that.
#[derive(Clone, Copy)]
pub struct RetryPolicy<'a> {
    /// The longest time to retry without progress.
    pub timeout: Duration,
    /// Receives a note at the first failure, and the operation's other notices.
    pub notify: Notify<'a>,
}

impl RetryPolicy<'_> {
    /// Repeats an idempotent call until it succeeds, fails permanently or runs out of time.
    pub async fn retry<T>(
        self,
        mut call: impl AsyncFnMut() -> Result<T, rest::Error>,
    ) -> Result<T, rest::Error> {
        let mut backoff = self.backoff();
        loop {
            match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.pause_or_fail(&mut backoff, error).await?,
            }
        }
    }

    pub(crate) fn backoff(self) -> Backoff {
        // `Retry` treats a zero duration as unlimited, so use at least a millisecond.
        let max_elapsed_time = Interval(self.timeout.max(Duration::from_millis(1)));
        Backoff::new(&Retry { max_elapsed_time, ..Retry::default() })
    }

    /// Sleeps before the next attempt. Returns `error` instead if it is permanent or the time is
    /// up.
    pub(crate) async fn pause_or_fail(
        self,
        backoff: &mut Backoff,
        error: rest::Error,
    ) -> Result<(), rest::Error> {
        if !error.is_transient() {
            return Err(error);
        }
        if !backoff.is_failing() && !self.timeout.is_zero() {
            let note = format!("{}; trying again for {}", Causes(&error), Interval(self.timeout));
            (self.notify)(Notice::Note(note));
        }
        if backoff.pause().await { Ok(()) } else { Err(error) }
    }
}
