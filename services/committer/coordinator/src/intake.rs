//! From the sidecar's messages to entries that the pipeline can trust.

use selvage_ledger::{BlockNumber, Height, Status, namespace, view::ForVerifier};
use selvage_proto::{
    MESSAGE_BYTES_MAX, applicationpb::TxNamespace, packed::servicepb::CoordinatorBatch,
};
use selvage_telemetry::trace::Context;

use crate::{batch::PendingTx, policies, spans::Sampled};

/// A larger transaction might not fit the messages that carry it onwards.
const TX_BYTES_MAX: usize = MESSAGE_BYTES_MAX - (64 << 10);

/// The batch's entries in height order. A batch that cannot be answered is refused whole.
pub(crate) fn entries(batch: CoordinatorBatch) -> tonic::Result<Vec<PendingTx>> {
    let mut entries = Vec::with_capacity(batch.txs.len() + batch.rejected.len());
    for encoded in &batch.txs {
        entries.push(transaction(encoded)?);
    }
    for rejected in batch.rejected {
        let status = Status(rejected.status);
        if status <= Status::COMMITTED {
            let refusal =
                format!("a rejected entry has the status {status}, which is no rejection");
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
        |cause| tonic::Status::invalid_argument(format!("a transaction is broken: {cause}"));
    let content = ForVerifier::new(encoded).map_err(refusal)?;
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

/// Rejects unusable policies. A sidecar sends none, but other callers may, and a verifier refuses
/// every stream once one has been committed. Parsing thousands of them can take seconds.
pub(crate) fn screen(entries: &mut [PendingTx]) {
    for entry in entries.iter_mut().filter(|entry| entry.changes_policies) {
        if let Some(status) = fault(&entry.namespaces()) {
            let sampled = entry.sampled.take();
            *entry = PendingTx { sampled, ..PendingTx::rejected(entry.tx.clone(), status) };
        }
    }
}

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
