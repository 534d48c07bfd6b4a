//! Which chain a database follows, and how far: the rules over its `metadata` rows.

use std::collections::BTreeMap;

use bytes::Bytes;
use selvage_ledger::BlockNumber;

use crate::{Error, Outage};

/// Fabric-X's own row: 8 big-endian bytes.
pub(crate) const LAST_BLOCK: &[u8] = b"last committed block number";
/// A block's number, as in [`LAST_BLOCK`], then its hash. Fabric-X's VC moves the number alone, so
/// the hash must say which block it belongs to.
const LAST_HASH: &[u8] = b"selvage last block hash";
const CHANNEL: &[u8] = b"selvage channel";
const GENESIS_HASH: &[u8] = b"selvage genesis hash";
/// How many blocks must be committed before clients may read, as in [`LAST_BLOCK`], then the
/// incarnation for which that holds.
const REPORTED: &[u8] = b"selvage reported height";

/// How far a database has got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Every block before this one is committed. Parts of later ones may be.
    pub next_block: BlockNumber,
    /// The hash of the block before that, if it was recorded.
    pub last_block_hash: Option<Bytes>,
    /// Names this life of the database. It changes whenever the database may have gone backwards.
    pub incarnation: String,
}

/// The `metadata` rows that have a value, and the incarnation in which they were read.
pub(crate) struct Metadata {
    pub(crate) incarnation: String,
    pub(crate) rows: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// `metadata` rows to write.
pub(crate) type Edits = Vec<(&'static [u8], Vec<u8>)>;

/// Something to add to the record.
#[derive(Clone, Debug)]
pub(crate) enum Record {
    Block { incarnation: String, number: BlockNumber, hash: Bytes, reported: u64 },
    Chain { channel: String, genesis_hash: Bytes },
}

impl Metadata {
    /// The keys of all the rows that these rules read.
    pub(crate) const KEYS: [&[u8]; 5] = [LAST_BLOCK, LAST_HASH, CHANNEL, GENESIS_HASH, REPORTED];

    pub(crate) fn progress(self) -> Result<Progress, Error> {
        let last = self.last_block()?;
        Ok(Progress {
            next_block: last.map_or(BlockNumber::GENESIS, BlockNumber::next),
            last_block_hash: last.and_then(|last| self.hash_of(last)).map(Bytes::copy_from_slice),
            incarnation: self.incarnation,
        })
    }

    /// The rows that add `record`. The caller keeps others out until it has written them.
    pub(crate) fn edits(&self, record: &Record) -> Result<Edits, Error> {
        match record {
            Record::Block { incarnation, number, hash, reported } => {
                check_incarnation(incarnation, &self.incarnation)?;
                Ok(self.advance(*number, hash)?.into_iter().chain(self.report(*reported)).collect())
            }
            Record::Chain { channel, genesis_hash } => self.claim(channel.as_bytes(), genesis_hash),
        }
    }

    /// Passes if a client who reads now cannot see an older state than any client has seen before.
    ///
    /// A database that no sidecar of ours has followed has no reported height, and always passes.
    pub(crate) fn check_caught_up(&self) -> Result<(), Error> {
        let is_caught_up = self.last_block()?.is_some_and(|last| {
            self.get(REPORTED).is_none()
                || self.reported().is_some_and(|height| last.blocks_through() >= height)
        });
        if is_caught_up { Ok(()) } else { Err(Outage::CatchingUp.into()) }
    }

    /// The reported height, if it was recorded in this incarnation.
    fn reported(&self) -> Option<u64> {
        let (height, incarnation) = self.get(REPORTED)?.split_first_chunk()?;
        (incarnation == self.incarnation.as_bytes()).then(|| u64::from_be_bytes(*height))
    }

    /// The height never rises within an incarnation, which has lost nothing since its first record.
    fn report(&self, height: u64) -> Option<(&'static [u8], Vec<u8>)> {
        let is_news = match self.reported() {
            Some(recorded) => height < recorded,
            None => height > 0 || self.get(REPORTED).is_some(),
        };
        is_news.then(|| (REPORTED, [&height.to_be_bytes(), self.incarnation.as_bytes()].concat()))
    }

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

/// Passes if the caller expects the `current` incarnation, or none in particular.
pub(crate) fn check_incarnation(expected: &str, current: &str) -> Result<(), Error> {
    if expected.is_empty() || expected == current { Ok(()) } else { Err(Error::OtherIncarnation) }
}
