//! Runs child processes for tests, and sends signals to them.

use std::{
    fs,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

/// A child process that is killed when its test ends. If the test fails, the process's output is
/// printed.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// Starts `command`, and captures its standard output and error.
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let command = command.stdin(Stdio::null()).stdout(file()).stderr(file()).kill_on_drop(true);
        Self { child: command.spawn().unwrap(), output }
    }

    /// Returns everything that the process has written so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Returns the process id. Panics if the process has ended.
    pub fn id(&self) -> u32 {
        self.child.id().expect("the process has ended")
    }

    /// Returns whether the process has ended.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Returns the process's resident memory, in bytes.
    pub fn memory(&self) -> usize {
        self.bytes_in_status("VmRSS:")
    }

    /// Returns the process's peak resident memory, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.bytes_in_status("VmHWM:")
    }

    fn bytes_in_status(&self, label: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
        kib.unwrap().trim().parse::<usize>().unwrap() << 10
    }

    /// Returns how many files and sockets the process has open.
    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// Sends SIGTERM, and waits for the process to end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait().await
    }

    /// Waits for the process to end.
    pub async fn wait(&mut self) -> ExitStatus {
        crate::wait::within("a process to end", self.child.wait()).await.unwrap()
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id() as i32).unwrap(), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- output of a child process ---\n{}", self.output());
        }
    }
}
