//! Recognises the retry of an event that has erasable values.
//!
//! Such an event's fingerprint leaves those values out, because it stays in the block and would
//! confirm a guess. So the events themselves are compared, as far as they are not erased.

use std::collections::HashSet;

use super::{ErasableValue, FIELD, Find, SIGNATURE_FIELDS, reveal, slots};
use crate::{
    Event, Problem, Scheme, cross,
    event::parse_stored,
    json::{Json, Style},
    limits::DEPTH_MAX,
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
/// which values each of them has made erasable. `find` must know the values of both.
pub fn is_retry<E>(earlier: &Event, new: &Event, find: &mut impl Find<E>) -> Result<bool, E> {
    let mut erased = Vec::new();
    for slot in slots(&earlier.json).into_iter().filter(|slot| !slot.is_signature) {
        if find(&slot.digest)?.is_none_or(|value| !value.erased_by.is_empty()) {
            erased.push(slot.name);
        }
    }
    let blanks = erased.iter().map(String::as_str).collect();
    let mut text = |event: &Event| Ok(comparable(event, &reveal(&event.json, find)?, &blanks).ok());
    let (ours, theirs) = (text(earlier)?, text(new)?);
    Ok(ours.is_some() && ours == theirs && earlier.route() == new.route())
}

/// Returns whether `new` has each detail among the `earlier` values that is not erased. With equal
/// fingerprints, this shows a retry when the earlier event itself is not at hand.
pub fn has_values<'a>(
    new: &[ErasableValue],
    earlier: impl IntoIterator<Item = &'a ErasableValue>,
) -> bool {
    let canonical = |value: &ErasableValue| {
        let json = Json::parse(str::from_utf8(&value.json).ok()?, DEPTH_MAX + 2).ok()?;
        (!value.is_signature).then(|| (value.name.clone(), json.to_vec(Style::Canonical)))
    };
    let new: HashSet<_> = new.iter().filter_map(canonical).collect();
    earlier.into_iter().filter_map(canonical).all(|value| new.contains(&value))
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
