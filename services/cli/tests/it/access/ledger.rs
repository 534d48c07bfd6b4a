//! A `selvage dev` with given settings, and requests to it with a key or a token.

use std::{fs, net::SocketAddr, path::Path};

use reqwest::Method;
use selvage_testkit::{Process, eventually, within};
use serde_json::Value;
use tokio::process::Command;

use crate::service::{HTTP, free_address, program};

pub(super) struct Ledger {
    pub address: SocketAddr,
    pub process: Process,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub status: u16,
    pub text: String,
    pub json: Value,
}

/// Returns the command that runs the program in `directory`, with the words of `line`.
pub(super) fn selvage(directory: &Path, line: &str) -> Command {
    let mut command = Command::new(program());
    command.args(line.split_whitespace()).current_dir(directory).kill_on_drop(true);
    command.env_remove("SELVAGE_API_KEY").env_remove("SELVAGE_CHAIN");
    command
}

/// Runs a command, asserts its exit code, and returns its standard output and standard error.
pub(super) async fn run(directory: &Path, line: &str, code: i32) -> [String; 2] {
    let ran = within(line, selvage(directory, line).output()).await.unwrap();
    let printed = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(ran.status.code(), Some(code), "{line}: {printed:?}");
    printed
}

/// Sends a request. `credential` is a token if it has a dot, and otherwise an API key. A path
/// without a leading slash is relative to `/api/ledger/chains`. A null `body` is not sent.
pub(super) async fn call(
    address: SocketAddr,
    credential: &str,
    (method, path): (Method, &str),
    body: &Value,
) -> Answer {
    let base = if path.starts_with('/') { "" } else { "/api/ledger/chains/" };
    let request = HTTP.request(method, format!("http://{address}{base}{path}"));
    let request = match credential.contains('.') {
        true => request.bearer_auth(credential),
        false => request.header("X-API-Key", credential),
    };
    let request = if body.is_null() { request } else { request.json(body) };
    let response = within(path, request.send()).await.unwrap();
    let (status, text) = (response.status().as_u16(), within(path, response.text()).await.unwrap());
    Answer { status, json: serde_json::from_str(&text).unwrap_or_default(), text }
}

impl Ledger {
    pub(super) async fn start(directory: &Path, settings: &Value, arguments: &str) -> Self {
        fs::write(directory.join("dev.yaml"), settings.to_string()).unwrap();
        let address = free_address();
        let line = format!("dev -c dev.yaml --listen {address} {arguments}");
        let mut process = Process::spawn(&mut selvage(directory, &line));
        eventually("the greeting", async || {
            assert!(!process.has_ended(), "{}", process.output());
            process.output().contains("Ctrl-C").then_some(())
        })
        .await;
        Self { address, process }
    }

    pub(super) async fn get(&self, credential: &str, path: &str) -> Answer {
        call(self.address, credential, (Method::GET, path), &Value::Null).await
    }

    pub(super) async fn post(&self, credential: &str, path: &str, body: &Value) -> Answer {
        call(self.address, credential, (Method::POST, path), body).await
    }
}

impl Answer {
    #[track_caller]
    pub(super) fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.json
    }

    #[track_caller]
    pub(super) fn refuses(self, status: u16, words: &str) {
        let message = self.expect(status)["message"].to_string();
        assert!(message.contains(words), "{message} should contain {words}");
    }
}
