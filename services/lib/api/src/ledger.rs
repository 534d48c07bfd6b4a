//! The request and response bodies for events, chains and blocks.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// JSON that is kept as text, so that no number loses a digit.
pub type RawJson = Box<RawValue>;

/// An event to submit.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct NewEvent {
    /// The entity that the event is about.
    pub entity_id: String,
    /// The kind of event, such as `packed`.
    pub event_type: String,
    /// The sender's own data, which must be a JSON object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<RawJson>,
    /// An id that the sender chooses. The chain records an id only once, which makes a retry safe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// The version that the entity must have. `Some(None)` means that it must have no event yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_version: Option<Option<u64>>,
    /// The time at which the event happened, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occurred_at: Option<String>,
    /// The id of a committed event of the same entity, which this event replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrects: Option<String>,
    /// Whether the event in `corrects` is withdrawn, and not replaced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub void: bool,
    /// The entities that this entity was made from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// The details whose values can be erased later. `*` stands for all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub erasable: Vec<String>,
}

impl NewEvent {
    /// Creates an event that has no details.
    pub fn new(entity_id: impl Into<String>, event_type: impl Into<String>) -> Self {
        Self { entity_id: entity_id.into(), event_type: event_type.into(), ..Self::default() }
    }

    /// Sets the event's details, which must serialise as a JSON object.
    pub fn details(self, details: &impl Serialize) -> serde_json::Result<Self> {
        Ok(Self { details: Some(serde_json::value::to_raw_value(details)?), ..self })
    }

    /// Sets the event's id, which makes a retry safe.
    pub fn id(self, event_id: impl Into<String>) -> Self {
        Self { event_id: Some(event_id.into()), ..self }
    }

    /// Makes the event commit only if the entity has this version.
    pub fn if_version(self, version: u64) -> Self {
        Self { expected_version: Some(Some(version)), ..self }
    }

    /// Makes the event commit only if the entity has no event yet.
    pub fn if_new(self) -> Self {
        Self { expected_version: Some(None), ..self }
    }

    /// Makes the event replace the event `event_id`.
    pub fn corrects(self, event_id: impl Into<String>) -> Self {
        Self { corrects: Some(event_id.into()), ..self }
    }

    /// Makes the event withdraw the event `event_id`.
    pub fn voids(self, event_id: impl Into<String>) -> Self {
        Self { void: true, ..self.corrects(event_id) }
    }

    /// Makes the values of these details erasable.
    pub fn erasable(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { erasable: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Says that the event's entity was made from these entities.
    pub fn inputs(self, entity_ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { inputs: entity_ids.into_iter().map(Into::into).collect(), ..self }
    }
}

/// The stage that an event must reach before the server responds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    /// Wait until the event is in a block or is rejected.
    Ordered,
    /// Also wait for the event's final status from the chain's Committer, if the chain has one.
    Committed,
}

/// How far an event has progressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// The event is durable, and is waiting to be put in a block.
    Pending,
    /// The event failed certification, and is in no block. This status is final.
    Rejected,
    /// The event is in a block.
    Ordered,
    /// The event is in a block, and has changed its entity's state. This status is final.
    Committed,
    /// The event is in a block, but changed nothing because its `expected_version` was wrong. This
    /// status is final.
    Conflict,
    /// The event is in a block, but the Committer did not accept its transaction. This status is
    /// final.
    Invalid,
    /// The server sent a status that this release of the client does not know.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An event's status and its position in the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// False once it is known that the event will never change state.
    pub success: bool,
    /// The event's id.
    pub event_id: String,
    /// How far the event has progressed.
    pub status: Status,
    /// The status as a sentence. For a rejected event, this is the message of the rule that failed.
    pub message: String,
    /// The number of the event's block, once it is in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<u64>,
    /// The position of the event's entry in that block, counted from 0. The events of an atomic
    /// group share one entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// The id of the event's atomic group, if it has one. It is the id of the group's transaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_id: Option<String>,
    /// The id of the correction that has replaced or withdrawn the event, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrected_by: Option<String>,
    /// Whether the chain had already accepted the same event. Only the response to a submission
    /// sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate: Option<bool>,
}

impl Outcome {
    /// The suffix of `message` when a request waited for a commit on a chain that has no Committer.
    pub const NO_COMMITTER: &str = "; the chain has no Committer configured";

    /// Returns whether waiting for the event to commit is pointless, because its chain has no
    /// Committer.
    pub fn lacks_committer(&self) -> bool {
        self.status == Status::Ordered && self.message.ends_with(Self::NO_COMMITTER)
    }
}

/// The response to a bulk request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BulkOutcome {
    /// Whether every result's `success` is true.
    pub success: bool,
    /// The number of events that the chain has recorded, including duplicates.
    pub accepted: usize,
    /// The number of events that were refused.
    pub refused: usize,
    /// The number of accepted events that are known to be rejected. A request that does not wait is
    /// answered before its new events are judged.
    #[serde(default)]
    pub rejected: usize,
    /// The result of each event, in the order of the request.
    pub results: Vec<BulkResult>,
}

/// The result of one event of a bulk request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum BulkResult {
    /// The event was refused, with the error that it would have received on its own.
    Refused(Refusal),
    /// The chain has recorded the event.
    Accepted(Outcome),
}

/// The body of an error response.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// The HTTP status code.
    pub status_code: u16,
    /// The reason as a sentence. In a 503 response to a submission, it is instead an object with
    /// `message`, `event_id` and `journaled`.
    pub message: Value,
    /// The body's other fields, such as the `detail` of a 422.
    #[serde(flatten)]
    pub other: serde_json::Map<String, Value>,
}

impl Refusal {
    /// Returns whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.status_code, 408 | 429 | 502..=504)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentence = self.message.get("message").unwrap_or(&self.message);
        write!(f, "{} (HTTP {})", sentence.as_str().unwrap_or("no reason given"), self.status_code)
    }
}

/// One item of a server's list of chains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChainSummary {
    /// The chain's name.
    pub name: String,
    /// The type of chain: `main` or `sub`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The number of blocks in the chain.
    pub block_count: u64,
    /// The hash of the chain's last block.
    pub latest_block_hash: Option<String>,
    /// The chain's state: `active`, `lockdown`, `maintenance`, `error` or `shutdown`.
    pub state: String,
}

/// A chain's counters and state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// The chain's name.
    pub chain_name: String,
    /// The number of blocks in the chain.
    pub total_blocks: u64,
    /// The number of entries in those blocks, including the entries that the chain wrote itself.
    /// An atomic group counts once for each of its events.
    pub total_events: u64,
    /// The number of anchors that the chain holds. It is `None` if there are none, except on the
    /// main chain.
    pub proof_count: Option<u64>,
    /// The number of other chains on the server. Only the main chain reports it.
    pub registered_sub_chains: Option<u64>,
    /// The chain's state, with the same values as [`ChainSummary::state`].
    pub state: String,
}

/// The response to a request that creates or controls a chain, such as a flush or a lockdown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    /// Always true, because a failure is an error response.
    pub success: bool,
    /// A sentence that says what was done.
    pub message: String,
    /// The chain's name.
    pub chain_name: String,
}

/// A block in HieraChain's JSON format. The hashes are those of the stored Fabric-X block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    /// The block's number.
    pub index: u64,
    /// The hash of the block's header.
    pub hash: String,
    /// The hash of the previous block, or `0` in block 0.
    pub previous_hash: String,
    /// The hash of the block's entries, as its header records it.
    pub data_hash: String,
    /// The time at which the block was sealed.
    pub timestamp: f64,
    /// The RFC 6962 Merkle root of the block's entries.
    pub merkle_root: String,
    /// Always 0. The field exists because HieraChain's format has it.
    pub nonce: u64,
    /// The organisation that signed the block. Block 0 is unsigned.
    pub creator_id: Option<String>,
    /// The orderer's ECDSA signature, in DER. Block 0 is unsigned.
    pub signature: Option<String>,
    /// The length of `events`.
    pub events_count: usize,
    /// The block's events, including each event of an atomic group. An entry that is not an event
    /// is shown as an event of the entity `SYSTEM`.
    pub events: Vec<RawJson>,
    /// The whole block as base64-encoded protobuf, if the request had `raw=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
}

/// One page of a chain's blocks, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockPage {
    /// The chain's name.
    pub chain_name: String,
    /// The blocks. If they are large, the page may hold fewer than `limit`.
    pub blocks: Vec<Block>,
    /// The number of blocks in the chain.
    pub total_blocks: u64,
    /// The number of the first block that was requested.
    pub offset: u64,
    /// The greatest number of blocks that was requested.
    pub limit: u64,
    /// Always false, because the server never fetches off-chain data.
    pub resolved: bool,
}

/// One page of an entity's events, grouped by chain and oldest first within each chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    /// The entity's id.
    pub entity_id: String,
    /// The names of the chains that hold this page's events.
    pub chains: Vec<String>,
    /// The events as stored, each with the added fields `chain`, `block`, `index` and `status`.
    pub events: Vec<RawJson>,
    /// The cursor that requests the next page, or `None` on the last page.
    pub next_cursor: Option<String>,
}

/// A key's committed value and version.
#[derive(Clone, Debug, Deserialize)]
pub struct State {
    /// The key's version, which is 0 after its first write and rises by 1 with each later write.
    pub version: u64,
    /// The value. For an entity, this is its latest committed event.
    pub value: RawJson,
}

/// The answer of the route `id-prefix`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdPrefix {
    /// What the ids that a client generates must start with. It is empty if any id is allowed.
    pub event_id_prefix: String,
}
