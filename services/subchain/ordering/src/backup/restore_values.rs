//! Writing the value log of a restored chain. Every function performs blocking I/O.
//!
//! The restored blocks decide what the log holds. A value is taken from any copy that has it, and is
//! left out if a block records its erasure, even if only a sidecar still had that block.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use prost::Message;
use selvage_core::id_of;
use selvage_event::{
    Content, Event,
    erasable::{self, ERASURE_ID_PREFIX, Erasure, Slot},
};
use selvage_ledger::{BlockNumber, block};
use selvage_proto::selvage::v1::{Deletion, ErasableValue, ValueExtent, Values};

use super::{Reader, ValueReader, Writer};
use crate::{
    Error,
    values::{ValueStore, prune_if_archived},
};

/// Records are written once they have this many bytes.
const BATCH_BYTES: usize = 4 << 20;

/// What the value log of a restored chain holds.
#[derive(Debug, Default)]
pub struct RestoredValues {
    pub(super) extent: ValueExtent,
    /// How many values are not erased, but are intact in no copy.
    pub lost: u64,
    /// The first error that made values of a copy unreadable.
    pub damage: Option<Error>,
}

/// One event's part of an erasure.
struct Order {
    /// The erasure's block and id.
    block: u64,
    id: String,
    fields: Vec<String>,
}

/// The erasures of each event in order, by its id.
type Orders = HashMap<String, Vec<Order>>;

/// The places in which a restore looks for values.
struct Sources<'a> {
    readers: Vec<ValueReader>,
    /// The values of the events that were pending in any copy.
    pending: HashMap<&'a [u8], &'a ErasableValue>,
}

impl Writer {
    /// Writes the values of the blocks that have been added, from `copies`. `namespace` is the
    /// namespace of the chain's events.
    pub fn restore_values(
        &self,
        copies: &[&Reader],
        namespace: &str,
    ) -> Result<RestoredValues, Error> {
        let (mut restored, height) = (RestoredValues::default(), self.extent().blocks);
        let (blocks, orders) = self.survey(namespace)?;
        if blocks.is_empty() {
            return Ok(restored);
        }
        let states = copies.iter().filter_map(|copy| copy.state.as_ref());
        let pending = states
            .flat_map(|it| it.unsealed.iter().chain(&it.held))
            .filter_map(|it| it.values.as_ref());
        let pending = pending.flat_map(|it| &it.values).map(|it| (&it.digest[..], it)).collect();
        let mut sources = Sources { readers: Vec::new(), pending };
        for copy in copies {
            sources.readers.extend(restored.unless_damaged(copy.value_reader())?);
        }

        let store = ValueStore::create(&self.directory)?;
        // The values of the blocks that the restore has pruned are pruned too.
        let mut archived = match &self.pruning {
            Some(it) => Some(ValueReader::of_objects(it.archive.archive().values(), it.end())?),
            None => None,
        };
        let (mut deletions, mut batch, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new(), 0);
        for number in blocks {
            let mut found = Vec::new();
            for reader in &mut sources.readers {
                found.extend(restored.unless_damaged(reader.values(number))?);
            }
            let mut values = Vec::new();
            for (entry, envelope) in (0..).zip(block::entries(&self.block(BlockNumber(number))?)) {
                for event in Content::read(envelope, namespace).events() {
                    let orders = orders.get(&event.id).map_or(&[][..], Vec::as_slice);
                    for slot in erasable::slots(&event.json) {
                        let order = orders
                            .iter()
                            .find(|it| slot.is_signature || it.fields.contains(&slot.name));
                        let mut value = sources.find(&slot, &found);
                        if let Some(Order { block, id, .. }) = order {
                            let value = value.get_or_insert_with(|| blank(&slot));
                            erasable::erase(value, id);
                            let digests = vec![Bytes::copy_from_slice(&slot.digest)];
                            let deletion =
                                Deletion { block: number, digests, erased_by: id.clone() };
                            deletions.entry(*block).or_default().push(deletion);
                        }
                        restored.lost += u64::from(value.is_none());
                        values.extend(value.map(|value| ErasableValue { entry, ..value }));
                    }
                }
            }
            let mut record = Values {
                block: number,
                values,
                deletions: deletions.remove(&number).unwrap_or_default(),
                outlines: None,
            };
            if let Some(reader) = &mut archived
                && let Some(copy) = restored.unless_damaged(reader.values(number))?
                && !copy.is_empty()
            {
                prune_if_archived(&mut record, &Vec::from_iter(copy.into_values()));
            }
            restored.note(&record);
            bytes += record.encoded_len();
            batch.push(record);
            if bytes >= BATCH_BYTES {
                store.add(&batch, number + 1)?;
                (batch, bytes) = (Vec::new(), 0);
            }
        }
        store.add(&batch, height)?;
        store.sweep(|| false)?;
        store.sync().map(|()| restored)
    }

    /// Returns the blocks that have digests or erasures, and what those erasures order.
    fn survey(&self, namespace: &str) -> Result<(Vec<u64>, Orders), Error> {
        let (mut blocks, mut orders) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for number in 0..self.extent().blocks {
            let mut is_needed = false;
            for entry in block::entries(&self.block(BlockNumber(number))?) {
                if !(id_of(entry).starts_with(ERASURE_ID_PREFIX)
                    || erasable::may_hold_digests(entry))
                {
                    continue;
                }
                let content = Content::read(entry, namespace);
                is_needed |=
                    content.events().iter().any(|it: &Event| !erasable::slots(&it.json).is_empty());
                for erased in
                    content.single().and_then(Erasure::read).into_iter().flat_map(|it| it.events)
                {
                    let order =
                        Order { block: number, id: id_of(entry).into(), fields: erased.fields };
                    orders.entry(erased.event_id).or_default().push(order);
                    is_needed = true;
                }
            }
            blocks.extend(is_needed.then_some(number));
        }
        Ok((blocks, orders))
    }
}

impl RestoredValues {
    fn note(&mut self, record: &Values) {
        let ValueExtent { start, end, purge_height } = &mut self.extent;
        (*start, *end) = (if *end == 0 { record.block } else { *start }, record.block + 1);
        if !record.deletions.is_empty() {
            *purge_height = *end;
        }
    }

    /// Notes an error that another copy may make up for. A bucket that does not answer has lost
    /// nothing, so that fails the restore.
    fn unless_damaged<T>(&mut self, result: Result<T, Error>) -> Result<Option<T>, Error> {
        match result {
            Err(Error::Archive(outage)) if !outage.is_damage() => Err(outage.into()),
            Err(newer @ Error::Storage(selvage_storage::Error::Newer { .. })) => Err(newer),
            Err(damage) => {
                self.damage.get_or_insert(damage);
                Ok(None)
            }
            Ok(value) => Ok(Some(value)),
        }
    }
}

impl Sources<'_> {
    /// Returns the value of `slot`, given what each copy has for its block. It is erased if it is
    /// erased in any of them.
    fn find(&self, slot: &Slot, found: &[HashMap<Bytes, ErasableValue>]) -> Option<ErasableValue> {
        let all = found.iter().filter_map(|it| it.get(&slot.digest[..]));
        let all = all.chain(self.pending.get(&slot.digest[..]).copied());
        all.filter(|it| erasable::is_intact(it)).min_by_key(|it| it.erased_by.is_empty()).cloned()
    }
}

fn blank(Slot { name, is_signature, digest }: &Slot) -> ErasableValue {
    let (digest, name, is_signature) =
        (Bytes::copy_from_slice(digest), name.clone(), *is_signature);
    ErasableValue { digest, name, is_signature, ..ErasableValue::default() }
}
