//! The real keys and organisations that the model refers to by number.

use std::collections::BTreeMap;

use bytes::Bytes;
use selvage_identity::{EddsaKey, Endorser, Key, Organization, rule};
use selvage_ledger::{TxId, digest::Endorsed, namespace::META};
use selvage_proto::applicationpb::Endorsements;

use crate::serial::{Organisations, Rule, Signers};

/// The number of keys. Even-numbered keys are ECDSA, and odd-numbered ones EDDSA.
pub(crate) const KEYS: usize = 4;
/// The number of organisations, including those outside the channel.
pub(crate) const ORGANISATIONS: usize = 4;

pub(super) struct Identities {
    keys: Vec<Endorser>,
    organisations: Vec<Organization>,
}

impl Identities {
    pub(super) fn new() -> Self {
        let key = |number| match number % 2 {
            0 => Endorser::Ecdsa(Key::generate()),
            _ => Endorser::Eddsa(EddsaKey::generate()),
        };
        let organisation = |number| Organization::new(&format!("Org{number}"));
        Self {
            keys: (0..KEYS).map(key).collect(),
            organisations: (0..ORGANISATIONS).map(organisation).collect(),
        }
    }

    pub(super) fn organisations(&self, numbers: &Organisations) -> Vec<Organization> {
        numbers.iter().map(|number| self.organisations[*number].clone()).collect()
    }

    pub(super) fn policy(&self, rule: &Rule) -> Bytes {
        match rule {
            Rule::Anyone => Endorser::None.policy(),
            // A key of the wrong length still makes a valid policy, but verifies nothing.
            Rule::NoOne => rule::threshold("EDDSA", vec![1; 31]),
            Rule::Key(number) => self.keys[*number].policy(),
            Rule::Members(needed, of) => {
                rule::members(*needed, of.iter().map(|number| &self.organisations[*number].msp_id))
            }
        }
    }

    /// Maps the encoded policy of every rule that these identities can form to that rule.
    pub(super) fn rules(&self) -> BTreeMap<Bytes, Rule> {
        let members = (1..1 << ORGANISATIONS)
            .map(subset)
            .flat_map(|of| (1..=of.len()).map(move |needed| Rule::Members(needed, of.clone())));
        let rules = [Rule::Anyone, Rule::NoOne].into_iter().chain((0..KEYS).map(Rule::Key));
        rules.chain(members).map(|rule| (self.policy(&rule), rule)).collect()
    }

    /// Returns the endorsements of `signers`. A forger presents a signature that `authorised` made
    /// for a different transaction: one whose last byte of metadata differs or, if there is no
    /// metadata, whose id differs.
    pub(super) fn endorse(
        &self,
        signers: &Signers,
        authorised: &Signers,
        endorsed: Endorsed,
    ) -> Endorsements {
        match signers {
            Signers::Nobody => Endorsements::default(),
            Signers::Key(number) => self.keys[*number].endorse(endorsed),
            Signers::Members(of) => {
                let member = |number: &usize| {
                    let Organization { admin, member, .. } = &self.organisations[*number];
                    let signer = if endorsed.namespace.ns_id == META { admin } else { member };
                    // Half of the members present their certificate, and the others only its hash.
                    if number.is_multiple_of(2) { signer.clone() } else { signer.by_id() }
                };
                Endorser::Msp(of.iter().map(member).collect()).endorse(endorsed)
            }
            Signers::Forger => {
                let mut metadata: Vec<Vec<u8>> =
                    endorsed.metadata.iter().map(|m| m.to_vec()).collect();
                let mut tx_id = String::from(endorsed.tx_id);
                match metadata.iter_mut().flatten().last() {
                    Some(byte) => *byte ^= 1,
                    None => tx_id.push('x'),
                }
                let metadata: Vec<Bytes> = metadata.into_iter().map(Bytes::from).collect();
                let other = Endorsed { tx_id: TxId(&tx_id), metadata: &metadata, ..endorsed };
                self.endorse(authorised, authorised, other)
            }
        }
    }
}

/// Returns the organisations whose bits are set in `bits`.
pub(super) fn subset(bits: u32) -> Organisations {
    (0..ORGANISATIONS).filter(|number| bits >> number & 1 == 1).collect()
}

/// Returns the transaction id that [`Channel`] gives to a config.
pub(super) fn config_id(sequence: u64) -> String {
    format!("config-{sequence}")
}
