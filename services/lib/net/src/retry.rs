//! Exponential backoff for retry loops.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use selvage_config::Retry;
use tokio::time::{Instant, sleep};

/// The backoff state of one retried operation.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    budget: Duration,
    /// When the current run of failures began, and the remaining pauses.
    failing: Option<(Instant, ExponentialBackoff)>,
}

impl Backoff {
    /// Returns a backoff that follows the `retry` settings, with jitter.
    pub fn new(retry: &Retry) -> Self {
        let first = retry.initial_interval.0.max(Duration::from_millis(1));
        let schedule = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(retry.max_interval.0.max(first))
            .with_factor(retry.multiplier.max(1.0))
            .with_jitter()
            .without_max_times();
        Self { schedule, budget: retry.max_elapsed_time.0, failing: None }
    }

    /// Waits before the next attempt. Returns whether `max-elapsed-time` still allows that attempt.
    pub async fn pause(&mut self) -> bool {
        let (since, pauses) =
            self.failing.get_or_insert_with(|| (Instant::now(), self.schedule.build()));
        sleep(pauses.next().expect("the schedule has no limit on attempts")).await;
        self.budget.is_zero() || since.elapsed() < self.budget
    }

    /// Returns whether there has been a pause since the last success. Callers use this to log only
    /// the first failure.
    pub fn is_failing(&self) -> bool {
        self.failing.is_some()
    }

    /// Resets the backoff after a success.
    pub fn reset(&mut self) {
        self.failing = None;
    }
}
