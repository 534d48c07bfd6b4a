use std::time::Duration;

use serde_json::json;
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Ledger, holds, until};

const PAUSE: Duration = Duration::from_millis(100);

/// A client that sends events in turn, each until it is acknowledged. Event `n` is about the entity
/// `e<n>` if `n` is even, so that a lost one leaves a gap. The rest are about `hot`, whose version
/// counts them, so that a doubled one shows too.
pub(crate) struct Load {
    ledger: Ledger,
    acknowledged: watch::Receiver<u64>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Load {
    pub(crate) fn start(ledger: &Ledger) -> Self {
        let (count, acknowledged) = watch::channel(0);
        let stop = CancellationToken::new();
        let (client, stopped) = (ledger.clone(), stop.clone());
        let task = tokio::spawn(async move {
            loop {
                let n = *count.borrow();
                let entity = if n % 2 == 0 { format!("e{n}") } else { "hot".into() };
                let event = json!({"event_id": format!("load-{n}"), "entity_id": entity, "event_type": "moved"});
                let answer = client.call("ordering", &client.route("events"), &event).await;
                if answer.is_ok_and(|(status, _)| status == 200) {
                    count.send_replace(n + 1);
                    if stopped.is_cancelled() {
                        return;
                    }
                }
                sleep(PAUSE).await;
            }
        });
        Self { ledger: ledger.clone(), acknowledged, stop: stop.drop_guard(), task }
    }

    /// Waits until a new event has been acknowledged and committed.
    pub(crate) async fn advances(&self) {
        let before = *self.acknowledged.borrow();
        until("an acknowledgement", async || holds(*self.acknowledged.borrow() > before, before))
            .await;
        committed(&self.ledger, before).await;
    }

    /// Gives the number of events acknowledged, once the last has been committed.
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
