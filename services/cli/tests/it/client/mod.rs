//! Tests the client commands, including import, export, backup and restore, by running the binary.

mod atomic;
mod commands;
mod erasure;
mod files;
mod recall;
mod restore;
mod rules;
mod search;

use std::{fs, net::SocketAddr, path::PathBuf};

use selvage_client::rest::{Chain, Client};
use selvage_testkit::{Process, eventually, free_port, within};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

const KEY: &str = "0123456789abcdef0123456789abcdef";

/// A temporary working directory, and a `selvage dev` that keeps its address across restarts.
struct Sandbox {
    directory: TempDir,
    address: SocketAddr,
    server: Option<Process>,
}

impl Sandbox {
    async fn open(arguments: &str) -> Self {
        let mut sandbox = Self::configure();
        sandbox.start(arguments).await;
        sandbox
    }

    /// Starts a server with a rule that rejects an event whose `kg` is not positive. The chain records
    /// the rule in block 2.
    async fn with_rule(arguments: &str) -> Self {
        let mut sandbox = Self::configure();
        let rule = json!({"expression": "!has(event.details.kg) || event.details.kg > 0", "message": "too light"});
        sandbox.write_settings(&json!({"rules": [rule]}));
        sandbox.start(arguments).await;
        sandbox
    }

    /// Writes the server's key file, and its settings without any rule.
    fn configure() -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), ([127, 0, 0, 1], free_port()));
        let sandbox = Self { directory, address: address.into(), server: None };
        sandbox.write(
            "keys.json",
            json!({KEY: {"user_id": "erp", "permissions": ["all"]}}).to_string(),
        );
        sandbox.write_settings(&json!({}));
        sandbox
    }

    fn write_settings(&self, certification: &Value) {
        let config = json!({
            "api-keys-path": "keys.json",
            "batching": {"batch-timeout": "100ms"},
            "certification": certification,
        });
        self.write("dev.yaml", config.to_string());
    }

    async fn start(&mut self, arguments: &str) {
        let line = format!("dev --config dev.yaml --listen {} {arguments}", self.address);
        let server = self.server.insert(self.spawn(&line));
        eventually("the greeting", async || {
            let output = server.output();
            assert!(!output.starts_with("error"), "{output}");
            output.contains("Ctrl-C").then_some(())
        })
        .await;
    }

    async fn kill(&mut self) {
        self.server.take().unwrap().kill().await;
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn chain(&self) -> Chain {
        let client = Client::new(&format!("http://{}", self.address)).unwrap();
        client.api_key(KEY).unwrap().chain("default")
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(crate::service::program());
        command.args(line.split(' ').filter(|word| !word.is_empty())).kill_on_drop(true);
        command.env("SELVAGE_URL", format!("http://{}", self.address)).env("SELVAGE_API_KEY", KEY);
        command.env("XDG_STATE_HOME", self.path("state"));
        command.env_remove("SELVAGE_CHAIN").current_dir(self.directory.path());
        command
    }

    fn spawn(&self, line: &str) -> Process {
        Process::spawn(&mut self.command(line))
    }

    /// Runs a command, asserts that it exits with `code` and prints `words` on either stream, and
    /// returns its standard output.
    async fn run(&self, line: &str, code: i32, words: &str) -> String {
        let ran = within(line, self.command(line).output()).await.unwrap();
        let [output, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
        let said = output.contains(words) || errors.contains(words);
        assert!(
            ran.status.code() == Some(code) && said,
            "{line}: {}\n{output}{errors}",
            ran.status
        );
        output
    }

    /// Runs a command, and parses the JSON Lines that it prints.
    async fn values(&self, line: &str) -> Vec<Value> {
        self.run(line, 0, "")
            .await
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Exports the chain, and returns the field at `pointer` of every event except those that record
    /// the rules.
    async fn exported(&self, arguments: &str, pointer: &str) -> Value {
        let events = self.values(&format!("event export {arguments}")).await;
        let events = events.iter().filter(|event| event["event_type"] != "rules_changed");
        events.map(|event| event.pointer(pointer).cloned()).collect()
    }

    /// Writes a table of `count` distinct rows, and returns their numbers.
    fn numbered_rows(&self, name: &str, count: usize) -> Value {
        let rows: String = (0..count).map(|n| format!("P-{},moved,{n}\n", n % 50)).collect();
        self.write(name, format!("entity_id,event_type,n\n{rows}"));
        (0..count).collect()
    }
}
