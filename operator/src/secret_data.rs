//! The contents of Secrets, and the names of their entries. Nothing here does I/O.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube::ResourceExt;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::{
    api::KeyReference,
    object::{Object, uid},
};

pub(crate) const API_KEYS: &str = "keys.json";
/// The entry of a SubChain's generated Secret with the API key that permits only anchoring.
pub(crate) const ANCHOR_KEY: &str = "anchor-key";
/// The entry of that Secret with the API key with which webhooks read the feed.
pub(crate) const FEED_KEY: &str = "feed-key";
/// The entry of that Secret with the API key with which backups copy the chain.
pub(crate) const BACKUP_KEY: &str = "backup-key";
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const PRIVATE_KEY: &str = "tls.key";
pub(crate) const HEADERS: &str = "headers";
pub(crate) const CA: &str = "ca.crt";
/// The name of the ConfigMap with the CAs that the pods of a namespace trust.
pub(crate) const BUNDLE: &str = "selvage-ca-bundle";

/// The decoded entries of a Secret.
pub(crate) type Files = BTreeMap<String, Vec<u8>>;

/// A Secret that has been read with its contents.
#[derive(Clone)]
pub(crate) struct Secret(pub(crate) Object);

/// Names one entry of a Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SecretKey {
    pub(crate) secret: String,
    pub(crate) key: String,
}

impl SecretKey {
    pub(crate) fn new(secret: impl Into<String>, key: &str) -> Self {
        Self { secret: secret.into(), key: key.into() }
    }

    /// Returns the entry that a spec refers to, which is `default_key` if the spec names none.
    pub(crate) fn of(reference: &KeyReference, default_key: &str) -> Self {
        Self::new(&reference.name, reference.key.as_deref().unwrap_or(default_key))
    }
}

impl Secret {
    pub(crate) fn files(&self) -> Files {
        let keys = self.0.data["data"].as_object().into_iter().flat_map(|data| data.keys());
        keys.map(|key| (key.clone(), self.bytes(key))).collect()
    }

    /// Returns the value of an entry, which is empty if the entry is missing.
    pub(crate) fn bytes(&self, key: &str) -> Vec<u8> {
        ByteString::deserialize(&self.0.data["data"][key]).unwrap_or_default().0
    }

    /// Returns [`Self::bytes`] as text.
    pub(crate) fn text(&self, key: &str) -> String {
        String::from_utf8_lossy(&self.bytes(key)).into()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.0.annotations().get(key).map(String::as_str)
    }

    /// Returns a hash that changes when the entry does. It is salted with the Secret's UID, because
    /// it ends up in a pod annotation, which users who may not read the Secret can see.
    pub(crate) fn version(&self, key: &str) -> String {
        digest([uid(&self.0).into_bytes(), self.bytes(key)].concat())
    }
}

/// Converts entries to the type of a Secret's `data`.
pub(crate) fn encode(
    files: impl IntoIterator<Item = (impl Into<String>, impl AsRef<[u8]>)>,
) -> BTreeMap<String, ByteString> {
    files.into_iter().map(|(key, value)| (key.into(), ByteString(value.as_ref().into()))).collect()
}

/// Generates a random password or API key.
pub(crate) fn token() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

/// Returns a short hash. It must stay the same in every release, because pod templates contain it
/// and a change would restart the pods.
pub(crate) fn digest(content: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(content)[..16])
}
