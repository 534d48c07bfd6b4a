//! Events that carry a zero-knowledge proof.
//!
//! The proof is in `details.zk_proof`. The sender does not state its public inputs: they are taken
//! from the event, and the last is a digest of all of it. So a proof holds for one event only.

mod error;
mod groth16;

use ark_bn254::Fr;
use ark_ff::PrimeField;
use selvage_event::json::{Json, Style};
use sha2::{Digest, Sha256};

pub use self::error::{FormatError, KeyError, ProofError};
use self::groth16::{Key, Proof};

/// The field of `details` that holds the proof.
const PROOF: &str = "zk_proof";
/// The fields that a digest covers where an event has them: all that a sender chooses, but for
/// those of a signature.
const BOUND: [&str; 9] = [
    "event_id",
    "entity_id",
    "event_type",
    "details",
    "occurred_at",
    "expected_version",
    "details_cid",
    "details_nonce",
    "details_metadata",
];
/// How much of SHA-256 always fits in the scalar field.
const DIGEST_BYTES: usize = 31;

/// What events must prove.
#[derive(Debug)]
pub struct Circuit {
    key: Key,
    fields: Vec<String>,
}

impl Circuit {
    /// The circuit with this `verification_key.json`. Its public inputs are these `fields` of an
    /// event's details, and then the event's digest.
    pub fn new(key: &[u8], fields: &[String]) -> Result<Self, KeyError> {
        let key = Key::parse(key)?;
        if key.inputs() != fields.len() + 1 {
            return Err(KeyError::Inputs(key.inputs(), fields.into()));
        }
        Ok(Self { key, fields: fields.into() })
    }

    /// Checks the proof in an `event` of `chain`. An error is a message for the event's sender.
    pub fn check(&self, chain: &str, event: &Json) -> Result<(), ProofError> {
        let proof = proof_in(event).ok_or(ProofError::Missing)?;
        let proof = Proof::parse(&proof.to_vec(Style::AsSent)).map_err(ProofError::Format)?;
        let inputs = inputs(chain, event, &self.fields)?;
        if self.key.verify(&proof, &inputs) {
            return Ok(());
        }
        Err(ProofError::Invalid(digest(chain, event)))
    }
}

/// Whether an event carries a proof, good or bad.
pub fn is_offered(event: &Json) -> bool {
    proof_in(event).is_some()
}

/// The last public input of the proof for an `event` of `chain`. It shows as a decimal number.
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
