//! Anchors: one chain's head, on record in another.
//!
//! An anchor keeps the signature on the head. So the parent cannot make one up, and a chain that
//! contradicts one has provably signed two histories. All that a parent can do is to leave one out.

use std::time::Duration;

use prost::Message;
use selvage_event::{ANCHOR_ID_PREFIX, Event, SYSTEM_ENTITY};
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Genesis, GenesisError, Hex, ReceiptError, signed_block::SignedBlock, text::Base64};

/// HieraChain's name for such an event.
const EVENT_TYPE: &str = "proof_submission";

/// What a chain sends to its parent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Head {
    sub_chain_name: String,
    genesis: Base64,
    block: SignedBlock,
}

/// A head whose signature is good. It is the `details` of the parent's event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Anchor {
    /// For people. `genesis_hash` is what names the chain.
    sub_chain_name: String,
    genesis_hash: Hex,
    /// The head's hash, which covers every entry so far.
    proof_hash: Hex,
    /// The hash of its stamp, which covers every time so far.
    stamp_hash: Hex,
    block: SignedBlock,
}

/// What an audit needs of an anchor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) number: BlockNumber,
    pub(crate) hash: Hex,
    pub(crate) stamp_hash: Hex,
    /// The hashes of the block before it and of that block's stamp.
    pub(crate) previous: [Hex; 2],
    /// When its block was sealed, by the chain's clock.
    pub(crate) sealed: Duration,
    /// When the parent took it, by the parent's clock.
    pub(crate) recorded: Duration,
}

/// Why a head cannot be anchored.
#[derive(Debug, thiserror::Error)]
pub enum HeadError {
    /// What it gives as block 0 is none.
    #[error("`genesis` is not a block 0")]
    Genesis(#[from] GenesisError),
    /// That chain has not signed it.
    #[error("`block` is not one of that chain's")]
    Block(#[from] ReceiptError),
}

impl Head {
    /// The `newest` block of the chain `name`, unless that is block 0, which nobody signs.
    pub fn new(name: &str, genesis: &Block, newest: &Block) -> Option<Self> {
        let genesis = Base64(genesis.encode_to_vec().into());
        Some(Self { sub_chain_name: name.into(), genesis, block: SignedBlock::of(newest)? })
    }

    /// The name that its chain goes by.
    pub fn name(&self) -> &str {
        &self.sub_chain_name
    }

    /// Its block's number.
    pub fn number(&self) -> BlockNumber {
        BlockNumber(self.block.number)
    }

    /// Its block's hash.
    pub fn hash(&self) -> Hex {
        self.block.hash
    }

    /// Checks it against its own block 0.
    pub fn verify(self) -> Result<Anchor, HeadError> {
        let Self { sub_chain_name, genesis, block } = self;
        let genesis = Genesis::decode(genesis.0)?;
        block.verify(&genesis)?;
        let (proof_hash, stamp_hash) = (block.hash, block.stamp_hash());
        Ok(Anchor { sub_chain_name, genesis_hash: genesis.hash(), proof_hash, stamp_hash, block })
    }
}

impl Anchor {
    /// The parent's event, at `time` since the Unix epoch. Its id is a hash of what it proves, so
    /// that a head is recorded once, and a rewritten one beside it.
    pub fn event(&self, time: Duration) -> Event {
        let proved = [self.genesis_hash, self.proof_hash, self.stamp_hash].map(|hash| hash.0);
        let id = format!("{ANCHOR_ID_PREFIX}{}", Hex(Sha256::digest(proved.concat()).into()));
        let details = serde_json::to_string(self).expect("an anchor is JSON");
        Event::system(&id, EVENT_TYPE, &details, time).expect("an anchor is valid details")
    }
}

impl Checkpoint {
    /// What an `event` of a parent says of the chain that starts with `genesis`, if it is an anchor
    /// that this chain has signed.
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
