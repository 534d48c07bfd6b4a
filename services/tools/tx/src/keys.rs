//! Reads key files in the formats that OpenSSL and Fabric's tools write.

use std::path::Path;

use anyhow::{Context, bail};
use bytes::Bytes;
use selvage_encoding::pem;
use selvage_identity::{EddsaKey, Endorser, Key, rule};

use crate::file::read_text;

/// The DER bytes that precede an Ed25519 public key in a SubjectPublicKeyInfo.
const ED25519_PUBLIC: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
/// The DER bytes that precede an Ed25519 seed in PKCS #8, after the five bytes of length and
/// version.
const ED25519_PRIVATE: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub(crate) enum KeyFile {
    /// A public key, held as the encoded policy that requires its signature.
    Public(Bytes),
    Private(Endorser),
}

impl KeyFile {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&read_text(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    /// Parses the first key in `text`. Curve parameters and certificates before it are skipped.
    fn parse(text: &str) -> anyhow::Result<Self> {
        let text = pem::normalize(text);
        let blocks: Vec<_> =
            pem::blocks(&text).collect::<Result<_, _>>().context("its PEM is damaged")?;
        let block = blocks.iter().find(|(label, _)| label.ends_with(b" KEY"));
        let (label, der) = block.context("it holds no PEM block of a public or private key")?;
        let clean = pem::encode(&String::from_utf8_lossy(label), der);
        if *label == b"PUBLIC KEY" {
            return Ok(Self::Public(match der.strip_prefix(ED25519_PUBLIC) {
                Some(key) if key.len() == 32 => rule::threshold("EDDSA", key.to_vec()),
                _ => rule::threshold("ECDSA", clean),
            }));
        }
        let seed = der.get(5..).and_then(|rest| rest.strip_prefix(ED25519_PRIVATE)?.first_chunk());
        Ok(Self::Private(match (seed, Key::from_pem(&clean)) {
            (Some(seed), _) => Endorser::Eddsa(EddsaKey::from_seed(*seed)),
            (None, Ok(key)) => Endorser::Ecdsa(key),
            (None, Err(_)) => bail!("a private key must be unencrypted, and P-256 or Ed25519"),
        }))
    }

    pub(crate) fn policy(self) -> Bytes {
        match self {
            Self::Public(policy) => policy,
            Self::Private(endorser) => endorser.policy(),
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn policy(text: &str) -> Bytes {
        KeyFile::parse(text).unwrap().policy()
    }

    #[test]
    fn both_halves_of_a_key_give_one_policy_whatever_surrounds_them() {
        let key = Key::generate();
        let parameters = pem::encode("EC PARAMETERS", b"\x06\x08*\x86H\xce=\x03\x01\x07");
        let expected = Endorser::Ecdsa(key.clone()).policy();
        assert_eq!(policy(&format!("{parameters}{}", key.to_pem())), expected);
        assert_eq!(policy(&format!("ours:\n{}", key.public_pem()).replace('\n', "\r\n")), expected);
    }

    /// The keys are the example of RFC 8410.
    #[test]
    fn ed25519_keys_are_of_the_scheme_eddsa() {
        let block = |tag, body| format!("-----BEGIN {tag}-----\n{body}\n-----END {tag}-----\n");
        let public = policy(&block(
            "PUBLIC KEY",
            "MCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=",
        ));
        let private = policy(&block(
            "PRIVATE KEY",
            "MC4CAQAwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhC",
        ));
        assert_eq!(public, private);
        assert_eq!(crate::Policy::decode(public).unwrap().scheme(), "EDDSA");
    }

    #[test]
    fn file_without_a_usable_key_says_so() {
        for (tag, fault) in
            [("CERTIFICATE", "no PEM block"), ("ENCRYPTED PRIVATE KEY", "unencrypted")]
        {
            let error = KeyFile::parse(&pem::encode(tag, &[0; 3])).err().unwrap();
            assert!(error.to_string().contains(fault), "{error}");
        }
    }
}
