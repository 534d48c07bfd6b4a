//! Hands out connections that lead to a whole database which takes writes.
//!
//! A database can be replaced, restored or made read-only under a running process, and all of these
//! show in its connections. So the tables are checked again for each new connection, and all
//! connections are retired once one of them proves read-only or silent.

use std::time::{Duration, Instant};

use deadpool_postgres::{Client, Pool};
use parking_lot::Mutex;
use tokio_postgres::error::SqlState;

use super::{
    is_standby,
    schema::{self, Schema},
};
use crate::{Error, Outage};

/// How long a database that has lost its tables is left alone, so that a restore can begin.
const RESTORE_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Connections {
    pool: Pool,
    pub(super) schema: Schema,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Whether this process has ever found the database set up.
    has_worked: bool,
    /// Connections that were made before this moment lead to tables that were found whole.
    checked: Option<Instant>,
    /// Connections that were made before this moment are not used again.
    retired: Option<Instant>,
    /// Since when a database that had worked has had no tables.
    empty_since: Option<Instant>,
}

impl Connections {
    pub(super) fn new(pool: Pool, schema: Schema) -> Self {
        Self { pool, schema, known: Mutex::default() }
    }

    /// A connection to a database that has been set up.
    pub(super) async fn get(&self) -> Result<Client, Error> {
        loop {
            let client = self.pool.get().await.map_err(|error| self.refused(error.into()))?;
            let made = Some(Client::metrics(&client).created);
            let Known { checked, retired, .. } = *self.known.lock();
            if made < retired {
                drop(Client::take(client));
                continue;
            }
            if made >= checked {
                self.set_up(&client).await?;
            }
            return Ok(client);
        }
    }

    /// A server that has worked can refuse connections for a while, as when the database is dropped
    /// and created again. At the start, the same refusal means that a setting is wrong.
    fn refused(&self, error: Error) -> Error {
        self.known.lock().empty_since = None;
        match error {
            Error::Failed(cause) if self.known.lock().has_worked => Error::Unavailable(cause),
            error => error,
        }
    }

    async fn set_up(&self, client: &Client) -> Result<(), Error> {
        let began = Instant::now();
        let is_empty = schema::is_empty(client).await?;
        {
            let known = &mut *self.known.lock();
            if !(is_empty && known.has_worked) {
                known.empty_since = None;
            } else if known.empty_since.get_or_insert(began).elapsed() < RESTORE_GRACE {
                return Err(Outage::Emptied.into());
            }
        }
        self.schema.set_up(client).await?;
        let known = &mut *self.known.lock();
        (known.has_worked, known.empty_since) = (true, None);
        known.checked = known.checked.max(Some(began));
        Ok(())
    }

    /// Has the tables checked before the next use.
    pub(super) fn doubt(&self) {
        self.known.lock().checked = None;
    }

    /// Stops using the connections that exist now.
    pub(super) fn retire(&self) {
        self.known.lock().retired = Some(Instant::now());
    }

    /// Runs `work`, and draws from its failure what follows for other connections.
    pub(super) async fn watch<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        work.await.inspect_err(|error| match error {
            Error::MissingTable(_) | Error::Outage(Outage::Restoring, _) => self.doubt(),
            Error::Unavailable(cause) if cause.downcast_ref().is_some_and(is_read_only) => {
                self.retire();
            }
            _ => {}
        })
    }
}

/// Such a connection stays read-only, even once the address leads to a server that takes writes.
fn is_read_only(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) || is_standby(error)
}
