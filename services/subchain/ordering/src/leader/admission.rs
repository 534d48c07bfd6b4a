//! The admission check, which separates new submissions from retries, conflicts and replays. It
//! performs blocking I/O.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use selvage_core::{
    cross::Footprint,
    id_of, level,
    rejection::{Summary, fingerprint, owner},
};
use selvage_event::Content;
use selvage_ledger::{Hash, TxId};
use selvage_proto::selvage::v1::raft::{Accept, Admitted};

use crate::{Admission, ENVELOPE_BYTES_MAX, Error, Lookup, Verdict, ledger::ReplicaLedger};

/// How far a signed event's timestamp may be from the leader's clock.
const CLOCK_SKEW_SECONDS: f64 = 300.0;
/// How long a nonce stays used. After this time, a replay of its event fails the timestamp check
/// instead.
const NONCE_MICROS: u64 = 600_000_000;

/// Returns the refusal for an envelope that no chain could accept, or `None` if it is well formed.
pub(crate) fn check_envelope(envelope: &Bytes) -> Option<Admission> {
    match envelope.len() {
        bytes if bytes > ENVELOPE_BYTES_MAX => Some(Admission::TooLarge),
        _ => id_of(envelope).is_empty().then_some(Admission::Malformed),
    }
}

/// The result of checking a batch of requests.
#[derive(Default)]
pub(super) struct CheckedBatch {
    pub(super) accept: Accept,
    /// The outcomes for each request. They are valid only once `accept` has taken effect.
    pub(super) admissions: Vec<Vec<Admission>>,
}

/// Checks submissions one by one, and collects the new ones in an Accept entry.
pub(super) struct AdmissionCheck<'a> {
    ledger: &'a ReplicaLedger,
    now_micros: u64,
    /// If this is set, new submissions get this answer instead of being accepted.
    refusal: Option<Admission>,
    accept: Accept,
    /// The position in `accept` of each id, including the ids of the events of atomic groups.
    ids: HashMap<Bytes, usize>,
    /// The nonces of the events in `accept`.
    nonces: HashSet<Hash>,
    /// The footprints of the cross-chain transactions in `accept`.
    footprints: Vec<Footprint>,
}

impl<'a> AdmissionCheck<'a> {
    pub(super) fn new(ledger: &'a ReplicaLedger, refusal: Option<Admission>) -> Self {
        let state = ledger.state();
        Self {
            ledger,
            now_micros: ledger.setup.now_micros(),
            refusal: refusal.or(state.is_locked_down().then_some(Admission::Lockdown)),
            accept: Accept { after: state.accepted, admitted: Vec::new() },
            ids: HashMap::new(),
            nonces: HashSet::new(),
            footprints: Vec::new(),
        }
    }

    /// Checks a batch, which has one list of submissions for each request.
    pub(super) fn all(ledger: &'a ReplicaLedger, lists: Vec<Vec<Admitted>>) -> CheckedBatch {
        let mut checker = Self::new(ledger, None);
        let check = |list: Vec<_>| list.into_iter().map(|it| checker.check(it)).collect();
        let admissions = lists.into_iter().map(check).collect();
        CheckedBatch { accept: checker.accept, admissions }
    }

    /// Returns the outcome for one submission. If a read fails, the outcome is unknown.
    pub(super) fn check(&mut self, submission: Admitted) -> Admission {
        self.try_check(submission).unwrap_or_else(|error| {
            self.ledger.report(error);
            Admission::Unknown
        })
    }

    /// Checks the id before the timestamp and the nonce. A retry must be recognised even though its
    /// timestamp has aged and its nonce is used.
    fn try_check(&mut self, submission: Admitted) -> Result<Admission, Error> {
        let envelope = &submission.envelope;
        let (id, content) = (id_of(envelope), self.content(envelope));
        if let Some(admission) = self.check_id(TxId(id), &submission, &content)? {
            return Ok(admission);
        }
        if let Content::Group(group) = &content {
            if !self.ledger.state().config.allows(level::ATOMIC_GROUPS) {
                return Ok(Admission::Unavailable);
            }
            // A retry has the same group id, and was recognised above.
            for event in group.events() {
                if self.check_id(TxId(&event.id), &submission, &content)?.is_some() {
                    return Ok(Admission::IdConflict);
                }
            }
        }
        let timely = |time: f64| (time - self.now_micros as f64 / 1e6).abs() <= CLOCK_SKEW_SECONDS;
        if !content.events().iter().filter_map(|event| event.signed_at).all(timely) {
            return Ok(Admission::Stale);
        }
        let mut nonces = Vec::new();
        for nonce in content.nonces() {
            if nonces.contains(&nonce) || self.is_used(&nonce)? {
                return Ok(Admission::NonceReused);
            }
            nonces.push(nonce);
        }
        if let Some(refusal) = self.refusal {
            return Ok(refusal);
        }
        if let Some(footprint) = Footprint::of(&submission, content.single()) {
            if !self.ledger.state().transactions.has_capacity(&self.footprints, &footprint) {
                return Ok(Admission::Backpressure);
            }
            self.footprints.push(footprint);
        }
        let place = self.accept.admitted.len();
        self.nonces.extend(nonces);
        self.ids.insert(envelope.slice_ref(id.as_bytes()), place);
        self.ids.extend(content.members().iter().map(|it| (it.id.clone().into(), place)));
        self.accept.admitted.push(submission);
        Ok(Admission::Accepted)
    }

    /// Returns the outcome for a submission whose id is taken, or `None` if the id is free.
    fn check_id(
        &self,
        id: TxId<'_>,
        new: &Admitted,
        content: &Content,
    ) -> Result<Option<Admission>, Error> {
        let in_this_batch = self.ids.get(id.as_bytes()).map(|place| Lookup {
            envelope: self.accept.admitted[*place].envelope.clone(),
            verdict: Verdict::Pending,
        });
        let earlier: Vec<_> = in_this_batch.into_iter().chain(self.ledger.records(id)?).collect();
        if earlier.is_empty() {
            return Ok(None);
        }
        let owner = owner(content);
        let fingerprint = fingerprint(&new.envelope, content);
        let is_at_destination = new.half.as_ref().is_some_and(|half| !half.at_source);
        let mut is_taken = !self.ledger.state().config.allows(level::REDACTED_REJECTIONS);
        for Lookup { envelope, verdict } in earlier {
            let summary = Summary::of(&envelope, self.ledger.setup.identity.namespace());
            // At the destination of a cross-chain transaction, the party is ignored. The event and
            // its tombstone have different submitters but stand for each other, and an id that was
            // once refused must stay refused.
            if is_at_destination || summary.owner().is_same_party(&owner) {
                let is_retry = fingerprint.is_some_and(|it| summary.has_fingerprint(&it));
                return Ok(Some(if is_retry {
                    Admission::Duplicate
                } else {
                    Admission::IdConflict
                }));
            }
            // Another party's rejection does not reserve the id, unless both events are
            // cross-chain. Two chains identify a transaction by its id alone, so no two
            // transactions may share one.
            is_taken |= !matches!(verdict, Verdict::Rejected(_))
                || (new.half.is_some() && summary.route().is_some());
        }
        Ok(is_taken.then_some(Admission::IdConflict))
    }

    fn is_used(&self, nonce: &Hash) -> Result<bool, Error> {
        if self.nonces.contains(nonce) || self.ledger.state().has_nonce(nonce) {
            return Ok(true);
        }
        let used = self.ledger.archive.nonce_used_micros(nonce)?;
        Ok(used.is_some_and(|used| self.now_micros.saturating_sub(used) <= NONCE_MICROS))
    }

    fn content(&self, envelope: &Bytes) -> Content {
        Content::read(envelope, self.ledger.setup.identity.namespace())
    }
}

/// The result of a dry run for one submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DryRun {
    /// The outcome that submitting it would have.
    pub admission: Admission,
    /// The message of the rule that would reject the submission after it was accepted, if any.
    pub rejection: Option<String>,
}

/// Runs the admission check on `envelopes` as one request, and records nothing. It works on any
/// replica, and leaves the rules to the caller.
pub(crate) fn dry_run(ledger: &ReplicaLedger, envelopes: Vec<Bytes>) -> Vec<DryRun> {
    let mut checker = AdmissionCheck::new(ledger, None);
    let dry_run = |envelope: Bytes| {
        let admission = check_envelope(&envelope)
            .unwrap_or_else(|| checker.check(Admitted { envelope, ..Admitted::default() }));
        DryRun { admission, rejection: None }
    };
    envelopes.into_iter().map(dry_run).collect()
}
