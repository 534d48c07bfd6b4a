//! The `metadata` rows, which record the chain that a database follows and how far it has
//! committed. This file interprets and updates them without I/O, for both stores.

use std::collections::BTreeMap;

use bytes::Bytes;
use selvage_ledger::BlockNumber;

use crate::{Error, Outage, format::FORMAT};

/// The key of the last committed block number, which Fabric-X also uses. The value is 8 big-endian
/// bytes.
pub(crate) const LAST_BLOCK: &[u8] = b"last committed block number";
/// The key of the last block's hash. The value is a block number, encoded as in [`LAST_BLOCK`],
/// followed by that block's hash. The number is needed because Fabric-X's VC updates [`LAST_BLOCK`]
/// alone.
const LAST_HASH: &[u8] = b"selvage last block hash";
const CHANNEL: &[u8] = b"selvage channel";
const GENESIS_HASH: &[u8] = b"selvage genesis hash";
/// The key of the reported height: how many blocks must be committed before clients may read. The
/// value is that count, encoded as in [`LAST_BLOCK`], followed by the incarnation in which it was
/// recorded.
const REPORTED: &[u8] = b"selvage reported height";

/// How much of its chain a database has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The first block that is not known to be fully committed. Parts of it and of later blocks may
    /// be committed.
    pub next_block: BlockNumber,
    /// The hash of the block before `next_block`, if it was recorded.
    pub last_block_hash: Option<Bytes>,
    /// Identifies the current uninterrupted life of the database. It changes whenever the database
    /// may have lost commits.
    pub incarnation: String,
}

/// The `metadata` rows that have a value, and the incarnation in which they were read.
pub(crate) struct Metadata {
    pub(crate) incarnation: String,
    pub(crate) rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// The `metadata` rows to write, as keys and values.
pub(crate) type Edits = Vec<(&'static [u8], Vec<u8>)>;

/// A requested change to the metadata.
#[derive(Clone, Debug)]
pub(crate) enum MetadataChange {
    /// Every block up to `number` is committed.
    Block { incarnation: String, number: BlockNumber, hash: Bytes, reported: u64 },
    /// The database follows this chain.
    Chain { channel: String, genesis_hash: Bytes },
}

impl Metadata {
    /// The keys of all the rows that this type reads.
    pub(crate) const KEYS: [&[u8]; 5] = [LAST_BLOCK, LAST_HASH, CHANNEL, GENESIS_HASH, REPORTED];

    pub(crate) fn progress(self) -> Result<Progress, Error> {
        let last = self.last_block()?;
        Ok(Progress {
            next_block: last.map_or(BlockNumber::GENESIS, BlockNumber::next),
            last_block_hash: last.and_then(|last| self.hash_of(last)).map(Bytes::copy_from_slice),
            incarnation: self.incarnation,
        })
    }

    /// Returns the rows to write for `change`. The caller must exclude other writers until it has
    /// written them.
    pub(crate) fn edits(&self, change: &MetadataChange) -> Result<Edits, Error> {
        match change {
            MetadataChange::Block { incarnation, number, hash, reported } => {
                check_incarnation(incarnation, &self.incarnation)?;
                Ok(self.advance(*number, hash)?.into_iter().chain(self.report(*reported)).collect())
            }
            MetadataChange::Chain { channel, genesis_hash } => {
                self.claim(channel.as_bytes(), genesis_hash)
            }
        }
    }

    /// Checks that a client which reads now cannot see an older state than any client has seen
    /// before.
    ///
    /// A database that no Selvage sidecar has fed has no reported height, and passes as soon as it
    /// has a block.
    pub(crate) fn check_caught_up(&self) -> Result<(), Error> {
        let is_caught_up = self.last_block()?.is_some_and(|last| {
            self.get(REPORTED).is_none()
                || self.reported().is_some_and(|height| last.blocks_through() >= height)
        });
        if is_caught_up { Ok(()) } else { Err(Outage::CatchingUp.into()) }
    }

    /// Returns the reported height, if it was recorded in the current incarnation.
    fn reported(&self) -> Option<u64> {
        let (height, incarnation) = self.get(REPORTED)?.split_first_chunk()?;
        (incarnation == self.incarnation.as_bytes()).then(|| u64::from_be_bytes(*height))
    }

    /// Returns the row that records `height` as the reported height, if a write is needed. Within
    /// an incarnation the height is never raised, because the database has lost nothing since the
    /// first one was recorded.
    fn report(&self, height: u64) -> Option<(&'static [u8], Vec<u8>)> {
        let is_changed = match self.reported() {
            Some(recorded) => height < recorded,
            None => height > 0 || self.get(REPORTED).is_some(),
        };
        is_changed
            .then(|| (REPORTED, [&height.to_be_bytes(), self.incarnation.as_bytes()].concat()))
    }

    /// Returns the rows that record `number` as the last committed block, unless a later block is
    /// recorded. Fails if the block is recorded with another hash.
    fn advance(&self, number: BlockNumber, hash: &[u8]) -> Result<Edits, Error> {
        if self.last_block()? > Some(number) {
            return Ok(Edits::new());
        }
        let mut edits = vec![(LAST_BLOCK, number.0.to_be_bytes().to_vec())];
        match self.hash_of(number) {
            _ if hash.is_empty() => {}
            Some(held) if held != hash => {
                let block = |hash| format!("block {number} with hash {}", hex::encode(hash));
                return Err(Error::OtherHistory { held: block(held), offered: block(hash) });
            }
            _ => edits.push((LAST_HASH, [&number.0.to_be_bytes(), hash].concat())),
        }
        Ok(edits)
    }

    /// Returns the rows that bind the database to a chain. Fails if it is already bound to another.
    fn claim(&self, channel: &[u8], genesis_hash: &[u8]) -> Result<Edits, Error> {
        let chain = |(channel, hash): (&[u8], &[u8])| {
            let channel = String::from_utf8_lossy(channel);
            format!("channel {channel:?} with genesis hash {}", hex::encode(hash))
        };
        let offered = (channel, genesis_hash);
        match self.get(CHANNEL).zip(self.get(GENESIS_HASH)) {
            None => Ok(vec![(CHANNEL, channel.into()), (GENESIS_HASH, genesis_hash.into())]),
            Some(held) if held == offered => Ok(Edits::new()),
            Some(held) => Err(Error::OtherHistory { held: chain(held), offered: chain(offered) }),
        }
    }

    fn last_block(&self) -> Result<Option<BlockNumber>, Error> {
        let number = self
            .get(LAST_BLOCK)
            .map(|bytes| bytes.try_into().map(u64::from_be_bytes).map(BlockNumber));
        number.transpose().map_err(|_| Error::Damaged("the last committed block number"))
    }

    fn hash_of(&self, number: BlockNumber) -> Option<&[u8]> {
        self.get(LAST_HASH)?.strip_prefix(&number.0.to_be_bytes())
    }

    fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.rows.get(key).map(Vec::as_slice)
    }
}

/// Checks that `expected` is the `current` incarnation, or is empty.
pub(crate) fn check_incarnation(expected: &str, current: &str) -> Result<(), Error> {
    if expected.is_empty() || expected == current { Ok(()) } else { Err(Error::OtherIncarnation) }
}

/// Checks a store's recorded format version, which is decimal text. Fails if a later release wrote
/// it.
pub(crate) fn check_format(recorded: &[u8]) -> Result<(), Error> {
    match String::from_utf8_lossy(recorded).trim().parse() {
        Ok(..=FORMAT) => Ok(()),
        Ok(newer) => Err(Error::NewerFormat(newer)),
        Err(_) => Err(Error::Damaged("the format version")),
    }
}
