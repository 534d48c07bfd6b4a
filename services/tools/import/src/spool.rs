//! Buffers values in a temporary file, so that memory does not grow with their number. The file has
//! no name, so it disappears when the process ends.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Seek, Write},
    marker::PhantomData,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::error::Error;

/// The writing end of a spool.
pub(crate) struct Spool<T> {
    file: BufWriter<File>,
    count: u64,
    values: PhantomData<T>,
}

/// The reading end of a spool, which returns the values in the order in which they were written.
pub(crate) struct SpoolReader<T> {
    file: BufReader<File>,
    line: String,
    /// The total number of values.
    pub(crate) count: u64,
    /// The number of values that have been read.
    pub(crate) taken: u64,
    /// The value that was put back, which is the next one to be returned.
    unread: Option<T>,
}

impl<T: Serialize> Spool<T> {
    pub(crate) fn new() -> Result<Self, Error> {
        let file = BufWriter::new(tempfile::tempfile().map_err(Error::Scratch)?);
        Ok(Self { file, count: 0, values: PhantomData })
    }

    pub(crate) fn push(&mut self, value: &T) -> Result<(), Error> {
        self.count += 1;
        let written = serde_json::to_writer(&mut self.file, value).map_err(io::Error::from);
        written.and_then(|()| self.file.write_all(b"\n")).map_err(Error::Scratch)
    }

    pub(crate) fn rewind(self) -> Result<SpoolReader<T>, Error> {
        let mut file = self.file.into_inner().map_err(|it| Error::Scratch(it.into_error()))?;
        file.rewind().map_err(Error::Scratch)?;
        let (file, line) = (BufReader::new(file), String::new());
        Ok(SpoolReader { file, line, count: self.count, taken: 0, unread: None })
    }
}

impl<T: DeserializeOwned> SpoolReader<T> {
    /// Puts back the value that [`Self::next`] has just returned.
    pub(crate) fn unread(&mut self, value: T) {
        (self.unread, self.taken) = (Some(value), self.taken - 1);
    }

    pub(crate) fn next(&mut self) -> Result<Option<T>, Error> {
        if self.taken == self.count {
            return Ok(None);
        }
        self.taken += 1;
        if let Some(value) = self.unread.take() {
            return Ok(Some(value));
        }
        self.line.clear();
        self.file.read_line(&mut self.line).map_err(Error::Scratch)?;
        serde_json::from_str(&self.line).map(Some).map_err(|it| Error::Scratch(it.into()))
    }
}
