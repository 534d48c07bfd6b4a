//! Sets of digests, and the form in which a SubChain sends them to the history service.

use std::sync::Arc;

use bytes::{Buf, BufMut};

/// A set names the blocks of its values only up to this many.
const BLOCKS_MAX: usize = 1 << 16;

/// The digests of the erasable values that match a condition. It keeps the first 128 bits of each.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matches {
    keys: Arc<[u128]>,
    blocks: Arc<[u64]>,
}

impl Matches {
    /// Creates the set of the digests that have these [keys](Self::key), and are in these blocks.
    pub fn new(mut keys: Vec<u128>, mut blocks: Vec<u64>) -> Self {
        keys.sort_unstable();
        blocks.sort_unstable();
        blocks.dedup();
        if blocks.len() > BLOCKS_MAX {
            blocks.clear();
        }
        Self { keys: keys.into(), blocks: blocks.into() }
    }

    /// Returns the blocks of the values in order, unless they are too many to be worth naming.
    pub fn blocks(&self) -> Option<&[u64]> {
        Some(&*self.blocks).filter(|blocks| !blocks.is_empty())
    }

    /// Returns the part of a digest that a set keeps.
    pub fn key(digest: &[u8]) -> u128 {
        digest.first_chunk().copied().map_or(0, u128::from_be_bytes)
    }

    /// Returns the first 32 bits of a digest, by which an index lists it.
    pub fn prefix(digest: &[u8]) -> u32 {
        (Self::key(digest) >> 96) as u32
    }

    /// Returns whether no value matches.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns whether the set has `digest`.
    pub fn contains(&self, digest: &[u8]) -> bool {
        self.keys.binary_search(&Self::key(digest)).is_ok()
    }

    /// Returns whether the set has a digest with this [prefix](Self::prefix).
    pub fn has_prefix(&self, prefix: u32) -> bool {
        self.keys.binary_search_by_key(&prefix, |key| (key >> 96) as u32).is_ok()
    }

    /// Encodes the sets of a search's conditions, each as a list of keys and a list of blocks.
    pub fn encode(all: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for Self { keys, blocks } in all {
            bytes.put_u32(keys.len() as u32);
            keys.iter().for_each(|key| bytes.put_u128(*key));
            bytes.put_u32(blocks.len() as u32);
            blocks.iter().for_each(|block| bytes.put_u64(*block));
        }
        bytes
    }

    /// Decodes the result of [`Self::encode`].
    pub fn decode(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut all = Vec::new();
        while !bytes.is_empty() {
            let keys = (0..bytes.try_get_u32().ok()?).map(|_| bytes.try_get_u128().ok());
            let keys = keys.collect::<Option<_>>()?;
            let blocks = (0..bytes.try_get_u32().ok()?).map(|_| bytes.try_get_u64().ok());
            all.push(Self::new(keys, blocks.collect::<Option<_>>()?));
        }
        Some(all)
    }
}
