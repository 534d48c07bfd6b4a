//! Compiles and evaluates signature policies, which are rules over MSP signers.

use std::sync::Arc;

use bytes::Bytes;
use selvage_proto::{
    common::{SignaturePolicy, SignaturePolicyEnvelope, signature_policy::Type},
    decode,
};

use crate::msp::{Identity, Msps, Principal};

/// Why a signature policy cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    /// The rule is not valid protobuf.
    #[error("the rule does not decode")]
    Decode(#[from] prost::DecodeError),
    /// The rule's version is not 0.
    #[error("the rule has version {0}; only 0 is known")]
    Version(i32),
    /// The rule, or a part of it, is not set.
    #[error("the rule, or a part of it, is empty")]
    Empty,
    /// The rule refers to a principal that it does not list.
    #[error("the rule asks for principal {0}, which it does not list")]
    NoPrincipal(i32),
    /// A policy in the config is neither a signature policy nor an implicit meta policy.
    #[error("the policy type {0} is not supported")]
    Type(i32),
}

#[derive(Debug)]
pub(crate) enum Rule {
    /// Requires one matching signer, who then cannot count towards another part of the rule.
    SignedBy(Arc<Principal>),
    /// Requires at least this many of the parts. Each signer counts towards only one part.
    OutOf(i32, Vec<Rule>),
    /// Requires this many of the child groups' policies. Each is evaluated against all signers.
    Groups(usize, Vec<Arc<Rule>>),
}

impl Rule {
    /// Parses a `SignaturePolicyEnvelope`.
    pub(crate) fn parse(bytes: Bytes) -> Result<Self, RuleError> {
        let SignaturePolicyEnvelope { version, rule, identities } = decode(bytes)?;
        if version != 0 {
            return Err(RuleError::Version(version));
        }
        let principals: Vec<_> = identities.iter().map(Principal::new).map(Arc::new).collect();
        Self::compile(&rule.unwrap_or_default(), &principals)
    }

    fn compile(rule: &SignaturePolicy, principals: &[Arc<Principal>]) -> Result<Self, RuleError> {
        match rule.r#type.as_ref().ok_or(RuleError::Empty)? {
            &Type::SignedBy(index) => (usize::try_from(index).ok())
                .and_then(|index| principals.get(index).cloned().map(Self::SignedBy))
                .ok_or(RuleError::NoPrincipal(index)),
            Type::NOutOf(gate) => {
                let parts = gate.rules.iter().map(|part| Self::compile(part, principals));
                Ok(Self::OutOf(gate.n, parts.collect::<Result<_, _>>()?))
            }
        }
    }

    /// Returns whether `signers` satisfy the rule. Evaluation is greedy and never backtracks, so
    /// their order can matter.
    pub(crate) fn is_met_by(&self, signers: &[&Identity], msps: &Msps) -> bool {
        let taken = vec![false; signers.len()];
        Evaluation { signers, msps, taken, trail: Vec::new() }.meets(self)
    }
}

struct Evaluation<'a> {
    signers: &'a [&'a Identity],
    msps: &'a Msps,
    taken: Vec<bool>,
    /// The indexes of the signers taken so far, in order, so that a failed part can release those
    /// it took.
    trail: Vec<usize>,
}

impl Evaluation<'_> {
    fn meets(&mut self, rule: &Rule) -> bool {
        match rule {
            Rule::SignedBy(principal) => {
                let fits =
                    |i: &usize| !self.taken[*i] && principal.admits(self.signers[*i], self.msps);
                let Some(signer) = (0..self.signers.len()).find(fits) else { return false };
                self.taken[signer] = true;
                self.trail.push(signer);
                true
            }
            Rule::OutOf(needed, parts) => {
                let before = self.trail.len();
                // Every part is evaluated, and keeps its signers, even after enough parts have
                // passed.
                let passed = parts.iter().filter(|part| self.meets(part)).count();
                let met = passed as i64 >= i64::from(*needed);
                if !met {
                    self.trail.drain(before..).for_each(|signer| self.taken[signer] = false);
                }
                met
            }
            Rule::Groups(needed, parts) => {
                let passed = parts.iter().filter(|p| p.is_met_by(self.signers, self.msps)).count();
                // Fabric decrements a counter for each pass and succeeds if it is exactly zero. If
                // the counter starts at zero, any pass therefore makes the rule fail.
                if *needed == 0 { passed == 0 } else { passed >= *needed }
            }
        }
    }
}
