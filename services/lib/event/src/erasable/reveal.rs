//! Puts erasable values back in place of their digests, and marks those that are erased.

use bytes::Bytes;
use selvage_ledger::Hash;

use super::{ErasableValue, SIGNATURE_FIELDS, digest_in, with_digests};
use crate::{
    json::{RawMember, quoted, raw_members, raw_object},
    limits::VIEW_DETAILS_BYTES_MAX,
};

/// The field that gives, for each erased detail, the id of its erasure.
pub(super) const ERASED: &str = "erased";
/// The field that gives the id of the erasure that took the sender's signature.
pub(super) const SIGNATURE_ERASED_BY: &str = "signature_erased_by";

/// Looks up the value behind a digest. A digest whose value is unknown stays where it is.
pub trait Find<E>: FnMut(&Hash) -> Result<Option<ErasableValue>, E> {}

impl<E, F: FnMut(&Hash) -> Result<Option<ErasableValue>, E>> Find<E> for F {}

/// Returns a stored event as readers and rules see it.
pub fn reveal<E>(event: &Bytes, find: &mut impl Find<E>) -> Result<Bytes, E> {
    let Some(text) = with_digests(event) else { return Ok(event.clone()) };
    let (mut members, mut erased, mut signature_erased_by) = (Vec::new(), Vec::new(), None);
    for (name, mut json) in raw_members(text) {
        if name == "details" {
            let mut details = raw_members(&json);
            fill(&mut details, &mut erased, usize::MAX, find)?;
            json = raw_object(&details).into();
        } else if SIGNATURE_FIELDS.contains(&&*name)
            && let Some(value) = find_value(&name, &json, find)?
        {
            if value.erased_by.is_empty() {
                json = shown(&value).into();
            } else if name == "signature" {
                (json, signature_erased_by) = ("null".into(), Some(quoted(&value.erased_by)));
            } else {
                continue;
            }
        }
        members.push((name, json));
    }
    if members.is_empty() {
        return Ok(event.clone());
    }
    members.extend((!erased.is_empty()).then(|| (ERASED.into(), raw_object(&erased).into())));
    members.extend(signature_erased_by.map(|id| (SIGNATURE_ERASED_BY.into(), id.into())));
    Ok(raw_object(&members).into())
}

/// Returns an entity's `details` as readers see them. Like any details, they are `null` if the
/// values take them past the limit of a view.
pub fn reveal_details<E>(details: &str, find: &mut impl Find<E>) -> Result<String, E> {
    if with_digests(details.as_bytes()).is_none() {
        return Ok(details.into());
    }
    let mut members = raw_members(details);
    fill(&mut members, &mut Vec::new(), VIEW_DETAILS_BYTES_MAX, find)?;
    let text = raw_object(&members);
    // A view counts a comma after each detail, and no braces.
    Ok(if text.len() - 1 > VIEW_DETAILS_BYTES_MAX { "null".into() } else { text })
}

/// Replaces the digests among `details`, until the values have over `bytes_max` bytes. Adds the name
/// and the erasure of each erased one to `erased`.
fn fill<E>(
    details: &mut [RawMember],
    erased: &mut Vec<RawMember<'static>>,
    bytes_max: usize,
    find: &mut impl Find<E>,
) -> Result<(), E> {
    let mut bytes = 0;
    for (name, json) in details {
        if bytes <= bytes_max
            && let Some(value) = find_value(name, json, find)?
        {
            *json = shown(&value).into();
            bytes += json.len();
            if !value.erased_by.is_empty() {
                erased.push((value.name.into(), quoted(&value.erased_by).into()));
            }
        }
    }
    Ok(())
}

/// Returns the value that `json` stands for, if it is the placeholder of a known value of `name`.
pub(crate) fn find_value<E>(
    name: &str,
    json: &str,
    find: &mut impl Find<E>,
) -> Result<Option<ErasableValue>, E> {
    let Some(digest) = digest_in(json) else { return Ok(None) };
    Ok(find(&digest)?.filter(|value| value.name == name))
}

/// Returns the JSON that readers see for `value`.
pub(crate) fn shown(value: &ErasableValue) -> String {
    match &*value.erased_by {
        "" => String::from_utf8_lossy(&value.json).into(),
        id => format!(r#"{{"erased_by":{}}}"#, quoted(id)),
    }
}
