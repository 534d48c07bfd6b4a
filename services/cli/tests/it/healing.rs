//! Tests that a ledger repairs whatever it can derive again, and gives no wrong answer meanwhile.

mod database;
mod disk;
mod sweep;

use std::{collections::BTreeMap, path::Path};

use selvage_client::rest::{
    self, BulkResult, Chain, Client, Conditions, NewEvent, Paging, Status, Wait,
};
use selvage_testkit::{Process, eventually};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::service::{HTTP, free_address, program};

const ENTITIES: usize = 4;

/// A running `selvage dev`, and a model of the results that it must give for the events sent to it.
struct Dev {
    process: Process,
    chain: Chain,
    metrics: String,
    model: Model,
}

/// Each event with its expected status, and the number of events that each entity has committed.
#[derive(Clone, Default)]
struct Model {
    events: Vec<(NewEvent, Status)>,
    counts: BTreeMap<String, u64>,
}

impl Model {
    /// Adds an event that expects its entity's current version. Every fifth event expects a wrong
    /// one.
    fn extend(&mut self) -> NewEvent {
        let number = self.events.len();
        let entity = format!("P-{}", number % ENTITIES);
        let count = self.counts.entry(entity.clone()).or_default();
        let mut event = NewEvent::new(entity, "moved").id(format!("e{number}"));
        let status = if number % 5 == 4 { Status::Conflict } else { Status::Committed };
        let is_right = status == Status::Committed;
        event.expected_version = Some(if is_right { count.checked_sub(1) } else { Some(1 << 40) });
        *count += u64::from(is_right);
        self.events.push((event.clone(), status));
        event
    }
}

impl Dev {
    fn spawn(data: &Path, arguments: &[&str], model: Model) -> Self {
        let (rest, monitoring) = (free_address(), free_address());
        let mut command = Command::new(program());
        command.args(["dev", "--set=batching.batch-timeout=100ms", "--set=anchor.interval=1h"]);
        command
            .args([format!("--listen={rest}"), format!("--set=monitoring.endpoint={monitoring}")]);
        let process = Process::spawn(command.arg("--data").arg(data).args(arguments));
        let chain = Client::new(&format!("http://{rest}")).unwrap().chain("default");
        Self { process, chain, metrics: format!("http://{monitoring}/metrics"), model }
    }

    /// Starts a new ledger, and commits some events.
    async fn start(data: &Path, arguments: &[&str]) -> Self {
        let mut dev = Self::spawn(data, arguments, Model::default());
        dev.commit_more().await;
        dev
    }

    /// Sends ten more events, and waits until they are ordered. Any refusal must be one that a
    /// client can retry.
    async fn send_more(&mut self) {
        let events: Vec<_> = (0..10).map(|_| self.model.extend()).collect();
        eventually("the events to be ordered", async || self.try_to_send(&events).await).await;
    }

    async fn try_to_send(&mut self, events: &[NewEvent]) -> Option<()> {
        self.assert_running();
        let answer = unless_refused(self.chain.submit_bulk(events, Some(Wait::Ordered)).await)?;
        let is_ordered = |it: &BulkResult| matches!(it, BulkResult::Accepted(it) if it.status != Status::Pending);
        answer.results.iter().all(is_ordered).then_some(())
    }

    /// Sends more events, and waits until all statuses, state and searches match the model.
    async fn commit_more(&mut self) {
        self.send_more().await;
        self.settle().await;
    }

    async fn settle(&mut self) {
        eventually("every status and all state", async || {
            self.assert_running();
            self.has_statuses().await?;
            self.has_state(&BTreeMap::new()).await?;
            self.has_history().await
        })
        .await;
    }

    /// Returns `Some` if searches are answered. Panics if an answer differs from the model, so every
    /// event must already be in a block.
    async fn has_history(&self) -> Option<()> {
        let any = Conditions { statuses: vec!["any".into()], ..Conditions::default() };
        let one_entity = Conditions { entity_ids: vec!["P-1".into()], ..any.clone() };
        for conditions in [any, one_entity] {
            let is_wanted = |id| conditions.entity_ids.iter().all(|wanted| wanted == id);
            let right = self.model.events.iter().filter(|(event, _)| is_wanted(&event.entity_id));
            let right: Vec<_> =
                right.map(|(event, status)| json!([event.event_id, status])).collect();

            let (mut found, mut paging) = (Vec::new(), Paging::default());
            while found.is_empty() || paging.cursor.is_some() {
                let page = unless_refused(self.chain.search(&conditions, &paging).await)?;
                assert!(!page.events.is_empty(), "a search has found nothing");
                let events = page.events.iter().map(|it| serde_json::from_str(it.get()).unwrap());
                found.extend(events.map(|it: Value| json!([it["event_id"], it["status"]])));
                paging.cursor = page.next_cursor;
            }
            assert_eq!(found, right);
            let summary = self.chain.summary(&conditions, rest::BucketSize::Day).await;
            assert_eq!(unless_refused(summary)?.total, right.len() as u64);
        }
        Some(())
    }

    /// Returns `Some` if every event has its final status. Panics if any status is wrong.
    async fn has_statuses(&self) -> Option<()> {
        for (number, (_, right)) in self.model.events.iter().enumerate() {
            let outcome = self.chain.outcome(&format!("e{number}"), None).await;
            let status = unless_refused(outcome)?.status;
            (!matches!(status, Status::Pending | Status::Ordered)).then_some(())?;
            assert_eq!(status, *right, "e{number}");
        }
        Some(())
    }

    /// Returns `Some` if the state matches the model. Panics if an entity shows fewer events than
    /// were `seen` before.
    async fn has_state(&self, seen: &BTreeMap<String, u64>) -> Option<()> {
        for (entity, right) in &self.model.counts {
            let count = match self.chain.state(entity).await {
                Err(error) if error.status() == Some(404) => 0,
                answer => unless_refused(answer)?.version + 1,
            };
            let least = seen.get(entity).copied().unwrap_or(0);
            assert!((least..=*right).contains(&count), "{entity} has {count} of {right} events");
            (count == *right).then_some(())?;
        }
        Some(())
    }

    /// Waits until state queries succeed again. The state must not have gone back meanwhile.
    async fn regain_state(&mut self) {
        eventually("the state", async || {
            self.assert_running();
            self.has_state(&self.model.counts).await
        })
        .await;
    }

    /// Waits until state queries get 503, and both the response and the log contain `words`.
    async fn refuses_state(&mut self, words: &str) {
        eventually(&format!("503 with {words:?}"), async || {
            self.assert_running();
            let error = self.chain.state("P-0").await.err()?;
            assert_eq!(error.status(), Some(503), "{error}");
            (error.to_string().contains(words) && self.process.output().contains(words))
                .then_some(())
        })
        .await;
    }

    /// Waits until the metrics contain `line` or, if `is_shown` is false, no longer contain it.
    async fn shows(&self, line: &str, is_shown: bool) {
        eventually(line, async || (self.metrics().await.contains(line) == is_shown).then_some(()))
            .await;
    }

    async fn metrics(&self) -> String {
        HTTP.get(&self.metrics).send().await.unwrap().text().await.unwrap()
    }

    fn assert_running(&mut self) {
        assert!(!self.process.has_ended(), "it has exited");
    }
}

/// Returns the response, or `None` for a 503 or an unreachable server. Panics on any other error.
fn unless_refused<T>(answer: Result<T, rest::Error>) -> Option<T> {
    answer.inspect_err(|error| assert!(matches!(error.status(), None | Some(503)), "{error}")).ok()
}
