use std::{path::PathBuf, time::Duration};

use selvage_proto::MESSAGE_BYTES_MAX;
use selvage_telemetry::Causes;
use tonic::Code;

use crate::{FORMAT, Outage};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a store did not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something that a commit assumed no longer holds, or it lost a race. Nothing was written.
    #[error("the commit collided with another")]
    Collision,
    /// The database is out of reach for now. A commit that ends so may have been applied.
    #[error("the database is unavailable")]
    Unavailable(#[source] Cause),
    /// The store is mending itself. A commit that ends so may have been applied.
    #[error("{0}")]
    Outage(Outage, #[source] Option<Cause>),
    /// The server ran out of memory or of room for locks. Nothing was written, and less may fit.
    #[error("the database has no room for so much at once; see its max_locks_per_transaction")]
    NoRoom(#[source] Cause),
    /// The caller expects an earlier life of the database.
    #[error("the database was restarted, restored or replaced, and may have gone backwards")]
    OtherIncarnation,
    /// The database holds another chain, or another history of the same one.
    #[error("the database holds {held}, not {offered}; use the ledger it follows, or an empty one")]
    OtherHistory {
        /// What the database has.
        held: String,
        /// What the caller has.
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
    /// The role may not create what is missing.
    #[error(
        "the database role may not set up the tables; grant it CREATE on the schema, or run \
         `selvage init-db` as a role that has it"
    )]
    NoRightToCreate(#[source] Cause),
    /// A later release wrote the store.
    #[error("the state has format {0}, and this release knows formats up to {FORMAT}; upgrade it")]
    NewerFormat(u32),
    /// Something stored cannot be read.
    #[error("{0} is damaged in the database")]
    Damaged(&'static str),
    /// The embedded store is open elsewhere.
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
    /// Whether the same request may succeed later, with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Collision | Self::Unavailable(_) | Self::Outage(..) | Self::NoRoom(_))
    }

    pub(crate) fn no_answer(within: Duration) -> Self {
        Self::Unavailable(format!("it gave no answer within {within:?}").into())
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        let code = match error {
            _ if error.is_transient() => Code::Unavailable,
            Error::OtherIncarnation => Code::Aborted,
            Error::OtherHistory { .. } => Code::FailedPrecondition,
            Error::TooLarge => Code::ResourceExhausted,
            // Also for an unknown namespace, as in Fabric-X.
            _ => Code::Internal,
        };
        Self::new(code, Causes(&error).to_string())
    }
}
