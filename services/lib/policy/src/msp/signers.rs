//! Verifies signatures by MSP identities, and yields the signers that count towards a rule.

use std::{cell::OnceCell, ops::Range, sync::Arc};

use foldhash::HashSet;
use selvage_ledger::Hash;
use selvage_proto::msppb;
use selvage_signature::{Check, Checker, Key, ecdsa::Form};
use sha2::Digest;
use sha3::Sha3_256;

use super::{Identity, Msps, SignatureHash};
use crate::x509::PublicKey;

/// A signed message. Nearly every signer needs only its SHA-256 hash, so the bytes are built on
/// demand.
pub(crate) struct Message<F> {
    sha256: Hash,
    build: F,
    bytes: OnceCell<Vec<u8>>,
}

impl<F: Fn() -> Vec<u8>> Message<F> {
    pub(crate) fn new(sha256: Hash, build: F) -> Self {
        Self { sha256, build, bytes: OnceCell::new() }
    }

    fn bytes(&self) -> &[u8] {
        self.bytes.get_or_init(&self.build)
    }
}

/// Signatures that are collected in order to be verified as one batch.
#[derive(Default)]
pub(crate) struct Signatures<'a>(Vec<(Arc<Identity>, Proof<'a>)>);

enum Proof<'a> {
    Ecdsa { digest: Hash, signature: &'a [u8] },
    Checked,
}

impl<'a> Signatures<'a> {
    /// Returns the number of signatures, which is also the index that the next one gets.
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds a signature, unless it is already known to be invalid.
    pub(crate) fn add(
        &mut self,
        msps: &Msps,
        signer: &msppb::Identity,
        message: &Message<impl Fn() -> Vec<u8>>,
        signature: &'a [u8],
    ) {
        let Some(signer) = msps.identity(signer) else { return };
        let proof = match (&signer.key, signer.signature_hash) {
            (PublicKey::Ecdsa(_), Some(SignatureHash::Sha2)) => {
                Proof::Ecdsa { digest: message.sha256, signature }
            }
            (PublicKey::Ecdsa(_), Some(SignatureHash::Sha3)) => {
                Proof::Ecdsa { digest: Sha3_256::digest(message.bytes()).into(), signature }
            }
            (PublicKey::Ed25519(Some(key)), _) if key.verify(message.bytes(), signature) => {
                Proof::Checked
            }
            _ => return,
        };
        self.0.push((signer, proof));
    }

    pub(crate) fn verify(&self, checker: &Checker) -> Signers<'_> {
        let checks = self.0.iter().filter_map(|(signer, proof)| match (&signer.key, proof) {
            (PublicKey::Ecdsa(key), &Proof::Ecdsa { digest, signature }) => {
                Some(Check { key: Key::Ecdsa(key, Form::LowS), digest, signature })
            }
            _ => None,
        });
        let mut verdicts = checker.verify(&checks.collect::<Vec<_>>()).into_iter();
        let signers = self.0.iter().map(|(signer, proof)| {
            (matches!(proof, Proof::Checked) || verdicts.next() == Some(true)).then_some(&**signer)
        });
        Signers(signers.collect())
    }
}

/// For each index in [`Signatures`], the signer if that signature is valid.
pub(crate) struct Signers<'s>(Vec<Option<&'s Identity>>);

impl<'s> Signers<'s> {
    /// Returns the valid signers in the index `range`, in order and without duplicates.
    pub(crate) fn distinct(&self, range: Range<usize>) -> Vec<&'s Identity> {
        let mut seen = HashSet::default();
        let signers = self.0[range].iter().flatten().copied();
        signers.filter(|signer| seen.insert((&signer.msp_id, &signer.fingerprint))).collect()
    }
}
