//! Finding damaged blocks and rejections, and replacing them. Every call blocks.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{BlockNumber, Tip, block};
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Backfill, Extent},
};
use selvage_storage::{self as storage, Log};
use selvage_telemetry::Causes;

use super::{Archive, READ_BYTES_MAX};
use crate::{Error, rejection::redact_record};

/// Reading a record costs at least as much as reading this many bytes.
const RECORD_BYTES_MIN: usize = 4 << 10;

/// One of the archive's two logs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Store {
    Blocks,
    Rejections,
}

/// A record that cannot be read.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    pub(crate) store: Store,
    pub(crate) number: u64,
    pub(crate) cause: String,
}

impl Store {
    /// The extent with `count` records of this store, and none of the other.
    pub(crate) fn extent(self, count: u64) -> Extent {
        match self {
            Self::Blocks => Extent { blocks: count, rejections: 0 },
            Self::Rejections => Extent { blocks: 0, rejections: count },
        }
    }

    /// Its records in `part`, as they are stored.
    pub(crate) fn records(self, part: &Backfill) -> Vec<Bytes> {
        match self {
            Self::Blocks => part.blocks.iter().map(|it| it.encode_to_vec().into()).collect(),
            Self::Rejections => {
                part.rejections.iter().map(|it| it.encode_to_vec().into()).collect()
            }
        }
    }
}

impl Archive {
    /// Passes on the outcome of a read, and notes it if the file is damaged or the disk cannot read it.
    pub(super) fn noting_damage<T>(
        &self,
        store: Store,
        number: u64,
        read: storage::Result<T>,
    ) -> Result<T, Error> {
        let Err(error) = &read else { return Ok(read?) };
        let path = match error {
            storage::Error::Io { action: "read", path, .. } => Some(path.as_path()),
            other => other.damaged_path(),
        };
        if let Some(path) = path.filter(|path| !self.damage.borrow().contains_key(*path)) {
            let damage = Damage { store, number, cause: Causes(error).to_string() };
            self.damage.send_modify(|all| drop(all.insert(path.into(), damage)));
        }
        Ok(read?)
    }

    /// Reads the first few of `numbers` in order to find damage, and returns the rest.
    pub(crate) fn check(&self, store: Store, mut numbers: Range<u64>) -> Range<u64> {
        let mut bytes = 0;
        while bytes < READ_BYTES_MAX
            && let Some(number) = numbers.next()
        {
            let size = match store {
                Store::Blocks => {
                    self.block(BlockNumber(number)).ok().flatten().map(|it| it.encoded_len())
                }
                Store::Rejections => {
                    self.rejection(number).ok().flatten().map(|it| it.encoded_len())
                }
            };
            bytes += size.unwrap_or_default().max(RECORD_BYTES_MIN);
        }
        numbers
    }

    /// See [`Log::prepare_mending`].
    pub(crate) fn prepare_mending(&self, store: Store, number: u64) -> Result<Range<u64>, Error> {
        Ok(self.with_log(store, |log| log.prepare_mending(number))?)
    }

    /// Stores `records` from `first` on in place of the damaged ones, unless they are blocks that do
    /// not fit the chain. Returns whether it has. `redacts` says whether rejections lose their text.
    pub(crate) fn mend(
        &self,
        store: Store,
        first: u64,
        mut records: Vec<Bytes>,
        redacts: impl FnOnce() -> bool,
    ) -> Result<bool, Error> {
        if matches!(store, Store::Blocks) && !self.are_linked(BlockNumber(first), &records) {
            return Ok(false);
        }
        self.with_log(store, |log| {
            // Asked under the lock, so that a redaction of the whole log cannot come in between.
            if matches!(store, Store::Rejections) && redacts() {
                for record in &mut records {
                    if let Some(redacted) = redact_record(Some(record), &self.namespace) {
                        *record = redacted.into();
                    }
                }
            }
            log.mend(first, &records)
        })?;
        Ok(true)
    }

    /// Whether `records` are blocks that follow each other, and fit those of their two neighbours
    /// that can be read.
    fn are_linked(&self, first: BlockNumber, records: &[Bytes]) -> bool {
        let stored = |number| self.blocks.read(number).ok().flatten();
        let before = first.previous().and_then(stored).and_then(|block| block.header);
        let after = stored(BlockNumber::after(first.blocks_before() + records.len() as u64));
        let blocks = records.iter().map(|it| Block::decode(it.clone()).unwrap_or_default());
        let start = Tip { next: first, hash: before.as_ref().map(block::hash) };
        blocks.chain(after).try_fold(start, |tip, block| tip.check(&block).map(Tip::at)).is_ok()
    }

    fn with_log<T>(&self, store: Store, work: impl FnOnce(&Log) -> T) -> T {
        match store {
            Store::Blocks => work(self.store.log()),
            Store::Rejections => work(&self.rejections.read()),
        }
    }
}
