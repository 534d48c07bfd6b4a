//! What became of an event: the chain knows as far as its block, and the Committer the rest.

use std::{mem, time::Duration};

use axum::{
    Json,
    extract::{Request, State},
    http::{Extensions, StatusCode},
};
use selvage_api::{Outcome, Outcomes, Status, Wait};
use selvage_event::{Object, json, limits::BULK_EVENTS_MAX};
use selvage_ledger::TxId;
use selvage_ordering::{Chain, Unavailable, Verdict};
use selvage_serve::api::{Error, Path, Query, Violation};
use tokio::time::{Instant, timeout_at};

use crate::{Api, body, committer::Committer, intake::invalid, off_reactor, unavailable};

/// Room for the most ids, each of the greatest length.
const IDS_BYTES_MAX: usize = 2 << 20;
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(25);
const TIMEOUT_MAX: Duration = Duration::from_secs(120);
/// How far past a request's deadline the chain may be with its answer.
const LOOKUP_TIME: Duration = Duration::from_millis(500);

/// A request's `wait` and `timeout`, and whom to ask.
pub(crate) struct Watch {
    chain: Chain,
    committer: Option<Committer>,
    wait: Option<Wait>,
    deadline: Instant,
}

pub(crate) async fn get(
    State(api): State<Api>,
    Path((name, id)): Path<(String, String)>,
    query: Query,
    extensions: Extensions,
) -> Result<(StatusCode, Json<Outcome>), Error> {
    let id = query.text("id").map_or(id, Into::into);
    let watch = Watch::new(&api, &api.chain_for(&name, &extensions)?, &query)?;
    let verdict = watch.verdict(&id).await?.ok_or_else(|| {
        Error::new(StatusCode::NOT_FOUND, format!("Event '{id:.300}' not found in chain '{name}'"))
    })?;
    let mut outcome = watch.describe(id, verdict);
    watch.ask_committer([&mut outcome]).await;
    Ok((watch.http_status([&outcome]), Json(outcome)))
}

/// The outcomes of many events, in the order asked.
pub(crate) async fn many(
    State(api): State<Api>,
    Path(name): Path<String>,
    query: Query,
    request: Request,
) -> Result<(StatusCode, Json<Outcomes>), Error> {
    let (head, body) = request.into_parts();
    let (body, _share) = body::read(body, &head.headers, IDS_BYTES_MAX).await?;
    let watch = Watch::new(&api, &api.chain_for(&name, &head.extensions)?, &query)?;
    let ids = off_reactor(move || event_ids(&body)).await??;
    let verdicts = watch.verdicts(ids.clone()).await?;
    let describe = |(id, verdict): (_, Option<_>)| Some(watch.describe(id, verdict?));
    let mut outcomes: Vec<_> = ids.into_iter().zip(verdicts).map(describe).collect();
    watch.ask_committer(outcomes.iter_mut().flatten()).await;
    Ok((watch.http_status(outcomes.iter().flatten()), Json(Outcomes { outcomes })))
}

fn event_ids(body: &[u8]) -> Result<Vec<String>, Error> {
    let text = json::decode(body).map_err(invalid)?;
    let list = match text.trim_start().starts_with('{') {
        true => Object::parse(&text, &["event_ids"]).map_err(invalid)?.get("event_ids"),
        false => None,
    };
    let ids = list.and_then(|list| serde_json::from_str::<Vec<String>>(list).ok());
    ids.filter(|ids| ids.len() <= BULK_EVENTS_MAX).ok_or_else(|| {
        let message = format!("Input should be an array of at most {BULK_EVENTS_MAX} strings");
        Violation::new("list_type", ["body", "event_ids"], message).into()
    })
}

impl Watch {
    pub(crate) fn new(api: &Api, chain: &Chain, query: &Query) -> Result<Self, Error> {
        let wait = wait(query)?;
        let committer = if wait == Some(Wait::Ordered) { None } else { api.committer(chain) };
        let deadline = Instant::now() + patience(query)?;
        Ok(Self { chain: chain.clone(), committer, wait, deadline })
    }

    /// How much longer the request waits, if it waits at all.
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.wait.map(|_| self.deadline - Instant::now())
    }

    /// The outcome of an event that has just been acknowledged, as far as the chain knows it. The
    /// acknowledgement stands even if the chain stops before it can say more.
    pub(crate) async fn acknowledged(&self, id: String, duplicate: bool) -> Outcome {
        let verdict = match duplicate || self.wait.is_some() {
            true => self.verdict(&id).await.ok().flatten(),
            false => None,
        };
        Outcome {
            duplicate: Some(duplicate),
            ..self.describe(id, verdict.unwrap_or(Verdict::Pending))
        }
    }

    /// The outcome of an event that has just been acknowledged, before anybody is asked.
    pub(crate) fn pending(&self, id: String, duplicate: bool) -> Outcome {
        Outcome { duplicate: Some(duplicate), ..self.describe(id, Verdict::Pending) }
    }

    /// The outcome that a dry run predicts, before anybody is asked.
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

    /// Takes the `outcomes` of a submission as far as the request asks, and gives its HTTP status.
    /// In a dry run, only a repeat can be on record.
    pub(crate) async fn follow(
        &self,
        mut outcomes: Vec<&mut Outcome>,
        dry_run: bool,
    ) -> StatusCode {
        outcomes.retain(|outcome| !dry_run || (outcome.success && outcome.duplicate == Some(true)));
        self.ask_chain(outcomes.iter_mut().map(|outcome| &mut **outcome)).await;
        self.ask_committer(outcomes.iter_mut().map(|outcome| &mut **outcome)).await;
        self.http_status(outcomes.iter().map(|outcome| &**outcome))
    }

    /// Takes many `outcomes` as far as [`Self::acknowledged`] takes one, with one question.
    async fn ask_chain(&self, outcomes: impl IntoIterator<Item = &mut Outcome>) {
        let may_be_further = |it: &&mut Outcome| self.wait.is_some() || it.duplicate == Some(true);
        let asked: Vec<_> = outcomes.into_iter().filter(may_be_further).collect();
        if asked.is_empty() {
            return;
        }
        let ids = asked.iter().map(|outcome| outcome.event_id.clone()).collect();
        let verdicts = self.verdicts(ids).await.unwrap_or_default();
        for (outcome, verdict) in asked.into_iter().zip(verdicts) {
            let Some(verdict) = verdict else { continue };
            let id = mem::take(&mut outcome.event_id);
            *outcome = Outcome { duplicate: outcome.duplicate, ..self.describe(id, verdict) };
        }
    }

    /// Takes those of `outcomes` that are in blocks further, where the Committer can.
    pub(crate) async fn ask_committer(&self, outcomes: impl IntoIterator<Item = &mut Outcome>) {
        let Some(committer) = &self.committer else { return };
        let ordered: Vec<_> =
            outcomes.into_iter().filter(|o| o.status == Status::Ordered).collect();
        let ids: Vec<&str> = ordered.iter().map(|outcome| &*outcome.event_id).collect();
        let statuses = committer.statuses(&ids, self.wait.map(|_| self.deadline)).await;
        for (outcome, committed) in ordered.into_iter().zip(statuses) {
            let Some(committed) = committed else { continue };
            outcome.status = status(committed);
            outcome.success = outcome.status == Status::Committed;
            outcome.message = match outcome.status {
                Status::Committed => "Event committed".into(),
                Status::Conflict => {
                    "The entity is not at the expected_version, so its state is unchanged".into()
                }
                _ => format!("The Committer did not accept the event: {committed}"),
            };
        }
    }

    /// 202 if the time ran out before all of `outcomes` got as far as was asked.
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

    async fn verdict(&self, id: &str) -> Result<Option<Verdict>, Error> {
        let found = match self.wait {
            Some(_) => {
                self.in_time(self.chain.wait(TxId(id), self.deadline - Instant::now())).await?
            }
            None => self.chain.find(TxId(id)).await.map_err(unavailable)?,
        };
        Ok(found.map(|found| found.verdict))
    }

    async fn verdicts(&self, ids: Vec<String>) -> Result<Vec<Option<Verdict>>, Error> {
        self.in_time(self.chain.verdicts(ids, self.patience().unwrap_or_default())).await
    }

    /// The chain's `answer`. A chain without a leader takes seconds to say so, and a request that
    /// waits does not stay for that.
    async fn in_time<T>(
        &self,
        answer: impl Future<Output = Result<T, Unavailable>>,
    ) -> Result<T, Error> {
        if self.wait.is_none() {
            return answer.await.map_err(unavailable);
        }
        let late = |_| {
            let message = "The chain did not answer within the timeout";
            Error::new(StatusCode::SERVICE_UNAVAILABLE, message)
                .with_header("retry-after", 1.into())
        };
        let end = self.deadline.max(Instant::now()) + LOOKUP_TIME;
        timeout_at(end, answer).await.map_err(late)?.map_err(unavailable)
    }

    fn describe(&self, event_id: String, verdict: Verdict) -> Outcome {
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
            duplicate: None,
        }
    }
}

/// How far a request wants events to get.
pub(crate) fn wait(query: &Query) -> Result<Option<Wait>, Error> {
    query.choice("wait", &[("ordered", Wait::Ordered), ("committed", Wait::Committed)])
}

/// How long a request is willing to wait.
pub(crate) fn patience(query: &Query) -> Result<Duration, Error> {
    let timeout = query.parse(
        "timeout",
        || format!("a number of seconds from 0 to {}", TIMEOUT_MAX.as_secs()),
        |text| Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|t| *t <= TIMEOUT_MAX),
    )?;
    Ok(timeout.unwrap_or(TIMEOUT_DEFAULT))
}

/// A Committer's status, in this API's words.
pub(crate) fn status(committed: selvage_ledger::Status) -> Status {
    match committed {
        selvage_ledger::Status::COMMITTED => Status::Committed,
        selvage_ledger::Status::MVCC_CONFLICT => Status::Conflict,
        _ => Status::Invalid,
    }
}
