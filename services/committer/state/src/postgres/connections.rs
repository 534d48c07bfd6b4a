//! A connection pool that hands out connections only while the database is set up and is not being
//! restored.
//!
//! A database can be replaced, restored or made read-only while this process runs, and each of
//! these affects its connections. The tables are therefore checked again for each new connection,
//! and all connections are retired once one of them turns out to be read-only or unresponsive.

use std::time::{Duration, Instant};

use deadpool_postgres::{Client, Pool};
use parking_lot::Mutex;

use super::{
    errors::is_read_only,
    schema::{self, Schema},
};
use crate::{Error, Outage};

/// How long to wait before recreating tables that have been dropped, so that a restore has time to
/// begin.
const RESTORE_GRACE: Duration = Duration::from_secs(5);

pub(super) struct Connections {
    pool: Pool,
    pub(super) schema: Schema,
    state: Mutex<PoolState>,
}

/// What this process has learned about the database through its connections.
#[derive(Default)]
struct PoolState {
    /// Whether this process has ever found the database set up.
    has_been_set_up: bool,
    /// When the last successful check of the tables began. Connections that are older than this
    /// need no check.
    checked: Option<Instant>,
    /// Connections that are older than this are not used again.
    retired: Option<Instant>,
    /// When the tables were first found missing, if they had existed before.
    empty_since: Option<Instant>,
}

impl Connections {
    pub(super) fn new(pool: Pool, schema: Schema) -> Self {
        Self { pool, schema, state: Mutex::default() }
    }

    /// Returns a connection, after setting up or checking the tables if the connection is new.
    pub(super) async fn get(&self) -> Result<Client, Error> {
        loop {
            let client = self.pool.get().await.map_err(|error| self.connect_error(error.into()))?;
            let created = Some(Client::metrics(&client).created);
            let PoolState { checked, retired, .. } = *self.state.lock();
            if created < retired {
                drop(Client::take(client));
                continue;
            }
            if created >= checked {
                self.set_up(&client).await?;
            }
            return Ok(client);
        }
    }

    /// Classifies a failure to connect. At startup, a refusal means that a setting is wrong. Once
    /// the database has worked, a refusal is temporary: for example, the database is being dropped
    /// and created again.
    fn connect_error(&self, error: Error) -> Error {
        self.state.lock().empty_since = None;
        match error {
            Error::Failed(cause) if self.state.lock().has_been_set_up => Error::Unavailable(cause),
            error => error,
        }
    }

    async fn set_up(&self, client: &Client) -> Result<(), Error> {
        let began = Instant::now();
        let is_empty = schema::is_empty(client).await?;
        {
            let state = &mut *self.state.lock();
            if !(is_empty && state.has_been_set_up) {
                state.empty_since = None;
            } else if state.empty_since.get_or_insert(began).elapsed() < RESTORE_GRACE {
                return Err(Outage::Emptied.into());
            }
        }
        self.schema.set_up(client).await?;
        let state = &mut *self.state.lock();
        (state.has_been_set_up, state.empty_since) = (true, None);
        state.checked = state.checked.max(Some(began));
        Ok(())
    }

    /// Makes the next call to [`Self::get`] check the tables again.
    pub(super) fn invalidate(&self) {
        self.state.lock().checked = None;
    }

    /// Stops using the connections that exist now.
    pub(super) fn retire(&self) {
        self.state.lock().retired = Some(Instant::now());
    }

    /// Runs `work`. If it fails in a way that affects other connections too, this schedules a check
    /// of the tables or retires the connections.
    pub(super) async fn watch<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        work.await.inspect_err(|error| match error {
            Error::MissingTable(_) | Error::Outage(Outage::Restoring, _) => self.invalidate(),
            Error::Unavailable(cause) if cause.downcast_ref().is_some_and(is_read_only) => {
                self.retire();
            }
            _ => {}
        })
    }
}
