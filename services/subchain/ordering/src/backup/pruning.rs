//! Pruning the volume of a restored chain while it is written, so that it never has to hold the whole
//! chain. Every method performs blocking I/O.

use selvage_archive::{Contents, Kind};
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;
use selvage_storage::Log;

use super::{Writer, reader};
use crate::{
    Error,
    chain_store::{
        outline,
        pruned::{OUTLINES, OUTLINES_DIRECTORY, append_outlines},
    },
};

/// The smallest segments that a restore writes.
const SEGMENT_BYTES_MIN: u64 = 4 << 10;

pub(super) struct Pruning {
    pub(super) archive: Contents,
    keep_bytes: u64,
    namespace: String,
    outlines: Log,
    /// The segment size, and how many bytes of blocks have been added since the last pruning.
    segment_bytes: u64,
    added_bytes: u64,
}

impl Pruning {
    /// Returns how many blocks have been pruned.
    pub(super) fn end(&self) -> u64 {
        self.outlines.reader().numbers().end
    }
}

impl Writer {
    /// Makes the writer keep only the newest `keep_bytes` of the blocks that `archive` has too.
    /// `namespace` is the namespace of the chain's events.
    pub fn pruning(
        self,
        archive: Contents,
        keep_bytes: u64,
        namespace: &str,
    ) -> Result<Self, Error> {
        let outlines = Log::open(&self.directory.join(OUTLINES_DIRECTORY), OUTLINES)?;
        let segment_bytes = (keep_bytes / 4).clamp(SEGMENT_BYTES_MIN, Log::SEGMENT_BYTES.into());
        let namespace = namespace.into();
        let pruning =
            Pruning { archive, keep_bytes, namespace, outlines, segment_bytes, added_bytes: 0 };
        let blocks = self.blocks.with_segment_bytes(segment_bytes as u32);
        Ok(Self { blocks, pruning: Some(pruning), ..self })
    }

    /// Notes that `bytes` of blocks have been added, and prunes once they fill a segment.
    pub(super) fn prune_after(&mut self, bytes: usize) -> Result<(), Error> {
        let Some(pruning) = &mut self.pruning else { return Ok(()) };
        pruning.added_bytes += bytes as u64;
        if pruning.added_bytes < pruning.segment_bytes {
            return Ok(());
        }
        pruning.added_bytes = 0;
        let Pruning { archive, keep_bytes, namespace, outlines, .. } = pruning;
        let blocks = self.blocks.log();
        for segment in blocks.reader().excess(*keep_bytes)? {
            if segment.numbers.end > archive.packed(Kind::Blocks) {
                break;
            }
            let mut new = Vec::new();
            for number in segment.numbers {
                let own = blocks.reader().read(number)?.unwrap_or_default();
                let copy = archive.archive().read(Kind::Blocks, number, |copy| own == copy)?;
                let outline = outline::of(&copy, namespace);
                new.push(outline.ok_or(Error::Inconsistent("a stored block does not decode"))?);
            }
            blocks.prune(append_outlines(outlines, &new)?)?;
        }
        Ok(())
    }

    /// Reads a block that has been added, from the archive if it has been pruned.
    pub(super) fn block(&self, number: BlockNumber) -> Result<Block, Error> {
        let block = match (self.blocks.reader().read(number)?, &self.pruning) {
            (None, Some(pruning)) => reader::decode(&pruning.archive, Kind::Blocks, number.0)?,
            (own, _) => own,
        };
        Ok(block.ok_or_else(|| self.blocks.log().reader().gap(number.0..number.0 + 1))?)
    }
}
