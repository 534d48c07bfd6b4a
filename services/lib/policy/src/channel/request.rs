//! Decides whether the signer of a request to an orderer is one of the channel's readers or writers.

use std::time::Duration;

use selvage_proto::{
    common::{ChannelHeader, Envelope, Payload, SignatureHeader},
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
    /// A member organisation has used an id that another party may need.
    #[error(
        "the id of a member organisation's transaction must start with its MSP id and a colon, or \
         be the SHA-256 of the nonce and the creator in hex, as in Fabric"
    )]
    ForeignId,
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
        let (claimed, header) = signer(request).ok_or(Forbidden::Unsigned)?;
        let Envelope { payload, signature } = request;
        let message = Message::new(Sha256::digest(payload).into(), || payload.to_vec());
        let mut signatures = Signatures::default();
        signatures.add(&self.msps, &claimed, &message, signature);
        let signers = signatures.verify(&Checker::default()).distinct(0..signatures.len());
        let rule = match right {
            Right::Read => &self.readers,
            Right::Write => &self.writers,
        };
        let is_met = rule.as_ref().is_some_and(|rule| rule.is_met_by(&signers, &self.msps));
        let signer = signers.first().filter(|_| is_met).ok_or(Forbidden::Policy(right))?;
        let expiry = Duration::from_secs(u64::try_from(signer.not_after + 1).unwrap_or(0));
        if now >= expiry {
            return Err(Forbidden::Expired);
        }
        match self.id_prefix(&claimed.msp_id).filter(|_| right == Right::Write) {
            Some(prefix) if !header.has_own_id(&prefix) => Err(Forbidden::ForeignId),
            _ => Ok(expiry),
        }
    }

    /// Returns the prefix of the ids that an organisation may choose for its transactions, or `None`
    /// if it may choose any. Transactions and events share one set of ids, so a member must not be
    /// able to take an id that another party will need.
    pub fn id_prefix(&self, msp_id: &str) -> Option<String> {
        self.members().iter().any(|member| member.name == msp_id).then(|| format!("{msp_id}:"))
    }
}

/// The two headers of a signed request.
struct Headers {
    channel: ChannelHeader,
    signature: SignatureHeader,
}

impl Headers {
    fn has_own_id(&self, prefix: &str) -> bool {
        let SignatureHeader { creator, nonce } = &self.signature;
        let derived =
            || hex::encode(Sha256::new().chain_update(nonce).chain_update(creator).finalize());
        self.channel.tx_id.starts_with(prefix) || self.channel.tx_id == derived()
    }
}

/// Returns the identity that claims to have signed `request`, and the request's headers.
fn signer(request: &Envelope) -> Option<(Identity, Headers)> {
    let header = decode::<Payload>(request.payload.clone()).ok()?.header?;
    let signature: SignatureHeader = decode(header.signature_header).ok()?;
    if signature.creator.is_empty() || request.signature.is_empty() {
        return None;
    }
    let identity = decode(signature.creator.clone()).ok()?;
    Some((identity, Headers { channel: decode(header.channel_header).ok()?, signature }))
}
