//! Secrets: those that a spec names, and those that are generated once.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::ResourceExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    api::{Common, KeyReference, Retention},
    cluster::{Kind, Object},
    error::{Error, Problem},
    health::STARTING,
    owner::{MANAGED_BY, OPERATOR},
    pass::Pass,
};

pub(crate) const API_KEYS: &str = "keys.json";
/// Beside a SubChain's generated key, one that can only anchor.
pub(crate) const ANCHOR_KEY: &str = "anchor-key";
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const PRIVATE_KEY: &str = "tls.key";
pub(crate) const HEADERS: &str = "headers";
pub(crate) const AUTHORITIES: &str = "ca.crt";

pub(crate) type Files = BTreeMap<String, Vec<u8>>;

/// A Secret with its contents.
#[derive(Clone)]
pub(crate) struct Secret(pub(crate) Object);

/// One key of a Secret, by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Item {
    pub(crate) secret: String,
    pub(crate) key: String,
}

impl Item {
    pub(crate) fn new(secret: impl Into<String>, key: &str) -> Self {
        Self { secret: secret.into(), key: key.into() }
    }

    pub(crate) fn named(reference: &KeyReference, usual_key: &str) -> Self {
        Self::new(&reference.name, reference.key.as_deref().unwrap_or(usual_key))
    }
}

impl Secret {
    pub(crate) fn files(&self) -> Files {
        let keys = self.0.data["data"].as_object().into_iter().flat_map(|data| data.keys());
        keys.map(|key| (key.clone(), self.bytes(key))).collect()
    }

    /// One value, which is empty if the key is missing.
    pub(crate) fn text(&self, key: &str) -> String {
        String::from_utf8_lossy(&self.bytes(key)).into()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.0.annotations().get(key).map(String::as_str)
    }

    /// Changes when one value does. The uid is a salt: pods show this to those who may not read it.
    pub(crate) fn version(&self, key: &str) -> String {
        digest([self.0.uid().unwrap_or_default().into_bytes(), self.bytes(key)].concat())
    }

    fn bytes(&self, key: &str) -> Vec<u8> {
        STANDARD.decode(self.0.data["data"][key].as_str().unwrap_or_default()).unwrap_or_default()
    }
}

impl Pass<'_> {
    pub(crate) async fn secret(&self, name: &str) -> Result<Option<Secret>, Error> {
        Ok(self.objects.read(Kind::Secret, name).await?.map(Secret))
    }

    /// The Secret that `field` of the spec names, which must have those keys.
    pub(crate) async fn require(
        &self,
        field: &str,
        name: &str,
        keys: &[&str],
    ) -> Result<Secret, Error> {
        let Some(secret) = self.secret(name).await? else {
            let message =
                format!("Secret {name:?} does not exist; create it, or correct spec.{field}");
            return Err(Problem::new("SecretNotFound", message).into());
        };
        match keys.iter().find(|key| secret.bytes(key).is_empty()) {
            None => Ok(secret),
            Some(key) => {
                let message =
                    format!("Secret {name:?} has no {key:?}; add it, or correct spec.{field}");
                Err(Problem::new("SecretIncomplete", message).into())
            }
        }
    }

    pub(crate) async fn require_item(&self, field: &str, item: &Item) -> Result<Secret, Error> {
        self.require(field, &item.secret, &[&item.key]).await
    }

    /// Checks the Secrets that the common fields name. A pod would wait for them in silence.
    pub(crate) async fn require_common(&self, spec: Common<'_>) -> Result<(), Error> {
        if let Some(own) = &spec.tls.secret_ref {
            self.require("tls.secretRef", &own.name, &[CERTIFICATE, PRIVATE_KEY, AUTHORITIES])
                .await?;
        }
        if let Some(more) = &spec.tls.additional_ca_secret_ref {
            self.require_item("tls.additionalCASecretRef", &Item::named(more, AUTHORITIES)).await?;
        }
        if let Some(headers) = &spec.telemetry.headers_secret_ref {
            self.require_item("telemetry.headersSecretRef", &Item::named(headers, HEADERS)).await?;
        }
        if let Some(authority) = &spec.telemetry.ca_secret_ref {
            self.require_item("telemetry.caSecretRef", &Item::named(authority, AUTHORITIES))
                .await?;
        }
        if let Some(https) = &spec.rest.tls_secret_ref {
            self.require("rest.tlsSecretRef", &https.name, &[CERTIFICATE, PRIVATE_KEY]).await?;
        }
        Ok(())
    }

    /// The API keys that the spec names, or else generated ones.
    pub(crate) async fn api_keys(
        &self,
        spec: Common<'_>,
        (suffix, component): (&str, &str),
        retention: Retention,
    ) -> Result<Item, Error> {
        if let Some(own) = &spec.rest.api_keys_secret_ref {
            let item = Item::named(own, API_KEYS);
            self.require_item("rest.apiKeysSecretRef", &item).await?;
            return Ok(item);
        }
        let generate = || {
            let anchor =
                (self.owner.kind == Kind::SubChain).then_some((ANCHOR_KEY, "anchor", "proofs"));
            let (mut files, mut keys) = (Files::new(), json!({}));
            for (name, user, scope) in [("key", "admin", "all")].into_iter().chain(anchor) {
                let key = token();
                keys[&key] = json!({"user_id": user, "permissions": [scope]});
                files.insert(name.into(), key.into());
            }
            files.insert(API_KEYS.into(), keys.to_string().into());
            Ok(files)
        };
        self.generated((suffix, component), retention, generate).await?;
        Ok(Item::new(self.owner.child(suffix), API_KEYS))
    }

    /// A Secret that is generated if it is missing, and whose contents are never touched again.
    pub(crate) async fn generated(
        &self,
        (suffix, component): (&str, &str),
        retention: Retention,
        generate: impl FnOnce() -> Result<Files, Problem>,
    ) -> Result<Secret, Error> {
        let (name, owners) = (self.owner.child(suffix), self.owner.references(retention));
        let Some(secret) = self.secret(&name).await? else {
            let body = json!({ "data": encode(generate()?) });
            let mut manifest = self.owner.manifest(Kind::Secret, suffix, component, body);
            manifest.body["metadata"]["ownerReferences"] = owners;
            let created = self.objects.create(manifest).await?;
            self.tell("SecretGenerated", &format!("generated the Secret {name}")).await;
            return Ok(Secret(created));
        };
        if secret.0.labels().get(MANAGED_BY).is_none_or(|manager| manager != OPERATOR) {
            return Ok(secret);
        }
        match (secret.0.owner_references(), retention) {
            ([owner, ..], _) if owner.uid != self.owner.uid => {
                let message = format!("waiting for Secret {name:?} to go with its deleted owner");
                Err(Problem::new(STARTING, message).into())
            }
            ([], Retention::Retain) | ([_, ..], Retention::Delete) => Ok(secret),
            _ => {
                let changes = json!({"metadata": {"ownerReferences": owners}});
                Ok(Secret(self.objects.amend(Kind::Secret, &secret.0, changes).await?))
            }
        }
    }
}

/// A Secret's `data`.
pub(crate) fn encode<K: Into<String>, V: AsRef<[u8]>>(
    files: impl IntoIterator<Item = (K, V)>,
) -> Value {
    files.into_iter().map(|(key, value)| (key, STANDARD.encode(value))).collect()
}

/// A new password or API key.
pub(crate) fn token() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

/// Short, and the same in every release: a change restarts pods.
pub(crate) fn digest(content: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(content)[..16])
}
