//! Many outcomes at once, and the state of any namespace.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};

use super::{Chain, Error, Outcome, RawJson, Wait, json};

/// The answer to a question about many events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcomes {
    /// One for each id, in the order asked. `None` if the chain has no such event.
    pub outcomes: Vec<Option<Outcome>>,
}

/// A key of a namespace, with its committed value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateRow {
    /// The key.
    pub key: String,
    /// `text` or `hex`.
    pub key_encoding: String,
    /// 0 after the key's first write, and 1 more after each later one.
    pub version: u64,
    /// The value itself if it is JSON, and otherwise a string.
    pub value: RawJson,
    /// `json`, `text` or `hex`.
    pub value_encoding: String,
}

/// Some of a namespace's rows, in the order of their keys.
#[derive(Clone, Debug, Deserialize)]
pub struct StatePage {
    /// The rows.
    pub rows: Vec<StateRow>,
    /// Asks for the next page. `None` on the last.
    pub next_cursor: Option<String>,
}

impl Chain {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its server's address.
    pub fn server(&self) -> &str {
        self.client.base.as_str()
    }

    /// What has become of up to 1,000 events. `wait` says how far they should get, and for how long
    /// to wait for that, up to a minute.
    pub async fn outcomes(
        &self,
        event_ids: &[impl Serialize],
        wait: Option<(Wait, Duration)>,
    ) -> Result<Vec<Option<Outcome>>, Error> {
        let (wait, timeout) = wait.map(|(wait, time)| (wait, time.as_secs_f64())).unzip();
        let request = self.request(Method::POST, &["outcomes"]);
        let request = request.query(&[("wait", wait)]).query(&[("timeout", timeout)]);
        let body = serde_json::json!({"event_ids": event_ids});
        let Outcomes { outcomes } = json(request.json(&body)).await?;
        let is_whole = outcomes.len() == event_ids.len();
        is_whole.then_some(outcomes).ok_or(Error::Garbled("an outcome for each id"))
    }

    /// As [`Chain::state`], for a key of any namespace.
    pub async fn state_row(&self, namespace: &str, key: &str) -> Result<StateRow, Error> {
        json(self.state_request(&["state", "namespaces", namespace, "keys", key])).await
    }

    /// Up to 1,000 rows whose keys start with `prefix`. `cursor` is the last page's `next_cursor`.
    pub async fn state_page(
        &self,
        namespace: &str,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StatePage, Error> {
        let request = self.state_request(&["state", "namespaces", namespace, "keys"]);
        let query = [("prefix", Some(prefix)), ("cursor", cursor), ("limit", Some("1000"))];
        json(request.query(&query)).await
    }

    fn state_request(&self, path: &[&str]) -> RequestBuilder {
        self.client.request(Method::GET, path).query(&[("chain_name", &self.name)])
    }
}
