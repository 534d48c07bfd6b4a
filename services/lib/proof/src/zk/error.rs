//! The errors of verification keys and proofs. Each message includes its cause, because a proof's
//! error reaches the event's sender as a single sentence.

use ark_bn254::Fr;
use selvage_event::Problem;

/// The reason why a file is not in snarkjs's format for Groth16 on BN254.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// The file is not text.
    #[error("{}", .0.message)]
    Text(Problem),
    /// The file is not a JSON object.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// A field is missing or invalid.
    #[error(transparent)]
    Field(#[from] serde_path_to_error::Error<serde_json::Error>),
    /// The file names another protocol or curve, which are given here.
    #[error("it is for {0:.20} on {1:.20}, not groth16 on bn128")]
    Scheme(String, String),
}

/// The reason why a verification key cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The file cannot be parsed.
    #[error(transparent)]
    Format(#[from] FormatError),
    /// Nobody has contributed to the key's trusted setup.
    #[error(
        "its gamma and delta are equal, so anybody can forge proofs; run `snarkjs zkey contribute` \
         before exporting it"
    )]
    Forgeable,
    /// The key's `IC` lacks the constant term that precedes the terms of the public inputs.
    #[error("its field IC is empty")]
    NoConstant,
    /// The key's number of public inputs does not match the configured fields plus the digest.
    #[error("it has {} public inputs, but the event's digest and the fields {:?} make {}", .0, .1, .1.len() + 1)]
    Inputs(usize, Vec<String>),
}

/// The reason why an event's proof is refused.
#[derive(Debug, thiserror::Error)]
pub enum ProofError {
    /// The event has no proof.
    #[error("details.zk_proof: this chain requires a Groth16 proof")]
    Missing,
    /// The proof cannot be parsed.
    #[error("details.zk_proof is not a snarkjs proof: {0}")]
    Format(FormatError),
    /// This field of the event's details cannot be a public input.
    #[error(
        "details.{0} is a public input of the proof: give it as a whole number, or a string of \
         digits, below the order of BN254"
    )]
    Input(String),
    /// The proof does not verify for the event, which has this digest.
    #[error("details.zk_proof does not hold for this event and its event_id, whose digest is {0}")]
    Invalid(Fr),
    /// The proof of an event with erasable values cannot be parsed, or does not verify.
    #[error("details.zk_proof is not a snarkjs proof that holds for this event and its event_id")]
    InvalidForErasable,
}
