//! Receipts. A receipt links one event to signatures that block 0 authorises.
//!
//! ```text
//!                            ┌─ checkpoint.path ─► checkpoint ─► its signatures ─┐
//! event ─► entry ─ path ─► block ─► the orderer's signature ─────────────────────┼─► configs ─► block 0
//!            └─ outcome.path ─► the Committer's signature ───────────────────────┘
//! ```
//!
//! A receipt contains nothing that these links do not prove. Every field is either signed, or is
//! recomputed from signed data and compared. Unknown fields are refused. A further kind of proof
//! gets a field of its own and a [`Claim`], and leaves the others as they are.

pub(crate) mod disclosed;
mod equality;
pub(crate) mod fields;
pub(crate) mod outcome;
mod proved;
mod sender;
pub(crate) mod steps;

use prost::Message;
use selvage_event::{Content, json};
use selvage_ledger::{block, envelope::scan, merkle};
use selvage_proto::{applicationpb::Tx, common::Block};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::{
    disclosed::Disclosures,
    fields::{Label, holds, malformed, non_null, read},
    outcome::OutcomeProof,
    steps::{ProvedBlock, Verifier},
};
pub use self::{
    outcome::{Outcome, Unproved},
    proved::{Proved, Require, Shortfall},
    sender::Sender,
    steps::Trust,
};
use crate::{
    ConfigBlocks, ConfigPath, Genesis, Hex, Inclusion, ReceiptError,
    receipt_error::{FIRST_VERSION, VERSION},
    signed_block::SignedBlock,
    text::Base64,
};

const FORMAT: &str = "selvage-receipt";

/// A proof that an event is in a chain, and of what became of it. Trust none of its content until
/// [`Receipt::verify`] has succeeded. Version 1 has none of the optional fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    format: String,
    version: u64,
    /// Lists the proofs that the receipt has, so that losing one of them does not go unnoticed.
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    proves: Option<Vec<Claim>>,
    pub(crate) channel_id: String,
    pub(crate) genesis_hash: Hex,
    /// A readable copy of the event that `entry` holds, with the values that are disclosed.
    event: Box<RawValue>,
    /// The disclosures of the event's erasable values. One that has been erased has none.
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    pub(crate) disclosures: Option<Vec<String>>,
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    pub(crate) outcome: Option<OutcomeProof>,
    pub(crate) block: SignedBlock,
    pub(crate) index: u32,
    /// The event's index in its atomic group, if it is in one.
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    group_index: Option<usize>,
    pub(crate) entry: Base64,
    pub(crate) path: Vec<Hex>,
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    pub(crate) checkpoint: Option<Inclusion>,
    /// The number of the last block in `configs`, or 0 if there is none.
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    last_config: Option<u64>,
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    pub(crate) configs: Option<ConfigBlocks>,
}

/// One of the things that a receipt can prove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Claim {
    Ordering,
    Outcome,
    Checkpoint,
}

impl Receipt {
    /// The size limit of a receipt's file. It is several times that of the largest entry, to allow
    /// for indentation.
    pub const BYTES_MAX: usize = 64 << 20;

    /// Builds a receipt that proves the ordering of the event `id`, in entry `index` of `block`.
    /// Returns `None` unless that entry holds such an event in `namespace`.
    pub fn issue(
        configs: &ConfigPath,
        namespace: &str,
        block: &Block,
        index: u32,
        id: &str,
    ) -> Option<Self> {
        let entries = block::entries(block);
        let entry = entries.get(index as usize)?;
        let content = Content::read(entry, namespace);
        let event = content.events().iter().find(|event| event.id == id)?;
        Some(Self {
            format: FORMAT.into(),
            version: VERSION,
            proves: Some(vec![Claim::Ordering]),
            channel_id: configs.genesis().channel_id().into(),
            genesis_hash: configs.genesis().hash(),
            event: serde_json::from_slice(&event.json).ok()?,
            disclosures: None,
            outcome: None,
            block: SignedBlock::of(block)?,
            index,
            group_index: content.members().iter().position(|event| event.id == id),
            entry: Base64(entry.clone()),
            path: merkle::path(entries, index as usize).into_iter().map(Hex).collect(),
            checkpoint: None,
            last_config: Some(configs.latest().number().0),
            configs: Some(configs.blocks()),
        })
    }

    /// Adds the event's outcome, from a Committer's `signature` on the `statuses` of the receipt's
    /// `block`. Returns `None` unless the last of the receipt's `configs` names the signer.
    pub fn with_outcome(
        mut self,
        configs: &ConfigPath,
        block: &Block,
        statuses: &[u8],
        signature: &[u8],
    ) -> Option<Self> {
        let proof = OutcomeProof::new(block, self.index, statuses, signature)?;
        let root = proof.root(&self.entry.0, self.index, &self.block).ok()?;
        proof.check_signature(configs, &self.block, &root).ok()?;
        self.outcome = Some(proof);
        Some(Self { proves: Some(self.claims()), ..self })
    }

    /// Adds those of `disclosures` that belong to the event, which was written to `namespace`.
    #[must_use]
    pub fn with_disclosures(self, namespace: &str, disclosures: &[String]) -> Self {
        let content = Content::read(&self.entry.0, namespace);
        let Some(stored) = content.events().get(self.group_index.unwrap_or(0)) else { return self };
        let disclosed = Disclosures::new(disclosures).apply(stored);
        match serde_json::from_slice(&disclosed.event.json) {
            Ok(event) if !disclosed.used.is_empty() => {
                Self { event, disclosures: Some(disclosed.used), ..self }
            }
            _ => self,
        }
    }

    /// Returns the disclosures of the event's erasable values.
    pub fn disclosures(&self) -> &[String] {
        self.disclosures.as_deref().unwrap_or_default()
    }

    /// Adds a checkpoint that covers the receipt's block.
    #[must_use]
    pub fn with_checkpoint(mut self, checkpoint: Inclusion) -> Self {
        self.checkpoint = Some(checkpoint);
        Self { proves: Some(self.claims()), ..self }
    }

    /// Returns the namespace that the receipt's entry writes to. Use it only on a receipt from a
    /// trusted server, because anybody's transaction can imitate an event in another namespace.
    pub fn namespace(&self) -> Option<String> {
        let tx = Tx::decode(scan(&self.entry.0).ok()?.data).ok()?;
        Some(tx.namespaces.into_iter().next()?.ns_id)
    }

    /// Parses a receipt's file. Whitespace and the order of keys do not matter.
    pub fn parse(file: &[u8]) -> Result<Self, ReceiptError> {
        let text = json::decode(file).map_err(|problem| malformed(&problem))?;
        let label: Label = serde_json::from_str(&text).map_err(|error| malformed(&error))?;
        check_label(&label.format, label.version)?;
        read(&text)
    }

    /// Verifies every field against `genesis` alone. See [`Self::verify_with`].
    pub fn verify(&self, genesis: &Genesis, namespace: &str) -> Result<Proved, ReceiptError> {
        self.verify_with(&Trust::new(genesis, namespace))
    }

    /// Verifies every field against `trust`. A valid receipt may prove that its event changed
    /// nothing, so pass the result to [`Proved::check`].
    pub fn verify_with(&self, trust: &Trust) -> Result<Proved, ReceiptError> {
        check_label(&self.format, self.version)?;
        let mut verifier = Verifier::new(trust, self.genesis_hash, &self.channel_id)?;
        if self.version == FIRST_VERSION {
            let has_chain_fields = self.last_config.is_some() || self.configs.is_some();
            let has_more = self.proves.is_some()
                || self.disclosures.is_some()
                || self.claims() != [Claim::Ordering];
            holds("version", !has_chain_fields && !has_more && self.group_index.is_none())?;
        } else {
            holds("proves", self.proves.as_ref() == Some(&self.claims()))?;
            let configs = self.configs.as_ref().ok_or(ReceiptError::Altered("configs"))?;
            configs.as_slice().iter().try_for_each(|config| verifier.add_config(config))?;
            holds("last_config", self.last_config == Some(verifier.last_config().0))?;
        }
        let mut block =
            ProvedBlock::verify(&verifier, self.block.clone(), self.checkpoint.as_ref())?;
        let entry =
            block.entry(&verifier, self.index, &self.entry.0, &self.path, self.outcome.as_ref())?;
        let mut proved = entry.event(self.group_index, &self.event, self.disclosures())?;
        if self.version == FIRST_VERSION {
            proved.outcome = Outcome::Unproved(Unproved::FirstVersion);
        }
        Ok(proved)
    }

    fn claims(&self) -> Vec<Claim> {
        let outcome = self.outcome.as_ref().map(|_| Claim::Outcome);
        let checkpoint = self.checkpoint.as_ref().map(|_| Claim::Checkpoint);
        [Claim::Ordering].into_iter().chain(outcome).chain(checkpoint).collect()
    }
}

fn check_label(format: &str, version: u64) -> Result<(), ReceiptError> {
    match (format, version) {
        (FORMAT, FIRST_VERSION | VERSION) => Ok(()),
        (FORMAT, _) => Err(ReceiptError::Version(version)),
        _ => Err(malformed(&format_args!("its `format` is not {FORMAT:?}"))),
    }
}
