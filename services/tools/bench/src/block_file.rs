//! Stores blocks that are signed and encoded before the measurement starts.

use std::{fs::File, io, os::unix::fs::FileExt};

use prost::Message;
use selvage_proto::servicepb::CoordinatorBatch;

/// Consecutive blocks, ready to send. They are kept in a temporary file, so that the driver's
/// memory does not grow with the length of a run.
pub(super) struct BlockFile {
    file: File,
    blocks: Vec<Block>,
}

/// One block of a [`BlockFile`].
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) number: u64,
    /// The number of entries that must commit. They come first in the block.
    pub(super) valid: usize,
    /// The total number of entries.
    pub(super) entries: usize,
    offset: u64,
    bytes: usize,
}

impl BlockFile {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, blocks: Vec::new() })
    }

    pub(super) fn record(&mut self, number: u64, batch: &CoordinatorBatch) -> io::Result<()> {
        let encoded = batch.encode_to_vec();
        let offset = self.blocks.last().map_or(0, |last| last.offset + last.bytes as u64);
        self.file.write_all_at(&encoded, offset)?;
        let valid = batch.txs.len();
        let entries = valid + batch.rejected.len();
        self.blocks.push(Block { number, valid, entries, offset, bytes: encoded.len() });
        Ok(())
    }

    pub(super) fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// Reads the block's encoded batch. The data is in the page cache, so this is too fast to need
    /// a blocking thread.
    pub(super) fn read(&self, block: &Block) -> io::Result<Vec<u8>> {
        let mut encoded = vec![0; block.bytes];
        self.file.read_exact_at(&mut encoded, block.offset)?;
        Ok(encoded)
    }
}
