//! Reading as much as possible of a log that may be damaged or tampered with.

use std::sync::Arc;

use super::{
    frame::{self, HEADER_BYTES, Header},
    reader::{LogReader, Segments},
    segment::{self, Active},
};
use crate::{Directory, Error, Format, Result, disk::Access};

impl LogReader {
    /// Opens the log for reading, up to the first damage in its last segment. Also returns an error
    /// that describes the damage, if there is any.
    ///
    /// [`LogReader::open`] fails on damage to synced records and ignores damage to unsynced ones,
    /// as crash recovery requires. This function reports both. It ignores only an incomplete last
    /// record, which may be in the middle of being written.
    pub fn salvage(directory: &Directory, format: Format) -> Result<(Self, Option<Error>)> {
        let mut closed = segment::list(directory)?;
        let Some(first) = closed.pop() else { return Ok((Self::open(directory, format)?, None)) };
        let file = directory.open(&segment::name(first), Access::Read)?;
        let (bytes, version) = file.read_all(format)?;
        let damaged = |offset: u32| file.corrupt(offset.into(), "a record has changed");
        let frame::Scan { offsets, end, .. } = frame::scan(&bytes, first)
            .or_else(|damage| frame::scan(&bytes[..damage as usize], first))
            .map_err(damaged)?;

        let rest = &bytes[end as usize..];
        let is_cut_short = rest.len() <= HEADER_BYTES
            || Header::decode(rest, end)
                .is_some_and(|header| header.length as usize > rest.len() - HEADER_BYTES);
        let damage = (!is_cut_short).then(|| damaged(end));
        let active = Active { file: Arc::new(file), version, first, offsets, end };
        Ok((Self::new(directory, format, Segments { closed, active }), damage))
    }
}
