//! The storage of an index: its position, its events by sequence number, and its rows by key.
//!
//! A store understands nothing of what it holds. It appends atomically, provided that the position
//! has not moved, and it reads from consistent snapshots.

mod embedded;
mod postgres;
mod types;

use std::{ops::Range, time::Duration};

use bytes::Bytes;
use selvage_config::Database;
use tokio::time::timeout;

pub(crate) use self::postgres::dump;
pub use self::types::Error;
pub(crate) use self::types::{Order, Position, Row, UnfinishedBlock, Write};
use self::{embedded::Embedded, postgres::Postgres};
use crate::record::Record;

pub(crate) enum Store {
    Postgres(Postgres),
    Embedded(Embedded),
}

/// A consistent view of a store. Dropping it is safe, but [`Snapshot::close`] is cheaper.
pub(crate) struct Snapshot {
    pub(crate) position: Position,
    source: SnapshotBackend,
}

enum SnapshotBackend {
    Postgres(Box<postgres::Transaction>),
    Embedded(embedded::Snapshot),
}

/// Runs `work` on a store, and fails if it takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let silent = |_| Error::Unavailable(format!("it gave no answer within {limit:?}").into());
    timeout(limit, work).await.map_err(silent)?
}

impl Store {
    /// Opens the store that `config` names. It fails only if waiting would not help.
    pub(crate) async fn open(config: &Database) -> Result<Self, Error> {
        Ok(match Postgres::open(config).await? {
            Some(postgres) => Self::Postgres(postgres),
            None => Self::Embedded(Embedded::open(config.path.clone()).await?),
        })
    }

    /// Makes the store ready for use, at the start and after a fault.
    pub(crate) async fn prepare(&self) -> Result<(), Error> {
        match self {
            Self::Postgres(postgres) => postgres.prepare().await,
            Self::Embedded(embedded) => embedded.prepare().await,
        }
    }

    /// Discards the index, if there is one, and creates an empty one at `position`.
    pub(crate) async fn reset(&self, position: Position) -> Result<(), Error> {
        match self {
            Self::Postgres(postgres) => postgres.reset(&position).await,
            Self::Embedded(embedded) => embedded.reset(position).await,
        }
    }

    /// Applies `write` atomically. Returns `false`, and changes nothing, if the position has moved.
    pub(crate) async fn write(&self, write: Write) -> Result<bool, Error> {
        match self {
            Self::Postgres(postgres) => postgres.write(write).await,
            Self::Embedded(embedded) => embedded.write(write).await,
        }
    }

    /// Begins a snapshot. PostgreSQL cancels any of its statements that exceeds `statement_limit`.
    pub(crate) async fn snapshot(&self, statement_limit: Duration) -> Result<Snapshot, Error> {
        let (stored, source) = match self {
            Self::Postgres(postgres) => {
                let transaction = postgres.snapshot(statement_limit).await?;
                (transaction.position().await?, SnapshotBackend::Postgres(transaction.into()))
            }
            Self::Embedded(embedded) => {
                let snapshot = embedded.snapshot().await?;
                (snapshot.position().await?, SnapshotBackend::Embedded(snapshot))
            }
        };
        Ok(Snapshot { position: Position::decode(&stored.ok_or(Error::Absent)?)?, source })
    }

    /// Releases the embedded store's directory, so that it can be opened again.
    pub(crate) async fn close(&self) {
        if let Self::Embedded(embedded) = self {
            embedded.close().await;
        }
    }
}

impl Snapshot {
    /// Reads the first `limit` rows in `order` of each of `ranges`, in one round trip.
    pub(crate) async fn scan(
        &self,
        ranges: Vec<Range<Vec<u8>>>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Vec<Row>>, Error> {
        match &self.source {
            _ if ranges.is_empty() => Ok(Vec::new()),
            SnapshotBackend::Postgres(postgres) => postgres.scan(&ranges, order, limit).await,
            SnapshotBackend::Embedded(embedded) => embedded.scan(ranges, order, limit).await,
        }
    }

    /// Reads the first `limit` rows in `order` of one range.
    pub(crate) async fn scan_one(
        &self,
        range: Range<Vec<u8>>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        Ok(self.scan(vec![range], order, limit).await?.swap_remove(0))
    }

    /// Reads the events `sequences`, which are ascending or descending, in that order. With
    /// `with_json`, the events that are not large come with their JSON.
    pub(crate) async fn records(
        &self,
        sequences: Vec<u64>,
        with_json: bool,
    ) -> Result<Vec<Record>, Error> {
        let records = match &self.source {
            SnapshotBackend::Postgres(postgres) => postgres.records(&sequences, with_json).await?,
            SnapshotBackend::Embedded(embedded) => {
                embedded.records(sequences.clone(), with_json).await?
            }
        };
        let is_complete = records.iter().map(|record| record.sequence).eq(sequences);
        is_complete.then_some(records).ok_or_else(|| Error::unusable("an event is missing"))
    }

    /// Reads the JSON of an event that [`Self::records`] found too large.
    pub(crate) async fn large_json(&self, sequence: u64) -> Result<Bytes, Error> {
        let json = match &self.source {
            SnapshotBackend::Postgres(postgres) => postgres.json(sequence).await?,
            SnapshotBackend::Embedded(embedded) => embedded.large_json(sequence).await?,
        };
        json.ok_or_else(|| Error::unusable("an event is missing"))
    }

    /// Counts the events, and the rows.
    pub(crate) async fn count(&self) -> Result<(u64, u64), Error> {
        match &self.source {
            SnapshotBackend::Postgres(postgres) => postgres.count().await,
            SnapshotBackend::Embedded(embedded) => embedded.count().await,
        }
    }

    /// Ends the snapshot, and returns its connection to the pool.
    pub(crate) async fn close(self) {
        if let SnapshotBackend::Postgres(transaction) = self.source {
            // The reads have succeeded, so a connection that fails now only needs to be closed.
            let _ = within(Duration::from_secs(1), transaction.commit()).await;
        }
    }
}
