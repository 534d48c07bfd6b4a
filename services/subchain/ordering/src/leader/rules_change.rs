//! Deciding when the leader's own rules come into force.
//!
//! They do once a majority of the voters have the same rules in their settings. So one replica's
//! file changes nothing, even if that replica leads, and a rolling restart needs no further step.
//! This performs no I/O.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use selvage_core::State;
use selvage_proto::selvage::v1::ReplicaStatus;

use crate::{raft::Membership, rules_in_force::RuleCache};

/// The rules that a majority of the voters reported in the last round of probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Majority {
    /// No round has finished in this term.
    #[default]
    Unknown,
    Own,
    NoRules,
    /// They have other rules, or there is no majority.
    Other,
}

/// What the leader must do about its own rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RulesChange {
    None,
    /// It must record them before it seals anything else.
    Due,
    /// It must seal nothing until it has heard from the other voters.
    Undecided,
}

#[derive(Default)]
pub(super) struct RulesVote(Mutex<Majority>);

impl RulesVote {
    /// Counts the leader `own_id` together with the `answers` to a round of probes, or alone if no
    /// round has finished. Returns whether the result has changed.
    pub(super) fn count(
        &self,
        rules: &RuleCache,
        membership: &Membership,
        own_id: u64,
        answers: Option<&[ReplicaStatus]>,
    ) -> bool {
        let most_have = |digest: &[u8]| {
            let agreeing = answers.into_iter().flatten().filter(|it| it.rules_digest == digest);
            let own = (rules.own_digest == digest).then_some(own_id);
            let ids: BTreeSet<_> = agreeing.map(|it| it.replica_id).chain(own).collect();
            let sets = membership.get_joint_config();
            sets.iter().all(|voters| 2 * voters.intersection(&ids).count() > voters.len())
        };
        let majority = match answers {
            _ if most_have(&rules.own_digest) => Majority::Own,
            None => Majority::Unknown,
            Some(_) if most_have(&rules.digest_of_none()) => Majority::NoRules,
            Some(_) => Majority::Other,
        };
        std::mem::replace(&mut *self.0.lock(), majority) != majority
    }

    pub(super) fn change(&self, rules: &RuleCache, state: &State) -> RulesChange {
        // A chain that has just been upgraded or restored has recorded no rules, although it may
        // have applied some. It goes on without any only if a majority say that it has none.
        let has_recorded_none = state.rules.block == 0;
        match *self.0.lock() {
            _ if rules.are_own_in_force(state) => RulesChange::None,
            Majority::Own => RulesChange::Due,
            Majority::Other if has_recorded_none => RulesChange::Due,
            Majority::Unknown if has_recorded_none => RulesChange::Undecided,
            _ => RulesChange::None,
        }
    }
}
