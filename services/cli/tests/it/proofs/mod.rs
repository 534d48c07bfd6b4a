//! Tests receipts, audits and links between chains, by running the binary.

mod audit;
mod database;
mod links;
mod receipts;
mod restores;
mod rotations;
mod zk;

use std::path::{Path, PathBuf};

use selvage_client::rest::{Chain, Client, NewEvent, Status, Wait};
use selvage_testkit::{Process, eventually, free_port, within};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

const KEY: &str = "0123456789abcdef0123456789abcdef";

/// A server that keeps its address and its data from one run to the next.
struct Node {
    directory: TempDir,
    /// The subcommand that runs the server: `dev`, or `start ordering`.
    command: &'static [&'static str],
    config: Value,
    process: Option<Process>,
}

/// The exit code and output of a command.
#[derive(Debug)]
struct Ran {
    code: i32,
    output: String,
    errors: String,
}

impl Node {
    async fn dev() -> Self {
        let mut node = Self::new(&["dev"], "default");
        node.start().await;
        node
    }

    fn new(command: &'static [&'static str], chain: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let keys = json!({KEY: {"user_id": "erp", "permissions": ["all"]}});
        std::fs::write(directory.path().join("keys.json"), keys.to_string()).unwrap();
        let config = json!({
            "chain": chain,
            "data-path": "data",
            "api-keys-path": "keys.json",
            "rest": {"endpoint": format!("127.0.0.1:{}", free_port())},
            "server": {"endpoint": format!("127.0.0.1:{}", free_port())},
            "monitoring": {"endpoint": "127.0.0.1:0"},
            "batching": {"batch-timeout": "100ms"},
            "anchor": {"interval": "1h"},
        });
        Self { directory, command, config, process: None }
    }

    fn spawn(&mut self) {
        std::fs::write(self.path("config.yaml"), self.config.to_string()).unwrap();
        if self.command != ["dev"] && !self.path("data").exists() {
            crate::service::found(self.directory.path(), "config.yaml");
        }
        let mut command = selvage(self.directory.path());
        self.process = Some(Process::spawn(command.args(self.command).arg("--config=config.yaml")));
    }

    async fn start(&mut self) {
        self.spawn();
        self.ready().await;
    }

    async fn ready(&self) {
        let (client, process) = (self.client(), self.process.as_ref().unwrap());
        eventually("the server", async || {
            let output = process.output();
            assert!(!output.starts_with("error"), "{output}");
            let has_every_chain = self.command != ["dev"] || output.contains("ready at");
            client.ready().await.ok().filter(|()| has_every_chain)
        })
        .await;
    }

    async fn kill(&mut self) {
        self.process.take().unwrap().kill().await;
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn url(&self) -> String {
        format!("http://{}", self.config["rest"]["endpoint"].as_str().unwrap())
    }

    fn client(&self) -> Client {
        Client::new(&self.url()).unwrap().api_key(KEY).unwrap()
    }

    fn chain(&self) -> Chain {
        self.client().chain(self.config["chain"].as_str().unwrap())
    }

    /// Puts an event with this id in a block of its own.
    async fn order(&self, id: &str) {
        let event = NewEvent::new("P-1", "packed").id(id).details(&json!({"kg": 412.5})).unwrap();
        eventually("a block", async || {
            let outcome = self.chain().submit(&event, Some(Wait::Ordered)).await.ok()?;
            (outcome.status == Status::Ordered).then_some(())
        })
        .await;
    }

    /// Runs `selvage` in the node's directory. `URL` in `line` is replaced with the node's URL.
    async fn run(&self, line: &str) -> Ran {
        let mut command = selvage(self.directory.path());
        command.args(line.replace("URL", &self.url()).split(' ')).env("SELVAGE_API_KEY", KEY);
        let ran = within("a command", command.output()).await.unwrap();
        let [output, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { code: ran.status.code().unwrap(), output, errors }
    }
}

impl Ran {
    /// Asserts that the command exited with `code` and printed `words` on either stream, and
    /// returns its standard output.
    #[track_caller]
    fn expect(self, code: i32, words: &str) -> String {
        let said = self.output.contains(words) || self.errors.contains(words);
        assert!(self.code == code && said, "expected {code} and {words:?}: {self:#?}");
        self.output
    }
}

fn selvage(directory: &Path) -> Command {
    let mut command = Command::new(crate::service::program());
    command.current_dir(directory).kill_on_drop(true);
    command
}
