//! Moves the wall clock of a child process, by preloading the library in `clock.c`.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use crate::library;

const LIBRARY: &str = "clock.so";
const SHIFT: &str = "clock.shift";

/// A wall clock that a test can move. The monotonic clocks and file times are not affected.
pub struct MovableClock(PathBuf);

impl MovableClock {
    /// Builds a clock that shows the true time, and keeps its files in `directory`.
    pub fn create(directory: &Path) -> Self {
        fs::create_dir_all(directory).unwrap();
        fs::write(directory.join(SHIFT), [0]).unwrap();
        library::compile(include_str!("clock.c"), &directory.join(LIBRARY));
        Self(directory.into())
    }

    /// Returns the clock that was created in `directory`, if there is one.
    pub fn open(directory: &Path) -> Option<Self> {
        directory.join(LIBRARY).exists().then(|| Self(directory.into()))
    }

    /// Makes the process of `command` use this clock.
    pub fn attach(&self, command: &mut Command) {
        command
            .env("LD_PRELOAD", self.0.join(LIBRARY))
            .env("SELVAGE_CLOCK_FILE", self.0.join(SHIFT));
    }

    /// Puts the clock `years` ahead of the true time, or behind it if that is negative.
    pub fn shift(&self, years: i8) {
        // Write in place: the process has mapped the file, and truncating it would cause SIGBUS.
        let file = File::options().write(true).open(self.0.join(SHIFT)).unwrap();
        file.write_all_at(&years.to_le_bytes(), 0).unwrap();
    }
}
