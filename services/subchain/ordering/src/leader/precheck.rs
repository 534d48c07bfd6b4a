//! The verdicts that the precheck has reached, on their way to the sealer.
//!
//! Accepted envelopes are sealed in order, so slow work in the sealer would delay every later
//! envelope. Slow rules and corrections are therefore judged [before they are
//! accepted](super::submission), which delays only their own request. The leader keeps the verdicts
//! in memory. The sealer judges an envelope itself if it finds none, as after a change of leader.

use std::collections::HashMap;

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::id_of;

use super::trial::Judgement;

#[derive(Default)]
pub(super) struct Precheck {
    /// The verdicts on envelopes that are accepted or about to be, by id. The sealer removes them.
    verdicts: Mutex<HashMap<String, (Bytes, Judgement)>>,
}

impl Precheck {
    /// Stores the verdict on an accepted envelope for the sealer.
    pub(super) fn keep(&self, envelope: Bytes, judgement: Judgement) {
        self.verdicts.lock().insert(id_of(&envelope).into(), (envelope, judgement));
    }

    /// Removes and returns the stored verdict on `envelope`, if there is one.
    pub(super) fn take(&self, envelope: &Bytes) -> Option<Judgement> {
        let mut verdicts = self.verdicts.lock();
        if verdicts.is_empty() {
            return None;
        }
        let (prechecked, judgement) = verdicts.remove(id_of(envelope))?;
        (prechecked == envelope).then_some(judgement)
    }

    /// Drops every verdict, because some may build on one that no longer holds.
    pub(super) fn forget(&self) {
        self.verdicts.lock().clear();
    }
}
