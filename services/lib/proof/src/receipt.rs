//! A receipt: one event, and the shortest way from it to a signature that block 0 vouches for.
//!
//! ```text
//! event ─ is in ─► entry ─ path ─► merkle_root ─► stamp ─┐
//!                          previous_hash, data_hash ─► header ─┴─► signature ─► block 0
//! ```
//!
//! A receipt says nothing that this does not prove. Every field is either signed, or computed from
//! what is signed and then compared, and there is no room for any other field.

mod same;

use std::time::{Duration, SystemTime};

use selvage_event::{
    Event,
    json::{self, Json},
    limits::DEPTH_MAX,
};
use selvage_ledger::{BlockNumber, Height, block, merkle};
use selvage_policy::BlockError;
use selvage_proto::common::Block;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Genesis, Hex, signed_block::SignedBlock, text::Base64};

const FORMAT: &str = "selvage-receipt";
const VERSION: u64 = 1;

/// The claim that an event is in a chain, with its proof. Nothing in it is known to be true before
/// [`Receipt::verify`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    format: String,
    version: u64,
    channel_id: String,
    genesis_hash: Hex,
    /// For people. The entry holds it too.
    event: Box<RawValue>,
    block: SignedBlock,
    index: u32,
    entry: Base64,
    path: Vec<Hex>,
}

/// What a receipt has proved.
#[derive(Clone, Debug, PartialEq)]
pub struct Proved {
    /// The event, as the chain holds it.
    pub event: Event,
    /// Its place in the chain.
    pub height: Height,
    /// The time that its block carries.
    pub time: SystemTime,
}

/// Why a receipt proves nothing.
#[derive(Debug, thiserror::Error)]
pub enum ReceiptError {
    /// It cannot be read.
    #[error("it is not a receipt: {0}")]
    Malformed(String),
    /// It is in another format, or another version of this one.
    #[error("it has receipt format {0}, and this release reads format {VERSION}")]
    Version(u64),
    /// It does not belong with this block 0.
    #[error("it is for another chain, whose block 0 has the hash {0}")]
    OtherChain(Hex),
    /// The chain's orderer has not signed this block.
    #[error("its block is not signed by the chain")]
    Signature(#[from] BlockError),
    /// The entry is not at this place in this block.
    #[error("its `entry`, `index` and `path` do not lead to the block's Merkle root")]
    Path,
    /// The entry is some other transaction.
    #[error("its entry is not an event in the namespace {0:?}")]
    NotAnEvent(String),
    /// A field contradicts what is signed.
    #[error("its `{0}` is not what the chain has signed")]
    Altered(&'static str),
}

impl Receipt {
    /// The largest file that may be a receipt: several times the largest entry, for indentation.
    pub const BYTES_MAX: usize = 64 << 20;

    /// The receipt for entry `index` of `block`, if that is an event in `namespace`.
    pub fn issue(genesis: &Genesis, namespace: &str, block: &Block, index: u32) -> Option<Self> {
        let entries = block::entries(block);
        let entry = entries.get(index as usize)?;
        Some(Self {
            format: FORMAT.into(),
            version: VERSION,
            channel_id: genesis.channel_id().into(),
            genesis_hash: genesis.hash(),
            event: serde_json::from_slice(&Event::read(entry, namespace)?.json).ok()?,
            block: SignedBlock::of(block)?,
            index,
            entry: Base64(entry.clone()),
            path: merkle::path(entries, index as usize).into_iter().map(Hex).collect(),
        })
    }

    /// Reads a receipt's file. Its layout and the order of its keys do not matter.
    pub fn parse(file: &[u8]) -> Result<Self, ReceiptError> {
        /// What every version has, so that a newer one is refused as such.
        #[derive(Deserialize)]
        #[serde(expecting = "a JSON object")]
        struct Label {
            format: String,
            version: u64,
        }
        let text = json::decode(file).map_err(|problem| malformed(&problem))?;
        let label: Label = serde_json::from_str(&text).map_err(|error| malformed(&error))?;
        check_label(&label.format, label.version)?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
            .map_err(|error| malformed(&error))
    }

    /// Checks every field against `genesis`. A chain's events are the entries that write
    /// `namespace`: any client may send another transaction that merely looks like one.
    pub fn verify(&self, genesis: &Genesis, namespace: &str) -> Result<Proved, ReceiptError> {
        let holds =
            |field, is_true: bool| is_true.then_some(()).ok_or(ReceiptError::Altered(field));
        let (block, Base64(entry)) = (&self.block, &self.entry);
        check_label(&self.format, self.version)?;
        if self.genesis_hash != genesis.hash() {
            return Err(ReceiptError::OtherChain(self.genesis_hash));
        }
        holds("channel_id", self.channel_id == genesis.channel_id())?;

        block.verify(genesis)?;

        let path: Vec<_> = self.path.iter().map(|hash| hash.0).collect();
        let root = merkle::root_along(entry, self.index as usize, block.entries as usize, &path);
        if root != Some(block.merkle_root.0) {
            return Err(ReceiptError::Path);
        }

        let event = Event::read(entry, namespace)
            .ok_or_else(|| ReceiptError::NotAnEvent(namespace.into()))?;
        // A signed event holds `details` once more, inside `signature_content`.
        let shown = Json::parse(self.event.get(), DEPTH_MAX + 2)
            .map_err(|problem| malformed(&format_args!("event: {problem}")))?;
        holds("event", event.parse().is_ok_and(|stored| same::value(&stored, &shown)))?;

        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(block.time_micros);
        Ok(Proved { event, height: Height::new(BlockNumber(block.number), self.index), time })
    }
}

fn check_label(format: &str, version: u64) -> Result<(), ReceiptError> {
    match (format, version) {
        (FORMAT, VERSION) => Ok(()),
        (FORMAT, _) => Err(ReceiptError::Version(version)),
        _ => Err(malformed(&format_args!("its `format` is not {FORMAT:?}"))),
    }
}

/// A parser's message quotes the input, which may be long.
fn malformed(cause: &dyn std::fmt::Display) -> ReceiptError {
    ReceiptError::Malformed(format!("{:.400}", cause.to_string()))
}
