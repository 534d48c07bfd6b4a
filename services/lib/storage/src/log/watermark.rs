//! The watermark: a file that records how many of a log's records have been synced.
//!
//! Without the watermark, a last segment that has been truncated looks like one whose last write
//! was torn. The watermark is raised after a sync, and is lowered durably before records are
//! removed, so a crash never leaves it ahead of the records. Raising it does not wait for the disk.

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

/// The content of the file. The number has a fixed width, so that it can be overwritten in place.
#[derive(prost::Message)]
struct Content {
    #[prost(fixed64, required, tag = 1)]
    end: u64,
}

impl Watermark {
    /// Opens the watermark. If the file is missing or damaged, it is recreated with the value 0.
    pub(super) fn open(directory: &Directory) -> Result<Self> {
        let end = match directory.load(FILE, FORMAT) {
            Ok(Some(Content { end })) => end,
            Ok(None) | Err(Error::Corrupt { .. }) => {
                directory.save(FILE, FORMAT, &Content { end: 0 }).map(|()| 0)?
            }
            Err(error) => return Err(error),
        };
        Ok(Self { file: directory.open(FILE, Access::Write)?.into(), end, is_unsynced: false })
    }

    /// Returns whether the file may have been replaced by a copy since it was last raised. An
    /// ordinary write sets a file's `mtime` and `ctime` to the same value, whereas a program that
    /// restores a copy sets `mtime` back.
    pub(super) fn was_overwritten(&self, directory: &Directory) -> Result<bool> {
        let inode = directory.inode(FILE)?;
        Ok(self.end > 0 && inode.is_some_and(|it| it.changed_nanos != it.modified_nanos))
    }

    pub(super) fn raise(&mut self, end: u64) {
        // A failure is ignored: the records are durable without the watermark, and the next sync
        // tries again.
        if end > self.end && self.write(end).is_ok() {
            self.is_unsynced = true;
        }
    }

    pub(super) fn lower(&mut self, end: u64) -> Result<()> {
        self.write(end.min(self.end))?;
        self.file.sync()
    }

    fn write(&mut self, end: u64) -> Result<()> {
        let content = checksummed(prost::Message::encode_to_vec(&Content { end }));
        self.file.write(Format::HEADER_BYTES as u64, &content)?;
        self.end = end;
        Ok(())
    }
}
