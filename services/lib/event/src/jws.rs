//! Events signed byte for byte, with a detached JWS (RFC 7515, appendix F, and RFC 7797).
//!
//! The signed text is an event's JSON with `sender`, `chain_id` and `event_id`. It travels as a
//! request's body with the JWS in a header, or as a string beside the JWS:
//!
//! ```json
//! {"signed_text": "{\"entity_id\": …}", "signature": "eyJhbGciOiJFZERTQSJ9..5rV…"}
//! ```
//!
//! A stored event has the same two fields. So that object can be cut out of an export and sent
//! again, alone or in a bulk request, to a chain of the same name.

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

/// The HTTP header for a JWS over a request's body.
pub const HEADER: &str = "X-JWS-Signature";
/// The field that holds the signed text, in a request and in a stored event.
pub const SIGNED_TEXT: &str = "signed_text";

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

    /// The public key, as an event's `sender` and a chain's trusted signers have it.
    pub fn sender(&self) -> Signer {
        Signer(match &self.0 {
            Pair::Ed25519(pair) => pair.public_key().as_ref().into(),
            Pair::P256(pair) => {
                pair.public_key().as_der().expect("a valid key has a DER form").as_ref().into()
            }
        })
    }

    /// Signs `event`, a JSON object with an `event_id`, for `chain` alone. Returns the object to
    /// send in its place.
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

/// Checks that `jws` is the signature of `signer` over `text`. The key comes from the signed text
/// alone, so a key or an address in the JWS header is not used.
pub(crate) fn verify(jws: &str, text: &str, signer: &Signer) -> Result<(), String> {
    if jws.len() > JWS_BYTES_MAX {
        return Err(format!("A JWS should have at most {JWS_BYTES_MAX} characters"));
    }
    let not_detached = "Input should be a detached JWS: a header and a signature in base64url, \
                        with two dots between them";
    let (protected, signature) = jws.split_once("..").ok_or(not_detached)?;
    let decode = |part| BASE64.decode(part).map_err(|_| not_detached);
    let (header, signature) = (decode(protected)?, decode(signature)?);
    let header = String::from_utf8(header).map_err(|_| not_detached)?;
    let header = Json::parse(&header, DEPTH_MAX).map_err(|it| format!("The JWS header: {it}"))?;

    let input = match is_payload_encoded(&header)? {
        true => format!("{protected}.{}", BASE64.encode(text)),
        false => format!("{protected}.{text}"),
    };
    key(&header, signer)?.verify_sig(input.as_bytes(), &signature).map_err(|_| {
        "Invalid signature: it is not the sender's, over the exact text that was sent".into()
    })
}

/// Reads `b64`, the only extension that is known here.
fn is_payload_encoded(header: &Json) -> Result<bool, &'static str> {
    let lists_b64 = |crit: &Json| *crit == Json::Array(vec!["b64".into()]);
    match (header.get("b64"), header.get("crit")) {
        (None | Some(Json::Bool(true)), None) => Ok(true),
        (Some(Json::Bool(encoded)), Some(crit)) if lists_b64(crit) => Ok(*encoded),
        _ => Err(r#"The JWS header may have "crit" only as ["b64"], and "b64": false needs it"#),
    }
}

fn key(header: &Json, signer: &Signer) -> Result<ParsedPublicKey, String> {
    let name = header.get("alg").and_then(Json::as_str).unwrap_or_default();
    let algorithm: &'static dyn VerificationAlgorithm = match name {
        "EdDSA" | "Ed25519" => &algorithms::ED25519,
        "ES256" => &algorithms::ECDSA_P256_SHA256_FIXED,
        "ES256K" => &algorithms::ECDSA_P256K1_SHA256_FIXED,
        "ES384" => &algorithms::ECDSA_P384_SHA384_FIXED,
        "ES512" => &algorithms::ECDSA_P521_SHA512_FIXED,
        _ => return Err("The JWS's alg should be EdDSA, ES256, ES256K, ES384 or ES512".into()),
    };
    ParsedPublicKey::new(algorithm, signer.as_bytes())
        .map_err(|_| format!("The JWS's alg is {name}, and the sender is not a key for that"))
}
