//! The clients of a soak: a steady writer, a reader of old events, and a probe that times commits.

use std::{
    cell::{Cell, RefCell},
    pin::pin,
    time::Duration,
};

use selvage_client::rest::{self, BulkResult, Chain, Conditions, NewEvent, Paging, Status, Wait};
use selvage_testkit::within;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

/// The writer sends this many events at a time, which makes 500 a second.
const BATCH_EVENTS: usize = 100;
const BATCH_INTERVAL: Duration = Duration::from_millis(200);
const READ_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(130);
/// Each entity gets this many events, so new entities appear throughout the run.
const ENTITY_EVENTS: usize = 4;
/// After this long without an answer, a client gives up and tries the next replica.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Load {
    chains: Vec<Chain>,
    calls: Cell<usize>,
    /// How many of the writer's events have been acknowledged.
    sent: Cell<usize>,
    is_stopping: Cell<bool>,
    /// How long the probe's events took to commit.
    latencies: RefCell<Vec<Duration>>,
}

impl Load {
    pub(crate) fn new(chains: Vec<Chain>) -> Self {
        let (calls, sent, is_stopping, latencies) = Default::default();
        Self { chains, calls, sent, is_stopping, latencies }
    }

    /// Runs the clients until `scenario` has ended, and every event has been acknowledged.
    pub(crate) async fn during(&self, scenario: impl Future<Output = ()>) {
        self.commit().await;
        let mut clients = pin!(async { tokio::join!(self.write(), self.read(), self.probe()) });
        tokio::select! {
            _ = &mut clients => unreachable!("the clients run until they are stopped"),
            () = scenario => self.is_stopping.set(true),
        }
        within("the clients to finish", clients).await;
    }

    pub(crate) fn sent(&self) -> usize {
        self.sent.get()
    }

    /// Returns the probe's latencies since the last call.
    pub(crate) fn take_latencies(&self) -> Vec<Duration> {
        self.latencies.take()
    }

    /// Sends an event, and waits until it has committed.
    pub(crate) async fn commit(&self) {
        let event = NewEvent::new("probe", "probed").id(format!("{:x}", rand::random::<u128>()));
        self.retry(async |chain| {
            let outcome = chain.submit(&event, Some(Wait::Committed)).await?;
            Ok((outcome.status == Status::Committed).then_some(()))
        })
        .await;
    }

    /// After a fault, the writer catches up with its schedule as fast as the chain allows.
    async fn write(&self) {
        let mut schedule = interval(BATCH_INTERVAL);
        let event = |number: usize| {
            json!({
                "event_id": format!("load-{number}"),
                "entity_id": entity(number),
                "event_type": "moved",
                "details": {"lot": format!("L-{}", number / 20), "weight": number % 900},
            })
        };
        while !self.is_stopping.get() {
            schedule.tick().await;
            let events = Vec::from_iter((self.sent()..).take(BATCH_EVENTS).map(event));
            self.retry(async |chain| {
                let results = chain.submit_bulk(&events, None).await?.results;
                Ok(results.iter().all(|it| matches!(it, BulkResult::Accepted(_))).then_some(()))
            })
            .await;
            self.sent.set(self.sent() + BATCH_EVENTS);
        }
    }

    /// Proves and searches for random events, of which most are in the archive.
    async fn read(&self) {
        while !self.is_stopping.get() {
            sleep(READ_INTERVAL).await;
            if self.sent() == 0 {
                continue;
            }
            let number = rand::random_range(0..self.sent());
            let id = format!("load-{number}");
            self.retry(async |chain| {
                let outcome = chain.outcome(&id, Some(Wait::Committed)).await?;
                Ok((outcome.status == Status::Committed).then_some(()))
            })
            .await;
            self.retry(async |chain| chain.receipt(&id).await.map(Some)).await;
            let conditions = Conditions { entity_ids: vec![entity(number)], ..Default::default() };
            self.retry(async |chain| {
                let page = chain.search(&conditions, &Paging::default()).await?;
                Ok(page.events.iter().find(|it| number_in(it.get()) == Some(number)).map(drop))
            })
            .await;
        }
    }

    async fn probe(&self) {
        let mut schedule = interval(PROBE_INTERVAL);
        schedule.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while !self.is_stopping.get() {
            schedule.tick().await;
            let start = Instant::now();
            self.commit().await;
            self.latencies.borrow_mut().push(start.elapsed());
        }
    }

    /// Calls one replica after another until `call` gives a result. Only an outage may fail a call.
    async fn retry<T>(&self, call: impl AsyncFn(&Chain) -> Result<Option<T>, rest::Error>) -> T {
        let trying = async {
            loop {
                let turn = self.calls.replace(self.calls.get() + 1);
                match timeout(CALL_TIMEOUT, call(&self.chains[turn % self.chains.len()])).await {
                    Ok(Ok(Some(result))) => return result,
                    Ok(Err(error)) => assert!(error.status().is_none_or(|it| it == 503), "{error}"),
                    Ok(Ok(None)) | Err(_) => {}
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        within("a call to succeed", trying).await
    }
}

fn entity(number: usize) -> String {
    format!("pallet-{}", number / ENTITY_EVENTS)
}

/// Returns the number of the writer's event whose JSON this is.
pub(crate) fn number_in(event: &str) -> Option<usize> {
    event.split_once(r#""event_id":"load-"#)?.1.split_once('"')?.0.parse().ok()
}
