//! Gives PostgreSQL connections to a service that keeps its own tables beside the state's.

use deadpool_postgres::Pool;
use selvage_config::Database;

use crate::{Error, postgres, store};

/// Creates a connection pool with the same TLS, timeouts and session settings as a
/// [`Store`](crate::Store) has. Returns `None` if `config` selects the embedded store.
pub fn postgres_pool(config: &Database) -> Result<Option<Pool>, Error> {
    store::server(config).map(|server| postgres::connect::pool(&server, false)).transpose()
}
