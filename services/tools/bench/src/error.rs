//! The errors of a Committer benchmark.

use std::{io, time::Duration};

use selvage_ledger::{Height, Status};

use crate::workload::KEYS_MIN;

/// Why a Committer benchmark failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Error {
    #[error("the workloads need at least {KEYS_MIN} keys")]
    TooFewKeys,
    #[error("cannot measure process {0}: /proc/{0}/stat cannot be read")]
    NoSuchProcess(u32),
    #[error("the coordinator is not ready after {0:?}")]
    NotReady(Duration, #[source] tonic::Status),
    #[error("the database is not fresh: it already holds a chain; give the benchmark an empty one")]
    NotFresh,
    #[error("a call to the coordinator failed")]
    Call(#[from] tonic::Status),
    #[error("the coordinator ended the stream while statuses were outstanding")]
    Ended,
    #[error("the coordinator has given no answer for {0:?}")]
    Silent(Duration),
    #[error("{height} got {status}, not {expected}")]
    WrongStatus { height: Height, status: Status, expected: Status },
    #[error("{height} got {status}, but no transaction was waiting at that height")]
    StrayStatus { height: Height, status: Status },
    #[error("the coordinator sent a status that names no transaction")]
    StatusWithoutHeight,
    #[error("no transaction committed within the time limit")]
    NothingMeasured,
    #[error("cannot keep the signed blocks in a temporary file")]
    BlockFile(#[source] io::Error),
    #[error("cannot time the syncs of a temporary file")]
    SyncProbe(#[source] io::Error),
}
