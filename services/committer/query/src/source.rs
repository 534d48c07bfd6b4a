//! Finds the chain and height of the state that a JSON request reads, and checks the request's
//! `chain_name` and its limit on chains.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use parking_lot::Mutex;
use selvage_api::CHAIN_HEADER;
use selvage_policy::ChannelConfig;
use selvage_serve::api::{self, Access, Denial, Query};
use selvage_state::{Error, Reader, Store};
use selvage_telemetry::Causes;
use serde::Serialize;
use sha2::{Digest, Sha256};

/// Who sends requests to a listener.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    /// Any client. It may say which chain it expects in the parameter `chain_name`.
    Client,
    /// The SubChain, which names its chain in the header [`CHAIN_HEADER`].
    SubChain,
}

/// The state that the JSON routes of one listener share.
#[derive(Clone)]
pub(crate) struct Source {
    store: Store,
    /// The namespace whose keys are entities.
    events: Arc<str>,
    caller: Caller,
    channel: Arc<Mutex<Option<KnownChannel>>>,
}

/// A cached channel id, after the incarnation in which it was read.
type KnownChannel = (String, Arc<str>);

/// The fields in every response that identify the state it was read from.
#[derive(Serialize)]
pub(crate) struct AsOf {
    /// The chain's name. It is null until block 0 is committed.
    chain: Option<Arc<str>>,
    /// The response reflects at least this many blocks.
    height: u64,
}

/// An extractor that gives a handler the latest state. It rejects a request whose `chain_name`
/// names another chain.
pub(crate) struct RequestedState {
    pub reader: Reader,
    pub as_of: AsOf,
    pub rights: Rights,
}

/// Which part of the state a request may read.
pub(crate) struct Rights {
    pub access: Access,
    events: Arc<str>,
}

impl Rights {
    /// Fails with a 403 if the caller is limited to some entities, and the keys of `namespace` are
    /// not entities.
    pub(crate) fn check_namespace(&self, namespace: &str) -> Result<(), api::Error> {
        self.access.check(|grants| match grants.entity_prefixes() {
            Some(_) if namespace != &*self.events => {
                Err(Denial::Namespace(self.events.to_string()))
            }
            _ => Ok(()),
        })
    }
}

impl Source {
    pub(crate) fn new(store: Store, events: &str, caller: Caller) -> Self {
        Self { store, events: events.into(), caller, channel: Arc::default() }
    }

    async fn as_of(&self) -> Result<AsOf, Error> {
        let progress = self.store.progress().await?;
        let chain = self.channel(progress.incarnation).await?;
        Ok(AsOf { chain, height: progress.next_block.blocks_before() })
    }

    async fn channel(&self, incarnation: String) -> Result<Option<Arc<str>>, Error> {
        let known = self.channel.lock().clone();
        if let Some((_, channel)) = known.filter(|(then, _)| *then == incarnation) {
            return Ok(Some(channel));
        }
        let config = ChannelConfig::load(self.store.latest().config().await?.envelope);
        let channel = config.ok().map(|config| Arc::from(config.channel_id()));
        *self.channel.lock() = channel.clone().map(|channel| (incarnation, channel));
        Ok(channel)
    }
}

impl FromRequestParts<Source> for RequestedState {
    type Rejection = api::Error;

    /// Reads the height before the handler reads its rows, so that the rows are at least as new as
    /// the height.
    async fn from_request_parts(parts: &mut Parts, source: &Source) -> Result<Self, api::Error> {
        let query = Query::from_request_parts(parts, source).await?;
        let mut as_of = source.as_of().await.map_err(refusal)?;
        let access = match source.caller {
            Caller::Client => Access::of(&parts.extensions),
            Caller::SubChain => Access::from_relay_header(&parts.headers)?,
        };
        check_chain(&access, as_of.chain.as_deref())?;
        if source.caller == Caller::SubChain {
            as_of.chain = Some(subchains_name(parts, &as_of)?.into());
        } else if let Some((asked, held)) = query.text("chain_name").zip(as_of.chain.as_deref()) {
            if !is_channel_of(held, asked) {
                let message = format!(
                    "chain_name: this service has the state of the chain '{held}', not of \
                     '{asked:.100}'"
                );
                return Err(as_of.mark(api::Error::new(StatusCode::CONFLICT, message)));
            }
            as_of.chain = Some(asked.into());
        }
        let rights = Rights { access, events: Arc::clone(&source.events) };
        Ok(Self { reader: source.store.latest(), as_of, rights })
    }
}

/// Fails unless the caller may use the chain whose channel id is `held`.
fn check_chain(access: &Access, held: Option<&str>) -> Result<(), api::Error> {
    let is_held = |name: &str| held.is_some_and(|held| is_channel_of(held, name));
    match held {
        _ if access.grants().may_use_chain_that(is_held) => Ok(()),
        Some(held) => access.check(|_| Err(Denial::Chain(held.into()))),
        None => {
            let message = "Block 0 is not committed yet, so this service does not know its chain";
            Err(api::Error::new(StatusCode::SERVICE_UNAVAILABLE, message))
        }
    }
}

/// Returns the name of the chain on whose behalf a SubChain asks, after checking that the state is
/// that chain's.
fn subchains_name<'a>(parts: &'a Parts, as_of: &AsOf) -> Result<&'a str, api::Error> {
    let header = api::header(&parts.headers, CHAIN_HEADER)?;
    let Some((name, channel)) = header.and_then(|text| text.split_once(' ')) else {
        let message = "This port is only for the SubChain. Send the request to the SubChain's REST \
            port, or to this service's JSON port";
        return Err(api::Error::new(StatusCode::BAD_REQUEST, message));
    };
    if as_of.chain.as_deref().is_some_and(|held| held != channel) {
        let message = format!(
            "The query service in the settings of the chain '{name}' has another chain's state"
        );
        return Err(api::Error::new(StatusCode::CONFLICT, message));
    }
    Ok(name)
}

/// Returns whether `channel` is the channel id of the chain named `chain`. If Fabric does not allow
/// the name as a channel id, the id ends with a hash of the name.
fn is_channel_of(channel: &str, chain: &str) -> bool {
    let hash = || hex::encode(&Sha256::digest(chain)[..8]);
    channel == chain || (channel.starts_with("chain.") && channel.ends_with(&hash()))
}

impl AsOf {
    /// Returns a 404 response that names the chain and height at which the item is missing.
    pub(crate) fn not_found(&self, message: &str) -> api::Error {
        let chain = self.chain.as_ref().map(|name| format!(" in the chain '{name}'"));
        let message = format!("{message}{} at height {}", chain.unwrap_or_default(), self.height);
        self.mark(api::Error::new(StatusCode::NOT_FOUND, message))
    }

    /// Converts a failed read to a response. An unknown namespace is a 404.
    pub(crate) fn refusal(&self, error: Error) -> api::Error {
        match error {
            Error::UnknownNamespace(_) => self.not_found(&error.to_string()),
            _ => refusal(error),
        }
    }

    fn mark(&self, error: api::Error) -> api::Error {
        error.with("chain", self.chain.as_deref()).with("height", self.height)
    }
}

/// Converts a store error to a response. The error's causes are only logged, because they can name
/// hosts and database roles.
pub(crate) fn refusal(error: Error) -> api::Error {
    let status = match error {
        _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ => {
            tracing::error!("cannot read state: {}", Causes(&error));
            StatusCode::INTERNAL_SERVER_ERROR
        }
    };
    api::Error::new(status, error.to_string())
}
