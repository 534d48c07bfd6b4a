//! The errors of the sidecar and of its sessions.

use std::{error, io, path::PathBuf};

use selvage_ledger::BlockNumber;

use crate::Invalid;

/// Why a sidecar, or one of its sessions, stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting is missing or wrong.
    #[error("{key} {problem}")]
    Setting {
        /// The setting's key.
        key: &'static str,
        /// What is wrong, worded to follow the key in a sentence.
        problem: String,
    },
    /// A block failed verification.
    #[error("block {0} is refused")]
    Block(BlockNumber, #[source] Invalid),
    /// The database was built from other blocks than these.
    #[error("the database belongs to another chain, or to another history of this one: {0}")]
    OtherHistory(String),
    /// The SubChain has fewer blocks than this Committer. The value is the Committer's height.
    #[error(
        "this Committer is ahead of its chain, which lacks some of its {0} blocks. Keep this \
         ledger, which may be their only copy. Mount the chain's own volume, or run `selvage chain \
         restore` with this ledger as one of its copies"
    )]
    Ahead(u64),
    /// A call or the stream to the coordinator failed. This may be temporary, so the caller should
    /// begin another session.
    #[error("cannot work with the coordinator")]
    Coordinator(#[from] tonic::Status),
    /// No orderer delivered a valid block within the configured time. The source is the last
    /// failure.
    #[error("no orderer gave block {0} within orderer.reconnect.max-elapsed-time")]
    Orderer(BlockNumber, #[source] Box<dyn error::Error + Send + Sync>),
    /// A block's file is missing, damaged or unreadable.
    #[error("cannot read block {0} from {path}", path = .1.display())]
    ReadBlock(BlockNumber, PathBuf, #[source] io::Error),
    /// A reader that cannot ask an orderer needs a pruned block.
    #[error(
        "block {0} has been pruned from the ledger in {path}; use a copy of the chain that has \
         every block, such as its archive",
        path = .1.display()
    )]
    Pruned(BlockNumber, PathBuf),
    /// No orderer supplied a block that is pruned or about to be, for the given reason. This may be
    /// temporary.
    #[error("the sidecar needs an orderer for the old block {0}, and none has supplied it: {1}")]
    Unfetched(BlockNumber, String),
    /// The files that this sidecar wrote to its ledger are damaged.
    #[error("the ledger is damaged")]
    Damaged(#[source] Box<dyn error::Error + Send + Sync>),
    /// Another file or directory cannot be read.
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    /// A file cannot be written.
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    /// The block store failed.
    #[error(transparent)]
    Storage(#[from] selvage_storage::Error),
}

impl Error {
    /// Classifies a storage error from the sidecar's own ledger as either damage, which needs a
    /// repair, or another fault.
    pub(crate) fn of_own_ledger(error: selvage_storage::Error) -> Self {
        use selvage_storage::Error::{Halted, Io, Locked, Newer};
        match error {
            Io { .. } | Halted(_) | Locked(_) | Newer { .. } if !error.is_not_found() => {
                error.into()
            }
            _ => Self::Damaged(error.into()),
        }
    }

    /// Returns whether the disk is full or failing, in which case reopening the ledger later may
    /// help.
    pub(crate) fn is_disk_fault(&self) -> bool {
        use selvage_storage::Error::{Halted, Io};
        matches!(self, Self::Storage(Io { .. } | Halted(_)) | Self::Write(..))
    }

    pub(crate) fn setting(key: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { key, problem: problem.into() }
    }
}
