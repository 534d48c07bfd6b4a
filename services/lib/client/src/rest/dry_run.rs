//! Dry runs, which predict the result of a submission without recording anything.

use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{BulkOutcome, Chain, Error, Outcome, client::json};

/// A client for dry runs on a chain whose server is known to support them.
///
/// A new event that would be accepted is `Pending`, and one that a rule would reject is `Rejected`.
/// An event that the chain already has is a duplicate with its real status. Errors are those of a
/// real submission. Each call is judged against the chain alone, and does not see the events of
/// earlier calls.
#[derive(Clone, Debug)]
pub struct DryRun {
    chain: Chain,
    rules_read_entity: bool,
    erasable: Vec<String>,
    erasable_lists: Vec<Vec<String>>,
    erasable_lists_incomplete: bool,
}

#[derive(Deserialize)]
struct DryRunResponse<T> {
    #[serde(default)]
    dry_run: bool,
    #[serde(flatten)]
    outcome: T,
}

impl Chain {
    /// Checks that the server supports dry runs, because release 0.1.0 would record the events. It
    /// fails with [`Error::NoDryRun`] on such a server, and with a 503 while any replica runs that
    /// release.
    pub async fn dry_run(&self) -> Result<DryRun, Error> {
        // The probe is an empty event, which no release records and which needs only the scope
        // `events`.
        #[derive(Deserialize)]
        struct Probe {
            #[serde(default)]
            rules_read_entity: bool,
            #[serde(default)]
            erasable: Vec<String>,
            #[serde(default)]
            erasable_lists: Vec<Vec<String>>,
            #[serde(default)]
            erasable_lists_incomplete: bool,
        }
        let request = self.request(Method::POST, &["events", "bulk"]);
        let Probe { rules_read_entity, erasable, erasable_lists, erasable_lists_incomplete } =
            ask(request.json(&[serde_json::Map::new()])).await?;
        Ok(DryRun {
            chain: self.clone(),
            rules_read_entity,
            erasable,
            erasable_lists,
            erasable_lists_incomplete,
        })
    }
}

impl DryRun {
    /// Returns whether the chain's rules read `entity`. A prediction then holds only until another
    /// event of the same entity is recorded.
    pub fn rules_read_entity(&self) -> bool {
        self.rules_read_entity
    }

    /// Returns the details that the chain makes erasable in every event. `*` stands for all of them.
    pub fn erasable(&self) -> &[String] {
        &self.erasable
    }

    /// Returns each list of erasable details that the chain's events have had. A name is given as the
    /// first 16 hexadecimal digits of its SHA-256 hash.
    pub fn erasable_lists(&self) -> &[Vec<String>] {
        &self.erasable_lists
    }

    /// Returns whether [`Self::erasable_lists`] covers only the pending events of the caller's party,
    /// because the caller may not read every event or there are too many lists.
    pub fn erasable_lists_incomplete(&self) -> bool {
        self.erasable_lists_incomplete
    }

    /// Predicts the outcome of submitting `event`, including the verdict of the chain's rules.
    pub async fn submit(&self, event: &impl Serialize) -> Result<Outcome, Error> {
        ask(self.chain.request(Method::POST, &["events"]).json(event)).await
    }

    /// Predicts the outcomes of submitting `events`, including the verdicts of the chain's rules.
    pub async fn submit_bulk<E: Serialize>(&self, events: &[E]) -> Result<BulkOutcome, Error> {
        ask(self.chain.request(Method::POST, &["events", "bulk"]).json(events)).await
    }

    /// Predicts the outcomes of submitting `events` as one atomic group.
    pub async fn submit_atomic<E: Serialize>(&self, events: &[E]) -> Result<BulkOutcome, Error> {
        let request = self.chain.request(Method::POST, &["events", "bulk"]);
        ask(request.query(&[("atomic", true)]).json(events)).await
    }
}

async fn ask<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    let DryRunResponse { dry_run, outcome } = json(request.query(&[("dry_run", true)])).await?;
    if dry_run { Ok(outcome) } else { Err(Error::NoDryRun) }
}
