//! From the sidecar's messages to entries that the pipeline can trust.

use prost::Message;
use selvage_ledger::{Height, Status, namespace};
use selvage_proto::{
    MESSAGE_BYTES_MAX, applicationpb::Tx, committerpb::TxRef, servicepb::CoordinatorBatch,
};
use selvage_runtime::trace::Context;

use crate::{batch::Entry, policies, spans::Sampled};

/// What an entry takes in memory beside its encoded bytes.
const ENTRY_OVERHEAD_BYTES: usize = 512;
/// A larger entry might not fit the messages that carry it onwards.
const ENTRY_BYTES_MAX: usize = MESSAGE_BYTES_MAX - (64 << 10);

/// The batch's entries in height order. A batch that cannot be answered is refused whole.
pub(crate) fn entries(batch: CoordinatorBatch) -> tonic::Result<Vec<Entry>> {
    let entry = |tx: Option<TxRef>, content: Tx, failure| {
        let tx = tx.ok_or_else(|| tonic::Status::invalid_argument("an entry has no ref"))?;
        let bytes = ENTRY_OVERHEAD_BYTES + tx.tx_id.len() + content.encoded_len();
        Ok::<_, tonic::Status>(Entry { tx, content, failure, bytes, sampled: None })
    };

    let mut entries = Vec::with_capacity(batch.txs.len() + batch.rejected.len());
    for tx in batch.txs {
        entries.push(entry(tx.r#ref, tx.content.unwrap_or_default(), None)?);
    }
    for rejected in batch.rejected {
        let status = Status(rejected.status);
        if status <= Status::COMMITTED {
            let refusal =
                format!("a rejected entry has the status {status}, which is no rejection");
            return Err(tonic::Status::invalid_argument(refusal));
        }
        entries.push(entry(rejected.r#ref, Tx::default(), Some(status))?);
    }
    let height = |entry: &Entry| Height::from(&entry.tx);
    if !entries.is_sorted_by_key(height) {
        entries.sort_by_key(height);
    }
    for trace in batch.traces {
        let wanted = Height::new(trace.block_num, trace.tx_num);
        if let Ok(found) = entries.binary_search_by_key(&wanted, height) {
            let Entry { tx, sampled, .. } = &mut entries[found];
            *sampled = Context::parse(&trace.traceparent).map(|parent| Sampled::new(parent, tx));
        }
    }
    Ok(entries)
}

/// Rejects what would jam the pipeline for good. A sidecar sends none of it, but other callers may:
/// a verifier refuses every stream once a policy that it cannot use has been committed.
pub(crate) fn screen(entry: &mut Entry) {
    if entry.failure.is_some() {
        return;
    }
    let unusable = policies::writes(&entry.content).find_map(|(ns, key, value)| match ns {
        namespace::CONFIG => selvage_policy::ChannelConfig::load(value.clone())
            .err()
            .map(|_| Status::CONFIG_TX_INVALID),
        _ if !namespace::is_valid_id(key) => Some(Status::NAMESPACE_ID_INVALID),
        _ => selvage_policy::NamespacePolicy::parse(value.clone())
            .err()
            .map(|_| Status::NAMESPACE_POLICY_INVALID),
    });
    if entry.bytes > ENTRY_BYTES_MAX {
        entry.fail(Status::BAD_ENVELOPE_PAYLOAD);
    } else if entry.content.namespaces.is_empty() {
        entry.fail(Status::EMPTY_NAMESPACES);
    } else if let Some(status) = unusable {
        entry.fail(status);
    }
}
