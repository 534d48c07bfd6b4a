//! Deciding which submissions are new. It reads the disk, and so blocks.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use selvage_event::Event;
use selvage_ledger::{Hash, envelope};
use selvage_proto::{
    applicationpb::Tx,
    decode,
    selvage::v1::raft::{Accept, Admitted},
};

use crate::{Admission, Error, archive::id_of, ledger::Ledger};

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
    ledger: &'a Ledger,
    now_micros: u64,
    /// What a new submission gets in place of a record.
    refusal: Option<Admission>,
    accept: Accept,
    /// The ids and nonces in `accept`.
    ids: HashMap<Bytes, usize>,
    nonces: HashSet<Hash>,
}

impl<'a> Screen<'a> {
    pub(super) fn new(ledger: &'a Ledger, refusal: Option<Admission>) -> Self {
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

    pub(super) fn all(ledger: &'a Ledger, lists: Vec<Vec<Admitted>>) -> Screened {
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
        if let Some(earlier) = self.earlier(id)? {
            let same = match (&event, self.event(&earlier)) {
                (Some(event), Some(earlier)) => event.fingerprint == earlier.fingerprint,
                _ => unendorsed(envelope).is_some_and(|tx| Some(tx) == unendorsed(&earlier)),
            };
            return Ok(if same { Admission::Duplicate } else { Admission::IdConflict });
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

    fn earlier(&self, id: &str) -> Result<Option<Bytes>, Error> {
        Ok(match self.ids.get(id.as_bytes()) {
            Some(place) => Some(self.accept.admitted[*place].envelope.clone()),
            None => self.ledger.find(id)?.map(|found| found.envelope),
        })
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

/// What a transaction does. A client that builds it again gets other ECDSA signatures.
fn unendorsed(entry: &Bytes) -> Option<Tx> {
    let tx = decode(entry.slice_ref(envelope::scan(entry).ok()?.data)).ok()?;
    Some(Tx { endorsements: Vec::new(), ..tx })
}
