//! Signs and verifies the exact bytes of an event, with a detached JWS (RFC 7515, appendix F, and
//! RFC 7797).
//!
//! The signed text is an event's JSON, including `sender`, `chain_id` and `event_id`. A client sends
//! it either as the request's body with the JWS in a header, or as a string next to the JWS:
//!
//! ```json
//! {"signed_text": "{\"entity_id\": …}", "signature": "eyJhbGciOiJFZERTQSJ9..5rV…"}
//! ```
//!
//! A stored event has the same two fields. So they can be extracted from an export and sent again,
//! alone or in a bulk request, to a chain of the same name.

use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    signature::{
        self as algorithms, EcdsaKeyPair, Ed25519KeyPair, KeyPair, ParsedPublicKey,
        VerificationAlgorithm,
    },
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};

use crate::{
    Problem, Signer,
    json::{Json, Member, Style},
    limits::{DEPTH_MAX, JWS_BYTES_MAX},
};

/// The HTTP header that carries a JWS over the request's body.
pub const HEADER: &str = "X-JWS-Signature";
/// The field that holds the signed text, in a request and in a stored event.
pub const SIGNED_TEXT: &str = "signed_text";

/// The reason why a JWS is refused. Each message is shown to the event's sender.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("A JWS should have at most {JWS_BYTES_MAX} characters")]
    TooLong,
    #[error(
        "Input should be a detached JWS: a header and a signature in base64url, with two dots \
         between them"
    )]
    NotDetached,
    #[error("The JWS header is invalid: {0}")]
    Header(Problem),
    #[error(r#"The JWS header may have "crit" only as ["b64"], and "b64": false needs it"#)]
    Extension,
    #[error("The JWS's alg should be EdDSA, ES256, ES256K, ES384 or ES512")]
    Algorithm,
    #[error("The JWS's alg is {0}, and the sender is not a key for that algorithm")]
    KeyType(String),
    #[error("Invalid signature: the sender did not sign the exact text that was sent")]
    Signature,
}

/// A sender's private key.
#[derive(Debug)]
pub struct Key(Pair);

#[derive(Debug)]
enum Pair {
    Ed25519(Ed25519KeyPair),
    P256(EcdsaKeyPair),
}

impl Key {
    /// Reads an Ed25519 or P-256 key from PKCS #8 in DER.
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let p256 = |_| EcdsaKeyPair::from_pkcs8(&algorithms::ECDSA_P256_SHA256_FIXED_SIGNING, der);
        let ed25519 = Ed25519KeyPair::from_pkcs8(der).map(Pair::Ed25519);
        ed25519.or_else(|error| p256(error).map(Pair::P256)).ok().map(Self)
    }

    /// Returns the public key, in the form used in an event's `sender` and in a chain's trusted
    /// signers.
    pub fn sender(&self) -> Signer {
        Signer(match &self.0 {
            Pair::Ed25519(pair) => pair.public_key().as_ref().into(),
            Pair::P256(pair) => {
                pair.public_key().as_der().expect("a valid key has a DER form").as_ref().into()
            }
        })
    }

    /// Signs `event`, a JSON object with an `event_id`, so that only `chain` accepts it. Returns
    /// the JSON to send instead of the event.
    pub fn sign(&self, event: &str, chain: &str) -> Result<String, Problem> {
        let Json::Object(mut members) = Json::parse(event, DEPTH_MAX + 1)? else {
            return Err(Problem::new("dict_type", "An event should be a JSON object"));
        };
        let sender = self.sender().to_string();
        members.extend([("chain_id".into(), chain.into()), ("sender".into(), (*sender).into())]);
        let text = object(members);

        let algorithm = if matches!(self.0, Pair::Ed25519(_)) { "EdDSA" } else { "ES256" };
        let header = BASE64.encode(format!(r#"{{"alg":"{algorithm}"}}"#));
        let input = format!("{header}.{}", BASE64.encode(&text));
        let signature = match &self.0 {
            Pair::Ed25519(pair) => pair.sign(input.as_bytes()),
            Pair::P256(pair) => {
                pair.sign(&SystemRandom::new(), input.as_bytes()).expect("a valid key signs")
            }
        };
        let jws = format!("{header}..{}", BASE64.encode(signature));
        Ok(object(vec![(SIGNED_TEXT.into(), (*text).into()), ("signature".into(), (*jws).into())]))
    }
}

fn object(members: Vec<Member>) -> String {
    String::from_utf8(Json::Object(members).to_vec(Style::AsSent)).expect("JSON is text")
}

/// Checks that `jws` is a signature by `signer` over `text`. The key comes only from the signed
/// text, so any key or key URL in the JWS header is ignored.
pub(crate) fn verify(jws: &str, text: &str, signer: &Signer) -> Result<(), Error> {
    if jws.len() > JWS_BYTES_MAX {
        return Err(Error::TooLong);
    }
    let (protected, signature) = jws.split_once("..").ok_or(Error::NotDetached)?;
    let decode = |part| BASE64.decode(part).or(Err(Error::NotDetached));
    let (header, signature) = (decode(protected)?, decode(signature)?);
    let header = String::from_utf8(header).or(Err(Error::NotDetached))?;
    let header = Json::parse(&header, DEPTH_MAX).map_err(Error::Header)?;

    let input = match is_payload_encoded(&header)? {
        true => format!("{protected}.{}", BASE64.encode(text)),
        false => format!("{protected}.{text}"),
    };
    key(&header, signer)?.verify_sig(input.as_bytes(), &signature).or(Err(Error::Signature))
}

/// Returns whether the payload is signed in base64url. That is set by `b64`, the only supported JWS
/// extension.
fn is_payload_encoded(header: &Json) -> Result<bool, Error> {
    let lists_b64 = |crit: &Json| *crit == Json::Array(vec!["b64".into()]);
    match (header.get("b64"), header.get("crit")) {
        (None | Some(Json::Bool(true)), None) => Ok(true),
        (Some(Json::Bool(encoded)), Some(crit)) if lists_b64(crit) => Ok(*encoded),
        _ => Err(Error::Extension),
    }
}

/// Parses the signer's key for the algorithm that the JWS `header` names.
fn key(header: &Json, signer: &Signer) -> Result<ParsedPublicKey, Error> {
    let name = header.get("alg").and_then(Json::as_str).ok_or(Error::Algorithm)?;
    let algorithm: &'static dyn VerificationAlgorithm = match name {
        "EdDSA" | "Ed25519" => &algorithms::ED25519,
        "ES256" => &algorithms::ECDSA_P256_SHA256_FIXED,
        "ES256K" => &algorithms::ECDSA_P256K1_SHA256_FIXED,
        "ES384" => &algorithms::ECDSA_P384_SHA384_FIXED,
        "ES512" => &algorithms::ECDSA_P521_SHA512_FIXED,
        _ => return Err(Error::Algorithm),
    };
    ParsedPublicKey::new(algorithm, signer.as_bytes()).map_err(|_| Error::KeyType(name.into()))
}
