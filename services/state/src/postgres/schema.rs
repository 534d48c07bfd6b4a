//! The tables, and the functions that Fabric-X's own VC calls.
//!
//! Setting up only adds what is missing, so a database that lacks nothing is only read.

use std::collections::HashSet;

use deadpool_postgres::ClientWrapper;
use selvage_config::Database;
use selvage_ledger::namespace::{SYSTEM, is_valid_id};
use tokio_postgres::error::SqlState;

use super::prepare;
use crate::{Error, FORMAT, check_format, history::LAST_BLOCK};

const FORMAT_KEY: &[u8] = b"selvage format";
/// The server cuts longer names.
const NAME_BYTES_MAX: usize = 63;
/// How often a set-up may lose the race to create something. Each loss means that another won.
const RACES_MAX: usize = 100;

const TABLES: [(&str, &str); 2] = [
    ("metadata", "key bytea PRIMARY KEY, value bytea"),
    ("tx_status", "tx_id bytea PRIMARY KEY, status integer, height bytea NOT NULL"),
];
/// The namespace of a SubChain's events, and the view that comes with its table.
const EVENTS: &str = "events";
const ENTITY_STATE: &str = include_str!("entity_state.sql");
const STATUS_FUNCTION: &str = include_str!("functions/insert_tx_status.sql");
const NAMESPACE_FUNCTIONS: [(&str, &str); 3] = [
    ("insert", include_str!("functions/insert.sql")),
    ("update", include_str!("functions/update.sql")),
    ("validate_reads", include_str!("functions/validate_reads.sql")),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Postgres,
    Yugabyte,
}

impl Dialect {
    /// The incarnation, as an expression over the row of `selvage_incarnation`.
    pub(super) fn incarnation(self) -> &'static str {
        match self {
            // The table is unlogged, so crash recovery, a promoted replica and a base backup all
            // lose the token. Copied files keep it, but need a restart; a dump keeps it, but is
            // loaded into new files; a copy of the database keeps it, under another oid.
            Self::Postgres => {
                "concat_ws('-', token, extract(epoch FROM pg_postmaster_start_time()), \
                 pg_relation_filenode('tx_status'), \
                 (SELECT oid FROM pg_database WHERE datname = current_database()))"
            }
            // Nodes start and stop without losing commits, so nothing here is particular to one.
            Self::Yugabyte => {
                "concat_ws('-', token, tableoid, \
                 (SELECT oid FROM pg_database WHERE datname = current_database()))"
            }
        }
    }

    /// Starts a transaction that keeps seeing one state.
    pub(super) fn begin_snapshot(self) -> &'static str {
        match self {
            // Commits are not serializable transactions, so a stricter level would add nothing.
            Self::Postgres => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            // Waits out clock skew, which could otherwise restart a read.
            Self::Yugabyte => "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY DEFERRABLE",
        }
    }
}

pub(super) struct Schema {
    tablets: u32,
    functions: bool,
}

impl Schema {
    pub(super) fn new(config: &Database) -> Self {
        Self { tablets: config.table_pre_split_tablets, functions: config.fabric_x_functions }
    }

    /// Safe when several processes do it at once: each step stands alone, and whoever loses a race
    /// looks again.
    pub(super) async fn set_up(&self, client: &ClientWrapper) -> Result<Dialect, Error> {
        let version: String = client.query_one("SELECT version()", &[]).await?.try_get(0)?;
        let dialect = if version.contains("-YB-") { Dialect::Yugabyte } else { Dialect::Postgres };
        for _ in 0..RACES_MAX {
            match self.add_missing(client, dialect).await {
                Err(Error::Collision) => {}
                Err(Error::Failed(cause)) if is_denial(&*cause) => {
                    return Err(Error::NoRightToCreate(cause));
                }
                result => return result.map(|()| dialect),
            }
        }
        Err(Error::Collision)
    }

    async fn add_missing(&self, client: &ClientWrapper, dialect: Dialect) -> Result<(), Error> {
        let has_format = exists(client, "metadata").await? && has_format(client).await?;
        for (name, columns) in TABLES {
            if !exists(client, name).await? {
                let split = self.split(dialect);
                client.batch_execute(&format!("CREATE TABLE {name} ({columns}){split}")).await?;
            }
        }
        if !exists(client, "selvage_incarnation").await? {
            let unlogged = if dialect == Dialect::Postgres { "UNLOGGED" } else { "" };
            let columns = "sole boolean PRIMARY KEY DEFAULT true CHECK (sole), token text NOT NULL";
            let create = format!("CREATE {unlogged} TABLE selvage_incarnation ({columns})");
            client.batch_execute(&create).await?;
        }
        for id in SYSTEM {
            self.add_table(client, dialect, id).await?;
        }
        if !has_format {
            let insert = "INSERT INTO metadata (key, value) VALUES ($1, NULL), ($2, $3) \
                ON CONFLICT DO NOTHING";
            let format = FORMAT.to_string();
            client.execute(insert, &[&LAST_BLOCK, &FORMAT_KEY, &format.as_bytes()]).await?;
        }
        if self.functions {
            let rows = client.query("SELECT key FROM ns__meta", &[]).await?;
            let keys = rows.iter().filter_map(|row| row.try_get::<_, &[u8]>(0).ok());
            let created =
                keys.filter_map(|key| str::from_utf8(key).ok()).filter(|id| is_valid_id(id));
            add_functions(client, &SYSTEM.into_iter().chain(created).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    /// Gives the namespaces `ids` their tables, and their functions if those are wanted.
    pub(super) async fn add_namespaces(
        &self,
        client: &ClientWrapper,
        dialect: Dialect,
        ids: &[&str],
    ) -> Result<(), Error> {
        for id in ids {
            self.add_table(client, dialect, id).await?;
        }
        if self.functions && !ids.is_empty() { add_functions(client, ids).await } else { Ok(()) }
    }

    /// Tables and indexes share their names. Left to the server, as Fabric-X leaves it, the index
    /// of namespace `a` is `ns_a_pkey`, which the table of namespace `a_pkey` needs.
    async fn add_table(
        &self,
        client: &ClientWrapper,
        dialect: Dialect,
        id: &str,
    ) -> Result<(), Error> {
        const INDEXED: &str = "SELECT 'pk_' || substr(relname, 4) FROM pg_index \
            JOIN pg_class ON pg_class.oid = indrelid WHERE indexrelid = to_regclass($1)";
        let table = format!("ns_{id}");
        if let Some(row) = client.query_opt(INDEXED, &[&table]).await? {
            let name = row.try_get::<_, &str>(0)?.replace('"', "\"\"");
            client.batch_execute(&format!("ALTER INDEX {table} RENAME TO \"{name}\"")).await?;
        } else if exists(client, &table).await? {
            return Ok(());
        }
        // Room in each page lets an update stay there, and leave the index alone.
        let storage = match dialect {
            Dialect::Postgres => " WITH (fillfactor = 90)".into(),
            Dialect::Yugabyte => self.split(dialect),
        };
        let create = format!(
            "CREATE TABLE {table} (key bytea CONSTRAINT pk_{id} PRIMARY KEY, value bytea, \
             version bigint NOT NULL DEFAULT 0 CHECK (version >= 0)){storage}"
        );
        let has_view = id == EVENTS && !exists(client, "entity_state").await?;
        // The statements of one batch are one transaction.
        let view = if has_view { ENTITY_STATE } else { "" };
        Ok(client.batch_execute(&format!("{create};\n{view}")).await?)
    }

    fn split(&self, dialect: Dialect) -> String {
        match (dialect, self.tablets) {
            (Dialect::Yugabyte, tablets @ 1..) => format!(" SPLIT INTO {tablets} TABLETS"),
            _ => String::new(),
        }
    }
}

/// Whether the database records a format. Fails if this release does not know it.
pub(super) async fn has_format(client: &ClientWrapper) -> Result<bool, Error> {
    let select = prepare(client, "SELECT value FROM metadata WHERE key = $1").await?;
    let Some(row) = client.query_opt(&select, &[&FORMAT_KEY]).await? else { return Ok(false) };
    check_format(row.try_get(0)?).map(|()| true)
}

async fn exists(client: &ClientWrapper, table: &str) -> Result<bool, Error> {
    Ok(client.query_one("SELECT to_regclass($1) IS NOT NULL", &[&table]).await?.try_get(0)?)
}

/// Never replaces a function: cut to length, its name may belong to another namespace.
async fn add_functions(client: &ClientWrapper, ids: &[&str]) -> Result<(), Error> {
    const PRESENT: &str = "SELECT proname::text FROM pg_proc \
        WHERE proname ~ '^(insert|update|validate_reads)_' AND pg_function_is_visible(oid)";
    let rows = client.query(PRESENT, &[]).await?;
    let mut present: HashSet<String> = rows.iter().filter_map(|row| row.try_get(0).ok()).collect();
    if !present.contains("insert_tx_status") {
        client.batch_execute(STATUS_FUNCTION).await?;
    }
    for id in ids {
        for (verb, template) in NAMESPACE_FUNCTIONS {
            let mut name = format!("{verb}_ns_{id}");
            name.truncate(NAME_BYTES_MAX);
            let create = template.replace("{name}", &name).replace("{table}", &format!("ns_{id}"));
            if present.insert(name) {
                client.batch_execute(&create).await?;
            }
        }
    }
    Ok(())
}

/// A role that may create in no schema is told that none has been selected.
fn is_denial(cause: &(dyn std::error::Error + 'static)) -> bool {
    let state = cause.downcast_ref().and_then(tokio_postgres::Error::code);
    matches!(state, Some(&SqlState::INSUFFICIENT_PRIVILEGE | &SqlState::INVALID_SCHEMA_NAME))
}
