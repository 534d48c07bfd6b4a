//! Signs batches of digests with a P-256 key, and leaves to aws-lc-rs what the vector code cannot do
//! faster.

use aws_lc_rs::{
    digest::{Digest, SHA256},
    encoding::{AsBigEndian, AsDer},
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};
use selvage_encoding::der::{self, INTEGER, SEQUENCE};
use selvage_p256_simd::{Signer, mark_public};

use super::self_test;
use crate::ecdsa;

/// The smallest batch for which the shared inversions cost less than the vector code saves.
const BATCH_MIN: usize = 16;

/// A P-256 private key. Its signatures are in DER, and have a low `s`.
pub struct SigningKey {
    pair: EcdsaKeyPair,
    pub(super) public: ecdsa::Key,
}

impl SigningKey {
    /// Reads a key in PKCS #8 or SEC 1.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        Self::new(EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_ASN1_SIGNING, der).ok()?)
    }

    pub(super) fn generate() -> Self {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).ok();
        pair.and_then(Self::new).expect("the system has randomness")
    }

    fn new(pair: EcdsaKeyPair) -> Option<Self> {
        let public = ecdsa::Key::from_spki(pair.public_key().as_der().ok()?.as_ref())?;
        Some(Self { pair, public })
    }

    /// Signs each of the SHA-256 `digests`.
    pub fn sign_many(&self, digests: &[[u8; 32]]) -> Vec<Vec<u8>> {
        let signer = (digests.len() >= BATCH_MIN).then(self_test::signer).flatten();
        let batch = signer.map(|signer| self.sign_with(signer, digests));
        let mut batch = batch.into_iter().flatten();
        let sign = |digest| batch.next().flatten().unwrap_or_else(|| self.sign_alone(digest));
        digests.iter().map(sign).collect()
    }

    /// Signs with the vector code only. It gives no signature for about one nonce in 2^254.
    pub(super) fn sign_with(&self, signer: Signer, digests: &[[u8; 32]]) -> Vec<Option<Vec<u8>>> {
        let key = self.pair.private_key().as_be_bytes().ok();
        let key = key.and_then(|key| key.as_ref().try_into().ok()).expect("a key has 32 bytes");
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).expect("the system has randomness");
        let mut signatures = signer.sign(key, random, digests);
        mark_public(signatures.as_flattened_mut());
        signatures.iter().map(encode).collect()
    }

    /// Signs with the library only.
    pub(super) fn sign_alone(&self, digest: &[u8; 32]) -> Vec<u8> {
        let digest = Digest::import_less_safe(digest, &SHA256).ok();
        let signature = digest.and_then(|digest| self.pair.sign_digest(&digest).ok());
        signature.and_then(|it| self.public.with_low_s(it.as_ref())).expect("a valid key signs")
    }
}

/// Encodes `r` and `s` in DER. Returns `None` if either is zero.
fn encode(fixed: &[u8; 64]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(72);
    bytes.extend([SEQUENCE, 0]);
    for number in fixed.chunks(32) {
        let digits = &number[number.iter().position(|digit| *digit != 0)?..];
        let padding = &[0][..usize::from(digits[0] >> 7)];
        der::header(&mut |part| bytes.extend(part), INTEGER, padding.len() + digits.len());
        bytes.extend(padding.iter().chain(digits));
    }
    bytes[1] = (bytes.len() - 2) as u8;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use sha2::{Digest, Sha256};

    use super::*;
    use crate::ecdsa::Form;

    #[test]
    fn library_accepts_every_signature_as_strict_der_with_a_low_s_and_none_repeats() {
        let (key, mut seen) = (SigningKey::generate(), HashSet::new());
        for size in [0, 1, BATCH_MIN - 1, BATCH_MIN, 2000, 2000] {
            let digests = Vec::from_iter((0..size).map(|n| Sha256::digest(n.to_le_bytes()).into()));
            let signatures = key.sign_many(&digests);
            assert_eq!(signatures.len(), size);
            for (digest, signature) in digests.iter().zip(signatures) {
                assert!(key.public.verify(digest, &signature, Form::Exact));
                assert_eq!(key.public.with_low_s(&signature).as_ref(), Some(&signature));
                assert!(seen.insert(signature));
            }
        }
    }

    #[test]
    fn numbers_are_minimal_and_zero_is_no_signature() {
        let mut fixed = [0; 64];
        fixed[31] = 0x80;
        assert_eq!(encode(&fixed), None);
        fixed[63] = 0x7f;
        assert_eq!(hex::encode(encode(&fixed).unwrap()), "30070202008002017f");
    }
}
