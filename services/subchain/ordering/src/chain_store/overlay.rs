//! The entities as they are after some blocks, and after further envelopes that are not in those.
//!
//! This is where an envelope meets the state at its place in the order, whether it is being sealed,
//! tried in advance, or read back from a block. A view is decoded when an event first needs it, and
//! encoded when its blocks are sealed, so further events of a large entity cost little. Methods that
//! take the chain store or a reader perform blocking I/O.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;
use selvage_core::Unsealed;
use selvage_event::{
    Content, Correction, Event, Expected, SYSTEM_ENTITY, Uncorrectable, View,
    erasable::{self, ErasableValue, Find},
};
use selvage_ledger::Hash;
use selvage_rules::Facts;
use selvage_storage::table::Key;

use super::{
    ChainStore,
    effect::{Base, Effect, Step},
    history::{History, Reader},
    view_store::{Pin, Subject},
};
use crate::{Error, Revealer, hooks::Rejected};

/// An overlay is full once its views have this size. The views of one atomic group may have it too.
const VIEW_BYTES_MAX: usize = 32 << 20;

/// Passes or rejects an event, given its facts or the reason why it is no valid correction.
pub(crate) type Check<'a> =
    &'a dyn Fn(&Event, Result<Facts<'_>, Uncorrectable>) -> Result<(), Rejected>;

#[derive(Default)]
pub(crate) struct Overlay {
    /// How many blocks lie beneath the overlay.
    height: u64,
    /// Whether the rules name the entity. If they do not, no view is loaded, the rules are shown an
    /// empty one, and an entity's version is found by reading its history.
    has_views: bool,
    /// The envelopes on top of the blocks, in order.
    applied: Vec<(Arc<Unsealed>, Effect)>,
    /// The views that are in memory, as they are after `applied`.
    views: HashMap<Key, Loaded>,
    /// The encoded size of `views`, and of the views in `applied`.
    bytes: usize,
    /// The changed views that [`Self::evict`] has dropped. The stored ones are older.
    evicted: HashSet<Key>,
    pin: Option<Arc<Pin>>,
    /// The erasable values of `applied`, by digest. Views hold only digests.
    values: HashMap<Bytes, ErasableValue>,
    /// While a block is read back, the views after its corrections, as far as its seal gave them.
    corrected_views: BTreeMap<String, Bytes>,
}

struct Loaded {
    view: View,
    bytes: usize,
    is_changed: bool,
}

impl Overlay {
    /// Starts from the first `height` blocks. The chain store's views must have reached that
    /// height.
    pub(crate) fn with_views(height: u64) -> Self {
        Self { has_views: true, ..Self::without_views(height) }
    }

    /// Starts from the first `height` blocks, for judging corrections under rules that do not name
    /// the entity.
    pub(crate) fn without_views(height: u64) -> Self {
        Self { height, ..Self::default() }
    }

    /// Keeps the views of `entities` at hand, even if later blocks change them. The chain must not
    /// grow past the overlay's height before this returns.
    pub(crate) fn pin<'a>(
        &mut self,
        chain_store: &ChainStore,
        entities: impl Iterator<Item = &'a str>,
    ) -> Result<(), Error> {
        if self.has_views {
            let keys = entities.map(|entity| Subject::Entity.key(entity)).collect();
            self.pin = Some(chain_store.view_store()?.pin(self.height, keys));
        }
        Ok(())
    }

    /// Returns the effect that `content` would have next. It is a rejection if `check` rejects one
    /// of its events.
    pub(crate) fn evaluate(
        &mut self,
        reader: Reader,
        content: &Content,
        check: Option<Check>,
    ) -> Result<Effect, Error> {
        let (mut effect, mut bytes, absent) = (Effect::default(), 0, View::default());
        for event in clients_events(content) {
            let key = self.load(reader, &event.entity)?;
            let loaded = key.map(|key| &self.views[&key]);
            let entity = loaded.map_or(&absent, |it| &it.view);
            bytes += loaded.map_or(0, |it| it.bytes);
            let verdict = match (&event.correction, check) {
                (_, Some(_)) if bytes > VIEW_BYTES_MAX => Err(Rejected::new(format!(
                    "The views of the atomic group's entities are over the limit of {} MiB; send \
                     smaller groups",
                    VIEW_BYTES_MAX >> 20
                ))),
                (Some(correction), _) => self.correct(reader, event, correction, check)?,
                (None, Some(check)) => {
                    let revealed = self.revealed(reader, entity)?;
                    let entity = revealed.as_ref().unwrap_or(entity);
                    check(event, Ok(Facts { entity, corrected: None })).map(|()| None)
                }
                (None, None) => Ok(None),
            };
            let (corrected, rejection) = match verdict {
                Ok(corrected) => (corrected.map(Arc::new), None),
                Err(rejected) => (None, Some(rejected)),
            };
            bytes += corrected.as_ref().map_or(0, |view| view.encoded_len());
            effect.steps.extend(key.map(|key| Step { key, base: Base::of(entity), corrected }));
            if rejection.is_some() {
                return Ok(Effect { rejection, ..effect });
            }
            let version = match key {
                None if event.expected != Expected::Anything => {
                    self.history(reader, &event.entity)?.order.version()
                }
                _ => entity.version,
            };
            effect.has_conflict |= !event.expected.is_met(version);
        }
        Ok(effect)
    }

    /// Returns whether the entities of `content` have the views for which `effect` was computed.
    pub(crate) fn is_base_of(
        &mut self,
        reader: Reader,
        content: &Content,
        effect: &Effect,
    ) -> Result<bool, Error> {
        for (event, step) in clients_events(content).zip(&effect.steps) {
            let key = self.load(reader, &event.entity)?;
            if key.is_none_or(|key| Base::of(&self.views[&key].view) != step.base) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds the next envelope, which has passed. Its `effect` must just have come from
    /// [`Self::evaluate`], or have been confirmed by [`Self::is_base_of`].
    pub(crate) fn apply(&mut self, unsealed: &Arc<Unsealed>, effect: Effect) {
        for (event, step) in clients_events(&unsealed.content).zip(effect.changes()) {
            self.advance(event, step);
        }
        self.bytes += effect.bytes();
        let values = unsealed.admitted.values.iter().flat_map(|it| &it.values);
        self.values.extend(values.map(|value| (value.digest.clone(), value.clone())));
        self.applied.push((Arc::clone(unsealed), effect));
    }

    /// Adds the next envelope, which is known to have passed the rules.
    pub(crate) fn pass(&mut self, reader: Reader, unsealed: &Arc<Unsealed>) -> Result<(), Error> {
        let effect = self.evaluate(reader, &unsealed.content, None)?;
        self.apply(unsealed, effect);
        Ok(())
    }

    /// Returns whether the views take too much memory, even without those that are unchanged.
    pub(crate) fn is_full(&mut self) -> bool {
        if self.bytes > VIEW_BYTES_MAX {
            self.views.retain(|_, loaded| loaded.is_changed);
            self.count_bytes();
        }
        self.bytes > VIEW_BYTES_MAX
    }

    /// Drops all views. Those that have changed are folded from their histories if they are needed
    /// again. The overlay cannot be [sealed](Self::seal) afterwards.
    pub(crate) fn evict(&mut self) {
        let changed = self.views.drain().filter(|(_, loaded)| loaded.is_changed);
        self.evicted.extend(changed.map(|(key, _)| key));
        self.applied.iter_mut().for_each(|(_, effect)| effect.free_views());
        self.bytes = 0;
    }

    /// Returns the encoded view after each correction in the envelopes at `places`, by its id.
    pub(crate) fn corrected_views(&self, places: Range<usize>) -> BTreeMap<String, Bytes> {
        let steps = (self.applied[places].iter())
            .flat_map(|(unsealed, effect)| clients_events(&unsealed.content).zip(&effect.steps));
        let encode = |(event, step): (&Event, &Step)| {
            let view = step.corrected.as_ref()?;
            Some((event.id.clone(), view.encode_to_vec().into()))
        };
        steps.filter_map(encode).collect()
    }

    /// Removes the first `count` envelopes, which take the chain to `height` blocks. Returns their
    /// changes to the stored views.
    pub(crate) fn seal(
        &mut self,
        chain_store: &ChainStore,
        count: usize,
        height: u64,
    ) -> Result<Vec<(Key, Bytes)>, Error> {
        let later = self.applied[count..].iter().flat_map(|(_, effect)| effect.changes());
        let later: HashSet<Key> = later.map(|step| step.key).collect();
        let encode = |key: Key, loaded: Loaded| (key, Bytes::from(loaded.view.encode_to_vec()));
        // A view that a later envelope has changed too is computed again, without that envelope.
        let (mut changes, mut again) = (Vec::new(), Self::with_views(self.height));
        for (unsealed, effect) in self.applied.drain(..count) {
            for value in unsealed.admitted.values.iter().flat_map(|it| &it.values) {
                self.values.remove(&value.digest);
            }
            if let (Content::Group(group), true) = (&unsealed.content, effect.has_conflict) {
                changes.push((Subject::GroupInConflict.key(group.id()), Bytes::new()));
            }
            for (event, step) in clients_events(&unsealed.content).zip(effect.changes()) {
                if later.contains(&step.key) {
                    again.load(Reader::patient(chain_store), &event.entity)?;
                    again.advance(event, step);
                } else {
                    changes.extend(self.views.remove(&step.key).map(|it| encode(step.key, it)));
                }
            }
        }
        changes.extend(again.views.into_iter().map(|(key, loaded)| encode(key, loaded)));
        self.views.retain(|key, _| later.contains(key));
        self.height = height;
        self.count_bytes();
        Ok(changes)
    }

    /// Returns the changes to the stored views of the block of `envelopes` that follows the first
    /// `height` blocks. A correction that is not in `corrected_views` needs its entity's history.
    pub(super) fn changes_of(
        chain_store: &ChainStore,
        height: u64,
        envelopes: impl Iterator<Item = Arc<Unsealed>>,
        corrected_views: BTreeMap<String, Bytes>,
    ) -> Result<Vec<(Key, Bytes)>, Error> {
        let mut overlay = Self { corrected_views, ..Self::with_views(height) };
        for unsealed in envelopes {
            overlay.pass(Reader::patient(chain_store), &unsealed)?;
            // All envelopes are sealed together, so none is applied a second time.
            overlay.applied.last_mut().into_iter().for_each(|(_, effect)| effect.free_views());
        }
        let count = overlay.applied.len();
        overlay.seal(chain_store, count, height + 1)
    }

    /// Checks a correction. If it passes and there are views, returns the view after it.
    fn correct(
        &self,
        reader: Reader,
        event: &Event,
        correction: &Correction,
        check: Option<Check>,
    ) -> Result<Result<Option<View>, Rejected>, Error> {
        if let Some(encoded) = self.corrected_views.get(&event.id) {
            return Ok(Ok(Some(decode(encoded.clone())?)));
        }
        let (entity, id) = (&*event.entity, &*correction.corrects);
        // A wrong id is found without reading the history.
        if let Some(check) = check
            && !self.committed(entity).any(|it| it.id == id)
            && !reader.chain_store.has_event(entity, id)?
            && let Err(rejected) = check(event, Err(Uncorrectable::Unknown(id.into())))
        {
            return Ok(Err(rejected));
        }
        let mut history = self.history(reader, entity)?;
        let fold = |history: &History, without: Option<&str>| {
            self.has_views.then(|| history.view(reader, without)).transpose()
        };
        if let Some(check) = check {
            let verdict = match history.order.check(correction) {
                Ok(original) => {
                    let original = history.json(reader, original)?;
                    let original = erasable::reveal(&original, &mut self.finder(reader))?;
                    let view = fold(&history, Some(id))?.unwrap_or_default();
                    let view = self.revealed(reader, &view)?.unwrap_or(view);
                    check(event, Ok(Facts { entity: &view, corrected: Some(&original) }))
                }
                Err(why) => check(event, Err(why)),
            };
            if let Err(rejected) = verdict {
                return Ok(Err(rejected));
            }
        }
        history.push(event);
        Ok(Ok(fold(&history, None)?))
    }

    /// Returns `view` with its erasable values, if it has any.
    fn revealed(&self, reader: Reader, view: &View) -> Result<Option<View>, Error> {
        if !view.exists()
            || (self.values.is_empty() && reader.chain_store.values.blocks().is_empty())
        {
            return Ok(None);
        }
        view.revealed(&mut self.finder(reader))
    }

    fn finder(&self, reader: Reader) -> impl Find<Error> {
        let mut stored = Revealer::new(&reader.chain_store.values);
        move |digest: &Hash| match self.values.get(&digest[..]) {
            Some(value) => Ok(Some(value.clone())),
            None => stored.find(digest),
        }
    }

    /// Brings the view of `entity` into memory and returns its key, if there are views.
    fn load(&mut self, reader: Reader, entity: &str) -> Result<Option<Key>, Error> {
        if !self.has_views {
            return Ok(None);
        }
        let (store, key) = (reader.chain_store.view_store()?, Subject::Entity.key(entity));
        if self.views.contains_key(&key) {
            return Ok(Some(key));
        }
        let is_changed = self.evicted.contains(&key);
        let encoded = match store.get(&key)?.unwrap_or_default() {
            _ if is_changed => None,
            (height, stored) if height <= self.height => Some(stored),
            // A later block has changed the entity since the overlay was made.
            _ => self.pin.as_ref().and_then(|pin| pin.saved(&key)),
        };
        let view = match encoded {
            Some(encoded) => decode(encoded)?,
            None => self.history(reader, entity)?.view(reader, None)?,
        };
        let bytes = view.encoded_len();
        self.bytes += bytes;
        self.views.insert(key, Loaded { view, bytes, is_changed });
        Ok(Some(key))
    }

    fn advance(&mut self, event: &Event, step: &Step) {
        #[cfg(test)]
        if selvage_testkit::Bug::StaleView.is_planted() {
            return;
        }
        let loaded = self.views.get_mut(&step.key).expect("the view was loaded for this event");
        match &step.corrected {
            Some(view) => loaded.view = View::clone(view),
            None => loaded.view.push(event),
        }
        self.bytes -= loaded.bytes;
        (loaded.bytes, loaded.is_changed) = (loaded.view.encoded_len(), true);
        self.bytes += loaded.bytes;
    }

    fn count_bytes(&mut self) {
        let in_effects = self.applied.iter().map(|(_, effect)| effect.bytes());
        self.bytes = self.views.values().map(|loaded| loaded.bytes).chain(in_effects).sum();
    }

    fn history(&self, reader: Reader, entity: &str) -> Result<History, Error> {
        let mut history = reader.history(entity, self.height)?;
        self.committed(entity).for_each(|event| history.push(event));
        Ok(history)
    }

    /// Iterates over the events of `entity` that commit on top of the blocks.
    fn committed(&self, entity: &str) -> impl Iterator<Item = &Event> {
        let committed = self.applied.iter().filter(|(_, effect)| !effect.has_conflict);
        let events = committed.flat_map(|(unsealed, _)| unsealed.content.events());
        events.filter(move |event| event.entity == entity)
    }
}

fn decode(view: Bytes) -> Result<View, Error> {
    View::decode(view).map_err(|_| Error::Inconsistent("an entity's view does not decode"))
}

/// Iterates over the events that rules judge and views follow, which are all but the chain's own.
fn clients_events(content: &Content) -> impl Iterator<Item = &Event> {
    content.events().iter().filter(|event| event.entity != SYSTEM_ENTITY)
}
