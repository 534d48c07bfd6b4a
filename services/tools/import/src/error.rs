//! The crate's error type.

use std::io;

use selvage_client::rest;

use crate::read::error::RowError;

/// Why an import, an export or a send failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's input cannot be used as it is. Nothing was sent.
    #[error("{0}")]
    Input(String),
    /// A single event cannot be built from the user's input. Nothing was sent.
    #[error(transparent)]
    Event(#[from] RowError),
    /// The input cannot be read.
    #[error("cannot read the file")]
    Read(#[source] io::Error),
    /// The output cannot be written.
    #[error("cannot write the output")]
    Write(#[source] io::Error),
    /// A temporary file cannot be created, written or read.
    #[error("cannot use a temporary file; set TMPDIR to a directory with room")]
    Scratch(#[source] io::Error),
    /// The server refused a request, or was unreachable for too long.
    #[error(transparent)]
    Server(#[from] rest::Error),
    /// The events are recorded, but their outcomes did not arrive in time.
    #[error("{0}")]
    Unfinished(String),
}

impl Error {
    pub(crate) fn at(line: u64, cause: impl std::fmt::Display) -> Self {
        Self::Input(format!("line {line}: {cause}"))
    }
}
