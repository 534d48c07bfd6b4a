//! The ledger of the `search` workload: its events, how they are loaded, and the reads that are timed.

use std::{
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use selvage_client::rest::{
    self, BucketSize, BulkResult, Chain, Client, Conditions, FeedQuery, Moment, NewEvent, Paging,
    Status, Wait,
};
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Child, time::sleep};

use super::report::Reads;
use crate::launch::dev;

const TYPES: [&str; 3] = ["packed", "shipped", "received"];
const LOT_EVENTS: u64 = 20;
const DAY_EVENTS: u64 = 2000;
const PAGE_EVENTS: u64 = 100;
/// When the first event occurred, in Unix seconds. It is the start of 2020.
const FIRST_TIME: u64 = 1_577_836_800;
const BULK_EVENTS: u64 = 1000;
const CLIENTS: usize = 4;
/// How many times each kind of read is timed, each time on another part of the ledger.
const SAMPLES: u64 = 51;
/// How long a request is repeated while the ledger says to try again.
const PATIENCE: Duration = Duration::from_secs(1800);

/// A running `selvage dev`.
pub(super) struct Ledger {
    child: Child,
    chain: Chain,
}

/// The fields of a found event that a read as of its time needs.
#[derive(Deserialize)]
struct Found {
    entity_id: String,
    timestamp: rest::RawJson,
}

impl Ledger {
    /// Starts the ledger, and waits until its Committer has committed every block that it has.
    pub(super) async fn start(data: &Path, arguments: &[String]) -> anyhow::Result<Self> {
        let (child, url) = dev::start(data, arguments).await?;
        let chain = Client::new(&url)?.chain("default");
        let is_current =
            |status: rest::ChainStatus| status.committer?.lag_blocks.filter(|it| *it == 0);
        persist("the Committer to start", async || chain.status().await.map(is_current)).await?;
        Ok(Self { child, chain })
    }

    pub(super) async fn stop(mut self) -> anyhow::Result<()> {
        Ok(self.child.kill().await?)
    }

    /// Sends the events with these `numbers`, and returns how long they took to commit.
    pub(super) async fn load(&self, numbers: Range<u64>) -> anyhow::Result<Duration> {
        let began = Instant::now();
        let send = async |first: u64| {
            let events = Vec::from_iter((first..numbers.end.min(first + BULK_EVENTS)).map(event));
            let is_committed = |result: &BulkResult| matches!(result, BulkResult::Accepted(it) if it.status == Status::Committed);
            let submit = async || {
                let outcome = self.chain.submit_bulk(&events, Some(Wait::Committed)).await?;
                Ok(outcome.results.iter().all(is_committed).then_some(()))
            };
            persist("events to commit", submit).await
        };
        let firsts = stream::iter(numbers.clone().step_by(BULK_EVENTS as usize));
        firsts.map(send).buffer_unordered(CLIENTS).try_collect::<()>().await?;
        Ok(began.elapsed())
    }

    /// Waits until a search covers every committed event, and returns how long that took.
    pub(super) async fn await_index(&self) -> anyhow::Result<Duration> {
        let (began, lot, paging) = (Instant::now(), lot_of(0), Paging::default());
        persist("the index", async || self.chain.search(&lot, &paging).await.map(Some)).await?;
        Ok(began.elapsed())
    }

    /// Times each kind of read, and checks its answer. The ledger has `events` events.
    pub(super) async fn measure_reads(&self, events: u64) -> anyhow::Result<Reads> {
        let (chain, paging) =
            (&self.chain, Paging { limit: Some(PAGE_EVENTS), ..Paging::default() });
        let [mut lots, mut days, mut states, mut summaries] = [const { Vec::new() }; 4];
        for sample in 0..SAMPLES {
            // The last events are left out, because their lot and day may be incomplete.
            let number = (events - PAGE_EVENTS) * sample / SAMPLES;
            let lot = timed(&mut lots, chain.search(&lot_of(number), &paging)).await?.events;
            ensure!(lot.len() as u64 == LOT_EVENTS, "a lot has {} events", lot.len());

            let first = number - number % DAY_EVENTS;
            let (from, to) = (Some(time(first)), Some(time(first + DAY_EVENTS)));
            let day = Conditions { from, to, ..Conditions::default() };
            let page = timed(&mut days, chain.search(&day, &paging)).await?.events;
            ensure!(page.len() as u64 == PAGE_EVENTS, "a day's page has {} events", page.len());

            let Found { entity_id, timestamp } = serde_json::from_str(lot[0].get())?;
            timed(&mut states, chain.entity(&entity_id, &Moment::Time(timestamp.get().into())))
                .await?;

            let all = Conditions::default();
            let total = timed(&mut summaries, chain.summary(&all, BucketSize::Day)).await?.total;
            ensure!(total == events, "the summary counts {total} of {events} events");
        }

        let began = Instant::now();
        let (mut feed, mut exported) = (chain.feed(&FeedQuery::default()).await?, 0);
        while feed.next().await?.is_some() {
            exported += 1;
        }
        let export_ms = millis(began.elapsed());
        ensure!(exported == events, "the export has {exported} of {events} events");
        let [rare_lot_ms, day_page_ms, as_of_ms, summary_ms] =
            [lots, days, states, summaries].map(|mut times| {
                times.sort_unstable();
                millis(times[times.len() / 2])
            });
        Ok(Reads { events, rare_lot_ms, day_page_ms, as_of_ms, summary_ms, export_ms })
    }
}

/// Returns event `number`. Each pallet has one event of each type.
fn event(number: u64) -> NewEvent {
    let (pallet, kind) = (number / TYPES.len() as u64, TYPES[number as usize % TYPES.len()]);
    let details =
        json!({"lot": lot(number), "kg": 300 + number % 200, "site": format!("S{}", number % 12)});
    let event = NewEvent::new(format!("PALLET-{pallet:08}"), kind).id(format!("e{number}"));
    let mut event = event.details(&details).expect("a JSON value always serialises");
    event.occurred_at = Some(time(number));
    event
}

fn lot(number: u64) -> String {
    format!("{:07}", number / LOT_EVENTS)
}

/// Returns the conditions that find the lot of event `number`.
fn lot_of(number: u64) -> Conditions {
    Conditions { details: vec![("lot".into(), lot(number))], ..Conditions::default() }
}

/// Returns when event `number` occurred, in RFC 3339.
fn time(number: u64) -> String {
    let seconds = FIRST_TIME + number * 86_400 / DAY_EVENTS;
    Timestamp::from_second(seconds as i64).expect("2^32 events end before 9999").to_string()
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// Awaits `read`, and adds its duration to `times`.
async fn timed<T>(times: &mut Vec<Duration>, read: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let answer = read.await;
    times.push(began.elapsed());
    answer
}

/// Repeats `call` until it gives a value. It fails at any error but a request to try again.
async fn persist<T>(
    what: &str,
    call: impl AsyncFn() -> Result<Option<T>, rest::Error>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        match call().await {
            Ok(Some(value)) => return Ok(value),
            Err(error) if error.status() != Some(503) => {
                return Err(error).with_context(|| format!("failed while waiting for {what}"));
            }
            _ => ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        sleep(Duration::from_millis(20)).await;
    }
}
