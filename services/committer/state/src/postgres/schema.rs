//! Creating and checking the tables, and the SQL functions that Fabric-X's VC calls.
//!
//! Setting up creates only what is missing, so it writes nothing to a complete database.

use std::collections::HashSet;

use deadpool_postgres::ClientWrapper;
use selvage_config::Database;
use selvage_ledger::namespace::{SYSTEM, is_valid_id};
use tokio_postgres::types::ToSql;

use super::{errors::is_denial, session::prepare};
use crate::{
    Error, Outage,
    format::FORMAT,
    metadata::{LAST_BLOCK, check_format},
};

const FORMAT_KEY: &[u8] = b"selvage format";
/// PostgreSQL truncates identifiers that are longer than this.
const NAME_BYTES_MAX: usize = 63;
/// How many times setting up may lose a race to create something. Each loss means that another
/// process has made progress.
const RACES_MAX: usize = 100;

/// The SQL expression that computes the incarnation from the row in `selvage_incarnation`.
///
/// Each part detects one way of losing commits. The table is unlogged, so its token is lost in
/// crash recovery, on a promoted standby and in a base backup. Copied files keep the token, but
/// need a restart, which changes the start time. A dump keeps it, but is loaded into new files. A
/// copy of the database keeps it, but has another oid.
pub(super) const INCARNATION: &str = "concat_ws('-', token, extract(epoch FROM pg_postmaster_start_time()), \
    pg_relation_filenode('tx_status'), \
    (SELECT oid FROM pg_database WHERE datname = current_database()))";

const INCARNATION_TABLE: &str = "selvage_incarnation";
const TABLES: [(&str, &str); 3] = [
    ("metadata", "key bytea PRIMARY KEY, value bytea"),
    ("tx_status", "tx_id bytea PRIMARY KEY, status integer, height bytea NOT NULL"),
    (INCARNATION_TABLE, "sole boolean PRIMARY KEY DEFAULT true CHECK (sole), token text NOT NULL"),
];
/// The index of the statuses of atomic groups, whose ids have a common prefix.
///
/// It is created only together with its table. On a table that has rows, building it would block
/// commits, and could collide with a restore that has yet to create it.
const GROUP_INDEX: &str = "CREATE INDEX tx_status_groups ON tx_status (height) \
    WHERE tx_id >= 'SYSTEM:group:' AND tx_id < 'SYSTEM:group;'";
/// The statement that selects the stored height of the newest atomic group, if there is one.
///
/// Stored heights sort in chain order. The bounds are literals, because a generic plan cannot match
/// parameters to the condition of a partial index.
pub const NEWEST_GROUP: &str = "SELECT height FROM tx_status \
    WHERE tx_id >= 'SYSTEM:group:' AND tx_id < 'SYSTEM:group;' ORDER BY height DESC LIMIT 1";
/// The tables that a read-only process waits for. Every release of Fabric-X's VC creates them too.
const TABLES_TO_READ: [&str; 4] = ["metadata", "tx_status", "ns__meta", "ns__config"];
const REFUSE_RESTORE: &str = include_str!("refuse_restore.sql");
/// The namespace of a SubChain's events. The view `entity_state` is created together with its
/// table.
const EVENTS: &str = "events";
const ENTITY_STATE: &str = include_str!("entity_state.sql");
const STATUS_FUNCTION: &str = include_str!("functions/insert_tx_status.sql");
const NAMESPACE_FUNCTIONS: [(&str, &str); 3] = [
    ("insert", include_str!("functions/insert.sql")),
    ("update", include_str!("functions/update.sql")),
    ("validate_reads", include_str!("functions/validate_reads.sql")),
];

pub(super) struct Schema {
    functions: bool,
    read_only: bool,
}

impl Schema {
    pub(super) fn new(config: &Database, read_only: bool) -> Self {
        Self { functions: config.fabric_x_functions, read_only }
    }

    /// Creates whatever is missing, or in read-only mode checks that the tables exist. Several
    /// processes may do this at once: one that loses a race starts again.
    pub(super) async fn set_up(&self, client: &ClientWrapper) -> Result<(), Error> {
        let version: String = client.query_one("SELECT version()", &[]).await?.try_get(0)?;
        if version.contains("-YB-") {
            let problem = "it leads to YugabyteDB, which is not supported; use PostgreSQL";
            return Err(Error::Setting("url or database.endpoints", problem.into()));
        }
        for _ in 0..RACES_MAX {
            match self.add_missing(client).await {
                Err(Error::Collision) => {}
                Err(Error::Failed(cause)) if is_denial(&*cause) => {
                    return Err(match self.read_only {
                        true => Outage::NoTables.because(cause),
                        false => Error::NoRightToCreate(cause),
                    });
                }
                result => return result,
            }
        }
        Err(Error::Collision)
    }

    async fn add_missing(&self, client: &ClientWrapper) -> Result<(), Error> {
        let mut missing = Vec::new();
        let own = TABLES.map(|(name, columns)| (name.into(), format!("({columns})")));
        let system = SYSTEM.map(|id| (format!("ns_{id}"), namespace_definition(id)));
        for (name, definition) in own.into_iter().chain(system) {
            if !exists(client, &name).await? {
                missing.push((name, definition));
            }
        }
        let has_metadata = missing.iter().all(|(name, _)| name != "metadata");
        let has_format = has_metadata && has_format(client).await?;
        check_not_restoring(client).await?;
        if has_format {
            // The format row is written last, so these tables once existed. An empty table in place
            // of a lost one would cause wrong statuses. Only the incarnation token can safely be
            // generated again.
            for (name, _) in missing.iter().filter(|(name, _)| name != INCARNATION_TABLE) {
                if !exists(client, name).await? {
                    return Err(Error::MissingTable(format!("{name} does not exist").into()));
                }
            }
        }
        if self.read_only {
            let is_waiting = missing.iter().any(|(name, _)| TABLES_TO_READ.contains(&&**name));
            return if is_waiting { Err(Outage::NoTables.into()) } else { Ok(()) };
        }
        let lacks_statuses = missing.iter().any(|(name, _)| name == "tx_status");
        // The tables are created in one transaction, and both it and a restore create `metadata`
        // first. They therefore either all come from the restore, or are all created here.
        create(client, &missing, if lacks_statuses { GROUP_INDEX } else { "" }).await?;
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

    /// Creates the tables of the namespaces `ids`, and their functions if `fabric-x-functions` is
    /// set.
    pub(super) async fn add_namespaces(
        &self,
        client: &ClientWrapper,
        ids: &[&str],
    ) -> Result<(), Error> {
        for id in ids {
            add_table(client, id).await?;
        }
        if self.functions && !ids.is_empty() { add_functions(client, ids).await } else { Ok(()) }
    }
}

/// Creates the table of namespace `id`, first renaming any index that has its name.
///
/// Tables and indexes share one set of names. Fabric-X lets the server name its indexes, so the
/// index of namespace `a` is `ns_a_pkey`, which is also the table name of namespace `a_pkey`.
async fn add_table(client: &ClientWrapper, id: &str) -> Result<(), Error> {
    const INDEXED: &str = "SELECT 'pk_' || substr(relname, 4) FROM pg_index \
        JOIN pg_class ON pg_class.oid = indrelid WHERE indexrelid = to_regclass($1)";
    let table = format!("ns_{id}");
    if let Some(row) = client.query_opt(INDEXED, &[&table]).await? {
        let name = row.try_get::<_, &str>(0)?.replace('"', "\"\"");
        client.batch_execute(&format!("ALTER INDEX {table} RENAME TO \"{name}\"")).await?;
    } else if SYSTEM.contains(&id) {
        return Ok(());
    } else if exists(client, &table).await? {
        // A restore that starts during a rebuild cannot load the existing tables, but it does
        // create and fill the tables of namespaces that the rebuild has not reached. Delete those
        // rows.
        check_keys(client, "SELECT $1::text", &[&table]).await?;
        let clear = format!(
            "DELETE FROM {table} WHERE NOT EXISTS (SELECT FROM ns__meta WHERE key = '{id}'::bytea)"
        );
        return Ok(client.batch_execute(&clear).await?);
    }
    let has_view = id == EVENTS && !exists(client, "entity_state").await?;
    let view = if has_view { ENTITY_STATE } else { "" };
    create(client, &[(table, namespace_definition(id))], view).await
}

/// Returns the definition of a namespace's table. The fill factor leaves room for an update to stay
/// in its page, which avoids an index write.
fn namespace_definition(id: &str) -> String {
    format!(
        "(key bytea CONSTRAINT pk_{id} PRIMARY KEY, value bytea, \
         version bigint NOT NULL DEFAULT 0 CHECK (version >= 0)) WITH (fillfactor = 90)"
    )
}

/// Creates `tables` from their names and definitions, and then runs `more`, in one transaction.
///
/// Each table gets a trigger that refuses rows from a dump, so that they cannot mix with the
/// Committer's. The trigger recognises a dump by its empty search path. It does not hinder a
/// restore into an empty database, because a dump creates triggers only after it has loaded its
/// rows.
async fn create(
    client: &ClientWrapper,
    tables: &[(String, String)],
    more: &str,
) -> Result<(), Error> {
    if tables.is_empty() {
        return Ok(());
    }
    let lacks = "SELECT to_regproc('selvage_refuse_restore') IS NULL";
    let lacks_function: bool = client.query_one(lacks, &[]).await?.try_get(0)?;
    let creations = tables.iter().map(|(name, definition)| {
        let unlogged = if name == INCARNATION_TABLE { "UNLOGGED" } else { "" };
        format!("CREATE {unlogged} TABLE {name} {definition}")
    });
    let triggers = tables.iter().map(|(name, _)| {
        format!(
            "CREATE TRIGGER selvage_refuse_restore BEFORE INSERT ON {name} FOR EACH STATEMENT \
             WHEN (current_setting('search_path') IN ('', '\"\"')) \
             EXECUTE FUNCTION selvage_refuse_restore()"
        )
    });
    let function = lacks_function.then(|| REFUSE_RESTORE.into());
    let statements: Vec<_> =
        creations.chain(function).chain(triggers).chain([more.into()]).collect();
    Ok(client.batch_execute(&statements.join(";\n")).await?)
}

/// Returns whether the database has not been set up.
pub(super) async fn is_empty(client: &ClientWrapper) -> Result<bool, Error> {
    Ok(!exists(client, "metadata").await?)
}

/// Fails while a dump is being loaded. A restore creates every table before it loads any, and adds
/// a table's primary key only once that table is loaded, even when it works in parallel.
pub(super) async fn check_not_restoring(client: &ClientWrapper) -> Result<(), Error> {
    let own = TABLES.iter().map(|(name, _)| (*name).into());
    let tables: Vec<String> = own.chain(SYSTEM.map(|id| format!("ns_{id}"))).collect();
    // If a restore creates this table just after the lookup, the table has no primary key yet, and
    // the next statement fails.
    let has_namespaces = exists(client, "ns__meta").await?;
    check_keys(client, "SELECT unnest($1::text[])", &[&tables]).await?;
    if has_namespaces {
        check_keys(client, "SELECT 'ns_' || encode(key, 'escape') FROM ns__meta", &[]).await?;
    }
    Ok(())
}

/// Fails if any table named by the query `names` exists and has no primary key.
async fn check_keys(
    client: &ClientWrapper,
    names: &str,
    values: &[&(dyn ToSql + Sync)],
) -> Result<(), Error> {
    let select = format!(
        "SELECT name FROM ({names}) given (name), to_regclass(quote_ident(name)) found \
         WHERE found IS NOT NULL \
         AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = found AND indisprimary) LIMIT 1"
    );
    let Some(row) = client.query_opt(&select, values).await? else { return Ok(()) };
    let name: &str = row.try_get(0)?;
    Err(Outage::Restoring.because(format!("the table {name} has no primary key")))
}

/// Returns whether the database records a format version. Fails if a later release wrote it.
pub(super) async fn has_format(client: &ClientWrapper) -> Result<bool, Error> {
    let select = prepare(client, "SELECT value FROM metadata WHERE key = $1").await?;
    let Some(row) = client.query_opt(&select, &[&FORMAT_KEY]).await? else { return Ok(false) };
    check_format(row.try_get(0)?).map(|()| true)
}

async fn exists(client: &ClientWrapper, table: &str) -> Result<bool, Error> {
    Ok(client.query_one("SELECT to_regclass($1) IS NOT NULL", &[&table]).await?.try_get(0)?)
}

/// Creates Fabric-X's functions for the namespaces `ids`. An existing function is never replaced,
/// because its truncated name may belong to another namespace.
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
