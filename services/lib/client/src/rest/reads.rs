//! The routes that look up many outcomes at once, and that read the state of any namespace.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    AsOf, Chain, Error, Outcome, Outcomes, RawJson, StatePage, StateRow, Wait,
    client::{in_path, json, send},
};

impl Chain {
    /// Returns the chain's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the server's URL.
    pub fn server(&self) -> &str {
        self.client.base.as_str()
    }

    /// Returns the outcomes of up to 1,000 events. `wait` gives the stage that they should reach
    /// and how long to wait for it, which should be at most a minute.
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

    /// Returns an event that is in a block, as it is stored. It is taken from the event's receipt,
    /// which needs no Committer and which every key that may see the event can get. An erased value
    /// therefore appears as its digest.
    pub async fn event(&self, event_id: &str) -> Result<RawJson, Error> {
        #[derive(Deserialize)]
        struct Receipt {
            event: RawJson,
        }
        let request = self.request(Method::GET, &["events", event_id, "receipt"]);
        let Receipt { event } = json(request.query(&[("wait", Wait::Ordered)])).await?;
        Ok(event)
    }

    /// Returns the committed value and version of a key in any namespace. See [`Chain::state`].
    pub async fn state_row(&self, namespace: &str, key: &str) -> Result<StateRow, Error> {
        Ok(self.state_row_as_of(namespace, key).await?.0)
    }

    /// Returns what [`Chain::state_row`] does, plus the chain and height of the state. Release
    /// 0.1.0 does not report those.
    pub async fn state_row_as_of(
        &self,
        namespace: &str,
        key: &str,
    ) -> Result<(StateRow, Option<AsOf>), Error> {
        with_as_of(self.state_request(&["state", "namespaces", in_path(namespace), "keys", key]))
            .await
    }

    /// Returns up to 1,000 rows whose keys start with `prefix`. `cursor` is the previous page's
    /// `next_cursor`.
    pub async fn state_page(
        &self,
        namespace: &str,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StatePage, Error> {
        Ok(self.state_page_as_of(namespace, prefix, cursor).await?.0)
    }

    /// Returns what [`Chain::state_page`] does, plus the chain and height of the state.
    pub async fn state_page_as_of(
        &self,
        namespace: &str,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<(StatePage, Option<AsOf>), Error> {
        let request = self.state_request(&["state", "namespaces", in_path(namespace), "keys"]);
        let query = [("prefix", Some(prefix)), ("cursor", cursor), ("limit", Some("1000"))];
        with_as_of(request.query(&query)).await
    }

    fn state_request(&self, path: &[&str]) -> RequestBuilder {
        self.client.request(Method::GET, path).query(&[("chain_name", &self.name)])
    }
}

/// Sends `request`, and decodes the response both as `T` and as [`AsOf`]. It parses the body twice,
/// because serde cannot flatten a struct that holds raw JSON.
async fn with_as_of<T: DeserializeOwned>(
    request: RequestBuilder,
) -> Result<(T, Option<AsOf>), Error> {
    let body = send(request).await?.bytes().await?;
    let found = serde_json::from_slice(&body).map_err(|_| Error::Garbled("rows of state"))?;
    Ok((found, serde_json::from_slice(&body).ok()))
}
