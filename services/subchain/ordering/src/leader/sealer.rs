//! Turning the backlog into a Seal entry: certifying envelopes and grouping them into blocks. It
//! runs the hooks, so it may block.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use prost::Message;
use selvage_core::{State, Unsealed, rules, values::bytes_with_values};
use selvage_event::RESTORE_ID_PREFIX;
use selvage_proto::selvage::v1::raft::{Cut, Seal};
use selvage_telemetry::trace::{Span, Spans};

use super::{
    certified::{Basis, Certified},
    cutting::{self, CutRequests, full_block},
    precheck::Precheck,
    rules_change::{RulesChange, RulesVote},
    signing::{BlockSigner, FinalizerError},
};
use crate::{Error, clock::monotonic_now, ledger::ReplicaLedger, setup, spans::SigningSpans};

/// The most envelopes that one step certifies, so that slow rules do not delay the first blocks of
/// a long backlog.
const STEP_ENVELOPES: usize = 2000;
/// A Seal entry takes no more blocks once it has this many bytes. Only a finalizer's additions can
/// make it that large.
const SEAL_BYTES: usize = 4 << 20;

/// What the leader should do after one step of the sealer.
pub(super) enum Step {
    /// Propose this seal, and keep the spans open until it is applied.
    Seal(Seal, Spans),
    /// Run another step at once, because there is more to certify.
    Continue,
    /// Wait until the state changes, an early cut is requested, or this time is reached.
    Wait(Option<Instant>),
    /// Pause and try again, because the finalizer failed.
    Failed(FinalizerError),
}

pub(super) struct Sealer<'a> {
    pub(super) ledger: &'a ReplicaLedger,
    pub(super) precheck: &'a Precheck,
    pub(super) vote: &'a RulesVote,
    pub(super) cut_requests: CutRequests,
}

impl Sealer<'_> {
    /// Runs one step, and returns what to do next. `certified` is left as it must be once the seal
    /// that is returned, if any, has taken effect.
    pub(super) fn step(&self, certified: &mut Certified) -> Step {
        let (setup, start) = (&*self.ledger.setup, monotonic_now());
        let later = Step::Wait(Some(start + setup.tick()));
        if setup.clock.is_uncertain() {
            return later;
        }
        let state = self.ledger.state();
        if state.is_locked_down() {
            return Step::Wait(None);
        }
        let (head, rejections, config) =
            (state.head.clone(), state.rejections, state.config.clone());
        let (rules, change) =
            (setup.rules.in_force(&state), self.vote.change(&setup.rules, &state));
        // Rules that name the entity would stall sealing until the views are built from the archive.
        let chain_store = &self.ledger.chain_store;
        let awaits_views = change == RulesChange::Due
            && setup.rules.own.names_entity()
            && chain_store.views.height() < chain_store.first_local_block();
        let change = if awaits_views { RulesChange::None } else { change };
        let count = certified.envelopes.len() + STEP_ENVELOPES;
        let mut oldest: Vec<_> = state.backlog.iter().take(count).cloned().collect();
        let whole = oldest.len() == state.backlog.iter().len();
        let before_change =
            (change == RulesChange::Due && setup.archive.is_some() && rules.is_ok())
                .then(|| through_last_verdict(&state))
                .flatten();
        self.precheck.prune(&state);
        drop(state);

        let Some(mut blocks) = BlockSigner::after(head.clone(), &config, setup) else {
            return later;
        };
        let mut seal = Seal {
            previous_hash: Bytes::copy_from_slice(&head.hash),
            rejections,
            time_micros: blocks.time_micros,
            ..Seal::default()
        };
        if let Some(entry) = setup.identity.setup_entry().filter(|_| head.height == 1) {
            seal.cuts.push(blocks.sign(Vec::new(), vec![entry.clone()]));
            return Step::Seal(seal, Spans::default());
        }
        let awaits_restore = oldest.first().is_some_and(|it| it.id.starts_with(RESTORE_ID_PREFIX));
        match change {
            RulesChange::None => {}
            // The first block after a restore must begin with its event, which is sealed alone.
            _ if awaits_restore => {
                oldest.truncate(1);
                *certified = Certified::default();
            }
            RulesChange::Undecided => return Step::Wait(None),
            RulesChange::Due => match before_change {
                Some(count) => oldest.truncate(count),
                None => {
                    seal.cuts.push(self.record_own_rules(&mut blocks));
                    return Step::Seal(seal, Spans::default());
                }
            },
        }
        // The replica's status reports rules that this release cannot apply.
        let Ok(rules) = rules else { return later };

        let basis = Basis { ledger: self.ledger, precheck: self.precheck, rules, head };
        let is_urgent = match Self::certify(&basis, certified, oldest, &mut seal) {
            Ok(Some(has_room)) => !has_room || change != RulesChange::None,
            Ok(None) => return Step::Continue,
            Err(error) => {
                self.ledger.report(error);
                *certified = Certified::default();
                return later;
            }
        };
        let is_overdue = |waiting: &[_]| is_urgent || (whole && self.due(waiting) <= Some(start));
        let sealing =
            match self.cut(&basis, &certified.envelopes, is_overdue, &mut blocks, &mut seal) {
                Ok(sealing) => sealing,
                Err(reason) => {
                    *certified = Certified::default();
                    return Step::Failed(reason);
                }
            };
        if !certified.envelopes.is_empty() {
            setup.metrics.processing.observe((monotonic_now() - start).as_secs_f64());
        }
        certified.remove(&basis, &mut seal.cuts, &blocks.head);
        match seal.cuts.is_empty() && seal.rejected.is_empty() {
            false => Step::Seal(seal, sealing.into_iter().collect()),
            true if whole => {
                let next_look = awaits_views.then(|| start + setup.tick());
                Step::Wait(self.due(&certified.envelopes).into_iter().chain(next_look).min())
            }
            true => Step::Continue,
        }
    }

    /// Certifies those of `oldest` that are not certified yet, and adds the rejections to `seal`.
    /// Returns the result of [`Certified::extend`], or `None` while the views are catching up.
    fn certify(
        basis: &Basis,
        certified: &mut Certified,
        mut oldest: Vec<Arc<Unsealed>>,
        seal: &mut Seal,
    ) -> Result<Option<bool>, Error> {
        let Basis { ledger, rules, head, .. } = basis;
        if rules.certifier.names_entity() && !ledger.chain_store.follow_views(head.height)? {
            return Ok(None);
        }
        certified.rebase(basis);
        let fresh = oldest.split_off(certified.envelopes.len().min(oldest.len()));
        certified.extend(basis, fresh, &mut seal.rejected).map(Some)
    }

    /// Adds to `seal` the full blocks of `waiting`, and a last block of the rest if that is overdue.
    /// It stops after a block that changes the `basis` of the later verdicts. Returns the spans to
    /// keep open until the seal is applied.
    fn cut(
        &self,
        basis: &Basis,
        mut waiting: &[Arc<Unsealed>],
        is_overdue: impl Fn(&[Arc<Unsealed>]) -> bool,
        blocks: &mut BlockSigner,
        seal: &mut Seal,
    ) -> Result<Vec<Span>, FinalizerError> {
        let (mut sealing, mut bytes) = (Vec::new(), 0);
        while !waiting.is_empty() && bytes < SEAL_BYTES {
            let sizes = waiting.iter().map(|unsealed| bytes_with_values(&unsealed.admitted));
            let full = full_block(sizes, self.ledger.setup.config.batching.block_size);
            let Some(count) = full.or_else(|| is_overdue(waiting).then_some(waiting.len())) else {
                break;
            };
            let signing = SigningSpans::begin(blocks.head.tip().next, &waiting[..count]);
            let mut cut = match blocks.finalize(&waiting[..count]) {
                Ok(cut) => cut,
                Err(reason) => {
                    signing.fail();
                    return Err(reason);
                }
            };
            sealing.extend(signing.finish(&mut cut));
            bytes += cut.encoded_len();
            let is_last = basis.is_changed_by(&cut);
            seal.cuts.push(cut);
            if is_last {
                keep_rejections_up_to_last_cut(seal);
                break;
            }
            waiting = &waiting[count..];
        }
        Ok(sealing)
    }

    fn due(&self, waiting: &[Arc<Unsealed>]) -> Option<Instant> {
        let accepted = waiting.iter().map(|unsealed| unsealed.since);
        cutting::due(accepted, self.cut_requests, self.ledger.setup.config.batching.batch_timeout.0)
    }

    /// Signs the block whose only event puts this replica's own rules in force.
    fn record_own_rules(&self, blocks: &mut BlockSigner) -> Cut {
        let (setup, time) = (&self.ledger.setup, Duration::from_micros(blocks.time_micros));
        let event = rules::event(blocks.head.tip().next, setup.rules.own.text(), time);
        blocks.sign(Vec::new(), vec![setup::wrap(&setup.identity, &event)])
    }
}

/// Returns how many envelopes the backlog has up to the last that has a journaled verdict of the rules
/// in force, if there is one. A chain that prunes seals those before it changes its rules, because
/// judging one again may need the archive.
fn through_last_verdict(state: &State) -> Option<usize> {
    let has_verdict = |it: &Unsealed| {
        it.admitted.prechecked.as_ref().is_some_and(|it| it.rules_block == state.rules.block)
    };
    (1..).zip(state.backlog.iter()).filter(|(_, it)| has_verdict(it)).map(|it| it.0).last()
}

/// Removes the rejections of the envelopes that come after the last one in `seal`'s blocks.
fn keep_rejections_up_to_last_cut(seal: &mut Seal) {
    let in_blocks: u32 = seal.cuts.iter().map(|cut| cut.envelopes).sum();
    let mut earlier_rejections = 0;
    seal.rejected.retain(|place, _| {
        let passed_before = place - earlier_rejections;
        earlier_rejections += 1;
        passed_before < in_blocks
    });
}
