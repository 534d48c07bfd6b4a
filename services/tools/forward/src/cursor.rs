//! Stores the position in the feed up to which events have been delivered.

use std::{any::Any, path::Path};

use selvage_storage::{Directory, Error, Format};

const FILE: &str = "cursor";
const FORMAT: Format = Format { name: "webhook cursor", magic: *b"SLVGHOOK", version: 1 };

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Position {
    /// The feed's cursor after the last event that was delivered or filtered out.
    #[prost(string, optional, tag = "1")]
    pub(crate) cursor: Option<String>,
    /// The last starting point that the user asked for. It takes effect only once, so that it can
    /// stay in a command line or a spec.
    #[prost(string, optional, tag = "2")]
    pub(crate) requested: Option<String>,
}

/// A position, and the directory that keeps it. Only one process can have the directory open.
pub(crate) struct CursorFile {
    pub(crate) position: Position,
    saved: Position,
    directory: Directory,
    _lock: Box<dyn Any>,
}

impl CursorFile {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let directory = Directory::real(path);
        let _lock = Box::new(directory.own()?);
        let saved: Position = directory.load(FILE, FORMAT)?.unwrap_or_default();
        Ok(Self { position: saved.clone(), saved, directory, _lock })
    }

    /// Makes the position durable if it has changed. It is not async, so that a shutdown cannot
    /// cancel it and then start a second write beside it.
    pub(crate) fn save(&mut self) -> Result<(), Error> {
        if self.position != self.saved {
            tokio::task::block_in_place(|| self.directory.save(FILE, FORMAT, &self.position))?;
            self.saved = self.position.clone();
        }
        Ok(())
    }
}

/// Returns the number of the block that a cursor is in.
pub(crate) fn block(cursor: &str) -> Option<u64> {
    cursor.split_once('.')?.0.parse().ok()
}
