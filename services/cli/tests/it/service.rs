//! Runs one `selvage start` process, on a port that it keeps across restarts.

use std::{
    env,
    ffi::OsString,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use selvage_testkit::{MovableClock, Process, free_port};
use serde_json::{Value, json};
use tokio::process::Command;

/// An HTTP client that keeps no idle connections, so that tests on different runtimes can share it.
pub(crate) static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
});

/// Returns the program under test. `SELVAGE_BIN` selects another build, such as an optimised one.
pub(crate) fn program() -> OsString {
    env::var_os("SELVAGE_BIN").unwrap_or(env!("CARGO_BIN_EXE_selvage").into())
}

pub(crate) fn free_address() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

pub(crate) struct Service {
    pub(crate) kind: &'static str,
    /// The address of the service's gRPC listener.
    pub(crate) address: SocketAddr,
    /// The service's working directory, which holds its settings and data.
    pub(crate) directory: PathBuf,
    pub(crate) process: Process,
}

impl Service {
    /// Returns the working directory that a service gets under `root`.
    pub(crate) fn directory(root: &Path, kind: &str, address: SocketAddr) -> PathBuf {
        root.join(format!("{kind}-{}", address.port()))
    }

    /// Starts a service in a new directory under `root`.
    pub(crate) fn start(
        root: &Path,
        kind: &'static str,
        address: SocketAddr,
        mut settings: Value,
    ) -> Self {
        let directory = Self::directory(root, kind, address);
        settings["server"]["endpoint"] = json!(address);
        if settings["monitoring"]["endpoint"].is_null() {
            settings["monitoring"]["endpoint"] = json!("127.0.0.1:0");
        }
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("settings.yaml"), settings.to_string()).unwrap();
        if kind == "ordering" && is_first_replica(root) {
            found(&directory, "settings.yaml");
        }
        Self { kind, address, process: spawn(kind, &directory), directory }
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub(crate) async fn kill(&mut self) {
        self.assert_healthy();
        self.process.kill().await;
    }

    /// Starts the service again after it has ended.
    pub(crate) fn restart(&mut self) {
        self.process = spawn(self.kind, &self.directory);
    }

    /// Fails the test if the service has exited by itself, or has logged a panic.
    pub(crate) fn assert_healthy(&mut self) {
        assert!(!self.process.has_ended(), "a {} has ended by itself", self.kind);
        assert!(!self.process.output().contains("panicked at"), "a {} has panicked", self.kind);
    }
}

/// Founds the chain that the file `settings` describes, with `directory` as the working directory.
pub(crate) fn found(directory: &Path, settings: &str) {
    let mut init = std::process::Command::new(program());
    let ran = init.args(["chain", "init", "--config", settings]).current_dir(directory).output();
    assert!(ran.as_ref().unwrap().status.success(), "{ran:?}");
}

fn is_first_replica(root: &Path) -> bool {
    let names = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("ordering-")).count() == 1
}

/// Starts the service, with the movable clock in its directory if there is one.
fn spawn(kind: &str, directory: &Path) -> Process {
    let arguments = ["start", kind, "--config", "settings.yaml"];
    let mut command = Command::new(program());
    MovableClock::open(directory).inspect(|clock| clock.attach(&mut command));
    Process::spawn(command.args(arguments).current_dir(directory))
}
