//! The response bodies for looking up many outcomes and for reading the committed state.

use serde::{Deserialize, Serialize};

use crate::{Outcome, RawJson};

/// The response to a request for the outcomes of many events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcomes {
    /// The outcome for each id, in the order of the request, or `None` if the chain has no such
    /// event.
    pub outcomes: Vec<Option<Outcome>>,
}

/// A key of a namespace, with its committed value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateRow {
    /// The key, encoded as `key_encoding` says.
    pub key: String,
    /// How the key is encoded: `text` or `hex`.
    pub key_encoding: String,
    /// The key's version, which is 0 after its first write and rises by 1 with each later write.
    pub version: u64,
    /// The value itself if it is JSON, and otherwise a string that encodes it.
    pub value: RawJson,
    /// How the value is encoded: `json`, `text` or `hex`.
    pub value_encoding: String,
}

/// One page of a namespace's rows, ordered by key.
#[derive(Clone, Debug, Deserialize)]
pub struct StatePage {
    /// The rows of this page.
    pub rows: Vec<StateRow>,
    /// The cursor that requests the next page, or `None` on the last page.
    pub next_cursor: Option<String>,
}

/// Identifies the chain and the height whose state a response reflects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AsOf {
    /// The chain's name, or `None` until block 0 is committed.
    pub chain: Option<String>,
    /// The response reflects at least this many blocks.
    pub height: u64,
}

/// The name of the HTTP header in which a SubChain tells a query service whose state it asks for.
/// The value is the chain's name, a space, and the chain's channel id.
#[doc(hidden)]
pub const CHAIN_HEADER: &str = "selvage-chain";
