//! Runs Fabric-X's own programs, from the directory `FABRIC_X_BIN`, on loopback.

use std::{env, fs, path::PathBuf};

use selvage_client::grpc::{check_health, dial};
use selvage_config::{Endpoint, Tls};
use selvage_testkit::{Process, eventually, free_port};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::committer::cluster::server_of;

/// A running Fabric-X program.
pub(super) struct Program {
    pub(super) process: Process,
    pub(super) endpoint: Endpoint,
    _settings: NamedTempFile,
}

impl Program {
    /// Runs a command such as `loadgen start`. Free ports for its two listeners are added to
    /// `settings`.
    pub(super) fn run(command: &str, mut settings: Value) -> Self {
        let endpoint = Endpoint::loopback(free_port());
        settings["server"] = json!({"endpoint": endpoint});
        settings["monitoring"] = json!({"endpoint": Endpoint::loopback(free_port())});
        settings["logging"] = json!({"logSpec": "warning"});
        let file = NamedTempFile::with_suffix(".yaml").unwrap();
        fs::write(&file, settings.to_string()).unwrap();

        let mut words = command.split(' ');
        let mut command = Command::new(binary(words.next().unwrap()));
        let process = Process::spawn(command.args(words).arg("-c").arg(file.path()));
        Self { process, endpoint, _settings: file }
    }

    /// Starts one of the services of Fabric-X's committer, and waits until it is healthy.
    pub(super) async fn service(name: &str, settings: Value) -> Self {
        let program = Self::run(&format!("committer start {name}"), settings);
        let probe =
            async || check_health(dial(program.endpoint.clone(), &Tls::default())).await.ok();
        eventually(&format!("Fabric-X's {name}"), probe).await;
        program
    }
}

/// Starts Fabric-X's query service on the database at `url`.
pub(super) async fn query(url: &str) -> Program {
    Program::service("query", json!({"database": database(url), "max-batch-wait": "1ms"})).await
}

/// Returns Fabric-X's `database` settings for a URL of the test server.
pub(super) fn database(url: &str) -> Value {
    let name = url.rsplit('/').next();
    json!({"endpoints": [server_of(url)], "username": "selvage", "password": "none", "database": name})
}

pub(super) fn binary(name: &str) -> PathBuf {
    let directory = env::var_os("FABRIC_X_BIN")
        .expect("set FABRIC_X_BIN to the directory that holds Fabric-X's programs");
    let binary = PathBuf::from(directory).join(name);
    assert!(binary.is_file(), "FABRIC_X_BIN has no {}", binary.display());
    binary
}
