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
    trial::EFFECT_BYTES_MAX,
};
use crate::{
    Error,
    archive::{Effect, Overlay},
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
    /// The effect of each envelope, if the rules name the entity.
    effects: Vec<Effect>,
}

/// What one step of the sealer certifies against.
pub(super) struct Basis<'a> {
    pub(super) ledger: &'a ReplicaLedger,
    pub(super) precheck: &'a Precheck,
    pub(super) rules: RulesInForce,
    pub(super) head: Head,
}

impl Certified {
    /// Forgets the verdicts that may not hold on `basis`, so that those envelopes are judged again.
    pub(super) fn rebase(&mut self, Basis { precheck, rules, head, .. }: &Basis) {
        let is_outdated = rules.certifier.names_entity() && self.head_hash != head.hash;
        if is_outdated {
            precheck.forget();
        }
        if is_outdated || self.rules_block != rules.block {
            *self = Self { head_hash: head.hash, rules_block: rules.block, ..Self::default() };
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
        let mut overlay = Overlay::with_views(basis.head.height);
        self.envelopes.iter().zip(&self.effects).for_each(|(it, effect)| overlay.apply(it, effect));
        let mut bytes: usize = self.effects.iter().map(Effect::bytes).sum();
        for (place, unsealed) in (self.envelopes.len() as u32..).zip(fresh) {
            if bytes > EFFECT_BYTES_MAX {
                return Ok(false);
            }
            let mut span =
                spans::context(&unsealed.admitted).map(|it| it.child("ordering.certify"));
            let prechecked = basis.precheck.take(unsealed.envelope());
            let prechecked = prechecked.filter(|it| it.rules_block == basis.rules.block);
            let prechecked = prechecked.map(|it| it.verdict);
            let verdict = if judge.rules.names_entity() {
                with_views(basis, &judge, &overlay, &unsealed, prechecked)?.map(Some)
            } else if let Some(verdict) = prechecked {
                verdict.map(|_| None)
            } else {
                self.without_views(basis, &judge, &unsealed)?.map(|()| None)
            };
            match verdict {
                Ok(effect) => {
                    setup.metrics.certified.inc_by(unsealed.content.events().len().max(1) as u64);
                    if let Some(effect) = effect {
                        overlay.apply(&unsealed, &effect);
                        bytes += effect.bytes();
                        self.effects.push(effect);
                    }
                    self.envelopes.push(unsealed);
                }
                Err(Rejected(reason)) => {
                    // The span must not carry the reason, which may quote the event.
                    span.iter_mut().for_each(|span| span.fail("a rule rejected it"));
                    rejected.insert(place, reason);
                }
            }
        }
        Ok(true)
    }

    /// Judges the next envelope under rules that do not name the entity.
    fn without_views(
        &self,
        Basis { ledger, head, .. }: &Basis,
        judge: &Judge,
        unsealed: &Arc<Unsealed>,
    ) -> Result<Result<(), Rejected>, Error> {
        if !has_correction(&unsealed.content) {
            return Ok(judge.alone(unsealed));
        }
        let all = [&self.envelopes[..], std::slice::from_ref(unsealed)].concat();
        let needed = needed(&all, |place| place == self.envelopes.len());
        let mut overlay = Overlay::without_views(head.height);
        for (earlier, _) in self.envelopes.iter().zip(needed).filter(|(_, is_needed)| *is_needed) {
            overlay.pass(&ledger.archive, earlier)?;
        }
        Ok(judge.in_order(&ledger.archive, &overlay, unsealed)?.map(drop))
    }

    /// Removes the envelopes that `cuts` put in the blocks up to `new_head`, and offers their
    /// effects to the views.
    pub(super) fn remove(
        &mut self,
        Basis { ledger, rules, head, .. }: &Basis,
        cuts: &[Cut],
        new_head: &Head,
    ) {
        let count: usize = cuts.iter().map(|cut| cut.envelopes as usize).sum();
        self.envelopes.drain(..count);
        if cuts.is_empty() || !rules.certifier.names_entity() {
            return;
        }
        let (effects, namespace) = (self.effects.drain(..count), ledger.setup.identity.namespace());
        let mut additions = cuts.iter().flat_map(|cut| &cut.additions);
        // If a finalizer writes to a client's entity, the views must be computed from the blocks,
        // and the next step finds that its basis has changed.
        if additions.all(|it| entities(&Content::read(it, namespace)).all(|it| it == SYSTEM_ENTITY))
        {
            ledger.archive.offer_views(head.height, new_head.clone(), effects);
            self.head_hash = new_head.hash;
        }
    }
}

/// Judges the next envelope under rules that name the entity, unless its `prechecked` verdict holds.
fn with_views(
    Basis { ledger, precheck, .. }: &Basis,
    judge: &Judge,
    overlay: &Overlay,
    unsealed: &Unsealed,
    prechecked: Option<Result<Option<Effect>, Rejected>>,
) -> Result<Result<Effect, Rejected>, Error> {
    match prechecked {
        Some(Err(rejected)) => return Ok(Err(rejected)),
        // A claim has kept the entities still. This is checked, because the effect becomes the views.
        Some(Ok(Some(effect)))
            if overlay.is_base_of(&ledger.archive, &unsealed.content, &effect)? =>
        {
            return Ok(Ok(effect));
        }
        Some(Ok(_)) => precheck.forget(),
        None => {}
    }
    judge.in_order(&ledger.archive, overlay, unsealed)
}
