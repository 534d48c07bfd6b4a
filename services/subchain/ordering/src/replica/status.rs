//! Deciding whether a replica is ready, and reporting its status.

use std::{
    collections::BTreeMap, convert::Infallible, mem, sync::atomic::Ordering::SeqCst, time::Duration,
};

use openraft::async_runtime::WatchReceiver;
use selvage_proto::selvage::v1::{Member, ReplicaStatus, raft::forward::Work};
use tokio::time::{Instant, sleep, timeout};

use super::Replica;
use crate::{Phase, clock::monotonic_now, error::REMEDY, leader::awaits_first_majority};

/// How long a replica stays ready without contact with a leader. An election takes less.
const GRACE: Duration = Duration::from_secs(5);

const EMPTY: &str = "the replica is empty, and waits for the leader of a founded chain to call";
const EMPTY_ADVICE: &str = "If all replicas are empty, mount their volumes, or bring the chain back \
    with `selvage chain restore`. A new chain is founded with `selvage chain init`";

impl Replica {
    /// Keeps `unready_reason` up to date. A replica is ready if it is a voter and has recently
    /// caught up with a leader.
    pub(super) async fn track_readiness(&self) -> Infallible {
        let setup = &self.ledger.setup;
        let grace = GRACE.max(3 * setup.config.cluster.election_timeout.0);
        let mut caught_up: Option<Instant> = None;
        loop {
            if self.catch_up(setup.config.cluster.election_timeout.0).await.is_ok() {
                if caught_up.is_none() {
                    self.build_views().await;
                    self.recovered().await;
                }
                caught_up = Some(Instant::now());
            }

            let unready_reason =
                self.find_unready_reason(caught_up.map(|at| at.elapsed() <= grace));
            let is_new = self
                .unready_reason
                .send_if_modified(|old| mem::replace(old, unready_reason) != *old);
            // An empty or quarantined replica may need an administrator, so that is logged. The other
            // reasons come and go with every election.
            if is_new
                && (self.peers.founder() == 0 || self.quarantine_reason().is_some())
                && let Some(reason) = self.unready_reason.borrow().clone()
            {
                tracing::warn!(chain = setup.name, "this replica is not ready: {reason}");
            }
            sleep(setup.tick()).await;
        }
    }

    /// Returns why the replica is not ready, if it is not. `in_touch` says whether it has caught up
    /// with a leader recently, and is `None` if it never has.
    fn find_unready_reason(&self, in_touch: Option<bool>) -> Option<String> {
        if self.peers.founder() == 0 {
            let is_managed = self.ledger.setup.config.cluster.managed;
            return Some(if is_managed {
                EMPTY.into()
            } else {
                format!("{EMPTY}. {EMPTY_ADVICE}")
            });
        }
        let peer_wait_reason =
            || self.quarantine.lock().peer_wait_reason().filter(|_| in_touch != Some(true));
        self.quarantine_reason().or_else(peer_wait_reason).or_else(|| {
            let reason = match in_touch {
                None if self.known_leader.borrow().is_none() => {
                    "the replica knows no leader: most of the chain's replicas must be running"
                }
                None | Some(false) => {
                    "the replica is behind the leader, or out of touch with most of the chain's replicas"
                }
                Some(true) if awaits_first_majority(&self.raft, &self.ledger) => {
                    "the chain is new, and takes events once most of its replicas have joined"
                }
                Some(true) if self.is_voter() => return None,
                Some(true) => "the replica is not one of the chain's voters",
            };
            Some(reason.into())
        })
    }

    /// Returns whether this replica is a voter however a membership change in progress ends. Only
    /// then can the chain afford to lose another replica.
    fn is_voter(&self) -> bool {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let sets = metrics.committed_membership_config.get_joint_config();
        !sets.is_empty() && sets.iter().all(|voters| voters.contains(&self.id))
    }

    /// Waits until block 1 has created the events' namespace. A leader also waits until it
    /// has recorded any change of the rules, and has sealed the envelopes that it inherited.
    async fn recovered(&self) {
        let first_blocks = 1 + u64::from(self.ledger.setup.identity.setup_entry().is_some());
        let (start, mut progress) = (monotonic_now(), self.ledger.progress());
        let done = || {
            let leader = self.leader.read().clone();
            // A rolling restart must go on, because it is what ends the disagreement.
            if leader.as_ref().is_some_and(|it| it.rules_disagreement().is_some()) {
                return true;
            }
            let is_changing_rules = leader.is_some_and(|it| it.is_changing_rules());
            let state = self.ledger.state();
            let inherited = state.backlog.iter().next().is_some_and(|oldest| oldest.since < start);
            state.is_locked_down()
                || (state.head.height >= first_blocks
                    && !is_changing_rules
                    && !(inherited && self.raft.is_leader()))
        };
        while !done() {
            let _ = self.work(Work::Flush(())).await;
            let _ = timeout(self.ledger.setup.tick(), progress.changed()).await;
        }
    }

    /// Describes the damage that has been found and is not yet repaired, if there is any.
    pub(crate) fn damage(&self) -> Option<String> {
        let in_chain_store =
            self.ledger.chain_store.damage.borrow().values().next().map(|it| it.cause.clone());
        let in_values = || self.ledger.chain_store.values.damage.borrow().clone().map(|it| it.1);
        let cause =
            in_chain_store.or_else(in_values).or_else(|| self.journal_damage.lock().clone())?;
        Some(format!("{cause}. {REMEDY}"))
    }

    /// Returns the status of whichever replica is at `address`, if one answers.
    pub(crate) async fn probe(&self, address: &str) -> Option<ReplicaStatus> {
        self.peers.probe(address).await.ok()
    }

    pub(crate) fn phase(&self) -> Phase {
        match *self.unready_reason.borrow() {
            Some(_) => Phase::Maintenance,
            None if self.ledger.state().is_locked_down() => Phase::Lockdown,
            None => Phase::Active,
        }
    }

    pub(crate) fn status(&self) -> ReplicaStatus {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        // Both memberships are listed, because members that a change removes may be needed until it
        // is committed.
        let both = [&metrics.committed_membership_config, &metrics.membership_config];
        let nodes: BTreeMap<_, _> = both.iter().flat_map(|it| it.nodes()).collect();
        let member = |(&replica_id, address): (&u64, &String)| Member {
            replica_id,
            address: address.clone(),
            voter: both.iter().any(|it| it.voter_ids().any(|id| id == replica_id)),
        };
        let mut members: Vec<_> = nodes.into_iter().map(member).collect();
        members.sort_by(|a, b| a.address.cmp(&b.address));
        let (leader_id, leader_address) = self.known_leader.borrow().clone().unwrap_or_default();
        let (phase, unready_reason) = (self.phase().into(), self.unready_reason.borrow().clone());
        let rules = unready_reason
            .is_none()
            .then(|| self.ledger.setup.rules.warning(&self.ledger.state()))
            .flatten();
        let leader = self.leader.read().clone();
        let rules = leader.and_then(|it| it.rules_disagreement()).or(rules);
        let (keyring, clock) = (&self.ledger.setup.keyring, &self.ledger.setup.clock);
        let archive = self.archive_status();
        let failing = archive.as_ref().filter(|it| !it.problem.is_empty());
        let failing = failing.map(|it| format!("the archive is failing: {}", it.problem));
        let (keys, reasons) = (
            keyring.active(),
            [unready_reason, self.damage(), keyring.warning(), clock.warning(), rules, failing],
        );
        let state = self.ledger.state();
        ReplicaStatus {
            replica_id: self.id,
            phase,
            reason: Vec::from_iter(reasons.into_iter().flatten()).join("; "),
            founder_id: self.peers.founder(),
            leader_id,
            leader_address,
            height: self.ledger.chain_store.extent().blocks,
            members,
            declaration: Some(state.declaration.clone()),
            lockdown: state.is_locked_down(),
            format_level: state.config.format_level,
            known_format_level: self.ledger.setup.known_format_level,
            clock_micros: self.ledger.setup.clock.reported_micros(),
            config_sequence: keys.config().sequence(),
            held_keys: keys.held().into_iter().map(bytes::Bytes::from_owner).collect(),
            rules_digest: self.ledger.setup.rules.own_digest.clone(),
            witnessing: None,
            purged_height: self.purged_height.load(SeqCst),
            archive,
        }
    }
}
