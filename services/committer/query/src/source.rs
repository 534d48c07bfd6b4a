//! Whose state a store holds, and how far it has got.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use parking_lot::Mutex;
use selvage_policy::ChannelConfig;
use selvage_serve::api::{self, Query};
use selvage_state::{Error, Reader, Store};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::json::refusal;

/// A store, as the JSON routes read it.
#[derive(Clone)]
pub(crate) struct Source {
    store: Store,
    /// The chain's name, if the process knows it. Otherwise the state's channel config tells.
    name: Option<Arc<str>>,
    channel: Arc<Mutex<Option<KnownChannel>>>,
}

/// The store's incarnation when its channel id was last read, and that id.
type KnownChannel = (String, Arc<str>);

/// What every answer says about the state that it comes from.
#[derive(Serialize)]
pub(crate) struct AsOf {
    /// Null until block 0 is committed.
    chain: Option<Arc<str>>,
    /// The answer reflects at least this many blocks. Null if the database will not tell.
    height: Option<u64>,
}

/// The state that a request asks for. It is an error if that is another chain's.
pub(crate) struct Asked {
    pub reader: Reader,
    pub as_of: AsOf,
}

impl Source {
    pub(crate) fn new(store: Store, name: Option<&str>) -> Self {
        Self { store, name: name.map(Into::into), channel: Arc::default() }
    }

    async fn as_of(&self) -> Result<AsOf, Error> {
        // After a crash of PostgreSQL the first reader of the progress has to write. A role that may
        // only read can still serve the state, and gets the height again once a VC has connected.
        let (height, incarnation) = match self.store.progress().await {
            Ok(progress) => (Some(progress.next_block.blocks_before()), Some(progress.incarnation)),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => (None, None),
        };
        let chain = match &self.name {
            Some(name) => Some(Arc::clone(name)),
            None => self.channel(incarnation).await?,
        };
        Ok(AsOf { chain, height })
    }

    async fn channel(&self, incarnation: Option<String>) -> Result<Option<Arc<str>>, Error> {
        let known = self.channel.lock().clone();
        if let Some((_, channel)) = known.filter(|(then, _)| Some(then) == incarnation.as_ref()) {
            return Ok(Some(channel));
        }
        let config = ChannelConfig::load(self.store.latest().config().await?.envelope);
        let channel = config.ok().map(|config| Arc::from(config.channel_id()));
        *self.channel.lock() = incarnation.zip(channel.clone());
        Ok(channel)
    }
}

impl FromRequestParts<Source> for Asked {
    type Rejection = api::Error;

    /// The height is read before the rows, so that they are at least as new.
    async fn from_request_parts(parts: &mut Parts, source: &Source) -> Result<Self, api::Error> {
        let query = Query::from_request_parts(parts, source).await?;
        let mut as_of = source.as_of().await.map_err(refusal)?;
        if let Some((asked, held)) = query.text("chain_name").zip(as_of.chain.as_deref()) {
            if !is_channel_of(held, asked) {
                let message = format!(
                    "chain_name: this service has the state of the chain '{held}', not of \
                     '{asked:.100}'"
                );
                return Err(as_of.mark(api::Error::new(StatusCode::CONFLICT, message)));
            }
            as_of.chain = Some(asked.into());
        }
        Ok(Self { reader: source.store.latest(), as_of })
    }
}

/// A chain whose name Fabric does not allow has a channel id that ends with the name's hash.
fn is_channel_of(channel: &str, chain: &str) -> bool {
    let hash = || hex::encode(&Sha256::digest(chain)[..8]);
    channel == chain || (channel.starts_with("chain.") && channel.ends_with(&hash()))
}

impl AsOf {
    /// A 404, which says in which state the thing is missing.
    pub(crate) fn lacks(&self, message: &str) -> api::Error {
        let chain = self.chain.as_ref().map(|name| format!(" in the chain '{name}'"));
        let height = self.height.map(|height| format!(" at height {height}"));
        let message =
            [message.into(), chain.unwrap_or_default(), height.unwrap_or_default()].concat();
        self.mark(api::Error::new(StatusCode::NOT_FOUND, message))
    }

    /// The answer to a failed read.
    pub(crate) fn refusal(&self, error: Error) -> api::Error {
        match error {
            Error::UnknownNamespace(_) => self.lacks(&error.to_string()),
            _ => refusal(error),
        }
    }

    fn mark(&self, error: api::Error) -> api::Error {
        error.with("chain", self.chain.as_deref()).with("height", self.height)
    }
}
