//! Three ordering replicas and a Committer with history, each service in a process of its own, with
//! PostgreSQL, an S3 server and two witnesses.

use std::{env, fs};

use selvage_client::rest::{Chain, Client};
use selvage_testkit::{Postgres, Process, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    s3::{self, S3},
    witness::Witness,
};

/// How much of its blocks a replica or the sidecar keeps. Both then prune throughout the run.
const KEEP_BYTES: &str = "16MiB";

pub(crate) struct Service {
    /// The name of the service's settings, such as `ordering-2`.
    pub(crate) name: String,
    pub(crate) process: Process,
    /// Whether faults may kill it. The others run from start to end, so that a leak would show.
    pub(crate) is_mortal: bool,
    command: Command,
}

impl Service {
    pub(crate) fn restart(&mut self) {
        self.process = Process::spawn(&mut self.command);
    }

    /// Fails the test if the service has exited by itself, or has logged a panic.
    pub(crate) fn assert_healthy(&mut self) {
        assert!(!self.process.has_ended(), "{} has ended by itself", self.name);
        assert!(!self.process.output().contains("panicked at"), "{} has panicked", self.name);
    }
}

pub(crate) struct System {
    pub(crate) services: Vec<Service>,
    pub(crate) postgres: Postgres,
    pub(crate) s3: S3,
    pub(crate) witnesses: Vec<Witness>,
    /// The address of each replica's REST API.
    rest: [String; 3],
    root: TempDir,
}

impl System {
    pub(crate) async fn start() -> Self {
        let mut system = Self {
            services: Vec::new(),
            postgres: Postgres::start(),
            s3: S3::start().await,
            witnesses: Vec::new(),
            rest: [(); 3].map(|()| address()),
            root: tempfile::tempdir().unwrap(),
        };
        let [sidecar, coordinator, query, history] = [(); 4].map(|()| address());
        let [peers, verifiers, vcs] =
            [3, 2, 2].map(|count| Vec::from_iter((0..count).map(|_| address())));
        let mut ordering = json!({
            "identity-path": "identity",
            "cluster": {"peers": peers},
            "committer": {"endpoint": sidecar},
            "query": {"endpoint": query},
            "history": {"endpoint": history},
            "archive": {"url": s3::URL, "keep-bytes": KEEP_BYTES, "segment-bytes": "4MiB"},
        });

        // A witness must be given the log's key, which only a running chain can tell.
        system.start_replicas(&peers, &ordering).await;
        let log_key = system.run("proof log-key").await;
        for kind in ["litewitness", "omniwitness"] {
            system.witnesses.push(Witness::start(kind, log_key.trim()).await);
        }
        for mut replica in system.services.drain(..) {
            assert!(replica.process.terminate().await.success());
        }
        let witnesses = system.witnesses.iter().map(|it| json!({"url": it.url, "key": it.key}));
        ordering["witnesses"] = witnesses.collect();
        system.start_replicas(&peers, &ordering).await;

        let database = json!({"url": system.postgres.url("postgres")});
        for (ordinal, (verifier, vc)) in verifiers.iter().zip(&vcs).enumerate() {
            system.add(&format!("verifier-{ordinal}"), verifier, json!({}), ordinal == 1);
            system.add(&format!("vc-{ordinal}"), vc, json!({"database": database}), ordinal == 1);
        }
        let pools = json!({
            "verifier": {"endpoints": verifiers},
            "validator-committer": {"endpoints": vcs},
        });
        system.add("coordinator", &coordinator, pools, false);
        let settings = json!({
            "committer": {"endpoint": coordinator},
            "ledger": {"path": "ledger", "keep-bytes": KEEP_BYTES},
            "outcome-key-path": "identity/outcome.key",
            "orderer": {
                "endpoints": peers,
                "latest-known-config-block-path": "identity/genesis.block",
            },
        });
        system.add("sidecar", &sidecar, settings, false);
        let settings = json!({"database": database, "subchain": {"endpoint": query}});
        system.add("query", &address(), settings, false);
        let settings = json!({"database": database, "sidecar": {"endpoint": sidecar}});
        system.add("history", &history, settings, false);
        system
    }

    /// Starts the replicas, and founds their chain if it is new.
    async fn start_replicas(&mut self, peers: &[String], shared: &Value) {
        for (ordinal, peer) in peers.iter().enumerate() {
            let (name, mut settings) = (format!("ordering-{ordinal}"), shared.clone());
            settings["rest"] = json!({"endpoint": self.rest[ordinal]});
            settings["data-path"] = json!(name);
            if !self.root.path().join("identity").exists() {
                self.configure(&name, peer, settings.clone());
                self.run(&format!("chain init --config {name}.yaml")).await;
            }
            self.add(&name, peer, settings, ordinal == 0);
        }
        for client in self.clients() {
            eventually("a replica to be ready", async || client.ready().await.ok()).await;
        }
    }

    fn configure(&self, name: &str, endpoint: &str, mut settings: Value) {
        settings["server"]["endpoint"] = json!(endpoint);
        settings["monitoring"]["endpoint"] = json!(address());
        fs::write(self.root.path().join(format!("{name}.yaml")), settings.to_string()).unwrap();
    }

    fn add(&mut self, name: &str, endpoint: &str, settings: Value, is_mortal: bool) {
        self.configure(name, endpoint, settings);
        let kind = name.split('-').next().unwrap();
        let mut command = self.command(&format!("start {kind} --config {name}.yaml"));
        let process = Process::spawn(&mut command);
        self.services.push(Service { name: name.into(), process, is_mortal, command });
    }

    fn clients(&self) -> impl Iterator<Item = Client> {
        self.rest.iter().map(|address| Client::new(&format!("http://{address}")).unwrap())
    }

    /// Returns a client of the chain at each replica.
    pub(crate) fn chains(&self) -> Vec<Chain> {
        self.clients().map(|client| client.chain("default")).collect()
    }

    /// Returns the command `selvage LINE`. `SELVAGE_BIN` selects the program.
    pub(crate) fn command(&self, line: &str) -> Command {
        let program = env::var_os("SELVAGE_BIN").unwrap_or(env!("CARGO_BIN_EXE_selvage").into());
        let mut command = Command::new(program);
        command.args(line.split(' ')).env("SELVAGE_URL", format!("http://{}", self.rest[1]));
        self.s3.attach(&mut command).current_dir(&self.root).kill_on_drop(true);
        command
    }

    /// Runs that command, which must succeed, and returns its standard output.
    pub(crate) async fn run(&self, line: &str) -> String {
        let ran = self.command(line).output().await.unwrap();
        let [output, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(ran.status.success(), "{line}: {output}{errors}");
        output
    }

    pub(crate) fn assert_healthy(&mut self) {
        self.services.iter_mut().for_each(Service::assert_healthy);
    }
}

fn address() -> String {
    format!("127.0.0.1:{}", free_port())
}
