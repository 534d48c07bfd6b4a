//! Sends rows in order, and collects their outcomes.
//!
//! Each request is sent only after the previous one is acknowledged, because two requests in flight
//! could overtake each other. Outcomes are fetched concurrently, so sending never waits for a
//! block.

use std::time::Duration;

use selvage_client::rest::{self, BulkResult, DryRun, Outcome, RawJson, Refusal, Status, Wait};
use tokio::{sync::mpsc, time::Instant};

use super::{
    job::{Import, Summary},
    report::Report,
    staged::StagedRow,
};
use crate::{
    error::Error, read::json_text::with_member, send::sign_and_encode, spool::SpoolReader,
};

/// The most acknowledged batches that may be waiting for their outcomes.
const BATCHES_AHEAD: usize = 8;
/// How long one request for outcomes may wait on the server.
const POLL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the Committer after the last row, so that the user can read the state
/// straight away.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const ID_CONFLICT: u16 = 409;

/// A batch of rows, each with the server's refusal if it was not accepted.
type Batch = Vec<(StagedRow, Option<Refusal>)>;

pub(super) async fn run(
    import: &Import<'_>,
    mut rows: SpoolReader<StagedRow>,
    report: &Report<'_>,
) -> Result<Summary, Error> {
    let (sender, mut acknowledged) = mpsc::channel(BATCHES_AHEAD);
    let send = async move {
        while let Some(batch) = rows.batch()? {
            let _ = sender.send(send_new(import, batch).await?).await;
            import.notify(rows.progress("sending"));
        }
        Ok(())
    };
    let follow = async {
        let (mut summary, mut last) = (Summary::default(), None);
        while let Some(batch) = acknowledged.recv().await {
            last = count_outcomes(import, batch, report, &mut summary).await?.last.or(last);
        }
        settle(import, last).await;
        Ok::<_, Error>(summary)
    };
    Ok(tokio::try_join!(send, follow)?.1)
}

/// Waits a little for the Committer to decide the event `last`.
pub(super) async fn settle(import: &Import<'_>, last: Option<String>) {
    // The result does not matter, because the rows are already in blocks.
    let _ = import.chain.outcomes(last.as_slice(), Some((Wait::Committed, COMMIT_TIMEOUT))).await;
}

/// Sends the rows that the chain does not have.
pub(super) async fn send_new(import: &Import<'_>, rows: Vec<StagedRow>) -> Result<Batch, Error> {
    let new: Vec<_> = rows.iter().filter(|row| !row.is_known).collect();
    let mut results = submit(import, &new, None).await?.into_iter();
    let settle = |mut row: StagedRow| match (!row.is_known).then(|| results.next()).flatten() {
        Some(BulkResult::Refused(it)) if is_ours(&row, &it) => {
            row.is_known = true;
            (row, None)
        }
        Some(BulkResult::Refused(refusal)) => (row, Some(refusal)),
        Some(BulkResult::Accepted(_)) | None => (row, None),
    };
    Ok(rows.into_iter().map(settle).collect())
}

/// Submits rows in order, and retries until each has a final result. If `dry_run` is given, nothing
/// is recorded.
pub(super) async fn submit(
    import: &Import<'_>,
    rows: &[&StagedRow],
    dry_run: Option<&DryRun>,
) -> Result<Vec<BulkResult>, Error> {
    let request = |row: &&StagedRow| {
        let text = match row.has_own_id {
            true => row.request.clone(),
            false => with_member(&row.request, "event_id", &row.id),
        };
        sign_and_encode(text, import.chain, import.key.filter(|_| !row.is_signed))
    };
    let requests: Vec<RawJson> = rows.iter().map(request).collect::<Result<_, _>>()?;

    let is_group = rows.first().is_some_and(|row| row.is_in_group());
    // A dry run records nothing, so it must see the earlier rows again if verdicts depend on them.
    let is_stateful_trial = dry_run
        .is_some_and(|it| it.rules_read_entity() || rows.iter().any(|row| row.is_correction));
    let (mut done, mut backoff) = (Vec::new(), import.policy.backoff());
    while done.len() < requests.len() {
        let (before, rest) = (done.len(), &requests[done.len()..]);
        let answer = match dry_run {
            Some(dry_run) if is_group => dry_run.submit_atomic(rest).await,
            None if is_group => import.chain.submit_atomic(rest, None).await,
            Some(dry_run) => dry_run.submit_bulk(rest).await,
            None => import.chain.submit_bulk(rest, None).await,
        };
        let results = match answer {
            Ok(answer) => answer.results,
            // The server refuses a group as a whole, so the refusal applies to each of its rows.
            Err(rest::Error::Refused(it))
                if is_group && matches!(it.status_code, 409 | 413 | 422) =>
            {
                vec![BulkResult::Refused(it); rest.len()]
            }
            Err(error) => {
                import.policy.pause_or_fail(&mut backoff, error).await?;
                continue;
            }
        };
        if results.len() != rest.len() {
            return Err(rest::Error::Garbled("a result for each event").into());
        }
        for result in results {
            match result {
                // Retry from here. A later event that the chain has accepted is then a duplicate.
                BulkResult::Refused(refusal) if refusal.is_transient() => {
                    if is_group || is_stateful_trial {
                        done.clear();
                    } else if done.len() > before {
                        backoff.reset();
                    }
                    let error = rest::Error::Refused(refusal);
                    import.policy.pause_or_fail(&mut backoff, error).await?;
                    break;
                }
                result => done.push(result),
            }
        }
    }
    Ok(done)
}

/// Returns whether `refusal` means that a concurrent run has just sent `row`, with a different
/// spelling or signature.
pub(super) fn is_ours(row: &StagedRow, refusal: &Refusal) -> bool {
    refusal.status_code == ID_CONFLICT
        && !row.has_own_id
        && !row.is_in_group()
        && refusal.other.contains_key("event_id")
}

/// What became of a batch.
#[derive(Default)]
pub(super) struct Counted {
    /// The id of the last row that succeeded.
    pub(super) last: Option<String>,
    /// The rows that the chain refused or rejected.
    pub(super) unrecorded: Vec<StagedRow>,
}

/// Adds a batch's outcomes to `summary`.
pub(super) async fn count_outcomes(
    import: &Import<'_>,
    batch: Batch,
    report: &Report<'_>,
    summary: &mut Summary,
) -> Result<Counted, Error> {
    let taken: Vec<_> = batch.iter().filter(|it| it.1.is_none()).map(|it| &it.0).collect();
    let mut outcomes = final_outcomes(import, &taken).await?.into_iter();
    let mut counted = Counted::default();
    for (row, refusal) in batch {
        let outcome = refusal.is_none().then(|| outcomes.next()).flatten();
        let is_recorded = outcome.as_ref().is_some_and(|it| it.status != Status::Rejected);
        let cause = match (outcome, refusal) {
            (Some(Outcome { success: true, .. }), _) => {
                *(if row.is_known { &mut summary.known } else { &mut summary.imported }) += 1;
                counted.last = Some(row.id);
                continue;
            }
            (Some(Outcome { status, message, .. }), _) if row.is_known => {
                format!("{status} in an earlier run, which is final: {message}")
            }
            (Some(Outcome { status, message, .. }), _) => format!("{status}: {message}"),
            (None, refusal) => {
                format!("refused: {}", refusal.expect("only a refused row has no outcome"))
            }
        };
        summary.failed += 1;
        report.bad(row.line, row.describe(&cause));
        counted.unrecorded.extend((!is_recorded).then_some(row));
    }
    Ok(counted)
}

/// Waits until every row has its final outcome. A row without an `expected_version` cannot
/// conflict, so it is final once it is in a block.
pub(super) async fn final_outcomes(
    import: &Import<'_>,
    rows: &[&StagedRow],
) -> Result<Vec<Outcome>, Error> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let wait =
        if rows.iter().any(|it| it.is_conditional) { Wait::Committed } else { Wait::Ordered };
    let (ids, start): (Vec<&str>, _) = (rows.iter().map(|row| &*row.id).collect(), Instant::now());
    loop {
        let ask = async || import.chain.outcomes(&ids, Some((wait, POLL_TIMEOUT))).await;
        let outcomes: Option<Vec<_>> = import.policy.retry(ask).await?.into_iter().collect();
        let outcomes = outcomes.ok_or(rest::Error::Garbled("the events that it acknowledged"))?;
        let unfinished =
            rows.iter().zip(&outcomes).find_map(|(row, outcome)| match outcome.status {
                Status::Pending => Some((row.line, "it is not in a block yet")),
                Status::Ordered if row.is_conditional && !outcome.lacks_committer() => {
                    Some((row.line, "no Committer has decided it yet"))
                }
                _ => None,
            });
        match unfinished {
            None => return Ok(outcomes),
            Some((line, what)) if start.elapsed() > import.policy.timeout => {
                return Err(Error::Unfinished(format!("line {line} is recorded, but {what}")));
            }
            Some(_) => {}
        }
    }
}
