//! The `search` workload: fills a `selvage dev` with events, and measures what its history service
//! gives and what it costs.
//!
//! Reads are timed on a small ledger and on the full one. The events between the two are loaded in
//! four equal parts: with the history service, twice without it, and with it again. A ledger that
//! slows down as it grows therefore affects both commit rates alike.

mod ledger;
mod report;

use std::time::Duration;

use anyhow::{Context, ensure};

use self::ledger::Ledger;
pub use self::report::{Reads, Report};

/// The fewest events with which the small ledger has a full page and several lots.
const EVENTS_MIN: u64 = 2000;
/// The size of the small ledger, unless that is more than a tenth of the full one.
const SMALL_EVENTS_MAX: u64 = 100_000;

/// Loads `events` events into a new ledger, whose state and index are in the empty PostgreSQL
/// database at `database`, or else in embedded stores.
pub async fn run(events: u64, database: Option<String>) -> anyhow::Result<Report> {
    ensure!(events >= EVENTS_MIN, "the search workload needs at least {EVENTS_MIN} events");
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let store = if database.is_some() { "postgres" } else { "embedded" };
    let arguments = Vec::from_iter(database.map(|url| format!("--database={url}")));
    let small = SMALL_EVENTS_MAX.min(events / 10);
    let quarter = (events - small) / 4;

    let ledger = Ledger::start(directory.path(), &arguments).await?;
    ledger.load(0..small).await?;
    ledger.await_index().await?;
    let small_reads = ledger.measure_reads(small).await?;
    let mut with_history = ledger.load(small..small + quarter).await?;
    let first_delay = ledger.await_index().await?;
    ledger.stop().await?;

    let unindexed = [&arguments[..], &["--no-history".into()]].concat();
    let ledger = Ledger::start(directory.path(), &unindexed).await?;
    let without_history = ledger.load(small + quarter..small + 3 * quarter).await?;
    ledger.stop().await?;

    let ledger = Ledger::start(directory.path(), &arguments).await?;
    ledger.await_index().await?;
    with_history += ledger.load(small + 3 * quarter..events).await?;
    let delay = first_delay.max(ledger.await_index().await?);
    let full_reads = ledger.measure_reads(events).await?;
    ledger.stop().await?;

    let rate = |count: u64, time: Duration| count as f64 / time.as_secs_f64();
    Ok(Report {
        store,
        small: small_reads,
        full: full_reads,
        index_delay_seconds: delay.as_secs_f64(),
        index_kept_up: delay < selvage_config::History::default().catch_up_timeout.0,
        events_per_second_with_history: rate(events - small - 2 * quarter, with_history),
        events_per_second_without_history: rate(2 * quarter, without_history),
    })
}
