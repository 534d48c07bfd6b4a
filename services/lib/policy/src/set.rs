//! Holds the policies in force, and checks transactions' endorsements against them.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use selvage_ledger::{Status, TxId, digest::Endorsed, namespace};
use selvage_proto::{
    applicationpb::{EndorsementWithIdentity, PolicyItem},
    servicepb::{TxWithRef, VerifierUpdates},
};
use selvage_signature::{Check, Checker, Key, ecdsa::Form};

use crate::{
    ChannelConfig, ConfigError, NamespacePolicy, PolicyError,
    msp::{Message, Msps, Signatures},
    namespace::Kind,
    rule::Rule,
};

/// Why an update to the policies was refused.
#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    /// The update's channel config is invalid.
    #[error("the channel config cannot be used")]
    Config(#[from] ConfigError),
    /// The update has a policy for an id that cannot have one.
    #[error("{0:?} is not the id of a namespace that can have a policy")]
    Namespace(String),
    /// The update's policy for the named namespace is invalid.
    #[error("the policy of namespace {0:?} cannot be used")]
    Policy(String, #[source] PolicyError),
}

/// The current channel config and namespace policies.
pub struct PolicySet {
    checker: Arc<Checker>,
    metadata_signed: bool,
    config: Option<ChannelConfig>,
    namespaces: HashMap<String, NamespacePolicy>,
}

impl PolicySet {
    /// Returns an empty set. `metadata_signed` says whether endorsements cover a transaction's
    /// metadata.
    pub fn new(checker: Arc<Checker>, metadata_signed: bool) -> Self {
        Self { checker, metadata_signed, config: None, namespaces: HashMap::default() }
    }

    /// Applies `update` atomically. The MSPs of a new config also apply to existing MSP rules.
    pub fn apply(&mut self, update: &VerifierUpdates) -> Result<(), UpdateError> {
        let config = update.config.as_ref().map(|tx| ChannelConfig::load(tx.envelope.clone()));
        let config = config.transpose()?;
        let items = update.namespace_policies.iter().flat_map(|list| &list.policies);
        let policies = items.map(parse).collect::<Result<Vec<_>, _>>()?;
        self.config = config.or(self.config.take());
        self.namespaces.extend(policies);
        Ok(())
    }

    /// Returns [`Status::COMMITTED`] for each transaction whose endorsements satisfy the policies
    /// of all its namespaces, and [`Status::SIGNATURE_INVALID`] for the others. Larger batches cost
    /// less per signature.
    pub fn judge(&self, txs: &[TxWithRef]) -> Vec<Status> {
        let no_msps = Msps::default();
        let mut batch = Batch::new(self.config.as_ref().map_or(&no_msps, |config| &config.msps));
        let mut endorsed: Vec<_> = (txs.iter().enumerate())
            .map(|(index, tx)| self.gather(index, tx, &mut batch).is_some())
            .collect();
        batch.check(&self.checker, |index| endorsed[index] = false);
        let status = |good| if good { Status::COMMITTED } else { Status::SIGNATURE_INVALID };
        endorsed.into_iter().map(status).collect()
    }

    /// Adds the signature checks of transaction `index` to `batch`. Returns `None` if the
    /// transaction fails regardless of their results.
    fn gather<'a>(&'a self, index: usize, tx: &'a TxWithRef, batch: &mut Batch<'a>) -> Option<()> {
        let (tx_id, tx) = (TxId(&tx.r#ref.as_ref()?.tx_id), tx.content.as_ref()?);
        let metadata = if self.metadata_signed { &tx.metadata[..] } else { &[] };
        for (position, namespace) in tx.namespaces.iter().enumerate() {
            // A config needs no endorsement, because the orderers' block signatures vouch for it.
            if namespace.ns_id != namespace::CONFIG {
                let endorsements = &tx.endorsements.get(position)?.endorsements_with_identity;
                let endorsed = Endorsed { tx_id, metadata, namespace };
                batch.add(index, self.policy_of(&namespace.ns_id)?, endorsed, endorsements)?;
            }
        }
        Some(())
    }

    fn policy_of(&self, namespace: &str) -> Option<&Kind> {
        let system = self.config.as_ref().and_then(|config| config.policy_of(namespace));
        system.or_else(|| Some(&self.namespaces.get(namespace)?.0))
    }
}

fn parse(item: &PolicyItem) -> Result<(String, NamespacePolicy), UpdateError> {
    let id = &item.namespace;
    if !namespace::is_valid_id(id) || [namespace::META, namespace::CONFIG].contains(&&**id) {
        return Err(UpdateError::Namespace(id.chars().take(2 * namespace::ID_BYTES_MAX).collect()));
    }
    // Copy the policy, so that it does not keep the whole update message in memory.
    match NamespacePolicy::parse(item.policy.to_vec().into()) {
        Ok(policy) => Ok((id.clone(), policy)),
        Err(cause) => Err(UpdateError::Policy(id.clone(), cause)),
    }
}

/// The pending checks of a batch of transactions. Each is stored with the index of its transaction.
struct Batch<'a> {
    msps: &'a Msps,
    key_checks: Vec<Check<'a>>,
    key_owners: Vec<usize>,
    signatures: Signatures<'a>,
    rules: Vec<(usize, &'a Rule, Range<usize>)>,
}

impl<'a> Batch<'a> {
    fn new(msps: &'a Msps) -> Self {
        let (key_checks, key_owners, signatures, rules) = Default::default();
        Self { msps, key_checks, key_owners, signatures, rules }
    }

    fn add(
        &mut self,
        index: usize,
        policy: &'a Kind,
        endorsed: Endorsed<'_>,
        endorsements: &'a [EndorsementWithIdentity],
    ) -> Option<()> {
        let key = match policy {
            Kind::Anyone => return Some(()),
            Kind::Nobody => return None,
            Kind::Ecdsa(key) => Key::Ecdsa(key, Form::Exact),
            Kind::Eddsa(key) => Key::Eddsa(key),
            Kind::Bls(key) => Key::Bls(key),
            Kind::Msp(rule) => {
                endorsements.first()?;
                let message = Message::new(endorsed.digest(), || endorsed.to_vec());
                let start = self.signatures.len();
                for EndorsementWithIdentity { endorsement, identity } in endorsements {
                    self.signatures.add(self.msps, identity.as_ref()?, &message, endorsement);
                }
                self.rules.push((index, rule, start..self.signatures.len()));
                return Some(());
            }
        };
        let signature = &endorsements.first()?.endorsement;
        self.key_checks.push(Check { key, digest: endorsed.digest(), signature });
        self.key_owners.push(index);
        Some(())
    }

    fn check(self, checker: &Checker, mut failed: impl FnMut(usize)) {
        for (index, good) in self.key_owners.into_iter().zip(checker.verify(&self.key_checks)) {
            if !good {
                failed(index);
            }
        }
        let signers = self.signatures.verify(checker);
        for (index, rule, range) in self.rules {
            if !rule.is_met_by(&signers.distinct(range), self.msps) {
                failed(index);
            }
        }
    }
}
