//! What travels between the coordinator's parts.

use std::iter;

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{Status, view::ForVerifier};
use selvage_proto::{
    applicationpb::TxNamespace,
    committerpb::{TxRef, TxStatusBatch},
    decode,
    servicepb::VcTx,
};
use selvage_telemetry::trace::{Spans, Trail};

use crate::{
    access::{Access, accesses},
    graph::NodeId,
    policies,
    spans::Sampled,
};

/// What an entry takes in memory beside its message and its keys.
const ENTRY_OVERHEAD_BYTES: usize = 384;

/// One entry of a block. It keeps its content only as the message that will carry it onwards.
#[derive(Debug)]
pub(crate) struct PendingTx {
    pub(crate) tx: TxRef,
    /// A `TxWithRef` while it needs a verifier, and otherwise a `VcTx`.
    pub(crate) message: Bytes,
    pub(crate) needs_verifier: bool,
    /// The graph takes them.
    pub(crate) accesses: Vec<Access>,
    pub(crate) changes_policies: bool,
    /// Roughly the memory that it holds.
    pub(crate) bytes: usize,
    pub(crate) sampled: Option<Box<Sampled>>,
}

impl PendingTx {
    /// The transaction `tx`, from its `TxWithRef`.
    pub(crate) fn new(tx: TxRef, content: ForVerifier<'_>) -> Self {
        let mut is_system = false;
        let namespaces = content.namespaces().inspect(|ns| is_system |= policies::is_system(ns.id));
        let accesses = accesses(&tx.tx_id, namespaces);
        // A copy, since a slice would keep the whole message that it came in alive.
        let mut entry = Self::of(tx, Bytes::copy_from_slice(content.encoded()), accesses);
        entry.needs_verifier = true;
        entry.changes_policies =
            is_system && policies::writes(&entry.namespaces()).next().is_some();
        entry
    }

    /// An entry whose only effect is to use up its id. The VC stores just its status.
    pub(crate) fn rejected(tx: TxRef, status: Status) -> Self {
        let (message, accesses) = (rejection(&tx, status), accesses(&tx.tx_id, iter::empty()));
        Self::of(tx, message, accesses)
    }

    fn of(tx: TxRef, message: Bytes, accesses: Vec<Access>) -> Self {
        let held = tx.tx_id.len() + message.len() + size_of_val(&accesses[..]);
        Self {
            tx,
            message,
            needs_verifier: false,
            accesses,
            changes_policies: false,
            bytes: ENTRY_OVERHEAD_BYTES + held,
            sampled: None,
        }
    }

    /// Takes in a verifier's answer.
    pub(crate) fn judged(&mut self, verdict: Status) {
        let message = if verdict == Status::COMMITTED {
            ForVerifier::again(&self.message).for_vc().into()
        } else {
            self.changes_policies = false;
            rejection(&self.tx, verdict.max(Status::SIGNATURE_INVALID))
        };
        self.bytes = self.bytes + message.len() - self.message.len();
        (self.message, self.needs_verifier) = (message, false);
    }

    /// Its reads and writes, decoded.
    pub(crate) fn namespaces(&self) -> Vec<TxNamespace> {
        let for_vc = match self.needs_verifier {
            true => ForVerifier::again(&self.message).for_vc().into(),
            false => self.message.clone(),
        };
        decode::<VcTx>(for_vc).expect("it was checked on arrival").namespaces
    }
}

/// The `VcTx` that gives `tx` this status.
fn rejection(tx: &TxRef, status: Status) -> Bytes {
    let (r#ref, prelim_invalid_tx_status) = (Some(tx.clone()), Some(status.0));
    VcTx { r#ref, namespaces: Vec::new(), prelim_invalid_tx_status }.encode_to_vec().into()
}

/// Entries that the graph released together, in height order. A batch travels, is sent again and
/// finishes as a unit, and no two unfinished batches depend on each other.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) entries: Vec<PendingTx>,
    /// The entries' places in the graph.
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) bytes: usize,
    /// Whether some of its entries depend on earlier ones in it.
    pub(crate) is_run: bool,
}

/// A batch whose entries are final.
pub(crate) struct Finished {
    pub(crate) nodes: Vec<NodeId>,
    /// Which entry each of them is.
    pub(crate) txs: Vec<TxRef>,
    pub(crate) _in_channel: Spans,
}

/// Its statuses.
pub(crate) struct Statuses {
    pub(crate) batch: TxStatusBatch,
    pub(crate) trails: Vec<Trail>,
}
