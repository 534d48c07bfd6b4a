//! Reading the stored tree: its roots, proofs and tiles.
//!
//! Record `n` holds the entry of block `n`, and the hash of each complete subtree that ends with
//! it. Any such hash therefore takes one read, and nothing here needs a block.

use std::ops::Range;

use prost::Message;
use selvage_ledger::{Hash, merkle};
use selvage_proof::{Hex, LogEntry, Origin};
use selvage_storage::{LogReader, Result};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use selvage_tlog::{
    Level, Tile, bundle,
    tree::{self, Head, Subtree},
};
use tokio_util::sync::CancellationToken;

use crate::Unavailable;

/// The record of one block.
#[derive(Message)]
pub(super) struct Leaf {
    #[prost(bytes = "vec", tag = 1)]
    pub(super) entry: Vec<u8>,
    /// The hashes of the subtrees that end with this leaf, by height from 1 up.
    #[prost(bytes = "vec", tag = 2)]
    pub(super) subtrees: Vec<u8>,
    /// The last block up to this one that records a restore, or 0 if there is none.
    #[prost(uint64, tag = 3)]
    pub(super) restore: u64,
}

/// The tree as it was at some size. Cheap to clone. Its methods perform blocking I/O, so async code
/// calls them through [`Tree::read`].
#[derive(Clone)]
pub(super) struct Tree {
    pub(super) records: LogReader,
    pub(super) size: u64,
    /// The origin of a checkpoint of this size.
    pub(super) origin: Origin,
    /// Cancelled once a read has found damage, so that the store is rebuilt.
    pub(super) damaged: CancellationToken,
}

impl Tree {
    /// Runs `look` on a thread that may block, and reports any damage that it finds.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Unavailable> {
        let tree = self.clone();
        blocking(move || look(&tree)).await.map_err(|error| {
            if error.damaged_path().is_some() {
                self.damaged.cancel();
            }
            // Anyone may read the log, so only the server's own log names the file.
            tracing::warn!("cannot read the transparency log: {}", Causes(&error));
            Unavailable("the replica cannot read its transparency log at the moment".into())
        })
    }

    pub(super) fn leaf(&self, number: u64) -> Result<Leaf> {
        self.records.decode(number)?.ok_or_else(|| self.records.gap(number..number + 1))
    }

    pub(super) fn entry(&self, number: u64) -> Result<LogEntry> {
        let entry = self.leaf(number)?.entry.try_into();
        entry.map(LogEntry).map_err(|_| self.records.corrupt("an entry has the wrong length"))
    }

    pub(super) fn subtree(&self, subtree: Subtree) -> Result<Hash> {
        let leaf = self.leaf(subtree.last_leaf())?;
        let Some(index) = subtree.height.checked_sub(1) else {
            return Ok(merkle::leaf(&leaf.entry));
        };
        let hash = leaf.subtrees.as_chunks::<32>().0.get(index as usize).copied();
        hash.ok_or_else(|| self.records.corrupt("a record lacks a hash"))
    }

    /// Returns the origin and the head that the log had with `size` blocks, of which there must be
    /// at least one.
    pub(super) fn checkpoint(&self, size: u64) -> Result<(Origin, Head)> {
        let restore = match self.leaf(size - 1)?.restore {
            0 => None,
            block => Some(self.entry(block)?.restore_hash()),
        };
        let root = tree::hash(0..size, |subtree| self.subtree(subtree))?;
        Ok((Origin { restore, ..self.origin }, Head { size, root }))
    }

    /// Returns the hashes of the ranges that make up a proof.
    pub(super) fn proof(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Hash>> {
        ranges.into_iter().map(|range| tree::hash(range, |subtree| self.subtree(subtree))).collect()
    }

    /// Returns the inclusion proof of `block` in the tree of `size` blocks.
    pub(super) fn path(&self, block: u64, size: u64) -> Result<Vec<Hex>> {
        Ok(self.proof(tree::inclusion(block, size))?.into_iter().map(Hex).collect())
    }

    /// Returns the content of a tile that this tree has.
    pub(super) fn tile(&self, tile: Tile) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        for index in tile.indexes() {
            match tile.level() {
                Level::Entries => bundle::push(&mut content, &self.entry(index)?.0),
                Level::Hashes(height) => content.extend(self.subtree(Subtree { height, index })?),
            }
        }
        Ok(content)
    }
}
