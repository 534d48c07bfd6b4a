//! The Ed25519 keys that sign a chain's checkpoints.

use std::{fmt, sync::Arc};

use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData, SigningKey};

use crate::{Error, key::pairs};

/// A private key for plain Ed25519. Its `Debug` output shows only the public key.
#[derive(Clone)]
pub struct CheckpointKey(Arc<KeyPair>);

impl CheckpointKey {
    /// Generates a key.
    pub fn generate() -> Self {
        Self(KeyPair::generate_for(&PKCS_ED25519).expect("the system has randomness").into())
    }

    /// Reads every key in a PEM file, in order. There is at least one.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>, Error> {
        let read = |pair: KeyPair| (pair.algorithm() == &PKCS_ED25519).then(|| Self(pair.into()));
        let keys = pairs(text).and_then(|pairs| pairs.into_iter().map(read).collect());
        keys.ok_or(Error::CheckpointKey)
    }

    /// Returns the private key in PEM.
    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// Returns the raw public key.
    pub fn public(&self) -> [u8; 32] {
        self.0.der_bytes().try_into().expect("an Ed25519 key has 32 bytes")
    }

    /// Signs `message`.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        let signature = self.0.sign(message).ok().and_then(|it| it.try_into().ok());
        signature.expect("a valid key signs")
    }
}

impl fmt::Debug for CheckpointKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CheckpointKey").field(&hex::encode(self.public())).finish()
    }
}
