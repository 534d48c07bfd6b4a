//! Numbered records in segment files: one writer, any number of readers.
//!
//! Opening a log reads its last segment and no other, so it costs no time in history. Older
//! records are checked as they are read. Readers never wait for a sync.

mod frame;
mod newest;
mod rewrite;
mod salvage;
mod segment;
mod watermark;

use std::{
    io, mem,
    ops::Range,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use self::{frame::Header, segment::Active, watermark::Watermark};
use crate::{
    Directory, Error, Format, Result,
    directory::OpenFile,
    disk::{Access, Lock},
};

/// A log's one writer. Threads may share it: a sync holds up neither appends nor reads.
pub struct Log {
    reader: LogReader,
    segment_bytes: u32,
    /// Only a guarded log has one. It also keeps a note of its newest segment.
    watermark: Option<Mutex<Watermark>>,
    /// How much of the active segment is durable. Whoever writes to the segment holds this.
    synced: Mutex<u32>,
    /// Held through a sync. The kernel reports a lost write to one caller only, so no other may
    /// succeed before that one has halted the log.
    syncing: Mutex<()>,
    halted: AtomicBool,
    _lock: Lock,
}

/// Reads a log while it is written. Cheap to clone.
#[derive(Clone)]
pub struct LogReader(Arc<Shared>);

struct Shared {
    directory: Directory,
    format: Format,
    segments: RwLock<Segments>,
}

struct Segments {
    /// The first number of each closed segment.
    closed: Vec<u64>,
    active: Active,
}

impl Log {
    /// The longest record.
    pub const RECORD_BYTES_MAX: usize = 1 << 30;
    /// The size from which a segment takes no more records, unless another is chosen.
    pub const SEGMENT_BYTES: u32 = 32 << 20;

    /// Opens or creates the log in `directory`, as its one writer. Every record found is durable.
    pub fn open(directory: &Directory, format: Format) -> Result<Self> {
        Self::open_or_create(directory, format, format.version)
    }

    /// As [`Self::open`], but a new log has `version` of the format until [`Self::upgrade`].
    pub fn open_or_create(directory: &Directory, format: Format, version: u32) -> Result<Self> {
        let lock = directory.own()?;
        let mut closed = segment::list(directory)?;
        newest::check(directory, closed.last().copied())?;
        let active = match closed.pop() {
            Some(first) => Active::open(directory, format, first, Access::Write)?,
            None => Active::create(directory, Format { version, ..format }, 0)?,
        };
        // The last writer may have died between naming a segment and syncing the name.
        directory.sync()?;
        Ok(Self {
            segment_bytes: Self::SEGMENT_BYTES,
            watermark: None,
            synced: Mutex::new(active.end),
            syncing: Mutex::new(()),
            halted: AtomicBool::new(false),
            reader: LogReader::new(directory, format, Segments { closed, active }),
            _lock: lock,
        })
    }

    /// Closes segments at `bytes`, which is at most [`Self::RECORD_BYTES_MAX`].
    #[must_use]
    pub fn with_segment_bytes(self, bytes: u32) -> Self {
        Self { segment_bytes: bytes.min(Self::RECORD_BYTES_MAX as u32), ..self }
    }

    /// Guards records that nothing can make again. [`Self::open`] then fails if the newest segment is
    /// ever lost, and [`Self::has_lost_records`] tells if its end is. Each later writer of the log
    /// must call this too.
    pub fn guarded(self) -> Result<Self> {
        let watermark = Watermark::open(&self.reader.0.directory)?;
        let log = Self { watermark: Some(Mutex::new(watermark)), ..self };
        log.note_newest(log.reader.0.active(|active| active.first))?;
        Ok(log)
    }

    /// Whether it is guarded, and ends before records that were once synced.
    pub fn has_lost_records(&self) -> bool {
        self.watermark.as_ref().is_some_and(|it| it.lock().end > self.reader.numbers().end)
    }

    /// Whether it is guarded, and an older copy may have been written over its files.
    pub fn was_overwritten(&self) -> Result<bool> {
        let directory = &self.reader.0.directory;
        self.watermark.as_ref().map_or(Ok(false), |it| it.lock().was_overwritten(directory))
    }

    /// Durably forgets that it has lost records.
    pub fn forget_loss(&mut self) -> Result<()> {
        self.change(|shared| self.lower_watermark(shared.active(Active::next)))
    }

    /// Makes durable the note of which records are synced, which [`Self::sync`] only writes.
    pub fn sync_watermark(&self) -> Result<()> {
        let unsynced = self.watermark.as_ref().and_then(|watermark| {
            let Watermark { file, is_unsynced, .. } = &mut *watermark.lock();
            mem::take(is_unsynced).then(|| Arc::clone(file))
        });
        unsynced.map_or(Ok(()), |file| self.change(|_| file.sync()))
    }

    /// The file of the segment that takes appends.
    pub fn newest_segment(&self) -> PathBuf {
        self.reader.0.active(|active| active.file.path().into())
    }

    /// The version of the format that it writes.
    pub fn version(&self) -> u32 {
        self.reader.0.active(|active| active.version)
    }

    /// Durably raises that version. A release that reads only earlier ones then refuses the log.
    pub fn upgrade(&mut self, version: u32) -> Result<()> {
        self.change(|it| it.segments.write().active.upgrade(Format { version, ..it.format }))
    }

    /// Its reader.
    pub fn reader(&self) -> &LogReader {
        &self.reader
    }

    /// Adds a record and returns its number. Readers see it at once; it is durable after a sync.
    pub fn append(&self, record: &[u8]) -> Result<u64> {
        if record.len() > Self::RECORD_BYTES_MAX {
            return Err(Error::TooLarge(record.len()));
        }
        let synced = &mut *self.synced.lock();
        self.change(|shared| {
            if shared.active(|it| it.end >= self.segment_bytes && !it.offsets.is_empty()) {
                *synced = self.rotate(shared)?;
            }
            let ((file, offset), number) = (shared.tail(), shared.active(Active::next));
            let mut frame = Header::of(record, number, *synced).encode(offset);
            frame.extend_from_slice(record);
            file.write(offset.into(), &frame)?;
            let active = &mut shared.segments.write().active;
            active.offsets.push(offset);
            active.end += frame.len() as u32;
            Ok(number)
        })
    }

    /// Makes every record so far durable.
    pub fn sync(&self) -> Result<()> {
        let (file, end, next) =
            self.reader.0.active(|it| (Arc::clone(&it.file), it.end, it.next()));
        self.sync_file(&file)?;
        self.watermark.iter().for_each(|watermark| watermark.lock().raise(next));
        let synced = &mut *self.synced.lock();
        let (active, active_end) = self.reader.0.tail();
        if Arc::ptr_eq(&file, &active) && !self.halted.load(Ordering::SeqCst) {
            *synced = end.max(*synced);
            segment::mark(&file, active_end, *synced);
        }
        Ok(())
    }

    /// Durably removes the records from `number` on. Nobody may be reading them.
    pub fn truncate(&mut self, number: u64) -> Result<()> {
        if number >= self.reader.numbers().end {
            return self.sync();
        }
        self.change(|Shared { directory, format, segments }| {
            self.lower_watermark(number)?;
            let Segments { closed, active } = &mut *segments.write();
            let written = Format { version: active.version, ..*format };
            // Newest first, so that a crash leaves no gap.
            while let Some(first) = closed.pop_if(|_| number < active.first) {
                self.note_newest(first)?;
                directory.remove(&segment::name(active.first))?;
                *active = Active::open(directory, *format, first, Access::Write)?;
                active.upgrade(written)?;
            }
            let kept = number.saturating_sub(active.first) as usize;
            active.end = active.offsets.get(kept).copied().unwrap_or(active.end);
            active.offsets.truncate(kept);
            *self.synced.lock() = 0;
            active.file.truncate(active.end.into())
        })?;
        self.sync()
    }

    /// Frees the segments that hold only records before `number`. If that is past the end, the log
    /// goes on from there.
    pub fn discard_before(&mut self, number: u64) -> Result<()> {
        self.change(|shared| {
            if number > shared.active(Active::next) {
                *self.synced.lock() = self.begin_segment(number)?;
            }
            let stale: Vec<u64> = {
                let Segments { closed, active } = &mut *shared.segments.write();
                let ends = closed.iter().chain([&active.first]).skip(1);
                let count = ends.take_while(|end| **end <= number).count();
                closed.drain(..count).collect()
            };
            stale.into_iter().try_for_each(|first| shared.directory.remove(&segment::name(first)))
        })
    }

    /// Closes the active segment unless it is empty, so that [`Self::discard_before`] can free it.
    pub fn close_segment(&self) -> Result<()> {
        let synced = &mut *self.synced.lock();
        self.change(|shared| {
            if shared.active(|active| !active.offsets.is_empty()) {
                *synced = self.rotate(shared)?;
            }
            Ok(())
        })
    }

    /// Closes the active segment, and returns the end of the next.
    fn rotate(&self, shared: &Shared) -> Result<u32> {
        let ((file, end), table) = (shared.tail(), shared.active(Active::table));
        file.write(end.into(), &table)?;
        file.truncate(u64::from(end) + table.len() as u64)?;
        self.sync_file(&file)?;
        self.begin_segment(shared.active(Active::next))
    }

    fn begin_segment(&self, first: u64) -> Result<u32> {
        let Shared { directory, format, segments } = &*self.reader.0;
        let fresh =
            Active::create(directory, Format { version: self.version(), ..*format }, first)?;
        self.note_newest(first)?;
        let Segments { closed, active } = &mut *segments.write();
        closed.push(mem::replace(active, fresh).first);
        Ok(active.end)
    }

    fn note_newest(&self, first: u64) -> Result<()> {
        self.watermark.as_ref().map_or(Ok(()), |_| newest::note(&self.reader.0.directory, first))
    }

    fn lower_watermark(&self, end: u64) -> Result<()> {
        self.watermark.as_ref().map_or(Ok(()), |watermark| watermark.lock().lower(end))
    }

    fn sync_file(&self, file: &OpenFile) -> Result<()> {
        let _alone = self.syncing.lock();
        self.change(|_| file.sync())
    }

    /// Runs a change, unless one has failed before.
    fn change<T>(&self, change: impl FnOnce(&Shared) -> Result<T>) -> Result<T> {
        if self.halted.load(Ordering::SeqCst) {
            return Err(Error::Halted(self.reader.0.directory.path().into()));
        }
        change(&self.reader.0).inspect_err(|_| self.halted.store(true, Ordering::SeqCst))
    }
}

impl Shared {
    fn active<T>(&self, look: impl FnOnce(&Active) -> T) -> T {
        look(&self.segments.read().active)
    }

    /// The active segment's file, and where its last record ends.
    fn tail(&self) -> (Arc<OpenFile>, u32) {
        self.active(|active| (Arc::clone(&active.file), active.end))
    }
}

impl LogReader {
    /// The log in `directory` as it is now. Takes no lock and writes nothing.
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

    fn new(directory: &Directory, format: Format, segments: Segments) -> Self {
        let segments = RwLock::new(segments);
        Self(Arc::new(Shared { directory: directory.clone(), format, segments }))
    }

    /// The numbers of the records that it holds.
    pub fn numbers(&self) -> Range<u64> {
        let Segments { closed, active } = &*self.0.segments.read();
        closed.first().copied().unwrap_or(active.first)..active.next()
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
        let after = closed.partition_point(|first| *first <= number);
        let Some(&first) = closed[..after].last() else { return Ok(None) };
        let end = closed.get(after).copied().unwrap_or(active.first);
        // Opened under the lock, so that the segment cannot be discarded first.
        let file = match self.0.directory.open(&segment::name(first), Access::Read) {
            Err(error) if error.is_not_found() => return Err(self.gap(first..end)),
            file => file?,
        };
        drop(segments);
        let read = |end: u64| {
            let offset = segment::look_up(&file, self.0.format, end - number)?;
            segment::read(&file, offset, number).map(Some)
        };
        // The segment ends sooner than it seems to if the one after it is missing.
        read(end).or_else(|error| match segment::end(&file, self.0.format, first) {
            Some(true_end) if true_end <= number => Err(self.gap(true_end..end)),
            Some(true_end) if true_end < end => read(true_end),
            _ => Err(error),
        })
    }

    /// The error for missing segments, which held the records `numbers`.
    pub fn gap(&self, numbers: Range<u64>) -> Error {
        let path = self.0.directory.path().join(segment::name(numbers.start));
        Error::Gap { path, records: "records", numbers }
    }

    /// Reads record `number` as a protobuf message. A whole record that is none is corruption.
    pub fn decode<M: prost::Message + Default>(&self, number: u64) -> Result<Option<M>> {
        let decode =
            |record| M::decode(record).map_err(|_| self.corrupt("a record does not decode"));
        self.read(number)?.map(decode).transpose()
    }

    /// An error for damage that only the records' user can see.
    pub fn corrupt(&self, what: &'static str) -> Error {
        Error::Corrupt { path: self.0.directory.path().into(), offset: 0, what }
    }
}
