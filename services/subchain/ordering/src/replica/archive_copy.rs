//! The leader's part of an archive round, which adds what is new to the archive. Every function
//! performs blocking I/O.

use selvage_archive::{Contents, Kind, ValueObjects, Writer};
use selvage_core::Head;
use selvage_proto::selvage::v1::raft::Snapshot;

use crate::{Error, backup::ValueWriter, ledger::ReplicaLedger};

/// How many packs the records of one segment fill.
const PACKS_PER_SEGMENT: u64 = 8;

/// Adds the values and the records up to `state` to the archive, and then `state` itself.
pub(super) fn copy(
    ledger: &ReplicaLedger,
    contents: Contents,
    objects: ValueObjects,
    state: Snapshot,
) -> Result<Contents, Error> {
    let (setup, extent) = (&ledger.setup, state.extent.unwrap_or_default());
    let pack_bytes = (setup.config.archive.segment_bytes.0 / PACKS_PER_SEGMENT) as usize;
    let genesis = Head::of(setup.identity.genesis());
    let mut writer = Writer::new(contents, &genesis.hash, pack_bytes)?;
    copy_values(ledger, objects, writer.count(Kind::Blocks), &state, pack_bytes)?;
    for (kind, end) in [(Kind::Rejections, extent.rejections), (Kind::Blocks, extent.blocks)] {
        for number in writer.count(kind)..end {
            stop_if_halted(ledger)?;
            writer.push(kind, ledger.chain_store.record(kind, number)?.ok_or(Error::Cancelled)?)?;
        }
    }
    Ok(writer.commit(state)?)
}

/// Brings the erasable values of an archive that has `blocks` blocks up to `state`.
fn copy_values(
    ledger: &ReplicaLedger,
    objects: ValueObjects,
    blocks: u64,
    state: &Snapshot,
    pack_bytes: usize,
) -> Result<(), Error> {
    let store = &ledger.chain_store.values;
    let mut writer =
        ValueWriter::for_archive(objects, blocks, state, pack_bytes, store.pruned_end(), |gap| {
            store.has_pruned(gap)
        })?;
    while let Some(wanted) = writer.wanted() {
        let batch = store.whole_batch(wanted)?;
        stop_if_halted(ledger)?;
        writer.add(batch)?;
    }
    let unerased = store.unerased.lock().clone();
    // A gap closes when somebody puts a lost object back, and that object may have missed erasures.
    for block in writer.closed_gaps().into_iter().flatten().chain(unerased.iter().copied()) {
        stop_if_halted(ledger)?;
        writer.erase_again(&store.record(block)?);
    }
    writer.finish()?;
    store.unerased.lock().retain(|block| !unerased.contains(block));
    Ok(())
}

fn stop_if_halted(ledger: &ReplicaLedger) -> Result<(), Error> {
    if ledger.halt.token.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
}
