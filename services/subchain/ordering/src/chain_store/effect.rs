//! The result of judging one envelope, and what the envelope does to the entities if it passes.

use std::sync::Arc;

use prost::Message;
use selvage_event::View;
use selvage_storage::table::Key;

use crate::hooks::Rejected;

/// What becomes of an envelope at its place in the order.
#[derive(Clone, Default)]
pub(crate) struct Effect {
    /// The reason why the envelope is kept out of the blocks, if it is.
    pub(crate) rejection: Option<Rejected>,
    /// Whether an `expected_version` is wrong, so that the envelope is ordered and changes no entity.
    pub(super) has_conflict: bool,
    /// If views are kept, one step for each of the clients' events, up to the first that is rejected.
    pub(super) steps: Vec<Step>,
}

/// What one event does to its entity's view.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) key: Key,
    /// The version of the entity against which the event was judged.
    pub(super) version: Option<u64>,
    /// The view after a correction. Any other event is simply added to the view before it.
    pub(super) corrected: Option<Arc<View>>,
}

impl Effect {
    /// Returns the steps that change a view.
    pub(super) fn changes(&self) -> &[Step] {
        if self.has_conflict { &[] } else { &self.steps }
    }

    /// Returns the size of the views that the effect holds.
    pub(super) fn bytes(&self) -> usize {
        self.steps.iter().flat_map(|step| &step.corrected).map(|view| view.encoded_len()).sum()
    }

    /// Frees the views that the effect holds. It cannot be applied again afterwards.
    pub(super) fn free_views(&mut self) {
        self.steps.iter_mut().for_each(|step| step.corrected = None);
    }
}

/// A verdict that was reached without the entities' views.
impl From<Result<(), Rejected>> for Effect {
    fn from(verdict: Result<(), Rejected>) -> Self {
        Self { rejection: verdict.err(), ..Self::default() }
    }
}
