//! Validates and commits a batch, correctly even if other VCs or coordinators are processing the
//! same blocks.
//!
//! A coordinator sends a transaction only when each earlier transaction that conflicts with it
//! either has a stored status or precedes it in the same batch. So while a transaction has no
//! stored status, no later conflicting transaction has committed, whichever process is working on
//! those blocks. Inserting the status is therefore the only lock that is needed:
//!
//! - Statuses are read before versions, so the versions include the writes of every transaction
//!   whose status was found. Such a transaction keeps its status and adds no writes.
//! - The other transactions' statuses are inserted in the same database transaction as their
//!   writes. If that succeeds, none of them was stored in the meantime, so the versions were those
//!   that serial execution sees. If it fails, nothing is kept, and both reads and the validation
//!   are repeated.
//!
//! While few batches conflict, the first attempt guesses the results of both reads, and the commit
//! checks the guess. That saves the database both reads, and saves a single transaction two round
//! trips.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use selvage_config::Retry;
use selvage_ledger::{Status, view::VcTxView};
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

/// How many collisions are retried without a pause. After a collision the competing commit is
/// already visible, so an immediate retry usually succeeds.
const COLLISIONS_WITHOUT_PAUSE: u32 = 8;

pub(crate) struct Committer {
    pub(crate) store: Store,
    retry: Retry,
    guessing: GuessBackoff,
}

impl Committer {
    pub(crate) fn new(store: Store, retry: Retry) -> Self {
        Self { store, retry, guessing: GuessBackoff::default() }
    }

    /// Validates `txs`, durably commits their statuses and writes, and returns the statuses. It is
    /// safe to cancel and to repeat.
    pub(crate) async fn commit(
        &self,
        incarnation: &str,
        txs: &[VcTxView<'_>],
        spans: &Spans,
    ) -> Result<Vec<Status>, Error> {
        let _timer = Timer::start(&METRICS.committer);
        let round_trips = RoundTrips { spans, failures: AtomicU32::new(0) };
        // A commit locks each table that it touches. If the server cannot hold that many locks, the
        // batch is committed in smaller consecutive parts, which preserves its order.
        let (mut statuses, mut rest, mut size) = (Vec::new(), txs, txs.len());
        while !rest.is_empty() {
            let (part, later) = rest.split_at(size.min(rest.len()));
            let attempt = || async {
                match self.attempt(incarnation, part, &round_trips).await {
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

    /// Repeats `attempt` while it fails with a transient error, for as long as `database.retry`
    /// allows.
    pub(crate) async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (mut backoff, mut collisions) = (Backoff::new(&self.retry), 0);
        loop {
            match attempt().await {
                Err(Error::Collision) if collisions < COLLISIONS_WITHOUT_PAUSE => collisions += 1,
                Err(error) if error.is_transient() => {
                    // A standby or a full disk passes the readiness check, so the monitor would not
                    // log it.
                    if !backoff.is_failing() {
                        tracing::warn!("retrying a database call: {}", Causes(&error));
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
        txs: &[VcTxView<'_>],
        round_trips: &RoundTrips<'_>,
    ) -> Result<Vec<Status>, Error> {
        let snapshots = self.snapshots(txs).await?;
        let run = Timer::time(&METRICS.preparer, || Run::new(txs, snapshots));

        if self.guessing.allows_a_guess() {
            let guess = Timer::time(&METRICS.validator, || decide::from_guess(&run));
            match self.apply(incarnation, guess, round_trips).await {
                // A guess also assumes that the namespaces exist, so a missing one is a wrong
                // guess.
                Err(Error::Collision | Error::MissingTable(_) | Error::UnknownNamespace(_)) => {
                    METRICS.wrong_guesses.inc();
                    self.guessing.record(true);
                }
                result => return result,
            }
        }

        let timer = Timer::start(&METRICS.look_up);
        let keys = run.keys_read();
        let found = round_trips
            .record("vc.database.read", self.store.look_up(incarnation, &run.ids, &keys))
            .await?;
        drop(timer);
        let decision = Timer::time(&METRICS.validator, || decide::from_lookup(&run, &found));
        self.guessing.record(decision.has_conflict);
        if decision.changes.statuses.is_empty() {
            return Ok(decision.statuses);
        }
        // The values that were read are valid only in the incarnation that returned them, so the
        // commit requires it even if the caller named none.
        self.apply(&found.incarnation, decision, round_trips).await
    }

    async fn apply(
        &self,
        incarnation: &str,
        decision: Decision<'_>,
        round_trips: &RoundTrips<'_>,
    ) -> Result<Vec<Status>, Error> {
        let _timer = Timer::start(&METRICS.commit);
        let changes = Changes { incarnation, ..decision.changes };
        round_trips.record("vc.database.commit", self.store.commit(changes)).await?;
        Ok(decision.statuses)
    }

    /// Returns whether the channel config reserves the snapshot namespaces. The latest config is
    /// the one that applies to `txs`, because no config commits while an earlier transaction lacks
    /// its status.
    async fn snapshots(&self, txs: &[VcTxView<'_>]) -> Result<Snapshots, Error> {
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

/// Records a batch's database round trips as spans in the traces of its sampled transactions.
struct RoundTrips<'a> {
    spans: &'a Spans,
    failures: AtomicU32,
}

impl RoundTrips<'_> {
    async fn record<T>(
        &self,
        name: &'static str,
        trip: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let spans = self.spans.children(name).number(ATTEMPT, self.failures.load(Relaxed) + 1);
        // The span omits the error's causes, because a database may quote rows in them.
        trip.await.inspect_err(|error| {
            spans.fail(error);
            self.failures.fetch_add(1, Relaxed);
        })
    }
}

/// Counts how many more batches must pass without a conflict or a replayed transaction before
/// guessing resumes. A wrong guess can cost as much as a commit, so guessing stays off while at
/// least one batch in five has either.
#[derive(Default)]
struct GuessBackoff(AtomicU32);

impl GuessBackoff {
    const PER_CONFLICT: u32 = 4;
    const MAX: u32 = 64;

    fn allows_a_guess(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    fn record(&self, has_conflict: bool) {
        self.0.update(Relaxed, Relaxed, |left| match has_conflict {
            true => (left + Self::PER_CONFLICT).min(Self::MAX),
            false => left.saturating_sub(1),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the fraction of batches that are guessed when one in every `period` has a conflict.
    fn guessed_share(period: usize) -> f64 {
        let (guessing, mut guesses) = (GuessBackoff::default(), 0);
        for batch in 1..=1000 {
            let has_conflict = batch % period == 0;
            if guessing.allows_a_guess() {
                guesses += 1;
                if !has_conflict {
                    continue;
                }
                guessing.record(true);
            }
            guessing.record(has_conflict);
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
