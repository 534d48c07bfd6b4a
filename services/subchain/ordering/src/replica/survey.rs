//! What a replica in doubt can conclude from the other members' answers. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use selvage_proto::selvage::v1::raft::{Response, request::Call};

use crate::raft::{LogId, Membership, Vote, wire::Wire};

/// The least that the chain has reached, whatever this replica has forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Floor {
    /// The term and the candidate of the highest vote. No earlier leader may still count on it.
    pub(super) vote: (u64, u64),
    /// The end of a journal that has every committed entry.
    pub(super) last: Option<LogId>,
}

impl Floor {
    /// Whether a replica in doubt may take one of Raft's calls.
    pub(super) fn admits(&self, call: &Call) -> bool {
        let is_current = |vote| rank(Vote::from_wire(vote)) >= self.vote;
        match call {
            Call::Append(append) => is_current(append.vote),
            Call::Install(install) => is_current(install.vote),
            Call::Vote(ballot) | Call::PreVote(ballot) => {
                is_current(ballot.vote) && Option::<LogId>::from_wire(ballot.last) >= self.last
            }
            Call::Backfill(_) => true,
            _ => false,
        }
    }
}

fn rank(vote: Vote) -> (u64, u64) {
    (vote.leader_id.term, vote.leader_id.node_id)
}

/// The answers to one round of greetings by the members' ids, with the replica's own among them.
pub(super) struct Survey {
    pub(super) answers: BTreeMap<u64, Response>,
    pub(super) abandoned: Vec<u64>,
    /// The addresses at which there may be members that no answer names.
    pub(super) unanswered: Vec<String>,
}

impl Survey {
    /// The members, as the replica with the most advanced journal knows them.
    pub(super) fn membership(&self) -> Membership {
        let best = self.answers.values().max_by_key(|it| Option::<LogId>::from_wire(it.last));
        Wire::from_wire(best.and_then(|it| it.membership.clone()).unwrap_or_default())
    }

    /// Whether the chain has one voter.
    pub(super) fn is_alone(&self) -> bool {
        self.membership().voter_ids().count() == 1
    }

    /// The voters that have not answered, with their addresses.
    pub(super) fn absent(&self) -> BTreeMap<u64, String> {
        let membership = self.membership();
        let is_absent = |id: &u64| !self.answers.contains_key(id) && !self.abandoned.contains(id);
        let with_address = |id| (id, membership.get_node(&id).cloned().unwrap_or_default());
        membership.voter_ids().filter(is_absent).map(with_address).collect()
    }

    /// Whether most voters have given an answer that `counts`.
    pub(super) fn has_majority(&self, counts: impl Fn(&Response) -> bool) -> bool {
        let has_most = |voters: &BTreeSet<u64>| {
            let answers = voters.iter().filter_map(|id| self.answers.get(id));
            answers.filter(|answer| counts(answer)).count() > voters.len() / 2
        };
        self.membership().get_joint_config().iter().all(has_most)
    }

    /// The floor, if the answers are enough to know it.
    ///
    /// Most voters took each committed entry. So a majority that has forgotten nothing includes one
    /// that has it. Failing that, it is with one of all the voters, or else it is gone.
    pub(super) fn floor(&self) -> Option<Floor> {
        let is_enough = self.absent().is_empty() || self.has_majority(|answer| !answer.in_doubt);
        if !is_enough || !self.unanswered.is_empty() {
            return None;
        }
        Some(Floor {
            vote: self.answers.values().map(|it| rank(Vote::from_wire(it.vote))).max()?,
            last: self.answers.values().map(|it| Option::<LogId>::from_wire(it.last)).max()?,
        })
    }
}
