//! The note of how many of a log's records have been synced.
//!
//! Without it, a last segment that has lost its end looks like one whose last write was torn. The
//! note is raised after a sync, and is lowered durably before records are removed. So no crash
//! leaves it ahead of the records. Raising it does not wait for the disk.

use std::sync::Arc;

use crate::{
    Directory, Error, Format, Result, directory::OpenFile, disk::Access, format::checksummed,
};

const FORMAT: Format = Format { name: "watermark", magic: *b"SLVGWMRK", version: 1 };
const FILE: &str = "watermark";

pub(super) struct Watermark {
    pub(super) file: Arc<OpenFile>,
    /// The number after the last record that is known to have been synced.
    pub(super) end: u64,
    /// Whether the disk may still hold a lower number.
    pub(super) is_unsynced: bool,
}

/// What the file holds. The number has a fixed width, so that it can be overwritten in place.
#[derive(prost::Message)]
struct Note {
    #[prost(fixed64, required, tag = 1)]
    end: u64,
}

impl Watermark {
    /// Opens the note. One that is missing or damaged knows of no record.
    pub(super) fn open(directory: &Directory) -> Result<Self> {
        let end = match directory.load(FILE, FORMAT) {
            Ok(Some(Note { end })) => end,
            Ok(None) | Err(Error::Corrupt { .. }) => {
                directory.save(FILE, FORMAT, &Note { end: 0 }).map(|()| 0)?
            }
            Err(error) => return Err(error),
        };
        Ok(Self { file: directory.open(FILE, Access::Write)?.into(), end, is_unsynced: false })
    }

    /// Whether something other than a write has changed the file since it was last raised. A write
    /// moves both of a file's times alike. A program that puts a copy back sets one of them back.
    pub(super) fn was_overwritten(&self, directory: &Directory) -> Result<bool> {
        let inode = directory.inode(FILE)?.unwrap_or_default();
        Ok(self.end > 0 && inode.changed_nanos != inode.modified_nanos)
    }

    pub(super) fn raise(&mut self, end: u64) {
        // The records are safe without it, and the next sync tries again.
        if end > self.end && self.write(end).is_ok() {
            self.is_unsynced = true;
        }
    }

    pub(super) fn lower(&mut self, end: u64) -> Result<()> {
        self.write(end.min(self.end))?;
        self.file.sync()
    }

    fn write(&mut self, end: u64) -> Result<()> {
        let note = checksummed(prost::Message::encode_to_vec(&Note { end }));
        self.file.write(Format::HEADER_BYTES as u64, &note)?;
        self.end = end;
        Ok(())
    }
}
