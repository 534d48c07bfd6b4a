//! The bodies of the routes that search a chain's history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::RawJson;

/// One page of the events that match a search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchPage {
    /// The events as stored, each also with its `chain`, `block`, `index` and `status`. One that
    /// has been corrected also has `corrected_by`.
    pub events: Vec<RawJson>,
    /// The `cursor` with which to ask for the next page. It is `None` on the last page.
    pub next_cursor: Option<String>,
    /// How many blocks were searched.
    pub indexed_height: u64,
}

/// An entity's state and version, now or at an earlier point of the chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EntityState {
    /// The entity's id.
    pub entity_id: String,
    /// 0 after the entity's first committed event, and 1 more after each later one.
    pub version: u64,
    /// The entity's latest committed event at that point, exactly as it is stored.
    pub state: RawJson,
    /// The latest value of each top-level detail, with corrections applied, as a JSON object. It is
    /// `None` if the details have exceeded 1 MiB.
    pub details: Option<RawJson>,
    /// How many events of each type the entity has had, with corrections applied. It is `None` if
    /// there are more than 1,000 types.
    pub types: Option<BTreeMap<String, u64>>,
    /// The id of the last event in the corrected order. It is `None` if every event is voided.
    pub last_event_id: Option<String>,
    /// The number of the block that holds the event in `state`.
    pub block: u64,
    /// The index of that event in its block.
    pub index: u32,
    /// How many blocks were searched.
    pub indexed_height: u64,
}

/// The counts of the events that match a search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventSummary {
    /// How many events match.
    pub total: u64,
    /// How many of them have each event type.
    pub by_type: BTreeMap<String, u64>,
    /// The length of each bucket: `hour` or `day`.
    pub interval: String,
    /// The hours or days in which a matching event occurred, oldest first.
    pub buckets: Vec<SummaryBucket>,
    /// How many blocks were searched.
    pub indexed_height: u64,
}

/// The counts of the matching events that occurred in one hour or day, in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SummaryBucket {
    /// When the hour or day starts, in Unix seconds.
    pub start: i64,
    /// How many events occurred in it.
    pub total: u64,
    /// How many of them have each event type.
    pub by_type: BTreeMap<String, u64>,
}

/// What a SubChain tells the history service with each request that it passes on.
///
/// The history service trusts this header, and refuses a request without it. The SubChain must
/// therefore build the header itself, and never copy it from a client's request.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchContext {
    /// The chain's height, read after the client's request arrived.
    pub height: u64,
    /// The hash of the last block at that height, in hex.
    pub head_hash: String,
    /// Whose events the client may read.
    pub access: SearchAccess,
    /// The client may read only the entities whose id starts with one of these texts. `None` sets no
    /// such bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entity_prefixes: Option<Vec<String>>,
    /// If this is set, the SubChain has searched the erasable values of only these blocks. A page
    /// then ends with them, and its cursor names the [next block](Self::next_block).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<std::ops::Range<u64>>,
}

/// Whose events the client of a search may read.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchAccess {
    /// The client may read every event.
    All,
    /// The client may read only the events of its API key's party.
    Party {
        /// The key's `user_id`.
        name: String,
        /// The key's `organisation`.
        organisation: Option<String>,
    },
}

impl SearchContext {
    /// The name of the HTTP header that carries the context.
    pub const HEADER: &str = "selvage-search-context";

    /// Returns the block at which the page for `cursor` starts, if the cursor's fourth part names it.
    pub fn next_block(cursor: &str) -> Option<u64> {
        cursor.split('.').nth(3)?.parse().ok()
    }

    /// Returns the header's value, which is JSON without any character that a header forbids.
    pub fn to_header(&self) -> String {
        let json = serde_json::to_string(self).expect("strings and integers always serialise");
        json.replace('\u{7f}', "\\u007f")
    }
}
