//! Decides whether the signer of a request to an orderer is one of the channel's readers or writers.

use std::time::Duration;

use selvage_proto::{
    common::{Envelope, Payload, SignatureHeader},
    decode,
    msppb::Identity,
};
use selvage_signature::Checker;
use sha2::{Digest, Sha256};

use super::ChannelConfig;
use crate::msp::{Message, Signatures};

/// What a request asks an orderer to allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Fetching blocks, which the policy `/Channel/Readers` governs.
    Read,
    /// Submitting transactions, which the policy `/Channel/Writers` governs.
    Write,
}

impl Right {
    pub(super) fn policy(self) -> &'static str {
        match self {
            Self::Read => "Readers",
            Self::Write => "Writers",
        }
    }
}

/// Why a config does not allow a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Forbidden {
    /// The request has no signature, or names no signer.
    #[error("the request is not signed; sign it as a member of one of the channel's organisations")]
    Unsigned,
    /// The signature is wrong, or its signer does not satisfy the policy.
    #[error("the request's signature does not satisfy the channel's policy {}", .0.policy())]
    Policy(Right),
    /// The signer's certificate is no longer valid.
    #[error("the certificate that signs the request has expired")]
    Expired,
}

impl ChannelConfig {
    /// Checks that the signer of `request` has `right` at the time `now`, which is counted from
    /// 1970. Returns the time at which the signer's certificate expires.
    pub fn authorize(
        &self,
        right: Right,
        request: &Envelope,
        now: Duration,
    ) -> Result<Duration, Forbidden> {
        let signer = signer(request).ok_or(Forbidden::Unsigned)?;
        let Envelope { payload, signature } = request;
        let message = Message::new(Sha256::digest(payload).into(), || payload.to_vec());
        let mut signatures = Signatures::default();
        signatures.add(&self.msps, &signer, &message, signature);
        let signers = signatures.verify(&Checker::default()).distinct(0..signatures.len());
        let rule = match right {
            Right::Read => &self.readers,
            Right::Write => &self.writers,
        };
        let is_met = rule.as_ref().is_some_and(|rule| rule.is_met_by(&signers, &self.msps));
        let signer = signers.first().filter(|_| is_met).ok_or(Forbidden::Policy(right))?;
        let expiry = Duration::from_secs(u64::try_from(signer.not_after + 1).unwrap_or(0));
        if now < expiry { Ok(expiry) } else { Err(Forbidden::Expired) }
    }
}

/// Returns the identity that claims to have signed `request`.
fn signer(request: &Envelope) -> Option<Identity> {
    let header = decode::<Payload>(request.payload.clone()).ok()?.header?;
    let SignatureHeader { creator, .. } = decode(header.signature_header).ok()?;
    if creator.is_empty() || request.signature.is_empty() { None } else { decode(creator).ok() }
}
