//! Turning the backlog into a Seal entry: certifying envelopes and grouping them into blocks. It
//! runs the hooks, so it may block.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use bytes::Bytes;
use prost::Message;
use selvage_core::{Unsealed, cross};
use selvage_proto::selvage::v1::raft::Seal;
use selvage_telemetry::trace::{Span, Spans};

use super::{
    certification::certify,
    cutting::{self, CutRequests, full_block},
    precheck::Precheck,
    signing::{BlockSigner, FinalizerError},
};
use crate::{
    clock::monotonic_now,
    hooks::Rejected,
    ledger::ReplicaLedger,
    spans::{self, SigningSpans},
};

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
    /// How many of the oldest envelopes in the backlog have already passed the rules.
    pub(super) certified: usize,
    pub(super) cut_requests: CutRequests,
}

impl Sealer<'_> {
    /// Runs one step. Returns what to do next, and the value that `certified` has after that.
    pub(super) fn step(&self) -> (Step, usize) {
        let (setup, start) = (&*self.ledger.setup, monotonic_now());
        if setup.clock.is_uncertain() {
            return (Step::Wait(Some(start + setup.tick())), self.certified);
        }
        let state = self.ledger.state();
        if state.is_locked_down() {
            return (Step::Wait(None), self.certified);
        }
        let (head, rejections, config) =
            (state.head.clone(), state.rejections, state.config.clone());
        let oldest: Vec<_> =
            state.backlog.iter().take(self.certified + STEP_ENVELOPES).cloned().collect();
        let whole = oldest.len() == state.backlog.iter().len();
        drop(state);

        let Some(mut blocks) = BlockSigner::after(head, &config, setup) else {
            return (Step::Wait(Some(start + setup.tick())), self.certified);
        };
        let mut seal = Seal {
            previous_hash: Bytes::copy_from_slice(&blocks.head.hash),
            rejections,
            time_micros: blocks.time_micros,
            ..Seal::default()
        };
        if let Some(entry) = setup.identity.setup_entry().filter(|_| blocks.head.height == 1) {
            seal.cuts.push(blocks.sign(Vec::new(), vec![entry.clone()]));
            return (Step::Seal(seal, Spans::default()), self.certified);
        }

        let passed = self.certify(oldest, &mut seal.rejected);
        let due = |waiting: &[Arc<Unsealed>]| {
            let accepted = waiting.iter().map(|unsealed| unsealed.since);
            cutting::due(accepted, self.cut_requests, setup.config.batching.batch_timeout.0)
        };
        let (mut waiting, mut bytes) = (&passed[..], 0);
        let mut sealing = Vec::<Span>::new();
        while !waiting.is_empty() && bytes < SEAL_BYTES {
            let sizes = waiting.iter().map(|unsealed| unsealed.envelope().len());
            let overdue = || (whole && due(waiting) <= Some(start)).then_some(waiting.len());
            let Some(count) = full_block(sizes, setup.config.batching.block_size).or_else(overdue)
            else {
                break;
            };
            let signing = SigningSpans::begin(blocks.head.tip().next, &waiting[..count]);
            let mut cut = match blocks.finalize(&waiting[..count]) {
                Ok(cut) => cut,
                Err(reason) => {
                    signing.fail();
                    return (Step::Failed(reason), self.certified);
                }
            };
            sealing.extend(signing.finish(&mut cut));
            bytes += cut.encoded_len();
            seal.cuts.push(cut);
            waiting = &waiting[count..];
        }
        if !passed.is_empty() {
            setup.metrics.processing.observe((monotonic_now() - start).as_secs_f64());
        }
        let step = match seal.cuts.is_empty() && seal.rejected.is_empty() {
            false => Step::Seal(seal, sealing.into_iter().collect()),
            true if whole => Step::Wait(due(waiting)),
            true => Step::Continue,
        };
        (step, waiting.len())
    }

    /// Returns the envelopes that pass the rules. The reasons for the others are added to
    /// `rejected`, by position in the backlog.
    fn certify(
        &self,
        mut oldest: Vec<Arc<Unsealed>>,
        rejected: &mut BTreeMap<u32, String>,
    ) -> Vec<Arc<Unsealed>> {
        let setup = &*self.ledger.setup;
        let fresh = oldest.split_off(self.certified.min(oldest.len()));
        for (place, unsealed) in (oldest.len() as u32..).zip(fresh) {
            let mut span =
                spans::context(&unsealed.admitted).map(|it| it.child("ordering.certify"));
            let Unsealed { id, content, .. } = &*unsealed;
            let verdict = match cross::decision(&unsealed.admitted) {
                Some(decision) if decision.commit => Ok(()),
                Some(decision) => Err(Rejected::new(&decision.reason)),
                None => self
                    .precheck
                    .take(unsealed.envelope())
                    .unwrap_or_else(|| certify(setup, id, unsealed.envelope(), content)),
            };
            match verdict {
                Ok(()) => {
                    setup.metrics.certified.inc_by(content.events().len().max(1) as u64);
                    oldest.push(unsealed);
                }
                Err(Rejected(reason)) => {
                    // The span must not carry the reason, which may quote the event.
                    span.iter_mut().for_each(|span| span.fail("a rule rejected it"));
                    rejected.insert(place, reason);
                }
            }
        }
        oldest
    }
}
