//! Getting events in and out: files to import, exports, and senders' keys.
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

/// What a user should hear of while the work goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Something was left out, or tried again.
    Note(String),
    /// A row has not become a committed event.
    BadRow {
        /// The line on which it starts.
        line: u64,
        /// Why not.
        cause: String,
    },
    /// How far a stage is.
    Progress {
        /// What is being done, such as `sending`.
        stage: &'static str,
        /// The rows behind it.
        done: u64,
        /// All rows, once they are counted.
        total: Option<u64>,
    },
}

/// Who hears of each [`Notice`].
pub type Tell<'a> = &'a dyn Fn(Notice);

/// Why the work stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What the user gave cannot be used as it is. Nothing was sent.
    #[error("{0}")]
    Input(String),
    /// The input cannot be read.
    #[error("cannot read the file")]
    Read(#[source] io::Error),
    /// The output cannot be written.
    #[error("cannot write")]
    Write(#[source] io::Error),
    /// The working copy of a file cannot be kept.
    #[error("cannot use a temporary file; set TMPDIR to a directory with room")]
    Scratch(#[source] io::Error),
    /// The server refused, or was out of reach for too long.
    #[error(transparent)]
    Server(#[from] rest::Error),
    /// Events are on record, but their outcomes did not come in time.
    #[error("{0}")]
    Unfinished(String),
}

impl Error {
    fn at(line: u64, cause: impl std::fmt::Display) -> Self {
        Self::Input(format!("line {line}: {cause}"))
    }
}
