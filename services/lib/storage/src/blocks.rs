//! A chain's blocks: a [`Log`] whose record `n` is block `n`.
//!
//! An orderer's store starts at block 0. A sidecar's store is *partial*: it has a format of its own,
//! and may start later, because the earlier blocks can be in files that Fabric-X wrote.

use prost::Message;
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;

use crate::{Directory, Error, Format, Log, LogReader, Result};

const FORMAT: Format = Format { name: "block store", magic: *b"SLVGBLKS", version: 1 };

/// A block store's one writer. It keeps blocks as given: whoever appends has checked their links.
/// One thread may sync while another appends.
pub struct BlockStore(Log);

/// Reads blocks while they are written. Cheap to clone.
#[derive(Clone)]
pub struct BlockReader(LogReader);

impl BlockStore {
    /// Opens or creates the store in `directory`, as its one writer. Every block found is durable.
    pub fn open(directory: &Directory) -> Result<Self> {
        let store = Self::open_partial(directory, FORMAT)?;
        store.reader().require_genesis()?;
        Ok(store)
    }

    /// As [`Self::open`], for a store in `format` that may start after block 0.
    pub fn open_partial(directory: &Directory, format: Format) -> Result<Self> {
        Log::open(directory, format).map(Self)
    }

    /// Frees the segments that hold only blocks before `number`. If the store ends before `number`,
    /// that becomes the next block to append.
    pub fn discard_before(&mut self, number: BlockNumber) -> Result<()> {
        self.0.discard_before(number.0)
    }

    /// A reader that sees each block as soon as it is appended.
    pub fn reader(&self) -> BlockReader {
        BlockReader(self.0.reader().clone())
    }

    /// Its log, for mending a damaged segment.
    pub fn log(&self) -> &Log {
        &self.0
    }

    /// Returns the chain's count of blocks, up to and including the last one in the store.
    pub fn height(&self) -> u64 {
        self.0.reader().numbers().end
    }

    /// Adds the next block. It outlives the process at once, and a power cut after a sync.
    pub fn append(&self, block: &Block) -> Result<()> {
        if block.header.as_ref().map(|header| header.number) != Some(self.height()) {
            return Err(Error::OutOfOrder(BlockNumber::after(self.height())));
        }
        self.0.append(&block.encode_to_vec()).map(drop)
    }

    /// Makes every block durable.
    pub fn sync(&self) -> Result<()> {
        self.0.sync()
    }
}

impl BlockReader {
    /// The store in `directory` as it is now. Takes no lock and writes nothing.
    pub fn open(directory: &Directory) -> Result<Self> {
        Self::open_partial(directory, FORMAT)?.require_genesis()
    }

    /// As [`Self::open`], for a store in `format` that may start after block 0.
    pub fn open_partial(directory: &Directory, format: Format) -> Result<Self> {
        LogReader::open(directory, format).map(Self)
    }

    /// For an audit: the blocks before any damage that opening finds, and that damage.
    pub fn salvage(directory: &Directory) -> Result<(Self, Option<Error>)> {
        let (reader, damage) = Self::salvage_partial(directory, FORMAT)?;
        Ok((reader.require_genesis()?, damage))
    }

    /// As [`Self::salvage`], for a store in `format` that may start after block 0.
    pub fn salvage_partial(directory: &Directory, format: Format) -> Result<(Self, Option<Error>)> {
        LogReader::salvage(directory, format).map(|(log, damage)| (Self(log), damage))
    }

    fn require_genesis(self) -> Result<Self> {
        match self.first() {
            BlockNumber::GENESIS => Ok(self),
            first => Err(of_blocks(self.0.gap(0..first.0))),
        }
    }

    /// Returns the number at which the store starts.
    pub fn first(&self) -> BlockNumber {
        BlockNumber(self.0.numbers().start)
    }

    /// Returns the chain's count of blocks, up to and including the last one in the store.
    pub fn height(&self) -> u64 {
        self.0.numbers().end
    }

    /// Block `number`, if it is there yet. Its entries share one buffer.
    pub fn read(&self, number: BlockNumber) -> Result<Option<Block>> {
        self.0.decode(number.0).map_err(of_blocks)
    }

    /// The newest block.
    pub fn last(&self) -> Result<Option<Block>> {
        BlockNumber::last_of(self.height()).map_or(Ok(None), |number| self.read(number))
    }
}

fn of_blocks(mut error: Error) -> Error {
    if let Error::Gap { records, .. } = &mut error {
        *records = "blocks";
    }
    error
}
