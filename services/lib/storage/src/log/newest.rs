//! The marker file that names a log's newest segment.
//!
//! Without the marker, a log that has lost its newest segment looks like one whose writer crashed
//! just before creating that segment. The marker moves forward after a segment is created and
//! before it takes a record, and moves back before a segment is removed. A crash therefore never
//! leaves it naming a missing segment.

use super::segment;
use crate::{Directory, Error, Format, Result};

const FORMAT: Format = Format { name: "newest segment", magic: *b"SLVGNEWS", version: 1 };
const FILE: &str = "newest";

/// Records that the newest segment starts with record `first`. Writes nothing if the marker already
/// says so.
pub(super) fn record(directory: &Directory, first: u64) -> Result<()> {
    match recorded(directory)? == Some(first) {
        true => Ok(()),
        false => directory.save(FILE, FORMAT, &first),
    }
}

/// Fails if the marker names a later segment than `found`, the newest one in the directory.
pub(super) fn check(directory: &Directory, found: Option<u64>) -> Result<()> {
    match recorded(directory)? {
        Some(recorded) if Some(recorded) > found => {
            Err(Error::Missing(directory.path().join(segment::name(recorded))))
        }
        _ => Ok(()),
    }
}

/// Reads the marker. A damaged marker counts as absent and is later rewritten; the watermark still
/// detects lost records.
fn recorded(directory: &Directory) -> Result<Option<u64>> {
    match directory.load(FILE, FORMAT) {
        Err(Error::Corrupt { .. }) => Ok(None),
        recorded => recorded,
    }
}
