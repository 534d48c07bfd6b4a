//! Runs throwaway PostgreSQL servers, and injects faults into them.

use std::{
    env, fs,
    io::Write,
    net::SocketAddr,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio_postgres::{Client, NoTls};

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

/// A shell script that stops the server and removes its files when the test process ends, even if
/// that is killed.
const WATCHDOG: &str = r#"read -r _; "$0" stop -s -m immediate -D "$1/data"; rm -rf "$1""#;

/// A throwaway PostgreSQL server on a free loopback port.
pub struct Postgres {
    directory: PathBuf,
    port: u16,
    databases: AtomicU32,
    watchdog: Child,
}

impl Postgres {
    /// Returns the server that all tests in this process share. Each test creates its own
    /// [`Postgres::database`].
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// Starts a separate server, for a test that crashes or restores it.
    pub fn start() -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        if rustix::process::geteuid().is_root() {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let watchdog = as_owner(Path::new("sh"), &directory)
            .args(["-c", WATCHDOG])
            .args([&program("pg_ctl"), &directory])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server =
            Self { directory, port: crate::port::free_port(), databases: 0.into(), watchdog };
        server.run("initdb", &["-D", "data", "-U", "selvage", "-A", "trust", "--no-locale", "-N"]);
        let settings = server.directory.join("data/postgresql.conf");
        let mut settings = fs::File::options().append(true).open(settings).unwrap();
        writeln!(settings, "port = {}\nlisten_addresses = '127.0.0.1'", server.port).unwrap();
        writeln!(settings, "unix_socket_directories = ''\nmax_connections = 300").unwrap();
        server.resume();
        server
    }

    /// Creates an empty database, and returns its URL.
    pub async fn database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let admin = Self::connect(&self.url("postgres")).await;
        admin.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0")).await.unwrap();
        self.url(&name)
    }

    /// Returns the address on which the server listens.
    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port).into()
    }

    /// Returns a superuser's URL for the database `name`.
    pub fn url(&self, name: &str) -> String {
        format!("postgres://selvage@127.0.0.1:{}/{name}", self.port)
    }

    /// Opens a plain connection, with which a test can inspect what a service wrote.
    pub async fn connect(url: &str) -> Client {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Stops the server without a checkpoint, as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "-m", "immediate", "-D", "data"]);
    }

    /// Starts the server again, and waits until it accepts connections.
    pub fn resume(&self) {
        self.run("pg_ctl", &["start", "-w", "-l", "log", "-D", "data"]);
    }

    /// Sends SIGSTOP to every process of the server. Dropping the returned guard resumes them.
    pub fn freeze(&self) -> impl Drop + use<> {
        struct Frozen(Vec<Pid>);
        impl Drop for Frozen {
            fn drop(&mut self) {
                self.0.iter().for_each(|pid| _ = kill_process(*pid, Signal::CONT));
            }
        }
        let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
        let lock = fs::read_to_string(self.directory.join("data/postmaster.pid")).unwrap();
        let first = lock.lines().next().unwrap();
        // Stop the postmaster first. It then neither starts nor reaps children, so their process
        // ids stay valid.
        kill_process(pid(first).unwrap(), Signal::STOP).unwrap();
        let child = |entry: fs::DirEntry| {
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            status.contains(&format!("\nPPid:\t{first}\n")).then_some(())?;
            pid(entry.file_name().to_str()?)
        };
        let mut pids: Vec<_> = fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect();
        pids.iter().for_each(|pid| _ = kill_process(*pid, Signal::STOP));
        pids.extend(pid(first));
        Frozen(pids)
    }

    /// Drops the database at `url` with all its connections, and creates it again, empty.
    pub async fn recreate(&self, url: &str) {
        let (admin, name) = (Self::connect(&self.url("template1")).await, name_in(url));
        admin.batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await.unwrap();
        admin.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0")).await.unwrap();
    }

    /// Makes the database at `url` read-only for `duration`, as a switchover does. Existing
    /// connections are terminated, and connections that are opened meanwhile stay read-only
    /// afterwards.
    pub async fn make_read_only(&self, url: &str, duration: Duration) {
        let (admin, name) = (Self::connect(&self.url("template1")).await, name_in(url));
        let set = |to| format!("ALTER DATABASE {name} SET default_transaction_read_only = {to}");
        admin.batch_execute(&set("on")).await.unwrap();
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1";
        admin.execute(end, &[&name]).await.unwrap();
        tokio::time::sleep(duration).await;
        admin.batch_execute(&set("off")).await.unwrap();
    }

    /// Returns the directory that holds the server's `data` and `log`.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Runs one of PostgreSQL's programs in [`Postgres::directory`], as the server's owner.
    pub fn run(&self, name: &str, arguments: &[&str]) {
        let output = self.try_run(name, arguments);
        let log = fs::read_to_string(self.directory.join("log")).unwrap_or_default();
        assert!(
            output.status.success(),
            "{name}: {}{log}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    /// Like [`Postgres::run`], for a program that may fail.
    pub fn try_run(&self, name: &str, arguments: &[&str]) -> Output {
        as_owner(&program(name), &self.directory).args(arguments).output().unwrap()
    }
}

fn name_in(url: &str) -> &str {
    url.rsplit('/').next().unwrap()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // `wait` first closes the watchdog's input, which makes it clean up.
        let _ = self.watchdog.wait();
    }
}

fn as_owner(program: &Path, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).stdin(Stdio::null());
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Returns the path of a PostgreSQL program. It lies next to the real `initdb`, which is found on
/// the `PATH` (following links) or else in Debian's location.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(versions.map(|version| version.path().join("bin")))
        .find_map(|directory| directory.join("initdb").canonicalize().ok())
        .expect("the tests need PostgreSQL's initdb: run `make test`, or put it on the PATH")
        .with_file_name(name)
}
