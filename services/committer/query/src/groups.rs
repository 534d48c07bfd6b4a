//! Finds the transaction of an event that was sent in an atomic group.
//!
//! Fabric-X's tables know only the group's id. The history service's tables also have each event's
//! id, but they may lag. So an id counts as unknown only once they cover every group that has a
//! status.

use std::time::Duration;

use axum::http::StatusCode;
use deadpool_postgres::{Pool, PoolError};
use selvage_config::Database;
use selvage_event::GROUP_ID_PREFIX;
use selvage_ledger::Height;
use selvage_serve::api;
use selvage_state::NEWEST_GROUP;
use selvage_telemetry::Causes;
use tokio::time::{sleep, timeout};

/// How long a lookup may take, including its wait for the history service.
const TIMEOUT: Duration = Duration::from_secs(3);
const POLL_PAUSE: Duration = Duration::from_millis(100);
/// The size of the pool. It is separate and small, so that these lookups delay no other query.
const CONNECTIONS_MAX: usize = 2;

const ANY_GROUP: &str =
    "SELECT FROM tx_status WHERE tx_id >= $1 AND tx_id < $2 ORDER BY tx_id LIMIT 1";
/// One statement reads both values, so that they are from the same snapshot.
const INDEXED: &str = "SELECT (document::jsonb ->> 'height')::bigint, \
    (SELECT tx_id FROM history_events WHERE event_id = $1 LIMIT 1) FROM history_position";

/// A reader of the history service's tables in the Committer's database.
#[derive(Clone)]
pub(crate) struct Groups(Pool);

impl Groups {
    /// Returns `None` if `config` selects the embedded store, which has no such tables.
    pub(crate) fn open(config: &Database) -> Result<Option<Self>, selvage_state::Error> {
        let config = Database { max_connections: CONNECTIONS_MAX, ..config.clone() };
        Ok(selvage_state::postgres_pool(&config)?.map(Self))
    }

    /// Returns the id of the group that has the event `id`, or `None` if no group with a status has
    /// it. Fails with a 503 if the history service's tables cannot show which is true.
    pub(crate) async fn group_of(&self, id: &str) -> Result<Option<String>, api::Error> {
        match timeout(TIMEOUT, self.look_up(id)).await {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(error)) => tracing::debug!("cannot look up a group: {}", Causes(&error)),
            Err(_) => {}
        }
        let message = format!(
            "No transaction has the id {id:?}, but an event of an atomic group may. The history \
             service's tables would show that, and they are behind or cannot be read. Try again, \
             or ask the SubChain's REST port"
        );
        let error = api::Error::new(StatusCode::SERVICE_UNAVAILABLE, message);
        Err(error.with_header("retry-after", 1.into()))
    }

    async fn look_up(&self, id: &str) -> Result<Option<String>, PoolError> {
        let (first, client) = (GROUP_ID_PREFIX.as_bytes(), self.0.get().await?);
        let end = [first, &[u8::MAX]].concat();
        if client.query_opt(ANY_GROUP, &[&first, &end]).await?.is_none() {
            return Ok(None);
        }
        // Only an unknown id needs the newest group, so the history service's tables are read first.
        let mut newest: Option<Height> = None;
        loop {
            let indexed = client.query_one(INDEXED, &[&id.as_bytes()]).await?;
            if let Some(group) = indexed.try_get::<_, Option<&[u8]>>(1)? {
                return Ok(Some(String::from_utf8_lossy(group).into()));
            }
            if newest.is_none() {
                let row = client.query_one(NEWEST_GROUP, &[]).await?;
                newest = Height::decode(row.try_get(0)?);
            }
            let height = indexed.try_get::<_, i64>(0)? as u64;
            if newest.is_some_and(|newest| newest.block.is_within(height)) {
                return Ok(None);
            }
            sleep(POLL_PAUSE).await;
        }
    }
}
