//! Reading a log that may have been tampered with.

use std::sync::Arc;

use super::{
    LogReader, Segments,
    frame::{self, HEADER_BYTES, Header},
    segment::{self, Active},
};
use crate::{Directory, Error, Format, Result, disk::Access};

impl LogReader {
    /// The log as far as its last segment is whole, and the damage that follows, if any.
    ///
    /// [`LogReader::open`] fails on damage to synced records, and passes over damage to the others,
    /// as recovery must. This forgives only a last record that is cut short, as one that is being
    /// written is.
    pub fn salvage(directory: &Directory, format: Format) -> Result<(Self, Option<Error>)> {
        let mut closed = segment::list(directory)?;
        let Some(first) = closed.pop() else { return Ok((Self::open(directory, format)?, None)) };
        let file = directory.open(&segment::name(first), Access::Read)?;
        let bytes = file.read(0, file.size()?.min(u32::MAX.into()) as usize)?;
        let version = format.check(&file, &bytes)?;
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
