//! The settings of Fabric-X's committer that have no effect in Selvage.
//!
//! These are the only keys that are accepted and ignored. The list covers releases 1.0.0 to 1.0.4
//! and commit `0c944c6f`. All of them tune speed or timing, except for the choice of a
//! cryptographic provider, which must be the software one.

use serde_json::{Map, Value};

use super::error::Error;

/// The ignored keys under `server` and `monitoring`.
const OF_LISTENERS: &[&str] = &[
    "keep-alive.params.max-connection-idle",
    "keep-alive.params.max-connection-age",
    "keep-alive.params.max-connection-age-grace",
    "keep-alive.enforcement-policy.min-time",
    "keep-alive.enforcement-policy.permit-without-stream",
];
const OF_SIDECAR: &[&str] = &[
    "channel-buffer-size",
    "ledger.sync-interval",
    "committer.reconnect.randomization-factor",
    "orderer.reconnect.randomization-factor",
    PROVIDER,
    "orderer.identity.bccsp.sw.hash",
    "orderer.identity.bccsp.sw.security",
    "orderer.identity.bccsp.sw.filekeystore.keystore",
    "orderer.identity.bccsp.sw.filekeystore.keystorepath",
    // Fabric-X also ignores the PKCS #11 keys while the provider is the software one.
    "orderer.identity.bccsp.pkcs11.altid",
    "orderer.identity.bccsp.pkcs11.hash",
    "orderer.identity.bccsp.pkcs11.immutable",
    "orderer.identity.bccsp.pkcs11.keyids",
    "orderer.identity.bccsp.pkcs11.label",
    "orderer.identity.bccsp.pkcs11.library",
    "orderer.identity.bccsp.pkcs11.pin",
    "orderer.identity.bccsp.pkcs11.security",
    "orderer.identity.bccsp.pkcs11.softwareverify",
];
const OF_COORDINATOR: &[&str] = &[
    "queue-monitor-sampling-time",
    "verifier.reconnect.randomization-factor",
    "validator-committer.reconnect.randomization-factor",
];
const OF_VERIFIER: &[&str] = &["batch-size-cutoff", "batch-time-cutoff", "channel-buffer-size"];
const OF_DATABASE: &[&str] = &["database.min-connections", "database.retry.randomization-factor"];
const OF_VC: &[&str] = &[
    "resource-limits.max-workers-for-preparer",
    "resource-limits.max-workers-for-validator",
    "resource-limits.min-transaction-batch-size",
    "resource-limits.timeout-for-min-transaction-batch-size",
];
const OF_QUERY: &[&str] = &["min-batch-keys", "max-batch-wait"];
const PROVIDER: &str = "orderer.identity.bccsp.default";

/// The ignored keys of one service. They are added to its settings while the sources are read, so
/// that they do not count as unknown.
pub(super) struct IgnoredKeys(Vec<String>);

impl IgnoredKeys {
    /// Adds each ignored key of `service` to `settings`, with a null value.
    pub(super) fn add(service: &str, settings: &mut Value) -> Self {
        let own = match service {
            "sidecar" => OF_SIDECAR.into(),
            "coordinator" => OF_COORDINATOR.into(),
            "verifier" => OF_VERIFIER.into(),
            "vc" => [OF_DATABASE, OF_VC].concat(),
            "query" => [OF_DATABASE, OF_QUERY].concat(),
            // The ordering service does not replace a Fabric-X service, so it ignores no key.
            _ => return Self(Vec::new()),
        };
        let mut keys: Vec<_> =
            own.into_iter().chain(["startup-timeout"]).map(String::from).collect();
        for listener in ["server", "monitoring"] {
            keys.extend(OF_LISTENERS.iter().map(|key| format!("{listener}.{key}")));
        }
        keys.sort();
        for key in &keys {
            // Indexing a JSON value creates any missing section.
            *key.split('.').fold(&mut *settings, |section, word| &mut section[word]) = Value::Null;
        }
        Self(keys)
    }

    /// Removes the keys from `settings` again, and returns those to which a source gave a value.
    pub(super) fn take(self, settings: &mut Value) -> Result<Vec<String>, Error> {
        let mut given = Vec::new();
        for key in self.0 {
            let value = settings.as_object_mut().and_then(|root| remove(root, &key));
            let Some(value) = value.filter(|it| !it.is_null()) else { continue };
            if value.is_object() {
                return Err(Error::NotASection(key));
            }
            if let Some(name) = value.as_str().filter(|name| key == PROVIDER && !name.is_empty())
                && !name.eq_ignore_ascii_case("SW")
            {
                return Err(Error::Provider(key, name.into()));
            }
            given.push(key);
        }
        Ok(given)
    }
}

/// Removes the setting at a dotted path, and each section that this leaves empty.
fn remove(section: &mut Map<String, Value>, path: &str) -> Option<Value> {
    let Some((name, rest)) = path.split_once('.') else { return section.remove(path) };
    let inner = section.get_mut(name)?.as_object_mut()?;
    let removed = remove(inner, rest);
    if inner.is_empty() {
        section.remove(name);
    }
    removed
}
