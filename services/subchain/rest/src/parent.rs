//! The parent chain's settings, and the call that sends a head to a parent on another server.

use std::{io, path::PathBuf, time::Duration};

use selvage_api::Anchored;
use selvage_client::rest::{self, Client};
use selvage_config::Anchor;
use selvage_event::json;
use selvage_proof::Head;
use selvage_serve::api::Error;

use crate::error::{check_name, message};

/// The name of the chain on which the others are anchored, in a process that runs several chains.
pub const MAIN_CHAIN: &str = "main_chain";
const INTERVAL_MIN: Duration = Duration::from_millis(100);

/// The settings of the parent chain, on which this process anchors its chains.
pub struct Parent {
    pub(crate) name: String,
    pub(crate) config: Anchor,
}

/// The reason why the `anchor` settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ParentError {
    /// The URL is not an HTTP or HTTPS URL.
    #[error("anchor.url: {0}")]
    Url(rest::Error),
    /// The parent's name is not a valid chain name.
    #[error("anchor.chain: {}", message(.0))]
    Name(Error),
    /// The interval is too short.
    #[error("anchor.interval must be at least {INTERVAL_MIN:?}")]
    Interval,
}

/// The reason why the parent has not recorded a head.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AnchorError {
    #[error("cannot read {}", .0.display())]
    KeyFile(PathBuf, #[source] io::Error),
    #[error("cannot read {}: it is not text", .0.display())]
    KeyEncoding(PathBuf),
    /// The call to a parent on another server failed.
    #[error(transparent)]
    Remote(#[from] rest::Error),
    /// A parent in this process refused the head.
    #[error("{}", message(.0))]
    Local(Error),
    #[error("it does not answer")]
    Timeout,
}

impl Parent {
    /// Validates the `anchor` settings. The key and TLS files that they name are read at each use.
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

    /// Asks the parent's server at `url` to record `head`.
    pub(crate) async fn send(&self, url: &str, head: &Head) -> Result<Anchored, AnchorError> {
        let mut client = Client::with_tls(url, &self.config.tls)?;
        if let Some(path) = &self.config.api_key_path {
            let file = tokio::fs::read(path).await;
            let file = file.map_err(|error| AnchorError::KeyFile(path.clone(), error))?;
            let key = json::decode(&file).map_err(|_| AnchorError::KeyEncoding(path.clone()))?;
            client = client.api_key(&key)?;
        }
        Ok(client.chain(&self.name).record_anchor(head).await?)
    }
}
