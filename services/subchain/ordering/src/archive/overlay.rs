//! The entities as they are after some blocks, and after further envelopes that are not in those.
//!
//! This is where an envelope meets the state at its place in the order, whether it is being sealed,
//! tried in advance, or read back from a block. Methods that take the archive perform blocking I/O.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use prost::Message;
use selvage_core::Unsealed;
use selvage_event::{Content, Correction, Event, Expected, SYSTEM_ENTITY, Uncorrectable, View};
use selvage_rules::Facts;
use selvage_storage::table::Key;

use super::{Archive, history::History, view_store::Subject};
use crate::{Error, hooks::Rejected};

/// Passes or rejects an event, given its facts or the reason why it is no valid correction.
pub(crate) type Check<'a> =
    &'a dyn Fn(&Event, Result<Facts<'_>, Uncorrectable>) -> Result<(), Rejected>;

pub(crate) struct Overlay {
    /// How many blocks lie beneath the overlay.
    height: u64,
    /// If this is not set, every view is empty, and versions are found by reading histories.
    has_views: bool,
    changes: HashMap<Key, Bytes>,
    committed: Vec<Arc<Unsealed>>,
}

/// What an envelope does to the entities, once it is in a block.
#[derive(Default)]
pub(crate) struct Effect {
    /// Whether a condition of the envelope is not met, so that it changes no entity.
    is_lost: bool,
    /// The version that each event's entity had before.
    versions: Vec<Option<u64>>,
    changes: Vec<(Key, Bytes)>,
}

impl Effect {
    /// Returns how much memory the new views take.
    pub(crate) fn bytes(&self) -> usize {
        self.changes.iter().map(|(_, view)| view.len()).sum()
    }

    pub(super) fn into_changes(self) -> Vec<(Key, Bytes)> {
        self.changes
    }
}

impl Overlay {
    /// Starts from the first `height` blocks. The archive's views must have reached that height.
    pub(crate) fn with_views(height: u64) -> Self {
        Self { has_views: true, ..Self::without_views(height) }
    }

    /// Starts from the first `height` blocks, for judging corrections under rules that do not name
    /// the entity.
    pub(crate) fn without_views(height: u64) -> Self {
        Self { height, has_views: false, changes: HashMap::new(), committed: Vec::new() }
    }

    /// Adds the next envelope, which has this `effect`.
    pub(crate) fn apply(&mut self, unsealed: &Arc<Unsealed>, effect: &Effect) {
        self.changes.extend(effect.changes.iter().cloned());
        self.committed.extend((!effect.is_lost).then(|| Arc::clone(unsealed)));
    }

    /// Adds the next envelope, which is known to have passed the rules.
    pub(crate) fn pass(
        &mut self,
        archive: &Archive,
        unsealed: &Arc<Unsealed>,
    ) -> Result<(), Error> {
        if let Ok(effect) = self.evaluate(archive, &unsealed.content, None)? {
            self.apply(unsealed, &effect);
        }
        Ok(())
    }

    pub(super) fn into_changes(self) -> Vec<(Key, Bytes)> {
        self.changes.into_iter().collect()
    }

    /// Returns the effect that `content` would have next, unless `check` rejects one of its events.
    pub(crate) fn evaluate(
        &self,
        archive: &Archive,
        content: &Content,
        check: Option<Check>,
    ) -> Result<Result<Effect, Rejected>, Error> {
        let mut effect = Effect::default();
        for event in clients_events(content) {
            let key = self.key(archive, Subject::Entity, &event.entity)?;
            let after = match &event.correction {
                None => self.after_event(archive, event, key, check)?,
                Some(correction) => self.after_correction(archive, event, correction, check)?,
            };
            let (version, view) = match after {
                Ok(after) => after,
                Err(rejected) => return Ok(Err(rejected)),
            };
            effect.is_lost |= !event.expected.is_met(version);
            effect.versions.push(version);
            effect.changes.extend(key.map(|key| (key, view.encode_to_vec().into())));
        }
        if effect.is_lost {
            effect.changes.clear();
            if let Content::Group(group) = content {
                let key = self.key(archive, Subject::LostGroup, group.id())?;
                effect.changes.extend(key.map(|key| (key, Bytes::new())));
            }
        }
        Ok(Ok(effect))
    }

    /// Returns whether the entities of `content` have the versions for which `effect` was computed.
    pub(crate) fn is_base_of(
        &self,
        archive: &Archive,
        content: &Content,
        effect: &Effect,
    ) -> Result<bool, Error> {
        let version = |event: &Event| {
            let key = self.key(archive, Subject::Entity, &event.entity)?;
            Ok(self.view(archive, event, key)?.version)
        };
        let versions: Result<Vec<_>, Error> = clients_events(content).map(version).collect();
        Ok(versions? == effect.versions)
    }

    /// Checks an ordinary event. Returns its entity's version before it, and the view after it.
    fn after_event(
        &self,
        archive: &Archive,
        event: &Event,
        key: Option<Key>,
        check: Option<Check>,
    ) -> Result<Result<(Option<u64>, View), Rejected>, Error> {
        let mut view = self.view(archive, event, key)?;
        let verdict = check.map(|check| check(event, Ok(Facts { entity: &view, corrected: None })));
        let version = view.version;
        Ok(verdict.transpose().map(|_| {
            view.push(event);
            (version, view)
        }))
    }

    /// Does for a correction what [`Self::after_event`] does for other events.
    fn after_correction(
        &self,
        archive: &Archive,
        event: &Event,
        correction: &Correction,
        check: Option<Check>,
    ) -> Result<Result<(Option<u64>, View), Rejected>, Error> {
        let mut history = self.history(archive, &event.entity)?;
        let fold = |history: &History, without: Option<&str>| match self.has_views {
            true => history.view(archive, without),
            false => Ok(View::default()),
        };
        if let Some(check) = check {
            let verdict = match history.order.check(correction) {
                Ok(original) => {
                    let original = history.json(archive, original)?;
                    let entity = fold(&history, Some(&correction.corrects))?;
                    check(event, Ok(Facts { entity: &entity, corrected: Some(&original) }))
                }
                Err(why) => check(event, Err(why)),
            };
            if let Err(rejected) = verdict {
                return Ok(Err(rejected));
            }
        }
        let version = history.order.version();
        history.push(event);
        Ok(Ok((version, fold(&history, None)?)))
    }

    /// Returns the view of the entity of `event`, which has this `key` if there are views. Without
    /// views it has only the version, and only if the event has a condition.
    fn view(&self, archive: &Archive, event: &Event, key: Option<Key>) -> Result<View, Error> {
        let mut view = View::default();
        let Some(key) = key else {
            if event.expected != Expected::Anything {
                view.version = self.history(archive, &event.entity)?.order.version();
            }
            return Ok(view);
        };
        let encoded = match self.changes.get(&key) {
            Some(changed) => changed.clone(),
            None => match archive.view_store()?.get(&key)? {
                None => return Ok(view),
                Some((height, stored)) if height <= self.height => stored,
                // A later block has changed the entity while a dry run was under way.
                Some(_) => return self.history(archive, &event.entity)?.view(archive, None),
            },
        };
        View::decode(encoded).map_err(|_| Error::Inconsistent("an entity's view does not decode"))
    }

    fn history(&self, archive: &Archive, entity: &str) -> Result<History, Error> {
        let mut history = archive.history(entity, self.height)?;
        let events = self.committed.iter().flat_map(|unsealed| unsealed.content.events());
        events.filter(|event| event.entity == entity).for_each(|event| history.push(event));
        Ok(history)
    }

    fn key(&self, archive: &Archive, subject: Subject, name: &str) -> Result<Option<Key>, Error> {
        self.has_views.then(|| Ok(archive.view_store()?.key(subject, name))).transpose()
    }
}

/// Iterates over the events that rules judge and views follow, which are all but the chain's own.
fn clients_events(content: &Content) -> impl Iterator<Item = &Event> {
    content.events().iter().filter(|event| event.entity != SYSTEM_ENTITY)
}
