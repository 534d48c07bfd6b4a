//! Rows that wait in a temporary file. It has no name, so it goes with the process.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
};

use selvage_event::limits::{BULK_BYTES_MAX, BULK_EVENTS_MAX};
use serde::{Deserialize, Serialize};

use crate::{Error, Notice};

/// A batch ends with the row that takes it past this, which leaves room for ids and signatures.
const BATCH_BYTES: usize = BULK_BYTES_MAX / 4;

/// A good row on its way.
#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    pub(super) line: u64,
    pub(super) id: String,
    /// Whether `id` comes from the file, and so is in `request`.
    pub(super) has_own_id: bool,
    pub(super) is_conditional: bool,
    pub(super) is_signed: bool,
    /// Whether the chain had an event with this id when the import began.
    pub(super) is_known: bool,
    /// It is JSON already, and gets a line of its own.
    #[serde(skip)]
    pub(super) request: String,
}

pub(super) struct Spool {
    file: BufWriter<File>,
    count: u64,
}

pub(super) struct SpoolReader {
    file: BufReader<File>,
    count: u64,
    taken: u64,
}

impl Spool {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile().map_err(Error::Scratch)?), count: 0 })
    }

    pub(super) fn push(&mut self, row: &Staged) -> Result<(), Error> {
        self.count += 1;
        let written = serde_json::to_writer(&mut self.file, row).map_err(io::Error::from);
        written.and_then(|()| writeln!(self.file, "\n{}", row.request)).map_err(Error::Scratch)
    }

    pub(super) fn rewind(self) -> Result<SpoolReader, Error> {
        let mut file =
            self.file.into_inner().map_err(|error| Error::Scratch(error.into_error()))?;
        file.rewind().map_err(Error::Scratch)?;
        Ok(SpoolReader { file: BufReader::new(file), count: self.count, taken: 0 })
    }
}

impl SpoolReader {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn progress(&self, stage: &'static str) -> Notice {
        Notice::Progress { stage, done: self.taken, total: Some(self.count) }
    }

    /// As many of the next rows as one bulk request takes.
    pub(super) fn batch(&mut self) -> Result<Option<Vec<Staged>>, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while self.taken < self.count && batch.len() < BULK_EVENTS_MAX && bytes < BATCH_BYTES {
            let row = self.row().map_err(Error::Scratch)?;
            bytes += row.request.len();
            batch.push(row);
            self.taken += 1;
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }

    fn row(&mut self) -> io::Result<Staged> {
        let mut head = String::new();
        self.file.read_line(&mut head)?;
        let mut row: Staged = serde_json::from_str(&head)?;
        self.file.read_line(&mut row.request)?;
        row.request.pop();
        Ok(row)
    }
}
