//! Turning the backlog into a Seal: certify, cut, finalize, sign. It runs hooks, and so blocks.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use bytes::Bytes;
use prost::Message;
use selvage_event::Event;
use selvage_ledger::{block, envelope, merkle, stamp};
use selvage_proto::{
    common::HeaderType,
    selvage::v1::{
        BlockStamp,
        raft::{Cut, Seal},
    },
};
use selvage_telemetry::trace::{Span, SpanExt, Spans};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{
    cutting::{self, Demand, full_block},
    vetting::Vetting,
};
use crate::{
    Candidate, Draft, ENVELOPE_BYTES_MAX, cross,
    hooks::shortened,
    ledger::ReplicaLedger,
    level,
    setup::{self, Setup},
    spans::{self, Signing},
    state::{Head, Unsealed},
};

/// How many envelopes one step certifies, so that slow rules do not hold back the first blocks.
const STEP_ENVELOPES: usize = 2000;
/// The bytes from which a Seal takes no more blocks. Only a finalizer can bring it near.
const SEAL_BYTES: usize = 4 << 20;
/// If the newest block is further ahead of the leader's clock than this, its time was wrong.
const AHEAD_MICROS_MAX: u64 = 300_000_000;
/// The start of 2026. An earlier time is that of a machine whose clock was never set.
const PLAUSIBLE_MICROS: u64 = 1_767_225_600_000_000;

pub(super) enum Step {
    /// The spans last until it is applied.
    Seal(Seal, Spans),
    /// There is more to certify.
    Continue,
    /// Nothing is due before then, unless the state changes or the demand does.
    Wait(Option<Instant>),
    Failed(String),
}

pub(super) struct Sealer<'a> {
    pub(super) ledger: &'a ReplicaLedger,
    pub(super) vetting: &'a Vetting,
    /// How many of the oldest unsealed envelopes have passed the rules.
    pub(super) certified: usize,
    pub(super) demand: Demand,
}

impl Sealer<'_> {
    /// What to do next, and `certified` once that is done.
    pub(super) fn step(&self) -> (Step, usize) {
        let (setup, start) = (&*self.ledger.setup, Instant::now());
        let state = self.ledger.state();
        if state.is_locked_down() {
            return (Step::Wait(None), self.certified);
        }
        let (head, rejections, level) = (state.head.clone(), state.rejections, state.format_level);
        let oldest: Vec<_> =
            state.backlog.iter().take(self.certified + STEP_ENVELOPES).cloned().collect();
        let whole = oldest.len() == state.backlog.iter().len();
        drop(state);

        let mut blocks = Blocks::after(head, level, setup);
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
            cutting::due(accepted, self.demand, setup.config.batching.batch_timeout.0)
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
            let signing = Signing::begin(blocks.head.height, &waiting[..count]);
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
            setup.meters.processing.observe(start.elapsed().as_secs_f64());
        }
        let step = match seal.cuts.is_empty() && seal.rejected.is_empty() {
            false => Step::Seal(seal, sealing.into_iter().collect()),
            true if whole => Step::Wait(due(waiting)),
            true => Step::Continue,
        };
        (step, waiting.len())
    }

    /// Those that pass. The others' reasons go to `rejected`.
    fn certify(
        &self,
        mut oldest: Vec<Arc<Unsealed>>,
        rejected: &mut BTreeMap<u32, String>,
    ) -> Vec<Arc<Unsealed>> {
        let Setup { name, hooks, meters, .. } = &*self.ledger.setup;
        let fresh = oldest.split_off(self.certified.min(oldest.len()));
        for (place, unsealed) in (oldest.len() as u32..).zip(fresh) {
            let mut span =
                spans::context(&unsealed.admitted).map(|it| it.child("ordering.certify"));
            let event = unsealed.event.as_ref();
            let candidate =
                Candidate { chain: name, id: &unsealed.id, envelope: unsealed.envelope(), event };
            let verdict = match cross::decision(&unsealed.admitted) {
                Some(decision) if decision.commit => Ok(()),
                Some(decision) => Err(shortened(decision.reason.clone())),
                None => self
                    .vetting
                    .take(unsealed.envelope())
                    .unwrap_or_else(|| hooks.certify(&candidate)),
            };
            match verdict {
                Ok(()) => {
                    meters.certified.inc();
                    oldest.push(unsealed);
                }
                Err(reason) => {
                    // The reason may quote the event.
                    span.iter_mut().for_each(|span| span.fail("a rule rejected it"));
                    rejected.insert(place, reason);
                }
            }
        }
        oldest
    }
}

/// Makes the blocks of one Seal, each on top of the last.
struct Blocks<'a> {
    setup: &'a Setup,
    head: Head,
    time_micros: u64,
    /// The wrong time of the block before, if the next block sets the time back.
    wrong_micros: Option<u64>,
}

impl<'a> Blocks<'a> {
    fn after(head: Head, format_level: u32, setup: &'a Setup) -> Self {
        // The last leader's clock may have been ahead of this one's.
        let last = BlockStamp::decode(head.stamp.clone()).unwrap_or_default().time_micros;
        let now = setup.now_micros();
        let sets_back = last > now + AHEAD_MICROS_MAX
            && now > PLAUSIBLE_MICROS
            && format_level >= level::CLOCK_CORRECTIONS
            && setup.clock.is_confirmed();
        let time_micros = if sets_back { now } else { now.max(last) };
        Self { setup, head, time_micros, wrong_micros: sets_back.then_some(last) }
    }

    /// The envelope of the event which records that the next block sets the time back, if it does.
    fn correction(&mut self) -> Option<Bytes> {
        let details = format!(r#"{{"previous_time_micros":{}}}"#, self.wrong_micros.take()?);
        let (id, time) =
            (stamp::correction_id(self.head.tip().next), Duration::from_micros(self.time_micros));
        let event = Event::system(&id, "clock_corrected", &details, time);
        Some(setup::wrap(&self.setup.identity, &event.expect("the details are valid")))
    }

    fn finalize(&mut self, submitted: &[Arc<Unsealed>]) -> Result<Cut, String> {
        let entries: Vec<_> =
            submitted.iter().map(|unsealed| unsealed.envelope().clone()).collect();
        let draft = Draft {
            number: self.head.height,
            previous_hash: &self.head.hash,
            time: UNIX_EPOCH + Duration::from_micros(self.time_micros),
            entries: &entries,
        };
        let finalizer = self.setup.hooks.finalizer.as_ref();
        let additions = finalizer.map_or(Ok(Vec::new()), |it| it.finalize(&draft))?;
        let is_transaction = |entry: &Bytes| {
            envelope::scan(entry)
                .is_ok_and(|it| it.kind == HeaderType::Message as i32 && !it.tx_id.is_empty())
        };
        let bytes: usize = additions.iter().map(Bytes::len).sum();
        if !additions.iter().all(is_transaction) || bytes > ENVELOPE_BYTES_MAX {
            return Err(format!(
                "it may add only transactions with ids, of {ENVELOPE_BYTES_MAX} bytes in all"
            ));
        }
        Ok(self.sign(entries, additions))
    }

    fn sign(&mut self, mut entries: Vec<Bytes>, mut additions: Vec<Bytes>) -> Cut {
        additions.extend(self.correction());
        let envelopes = entries.len() as u32;
        entries.extend_from_slice(&additions);
        let stamp = BlockStamp {
            time_micros: self.time_micros,
            merkle_root: Bytes::copy_from_slice(&merkle::root(&entries)),
            previous_stamp_hash: match &self.head.stamp[..] {
                [] => Bytes::new(),
                previous => Bytes::copy_from_slice(&Sha256::digest(previous)),
            },
            entries: entries.len() as u32,
        };
        let mut block = block::new(self.head.tip().next, &self.head.hash, entries);
        // Block 0 is the chain's only config.
        self.setup.identity.orderer().sign_block(&mut block, 0, stamp.encode_to_vec().into());
        self.head = Head::of(&block);
        let hash = Bytes::copy_from_slice(&self.head.hash);
        Cut { envelopes, additions, hash, metadata: block.metadata, traceparent: String::new() }
    }
}
