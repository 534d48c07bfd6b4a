use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use selvage_config::Retry;
use tokio::time::{Instant, sleep};

/// The pauses between attempts at one thing.
#[derive(Debug)]
pub struct Backoff {
    schedule: ExponentialBuilder,
    budget: Duration,
    /// Since when attempts have failed, and the pauses to come.
    failing: Option<(Instant, ExponentialBackoff)>,
}

impl Backoff {
    /// Follows `retry`, with jitter.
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

    /// Waits before the next attempt. Returns whether `max-elapsed-time` still allows one.
    pub async fn pause(&mut self) -> bool {
        let (since, pauses) =
            self.failing.get_or_insert_with(|| (Instant::now(), self.schedule.build()));
        sleep(pauses.next().unwrap_or_default()).await;
        self.budget.is_zero() || since.elapsed() < self.budget
    }

    /// Whether there has been a pause since the last success. The first failure is the one to log.
    pub fn is_failing(&self) -> bool {
        self.failing.is_some()
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.failing = None;
    }
}
