//! Finds the lists of erasable details of earlier imports by searching for the events of a file's
//! entities. The chain reports its lists only to an API key that may read every event.
//!
//! The dry run that starts an import reports the lists of the party's pending events. Every other
//! acknowledged event was in a block by then, so a later search finds it.

use std::{collections::BTreeSet, slice};

use selvage_client::rest;
use selvage_event::erasable::PROOF;
use serde::Deserialize;

use super::{
    counter::DiskCounter,
    erasable::List,
    job::{Import, Searched},
};
use crate::{error::Error, notice::Notice, read::row_id::without_key_prefix, spool::SpoolReader};

/// The most entities in one search, which may have 100 conditions.
const ENTITIES_MAX: usize = 90;
/// A search takes no more entities once their ids have this size, because they go into a URL.
const ENTITY_BYTES: usize = 1500;
/// The most lists that are tried, and the most bytes in all their names.
const LISTS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 4 << 20;

const TOO_MANY: &str =
    "the events of these entities have too many different lists of erasable details";
const NO_HISTORY: &str = "the chain has no history service, and does not report its lists of erasable \
    details to this API key (that takes the scope read, no entity_prefixes, and at most 1,000 lists)";

/// The lists that have been found.
#[derive(Default)]
pub(super) struct SearchedLists {
    pub(super) lists: BTreeSet<List>,
    /// The reason why the lists cannot be found, if there is one. `lists` is then empty.
    pub(super) failure: Option<&'static str>,
    name_bytes: usize,
}

/// The fields of a stored event that tell whether and how it was imported.
#[derive(Deserialize)]
struct Stored {
    event_id: String,
    #[serde(default)]
    erasable: List,
}

impl SearchedLists {
    /// Searches the events of `entities`, which may repeat.
    pub(super) async fn of(
        import: &Import<'_>,
        mut entities: SpoolReader<String>,
    ) -> Result<Self, Error> {
        let (mut found, mut seen) = (Self::default(), DiskCounter::new(entities.count)?);
        while found.failure.is_none() {
            let batch = next_batch(&mut entities, &mut seen)?;
            if batch.is_empty() {
                return Ok(found);
            }
            match import.search(&batch, |event| found.add(event)).await? {
                Searched::Done => {}
                Searched::NoHistory => found.failure = Some(NO_HISTORY),
                // The rows of an entity beyond the key's limits are bad, but the others may be sent.
                Searched::Forbidden => {
                    for entity in &batch {
                        import.search(slice::from_ref(entity), |event| found.add(event)).await?;
                    }
                }
            }
            import.notify(Notice::Progress {
                stage: "searching",
                done: entities.taken,
                total: Some(entities.count),
            });
        }
        Ok(Self { failure: found.failure, ..Self::default() })
    }

    /// Adds the list of a stored `event`, if an import gave the event its id.
    fn add(&mut self, event: &str) -> Result<(), Error> {
        let Stored { event_id, erasable } =
            serde_json::from_str(event).map_err(|_| rest::Error::Garbled("an event"))?;
        if self.failure.is_some() || without_key_prefix(&event_id).is_none() {
            return Ok(());
        }
        // A chain conceals a proof along with any other value, even if the import did not list it.
        let without_proof: List = erasable.iter().filter(|name| *name != PROOF).cloned().collect();
        for mut list in [erasable, without_proof] {
            list.sort_unstable();
            let bytes: usize = list.iter().map(String::len).sum();
            if !list.is_empty() && self.lists.insert(list) {
                self.name_bytes += bytes;
            }
        }
        if self.lists.len() > LISTS_MAX || self.name_bytes > NAME_BYTES_MAX {
            self.failure = Some(TOO_MANY);
        }
        Ok(())
    }
}

/// Returns the entities of the next search, without those that were `seen` before.
fn next_batch(
    entities: &mut SpoolReader<String>,
    seen: &mut DiskCounter,
) -> Result<Vec<String>, Error> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < ENTITIES_MAX
        && bytes < ENTITY_BYTES
        && let Some(entity) = entities.next()?
    {
        if seen.count(&[entity.as_bytes()])? == 0 {
            bytes += entity.len();
            batch.push(entity);
        }
    }
    Ok(batch)
}
