//! Anchors, which record one chain's head (its newest block) in another chain, called its parent.
//!
//! An anchor includes the signature on the head. So the parent cannot forge an anchor, and a chain
//! that contradicts one has provably signed two histories. A dishonest parent can only omit an
//! anchor.

use std::time::Duration;

use prost::Message;
use selvage_event::{ANCHOR_ID_PREFIX, Event, SYSTEM_ENTITY};
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Genesis, GenesisError, Hex, ReceiptError, signed_block::SignedBlock, text::Base64};

/// The type of an anchor's event, which is the name that HieraChain uses.
const EVENT_TYPE: &str = "proof_submission";

/// The message that a chain sends to its parent: its newest signed block header, and its block 0.
#[derive(Debug, Serialize, Deserialize)]
pub struct Head {
    sub_chain_name: String,
    genesis: Base64,
    block: SignedBlock,
}

/// A head whose signature has been verified. It is stored as the `details` of the parent's event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Anchor {
    /// The chain's name, which is informational. Only `genesis_hash` identifies the chain.
    sub_chain_name: String,
    genesis_hash: Hex,
    /// The hash of the head block, which covers every entry up to it.
    proof_hash: Hex,
    /// The hash of the head block's stamp, which covers the time of every block up to it.
    stamp_hash: Hex,
    block: SignedBlock,
}

/// The facts from a verified anchor that an audit compares with the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerifiedAnchor {
    pub(crate) number: BlockNumber,
    pub(crate) hash: Hex,
    pub(crate) stamp_hash: Hex,
    /// The hash of the previous block, and the hash of that block's stamp.
    pub(crate) previous: [Hex; 2],
    /// The time at which the anchored block was sealed, by the anchored chain's clock.
    pub(crate) sealed: Duration,
    /// The time at which the parent recorded the anchor, by the parent's clock.
    pub(crate) recorded: Duration,
}

/// The reason why a head cannot be anchored.
#[derive(Debug, thiserror::Error)]
pub enum HeadError {
    /// The head's `genesis` is not a valid block 0.
    #[error("`genesis` is not a valid block 0")]
    Genesis(#[from] GenesisError),
    /// The head's `block` is not signed by the chain that `genesis` defines.
    #[error("`block` does not belong to the chain of `genesis`")]
    Block(#[from] ReceiptError),
}

impl Head {
    /// Builds the head from the `newest` block of the chain `name`. Returns `None` for block 0,
    /// which is unsigned.
    pub fn new(name: &str, genesis: &Block, newest: &Block) -> Option<Self> {
        let genesis = Base64(genesis.encode_to_vec().into());
        Some(Self { sub_chain_name: name.into(), genesis, block: SignedBlock::of(newest)? })
    }

    /// Returns the name of the head's chain.
    pub fn name(&self) -> &str {
        &self.sub_chain_name
    }

    /// Returns the number of the head's block.
    pub fn number(&self) -> BlockNumber {
        BlockNumber(self.block.number)
    }

    /// Returns the hash of the head's block.
    pub fn hash(&self) -> Hex {
        self.block.hash
    }

    /// Verifies the head's signature against the block 0 that it carries.
    pub fn verify(self) -> Result<Anchor, HeadError> {
        let Self { sub_chain_name, genesis, block } = self;
        let genesis = Genesis::decode(genesis.0)?;
        block.verify(&genesis)?;
        let (proof_hash, stamp_hash) = (block.hash, block.stamp_hash());
        Ok(Anchor { sub_chain_name, genesis_hash: genesis.hash(), proof_hash, stamp_hash, block })
    }
}

impl Anchor {
    /// Builds the parent's event, at `time` since the Unix epoch. The event's id is a hash of what
    /// the anchor proves. So each head is recorded only once, and a rewritten head gets a separate
    /// event.
    pub fn event(&self, time: Duration) -> Event {
        let proved = [self.genesis_hash, self.proof_hash, self.stamp_hash].map(|hash| hash.0);
        let id = format!("{ANCHOR_ID_PREFIX}{}", Hex(Sha256::digest(proved.concat()).into()));
        let details = serde_json::to_string(self).expect("an anchor is JSON");
        Event::system(&id, EVENT_TYPE, &details, time).expect("an anchor is valid details")
    }
}

impl VerifiedAnchor {
    /// Returns the checkpoint in a parent's `event`, if that event is an anchor signed by the chain
    /// that starts with `genesis`.
    pub fn find(event: &Event, genesis: &Genesis) -> Option<Self> {
        #[derive(Deserialize)]
        struct Stored {
            details: Anchor,
            timestamp: f64,
        }
        (event.entity == SYSTEM_ENTITY && event.id.starts_with(ANCHOR_ID_PREFIX)).then_some(())?;
        let Stored { details: Anchor { genesis_hash, block, .. }, timestamp } =
            serde_json::from_slice(&event.json).ok()?;
        (genesis_hash == genesis.hash() && block.verify(genesis).is_ok()).then(|| Self {
            number: BlockNumber(block.number),
            hash: block.hash,
            stamp_hash: block.stamp_hash(),
            previous: [block.previous_hash, block.previous_stamp_hash],
            sealed: Duration::from_micros(block.time_micros),
            recorded: Duration::try_from_secs_f64(timestamp).unwrap_or(Duration::MAX),
        })
    }
}
