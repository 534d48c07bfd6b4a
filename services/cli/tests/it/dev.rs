//! Tests `selvage dev` as its users run it.

mod browsers;
mod committer;

use std::{
    fs,
    path::{Path, PathBuf},
};

use futures_util::future::join_all;
use selvage_client::rest::{BulkResult, Chain, Client, NewEvent, Status, Wait};
use selvage_testkit::{Postgres, Process, eventually};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::service::program;

const KEY: &str = "0123456789abcdef0123456789abcdef";

struct Dev {
    process: Process,
    url: String,
    client: Client,
}

fn spawn(data: &Path, arguments: &[&str]) -> Process {
    let mut command = Command::new(program());
    command.args(["dev", "--set=batching.batch-timeout=100ms", "--set=anchor.interval=1h"]);
    command.arg("--data").arg(data).args(arguments);
    Process::spawn(&mut command)
}

impl Dev {
    async fn start(data: &Path, arguments: &[&str]) -> Self {
        let process = spawn(data, &[&["--listen=127.0.0.1:0"], arguments].concat());
        let url = eventually("the greeting", async || {
            let output = process.output();
            assert!(!output.starts_with("error"), "{output}");
            let (url, _) = output.split_once("ready at ")?.1.split_once('\n')?;
            output.contains("Ctrl-C").then(|| url.to_owned())
        })
        .await;
        Self { process, client: Client::new(&url).unwrap(), url }
    }

    async fn with_key(directory: &Path) -> Self {
        let keys = directory.join("keys.json");
        fs::write(&keys, json!({KEY: {"user_id": "erp", "permissions": ["all"]}}).to_string())
            .unwrap();
        Self::start(&directory.join("data"), &["--api-keys", keys.to_str().unwrap()]).await
    }
}

/// Submits an event that has an id, and resubmits it until its status is final, which can take a
/// while on a slow machine.
async fn settle(chain: &Chain, event: &NewEvent) -> Status {
    eventually("an outcome", async || {
        let status = chain.submit(event, Some(Wait::Committed)).await.unwrap().status;
        (!matches!(status, Status::Pending | Status::Ordered)).then_some(status)
    })
    .await
}

async fn succeed(command: &mut Command) -> String {
    let mut process = Process::spawn(command.env("NO_PROXY", "*").env("no_proxy", "*"));
    assert!(process.wait().await.success());
    process.output()
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[tokio::test]
async fn chains_outcomes_and_state_survive_a_stop_and_a_kill() {
    let data = tempfile::tempdir().unwrap();
    let mut dev = Dev::start(data.path(), &[]).await;
    dev.client.chain("Cold_Chain").create().await.unwrap();
    let names = ["main_chain", "Cold_Chain", "default"];

    for version in 0..3u64 {
        for name in names {
            let chain = dev.client.chain(name);
            let mut event = NewEvent::new("P/1", name).id(format!("won-{version}"));
            event.expected_version = Some(version.checked_sub(1));
            assert_eq!(settle(&chain, &event).await, Status::Committed);
            assert_eq!(
                settle(&chain, &event.id(format!("lost-{version}"))).await,
                Status::Conflict
            );

            let state = chain.state("P/1").await.unwrap();
            let stored: Value = serde_json::from_str(state.value.get()).unwrap();
            assert_eq!((state.version, &stored["event"]), (version, &json!(name)));
        }
        if version == 1 {
            dev.process.kill().await;
        } else {
            assert!(dev.process.terminate().await.success());
        }
        dev = Dev::start(data.path(), &[]).await;
    }

    let chains = dev.client.chains().await.unwrap();
    assert_eq!(chains.iter().map(|chain| &*chain.name).collect::<Vec<_>>(), names);
    eventually("every outcome in the trace", async || {
        let trace = dev.client.trace("P/1", None).await.unwrap();
        let status = |event: &str| serde_json::from_str::<Value>(event).unwrap()["status"].clone();
        let statuses: Vec<_> = trace.events.iter().map(|event| status(event.get())).collect();
        (statuses == ["committed", "conflict"].repeat(9)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn of_many_writers_that_expect_one_version_exactly_one_commits() {
    let data = tempfile::tempdir().unwrap();
    let dev = Dev::start(data.path(), &[]).await;
    let event = |number| NewEvent::new("P-1", "claimed").id(format!("e{number}")).if_new();
    let (chain, events) = (dev.client.chain("default"), Vec::from_iter((0..40).map(event)));
    let statuses = join_all(events.iter().map(|event| settle(&chain, event))).await;
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((count(Status::Committed), count(Status::Conflict)), (1, 39));

    let answer = chain.submit_bulk(&events, Some(Wait::Committed)).await.unwrap();
    let won = |result: &&BulkResult| matches!(result, BulkResult::Accepted(o) if o.success);
    assert_eq!((answer.accepted, answer.results.iter().filter(won).count()), (40, 1));
}

#[tokio::test]
async fn the_printed_curl_lines_work_beside_another_ledger() {
    let [data, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (dev, other) = tokio::join!(Dev::with_key(data.path()), Dev::start(other.path(), &[]));
    let greeting = dev.process.output();
    let lines: Vec<_> = greeting.lines().filter(|line| line.trim().starts_with("curl ")).collect();
    let run = async |line| succeed(Command::new("sh").args(["-c", line]).env("KEY", KEY)).await;
    assert!(run(lines[0]).await.contains(r#""success":true"#));
    assert!(!other.process.output().contains("WARN"), "a normal start logs a warning");
    eventually("the state", async || run(lines[1]).await.contains("412.5").then_some(())).await;

    let state = async |dev: &Dev| dev.client.chain("default").state("PALLET-1").await.unwrap_err();
    assert_eq!(state(&dev).await.status(), Some(401));
    assert_eq!(state(&other).await.status(), Some(404));
}

#[tokio::test]
async fn state_can_be_kept_in_postgresql() {
    let data = tempfile::tempdir().unwrap();
    let url = Postgres::shared().database().await;
    let dev = Dev::start(data.path(), &["--database", &url]).await;
    let chain = dev.client.chain("default");
    assert_eq!(settle(&chain, &NewEvent::new("P-1", "made").id("e")).await, Status::Committed);
    assert_eq!(chain.state("P-1").await.unwrap().version, 0);
    assert!(!data.path().join("default/committer/state").exists());
}

#[tokio::test]
async fn bad_settings_stop_the_start_before_any_data_is_made() {
    let directory = tempfile::tempdir().unwrap();
    let (data, rules) = (directory.path().join("data"), directory.path().join("rules.yaml"));
    fs::write(&rules, "certification: {rules: [{expression: 'weight > 0'}]}").unwrap();
    for (arguments, words) in [
        (["--listen=192.0.2.1:0", "--set=chain=default"], "needs API keys"),
        (["--listen=127.0.0.1:0", "--api-keys=missing.json"], "API key file missing.json"),
        (["--listen=127.0.0.1:0", &format!("--config={}", rules.display())], "`weight > 0`"),
    ] {
        let mut process = spawn(&data, &arguments);
        assert_eq!(process.wait().await.code(), Some(1));
        assert!(process.output().contains(words) && !data.exists());
    }
}

#[tokio::test]
async fn a_second_ledger_on_the_same_data_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let first = Dev::start(data.path(), &[]).await;
    let mut second = spawn(data.path(), &["--listen=127.0.0.1:0"]);
    assert_eq!(second.wait().await.code(), Some(1));
    assert!(second.output().contains(data.path().to_str().unwrap()));
    let event = NewEvent::new("P-1", "made").id("e");
    assert_eq!(settle(&first.client.chain("default"), &event).await, Status::Committed);
}

#[tokio::test]
async fn the_demo_gets_every_answer_that_it_announces() {
    let mut demo = Command::new(repository("examples/demo/run"));
    assert!(succeed(demo.arg(program())).await.contains("keeps running"));
}

#[tokio::test]
async fn hierachains_own_sdk_works_unchanged() {
    let python = repository("target/sdk/bin/python");
    assert!(python.exists(), "HieraChain's SDK is not installed; run `make sdk`");
    let directory = tempfile::tempdir().unwrap();
    let dev = Dev::with_key(directory.path()).await;
    let mut command = Command::new(python);
    command.arg(repository("services/cli/tests/it/sdk.py")).args([&dev.url, KEY]);
    // Importing the SDK reads and writes files in the working directory.
    assert!(succeed(command.current_dir(&directory)).await.contains("the SDK works"));
}

#[tokio::test]
async fn the_ordering_benchmark_counts_what_reaches_the_blocks() {
    let bench = async |arguments: &[&str]| -> Value {
        let mut command = Command::new(program());
        command.args([
            "bench",
            "--workload=ordering",
            "--json",
            "--clients=4",
            "--transactions=130",
        ]);
        serde_json::from_str(&succeed(command.args(arguments)).await).unwrap()
    };
    let own = bench(&["--bulk=20", "--stored=100"]).await;
    assert_eq!((&own["events"], &own["stored"]), (&json!(130), &json!(100)));

    let data = tempfile::tempdir().unwrap();
    let dev = Dev::start(data.path(), &[]).await;
    assert_eq!(bench(&["--url", &dev.url, "--warm-up=0"]).await["events"], 130);
    let chain = dev.client.chain("bench");
    eventually("blocks", async || (chain.stats().await.unwrap().total_events == 132).then_some(()))
        .await;
    let committed = bench(&["--url", &dev.url, "--warm-up=0", "--bulk=50", "--committed"]).await;
    assert_eq!((&committed["events"], &committed["committed"]), (&json!(130), &json!(true)));
}
