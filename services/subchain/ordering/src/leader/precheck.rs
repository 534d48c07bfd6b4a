//! The verdicts that the precheck has reached, on their way to the sealer.
//!
//! Accepted envelopes are sealed in order, so slow work in the sealer would delay every later
//! envelope. Slow rules and corrections are therefore judged [before they are
//! accepted](super::submission), which delays only their own request. The leader keeps each verdict
//! in memory until its envelope has left the backlog, and some are journaled too. The sealer judges
//! an envelope itself if it finds no verdict.

use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_core::{State, cross, id_of};
use selvage_event::Content;
use selvage_proto::selvage::v1::raft::Admitted;

use super::{Leader, dependencies::entities, trial::Judgement};
use crate::{chain_store::Effect, rules_in_force::RulesInForce};

#[derive(Default)]
pub(super) struct Precheck {
    /// The verdicts on envelopes that are accepted or about to be, by id.
    verdicts: Mutex<HashMap<String, Kept>>,
    /// Whether the verdicts in the journal have been [forgotten](Self::forget) too.
    ignores_journal: AtomicBool,
}

struct Kept {
    envelope: Bytes,
    judgement: Judgement,
    /// Whether the sealer has seen the envelope in the backlog.
    is_accepted: bool,
}

impl Precheck {
    /// Stores the verdict on an envelope that is about to be accepted.
    pub(super) fn keep(&self, envelope: Bytes, judgement: Judgement) {
        let id = id_of(&envelope).into();
        self.verdicts.lock().insert(id, Kept { envelope, judgement, is_accepted: false });
    }

    /// Drops the verdict on an envelope that may not have been accepted after all.
    pub(super) fn discard(&self, envelope: &Bytes) {
        self.verdicts.lock().remove(id_of(envelope));
    }

    /// Returns the verdict on an envelope of the backlog, if the rules of `rules_block` gave one.
    pub(super) fn verdict(&self, admitted: &Admitted, rules_block: u64) -> Option<Effect> {
        let mut verdicts = self.verdicts.lock();
        if !verdicts.is_empty()
            && let Some(kept) = verdicts.get_mut(id_of(&admitted.envelope))
        {
            kept.is_accepted = true;
            if kept.envelope == admitted.envelope && kept.judgement.rules_block == rules_block {
                return Some(kept.judgement.effect.clone());
            }
        }
        let journaled =
            admitted.prechecked.as_ref().filter(|_| !self.ignores_journal.load(SeqCst))?;
        // The decision on a cross-chain event replaces the rules.
        let holds = cross::decision(admitted)
            .map_or(journaled.rules_block == rules_block, |decision| decision.commit);
        holds.then(|| Effect::from_journal(journaled))?
    }

    /// Drops the verdicts on the envelopes that have left the backlog of `state`.
    pub(super) fn prune(&self, state: &State) {
        self.verdicts.lock().retain(|id, kept| !kept.is_accepted || state.unsealed(id).is_some());
    }

    /// Drops every verdict, because some may build on one that no longer holds.
    pub(super) fn forget(&self) {
        self.verdicts.lock().clear();
        self.ignores_journal.store(true, SeqCst);
    }
}

impl Leader {
    /// Returns whether `rules` may need the archive's values to judge one of `submissions`. The
    /// precheck then judges them, so that only their request waits for the bucket, or is refused.
    pub(super) async fn needs_pruned_values(
        &self,
        submissions: &[Admitted],
        rules: &RulesInForce,
    ) -> bool {
        if !rules.certifier.names_entity() || self.ledger.chain_store.values.announced_end() == 0 {
            return false;
        }
        // A cross-chain event is either prechecked anyway, or already decided.
        let envelopes = submissions.iter().filter(|it| it.half.is_none());
        let envelopes = Vec::from_iter(envelopes.map(|it| it.envelope.clone()));
        let found = self.ledger.read(move |ledger| {
            let mut all = BTreeSet::new();
            for envelope in &envelopes {
                let content = Content::read(envelope, ledger.setup.identity.namespace());
                all.extend(entities(&content).map(String::from));
            }
            for entity in all {
                if ledger.chain_store.refers_to_pruned_value(&entity)? {
                    return Ok(true);
                }
            }
            Ok(false)
        });
        found.await.unwrap_or(true)
    }
}
