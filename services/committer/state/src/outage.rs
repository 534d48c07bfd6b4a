//! The temporary conditions in which a store refuses requests until it has recovered.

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
}
