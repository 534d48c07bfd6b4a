//! An append-only log of numbered records, stored in segment files. This file holds its writer.
//!
//! A log has one writer and any number of readers. Opening it reads only its last segment, so the
//! time taken does not grow with the log. Older records are checked when they are read. Readers
//! never wait for a sync.

mod frame;
mod newest;
pub(crate) mod reader;
mod rewrite;
mod segment;
mod watermark;

use std::{
    mem,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;

use self::{
    frame::Header,
    reader::{LogReader, Segments, Shared},
    segment::Active,
    watermark::Watermark,
};
use crate::{
    Directory, Error, Format, Result,
    directory::OpenFile,
    disk::{Access, Lock},
};

/// The only writer of a log. Threads may share it, and a sync blocks neither appends nor reads.
pub struct Log {
    reader: LogReader,
    segment_bytes: u32,
    /// The watermark, if [`Self::with_loss_detection`] was called. Such a log also records which
    /// segment is its newest.
    watermark: Option<Mutex<Watermark>>,
    /// How many bytes of the active segment are durable. Every write to the segment holds this
    /// lock.
    synced: Mutex<u32>,
    /// Held during a sync. The kernel reports a lost write to one caller only, so no other sync may
    /// succeed before that caller has halted the log.
    syncing: Mutex<()>,
    /// Set once a write has failed. See [`Error::Halted`].
    halted: AtomicBool,
    _lock: Lock,
}

impl Log {
    /// The maximum size of a record.
    pub const RECORD_BYTES_MAX: usize = crate::format::RECORD_BYTES_MAX;
    /// The default size at which a segment is closed and the next one is started.
    pub const SEGMENT_BYTES: u32 = 32 << 20;

    /// Opens or creates the log in `directory` and locks it for writing. Every record that it finds
    /// is durable when this returns.
    pub fn open(directory: &Directory, format: Format) -> Result<Self> {
        Self::open_or_create(directory, format, format.version)
    }

    /// Opens a log as [`Self::open`] does. If the log is new, it is written in the given `version`
    /// of the format until [`Self::upgrade`] is called.
    pub fn open_or_create(directory: &Directory, format: Format, version: u32) -> Result<Self> {
        Self::open_with(directory, format, version, 0)
    }

    /// Opens a log as [`Self::open`] does. If the log is new, its first record gets the number `first`.
    pub fn open_at(directory: &Directory, format: Format, first: u64) -> Result<Self> {
        Self::open_with(directory, format, format.version, first)
    }

    fn open_with(directory: &Directory, format: Format, version: u32, first: u64) -> Result<Self> {
        let lock = directory.own()?;
        let mut closed = segment::list(directory)?;
        newest::check(directory, closed.last().copied())?;
        let active = match closed.pop() {
            Some(first) => Active::open(directory, format, first, Access::Write)?,
            None => Active::create(directory, Format { version, ..format }, first)?,
        };
        // The previous writer may have crashed after it renamed a segment and before it synced the
        // directory.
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

    /// Sets the size at which a segment is closed. It is capped at [`Self::RECORD_BYTES_MAX`].
    #[must_use]
    pub fn with_segment_bytes(self, bytes: u32) -> Self {
        Self { segment_bytes: bytes.min(Self::RECORD_BYTES_MAX as u32), ..self }
    }

    /// Turns on loss detection, for records that cannot be recreated. From then on, [`Self::open`]
    /// fails if the newest segment is missing, and [`Self::has_lost_records`] reports a segment
    /// that has lost its end. Every later writer of the log must call this too.
    pub fn with_loss_detection(self) -> Result<Self> {
        let watermark = Watermark::open(&self.reader.0.directory)?;
        let log = Self { watermark: Some(Mutex::new(watermark)), ..self };
        log.record_newest(log.reader.0.active(|active| active.first))?;
        Ok(log)
    }

    /// Returns whether the log ends before records that had been synced. Only a log with
    /// [loss detection](Self::with_loss_detection) can detect this.
    pub fn has_lost_records(&self) -> bool {
        self.watermark.as_ref().is_some_and(|it| it.lock().end > self.reader.numbers().end)
    }

    /// Returns whether an older copy may have been written over the log's files. Only a log with
    /// [loss detection](Self::with_loss_detection) can detect this.
    pub fn was_overwritten(&self) -> Result<bool> {
        let directory = &self.reader.0.directory;
        self.watermark.as_ref().map_or(Ok(false), |it| it.lock().was_overwritten(directory))
    }

    /// Durably accepts the loss of records, so that [`Self::has_lost_records`] no longer reports
    /// it.
    pub fn accept_loss(&mut self) -> Result<()> {
        self.change(|shared| self.lower_watermark(shared.active(Active::next)))
    }

    /// Syncs the watermark, which records how many records are durable. [`Self::sync`] writes the
    /// watermark but does not sync it.
    pub fn sync_watermark(&self) -> Result<()> {
        let unsynced = self.watermark.as_ref().and_then(|watermark| {
            let Watermark { file, is_unsynced, .. } = &mut *watermark.lock();
            mem::take(is_unsynced).then(|| Arc::clone(file))
        });
        unsynced.map_or(Ok(()), |file| self.change(|_| file.sync()))
    }

    /// Returns the path of the active segment, to which records are appended.
    pub fn newest_segment(&self) -> PathBuf {
        self.reader.0.active(|active| active.file.path().into())
    }

    /// Returns the format version in which the log is being written.
    pub fn version(&self) -> u32 {
        self.reader.0.active(|active| active.version)
    }

    /// Durably raises the log's format version. A release that reads only earlier versions then
    /// refuses the log.
    pub fn upgrade(&mut self, version: u32) -> Result<()> {
        self.change(|it| it.segments.write().active.upgrade(Format { version, ..it.format }))
    }

    /// Returns a reader that sees each record as soon as it is appended.
    pub fn reader(&self) -> &LogReader {
        &self.reader
    }

    /// Appends a record and returns its number. Readers see the record at once, and it is durable
    /// after [`Self::sync`].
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

    /// Durably removes the records from `number` on. The caller must ensure that no reader is
    /// reading them.
    pub fn truncate(&mut self, number: u64) -> Result<()> {
        if number >= self.reader.numbers().end {
            return self.sync();
        }
        self.change(|Shared { directory, format, segments }| {
            self.lower_watermark(number)?;
            let Segments { closed, active } = &mut *segments.write();
            let written = Format { version: active.version, ..*format };
            // Remove the newest segment first, so that a crash leaves no gap.
            while let Some(first) = closed.pop_if(|_| number < active.first) {
                self.record_newest(first)?;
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

    /// Deletes the segments that hold only records before `number`. If `number` is past the end of
    /// the log, the next record gets that number.
    pub fn discard_before(&mut self, number: u64) -> Result<()> {
        if number > self.reader.numbers().end {
            *self.synced.lock() = self.change(|_| self.begin_segment(number))?;
        }
        self.prune(number)
    }

    /// Deletes the closed segments that hold only records before `number`. Appends and reads can
    /// continue meanwhile.
    pub fn prune(&self, number: u64) -> Result<()> {
        self.change(|shared| {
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

    /// Closes the active segment and starts the next. Returns the size of the new segment.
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
        self.record_newest(first)?;
        let Segments { closed, active } = &mut *segments.write();
        closed.push(mem::replace(active, fresh).first);
        Ok(active.end)
    }

    fn record_newest(&self, first: u64) -> Result<()> {
        self.watermark.as_ref().map_or(Ok(()), |_| newest::record(&self.reader.0.directory, first))
    }

    fn lower_watermark(&self, end: u64) -> Result<()> {
        self.watermark.as_ref().map_or(Ok(()), |watermark| watermark.lock().lower(end))
    }

    fn sync_file(&self, file: &OpenFile) -> Result<()> {
        let _alone = self.syncing.lock();
        self.change(|_| file.sync())
    }

    /// Runs `change` unless the log is halted, and halts the log if `change` fails.
    fn change<T>(&self, change: impl FnOnce(&Shared) -> Result<T>) -> Result<T> {
        if self.halted.load(Ordering::SeqCst) {
            return Err(Error::Halted(self.reader.0.directory.path().into()));
        }
        change(&self.reader.0).inspect_err(|_| self.halted.store(true, Ordering::SeqCst))
    }
}
