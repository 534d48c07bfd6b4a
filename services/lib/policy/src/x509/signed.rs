//! The public keys in certificates, and the verification of CAs' signatures on certificates and
//! revocation lists.

use aws_lc_rs::signature::{self as aws, RsaParameters, UnparsedPublicKey};
use selvage_signature::{
    ecdsa::{self, Form},
    ed25519,
};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_parser::{
    asn1_rs::BitString,
    prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo},
};

#[derive(Clone, Debug)]
pub(crate) enum PublicKey {
    Ecdsa(Box<ecdsa::Key>),
    /// Holds `None` if the key's 32 bytes are not a point on the curve.
    Ed25519(Option<Box<ed25519::Key>>),
    /// An RSA key may issue certificates, but may not endorse.
    Rsa(Vec<u8>),
    Unsupported,
}

impl PublicKey {
    /// Parses a key. Returns `None` if its algorithm is known but the key is malformed.
    pub(super) fn new(info: &SubjectPublicKeyInfo<'_>) -> Option<Self> {
        let bytes = &*info.subject_public_key.data;
        Some(match &*info.algorithm.algorithm.to_id_string() {
            "1.2.840.10045.2.1" => Self::Ecdsa(ecdsa::Key::from_spki(info.raw)?.into()),
            "1.3.101.112" if bytes.len() != 32 => return None,
            "1.3.101.112" => Self::Ed25519(ed25519::Key::from_bytes(bytes).map(Box::new)),
            "1.2.840.113549.1.1.1" => Self::Rsa(bytes.to_vec()),
            _ => Self::Unsupported,
        })
    }
}

/// The signed content of a certificate or revocation list, with its signature.
#[derive(Clone, Debug)]
pub(super) struct Signed {
    content: Vec<u8>,
    /// The signature algorithm, as a dotted OID.
    algorithm: String,
    pub(super) signature: Vec<u8>,
}

impl Signed {
    pub(super) fn new(
        content: &[u8],
        algorithm: &AlgorithmIdentifier<'_>,
        signature: &BitString<'_>,
    ) -> Self {
        let algorithm = algorithm.algorithm.to_id_string();
        Self { content: content.to_vec(), algorithm, signature: signature.data.to_vec() }
    }

    pub(super) fn is_ecdsa(&self) -> bool {
        self.algorithm.starts_with("1.2.840.10045.4.")
    }

    pub(super) fn is_by(&self, key: &PublicKey) -> bool {
        let Self { content, algorithm, signature } = self;
        let ecdsa = |key: &ecdsa::Key, digest: &[u8]| key.verify(digest, signature, Form::Exact);
        let rsa = |key: &[u8], scheme: &'static RsaParameters| {
            UnparsedPublicKey::new(scheme, key).verify(content, signature).is_ok()
        };
        match (key, &**algorithm) {
            (PublicKey::Ecdsa(key), "1.2.840.10045.4.3.2") => ecdsa(key, &Sha256::digest(content)),
            (PublicKey::Ecdsa(key), "1.2.840.10045.4.3.3") => ecdsa(key, &Sha384::digest(content)),
            (PublicKey::Ecdsa(key), "1.2.840.10045.4.3.4") => ecdsa(key, &Sha512::digest(content)),
            (PublicKey::Ed25519(Some(key)), "1.3.101.112") => key.verify(content, signature),
            (PublicKey::Rsa(key), algorithm) => match algorithm {
                "1.2.840.113549.1.1.10" => {
                    rsa(key, &aws::RSA_PSS_2048_8192_SHA256)
                        || rsa(key, &aws::RSA_PSS_2048_8192_SHA384)
                        || rsa(key, &aws::RSA_PSS_2048_8192_SHA512)
                }
                "1.2.840.113549.1.1.11" => rsa(key, &aws::RSA_PKCS1_2048_8192_SHA256),
                "1.2.840.113549.1.1.12" => rsa(key, &aws::RSA_PKCS1_2048_8192_SHA384),
                "1.2.840.113549.1.1.13" => rsa(key, &aws::RSA_PKCS1_2048_8192_SHA512),
                _ => false,
            },
            _ => false,
        }
    }
}
