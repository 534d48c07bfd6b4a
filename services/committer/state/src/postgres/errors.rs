//! Classifies PostgreSQL's errors by whether a retry can help, and whether anything was written.

use std::{error::Error as _, io};

use deadpool_postgres::PoolError;
use tokio_postgres::error::SqlState;

use crate::Error;

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(state) = error.code() else {
            // The server sent no error code. Only a network failure is worth retrying then. A
            // refused TLS certificate appears as invalid data, and is not retried.
            let broken = |cause: &(dyn std::error::Error + 'static)| {
                cause
                    .downcast_ref::<io::Error>()
                    .is_some_and(|io| io.kind() != io::ErrorKind::InvalidData)
            };
            return match error.source().is_none_or(broken) {
                true => Self::Unavailable(error.into()),
                false => Self::Failed(error.into()),
            };
        };
        match state.code().split_at_checked(2).unwrap_or_default() {
            // `statement_completion_unknown`: unlike the rest of class 40, the statement may have
            // taken effect.
            ("40", "003") => Self::Unavailable(error.into()),
            // In order: a deadlock or serialization failure, a duplicate key, the division by zero
            // with which a commit aborts itself, a lock timeout, and an object that another process
            // has just created.
            ("40", _) | ("23", "505") | ("22", "012") | ("55", "P03") => Self::Collision,
            ("42", "P07" | "710" | "723") => Self::Collision,
            ("53", "200") => Self::NoRoom(error.into()),
            // 08 is a connection failure, 53 a lack of resources, 57 a shutdown or cancellation,
            // and 58 a system error.
            ("08" | "53" | "57" | "58", _) => Self::Unavailable(error.into()),
            // The server ended a transaction that was idle, or open, for too long.
            ("25", "P03" | "P04") => Self::Unavailable(error.into()),
            // The server is read-only or a standby. A standby cannot even read an unlogged table
            // until it is promoted.
            ("25", "006") => Self::Unavailable(error.into()),
            ("0A", "000") if is_standby(&error) => Self::Unavailable(error.into()),
            // The table does not exist, or an index has its name.
            ("42", "P01" | "809") => Self::MissingTable(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}

impl From<PoolError> for Error {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            error => Self::Unavailable(error.into()),
        }
    }
}

/// Returns whether `error` is a standby's refusal to read an unlogged table.
fn is_standby(error: &tokio_postgres::Error) -> bool {
    error.as_db_error().is_some_and(|error| error.routine() == Some("get_relation_info"))
}

/// Returns whether `error` came from a read-only connection. Such a connection stays read-only even
/// after the address has moved to a server that accepts writes.
pub(super) fn is_read_only(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) || is_standby(error)
}

/// Returns whether `cause` is a lack of privileges. For a role that may not create in any schema,
/// the server reports that no schema has been selected.
pub(super) fn is_denial(cause: &(dyn std::error::Error + 'static)) -> bool {
    let state = cause.downcast_ref().and_then(tokio_postgres::Error::code);
    matches!(state, Some(&SqlState::INSUFFICIENT_PRIVILEGE | &SqlState::INVALID_SCHEMA_NAME))
}
