//! Anchoring, from both ends: sending a chain's head to its parent, and recording another's.
//!
//! It lies outside the ordering of events, so a parent that is down or slow holds nothing up. It
//! keeps nothing either: the parent knows a head that it already has.

use std::{
    collections::HashMap, convert::Infallible, future::pending, sync::LazyLock, time::Duration,
};

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
};
use futures_util::future::join_all;
use selvage_api::Anchored;
use selvage_client::rest::{self, Client};
use selvage_config::Anchor;
use selvage_event::{json, limits::EVENT_BYTES_MAX};
use selvage_ledger::TxId;
use selvage_ordering::{Admission, Chain, Verdict};
use selvage_proof::Head;
use selvage_serve::api::{Error, Path, Violation};
use selvage_telemetry::{
    Causes,
    metrics::{self, Counter, Family},
};
use tokio::time::{sleep, timeout};

use crate::{Api, MAIN_CHAIN, body, chains::check_name, off_reactor, submit, unavailable};

/// How long a parent waits for the block of an anchor.
const BLOCK_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a child waits for its parent. HieraChain's SDK gives up after 30 s.
const PARENT_TIMEOUT: Duration = Duration::from_secs(25);
const INTERVAL_MIN: Duration = Duration::from_millis(100);

static ATTEMPTS: LazyLock<Family<Counter>> = LazyLock::new(|| {
    let attempts: Family<Counter> = Family::new_with_constructor(Counter::default);
    metrics::register("ordering_anchors", "Heads sent to the parent chain", attempts)
});

/// The chain on which a process's chains are anchored.
pub struct Parent {
    name: String,
    config: Anchor,
}

/// Why the `anchor` settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ParentError {
    /// The URL is not that of a server.
    #[error("anchor.url: {0}")]
    Url(rest::Error),
    /// The parent's name is not a valid chain name.
    #[error("anchor.chain: {}", message(.0))]
    Name(Error),
    /// The interval is too short.
    #[error("anchor.interval must be at least {INTERVAL_MIN:?}")]
    Interval,
}

impl Parent {
    /// The one that these settings name. Their files are read at each use.
    pub fn new(config: &Anchor) -> Result<Self, ParentError> {
        if let Some(Err(error @ rest::Error::Url(_))) = config.url.as_deref().map(Client::new) {
            return Err(ParentError::Url(error));
        }
        let name = config.chain.clone().unwrap_or(MAIN_CHAIN.into());
        check_name(&name).map_err(ParentError::Name)?;
        if config.interval.0 < INTERVAL_MIN {
            return Err(ParentError::Interval);
        }
        Ok(Self { name, config: config.clone() })
    }

    async fn call(&self, url: &str, head: &Head) -> Result<Anchored, String> {
        let explain = |error: rest::Error| Causes(&error).to_string();
        let mut client = Client::with_tls(url, &self.config.tls).map_err(explain)?;
        if let Some(path) = &self.config.api_key_path {
            let unusable = |why: String| format!("cannot read {}: {why}", path.display());
            let file = tokio::fs::read(path).await.map_err(|error| unusable(error.to_string()))?;
            let key = json::decode(&file).map_err(|_| unusable("it is not text".into()))?;
            client = client.api_key(&key).map_err(explain)?;
        }
        client.chain(&self.name).record_anchor(head).await.map_err(explain)
    }
}

impl Api {
    /// Anchors each new head of the chains that this replica leads, on the parent's interval.
    pub async fn keep_anchored(&self) -> Infallible {
        let Some(parent) = self.0.parent.get() else { return pending().await };
        let mut anchored = HashMap::new();
        loop {
            sleep(parent.config.interval.0).await;
            let mut due = self.0.host.chains();
            due.retain(|chain| {
                let status = chain.status();
                (chain.is_ready() && status.leader_id == status.replica_id)
                    && self.parent_of(chain).is_some()
                    && anchored.get(chain.name()) != Some(&hex::encode(chain.figures().head_hash))
            });
            let outcomes = join_all(due.iter().map(|chain| self.anchor(parent, chain))).await;
            for (chain, outcome) in due.iter().map(Chain::name).zip(outcomes) {
                match outcome {
                    Ok(done) => drop(anchored.insert(chain.to_owned(), done.proof_hash)),
                    Err(error) => tracing::warn!(chain, "{}", message(&error)),
                }
            }
        }
    }

    fn parent_of(&self, chain: &Chain) -> Option<&Parent> {
        self.0.parent.get().filter(|Parent { name, config }| {
            config.url.is_some() || (name != chain.name() && self.0.host.chain(name).is_some())
        })
    }

    async fn anchor(&self, parent: &Parent, chain: &Chain) -> Result<Anchored, Error> {
        let newest = chain.head().await.map_err(unavailable)?.unwrap_or_default();
        let head = Head::new(chain.name(), chain.identity().genesis(), &newest);
        let head = head.ok_or_else(|| conflict("The chain has no signed block to anchor yet"))?;
        let recorded = async {
            match &parent.config.url {
                Some(url) => parent.call(url, &head).await,
                None => async { record(&self.chain(&parent.name)?, head).await }
                    .await
                    .map_err(|error| message(&error).into()),
            }
        };
        let outcome = timeout(PARENT_TIMEOUT, recorded).await;
        let outcome = outcome.unwrap_or_else(|_| Err("it does not answer".into()));
        let label = if outcome.is_ok() { "recorded" } else { "failed" };
        ATTEMPTS.get_or_create(&[("outcome", label)]).inc();
        outcome.map_err(|why| later(format!("Cannot anchor on '{}': {why}", parent.name)))
    }
}

pub(crate) async fn submit_proof(
    State(api): State<Api>,
    Path(name): Path<String>,
) -> Result<Json<Anchored>, Error> {
    let chain = api.chain(&name)?;
    let parent = api.parent_of(&chain).ok_or_else(|| {
        conflict(&format!("'{name}' has no parent: name one in spec.anchor, or in anchor.url"))
    })?;
    api.anchor(parent, &chain).await.map(Json)
}

pub(crate) async fn post(
    State(api): State<Api>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Anchored>, Error> {
    let (parts, body) = request.into_parts();
    let (body, _share) = body::read(body, &parts.headers, EVENT_BYTES_MAX).await?;
    let parent = api.chain(&name)?;
    let head = serde_json::from_slice(&body).map_err(|error| invalid(&error))?;
    record(&parent, head).await.map(Json)
}

/// Returns once a block of `parent` holds the head, and has been read back.
async fn record(parent: &Chain, head: Head) -> Result<Anchored, Error> {
    /// A signature's header is a certificate and a nonce. This leaves no room for a payload.
    const ANCHOR_BYTES_MAX: usize = 16 << 10;
    check_name(head.name())?;
    let (name, blocks, hash) =
        (head.name().to_owned(), head.number().blocks_through(), head.hash());
    let anchor = off_reactor(move || head.verify()).await?.map_err(|error| invalid(&error))?;
    let event = anchor.event(parent.now());
    if event.json.len() > ANCHOR_BYTES_MAX {
        let message = format!("An anchor is limited to {ANCHOR_BYTES_MAX} bytes");
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    match parent.submit(submit::envelope(parent, &event)?).await {
        // Only an anchor of this very head has this id, though it may give the chain another name.
        Admission::Duplicate | Admission::IdConflict => {}
        Admission::Accepted => drop(parent.flush().await),
        other => _ = submit::is_duplicate(other, parent, &event.id)?,
    }
    let found = parent.wait(TxId(&event.id), BLOCK_TIMEOUT).await.map_err(unavailable)?;
    let Some(Verdict::Ordered(height)) = found.map(|found| found.verdict) else {
        return Err(later("The anchor is accepted, and not in a block yet".into()));
    };
    Ok(Anchored {
        success: true,
        message: format!("Proof submitted from '{name}' to '{}'", parent.name()),
        proof_id: format!("{name}_{blocks}"),
        proof_hash: hash.to_string(),
        parent: parent.name().into(),
        event_id: event.id,
        block: height.block.0,
    })
}

fn message(error: &Error) -> &str {
    let message = &error.body()["message"];
    message.get("message").unwrap_or(message).as_str().unwrap_or_default()
}

fn invalid(cause: &(dyn std::error::Error + 'static)) -> Error {
    Violation::new("value_error", ["body"], format!("{:.400}", Causes(cause).to_string())).into()
}

fn conflict(message: &str) -> Error {
    Error::new(StatusCode::CONFLICT, message)
}

fn later(message: String) -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, message).with_header("retry-after", 1.into())
}
