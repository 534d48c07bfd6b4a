//! Tiles, the static files in which a log serves its tree, and their paths.

use std::{fmt, ops::Range};

use selvage_ledger::{Hash, merkle};

use crate::{text, tree::Subtree};

/// The number of the tree's levels that one tile spans.
const HEIGHT: u32 = 8;
/// The number of hashes or entries in a full tile.
const WIDTH: u64 = 1 << HEIGHT;

/// A run of up to 256 hashes or entries. It is displayed as its path after `tile/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tile {
    level: Level,
    index: u64,
    width: u64,
}

/// What a tile holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The entries themselves, as a [bundle](crate::bundle).
    Entries,
    /// The hashes of the subtrees of this height, which is a multiple of 8.
    Hashes(u32),
}

impl Tile {
    /// Parses a path such as `1/x001/234.p/17`. Returns `None` if no tree has such a tile.
    pub fn parse(path: &str) -> Option<Self> {
        let (level, rest) = path.split_once('/')?;
        let level = match level {
            "entries" => Level::Entries,
            level => Level::Hashes(text::number(level).filter(|it| *it < 8)? as u32 * HEIGHT),
        };
        let (index, width) = match rest.split_once(".p/") {
            Some((index, width)) => (index, text::number(width).filter(|it| *it < WIDTH)?),
            None => (rest, WIDTH),
        };
        let tile = Self { level, index: index.replace(['x', '/'], "").parse().ok()?, width };
        let end = tile.index.checked_mul(WIDTH)?.checked_add(width)?;
        end.checked_mul(1 << tile.height())?;
        (width > 0 && tile.to_string() == path).then_some(tile)
    }

    /// Returns the tile from which the hash of `subtree` is computed, in a tree of `size` leaves
    /// that contains the subtree.
    pub fn holding(subtree: Subtree, size: u64) -> Self {
        let height = subtree.height - subtree.height % HEIGHT;
        let index = (subtree.last_leaf() >> height) / WIDTH;
        let width = WIDTH.min((size >> height) - index * WIDTH);
        Self { level: Level::Hashes(height), index, width }
    }

    /// Returns the entry bundles of a tree of `size` leaves, in order.
    pub fn bundles(size: u64) -> impl DoubleEndedIterator<Item = Self> {
        let width = move |index: u64| WIDTH.min(size - index * WIDTH);
        (0..size.div_ceil(WIDTH)).map(move |index| Self {
            level: Level::Entries,
            index,
            width: width(index),
        })
    }

    /// Returns what the tile holds.
    pub fn level(&self) -> Level {
        self.level
    }

    /// Returns the indexes of the entries or subtrees that the tile holds.
    pub fn indexes(&self) -> Range<u64> {
        self.index * WIDTH..self.index * WIDTH + self.width
    }

    /// Returns the size of the smallest tree that has this tile.
    pub fn tree_size(&self) -> u64 {
        self.indexes().end << self.height()
    }

    /// Computes the hash of `subtree` from the `content` of the tile that is
    /// [holding](Self::holding) it. Returns `None` if the content has the wrong length.
    pub fn hash_of(&self, subtree: Subtree, content: &[u8]) -> Option<Hash> {
        let (hashes, []) = content.as_chunks::<32>() else { return None };
        if hashes.len() as u64 != self.width {
            return None;
        }
        let above = subtree.height % HEIGHT;
        let first = ((subtree.index << above) % WIDTH) as usize;
        let mut row = hashes.get(first..first + (1 << above))?.to_vec();
        while row.len() > 1 {
            row = row.chunks(2).map(|pair| merkle::node(&pair[0], &pair[1])).collect();
        }
        row.pop()
    }

    fn height(&self) -> u32 {
        if let Level::Hashes(height) = self.level { height } else { 0 }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.level {
            Level::Entries => f.write_str("entries")?,
            Level::Hashes(height) => write!(f, "{}", height / HEIGHT)?,
        }
        for group in (1..=self.index.checked_ilog(1000).unwrap_or(0)).rev() {
            write!(f, "/x{:03}", self.index / 1000u64.pow(group) % 1000)?;
        }
        write!(f, "/{:03}", self.index % 1000)?;
        if self.width < WIDTH { write!(f, ".p/{}", self.width) } else { Ok(()) }
    }
}
