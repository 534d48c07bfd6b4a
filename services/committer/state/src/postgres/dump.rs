//! Reads whole tables from one read-only snapshot, for an audit.
//!
//! Unlike a [`Store`](crate::Store), this assumes nothing about the rows. A table may be missing,
//! or may have lost its primary key.

use std::collections::HashSet;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use selvage_config::Database;
use selvage_ledger::{Height, Status, namespace::is_valid_id};

use super::{connect, metadata, schema, session::Transaction};
use crate::{Error, Outage, Outcome, Progress, metadata::MetadataChange, reader::check_namespace};

/// With `row_security` off, a policy that would hide a row from the audit causes an error instead.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL row_security = off; SELECT 1";

/// One snapshot of a PostgreSQL database. It needs only the privilege `SELECT`, and blocks no commit.
///
/// The snapshot has one connection, so read each stream to its end before making another call.
pub struct Dump(Transaction);

/// The columns of a namespace's row, beside its key.
#[derive(Debug)]
pub struct StoredRow {
    /// The value. `NULL` reads as empty, as it does in a query.
    pub value: Vec<u8>,
    /// The version, or `None` if it is `NULL`.
    pub version: Option<i64>,
}

impl Dump {
    /// Begins a snapshot of the Committer's database that `config` names.
    pub async fn open(config: &Database) -> Result<Self, Error> {
        let client = connect::pool(config, true)?.get().await?;
        let this = Self(Transaction::begin(client, BEGIN).await?);
        if schema::is_empty(&this.0).await? {
            return Err(Error::Failed(Outage::NoTables.into()));
        }
        schema::has_format(&this.0).await?;
        Ok(this)
    }

    /// Returns how much of its chain the database says it has committed. The incarnation is empty.
    pub async fn progress(&self) -> Result<Progress, Error> {
        metadata(&self.0, String::new()).await?.progress()
    }

    /// Fails with [`Error::OtherHistory`] if the database says that it follows another chain.
    pub async fn check_chain(&self, channel: &str, genesis_hash: Bytes) -> Result<(), Error> {
        let claim = MetadataChange::Chain { channel: channel.into(), genesis_hash };
        metadata(&self.0, String::new()).await?.edits(&claim).map(drop)
    }

    /// Returns whether the database has a table, or a view, of this name.
    pub async fn has_table(&self, name: &str) -> Result<bool, Error> {
        let select = "SELECT EXISTS (SELECT FROM pg_class \
            WHERE oid = to_regclass($1) AND relkind NOT IN ('i', 'I'))";
        Ok(self.0.query_one(select, &[&name]).await?.try_get(0)?)
    }

    /// Returns the names of the views and foreign tables that stand in for one of the Committer's
    /// tables. Their rows prove nothing, because they can show each role other ones.
    pub async fn substitutes(&self) -> Result<Vec<String>, Error> {
        let select = "SELECT relname::text FROM pg_class \
            WHERE relname ~ '^(metadata|tx_status|history_(position|events|terms)|ns_[a-z0-9_]+)$' \
            AND relkind IN ('v', 'f') AND pg_table_is_visible(oid) ORDER BY 1";
        let rows = self.0.query(select, &[]).await?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }

    /// Returns the ids of the namespaces that have a table, whether or not `_meta` lists them.
    pub async fn namespaces(&self) -> Result<Vec<String>, Error> {
        let select = "SELECT substr(relname, 4) FROM pg_class WHERE starts_with(relname, 'ns_') \
            AND relkind IN ('r', 'p', 'v', 'm', 'f') AND pg_table_is_visible(oid)";
        let rows = self.0.query(select, &[]).await?;
        let mut ids = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?;
        ids.retain(|id| is_valid_id(id));
        Ok(ids)
    }

    /// Returns those of `ids` that have a status.
    pub async fn known_ids(&self, ids: &[&[u8]]) -> Result<HashSet<Vec<u8>>, Error> {
        if ids.is_empty() || !self.has_table("tx_status").await? {
            return Ok(HashSet::new());
        }
        let select = "SELECT DISTINCT tx_id FROM tx_status WHERE tx_id = ANY ($1)";
        let rows = self.0.query(select, &[&ids]).await?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }

    /// Streams every status in the order of the ids. One that cannot be decoded is `None`.
    pub fn statuses(&self) -> impl Stream<Item = Result<(Vec<u8>, Option<Outcome>), Error>> {
        let rows = self.select("tx_status".into(), "tx_id, status, height", "ORDER BY tx_id");
        rows.map(|row| {
            let row = row?;
            let status = row.try_get::<_, Option<i32>>(1)?.map(Status);
            let height = row.try_get::<_, Option<&[u8]>>(2)?.and_then(Height::decode);
            let outcome = status.zip(height).map(|(status, height)| Outcome { height, status });
            Ok((Self::bytes(&row, 0)?, outcome))
        })
    }

    /// Streams the rows of the namespace `id` in the order of their keys.
    pub fn rows<'a>(
        &'a self,
        id: &str,
    ) -> Result<impl Stream<Item = Result<(Vec<u8>, StoredRow), Error>> + use<'a>, Error> {
        check_namespace(id)?;
        Ok(self.select(format!("ns_{id}"), "key, value, version", "ORDER BY key").map(|row| {
            let row = row?;
            let stored = StoredRow { value: Self::bytes(&row, 1)?, version: row.try_get(2)? };
            Ok((Self::bytes(&row, 0)?, stored))
        }))
    }

    /// Streams the result of `SELECT columns FROM table clauses`, which is empty if there is no
    /// such table. The server sends rows only as fast as they are taken. The arguments become SQL
    /// text, so they must not come from outside.
    pub fn select<'a>(
        &'a self,
        table: String,
        columns: &str,
        clauses: &str,
    ) -> impl Stream<Item = Result<tokio_postgres::Row, Error>> + use<'a> {
        let sql = format!("SELECT {columns} FROM {table} {clauses}");
        let start = async move {
            let rows = match self.has_table(&table).await? {
                true => Some(self.0.query_raw(&sql, [0_i32; 0]).await?),
                false => None,
            };
            Ok::<_, Error>(stream::iter(rows).flatten().map_err(Error::from))
        };
        stream::once(start).try_flatten()
    }

    /// Reads a `bytea` column of a row from [`Self::select`]. `NULL` reads as empty.
    pub fn bytes(row: &tokio_postgres::Row, column: usize) -> Result<Vec<u8>, Error> {
        Ok(row.try_get::<_, Option<Vec<u8>>>(column)?.unwrap_or_default())
    }
}
