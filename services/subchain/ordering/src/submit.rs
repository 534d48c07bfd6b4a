//! Submitting envelopes at any replica, which forwards them to the leader in parts of bounded size.

use std::{collections::HashSet, iter::repeat_n, sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;
use selvage_core::{event_count, level, values::bytes_with_values};
use selvage_event::Content;
use selvage_proto::selvage::v1::{
    ErasableValue, Values,
    raft::{Admitted, Submit, WriteLimits, forward::Work},
};
use tokio::time::{Instant, timeout};

use crate::{
    Admission, Chain, DryRun, Phase, Unavailable, Viewer,
    error::ForwardError,
    leader::{self, check_envelope, entities, has_correction, refuse_new},
};

/// The most envelopes, and roughly the most bytes, in one call to the leader. A longer list is sent
/// in consecutive parts.
const PART_ENVELOPES: usize = 1000;
const PART_BYTES: usize = 2 << 20;
/// If the first clock comparison moves the time by more than this, earlier stamps were wrong.
const CORRECTION_MAX: Duration = Duration::from_secs(60);

/// An envelope to be ordered.
#[derive(Clone, Debug, Default)]
pub struct Submission {
    /// The entry that a block will hold.
    pub envelope: Bytes,
    /// The envelope's W3C trace context, if it is sampled.
    pub traceparent: Option<String>,
    /// The erasable values of the envelope's events, or the values that its erasure deletes.
    pub values: Option<Box<Values>>,
}

impl From<Bytes> for Submission {
    fn from(envelope: Bytes) -> Self {
        Self { envelope, ..Self::default() }
    }
}

impl Submission {
    /// Pairs an envelope with the `values` that were taken out of its events.
    pub fn with_values(envelope: Bytes, values: Vec<ErasableValue>) -> Self {
        let values = (!values.is_empty()).then(|| Values { values, ..Values::default() }.into());
        Self { envelope, values, traceparent: None }
    }

    /// Returns the size of the envelope together with its values.
    pub fn bytes(&self) -> usize {
        self.envelope.len() + self.values.as_ref().map_or(0, |it| it.encoded_len())
    }
}

impl Chain {
    /// Submits one envelope. Cancelling the call leaves its outcome unknown.
    pub async fn submit(&self, submission: impl Into<Submission>) -> Admission {
        self.submit_all(vec![submission.into()]).await[0]
    }

    /// Submits envelopes, which keep their order in the chain. Returns the outcome for each.
    pub async fn submit_all(&self, submissions: Vec<Submission>) -> Vec<Admission> {
        let (received_micros, start) = (self.setup.now_micros(), Instant::now());
        let mut refusals = Vec::with_capacity(submissions.len());
        let sizes = Vec::from_iter(submissions.iter().map(|it| event_count(&it.envelope)));
        let mut fit = Vec::with_capacity(submissions.len());
        for submission in submissions {
            let refusal = check_envelope(&submission.envelope, submission.bytes());
            if refusal.is_none() {
                fit.push(self.admitted(submission, received_micros));
            }
            refusals.push(refusal);
        }
        let mut answers = self.submit_in_parts(fit).await.into_iter();
        let answer = |refusal: Option<_>| refusal.or_else(|| answers.next()).expect("each has one");
        let admissions: Vec<Admission> = refusals.into_iter().map(answer).collect();
        self.setup.metrics.admission.observe(start.elapsed().as_secs_f64());
        self.count(&admissions, sizes);
        admissions
    }

    async fn submit_in_parts(&self, all: Vec<Admitted>) -> Vec<Admission> {
        let count = all.len();
        let mut admissions = Vec::with_capacity(count);
        // The entities for which an event has been refused. No later event may overtake that one.
        let mut reserved = HashSet::new();
        let mut has_caught_up = false;
        while admissions.len() < count {
            let is_reserved = |next: &Admitted| {
                !reserved.is_empty()
                    && entities(&self.content(&next.envelope)).any(|it| reserved.contains(it))
            };
            let would_overtake = is_reserved(&all[admissions.len()]);
            let (mut part, mut bytes) = (Vec::new(), 0);
            for next in all[admissions.len()..].iter().take(PART_ENVELOPES) {
                if bytes >= PART_BYTES || is_reserved(next) != would_overtake {
                    break;
                }
                bytes += bytes_with_values(next);
                part.push(next.clone());
            }
            let answers = match would_overtake {
                true => self.hold_back(part, &mut has_caught_up).await,
                false => self.submit_part(part).await,
            };
            let refused = all[admissions.len()..]
                .iter()
                .zip(&answers)
                .filter(|it| *it.1 == Admission::Reserved);
            for (submission, _) in refused {
                reserved.extend(entities(&self.content(&submission.envelope)).map(String::from));
            }
            // If part of a request must be retried, the rest is refused too. Otherwise it would
            // overtake that part.
            let refusal = answers.iter().find_map(|admission| match admission {
                Admission::Unknown | Admission::Unavailable => Some(Admission::Unavailable),
                Admission::Backpressure | Admission::Lockdown => Some(*admission),
                _ => None,
            });
            admissions.extend(answers);
            if let Some(refusal) = refusal {
                admissions.resize(count, refusal);
                break;
            }
        }
        admissions
    }

    /// Answers submissions that must not be accepted, because they would overtake a refused event.
    /// A retry among them gets its usual answer, so the replica catches up once in each request.
    async fn hold_back(&self, part: Vec<Admitted>, has_caught_up: &mut bool) -> Vec<Admission> {
        let replica = match std::mem::replace(has_caught_up, true) {
            true => self.replica(),
            false => self.synced_replica().await,
        };
        match replica {
            Ok(replica) => refuse_new(&replica.ledger, part, Admission::Reserved).await,
            Err(_) => vec![Admission::Unknown; part.len()],
        }
    }

    /// Forwards one part to the leader, and returns the outcomes. After a precheck, only the
    /// first few submissions may have one, but the first always does.
    pub(crate) async fn submit_part(&self, submissions: Vec<Admitted>) -> Vec<Admission> {
        self.send_to_leader(Submit { submissions, is_batch: false }).await
    }

    /// Submits the envelopes of separate requests together, which costs less than a call for each.
    /// All must come from one [`Party`](crate::Party), which is charged for them.
    ///
    /// No request may delay another, so this stops at the first envelope that would have to wait
    /// for a slow rule, an entity or room in the queue. It returns the outcomes of those before it,
    /// which may be none. The others have left no record: pass each to [`Self::submit`].
    pub async fn submit_batch(&self, submissions: &[Submission]) -> Vec<Admission> {
        // A leader of an earlier release would take the batch as one request.
        let replica = self.replica().ok();
        if !replica.is_some_and(|it| it.ledger.state().config.allows(level::PARTIAL_ANSWERS)) {
            return Vec::new();
        }
        let (received_micros, start) = (self.setup.now_micros(), Instant::now());
        let mut bytes = 0;
        let fitting = submissions.iter().take(PART_ENVELOPES).take_while(|it| {
            bytes += it.bytes();
            bytes <= PART_BYTES && check_envelope(&it.envelope, it.bytes()).is_none()
        });
        let admitted = fitting.map(|it| self.admitted(it.clone(), received_micros)).collect();
        let admissions =
            self.send_to_leader(Submit { submissions: admitted, is_batch: true }).await;
        let seconds = start.elapsed().as_secs_f64();
        admissions.iter().for_each(|_| self.setup.metrics.admission.observe(seconds));
        self.count(&admissions, submissions.iter().map(|it| event_count(&it.envelope)));
        admissions
    }

    /// Adds the outcomes to the metrics, once for each event. `sizes` gives each envelope's number
    /// of events.
    fn count(&self, admissions: &[Admission], sizes: impl IntoIterator<Item = usize>) {
        let by_event = admissions.iter().zip(sizes).flat_map(|(it, size)| repeat_n(*it, size));
        self.setup.metrics.count(&Vec::from_iter(by_event));
    }

    async fn send_to_leader(&self, submit: Submit) -> Vec<Admission> {
        let (count, answered_min) = (submit.submissions.len(), usize::from(!submit.is_batch));
        let max_wait = self.leader_timeout() + self.setup.config.batching.enqueue_timeout.0;
        let outcome = match self.replica() {
            Ok(_) if !self.is_time_trusted().await => Err(ForwardError::NoLeader),
            Ok(replica) => replica.forward(Work::Submit(submit), max_wait).await,
            Err(_) => Err(ForwardError::Closing),
        };
        let admission = match outcome {
            Ok(response) if (answered_min..=count).contains(&response.admissions.len()) => {
                return response
                    .admissions
                    .into_iter()
                    .map(|it| it.try_into().unwrap_or(Admission::Unknown))
                    .collect();
            }
            Ok(_) | Err(ForwardError::InDoubt) => Admission::Unknown,
            Err(ForwardError::Closing) if self.phase() == Phase::Shutdown => {
                Admission::Backpressure
            }
            Err(ForwardError::Closing | ForwardError::NoLeader) => Admission::Unavailable,
        };
        vec![admission; count]
    }

    /// Returns whether the time that [`Self::now`] has just given can be trusted. After a start,
    /// this waits until a majority of the voters have reported their clocks.
    async fn is_time_trusted(&self) -> bool {
        if self.setup.clock.has_been_compared() {
            return !self.setup.clock.is_uncertain();
        }
        let before = self.now();
        let compared = timeout(self.leader_timeout(), self.setup.clock.compared());
        let is_compared =
            matches!(self.stop.token().run_until_cancelled(compared).await, Some(Ok(())));
        self.stop.token().is_cancelled()
            || (is_compared
                && !self.setup.clock.is_uncertain()
                && self.now().abs_diff(before) < self.leader_timeout() + CORRECTION_MAX)
    }

    /// Performs a dry run: returns what [`Self::submit_all`] and the rules would answer now, and
    /// records nothing.
    pub async fn dry_run(&self, submissions: Vec<Submission>) -> Result<Vec<DryRun>, Unavailable> {
        let ledger = Arc::clone(&self.synced_replica().await?.ledger);
        leader::dry_run(ledger, submissions.into_iter().map(|it| self.admitted(it, 0)).collect())
            .await
    }

    /// Returns the form in which a submission of this handle's viewer goes to the leader.
    fn admitted(
        &self,
        Submission { envelope, traceparent, values }: Submission,
        received_micros: u64,
    ) -> Admitted {
        let Viewer { event_types, event_id_prefixes, entity_prefixes, .. } = &*self.viewer;
        let is_limited =
            event_types.is_some() || event_id_prefixes.is_some() || entity_prefixes.is_some();
        let write_limits = (is_limited && has_correction(&self.content(&envelope))).then(|| {
            Box::new(WriteLimits {
                event_types: event_types.clone().unwrap_or_default(),
                event_id_prefixes: event_id_prefixes.clone().unwrap_or_default(),
                entity_prefixes: entity_prefixes.clone().unwrap_or_default(),
            })
        });
        let traceparent = traceparent.unwrap_or_default();
        Admitted {
            envelope,
            received_micros,
            traceparent,
            write_limits,
            values,
            ..Admitted::default()
        }
    }

    fn content(&self, envelope: &Bytes) -> Content {
        Content::read(envelope, self.identity().namespace())
    }
}
