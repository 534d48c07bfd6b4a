//! The types that identify a block, a version of a key and a transaction.
//!
//! Each wraps the plain value that protobuf, JSON and SQL carry, at no cost.

use std::{num::ParseIntError, ops::Deref, str::FromStr};

use derive_more::Display;

/// The number of one block. The first block is number 0.
///
/// A count of blocks, such as a chain's height, is a plain `u64`. The methods here convert between
/// the two. They saturate, since a block number may come from untrusted input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct BlockNumber(pub u64);

impl BlockNumber {
    /// Block 0, which holds the chain's first config.
    pub const GENESIS: Self = Self(0);

    /// Returns the block that comes next in a chain of `block_count` blocks.
    pub const fn after(block_count: u64) -> Self {
        Self(block_count)
    }

    /// Returns the last block of a chain of `block_count` blocks, unless the chain is empty.
    pub fn last_of(block_count: u64) -> Option<Self> {
        Self::after(block_count).previous()
    }

    /// Returns the block after this one.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Returns the block before this one, unless this is block 0.
    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }

    /// Returns how many blocks precede this one.
    pub const fn blocks_before(self) -> u64 {
        self.0
    }

    /// Returns how many blocks a chain has if this is its last.
    pub const fn blocks_through(self) -> u64 {
        self.next().0
    }

    /// Returns whether a chain of `block_count` blocks includes this one.
    pub const fn is_within(self, block_count: u64) -> bool {
        self.0 < block_count
    }
}

impl FromStr for BlockNumber {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// The version of a key in the state: 0 after its first write, and 1 more after each later one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

impl Version {
    /// Returns a key's version after one or more `writes`. `before` is `None` if it was absent.
    pub fn after_writes(before: Option<Self>, writes: u64) -> Self {
        Self(before.map_or(writes - 1, |Self(version)| version + writes))
    }
}

/// The id of a transaction or an event, borrowed from the message that holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct TxId<'a>(pub &'a str);

impl<'a> TxId<'a> {
    /// Returns the id's bytes, for as long as the message that holds them lives.
    pub const fn as_bytes(self) -> &'a [u8] {
        self.0.as_bytes()
    }
}

impl Deref for TxId<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        self.0
    }
}

impl From<TxId<'_>> for String {
    fn from(id: TxId<'_>) -> Self {
        id.0.into()
    }
}
