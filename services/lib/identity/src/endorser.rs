//! Endorses transactions, and builds the transaction that creates a namespace.

use bytes::Bytes;
use selvage_ledger::{TxId, digest::Endorsed, namespace};
use selvage_proto::applicationpb::{
    EndorsementWithIdentity, Endorsements, ReadWrite, Tx, TxNamespace,
};

use crate::{EddsaKey, Key, Signer, rule};

/// The private keys that satisfy a namespace's policy.
#[derive(Clone, Debug)]
pub enum Endorser {
    /// No key, for a threshold rule of the scheme `NONE`.
    None,
    /// The key for a threshold rule of the scheme `ECDSA`.
    Ecdsa(Key),
    /// The key for a threshold rule of the scheme `EDDSA`.
    Eddsa(EddsaKey),
    /// The signers for an MSP rule. All of them sign.
    Msp(Vec<Signer>),
}

impl Endorser {
    /// Returns a namespace policy that requires exactly this endorser's signatures.
    pub fn policy(&self) -> Bytes {
        match self {
            Self::None => rule::threshold("NONE", Bytes::new()),
            Self::Ecdsa(key) => rule::threshold("ECDSA", key.public_pem()),
            Self::Eddsa(key) => rule::threshold("EDDSA", key.public().to_vec()),
            Self::Msp(signers) => rule::members(signers.len(), signers.iter().map(Signer::msp_id)),
        }
    }

    /// Endorses one namespace of a transaction.
    pub fn endorse(&self, endorsed: Endorsed<'_>) -> Endorsements {
        let anonymous = |endorsement| vec![EndorsementWithIdentity { endorsement, identity: None }];
        let endorsements_with_identity = match self {
            // This signature is never checked, but an empty one would make the transaction
            // malformed.
            Self::None => anonymous(Bytes::from_static(&[0])),
            Self::Ecdsa(key) => anonymous(key.sign(&endorsed.to_vec())),
            Self::Eddsa(key) => anonymous(key.sign(&endorsed.digest())),
            Self::Msp(signers) => {
                let message = endorsed.to_vec();
                let endorse = |signer: &Signer| EndorsementWithIdentity {
                    endorsement: signer.key().sign(&message),
                    identity: Some(signer.identity()),
                };
                signers.iter().map(endorse).collect()
            }
        };
        Endorsements { endorsements_with_identity }
    }

    /// Endorses one namespace of each of several transactions, with [`Key::sign_many`].
    pub fn endorse_many(&self, all: &[Endorsed<'_>]) -> Vec<Endorsements> {
        let signers = match self {
            Self::Ecdsa(key) => vec![(key, None)],
            Self::Msp(signers) => {
                signers.iter().map(|it| (it.key(), Some(it.identity()))).collect()
            }
            Self::None | Self::Eddsa(_) => return all.iter().map(|it| self.endorse(*it)).collect(),
        };
        let digests = Vec::from_iter(all.iter().map(Endorsed::digest));
        let mut endorsements = vec![Endorsements::default(); all.len()];
        for (key, identity) in signers {
            for (list, endorsement) in endorsements.iter_mut().zip(key.sign_many(&digests)) {
                let signed = EndorsementWithIdentity { endorsement, identity: identity.clone() };
                list.endorsements_with_identity.push(signed);
            }
        }
        endorsements
    }

    /// Replaces the endorsements of every namespace of `tx`.
    pub fn endorse_tx(&self, tx_id: &str, tx: &mut Tx) {
        let metadata = &tx.metadata;
        let endorse =
            |namespace| self.endorse(Endorsed { tx_id: TxId(tx_id), metadata, namespace });
        tx.endorsements = tx.namespaces.iter().map(endorse).collect();
    }
}

/// Returns an unendorsed transaction that creates the namespace `id`. `config_version` is the
/// number of configs that have committed after block 0.
pub fn create_namespace(id: &str, policy: Bytes, config_version: u64) -> Tx {
    let meta = TxNamespace {
        ns_id: namespace::META.into(),
        ns_version: config_version,
        read_writes: vec![ReadWrite { key: id.to_owned().into(), version: None, value: policy }],
        ..TxNamespace::default()
    };
    Tx { namespaces: vec![meta], ..Tx::default() }
}
