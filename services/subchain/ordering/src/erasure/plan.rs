//! Finds out which values an erasure of some events would delete.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use selvage_event::{
    erasable::{self, ErasedFields, PROOF},
    json::Json,
    limits::{BULK_EVENTS_MAX, STORED_DEPTH_MAX},
};
use selvage_ledger::BlockNumber;

use crate::{Error, Revealer};

/// A plan takes no more events once their ids, names and digests have this many bytes. The erasure
/// then fits in an envelope.
const BYTES_MAX: usize = 1 << 20;
/// A shorter text can be part of a reason by chance.
const QUOTED_CHARS_MIN: usize = 4;

/// An event that an erasure has selected.
#[derive(Clone, Debug)]
pub struct Target {
    /// The event's id.
    pub id: String,
    /// The block that holds the event.
    pub block: BlockNumber,
    /// The event as that block holds it.
    pub json: Bytes,
}

/// What an erasure would delete, and what it could not.
#[derive(Clone, Debug, Default)]
pub struct ErasurePlan {
    /// The details that would be erased.
    pub events: Vec<ErasedFields>,
    /// The first events that hold a requested detail in their block. If no details were requested,
    /// the first events that have no erasable value at all, or hold a searched detail in their block.
    pub not_erasable: Vec<ErasedFields>,
    /// The requested details that none of the events has.
    pub absent: BTreeSet<String>,
    /// Whether any event was selected.
    pub has_targets: bool,
    /// Whether any requested value is erasable, even if it is already erased.
    pub has_erasable: bool,
    /// Whether an event had to be left out, because the plan is full.
    pub has_more: bool,
    /// The name of a detail whose value the reason repeats, if there is one.
    pub quoted: Option<String>,
    /// The details that the search for the events has conditions on.
    pub searched: BTreeSet<String>,
    /// Where the selection of events can continue, if the plan is full.
    pub next_cursor: Option<String>,
    pub(super) reason: String,
    /// The digests of the values, by block.
    pub(super) digests: BTreeMap<u64, Vec<Bytes>>,
    /// The requested details. If there are none, all erasable ones are meant.
    fields: BTreeSet<String>,
    bytes: usize,
}

impl ErasurePlan {
    /// Starts a plan to erase the details `fields`, or all erasable ones if that is empty.
    pub fn new(fields: BTreeSet<String>, reason: String) -> Self {
        Self { absent: fields.clone(), fields, reason, ..Self::default() }
    }

    /// Adds the next event. Performs blocking I/O.
    pub(super) fn add(&mut self, target: &Target, values: &mut Revealer) -> Result<(), Error> {
        if self.has_more {
            return Ok(());
        }
        self.has_targets = true;
        let slots = erasable::slots(&target.json);
        self.check_erasable(target, slots.is_empty());
        let (mut going, mut bound) = (Vec::new(), Vec::new());
        for slot in slots {
            let is_requested =
                !slot.is_signature && (self.fields.is_empty() || self.fields.contains(&slot.name));
            self.has_erasable |= is_requested;
            if is_requested || slot.is_signature || slot.name == PROOF {
                // A value that this replica lacks may still be in a backup, so it is erased too.
                let value = values.find(&slot.digest)?.unwrap_or_default();
                if value.erased_by.is_empty() {
                    if is_requested && self.repeats(&value.json) {
                        self.quoted = Some(slot.name.clone());
                    }
                    if is_requested { &mut going } else { &mut bound }.push(slot);
                }
            }
        }
        if going.is_empty() {
            return Ok(());
        }
        if self.events.len() == BULK_EVENTS_MAX || self.bytes > BYTES_MAX {
            self.has_more = true;
            return Ok(());
        }
        going.append(&mut bound);
        self.bytes += target.id.len() + going.iter().map(|it| it.name.len() + 40).sum::<usize>();
        let digests = going.iter().map(|slot| Bytes::copy_from_slice(&slot.digest));
        self.digests.entry(target.block.0).or_default().extend(digests);
        let fields = going.into_iter().filter(|it| !it.is_signature).map(|it| it.name).collect();
        self.events.push(ErasedFields { event_id: target.id.clone(), fields });
        Ok(())
    }

    /// Notes which of the requested details the event has, and which of them are not erasable.
    fn check_erasable(&mut self, target: &Target, has_no_slots: bool) {
        let names = if self.fields.is_empty() { &self.searched } else { &self.fields };
        let event = (!names.is_empty()).then(|| parse(&target.json)).flatten();
        let mut fields = Vec::new();
        if let Some(Json::Object(details)) = event.as_ref().and_then(|it| it.get("details")) {
            for (name, value) in details.iter().filter(|it| names.contains(&*it.0)) {
                self.absent.remove(&**name);
                if *value != Json::Null && (has_no_slots || erasable::digest_of(value).is_none()) {
                    fields.push(name.to_string());
                }
            }
        }
        let is_listed = !fields.is_empty() || (self.fields.is_empty() && has_no_slots);
        if is_listed && self.not_erasable.len() < BULK_EVENTS_MAX {
            self.not_erasable.push(ErasedFields { event_id: target.id.clone(), fields });
        }
    }

    /// Returns whether the reason contains the string `json`, and would so keep it on the chain.
    fn repeats(&self, json: &[u8]) -> bool {
        let value = parse(json);
        let text = value.as_ref().and_then(Json::as_str).unwrap_or_default();
        text.chars().count() >= QUOTED_CHARS_MIN && self.reason.contains(text)
    }
}

fn parse(json: &[u8]) -> Option<Json<'_>> {
    Json::parse(str::from_utf8(json).ok()?, STORED_DEPTH_MAX).ok()
}
