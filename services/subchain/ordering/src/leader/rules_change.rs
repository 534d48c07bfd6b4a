//! Deciding when the leader's own rules come into force.
//!
//! They do once a majority of the voters have the same rules in their settings. So one replica's
//! file changes nothing, even if that replica leads, and a rolling restart needs no further step.
//! This performs no I/O.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::{State, level};
use selvage_proto::selvage::v1::ReplicaStatus;
use tokio::sync::watch;

use crate::{raft::Membership, rules_in_force::RuleCache};

/// The rules that a majority of the voters have in their settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Majority {
    /// Most voters have not answered in this term.
    #[default]
    Unknown,
    /// They have the same settings as the leader, which may be none.
    Own,
    /// They have no rules, and the leader has some.
    NoRules,
    /// They have the rules with this digest, and the leader does not.
    Other(Bytes),
    /// Most voters have answered, but too few of them agree.
    Split,
}

/// What the leader must do about its own rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RulesChange {
    None,
    /// It must record them before it seals anything else.
    Due,
    /// It must seal nothing, because it does not have the rules that the chain should apply, or
    /// cannot tell which those are.
    Undecided,
}

#[derive(Default)]
pub(super) struct RulesVote {
    /// The digest that each replica last reported in this term. A lost probe does not remove it.
    digests: Mutex<BTreeMap<u64, Bytes>>,
    majority: watch::Sender<Majority>,
}

impl RulesVote {
    /// Counts the leader `own_id` together with new `answers` to its probes. Returns whether the
    /// result has changed.
    pub(super) fn count(
        &self,
        rules: &RuleCache,
        membership: &Membership,
        own_id: u64,
        answers: &[ReplicaStatus],
    ) -> bool {
        let mut digests = self.digests.lock();
        // Release 0.1.0 reports no digest.
        let reports = answers.iter().filter(|it| !it.rules_digest.is_empty());
        digests.extend(reports.map(|it| (it.replica_id, it.rules_digest.clone())));
        digests.insert(own_id, rules.own_digest.clone());
        let is_majority = |counts: &dyn Fn(&u64) -> bool| {
            let mut sets = membership.get_joint_config().iter();
            sets.all(|voters| 2 * voters.iter().filter(|id| counts(id)).count() > voters.len())
        };
        let shared = digests.values().find(|it| is_majority(&|id| digests.get(id) == Some(*it)));
        let majority = match shared {
            Some(digest) if *digest == rules.own_digest => Majority::Own,
            Some(digest) if *digest == rules.digest_of_none() => Majority::NoRules,
            Some(digest) => Majority::Other(digest.clone()),
            None if is_majority(&|id| digests.contains_key(id)) => Majority::Split,
            None => Majority::Unknown,
        };
        self.majority.send_replace(majority.clone()) != majority
    }

    pub(super) fn majority(&self) -> Majority {
        self.majority.borrow().clone()
    }

    /// Waits until most voters have answered.
    pub(super) async fn counted(&self) {
        let _ = self.majority.subscribe().wait_for(|it| *it != Majority::Unknown).await;
    }

    pub(super) fn change(&self, rules: &RuleCache, state: &State) -> RulesChange {
        let is_settled = state.rules.block > 0 || !state.config.allows(level::RECORDED_RULES);
        match self.majority() {
            Majority::Own if !rules.are_own_in_force(state) => RulesChange::Due,
            Majority::Own | Majority::NoRules => RulesChange::None,
            _ if is_settled => RulesChange::None,
            // A chain that has recorded no rules may have applied some before its upgrade. It goes
            // on without any only if a majority say that it has none. If a majority have other rules
            // than the leader, one of them must lead and record those.
            Majority::Unknown | Majority::Other(_) | Majority::Split => RulesChange::Undecided,
        }
    }
}
