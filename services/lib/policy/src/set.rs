//! The policies in force, and the judging of transactions by them.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;
use selvage_ledger::{Status, TxId, digest::Endorsed, namespace};
use selvage_proto::{
    applicationpb::{EndorsementWithIdentity, PolicyItem},
    servicepb::{TxWithRef, VerifierUpdates},
};
use selvage_signature::{Check, Checker};

use crate::{
    ChannelConfig, ConfigError, NamespacePolicy, PolicyError,
    msp::{Message, Msps, Signatures},
    namespace::Demand,
    rule::Rule,
};

/// Why an update was refused.
#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    /// Its config cannot be used.
    #[error("the channel config cannot be used")]
    Config(#[from] ConfigError),
    /// It has a policy for an id that cannot have one.
    #[error("{0:?} is not the id of a namespace that can have a policy")]
    Namespace(String),
    /// Its policy for the named namespace cannot be used.
    #[error("the policy of namespace {0:?} cannot be used")]
    Policy(String, #[source] PolicyError),
}

/// A channel config and the policies of namespaces. It starts with neither.
pub struct PolicySet {
    checker: Arc<Checker>,
    metadata_signed: bool,
    config: Option<ChannelConfig>,
    namespaces: HashMap<String, NamespacePolicy>,
}

impl PolicySet {
    /// An empty set. `metadata_signed` says whether endorsements cover a transaction's metadata.
    pub fn new(checker: Arc<Checker>, metadata_signed: bool) -> Self {
        Self { checker, metadata_signed, config: None, namespaces: HashMap::default() }
    }

    /// Applies all of `update`, or nothing. A new config's MSPs apply to every MSP rule.
    pub fn apply(&mut self, update: &VerifierUpdates) -> Result<(), UpdateError> {
        let config = update.config.as_ref().map(|tx| ChannelConfig::load(tx.envelope.clone()));
        let config = config.transpose()?;
        let items = update.namespace_policies.iter().flat_map(|list| &list.policies);
        let policies = items.map(parse).collect::<Result<Vec<_>, _>>()?;
        self.config = config.or(self.config.take());
        self.namespaces.extend(policies);
        Ok(())
    }

    /// For each transaction, [`Status::COMMITTED`] if the endorsements of all its namespaces satisfy
    /// their policies, else [`Status::SIGNATURE_INVALID`]. Larger batches cost less per signature.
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

    /// Adds what transaction `index` must prove to `batch`. `None` if it fails whatever it proves.
    fn gather<'a>(&'a self, index: usize, tx: &'a TxWithRef, batch: &mut Batch<'a>) -> Option<()> {
        let (tx_id, tx) = (TxId(&tx.r#ref.as_ref()?.tx_id), tx.content.as_ref()?);
        let metadata = if self.metadata_signed { &tx.metadata[..] } else { &[] };
        for (position, namespace) in tx.namespaces.iter().enumerate() {
            // The orderer vouches for configs.
            if namespace.ns_id != namespace::CONFIG {
                let endorsements = &tx.endorsements.get(position)?.endorsements_with_identity;
                let endorsed = Endorsed { tx_id, metadata, namespace };
                batch.add(index, self.demand(&namespace.ns_id)?, endorsed, endorsements)?;
            }
        }
        Some(())
    }

    fn demand(&self, namespace: &str) -> Option<Demand<'_>> {
        match self.config.as_ref().and_then(|config| config.rule_of(namespace)) {
            Some(rule) => Some(Demand::Signers(rule)),
            None => self.namespaces.get(namespace).map(NamespacePolicy::demand),
        }
    }
}

fn parse(item: &PolicyItem) -> Result<(String, NamespacePolicy), UpdateError> {
    let id = &item.namespace;
    if !namespace::is_valid_id(id) || [namespace::META, namespace::CONFIG].contains(&&**id) {
        return Err(UpdateError::Namespace(id.chars().take(2 * namespace::ID_BYTES_MAX).collect()));
    }
    // A copy, so that the policy does not keep the whole message that it came in alive.
    match NamespacePolicy::parse(item.policy.to_vec().into()) {
        Ok(policy) => Ok((id.clone(), policy)),
        Err(cause) => Err(UpdateError::Policy(id.clone(), cause)),
    }
}

/// What a batch of transactions must prove. Each item has the index of its transaction.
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
        demand: Demand<'a>,
        endorsed: Endorsed<'_>,
        endorsements: &'a [EndorsementWithIdentity],
    ) -> Option<()> {
        match demand {
            Demand::Nothing => {}
            Demand::Impossible => return None,
            Demand::Key(key) => {
                let signature = &endorsements.first()?.endorsement;
                self.key_checks.push(Check { key, digest: endorsed.digest(), signature });
                self.key_owners.push(index);
            }
            Demand::Signers(rule) => {
                endorsements.first()?;
                let message = Message::new(endorsed.digest(), || endorsed.to_vec());
                let start = self.signatures.len();
                for EndorsementWithIdentity { endorsement, identity } in endorsements {
                    self.signatures.add(self.msps, identity.as_ref()?, &message, endorsement);
                }
                self.rules.push((index, rule, start..self.signatures.len()));
            }
        }
        Some(())
    }

    fn check(self, checker: &Checker, mut failed: impl FnMut(usize)) {
        for (index, good) in self.key_owners.into_iter().zip(checker.verify(&self.key_checks)) {
            if !good {
                failed(index);
            }
        }
        let signers = self.signatures.verify(checker);
        for (index, rule, places) in self.rules {
            if !rule.is_met_by(&signers.distinct(places), self.msps) {
                failed(index);
            }
        }
    }
}
