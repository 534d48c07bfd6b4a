//! The policy manager: the committed config and policies, and what each verifier has yet to hear.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use selvage_ledger::namespace::{CONFIG, CONFIG_KEY, META};
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem, TxNamespace},
    servicepb::VerifierUpdates,
};

#[derive(Default)]
pub(crate) struct Policies(Mutex<Log>);

/// The number of the last change that a verifier stream was sent. A new stream has had none.
#[derive(Default)]
pub(crate) struct Heard(u64);

/// The latest value of everything, each under the number of the change that set it.
#[derive(Default)]
struct Log {
    changes: u64,
    config: Option<(u64, Bytes)>,
    policies: BTreeMap<u64, PolicyItem>,
    change_by_namespace: HashMap<String, u64>,
}

impl Policies {
    /// Starts again from what the database holds. No verifier stream may be open.
    pub(crate) fn replace(&self, config: ConfigTransaction, namespaces: NamespacePolicies) {
        let mut log = Log::default();
        if !config.envelope.is_empty() {
            log.set_config(&config.envelope);
        }
        for item in namespaces.policies {
            log.set_policy(item.namespace, &item.policy);
        }
        *self.0.lock() = log;
    }

    /// Takes in what a committed transaction changed.
    pub(crate) fn apply(&self, committed: &[TxNamespace]) {
        for (namespace, key, value) in writes(committed) {
            match namespace {
                CONFIG => self.0.lock().set_config(value),
                _ => self.0.lock().set_policy(String::from_utf8_lossy(key).into(), value),
            }
        }
    }

    /// What has changed since `heard`, which then covers it.
    pub(crate) fn news(&self, heard: &mut Heard) -> Option<VerifierUpdates> {
        let log = self.0.lock();
        let since = std::mem::replace(&mut heard.0, log.changes);
        if since == log.changes {
            return None;
        }
        let config = log.config.clone().filter(|(change, _)| *change > since);
        let policies: Vec<_> =
            log.policies.range(since + 1..).map(|(_, item)| item.clone()).collect();
        Some(VerifierUpdates {
            config: config.map(|(_, envelope)| ConfigTransaction { envelope, version: 0 }),
            namespace_policies: (!policies.is_empty()).then_some(NamespacePolicies { policies }),
        })
    }
}

// Values are copied, since a slice would keep the whole message that it came in alive.
impl Log {
    fn set_config(&mut self, envelope: &[u8]) {
        self.changes += 1;
        self.config = Some((self.changes, Bytes::copy_from_slice(envelope)));
    }

    fn set_policy(&mut self, namespace: String, policy: &[u8]) {
        self.changes += 1;
        if let Some(replaced) = self.change_by_namespace.insert(namespace.clone(), self.changes) {
            self.policies.remove(&replaced);
        }
        let item = PolicyItem { namespace, policy: Bytes::copy_from_slice(policy), version: 0 };
        self.policies.insert(self.changes, item);
    }
}

/// Whether policies or the config are kept in `namespace`.
pub(crate) fn is_system(namespace: &str) -> bool {
    namespace == META || namespace == CONFIG
}

/// The policies and config that a transaction writes, as namespace, key and value.
pub(crate) fn writes(namespaces: &[TxNamespace]) -> impl Iterator<Item = (&str, &Bytes, &Bytes)> {
    let system = namespaces.iter().filter(|ns| is_system(&ns.ns_id));
    system
        .flat_map(|ns| {
            let updates = ns.read_writes.iter().map(|write| (&write.key, &write.value));
            let blind = ns.blind_writes.iter().map(|write| (&write.key, &write.value));
            updates.chain(blind).map(|(key, value)| (ns.ns_id.as_str(), key, value))
        })
        .filter(|(namespace, key, _)| *namespace == META || *key == CONFIG_KEY)
}
