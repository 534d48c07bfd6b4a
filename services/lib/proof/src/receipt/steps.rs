//! The steps of a verification: the configs, a block, one of its entries, and one of that entry's
//! events. A receipt takes each step once, and a bundle repeats only the later ones.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use selvage_event::{Content, Event, json::Json, limits::STORED_DEPTH_MAX};
use selvage_ledger::{BlockNumber, Hash, Height, merkle};
use serde_json::value::RawValue;

use super::{
    disclosed::{Disclosed, Disclosures},
    equality::are_equal,
    fields::{holds, malformed},
    outcome::{Outcome, OutcomeProof, Unproved},
    proved::Proved,
    sender::Sender,
};
use crate::{
    Checked, ConfigPath, Demands, Genesis, Hex, Inclusion, LogEntry, LogKeys, ReceiptError,
    config_path::ConfigBlock, signed_block::SignedBlock,
};

/// What a verifier knows before it reads a receipt. None of it may come from the receipt's bearer.
#[derive(Clone)]
pub struct Trust {
    /// Block 0, and any later config blocks. A key that one of those has replaced is refused.
    pub configs: ConfigPath,
    /// The namespace of the chain's events. Any client can send a transaction that looks like an
    /// event but writes elsewhere.
    pub namespace: String,
    /// The witnesses that must have seen the event's block, and the restores that are accepted.
    pub demands: Demands,
}

/// Holds the configs against which blocks are verified.
pub(crate) struct Verifier<'a> {
    trust: &'a Trust,
    /// The configs that the file has given.
    given: ConfigPath,
    /// The longer of `given` and the trusted configs.
    known: ConfigPath,
}

/// A block whose signature has been verified.
pub(crate) struct ProvedBlock {
    block: SignedBlock,
    checkpoint: Option<Checked>,
    /// The root of the block's outcomes, once a signature on it has been verified.
    outcomes_root: Option<Hash>,
}

/// An entry that has been shown to hold events, and to be in a verified block.
pub(crate) struct ProvedEntry {
    /// What is proved about the entry's first event, apart from its sender.
    first: Proved,
}

impl Trust {
    /// Trusts only block 0, and demands no witness.
    pub fn new(genesis: &Genesis, namespace: &str) -> Self {
        let (configs, demands) = (ConfigPath::new(genesis), Demands::default());
        Self { configs, namespace: namespace.into(), demands }
    }
}

impl<'a> Verifier<'a> {
    /// Checks that a file which names this chain is for the trusted one.
    pub(crate) fn new(
        trust: &'a Trust,
        genesis_hash: Hex,
        channel_id: &str,
    ) -> Result<Self, ReceiptError> {
        let genesis = trust.configs.genesis();
        if genesis_hash != genesis.hash() {
            return Err(ReceiptError::OtherChain(genesis_hash));
        }
        holds("channel_id", channel_id == genesis.channel_id())?;
        Ok(Self { trust, given: ConfigPath::new(genesis), known: trust.configs.clone() })
    }

    /// Verifies the file's next config block.
    pub(crate) fn add_config(&mut self, config: &ConfigBlock) -> Result<(), ReceiptError> {
        self.given.extend(config)?;
        self.known = self.given.merge(&self.trust.configs)?;
        Ok(())
    }

    /// Returns the number of the last config block that the file has given.
    pub(crate) fn last_config(&self) -> BlockNumber {
        self.given.latest().number()
    }

    /// Returns the first known config block that replaces the outcome key of the file's last one.
    fn outcome_key_replaced_in(&self) -> Option<BlockNumber> {
        let key = self.given.latest().channel().outcome_key();
        let mut later = self.known.configs().skip(self.given.configs().len());
        later.find(|config| config.channel().outcome_key() != key).map(|config| config.number())
    }
}

impl ProvedBlock {
    /// Verifies the block's signature, and the `checkpoint` that covers it.
    pub(crate) fn verify(
        Verifier { trust, given, known }: &Verifier,
        block: SignedBlock,
        checkpoint: Option<&Inclusion>,
    ) -> Result<Self, ReceiptError> {
        block.verify(known)?;
        let number = BlockNumber(block.number);
        // Otherwise an outcome key from before the block could sign for it.
        holds("configs", given.signer_of(number).number() == known.signer_of(number).number())?;
        if checkpoint.is_none() && trust.demands.witnesses.is_some() {
            return Err(ReceiptError::NoCheckpoint);
        }
        let verify = |checkpoint: &Inclusion| {
            checkpoint.verify(number, &log_entry(&block), &LogKeys::of(known), &trust.demands)
        };
        let checkpoint = checkpoint.map(verify).transpose()?;
        Ok(Self { block, checkpoint, outcomes_root: None })
    }

    /// Verifies that `path` leads from `entry` at `index` to the block, and the entry's `outcome`.
    pub(crate) fn entry(
        &mut self,
        verifier: &Verifier,
        index: u32,
        entry: &Bytes,
        path: &[Hex],
        outcome: Option<&OutcomeProof>,
    ) -> Result<ProvedEntry, ReceiptError> {
        let (block, Verifier { trust, known, .. }) = (&self.block, verifier);
        let path = Vec::from_iter(path.iter().map(|hash| hash.0));
        let root = merkle::root_from_proof(entry, index as usize, block.entries as usize, &path);
        if root != Some(block.merkle_root.0) {
            return Err(ReceiptError::Path);
        }
        let content = Content::read(entry, &trust.namespace);
        let not_an_event = || ReceiptError::NotAnEvent(trust.namespace.clone());
        let number = BlockNumber(block.number);
        let first = Proved {
            event: content.events().first().ok_or_else(not_an_event)?.clone(),
            group: Arc::<[Event]>::from(content.members()),
            height: Height::new(number, index),
            time: SystemTime::UNIX_EPOCH + Duration::from_micros(block.time_micros),
            sender: Sender::Unsigned,
            undisclosed: Vec::new(),
            log_entry: log_entry(block),
            checkpoint: self.checkpoint.clone(),
            last_config: known.latest().number(),
            orderer_replaced_in: known.retired_at(number),
            had_outcome_key: known.signer_of(number).channel().outcome_key().is_some(),
            outcome: self.outcome(verifier, index, entry, outcome)?,
        };
        Ok(ProvedEntry { first })
    }

    fn outcome(
        &mut self,
        verifier: &Verifier,
        index: u32,
        entry: &[u8],
        proof: Option<&OutcomeProof>,
    ) -> Result<Outcome, ReceiptError> {
        let Some(proof) = proof else {
            let has_key = verifier.given.latest().channel().outcome_key().is_some();
            let why = if has_key { Unproved::NotSigned } else { Unproved::NoOutcomeKey };
            return Ok(Outcome::Unproved(why));
        };
        let root = proof.root(entry, index, &self.block)?;
        if proof.signature.is_some() || self.outcomes_root != Some(root) {
            proof.check_signature(&verifier.given, &self.block, &root)?;
            self.outcomes_root = Some(root);
        }
        Ok(match verifier.outcome_key_replaced_in() {
            Some(config) => Outcome::Unproved(Unproved::RetiredKey(config)),
            None => Outcome::Signed(proof.status()),
        })
    }
}

impl ProvedEntry {
    /// Verifies that `shown` is the entry's event, or the one at `group_index` of its atomic group.
    pub(crate) fn event(
        &self,
        group_index: Option<usize>,
        shown: &RawValue,
        disclosures: &[String],
    ) -> Result<Proved, ReceiptError> {
        let Proved { event, group, .. } = &self.first;
        let event = match group_index {
            Some(index) => group.get(index),
            None => group.is_empty().then_some(event),
        };
        let event = event.ok_or(ReceiptError::Altered("group_index"))?;
        let Disclosed { event, used, hidden } = Disclosures::new(disclosures).apply(event);
        holds("disclosures", used.len() == disclosures.len())?;
        let shown = Json::parse(shown.get(), STORED_DEPTH_MAX)
            .map_err(|problem| malformed(&format_args!("event: {problem}")))?;
        let stored = event.parse().ok().filter(|stored| are_equal(stored, &shown));
        let sender =
            Sender::of(&event, &stored.ok_or(ReceiptError::Altered("event"))?, hidden.is_empty());
        let undisclosed =
            hidden.into_iter().filter(|it| !it.is_signature).map(|it| it.name).collect();
        Ok(Proved { event, sender, undisclosed, ..self.first.clone() })
    }
}

fn log_entry(block: &SignedBlock) -> LogEntry {
    LogEntry::new(block.hash, block.stamp_hash())
}
