//! The PostgreSQL store, which uses the same tables as Fabric-X. This file holds its health check
//! and its metadata.

mod commit;
pub(crate) mod connect;
mod connections;
pub(crate) mod dump;
mod errors;
pub(crate) mod read;
pub(crate) mod schema;
mod session;
mod trust;
mod url;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use deadpool_postgres::ClientWrapper;
use futures_util::future::try_join;
use parking_lot::Mutex;
use selvage_config::Database;
use tokio::sync::Semaphore;
use uuid::Uuid;

use self::{
    connections::Connections,
    schema::{INCARNATION, Schema},
    session::{Transaction, prepare},
};
use crate::{
    Error,
    metadata::{LAST_BLOCK, Metadata, MetadataChange},
    read_mode::ReadMode,
};

pub(crate) struct Postgres {
    connections: Connections,
    /// The last incarnation in which the tables were checked and no restore was in progress.
    checked_incarnation: Mutex<String>,
    /// Limits the number of snapshots. Each holds a connection for a long time, so they must not
    /// take the whole pool.
    snapshots: Arc<Semaphore>,
    idle_timeout: Duration,
    /// Whether the last check found that Selvage has set the database up. If only Fabric-X has, there
    /// is no table `selvage_incarnation`, and a read-only process cannot add it.
    has_incarnation: AtomicBool,
}

impl Postgres {
    /// Creates the store without connecting. With [`ReadMode::Client`], its sessions are read-only.
    pub(crate) fn new(config: &Database, mode: ReadMode) -> Result<Arc<Self>, Error> {
        let read_only = mode == ReadMode::Client;
        let pool = connect::pool(config, read_only)?;
        Ok(Arc::new(Self {
            snapshots: Semaphore::new((pool.status().max_size * 3 / 4).max(1)).into(),
            connections: Connections::new(pool, Schema::new(config, read_only)),
            checked_incarnation: Mutex::default(),
            idle_timeout: config.idle_transaction_timeout.0,
            has_incarnation: true.into(),
        }))
    }

    pub(crate) async fn set_up(&self) -> Result<(), Error> {
        self.connections.invalidate();
        self.check().await
    }

    /// Checks that the database answers and is set up. This also detects that a later release has
    /// upgraded its format.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        let check = async { schema::has_format(&*self.connections.get().await?).await };
        self.has_incarnation.store(self.connections.watch(check).await?, Relaxed);
        Ok(())
    }

    /// Stops using the existing connections, because their server may never answer again.
    pub(crate) fn retire_connections(&self) {
        self.connections.retire();
    }

    pub(crate) async fn metadata(&self, mode: ReadMode) -> Result<Metadata, Error> {
        let read = async {
            let client = self.connections.get().await?;
            match mode {
                ReadMode::Internal => metadata(&client, self.incarnation(&client).await?).await,
                ReadMode::Client => self.caught_up(&client).await,
            }
        };
        self.connections.watch(read).await
    }

    /// Applies `change` to the metadata, in a transaction that excludes other such changes.
    pub(crate) async fn record(&self, change: &MetadataChange) -> Result<(), Error> {
        const LOCK: &str = "SELECT 1 FROM metadata WHERE key = $1 FOR UPDATE";
        const WRITE: &str = "INSERT INTO metadata (key, value) VALUES ($1, $2) \
            ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        let write = async {
            let mut transaction =
                Transaction::begin(self.connections.get().await?, "BEGIN").await?;
            transaction.execute(&prepare(&transaction, LOCK).await?, &[&LAST_BLOCK]).await?;
            let incarnation = self.incarnation(&transaction).await?;
            for (key, value) in metadata(&transaction, incarnation).await?.edits(change)? {
                transaction.execute(&prepare(&transaction, WRITE).await?, &[&key, &value]).await?;
            }
            transaction.commit().await
        };
        self.connections.watch(write).await
    }

    /// Reads the metadata, and fails unless the database has caught up far enough for clients to read
    /// it. This writes nothing and takes one round trip.
    async fn caught_up(&self, client: &ClientWrapper) -> Result<Metadata, Error> {
        let incarnation = async {
            match self.has_incarnation.load(Relaxed) {
                true => stored_incarnation(client).await,
                false => Ok(None),
            }
        };
        let (incarnation, mut metadata) =
            try_join(incarnation, metadata(client, String::new())).await?;
        // Without a token the incarnation is empty, and no reported height belongs to it.
        metadata.incarnation = incarnation.unwrap_or_default();
        metadata.check_caught_up().map(|()| metadata)
    }

    /// Returns the current incarnation. The first process to find the token missing generates a new
    /// one.
    ///
    /// Every commit names an incarnation, and this returns none during a restore. Nothing is
    /// therefore committed to a half-restored database, even over a connection that stayed open.
    async fn incarnation(&self, client: &ClientWrapper) -> Result<String, Error> {
        const INSERT_TOKEN: &str =
            "INSERT INTO selvage_incarnation (token) VALUES ($1) ON CONFLICT DO NOTHING";
        loop {
            let found = stored_incarnation(client).await?;
            if let Some(known) =
                found.as_ref().filter(|found| **found == *self.checked_incarnation.lock())
            {
                return Ok(known.clone());
            }
            schema::check_not_restoring(client).await?;
            if let Some(found) = found {
                self.checked_incarnation.lock().clone_from(&found);
                return Ok(found);
            }
            client.execute(INSERT_TOKEN, &[&Uuid::new_v4().simple().to_string()]).await?;
        }
    }
}

async fn stored_incarnation(client: &ClientWrapper) -> Result<Option<String>, Error> {
    let select = format!("SELECT {INCARNATION} FROM selvage_incarnation WHERE sole");
    let row = client.query_opt(&prepare(client, &select).await?, &[]).await?;
    Ok(row.map(|row| row.try_get(0)).transpose()?)
}

async fn metadata(client: &ClientWrapper, incarnation: String) -> Result<Metadata, Error> {
    let select = "SELECT key, value FROM metadata WHERE key >= '' AND value IS NOT NULL";
    let rows = client.query(&prepare(client, select).await?, &[]).await?;
    let rows = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
    Ok(Metadata { incarnation, rows: rows.collect::<Result<_, Error>>()? })
}
