//! Conversions between openraft's types and Selvage's protobuf messages. Only the latter are stored
//! and sent.

use openraft::{EntryPayload, impls::leader_id_adv::LeaderId};
use selvage_proto::selvage::v1::raft::{self as pb, entry::Kind, membership::Voters};

use super::types::{Command, LogId, Membership, RaftEntry, Vote};
use crate::Error;

/// An openraft type that has a protobuf form.
pub(crate) trait Wire {
    type Message;
    fn to_wire(&self) -> Self::Message;
    fn from_wire(message: Self::Message) -> Self;
}

impl Wire for Option<LogId> {
    type Message = Option<pb::LogId>;

    fn to_wire(&self) -> Self::Message {
        self.map(|LogId { leader_id, index }| pb::LogId {
            term: leader_id.term,
            leader: leader_id.node_id,
            index,
        })
    }

    fn from_wire(id: Self::Message) -> Self {
        id.map(|id| LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index))
    }
}

impl Wire for Vote {
    type Message = Option<pb::Vote>;

    fn to_wire(&self) -> Self::Message {
        let LeaderId { term, node_id } = self.leader_id;
        Some(pb::Vote { term, leader: node_id, committed: self.committed })
    }

    /// Reads an absent vote as term 0. That is the vote of a replica that has never voted, and Raft
    /// treats it as older than any other.
    fn from_wire(vote: Self::Message) -> Self {
        let pb::Vote { term, leader, committed } = vote.unwrap_or_default();
        Self { leader_id: LeaderId { term, node_id: leader }, committed }
    }
}

pub(crate) fn encode_membership(membership: &Membership) -> pb::Membership {
    let sets = membership.get_joint_config().iter();
    pb::Membership {
        voters: sets.map(|ids| Voters { ids: ids.iter().copied().collect() }).collect(),
        addresses: membership.nodes().map(|(id, address)| (*id, address.clone())).collect(),
    }
}

/// Decodes a membership. One without voters belongs to a replica that has not joined a chain yet.
pub(crate) fn decode_membership(
    pb::Membership { voters, addresses }: pb::Membership,
) -> Result<Membership, Error> {
    if voters.iter().all(|set| set.ids.is_empty()) {
        return Ok(Membership::default());
    }
    let voters = voters.into_iter().map(|set| set.ids.into_iter().collect()).collect();
    Membership::new(voters, addresses)
        .map_err(|_| Error::Inconsistent("the list of the chain's members is invalid"))
}

pub(crate) fn encode_entry(RaftEntry { log_id, payload }: RaftEntry) -> pb::Entry {
    let kind = match payload {
        EntryPayload::Blank => Kind::Blank(()),
        EntryPayload::Membership(membership) => Kind::Membership(encode_membership(&membership)),
        EntryPayload::Normal(Command(kind)) => kind,
    };
    pb::Entry { id: Some(log_id).to_wire(), kind: Some(kind) }
}

pub(super) fn decode_entry(pb::Entry { id, kind }: pb::Entry) -> Result<RaftEntry, Error> {
    let unknown = || Error::UnknownEntry(id.map_or(0, |id| id.index));
    let (log_id, kind) = Option::<LogId>::from_wire(id).zip(kind).ok_or_else(unknown)?;
    let payload = match kind {
        Kind::Blank(()) => EntryPayload::Blank,
        Kind::Membership(membership) => EntryPayload::Membership(decode_membership(membership)?),
        kind => EntryPayload::Normal(Command(kind)),
    };
    Ok(RaftEntry { log_id, payload })
}
