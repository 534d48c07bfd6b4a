//! Reading an entity's committed events from the blocks, which a correction needs.
//!
//! The blocks hold no statuses. They follow from the events' conditions, exactly as a Committer
//! derives them. Every method performs blocking I/O.

use bytes::Bytes;
use selvage_event::{Content, CorrectedOrder, Event, Expected, View};
use selvage_ledger::{Height, TxId};

use super::{
    ChainStore,
    history_cache::{Reading, Source},
    keys::{KeyKind, height},
};
use crate::{Error, Verdict};

/// How many of an entity's positions are fetched from the index at once.
const POSITIONS_MAX: usize = 4096;

/// The chain store, as it is read for a caller who may go away.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) chain_store: &'a ChainStore,
    /// Once this returns false, reading a history fails with [`Error::Cancelled`].
    pub(crate) is_awaited: &'a dyn Fn() -> bool,
}

/// An entity's committed events.
pub(super) struct History {
    entity: String,
    pub(super) order: CorrectedOrder<Source>,
}

impl History {
    /// Adds the entity's next committed event.
    pub(super) fn push(&mut self, event: &Event) {
        self.order.push(&event.id, event.correction.as_ref(), Source::Memory(event.json.clone()));
    }

    pub(super) fn json(&self, reader: Reader, source: &Source) -> Result<Bytes, Error> {
        match source {
            Source::Memory(json) => Ok(json.clone()),
            Source::Block(at) => {
                let event =
                    reader.content_at(*at)?.into_events().find(|it| it.entity == self.entity);
                event.map(|it| it.json).ok_or(Error::Inconsistent("a stored block has changed"))
            }
        }
    }

    /// Folds the events that stand, except the event `without`, into a view.
    pub(super) fn view(&self, reader: Reader, without: Option<&str>) -> Result<View, Error> {
        self.order.try_view(without, |source| self.json(reader, source))
    }
}

impl<'a> Reader<'a> {
    /// Returns a reader that is never cancelled.
    pub(crate) fn patient(chain_store: &'a ChainStore) -> Self {
        Self { chain_store, is_awaited: &|| true }
    }

    /// Returns the committed events of `entity` in the first `blocks` blocks.
    pub(super) fn history(self, entity: &str, blocks: u64) -> Result<History, Error> {
        let mut reading = self.chain_store.histories.take(entity);
        let history = self.read_on(&mut reading, blocks).map(|()| {
            let mut order = CorrectedOrder::default();
            for event in reading.events.iter().take_while(|it| it.at.block.is_within(blocks)) {
                order.push(&event.id, event.correction.as_ref(), event.source.clone());
            }
            History { entity: entity.into(), order }
        });
        self.chain_store.histories.put(reading);
        history
    }

    /// Continues `reading` to the end of the first `blocks` blocks.
    fn read_on(self, reading: &mut Reading, blocks: u64) -> Result<(), Error> {
        let key = KeyKind::Entity.key(&reading.entity);
        loop {
            let mut positions = self.chain_store.positions(key, reading.next, POSITIONS_MAX)?;
            positions.retain(|position| height(*position).block.is_within(blocks));
            if positions.is_empty() {
                return Ok(());
            }
            for position in positions {
                let (at, version) =
                    (height(position), (reading.events.len() as u64).checked_sub(1));
                let content = self.content_at(at)?;
                let event = content.events().iter().find(|it| it.entity == reading.entity);
                if let Some(event) = event.filter(|it| it.expected.is_met(version)) {
                    // Whether another event's condition was met depends on other histories.
                    let depends =
                        |it: &Event| it.id != event.id && it.expected != Expected::Anything;
                    if !(content.members().iter().any(depends)
                        && self.chain_store.had_conflict(event.tx_id(), at.block, blocks)?)
                    {
                        reading.push(at, event);
                    }
                }
                reading.next = position + 1;
            }
        }
    }

    fn content_at(self, at: Height) -> Result<Content, Error> {
        if (self.is_awaited)() { self.chain_store.content_at(at) } else { Err(Error::Cancelled) }
    }
}

impl ChainStore {
    /// Returns whether a block has an event of `entity` with this `id`, which may have had a conflict.
    pub(super) fn has_event(&self, entity: &str, id: &str) -> Result<bool, Error> {
        Ok(self.records(TxId(id))?.iter().any(|found| {
            let content = Content::read(&found.envelope, &self.namespace);
            matches!(found.verdict, Verdict::Ordered(_))
                && content.events().iter().any(|it| it.id == id && it.entity == entity)
        }))
    }

    /// Returns, for each of `ids`, the id of its committed correction in the first `blocks` blocks.
    pub(crate) fn corrected_by(
        &self,
        ids: &[String],
        blocks: u64,
    ) -> Result<Vec<Option<String>>, Error> {
        // The ids of a trace all belong to one entity, whose history is then read once at most.
        let mut recent: Option<History> = None;
        let mut find = |id: &String| {
            for at in
                self.positions(KeyKind::Corrected.key(id), 0, usize::MAX)?.into_iter().map(height)
            {
                let content = self.content_at(at)?;
                let names_it =
                    |it: &&Event| it.correction.as_ref().is_some_and(|it| it.corrects == *id);
                let found = content.events().iter().find(names_it);
                let Some(event) = found.filter(|_| at.block.is_within(blocks)) else { continue };
                if content.events().iter().all(|it| it.expected == Expected::Anything) {
                    return Ok(Some(event.id.clone()));
                }
                let history = match recent.take().filter(|it| it.entity == event.entity) {
                    Some(history) => history,
                    None => Reader::patient(self).history(&event.entity, blocks)?,
                };
                return Ok(recent.insert(history).order.corrected_by(id).map(Into::into));
            }
            Ok(None)
        };
        ids.iter().map(&mut find).collect()
    }
}
