//! Deciding and committing, whatever else is going on.
//!
//! A coordinator sends a transaction only once each earlier one that it conflicts with is stored,
//! or comes before it in the same batch. So while a transaction's id is free, nothing later that
//! conflicts with it has committed, whoever else is working on the same blocks. Storing the status
//! is therefore the only lock that is needed:
//!
//! - Statuses are read before versions, so the versions include the writes of every member that
//!   was found stored. Such a member keeps its status and adds no writes.
//! - The other members' statuses are inserted in the same database transaction as their writes. If
//!   that succeeds, none of them was stored meanwhile, so the versions were those that serial
//!   execution sees. If it does not, nothing is kept: both reads and every decision are repeated.
//!
//! While few batches conflict, the first attempt guesses instead of reading, and the commit checks
//! the guess. That spares the database both reads, and a lone transaction two round trips.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use selvage_config::Retry;
use selvage_ledger::{Status, view::ForVc};
use selvage_net::Backoff;
use selvage_policy::ChannelConfig;
use selvage_state::{Changes, Error, Store};
use selvage_telemetry::{
    Causes,
    trace::{ATTEMPT, Spans},
};

use crate::{
    decide::{self, Decision},
    metrics::{METRICS, Timer},
    run::{Run, Snapshots, mentions_snapshots},
};

/// After a collision the winner's work is there to be read, so the first few repeats need no pause.
const COLLISIONS_WITHOUT_PAUSE: u32 = 8;

pub(crate) struct Committer {
    pub(crate) store: Store,
    retry: Retry,
    doubt: Doubt,
}

impl Committer {
    pub(crate) fn new(store: Store, retry: Retry) -> Self {
        Self { store, retry, doubt: Doubt::default() }
    }

    /// Gives each of `txs` its status, durably. Safe to cancel, and to repeat.
    pub(crate) async fn commit(
        &self,
        incarnation: &str,
        txs: &[ForVc<'_>],
        spans: &Spans,
    ) -> Result<Vec<Status>, Error> {
        let _timer = Timer::start(&METRICS.committer);
        let trips = Trips { spans, failures: AtomicU32::new(0) };
        // A commit locks each table that it touches. If the server cannot hold that many locks,
        // smaller parts commit one after another, which keeps the order within the batch.
        let (mut statuses, mut rest, mut size) = (Vec::new(), txs, txs.len());
        while !rest.is_empty() {
            let (part, later) = rest.split_at(size.min(rest.len()));
            let attempt = || async {
                match self.attempt(incarnation, part, &trips).await {
                    Err(error @ Error::NoRoom(_)) if part.len() > 1 => {
                        if part.len() == txs.len() {
                            tracing::warn!("committing a batch in parts: {error}");
                        }
                        Ok(None)
                    }
                    result => result.map(Some),
                }
            };
            match self.retrying(attempt).await? {
                Some(decided) => {
                    statuses.extend(decided);
                    (rest, size) = (later, 2 * part.len());
                }
                None => size = part.len().div_ceil(2),
            }
        }
        Ok(statuses)
    }

    /// Repeats `attempt` for as long as it fails in a way that may pass, and `database.retry` allows.
    pub(crate) async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut backoff, mut collisions) = (Backoff::new(&self.retry), 0);
        loop {
            match attempt().await {
                Err(Error::Collision) if collisions < COLLISIONS_WITHOUT_PAUSE => collisions += 1,
                Err(error) if error.is_transient() => {
                    // A standby or a full disk passes the readiness check, so say it here too.
                    if !backoff.is_failing() {
                        tracing::warn!("trying again: {}", Causes(&error));
                    }
                    if !backoff.pause().await {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }

    async fn attempt(
        &self,
        incarnation: &str,
        txs: &[ForVc<'_>],
        trips: &Trips<'_>,
    ) -> Result<Vec<Status>, Error> {
        let snapshots = self.snapshots(txs).await?;
        let run = Timer::time(&METRICS.preparer, || Run::new(txs, snapshots));

        if self.doubt.allows_a_guess() {
            let guess = Timer::time(&METRICS.validator, || decide::from_a_guess(&run));
            match self.apply(incarnation, guess, trips).await {
                // The guess that a namespace exists can be wrong too.
                Err(Error::Collision | Error::MissingTable(_) | Error::UnknownNamespace(_)) => {
                    METRICS.wrong_guesses.inc();
                    self.doubt.note(true);
                }
                result => return result,
            }
        }

        let timer = Timer::start(&METRICS.look_up);
        let keys = run.keys_read();
        let found = trips
            .make("vc.database.read", self.store.look_up(incarnation, &run.ids, &keys))
            .await?;
        drop(timer);
        let decision = Timer::time(&METRICS.validator, || decide::from_facts(&run, &found));
        self.doubt.note(decision.surprising);
        if decision.changes.statuses.is_empty() {
            return Ok(decision.statuses);
        }
        // Even if the caller expects no incarnation, the facts hold only in the one that gave them.
        self.apply(&found.incarnation, decision, trips).await
    }

    async fn apply(
        &self,
        incarnation: &str,
        decision: Decision<'_>,
        trips: &Trips<'_>,
    ) -> Result<Vec<Status>, Error> {
        let _timer = Timer::start(&METRICS.commit);
        let changes = Changes { incarnation, ..decision.changes };
        trips.make("vc.database.commit", self.store.commit(changes)).await?;
        Ok(decision.statuses)
    }

    /// No config commits while an earlier transaction is unstored, so the latest one governs `txs`.
    async fn snapshots(&self, txs: &[ForVc<'_>]) -> Result<Snapshots, Error> {
        if !txs.iter().copied().any(mentions_snapshots) {
            return Ok(Snapshots::Ordinary);
        }
        let config = ChannelConfig::load(self.store.latest().config().await?.envelope);
        Ok(match config {
            Ok(config) if config.reserves_snapshots() => Snapshots::Reserved,
            _ => Snapshots::Ordinary,
        })
    }
}

/// One batch's trips to the database, as its sampled members' traces show them.
struct Trips<'a> {
    spans: &'a Spans,
    failures: AtomicU32,
}

impl Trips<'_> {
    async fn make<T>(
        &self,
        name: &'static str,
        trip: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let spans = self.spans.children(name).number(ATTEMPT, self.failures.load(Relaxed) + 1);
        // The error's causes stay out: a database may quote rows in them.
        trip.await.inspect_err(|error| {
            spans.fail(error);
            self.failures.fetch_add(1, Relaxed);
        })
    }
}

/// How many more batches must hold no surprise before guessing resumes. A wrong guess can cost as
/// much as a commit, so guessing stops for good once one batch in five is surprising.
#[derive(Default)]
struct Doubt(AtomicU32);

impl Doubt {
    const PER_SURPRISE: u32 = 4;
    const MAX: u32 = 64;

    fn allows_a_guess(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    fn note(&self, surprising: bool) {
        self.0.update(Relaxed, Relaxed, |doubt| match surprising {
            true => (doubt + Self::PER_SURPRISE).min(Self::MAX),
            false => doubt.saturating_sub(1),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of batches that are guessed, when every `period`th is surprising.
    fn guessed_share(period: usize) -> f64 {
        let (doubt, mut guesses) = (Doubt::default(), 0);
        for batch in 1..=1000 {
            let surprising = batch % period == 0;
            if doubt.allows_a_guess() {
                guesses += 1;
                if !surprising {
                    continue;
                }
                doubt.note(true);
            }
            doubt.note(surprising);
        }
        f64::from(guesses) / 1000.0
    }

    #[test]
    fn guessing_goes_on_under_rare_conflicts_and_stops_under_frequent_ones() {
        assert!(guessed_share(100) > 0.9);
        assert!(guessed_share(5) < 0.01);
        assert!(guessed_share(1) < 0.01);
    }
}
