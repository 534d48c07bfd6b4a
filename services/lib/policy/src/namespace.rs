//! Parses a namespace's endorsement policy, as `_meta` stores it.

use std::sync::Arc;

use bytes::Bytes;
use selvage_encoding::pem;
use selvage_proto::{
    applicationpb::{self, ThresholdRule, namespace_policy},
    decode,
};
use selvage_signature::{bls, ecdsa, ed25519};

use crate::rule::{Rule, RuleError};

/// Why bytes are not a valid [`NamespacePolicy`].
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// The bytes are not valid protobuf.
    #[error("the policy does not decode")]
    Decode(#[from] prost::DecodeError),
    /// The policy has no rule.
    #[error("the policy has neither a threshold rule nor an MSP rule")]
    NoRule,
    /// The threshold rule's scheme is unknown.
    #[error("the scheme {0:?} is not ECDSA, EDDSA, BLS or NONE")]
    Scheme(String),
    /// The ECDSA key cannot be read.
    #[error("the key is not a PEM PUBLIC KEY on P-224, P-256, P-384 or P-521")]
    EcdsaKey,
    /// The BLS key cannot be read.
    #[error("the key is not a point in BN254's G2")]
    BlsKey,
    /// The MSP rule cannot be used.
    #[error(transparent)]
    Rule(#[from] RuleError),
}

/// Specifies who must endorse a namespace's transactions. Whether a policy is valid does not depend
/// on the channel config.
#[derive(Debug)]
pub struct NamespacePolicy(pub(crate) Kind);

/// What a policy requires of a transaction's endorsements. If it names a key, the first endorsement
/// must be a signature by that key.
#[derive(Debug)]
pub(crate) enum Kind {
    Anyone,
    Nobody,
    Ecdsa(ecdsa::Key),
    Eddsa(ed25519::Key),
    Bls(bls::Key),
    /// The endorsers must satisfy this MSP rule.
    Msp(Arc<Rule>),
}

impl NamespacePolicy {
    /// Parses a value stored in `_meta`.
    pub fn parse(value: Bytes) -> Result<Self, PolicyError> {
        let applicationpb::NamespacePolicy { rule } = decode(value)?;
        Ok(Self(match rule.ok_or(PolicyError::NoRule)? {
            namespace_policy::Rule::ThresholdRule(rule) => threshold(rule)?,
            namespace_policy::Rule::MspRule(rule) => Kind::Msp(Rule::parse(rule)?.into()),
        }))
    }
}

fn threshold(ThresholdRule { scheme, public_key }: ThresholdRule) -> Result<Kind, PolicyError> {
    match &*scheme.to_uppercase() {
        "" | "NONE" => Ok(Kind::Anyone),
        "ECDSA" => pem::first(&public_key)
            .filter(|(label, _)| *label == b"PUBLIC KEY")
            .and_then(|(_, spki)| ecdsa::Key::from_spki(&spki).map(Kind::Ecdsa))
            .ok_or(PolicyError::EcdsaKey),
        // Fabric-X accepts any bytes as an EDDSA key, so an invalid key cannot be an error here.
        "EDDSA" => Ok(ed25519::Key::from_bytes(&public_key).map_or(Kind::Nobody, Kind::Eddsa)),
        "BLS" => bls::Key::from_bytes(&public_key).map(Kind::Bls).ok_or(PolicyError::BlsKey),
        _ => Err(PolicyError::Scheme(scheme.chars().take(32).collect())),
    }
}
