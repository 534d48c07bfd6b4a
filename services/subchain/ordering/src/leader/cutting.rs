//! When a block ends. No I/O and no clock.

use std::time::Duration;

use tokio::time::Instant;

/// A block is full from this many bytes, whatever its count.
const BLOCK_BYTES: usize = 2 << 20;
/// The chain counts as idle once nothing has arrived for this long for each lot after the first.
const PAUSE_PER_LOT: Duration = Duration::from_millis(1);
const LOTS_COUNTED_MAX: usize = 5;
/// On a chain that is never idle, somebody who waits does so for this part of the batch timeout.
const BUSY_TIMEOUT_DIVISOR: u32 = 10;

/// What has been asked of the leader. Each time covers all that was accepted until then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    /// These are wanted in blocks at once.
    pub(super) flushed: Instant,
    /// Somebody waits for the last of these.
    pub(super) awaited: Instant,
}

/// How many envelopes of these `sizes` fill a block, if they do.
pub(super) fn full_block(sizes: impl Iterator<Item = usize>, block_size: usize) -> Option<usize> {
    let mut bytes = 0;
    (1..).zip(sizes).find_map(|(count, size)| {
        bytes += size;
        (count == block_size || bytes >= BLOCK_BYTES).then_some(count)
    })
}

/// When to cut a block that is not full, whose envelopes were accepted at these times, in order.
///
/// A lone request that is waited for gets its block at once. The more requests a block has gathered,
/// the longer a pause it takes to cut it early, so blocks still fill under load.
pub(super) fn due(
    accepted: impl Iterator<Item = Instant>,
    demand: Demand,
    batch_timeout: Duration,
) -> Option<Instant> {
    let mut lots: Vec<_> = accepted.collect();
    lots.dedup();
    let (&oldest, &newest) = lots.first().zip(lots.last())?;
    Some(if oldest <= demand.flushed {
        oldest
    } else if oldest <= demand.awaited {
        let pause = PAUSE_PER_LOT * (lots.len() - 1).min(LOTS_COUNTED_MAX) as u32;
        (newest + pause).min(oldest + batch_timeout / BUSY_TIMEOUT_DIVISOR)
    } else {
        oldest + batch_timeout
    })
}
