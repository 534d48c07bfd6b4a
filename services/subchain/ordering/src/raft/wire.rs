//! Between openraft's types and ours, which alone are stored and sent.

use openraft::{EntryPayload, impls::leader_id_adv::LeaderId};
use selvage_proto::selvage::v1::raft::{self as pb, entry::Kind, membership::Voters};

use super::{Command, LogId, Membership, RaftEntry, Vote};
use crate::Error;

/// One of openraft's types, with a protobuf form.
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

    fn from_wire(vote: Self::Message) -> Self {
        let pb::Vote { term, leader, committed } = vote.unwrap_or_default();
        Self { leader_id: LeaderId { term, node_id: leader }, committed }
    }
}

impl Wire for Membership {
    type Message = pb::Membership;

    fn to_wire(&self) -> Self::Message {
        let sets = self.get_joint_config().iter();
        pb::Membership {
            voters: sets.map(|ids| Voters { ids: ids.iter().copied().collect() }).collect(),
            addresses: self.nodes().map(|(id, address)| (*id, address.clone())).collect(),
        }
    }

    fn from_wire(pb::Membership { voters, addresses }: Self::Message) -> Self {
        let voters = voters.into_iter().map(|set| set.ids.into_iter().collect()).collect();
        // Only the membership of a replica that has none yet is not a valid one.
        Self::new(voters, addresses).unwrap_or_default()
    }
}

pub(super) fn encode_entry(RaftEntry { log_id, payload }: RaftEntry) -> pb::Entry {
    let kind = match payload {
        EntryPayload::Blank => Kind::Blank(()),
        EntryPayload::Membership(membership) => Kind::Membership(membership.to_wire()),
        EntryPayload::Normal(Command(kind)) => kind,
    };
    pb::Entry { id: Some(log_id).to_wire(), kind: Some(kind) }
}

pub(super) fn decode_entry(pb::Entry { id, kind }: pb::Entry) -> Result<RaftEntry, Error> {
    let unknown = || Error::UnknownEntry(id.map_or(0, |id| id.index));
    let (log_id, kind) = Option::<LogId>::from_wire(id).zip(kind).ok_or_else(unknown)?;
    let payload = match kind {
        Kind::Blank(()) => EntryPayload::Blank,
        Kind::Membership(membership) => EntryPayload::Membership(Wire::from_wire(membership)),
        kind => EntryPayload::Normal(Command(kind)),
    };
    Ok(RaftEntry { log_id, payload })
}
