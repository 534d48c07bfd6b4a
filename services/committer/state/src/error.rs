//! The errors of a store, and the gRPC codes that they map to.

use std::{path::PathBuf, time::Duration};

use selvage_proto::MESSAGE_BYTES_MAX;
use selvage_telemetry::Causes;
use tonic::Code;

use crate::format::FORMAT;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a store operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A precondition of the commit does not hold, or the commit lost a race with another. Nothing
    /// was written.
    #[error("the commit conflicts with another commit")]
    Collision,
    /// The database is temporarily unreachable. A commit that fails with this error may still have
    /// been applied.
    #[error("the database is unavailable")]
    Unavailable(#[source] Cause),
    /// The store is recovering by itself. A commit that fails with this error may still have been
    /// applied.
    #[error("{0}")]
    Outage(Outage, #[source] Option<Cause>),
    /// The server ran out of memory or of space for locks. Nothing was written, and a smaller
    /// commit may succeed.
    #[error(
        "the database ran out of memory or locks; consider raising its max_locks_per_transaction"
    )]
    NoRoom(#[source] Cause),
    /// The caller expects an earlier incarnation of the database.
    #[error("the database was restarted, restored or replaced, and may have gone backwards")]
    OtherIncarnation,
    /// The database holds another chain, or another history of the same one.
    #[error("the database holds {held}, not {offered}; use the ledger it follows, or an empty one")]
    OtherHistory {
        /// The chain or block that the database holds.
        held: String,
        /// The chain or block that the caller presented.
        offered: String,
    },
    /// No `_meta` entry has created the namespace.
    #[error("namespace {0:?} does not exist")]
    UnknownNamespace(String),
    /// The values asked for would not fit in one answer.
    #[error("the values exceed {} MiB; ask for fewer keys", MESSAGE_BYTES_MAX >> 20)]
    TooLarge,
    /// A table that should exist does not.
    #[error("a table is missing from the database; restore it, or start on an empty database")]
    MissingTable(#[source] Cause),
    /// The database role lacks the privilege to create the missing tables.
    #[error(
        "the database role may not set up the tables; grant it CREATE on the schema, or run \
         `selvage init-db` as a role that has it"
    )]
    NoRightToCreate(#[source] Cause),
    /// A later release wrote the store.
    #[error("the state has format {0}, and this release knows formats up to {FORMAT}; upgrade it")]
    NewerFormat(u32),
    /// A stored value cannot be decoded.
    #[error("{0} is damaged in the database")]
    Damaged(&'static str),
    /// Another process has the embedded store open.
    #[error("another process has the state in {} open; to share state, set database.url", .0.display())]
    InUse(PathBuf),
    /// The embedded store's directory cannot be used.
    #[error("cannot open the state in {}", .0.display())]
    Directory(PathBuf, #[source] Cause),
    /// The named setting cannot be used.
    #[error("cannot use database.{0}")]
    Setting(&'static str, #[source] Cause),
    /// Any other fault. Trying again will not help.
    #[error("the database failed")]
    Failed(#[source] Cause),
}

impl Error {
    /// Returns whether the same request may succeed later without an operator's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Collision | Self::Unavailable(_) | Self::Outage(..) | Self::NoRoom(_))
    }

    pub(crate) fn no_answer(within: Duration) -> Self {
        Self::Unavailable(format!("it gave no answer within {within:?}").into())
    }
}

/// Why a store is temporarily refusing requests. These messages may be shown to clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// The database does not yet have every block whose results may have been reported to clients.
    #[error("the state is catching up with the ledger, after a start, a failover or a rebuild")]
    CatchingUp,
    /// The tables were dropped while this process was running, and a restore may be about to begin.
    #[error("the database has been emptied; it will be rebuilt from the ledger")]
    Emptied,
    /// A read-only process has found no tables, and cannot create them itself.
    #[error("the database has no tables that this role can read; waiting for a VC to create them")]
    NoTables,
    /// A dump is being restored: some tables lack their primary keys, which a restore adds last.
    #[error("the database is being restored; if that has failed, restore it again or empty it")]
    Restoring,
    /// The embedded store's disk is full or failing.
    #[error("the state's disk is full or failing")]
    Disk,
    /// The embedded store's files are damaged.
    #[error("the state is damaged; it will be rebuilt from the ledger")]
    Damaged,
}

impl Outage {
    /// Returns the value of the label `cause` in the gauge `selvage_state_outage`.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::CatchingUp => "catching_up",
            Self::Emptied => "emptied",
            Self::NoTables => "no_tables",
            Self::Restoring => "restoring",
            Self::Disk => "disk",
            Self::Damaged => "damaged",
        }
    }

    /// Returns the error for this outage, with its underlying `cause`.
    pub(crate) fn because(self, cause: impl Into<Cause>) -> Error {
        Error::Outage(self, Some(cause.into()))
    }
}

impl From<Outage> for Error {
    fn from(outage: Outage) -> Self {
        Self::Outage(outage, None)
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let code = match error {
            _ if error.is_transient() => Code::Unavailable,
            Error::OtherIncarnation => Code::Aborted,
            Error::OtherHistory { .. } => Code::FailedPrecondition,
            Error::TooLarge => Code::ResourceExhausted,
            // This includes an unknown namespace, for which Fabric-X also answers `INTERNAL`.
            _ => Code::Internal,
        };
        Self::new(code, Causes(&error).to_string())
    }
}
