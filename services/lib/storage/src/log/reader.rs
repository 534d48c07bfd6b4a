//! Reading a log, and the list of segments that its readers share with its writer.

use std::{io, ops::Range, sync::Arc};

use bytes::Bytes;
use parking_lot::RwLock;

use super::{
    frame::{self, HEADER_BYTES, Header},
    segment::{self, Active},
};
use crate::{Directory, Error, Format, Result, directory::OpenFile, disk::Access};

/// Reads a log, even while records are being appended. It is cheap to clone.
#[derive(Clone)]
pub struct LogReader(pub(super) Arc<Shared>);

/// One file of a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The numbers of its records.
    pub numbers: Range<u64>,
    /// Its size, which is 0 if the file is missing.
    pub bytes: u64,
}

/// The state that a log's writer and its readers share.
pub(super) struct Shared {
    pub(super) directory: Directory,
    pub(super) format: Format,
    pub(super) segments: RwLock<Segments>,
}

pub(super) struct Segments {
    /// The number of the first record in each closed segment, in ascending order.
    pub(super) closed: Vec<u64>,
    pub(super) active: Active,
}

impl Segments {
    /// Returns the numbers of the records in the closed segment that holds record `number`. If the
    /// log starts after `number`, the range runs from there to the log's start.
    pub(super) fn closed_range(&self, number: u64) -> Range<u64> {
        let after = self.closed.partition_point(|first| *first <= number);
        let first = self.closed[..after].last().copied().unwrap_or(number);
        first..self.closed.get(after).copied().unwrap_or(self.active.first)
    }
}

impl Shared {
    pub(super) fn active<T>(&self, look: impl FnOnce(&Active) -> T) -> T {
        look(&self.segments.read().active)
    }

    /// Returns the active segment's file, and the offset at which its last record ends.
    pub(super) fn tail(&self) -> (Arc<OpenFile>, u32) {
        self.active(|active| (Arc::clone(&active.file), active.end))
    }
}

impl LogReader {
    /// Opens the log in `directory` for reading, with the records that it has now. This takes no
    /// lock and writes nothing.
    pub fn open(directory: &Directory, format: Format) -> Result<Self> {
        let mut closed = segment::list(directory)?;
        let first = closed.pop().ok_or_else(|| Error::Io {
            action: "read",
            path: directory.path().into(),
            source: io::Error::new(io::ErrorKind::NotFound, format!("it holds no {}", format.name)),
        })?;
        let active = Active::open(directory, format, first, Access::Read)?;
        Ok(Self::new(directory, format, Segments { closed, active }))
    }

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

    pub(super) fn new(directory: &Directory, format: Format, segments: Segments) -> Self {
        let segments = RwLock::new(segments);
        Self(Arc::new(Shared { directory: directory.clone(), format, segments }))
    }

    /// Returns the numbers of the records that the log holds.
    pub fn numbers(&self) -> Range<u64> {
        let Segments { closed, active } = &*self.0.segments.read();
        closed.first().copied().unwrap_or(active.first)..active.next()
    }

    /// Lists the segments that hold records, oldest first.
    pub fn segments(&self) -> Result<Vec<Segment>> {
        let mut bounds = {
            let Segments { closed, active } = &*self.0.segments.read();
            [&closed[..], &[active.first, active.next()]].concat()
        };
        bounds.dedup();
        let measure = |&[first, end]: &[u64; 2]| {
            let bytes = match self.0.directory.open(&segment::name(first), Access::Read) {
                Err(error) if error.is_not_found() => 0,
                file => file?.size()?,
            };
            Ok(Segment { numbers: first..end, bytes })
        };
        bounds.array_windows().map(measure).collect()
    }

    /// Lists the oldest closed segments that can be deleted while at least `keep_bytes` remain.
    pub fn excess(&self, keep_bytes: u64) -> Result<Vec<Segment>> {
        let mut segments = self.segments()?;
        let mut kept = segments.pop().map_or(0, |newest| newest.bytes);
        while let Some(segment) = segments.pop_if(|_| kept < keep_bytes) {
            kept += segment.bytes;
        }
        Ok(segments)
    }

    /// Reads record `number` from the disk, if the log holds it.
    pub fn read(&self, number: u64) -> Result<Option<Bytes>> {
        let segments = self.0.segments.read();
        let Segments { closed, active } = &*segments;
        if let Some(index) = number.checked_sub(active.first) {
            let Some(&offset) = active.offsets.get(index as usize) else { return Ok(None) };
            let file = Arc::clone(&active.file);
            drop(segments);
            return segment::read(&file, offset, number).map(Some);
        }
        if closed.first().is_none_or(|oldest| number < *oldest) {
            return Ok(None);
        }
        let Range { start: first, end } = segments.closed_range(number);
        // The file is opened under the lock, so that the writer cannot discard the segment first.
        let file = match self.0.directory.open(&segment::name(first), Access::Read) {
            Err(error) if error.is_not_found() => return Err(self.gap(first..end)),
            file => file?,
        };
        drop(segments);
        let read = |end: u64| {
            let offset = segment::look_up(&file, self.0.format, end - number)?;
            segment::read(&file, offset, number).map(Some)
        };
        // `end` is too high if the next segment is missing. After a failure, find the true end from
        // the file itself.
        read(end).or_else(|error| match segment::end(&file, self.0.format, first) {
            Some(true_end) if true_end <= number => Err(self.gap(true_end..end)),
            Some(true_end) if true_end < end => read(true_end),
            _ => Err(error),
        })
    }

    /// Returns the error which says that the segments with the records `numbers` are missing.
    pub fn gap(&self, numbers: Range<u64>) -> Error {
        let path = self.0.directory.path().join(segment::name(numbers.start));
        Error::Gap { path, records: "records", numbers }
    }

    /// Reads record `number` as a protobuf message. A record that passes its checksum but does not
    /// decode counts as corruption.
    pub fn decode<M: prost::Message + Default>(&self, number: u64) -> Result<Option<M>> {
        let decode =
            |record| M::decode(record).map_err(|_| self.corrupt("a record does not decode"));
        self.read(number)?.map(decode).transpose()
    }

    /// Returns a corruption error for this log. Callers use it for records that are intact but have
    /// invalid content.
    pub fn corrupt(&self, what: &'static str) -> Error {
        Error::Corrupt { path: self.0.directory.path().into(), offset: 0, what }
    }
}
