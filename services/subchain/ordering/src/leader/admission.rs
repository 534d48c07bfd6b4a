//! The admission check, which separates new submissions from retries, conflicts and replays. It
//! performs blocking I/O.

use std::{
    collections::{HashMap, HashSet},
    iter::repeat,
    sync::Arc,
};

use bytes::Bytes;
use selvage_core::{
    State, Unsealed,
    cross::{self, Footprint},
    id_of, level,
    rejection::{Summary, fingerprint, owner},
    values::bytes_with_values,
};
use selvage_event::{Content, Event, SYSTEM_ENTITY};
use selvage_ledger::{Hash, TxId};
use selvage_proto::selvage::v1::raft::{Accept, Admitted};
use selvage_rules::Certifier;
use selvage_task::blocking;

use super::{
    claims::{Claim, Claims, Others},
    dependencies::{entities, has_correction},
    retry::{is_retry, repeats_pruned},
    trial::Mode,
};
use crate::{
    Admission, ENVELOPE_BYTES_MAX, Error, Lookup, Verdict, ledger::ReplicaLedger, setup::Setup,
};

/// How far a signed event's timestamp may be from the leader's clock.
const CLOCK_SKEW_SECONDS: f64 = 300.0;
/// How long a nonce stays used. After this time, a replay of its event fails the timestamp check
/// instead.
const NONCE_MICROS: u64 = 600_000_000;

/// Returns the refusal for an envelope that no chain could accept, or `None` if it is well formed.
/// `bytes` is its size together with its erasable values.
pub(crate) fn check_envelope(envelope: &Bytes, bytes: usize) -> Option<Admission> {
    match bytes {
        bytes if bytes > ENVELOPE_BYTES_MAX => Some(Admission::TooLarge),
        _ => id_of(envelope).is_empty().then_some(Admission::Malformed),
    }
}

/// Answers new submissions with `refusal`. A retry needs no new record, so it still gets its usual
/// answer. It works on any replica.
pub(crate) async fn refuse_new(
    ledger: &Arc<ReplicaLedger>,
    all: Vec<Admitted>,
    refusal: Admission,
) -> Vec<Admission> {
    let ledger = Arc::clone(ledger);
    blocking(move || {
        let mut checker = AdmissionCheck::new(&ledger, Some(refusal));
        all.into_iter().map(|submission| checker.check_unclaimed(submission)).collect()
    })
    .await
}

/// One request's submissions.
#[derive(Default)]
pub(super) struct Request {
    pub(super) submissions: Vec<Admitted>,
    /// How the precheck has treated each submission. It is empty if there was no precheck.
    pub(super) modes: Vec<Mode>,
    pub(super) claim: Option<Arc<Claim>>,
}

/// The outcomes of a request's first submissions, and the submissions that must be sent again.
pub(super) struct Answer {
    pub(super) admissions: Vec<Admission>,
    pub(super) rest: Vec<Admitted>,
}

/// The result of checking a batch of requests.
#[derive(Default)]
pub(super) struct CheckedBatch {
    pub(super) accept: Accept,
    /// The answer to each request. They are valid only once `accept` has taken effect.
    pub(super) answers: Vec<Answer>,
}

/// The entities of the cross-chain events that wait for their decisions.
pub(super) struct Reserved {
    entities: HashSet<String>,
    /// Whether the entities are closed to all events. If the rules do not name the entity, only
    /// corrections depend on the decision.
    is_for_all: bool,
}

impl Reserved {
    pub(super) fn of(setup: &Setup, state: &State) -> Self {
        let held = state.transactions.all_held().flat_map(|held| entities(&held.content));
        let is_for_all = setup.rules.in_force(state).is_ok_and(|it| it.certifier.names_entity());
        Self { entities: held.map(Into::into).collect(), is_for_all }
    }

    fn refuses(&self, content: &Content) -> bool {
        (self.is_for_all || has_correction(content))
            && entities(content).any(|entity| self.entities.contains(entity))
    }
}

/// Checks submissions one by one, and collects the new ones in an Accept entry.
pub(super) struct AdmissionCheck<'a> {
    ledger: &'a ReplicaLedger,
    now_micros: u64,
    /// If this is set, new submissions get this answer instead of being accepted.
    refusal: Option<Admission>,
    reserved: Reserved,
    /// The rules in force, if they make any detail erasable in every event.
    erasing: Option<Arc<Certifier>>,
    accept: Accept,
    /// The position in `accept` of each id, including the ids of the events of atomic groups.
    ids: HashMap<Bytes, usize>,
    /// The nonces of the events in `accept`.
    nonces: HashSet<Hash>,
    /// The footprints of the cross-chain transactions in `accept`.
    footprints: Vec<Footprint>,
}

impl<'a> AdmissionCheck<'a> {
    fn new(ledger: &'a ReplicaLedger, refusal: Option<Admission>) -> Self {
        let state = ledger.state();
        Self {
            ledger,
            now_micros: ledger.setup.now_micros(),
            refusal: refusal.or(state.is_locked_down().then_some(Admission::Lockdown)),
            reserved: Reserved::of(&ledger.setup, &state),
            erasing: (ledger.setup.rules.in_force(&state).ok())
                .map(|rules| rules.certifier)
                .filter(|rules| !rules.erasable().is_empty()),
            accept: Accept { after: state.accepted, admitted: Vec::new() },
            ids: HashMap::new(),
            nonces: HashSet::new(),
            footprints: Vec::new(),
        }
    }

    /// Checks a batch of requests.
    pub(super) fn all(
        ledger: &'a ReplicaLedger,
        claims: &Claims,
        requests: Vec<Request>,
    ) -> CheckedBatch {
        let mut checker = Self::new(ledger, None);
        let answers = requests.into_iter().map(|it| checker.check_request(claims, it)).collect();
        CheckedBatch { accept: checker.accept, answers }
    }

    /// Returns the outcomes that `all` would have as one request, if no entity were claimed.
    pub(super) fn predict(
        ledger: &'a ReplicaLedger,
        reserved: Reserved,
        all: &[Arc<Unsealed>],
    ) -> Vec<Admission> {
        let mut checker = Self { reserved, ..Self::new(ledger, None) };
        let mut predict = |it: &Arc<Unsealed>| {
            check_envelope(it.envelope(), bytes_with_values(&it.admitted))
                .unwrap_or_else(|| checker.check_unclaimed(it.admitted.clone()))
        };
        all.iter().map(&mut predict).collect()
    }

    /// Checks a request's submissions, up to the first that must wait for a claim or a precheck.
    fn check_request(&mut self, claims: &Claims, request: Request) -> Answer {
        let (mut admissions, mut rest) = (Vec::new(), request.submissions.into_iter());
        for mode in request.modes.into_iter().chain(repeat(Mode::LeftToSealer)) {
            let Some(next) = rest.as_slice().first() else { break };
            let turn = |content: &Content| match mode {
                // The precheck has judged later envelopes without this one.
                Mode::Skipped => Others::Wait,
                Mode::LeftToSealer | Mode::Alone if has_correction(content) => Others::Wait,
                _ => claims.effect_on(entities(content), request.claim.as_deref()),
            };
            let Some(admission) = self.check(next, turn) else { break };
            admissions.push(admission);
            self.accept.admitted.extend(rest.next().filter(|_| admission == Admission::Accepted));
            // The precheck has judged later envelopes as if this one were accepted.
            if mode == Mode::InOrder && admission != Admission::Accepted {
                break;
            }
        }
        Answer { admissions, rest: rest.collect() }
    }

    fn check_unclaimed(&mut self, submission: Admitted) -> Admission {
        let admission = self.check(&submission, |_| Others::Pass).expect("nothing makes it wait");
        self.accept.admitted.extend((admission == Admission::Accepted).then_some(submission));
        admission
    }

    /// Returns the outcome for one submission, or `None` if it is new and its `turn` is to wait. If
    /// a read fails, the outcome is unknown. The caller must add an accepted submission to `accept`.
    fn check(
        &mut self,
        submission: &Admitted,
        turn: impl FnOnce(&Content) -> Others,
    ) -> Option<Admission> {
        let content = self.content(&submission.envelope);
        match self.objection(submission, &content) {
            Ok(None) => {}
            Ok(objection) => return objection,
            Err(error) => {
                self.ledger.report(error);
                return Some(Admission::Unknown);
            }
        }
        // A cross-chain event that is already rolled back changes no entity.
        if cross::decision(submission).is_none() {
            match if self.reserved.refuses(&content) { Others::Refused } else { turn(&content) } {
                Others::Pass => {}
                Others::Wait => return None,
                Others::Refused => {
                    // The claim could end while this batch is checked. A later event of the entity
                    // would then be accepted ahead of this one, so the entity stays reserved.
                    self.reserved.entities.extend(content.single().map(|it| it.entity.clone()));
                    return Some(Admission::Reserved);
                }
            }
        }
        if let Some(footprint) = Footprint::of(submission, content.single()) {
            if !self.ledger.state().transactions.has_capacity(&self.footprints, &footprint) {
                return Some(Admission::Backpressure);
            }
            self.footprints.push(footprint);
        }
        let (envelope, place) = (&submission.envelope, self.accept.admitted.len());
        self.nonces.extend(content.nonces());
        self.ids.insert(envelope.slice_ref(id_of(envelope).as_bytes()), place);
        self.ids.extend(content.members().iter().map(|it| (it.id.clone().into(), place)));
        Some(Admission::Accepted)
    }

    /// Returns the outcome for a submission that is not new, or that the chain cannot take now.
    ///
    /// It checks the id before the timestamp and the nonce. A retry must be recognised even though
    /// its timestamp has aged and its nonce is used.
    fn objection(
        &self,
        submission: &Admitted,
        content: &Content,
    ) -> Result<Option<Admission>, Error> {
        let id = id_of(&submission.envelope);
        if let Some(admission) = self.check_id(TxId(id), submission, content)? {
            return Ok(Some(admission));
        }
        let lacks = |level| !self.ledger.state().config.allows(level);
        if (matches!(content, Content::Group(_)) && lacks(level::ATOMIC_GROUPS))
            || (has_correction(content) && lacks(level::LINKS))
            || (submission.values.is_some() && lacks(level::ERASABLE_VALUES))
            || content.events().iter().any(|event| self.shows_erasable(event))
        {
            return Ok(Some(Admission::Unavailable));
        }
        // A retry of a group has the same group id, and was recognised above.
        for event in content.members() {
            if self.check_id(TxId(&event.id), submission, content)?.is_some() {
                return Ok(Some(Admission::IdConflict));
            }
        }
        let timely = |time: f64| (time - self.now_micros as f64 / 1e6).abs() <= CLOCK_SKEW_SECONDS;
        if !content.events().iter().filter_map(|event| event.signed_at).all(timely) {
            return Ok(Some(Admission::Stale));
        }
        let mut nonces = Vec::new();
        for nonce in content.nonces() {
            if nonces.contains(&nonce) || self.is_used(&nonce)? {
                return Ok(Some(Admission::NonceReused));
            }
            nonces.push(nonce);
        }
        Ok(self.refusal)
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
        // The archive is never read here, because every other submission would wait for it.
        let pending = self.ledger.pending(id);
        let (pruned, stored) = self.ledger.chain_store.local_records(id)?;
        let earlier: Vec<_> = in_this_batch.into_iter().chain(pending).chain(stored).collect();
        #[cfg(test)]
        if selvage_testkit::Bug::DoubledRetry.is_planted()
            && earlier.iter().all(|it| it.verdict != Verdict::Pending)
        {
            return Ok(None);
        }
        if earlier.is_empty() && pruned.is_none() {
            return Ok(None);
        }
        let owner = owner(content);
        let fingerprint = fingerprint(&new.envelope, content);
        let is_at_destination = new.half.as_ref().is_some_and(|half| !half.at_source);
        let mut is_taken = !self.ledger.state().config.allows(level::REDACTED_REJECTIONS);
        if let Some(pruned) = pruned {
            if is_at_destination || pruned.owner.is_same_party(&owner) {
                let is_same = fingerprint.is_some_and(|it| pruned.has_fingerprint(&it));
                let is_retry = repeats_pruned(self.ledger, &pruned, (new, content), is_same)?;
                return Ok(Some(if is_retry {
                    Admission::Duplicate
                } else {
                    Admission::IdConflict
                }));
            }
            is_taken = true;
        }
        for Lookup { envelope, verdict } in earlier {
            let summary = Summary::of(&envelope, self.ledger.setup.identity.namespace());
            // At the destination of a cross-chain transaction, the party is ignored. The event and
            // its tombstone have different submitters but stand for each other, and an id that was
            // once refused must stay refused.
            if is_at_destination || summary.owner().is_same_party(&owner) {
                let is_same = fingerprint.is_some_and(|it| summary.has_fingerprint(&it));
                let pending =
                    self.ids.get(id.as_bytes()).map(|place| &self.accept.admitted[*place]);
                let is_retry = is_retry(self.ledger, (&summary, pending), (new, content), is_same)?;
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

    /// Returns whether `event` would put a value in a block that the chain makes erasable. The
    /// replica that prepared it did not know the setting yet, and will by the time of a retry.
    fn shows_erasable(&self, event: &Event) -> bool {
        let rules = self.erasing.as_ref().filter(|_| event.entity != SYSTEM_ENTITY);
        rules.is_some_and(|rules| event.unconcealed(rules.erasable()).is_some())
    }

    fn is_used(&self, nonce: &Hash) -> Result<bool, Error> {
        if self.nonces.contains(nonce) || self.ledger.state().has_nonce(nonce) {
            return Ok(true);
        }
        let used = self.ledger.chain_store.nonce_used_micros(nonce)?;
        Ok(used.is_some_and(|used| self.now_micros.saturating_sub(used) <= NONCE_MICROS))
    }

    fn content(&self, envelope: &Bytes) -> Content {
        Content::read(envelope, self.ledger.setup.identity.namespace())
    }
}
