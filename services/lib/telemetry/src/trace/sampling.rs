//! Choosing what to trace.

use std::{iter, num::NonZeroU32};

use parking_lot::Mutex;
use selvage_net::TokenBucket;
use tokio::time::Instant;

use super::Context;

/// How many requests a second are traced because their callers ask.
const ASKED_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).expect("it is not 0");

/// What gets a trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// The share of transactions, from 0 to 1.
    pub ratio: f64,
    /// Whether a caller that sends a `traceparent` decides instead.
    pub follows_caller: bool,
}

impl Sampling {
    /// Starts no trace of its own.
    pub(super) const FOLLOWER: Self = Self { ratio: 0.0, follows_caller: true };

    /// Whether to go on with a caller's trace. A ratio looks at the trace's id, so that all who
    /// have the same one keep the same traces.
    pub(super) fn keeps(self, caller: Context, sampled: bool) -> bool {
        let random = u128::from_be_bytes(caller.trace_id().to_bytes()) as u64 >> 1;
        if self.follows_caller { sampled } else { random < (self.ratio * 2f64.powi(63)) as u64 }
    }
}

/// A bound on the traces that callers choose, whether by the sampled flag or by the trace's id.
pub(super) struct Allowance(Mutex<TokenBucket>);

impl Allowance {
    pub(super) fn new() -> Self {
        Self(Mutex::new(TokenBucket::new(ASKED_PER_SECOND, None)))
    }

    /// Past the bound, a request has the same chance as one that did not ask: `ratio`.
    pub(super) fn grants(&self, now: Instant, ratio: f64) -> bool {
        self.0.lock().take(now) || rand::random::<f64>() < ratio
    }
}

/// Picks each of `0..count` with the chance `ratio`. It draws the gaps between picks, which are
/// geometric, from `uniform` numbers in `[0, 1)`.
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
        let (allowance, start) = (Allowance::new(), Instant::now());
        let granted = |seconds, ratio| {
            let now = start + std::time::Duration::from_secs(seconds);
            (0..1000).filter(|_| allowance.grants(now, ratio)).count()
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
