//! Reading rows, versions and statuses from PostgreSQL.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use deadpool_postgres::{Client, ClientWrapper};
use foldhash::HashMap;
use futures_util::{
    TryStreamExt,
    future::{try_join, try_join_all},
};
use itertools::Either;
use selvage_ledger::{
    Height, Status, TxId, Version,
    namespace::{META, SYSTEM},
};
use tokio::sync::OwnedSemaphorePermit;
use tokio_postgres::types::ToSql;

use super::{
    Postgres,
    connect::milliseconds,
    session::{Transaction, prepare},
};
use crate::{
    Error, LookupResult, Outcome, Page, Row,
    page::{KeyRange, PageBuilder, SizeLimit},
    read_mode::ReadMode,
};

impl Postgres {
    pub(crate) async fn look_up(
        &self,
        ids: &[TxId<'_>],
        keys: &[(&str, Vec<&[u8]>)],
    ) -> Result<LookupResult, Error> {
        let read = async {
            let client = self.connections.get().await?;
            let (incarnation, statuses) =
                try_join(self.incarnation(&client), statuses(&client, ids)).await?;
            let reads = keys.iter().map(|(id, keys)| versions(&client, id, keys));
            let versions = try_join_all(reads.collect::<Vec<_>>()).await?;
            Ok(LookupResult { incarnation, statuses, versions })
        };
        self.connections.watch(read).await
    }

    pub(crate) fn latest(self: &Arc<Self>, mode: ReadMode) -> Reader {
        Reader::Latest(Arc::clone(self), mode)
    }

    pub(crate) async fn snapshot(
        &self,
        idle_max: Option<Duration>,
        mode: ReadMode,
    ) -> Result<Reader, Error> {
        let permit = Arc::clone(&self.snapshots).acquire_owned().await;
        let _permit = permit.map_err(|closed| Error::Failed(closed.into()))?;
        // Commits do not use serializable isolation, so a stricter level here would add nothing.
        // The lock timeout is off because it would abort the snapshot for every view that shares
        // it. `SELECT 1` makes the server take the snapshot now.
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
             SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL lock_timeout = 0; SELECT 1",
            idle_max.map_or(0, milliseconds),
        );
        let begin = || async { Transaction::begin(self.connect(mode).await?, &begin).await };
        let transaction = mode.read(begin).await?;
        Ok(Reader::Snapshot(Arc::new(Snapshot { transaction, _permit })))
    }

    /// Returns a connection for a read in `mode`. A failover after the check for clients would
    /// close the connection, so the check holds for the read.
    async fn connect(&self, mode: ReadMode) -> Result<Client, Error> {
        let connect = async {
            let client = self.connections.get().await?;
            if mode == ReadMode::Client {
                self.caught_up(&client).await?;
            }
            Ok(client)
        };
        self.connections.watch(connect).await
    }
}

#[derive(Clone)]
pub(crate) enum Reader {
    Latest(Arc<Postgres>, ReadMode),
    Snapshot(Arc<Snapshot>),
}

pub(crate) struct Snapshot {
    transaction: Transaction,
    _permit: OwnedSemaphorePermit,
}

impl Reader {
    pub(crate) async fn rows(&self, id: &str, keys: &[&[u8]]) -> Result<Vec<Option<Row>>, Error> {
        let select = format!("SELECT key, value, version FROM ns_{id} WHERE key = ANY ($1)");
        let (mut found, mut limit) = (HashMap::default(), SizeLimit::default());
        self.select(id, &select, &[&keys], |row| {
            found.insert(row.key.clone(), limit.admit(row)?);
            Ok(true)
        })
        .await?;
        Ok(keys.iter().map(|key| found.get(*key).cloned()).collect())
    }

    pub(crate) async fn statuses(&self, ids: &[TxId<'_>]) -> Result<Vec<Option<Outcome>>, Error> {
        statuses(&*self.connection().await?, ids).await
    }

    pub(crate) async fn list(
        &self,
        id: &str,
        range: KeyRange,
        mut page: PageBuilder,
    ) -> Result<Page, Error> {
        let limit = i64::try_from(page.rows_wanted()).unwrap_or(i64::MAX);
        let mut values: Vec<&(dyn ToSql + Sync)> = vec![&limit, &range.start];
        values.extend(range.end.as_ref().map(|end| end as &(dyn ToSql + Sync)));
        let end = if range.end.is_some() { "AND key < $3" } else { "" };
        let select = format!(
            "SELECT key, value, version FROM ns_{id} WHERE key >= $2 {end} ORDER BY key LIMIT $1"
        );
        self.select(id, &select, &values, |row| Ok(page.offer(row))).await?;
        Ok(page.finish())
    }

    /// Runs the query `select` on namespace `id`, and passes each row to `take` until that returns
    /// false.
    async fn select(
        &self,
        id: &str,
        select: &str,
        values: &[&(dyn ToSql + Sync)],
        mut take: impl FnMut(Row) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let client = self.connection().await?;
        // Check first that the namespace exists, because a failed query would abort the snapshot
        // for every view that shares it.
        if matches!(self, Self::Snapshot(_))
            && !SYSTEM.contains(&id)
            && versions(&client, META, &[id.as_bytes()]).await? == [None]
        {
            return Err(Error::UnknownNamespace(id.into()));
        }
        let read = async {
            let statement = prepare(&client, select).await?;
            let mut rows = pin!(client.query_raw(&statement, values.to_vec()).await?);
            while let Some(row) = rows.try_next().await? {
                let value = row.try_get::<_, Option<&[u8]>>(1)?.unwrap_or_default();
                let row = Row {
                    key: Bytes::copy_from_slice(row.try_get(0)?),
                    value: Bytes::copy_from_slice(value),
                    version: row.try_get::<_, i64>(2)?.cast_unsigned(),
                };
                if !take(row)? {
                    break;
                }
            }
            Ok(())
        };
        match read.await {
            Err(Error::MissingTable(_)) if !SYSTEM.contains(&id) => {
                Err(Error::UnknownNamespace(id.into()))
            }
            result => result,
        }
    }

    /// Returns a connection from the pool, or the snapshot's own.
    async fn connection(&self) -> Result<Either<Client, &ClientWrapper>, Error> {
        Ok(match self {
            Self::Latest(postgres, mode) => Either::Left(postgres.connect(*mode).await?),
            Self::Snapshot(snapshot) => Either::Right(&snapshot.transaction),
        })
    }
}

async fn statuses(client: &ClientWrapper, ids: &[TxId<'_>]) -> Result<Vec<Option<Outcome>>, Error> {
    let select = "SELECT tx_id, status, height FROM tx_status WHERE tx_id = ANY ($1)";
    let ids: Vec<_> = ids.iter().map(|id| id.as_bytes()).collect();
    by_key(client, select, &ids, |row| {
        let status = row.try_get::<_, Option<i32>>(1)?.map(Status);
        let stored = status.zip(Height::decode(row.try_get(2)?));
        let (status, height) = stored.ok_or(Error::Damaged("a status"))?;
        Ok(Outcome { height, status })
    })
    .await
}

async fn versions(
    client: &ClientWrapper,
    id: &str,
    keys: &[&[u8]],
) -> Result<Vec<Option<Version>>, Error> {
    let select = format!("SELECT key, version FROM ns_{id} WHERE key = ANY ($1)");
    let version =
        |row: &tokio_postgres::Row| Ok(Version(row.try_get::<_, i64>(1)?.cast_unsigned()));
    match by_key(client, &select, keys, version).await {
        Err(Error::MissingTable(_)) if !SYSTEM.contains(&id) => Ok(vec![None; keys.len()]),
        result => result,
    }
}

/// Runs the query `select`, whose first column is the key, and returns one result for each of
/// `keys` in order. The keys need not be sorted, because the server sorts them before it searches
/// the index.
async fn by_key<T: Copy>(
    client: &ClientWrapper,
    select: &str,
    keys: &[&[u8]],
    decode: impl Fn(&tokio_postgres::Row) -> Result<T, Error>,
) -> Result<Vec<Option<T>>, Error> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let rows = client.query(&prepare(client, select).await?, &[&keys]).await?;
    let found = rows.iter().map(|row| Ok((row.try_get(0)?, decode(row)?)));
    let found: HashMap<&[u8], T> = found.collect::<Result<_, Error>>()?;
    Ok(keys.iter().map(|key| found.get(key).copied()).collect())
}
