//! The bodies for reads of many outcomes and of the committed state.

use serde::{Deserialize, Serialize};

use crate::{Outcome, RawJson};

/// The answer to a question about many events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcomes {
    /// One for each id, in the order asked. `None` if the chain has no such event.
    pub outcomes: Vec<Option<Outcome>>,
}

/// A key of a namespace, with its committed value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateRow {
    /// The key.
    pub key: String,
    /// `text` or `hex`.
    pub key_encoding: String,
    /// 0 after the key's first write, and 1 more after each later one.
    pub version: u64,
    /// The value itself if it is JSON, and otherwise a string.
    pub value: RawJson,
    /// `json`, `text` or `hex`.
    pub value_encoding: String,
}

/// Some of a namespace's rows, in the order of their keys.
#[derive(Clone, Debug, Deserialize)]
pub struct StatePage {
    /// The rows.
    pub rows: Vec<StateRow>,
    /// Asks for the next page. `None` on the last.
    pub next_cursor: Option<String>,
}

/// The state that an answer comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AsOf {
    /// Its chain, once block 0 is committed.
    pub chain: Option<String>,
    /// It reflects at least this many blocks.
    pub height: u64,
}
