//! What a quarantined replica can conclude from the other members' responses. It performs no I/O.

use std::collections::{BTreeMap, BTreeSet};

use selvage_proto::selvage::v1::raft::{Response, request::Call};

use crate::raft::{
    LogId, Membership, Vote,
    wire::{Wire, decode_membership},
};

/// A lower bound on the chain's progress. It is at or beyond every entry that this replica may have
/// acknowledged and then lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LowerBound {
    /// The term and the candidate of the highest known vote. A leader with a lower vote must not
    /// count this replica towards its quorum.
    pub(super) vote: (u64, u64),
    /// The last entry of a journal that has every committed entry.
    pub(super) last: Option<LogId>,
}

impl LowerBound {
    /// Returns whether a quarantined replica may handle this Raft call.
    pub(super) fn admits(&self, call: &Call) -> bool {
        let is_current = |vote| rank(Vote::from_wire(vote)) >= self.vote;
        match call {
            Call::Append(append) => is_current(append.vote),
            Call::Install(install) => is_current(install.vote),
            Call::Vote(ballot) | Call::PreVote(ballot) => {
                is_current(ballot.vote) && Option::<LogId>::from_wire(ballot.last) >= self.last
            }
            Call::Backfill(_) | Call::AddValues(_) => true,
            _ => false,
        }
    }
}

fn rank(vote: Vote) -> (u64, u64) {
    (vote.leader_id.term, vote.leader_id.node_id)
}

/// The responses to one round of handshakes, by member id. They include the replica's own.
pub(super) struct Survey {
    pub(super) answers: BTreeMap<u64, Response>,
    pub(super) abandoned: Vec<u64>,
    /// The addresses that did not answer, and may belong to members that no response names.
    pub(super) unanswered: Vec<String>,
}

impl Survey {
    /// Returns the membership according to the replica with the most advanced journal.
    pub(super) fn membership(&self) -> Membership {
        let best = self.answers.values().max_by_key(|it| Option::<LogId>::from_wire(it.last));
        let membership = best.and_then(|it| decode_membership(it.membership.clone()?).ok());
        membership.expect("every response to a handshake has the membership that Raft gave it")
    }

    /// Returns whether the chain has only one voter.
    pub(super) fn is_alone(&self) -> bool {
        self.membership().voter_ids().count() == 1
    }

    /// Returns the address of each voter that has neither responded nor been abandoned, by id.
    pub(super) fn absent(&self) -> BTreeMap<u64, String> {
        let membership = self.membership();
        let is_absent = |id: &u64| !self.answers.contains_key(id) && !self.abandoned.contains(id);
        let with_address =
            |id| (id, membership.get_node(&id).cloned().expect("a voter has an address"));
        membership.voter_ids().filter(is_absent).map(with_address).collect()
    }

    /// Returns whether a majority of the voters gave a response for which `counts` is true.
    pub(super) fn has_majority(&self, counts: impl Fn(&Response) -> bool) -> bool {
        let has_most = |voters: &BTreeSet<u64>| {
            let answers = voters.iter().filter_map(|id| self.answers.get(id));
            answers.filter(|answer| counts(answer)).count() > voters.len() / 2
        };
        self.membership().get_joint_config().iter().all(has_most)
    }

    /// Ignores the learners' last entries, if the replica `id` is the only voter and has every vote
    /// and every commit that they know of. Call it only if nothing suggests an old volume.
    ///
    /// A leader sends entries while it syncs them, so after a power cut a learner can be ahead of it.
    /// A learner cannot be elected, so the only voter would wait for those entries for ever.
    pub(super) fn ignore_unsynced_entries(&mut self, id: u64) {
        let Response { vote, last, .. } = self.answers[&id];
        let knows_no_more = |it: &Response| {
            rank(Vote::from_wire(it.vote)) <= rank(Vote::from_wire(vote))
                && it.index <= last.map_or(0, |last| last.index)
        };
        if self.membership().voter_ids().eq([id]) && self.answers.values().all(knows_no_more) {
            self.answers.values_mut().for_each(|answer| answer.last = last);
        }
    }

    /// Returns the lower bound, if there are enough responses to know it.
    ///
    /// A majority stored each committed entry, so any majority that has lost nothing includes a
    /// replica that has it. Without such a majority, all voters must respond: if none of them has
    /// an entry, it no longer exists.
    pub(super) fn lower_bound(&self) -> Option<LowerBound> {
        let is_enough = self.absent().is_empty() || self.has_majority(|answer| !answer.quarantined);
        if !is_enough || !self.unanswered.is_empty() {
            return None;
        }
        Some(LowerBound {
            vote: self.answers.values().map(|it| rank(Vote::from_wire(it.vote))).max()?,
            last: self.answers.values().map(|it| Option::<LogId>::from_wire(it.last)).max()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use selvage_proto::selvage::v1::raft as pb;

    use super::*;
    use crate::raft::wire::encode_membership;

    /// Returns the index that replica 1 must reach. Its own journal ends at index 5 in term 2, and
    /// that of replica 2 at index 6.
    fn bound(voters: &[u64], their_term: u64, their_commit: u64) -> u64 {
        let nodes = BTreeMap::from([1, 2].map(|id| (id, id.to_string())));
        let membership = Membership::new(vec![voters.iter().copied().collect()], nodes).unwrap();
        let answer = |term, last, committed| Response {
            vote: Some(pb::Vote { term, leader: 1, committed: true }),
            last: Some(pb::LogId { term, leader: 1, index: last }),
            index: committed,
            membership: Some(encode_membership(&membership)),
            ..Response::default()
        };
        let answers = [(1, answer(2, 5, 0)), (2, answer(their_term, 6, their_commit))].into();
        let mut survey = Survey { answers, abandoned: Vec::new(), unanswered: Vec::new() };
        survey.ignore_unsynced_entries(1);
        survey.lower_bound().unwrap().last.unwrap().index
    }

    #[test]
    fn only_voter_waits_for_a_learners_entry_only_if_it_must_once_have_synced_it() {
        assert_eq!(bound(&[1], 2, 5), 5);
        assert_eq!([bound(&[1], 2, 6), bound(&[1], 3, 5), bound(&[1, 2], 2, 5)], [6; 3]);
    }
}
