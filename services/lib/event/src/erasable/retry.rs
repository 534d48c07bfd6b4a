//! Recognises the retry of an event that has erasable values.
//!
//! Such an event's fingerprint leaves those values out, because it stays in the block and would
//! confirm a guess. So the events themselves are compared, as far as they are not erased.

use std::{collections::HashSet, convert::Infallible};

use selvage_ledger::Hash;
use sha2::{Digest, Sha256};

use super::{ErasableValue, FIELD, Find, SIGNATURE_FIELDS, reveal, slots};
use crate::{
    Event, Problem, Scheme,
    admission::fingerprint,
    cross,
    event::parse_stored,
    fields::Fields,
    json::{Json, Style},
    limits::STORED_DEPTH_MAX,
};

/// The fields that may differ in a retry, beside those of the signature.
const UNCOMPARED: [&str; 7] = [
    "event_id",
    "submitted_by",
    "organisation",
    FIELD,
    Scheme::FIELD,
    cross::FIELD,
    Event::GROUP_FIELD,
];

/// Returns whether `new` repeats `earlier` in everything that is not erased. It does not matter
/// which values each of them has made erasable. `find` looks up the values of `earlier`.
///
/// The values of `new` come only from `find_new`, which must know just those that were sent with it.
/// Otherwise a sender could put another party's digest in a retry, to test a guess at its value.
pub fn is_retry<E>(
    earlier: &Event,
    new: &Event,
    find: &mut impl Find<E>,
    find_new: &mut impl Find<E>,
) -> Result<bool, E> {
    let mut erased = Vec::new();
    for slot in slots(&earlier.json).into_iter().filter(|slot| !slot.is_signature) {
        if find(&slot.digest)?.is_none_or(|value| !value.erased_by.is_empty()) {
            erased.push(slot.name);
        }
    }
    let blanks = erased.iter().map(String::as_str).collect();
    let ours = comparable(earlier, &reveal(&earlier.json, find)?, &blanks).ok();
    let theirs = comparable(new, &reveal(&new.json, find_new)?, &blanks).ok();
    Ok(ours.is_some() && ours == theirs && earlier.route() == new.route())
}

/// Returns whether `new` has each detail among the `earlier` values that is not erased. With equal
/// fingerprints, this shows a retry when the earlier event itself is not at hand.
pub fn has_values<'a>(
    new: &[ErasableValue],
    earlier: impl IntoIterator<Item = &'a ErasableValue>,
) -> bool {
    let canonical = |value: &ErasableValue| {
        let json = parse(value)?;
        (!value.is_signature).then(|| (value.name.clone(), json.to_vec(Style::Canonical)))
    };
    let new: HashSet<_> = new.iter().filter_map(canonical).collect();
    earlier.into_iter().filter_map(canonical).all(|value| new.contains(&value))
}

/// Returns whether `new`, which has the `values`, repeats an event of which only the `earlier` values
/// and a test of its fingerprint are at hand. The two may differ in which values are erasable.
pub fn repeats(
    new: &Event,
    values: &[ErasableValue],
    earlier: &[ErasableValue],
    has_fingerprint: impl Fn(&Hash) -> bool,
) -> bool {
    let find = |digest: &Hash| values.iter().find(|it| it.digest == digest[..]).cloned();
    let Ok(json) = reveal(&new.json, &mut |digest: &Hash| Ok::<_, Infallible>(find(digest)));
    let earlier = Vec::from_iter(earlier.iter().filter(|it| !it.is_signature));
    let blanks = earlier.iter().map(|it| &*it.name).collect();
    let (Ok(event), Ok(text)) = (parse_stored(&json), comparable(new, &json, &blanks)) else {
        return false;
    };
    if earlier.is_empty() {
        let Ok(Json::Object(mut sent)) = parse_stored(&text) else { return false };
        sent.retain(|(name, _)| name != "event");
        return has_fingerprint(&fingerprint(&Fields(sent)));
    }
    let has = |value: &&ErasableValue| {
        let (theirs, ours) =
            (event.get("details").and_then(|it| it.get(&value.name)), parse(value));
        !value.erased_by.is_empty()
            || theirs
                .zip(ours)
                .is_some_and(|(a, b)| a.to_vec(Style::Canonical) == b.to_vec(Style::Canonical))
    };
    has_fingerprint(&Sha256::digest(text).into()) && earlier.iter().all(has)
}

fn parse(value: &ErasableValue) -> Option<Json<'_>> {
    Json::parse(str::from_utf8(&value.json).ok()?, STORED_DEPTH_MAX).ok()
}

/// Returns the canonical text of what the sender of `event` chose, without the details `blanks`.
/// `json` is the event with its values.
pub(super) fn comparable(
    event: &Event,
    json: &[u8],
    blanks: &HashSet<&str>,
) -> Result<Vec<u8>, Problem> {
    let mut json = parse_stored(json)?;
    if let Json::Object(members) = &mut json {
        members.retain(|(name, _)| match &**name {
            "timestamp" => event.signed_at.is_some(),
            reveal::ERASED | reveal::SIGNATURE_ERASED_BY => false,
            name => !UNCOMPARED.contains(&name) && !SIGNATURE_FIELDS.contains(&name),
        });
        if let Some((_, Json::Object(details))) = members.iter_mut().find(|it| it.0 == "details") {
            details.retain(|(name, _)| !blanks.contains(&**name));
        }
    }
    Ok(json.to_vec(Style::Canonical))
}
