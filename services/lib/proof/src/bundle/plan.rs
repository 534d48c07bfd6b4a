//! Works out which receipts a bundle needs for the results of a search.

use selvage_event::{Content, erasable};
use serde::Deserialize;

use crate::Receipt;

/// The fields of a search's result that locate its event.
#[derive(Debug, Deserialize)]
pub struct Found {
    event_id: String,
    block: u64,
    index: u32,
}

impl Found {
    /// Returns the number of the event's block and the index of its entry, by which a bundle is
    /// ordered.
    pub fn place(&self) -> (u64, u32) {
        (self.block, self.index)
    }
}

/// Groups the ids of consecutive events by their entry. The receipt of a group's first id proves
/// all of its events, because the events of an atomic group share an entry.
pub fn by_entry(found: &[Found]) -> Vec<Vec<String>> {
    let entries = found.chunk_by(|a, b| a.place() == b.place());
    entries.map(|events| events.iter().map(|it| it.event_id.clone()).collect()).collect()
}

/// Returns those of an entry's `ids` whose own receipts are needed in addition to `first`, the
/// receipt of the first id. Only an event's own receipt discloses its erasable values.
pub fn further_receipts(first: &Receipt, namespace: &str, ids: &[String]) -> Vec<String> {
    let further = ids.get(1..).unwrap_or_default();
    let events = Content::read(&first.entry.0, namespace).into_events();
    let needed = events.filter(|it| further.contains(&it.id) && erasable::has_digests(&it.json));
    needed.map(|event| event.id).collect()
}
