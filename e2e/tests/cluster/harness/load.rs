//! A steady stream of events, whose effect on the state shows whether any was lost or duplicated.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Ledger, holds, until};

const PAUSE: Duration = Duration::from_millis(100);
/// A request to a pod on a dead node gets no answer at all.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

/// A client that sends events one at a time, and repeats each until it is acknowledged. An
/// even-numbered event `n` is about the entity `e<n>`, so a lost one leaves a missing row. The
/// others are about the entity `hot`, whose version counts them, so a duplicate shows too.
pub(crate) struct Load {
    ledger: Ledger,
    acknowledged: watch::Receiver<u64>,
    stop: DropGuard,
    task: JoinHandle<()>,
    longest_wait: watch::Sender<Duration>,
    refusals: watch::Receiver<Vec<String>>,
}

impl Load {
    pub(crate) fn start(ledger: &Ledger) -> Self {
        let (count, acknowledged) = watch::channel(0);
        let stop = CancellationToken::new();
        let (client, stopped) = (ledger.clone(), stop.clone());
        let longest_wait = watch::Sender::new(Duration::ZERO);
        let waits = longest_wait.clone();
        let (refused, refusals) = watch::channel(Vec::new());
        let task = tokio::spawn(async move {
            let (mut last, mut is_retry) = (Instant::now(), false);
            loop {
                let n = *count.borrow();
                let entity = if n % 2 == 0 { format!("e{n}") } else { "hot".into() };
                let event = json!({"event_id": format!("load-{n}"), "entity_id": entity, "event_type": "moved"});
                // A plain retry of an event that is already in a block gets 503 while the Committer is down.
                let route = client.route(if is_retry { "events?wait=ordered" } else { "events" });
                let answer =
                    timeout(ATTEMPT_TIMEOUT, client.call("ordering", &route, &event)).await;
                if let Ok(Ok((status, body))) = &answer
                    && *status != 200
                {
                    refused.send_modify(|all| all.push(format!("{n}: {status} {body}")));
                }
                is_retry = !matches!(answer, Ok(Ok((status, _))) if status == 200);
                if !is_retry {
                    waits.send_modify(|longest| *longest = last.elapsed().max(*longest));
                    last = Instant::now();
                    count.send_replace(n + 1);
                    if stopped.is_cancelled() {
                        return;
                    }
                }
                sleep(PAUSE).await;
            }
        });
        Self {
            ledger: ledger.clone(),
            acknowledged,
            stop: stop.drop_guard(),
            task,
            longest_wait,
            refusals,
        }
    }

    /// Returns the longest time between two acknowledgements since the previous call.
    pub(crate) fn longest_wait(&self) -> Duration {
        self.longest_wait.send_replace(Duration::ZERO)
    }

    /// Returns every answer so far whose status was not 200.
    pub(crate) fn refusals(&self) -> Vec<String> {
        self.refusals.borrow().clone()
    }

    /// Waits until a new event has been acknowledged and committed.
    pub(crate) async fn advances(&self) {
        committed(&self.ledger, self.next_acknowledged().await).await;
    }

    /// Waits until a new event has been acknowledged, and returns its number.
    pub(crate) async fn next_acknowledged(&self) -> u64 {
        let before = *self.acknowledged.borrow();
        until("an acknowledgement", async || holds(*self.acknowledged.borrow() > before, before))
            .await;
        before
    }

    /// Stops the load, waits until its last event is committed, and returns the number of events
    /// acknowledged.
    pub(crate) async fn finish(self) -> u64 {
        self.advances().await;
        drop(self.stop);
        self.task.await.unwrap();
        let count = *self.acknowledged.borrow();
        committed(&self.ledger, count - 1).await;
        count
    }
}

async fn committed(ledger: &Ledger, n: u64) {
    let route = ledger.route(&format!("events/load-{n}?wait=committed"));
    until(&format!("the commit of event {n}"), async || {
        let (_, answer) = ledger.call("ordering", &route, &serde_json::Value::Null).await?;
        holds(answer["status"] == "committed", answer)
    })
    .await;
}
