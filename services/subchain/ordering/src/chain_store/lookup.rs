//! Finding records in the chain store by id, entity, nonce or block hash.
//!
//! Index keys are short hashes that may collide, so each lookup checks the records that it finds.
//! Every method performs blocking I/O.

use std::sync::Arc;

use bytes::Bytes;
use selvage_core::{Head, has_id, id_of, rejection::Summary};
use selvage_event::{Content, Event};
use selvage_ledger::{BlockNumber, Hash, Height, TxId, block, stamp};
use selvage_proto::{common::Block, selvage::v1::raft::Rejection};

use super::{
    ChainStore,
    keys::{KeyKind, REJECTED, height, position},
    outline::PrunedEntry,
    pruned::Kept,
};
use crate::{Error, EventVerdict, Lookup, Verdict};

impl ChainStore {
    pub(crate) fn block_by_hash(&self, hash: &Hash) -> Result<Option<Block>, Error> {
        let numbers = self.positions(KeyKind::BlockHash.key(hash), 0, usize::MAX)?;
        first(numbers, |number| {
            Ok(self.block(BlockNumber(number))?.filter(|it| Head::of(it).hash == *hash))
        })
    }

    /// Returns every record of `id`: its entry in a block, if there is one, and then its
    /// rejections, oldest first.
    pub(crate) fn records(&self, id: TxId<'_>) -> Result<Vec<Lookup>, Error> {
        let (pruned, mut records) = self.local_records(id)?;
        if let Some(PrunedEntry { at, .. }) = pruned {
            let envelope = entry(&*self.block_at(at)?, at).cloned();
            let found = envelope.map(|envelope| Lookup { envelope, verdict: Verdict::Ordered(at) });
            records.splice(..0, found);
        }
        Ok(records)
    }

    /// Returns the records of `id` without reading the archive. If its entry is in a pruned block,
    /// that is returned apart from the others.
    pub(crate) fn local_records(
        &self,
        TxId(id): TxId<'_>,
    ) -> Result<(Option<PrunedEntry>, Vec<Lookup>), Error> {
        let (mut pruned, mut records) = (None, Vec::new());
        for position in self.positions(KeyKind::Id.key(id), 0, usize::MAX)? {
            let found = if position & REJECTED == 0 {
                let at = height(position);
                let envelope = match self.kept_at(at)? {
                    Kept::Block(block) => entry(&block, at).cloned(),
                    Kept::Outline(outline) => {
                        pruned = pruned.or_else(|| PrunedEntry::find(&outline, at, id));
                        None
                    }
                };
                envelope.map(|envelope| Lookup { envelope, verdict: Verdict::Ordered(at) })
            } else {
                let rejection = self.rejection(position ^ REJECTED)?;
                rejection.map(|it| Lookup {
                    envelope: it.envelope,
                    verdict: Verdict::Rejected(it.reason),
                })
            };
            records.extend(found.filter(|found| has_id(&found.envelope, id)));
        }
        Ok((pruned, records))
    }

    /// Returns false if no rejection has this id. It reads only the index, so true may be a false
    /// positive.
    pub(crate) fn may_have_rejected(&self, id: &str) -> bool {
        self.rejection_reader.numbers().end > 0
            && !self.positions(KeyKind::Id.key(id), REJECTED, 1).is_ok_and(|found| found.is_empty())
    }

    /// Returns the verdicts on the leading `ids` whose entries directly follow the entry at `at`,
    /// in the same order and block. It stops at the first entry that `wanted` refuses.
    pub(crate) fn following(
        &self,
        at: Height,
        ids: &[String],
        wanted: impl Fn(&str, &Lookup) -> bool,
    ) -> Result<Vec<EventVerdict>, Error> {
        let block = self.block_at(at)?;
        let entries = (0..).zip(block::entries(&block)).skip(at.index as usize + 1);
        let verdict = |((index, entry), id): ((u32, &Bytes), &String)| {
            let verdict = Verdict::Ordered(Height::new(at.block, index));
            let found = Lookup { envelope: entry.clone(), verdict };
            (id_of(entry) == id && wanted(id, &found)).then(|| found.into())
        };
        Ok(entries.zip(ids).map_while(verdict).collect())
    }

    /// Returns the time at which an event with this nonce was last ordered or rejected.
    pub(crate) fn nonce_used_micros(&self, nonce: &Hash) -> Result<Option<u64>, Error> {
        let positions = self.positions(KeyKind::Nonce.key(nonce), 0, usize::MAX)?;
        let (ordered, rejected) =
            positions.split_at(positions.partition_point(|it| *it < REJECTED));
        let ordered = first(ordered.iter().rev(), |position| {
            let at = height(*position);
            let block = match self.kept_at(at)? {
                Kept::Block(block) => block,
                // A nonce stays used for minutes only, and so few keys are most unlikely to collide.
                Kept::Outline(outline) => return Ok(Some(outline.time_micros)),
            };
            Ok(stamp::read(&block)
                .filter(|_| self.content(&block, at).nonces().any(|it| it == *nonce))
                .map(|it| it.time_micros))
        })?;
        let rejected = first(rejected.iter().rev(), |position| {
            let nonces = |it: &Rejection| Summary::of(&it.envelope, &self.namespace).nonces();
            let rejection = self.rejection(position ^ REJECTED)?;
            Ok(rejection.filter(|it| nonces(it).contains(nonce)).map(|it| it.time_micros))
        })?;
        Ok(ordered.max(rejected))
    }

    /// Returns the first `limit` events of `entity` that come after the height `after`, oldest
    /// first. With `skips_pruned`, it leaves out those that only the archive has.
    pub(crate) fn trace(
        &self,
        entity: &str,
        after: Option<Height>,
        limit: usize,
        skips_pruned: bool,
    ) -> Result<Vec<(Height, Event)>, Error> {
        let mut events = Vec::new();
        let mut start = after.map_or(0, |after| position(after) + 1);
        loop {
            let positions =
                self.positions(KeyKind::Entity.key(entity), start, limit - events.len())?;
            let Some(last) = positions.last() else { return Ok(events) };
            start = last + 1;
            for at in positions.into_iter().map(height) {
                if skips_pruned && matches!(self.kept_at(at)?, Kept::Outline(_)) {
                    continue;
                }
                // The JSON is copied, so that the result does not keep whole blocks in memory.
                let copied = |it: Event| Event { json: Bytes::copy_from_slice(&it.json), ..it };
                let event = self.content_at(at)?.into_events().find(|it| it.entity == entity);
                events.extend(event.map(|event| (at, copied(event))));
            }
        }
    }

    /// Returns the numbers of the blocks that may have an event of `entity`.
    pub(crate) fn blocks_of_entity(&self, entity: &str) -> Result<Vec<u64>, Error> {
        let positions = self.positions(KeyKind::Entity.key(entity), 0, usize::MAX)?;
        Ok(positions.into_iter().map(|position| height(position).block.0).collect())
    }

    pub(super) fn content_at(&self, at: Height) -> Result<Content, Error> {
        Ok(self.content(&*self.block_at(at)?, at))
    }

    fn content(&self, block: &Block, at: Height) -> Content {
        entry(block, at).map_or(Content::Transaction, |entry| Content::read(entry, &self.namespace))
    }

    /// Returns the block that holds the entry at `at`, from the archive if it has been pruned.
    fn block_at(&self, at: Height) -> Result<Arc<Block>, Error> {
        let kept = self.kept_at(at)?;
        let is_pruned = matches!(kept, Kept::Outline(_));
        let block = self.whole(kept)?;
        if is_pruned {
            *self.recent.lock() = Some((at.block, Kept::Block(Arc::clone(&block))));
        }
        Ok(block)
    }

    /// Returns what the disk has of the block that holds the entry at `at`, or an empty block if there
    /// is none. A crash can leave positions in the index whose blocks the journal has yet to recreate.
    fn kept_at(&self, at: Height) -> Result<Kept, Error> {
        if let Some((_, kept)) = self.recent.lock().clone().filter(|it| it.0 == at.block) {
            return Ok(kept);
        }
        let Some(kept) = self.kept(at.block)? else { return Ok(Kept::Block(Arc::default())) };
        *self.recent.lock() = Some((at.block, kept.clone()));
        Ok(kept)
    }
}

fn entry(block: &Block, at: Height) -> Option<&Bytes> {
    block::entries(block).get(at.index as usize)
}

/// Calls `check` on each candidate in turn, until it returns a value or an error.
fn first<C, T>(
    candidates: impl IntoIterator<Item = C>,
    check: impl Fn(C) -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    candidates.into_iter().find_map(|candidate| check(candidate).transpose()).transpose()
}
