//! Runs a test in a child process in which a seed fixes the threads' order, the clocks and all random
//! bytes, by preloading the library in `sandbox.c`.

use std::{env, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::library;

const SEED: &str = "SELVAGE_SANDBOX_SEED";

/// The compiled library, with which any number of tests can be run.
pub struct Sandbox {
    library: PathBuf,
    _directory: TempDir,
}

impl Sandbox {
    /// Compiles the library.
    pub fn build() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let library = directory.path().join("sandbox.so");
        library::compile(include_str!("sandbox.c"), &library);
        Self { library, _directory: directory }
    }

    /// Returns the seed, if this process is in a sandbox.
    pub fn seed() -> Option<u64> {
        env::var(SEED).ok().map(|seed| seed.parse().unwrap())
    }

    /// Returns the command that runs the test `name` of this program under `seed`.
    pub fn test(&self, name: &str, seed: u64) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([name, "--exact", "--nocapture", "--quiet"]).env_clear();
        command.env("LD_PRELOAD", &self.library).env(SEED, seed.to_string());
        // These hide the CPU's own random numbers from AWS-LC, on x86-64 and on ARM.
        command.env("OPENSSL_ia32cap", "~0x4000000000000000").env("OPENSSL_armcap", "~0x20000");
        command
    }
}
