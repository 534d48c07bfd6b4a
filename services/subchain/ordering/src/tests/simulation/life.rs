//! The lifetime of a simulated process, and the faults that are scheduled within it.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use parking_lot::Mutex;

/// One run of a process. After it has ended, its leftover tasks can no longer reach the disk or the
/// network.
#[derive(Debug, Default)]
pub(super) struct Life {
    ended: AtomicBool,
    /// A fault, and the number of disk operations that succeed before it.
    trap: Mutex<Option<(u32, Trap)>>,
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
