//! Reading an entity's committed events from the blocks, which a correction needs.
//!
//! The blocks hold no statuses. They follow from the events' conditions, exactly as a Committer
//! derives them. Every method performs blocking I/O.

use bytes::Bytes;
use selvage_event::{Content, CorrectedOrder, Event, Expected, View};
use selvage_ledger::Height;

use super::{
    Archive,
    keys::{KeyKind, height},
};
use crate::Error;

/// How many of an entity's positions are fetched from the index at once.
const POSITIONS_MAX: usize = 4096;
/// A history keeps this much of its events' JSON in memory, and reads the rest again when needed.
const KEPT_BYTES_MAX: usize = 16 << 20;

/// An entity's committed events.
pub(super) struct History {
    entity: String,
    pub(super) order: CorrectedOrder<Source>,
}

/// Where an event's JSON is.
pub(super) enum Source {
    Memory(Bytes),
    Block(Height),
}

impl History {
    /// Adds the entity's next committed event.
    pub(super) fn push(&mut self, event: &Event) {
        self.order.push(&event.id, event.correction.as_ref(), Source::Memory(event.json.clone()));
    }

    pub(super) fn json(&self, archive: &Archive, source: &Source) -> Result<Bytes, Error> {
        match source {
            Source::Memory(json) => Ok(json.clone()),
            Source::Block(at) => {
                let event =
                    archive.content_at(*at)?.into_events().find(|it| it.entity == self.entity);
                event.map(|it| it.json).ok_or(Error::Inconsistent("a stored block has changed"))
            }
        }
    }

    /// Folds the events that stand, except the event `without`, into a view.
    pub(super) fn view(&self, archive: &Archive, without: Option<&str>) -> Result<View, Error> {
        let mut view = View::default();
        view.version = self.order.version();
        for (version, source) in self.order.standing(without) {
            view.apply(version, &self.json(archive, source)?);
        }
        Ok(view)
    }
}

impl Archive {
    /// Reads the committed events of `entity` in the first `blocks` blocks.
    pub(super) fn history(&self, entity: &str, blocks: u64) -> Result<History, Error> {
        let (mut order, mut kept_bytes, mut start) = (CorrectedOrder::default(), 0, 0);
        loop {
            let positions = self.positions(KeyKind::Entity.key(entity), start, POSITIONS_MAX)?;
            let Some(last) = positions.last() else {
                return Ok(History { entity: entity.into(), order });
            };
            start = last + 1;
            for at in positions.into_iter().map(height).filter(|at| at.block.is_within(blocks)) {
                let content = self.content_at(at)?;
                let Some(event) = content.events().iter().find(|it| it.entity == entity) else {
                    continue;
                };
                if event.expected.is_met(order.version())
                    && !self.others_lost(&content, entity, at)?
                {
                    kept_bytes += event.json.len();
                    // The JSON is copied, because a slice would keep its whole block in memory.
                    let source = match kept_bytes <= KEPT_BYTES_MAX {
                        true => Source::Memory(Bytes::copy_from_slice(&event.json)),
                        false => Source::Block(at),
                    };
                    order.push(&event.id, event.correction.as_ref(), source);
                }
            }
        }
    }

    /// Returns whether the entry at `at` is an atomic group that lost because of an event of another
    /// entity than `entity`.
    fn others_lost(&self, content: &Content, entity: &str, at: Height) -> Result<bool, Error> {
        let may_lose = |it: &&Event| it.entity != entity && it.expected != Expected::Anything;
        let other = content.members().iter().find(may_lose);
        other.map_or(Ok(false), |other| self.has_lost(other.tx_id(), at.block))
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
                    None => self.history(&event.entity, blocks)?,
                };
                return Ok(recent.insert(history).order.corrected_by(id).map(Into::into));
            }
            Ok(None)
        };
        ids.iter().map(&mut find).collect()
    }
}
