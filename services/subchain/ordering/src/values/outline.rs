//! Outlines, which are what a replica keeps of the values that only the archive has. It performs no
//! I/O.
//!
//! An outline has short hashes of its value, by which searches and retries are answered without the
//! archive. They would confirm a guess, so an erasure deletes the outline as it would the value.

use std::{borrow::Cow, collections::HashMap};

use bytes::Bytes;
use selvage_event::{
    condition::{Condition, Operator, text_of},
    decimal::Decimal,
    json::{Json, Style},
    limits::DEPTH_MAX,
};
use selvage_proto::selvage::v1::{ErasableValue, ValueOutlines, Values};
use sha2::{Digest, Sha256};

use super::record::digest_key;

/// A value with more terms has only one, which every search for its name looks up.
const TERMS_MAX: usize = 64;
/// Stands in for a pruned value that no guess matches. No sender can write it.
const NO_GUESS: &[u8] = br#"{"erased_by":"SYSTEM:erasure:"}"#;

/// The outline of a value that is not erased.
pub(super) struct Outline<'a> {
    /// The start of the value's digest.
    pub(super) key: u64,
    pub(super) name: &'a str,
    pub(super) is_signature: bool,
    pub(super) entry: u32,
    /// A hash of the value's canonical text.
    check: u32,
    /// A hash of each path and text by which a search for an exact value finds it.
    pub(super) terms: Cow<'a, [u32]>,
}

impl<'a> Outline<'a> {
    pub(super) fn of(value: &'a ErasableValue) -> Self {
        let json = parse(value);
        Self {
            key: digest_key(&value.digest),
            name: &value.name,
            is_signature: value.is_signature,
            entry: value.entry,
            check: json.as_ref().map_or(0, |json| check(&value.name, json)),
            terms: json.map(|json| terms(&value.name, &json)).unwrap_or_default().into(),
        }
    }

    /// Returns the value without its salt and its text.
    pub(super) fn blank(&self, digest: Bytes) -> ErasableValue {
        let (name, is_signature, entry) = (self.name.into(), self.is_signature, self.entry);
        ErasableValue { digest, name, is_signature, entry, ..ErasableValue::default() }
    }
}

/// Returns the hashes in the outline of `value`, as files hold them.
#[cfg(test)]
pub(crate) fn hashes(value: &ErasableValue) -> Vec<[u8; 4]> {
    let Outline { check, terms, .. } = Outline::of(value);
    terms.iter().chain([&check]).map(|hash| hash.to_le_bytes()).collect()
}

/// Returns the text of a detail, unless it is erased.
pub(super) fn parse(value: &ErasableValue) -> Option<Json<'_>> {
    let text = str::from_utf8(&value.json).ok().filter(|it| !it.is_empty() && !value.is_signature);
    Json::parse(text?, DEPTH_MAX).ok()
}

/// Iterates over the outlines in `record`.
pub(super) fn outlines(record: &Values) -> impl Iterator<Item = Outline<'_>> {
    record.outlines.iter().flat_map(|all| {
        let mut terms = &all.terms[..];
        (0..all.keys.len()).map_while(move |at| {
            let kind = *all.kinds.get(at)?;
            Some(Outline {
                key: all.keys[at],
                name: all.names.get(kind as usize / 2)?,
                is_signature: kind % 2 == 1,
                entry: *all.entries.get(at)?,
                check: *all.checks.get(at)?,
                terms: terms.split_off(..*all.term_counts.get(at)? as usize)?.into(),
            })
        })
    })
}

/// Returns the stored form of `outlines`, if there are any.
pub(super) fn pack<'a>(outlines: impl IntoIterator<Item = Outline<'a>>) -> Option<ValueOutlines> {
    let (mut all, mut places) = (ValueOutlines::default(), HashMap::new());
    for Outline { key, name, is_signature, entry, check, terms } in outlines {
        let place = *places.entry(name).or_insert_with(|| {
            all.names.push(name.into());
            all.names.len() as u32 - 1
        });
        all.keys.push(key);
        all.kinds.push(2 * place + u32::from(is_signature));
        all.entries.push(entry);
        all.checks.push(check);
        all.term_counts.push(terms.len() as u32);
        all.terms.extend_from_slice(&terms);
    }
    (!all.keys.is_empty()).then_some(all)
}

/// Iterates over the outlines that `record` has, and those of the values that it still holds.
pub(super) fn outline_all(record: &Values) -> impl Iterator<Item = Outline<'_>> {
    let whole = record.values.iter().filter(|value| value.erased_by.is_empty());
    outlines(record).chain(whole.map(Outline::of))
}

/// Replaces the values of `record` by their outlines. Returns whether that changed it.
pub(super) fn prune(record: &mut Values) -> bool {
    let is_whole = |value: &ErasableValue| value.erased_by.is_empty();
    let is_changed = record.values.iter().any(is_whole);
    if is_changed {
        record.outlines = pack(outline_all(record));
        record.values.retain(|value| !is_whole(value));
    }
    is_changed
}

/// The details of a retry, by which the pruned values that they repeat are recognised.
#[derive(Default)]
pub(crate) struct Guesses(HashMap<u32, Bytes>);

impl Guesses {
    pub(crate) fn add(&mut self, name: &str, value: &Json) {
        self.0.insert(check(name, value), value.to_vec(Style::Canonical).into());
    }

    /// Returns the values of `record`. A pruned one has only the start of its digest, and the text
    /// of the guess that it matches, or else a text that differs from all of them.
    pub(crate) fn fill(&self, record: Values) -> Vec<ErasableValue> {
        let guess = |outline: Outline| ErasableValue {
            json: self.0.get(&outline.check).cloned().unwrap_or(NO_GUESS.into()),
            ..outline.blank(Bytes::copy_from_slice(&outline.key.to_le_bytes()))
        };
        let guessed = Vec::from_iter(outlines(&record).map(guess));
        record.values.into_iter().chain(guessed).collect()
    }
}

/// Returns terms of which a value must have one to meet `condition`, if that asks for an exact value.
pub(super) fn wanted_terms(condition: &Condition) -> Option<Vec<u32>> {
    let path = condition.path.iter().fold(Sha256::new(), |path, key| extended(path, key));
    let exact = condition.operands.iter().map(|operand| term(&path, &operand.text));
    let all = exact.chain([overflow_term(&condition.path[0])]);
    (condition.operator == Operator::Equal).then(|| all.collect())
}

fn terms(name: &str, value: &Json) -> Vec<u32> {
    let (mut pending, mut terms) = (vec![(extended(Sha256::new(), name), value)], Vec::new());
    while let Some((path, value)) = pending.pop() {
        match value {
            Json::Array(items) => pending.extend(items.iter().map(|item| (path.clone(), item))),
            Json::Object(members) => {
                pending.extend(members.iter().map(|(key, it)| (extended(path.clone(), key), it)));
            }
            _ => terms.extend(text_of(value).map(|text| term(&path, text))),
        }
    }
    terms.sort_unstable();
    terms.dedup();
    if terms.len() > TERMS_MAX { vec![overflow_term(name)] } else { terms }
}

/// All spellings of a number share one term, also with the strings that spell it.
fn term(path: &Sha256, text: &str) -> u32 {
    let number = Decimal::parse(text).map(|number| number.to_string());
    short(extended(path.clone(), number.as_deref().unwrap_or(text)))
}

fn overflow_term(name: &str) -> u32 {
    short(extended(Sha256::new(), name))
}

fn check(name: &str, value: &Json) -> u32 {
    short(extended(Sha256::new(), name).chain_update(value.to_vec(Style::Canonical)))
}

fn extended(hash: Sha256, text: &str) -> Sha256 {
    hash.chain_update((text.len() as u32).to_le_bytes()).chain_update(text)
}

fn short(hash: Sha256) -> u32 {
    digest_key(&hash.finalize()) as u32
}
