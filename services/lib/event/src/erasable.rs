//! Erasable values: details for which a block holds only a salted digest, as in RFC 9901.
//!
//! [`Event::conceal`](crate::Event::conceal) replaces each such value by `{"_sd":"<digest>"}`, and
//! lists the names in the event's field `erasable`. The chain keeps the values apart from its blocks,
//! and [`reveal`] puts them back for readers and rules.
//!
//! A sender's signature or a proof would confirm a guess at a value that it covers. So they are
//! concealed too, and are erased together with the first of their event's values.

mod conceal;
mod disclosure;
mod erasure;
mod retry;
mod reveal;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use selvage_ledger::Hash;
pub use selvage_proto::selvage::v1::ErasableValue;
use sha2::{Digest, Sha256};

pub(crate) use self::reveal::{find_value, shown};
pub use self::{
    disclosure::{disclosure, is_intact, read_disclosure},
    erasure::{ERASURE_ID_PREFIX, ErasedFields, Erasure},
    retry::{has_values, is_retry, repeats},
    reveal::{Find, reveal, reveal_details},
};
use crate::{
    json::{Json, raw_members},
    jws::SIGNED_TEXT,
};

/// The field that lists an event's erasable details.
pub const FIELD: &str = "erasable";
/// In a list of erasable details, this stands for all of them.
pub const ALL: &str = "*";
/// The detail that holds a zero-knowledge proof.
pub const PROOF: &str = "zk_proof";
/// The fields that hold a sender's signature, or a copy of what it covers.
const SIGNATURE_FIELDS: [&str; 3] = ["signature", "signature_content", SIGNED_TEXT];
const DIGEST_KEY: &str = "_sd";
/// How a placeholder starts in stored JSON, which has no spaces.
const PLACEHOLDER_START: &str = r#"{"_sd":""#;

/// A place in a stored event that holds a digest instead of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The name of the detail or of the field.
    pub name: String,
    /// Whether it is one of the fields of the sender's signature, and not a detail.
    pub is_signature: bool,
    /// The digest of the value's disclosure.
    pub digest: Hash,
}

/// Lists the places of a stored event that hold a digest.
pub fn slots(event: &[u8]) -> Vec<Slot> {
    let Some(text) = with_digests(event) else { return Vec::new() };
    let (members, mut slots) = (raw_members(text), Vec::new());
    if members.iter().all(|(name, _)| name != FIELD) {
        return slots;
    }
    let slot = |name: &str, value: &str, is_signature| {
        Some(Slot { name: name.into(), is_signature, digest: digest_in(value)? })
    };
    for (name, value) in &members {
        if name == "details" {
            slots.extend(raw_members(value).iter().filter_map(|it| slot(&it.0, &it.1, false)));
        } else if SIGNATURE_FIELDS.contains(&&**name) {
            slots.extend(slot(name, value, true));
        }
    }
    slots
}

/// Returns the short form in which a dry run lists the name of an erasable detail.
pub fn name_hash(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..8])
}

/// Returns false if the stored `json` has no digest anywhere. It parses nothing.
pub fn has_digests(json: &[u8]) -> bool {
    with_digests(json).is_some()
}

/// Does what [`has_digests`] does, for a whole entry of a block.
pub fn may_hold_digests(entry: &[u8]) -> bool {
    entry.windows(PLACEHOLDER_START.len()).any(|it| it == PLACEHOLDER_START.as_bytes())
}

fn with_digests(json: &[u8]) -> Option<&str> {
    str::from_utf8(json).ok().filter(|text| text.contains(PLACEHOLDER_START))
}

/// Returns the digest that `value` stands for, if it is a placeholder.
pub fn digest_of(value: &Json) -> Option<Hash> {
    match value {
        Json::Object(members) if members.len() == 1 => decode(value.get(DIGEST_KEY)?.as_str()?),
        _ => None,
    }
}

/// Returns whether `value` has the form of the mark that readers see for an erased value.
pub fn is_mark(value: &Json) -> bool {
    let id = value.get("erased_by").and_then(Json::as_str);
    matches!(value, Json::Object(members) if members.len() == 1)
        && id.is_some_and(|id| id.starts_with(ERASURE_ID_PREFIX))
}

/// Does what [`digest_of`] does, for the stored text of a value.
pub(crate) fn digest_in(value: &str) -> Option<Hash> {
    decode(value.strip_prefix(PLACEHOLDER_START)?.strip_suffix("\"}")?)
}

fn decode(digest: &str) -> Option<Hash> {
    let mut hash = Hash::default();
    (BASE64.decode_slice(digest, &mut hash).ok()? == hash.len()).then_some(hash)
}

fn placeholder(digest: &[u8]) -> String {
    format!("{PLACEHOLDER_START}{}\"}}", BASE64.encode(digest))
}

/// Deletes the salt and the content of `value`, unless an earlier erasure has done so.
pub fn erase(value: &mut ErasableValue, erasure_id: &str) {
    if value.erased_by.is_empty() {
        (value.salt, value.json) = Default::default();
        value.erased_by = erasure_id.into();
    }
}
