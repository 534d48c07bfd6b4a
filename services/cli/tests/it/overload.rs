//! Tests a server under more load than it can take. It must respond with backpressure or a clear
//! refusal, use far less memory than the data offered to it, and recover by itself.
//!
//! The kernel caps its memory with `RLIMIT_DATA`, which needs no privileges. That limit counts all
//! private writable mappings, used or not, so it is stricter than a limit on resident memory. An
//! allocation beyond it ends the process.

mod flood;
mod stalled_clients;

use std::net::SocketAddr;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use selvage_testkit::{Process, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::service::{HTTP, free_address, program};

const CHAIN: &str = "/api/ledger/chains/default";
const MIB: usize = 1 << 20;
/// The memory cap. It is about twice the highest bound of a test, because the allocator keeps
/// mappings whose pages it has given back, and each thread has a stack.
const CAP_MIB: usize = 2048;

/// A running `selvage dev`, which has an ordering service and a Committer.
struct Server {
    process: Process,
    rest: SocketAddr,
    grpc: SocketAddr,
    /// The server's peak memory after it had committed its first event.
    at_rest: usize,
    _data: TempDir,
}

impl Server {
    /// Starts a server under the memory cap, after running the shell commands `limits`.
    async fn start(limits: &str) -> Self {
        let server = Self::spawn(CAP_MIB, limits);
        server.commits(0).await;
        Self { at_rest: server.process.peak_memory(), ..server }
    }

    fn spawn(cap_mib: usize, limits: &str) -> Self {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let (rest, grpc, data) = (free_address(), free_address(), tempfile::tempdir().unwrap());
        let script =
            format!("ulimit -c 0; ulimit -d {}\n{limits}\nexec \"$0\" \"$@\"", cap_mib << 10);
        let mut command = Command::new("sh");
        command.args(["-ec", &script]).arg(program());
        command.args([
            "dev",
            &format!("--listen={rest}"),
            &format!("--set=server.endpoint={grpc}"),
        ]);
        // Fix the number of threads, so that the memory bounds hold on any number of cores.
        command.env("TOKIO_WORKER_THREADS", "2").env("RAYON_NUM_THREADS", "2");
        // A process that runs out of memory while it prints a backtrace hangs instead of ending.
        command.env("RUST_BACKTRACE", "0");
        let process = Process::spawn(command.current_dir(&data));
        Self { process, rest, grpc, at_rest: 0, _data: data }
    }

    /// Posts to a route of the chain, and returns the response's status and body.
    async fn post(
        &self,
        path: &str,
        body: impl Into<reqwest::Body>,
    ) -> reqwest::Result<(u16, Value)> {
        let request = HTTP.post(format!("http://{}{CHAIN}/{path}", self.rest)).body(body);
        let answer = request.send().await?;
        Ok((answer.status().as_u16(), answer.json().await?))
    }

    /// Waits until a new event with `bytes` of details is committed.
    async fn commits(&self, bytes: usize) {
        let event = event(bytes);
        eventually("an event to commit", async || {
            let (_, outcome) = self.post("events?wait=committed", event.clone()).await.ok()?;
            (outcome["status"] == "committed").then_some(())
        })
        .await;
    }

    fn assert_growth_below(&self, mib: usize, under: &str) {
        let peak = self.process.peak_memory();
        let growth = peak.saturating_sub(self.at_rest) / MIB;
        println!("{under}: a peak of {} MiB, {growth} more than at rest", peak / MIB);
        assert!(growth < mib);
    }
}

/// Checks that the cap is enforced. Otherwise the other tests would also pass on a kernel that
/// ignores it.
#[tokio::test]
async fn a_cap_below_what_a_server_needs_ends_it() {
    let mut server = Server::spawn(16, "");
    assert!(!server.process.wait().await.success());
    let output = server.process.output();
    // The server fails either to allocate memory or to map a thread's stack.
    assert!(["alloc", "thread", "os error 11"].iter().any(|it| output.contains(it)), "{output}");
}

fn event(bytes: usize) -> String {
    let id = format!("{:x}", rand::random::<u128>());
    let event =
        json!({"event_id": id, "entity_id": "P", "event_type": "e", "details": {"text": "@"}});
    event.to_string().replace('@', &"x".repeat(bytes))
}
