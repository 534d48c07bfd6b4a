//! The note of which segment is a log's newest.
//!
//! Without it, a log that has lost that file looks like one whose writer died just before making it.
//! The note is raised after a segment is made and before it takes a record, and lowered before one
//! is removed. So no crash leaves it naming a segment that is missing.

use super::segment;
use crate::{Directory, Error, Format, Result};

const FORMAT: Format = Format { name: "newest segment", magic: *b"SLVGNEWS", version: 1 };
const FILE: &str = "newest";

/// Notes the segment that starts with record `first`. It writes nothing if that is noted already.
pub(super) fn note(directory: &Directory, first: u64) -> Result<()> {
    match noted(directory)? == Some(first) {
        true => Ok(()),
        false => directory.save(FILE, FORMAT, &first),
    }
}

/// Fails if a later segment is noted than the newest that was `found`.
pub(super) fn check(directory: &Directory, found: Option<u64>) -> Result<()> {
    match noted(directory)? {
        Some(noted) if Some(noted) > found => {
            Err(Error::Missing(directory.path().join(segment::name(noted))))
        }
        _ => Ok(()),
    }
}

/// A damaged note counts as none, and is written again. The watermark still shows lost records.
fn noted(directory: &Directory) -> Result<Option<u64>> {
    match directory.load(FILE, FORMAT) {
        Err(Error::Corrupt { .. }) => Ok(None),
        noted => noted,
    }
}
