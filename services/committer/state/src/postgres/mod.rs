//! The PostgreSQL store, on Fabric-X's tables.

mod commit;
mod connect;
mod connections;
mod read;
mod schema;
mod trust;

use std::{error::Error as _, io, ops::Deref, sync::Arc, time::Duration};

use connections::Connections;
use deadpool_postgres::{Client, ClientWrapper, PoolError};
use futures_util::{FutureExt, future::try_join};
use parking_lot::Mutex;
pub(crate) use read::Reader;
use schema::Schema;
use selvage_config::Database;
use tokio::sync::Semaphore;
use tokio_postgres::Statement;
use uuid::Uuid;

use crate::{
    Error,
    audience::Audience,
    history::{LAST_BLOCK, Metadata, Record},
};

/// The most prepared statements that a connection keeps. Their number grows with the namespaces.
const STATEMENTS_MAX: usize = 512;

/// The incarnation, as an expression over the row of `selvage_incarnation`.
///
/// The table is unlogged, so crash recovery, a promoted replica and a base backup all lose the
/// token. Copied files keep it, but need a restart; a dump keeps it, but is loaded into new files; a
/// copy of the database keeps it, under another oid.
const INCARNATION: &str = "concat_ws('-', token, extract(epoch FROM pg_postmaster_start_time()), \
    pg_relation_filenode('tx_status'), \
    (SELECT oid FROM pg_database WHERE datname = current_database()))";

pub(crate) struct Postgres {
    connections: Connections,
    /// The last incarnation whose tables were found whole.
    whole: Mutex<String>,
    /// Snapshots hold their connections for long, so they may not take them all.
    snapshots: Arc<Semaphore>,
    idle_timeout: Duration,
}

impl Postgres {
    pub(crate) fn new(config: &Database) -> Result<Arc<Self>, Error> {
        let pool = connect::pool(config)?;
        Ok(Arc::new(Self {
            snapshots: Semaphore::new((pool.status().max_size * 3 / 4).max(1)).into(),
            connections: Connections::new(pool, Schema::new(config)),
            whole: Mutex::default(),
            idle_timeout: config.idle_transaction_timeout.0,
        }))
    }

    pub(crate) async fn set_up(&self) -> Result<(), Error> {
        self.connections.doubt();
        self.check().await
    }

    /// Also notices a later release that has upgraded the database under this process.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        let check = async { schema::has_format(&*self.connections.get().await?).await };
        self.connections.watch(check).await.map(drop)
    }

    /// Stops using the connections that exist now, as their server may be frozen for good.
    pub(crate) fn retire_connections(&self) {
        self.connections.retire();
    }

    pub(crate) async fn metadata(&self, audience: Audience) -> Result<Metadata, Error> {
        let read = async {
            let client = self.connections.get().await?;
            match audience {
                Audience::Committer => metadata(&client, self.incarnation(&client).await?).await,
                Audience::Clients => caught_up(&client).await,
            }
        };
        self.connections.watch(read).await
    }

    pub(crate) async fn record(&self, record: &Record) -> Result<(), Error> {
        const LOCK: &str = "SELECT 1 FROM metadata WHERE key = $1 FOR UPDATE";
        const WRITE: &str = "INSERT INTO metadata (key, value) VALUES ($1, $2) \
            ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        let write = async {
            let mut transaction =
                Transaction::begin(self.connections.get().await?, "BEGIN").await?;
            transaction.execute(&prepare(&transaction, LOCK).await?, &[&LAST_BLOCK]).await?;
            let incarnation = self.incarnation(&transaction).await?;
            for (key, value) in metadata(&transaction, incarnation).await?.edits(record)? {
                transaction.execute(&prepare(&transaction, WRITE).await?, &[&key, &value]).await?;
            }
            transaction.commit().await
        };
        self.connections.watch(write).await
    }

    /// The current incarnation. Whoever first finds the token gone draws a new one.
    ///
    /// Commits name an incarnation, and none is given out while a restore is under way. So nothing
    /// is committed to a half-restored database, even over a connection that the restore left open.
    async fn incarnation(&self, client: &ClientWrapper) -> Result<String, Error> {
        const DRAW: &str =
            "INSERT INTO selvage_incarnation (token) VALUES ($1) ON CONFLICT DO NOTHING";
        loop {
            let found = drawn_incarnation(client).await?;
            if let Some(known) = found.as_ref().filter(|found| **found == *self.whole.lock()) {
                return Ok(known.clone());
            }
            schema::check_whole(client).await?;
            if let Some(found) = found {
                self.whole.lock().clone_from(&found);
                return Ok(found);
            }
            client.execute(DRAW, &[&Uuid::new_v4().simple().to_string()]).await?;
        }
    }
}

async fn drawn_incarnation(client: &ClientWrapper) -> Result<Option<String>, Error> {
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

/// The metadata, if clients may read the database. It writes nothing, and takes one round trip.
async fn caught_up(client: &ClientWrapper) -> Result<Metadata, Error> {
    let (incarnation, mut metadata) =
        try_join(drawn_incarnation(client), metadata(client, String::new())).await?;
    metadata.incarnation = incarnation.unwrap_or_default();
    metadata.check_caught_up().map(|()| metadata)
}

async fn prepare(client: &ClientWrapper, sql: &str) -> Result<Statement, Error> {
    if client.statement_cache.size() >= STATEMENTS_MAX {
        client.statement_cache.clear();
    }
    Ok(client.prepare_cached(sql).await?)
}

/// A connection inside a database transaction, which rolls back when dropped. Unlike the driver's,
/// it owns its connection, so it can outlive a call.
struct Transaction {
    client: Client,
    open: bool,
}

impl Transaction {
    async fn begin(client: Client, begin: &str) -> Result<Self, Error> {
        let transaction = Self { client, open: true };
        transaction.batch_execute(begin).await?;
        Ok(transaction)
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.batch_execute("COMMIT").await?;
        self.open = false;
        Ok(())
    }
}

impl Deref for Transaction {
    type Target = ClientWrapper;

    fn deref(&self) -> &ClientWrapper {
        &self.client
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.open {
            // The first poll queues the request, ahead of any from the connection's next user.
            let _ = self.client.batch_execute("ROLLBACK").now_or_never();
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(state) = error.code() else {
            // Without a word from the server, only a broken network is worth another try. TLS
            // reports a refused certificate as invalid data.
            let broken = |cause: &(dyn std::error::Error + 'static)| {
                cause
                    .downcast_ref::<io::Error>()
                    .is_some_and(|io| io.kind() != io::ErrorKind::InvalidData)
            };
            return match error.source().is_none_or(broken) {
                true => Self::Unavailable(error.into()),
                false => Self::Failed(error.into()),
            };
        };
        match state.code().split_at_checked(2).unwrap_or_default() {
            // Unlike the rest of its class, this statement may have taken effect.
            ("40", "003") => Self::Unavailable(error.into()),
            // A deadlock or failed serialization; a key that exists; the division by zero with
            // which a commit aborts itself; a lock timeout; an object that another just created.
            ("40", _) | ("23", "505") | ("22", "012") | ("55", "P03") => Self::Collision,
            ("42", "P07" | "710" | "723") => Self::Collision,
            ("53", "200") => Self::NoRoom(error.into()),
            // The connection; other resources; a shutdown or cancellation; the system.
            ("08" | "53" | "57" | "58", _) => Self::Unavailable(error.into()),
            // The server ended a transaction that was idle, or open, for too long.
            ("25", "P03" | "P04") => Self::Unavailable(error.into()),
            // A standby, which neither writes nor reads an unlogged table until it is promoted.
            ("25", "006") => Self::Unavailable(error.into()),
            ("0A", "000") if is_standby(&error) => Self::Unavailable(error.into()),
            // No such table, or an index that has its name.
            ("42", "P01" | "809") => Self::MissingTable(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}

fn is_standby(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| error.routine() == Some("get_relation_info"))
}

impl From<PoolError> for Error {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            error => Self::Unavailable(error.into()),
        }
    }
}
