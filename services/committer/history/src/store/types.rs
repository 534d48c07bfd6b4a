//! What both kinds of store take and return.

use std::path::PathBuf;

use selvage_ledger::Hash;
use serde::{Deserialize, Serialize};

use crate::record::Record;

/// The version of everything that the index stores. An index of an older format is rebuilt, so a
/// change needs no migration.
const FORMAT: u32 = 4;
/// An event with more JSON than this is large, and its JSON is read on its own. That bounds the
/// memory of a read of many events.
pub(super) const SMALL_JSON_BYTES: usize = 8 << 10;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why the index could not be read or written. Clients may see these messages, but not their causes.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings of the database are wrong, or the Committer's own tables cannot be used now.
    #[error(transparent)]
    Database(#[from] selvage_state::Error),
    /// The server or the disk failed, and may work again later.
    #[error("the store of the history index is unavailable")]
    Unavailable(#[source] Cause),
    /// The store holds no index.
    #[error("the history index does not exist yet")]
    Absent,
    /// The index is damaged, outdated or of another chain, for the reason given.
    #[error("the history index is being rebuilt, since {0}")]
    Unusable(String),
    /// A later release wrote the index, and may still be using it.
    #[error(
        "the history index has format {0}, and this release knows formats up to {FORMAT}; upgrade \
         it, or delete the index"
    )]
    NewerFormat(u32),
    /// The embedded store's directory is locked.
    #[error("{} is in use; give the history service a database.path of its own", .0.display())]
    InUse(PathBuf),
}

impl Error {
    pub(crate) fn unusable(why: impl Into<String>) -> Self {
        Self::Unusable(why.into())
    }
}

/// What an index holds. It is stored as JSON, in the same transaction as each write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) format: u32,
    pub(crate) namespace: String,
    /// A random number that each batch replaces, so that no two states of a store look alike.
    pub(crate) revision: u64,
    /// How many blocks are indexed.
    pub(crate) height: u64,
    /// The next block, if only its first entries are indexed.
    pub(crate) unfinished: Option<UnfinishedBlock>,
    /// How many events are indexed, including those of an unfinished block.
    pub(crate) events: u64,
    /// How many rows there are, beside the events.
    pub(crate) rows: u64,
}

/// A block that has too many terms for one batch. No request sees its events until it is finished.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct UnfinishedBlock {
    pub(crate) hash: Hash,
    /// How many of its entries are indexed.
    pub(crate) entries: u32,
}

impl Position {
    /// Returns the position of a new index of `namespace`.
    pub(crate) fn empty(namespace: &str) -> Self {
        let (namespace, revision) = (namespace.into(), rand::random());
        Self {
            format: FORMAT,
            namespace,
            revision,
            height: 0,
            unfinished: None,
            events: 0,
            rows: 0,
        }
    }

    pub(super) fn encode(&self) -> String {
        serde_json::to_string(self).expect("strings and integers always serialise")
    }

    /// Decodes a position. It must encode to the same text again, since a write compares texts.
    pub(super) fn decode(stored: &[u8]) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        match serde_json::from_slice(stored).map(|Versioned { format }| format) {
            Ok(older @ ..FORMAT) => Err(Error::unusable(format!("it has the old format {older}"))),
            Ok(newer) if newer > FORMAT => Err(Error::NewerFormat(newer)),
            _ => (serde_json::from_slice(stored).ok())
                .filter(|position: &Self| position.encode().as_bytes() == stored)
                .ok_or_else(|| Error::unusable("its position cannot be decoded")),
        }
    }
}

/// A posting list, or another of the kinds of row that `keys.rs` describes.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
}

/// The direction of a scan or a search.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Ascending,
    Descending,
}

/// The changes that index one batch of blocks.
pub(crate) struct Write {
    /// The position that the store must have.
    pub(crate) base: Position,
    /// The position that it gets.
    pub(crate) position: Position,
    pub(crate) records: Vec<Record>,
    /// The keys of the rows to delete. A key may be inserted again.
    pub(crate) deleted: Vec<Vec<u8>>,
    /// The new rows, in the order of their keys.
    pub(crate) inserted: Vec<Row>,
}
