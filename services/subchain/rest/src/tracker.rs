//! Determines the outcomes of events. The chain knows whether an event is pending, rejected or in a
//! block, and the Committer knows the final status of an event that is in a block.

use std::{mem, time::Duration};

use axum::http::StatusCode;
use futures_util::FutureExt;
use selvage_api::{Outcome, Status, Wait};
use selvage_ledger::{BlockNumber, Height, TxId};
use selvage_ordering::{Chain, EventVerdict, Unavailable, Verdict};
use selvage_serve::api::{Error, Query};
use tokio::time::{Instant, timeout_at};

use crate::{
    Api,
    admission::send_again,
    committer::{Committer, Unreported},
    error::{message, retry_later, unavailable},
};

/// The approximate memory for tracking one event, which includes a few copies of a common id.
pub(crate) const TRACKED_BYTES: usize = 512;
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(25);
const TIMEOUT_MAX: Duration = Duration::from_secs(120);
/// How long after a request's deadline the chain may still answer, so that an event can be
/// acknowledged even with `timeout=0`.
const GRACE_TIME: Duration = Duration::from_secs(1);
/// The time that a call to the chain gets even if the grace time has passed.
const CALL_TIME_MIN: Duration = Duration::from_millis(250);

/// Looks up the outcomes of events for one request, and waits as its `wait` and `timeout` ask.
pub(crate) struct Tracker {
    chain: Chain,
    /// The chain's Committer, unless it has none or the request has `wait=ordered`.
    committer: Option<Committer>,
    wait: Option<Wait>,
    deadline: Instant,
}

impl Tracker {
    pub(crate) fn new(api: &Api, chain: &Chain, query: &Query) -> Result<Self, Error> {
        let wait = wait(query)?;
        let committer = if wait == Some(Wait::Ordered) { None } else { api.committer(chain) };
        if wait == Some(Wait::Committed) && committer.is_none() {
            api.check_can_commit(chain)?;
        }
        let deadline = Instant::now() + timeout(query)?;
        Ok(Self { chain: chain.clone(), committer, wait, deadline })
    }

    /// Returns the time left until the request's deadline, or `None` if the request does not wait.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.wait.map(|_| self.deadline - Instant::now())
    }

    /// Returns the outcome of an event that has just been acknowledged, before any lookup.
    pub(crate) fn pending(&self, id: String, duplicate: bool) -> Outcome {
        Outcome { duplicate: Some(duplicate), ..self.describe(id, Verdict::Pending) }
    }

    /// Returns the outcome that a dry run predicts, before any lookup.
    pub(crate) fn predicted(
        &self,
        id: String,
        duplicate: bool,
        rejection: Option<String>,
    ) -> Outcome {
        let verdict = rejection.map_or(Verdict::Pending, Verdict::Rejected);
        let mut outcome = Outcome { duplicate: Some(duplicate), ..self.describe(id, verdict) };
        if outcome.status == Status::Pending {
            outcome.message = format!("Event would be added to chain '{}'", self.chain.name());
        }
        outcome
    }

    /// Updates the `results` of a submission with each event's progress, waits as the request asks,
    /// and returns the HTTP status. A dry run looks up only the events that the chain already has.
    ///
    /// If a lookup fails, a new event keeps its acknowledgement. A retry gets a 503 instead, because
    /// an earlier response may have reported a later status for it.
    pub(crate) async fn track(
        &self,
        results: &mut [Result<Outcome, Error>],
        dry_run: bool,
    ) -> StatusCode {
        let is_recorded = |it: &Outcome| !dry_run || (it.success && it.duplicate == Some(true));
        let mut recorded: Vec<_> =
            results.iter_mut().filter(|result| result.as_ref().is_ok_and(is_recorded)).collect();
        let mut outcomes: Vec<_> = recorded.iter_mut().flat_map(|result| result.as_mut()).collect();
        let looked_up = match self.ask_chain(&mut outcomes).await {
            Ok(()) => self.ask_committer(outcomes).await,
            failed => failed,
        };
        if let Err(cause) = looked_up {
            for result in &mut recorded {
                if let Ok(Outcome { duplicate: Some(true), status, event_id, .. }) = result
                    && matches!(status, Status::Pending | Status::Ordered)
                {
                    **result = Err(send_again(message(&cause), event_id, true));
                }
            }
        }
        self.http_status(recorded.iter().flat_map(|result| result.as_ref()))
    }

    /// Does what [`Self::track`] does, for a single event.
    pub(crate) async fn track_one(
        &self,
        outcome: Outcome,
        dry_run: bool,
    ) -> Result<(StatusCode, Outcome), Error> {
        let mut results = [Ok(outcome)];
        let status = self.track(&mut results, dry_run).await;
        let [result] = results;
        Ok((status, result?))
    }

    /// Asks the chain for its verdict on acknowledged events. It skips new events if the request does
    /// not wait, because they are still pending.
    async fn ask_chain(&self, outcomes: &mut [&mut Outcome]) -> Result<(), Error> {
        let mut asked: Vec<_> = outcomes.iter_mut().collect();
        asked.retain(|outcome| self.wait.is_some() || outcome.duplicate == Some(true));
        let verdicts = match &asked[..] {
            [] => return Ok(()),
            [only] => vec![self.verdict(&only.event_id).await?],
            all => self.verdicts(all.iter().map(|it| it.event_id.clone()).collect()).await?,
        };
        for (outcome, verdict) in asked.into_iter().zip(verdicts) {
            let Some(verdict) = verdict else { continue };
            let id = mem::take(&mut outcome.event_id);
            **outcome = Outcome { duplicate: outcome.duplicate, ..self.describe(id, verdict) };
        }
        Ok(())
    }

    /// Asks the Committer for the final status of each ordered event, if there is a Committer.
    ///
    /// It fails with a 503 if an event may already have a final status that cannot be read now.
    pub(crate) async fn ask_committer(
        &self,
        outcomes: impl IntoIterator<Item = &mut Outcome>,
    ) -> Result<(), Error> {
        let Some(committer) = &self.committer else { return Ok(()) };
        let ordered: Vec<_> =
            outcomes.into_iter().filter(|o| o.status == Status::Ordered).collect();
        let ids: Vec<&str> = ordered.iter().map(|outcome| tx_id(outcome)).collect();
        // Only an event that this request has added is known not to have been committed long ago.
        let added_in = |it: &&mut Outcome| it.block.filter(|_| it.duplicate == Some(false));
        let first_block = BlockNumber(ordered.iter().map(added_in).min().flatten().unwrap_or(0));
        let deadline = self.wait.map(|_| self.deadline);
        let mut statuses = committer.statuses_since(first_block, &ids, deadline).await;
        let mut unreported = Vec::new();
        for (outcome, status) in ordered.iter().zip(&mut statuses) {
            // An event that this request has added cannot have been reported before.
            if let (None, Some(block), Some(index)) = (*status, outcome.block, outcome.index)
                && outcome.duplicate != Some(false)
            {
                let height = Height::new(BlockNumber(block), index);
                unreported.push(Unreported { id: tx_id(outcome), height, status });
            }
        }
        let recovered = committer.recover(unreported).await;
        for (outcome, committed) in ordered.into_iter().zip(statuses) {
            let Some(committed) = committed else { continue };
            outcome.status = status(committed);
            outcome.success = outcome.status == Status::Committed;
            outcome.message = match outcome.status {
                Status::Committed => "Event committed".into(),
                Status::Conflict if outcome.group_id.is_some() => {
                    "An entity of the atomic group is not at its expected_version, so no state changed".into()
                }
                Status::Conflict => {
                    "The entity is not at the expected_version, so its state is unchanged".into()
                }
                _ => format!("The Committer did not accept the event: {committed}"),
            };
        }
        recovered.map_err(|cause| retry_later(cause.to_string()))
    }

    /// Adds `corrected_by` to the outcomes of the events that have been corrected.
    pub(crate) async fn add_corrections(
        &self,
        outcomes: impl IntoIterator<Item = &mut Outcome>,
    ) -> Result<(), Error> {
        let ordered: Vec<_> = outcomes.into_iter().filter(|it| it.block.is_some()).collect();
        let ids = ordered.iter().map(|outcome| outcome.event_id.clone()).collect();
        let corrections = self.chain.corrected_by(ids).await.map_err(unavailable)?;
        ordered.into_iter().zip(corrections).for_each(|(outcome, by)| outcome.corrected_by = by);
        Ok(())
    }

    /// Returns 202 if the request waits and any of `outcomes` has not reached the awaited stage,
    /// and 200 otherwise.
    pub(crate) fn http_status<'a>(
        &self,
        outcomes: impl IntoIterator<Item = &'a Outcome>,
    ) -> StatusCode {
        let unfinished = |outcome: &Outcome| match outcome.status {
            Status::Pending => true,
            Status::Ordered => self.committer.is_some(),
            _ => false,
        };
        match self.wait.is_some() && outcomes.into_iter().any(unfinished) {
            true => StatusCode::ACCEPTED,
            false => StatusCode::OK,
        }
    }

    /// Returns the chain's verdict on an event, or `None` if the chain has no such event.
    pub(crate) async fn verdict(&self, id: &str) -> Result<Option<EventVerdict>, Error> {
        if let Some(verdict) = self.chain.pruned_verdict(id).await.map_err(unavailable)? {
            return Ok(Some(verdict));
        }
        let found = match self.wait {
            Some(_) => {
                self.in_time(self.chain.wait(TxId(id), self.deadline - Instant::now())).await?
            }
            None => self.chain.find(TxId(id)).await.map_err(unavailable)?,
        };
        Ok(found.map(Into::into))
    }

    /// Returns the chain's verdict on each of `ids`, with a single lookup.
    pub(crate) async fn verdicts(
        &self,
        ids: Vec<String>,
    ) -> Result<Vec<Option<EventVerdict>>, Error> {
        self.in_time(self.chain.verdicts(ids, self.time_left().unwrap_or(Duration::ZERO))).await
    }

    /// Awaits `work`, but not much past the deadline of a request that waits. Returns `None` if it
    /// had to cancel the work.
    pub(crate) fn limit<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> {
        limit(self.wait.map(|_| self.deadline), work)
    }

    /// Awaits the chain's `answer` like [`Self::limit`], and turns any failure into a 503.
    pub(crate) async fn in_time<T>(
        &self,
        answer: impl Future<Output = Result<T, Unavailable>>,
    ) -> Result<T, Error> {
        in_time(self.wait.map(|_| self.deadline), answer).await
    }

    /// Converts the chain's verdict on an event to its outcome.
    pub(crate) fn describe(&self, event_id: String, verdict: impl Into<EventVerdict>) -> Outcome {
        let EventVerdict { verdict, group_id } = verdict.into();
        let (status, message, height) = match verdict {
            Verdict::Pending => {
                (Status::Pending, format!("Event added to chain '{}'", self.chain.name()), None)
            }
            Verdict::Rejected(message) => (Status::Rejected, message, None),
            Verdict::Ordered(height) => {
                let mut message = format!("Event ordered in block {}", height.block);
                if self.wait == Some(Wait::Committed) && self.committer.is_none() {
                    message += Outcome::NO_COMMITTER;
                }
                (Status::Ordered, message, Some(height))
            }
        };
        Outcome {
            success: status != Status::Rejected,
            event_id,
            status,
            message,
            block: height.map(|height| height.block.0),
            index: height.map(|height| height.index),
            group_id,
            corrected_by: None,
            duplicate: None,
        }
    }
}

/// Awaits `work`, but not much past `deadline`. Without this limit, a chain that has no leader takes
/// seconds to report that.
fn limit<F: Future>(deadline: Option<Instant>, work: F) -> impl Future<Output = Option<F::Output>> {
    // This is not an async function, because that would hold a second copy of the large future.
    match deadline.map(|deadline| (deadline + GRACE_TIME).max(Instant::now() + CALL_TIME_MIN)) {
        Some(end) => timeout_at(end, work).map(Result::ok).left_future(),
        None => work.map(Some).right_future(),
    }
}

/// Awaits the chain's `answer`, but not much past `deadline`, and turns any failure into a 503.
pub(crate) async fn in_time<T>(
    deadline: Option<Instant>,
    answer: impl Future<Output = Result<T, Unavailable>>,
) -> Result<T, Error> {
    let late = || retry_later("The chain did not answer within the timeout");
    limit(deadline, answer).await.ok_or_else(late)?.map_err(unavailable)
}

/// Returns the id under which the Committer knows an event's transaction.
fn tx_id(outcome: &Outcome) -> &str {
    outcome.group_id.as_ref().unwrap_or(&outcome.event_id)
}

/// Parses the parameter `wait`, which is the stage that events should reach.
pub(crate) fn wait(query: &Query) -> Result<Option<Wait>, Error> {
    query.choice("wait", &[("ordered", Wait::Ordered), ("committed", Wait::Committed)])
}

/// Parses the parameter `timeout`, which is how long the request may wait.
pub(crate) fn timeout(query: &Query) -> Result<Duration, Error> {
    let timeout = query.parse(
        "timeout",
        || format!("a number of seconds from 0 to {}", TIMEOUT_MAX.as_secs()),
        |text| Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|t| *t <= TIMEOUT_MAX),
    )?;
    Ok(timeout.unwrap_or(TIMEOUT_DEFAULT))
}

/// Converts a Committer's status code to the REST API's status.
pub(crate) fn status(committed: selvage_ledger::Status) -> Status {
    match committed {
        selvage_ledger::Status::COMMITTED => Status::Committed,
        selvage_ledger::Status::MVCC_CONFLICT => Status::Conflict,
        _ => Status::Invalid,
    }
}
