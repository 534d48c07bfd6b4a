//! More than a server can take. It must answer with backpressure or a clear refusal, stay within a
//! bound on memory that is well below what it is offered, and serve again by itself.

mod flood;
mod hoarders;

use std::net::SocketAddr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use selvage_testkit::{Process, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::service::{HTTP, free_address, program};

const CHAIN: &str = "/api/ledger/chains/default";
const MIB: usize = 1 << 20;

/// `selvage dev`: an ordering service and a Committer.
struct Server {
    process: Process,
    rest: SocketAddr,
    grpc: SocketAddr,
    /// Its peak memory once it had committed one event.
    at_rest: usize,
    _data: TempDir,
}

impl Server {
    /// Starts one, after the shell has run `limits`.
    async fn start(limits: &str) -> Self {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let (rest, grpc, data) = (free_address(), free_address(), tempfile::tempdir().unwrap());
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("{limits}\nexec \"$0\" \"$@\"")]).arg(program());
        command.args([
            "dev",
            &format!("--listen={rest}"),
            &format!("--set=server.endpoint={grpc}"),
        ]);
        // So that the bounds on memory hold whatever the number of cores.
        let process = Process::spawn(command.env("TOKIO_WORKER_THREADS", "2").current_dir(&data));
        let server = Self { process, rest, grpc, at_rest: 0, _data: data };
        server.commits(0).await;
        Self { at_rest: server.process.peak_memory(), ..server }
    }

    /// The status and the body of the answer, unless there is none.
    async fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> Option<(u16, Value)> {
        let request = HTTP.post(format!("http://{}{CHAIN}/{path}", self.rest)).body(body);
        let answer = request.send().await.ok()?;
        Some((answer.status().as_u16(), answer.json().await.ok()?))
    }

    /// Waits until a new event with so many bytes of details is committed.
    async fn commits(&self, bytes: usize) {
        let event = event(bytes);
        eventually("an event to commit", async || {
            let (_, outcome) = self.post("events?wait=committed", event.clone()).await?;
            (outcome["status"] == "committed").then_some(())
        })
        .await;
    }

    fn assert_growth_below(&self, mib: usize, under: &str) {
        let growth = self.process.peak_memory().saturating_sub(self.at_rest) / MIB;
        println!("{under}: {growth} MiB more than at rest");
        assert!(growth < mib);
    }
}

fn event(bytes: usize) -> String {
    let id = format!("{:x}", rand::random::<u128>());
    let event =
        json!({"event_id": id, "entity_id": "P", "event_type": "e", "details": {"text": "@"}});
    event.to_string().replace('@', &"x".repeat(bytes))
}
