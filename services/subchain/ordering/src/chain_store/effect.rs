//! The result of judging one envelope, and what the envelope does to the entities if it passes.

use std::sync::Arc;

use prost::Message;
use selvage_event::View;
use selvage_proto::selvage::v1::raft::{Prechecked, prechecked};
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
    /// The view against which the event was judged.
    pub(super) base: Base,
    /// The view after a correction. Any other event is simply added to the view before it.
    pub(super) corrected: Option<Arc<View>>,
}

/// Tells one of an entity's views from the others.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Base {
    version: Option<u64>,
    /// The versions are equal if a finalizer's event has taken the place of a rejected one.
    last_checksum: u32,
}

impl Base {
    pub(super) fn of(view: &View) -> Self {
        Self {
            version: view.version,
            last_checksum: view.last.as_deref().map_or(0, crc32c::crc32c),
        }
    }
}

impl Effect {
    /// Returns the journal's form of an effect that the rules of `rules_block` gave.
    pub(crate) fn to_journal(&self, rules_block: u64) -> Prechecked {
        let rejection = self.rejection.clone().map(|Rejected(reason)| reason);
        let step = |Step { key, base, corrected }: &Step| prechecked::Step {
            key: key.to_vec().into(),
            version: base.version,
            last_checksum: base.last_checksum,
            corrected: (corrected.as_ref().filter(|_| rejection.is_none()))
                .map(|view| view.encode_to_vec().into()),
        };
        let steps = self.steps.iter().map(step).collect();
        Prechecked { rules_block, rejection, steps, has_conflict: self.has_conflict }
    }

    /// Reverses [`Self::to_journal`]. Returns `None` if a step does not decode.
    pub(crate) fn from_journal(journaled: &Prechecked) -> Option<Self> {
        let step = |it: &prechecked::Step| {
            Some(Step {
                key: it.key[..].try_into().ok()?,
                base: Base { version: it.version, last_checksum: it.last_checksum },
                corrected: it
                    .corrected
                    .as_deref()
                    .map(View::decode)
                    .transpose()
                    .ok()?
                    .map(Arc::new),
            })
        };
        Some(Self {
            rejection: journaled.rejection.clone().map(Rejected),
            has_conflict: journaled.has_conflict,
            steps: journaled.steps.iter().map(step).collect::<Option<_>>()?,
        })
    }

    /// Returns whether the effect holds the view after a correction that has passed.
    pub(crate) fn has_corrected_view(&self) -> bool {
        self.rejection.is_none() && self.steps.iter().any(|step| step.corrected.is_some())
    }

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
