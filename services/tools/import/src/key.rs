//! The private key with which a sender signs events.

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ED25519, PublicKeyData};
use selvage_event::{Invalid, json, jws};

/// A sender's private key.
pub struct SigningKey(KeyPair);

/// The algorithm of a [`SigningKey`].
#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    /// Ed25519.
    Ed25519,
    /// ECDSA on P-256, with SHA-256.
    P256,
}

/// The error for a file that holds no usable [`SigningKey`].
#[derive(Debug, thiserror::Error)]
#[error("it is not an unencrypted Ed25519 or P-256 private key in PEM")]
pub struct KeyError;

impl SigningKey {
    /// Generates a new key.
    pub fn generate(algorithm: Algorithm) -> Self {
        let pair = match algorithm {
            // rcgen would write PKCS #8 version 2, which OpenSSL 3.0 and Python cannot read.
            Algorithm::Ed25519 => {
                let key = aws_lc_rs::signature::Ed25519KeyPair::generate();
                let der = key.and_then(|key| key.to_pkcs8v1()).expect("the system has randomness");
                KeyPair::try_from(der.as_ref())
            }
            Algorithm::P256 => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256),
        };
        Self(pair.expect("the system has randomness"))
    }

    /// Reads a key file, as [`Self::to_pem`] or OpenSSL writes it.
    pub fn from_pem(file: &[u8]) -> Result<Self, KeyError> {
        let pair = json::decode(file).ok().and_then(|pem| KeyPair::from_pem(&pem).ok());
        let is_known =
            |pair: &KeyPair| [&PKCS_ED25519, &PKCS_ECDSA_P256_SHA256].contains(&pair.algorithm());
        pair.filter(is_known).map(Self).ok_or(KeyError)
    }

    /// Encodes the private key as PKCS #8 in PEM.
    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// Returns the public key, in the form used by an event's `sender` and by a chain's list of
    /// trusted signers.
    pub fn sender(&self) -> String {
        let public = match self.0.algorithm() == &PKCS_ED25519 {
            true => self.0.public_key_raw().to_vec(),
            false => self.0.subject_public_key_info(),
        };
        format!("0x{}", hex::encode(public))
    }

    /// Signs `request` with a JWS that is valid only on `chain`. The request's `event_id` protects
    /// it against replay.
    pub(crate) fn sign(&self, request: &str, chain: &str) -> Result<String, Invalid> {
        let key = jws::Key::from_pkcs8(self.0.serialized_der()).expect("it is Ed25519 or P-256");
        Ok(key.sign(request, chain)?)
    }
}

#[cfg(test)]
mod tests {
    use selvage_event::{Form, RawEvent};

    use super::*;

    #[test]
    fn a_saved_key_signs_what_a_server_accepts_on_that_chain_alone() {
        for algorithm in [Algorithm::Ed25519, Algorithm::P256] {
            let made = SigningKey::generate(algorithm);
            let saved = format!("\u{feff}{}", made.to_pem().replace('\n', "\r\n"));
            let key = SigningKey::from_pem(saved.as_bytes()).unwrap();
            let event =
                r#"{"event_id":"1","entity_id":"a","event_type":"e","details":{"kg":4e-17}}"#;
            let signed = key.sign(event, "orders").unwrap();
            let sent = RawEvent::parse(&signed).unwrap();
            let request = sent.request(Form::Signed, "orders").unwrap();
            assert_eq!(request.signer().unwrap().to_string(), made.sender());
            assert!(sent.request(Form::Signed, "other").is_err());
        }
        assert!(SigningKey::from_pem(b"0x8a88").is_err());
    }

    #[test]
    fn ed25519_keys_are_written_as_pkcs8_v1_and_also_read_as_v2() {
        // The first 15 bytes of every version 1 key, as in the example of RFC 8410.
        let written = SigningKey::generate(Algorithm::Ed25519).to_pem();
        assert!(written.lines().nth(1).unwrap().starts_with("MC4CAQAwBQYDK2VwBCIE"), "{written}");

        let v2 = KeyPair::generate_for(&PKCS_ED25519).unwrap();
        assert_eq!(v2.serialized_der()[2..5], [2, 1, 1]);
        let read = SigningKey::from_pem(v2.serialize_pem().as_bytes()).unwrap();
        assert_eq!(read.sender(), format!("0x{}", hex::encode(v2.public_key_raw())));
    }
}
