//! The policy manager, which holds the committed config and policies and works out the updates for
//! each verifier stream.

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
pub(crate) struct Policies(Mutex<Changes>);

/// The number of the last change that was sent on a verifier stream. It is 0 for a new stream.
#[derive(Default)]
pub(crate) struct PolicyCursor(u64);

/// The current config and policies, each with the number of the change that set it.
#[derive(Default)]
struct Changes {
    changes: u64,
    config: Option<(u64, Bytes)>,
    policies: BTreeMap<u64, PolicyItem>,
    change_by_namespace: HashMap<String, u64>,
}

impl Policies {
    /// Replaces everything with what the database holds. No verifier stream may be open, because
    /// change numbers start again.
    pub(crate) fn replace(&self, config: ConfigTransaction, namespaces: NamespacePolicies) {
        let mut state = Changes::default();
        if !config.envelope.is_empty() {
            state.set_config(&config.envelope);
        }
        for item in namespaces.policies {
            state.set_policy(item.namespace, &item.policy);
        }
        *self.0.lock() = state;
    }

    /// Records the policies and config that a committed transaction wrote.
    pub(crate) fn apply(&self, committed: &[TxNamespace]) {
        for (namespace, key, value) in writes(committed) {
            match namespace {
                CONFIG => self.0.lock().set_config(value),
                _ => self.0.lock().set_policy(String::from_utf8_lossy(key).into(), value),
            }
        }
    }

    /// Returns the changes after `cursor`, if there are any, and advances `cursor` past them.
    pub(crate) fn updates_since(&self, cursor: &mut PolicyCursor) -> Option<VerifierUpdates> {
        let state = self.0.lock();
        let since = std::mem::replace(&mut cursor.0, state.changes);
        if since == state.changes {
            return None;
        }
        let config = state.config.clone().filter(|(change, _)| *change > since);
        let policies: Vec<_> =
            state.policies.range(since + 1..).map(|(_, item)| item.clone()).collect();
        Some(VerifierUpdates {
            config: config.map(|(_, envelope)| ConfigTransaction { envelope, version: 0 }),
            namespace_policies: (!policies.is_empty()).then_some(NamespacePolicies { policies }),
        })
    }
}

// Values are copied, because a slice would keep the whole incoming message in memory.
impl Changes {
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

/// Returns whether `namespace` stores the policies or the config.
pub(crate) fn is_system(namespace: &str) -> bool {
    namespace == META || namespace == CONFIG
}

/// Returns the policies and config that a transaction writes, as namespace, key and value.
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
