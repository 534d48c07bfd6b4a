//! The PostgreSQL store: three tables and four views beside the Committer's own.
//!
//! Every read is a lookup or a range of a primary key. The connections have sequential scans turned
//! off, so the planner cannot choose one for a table that it last saw small.

pub(crate) mod dump;

use std::{ops::Range, time::Duration};

use bytes::{BufMut, Bytes};
use deadpool_postgres::{Client, Pool};
use futures_util::SinkExt;
use selvage_config::Database;
use selvage_task::blocking;
use tokio_postgres::types::ToSql;

use super::types::{Error, Order, Position, Row, SMALL_JSON_BYTES, Write};
use crate::record::Record;

const TABLES: &str = include_str!("tables.sql");
const VIEWS: &str = include_str!("views.sql");
/// Makes instances take turns at changing the schema. The number is "history" in ASCII.
const BEGIN_SCHEMA_CHANGE: &str = "BEGIN; SELECT pg_advisory_xact_lock(29389342173524601)";
/// The columns of `history_events` but for the last, which is `body`.
const COLUMNS: &str = "sequence, block, occurred_at, recorded_at, version, index, group_index, \
    status, tx_id, event_id, entity, event_type, submitted_by, organisation, corrects, place, \
    is_void";

pub(crate) struct Postgres {
    pool: Pool,
    /// The Committer's state, which can tell whether the database is being restored.
    state: selvage_state::Store,
}

/// A connection inside a transaction. Dropping it before [`Transaction::commit`] closes the
/// connection, since a statement may still be running or the server may be frozen.
pub(super) struct Transaction(Option<Client>);

impl Postgres {
    /// Returns `None` if `config` selects the embedded store.
    pub(super) async fn open(config: &Database) -> Result<Option<Self>, Error> {
        let Some(pool) = selvage_state::postgres_pool(config)? else { return Ok(None) };
        let one_connection = Database { max_connections: 1, ..config.clone() };
        Ok(Some(Self { pool, state: selvage_state::Store::open(&one_connection).await? }))
    }

    /// Checks that the tables exist with their keys, and creates the views if they are missing.
    pub(super) async fn prepare(&self) -> Result<(), Error> {
        const INSPECT: &str = "SELECT to_regclass('history_position') IS NOT NULL, \
            (SELECT count(*) = 3 FROM pg_index WHERE indisprimary AND indrelid IN ( \
                to_regclass('history_position'), to_regclass('history_events'), \
                to_regclass('history_terms'))), \
            num_nulls(to_regclass('event_history'), to_regclass('event_history_height'), \
                to_regclass('entity_details'), to_regclass('entity_links')) = 0";
        // This fails while a dump is being loaded, and for a few seconds after the database has
        // been emptied. Tables that were created then would make the restore fail.
        self.state.set_up().await?;
        let transaction = self.begin(BEGIN_SCHEMA_CHANGE).await?;
        let found = transaction.client().query_one(INSPECT, &[]).await?;
        match (found.try_get(0)?, found.try_get(1)?, found.try_get(2)?) {
            (false, _, _) => return Err(Error::Absent),
            (true, false, _) => {
                // A later release may have other tables, and its index must be left alone.
                transaction.position().await?.as_deref().map(Position::decode).transpose()?;
                return Err(Error::unusable("a table or its primary key is missing"));
            }
            (true, true, false) => transaction.client().batch_execute(VIEWS).await?,
            (true, true, true) => {}
        }
        transaction.commit().await
    }

    pub(super) async fn reset(&self, position: &Position) -> Result<(), Error> {
        const DROP: &str = "DROP TABLE IF EXISTS history_position_old, history_events_old, \
            history_terms_old CASCADE";
        let transaction = self.begin(BEGIN_SCHEMA_CHANGE).await?;
        transaction.client().batch_execute(&[TABLES, VIEWS, DROP].join("\n")).await?;
        let insert = "INSERT INTO history_position (document) VALUES ($1)";
        transaction.query(insert, &[&position.encode()]).await?;
        transaction.commit().await
    }

    pub(super) async fn write(&self, write: Write) -> Result<bool, Error> {
        const ADVANCE: &str =
            "UPDATE history_position SET document = $2 WHERE sole AND document = $1 RETURNING sole";
        let Write { base, position, records, deleted, inserted } = write;
        let (events, terms) = blocking(move || (copy_events(&records), copy_rows(&inserted))).await;
        // A crash may lose the latest commits, but it loses their position with them.
        let transaction = self.begin("BEGIN; SET LOCAL synchronous_commit = off").await?;
        // The lock on this row makes a second instance wait, and then find the position moved.
        let moved = transaction.query(ADVANCE, &[&base.encode(), &position.encode()]).await?;
        if moved.is_empty() {
            return transaction.commit().await.map(|()| false);
        }
        if !deleted.is_empty() {
            transaction.query("DELETE FROM history_terms WHERE key = ANY($1)", &[&deleted]).await?;
        }
        transaction.copy(&format!("history_events ({COLUMNS}, body)"), events).await?;
        transaction.copy("history_terms (key, value)", terms).await?;
        transaction.commit().await.map(|()| true)
    }

    pub(super) async fn snapshot(&self, statement_limit: Duration) -> Result<Transaction, Error> {
        let millis = i32::try_from(statement_limit.as_millis()).unwrap_or(i32::MAX);
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.begin(&format!("{begin}; SET LOCAL statement_timeout = {millis}")).await
    }

    async fn begin(&self, statements: &str) -> Result<Transaction, Error> {
        let client = self.pool.get().await.map_err(|error| Error::Unavailable(error.into()))?;
        let transaction = Transaction(Some(client));
        transaction.client().batch_execute(statements).await?;
        Ok(transaction)
    }
}

impl Transaction {
    fn client(&self) -> &Client {
        self.0.as_ref().expect("only a commit or a drop takes the connection")
    }

    async fn query(
        &self,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<tokio_postgres::Row>, Error> {
        Ok(self.client().query(&self.client().prepare_cached(sql).await?, values).await?)
    }

    async fn copy(&self, target: &str, data: Bytes) -> Result<(), Error> {
        let sql = format!("COPY {target} FROM STDIN (FORMAT binary)");
        let statement = self.client().prepare_cached(&sql).await?;
        let mut sink = std::pin::pin!(self.client().copy_in(&statement).await?);
        sink.send(data).await?;
        sink.finish().await?;
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<(), Error> {
        self.client().batch_execute("COMMIT").await?;
        self.0 = None;
        Ok(())
    }

    pub(super) async fn position(&self) -> Result<Option<Vec<u8>>, Error> {
        let row = self.query("SELECT document FROM history_position WHERE sole", &[]).await?.pop();
        Ok(row.map(|row| row.try_get::<_, String>(0)).transpose()?.map(String::into_bytes))
    }

    pub(super) async fn scan(
        &self,
        ranges: &[Range<Vec<u8>>],
        order: Order,
        limit: usize,
    ) -> Result<Vec<Vec<Row>>, Error> {
        let direction = match order {
            Order::Ascending => "ASC",
            Order::Descending => "DESC",
        };
        let sql = format!(
            "SELECT number, key, value \
             FROM unnest($1::bytea[], $2::bytea[]) WITH ORDINALITY ranges (low, high, number), \
             LATERAL (SELECT key, value FROM history_terms WHERE key >= low AND key < high \
                 ORDER BY key {direction} LIMIT $3) found"
        );
        let (lows, highs): (Vec<&[u8]>, Vec<&[u8]>) =
            ranges.iter().map(|range| (&range.start[..], &range.end[..])).unzip();
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        let mut found = vec![Vec::new(); ranges.len()];
        for row in self.query(&sql, &[&lows, &highs, &limit]).await? {
            let number: i64 = row.try_get(0)?;
            found[number as usize - 1].push(Row { key: row.try_get(1)?, value: row.try_get(2)? });
        }
        // SQL does not promise that a join keeps the order of a subquery.
        for rows in &mut found {
            match order {
                Order::Ascending => rows.sort_by(|a, b| a.key.cmp(&b.key)),
                Order::Descending => rows.sort_by(|a, b| b.key.cmp(&a.key)),
            }
        }
        Ok(found)
    }

    pub(super) async fn records(
        &self,
        sequences: &[u64],
        with_json: bool,
    ) -> Result<Vec<Record>, Error> {
        let sequences: Vec<i64> = sequences.iter().map(|sequence| *sequence as i64).collect();
        let Some((&first, &last)) = sequences.first().zip(sequences.last()) else {
            return Ok(Vec::new());
        };
        let select = format!(
            "SELECT {COLUMNS}, CASE WHEN $1 AND octet_length(body) <= {SMALL_JSON_BYTES} \
             THEN body END FROM history_events WHERE sequence"
        );
        // One range is cheaper than a descent of the index for each event.
        let rows = if first.abs_diff(last) < sequences.len() as u64 {
            let sql = format!("{select} BETWEEN $2 AND $3");
            self.query(&sql, &[&with_json, &first.min(last), &first.max(last)]).await?
        } else {
            self.query(&format!("{select} = ANY($2)"), &[&with_json, &sequences]).await?
        };
        let records: Option<Vec<Record>> = rows.iter().map(record).collect();
        let mut records = records.ok_or_else(|| Error::unusable("an event cannot be decoded"))?;
        records.sort_by_key(|record| record.sequence.abs_diff(first as u64));
        Ok(records)
    }

    pub(super) async fn json(&self, sequence: u64) -> Result<Option<Bytes>, Error> {
        let sql = "SELECT body FROM history_events WHERE sequence = $1";
        let row = self.query(sql, &[&(sequence as i64)]).await?.pop();
        Ok(row.map(|row| row.try_get::<_, Vec<u8>>(0)).transpose()?.map(Bytes::from))
    }

    pub(super) async fn count(&self) -> Result<(u64, u64), Error> {
        const SCAN: &str =
            "SET LOCAL enable_seqscan = on; SET LOCAL max_parallel_workers_per_gather = 0";
        const COUNT: &str =
            "SELECT (SELECT count(*) FROM history_events), (SELECT count(*) FROM history_terms)";
        self.client().batch_execute(SCAN).await?;
        let row = self.client().query_one(COUNT, &[]).await?;
        Ok((row.try_get::<_, i64>(0)? as u64, row.try_get::<_, i64>(1)? as u64))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        drop(self.0.take().map(Client::take));
    }
}

fn record(row: &tokio_postgres::Row) -> Option<Record> {
    let big = |column: usize| row.try_get::<_, i64>(column).ok();
    let optional =
        |column: usize| Some(row.try_get::<_, Option<i64>>(column).ok()?.map(|it| it as u64));
    let small = |column: usize| row.try_get::<_, i32>(column).ok();
    let bytes = |column: usize| row.try_get::<_, Option<Vec<u8>>>(column).ok();
    let text = |column| bytes(column)?.map(String::from_utf8).transpose().ok();
    Some(Record {
        sequence: big(0)? as u64,
        block: big(1)? as u64,
        occurred_at: big(2)?,
        recorded_at: big(3)?,
        version: optional(4)?,
        index: small(5)? as u32,
        group_index: small(6)? as u32,
        status: small(7)?,
        tx_id: text(8)??,
        event_id: text(9)?,
        entity: text(10)??,
        event_type: text(11)??,
        submitted_by: text(12)?,
        organisation: text(13)?,
        corrects: optional(14)?,
        place: optional(15)?,
        is_void: row.try_get(16).ok()?,
        json: bytes(17)?.map(Bytes::from),
    })
}

fn copy_events(records: &[Record]) -> Bytes {
    let mut copy = CopyData::new();
    for record in records {
        let [version, corrects, place] =
            [record.version, record.corrects, record.place].map(|it| it.map(u64::to_be_bytes));
        copy.row(&[
            Some(&record.sequence.to_be_bytes()),
            Some(&record.block.to_be_bytes()),
            Some(&record.occurred_at.to_be_bytes()),
            Some(&record.recorded_at.to_be_bytes()),
            version.as_ref().map(|bytes| &bytes[..]),
            Some(&record.index.to_be_bytes()),
            Some(&record.group_index.to_be_bytes()),
            Some(&record.status.to_be_bytes()),
            Some(record.tx_id.as_bytes()),
            record.event_id.as_deref().map(str::as_bytes),
            Some(record.entity.as_bytes()),
            Some(record.event_type.as_bytes()),
            record.submitted_by.as_deref().map(str::as_bytes),
            record.organisation.as_deref().map(str::as_bytes),
            corrects.as_ref().map(|bytes| &bytes[..]),
            place.as_ref().map(|bytes| &bytes[..]),
            Some(&[u8::from(record.is_void)]),
            record.json.as_deref(),
        ]);
    }
    copy.finish()
}

fn copy_rows(rows: &[Row]) -> Bytes {
    let mut copy = CopyData::new();
    rows.iter().for_each(|row| copy.row(&[Some(&row.key), Some(&row.value)]));
    copy.finish()
}

/// The input of a binary `COPY`, in one buffer. The driver's own writer sends a message every 4 KiB.
struct CopyData(Vec<u8>);

impl CopyData {
    fn new() -> Self {
        // The signature is followed by empty flags and an empty header extension.
        Self(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".into())
    }

    fn row(&mut self, fields: &[Option<&[u8]>]) {
        self.0.put_i16(fields.len() as i16);
        for field in fields {
            self.0.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
            self.0.put_slice(field.unwrap_or(&[]));
        }
    }

    fn finish(mut self) -> Bytes {
        self.0.put_i16(-1);
        self.0.into()
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error().map(|it| (it.code().code(), it.message())) {
            // A table is missing. `prepare` finds out whether the index is damaged or gone.
            Some(("42P01", _)) => Self::Absent,
            // A column is missing or has another type; a row exists beyond the position; or the
            // server found corrupt data or a corrupt index.
            Some(("42703" | "42804" | "42883" | "23505" | "XX001" | "XX002", message)) => {
                Self::unusable(format!("PostgreSQL reports: {message}"))
            }
            _ => Self::Unavailable(error.into()),
        }
    }
}
