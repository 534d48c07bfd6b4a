//! Times small syncs beside a benchmark, to tell the disk's stalls from those of the pipeline.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::mpsc::{self, RecvTimeoutError, SyncSender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// The pause between two syncs. It keeps the probe's own load small, and the probe sees every stall
/// that lasts longer.
const PAUSE: Duration = Duration::from_millis(10);

/// A thread that keeps rewriting and syncing 4 KiB of a temporary file, until this is dropped.
pub(super) struct SyncProbe {
    running: SyncSender<()>,
    worst: JoinHandle<io::Result<Duration>>,
}

impl SyncProbe {
    /// Starts the probe. Performs blocking I/O.
    pub(super) fn start() -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        // The first sync also allocates the file's block, so it is not counted.
        time_sync(&file)?;
        let (running, stopped) = mpsc::sync_channel(0);
        let worst = thread::Builder::new().name("sync-probe".into()).spawn(move || {
            let mut worst = time_sync(&file)?;
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                worst = worst.max(time_sync(&file)?);
            }
            Ok(worst)
        })?;
        Ok(Self { running, worst })
    }

    /// Waits for the sync in progress, and returns the time of the slowest one.
    pub(super) fn finish(self) -> io::Result<Duration> {
        drop(self.running);
        self.worst.join().expect("the probe does not panic")
    }
}

fn time_sync(file: &File) -> io::Result<Duration> {
    let began = Instant::now();
    file.write_all_at(&[1; 4096], 0)?;
    file.sync_data()?;
    Ok(began.elapsed())
}
