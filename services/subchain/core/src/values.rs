//! The erasable values that a block adds and deletes.

use std::sync::Arc;

use prost::Message;
use selvage_proto::selvage::v1::{ErasableValue, ValueExtent, Values, raft::Admitted};

use crate::Unsealed;

/// Returns the size of an envelope together with its erasable values, and with the views that its
/// verdict holds. Limits on memory count them all.
pub fn bytes_with_values(admitted: &Admitted) -> usize {
    let steps = admitted.prechecked.iter().flat_map(|it| &it.steps);
    admitted.envelope.len()
        + admitted.values.as_ref().map_or(0, |it| it.encoded_len())
        + steps.flat_map(|step| &step.corrected).map(|view| view.len()).sum::<usize>()
}

/// Returns the record of the block whose first entries are `submitted`, if it needs one.
pub fn record(block: u64, submitted: &[Arc<Unsealed>]) -> Option<Values> {
    let mut record = None;
    for (entry, unsealed) in (0..).zip(submitted) {
        if let Some(own) = &unsealed.admitted.values {
            let record = record.get_or_insert_with(|| Values { block, ..Values::default() });
            record.values.extend(own.values.iter().map(|it| ErasableValue { entry, ..it.clone() }));
            record.deletions.extend_from_slice(&own.deletions);
        }
    }
    record
}

/// Takes the chain's next block into account, whose first entries are `submitted`.
pub(crate) fn note_block(extent: &mut ValueExtent, block: u64, submitted: &[Arc<Unsealed>]) {
    for Admitted { values, half, .. } in submitted.iter().map(|it| &it.admitted) {
        if values.is_some() {
            extent.start = if extent.end == 0 { block } else { extent.start };
            extent.end = block + 1;
        }
        // The source of a cross-chain transaction has journaled the destination's event, whose
        // values no erasure on this chain will name.
        let message = half.as_ref().filter(|it| it.at_source).and_then(|it| it.message.as_ref());
        if values.as_ref().is_some_and(|it| !it.deletions.is_empty())
            || message.is_some_and(|it| !it.erasable.is_empty())
        {
            extent.purge_height = block + 1;
        }
    }
}
