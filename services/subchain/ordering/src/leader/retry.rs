//! Recognises the retry of an envelope when erasable values are involved, which a fingerprint leaves
//! out. It performs blocking I/O.

use std::collections::HashMap;

use selvage_core::rejection::Summary;
use selvage_event::{Content, erasable, json::Json, limits::STORED_DEPTH_MAX};
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{ErasableValue, raft::Admitted};

use crate::{
    Error, Revealer, chain_store::outline::PrunedEntry, ledger::ReplicaLedger, values::Guesses,
};

/// Returns whether `new`, which holds `content`, repeats the `earlier` envelope of its id. `pending`
/// is that envelope if it is in the batch that is being checked.
pub(crate) fn is_retry(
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
    let at_hand = by_digest(
        pending.and_then(|it| it.values.as_ref()).or(unsealed.as_ref()).map(|it| &it.values[..]),
    );
    let sent = by_digest(new.values.as_ref().map(|it| &it.values[..]));
    let mut find_new = |digest: &Hash| Ok(sent.get(&digest[..]).map(|&value| value.clone()));
    let guesses = guesses(ledger, new, content);
    let mut stored = Revealer::guessing(&ledger.chain_store.values, &guesses);
    let mut find = |digest: &Hash| match at_hand.get(&digest[..]) {
        Some(&value) => Ok(Some(value.clone())),
        None => stored.find(digest),
    };
    let by_id: HashMap<_, _> = theirs.iter().map(|event| (&event.id, event)).collect();
    for event in ours {
        match by_id.get(&event.id) {
            Some(again) if erasable::is_retry(event, again, &mut find, &mut find_new)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// Does what [`is_retry`] does, if the earlier envelope's block has been pruned.
pub(super) fn repeats_pruned(
    ledger: &ReplicaLedger,
    earlier: &PrunedEntry,
    (new, content): (&Admitted, &Content),
    has_same_fingerprint: bool,
) -> Result<bool, Error> {
    let record = ledger.chain_store.values.record(earlier.at.block.0)?;
    let mut stored = guesses(ledger, new, content).fill(record);
    stored.retain(|value| value.entry == earlier.at.index);
    let sent = new.values.as_ref().map_or(&[][..], |it| &it.values);
    Ok(match content.single() {
        _ if stored.is_empty() && sent.is_empty() => has_same_fingerprint,
        Some(event) if new.half.is_none() => {
            erasable::repeats(event, sent, &stored, |it| earlier.has_fingerprint(it))
        }
        _ => has_same_fingerprint && (sent.is_empty() || erasable::has_values(sent, &stored)),
    })
}

/// Returns the details that were sent with `new`, erasable or not. Pruned values are compared with
/// those by their outlines, because admission never reads the archive.
fn guesses(ledger: &ReplicaLedger, new: &Admitted, content: &Content) -> Guesses {
    fn parse(json: &[u8]) -> Option<Json<'_>> {
        Json::parse(str::from_utf8(json).ok()?, STORED_DEPTH_MAX).ok()
    }
    let mut guesses = Guesses::default();
    if ledger.setup.archive.is_none() || ledger.chain_store.values.blocks().is_empty() {
        return guesses;
    }
    for value in new.values.iter().flat_map(|it| &it.values).filter(|it| !it.is_signature) {
        parse(&value.json).iter().for_each(|json| guesses.add(&value.name, json));
    }
    for event in content.events().iter().filter_map(|event| parse(&event.json)) {
        if let Some(Json::Object(details)) = event.get("details") {
            details.iter().for_each(|(name, json)| guesses.add(name, json));
        }
    }
    guesses
}

/// Returns `values` by their digests.
pub(super) fn by_digest(values: Option<&[ErasableValue]>) -> HashMap<&[u8], &ErasableValue> {
    values.into_iter().flatten().map(|value| (&value.digest[..], value)).collect()
}
