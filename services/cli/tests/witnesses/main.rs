//! Tests a chain's transparency log with other people's witnesses and verifiers.
//!
//! `make witnesses` builds them and runs this test.
#![cfg(test)]
#![allow(dead_code, reason = "the shared files also have helpers for the other tests")]

#[path = "../it/replicas.rs"]
mod replicas;
#[path = "../it/log/rig.rs"]
mod rig;
mod witness;

use std::{fs, path::Path};

use selvage_client::rest::LogStatus;
use selvage_testkit::{Process, eventually};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command};

use self::{
    replicas::Load,
    rig::Rig,
    witness::{RUN_WITNESS, Witness},
};

const VERIFIER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/witnesses/verify");

/// Starts a chain with both witnesses. Also returns the flags that demand their cosignatures.
async fn start(replicas: usize) -> (Rig, [Witness; 2], String) {
    let mut rig = Rig::start(replicas).await;
    let key = rig.log_key().await;
    let both =
        tokio::join!(Witness::start("litewitness", &key), Witness::start("omniwitness", &key));
    let witnesses = [both.0, both.1];
    rig.set(
        "witnesses",
        witnesses.iter().map(|it| json!({"url": it.url, "key": it.key})).collect(),
    );
    rig.restart().await;
    let demand = format!("--witness {} --witness {}", witnesses[0].key, witnesses[1].key);
    (rig, witnesses, demand)
}

/// Runs a program, and returns whether it succeeded and all that it printed.
async fn run(command: &mut Command) -> (bool, String) {
    let mut process = Process::spawn(command);
    (process.wait().await.success(), process.output())
}

async fn verify_in_go(arguments: [&str; 3], file: &Path) -> (bool, String) {
    run(Command::new("go").args(["run", "."]).args(arguments).arg(file).current_dir(VERIFIER)).await
}

fn log_url(rig: &Rig) -> String {
    format!("{}/api/ledger/chains/default/log/", rig.url())
}

async fn leader(rig: &Rig) -> usize {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    eventually("a leader", async || {
        for (index, replica) in rig.replicas.iter().enumerate() {
            let url = format!("http://{}/metrics", replica.address("monitoring"));
            let page = http.get(url).send().await.ok()?.text().await.ok()?;
            if page.lines().any(|it| it.starts_with("ordering_raft_leader{") && it.ends_with(" 1"))
            {
                return Some(index);
            }
        }
        None
    })
    .await
}

#[tokio::test]
async fn both_witnesses_cosign_through_a_leader_change_and_refuse_a_fork() {
    let (mut rig, _witnesses, demand) = start(3).await;
    rig.order("kept", 2).await;
    rig.keep_copy().await;

    let (load, old_leader) = (Load::default(), leader(&rig).await);
    let (survivor, mut process) = ((old_leader + 1) % 3, rig.processes.remove(old_leader));
    load.during(&rig.replicas, async {
        load.progress(20).await;
        let size = rig.log(survivor, |_| true).await.size;
        rig.log(survivor, |log| log.witnessed_size > Some(size)).await;
        process.kill().await;
        load.progress(20).await;
        let size = rig.log(survivor, |_| true).await.size;
        let log = rig.log(survivor, |log| log.witnessed_size > Some(size)).await;
        println!("the new leader had {:?} blocks witnessed", log.witnessed_size);
    })
    .await;
    rig.processes.push(rig.spawn(old_leader));
    rig.replicas[old_leader].ready().await;
    let height = rig.order("last", 1).await;
    for index in 0..3 {
        rig.log(index, |log| log.witnessed_size == Some(height)).await;
    }
    let follow = "audit --follow --once --state state.json --genesis genesis.block";
    rig.run(&format!("audit {demand}"), 0, "default is sound").await;
    rig.run(&format!("{follow} {demand}"), 0, "seen by litewitness").await;

    let both_say = |words: &'static str| {
        let says = move |it: &Option<String>| it.as_ref().is_some_and(|it| it.contains(words));
        move |log: &LogStatus| log.witnesses.iter().all(|witness| says(&witness.problem))
    };
    rig.revert_to_copy().await;
    rig.log(0, both_say("more than the chain has")).await;
    rig.run(follow, 1, "was rolled back").await;
    let forked = rig.order("forked", height as usize).await;
    let log = rig.log(0, both_say("another history")).await;
    println!("the witnesses had seen {height} blocks, and refused a fork of {forked}: {log:?}");
    assert!(log.witnessed_size < Some(10));
    rig.run("audit", 0, "default is sound").await;
    rig.run(&format!("audit --timeout 1s {demand}"), 1, "the witnesses have not seen all").await;
    let evidence = format!("state.fork-{height}.json");
    rig.run(follow, 1, &evidence).await;
    let key = rig.log_key().await;
    rig.stop().await;
    rig.run(&format!("proof evidence {evidence} --genesis genesis.block"), 0, "has forked").await;
    let (passed, said) = verify_in_go(["fork", &key, "-"], &rig.path(&evidence)).await;
    assert!(passed, "{said}");
}

#[tokio::test]
async fn go_verifies_checkpoints_and_proofs_and_fsck_passes_also_during_a_rotation() {
    let (rig, [mut lite, _omni], demand) = start(1).await;
    let (old_key, url) = (rig.log_key().await, log_url(&rig));
    rig.order("event", 530).await;
    rig.run("chain rotate checkpoint --identity chain/identity", 0, "").await;
    let (height, new_key) = (rig.order("after", 1).await, rig.log_key().await);
    let log = rig.log(0, |log| log.witnessed_size == Some(height)).await;
    assert_eq!(log.witnesses_without_newest_key().len(), 2);
    let input = lite.script.stdin.as_mut().unwrap();
    input.write_all(format!("{new_key}\n").as_bytes()).await.unwrap();
    rig.log(0, |log| log.witnesses[0].has_newest_key && !log.witnesses[1].has_newest_key).await;

    rig.keep_receipt("event-300", "--witnessed").await;
    rig.run(&format!("proof verify event-300.json --genesis genesis.block {demand}"), 0, "").await;
    let receipt = rig.path("event-300.json");
    let fsck = async |key: &str| {
        fs::write(rig.path("log.key"), key).unwrap();
        let mut fsck = Command::new("fsck");
        run(fsck.args(["-ui=false", "-storage_url", &url, "-public_key"]).arg(rig.path("log.key")))
            .await
            .1
    };
    for key in [&old_key, &new_key] {
        let (passed, said) = verify_in_go(["receipt", key, &url], &receipt).await;
        assert!(passed && said.contains(&format!("{height} records")), "{said}");
        // fsck exits with 0 even if it fails.
        let said = fsck(key).await;
        assert!(said.contains(&format!("Successfully fsck'd log with size {height} ")), "{said}");
        assert!(!said.contains("failed"), "{said}");
        print!("{said}");
    }

    let mut changed: Value = serde_json::from_slice(&fs::read(&receipt).unwrap()).unwrap();
    changed["checkpoint"]["path"][3] = "0".repeat(64).into();
    fs::write(&receipt, changed.to_string()).unwrap();
    let (passed, said) = verify_in_go(["receipt", &new_key, &url], &receipt).await;
    assert!(!passed && said.contains("invalid transparency proof"), "{said}");
}

#[tokio::test]
async fn benchmark_compares_the_rates_with_and_without_both_witnesses() {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_selvage"));
    bench.args("bench --workload witnesses --transactions 200 --rounds 1 --json".split(' '));
    for kind in ["litewitness", "omniwitness"] {
        bench.args(["--witness", &format!("'{RUN_WITNESS}' {kind}")]);
    }
    let (passed, said) = run(&mut bench).await;
    assert!(passed, "{said}");
    let report: Value = serde_json::from_str(&said).unwrap();
    let [with, without] = ["with", "without"].map(|name| report[name][0].as_f64().unwrap());
    assert_eq!(report["witnesses"], 2);
    assert!((report["ratio"].as_f64().unwrap() - with / without).abs() < 1e-9, "{report}");
}
