//! Many outcomes at once, and the state of any namespace.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    AsOf, Chain, Error, Outcome, Outcomes, StatePage, StateRow, Wait, in_path, json, send,
};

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
        Ok(self.state_row_as_of(namespace, key).await?.0)
    }

    /// As [`Chain::state_row`], with the state that it comes from. Release 0.1.0 does not name that.
    pub async fn state_row_as_of(
        &self,
        namespace: &str,
        key: &str,
    ) -> Result<(StateRow, Option<AsOf>), Error> {
        with_as_of(self.state_request(&["state", "namespaces", in_path(namespace), "keys", key]))
            .await
    }

    /// Up to 1,000 rows whose keys start with `prefix`. `cursor` is the last page's `next_cursor`.
    pub async fn state_page(
        &self,
        namespace: &str,
        prefix: &str,
        cursor: Option<&str>,
    ) -> Result<StatePage, Error> {
        Ok(self.state_page_as_of(namespace, prefix, cursor).await?.0)
    }

    /// As [`Chain::state_page`], with the state that it comes from.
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

/// Reads the answer twice, since serde cannot flatten a struct that holds raw JSON.
async fn with_as_of<T: DeserializeOwned>(
    request: RequestBuilder,
) -> Result<(T, Option<AsOf>), Error> {
    let body = send(request).await?.bytes().await?;
    let found = serde_json::from_slice(&body).map_err(|_| Error::Garbled("rows of state"))?;
    Ok((found, serde_json::from_slice(&body).ok()))
}
