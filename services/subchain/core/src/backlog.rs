//! The queue of accepted envelopes that are waiting to be put in a block or rejected.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use selvage_event::Content;
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::raft::{Admitted, Seal};

use crate::{envelope::id_of, values::bytes_with_values};

/// An accepted envelope that is not yet in a block or rejected.
pub struct Unsealed {
    /// The envelope and its metadata, as the journal holds them.
    pub admitted: Admitted,
    /// The envelope's transaction id.
    pub id: Arc<str>,
    /// The events in the envelope. A transaction from Broadcast has none.
    pub content: Content,
    /// When this replica queued the envelope. The leader times its block cuts by this. It is not
    /// replicated, and never affects the result of applying an entry.
    pub since: Instant,
}

impl Unsealed {
    /// Decodes an envelope of a chain that writes its events to `namespace`.
    pub fn new(admitted: Admitted, namespace: &str, since: Instant) -> Self {
        let id = id_of(&admitted.envelope).into();
        Self { id, content: Content::read(&admitted.envelope, namespace), admitted, since }
    }

    /// Returns the bytes that a block will hold.
    pub fn envelope(&self) -> &Bytes {
        &self.admitted.envelope
    }
}

/// The unsealed envelopes in the order in which they will be sealed, indexed by id and by nonce.
/// An atomic group is indexed under its own id and under the id of each of its events.
#[derive(Default)]
pub struct Backlog {
    pub(crate) queue: VecDeque<Arc<Unsealed>>,
    pub(crate) by_id: HashMap<Arc<str>, Arc<Unsealed>>,
    pub(crate) nonces: HashSet<Hash>,
    bytes: usize,
}

impl Backlog {
    /// Iterates over the envelopes, oldest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Unsealed>> {
        self.queue.iter()
    }

    /// Returns the total size of the envelopes and their erasable values.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn push(&mut self, unsealed: Unsealed) {
        let unsealed = Arc::new(unsealed);
        self.bytes += bytes_with_values(&unsealed.admitted);
        self.nonces.extend(unsealed.content.nonces());
        for member in unsealed.content.members() {
            self.by_id.insert(member.id.as_str().into(), Arc::clone(&unsealed));
        }
        self.by_id.insert(Arc::clone(&unsealed.id), Arc::clone(&unsealed));
        self.queue.push_back(unsealed);
    }

    /// Removes the envelopes that `seal` rejects or puts in a block.
    pub(crate) fn remove(&mut self, seal: &Seal) {
        let mut in_blocks: u32 = seal.cuts.iter().map(|cut| cut.envelopes).sum();
        let mut positions = 0..;
        self.queue.retain(|unsealed| {
            if !positions.next().is_some_and(|position| seal.rejected.contains_key(&position)) {
                let Some(left) = in_blocks.checked_sub(1) else { return true };
                in_blocks = left;
            }
            self.bytes -= bytes_with_values(&unsealed.admitted);
            self.by_id.remove(&unsealed.id);
            for member in unsealed.content.members() {
                self.by_id.remove(member.id.as_str());
            }
            for nonce in unsealed.content.nonces() {
                self.nonces.remove(&nonce);
            }
            false
        });
    }
}
