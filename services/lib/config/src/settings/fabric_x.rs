//! The settings of Fabric-X's committer that have no effect in Selvage.
//!
//! These are the only keys that may be given and ignored. They are those of releases 1.0.0 to 1.0.4
//! and of commit `0c944c6f`. All of them tune speed or timing, except for the choice of a
//! cryptographic provider, which must be the software one.

use anyhow::ensure;
use serde_json::{Map, Value};

/// Under `server` and `monitoring`, in every service.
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
    // Fabric-X does not use these either while the provider is the software one.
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

/// Such keys of one service, while they stand among its settings so that sources can set them.
pub(super) struct IdleKeys(Vec<String>);

impl IdleKeys {
    /// Gives each of them a place in `settings`, with no value.
    pub(super) fn add(service: &str, settings: &mut Value) -> Self {
        let own = match service {
            "sidecar" => OF_SIDECAR.into(),
            "coordinator" => OF_COORDINATOR.into(),
            "verifier" => OF_VERIFIER.into(),
            "vc" => [OF_DATABASE, OF_VC].concat(),
            "query" => [OF_DATABASE, OF_QUERY].concat(),
            // The ordering service takes the place of none of Fabric-X's.
            _ => return Self(Vec::new()),
        };
        let mut keys: Vec<_> =
            own.into_iter().chain(["startup-timeout"]).map(String::from).collect();
        for listener in ["server", "monitoring"] {
            keys.extend(OF_LISTENERS.iter().map(|key| format!("{listener}.{key}")));
        }
        keys.sort();
        for key in &keys {
            // Indexing makes the sections that are missing.
            *key.split('.').fold(&mut *settings, |section, word| &mut section[word]) = Value::Null;
        }
        Self(keys)
    }

    /// Takes them out of `settings` again, and returns those that were given a value.
    pub(super) fn take(self, settings: &mut Value) -> anyhow::Result<Vec<String>> {
        let mut given = Vec::new();
        for key in self.0 {
            let value = settings.as_object_mut().and_then(|root| remove(root, &key));
            let Some(value) = value.filter(|it| !it.is_null()) else { continue };
            ensure!(!value.is_object(), "{key} takes one value, and has no keys under it");
            if let Some(name) = value.as_str().filter(|name| key == PROVIDER && !name.is_empty()) {
                ensure!(
                    name.eq_ignore_ascii_case("SW"),
                    "{key} asks for the provider {name}, and Selvage offers only SW"
                );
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
