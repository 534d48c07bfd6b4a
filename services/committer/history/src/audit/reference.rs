//! Builds the index that a chain gives, in a scratch directory.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use selvage_config::Database;
use selvage_ledger::block;
use selvage_proto::common::Block;
use selvage_task::blocking;

use crate::{
    batch::{Batch, Unmerged},
    indexer::append_batch,
    keys, reader,
    record::Record,
    store::{Error, Order, Position, Row, Snapshot, Store, Write as Changes},
};

/// Blocks are indexed once their entries have this many bytes together.
const BATCH_BYTES: usize = 2 << 20;
/// How many events or rows are read at a time.
const READ_ITEMS: usize = 256;

/// The index that a chain's blocks give.
pub struct Reference {
    store: Store,
    unmerged: Unmerged,
    /// The blocks that are not indexed yet, and the size of their entries.
    waiting: (Vec<Block>, usize),
    /// For each event in turn, the time from which a read with `as_of` sees it.
    times: BufWriter<File>,
    times_path: PathBuf,
}

impl Reference {
    /// Creates an empty index of `namespace` in `directory`.
    pub async fn create(directory: &Path, namespace: &str) -> Result<Self, Error> {
        let store = Store::open(&Database::embedded(directory)).await?;
        store.reset(Position::empty(namespace)).await?;
        let times_path = directory.join("times");
        let times = BufWriter::new(File::create(&times_path).map_err(scratch_error)?);
        let (unmerged, waiting) = Default::default();
        Ok(Self { store, unmerged, waiting, times, times_path })
    }

    /// Adds the chain's next block, which has its statuses.
    pub async fn add(&mut self, block: Block) -> Result<(), Error> {
        let (blocks, bytes) = &mut self.waiting;
        *bytes += block::entries(&block).iter().map(|entry| entry.len()).sum::<usize>();
        blocks.push(block);
        if *bytes >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    /// Adds as much of the chain's next block as an index at `position` holds.
    pub(super) async fn add_within(
        &mut self,
        mut block: Block,
        position: &Position,
    ) -> Result<(), Error> {
        let number = block::number(&block).0;
        match (position.unfinished, &mut block.data) {
            _ if number < position.height => {}
            (Some(part), Some(data)) if number == position.height => {
                data.data.truncate(part.entries as usize);
            }
            _ => return Ok(()),
        }
        self.add(block).await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let (mut blocks, _) = std::mem::take(&mut self.waiting);
        while !blocks.is_empty() {
            let base = self.store.snapshot(Duration::MAX).await?.position;
            let (events, parsed) = (base.events, blocks.clone());
            let batch = blocking(move || Batch::parse(base, &parsed)).await;
            for time in batch.known_at() {
                self.times.write_all(&time.to_be_bytes()).map_err(scratch_error)?;
            }
            let appended = append_batch(&self.store, batch, events, &mut self.unmerged).await?;
            let height = appended.expect("nobody else writes to the scratch store").height;
            blocks.retain(|block| block::number(block).0 >= height);
        }
        Ok(())
    }

    /// Indexes the last blocks, and returns the index with a reader of its events' times.
    pub(super) async fn finish(&mut self) -> Result<(Snapshot, BufReader<File>), Error> {
        self.flush().await?;
        let times = self.times.flush().and_then(|()| File::open(&self.times_path));
        let times = BufReader::new(times.map_err(scratch_error)?);
        Ok((self.store.snapshot(Duration::MAX).await?, times))
    }

    /// Adds `rows`, which are in the order of their keys, and returns the index with them.
    pub(super) async fn insert(&self, rows: Vec<Row>) -> Result<Snapshot, Error> {
        let position = self.store.snapshot(Duration::MAX).await?.position;
        let (base, records, deleted) = (position.clone(), Vec::new(), Vec::new());
        self.store.write(Changes { base, position, records, deleted, inserted: rows }).await?;
        self.store.snapshot(Duration::MAX).await
    }

    pub(super) async fn close(self) {
        self.store.close().await;
    }
}

/// Streams the events of `snapshot` with their JSON, by sequence number.
pub(super) fn events(snapshot: &Snapshot) -> impl Stream<Item = Result<(i64, Record), Error>> {
    let count = snapshot.position.events;
    let pages = stream::iter((0..count).step_by(READ_ITEMS))
        .then(move |first| snapshot.records((first..count).take(READ_ITEMS).collect(), true));
    let records = pages.map_ok(|page| stream::iter(page).map(Ok::<_, Error>)).try_flatten();
    records.and_then(move |record| async move {
        let record = reader::with_json(snapshot, record).await?;
        Ok((record.sequence as i64, record))
    })
}

/// Streams the rows of `snapshot` in the order of their keys.
pub(super) fn rows(snapshot: &Snapshot) -> impl Stream<Item = Result<Row, Error>> {
    let pages = stream::try_unfold(Vec::new(), move |start| async move {
        let page = snapshot.scan_one(start..vec![u8::MAX], Order::Ascending, READ_ITEMS).await?;
        let next = page.last().map(|last| keys::successor(&last.key));
        Ok::<_, Error>(next.map(|next| (stream::iter(page).map(Ok), next)))
    });
    pages.try_flatten()
}

pub(super) fn scratch_error(error: io::Error) -> Error {
    Error::Unavailable(error.into())
}
