//! A chain's blocks, from block 0: a [`Log`] whose record `n` is block `n`.

use prost::Message;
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
        let log = Log::open(directory, FORMAT)?;
        BlockReader::new(log.reader().clone())?;
        Ok(Self(log))
    }

    /// A reader that sees each block as soon as it is appended.
    pub fn reader(&self) -> BlockReader {
        BlockReader(self.0.reader().clone())
    }

    /// Its log, for mending a damaged segment.
    pub fn log(&self) -> &Log {
        &self.0
    }

    /// How many blocks it holds, which is the next block's number.
    pub fn height(&self) -> u64 {
        self.0.reader().numbers().end
    }

    /// Adds the next block. It outlives the process at once, and a power cut after a sync.
    pub fn append(&self, block: &Block) -> Result<()> {
        if block.header.as_ref().map(|header| header.number) != Some(self.height()) {
            return Err(Error::OutOfOrder(self.height()));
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
        Self::new(LogReader::open(directory, FORMAT)?)
    }

    /// For an audit: the blocks before any damage that opening finds, and that damage.
    pub fn salvage(directory: &Directory) -> Result<(Self, Option<Error>)> {
        let (log, damage) = LogReader::salvage(directory, FORMAT)?;
        Ok((Self::new(log)?, damage))
    }

    fn new(log: LogReader) -> Result<Self> {
        match log.numbers().start {
            0 => Ok(Self(log)),
            first => Err(of_blocks(log.gap(0..first))),
        }
    }

    /// How many blocks it holds.
    pub fn height(&self) -> u64 {
        self.0.numbers().end
    }

    /// Block `number`, if it is there yet. Its entries share one buffer.
    pub fn read(&self, number: u64) -> Result<Option<Block>> {
        self.0.decode(number).map_err(of_blocks)
    }

    /// The newest block.
    pub fn last(&self) -> Result<Option<Block>> {
        self.height().checked_sub(1).map_or(Ok(None), |number| self.read(number))
    }
}

fn of_blocks(mut error: Error) -> Error {
    if let Error::Gap { records, .. } = &mut error {
        *records = "blocks";
    }
    error
}
