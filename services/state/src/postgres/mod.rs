//! The PostgreSQL store, on Fabric-X's tables. It also runs on YugabyteDB.

mod commit;
mod connect;
mod read;
mod schema;

use std::{error::Error as _, io, ops::Deref, sync::Arc, time::Duration};

use deadpool_postgres::{Client, ClientWrapper, Pool, PoolError};
use futures_util::FutureExt;
pub(crate) use read::Reader;
use schema::{Dialect, Schema};
use selvage_config::Database;
use tokio::sync::{OnceCell, Semaphore};
use tokio_postgres::Statement;
use uuid::Uuid;

use crate::{
    Error,
    history::{LAST_BLOCK, Metadata, Record},
};

/// The most prepared statements that a connection keeps. Their number grows with the namespaces.
const STATEMENTS_MAX: usize = 512;

pub(crate) struct Postgres {
    pool: Pool,
    schema: Schema,
    /// Known once the schema has been set up.
    dialect: OnceCell<Dialect>,
    /// Snapshots hold their connections for long, so they may not take them all.
    snapshots: Arc<Semaphore>,
    idle_timeout: Duration,
}

impl Postgres {
    pub(crate) fn new(config: &Database) -> Result<Arc<Self>, Error> {
        let pool = connect::pool(config)?;
        let connections = pool.status().max_size;
        Ok(Arc::new(Self {
            snapshots: Semaphore::new((connections * 3 / 4).max(1)).into(),
            pool,
            schema: Schema::new(config),
            dialect: OnceCell::new(),
            idle_timeout: config.idle_transaction_timeout.0,
        }))
    }

    pub(crate) async fn set_up(&self) -> Result<(), Error> {
        let client = self.pool.get().await?;
        self.schema.set_up(&client).await.map(drop)
    }

    /// A connection to a database that has been set up.
    async fn connect(&self) -> Result<(Client, Dialect), Error> {
        let client = self.pool.get().await?;
        let dialect = *self.dialect.get_or_try_init(|| self.schema.set_up(&client)).await?;
        Ok((client, dialect))
    }

    /// Also notices a later release that has upgraded the database under this process.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        schema::has_format(&self.connect().await?.0).await.map(drop)
    }

    pub(crate) async fn metadata(&self) -> Result<Metadata, Error> {
        let (client, dialect) = self.connect().await?;
        metadata(&client, dialect).await
    }

    pub(crate) async fn record(&self, record: &Record) -> Result<(), Error> {
        const LOCK: &str = "SELECT 1 FROM metadata WHERE key = $1 FOR UPDATE";
        const WRITE: &str = "INSERT INTO metadata (key, value) VALUES ($1, $2) \
            ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        let (client, dialect) = self.connect().await?;
        let mut transaction = Transaction::begin(client, "BEGIN").await?;
        transaction.execute(&prepare(&transaction, LOCK).await?, &[&LAST_BLOCK]).await?;
        for (key, value) in metadata(&transaction, dialect).await?.edits(record)? {
            transaction.execute(&prepare(&transaction, WRITE).await?, &[&key, &value]).await?;
        }
        transaction.commit().await
    }
}

async fn metadata(client: &ClientWrapper, dialect: Dialect) -> Result<Metadata, Error> {
    let incarnation = incarnation(client, dialect).await?;
    let select = "SELECT key, value FROM metadata WHERE key >= '' AND value IS NOT NULL";
    let rows = client.query(&prepare(client, select).await?, &[]).await?;
    let rows = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
    Ok(Metadata { incarnation, rows: rows.collect::<Result<_, Error>>()? })
}

/// The current incarnation. Whoever first finds the token gone draws a new one.
async fn incarnation(client: &ClientWrapper, dialect: Dialect) -> Result<String, Error> {
    const DRAW: &str = "INSERT INTO selvage_incarnation (token) VALUES ($1) ON CONFLICT DO NOTHING";
    let select = format!("SELECT {} FROM selvage_incarnation WHERE sole", dialect.incarnation());
    let select = prepare(client, &select).await?;
    if let Some(row) = client.query_opt(&select, &[]).await? {
        return Ok(row.try_get(0)?);
    }
    client.execute(DRAW, &[&Uuid::new_v4().simple().to_string()]).await?;
    Ok(client.query_one(&select, &[]).await?.try_get(0)?)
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
