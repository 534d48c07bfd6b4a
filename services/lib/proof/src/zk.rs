//! Verifies the zero-knowledge proof that an event carries in `details.zk_proof`.
//!
//! The sender does not supply the proof's public inputs. They are taken from the event, and the
//! last of them is a digest of the whole event. So a proof is valid for only one event.

mod error;
mod groth16;

use ark_bn254::Fr;
use ark_ff::PrimeField;
use selvage_event::{
    erasable::{self, PROOF},
    json::{Json, Style},
};
use sha2::{Digest, Sha256};

pub use self::error::{FormatError, KeyError, ProofError};
use self::groth16::{Key, Proof};

/// The fields that the digest covers if the event has them. They are all the fields that a sender
/// chooses, except those of a signature, and `erasable`, which the chain rewrites.
const BOUND: [&str; 12] = [
    "event_id",
    "entity_id",
    "event_type",
    "details",
    "occurred_at",
    "expected_version",
    "corrects",
    "void",
    "inputs",
    "details_cid",
    "details_nonce",
    "details_metadata",
];
/// How many bytes of a SHA-256 hash always fit in the curve's scalar field.
const DIGEST_BYTES: usize = 31;

/// The circuit for which a chain's events must carry a proof.
#[derive(Debug)]
pub struct Circuit {
    key: Key,
    fields: Vec<String>,
}

impl Circuit {
    /// Creates a circuit from the content of its `verification_key.json`. The public inputs are the
    /// named `fields` of an event's details, followed by the event's digest.
    pub fn new(key: &[u8], fields: &[String]) -> Result<Self, KeyError> {
        let key = Key::parse(key)?;
        if key.inputs() != fields.len() + 1 {
            return Err(KeyError::Inputs(key.inputs(), fields.into()));
        }
        Ok(Self { key, fields: fields.into() })
    }

    /// Verifies the proof in an `event` of `chain`. The error's message is meant for the event's
    /// sender.
    pub fn check(&self, chain: &str, event: &Json) -> Result<(), ProofError> {
        // A rejection is kept for ever, and the event's digest would confirm a guess at its values.
        self.verify(chain, event).map_err(|error| match error {
            ProofError::Format(_) | ProofError::Invalid(_)
                if event.get(erasable::FIELD).is_some() =>
            {
                ProofError::InvalidForErasable
            }
            other => other,
        })
    }

    fn verify(&self, chain: &str, event: &Json) -> Result<(), ProofError> {
        let proof = proof_in(event).ok_or(ProofError::Missing)?;
        let proof = Proof::parse(&proof.to_vec(Style::AsSent)).map_err(ProofError::Format)?;
        let inputs = inputs(chain, event, &self.fields)?;
        if self.key.verify(&proof, &inputs) {
            return Ok(());
        }
        Err(ProofError::Invalid(digest(chain, event)))
    }
}

/// Returns whether an event carries a proof, whether or not it is valid.
pub fn is_offered(event: &Json) -> bool {
    proof_in(event).is_some()
}

/// Computes the digest of an `event` of `chain`, which is the proof's last public input. It is
/// displayed as a decimal number.
pub fn digest(chain: &str, event: &Json) -> Fr {
    let bound = |name: &'static str| {
        let mut value = event.get(name)?.clone();
        if let ("details", Json::Object(members)) = (name, &mut value) {
            members.retain(|(key, _)| key != PROOF);
        }
        Some((name.into(), value))
    };
    let members = BOUND.into_iter().filter_map(bound).chain([("chain_id".into(), chain.into())]);
    let hash = Sha256::digest(Json::Object(members.collect()).to_vec(Style::Canonical));
    Fr::from_be_bytes_mod_order(&hash[..DIGEST_BYTES])
}

/// Returns the proof's public inputs: the named `fields` of the event's details, and then its
/// digest.
fn inputs(chain: &str, event: &Json, fields: &[String]) -> Result<Vec<Fr>, ProofError> {
    let input = |field: &String| {
        let number = match detail(event, field) {
            Some(Json::Integer(text)) => groth16::element(text),
            other => other.and_then(Json::as_str).and_then(groth16::element),
        };
        number.ok_or_else(|| ProofError::Input(field.clone()))
    };
    fields.iter().map(input).chain([Ok(digest(chain, event))]).collect()
}

fn proof_in<'a>(event: &'a Json) -> Option<&'a Json<'a>> {
    detail(event, PROOF).filter(|proof| **proof != Json::Null)
}

fn detail<'a>(event: &'a Json, field: &str) -> Option<&'a Json<'a>> {
    event.get("details")?.get(field)
}
