//! A chain of real replicas that a test can stop, copy and put back. The `witnesses` test uses this
//! file too.

use std::{fs, path::PathBuf};

use selvage_client::rest::{Chain, LogStatus, NewEvent, Status, Wait};
use selvage_testkit::{Process, copy_directory, eventually, within};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::replicas::Replica;

const PROGRAM: &str = env!("CARGO_BIN_EXE_selvage");

pub(crate) struct Rig {
    pub(crate) replicas: Vec<Replica>,
    pub(crate) processes: Vec<Process>,
    /// The working directory of commands. The replicas' files are in `chain`.
    root: TempDir,
}

impl Rig {
    /// Founds and starts a chain that puts each event in a block of its own, and saves its block 0
    /// as `genesis.block`.
    pub(crate) async fn start(count: usize) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("chain")).unwrap();
        let replicas = Replica::configure(&root.path().join("chain"), count);
        let mut rig = Self { replicas, processes: Vec::new(), root };
        rig.set("batching", json!({"block-size": 1, "batch-timeout": "100ms"}));
        rig.set("witness-interval", json!("100ms"));
        if count == 1 {
            rig.set("cluster", json!({"election-timeout": "900ms"}));
        }
        rig.run("chain init --config chain/0/settings.yaml", 0, "").await;
        rig.restart().await;
        rig.run("proof genesis --output genesis.block", 0, "").await;
        rig
    }

    /// Changes a setting of every replica, from its next start on.
    pub(crate) fn set(&mut self, key: &str, value: Value) {
        for replica in &mut self.replicas {
            replica.settings[key] = value.clone();
            fs::write(replica.directory.join("settings.yaml"), replica.settings.to_string())
                .unwrap();
        }
    }

    /// Kills every replica that is running.
    pub(crate) async fn stop(&mut self) {
        for mut process in self.processes.drain(..) {
            assert!(!process.output().contains("panicked at"), "{}", process.output());
            if !process.has_ended() {
                process.kill().await;
            }
        }
    }

    pub(crate) fn spawn(&self, index: usize) -> Process {
        self.replicas[index].start_with(PROGRAM)
    }

    /// Starts all replicas anew, and waits until they are ready.
    pub(crate) async fn restart(&mut self) {
        self.stop().await;
        self.processes = (0..self.replicas.len()).map(|index| self.spawn(index)).collect();
        for replica in &self.replicas {
            replica.ready().await;
        }
    }

    /// Copies all the chain's files while it is stopped.
    pub(crate) async fn keep_copy(&mut self) {
        self.stop().await;
        copy_directory(&self.path("chain"), &self.path("copy"));
        self.restart().await;
    }

    /// Replaces the chain with that copy, as an operator who rewrites history would.
    pub(crate) async fn revert_to_copy(&mut self) {
        self.stop().await;
        fs::remove_dir_all(self.path("chain")).unwrap();
        fs::rename(self.path("copy"), self.path("chain")).unwrap();
        self.restart().await;
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub(crate) fn chain(&self) -> Chain {
        self.replicas[0].chain()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.replicas[0].address("rest"))
    }

    /// Orders the events `name-0`, `name-1` and so on, and returns the chain's height.
    pub(crate) async fn order(&self, name: &str, count: usize) -> u64 {
        let event = |number| NewEvent::new("P-1", "packed").id(format!("{name}-{number}"));
        let (chain, events) = (self.chain(), Vec::from_iter((0..count).map(event)));
        eventually("the events", async || chain.submit_bulk(&events, None).await.ok()).await;
        let last = format!("{name}-{}", count - 1);
        eventually("their blocks", async || {
            let outcome = chain.outcome(&last, Some(Wait::Ordered)).await.ok()?;
            (outcome.status == Status::Ordered).then_some(())
        })
        .await;
        chain.stats().await.unwrap().total_blocks
    }

    /// Waits until the status of the log at one replica satisfies `is_wanted`.
    pub(crate) async fn log(
        &self,
        index: usize,
        is_wanted: impl Fn(&LogStatus) -> bool,
    ) -> LogStatus {
        let chain = self.replicas[index].chain();
        eventually("the log's status", async || chain.status().await.ok()?.log.filter(&is_wanted))
            .await
    }

    pub(crate) async fn log_key(&self) -> String {
        self.run("proof log-key", 0, "").await.trim().into()
    }

    /// Returns the command `selvage LINE`, which calls the first replica.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(line.split(' ')).env("SELVAGE_URL", self.url());
        command.current_dir(self.root.path()).kill_on_drop(true);
        command
    }

    /// Runs that command. Asserts that it exits with `code` and prints `words` on either stream, and
    /// returns its standard output.
    pub(crate) async fn run(&self, line: &str, code: i32, words: &str) -> String {
        let ran = within("a command", self.command(line).output()).await.unwrap();
        let [output, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(
            ran.status.code() == Some(code) && (output.contains(words) || errors.contains(words)),
            "{line}: expected {code} and {words:?}, got {}\n{output}{errors}",
            ran.status
        );
        output
    }

    /// Runs a command with `--json`, and returns the one value that it prints.
    pub(crate) async fn json(&self, line: &str, code: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"), code, "").await).unwrap()
    }

    /// Saves the receipt of an event in the file `ID.json`.
    pub(crate) async fn keep_receipt(&self, id: &str, flags: &str) {
        let receipt =
            self.run(format!("proof get {id} --wait ordered {flags}").trim(), 0, "").await;
        fs::write(self.path(&format!("{id}.json")), receipt).unwrap();
    }
}
