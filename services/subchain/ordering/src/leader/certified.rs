//! Certifying the backlog in order, and remembering the envelopes that have passed until their block
//! is sealed. It runs the rules, so it may block.

use std::{collections::BTreeMap, sync::Arc};

use selvage_core::{Head, Unsealed};
use selvage_event::{Content, SYSTEM_ENTITY};
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::raft::Cut;

use super::{
    certification::Judge,
    dependencies::{entities, has_correction, needed},
    precheck::Precheck,
};
use crate::{
    Error,
    chain_store::{Effect, Overlay, Reader},
    hooks::Rejected,
    ledger::ReplicaLedger,
    rules_in_force::RulesInForce,
    spans,
};

/// The oldest envelopes of the backlog, which have passed the rules.
#[derive(Default)]
pub(super) struct Certified {
    /// The hash of the block that the envelopes follow.
    head_hash: Hash,
    rules_block: u64,
    pub(super) envelopes: Vec<Arc<Unsealed>>,
    /// If the rules name the entity, the entities after those envelopes.
    overlay: Overlay,
}

/// What one step of the sealer certifies against.
pub(super) struct Basis<'a> {
    pub(super) ledger: &'a ReplicaLedger,
    pub(super) precheck: &'a Precheck,
    pub(super) rules: RulesInForce,
    pub(super) head: Head,
}

impl Basis<'_> {
    /// Returns whether the finalizer has added an event to `cut` that the rules can see. The verdicts
    /// on the envelopes after that block were reached without it.
    pub(super) fn is_changed_by(&self, cut: &Cut) -> bool {
        let namespace = self.ledger.setup.identity.namespace();
        let is_clients =
            |entry| entities(&Content::read(entry, namespace)).any(|it| it != SYSTEM_ENTITY);
        self.rules.certifier.names_entity() && cut.additions.iter().any(is_clients)
    }
}

impl Certified {
    /// Forgets the verdicts that may not hold on `basis`, so that those envelopes are judged again.
    pub(super) fn rebase(&mut self, Basis { rules, head, .. }: &Basis) {
        let is_outdated = rules.certifier.names_entity() && self.head_hash != head.hash;
        if is_outdated || self.rules_block != rules.block {
            *self = Self {
                head_hash: head.hash,
                rules_block: rules.block,
                envelopes: Vec::new(),
                overlay: Overlay::with_views(head.height),
            };
        }
    }

    /// Judges `fresh`, the next envelopes of the backlog. The reasons for those that fail are added
    /// to `rejected`, by position in the backlog. Returns false if it stopped early to save memory,
    /// and the envelopes that have passed must be sealed now.
    pub(super) fn extend(
        &mut self,
        basis: &Basis,
        fresh: Vec<Arc<Unsealed>>,
        rejected: &mut BTreeMap<u32, String>,
    ) -> Result<bool, Error> {
        let setup = &*basis.ledger.setup;
        let judge = Judge { setup, rules: &basis.rules.certifier, is_awaited: &|| true };
        let names_entity = judge.rules.names_entity();
        for (place, unsealed) in (self.envelopes.len() as u32..).zip(fresh) {
            if self.overlay.is_full() {
                return Ok(false);
            }
            let mut span =
                spans::context(&unsealed.admitted).map(|it| it.child("ordering.certify"));
            let prechecked = basis.precheck.verdict(&unsealed.admitted, basis.rules.block);
            let mut effect = match prechecked {
                _ if names_entity => self.with_views(basis, &judge, &unsealed, prechecked)?,
                Some(effect) => effect,
                None => self.without_views(basis, &judge, &unsealed)?,
            };
            if let Some(Rejected(reason)) = effect.rejection.take() {
                // The span must not carry the reason, which may quote the event.
                span.iter_mut().for_each(|span| span.fail("a rule rejected it"));
                rejected.insert(place, reason);
                continue;
            }
            setup.metrics.certified.inc_by(unsealed.content.events().len().max(1) as u64);
            if names_entity {
                self.overlay.apply(&unsealed, effect);
            }
            self.envelopes.push(unsealed);
        }
        Ok(true)
    }

    /// Judges the next envelope under rules that name the entity, unless its `prechecked` verdict
    /// still holds.
    fn with_views(
        &mut self,
        Basis { ledger, precheck, .. }: &Basis,
        judge: &Judge,
        unsealed: &Unsealed,
        prechecked: Option<Effect>,
    ) -> Result<Effect, Error> {
        if let Some(effect) = prechecked {
            // The precheck's claim has kept other clients' events away from these entities, but a
            // finalizer can still have written to one.
            let reader = Reader::patient(&ledger.chain_store);
            if self.overlay.is_base_of(reader, &unsealed.content, &effect)? {
                return Ok(effect);
            }
            // This verdict may now change, and the verdicts on later envelopes may build on it.
            precheck.forget();
        }
        judge.in_order(&ledger.chain_store, &mut self.overlay, unsealed)
    }

    /// Judges the next envelope under rules that do not name the entity.
    fn without_views(
        &self,
        Basis { ledger, head, .. }: &Basis,
        judge: &Judge,
        unsealed: &Arc<Unsealed>,
    ) -> Result<Effect, Error> {
        if !has_correction(&unsealed.content) {
            return Ok(judge.alone(unsealed).into());
        }
        let all = [&self.envelopes[..], std::slice::from_ref(unsealed)].concat();
        let needed = needed(&all, |place| place == self.envelopes.len());
        let mut overlay = Overlay::without_views(head.height);
        for (earlier, _) in self.envelopes.iter().zip(needed).filter(|(_, is_needed)| *is_needed) {
            overlay.pass(Reader::patient(&ledger.chain_store), earlier)?;
        }
        judge.in_order(&ledger.chain_store, &mut overlay, unsealed)
    }

    /// Removes the envelopes that `cuts` put in the blocks up to `new_head`, and gives the chain
    /// store their changes to the views. If the chain prunes, it adds the corrected views to `cuts`.
    pub(super) fn remove(&mut self, basis: &Basis, cuts: &mut [Cut], new_head: &Head) {
        let (Basis { ledger, rules, head, .. }, mut count) = (basis, 0);
        for cut in cuts.iter_mut() {
            let places = count..count + cut.envelopes as usize;
            count = places.end;
            if rules.certifier.names_entity() && ledger.setup.archive.is_some() {
                cut.corrected_views = self.overlay.corrected_views(places);
            }
        }
        self.envelopes.drain(..count);
        // Unless `head_hash` is updated below, the views are computed from the blocks, and the next
        // step judges the remaining envelopes again.
        if !rules.certifier.names_entity() || cuts.last().is_none_or(|it| basis.is_changed_by(it)) {
            return;
        }
        match self.overlay.seal(&ledger.chain_store, count, new_head.height) {
            Ok(changes) => {
                ledger.chain_store.keep_precomputed(head.height, new_head.clone(), changes);
                self.head_hash = new_head.hash;
            }
            Err(error) => drop(ledger.report(error)),
        }
    }
}
