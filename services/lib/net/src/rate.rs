//! Rate limits.

use std::{num::NonZeroU32, time::Duration};

use selvage_config::RateLimit;
use tokio::time::Instant;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy)]
pub struct TokenBucket {
    /// How many tokens it gains each second.
    pub per_second: u32,
    burst: u32,
    full_at: Option<Instant>,
}

impl TokenBucket {
    /// Without a `burst`, a second's worth of requests may come at once.
    pub fn new(per_second: NonZeroU32, burst: Option<NonZeroU32>) -> Self {
        Self {
            per_second: per_second.get(),
            burst: burst.unwrap_or(per_second).get(),
            full_at: None,
        }
    }

    /// `None` if `limit` is no limit.
    pub fn of(limit: &RateLimit) -> Option<Self> {
        Some(Self::new(NonZeroU32::new(limit.requests_per_second)?, NonZeroU32::new(limit.burst)))
    }

    /// Takes a token, if there is one.
    pub fn take(&mut self, now: Instant) -> bool {
        let token = Duration::from_secs(1) / self.per_second;
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + token;
        let granted = full_at <= now + token * self.burst;
        if granted {
            self.full_at = Some(full_at);
        }
        granted
    }
}
