//! The chain as openraft sees it: a journal, a state machine and a network.

mod journal;
mod machine;
mod network;
pub(crate) mod wire;

use std::fmt;

use openraft::{Config, SnapshotPolicy, type_config::alias};
use selvage_proto::selvage::v1::raft::entry::Kind;

pub(crate) use self::{
    journal::Journal,
    machine::Machine,
    network::{CALL_TIMEOUT, PROBE_TIMEOUT, Peers, Transport, answer},
};
use crate::{Error, setup::Setup};

openraft::declare_raft_types!(
    /// An entry's result is whether it took effect, and a node is its address.
    pub(crate) Types: D = Command, R = bool, NodeId = u64, Node = String
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type RaftEntry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, String>;

/// A journal entry that is the chain's, and not Raft's own.
#[derive(Clone)]
pub(crate) struct Command(pub(crate) Kind);

/// Raft logs entries, and what users submitted must stay out of logs.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Accept(accept) => write!(f, "accept {}", accept.admitted.len()),
            Kind::Seal(seal) => write!(f, "seal {}", seal.cuts.len()),
            Kind::Cross(_) => write!(f, "cross-chain step"),
            other => write!(f, "{other:?}"),
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Bounds a start's replay where entries are too small for `journal.snapshot-bytes` to do so.
const SNAPSHOT_ENTRIES: u64 = 10_000;

pub(crate) fn config(setup: &Setup) -> Result<Config, Error> {
    // A follower waits out the leader's lease, which is the longest timeout, and then its own.
    let configured = setup.config.cluster.election_timeout.0.as_millis() as u64;
    let silence = configured << setup.election_doublings();
    let config = Config {
        election_timeout_min: silence / 4,
        election_timeout_max: silence / 2,
        // Followers whose timeouts were not doubled must still hear often enough.
        heartbeat_interval: silence.min(2 * configured) / 10,
        // A leader without a quorum falls silent for long enough to be replaced. Otherwise the
        // followers that it still reaches would refuse their votes to everybody else.
        quorum_loss_probe_interval: Some(silence * 3 / 2),
        // The replica allows this once it knows that its volume is not in doubt.
        enable_elect: false,
        // A replica that was cut off or removed must not unseat a leader.
        enable_pre_vote: Some(true),
        // The commit index is not stored, so a leader that restarts must learn it by an election.
        enable_leader_restore: Some(false),
        // A follower whose volume was put back to an older copy is sent what it has lost.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(SNAPSHOT_ENTRIES),
        // The replica says what to purge. Raft's own policy must not be mixed with that.
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    };
    config.validate().map_err(|error| Error::Raft(error.to_string()))
}
