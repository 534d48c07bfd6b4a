//! The fold of an entity's events into its view, which rules see and the history service reports.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

use crate::{
    Event,
    erasable::{self, Find},
    json::{Members, quoted},
    limits::{VIEW_DETAILS_BYTES_MAX, VIEW_DETAILS_MAX, VIEW_TYPES_MAX},
};

/// What an entity's committed events amount to, in their [corrected order](crate::CorrectedOrder).
/// The default is the view of an entity without events. A view is stored as protobuf.
///
/// Once an event takes the details or the types past their limit, that part is unknown from then
/// on, because what was dropped cannot be recovered from later events. The other parts continue.
#[derive(Clone, PartialEq, Message)]
pub struct View {
    /// The entity's version in the Committer's state, to which corrections and voids also add.
    #[prost(uint64, optional, tag = 1)]
    pub version: Option<u64>,
    /// The stored JSON of the last event that stands.
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub last: Option<Bytes>,
    #[prost(btree_map = "string, message", tag = 3)]
    details: BTreeMap<String, Detail>,
    /// The sum of [`size`] over `details`.
    #[prost(uint64, tag = 4)]
    details_bytes: u64,
    #[prost(bool, tag = 5)]
    has_too_many_details: bool,
    #[prost(btree_map = "string, uint64", tag = 6)]
    types: BTreeMap<String, u64>,
    #[prost(bool, tag = 7)]
    has_too_many_types: bool,
}

/// The latest value of one top-level detail.
#[derive(Clone, PartialEq, Message)]
struct Detail {
    #[prost(string, tag = 1)]
    json: String,
    /// The version that the event which set this value gave the entity.
    #[prost(uint64, tag = 2)]
    set_by: u64,
}

/// The fields of a stored event that change a view. The values of the details stay unparsed.
#[derive(Deserialize)]
struct Change<'a> {
    #[serde(borrow)]
    event_type: Cow<'a, str>,
    #[serde(borrow)]
    details: Option<Members<'a>>,
}

impl View {
    /// Adds the entity's next committed event, which must not be a correction. After a correction,
    /// a [`CorrectedOrder`](crate::CorrectedOrder) gives the view.
    pub fn push(&mut self, event: &Event) {
        let version = self.add_version();
        self.apply(version, &event.json);
    }

    /// Counts the entity's next committed event without folding it in, and returns the new version.
    pub fn add_version(&mut self) -> u64 {
        let next = self.version.map_or(0, |before| before + 1);
        *self.version.insert(next)
    }

    /// Folds in the next event of the corrected order, which gave the entity `version` and is stored
    /// as `json`. The caller sets [`Self::version`].
    pub fn apply(&mut self, version: u64, json: &[u8]) {
        // The JSON is copied, because a slice would keep the event's whole block in memory.
        self.last = Some(Bytes::copy_from_slice(json));
        // Only an imitation of an event, which no SubChain wrote, can fail to parse.
        let Ok(Change { event_type, details }) = serde_json::from_slice(json) else { return };
        if !self.has_too_many_types {
            self.count(event_type);
        }
        if let Some(details) = details.filter(|_| !self.has_too_many_details) {
            self.merge(details, version);
        }
    }

    fn count(&mut self, event_type: Cow<str>) {
        if let Some(count) = self.types.get_mut(&*event_type) {
            *count += 1;
        } else if self.types.len() < VIEW_TYPES_MAX {
            self.types.insert(event_type.into_owned(), 1);
        } else {
            (self.types, self.has_too_many_types) = (BTreeMap::new(), true);
        }
    }

    fn merge(&mut self, Members(details): Members, set_by: u64) {
        for (name, value) in details {
            let added = size(&name, value.get());
            if let Some(old) = self.details.remove(&*name) {
                self.details_bytes = self.details_bytes.saturating_sub(size(&name, &old.json));
            }
            if value.get() != "null" {
                self.details_bytes += added;
                self.details.insert(name.into_owned(), Detail { json: value.get().into(), set_by });
            }
        }
        if self.details_bytes > VIEW_DETAILS_BYTES_MAX as u64
            || self.details.len() > VIEW_DETAILS_MAX
        {
            (self.details, self.details_bytes) = (BTreeMap::new(), 0);
            self.has_too_many_details = true;
        }
    }

    /// Returns the view with its erasable values in place of their digests, or `None` if it has no
    /// digest. The values count towards the limit on the details.
    pub fn revealed<E>(&self, find: &mut impl Find<E>) -> Result<Option<Self>, E> {
        let has_digests = self.details.values().any(|it| erasable::digest_in(&it.json).is_some())
            || self.last.as_deref().is_some_and(erasable::has_digests);
        if !has_digests {
            return Ok(None);
        }
        let mut view = self.clone();
        for (name, detail) in &mut view.details {
            if view.details_bytes <= VIEW_DETAILS_BYTES_MAX as u64
                && let Some(value) = erasable::find_value(name, &detail.json, find)?
            {
                let shown = erasable::shown(&value);
                view.details_bytes += shown.len() as u64;
                view.details_bytes = view.details_bytes.saturating_sub(detail.json.len() as u64);
                detail.json = shown;
            }
        }
        if view.details_bytes > VIEW_DETAILS_BYTES_MAX as u64 {
            (view.details, view.details_bytes) = (BTreeMap::new(), 0);
            view.has_too_many_details = true;
        }
        if let Some(last) = &mut view.last {
            *last = erasable::reveal(last, find)?;
        }
        Ok(Some(view))
    }

    /// Returns whether any event stands. An entity whose events are all voided does not exist,
    /// although it has a version.
    pub fn exists(&self) -> bool {
        self.last.is_some()
    }

    /// Lists the name and the JSON text of each detail, by name. Returns `None` if the details have
    /// exceeded [`VIEW_DETAILS_BYTES_MAX`] or [`VIEW_DETAILS_MAX`].
    pub fn details(&self) -> Option<impl Iterator<Item = (&str, &str)>> {
        let details = self.details.iter().map(|(name, detail)| (&**name, &*detail.json));
        (!self.has_too_many_details).then_some(details)
    }

    /// Returns what [`Self::details`] does, as the text of a JSON object.
    pub fn details_json(&self) -> Option<String> {
        let member = |(name, json): (&str, &str)| format!("{}:{json}", quoted(name));
        Some(format!("{{{}}}", Vec::from_iter(self.details()?.map(member)).join(",")))
    }

    /// Returns the version of the event that gave the detail `name` its present value.
    pub fn set_by(&self, name: &str) -> Option<u64> {
        self.details.get(name).map(|detail| detail.set_by)
    }

    /// Returns how many events of each type stand, or `None` if they have more than
    /// [`VIEW_TYPES_MAX`] types.
    pub fn types(&self) -> Option<&BTreeMap<String, u64>> {
        (!self.has_too_many_types).then_some(&self.types)
    }
}

/// Returns the bytes that a detail takes in a JSON object, with its quotes, colon and comma.
fn size(name: &str, json: &str) -> u64 {
    (name.len() + json.len() + r#""":,"#.len()) as u64
}
