//! Measures how far a Committer is behind its chain, and whether it is making progress.

use std::time::Duration;

use futures_util::future::join;
use selvage_api::{CommitterState, CommitterStatus};
use selvage_ledger::BlockNumber;
use selvage_ordering::Chain;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Committer, Lag};

/// A Committer is behind once the next block that it needs is this old. It is also behind while its
/// sidecar is not ready, for example without a coordinator, or while its database is incomplete.
const BEHIND_AFTER: Duration = Duration::from_secs(5);
/// A Committer that is behind is stalled once its height has not changed for this long.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// How long the Committer's database may take to answer before it counts as unavailable.
const DATABASE_TIMEOUT: Duration = Duration::from_millis(1500);
const DATABASE_FAULT: &str =
    "the Committer's database does not answer, or is being restored or rebuilt";

impl Committer {
    /// Returns the Committer's status, as far as it can be determined within `timeout`.
    pub(crate) async fn lag(&self, chain: &Chain, timeout: Duration) -> Lag {
        let deadline = Instant::now() + timeout;
        loop {
            let asked = join(self.blocks.height(), self.blocks.is_ready());
            let Ok((Ok(height), is_ready)) = timeout_at(deadline, asked).await else {
                return Lag { status: CommitterStatus::unreachable(), reason: None };
            };
            let stalled_at = self.unchanged_since(height) + STALLED_AFTER;
            let lag_blocks = chain.stats().height.saturating_sub(height);
            let lag = if lag_blocks > 0 { age(chain, height).await } else { Duration::ZERO };
            let result = |state, reason| Lag {
                status: CommitterStatus::new(state, height, lag_blocks, lag.as_secs_f64()),
                reason,
            };

            let mut reason = None;
            // On an idle chain the sidecar does not use its database, and stays ready without it.
            if lag < BEHIND_AFTER && is_ready {
                let end = deadline.min(Instant::now() + DATABASE_TIMEOUT);
                match timeout_at(end, self.blocks.is_database_complete()).await {
                    Ok(true) => return result(CommitterState::Current, None),
                    // The database had too little time for its silence to prove a stall.
                    Err(_) if end == deadline => return result(CommitterState::Behind, None),
                    _ => reason = Some(DATABASE_FAULT),
                }
            }
            // The height may have risen while the database was asked.
            if stalled_at <= Instant::now() {
                let now = timeout_at(deadline, self.blocks.height()).await;
                let has_risen = now.is_ok_and(|now| now.is_ok_and(|now| now > height));
                let state =
                    if has_risen { CommitterState::Behind } else { CommitterState::Stalled };
                return result(state, reason);
            }
            if stalled_at + DATABASE_TIMEOUT >= deadline {
                return result(CommitterState::Behind, reason);
            }
            sleep_until(stalled_at).await;
        }
    }

    /// Records the Committer's `height`, and returns when it was first seen at that height.
    fn unchanged_since(&self, height: u64) -> Instant {
        let mut seen = self.last_height.lock();
        seen.take_if(|(earlier, _)| *earlier != height);
        seen.get_or_insert((height, Instant::now())).1
    }
}

/// Returns how long ago block `number` was sealed. Block 0 has no time, so block 1 is used for it.
async fn age(chain: &Chain, number: u64) -> Duration {
    let block = chain.block(BlockNumber(number.max(1))).await.ok().flatten();
    let stamp = block.as_ref().and_then(selvage_ordering::stamp);
    stamp.map_or(Duration::ZERO, |it| {
        chain.now().saturating_sub(Duration::from_micros(it.time_micros))
    })
}
