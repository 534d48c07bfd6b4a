//! The proof of an entry's outcome: its status, under a Merkle root that a Committer has signed.

use std::fmt;

use bytes::Bytes;
use selvage_ledger::{BlockNumber, Hash, Status, block, merkle, outcomes};
use selvage_proto::common::Block;
use selvage_signature::ecdsa::{Form, Key};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::fields::{holds, non_null};
use crate::{ConfigPath, Hex, ReceiptError, signed_block::SignedBlock, text::Base64};

/// What a receipt proves about its event's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A Committer has signed this status.
    Signed(Status),
    /// The receipt proves only that the event was ordered, for this reason.
    Unproved(Unproved),
}

/// The reason why a valid receipt does not prove an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unproved {
    /// The receipt has version 1.
    #[error("a receipt of version 1 has no outcome")]
    FirstVersion,
    /// The last config in the receipt names no outcome key.
    #[error("the chain's config names no outcome key")]
    NoOutcomeKey,
    /// The receipt has no outcome, although the chain has a key for them.
    #[error("no Committer has signed its outcome")]
    NotSigned,
    /// The outcome is signed with a key that this later config block has replaced. A signature has
    /// no date, so a thief of that key could have made it.
    #[error("its outcome is signed with a key that the chain replaced in block {0}")]
    RetiredKey(BlockNumber),
}

/// A status in JSON, with its proof.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OutcomeProof {
    /// The REST API's word for `code`.
    status: String,
    code: u8,
    path: Vec<Hex>,
    /// A bundle has the signature only in the first of a block's outcomes.
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    pub(crate) signature: Option<Base64>,
}

impl OutcomeProof {
    /// Builds the proof for entry `index` of `block`, or returns `None` if `statuses` do not fit.
    pub(super) fn new(
        block: &Block,
        index: u32,
        statuses: &[u8],
        signature: &[u8],
    ) -> Option<Self> {
        let leaves = outcomes::leaves(block::entries(block), statuses)?;
        let code = *statuses.get(index as usize)?;
        Some(Self {
            status: word(Status(code.into())).into(),
            code,
            path: merkle::path(&leaves, index as usize).into_iter().map(Hex).collect(),
            signature: Some(Base64(Bytes::copy_from_slice(signature))),
        })
    }

    pub(super) fn status(&self) -> Status {
        Status(self.code.into())
    }

    /// Computes the root that a Committer must have signed, if `entry` at `index` has this status.
    pub(super) fn root(
        &self,
        entry: &[u8],
        index: u32,
        block: &SignedBlock,
    ) -> Result<Hash, ReceiptError> {
        holds("outcome.code", self.status() != Status::UNSPECIFIED)?;
        holds("outcome.status", self.status == word(self.status()))?;
        let path = Vec::from_iter(self.path.iter().map(|hash| hash.0));
        let leaf = outcomes::leaf(entry, self.code);
        merkle::root_from_proof(&leaf, index as usize, block.entries as usize, &path)
            .ok_or(ReceiptError::Altered("outcome.path"))
    }

    /// Verifies that the outcome key of the last of `configs` has signed `root` for `block`.
    pub(super) fn check_signature(
        &self,
        configs: &ConfigPath,
        block: &SignedBlock,
        root: &Hash,
    ) -> Result<(), ReceiptError> {
        let key = configs.latest().channel().outcome_key().and_then(Key::from_spki);
        let statement = outcomes::statement(&configs.genesis().hash().0, &block.hash.0, root);
        let is_signed = key.zip(self.signature.as_ref()).is_some_and(|(key, Base64(signature))| {
            // Anybody can make a second valid signature by negating `s`, so only one form counts.
            key.with_low_s(signature).is_some_and(|canonical| canonical == *signature)
                && key.verify(&Sha256::digest(&statement), signature, Form::Exact)
        });
        is_signed.then_some(()).ok_or(ReceiptError::Outcome)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signed(status @ (Status::COMMITTED | Status::MVCC_CONFLICT)) => {
                f.write_str(word(status))
            }
            Self::Signed(status) => write!(f, "{}, with the status {status}", word(status)),
            Self::Unproved(why) => write!(f, "not proved, because {why}"),
        }
    }
}

fn word(status: Status) -> &'static str {
    match status {
        Status::COMMITTED => "committed",
        Status::MVCC_CONFLICT => "conflict",
        _ => "invalid",
    }
}
