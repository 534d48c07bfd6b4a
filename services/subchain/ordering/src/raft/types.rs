//! The types with which openraft is instantiated.

use std::fmt;

use openraft::type_config::alias;
use selvage_proto::selvage::v1::raft::entry::Kind;

openraft::declare_raft_types!(
    /// Applying an entry returns whether it took effect. A node is described by its address.
    pub(crate) Types: D = Command, R = bool, NodeId = u64, Node = String
);

pub(crate) type RaftEntry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = openraft::Membership<u64, String>;

/// A journal entry for the chain's state machine, as opposed to one of Raft's own entries.
#[derive(Clone)]
pub(crate) struct Command(pub(crate) Kind);

/// Omits the envelopes, because Raft logs entries and submitted data must stay out of logs.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Accept(accept) => write!(f, "accept {}", accept.admitted.len()),
            Kind::Seal(seal) => write!(f, "seal {}", seal.cuts.len()),
            Kind::Record(_) => write!(f, "record of a lockdown or resumption"),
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
