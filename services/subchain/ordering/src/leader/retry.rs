//! Recognises the retry of an envelope when erasable values are involved, which a fingerprint leaves
//! out. It performs blocking I/O.

use std::collections::HashMap;

use selvage_core::rejection::Summary;
use selvage_event::{Content, erasable};
use selvage_ledger::{Hash, Height};
use selvage_proto::selvage::v1::raft::Admitted;

use crate::{Error, Revealer, ledger::ReplicaLedger};

/// Returns whether `new`, which holds `content`, repeats the `earlier` envelope of its id. `pending`
/// is that envelope if it is in the batch that is being checked.
pub(super) fn is_retry(
    ledger: &ReplicaLedger,
    (earlier, pending): (&Summary, Option<&Admitted>),
    (new, content): (&Admitted, &Content),
    has_same_fingerprint: bool,
) -> Result<bool, Error> {
    let Summary::Whole(_, earlier) = earlier else { return Ok(has_same_fingerprint) };
    let (ours, theirs) = (earlier.events(), content.events());
    let has_values = new.values.is_some() || ours.iter().any(|it| erasable::has_digests(&it.json));
    // The fingerprint of a cross-chain event also covers the other chain's event. At the destination
    // it is all that a tombstone has in common with the event.
    let is_decided = new.half.as_ref().is_some_and(|it| !it.at_source || !has_same_fingerprint);
    if !has_values || is_decided {
        return Ok(has_same_fingerprint);
    } else if ours.is_empty() || ours.len() != theirs.len() {
        return Ok(false);
    }
    // Values are stored before their envelope leaves the backlog, so the backlog is read first.
    let unsealed = ledger.state().unsealed(&ours[0].id).and_then(|it| it.admitted.values.clone());
    let at_hand =
        [&new.values, &unsealed].into_iter().chain(pending.map(|it| &it.values)).flatten();
    let at_hand: HashMap<_, _> =
        at_hand.flat_map(|it| &it.values).map(|it| (&it.digest[..], it)).collect();
    let mut stored = Revealer::new(&ledger.chain_store.values);
    let mut find = |digest: &Hash| match at_hand.get(&digest[..]) {
        Some(&value) => Ok(Some(value.clone())),
        None => stored.find(digest),
    };
    let by_id: HashMap<_, _> = theirs.iter().map(|event| (&event.id, event)).collect();
    for event in ours {
        match by_id.get(&event.id) {
            Some(again) if erasable::is_retry(event, again, &mut find)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// Returns whether `new` has the values of the pruned entry at `at`, whose fingerprint it has.
pub(super) fn repeats_values(
    ledger: &ReplicaLedger,
    at: Height,
    new: &Admitted,
) -> Result<bool, Error> {
    let Some(new) = &new.values else { return Ok(true) };
    let stored = ledger.chain_store.values.record(at.block.0)?.values;
    Ok(erasable::has_values(&new.values, stored.iter().filter(|it| it.entry == at.index)))
}
