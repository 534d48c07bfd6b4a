//! The block store: a [`Log`] in which record `n` is block `n`.
//!
//! An orderer's store starts at block 0, unless it has been pruned. A sidecar's store is *partial*:
//! it has its own file format and may start at a later block, because the earlier blocks can be in
//! files that Fabric-X wrote.

use prost::Message;
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;

use crate::{Directory, Error, Format, Log, LogReader, Result};

const FORMAT: Format = Format { name: "block store", magic: *b"SLVGBLKS", version: 1 };

/// The only writer of a block store. It does not check the hash chain, so the caller must. One
/// thread may sync while another appends.
pub struct BlockStore(Log);

/// Reads a block store, even while blocks are being appended. It is cheap to clone.
#[derive(Clone)]
pub struct BlockReader(LogReader);

impl BlockStore {
    /// The format of an orderer's store.
    pub const FORMAT: Format = FORMAT;

    /// Opens or creates the store in `directory` and locks it for writing. Every block that it
    /// finds is durable when this returns.
    pub fn open(directory: &Directory) -> Result<Self> {
        let store = Self::open_partial(directory, FORMAT)?;
        store.reader().require_genesis()?;
        Ok(store)
    }

    /// Opens a store as [`Self::open`] does, but the store has the given `format` and may start
    /// after block 0.
    pub fn open_partial(directory: &Directory, format: Format) -> Result<Self> {
        Log::open(directory, format).map(Self)
    }

    /// Sets the size at which a segment is closed.
    #[must_use]
    pub fn with_segment_bytes(self, bytes: u32) -> Self {
        Self(self.0.with_segment_bytes(bytes))
    }

    /// Deletes the segments that hold only blocks before `number`. If the store ends before
    /// `number`, then `number` becomes the next block to append.
    pub fn discard_before(&mut self, number: BlockNumber) -> Result<()> {
        self.0.discard_before(number.0)
    }

    /// Returns a reader that sees each block as soon as it is appended.
    pub fn reader(&self) -> BlockReader {
        BlockReader(self.0.reader().clone())
    }

    /// Returns the underlying log, through which a damaged segment can be repaired.
    pub fn log(&self) -> &Log {
        &self.0
    }

    /// Returns the chain's height: the number of the store's last block, plus one.
    pub fn height(&self) -> u64 {
        self.0.reader().numbers().end
    }

    /// Appends the next block. The block survives a crash of the process immediately, and a power
    /// cut after [`Self::sync`].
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
    /// Opens the store in `directory` for reading, with the blocks that it has now. This takes no
    /// lock and writes nothing.
    pub fn open(directory: &Directory) -> Result<Self> {
        Self::open_partial(directory, FORMAT)?.require_genesis()
    }

    /// Opens a store as [`Self::open`] does, but the store has the given `format` and may start
    /// after block 0.
    pub fn open_partial(directory: &Directory, format: Format) -> Result<Self> {
        LogReader::open(directory, format).map(Self)
    }

    /// Opens a store that may be damaged, for an audit. Returns a reader for the blocks before any
    /// damage in the last segment, and an error that describes the damage.
    pub fn salvage(directory: &Directory) -> Result<(Self, Option<Error>)> {
        let (reader, damage) = Self::salvage_partial(directory, FORMAT)?;
        Ok((reader.require_genesis()?, damage))
    }

    /// Opens a store as [`Self::salvage`] does, but the store has the given `format` and may start
    /// after block 0.
    pub fn salvage_partial(directory: &Directory, format: Format) -> Result<(Self, Option<Error>)> {
        LogReader::salvage(directory, format).map(|(log, damage)| (Self(log), damage))
    }

    fn require_genesis(self) -> Result<Self> {
        self.require_from(BlockNumber::GENESIS).map(|()| self)
    }

    /// Fails if the store starts after block `number`.
    pub fn require_from(&self, number: BlockNumber) -> Result<()> {
        match self.first() {
            first if first > number => Err(of_blocks(self.0.gap(number.0..first.0))),
            _ => Ok(()),
        }
    }

    /// Returns a reader of the underlying log, whose records are the encoded blocks.
    pub fn log(&self) -> &LogReader {
        &self.0
    }

    /// Returns the number of the first block that the store holds.
    pub fn first(&self) -> BlockNumber {
        BlockNumber(self.0.numbers().start)
    }

    /// Returns the chain's height: the number of the store's last block, plus one.
    pub fn height(&self) -> u64 {
        self.0.numbers().end
    }

    /// Reads block `number`, or returns `None` if the store does not hold it. The block's entries
    /// share one buffer.
    pub fn read(&self, number: BlockNumber) -> Result<Option<Block>> {
        self.0.decode(number.0).map_err(of_blocks)
    }

    /// Reads the newest block, if there is one.
    pub fn last(&self) -> Result<Option<Block>> {
        BlockNumber::last_of(self.height()).map_or(Ok(None), |number| self.read(number))
    }
}

/// Makes an error about missing records speak of blocks.
fn of_blocks(mut error: Error) -> Error {
    if let Error::Gap { records, .. } = &mut error {
        *records = "blocks";
    }
    error
}
