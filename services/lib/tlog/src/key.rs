//! Verifier keys, which are named Ed25519 public keys.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use selvage_signature::ed25519;
use sha2::{Digest, Sha256};

use crate::text::is_name;

/// The signature type of a log, which signs a note's text.
const PLAIN: u8 = 0x01;
/// The signature type of a witness, which signs the time and a note's text.
const COSIGNATURE: u8 = 0x04;
/// The longest name. `tlog-cosignature` has this limit for its newer signature type.
const NAME_BYTES_MAX: usize = 255;

/// The public key of a log or of a witness. Its text form is `name+id+key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    kind: u8,
    public: [u8; 32],
}

/// Why text is not a [`VerifierKey`]. No message quotes the text, which may be a private key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The text does not have the three parts of a key.
    #[error("a verifier key has the form NAME+ID+KEY, as in example.com/w+1a2b3c4d+BHRoZSBr…")]
    Form,
    /// The text is a private key.
    #[error("this is a private key; give the verifier key, which is public")]
    Private,
    /// The key has a signature type other than Ed25519's two.
    #[error("the key has the signature type {0}, and only Ed25519 keys (1 and 4) are supported")]
    Unsupported(u8),
    /// The id is not that of the name and the key.
    #[error("the key's id does not match its name and content, so part of it was mistyped")]
    Id,
}

impl VerifierKey {
    /// Returns the key with which the log `origin` signs.
    ///
    /// # Panics
    ///
    /// If `origin` is empty, or contains white space or `+`.
    pub fn of_log(origin: &str, public: [u8; 32]) -> Self {
        assert!(is_name(origin), "{origin:?} cannot be the name of a key");
        Self { name: origin.into(), kind: PLAIN, public }
    }

    /// Returns the same name and public key as a witness's key. Some witnesses publish their key
    /// with a log's signature type, although they cosign with their own.
    #[must_use]
    pub fn for_cosignatures(self) -> Self {
        Self { kind: COSIGNATURE, ..self }
    }

    /// Returns the key's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the Ed25519 public key.
    pub fn public(&self) -> [u8; 32] {
        self.public
    }

    /// Returns the four bytes that, together with the name, identify the key in a note.
    pub(crate) fn id(&self) -> [u8; 4] {
        let hash = Sha256::digest([self.name.as_bytes(), b"\n", &self.material()].concat());
        [hash[0], hash[1], hash[2], hash[3]]
    }

    /// Verifies a signature on a note's `text`. Returns the time in a cosignature, or 0 for a log's
    /// signature, which has none.
    pub(crate) fn verify(&self, text: &str, signature: &[u8]) -> Option<u64> {
        let key = ed25519::Key::from_bytes(&self.public)?;
        if self.kind == PLAIN {
            return key.verify(text.as_bytes(), signature).then_some(0);
        }
        let (time, signature) = signature.split_first_chunk()?;
        let time = u64::try_from(i64::from_be_bytes(*time)).ok()?;
        let message = format!("cosignature/v1\ntime {time}\n{text}");
        key.verify(message.as_bytes(), signature).then_some(time)
    }

    fn material(&self) -> Vec<u8> {
        [&[self.kind][..], &self.public].concat()
    }
}

impl FromStr for VerifierKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with("PRIVATE+KEY+") {
            return Err(KeyError::Private);
        }
        // Base64 may contain `+`, so only the first two separate the parts.
        let [name, id, material] = text.splitn(3, '+').collect::<Vec<_>>()[..] else {
            return Err(KeyError::Form);
        };
        let material = BASE64_STANDARD.decode(material).or(Err(KeyError::Form))?;
        let (&kind, public) = material.split_first().ok_or(KeyError::Form)?;
        if !is_name(name) || name.len() > NAME_BYTES_MAX {
            return Err(KeyError::Form);
        }
        if kind != PLAIN && kind != COSIGNATURE {
            return Err(KeyError::Unsupported(kind));
        }
        let public = public.try_into().or(Err(KeyError::Form))?;
        let key = Self { name: name.into(), kind, public };
        hex::encode(key.id()).eq_ignore_ascii_case(id).then_some(key).ok_or(KeyError::Id)
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, material) = (hex::encode(self.id()), BASE64_STANDARD.encode(self.material()));
        write!(f, "{}+{id}+{material}", self.name)
    }
}
