//! The routes that show and change a chain's config.
//!
//! Except for [`Chain::submit_config`], a change needs a server that has the chain's admin key, as
//! `selvage dev` does. Each returns the config that is then in force.

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use reqwest::Method;
use selvage_proto::common::Block;
use serde_json::json;

use super::{Chain, ChainConfig, Error, Organisation, client::json};

impl Chain {
    /// Returns the config in force, and its changes.
    pub async fn config(&self) -> Result<ChainConfig, Error> {
        json(self.request(Method::GET, &["config"])).await
    }

    /// Submits a CONFIG envelope that the chain's admin has signed. Repeating the call is safe.
    pub async fn submit_config(&self, envelope: &[u8]) -> Result<ChainConfig, Error> {
        let body = json!({"envelope": BASE64_STANDARD.encode(envelope)});
        json(self.request(Method::POST, &["config"]).json(&body)).await
    }

    /// Replaces the key for `role`, which is one of those that [`super::KeyInForce`] lists.
    pub async fn rotate_key(&self, role: &str) -> Result<ChainConfig, Error> {
        json(self.request(Method::POST, &["config", "rotate"]).query(&[("key", role)])).await
    }

    /// Finishes the rotation of the checkpoint key, so that only the newest one signs. Without
    /// `force`, the server refuses while a witness has not accepted that key.
    pub async fn retire_checkpoint_keys(&self, force: bool) -> Result<ChainConfig, Error> {
        let query = [("key", "checkpoint"), ("finish", "true"), ("force", &force.to_string())];
        json(self.request(Method::POST, &["config", "rotate"]).query(&query)).await
    }

    /// Gives a chain from release 0.1.0 the keys that its config does not name yet.
    pub async fn name_keys(&self) -> Result<ChainConfig, Error> {
        json(self.request(Method::POST, &["config", "name-keys"])).await
    }

    /// Adds an organisation, or replaces all certificates and lists of the one with its name.
    pub async fn set_organisation(&self, member: &Organisation) -> Result<ChainConfig, Error> {
        json(self.request(Method::POST, &["config", "organisations"]).json(member)).await
    }

    /// Removes the organisation with this name.
    pub async fn remove_organisation(&self, name: &str) -> Result<ChainConfig, Error> {
        let request = self.request(Method::POST, &["config", "organisations", "remove"]);
        json(request.query(&[("name", name)])).await
    }
}

/// Decodes the block that holds `config`.
pub fn config_block(config: &ChainConfig) -> Result<Block, Error> {
    let bytes = BASE64_STANDARD.decode(&config.raw).ok();
    bytes.and_then(|it| Block::decode(&it[..]).ok()).ok_or(Error::Garbled("a config block"))
}

impl Error {
    /// Returns whether a config change was refused because some replicas lack its new keys.
    pub fn awaits_keys(&self) -> bool {
        self.has_reason("keys_missing")
    }

    /// Returns whether a config change was refused because another change came first.
    pub fn is_outdated_config(&self) -> bool {
        self.has_reason("outdated")
    }

    /// Returns whether a config change was refused because the server lacks a key to sign it with.
    pub fn lacks_admin_key(&self) -> bool {
        self.has_reason("no_admin_key")
    }

    fn has_reason(&self, reason: &str) -> bool {
        matches!(self, Self::Refused(it) if it.other.get("reason").is_some_and(|it| it == reason))
    }
}
