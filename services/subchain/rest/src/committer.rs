//! The client of a chain's Committer, which gives the final statuses of events.
//!
//! A status must never go back from a final one to `ordered`. The Committer's notifications come
//! from its database, which may be down or being rebuilt, so a missing notification does not show
//! that an event is uncommitted. [`Committer::recover`] settles that.

mod block_query;
mod lag;
mod notifications;
mod outcomes;

use std::{mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use selvage_client::grpc;
use selvage_ledger::{BlockNumber, Height, Status, block, envelope};
use tokio::time::{Instant, sleep_until, timeout_at};

pub(crate) use self::outcomes::SignError;
use self::{block_query::BlockQuery, notifications::Notifications};

/// The time that [`Committer::lag`] needs to tell a Committer that is behind from a stalled one.
pub(crate) const LAG_TIMEOUT: Duration = Duration::from_secs(4);
/// How long the sidecar may take to answer after a subscription has expired.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest subscription. It bounds how long the sidecar keeps ids for a disconnected client.
const SUBSCRIPTION_TIME_MAX: Duration = Duration::from_secs(5);
/// The shortest subscription. A shorter one could expire while the sidecar is still looking up an id
/// that is already final.
const SUBSCRIPTION_TIME_MIN: Duration = Duration::from_secs(1);
/// The time that a lookup gets even if the request's deadline is sooner, so that a status which is
/// already final is not missed.
const LOOKUP_TIME: Duration = Duration::from_millis(250);
/// The time for reading statuses from the sidecar's ledger.
const RECOVERY_TIME: Duration = Duration::from_millis(750);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A client of a Committer's sidecar. It connects when it is first used, so a Committer that does
/// not exist yet costs nothing and logs nothing.
#[derive(Clone)]
pub(crate) struct Committer {
    notifications: Notifications,
    blocks: BlockQuery,
    /// The latest height that the sidecar reported, and when that height was first seen.
    last_height: Arc<Mutex<Option<(u64, Instant)>>>,
}

/// A Committer's progress, with an explanation if its numbers do not show what is wrong.
#[derive(Clone, Copy)]
pub(crate) struct Lag {
    pub status: selvage_api::CommitterStatus,
    pub reason: Option<&'static str>,
}

/// An ordered event for which no notification came, and the slot for its status.
pub(crate) struct Unreported<'a> {
    /// The id of the event's transaction.
    pub id: &'a str,
    pub height: Height,
    pub status: &'a mut Option<Status>,
}

/// The reason why the status of an event that may already be final cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StatusError {
    #[error("The Committer is rebuilding its state, and cannot give the status of block {0} yet")]
    Rebuilding(u64),
    #[error(
        "The Committer does not answer, or is starting or catching up, so the status of block {0} \
         cannot be read"
    )]
    Unreachable(u64),
}

impl Committer {
    /// Creates a client of the sidecar that `config` names, or returns `None` if it names none.
    pub(crate) fn dial(config: &selvage_config::Client) -> Option<Self> {
        let endpoint = config.listed().chain(&config.discovery).next()?;
        let channel = grpc::dial(endpoint.clone(), &config.tls);
        let notifications = Notifications::spawn(channel.clone());
        Some(Self { notifications, blocks: BlockQuery(channel), last_height: Arc::default() })
    }

    /// Returns whether the sidecar answers a call.
    pub(crate) async fn answers(&self) -> bool {
        self.blocks.height().await.is_ok()
    }

    /// Returns the final status of each of up to 1,000 ids, or `None` for an id that has none by
    /// `deadline`. Without a deadline, it makes a single short subscription.
    pub(crate) async fn statuses(
        &self,
        ids: &[&str],
        deadline: Option<Instant>,
    ) -> Vec<Option<Status>> {
        self.statuses_since(BlockNumber::GENESIS, ids, deadline).await
    }

    /// Like [`Self::statuses`], for ids that no block before `first_block` holds. A sidecar that has
    /// yet to store that block need not ask its database for them.
    pub(crate) async fn statuses_since(
        &self,
        mut first_block: BlockNumber,
        ids: &[&str],
        deadline: Option<Instant>,
    ) -> Vec<Option<Status>> {
        let mut statuses = vec![None; ids.len()];
        let end = deadline.map(|deadline| deadline.max(Instant::now() + LOOKUP_TIME));
        while statuses.contains(&None) {
            let now = Instant::now();
            let timeout = deadline.map_or(Duration::ZERO, |deadline| deadline - now);
            let timeout = timeout.clamp(SUBSCRIPTION_TIME_MIN, SUBSCRIPTION_TIME_MAX);
            // Later subscriptions always ask the database, which answers even if the sidecar cannot
            // store blocks.
            let since = mem::replace(&mut first_block, BlockNumber::GENESIS);
            let asked = self.notifications.fill(ids, since, &mut statuses, timeout);
            let overdue = now + timeout + ANSWER_TIMEOUT;
            let _ = timeout_at(end.map_or(overdue, |end| end.min(overdue)), asked).await;
            match deadline {
                Some(deadline) if Instant::now() < deadline && statuses.contains(&None) => {
                    sleep_until(deadline.min(now + RETRY_PAUSE)).await;
                }
                _ => break,
            }
        }
        statuses
    }

    /// Reads the statuses of `events` from the blocks in the sidecar's ledger, which needs no
    /// database. On success, each event that still has no status may be reported as `ordered`.
    ///
    /// It fails unless the sidecar gives each block or says that it has never had it, because this
    /// replica or another may have reported the block's statuses before.
    pub(crate) async fn recover(&self, mut events: Vec<Unreported<'_>>) -> Result<(), StatusError> {
        events.sort_by_key(|event| event.height.block);
        let deadline = Instant::now() + RECOVERY_TIME;
        let by_block = events.chunk_by_mut(|a, b| a.height.block == b.height.block);
        for (blocks_read, events) in by_block.enumerate() {
            let number = events[0].height.block;
            return match timeout_at(deadline, self.blocks.block(number)).await {
                Ok(Ok(block)) => {
                    for Unreported { id, height, status } in events {
                        let index = height.index as usize;
                        let entry = block::entries(&block).get(index);
                        let scanned = entry.and_then(|entry| envelope::scan(entry).ok());
                        // The id differs if this Committer follows another history of the chain.
                        let is_same = scanned.is_some_and(|scanned| scanned.tx_id.0 == *id);
                        let stored = block::statuses(&block).get(index).filter(|_| is_same);
                        **status = stored.map(|&byte| Status(byte.into()));
                    }
                    self.notifications.note_reported(number);
                    continue;
                }
                // Selvage's sidecar gives this answer only for a block that is new to it. Fabric-X's
                // also gives it for a block that it has lost in a restart.
                Ok(Err(status)) if status.code() == tonic::Code::NotFound => {
                    match self.notifications.was_reported_before_restart(number) {
                        true => Err(StatusError::Rebuilding(number.0)),
                        false => Ok(()),
                    }
                }
                // The ledger is ahead of the database, and time ran out while reading from it.
                _ if blocks_read > 0 => Err(StatusError::Rebuilding(number.0)),
                _ => Err(StatusError::Unreachable(number.0)),
            };
        }
        Ok(())
    }
}
