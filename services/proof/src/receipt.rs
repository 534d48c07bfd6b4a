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

use bytes::Bytes;
use prost::Message;
use selvage_event::{
    Event,
    json::{self, Json},
    limits::DEPTH_MAX,
};
use selvage_ledger::{Height, block, merkle, stamp};
use selvage_policy::BlockError;
use selvage_proto::{
    common::{
        Block, BlockHeader, BlockMetadata, LastConfig, Metadata, MetadataSignature,
        OrdererBlockMetadata,
    },
    selvage::v1::BlockStamp,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Genesis, Hex, text::Base64};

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

/// A block without its entries.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SignedBlock {
    number: u64,
    hash: Hex,
    previous_hash: Hex,
    data_hash: Hex,
    time_micros: u64,
    entries: u32,
    merkle_root: Hex,
    previous_stamp_hash: Hex,
    signature_header: Base64,
    signature: Base64,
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

        genesis.check_signature(&block.rebuild())?;
        holds("block.signature", is_bare(&block.signature.0))?;
        holds("block.hash", block.hash.0 == block::hash(&block.header()))?;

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
        Ok(Proved { event, height: Height::new(block.number, self.index), time })
    }
}

impl SignedBlock {
    fn of(block: &Block) -> Option<Self> {
        let (header, stamp) = (block.header.as_ref()?, stamp::read(block)?);
        let slot = block::slots(block).get(block::SIGNATURES_SLOT)?.clone();
        let signed = Metadata::decode(slot).ok()?.signatures.into_iter().next()?;
        Some(Self {
            number: header.number,
            hash: Hex(block::hash(header)),
            previous_hash: Hex::from_slice(&header.previous_hash)?,
            data_hash: Hex::from_slice(&header.data_hash)?,
            time_micros: stamp.time_micros,
            entries: stamp.entries,
            merkle_root: Hex::from_slice(&stamp.merkle_root)?,
            previous_stamp_hash: Hex::from_slice(&stamp.previous_stamp_hash)
                .unwrap_or(Self::NO_STAMP),
            signature_header: Base64(signed.signature_header),
            signature: Base64(signed.signature),
        })
    }

    /// Stands for the empty `previous_stamp_hash` of block 1.
    const NO_STAMP: Hex = Hex([0; 32]);

    fn header(&self) -> BlockHeader {
        BlockHeader {
            number: self.number,
            previous_hash: self.previous_hash.to_bytes(),
            data_hash: self.data_hash.to_bytes(),
        }
    }

    /// The block as it was signed, but for its entries.
    fn rebuild(&self) -> Block {
        let stamp = BlockStamp {
            time_micros: self.time_micros,
            merkle_root: self.merkle_root.to_bytes(),
            previous_stamp_hash: match self.previous_stamp_hash {
                Self::NO_STAMP => Bytes::new(),
                hash => hash.to_bytes(),
            },
            entries: self.entries,
        };
        let value = OrdererBlockMetadata {
            last_config: Some(LastConfig { index: 0 }),
            consenter_metadata: stamp.encode_to_vec().into(),
        };
        let signature = MetadataSignature {
            signature_header: self.signature_header.0.clone(),
            signature: self.signature.0.clone(),
            ..MetadataSignature::default()
        };
        let slot = Metadata { value: value.encode_to_vec().into(), signatures: vec![signature] };
        let metadata = BlockMetadata { metadata: vec![slot.encode_to_vec().into()] };
        Block { header: Some(self.header()), data: None, metadata: Some(metadata) }
    }
}

/// Whether an ECDSA signature in DER is its two numbers and nothing more. Fabric-X ignores the rest.
fn is_bare(signature: &[u8]) -> bool {
    let [_, _, _, r_bytes, from_r @ ..] = signature else { return false };
    let from_s = from_r.get(usize::from(*r_bytes)..);
    matches!(from_s, Some([_, s_bytes, s @ ..]) if s.len() == usize::from(*s_bytes))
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
