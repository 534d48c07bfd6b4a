//! Stores entities' views from time to time, so that a read has few events to fold.
//!
//! Checkpoints are only a cache: a missing one makes reads slower, and changes no answer. They are
//! therefore made beside the indexer, which never waits for the folding of a long history.

use std::{convert::Infallible, time::Duration};

use prost::Message;
use tokio::sync::{Mutex, mpsc};

use crate::{
    keys, reader,
    record::Record,
    store::{Error, Order, Position, Row, Snapshot, Store, Write, within},
    views::{self, Folded},
};

/// An entity is due for a checkpoint after this many events.
const INTERVAL: u64 = 32;
/// A checkpoint may take this many bytes for each event that it saves a read from folding. A large
/// view is thus stored less often, and small events cannot make the index grow by large rows.
const BYTES_PER_EVENT: usize = 1024;
/// The most batches whose checkpoints are waiting to be made. Further ones are skipped.
pub(crate) const QUEUE_BATCHES: usize = 256;
/// How long one statement, or one write, may take.
const STORE_TIMEOUT: Duration = Duration::from_secs(120);

/// The entities of one batch that are due for a checkpoint.
pub(crate) struct Due {
    entities: Vec<String>,
    /// The index's height after the batch.
    height: u64,
}

impl Due {
    /// Finds the entities that `write` makes due, if there are any.
    pub(crate) fn of(write: &Write) -> Option<Self> {
        let is_due = |record: &&Record| {
            let count = record.version.map(|version| version + 1);
            count.is_some_and(|it| it % INTERVAL == 0 || it > INTERVAL && record.place.is_some())
        };
        let due = write.records.iter().filter(is_due).map(|it| it.entity.clone());
        let mut entities = Vec::from_iter(due);
        entities.sort_unstable();
        entities.dedup();
        (!entities.is_empty()).then_some(Self { entities, height: write.position.height })
    }
}

/// Makes the checkpoints that arrive on `queue`, until the store fails. Whoever writes to `store`
/// holds the lock `writing`.
pub(crate) async fn run(
    store: &Store,
    writing: &Mutex<()>,
    mut queue: mpsc::Receiver<Due>,
) -> Result<Infallible, Error> {
    while let Some(Due { entities, height }) = queue.recv().await {
        let Some(number) = height.checked_sub(1) else { continue };
        for entities in entities.chunks(views::ENTITIES_MAX) {
            let snapshot = store.snapshot(STORE_TIMEOUT).await?;
            if snapshot.position.height < height {
                break;
            }
            let block = reader::block(&snapshot, number).await?;
            let rows = rows(&snapshot, entities, block.events).await?;
            snapshot.close().await;
            if !rows.is_empty() {
                let _turn = writing.lock().await;
                within(STORE_TIMEOUT, write(store, rows, (number, block.hash))).await?;
            }
        }
    }
    std::future::pending().await
}

/// Returns the checkpoints worth storing for `entities`, after the chain's first `events` events.
async fn rows(snapshot: &Snapshot, entities: &[String], events: u64) -> Result<Vec<Row>, Error> {
    let entities = Vec::from_iter(entities.iter().map(String::as_str));
    let folded = views::read(snapshot, &entities, events).await?;
    let mut rows = Vec::new();
    for (entity, Folded { view, steps }) in entities.into_iter().zip(folded) {
        if !steps.is_empty() && view.encoded_len() <= BYTES_PER_EVENT * steps.len() {
            rows.push(Row {
                key: keys::view(entity, steps[0].sequence),
                value: view.encode_to_vec(),
            });
        }
    }
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    Ok(rows)
}

/// Inserts those of `rows` that the store lacks, provided that it still has the block with this
/// number and hash. If another instance writes at the same moment, the rows are dropped.
async fn write(
    store: &Store,
    rows: Vec<Row>,
    (number, hash): (u64, [u8; 32]),
) -> Result<(), Error> {
    let snapshot = store.snapshot(STORE_TIMEOUT).await?;
    let base = snapshot.position.clone();
    if base.height <= number || reader::block(&snapshot, number).await?.hash != hash {
        return Ok(());
    }
    let ranges = Vec::from_iter(rows.iter().map(|it| it.key.clone()..keys::successor(&it.key)));
    let stored = snapshot.scan(ranges, Order::Ascending, 1).await?;
    snapshot.close().await;
    let lacking = rows.into_iter().zip(stored).filter(|(_, stored)| stored.is_empty());
    let inserted = Vec::from_iter(lacking.map(|(row, _)| row));
    // The revision stays, because what the indexer remembers of its last batch is still true.
    let position = Position { rows: base.rows + inserted.len() as u64, ..base.clone() };
    let write = Write { base, position, records: Vec::new(), deleted: Vec::new(), inserted };
    store.write(write).await.map(drop)
}
