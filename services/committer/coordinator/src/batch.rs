//! The entries and batches that pass through the coordinator's channels.

use std::iter;

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{Status, view::VerifierTxView};
use selvage_proto::{
    applicationpb::TxNamespace,
    committerpb::{TxRef, TxStatusBatch},
    decode,
    servicepb::VcTx,
};
use selvage_telemetry::trace::{Spans, StagedSpan};

use crate::{
    access::{Access, accesses},
    policies,
    sampled::Sampled,
};

/// The approximate memory that an entry uses, apart from its message and its keys.
const ENTRY_OVERHEAD_BYTES: usize = 384;
/// The approximate memory that one status uses.
pub(crate) const STATUS_BYTES: usize = 128;

/// Identifies an unfinished entry in the dependency graph.
pub(crate) type NodeId = usize;

/// An unfinished entry of a block. Its content is kept only in encoded form, ready to be sent to
/// the next service.
#[derive(Debug)]
pub(crate) struct PendingTx {
    pub(crate) tx: TxRef,
    /// An encoded `TxWithRef` while the entry needs a verifier, and an encoded `VcTx` after that.
    pub(crate) message: Bytes,
    pub(crate) needs_verifier: bool,
    /// The keys that the entry uses. The graph moves them out when it inserts the entry.
    pub(crate) accesses: Vec<Access>,
    /// Whether the entry writes a namespace's policy or the channel config.
    pub(crate) changes_policies: bool,
    /// The approximate memory that the entry uses, in bytes.
    pub(crate) bytes: usize,
    pub(crate) sampled: Option<Box<Sampled>>,
}

impl PendingTx {
    /// Creates the entry for the transaction `tx` from its encoded `TxWithRef`.
    pub(crate) fn new(tx: TxRef, content: VerifierTxView<'_>) -> Self {
        let mut is_system = false;
        let namespaces = content.namespaces().inspect(|ns| is_system |= policies::is_system(ns.id));
        let accesses = accesses(&tx.tx_id, namespaces);
        // The bytes are copied, because a slice would keep the whole incoming batch in memory.
        let mut entry = Self::of(tx, Bytes::copy_from_slice(content.encoded()), accesses);
        entry.needs_verifier = true;
        entry.changes_policies =
            is_system && policies::writes(&entry.namespaces()).next().is_some();
        entry
    }

    /// Creates an entry that is already known to be invalid. The VC stores only its status, so that
    /// its id cannot be used again.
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

    /// Converts the entry's message to a `VcTx`, according to the verifier's `verdict`.
    pub(crate) fn apply_verdict(&mut self, verdict: Status) {
        let message = if verdict == Status::COMMITTED {
            VerifierTxView::again(&self.message).for_vc().into()
        } else {
            self.changes_policies = false;
            rejection(&self.tx, verdict.max(Status::SIGNATURE_INVALID))
        };
        self.bytes = self.bytes + message.len() - self.message.len();
        (self.message, self.needs_verifier) = (message, false);
    }

    /// Decodes the entry's reads and writes.
    pub(crate) fn namespaces(&self) -> Vec<TxNamespace> {
        let for_vc = match self.needs_verifier {
            true => VerifierTxView::again(&self.message).for_vc().into(),
            false => self.message.clone(),
        };
        decode::<VcTx>(for_vc).expect("it was checked on arrival").namespaces
    }
}

/// Encodes a `VcTx` that tells the VC to store `status` for `tx`.
fn rejection(tx: &TxRef, status: Status) -> Bytes {
    let (r#ref, prelim_invalid_tx_status) = (Some(tx.clone()), Some(status.0));
    VcTx { r#ref, namespaces: Vec::new(), prelim_invalid_tx_status }.encode_to_vec().into()
}

/// Entries that the graph released together, in height order. A batch is sent, resent and finished
/// as a unit. Batches that are in flight never depend on each other.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) entries: Vec<PendingTx>,
    /// The graph node of each entry.
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) bytes: usize,
    /// Whether the batch is a run: some of its entries depend on earlier ones in the same batch.
    pub(crate) is_run: bool,
}

/// Tells the graph that a batch's entries have their final statuses.
pub(crate) struct Finished {
    pub(crate) nodes: Vec<NodeId>,
    /// The id and height of the entry at each of `nodes`.
    pub(crate) txs: Vec<TxRef>,
    pub(crate) _in_channel: Spans,
}

/// The final statuses of a batch, on their way to the sidecar.
pub(crate) struct Statuses {
    pub(crate) batch: TxStatusBatch,
    pub(crate) trails: Vec<StagedSpan>,
}
