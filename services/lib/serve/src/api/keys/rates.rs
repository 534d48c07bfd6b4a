//! Counts each caller's requests against their rate limit.

use std::collections::HashMap;

use parking_lot::Mutex;
use selvage_config::RateLimit;
use selvage_net::TokenBucket;
use tokio::time::Instant;

use super::file::Digest;

/// The most callers that are counted. An issuer can name any number, so with more than this every
/// caller starts again with a full bucket.
const CALLERS_MAX: usize = 100_000;

/// Each caller's bucket, with the limit that it was made for.
#[derive(Default)]
pub(super) struct Rates(Mutex<HashMap<Digest, (RateLimit, TokenBucket)>>);

impl Rates {
    /// Counts one request, and returns whether it is within `limit`.
    pub(super) fn take(&self, caller: Digest, limit: &RateLimit) -> bool {
        let Some(full) = TokenBucket::of(limit) else { return true };
        let mut buckets = self.0.lock();
        if buckets.len() > CALLERS_MAX {
            buckets.clear();
        }
        let entry = buckets.entry(caller).or_insert_with(|| (limit.clone(), full));
        if entry.0 != *limit {
            *entry = (limit.clone(), full);
        }
        entry.1.take(Instant::now())
    }
}
