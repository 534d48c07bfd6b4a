//! Runs `selvage dev`, forwarders and the Python receiver as processes in one directory.

use std::{fs, path::Path};

use selvage_client::rest::{Chain, Client, NewEvent, Status, Wait};
use selvage_testkit::{Process, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::service::{HTTP, program};

pub(super) const SECRET: &str = "whsec_YSBzZWNyZXQgb25seSBmb3IgYSB0ZXN0";

pub(super) struct Rig {
    directory: TempDir,
    pub(super) server_port: u16,
    pub(super) receiver_port: u16,
    monitoring_port: u16,
}

impl Rig {
    pub(super) fn new() -> Self {
        let [server_port, receiver_port, monitoring_port] = [(); 3].map(|()| free_port());
        let directory = tempfile::tempdir().unwrap();
        let rig = Self { directory, server_port, receiver_port, monitoring_port };
        rig.write("secret", &format!("{SECRET}\n"));
        rig.write("url", &format!("http://127.0.0.1:{receiver_port}/hook"));
        rig.write("requests", "");
        rig.write("answers", "204");
        rig
    }

    pub(super) fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Replaces a file in one step, because the receiver may be reading it.
    pub(super) fn write(&self, name: &str, content: &str) {
        fs::write(self.path().join("draft"), content).unwrap();
        fs::rename(self.path().join("draft"), self.path().join(name)).unwrap();
    }

    pub(super) fn spawn(&self, line: &str) -> Process {
        let mut command = Command::new(program());
        command.args(line.split_whitespace()).current_dir(self.path());
        command.env("SELVAGE_URL", format!("http://127.0.0.1:{}", self.server_port));
        Process::spawn(command.env_remove("SELVAGE_CHAIN").env_remove("SELVAGE_API_KEY"))
    }

    /// Runs a command that must exit with `code` and print `words`, and returns its output.
    pub(super) async fn run(&self, line: &str, code: i32, words: &str) -> String {
        ends(self.spawn(line), code, words).await
    }

    pub(super) async fn dev(&self, data: &str) -> Process {
        let options = "--set batching.batch-timeout=100ms --set anchor.interval=1h";
        let listen = format!("127.0.0.1:{}", self.server_port);
        prints(self.spawn(&format!("dev --data {data} --listen {listen} {options}")), "Ctrl-C")
            .await
    }

    pub(super) async fn receiver(&self, arguments: &[&str]) -> Process {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let python = package.join("../../target/sdk/bin/python");
        assert!(python.exists(), "the receiver's libraries are not installed; run `make sdk`");
        let mut command = Command::new(python);
        command.arg(package.join("tests/it/forward/receiver.py")).current_dir(self.path());
        command.args([&self.receiver_port.to_string(), SECRET]).args(arguments);
        prints(Process::spawn(&mut command), "listening").await
    }

    pub(super) fn forwarder(&self, arguments: &str) -> Process {
        let monitoring = format!("--monitoring 127.0.0.1:{}", self.monitoring_port);
        let files = "--to-file url --secret-file secret";
        self.spawn(&format!("event forward {files} {monitoring} {arguments}"))
    }

    pub(super) fn chain(&self) -> Chain {
        Client::new(&format!("http://127.0.0.1:{}", self.server_port)).unwrap().chain("default")
    }

    /// Submits an event that has an id, and returns its final status.
    pub(super) async fn settle(&self, event: NewEvent) -> Status {
        eventually("an outcome", async || {
            let status = self.chain().submit(&event, Some(Wait::Committed)).await.ok()?.status;
            (!matches!(status, Status::Pending | Status::Ordered)).then_some(status)
        })
        .await
    }

    /// Commits an event for each of the words in `ids`.
    pub(super) async fn commit(&self, ids: &str) {
        for id in ids.split(' ') {
            assert_eq!(self.settle(NewEvent::new(id, "moved").id(id)).await, Status::Committed);
        }
    }

    /// Waits until the receiver has had `count` requests, and returns them. All must be valid.
    pub(super) async fn requests(&self, count: usize) -> Vec<Value> {
        let requests = eventually("the requests", async || {
            let text = fs::read_to_string(self.path().join("requests")).unwrap();
            (text.matches('\n').count() >= count).then_some(text)
        });
        let requests = requests.await;
        let lines = requests.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let requests: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        for request in &requests {
            assert_eq!(request["error"], Value::Null);
            assert_eq!(request["id"], request["headers"]["webhook-id"]);
        }
        requests
    }

    /// Waits until the forwarder has caught up, and then takes all requests from the receiver's log.
    pub(super) async fn take_requests(&self, count: usize) -> Vec<Value> {
        self.requests(count).await;
        let idle = json!({"lag_blocks": 0, "lag_seconds": 0, "error": null});
        self.status(|status| *status == idle).await;
        let requests = self.requests(count).await;
        self.write("requests", "");
        requests
    }

    /// Waits until the forwarder's status passes `test`.
    pub(super) async fn status(&self, test: impl Fn(&Value) -> bool) -> Value {
        let status = async || serde_json::from_str(&self.page("status").await?).ok().filter(&test);
        eventually("the forwarder's status", status).await
    }

    /// Waits until the forwarder reports an error that contains `words`.
    pub(super) async fn error(&self, words: &str) -> Value {
        self.status(|status| status["error"].as_str().is_some_and(|it| it.contains(words))).await
    }

    pub(super) async fn page(&self, route: &str) -> Option<String> {
        let url = format!("http://127.0.0.1:{}/{route}", self.monitoring_port);
        HTTP.get(url).send().await.ok()?.text().await.ok()
    }
}

/// Waits until a process prints `words`.
pub(super) async fn prints(mut process: Process, words: &str) -> Process {
    eventually(words, async || {
        assert!(!process.has_ended());
        process.output().contains(words).then_some(())
    })
    .await;
    process
}

/// Waits for a process to exit with `code` after printing `words`, and returns its output.
pub(super) async fn ends(mut process: Process, code: i32, words: &str) -> String {
    assert_eq!(process.wait().await.code(), Some(code));
    assert!(process.output().contains(words), "{words}");
    process.output()
}
