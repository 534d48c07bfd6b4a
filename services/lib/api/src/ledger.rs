//! The bodies for events, chains and blocks.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

/// JSON as text, so that no number loses a digit.
pub type RawJson = Box<RawValue>;

/// An event to submit.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct NewEvent {
    /// What it is about.
    pub entity_id: String,
    /// What happened.
    pub event_type: String,
    /// A JSON object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<RawJson>,
    /// An id of the sender's choosing, which makes a retry safe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// The version that the entity must have. `Some(None)` means that it must be new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_version: Option<Option<u64>>,
    /// When it happened, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occurred_at: Option<String>,
}

impl NewEvent {
    /// An event with no details.
    pub fn new(entity_id: impl Into<String>, event_type: impl Into<String>) -> Self {
        Self { entity_id: entity_id.into(), event_type: event_type.into(), ..Self::default() }
    }

    /// Gives it details, which must serialise as a JSON object.
    pub fn details(self, details: &impl Serialize) -> serde_json::Result<Self> {
        Ok(Self { details: Some(serde_json::value::to_raw_value(details)?), ..self })
    }

    /// Gives it an id, which makes a retry safe.
    pub fn id(self, event_id: impl Into<String>) -> Self {
        Self { event_id: Some(event_id.into()), ..self }
    }

    /// Makes it commit only if the entity has this version.
    pub fn if_version(self, version: u64) -> Self {
        Self { expected_version: Some(Some(version)), ..self }
    }

    /// Makes it commit only if the entity has no event yet.
    pub fn if_new(self) -> Self {
        Self { expected_version: Some(None), ..self }
    }
}

/// How far an event must get before the server answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    /// Into a block, or rejected.
    Ordered,
    /// Through the chain's Committer too, if it has one.
    Committed,
}

/// How far an event has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It is durable, and waits for its block.
    Pending,
    /// It failed certification, and is in no block. Final.
    Rejected,
    /// It is in a block.
    Ordered,
    /// It is in a block, and has changed its entity's state. Final.
    Committed,
    /// It is in a block, but its `expected_version` was wrong, so it changed nothing. Final.
    Conflict,
    /// It is in a block, but the Committer did not accept its transaction. Final.
    Invalid,
    /// A status that is newer than this client.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What has become of an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// False once it is known that the event will never change state.
    pub success: bool,
    /// Its id.
    pub event_id: String,
    /// How far it has got.
    pub status: Status,
    /// The same for people. For a rejected event, the message of the rule.
    pub message: String,
    /// The number of its block, once it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<u64>,
    /// Its place in that block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// In the answer to a submission: whether the same event had been accepted before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicate: Option<bool>,
}

impl Outcome {
    /// How the message of an event ends that was to be committed, on a chain that cannot tell.
    pub const NO_COMMITTER: &str = "; the chain has no Committer configured";

    /// Whether waiting for its commit is of no use, since its chain has no Committer to ask.
    pub fn lacks_committer(&self) -> bool {
        self.status == Status::Ordered && self.message.ends_with(Self::NO_COMMITTER)
    }
}

/// The answer to a bulk request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BulkOutcome {
    /// Whether every result's `success` is true.
    pub success: bool,
    /// How many of the events are on record, duplicates included.
    pub accepted: usize,
    /// How many are not.
    pub refused: usize,
    /// One for each event, in the order sent.
    pub results: Vec<BulkResult>,
}

/// What became of one event of a bulk request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum BulkResult {
    /// It was not taken, for the reason that it would have been given alone.
    Refused(Refusal),
    /// It is on record.
    Accepted(Outcome),
}

/// The body of an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// Its HTTP status.
    pub status_code: u16,
    /// A sentence or, for a 503 to a submission, an object with `message`, `event_id` and
    /// `journaled`.
    pub message: Value,
    /// Its other fields, such as the `detail` of a 422.
    #[serde(flatten)]
    pub other: serde_json::Map<String, Value>,
}

impl Refusal {
    /// Whether the same request may succeed later.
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

/// A chain in the list of chains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChainSummary {
    /// Its name.
    pub name: String,
    /// `main` or `sub`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its height.
    pub block_count: u64,
    /// The hash of its last block.
    pub latest_block_hash: Option<String>,
    /// `active`, `lockdown`, `maintenance`, `error` or `shutdown`.
    pub state: String,
}

/// A chain's counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Its name.
    pub chain_name: String,
    /// Its height.
    pub total_blocks: u64,
    /// The entries in its blocks, the chain's own included.
    pub total_events: u64,
    /// On the main chain, and on any other that holds anchors: how many.
    pub proof_count: Option<u64>,
    /// On the main chain: how many other chains there are.
    pub registered_sub_chains: Option<u64>,
    /// As in [`ChainSummary`].
    pub state: String,
}

/// The answer to a request to create, flush, lock down or resume a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Done {
    /// Always true.
    pub success: bool,
    /// What was done.
    pub message: String,
    /// The chain.
    pub chain_name: String,
}

/// A block, in HieraChain's shape. Its hashes are those of the Fabric-X block that is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    /// Its number.
    pub index: u64,
    /// The hash of its header.
    pub hash: String,
    /// The hash of the block before it, or `0` in block 0.
    pub previous_hash: String,
    /// The hash of its entries, which its header holds.
    pub data_hash: String,
    /// When it was sealed.
    pub timestamp: f64,
    /// The RFC 6962 root over its entries.
    pub merkle_root: String,
    /// Always 0.
    pub nonce: u64,
    /// The organisation that signed it. Block 0 has none.
    pub creator_id: Option<String>,
    /// The orderer's ECDSA signature, in DER. Block 0 has none.
    pub signature: Option<String>,
    /// How many entries it has.
    pub events_count: usize,
    /// Its entries. Those that are not events are shown as events of the entity `SYSTEM`.
    pub events: Vec<RawJson>,
    /// If asked for: the whole block as protobuf, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
}

/// Some of a chain's blocks, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockPage {
    /// The chain.
    pub chain_name: String,
    /// The blocks. Large ones may be fewer than `limit`.
    pub blocks: Vec<Block>,
    /// The chain's height.
    pub total_blocks: u64,
    /// The first block asked for.
    pub offset: u64,
    /// The most blocks asked for.
    pub limit: u64,
    /// Always false: off-chain data is never fetched.
    pub resolved: bool,
}

/// Some of an entity's events, chain by chain and oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    /// The entity.
    pub entity_id: String,
    /// The chains that these events are on.
    pub chains: Vec<String>,
    /// The events as stored, each also with its `chain`, `block`, `index` and `status`.
    pub events: Vec<RawJson>,
    /// Asks for the next page. `None` on the last.
    pub next_cursor: Option<String>,
}

/// A key's committed value.
#[derive(Clone, Debug, Deserialize)]
pub struct State {
    /// 0 after the key's first write, and 1 more after each later one.
    pub version: u64,
    /// For an entity, its latest committed event.
    pub value: RawJson,
}
