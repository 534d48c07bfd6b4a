//! Deciding which submissions are new. It reads the disk, and so blocks.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use selvage_event::Event;
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::raft::{Accept, Admitted};

use crate::{
    Admission, Candidate, Error, Found, Verdict,
    archive::id_of,
    chain::unfit,
    ledger::ReplicaLedger,
    level,
    rejection::{Summary, fingerprint},
};

/// How far a signed event's timestamp may be from the leader's clock.
const CLOCK_SKEW_SECONDS: f64 = 300.0;
/// How long a nonce stays used: until no copy of its event could pass the clock.
const NONCE_MICROS: u64 = 600_000_000;

#[derive(Default)]
pub(super) struct Screened {
    pub(super) accept: Accept,
    /// They hold once `accept` has taken effect.
    pub(super) admissions: Vec<Vec<Admission>>,
}

pub(super) struct Screen<'a> {
    ledger: &'a ReplicaLedger,
    now_micros: u64,
    /// What a new submission gets in place of a record.
    refusal: Option<Admission>,
    accept: Accept,
    /// The ids and nonces in `accept`.
    ids: HashMap<Bytes, usize>,
    nonces: HashSet<Hash>,
}

impl<'a> Screen<'a> {
    pub(super) fn new(ledger: &'a ReplicaLedger, refusal: Option<Admission>) -> Self {
        let state = ledger.state();
        Self {
            ledger,
            now_micros: ledger.setup.now_micros(),
            refusal: refusal.or(state.is_locked_down().then_some(Admission::Lockdown)),
            accept: Accept { after: state.accepted, admitted: Vec::new() },
            ids: HashMap::new(),
            nonces: HashSet::new(),
        }
    }

    pub(super) fn all(ledger: &'a ReplicaLedger, lists: Vec<Vec<Admitted>>) -> Screened {
        let mut screen = Self::new(ledger, None);
        let judge = |list: Vec<_>| list.into_iter().map(|it| screen.judge(it)).collect();
        let admissions = lists.into_iter().map(judge).collect();
        Screened { accept: screen.accept, admissions }
    }

    pub(super) fn judge(&mut self, submission: Admitted) -> Admission {
        self.try_judge(submission).unwrap_or_else(|error| {
            self.ledger.report(error);
            Admission::Unknown
        })
    }

    /// A retry comes first: its timestamp may have aged, and its nonce is its own.
    fn try_judge(&mut self, submission: Admitted) -> Result<Admission, Error> {
        let envelope = &submission.envelope;
        let (id, event) = (id_of(envelope), self.event(envelope));
        if let Some(admission) = self.repeat(&submission, event.as_ref())? {
            return Ok(admission);
        }
        let (signed_at, nonce) = event.map_or((None, None), |event| (event.signed_at, event.nonce));
        let timely = |time: f64| (time - self.now_micros as f64 / 1e6).abs() <= CLOCK_SKEW_SECONDS;
        if !signed_at.is_none_or(timely) {
            return Ok(Admission::Stale);
        }
        if nonce.map(|nonce| self.is_used(&nonce)).transpose()? == Some(true) {
            return Ok(Admission::NonceReused);
        }
        if let Some(refusal) = self.refusal {
            return Ok(refusal);
        }
        if !self.ledger.state().book.has_room(&self.accept.admitted, &submission) {
            return Ok(Admission::Backpressure);
        }
        self.nonces.extend(nonce);
        self.ids.insert(envelope.slice_ref(id.as_bytes()), self.accept.admitted.len());
        self.accept.admitted.push(submission);
        Ok(Admission::Accepted)
    }

    /// The answer to a submission whose id is taken, or `None` if it is free.
    fn repeat(&self, new: &Admitted, event: Option<&Event>) -> Result<Option<Admission>, Error> {
        let id = id_of(&new.envelope);
        let in_this_lot = self.ids.get(id.as_bytes()).map(|place| Found {
            envelope: self.accept.admitted[*place].envelope.clone(),
            verdict: Verdict::Pending,
        });
        let earlier: Vec<_> = in_this_lot.into_iter().chain(self.ledger.records(id)?).collect();
        if earlier.is_empty() {
            return Ok(None);
        }
        let owner = event.map(Event::owner).unwrap_or_default();
        let fingerprint = fingerprint(&new.envelope, event);
        let is_at_destination = new.half.as_ref().is_some_and(|half| !half.at_source);
        let mut is_taken = self.ledger.state().format_level < level::REDACTED_REJECTIONS;
        for Found { envelope, verdict } in earlier {
            let summary = Summary::of(&envelope, self.ledger.setup.identity.namespace());
            // At a destination, a transaction's event and its tombstone stand for each other, and an
            // id that was once refused must stay refused.
            if is_at_destination || summary.owner().is_same_party(&owner) {
                let is_retry = fingerprint.is_some_and(|it| summary.has_fingerprint(&it));
                return Ok(Some(if is_retry {
                    Admission::Duplicate
                } else {
                    Admission::IdConflict
                }));
            }
            // Two chains agree on a transaction by its id alone, so no second one may have that.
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

    fn event(&self, envelope: &Bytes) -> Option<Event> {
        Event::read(envelope, self.ledger.setup.identity.namespace())
    }
}

/// What a submission would come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    /// Its answer.
    pub admission: Admission,
    /// The message of the rule that would reject it, if it would be accepted and then rejected.
    pub rejection: Option<String>,
}

/// Screens and certifies `envelopes` as one request, and records nothing. Any replica may.
pub(crate) fn try_out(
    ledger: &ReplicaLedger,
    envelopes: impl Iterator<Item = Bytes>,
) -> Vec<Trial> {
    let (mut screen, setup) = (Screen::new(ledger, None), &ledger.setup);
    let try_out = |envelope: Bytes| {
        let submission = Admitted { envelope: envelope.clone(), ..Admitted::default() };
        let admission = unfit(&envelope).unwrap_or_else(|| screen.judge(submission));
        let rejection = (admission == Admission::Accepted).then(|| {
            let (id, event) = (id_of(&envelope), screen.event(&envelope));
            let candidate =
                Candidate { chain: &setup.name, id, envelope: &envelope, event: event.as_ref() };
            setup.hooks.certify(&candidate).err()
        });
        Trial { admission, rejection: rejection.flatten() }
    };
    envelopes.map(try_out).collect()
}
