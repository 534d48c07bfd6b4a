//! Receipts. A receipt links one event to a block signature that block 0 authorises.
//!
//! ```text
//! event ─ is in ─► entry ─ path ─► merkle_root ─► stamp ─┐
//!                          previous_hash, data_hash ─► header ─┴─► signature ─► block 0
//! ```
//!
//! A receipt contains nothing that these links do not prove. Every field is either signed, or is
//! recomputed from signed data and compared. Unknown fields are refused.

mod equality;

use std::time::{Duration, SystemTime};

use selvage_event::{
    Content, Event,
    json::{self, Json},
    limits::DEPTH_MAX,
};
use selvage_ledger::{BlockNumber, Height, block, merkle};
use selvage_proto::common::Block;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::{
    Genesis, Hex, ReceiptError,
    receipt_error::{EVENT_VERSION, GROUP_VERSION},
    signed_block::SignedBlock,
    text::Base64,
};

const FORMAT: &str = "selvage-receipt";

/// A proof that an event is in a chain. Trust none of its content until [`Receipt::verify`] has
/// succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    format: String,
    version: u64,
    channel_id: String,
    genesis_hash: Hex,
    /// A readable copy of the event that `entry` holds.
    event: Box<RawValue>,
    block: SignedBlock,
    index: u32,
    /// The event's index in its atomic group. Only version 2 has this field.
    #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
    group_index: Option<usize>,
    entry: Base64,
    path: Vec<Hex>,
}

/// The facts that a verified receipt proves.
#[derive(Clone, Debug, PartialEq)]
pub struct Proved {
    /// The event, as the chain holds it.
    pub event: Event,
    /// All the events of its atomic group, including itself. It is empty for a single event.
    pub group: Vec<Event>,
    /// The number of the event's block, and the position of its entry in that block.
    pub height: Height,
    /// The time at which the event's block was sealed.
    pub time: SystemTime,
}

impl Receipt {
    /// The size limit of a receipt's file. It is several times that of the largest entry, to allow
    /// for indentation.
    pub const BYTES_MAX: usize = 64 << 20;

    /// Builds the receipt for the event `id`, in entry `index` of `block`. Returns `None` unless
    /// that entry holds such an event in `namespace`.
    pub fn issue(
        genesis: &Genesis,
        namespace: &str,
        block: &Block,
        index: u32,
        id: &str,
    ) -> Option<Self> {
        let entries = block::entries(block);
        let entry = entries.get(index as usize)?;
        let content = Content::read(entry, namespace);
        let event = content.events().iter().find(|event| event.id == id)?;
        let group_index = content.members().iter().position(|event| event.id == id);
        Some(Self {
            format: FORMAT.into(),
            version: if group_index.is_some() { GROUP_VERSION } else { EVENT_VERSION },
            channel_id: genesis.channel_id().into(),
            genesis_hash: genesis.hash(),
            event: serde_json::from_slice(&event.json).ok()?,
            block: SignedBlock::of(block)?,
            index,
            group_index,
            entry: Base64(entry.clone()),
            path: merkle::path(entries, index as usize).into_iter().map(Hex).collect(),
        })
    }

    /// Parses a receipt's file. Whitespace and the order of keys do not matter.
    pub fn parse(file: &[u8]) -> Result<Self, ReceiptError> {
        /// The fields that every version has. They are read first, so that a newer receipt is
        /// reported as newer and not as malformed.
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

    /// Verifies every field against `genesis`. The entry must write to `namespace`, because any
    /// client can send a transaction that looks like an event but writes elsewhere.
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
        let root =
            merkle::root_from_proof(entry, self.index as usize, block.entries as usize, &path);
        if root != Some(block.merkle_root.0) {
            return Err(ReceiptError::Path);
        }

        let (version, group, event) = match Content::read(entry, namespace) {
            Content::Transaction => return Err(ReceiptError::NotAnEvent(namespace.into())),
            Content::Event(event) => {
                (EVENT_VERSION, Vec::new(), self.group_index.is_none().then_some(event))
            }
            Content::Group(group) => {
                let event = self.group_index.and_then(|index| group.events().get(index));
                (GROUP_VERSION, group.events().to_vec(), event.cloned())
            }
        };
        holds("version", self.version == version)?;
        let event = event.ok_or(ReceiptError::Altered("group_index"))?;
        // A signed event repeats `details` inside `signature_content`, which is two levels deep.
        let shown = Json::parse(self.event.get(), DEPTH_MAX + 2)
            .map_err(|problem| malformed(&format_args!("event: {problem}")))?;
        holds("event", event.parse().is_ok_and(|stored| equality::are_equal(&stored, &shown)))?;

        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(block.time_micros);
        Ok(Proved {
            event,
            group,
            height: Height::new(BlockNumber(block.number), self.index),
            time,
        })
    }
}

/// Deserialises an optional field that may be absent, but not null.
fn non_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    usize::deserialize(deserializer).map(Some)
}

fn check_label(format: &str, version: u64) -> Result<(), ReceiptError> {
    match (format, version) {
        (FORMAT, EVENT_VERSION | GROUP_VERSION) => Ok(()),
        (FORMAT, _) => Err(ReceiptError::Version(version)),
        _ => Err(malformed(&format_args!("its `format` is not {FORMAT:?}"))),
    }
}

/// Builds the error for an unparsable receipt. It truncates `cause`, because a parser's message may
/// quote a long input.
fn malformed(cause: &dyn std::fmt::Display) -> ReceiptError {
    ReceiptError::Malformed(format!("{:.400}", cause.to_string()))
}
