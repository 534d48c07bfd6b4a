//! A client of the REST API.
//!
//! ```no_run
//! use selvage_client::rest::{Client, NewEvent, Status, Wait};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let chain = Client::new("http://127.0.0.1:2661")?.chain("default");
//! let event = NewEvent::new("PALLET-1", "packed").id("erp-4711").if_new();
//! let outcome = chain.submit(&event, Some(Wait::Committed)).await?;
//! assert_eq!(outcome.status, Status::Committed);
//! # Ok(())
//! # }
//! ```
//!
//! It never retries. A submission with an `event_id` may be repeated after any error.

mod backup;
mod dry_run;
mod feed;
mod links;
mod proofs;
mod reads;

use std::{net::IpAddr, time::Duration};

use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Url, header::HeaderValue, redirect};
use selvage_config::Tls;
use selvage_net::{KEY_HEADER, tls};
use serde::{Serialize, de::DeserializeOwned};

pub use dry_run::DryRun;
pub use feed::{Feed, FeedEvent, FeedQuery};
pub use selvage_api::*;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the server waits for an outcome.
const READ_TIMEOUT: Duration = Duration::from_secs(90);

/// A server. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    key: Option<HeaderValue>,
}

/// One chain of a server.
#[derive(Clone, Debug)]
pub struct Chain {
    client: Client,
    name: String,
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is not one of a server.
    #[error("{0:?} is not a URL such as http://127.0.0.1:2661")]
    Url(String),
    /// The key cannot be sent in a header.
    #[error("an API key is printable ASCII")]
    Key,
    /// The TLS files cannot be used.
    #[error("cannot set up TLS")]
    Tls(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// The server said no.
    #[error("{0}")]
    Refused(Refusal),
    /// There was no answer, or it was not one of this API's.
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
    /// The answer is not what this API promises.
    #[error("the server's answer does not hold {0}")]
    Garbled(&'static str),
    /// A feed broke off.
    #[error("the connection was cut")]
    Cut,
    /// A feed that does not follow has waited too long for the chain's Committer.
    #[error("the chain's Committer gives no outcome")]
    NoOutcome,
    /// The server would take a dry run for a real submission.
    #[error("the server does not do dry runs; upgrade it from release 0.1.0")]
    NoDryRun,
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn status(&self) -> Option<u16> {
        let Self::Refused(refusal) = self else { return None };
        Some(refusal.status_code)
    }

    /// If a feed's cursor was lost in a restore: the cursor at which the two histories part.
    pub fn parted_at(&self) -> Option<&str> {
        let Self::Refused(refusal) = self else { return None };
        refusal.other.get("cursor")?.as_str()
    }

    /// If a key is not found: the state that lacks it.
    pub fn as_of(&self) -> Option<AsOf> {
        let Self::Refused(refusal) = self else { return None };
        serde_json::from_value(refusal.other.clone().into()).ok()
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        use std::error::Error;
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            // A body that was cut off counts as undecodable too, but has another cause.
            Self::Transport(error) => {
                !error.source().is_some_and(|it| it.is::<serde_json::Error>())
            }
            Self::Cut | Self::NoOutcome => true,
            _ => false,
        }
    }
}

impl Client {
    /// A client of the server at `url`. For `https`, it trusts the system's authorities.
    pub fn new(url: &str) -> Result<Self, Error> {
        Self::with_tls(url, &Tls::default())
    }

    /// As [`Client::new`], with the authorities and the client certificate in `tls`.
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
        Ok(Self { http: http.build()?, base, key: None })
    }

    /// Sends `key` with every request.
    pub fn api_key(self, key: &str) -> Result<Self, Error> {
        let mut key = HeaderValue::from_str(key.trim()).map_err(|_| Error::Key)?;
        key.set_sensitive(true);
        Ok(Self { key: Some(key), ..self })
    }

    /// The chain with this name, which need not exist yet.
    pub fn chain(&self, name: impl Into<String>) -> Chain {
        Chain { client: self.clone(), name: name.into() }
    }

    /// Succeeds if every chain takes events.
    pub async fn ready(&self) -> Result<(), Error> {
        send(self.request(Method::GET, &["ledger", "ready"])).await.map(drop)
    }

    /// The server's chains.
    pub async fn chains(&self) -> Result<Vec<ChainSummary>, Error> {
        json(self.request(Method::GET, &["ledger", "chains"])).await
    }

    /// A page of an entity's events on every chain. `cursor` is the last page's `next_cursor`.
    pub async fn trace(&self, entity_id: &str, cursor: Option<&str>) -> Result<Trace, Error> {
        json(self.trace_request(entity_id, cursor)).await
    }

    fn trace_request(&self, entity_id: &str, cursor: Option<&str>) -> RequestBuilder {
        let path = ["ledger", "entities", entity_id, "trace"];
        self.request(Method::GET, &path).query(&[("cursor", cursor)])
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        let mut segments = url.path_segments_mut().expect("an HTTP URL has a path");
        segments.pop_if_empty().push("api").extend(path.iter().copied().map(in_path));
        drop(segments);
        if let Some(id) = path.iter().rfind(|it| !fits_path(it)) {
            url.query_pairs_mut().append_pair("id", id);
        }
        match &self.key {
            Some(key) => self.http.request(method, url).header(KEY_HEADER, key),
            None => self.http.request(method, url),
        }
    }
}

impl Chain {
    /// Creates it, unless it exists. Only `selvage dev` creates chains.
    pub async fn create(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["create"])).await
    }

    /// Submits a [`NewEvent`], or anything else that serialises as one. Success means that the
    /// event is durable; the outcome's status says how much further it has got.
    pub async fn submit(
        &self,
        event: &impl Serialize,
        wait: Option<Wait>,
    ) -> Result<Outcome, Error> {
        json(self.request(Method::POST, &["events"]).query(&[("wait", wait)]).json(event)).await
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

    /// What has become of an event.
    pub async fn outcome(&self, event_id: &str, wait: Option<Wait>) -> Result<Outcome, Error> {
        json(self.request(Method::GET, &["events", event_id]).query(&[("wait", wait)])).await
    }

    /// Its counts.
    pub async fn stats(&self) -> Result<Stats, Error> {
        json(self.request(Method::GET, &["stats"])).await
    }

    /// As [`Chain::stats`], with the replica's reason, the format level and the Committer's lag.
    pub async fn status(&self) -> Result<ChainStatus, Error> {
        json(self.request(Method::GET, &["stats"])).await
    }

    /// One block, by its number or its hash.
    pub async fn block(&self, number_or_hash: impl ToString) -> Result<Block, Error> {
        json(self.request(Method::GET, &["blocks", &number_or_hash.to_string()])).await
    }

    /// Up to `limit` blocks, at most 100, from number `offset`.
    pub async fn blocks(&self, offset: u64, limit: u64) -> Result<BlockPage, Error> {
        let page = [("offset", offset), ("limit", limit)];
        json(self.request(Method::GET, &["blocks"]).query(&page)).await
    }

    /// Block 0 as protobuf: what a Committer or an auditor starts from.
    pub async fn genesis(&self) -> Result<Bytes, Error> {
        Ok(send(self.request(Method::GET, &["genesis"])).await?.bytes().await?)
    }

    /// As [`Client::trace`], on this chain alone.
    pub async fn trace(&self, entity_id: &str, cursor: Option<&str>) -> Result<Trace, Error> {
        json(self.client.trace_request(entity_id, cursor).query(&[("chain_name", &self.name)]))
            .await
    }

    /// An entity's latest committed event and its version, from `selvage dev` or from the query
    /// service of the chain's Committer.
    pub async fn state(&self, entity_id: &str) -> Result<State, Error> {
        let StateRow { version, value, .. } = self.state_row("events", entity_id).await?;
        Ok(State { version, value })
    }

    /// Asks for a block of the events that are waiting, without waiting for it.
    pub async fn flush(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["flush"])).await
    }

    /// Stops it from taking events and sealing blocks, until [`Chain::resume`].
    pub async fn lockdown(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["lockdown"])).await
    }

    /// Ends a lockdown.
    pub async fn resume(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["resume"])).await
    }

    /// Goes on without the replicas that one with an older volume waits for.
    pub async fn accept_loss(&self) -> Result<Done, Error> {
        json(self.request(Method::POST, &["accept-loss"])).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let chain: &[&str] = &["ledger", "chains", in_path(&self.name)];
        self.client.request(method, &[chain, path].concat())
    }
}

/// A URL's path loses dots that stand alone, however they are escaped, and `Url` drops tabs and line
/// ends from it too.
fn fits_path(segment: &str) -> bool {
    !matches!(segment, "." | "..") && !segment.contains(['\t', '\n', '\r'])
}

/// No chain or namespace can be called `~`, so this never names another one.
fn in_path(segment: &str) -> &str {
    if fits_path(segment) { segment } else { "~" }
}

async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    Ok(send(request).await?.json().await?)
}

async fn send(request: RequestBuilder) -> Result<reqwest::Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    // A proxy's errors have other bodies.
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
