//! A namespace's endorsement policy, in the form in which users give and read it.

use std::{fmt, path::Path};

use anyhow::Context;
use bytes::Bytes;
use selvage_encoding::pem;
use selvage_proto::applicationpb::{NamespacePolicy, ThresholdRule, namespace_policy};
use sha2::{Digest, Sha256};

use crate::{keys::KeyFile, rule::Rule};

/// Who must endorse a namespace's transactions.
#[derive(Clone, Debug, PartialEq)]
pub enum Policy {
    /// The holder of one key.
    Key(ThresholdRule),
    /// Members of the channel's organisations.
    Members(Rule),
}

impl Policy {
    /// Makes a policy that requires the key in a PEM file. Only the public key is used.
    pub fn from_key_file(path: &Path) -> anyhow::Result<Self> {
        let policy = KeyFile::read(path)?.policy();
        selvage_policy::NamespacePolicy::parse(policy.clone())
            .with_context(|| format!("cannot use {}", path.display()))?;
        Self::decode(policy)
    }

    pub(crate) fn decode(bytes: Bytes) -> anyhow::Result<Self> {
        let NamespacePolicy { rule } = selvage_proto::decode(bytes)?;
        let policy = rule.and_then(|rule| match rule {
            namespace_policy::Rule::ThresholdRule(key) => Some(Self::Key(key)),
            namespace_policy::Rule::MspRule(rule) => Rule::decode(rule).map(Self::Members),
        });
        policy.context("the policy has no rule")
    }

    pub(crate) fn encode(&self) -> Bytes {
        let rule = match self {
            Self::Key(key) => namespace_policy::Rule::ThresholdRule(key.clone()),
            Self::Members(rule) => namespace_policy::Rule::MspRule(rule.encode()),
        };
        selvage_identity::rule::encode(rule)
    }

    /// Returns the name of the policy's scheme: `MSP`, `ECDSA`, `EDDSA`, `BLS` or `NONE`.
    pub fn scheme(&self) -> String {
        match self {
            Self::Key(key) if key.scheme.is_empty() => "NONE".into(),
            Self::Key(key) => key.scheme.to_uppercase(),
            Self::Members(_) => "MSP".into(),
        }
    }
}

/// Shows the MSP rule, or the SHA-256 hash of the key. An ECDSA key is hashed in DER, and any other
/// key as raw bytes.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Members(rule) => rule.fmt(f),
            Self::Key(_) if self.scheme() == "NONE" => f.write_str("anyone"),
            Self::Key(ThresholdRule { public_key, .. }) => {
                let key = pem::first(public_key).map_or(public_key.to_vec(), |(_, der)| der);
                write!(f, "sha256:{}", hex::encode(Sha256::digest(key)))
            }
        }
    }
}
