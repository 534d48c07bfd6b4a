//! Validates the sidecar's batches, and converts them to the pipeline's entries.

use selvage_ledger::{BlockNumber, Height, Status, namespace, view::VerifierTxView};
use selvage_proto::{
    MESSAGE_BYTES_MAX, applicationpb::TxNamespace, packed::servicepb::CoordinatorBatch,
};
use selvage_telemetry::trace::Context;

use crate::{batch::PendingTx, policies, sampled::Sampled};

/// The largest transaction that is accepted. A larger one might not fit in a message to a verifier
/// or a VC.
const TX_BYTES_MAX: usize = MESSAGE_BYTES_MAX - (64 << 10);

/// Returns the batch's entries in height order. The whole batch is refused if any entry is too
/// malformed to be given a status.
pub(crate) fn entries(batch: CoordinatorBatch) -> tonic::Result<Vec<PendingTx>> {
    let mut entries = Vec::with_capacity(batch.txs.len() + batch.rejected.len());
    for encoded in &batch.txs {
        entries.push(transaction(encoded)?);
    }
    for rejected in batch.rejected {
        let status = Status(rejected.status);
        if status <= Status::COMMITTED {
            let refusal =
                format!("a rejected entry has the status {status}, which is not a rejection");
            return Err(tonic::Status::invalid_argument(refusal));
        }
        entries.push(PendingTx::rejected(required(rejected.r#ref)?, status));
    }
    let height = |entry: &PendingTx| Height::from(&entry.tx);
    if !entries.is_sorted_by_key(height) {
        entries.sort_by_key(height);
    }
    for trace in batch.traces {
        let wanted = Height::new(BlockNumber(trace.block_num), trace.tx_num);
        if let Ok(found) = entries.binary_search_by_key(&wanted, height) {
            let PendingTx { tx, sampled, .. } = &mut entries[found];
            *sampled = Context::parse(&trace.traceparent).map(|parent| Sampled::new(parent, tx));
        }
    }
    Ok(entries)
}

fn transaction(encoded: &[u8]) -> tonic::Result<PendingTx> {
    let refusal =
        |cause| tonic::Status::invalid_argument(format!("a transaction is malformed: {cause}"));
    let content = VerifierTxView::new(encoded).map_err(refusal)?;
    let tx = required(content.tx().map_err(refusal)?)?;
    Ok(if encoded.len() > TX_BYTES_MAX {
        PendingTx::rejected(tx, Status::BAD_ENVELOPE_PAYLOAD)
    } else if content.namespaces().next().is_none() {
        PendingTx::rejected(tx, Status::EMPTY_NAMESPACES)
    } else {
        PendingTx::new(tx, content)
    })
}

fn required<T>(tx: Option<T>) -> tonic::Result<T> {
    tx.ok_or_else(|| tonic::Status::invalid_argument("an entry has no ref"))
}

/// Rejects each entry that writes an unusable policy or config. A sidecar never sends one, but
/// another caller might, and once one is committed the verifiers refuse every stream.
///
/// This can take seconds if there are thousands of policies to parse.
pub(crate) fn reject_invalid_policies(entries: &mut [PendingTx]) {
    for entry in entries.iter_mut().filter(|entry| entry.changes_policies) {
        if let Some(status) = fault(&entry.namespaces()) {
            let sampled = entry.sampled.take();
            *entry = PendingTx { sampled, ..PendingTx::rejected(entry.tx.clone(), status) };
        }
    }
}

/// Returns the status for the first unusable policy or config that `namespaces` write, if there is
/// one.
fn fault(namespaces: &[TxNamespace]) -> Option<Status> {
    policies::writes(namespaces).find_map(|(ns, key, value)| match ns {
        namespace::CONFIG => selvage_policy::ChannelConfig::load(value.clone())
            .err()
            .map(|_| Status::CONFIG_TX_INVALID),
        _ if !namespace::is_valid_id(key) => Some(Status::NAMESPACE_ID_INVALID),
        _ => selvage_policy::NamespacePolicy::parse(value.clone())
            .err()
            .map(|_| Status::NAMESPACE_POLICY_INVALID),
    })
}
