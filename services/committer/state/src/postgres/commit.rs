//! Committing [`Changes`] to PostgreSQL.
//!
//! A commit is a list of steps. Each step must affect a known number of rows, and affects fewer if
//! one of its preconditions is false. A small commit combines its steps into one statement, which
//! takes one round trip and never holds a lock while the server waits for the client. A large
//! commit runs its steps in a transaction, which lets new rows be sent with `COPY`.

use std::pin::pin;

use bytes::{BufMut, BytesMut};
use deadpool_postgres::{Client, ClientWrapper};
use futures_util::SinkExt;
use selvage_ledger::{TxId, Version};
use tokio::time::Instant;
use tokio_postgres::types::ToSql;

use super::{
    Postgres,
    connect::milliseconds,
    schema::INCARNATION,
    session::{Transaction, prepare},
};
use crate::{Changes, Check, Error, Insert, Outcome, Overwrite, Update};

/// The most rows and steps that a single-statement commit may have. Steps are limited because each
/// combination of them is a separate prepared statement.
const STATEMENT_ROWS_MAX: usize = 1000;
const STATEMENT_STEPS_MAX: usize = 10;
/// The most tables that one database transaction creates. Each creation holds several locks until
/// the transaction ends, so a few thousand would overflow the server's lock table on every attempt.
const CREATED_MAX: usize = 16;
/// The fewest rows that are sent with `COPY`. For fewer, its extra round trip costs more than it
/// saves.
const COPY_ROWS_MIN: usize = 100;
/// The size of each `COPY` message. The server processes one message while the next is encoded, and
/// neither side buffers all the rows.
const COPY_MESSAGE_BYTES: usize = 128 << 10;
/// The signature, flags and header extension of binary `COPY`.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

impl Postgres {
    pub(crate) async fn commit(&self, changes: &Changes<'_>) -> Result<(), Error> {
        self.connections.watch(self.apply(changes)).await
    }

    async fn apply(&self, changes: &Changes<'_>) -> Result<(), Error> {
        let client = self.connections.get().await?;
        let started = Instant::now();
        let steps = steps(changes);
        let created: Vec<_> = changes.created().collect();
        let small = changes.len() <= STATEMENT_ROWS_MAX && steps.len() <= STATEMENT_STEPS_MAX;
        let result = if small && created.is_empty() {
            in_one_statement(&client, &steps).await
        } else {
            self.in_a_transaction(client, &created, &steps).await
        };
        let timed_out = !self.idle_timeout.is_zero() && started.elapsed() >= self.idle_timeout;
        if timed_out && matches!(result, Err(Error::Collision)) {
            self.end_frozen_peers().await?;
        }
        result
    }

    async fn in_a_transaction(
        &self,
        client: Client,
        created: &[&str],
        steps: &[Step<'_>],
    ) -> Result<(), Error> {
        // Too many tables for one transaction are created before it. If the commit then fails, the
        // empty tables are harmless, because a namespace exists only once it has a row in `_meta`.
        let (before, within) =
            if created.len() > CREATED_MAX { (created, &[][..]) } else { (&[][..], created) };
        self.connections.schema.add_namespaces(&client, before).await?;
        let mut transaction = Transaction::begin(client, "BEGIN").await?;
        self.connections.schema.add_namespaces(&transaction, within).await?;
        for step in steps {
            if step.run(&transaction).await? != step.rows() as u64 {
                return Err(Error::Collision);
            }
        }
        transaction.commit().await
    }

    /// Terminates this application's connections that froze in the middle of a statement, such as a
    /// `COPY`, while holding locks. The server's idle timeout does not cover them, so a commit
    /// calls this after it has waited that long for a lock.
    async fn end_frozen_peers(&self) -> Result<(), Error> {
        const END: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
            WHERE datname = current_database() AND usename = current_user \
            AND application_name = current_setting('application_name') \
            AND state = 'active' AND wait_event = 'ClientRead' AND backend_xid IS NOT NULL \
            AND state_change < now() - $1::integer * interval '1 millisecond'";
        let client = self.connections.get().await?;
        let ended = client.execute(END, &[&milliseconds(self.idle_timeout)]).await?;
        if ended > 0 {
            tracing::warn!(ended, "ended database connections that froze while holding locks");
        }
        Ok(())
    }
}

async fn in_one_statement(client: &ClientWrapper, steps: &[Step<'_>]) -> Result<(), Error> {
    if steps.is_empty() {
        return Ok(());
    }
    let mut parameters = Parameters::default();
    let (mut parts, mut counts) = (Vec::new(), Vec::new());
    for (number, step) in steps.iter().enumerate() {
        let returning = if step.writes() { " RETURNING 1" } else { "" };
        parts.push(format!("step{number} AS ({}{returning})", step.sql(&mut parameters)));
        counts.push(format!("(SELECT count(*) FROM step{number})"));
    }
    // No step can affect more rows than expected, so it is enough to compare the totals. A mismatch
    // divides by zero, which is the only way for plain SQL to raise an error.
    let rows = parameters.one(steps.iter().map(Step::rows).sum::<usize>() as i64, "bigint");
    let (parts, counts) = (parts.join(", "), counts.join(" + "));
    let sql = format!("WITH {parts} SELECT 1 / ({counts} = {rows})::integer AS all_as_assumed");
    parameters.execute(client, &sql).await.map(drop)
}

/// Lists the steps of a commit. Statuses come before rows, so that two commits of the same
/// transaction conflict on its id first.
fn steps<'a>(changes: &'a Changes) -> Vec<Step<'a>> {
    let mut steps = vec![Step::Incarnation(changes.incarnation), Step::Statuses(&changes.statuses)];
    for rows in &changes.namespaces {
        steps.extend([
            Step::Checks(rows.id, &rows.checks),
            Step::Inserts(rows.id, &rows.inserts),
            Step::Updates(rows.id, &rows.updates),
            Step::Overwrites(rows.id, &rows.overwrites),
        ]);
    }
    steps.retain(|step| step.rows() > 0);
    steps
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Incarnation(&'a str),
    Statuses(&'a [(TxId<'a>, Outcome)]),
    Checks(&'a str, &'a [Check<'a>]),
    Inserts(&'a str, &'a [Insert<'a>]),
    Updates(&'a str, &'a [Update<'a>]),
    Overwrites(&'a str, &'a [Overwrite<'a>]),
}

impl<'a> Step<'a> {
    /// Returns how many rows the step affects if all of its preconditions hold.
    fn rows(&self) -> usize {
        match self {
            Self::Incarnation(expected) => usize::from(!expected.is_empty()),
            Self::Statuses(rows) => rows.len(),
            Self::Checks(_, rows) => rows.len(),
            Self::Inserts(_, rows) => rows.len(),
            Self::Updates(_, rows) => rows.len(),
            Self::Overwrites(_, rows) => rows.len(),
        }
    }

    fn writes(&self) -> bool {
        !matches!(self, Self::Incarnation(..) | Self::Checks(..))
    }

    /// Returns the step's SQL, and adds its parameters to `bind`.
    ///
    /// Arrays are unnested in a select list, which yields one row at a time. In `FROM`, the server
    /// would first copy each array into a buffer of rows, and spill a large one to disk.
    fn sql(&self, bind: &mut Parameters<'a>) -> String {
        match *self {
            Self::Incarnation(expected) => format!(
                "SELECT 1 FROM selvage_incarnation WHERE sole AND {INCARNATION} = {}",
                bind.one(expected, "text"),
            ),
            Self::Statuses(rows) => format!(
                "INSERT INTO tx_status (tx_id, status, height) SELECT {}, {}, {}",
                bind.column(rows, "bytea", |(id, _)| id.as_bytes()),
                bind.column(rows, "integer", |(_, outcome)| outcome.status.0),
                bind.column(rows, "bytea", |(_, outcome)| {
                    let mut height = Vec::with_capacity(16);
                    outcome.height.encode(&mut height);
                    height
                }),
            ),
            Self::Checks(id, rows) => format!(
                "SELECT 1 FROM (SELECT {}, {}) given (key, version) WHERE given.version \
                 IS NOT DISTINCT FROM (SELECT version FROM ns_{id} WHERE key = given.key)",
                bind.column(rows, "bytea", |row| row.key),
                bind.column(rows, "bigint", |row| row.version.map(bigint)),
            ),
            Self::Inserts(id, rows) => format!(
                "INSERT INTO ns_{id} (key, value, version) SELECT {}, {}, {}",
                bind.column(rows, "bytea", |row| row.key),
                bind.column(rows, "bytea", |row| stored(row.value)),
                bind.column(rows, "bigint", |row| bigint(row.version)),
            ),
            // With a plain `=` between the two sides, the planner may scan the whole table for the
            // join. This form has only one plan, which is an index lookup for each key.
            Self::Updates(id, rows) => format!(
                "UPDATE ns_{id} stored SET value = given.value, version = given.after \
                 FROM (SELECT {}, {}, {}, {}) given (key, value, before, after) \
                 WHERE stored.key = ANY (ARRAY[given.key]) AND stored.version - given.before = 0",
                bind.column(rows, "bytea", |row| row.key),
                bind.column(rows, "bytea", |row| stored(row.value)),
                bind.column(rows, "bigint", |row| bigint(row.from)),
                bind.column(rows, "bigint", |row| bigint(row.to)),
            ),
            Self::Overwrites(id, rows) => format!(
                "INSERT INTO ns_{id} AS stored (key, value, version) \
                 SELECT {}, {}, {} ON CONFLICT (key) DO UPDATE \
                 SET value = excluded.value, version = stored.version + excluded.version + 1",
                bind.column(rows, "bytea", |row| row.key),
                bind.column(rows, "bytea", |row| stored(row.value)),
                bind.column(rows, "bigint", |row| row.writes.cast_signed() - 1),
            ),
        }
    }

    /// Runs the step as a statement of its own, and returns how many rows it affected.
    async fn run(&self, client: &ClientWrapper) -> Result<u64, Error> {
        match *self {
            Self::Statuses(rows) if rows.len() >= COPY_ROWS_MIN => {
                let mut height = Vec::new();
                copy(client, "tx_status (tx_id, status, height)", rows, |(id, outcome), data| {
                    height.clear();
                    outcome.height.encode(&mut height);
                    put_row(data, [id.as_bytes(), &outcome.status.0.to_be_bytes(), &height]);
                })
                .await
            }
            Self::Inserts(id, rows) if rows.len() >= COPY_ROWS_MIN => {
                copy(client, &format!("ns_{id} (key, value, version)"), rows, |row, data| {
                    put_row(data, [row.key, row.value, &bigint(row.version).to_be_bytes()]);
                })
                .await
            }
            _ => {
                let mut parameters = Parameters::default();
                let sql = self.sql(&mut parameters);
                parameters.execute(client, &sql).await
            }
        }
    }
}

fn bigint(version: Version) -> i64 {
    version.0.cast_signed()
}

/// Converts a value to its stored form. Fabric-X stores an empty value as NULL.
fn stored(value: &[u8]) -> Option<&[u8]> {
    (!value.is_empty()).then_some(value)
}

/// The parameters of a statement that is being built. Adding a parameter returns its placeholder.
#[derive(Default)]
struct Parameters<'a>(Vec<Box<dyn ToSql + Send + Sync + 'a>>);

impl<'a> Parameters<'a> {
    fn one(&mut self, value: impl ToSql + Send + Sync + 'a, sql_type: &str) -> String {
        self.0.push(Box::new(value));
        format!("${}::{sql_type}", self.0.len())
    }

    /// Adds an array with one `cell` for each of `rows`, and returns the expression that unnests it.
    fn column<R, T: ToSql + Send + Sync + 'a>(
        &mut self,
        rows: &'a [R],
        sql_type: &str,
        cell: impl FnMut(&'a R) -> T,
    ) -> String {
        format!("unnest({}[])", self.one(rows.iter().map(cell).collect::<Vec<_>>(), sql_type))
    }

    async fn execute(&self, client: &ClientWrapper, sql: &str) -> Result<u64, Error> {
        let values: Vec<_> = self.0.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
        Ok(client.execute(&prepare(client, sql).await?, &values).await?)
    }
}

/// Sends `rows` in the binary format of `COPY`. The driver's own writer is not used because it
/// sends a message every 4 KiB.
async fn copy<R>(
    client: &ClientWrapper,
    target: &str,
    rows: &[R],
    mut put: impl FnMut(&R, &mut BytesMut),
) -> Result<u64, Error> {
    let copy = prepare(client, &format!("COPY {target} FROM STDIN (FORMAT binary)")).await?;
    let mut sink = pin!(client.copy_in(&copy).await?);
    let mut data = BytesMut::from(COPY_HEADER);
    for row in rows {
        put(row, &mut data);
        if data.len() >= COPY_MESSAGE_BYTES {
            sink.feed(data.split()).await?;
            data.reserve(COPY_MESSAGE_BYTES + 1024);
        }
    }
    data.put_i16(-1);
    sink.feed(data).await?;
    Ok(sink.finish().await?)
}

fn put_row(data: &mut BytesMut, cells: [&[u8]; 3]) {
    data.put_i16(cells.len() as i16);
    for cell in cells {
        data.put_i32(stored(cell).map_or(-1, |cell| cell.len() as i32));
        data.put_slice(cell);
    }
}
