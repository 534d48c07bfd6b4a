//! What goes wrong, and how a replica's parts tell its supervisor.

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use selvage_storage as storage;
use selvage_telemetry::Causes;
use tokio_util::sync::CancellationToken;

pub(crate) const REMEDY: &str = "It is mended from the other replicas once enough of them are \
    healthy. Without them, put the file back, or use `selvage chain restore`";

/// Why a chain cannot start, or why its replica stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The name cannot be a chain's.
    #[error("{0:?} is not a chain name: use 1 to 64 of A-Z, a-z, 0-9, _ and -")]
    Name(String),
    /// A setting is out of range.
    #[error("{0}")]
    Setting(&'static str),
    /// The chain's keys or block 0 cannot be read or made.
    #[error(
        "cannot use the chain identity in {}, whose files you can restore from your copy of them",
        .0.display()
    )]
    Identity(PathBuf, #[source] Box<dyn std::error::Error + Send + Sync>),
    /// A chain with one replica has not been founded here.
    #[error(
        "{} holds no chain. If the chain exists, mount its volume there, or bring it back with \
         `selvage chain restore`. To found a new chain, run `selvage chain init` with these settings",
        .0.display()
    )]
    NotFounded(PathBuf),
    /// A replica that has peers lacks the chain's identity.
    #[error(
        "{} holds no chain identity. If the chain exists, mount or copy its identity there; if all \
         its volumes are lost, bring it back with `selvage chain restore`. To found a new chain, run \
         `selvage chain init` with the first peer's settings",
        .0.display()
    )]
    NoIdentity(PathBuf),
    /// The directory that should get a new chain has one.
    #[error("{} already holds a chain, and a chain is founded only once", .0.display())]
    Occupied(PathBuf),
    /// The identity has been used to found a chain before.
    #[error(
        "the chain with the identity in {} has been founded before, and a second founding would \
         begin another history. Mount the chain's volume, or bring it back with `selvage chain \
         restore`. For a new chain, name a new identity-path",
        .0.display()
    )]
    FoundedBefore(PathBuf),
    /// The data belongs with another identity.
    #[error("{} holds another chain: its block 0 is not that of the identity", .0.display())]
    OtherChain(PathBuf),
    /// The volume failed, is full or is damaged.
    #[error(transparent)]
    Storage(#[from] storage::Error),
    /// The index cannot be read, and will be rebuilt.
    #[error("the index must be rebuilt")]
    Index(#[source] storage::Error),
    /// A later release wrote to the journal.
    #[error("journal entry {0} is of a kind that this release does not know; use a newer release")]
    UnknownEntry(u64),
    /// The chain is at a format level that a later release introduced.
    #[error(
        "the chain is at format level {0}, which this release does not know; use a newer release"
    )]
    UnknownLevel(u32),
    /// The only replica of a chain has lost entries that it had synced.
    #[error(
        "{} ends before entries that were synced, and no other replica has \
         them. Put the whole file back, or go on without them with `selvage chain restore`",
        .0.display()
    )]
    JournalCutShort(PathBuf),
    /// The blocks or the rejections end before the snapshot that builds on them.
    #[error(
        "{} is cut short: numbers {} to {} behind the snapshot are missing",
        .0.display(), .1.start, .1.end - 1
    )]
    ArchiveCutShort(PathBuf, Range<u64>),
    /// Several elections in a row have ended without a leader. The replica starts again.
    #[error("elections keep timing out, as they do on slow disks; it doubles its election timeout")]
    SlowElections,
    /// The volume has turned out to be a copy, for this reason. The replica starts again.
    #[error("{0}")]
    Copied(String),
    /// The files contradict each other, or the leader.
    #[error("{0}; empty this replica's volume if others are healthy, or else restore a backup")]
    Inconsistent(&'static str),
    /// Consensus stopped.
    #[error("consensus stopped: {0}")]
    Raft(String),
}

impl Error {
    /// Whether the data is at fault, so that trying again cannot help.
    pub(crate) fn is_damage(&self) -> bool {
        self.is_mendable()
            || matches!(
                self,
                Self::UnknownEntry(_)
                    | Self::UnknownLevel(_)
                    | Self::JournalCutShort(_)
                    | Self::Inconsistent(_)
            )
    }

    /// Whether files have changed or are gone, so that other replicas can make up for them. Files
    /// that contradict the chain are left to a person.
    pub(crate) fn is_mendable(&self) -> bool {
        match self {
            Self::Storage(error) => error.damaged_path().is_some(),
            other => matches!(other, Self::ArchiveCutShort(..)),
        }
    }

    /// Its causes, and for damage the remedy.
    pub(crate) fn explained(&self) -> String {
        match self.is_mendable() {
            true => format!("{}. {REMEDY}", Causes(self)),
            false => Causes(self).to_string(),
        }
    }
}

/// The chain cannot answer now. Another replica, or a later try, may.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub(crate) String);

impl From<Unavailable> for tonic::Status {
    fn from(error: Unavailable) -> Self {
        Self::unavailable(error.0)
    }
}

/// Stops a replica, and keeps the first cause. Raft only passes on an error's text, and the
/// supervisor needs its kind.
#[derive(Clone, Default)]
pub(crate) struct Halt {
    cause: Arc<Mutex<Option<Error>>>,
    pub(crate) token: CancellationToken,
}

impl Halt {
    /// Stops the replica, and returns the error as Raft takes it.
    pub(crate) fn raise(&self, error: impl Into<Error>) -> io::Error {
        let error = error.into();
        let text = Causes(&error).to_string();
        self.cause.lock().get_or_insert(error);
        self.token.cancel();
        io::Error::other(text)
    }

    pub(crate) fn take_cause(&self) -> Option<Error> {
        self.cause.lock().take()
    }
}
