//! The settings of openraft, derived from the chain's own.

use openraft::{Config, SnapshotPolicy};

use crate::{Error, setup::Setup};

/// A snapshot is taken after this many entries. This bounds the replay at startup when entries are
/// too small to reach `journal.snapshot-bytes`.
const SNAPSHOT_ENTRIES: u64 = 10_000;

pub(crate) fn config(setup: &Setup) -> Result<Config, Error> {
    // A follower first waits for the leader's lease to expire, which takes the maximum timeout, and
    // then for its own timeout. The two add up to about the configured time.
    let configured = setup.config.cluster.election_timeout.0.as_millis() as u64;
    let silence = configured << setup.election_doublings();
    let config = Config {
        election_timeout_min: silence / 4,
        election_timeout_max: silence / 2,
        // Heartbeats must stay frequent enough for followers whose timeouts were not doubled.
        heartbeat_interval: silence.min(2 * configured) / 10,
        // A leader without a quorum pauses its heartbeats for long enough to be replaced. Otherwise
        // the followers that it still reaches would refuse to vote for anybody else.
        quorum_loss_probe_interval: Some(silence * 3 / 2),
        // The replica enables elections once it knows that it is not quarantined.
        enable_elect: false,
        // Pre-votes keep a replica that was cut off or removed from deposing a leader.
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a leader that restarts must learn it by an election.
        enable_leader_restore: Some(false),
        // If a follower's volume was reverted to an older copy, the leader resends what it has
        // lost.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_ENTRIES),
        // The replica's background task purges the log, so Raft's own purging is turned off.
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    config.validate().map_err(|error| Error::Raft(error.into()))
}
