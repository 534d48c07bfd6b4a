//! Private keys for ECDSA and EdDSA. Their `Debug` output shows only the public key.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use curve25519_dalek::{EdwardsPoint, Scalar, scalar::clamp_integer};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm, SigningKey};
use selvage_encoding::pem;
use selvage_signature::{ecdsa, ed25519::CONTEXT_PREFIX};
use sha2::{Digest, Sha256, Sha512};

use crate::{Error, certificate::inspect};

/// An ECDSA private key on P-256.
#[derive(Clone)]
pub struct Key(Arc<(KeyPair, ecdsa::Key, OnceLock<selvage_signature::SigningKey>)>);

impl Key {
    /// Generates a key.
    pub fn generate() -> Self {
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).ok();
        pair.and_then(Self::new).expect("the system has randomness")
    }

    /// Reads a key in PKCS #8 or SEC 1. It skips other PEM blocks, such as the curve parameters
    /// that `openssl ecparam` writes first.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        let text = pem::normalize(text);
        let pair = pem::blocks(&text).flatten().find_map(|(_, der)| KeyPair::try_from(der).ok());
        pair.and_then(Self::new).ok_or(Error::Key)
    }

    /// Reads every key in a PEM file, in order. There is at least one.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>, Error> {
        pairs(text).and_then(|pairs| pairs.into_iter().map(Self::new).collect()).ok_or(Error::Key)
    }

    fn new(pair: KeyPair) -> Option<Self> {
        let public = ecdsa::Key::from_spki(&pair.subject_public_key_info())?;
        (pair.algorithm() == &PKCS_ECDSA_P256_SHA256)
            .then(|| Self(Arc::new((pair, public, OnceLock::new()))))
    }

    /// Returns the private key in PEM.
    pub fn to_pem(&self) -> String {
        self.0.0.serialize_pem()
    }

    /// Returns the public key in PEM, which is the form that a threshold rule holds.
    pub fn public_pem(&self) -> String {
        self.0.0.public_key_pem()
    }

    /// Returns the public key as a SubjectPublicKeyInfo in DER.
    pub fn public_der(&self) -> Vec<u8> {
        self.subject_public_key_info()
    }

    /// Signs the SHA-256 hash of `message`. The signature is in DER, and has the low `s` that MSPs
    /// require.
    pub fn sign(&self, message: &[u8]) -> Bytes {
        let (pair, public, _) = &*self.0;
        let signature = pair.sign(message).ok().and_then(|signature| public.with_low_s(&signature));
        signature.expect("a valid key signs").into()
    }

    /// Like [`Self::sign`], for the messages that have these SHA-256 `digests`. With AVX2, a large
    /// batch costs much less than signing its messages one by one.
    pub fn sign_many(&self, digests: &[[u8; 32]]) -> Vec<Bytes> {
        let key = self.0.2.get_or_init(|| {
            selvage_signature::SigningKey::from_der(self.secret()).expect("the key has been read")
        });
        key.sign_many(digests).into_iter().map(Bytes::from).collect()
    }

    /// Returns the one of `keys` that the certificate is for.
    pub(crate) fn of_certificate(certificate_pem: &str, keys: &[Self]) -> Result<Self, Error> {
        let public = inspect(certificate_pem, |x509| x509.public_key().raw.to_vec())?;
        keys.iter().find(|key| key.public_der() == public).cloned().ok_or(Error::Mismatch)
    }

    pub(crate) fn secret(&self) -> &[u8] {
        self.0.0.serialized_der()
    }
}

/// Returns the private keys in a PEM file. Returns `None` if it has none, or a damaged one.
pub(crate) fn pairs(text: &str) -> Option<Vec<KeyPair>> {
    let text = pem::normalize(text);
    let blocks: Vec<_> = pem::blocks(&text).collect::<Result<_, _>>().ok()?;
    let keys = blocks.into_iter().filter(|(label, _)| label.ends_with(b"PRIVATE KEY"));
    let pairs: Vec<_> = keys.map(|(_, der)| KeyPair::try_from(der).ok()).collect::<Option<_>>()?;
    (!pairs.is_empty()).then_some(pairs)
}

/// Returns whether `signature` is a [`Key::sign`] signature of `message` by the certificate's key.
pub fn is_signed_by(
    certificate_pem: &str,
    message: &[u8],
    signature: &[u8],
) -> Result<bool, Error> {
    let key = inspect(certificate_pem, |x509| ecdsa::Key::from_spki(x509.public_key().raw))?;
    Ok(key.is_some_and(|key| key.verify(&Sha256::digest(message), signature, ecdsa::Form::Exact)))
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        self.0.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.0.algorithm()
    }
}

/// Signs certificates with a low `s` too. They are then already in the canonical form from which an
/// MSP computes a certificate's id.
impl SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Key::sign(self, message).into())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&hex::encode(self.der_bytes())).finish()
    }
}

/// A private key of the EDDSA scheme, which is Ed25519ctx with Fabric-X's context string.
#[derive(Clone)]
pub struct EddsaKey {
    scalar: Scalar,
    nonce_key: [u8; 32],
    public: [u8; 32],
}

impl EddsaKey {
    /// Generates a key.
    pub fn generate() -> Self {
        Self::from_seed(rand::random())
    }

    /// Derives a key from `seed`, as RFC 8032 specifies.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        let hash = Sha512::digest(seed);
        let [low, nonce_key] = [0, 32].map(|start| std::array::from_fn(|i| hash[start + i]));
        let scalar = Scalar::from_bytes_mod_order(clamp_integer(low));
        Self { scalar, nonce_key, public: EdwardsPoint::mul_base(&scalar).compress().0 }
    }

    /// Returns the raw public key, which is the form that a threshold rule holds.
    pub fn public(&self) -> [u8; 32] {
        self.public
    }

    pub(crate) fn sign(&self, digest: &[u8]) -> Bytes {
        let hash = |parts: &[&[u8]]| {
            let hash =
                parts.iter().fold(Sha512::new_with_prefix(CONTEXT_PREFIX), Digest::chain_update);
            Scalar::from_bytes_mod_order_wide(&hash.finalize().into())
        };
        let nonce = hash(&[&self.nonce_key, digest]);
        let r = EdwardsPoint::mul_base(&nonce).compress().0;
        let s = nonce + hash(&[&r, &self.public, digest]) * self.scalar;
        [r, s.to_bytes()].concat().into()
    }
}

impl fmt::Debug for EddsaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EddsaKey").field(&hex::encode(self.public)).finish()
    }
}
