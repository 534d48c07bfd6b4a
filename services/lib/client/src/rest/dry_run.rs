//! Asking what a submission would come to, without recording anything.

use reqwest::Method;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{BulkOutcome, Chain, Error, Outcome, json};

/// A chain whose server has shown that it does dry runs.
///
/// A new event that would be taken is `Pending`, one that a rule would reject is `Rejected`, and a
/// repeat is a duplicate with its real status. Refusals are those of a real submission. Each call is
/// judged against the chain alone, and does not see the events of earlier calls.
#[derive(Clone, Debug)]
pub struct DryRun(Chain);

#[derive(Deserialize)]
struct Answer<T> {
    #[serde(default)]
    dry_run: bool,
    #[serde(flatten)]
    outcome: T,
}

impl Chain {
    /// Makes sure that the server does dry runs, since release 0.1.0 would record the events. It
    /// fails with [`Error::NoDryRun`] on such a server, and with a 503 while any replica is one.
    pub async fn dry_run(&self) -> Result<DryRun, Error> {
        // No release records an empty event, and the scope `events` is enough to send one.
        let dry_run = DryRun(self.clone());
        dry_run.submit_bulk(&[serde_json::Map::new()]).await?;
        Ok(dry_run)
    }
}

impl DryRun {
    /// What [`Chain::submit`] and then the rules would make of `event`.
    pub async fn submit(&self, event: &impl Serialize) -> Result<Outcome, Error> {
        self.ask(&["events"], event).await
    }

    /// What [`Chain::submit_bulk`] and then the rules would make of `events`.
    pub async fn submit_bulk<E: Serialize>(&self, events: &[E]) -> Result<BulkOutcome, Error> {
        self.ask(&["events", "bulk"], &events).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let request = self.0.request(Method::POST, path).query(&[("dry_run", true)]);
        let Answer { dry_run, outcome } = json(request.json(body)).await?;
        if dry_run { Ok(outcome) } else { Err(Error::NoDryRun) }
    }
}
