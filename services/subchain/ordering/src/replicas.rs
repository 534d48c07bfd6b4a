//! Asking every replica of a chain for its status, and for the time of the chain's last backup.
//!
//! That time is not in the journal, because a backup must not change its chain. Each replica keeps
//! the latest that it knows in a file, and the probes of this module carry it in both directions.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use selvage_proto::selvage::v1::{
    Member, ReplicaStatus,
    raft::{Request, request::Call},
};
use selvage_storage::Format;
use selvage_task::blocking;
use selvage_telemetry::Causes;

use crate::{Chain, Unavailable, transport::PROBE_TIMEOUT};

const FILE: &str = "last-backup";
const FORMAT: Format = Format { name: "time of the last backup", magic: *b"SLVGLBKP", version: 1 };
/// A time that is further ahead comes from a wrong clock. It would hide every later backup.
const AHEAD_MICROS_MAX: u64 = 60_000_000;

/// Held while a chain's file is compared and replaced.
static UPDATING: Mutex<()> = Mutex::new(());

/// What a chain's replicas report.
#[derive(Clone, Debug)]
pub struct Replicas {
    /// Each member that this replica knows, with its status if it answered.
    pub members: Vec<(Member, Option<ReplicaStatus>)>,
    /// The id of the replica that this one takes for the leader, or 0.
    pub leader_id: u64,
    /// The time since the last backup that any of them knows.
    pub last_backup_age: Option<Duration>,
}

impl Chain {
    /// Asks all replicas for their status. It needs no quorum, and waits at most two seconds.
    pub async fn replicas(&self) -> Replicas {
        let (own, known) = (&self.status(), self.merge_last_backup(0).await);
        let ask = |member: Member| async move {
            if member.replica_id == own.replica_id {
                return ((member, Some(own.clone())), known);
            }
            let call = Some(Call::Probe(()));
            let probe = Request { call, last_backup_micros: Some(known), ..Request::default() };
            let answer = self.setup.call_replica(&member.address, probe, PROBE_TIMEOUT).await;
            let answer = answer.unwrap_or_default();
            ((member, answer.status), answer.last_backup_micros)
        };
        let answers = join_all(own.members.iter().cloned().map(ask)).await;
        let (members, times): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        let last = self.merge_last_backup(times.into_iter().max().unwrap_or(0)).await;
        let age = self.now().saturating_sub(Duration::from_micros(last));
        Replicas { members, leader_id: own.leader_id, last_backup_age: (last > 0).then_some(age) }
    }

    /// Records that a backup has just succeeded, and tells the replicas that answer.
    pub async fn record_backup(&self) -> Result<(), Unavailable> {
        let now = self.setup.now_micros();
        if self.merge_last_backup(now).await < now {
            return Err(Unavailable("this replica cannot store the time of the backup".into()));
        }
        self.replicas().await;
        Ok(())
    }

    /// Stores `micros` as the time of the last backup, if it is later than the stored time. Returns
    /// the time that is now stored, or 0 if there is none. A damaged file counts as none.
    pub(crate) async fn merge_last_backup(&self, micros: u64) -> u64 {
        // A replica that has stopped leaves its files untouched.
        let (setup, is_running) = (Arc::clone(&self.setup), self.replica().is_ok());
        blocking(move || {
            let _updating = UPDATING.lock();
            let is_credible = |micros: &u64| *micros <= setup.now_micros() + AHEAD_MICROS_MAX;
            let stored = setup.directory.load(FILE, FORMAT).ok().flatten();
            let stored = stored.filter(is_credible).unwrap_or(0);
            if micros <= stored || !is_credible(&micros) || !is_running {
                return stored;
            }
            match setup.directory.save(FILE, FORMAT, &micros) {
                Ok(()) => micros,
                Err(error) => {
                    tracing::warn!("the time of the last backup is not stored: {}", Causes(&error));
                    stored
                }
            }
        })
        .await
    }
}
