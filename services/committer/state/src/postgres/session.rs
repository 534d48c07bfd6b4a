//! Prepared statements and database transactions on one connection.

use std::ops::Deref;

use deadpool_postgres::{Client, ClientWrapper};
use futures_util::FutureExt;
use tokio_postgres::Statement;

use crate::Error;

/// The most prepared statements that a connection caches. Without a limit, their number would grow
/// with the number of namespaces.
const STATEMENTS_MAX: usize = 512;

/// Prepares `sql`, or takes it from the connection's bounded cache.
pub(super) async fn prepare(client: &ClientWrapper, sql: &str) -> Result<Statement, Error> {
    if client.statement_cache.size() >= STATEMENTS_MAX {
        client.statement_cache.clear();
    }
    Ok(client.prepare_cached(sql).await?)
}

/// A connection with an open database transaction, which is rolled back when this is dropped.
/// Unlike the driver's transaction type, it owns its connection, so it can be stored.
pub(super) struct Transaction {
    client: Client,
    open: bool,
}

impl Transaction {
    pub(super) async fn begin(client: Client, begin: &str) -> Result<Self, Error> {
        let transaction = Self { client, open: true };
        transaction.batch_execute(begin).await?;
        Ok(transaction)
    }

    pub(super) async fn commit(&mut self) -> Result<(), Error> {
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
            // The first poll queues the request, so it reaches the server before any request from
            // the connection's next user.
            let _ = self.client.batch_execute("ROLLBACK").now_or_never();
        }
    }
}
