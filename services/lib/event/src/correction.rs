//! Corrections, and the order in which an entity's events stand once they are applied.
//!
//! Each ordinary event of an entity opens a *place*. A correction takes the place of the event that
//! it names, and a void leaves that place empty. The *corrected order* lists the events that now
//! hold a place, by place.

use std::{collections::HashMap, convert::Infallible};

use crate::View;

/// What an event's fields `corrects` and `void` say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Correction {
    /// The id of the event that is replaced or withdrawn.
    pub corrects: String,
    /// Whether that event is withdrawn, so that nothing stands in its place.
    pub is_void: bool,
}

/// Why an event cannot be corrected. The messages are shown to the sender of the correction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Uncorrectable {
    /// The id is unknown, or its event did not commit, or is about another entity. The message does
    /// not tell these apart, because the sender may have no right to know.
    #[error("corrects: '{0}' is not a committed event of this entity")]
    Unknown(String),
    /// The event no longer holds its place.
    #[error("corrects: '{id}' has already been corrected by '{by}'; correct that event instead")]
    AlreadyCorrected {
        /// The event's id.
        id: String,
        /// The id of its correction.
        by: String,
    },
    /// A void names another void.
    #[error("corrects: '{0}' is itself a void; to undo it, correct it with the event to put back")]
    AlreadyVoid(String),
}

/// An entity's committed events with their places. Each event has an item of the caller's choice,
/// such as its JSON or its position in the chain. Building the order parses no JSON.
#[derive(Debug)]
pub struct CorrectedOrder<T> {
    /// The events in chain order, so that an event's index is the version that it gave the entity.
    events: Vec<Placed<T>>,
    indexes: HashMap<String, usize>,
    /// For each place, the index of the latest event that took it.
    holders: Vec<usize>,
}

#[derive(Debug)]
struct Placed<T> {
    item: T,
    place: usize,
    is_void: bool,
    corrected_by: Option<String>,
}

impl<T> Default for CorrectedOrder<T> {
    fn default() -> Self {
        Self { events: Vec::new(), indexes: HashMap::new(), holders: Vec::new() }
    }
}

impl<T> CorrectedOrder<T> {
    /// Adds the entity's next committed event.
    ///
    /// A SubChain commits no correction of an unknown or already corrected event. If a chain has
    /// one nevertheless, it opens a place of its own.
    pub fn push(&mut self, id: &str, correction: Option<&Correction>, item: T) {
        let index = self.events.len();
        let place = match correction.and_then(|it| self.holder(&it.corrects).ok()) {
            Some(original) => {
                self.events[original].corrected_by = Some(id.into());
                self.events[original].place
            }
            None => {
                self.holders.push(index);
                self.holders.len() - 1
            }
        };
        self.holders[place] = index;
        self.indexes.insert(id.into(), index);
        let is_void = correction.is_some_and(|it| it.is_void);
        self.events.push(Placed { item, place, is_void, corrected_by: None });
    }

    /// Checks that `correction` may be the entity's next event, and returns the original's item.
    pub fn check(&self, correction: &Correction) -> Result<&T, Uncorrectable> {
        let original = &self.events[self.holder(&correction.corrects)?];
        match original.is_void && correction.is_void {
            true => Err(Uncorrectable::AlreadyVoid(correction.corrects.clone())),
            false => Ok(&original.item),
        }
    }

    /// Returns the index of the event `id`, provided that it still holds its place.
    fn holder(&self, id: &str) -> Result<usize, Uncorrectable> {
        let index = *self.indexes.get(id).ok_or_else(|| Uncorrectable::Unknown(id.into()))?;
        match &self.events[index].corrected_by {
            Some(by) => Err(Uncorrectable::AlreadyCorrected { id: id.into(), by: by.clone() }),
            None => Ok(index),
        }
    }

    /// Returns the id of the event that replaced or withdrew the event `id`.
    pub fn corrected_by(&self, id: &str) -> Option<&str> {
        self.events[*self.indexes.get(id)?].corrected_by.as_deref()
    }

    /// Returns the entity's version, to which every event has added.
    pub fn version(&self) -> Option<u64> {
        (self.events.len() as u64).checked_sub(1)
    }

    /// Lists the events that stand, except the event `without`, in the corrected order. Each comes
    /// with the version that it gave the entity.
    pub fn standing(&self, without: Option<&str>) -> impl Iterator<Item = (u64, &T)> + use<'_, T> {
        let without = without.and_then(|id| self.indexes.get(id).copied());
        (self.holders.iter().copied())
            .filter(move |&index| Some(index) != without && !self.events[index].is_void)
            .map(|index| (index as u64, &self.events[index].item))
    }

    /// Folds the events that [`Self::standing`] lists into a view. `json` returns an item's event.
    pub fn view(&self, without: Option<&str>, json: impl Fn(&T) -> &[u8]) -> View {
        let Ok(view) = self.try_view(without, |item| Ok::<_, Infallible>(json(item)));
        view
    }

    /// Does what [`Self::view`] does, for items whose event may fail to load.
    pub fn try_view<'a, J: AsRef<[u8]>, E>(
        &'a self,
        without: Option<&str>,
        json: impl Fn(&'a T) -> Result<J, E>,
    ) -> Result<View, E> {
        let mut view = View::default();
        view.version = self.version();
        for (version, item) in self.standing(without) {
            view.apply(version, json(item)?.as_ref());
        }
        Ok(view)
    }
}
