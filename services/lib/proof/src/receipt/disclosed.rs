//! Checks the disclosures of a receipt, and puts their values in its event.

use std::{collections::HashMap, convert::Infallible};

use bytes::Bytes;
use selvage_event::{
    Event,
    erasable::{self, Slot},
};
use selvage_ledger::Hash;

/// An event with the values that a receipt discloses.
pub(crate) struct Disclosed {
    pub(crate) event: Event,
    /// The disclosures that belong to the event, each once.
    pub(crate) used: Vec<String>,
    /// The places that still hold a digest.
    pub(crate) hidden: Vec<Slot>,
}

/// The well-formed ones of some disclosures, by digest.
pub(crate) struct Disclosures<'a>(HashMap<Bytes, (&'a String, erasable::ErasableValue)>);

impl<'a> Disclosures<'a> {
    pub(crate) fn new(all: &'a [String]) -> Self {
        let read = |text: &'a String| {
            erasable::read_disclosure(text).map(|value| (value.digest.clone(), (text, value)))
        };
        Self(all.iter().filter_map(read).collect())
    }

    /// Applies those of the disclosures that belong to the `stored` event.
    pub(crate) fn apply(&self, stored: &Event) -> Disclosed {
        let (mut used, mut hidden) = (Vec::new(), Vec::new());
        for slot in erasable::slots(&stored.json) {
            match self.0.get(&slot.digest[..]).filter(|(_, value)| value.name == slot.name) {
                Some((text, _)) => used.push(String::clone(text)),
                None => hidden.push(slot),
            }
        }
        let mut find =
            |digest: &Hash| Ok::<_, Infallible>(self.0.get(&digest[..]).map(|it| it.1.clone()));
        let Ok(json) = match used.is_empty() {
            true => Ok(stored.json.clone()),
            false => erasable::reveal(&stored.json, &mut find),
        };
        Disclosed { event: Event { json, ..stored.clone() }, used, hidden }
    }
}
