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

/// Stops the server and removes its files once the test process has gone, however it went.
const WATCHDOG: &str = r#"read -r _; "$0" stop -s -m immediate -D "$1/data"; rm -rf "$1""#;

/// A throwaway PostgreSQL server on a free loopback port.
pub struct Postgres {
    directory: PathBuf,
    port: u16,
    databases: AtomicU32,
    watchdog: Child,
}

impl Postgres {
    /// The server that all tests in this process share. Each takes a [`Postgres::database`].
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// A server of one's own, to crash or to restore.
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
        let server = Self { directory, port: crate::free_port(), databases: 0.into(), watchdog };
        server.run("initdb", &["-D", "data", "-U", "selvage", "-A", "trust", "--no-locale", "-N"]);
        let settings = server.directory.join("data/postgresql.conf");
        let mut settings = fs::File::options().append(true).open(settings).unwrap();
        writeln!(settings, "port = {}\nlisten_addresses = '127.0.0.1'", server.port).unwrap();
        writeln!(settings, "unix_socket_directories = ''\nmax_connections = 300").unwrap();
        server.resume();
        server
    }

    /// The URL of a new, empty database.
    pub async fn database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let admin = Self::connect(&self.url("postgres")).await;
        admin.batch_execute(&format!("CREATE DATABASE {name} TEMPLATE template0")).await.unwrap();
        self.url(&name)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port).into()
    }

    /// The URL of the database `name`, for a superuser.
    pub fn url(&self, name: &str) -> String {
        format!("postgres://selvage@127.0.0.1:{}/{name}", self.port)
    }

    /// A plain connection, to look at what a service did.
    pub async fn connect(url: &str) -> Client {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Stops the server without a checkpoint, as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "-m", "immediate", "-D", "data"]);
    }

    /// Starts the server again, and waits until it takes connections.
    pub fn resume(&self) {
        self.run("pg_ctl", &["start", "-w", "-l", "log", "-D", "data"]);
    }

    /// Sends SIGSTOP to every process of the server. Dropping the result lets them go on.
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
        // Once the first process has stopped, it starts no others and leaves their ids in use.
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

    /// Makes the database at `url` read-only for `duration`, as a switchover does. Its connections
    /// are ended at the start, and those that are made meanwhile stay read-only.
    pub async fn make_read_only(&self, url: &str, duration: Duration) {
        let (admin, name) = (Self::connect(&self.url("template1")).await, name_in(url));
        let set = |to| format!("ALTER DATABASE {name} SET default_transaction_read_only = {to}");
        admin.batch_execute(&set("on")).await.unwrap();
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1";
        admin.execute(end, &[&name]).await.unwrap();
        tokio::time::sleep(duration).await;
        admin.batch_execute(&set("off")).await.unwrap();
    }

    /// The directory that holds the server's `data` and `log`.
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

    /// As [`Postgres::run`], for a program that may fail.
    pub fn try_run(&self, name: &str, arguments: &[&str]) -> Output {
        as_owner(&program(name), &self.directory).args(arguments).output().unwrap()
    }
}

fn name_in(url: &str) -> &str {
    url.rsplit('/').next().unwrap()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the watchdog's input first.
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

/// Beside the real `initdb`: the `PATH`'s, which may be a link, or else Debian's.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(versions.map(|version| version.path().join("bin")))
        .find_map(|directory| directory.join("initdb").canonicalize().ok())
        .expect("the tests need PostgreSQL's initdb: run `make test`, or put it on the PATH")
        .with_file_name(name)
}
