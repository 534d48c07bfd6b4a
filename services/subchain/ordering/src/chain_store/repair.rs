//! Recording damaged blocks and rejections, and replacing them with intact copies. Every method
//! performs blocking I/O.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use selvage_archive::Kind;
use selvage_ledger::{BlockNumber, Tip, block};
use selvage_policy::{ChannelConfig, last_config_index};
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Backfill, Fetch},
};
use selvage_storage::{self as storage, Log};
use selvage_telemetry::Causes;

use super::{
    ChainStore,
    damage::{Damage, StoreKind},
    outline,
    redaction::redact_record,
};
use crate::Error;

impl ChainStore {
    /// Returns the result of a read. If the file is damaged or unreadable, it also records that for
    /// the repair task.
    pub(super) fn noting_damage<T>(
        &self,
        store: StoreKind,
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

    /// Returns the first few of the records that `fetch` asks for.
    pub(crate) fn fetch(&self, Fetch { start, end, outlines }: Fetch) -> Result<Backfill, Error> {
        let (start, end) = (start.unwrap_or_default(), end.unwrap_or_default());
        if !outlines {
            return self.backfill(start, end);
        }
        Ok(Backfill { outlines: self.outlines(start.blocks..end.blocks)?, ..Backfill::default() })
    }

    /// Returns the archive's copy of block `number`, or an outline made from it. The copy must be
    /// signed, and link to the blocks before and after it if those can be read.
    pub(crate) fn archived_record(&self, store: StoreKind, number: u64) -> Option<Bytes> {
        let (at, stored) = (BlockNumber(number), |number| self.block(number).ok().flatten());
        let before = at.previous().and_then(|it| self.kept(it).ok().flatten());
        let tip = Tip { next: at, hash: before.map(|it| it.head().hash) };
        let check = |record: &[u8]| {
            let block = Block::decode(record).ok()?;
            let next = Tip::at(tip.check(&block).ok()?);
            stored(at.next()).is_none_or(|after| next.check_header(&after).is_ok()).then_some(())?;
            let named = last_config_index(&block).ok().filter(|named| *named < at);
            let config = named.or_else(|| self.last_config(at.previous()?).ok()?)?;
            ChannelConfig::from_block(&stored(config)?).ok()?.verify_block(&block, config).ok()
        };
        let is_right = |record: &[u8]| check(record).is_some();
        let read = || self.pruned.as_ref()?.archive.read(Kind::Blocks, number, is_right).ok();
        match store {
            StoreKind::Blocks => read(),
            StoreKind::Outlines => {
                Some(outline::of(&read()?, &self.namespace)?.encode_to_vec().into())
            }
            StoreKind::Rejections => None,
        }
    }

    /// Prepares to replace the segment that holds record `number`, and returns the numbers of the
    /// records that the replacement needs.
    pub(crate) fn prepare_repair(
        &self,
        store: StoreKind,
        number: u64,
    ) -> Result<Range<u64>, Error> {
        Ok(self.with_log(store, |log| log.prepare_repair(number))?)
    }

    /// Replaces the records from number `first` on with `records`. Returns false, and changes
    /// nothing, if they are blocks that do not link into the chain. `redacts` says whether
    /// rejections must be stored without their text.
    pub(crate) fn repair(
        &self,
        store: StoreKind,
        first: u64,
        mut records: Vec<Bytes>,
        redacts: impl FnOnce() -> bool,
    ) -> Result<bool, Error> {
        if matches!(store, StoreKind::Blocks) && !self.are_linked(BlockNumber(first), &records) {
            return Ok(false);
        }
        self.with_log(store, |log| {
            // This is checked under the log's lock, so that a redaction of the whole log cannot run
            // between the check and the write.
            if matches!(store, StoreKind::Rejections) && redacts() {
                for record in &mut records {
                    if let Some(redacted) = redact_record(Some(record), &self.namespace) {
                        *record = redacted.into();
                    }
                }
            }
            log.repair(first, &records)
        })?;
        Ok(true)
    }

    /// Returns whether `records` are consecutive blocks that link to the stored blocks before and
    /// after them. A stored neighbour that cannot be read is not checked.
    fn are_linked(&self, first: BlockNumber, records: &[Bytes]) -> bool {
        let stored = |number| self.blocks.read(number).ok().flatten();
        let before = first.previous().and_then(stored).and_then(|block| block.header);
        let after = stored(BlockNumber::after(first.blocks_before() + records.len() as u64));
        let blocks = records.iter().map(|record| Block::decode(record.clone()).ok());
        let start = Tip { next: first, hash: before.as_ref().map(block::hash) };
        let link = |tip: Tip, block: Option<Block>| tip.check(&block?).ok().map(Tip::at);
        blocks.chain(after.map(Some)).try_fold(start, link).is_some()
    }

    fn with_log<T>(&self, store: StoreKind, work: impl FnOnce(&Log) -> T) -> T {
        match store {
            StoreKind::Blocks => work(self.store.read().log()),
            StoreKind::Rejections => work(&self.rejections.read()),
            StoreKind::Outlines => {
                work(&self.pruned.as_ref().expect("only outlines that exist are damaged").outlines)
            }
        }
    }
}
