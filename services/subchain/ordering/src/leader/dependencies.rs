//! Finding the envelopes on which the verdicts on others depend.

use std::{collections::HashSet, sync::Arc};

use selvage_core::Unsealed;
use selvage_event::Content;

pub(crate) fn entities(content: &Content) -> impl Iterator<Item = &str> {
    content.events().iter().map(|event| event.entity.as_str())
}

pub(crate) fn has_correction(content: &Content) -> bool {
    content.events().iter().any(|event| event.correction.is_some())
}

/// Returns, for each of `all`, whether it must be judged in order. That is so if `is_wanted` picks
/// its position, or if it shares an entity with a later one that must.
pub(super) fn needed(all: &[Arc<Unsealed>], is_wanted: impl Fn(usize) -> bool) -> Vec<bool> {
    let (mut touched, mut needed) = (HashSet::new(), vec![false; all.len()]);
    for (place, unsealed) in all.iter().enumerate().rev() {
        let content = &unsealed.content;
        if is_wanted(place) || entities(content).any(|entity| touched.contains(entity)) {
            // Whether an atomic group commits depends on all of its entities.
            touched.extend(entities(content));
            needed[place] = true;
        }
    }
    needed
}
