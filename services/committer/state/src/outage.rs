//! The states in which a store gives no answers for a while, and mends itself.

use crate::{Error, error::Cause};

/// Why a store does not answer for now. Clients may see these messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// The database has not yet regained all that may have been reported to clients.
    #[error("the state is catching up with the ledger, after a start, a failover or a rebuild")]
    CatchingUp,
    /// The tables have gone from under a running process, and a restore may be about to begin.
    #[error("the database has been emptied; it will be rebuilt from the ledger")]
    Emptied,
    /// Some tables have no primary key, which a restore adds last.
    #[error("the database is being restored; if that has failed, restore it again or empty it")]
    Restoring,
    /// The embedded store's disk is full or failing.
    #[error("the state's disk is full or failing")]
    Disk,
    /// The embedded store's files have changed.
    #[error("the state is damaged; it will be rebuilt from the ledger")]
    Damaged,
}

impl Outage {
    pub(crate) fn because(self, cause: impl Into<Cause>) -> Error {
        Error::Outage(self, Some(cause.into()))
    }

    /// Its name in metrics.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::CatchingUp => "catching_up",
            Self::Emptied => "emptied",
            Self::Restoring => "restoring",
            Self::Disk => "disk",
            Self::Damaged => "damaged",
        }
    }
}

impl From<Outage> for Error {
    fn from(outage: Outage) -> Self {
        Self::Outage(outage, None)
    }
}
