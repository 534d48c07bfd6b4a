//! The service's errors, and the signal by which any part of a replica stops it.

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use selvage_storage as storage;
use selvage_telemetry::Causes;
use tokio_util::sync::CancellationToken;

use crate::tlog::settings::WitnessSettingsError;

/// The advice that follows every report of damaged files.
pub(crate) const REMEDY: &str = "The replica repairs this from the other replicas once enough of \
    them are healthy. Without them, put the file back, or use `selvage chain restore`";

/// Why a chain cannot start, or why its replica stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The name is not a valid chain name.
    #[error("{0:?} is not a chain name: use 1 to 64 of A-Z, a-z, 0-9, _ and -")]
    Name(String),
    /// A setting is out of range.
    #[error("{0}")]
    Setting(&'static str),
    /// The `certification` settings cannot be used.
    #[error(transparent)]
    Certification(#[from] Box<selvage_rules::CertificationError>),
    /// The settings of the witnesses cannot be used.
    #[error(transparent)]
    Witnesses(#[from] WitnessSettingsError),
    /// The chain's keys or block 0 cannot be read.
    #[error(
        "cannot use the chain identity in {}, whose files you can restore from your copy of them",
        .0.display()
    )]
    Identity(PathBuf, #[source] Box<selvage_identity::Error>),
    /// The keys and block 0 of a new chain cannot be generated or written.
    #[error("cannot create the chain identity in {}", .0.display())]
    NewIdentity(PathBuf, #[source] Box<selvage_identity::Error>),
    /// A CA certificate that block 0 of a new chain must list cannot be read.
    #[error("cannot read {}, which server.tls.ca-cert-paths lists", .0.display())]
    CaCertificate(PathBuf, #[source] io::Error),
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
    /// The directory in which a chain was to be founded already holds one.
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
    /// The stored blocks belong to a chain with another identity.
    #[error("{} holds another chain: its block 0 is not that of the identity", .0.display())]
    OtherChain(PathBuf),
    /// The volume failed, is full or is damaged.
    #[error(transparent)]
    Storage(#[from] storage::Error),
    /// The archive cannot be used, or is not this chain's.
    #[error(transparent)]
    Archive(#[from] selvage_archive::Error),
    /// A replica's volume is read without the archive, to which it has pruned this block.
    #[error("block {} has been pruned from {}; read it from the chain's archive", .1, .0.display())]
    Pruned(PathBuf, u64),
    /// The index or the entities' views cannot be read. Both will be rebuilt.
    #[error("the index must be rebuilt")]
    Index(#[source] storage::Error),
    /// A read needs the entities' views, which are being built in the background. It can be retried.
    #[error("the replica is building its entity views")]
    ViewsBehind,
    /// A read has stopped, because its caller has gone.
    #[error("the result is no longer needed")]
    Cancelled,
    /// A later release wrote to the journal.
    #[error("journal entry {0} is of a kind that this release does not know; use a newer release")]
    UnknownEntry(u64),
    /// The state machine cannot apply a journal entry or a snapshot.
    #[error(transparent)]
    State(#[from] selvage_core::Error),
    /// The only replica of a chain has lost entries that it had synced.
    #[error(
        "{} ends before entries that were synced, and no other replica has \
         them. Put the whole file back, or go on without them with `selvage chain restore`",
        .0.display()
    )]
    JournalCutShort(PathBuf),
    /// The stored blocks or rejections end before the position that the snapshot has reached.
    #[error(
        "{} is cut short: numbers {} to {} behind the snapshot are missing",
        .0.display(), .1.start, .1.end - 1
    )]
    StoreCutShort(PathBuf, Range<u64>),
    /// Several consecutive elections have ended without a leader. The replica restarts with a
    /// longer election timeout.
    #[error(
        "elections keep timing out, as they do on slow disks, so the replica doubles its election timeout"
    )]
    SlowElections,
    /// The volume has turned out to be a copy, for this reason. The replica restarts in quarantine.
    #[error("{0}")]
    Copied(String),
    /// The replica's files contradict each other, or contradict the leader.
    #[error("{0}; empty this replica's volume if others are healthy, or else restore a backup")]
    Inconsistent(&'static str),
    /// Raft stopped.
    #[error("consensus stopped")]
    Raft(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Converts an index's error. Damage restarts the replica, which then builds its indexes again.
    pub(crate) fn of_index(error: storage::Error) -> Self {
        if error.damaged_path().is_some() { Self::Index(error) } else { error.into() }
    }

    /// Returns whether the stored data is at fault, so that opening the files again cannot help.
    pub(crate) fn is_damage(&self) -> bool {
        self.is_repairable()
            || matches!(
                self,
                Self::UnknownEntry(_)
                    | Self::State(_)
                    | Self::JournalCutShort(_)
                    | Self::Inconsistent(_)
            )
    }

    /// Returns whether files are corrupt or missing, which other replicas can make up for. Files
    /// that are intact but contradict the chain need an administrator.
    pub(crate) fn is_repairable(&self) -> bool {
        match self {
            Self::Storage(error) => error.damaged_path().is_some(),
            other => matches!(other, Self::StoreCutShort(..)),
        }
    }

    /// Returns whether the cause is a full disk or an exhausted quota.
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        std::iter::successors(Some(self as &dyn std::error::Error), |error| error.source())
            .filter_map(|error| error.downcast_ref::<io::Error>())
            .any(|error| matches!(error.kind(), StorageFull | QuotaExceeded))
    }

    /// Formats the error with its causes, and adds the remedy if it is repairable damage.
    pub(crate) fn explained(&self) -> String {
        match self.is_repairable() {
            true => format!("{}. {REMEDY}", Causes(self)),
            false => Causes(self).to_string(),
        }
    }
}

/// The chain cannot answer now. Another replica, or a later attempt, may succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub(crate) String);

impl From<Unavailable> for tonic::Status {
    fn from(error: Unavailable) -> Self {
        Self::unavailable(error.0)
    }
}

/// Why a request that was forwarded to the leader got no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ForwardError {
    /// No leader took the request in time, so it had no effect.
    NoLeader,
    /// This replica began to stop before a leader took the request, so it had no effect.
    Closing,
    /// A leader may have executed the request, or may still do so.
    InDoubt,
}

impl From<ForwardError> for Unavailable {
    fn from(error: ForwardError) -> Self {
        Self(match error {
            ForwardError::NoLeader | ForwardError::InDoubt => {
                "the chain has no leader that answers".into()
            }
            ForwardError::Closing => "the replica is stopping".into(),
        })
    }
}

/// The signal that stops a replica. It keeps the first error, because Raft passes on only an
/// error's text and the supervisor needs its kind.
#[derive(Clone, Default)]
pub(crate) struct Halt {
    cause: Arc<Mutex<Option<Error>>>,
    pub(crate) token: CancellationToken,
}

impl Halt {
    /// Stops the replica because of `error`. Returns an `io::Error` with the same text, which
    /// Raft's storage traits need.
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
