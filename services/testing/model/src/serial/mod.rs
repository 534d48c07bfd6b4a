//! The serial model, which computes the expected results of a chain by executing one entry at a
//! time.
//!
//! It is the oracle for statuses and state, so it is written for clarity and not for speed, and
//! shares no code with the services. It parses no envelope and checks no signature. Instead, the
//! chain's builder tells it what each entry holds, who signed it, and what each policy means.

mod entry;
mod form;

pub use entry::{ModelEntry, Organisations, Part, Rule, Signers};

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use selvage_ledger::Status;
use selvage_proto::applicationpb::TxNamespace;

use crate::serial::entry::{CONFIG, META};

/// The world state, by namespace and key.
pub type State = BTreeMap<(String, Bytes), Row>;

/// The version and value of a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The number of times that the key has been written since it was created.
    pub version: u64,
    /// The last value written.
    pub value: Bytes,
}

/// A Committer that executes one entry at a time.
#[derive(Clone, Debug)]
pub struct Model {
    rules: BTreeMap<Bytes, Rule>,
    organisations: Organisations,
    used_ids: BTreeSet<String>,
    state: State,
}

impl Model {
    /// Creates an empty ledger. `rules` maps each usable encoded policy to its meaning.
    pub fn new(rules: BTreeMap<Bytes, Rule>) -> Self {
        Self { rules, organisations: [].into(), used_ids: [].into(), state: [].into() }
    }

    /// Returns the status of the chain's next entry, and applies the entry if it commits.
    pub fn execute(&mut self, entry: &ModelEntry) -> Status {
        match entry {
            ModelEntry::Nameless(status) => *status,
            ModelEntry::Unusable { id, .. }
            | ModelEntry::Config { id, .. }
            | ModelEntry::Transaction { id, .. }
                if !self.used_ids.insert(id.clone()) =>
            {
                Status::DUPLICATE_TX_ID
            }
            ModelEntry::Unusable { status, .. } => *status,
            ModelEntry::Config { envelope, organisations, .. } => {
                self.organisations = organisations.clone();
                self.write(CONFIG, &CONFIG.into(), envelope);
                Status::COMMITTED
            }
            ModelEntry::Transaction { parts, .. } => self.transact(parts),
        }
    }

    /// Returns the committed state.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Returns the version of a key, or `None` if it does not exist.
    pub fn version(&self, namespace: &str, key: &[u8]) -> Option<u64> {
        self.row(namespace, key).map(|row| row.version)
    }

    /// Returns the version that a transaction must give as the namespace's `ns_version`.
    pub(crate) fn policy_version(&self, namespace: &str) -> Option<u64> {
        match namespace {
            META => self.version(CONFIG, CONFIG.as_bytes()),
            _ => self.version(META, namespace.as_bytes()),
        }
    }

    /// Returns the signatures that the namespace requires, or `None` if it does not exist.
    pub(crate) fn rule(&self, namespace: &str) -> Option<Rule> {
        let majority = self.organisations.len() / 2 + 1;
        match namespace {
            META => Some(Rule::Members(majority, self.organisations.clone())),
            _ => Some(self.rules[&self.row(META, namespace.as_bytes())?.value].clone()),
        }
    }

    fn transact(&mut self, parts: &[Part]) -> Status {
        if let Some(fault) = form::fault(parts, |policy| self.rules.contains_key(policy)) {
            return fault;
        }
        if !parts.iter().all(|part| self.is_endorsed(part)) {
            return Status::SIGNATURE_INVALID;
        }
        if !parts.iter().all(|part| self.is_current(&part.namespace)) {
            return Status::MVCC_CONFLICT;
        }
        for Part { namespace, .. } in parts {
            for write in &namespace.read_writes {
                self.write(&namespace.ns_id, &write.key, &write.value);
            }
            for write in &namespace.blind_writes {
                self.write(&namespace.ns_id, &write.key, &write.value);
            }
        }
        Status::COMMITTED
    }

    fn is_endorsed(&self, part: &Part) -> bool {
        match (self.rule(&part.namespace.ns_id), &part.signers) {
            (Some(Rule::Anyone), _) => true,
            (Some(Rule::Key(wanted)), Signers::Key(key)) => wanted == *key,
            (Some(Rule::Members(needed, wanted)), Signers::Members(signers)) => {
                (&(&wanted & signers) & &self.organisations).len() >= needed
            }
            _ => false,
        }
    }

    fn is_current(&self, namespace: &TxNamespace) -> bool {
        let holds = |key: &[u8], version| self.version(&namespace.ns_id, key) == version;
        self.policy_version(&namespace.ns_id) == Some(namespace.ns_version)
            && namespace.reads_only.iter().all(|read| holds(&read.key, read.version))
            && namespace.read_writes.iter().all(|read| holds(&read.key, read.version))
    }

    fn row(&self, namespace: &str, key: &[u8]) -> Option<&Row> {
        self.state.get(&(namespace.to_owned(), Bytes::copy_from_slice(key)))
    }

    fn write(&mut self, namespace: &str, key: &Bytes, value: &Bytes) {
        let version = self.version(namespace, key).map_or(0, |version| version + 1);
        self.state.insert((namespace.into(), key.clone()), Row { version, value: value.clone() });
    }
}

#[cfg(test)]
mod tests;
