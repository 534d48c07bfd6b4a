//! The lifetime of a simulated process, and the faults that are scheduled within it.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// One run of a process. After it has ended, its leftover tasks can no longer reach the disk, the
/// network or the bucket.
#[derive(Debug, Default)]
pub(super) struct Life {
    ended: AtomicBool,
    /// A fault, and the number of disk operations that succeed before it.
    trap: Mutex<Option<(u32, Trap)>>,
    /// No sync finishes before this time.
    stall_end: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Trap {
    Death,
    IoError,
}

impl Life {
    pub(super) fn has_ended(&self) -> bool {
        self.ended.load(SeqCst)
    }

    pub(super) fn end(&self) {
        self.ended.store(true, SeqCst);
    }

    pub(super) fn set_trap(&self, trap: Option<(u32, Trap)>) {
        *self.trap.lock() = trap;
    }

    /// Makes syncs hang for `time`.
    pub(super) fn stall(&self, time: Duration) {
        *self.stall_end.lock() = Some(Instant::now() + time);
    }

    /// Blocks the thread while syncs hang.
    pub(super) fn await_disk(&self) {
        let end = *self.stall_end.lock();
        end.into_iter().for_each(|end| thread::sleep(end - Instant::now()));
    }

    /// Counts one operation that changes the disk, and injects the fault if it is due.
    pub(super) fn step(&self) -> io::Result<()> {
        let mut trap = self.trap.lock();
        match trap.take() {
            Some((0, Trap::Death)) => self.end(),
            Some((0, Trap::IoError)) => return Err(io::Error::other("the disk fails once")),
            waiting => *trap = waiting.map(|(operations, trap)| (operations - 1, trap)),
        }
        if self.has_ended() { Err(io::Error::other("the process is dead")) } else { Ok(()) }
    }
}
