//! A token bucket for rate limits.

use std::{num::NonZeroU32, time::Duration};

use selvage_config::RateLimit;
use tokio::time::Instant;

/// A token bucket. Instead of a count of tokens, it stores the time at which it will be full again.
#[derive(Clone, Copy)]
pub struct TokenBucket {
    /// How many tokens the bucket gains each second.
    pub per_second: u32,
    burst: u32,
    full_at: Option<Instant>,
}

impl TokenBucket {
    /// Returns a full bucket that holds `burst` tokens, or by default one second's worth.
    pub fn new(per_second: NonZeroU32, burst: Option<NonZeroU32>) -> Self {
        Self {
            per_second: per_second.get(),
            burst: burst.unwrap_or(per_second).get(),
            full_at: None,
        }
    }

    /// Returns the bucket for a configured limit, or `None` if the setting means no limit.
    pub fn of(limit: &RateLimit) -> Option<Self> {
        Some(Self::new(NonZeroU32::new(limit.requests_per_second)?, NonZeroU32::new(limit.burst)))
    }

    /// Takes a token if one is available, and returns whether it did.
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
