//! Endorsing transactions.

use bytes::Bytes;
use selvage_ledger::{TxId, digest::Endorsed, namespace};
use selvage_proto::applicationpb::{
    EndorsementWithIdentity, Endorsements, ReadWrite, Tx, TxNamespace,
};

use crate::{EddsaKey, Key, Signer, rule};

/// The keys that satisfy a namespace's policy.
#[derive(Clone, Debug)]
pub enum Endorser {
    /// For the scheme `NONE`.
    None,
    /// For a threshold rule of the scheme `ECDSA`.
    Ecdsa(Key),
    /// For a threshold rule of the scheme `EDDSA`.
    Eddsa(EddsaKey),
    /// For an MSP rule. Each of them signs.
    Msp(Vec<Signer>),
}

impl Endorser {
    /// A namespace policy that asks for just what this endorser gives.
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
            // Nobody reads it, but a transaction with an empty signature is malformed.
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

    /// Replaces the endorsements of every namespace of `tx`.
    pub fn endorse_tx(&self, tx_id: &str, tx: &mut Tx) {
        let metadata = &tx.metadata;
        let endorse =
            |namespace| self.endorse(Endorsed { tx_id: TxId(tx_id), metadata, namespace });
        tx.endorsements = tx.namespaces.iter().map(endorse).collect();
    }
}

/// The transaction, not yet endorsed, that creates the namespace `id`. `config_version` counts the
/// configs that have committed since block 0.
pub fn create_namespace(id: &str, policy: Bytes, config_version: u64) -> Tx {
    let meta = TxNamespace {
        ns_id: namespace::META.into(),
        ns_version: config_version,
        read_writes: vec![ReadWrite { key: id.to_owned().into(), version: None, value: policy }],
        ..TxNamespace::default()
    };
    Tx { namespaces: vec![meta], ..Tx::default() }
}
