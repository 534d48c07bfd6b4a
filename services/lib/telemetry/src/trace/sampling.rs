//! Decides which transactions and requests are traced.

use std::{iter, num::NonZeroU32};

use parking_lot::Mutex;
use selvage_net::TokenBucket;
use tokio::time::Instant;

use super::Context;

/// How many requests per second callers may force to be traced.
const FORCED_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).expect("it is not 0");

/// The sampling policy of a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// The fraction of transactions to trace, from 0 to 1.
    pub ratio: f64,
    /// Whether the sampled flag in a caller's `traceparent` overrides the ratio.
    pub follows_caller: bool,
}

impl Sampling {
    /// The policy of a process that exports no spans: it follows callers, and starts no traces.
    pub(super) const FOLLOWER: Self = Self { ratio: 0.0, follows_caller: true };

    /// Returns whether to continue a caller's trace. The ratio is applied to the trace id, so that
    /// processes with the same ratio keep the same traces.
    pub(super) fn keeps(self, caller: Context, sampled: bool) -> bool {
        let random = u128::from_be_bytes(caller.trace_id().to_bytes()) as u64 >> 1;
        if self.follows_caller { sampled } else { random < (self.ratio * 2f64.powi(63)) as u64 }
    }
}

/// A rate limit on the traces that callers force, through the sampled flag or their choice of trace
/// id.
pub(super) struct ForcedTraceLimit(Mutex<TokenBucket>);

impl ForcedTraceLimit {
    pub(super) fn new() -> Self {
        Self(Mutex::new(TokenBucket::new(FORCED_PER_SECOND, None)))
    }

    /// Returns whether to trace one more such request. Above the limit, its chance is `ratio`, as
    /// for any other request.
    pub(super) fn grants(&self, now: Instant, ratio: f64) -> bool {
        self.0.lock().take(now) || rand::random::<f64>() < ratio
    }
}

/// Picks each index in `0..count` with probability `ratio`. To avoid a draw per index, it draws the
/// gaps between picks, which have a geometric distribution. `uniform` returns random numbers in
/// `[0, 1)`.
pub(super) fn pick(
    count: usize,
    ratio: f64,
    mut uniform: impl FnMut() -> f64,
) -> impl Iterator<Item = usize> {
    let mut next = if ratio > 0.0 { 0 } else { count };
    iter::from_fn(move || {
        if next >= count {
            return None;
        }
        let gap = (-uniform()).ln_1p() / (-ratio).ln_1p();
        let picked = next.saturating_add(gap as usize);
        next = picked.saturating_add(1);
        (picked < count).then_some(picked)
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn share_picked_is_the_ratio_whatever_the_batch_size() {
        let mut random = StdRng::seed_from_u64(1);
        for size in [1, 50, 100_000] {
            let mut picked = |ratio| -> usize {
                (0..100_000 / size).map(|_| pick(size, ratio, || random.random()).count()).sum()
            };
            assert_eq!([picked(0.0), picked(1.0)], [0, 100_000]);
            assert!((880..1120).contains(&picked(0.01)), "in batches of {size}");
        }
    }

    #[test]
    fn callers_get_a_hundred_traces_a_second_and_then_what_the_ratio_gives() {
        let (limit, start) = (ForcedTraceLimit::new(), Instant::now());
        let granted = |seconds, ratio| {
            let now = start + std::time::Duration::from_secs(seconds);
            (0..1000).filter(|_| limit.grants(now, ratio)).count()
        };
        assert_eq!([granted(0, 0.0), granted(0, 0.0), granted(1, 0.0)], [100, 0, 100]);
        assert_eq!(granted(1, 1.0), 1000);
    }

    #[test]
    fn ratio_overrules_a_caller_unless_it_is_followed() {
        let with_id = |id: u128| Context::parse(&format!("00-{id:032x}-{:016x}-01", 1)).unwrap();
        let (low, high) = (with_id(1), with_id(u128::MAX));
        let half = Sampling { ratio: 0.5, follows_caller: false };
        assert!(half.keeps(low, false) && !half.keeps(high, true));
        assert!(Sampling { ratio: 1.0, ..half }.keeps(high, false));
        assert!(Sampling::FOLLOWER.keeps(high, true) && !Sampling::FOLLOWER.keeps(low, false));
    }
}
