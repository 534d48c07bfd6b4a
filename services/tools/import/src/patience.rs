//! Calls that outlast an election, a restart or a full queue.

use std::time::Duration;

use selvage_client::rest;
use selvage_config::{Interval, Retry};
use selvage_net::Backoff;
use selvage_telemetry::Causes;

use crate::{Notice, Tell};

/// How long to keep trying while a server makes no progress, and whom to tell.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    /// The longest time without progress.
    pub time: Duration,
    /// Who hears of the first failure.
    pub tell: Tell<'a>,
}

impl Patience<'_> {
    /// Makes a call that is safe to repeat, until it succeeds or repeating cannot help.
    pub async fn retry<T>(
        self,
        mut call: impl AsyncFnMut() -> Result<T, rest::Error>,
    ) -> Result<T, rest::Error> {
        let mut backoff = self.backoff();
        loop {
            match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.bear(&mut backoff, error).await?,
            }
        }
    }

    pub(crate) fn backoff(self) -> Backoff {
        // To `Retry`, no time at all means for ever.
        let max_elapsed_time = Interval(self.time.max(Duration::from_millis(1)));
        Backoff::new(&Retry { max_elapsed_time, ..Retry::default() })
    }

    /// Pauses after `error` if another try is in order, and otherwise gives it back.
    pub(crate) async fn bear(
        self,
        backoff: &mut Backoff,
        error: rest::Error,
    ) -> Result<(), rest::Error> {
        if !error.is_transient() {
            return Err(error);
        }
        if !backoff.is_failing() && !self.time.is_zero() {
            let note = format!("{}; trying again for {}", Causes(&error), Interval(self.time));
            (self.tell)(Notice::Note(note));
        }
        if backoff.pause().await { Ok(()) } else { Err(error) }
    }
}
