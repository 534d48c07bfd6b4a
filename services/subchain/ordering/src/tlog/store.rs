//! Writing the stored tree. Every function here performs blocking I/O.
//!
//! The tree is a function of the blocks. After a crash it may be shorter or longer than the block
//! store, and it may be damaged or left over from another history. Opening it keeps only what the
//! blocks confirm.

use prost::Message;
use selvage_ledger::BlockNumber;
use selvage_proof::{Hex, LogEntry, Origin};
use selvage_storage::{self as storage, Directory, Format, Log};
use selvage_telemetry::Causes;
use selvage_tlog::tree::Frontier;
use tokio_util::sync::CancellationToken;

use super::tree::{Leaf, Tree};
use crate::Error;

const FORMAT: Format = Format { name: "transparency log", magic: *b"SLVGTLOG", version: 1 };
/// Opening the store reads its last segment, and keeps four bytes in memory for each record there.
const SEGMENT_BYTES: u32 = 4 << 20;

/// The only writer of the tree.
pub(super) struct TreeStore {
    log: Log,
    tree: Tree,
    frontier: Frontier,
    /// The last block that records a restore, or 0 if there is none.
    restore: u64,
}

impl TreeStore {
    /// Opens or creates the tree of a chain that has `height` blocks, whose entries `read` supplies.
    pub(super) fn open(
        directory: &Directory,
        genesis: Hex,
        height: u64,
        read: impl Fn(BlockNumber) -> Result<Option<LogEntry>, Error>,
    ) -> Result<Self, Error> {
        let fault = match Self::open_files(directory, genesis, height) {
            Ok((store, None)) => return Ok(store),
            // A block's hash and stamp commit to all earlier ones, so one comparison is enough.
            Ok((store, Some(last))) => {
                if read(BlockNumber(store.size() - 1))? == Some(last) {
                    return Ok(store);
                }
                format!("{} belongs to other blocks", directory.path().display())
            }
            Err(error) if error.damaged_path().is_some() => Causes(&error).to_string(),
            Err(error) => return Err(error.into()),
        };
        tracing::warn!("{fault}; rebuilding the transparency log from the blocks");
        Self::clear(directory)?;
        Ok(Self::open_files(directory, genesis, height)?.0)
    }

    /// Opens at most `height` leaves. Also returns the entry in the last one.
    fn open_files(
        directory: &Directory,
        genesis: Hex,
        height: u64,
    ) -> storage::Result<(Self, Option<LogEntry>)> {
        let mut log = Log::open(directory, FORMAT)?.with_segment_bytes(SEGMENT_BYTES);
        if let first @ 1.. = log.reader().numbers().start {
            return Err(log.reader().gap(0..first));
        }
        if log.reader().numbers().end > height {
            log.truncate(height)?;
        }
        let records = log.reader().clone();
        let (size, origin) = (records.numbers().end, Origin { genesis, restore: None });
        let mut tree = Tree { records, size, origin, damaged: CancellationToken::new() };
        let frontier = Frontier::read(size, |subtree| tree.subtree(subtree))?;
        let (mut restore, mut entry) = (0, None);
        if let Some(last) = size.checked_sub(1) {
            tree.origin = tree.checkpoint(size)?.0;
            (restore, entry) = (tree.leaf(last)?.restore, Some(tree.entry(last)?));
        }
        Ok((Self { log, tree, frontier, restore }, entry))
    }

    /// Deletes the tree, which must not be open. The newest segment goes first, so that a crash
    /// leaves no gap.
    pub(super) fn clear(directory: &Directory) -> storage::Result<()> {
        let _lock = directory.own()?;
        let names = directory.list()?;
        let mut segments = names.iter().rev().filter(|name| name.ends_with(".log"));
        segments.try_for_each(|name| directory.remove(name))
    }

    /// Returns the number of blocks in the tree.
    pub(super) fn size(&self) -> u64 {
        self.tree.size
    }

    /// Returns the tree as it is now.
    pub(super) fn tree(&self) -> Tree {
        self.tree.clone()
    }

    /// Adds the `entry` of the next block, which may record a restore. After an error, the store must
    /// be opened again.
    pub(super) fn append(&mut self, entry: LogEntry, is_restore: bool) -> storage::Result<()> {
        let mut origin = self.tree.origin;
        if is_restore {
            (self.restore, origin.restore) = (self.size(), Some(entry.restore_hash()));
        }
        let subtrees = self.frontier.push(&entry.0).concat();
        let leaf = Leaf { entry: entry.0.into(), subtrees, restore: self.restore };
        self.log.append(&leaf.encode_to_vec())?;
        (self.tree.size, self.tree.origin) = (self.frontier.size(), origin);
        Ok(())
    }

    /// Makes the tree durable.
    pub(super) fn sync(&self) -> storage::Result<()> {
        self.log.sync()
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use selvage_ledger::{block, merkle};
    use selvage_proto::common::Block;
    use selvage_testkit::{MemoryDisk, seeds};
    use selvage_tlog::{Tile, tree};

    use super::*;

    fn chain(height: u64, fork: u8) -> Vec<Block> {
        (0..height).map(|number| block::new(BlockNumber(number), &[fork], Vec::new())).collect()
    }

    fn entries(blocks: &[Block]) -> Vec<[u8; 64]> {
        blocks.iter().map(|block| LogEntry::of(block).unwrap().0).collect()
    }

    /// Opens the store and adds the blocks that it lacks. Also returns how many it had kept.
    fn follow(disk: &MemoryDisk, blocks: &[Block]) -> Result<(TreeStore, u64), Error> {
        let directory = Directory::new(disk.clone(), "/log");
        let read = |number: BlockNumber| Ok(blocks.get(number.0 as usize).and_then(LogEntry::of));
        let store = TreeStore::open(&directory, Hex([1; 32]), blocks.len() as u64, read)?;
        let (kept, mut store) =
            (store.size(), TreeStore { log: store.log.with_segment_bytes(700), ..store });
        entries(&blocks[kept as usize..])
            .into_iter()
            .try_for_each(|it| store.append(LogEntry(it), false))?;
        store.sync()?;
        Ok((store, kept))
    }

    /// Returns whether every root can be read. Asserts that each one that can is that of `blocks`.
    fn is_whole(tree: &Tree, blocks: &[Block]) -> bool {
        assert_eq!(tree.size, blocks.len() as u64);
        (1..=blocks.len()).all(|size| {
            let expected = merkle::root(&entries(&blocks[..size]));
            tree.checkpoint(size as u64).map(|(_, head)| assert_eq!(head.root, expected)).is_ok()
        })
    }

    #[test]
    fn tiles_and_proofs_are_those_of_the_blocks() {
        let blocks = chain(600, 0);
        let (tree, entries) =
            (follow(&MemoryDisk::default(), &blocks).unwrap().0.tree(), entries(&blocks));
        let tile = |path| tree.tile(Tile::parse(path).unwrap()).unwrap();
        let leaves = Vec::from_iter(entries[512..].iter().flat_map(|entry| merkle::leaf(entry)));
        assert_eq!(tile("0/002.p/88"), leaves);
        let roots = [merkle::root(&entries[..256]), merkle::root(&entries[256..512])];
        assert_eq!(tile("1/000.p/2"), roots.concat());
        let bundle = entries[256..512].iter().flat_map(|entry| [&[0, 64][..], entry].concat());
        assert_eq!(tile("entries/001"), Vec::from_iter(bundle));

        let head = |size| tree.checkpoint(size).unwrap().1;
        assert_eq!(tree.proof(tree::inclusion(300, 600)).unwrap(), merkle::path(&entries, 300));
        assert!(head(600).extends(&head(77), &tree.proof(tree::consistency(77, 600)).unwrap()));
    }

    #[test]
    fn power_cut_at_any_step_leaves_a_tree_that_catches_up() {
        let blocks = chain(14, 0);
        for seed in seeds(0..3) {
            let random = &mut StdRng::seed_from_u64(seed);
            for steps in 0.. {
                // The tree is of another history, so the steps include those that delete it.
                let disk = MemoryDisk::default();
                follow(&disk, &chain(9, 1)).unwrap();
                disk.fail_after(steps);
                let is_done = follow(&disk, &blocks).is_ok();
                let disk = disk.cut_power_keeping(|| random.random_bool(0.5));
                let (store, kept) = follow(&disk, &blocks).unwrap();
                assert!(is_whole(&store.tree(), &blocks), "seed {seed}, step {steps}");
                if is_done {
                    assert_eq!(kept, 14);
                    break;
                }
            }
        }
    }

    #[test]
    fn tree_keeps_only_what_the_blocks_confirm() {
        let disk = MemoryDisk::default();
        for (blocks, expected) in [(chain(20, 0), 0), (chain(8, 0), 8), (chain(12, 1), 0)] {
            let (store, kept) = follow(&disk, &blocks).unwrap();
            assert_eq!(kept, expected);
            assert!(is_whole(&store.tree(), &blocks));
        }
    }

    #[test]
    fn damaged_file_never_gives_a_wrong_hash_and_is_rebuilt() {
        let (blocks, good) = (chain(20, 0), MemoryDisk::default());
        follow(&good, &blocks).unwrap();
        let is_segment = |path: &PathBuf| path.extension().is_some_and(|it| it == "log");
        let segments = Vec::from_iter(good.files("/log").into_keys().filter(is_segment));
        assert!(segments.len() > 2);
        let damages: [fn(&MemoryDisk, &PathBuf); 4] = [
            |disk, path| disk.lose(path),
            |disk, path| disk.damage(path, |bytes| bytes.truncate(100)),
            |disk, path| disk.damage(path, |bytes| bytes[0] ^= 1),
            |disk, path| disk.damage(path, |bytes| bytes[70] ^= 1),
        ];
        for (path, damage) in segments.iter().flat_map(|path| damages.map(|it| (path, it))) {
            let disk = good.copy();
            damage(&disk, path);
            if !is_whole(&follow(&disk, &blocks).unwrap().0.tree(), &blocks) {
                TreeStore::clear(&Directory::new(disk.clone(), "/log")).unwrap();
                assert!(is_whole(&follow(&disk, &blocks).unwrap().0.tree(), &blocks));
            }
        }
    }
}
