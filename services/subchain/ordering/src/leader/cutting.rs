//! The policy that decides when a block is cut. It performs no I/O and reads no clock.

use std::time::{Duration, Instant};

/// A block is full once it has this many bytes, however few entries that is.
const BLOCK_BYTES: usize = 2 << 20;
/// The chain counts as idle after a pause of this length for each batch in the block after the
/// first.
const PAUSE_PER_BATCH: Duration = Duration::from_millis(1);
const BATCHES_COUNTED_MAX: usize = 5;
/// On a chain that is never idle, a waiting client's block is cut after the batch timeout divided
/// by this.
const BUSY_TIMEOUT_DIVISOR: u32 = 10;

/// The requests to cut a block early. Each applies to all envelopes that were queued up to the
/// given time.
#[derive(Clone, Copy, Debug)]
pub(super) struct CutRequests {
    /// The time of the last flush. Older envelopes must be put in blocks at once.
    pub(super) flushed: Instant,
    /// When the newest envelope that a client is waiting for was queued.
    pub(super) awaited: Instant,
}

/// Returns how many of the envelopes with these `sizes` fill a block, or `None` if all of them
/// together do not.
pub(super) fn full_block(sizes: impl Iterator<Item = usize>, block_size: usize) -> Option<usize> {
    let mut bytes = 0;
    (1..).zip(sizes).find_map(|(count, size)| {
        bytes += size;
        (count == block_size || bytes >= BLOCK_BYTES).then_some(count)
    })
}

/// Returns when to cut a block that is not full, given the times at which its envelopes were
/// queued, in order.
///
/// If a client is waiting for the only request in the block, the block is cut at once. The more
/// requests a block has gathered, the longer the chain must be idle before it is cut early, so
/// blocks still fill under load.
pub(super) fn due(
    accepted: impl Iterator<Item = Instant>,
    cut_requests: CutRequests,
    batch_timeout: Duration,
) -> Option<Instant> {
    let mut batches: Vec<_> = accepted.collect();
    batches.dedup();
    let (&oldest, &newest) = batches.first().zip(batches.last())?;
    Some(if oldest <= cut_requests.flushed {
        oldest
    } else if oldest <= cut_requests.awaited {
        let pause = PAUSE_PER_BATCH * (batches.len() - 1).min(BATCHES_COUNTED_MAX) as u32;
        (newest + pause).min(oldest + batch_timeout / BUSY_TIMEOUT_DIVISOR)
    } else {
        oldest + batch_timeout
    })
}
