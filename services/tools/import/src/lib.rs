//! Imports events from files, exports them, and signs them with a sender's key.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod export;
pub mod import;
mod key;
mod patience;
pub mod read;
pub mod send;
mod tape;

use std::io;

pub use key::{Algorithm, KeyError, SigningKey};
pub use patience::Patience;
use selvage_client::rest;

/// A message for the user while a long operation runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A remark, for example that something was left out or is being retried.
    Note(String),
    /// A row did not become a committed event.
    BadRow {
        /// The line on which the row starts.
        line: u64,
        /// The reason.
        cause: String,
    },
    /// The progress of a stage.
    Progress {
        /// The name of the stage, such as `sending`.
        stage: &'static str,
        /// The number of items that are done.
        done: u64,
        /// The total number of items, if it is known.
        total: Option<u64>,
    },
}

/// A callback that receives each [`Notice`].
pub type Tell<'a> = &'a dyn Fn(Notice);

/// Why an import, an export or a send failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's input cannot be used as it is. Nothing was sent.
    #[error("{0}")]
    Input(String),
    /// The input cannot be read.
    #[error("cannot read the file")]
    Read(#[source] io::Error),
    /// The output cannot be written.
    #[error("cannot write")]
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
    fn at(line: u64, cause: impl std::fmt::Display) -> Self {
        Self::Input(format!("line {line}: {cause}"))
    }
}
