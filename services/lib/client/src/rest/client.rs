//! The handles for a server and for a chain, their basic routes, and how a request is sent.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Url, redirect};
use selvage_api::*;
use selvage_config::Tls;
use selvage_net::tls;
use serde::{Serialize, de::DeserializeOwned};

use super::{Error, credential::Credential};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest silence from the server. It exceeds the time for which the server waits for an
/// outcome.
const READ_TIMEOUT: Duration = Duration::from_secs(90);

/// A client for one server. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) http: reqwest::Client,
    pub(crate) base: Url,
    credential: Credential,
}

/// A client for one chain of a server.
#[derive(Clone, Debug)]
pub struct Chain {
    pub(super) client: Client,
    pub(super) name: String,
    /// Whether the server is known to support atomic groups.
    pub(super) supports_groups: Arc<AtomicBool>,
}

impl Client {
    /// Creates a client for the server at `url`. For `https`, it trusts the system's certificate
    /// authorities.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::with_tls(url, &Tls::default())
    }

    /// Creates a client that uses the certificate authorities and the client certificate in `tls`.
    pub fn with_tls(url: &str, tls: &Tls) -> Result<Self, Error> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| Error::Url(url.into()))?;
        let mut http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            // A redirect would carry the key to another host.
            .redirect(redirect::Policy::none());
        match tls::client(tls, &tls::Roots::default()).map_err(|error| Error::Tls(error.into()))? {
            Some(config) => http = http.tls_backend_preconfigured(config),
            // Loading the system's authorities takes time, and fails in an image that has none.
            None if base.scheme() == "http" => http = http.tls_certs_only([]),
            None => {}
        }
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, base, credential: Credential::None })
    }

    /// Makes the client send the API key `key` with every request.
    pub fn api_key(self, key: &str) -> Result<Self, Error> {
        Ok(Self { credential: Credential::key(key)?, ..self })
    }

    /// Makes the client send an OpenID provider's `token` with every request, in place of an API key.
    pub fn token(self, token: &str) -> Result<Self, Error> {
        Ok(Self { credential: Credential::token(token)?, ..self })
    }

    /// Like [`Client::token`], but reads the token from a file before each request. Use it for a
    /// token that is replaced before it expires, as Kubernetes does with a projected one.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Result<Self, Error> {
        Ok(Self { credential: Credential::token_file(path.into())?, ..self })
    }

    /// Returns a client for the chain with this name, which need not exist yet.
    pub fn chain(&self, name: impl Into<String>) -> Chain {
        Chain { client: self.clone(), name: name.into(), supports_groups: Arc::default() }
    }

    /// Succeeds if every chain of the server accepts events.
    pub async fn ready(&self) -> Result<(), Error> {
        send(self.request(Method::GET, &["ledger", "ready"])).await.map(drop)
    }

    /// Lists the server's chains.
    pub async fn chains(&self) -> Result<Vec<ChainSummary>, Error> {
        json(self.request(Method::GET, &["ledger", "chains"])).await
    }

    /// Returns one page of an entity's events on all chains. `cursor` is the previous page's
    /// `next_cursor`.
    pub async fn trace(&self, entity_id: &str, cursor: Option<&str>) -> Result<Trace, Error> {
        json(self.trace_request(entity_id, cursor)).await
    }

    fn trace_request(&self, entity_id: &str, cursor: Option<&str>) -> RequestBuilder {
        let path = ["ledger", "entities", entity_id, "trace"];
        self.request(Method::GET, &path).query(&[("cursor", cursor)])
    }

    /// Starts a request to `path` under `/api`. An id that a path cannot hold is sent as the
    /// parameter `id`.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        let mut segments = url.path_segments_mut().expect("an HTTP URL has a path");
        segments.pop_if_empty().push("api").extend(path.iter().copied().map(in_path));
        drop(segments);
        if let Some(id) = path.iter().rfind(|it| !fits_path(it)) {
            url.query_pairs_mut().append_pair("id", id);
        }
        self.credential.add_to(self.http.request(method, url))
    }
}

impl Chain {
    /// Creates the chain, unless it exists. Only `selvage dev` can create chains.
    pub async fn create(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["create"])).await
    }

    /// Submits a [`NewEvent`], or any value that serialises to the same JSON. Success means that
    /// the event is durable, and the outcome's status says how far it has progressed since.
    pub async fn submit(
        &self,
        event: &impl Serialize,
        wait: Option<Wait>,
    ) -> Result<Outcome, Error> {
        json(self.request(Method::POST, &["events"]).query(&[("wait", wait)]).json(event)).await
    }

    /// Returns the text to put before the event ids that you generate. It is empty unless the API key
    /// or the token has `event_id_prefixes`.
    pub async fn id_prefix(&self) -> Result<String, Error> {
        if matches!(self.client.credential, Credential::None) {
            return Ok(String::new());
        }
        match json::<IdPrefix>(self.request(Method::GET, &["id-prefix"])).await {
            // Release 0.1.0 has neither this route nor limits on ids.
            Err(error) if error.status() == Some(404) => Ok(String::new()),
            answer => Ok(answer?.event_id_prefix),
        }
    }

    /// Submits up to 1,000 events, which keep their order.
    pub async fn submit_bulk<E: Serialize>(
        &self,
        events: &[E],
        wait: Option<Wait>,
    ) -> Result<BulkOutcome, Error> {
        let request = self.request(Method::POST, &["events", "bulk"]);
        json(request.query(&[("wait", wait)]).json(events)).await
    }

    /// Returns an event's outcome, after waiting for the stage `wait` if one is given.
    pub async fn outcome(&self, event_id: &str, wait: Option<Wait>) -> Result<Outcome, Error> {
        json(self.request(Method::GET, &["events", event_id]).query(&[("wait", wait)])).await
    }

    /// Returns the chain's counters and state.
    pub async fn stats(&self) -> Result<Stats, Error> {
        json(self.request(Method::GET, &["stats"])).await
    }

    /// Returns what [`Chain::stats`] does, plus the replica's health, the format level and the
    /// Committer's lag.
    pub async fn status(&self) -> Result<ChainStatus, Error> {
        json(self.request(Method::GET, &["stats"])).await
    }

    /// Returns the block with this number or hash.
    pub async fn block(&self, number_or_hash: impl ToString) -> Result<Block, Error> {
        json(self.request(Method::GET, &["blocks", &number_or_hash.to_string()])).await
    }

    /// Returns up to `limit` blocks, starting at the number `offset`. The greatest `limit` is 100.
    pub async fn blocks(&self, offset: u64, limit: u64) -> Result<BlockPage, Error> {
        let page = [("offset", offset), ("limit", limit)];
        json(self.request(Method::GET, &["blocks"]).query(&page)).await
    }

    /// Returns block 0 as protobuf, which a Committer or an auditor needs as its root of trust.
    pub async fn genesis(&self) -> Result<Bytes, Error> {
        Ok(send(self.request(Method::GET, &["genesis"])).await?.bytes().await?)
    }

    /// Returns one page of an entity's events on this chain. See [`Client::trace`].
    pub async fn trace(&self, entity_id: &str, cursor: Option<&str>) -> Result<Trace, Error> {
        json(self.client.trace_request(entity_id, cursor).query(&[("chain_name", &self.name)]))
            .await
    }

    /// Like [`Chain::trace`], but gives every event the status `ordered`. It works even while the
    /// chain's Committer is down.
    pub async fn trace_ordered(
        &self,
        entity_id: &str,
        cursor: Option<&str>,
    ) -> Result<Trace, Error> {
        let query = [("chain_name", &*self.name), ("wait", "ordered")];
        json(self.client.trace_request(entity_id, cursor).query(&query)).await
    }

    /// Returns an entity's latest committed event and its version. The server may be the chain's
    /// ordering service, or the query service of its Committer.
    pub async fn state(&self, entity_id: &str) -> Result<State, Error> {
        let StateRow { version, value, .. } = self.state_row("events", entity_id).await?;
        Ok(State { version, value })
    }

    /// Asks the chain to put its pending events in a block now. It returns without waiting for that
    /// block.
    pub async fn flush(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["flush"])).await
    }

    /// Stops the chain from accepting events and sealing blocks, until [`Chain::resume`].
    pub async fn lockdown(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["lockdown"])).await
    }

    /// Ends a lockdown.
    pub async fn resume(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["resume"])).await
    }

    /// Tells a replica whose volume is out of date to continue without the replicas that it is
    /// waiting for. Events that only those replicas hold are lost.
    pub async fn accept_loss(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["accept-loss"])).await
    }

    /// Starts a request to `path` under this chain's route.
    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let chain: &[&str] = &["ledger", "chains", in_path(&self.name)];
        self.client.request(method, &[chain, path].concat())
    }
}

/// Returns whether `segment` survives in a URL's path. The segments `.` and `..` are removed
/// however they are escaped, and `Url` also drops tabs and line ends.
fn fits_path(segment: &str) -> bool {
    !matches!(segment, "." | "..") && !segment.contains(['\t', '\n', '\r'])
}

/// Returns `segment`, or the placeholder `~` if a path cannot hold it. No chain or namespace can be
/// named `~`, so the placeholder never selects the wrong one.
pub(super) fn in_path(segment: &str) -> &str {
    if fits_path(segment) { segment } else { "~" }
}

/// Sends `request`, and decodes the JSON of a successful response.
pub(super) async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    Ok(send(request).await?.json().await?)
}

/// Sends `request`, and converts an error status into [`Error::Refused`].
pub(super) async fn send(request: RequestBuilder) -> Result<reqwest::Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    // An error from a proxy does not have this API's body, so only its status is kept.
    Err(Error::Refused(response.json().await.unwrap_or_else(|_| Refusal {
        status_code: status.as_u16(),
        message: status.canonical_reason().into(),
        other: Default::default(),
    })))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
