//! The limits on unfinished cross-chain transactions, and each party's share of them.
//!
//! A party may begin a transaction only while it uses less of each limit than is still free. One
//! party alone can therefore take half of a limit, and there is always capacity left for the next.

use prost::Message;
use selvage_event::Event;
use selvage_proto::selvage::v1::{cross::Half, raft::Admitted};

use super::half::is_undecided;
use crate::envelope::Party;

/// The most unfinished transactions with one peer. The limit is per peer, so that a dead peer does
/// not block transactions with the others.
const PEER_TRANSACTIONS_MAX: usize = 1000;
/// The most bytes in all unfinished transactions. Every snapshot includes them.
const BYTES_MAX: usize = 16 << 20;

/// What one unfinished transaction counts against the limits.
pub struct Footprint {
    /// The other chain in the transaction.
    pub(super) peer: String,
    /// The party that began the transaction, if it began on this chain and with an API key.
    pub(super) party: Option<Party>,
    pub(super) bytes: usize,
}

impl Footprint {
    /// Returns the footprint of an envelope, or `None` if it is not part of an undecided
    /// transaction. `event` is the event in the envelope.
    pub fn of(admitted: &Admitted, event: Option<&Event>) -> Option<Self> {
        let half = admitted.half.as_deref().filter(|_| is_undecided(admitted))?;
        let (Half { at_source, .. }, message) = (half, half.message.as_ref()?);
        Some(Self {
            peer: if *at_source { &message.destination } else { &message.source }.clone(),
            // At the destination the submitter is the source chain, which has applied the shares.
            party: event.filter(|_| *at_source).and_then(Party::of),
            bytes: admitted.encoded_len(),
        })
    }

    /// Returns whether this transaction may be added to the `unfinished` ones.
    pub(super) fn fits<'a>(&self, unfinished: impl Iterator<Item = &'a Self>) -> bool {
        let (mut count, mut bytes, mut own_count, mut own_bytes) = (0, 0, 0, 0);
        for other in unfinished {
            let same_peer = usize::from(other.peer == self.peer);
            (count, bytes) = (count + same_peer, bytes + other.bytes);
            if self.party.is_some() && other.party == self.party {
                (own_count, own_bytes) = (own_count + same_peer, own_bytes + other.bytes);
            }
        }
        count + own_count < PEER_TRANSACTIONS_MAX && bytes + own_bytes + self.bytes <= BYTES_MAX
    }
}
