//! The statuses and rows that a snapshot of the database should have, sorted on disk.

use std::{collections::BTreeSet, path::Path};

use anyhow::Context;
use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use prost::Message;
use selvage_ledger::{BlockNumber, Height, Status};
use selvage_sidecar::Finished;
use selvage_state::{Outcome, audit::Dump};
use selvage_task::blocking;
use sha2::{Digest, Sha256};

const CACHE_BYTES: u64 = 32 << 20;
const MEMTABLE_BYTES: u64 = 16 << 20;

/// What a database should hold after the blocks that have been added.
pub(super) struct Expected {
    tables: Tables,
    namespaces: BTreeSet<String>,
    uncommitted: u64,
}

#[derive(Clone)]
struct Tables {
    /// An [`Entry`] for each transaction id.
    statuses: Keyspace,
    /// A [`Key`] for each namespace's id followed by a zero byte and a key.
    rows: Keyspace,
    _database: Database,
}

#[derive(Clone, Message)]
struct Entry {
    #[prost(uint64, tag = 1)]
    block: u64,
    #[prost(uint32, tag = 2)]
    index: u32,
    #[prost(int32, tag = 3)]
    status: i32,
}

#[derive(Message)]
struct Key {
    /// How often the chain has written the key, including writes that the snapshot lacks.
    #[prost(uint64, tag = 1)]
    writes: u64,
    /// The last write that the snapshot has.
    #[prost(message, optional, tag = 2)]
    row: Option<ExpectedRow>,
}

/// The row that a key should have.
#[derive(Message)]
pub(super) struct ExpectedRow {
    #[prost(uint64, tag = 1)]
    pub(super) version: u64,
    /// The SHA-256 of the value.
    #[prost(bytes = "vec", tag = 2)]
    pub(super) value_hash: Vec<u8>,
    /// The block that wrote the value.
    #[prost(uint64, tag = 3)]
    pub(super) block: u64,
}

impl Expected {
    /// Creates empty tables in `directory`.
    pub(super) fn create(directory: &Path) -> anyhow::Result<Self> {
        let open = || {
            let database = Database::builder(directory).cache_size(CACHE_BYTES).open()?;
            let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
            let [statuses, rows] = ["statuses", "rows"].map(|it| database.keyspace(it, options));
            fjall::Result::Ok(Tables { statuses: statuses?, rows: rows?, _database: database })
        };
        let tables = open().with_context(|| format!("cannot create {}", directory.display()))?;
        Ok(Self { tables, namespaces: BTreeSet::new(), uncommitted: 0 })
    }

    /// Adds the chain's next block. If the snapshot may have only part of it, pass the snapshot as
    /// `partial`, and only the transactions whose ids it knows are expected.
    pub(super) async fn add(
        &mut self,
        block: Finished,
        partial: Option<&Dump>,
    ) -> anyhow::Result<()> {
        let stored = block.statuses().filter(|(_, status)| status.is_stored());
        let stored = Vec::from_iter(stored.filter_map(|(height, status)| {
            Some((block.tx_id(height.index)?, Outcome { height, status }))
        }));
        let mut is_held = vec![true; stored.len()];
        if let Some(dump) = partial {
            let ids = Vec::from_iter(stored.iter().map(|(id, _)| id.as_bytes()));
            let known = dump.known_ids(&ids).await?;
            is_held = ids.iter().map(|id| known.contains(*id)).collect();
            self.uncommitted += is_held.iter().filter(|is_held| !**is_held).count() as u64;
        }
        let (tables, mut namespaces) = (self.tables.clone(), std::mem::take(&mut self.namespaces));
        let write = move || {
            for ((id, outcome), is_held) in stored.into_iter().zip(is_held) {
                tables.add(&block, id, outcome, is_held, &mut namespaces)?;
            }
            anyhow::Ok(namespaces)
        };
        self.namespaces = blocking(write).await.context("cannot write a temporary file")?;
        Ok(())
    }

    /// Returns how many transactions of the added blocks the snapshot does not have yet.
    pub(super) fn uncommitted(&self) -> u64 {
        self.uncommitted
    }

    /// Returns the ids of the namespaces that have been written to.
    pub(super) fn namespaces(&self) -> &BTreeSet<String> {
        &self.namespaces
    }

    /// Iterates over the statuses in the order of their ids.
    pub(super) fn statuses(&self) -> impl Iterator<Item = anyhow::Result<(Vec<u8>, Outcome)>> {
        self.tables.statuses.iter().map(|item| {
            let (id, entry) = item.into_inner()?;
            let Entry { block, index, status } = Entry::decode(&entry[..])?;
            let height = Height::new(BlockNumber(block), index);
            Ok((id.to_vec(), Outcome { height, status: Status(status) }))
        })
    }

    /// Iterates over the rows of a namespace in the order of their keys.
    pub(super) fn rows(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = anyhow::Result<(Vec<u8>, ExpectedRow)>> {
        let prefix = row_key(namespace, b"");
        let start = prefix.len();
        let read = move |item: fjall::Guard| {
            let (key, stored) = item.into_inner()?;
            anyhow::Ok(Key::decode(&stored[..])?.row.map(|row| (key[start..].to_vec(), row)))
        };
        self.tables.rows.prefix(prefix).map(read).filter_map(Result::transpose)
    }
}

impl Tables {
    /// Records one transaction of `block`, which the snapshot has if `is_held`. Performs blocking I/O.
    fn add(
        &self,
        block: &Finished,
        id: String,
        Outcome { height, status }: Outcome,
        is_held: bool,
        namespaces: &mut BTreeSet<String>,
    ) -> anyhow::Result<()> {
        if is_held {
            let entry = Entry { block: height.block.0, index: height.index, status: status.0 };
            self.statuses.insert(id.into_bytes(), entry.encode_to_vec())?;
        }
        for (namespace, key, value) in block.writes(height.index) {
            let key = row_key(&namespace, &key);
            namespaces.insert(namespace);
            let mut state = Key::decode(self.rows.get(&key)?.as_deref().unwrap_or_default())?;
            if is_held {
                let (version, value_hash) = (state.writes, Sha256::digest(value).to_vec());
                state.row = Some(ExpectedRow { version, value_hash, block: height.block.0 });
            }
            state.writes += 1;
            self.rows.insert(key, state.encode_to_vec())?;
        }
        Ok(())
    }
}

fn row_key(namespace: &str, key: &[u8]) -> Vec<u8> {
    [namespace.as_bytes(), &[0], key].concat()
}
