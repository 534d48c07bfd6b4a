//! Recognises a file that was imported before and has since changed in most rows, for example
//! because it gained a column or a spreadsheet turned `007` into `7`. Such rows have new ids.
//!
//! A sample of the new rows is compared with the events of their entities. An API key with only the
//! scope `events` gets its own party's events from a search. That needs a history service, so the
//! chain is also probed for the ids that the rows would have had before such a change.

mod features;
mod probes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use selvage_client::rest::{Status, Wait};

use self::{
    features::Features,
    probes::{Match, earlier_ids, paddings},
};
use super::{
    job::{Import, Searched},
    overlap::Overlap,
    staged::StagedRow,
};
use crate::{
    error::Error,
    notice::Notice,
    read::{
        object::stored_row,
        row_id::{event_id, without_key_prefix},
    },
};

/// The most identical rows whose ids are tried, to find out whether a stored event belongs to the
/// same batch.
const EQUAL_ROWS_MAX: u64 = 8;

const NO_HISTORY_NOTE: &str = "the chain has no history service and the API key lacks the scope \
    read, so a file that was imported before is not recognised if it has changed in several ways";

/// Returns the first row that resembles a previously imported event, if most of the file's rows are
/// new and resemble such events. Each event counts at most once, and not at all if it is one of the
/// file's known rows.
pub(super) async fn find(
    import: &Import<'_>,
    overlap: &Overlap,
    id_prefix: &str,
) -> Result<Option<Match>, Error> {
    let (new, sampled) = (overlap.rows - overlap.known, overlap.sample.len() as u64);
    let is_most = |matches: usize| 2 * matches as u64 * new > overlap.rows * sampled;
    if !is_most(sampled as usize) {
        return Ok(None);
    }
    let mut entities: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in overlap.sample.values() {
        let features = Features::of(&row.request);
        entities.entry(row.names().entity_id).or_default().push((row, features));
    }
    let mut matches: HashMap<String, u64> = HashMap::new();
    let mut may_trace = true;
    'entities: for (entity, unmatched) in &mut entities {
        for spelling in [entity.clone()].into_iter().chain(paddings(entity)) {
            if unmatched.is_empty() {
                break;
            }
            let mut compare = |event: &str| -> Result<(), Error> {
                let stored =
                    (!unmatched.is_empty()).then(|| stored_row(event, import.chain.name()));
                let Some(stored) = stored.flatten().map(|row| StagedRow::new(0, row)) else {
                    return Ok(());
                };
                let features = Features::of(&stored.request);
                if let Some(place) = unmatched.iter().position(|(_, it)| it.resembles(&features))
                    && is_of_batch(&stored, import.batch)
                    && overlap.known_ids.get(&[stored.id.as_bytes()])? == 0
                {
                    matches.insert(stored.id, unmatched.swap_remove(place).0.line);
                }
                Ok(())
            };
            if may_trace && !import.trace(&spelling, Wait::Ordered, &mut compare).await? {
                // Another spelling may be beyond the key's entities. The row's own is not, so there
                // a refusal means that the key lacks the scope.
                may_trace = spelling != *entity;
            }
            if !may_trace && import.search(&[spelling], &mut compare).await? == Searched::NoHistory
            {
                import.notify(Notice::Note(NO_HISTORY_NOTE.into()));
                break 'entities;
            }
        }
    }

    let rows = entities.values().flatten().map(|(row, _)| row);
    let mut probes: Vec<_> = rows.flat_map(|row| earlier_ids(row, import.batch)).collect();
    if !id_prefix.is_empty() {
        let prefixed = |(line, id): &Match| (*line, format!("{id_prefix}{id}"));
        probes.extend(Vec::from_iter(probes.iter().map(prefixed)));
    }
    let outcomes = import.outcomes(probes.iter().map(|(_, id)| &**id)).await?;
    for ((line, id), outcome) in probes.into_iter().zip(outcomes) {
        if outcome.is_some_and(|it| it.status != Status::Rejected)
            && overlap.known_ids.get(&[id.as_bytes()])? == 0
            && !matches.values().any(|matched| *matched == line)
        {
            matches.entry(id).or_insert(line);
        }
    }
    let is_most = is_most(matches.len());
    Ok(matches.into_iter().map(|(id, line)| (line, id)).min().filter(|_| is_most))
}

/// Returns whether a stored event came from an import with this `batch` name. If the name is empty,
/// any import counts. The id may start with the prefix of whichever API key sent the event.
fn is_of_batch(stored: &StagedRow, batch: &str) -> bool {
    let Some(id) = without_key_prefix(&stored.id) else { return false };
    let is_source = |digest| (0..EQUAL_ROWS_MAX).any(|it| event_id(digest, it, batch) == id);
    batch.is_empty() || stored.digests().into_iter().any(is_source)
}
