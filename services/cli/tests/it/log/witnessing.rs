//! Tests how a chain gets its checkpoints cosigned, and the checks that demand cosignatures.

use std::time::Duration;

use selvage_client::rest::LogStatus;
use selvage_testkit::{Process, eventually};
use serde_json::json;

use super::{mock::Witness, rig::Rig};
use crate::service::HTTP;

/// Starts a chain with the witnesses `w0` and `w1`, of which `threshold` must cosign.
async fn start(replicas: usize, threshold: usize) -> (Rig, [Witness; 2]) {
    let mut rig = Rig::start(replicas).await;
    let key = rig.log_key().await;
    let witnesses = [Witness::start("w0", &key).await, Witness::start("w1", &key).await];
    rig.set("witnesses", witnesses.iter().map(Witness::setting).collect());
    rig.set("witness-threshold", json!(threshold));
    rig.restart().await;
    (rig, witnesses)
}

fn has_problem(log: &LogStatus, index: usize, words: &str) -> bool {
    log.witnesses[index].problem.as_ref().is_some_and(|problem| problem.contains(words))
}

async fn gauge(rig: &Rig, name: &str) -> u64 {
    let url = format!("http://{}/metrics", rig.replicas[0].address("monitoring"));
    let page = HTTP.get(url).send().await.unwrap().text().await.unwrap();
    let lines = page.lines().filter(|line| line.starts_with(name));
    lines
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap())
        .reduce(u64::max)
        .unwrap()
}

#[tokio::test]
async fn chain_orders_while_its_witnesses_hang_are_ahead_or_are_down() {
    let (rig, [w0, w1]) = start(1, 1).await;
    let both = format!("audit --timeout 0s --witness {} --witness {}", w0.key, w1.key);
    let height = rig.order("seen", 2).await;
    rig.log(0, |log| log.witnessed_size == Some(height)).await;
    rig.run(&both, 0, "witness  w0 and w1 at ").await;
    assert_eq!(gauge(&rig, "ordering_unwitnessed_blocks").await, 0);

    w0.memory.lock().unwrap().hangs = true;
    let height = rig.order("one", 2).await;
    rig.log(0, |log| log.witnessed_size == Some(height) && has_problem(log, 0, "in time")).await;
    rig.run(&both, 1, "none from w0").await;
    let either = format!("{both} --witness-threshold 1");
    assert_eq!(rig.json(&either, 0).await["witnessed"]["witnesses"], json!(["w1"]));
    rig.keep_receipt("one-0", "--witnessed").await;
    let verify = |witness: &Witness| {
        format!("proof verify one-0.json --genesis genesis.block --witness {}", witness.key)
    };
    rig.run(&verify(&w1), 0, "w1").await;
    rig.run(&verify(&w0), 1, "none from w0").await;

    drop(w0);
    w1.memory.lock().unwrap().head.size = 1000;
    rig.order("none", 3).await;
    let log = rig.log(0, |log| has_problem(log, 1, "has cosigned 1000 blocks")).await;
    assert!(log.witnesses[0].problem.is_some());
    assert_eq!(log.witnessed_size, Some(height));
    assert_eq!(gauge(&rig, "ordering_unwitnessed_blocks").await, 3);
    assert_eq!(gauge(&rig, "ordering_witness_failing").await, 1);
    let age = async || gauge(&rig, "ordering_witnessed_age_seconds").await;
    eventually("the checkpoint to age", async || (age().await > 0).then_some(())).await;
    rig.run("chain status", 0, "w1: it has cosigned 1000 blocks").await;
    let covers = format!("they cosigned covers {height}");
    let follow = format!("{either} --follow --once --state state.json --genesis genesis.block");
    for audit in [&either, &format!("{either} --data chain/0"), &follow] {
        rig.run(audit, 1, &covers).await;
    }
}

#[tokio::test]
async fn every_replica_serves_the_witnessed_checkpoint_also_alone_after_a_restart() {
    let (mut rig, [w0, w1]) = start(3, 0).await;
    let height = rig.order("seen", 2).await;
    let audit = format!("audit --witness {} --witness {}", w0.key, w1.key);
    for index in 0..3 {
        rig.log(index, |log| {
            log.witnessed_size == Some(height) && log.witnesses_without_newest_key().is_empty()
        })
        .await;
        let line = format!("{audit} --data chain/{index}");
        let is_stored = async || rig.command(&line).output().await.unwrap().status.success();
        eventually("the stored checkpoint", async || is_stored().await.then_some(())).await;
    }
    rig.stop().await;
    drop((w0, w1));
    for replica in 0..3 {
        let (_alone, chain) = (rig.spawn(replica), rig.replicas[replica].chain());
        let note = eventually("a checkpoint", async || chain.checkpoint().await.ok()).await;
        assert!(
            note.contains(&format!("\n{height}\n"))
                && note.contains("— w0 ")
                && note.contains("— w1 ")
        );
        let latest =
            tokio::time::timeout(Duration::from_millis(300), chain.latest_checkpoint(None));
        assert!(!matches!(latest.await, Ok(Ok(_))), "a replica has signed without a quorum");
    }
}

#[tokio::test]
async fn rotation_signs_with_both_keys_until_the_witnesses_have_the_new_one() {
    let (rig, witnesses) = start(1, 0).await;
    let demand = format!("--witness {} --witness {}", witnesses[0].key, witnesses[1].key);
    let follow =
        format!("audit --follow --once --state state.json --genesis genesis.block {demand}");
    rig.run(&follow, 0, "seen by w0 and w1").await;
    let old_key = rig.log_key().await;
    let outside = |key: &str| format!("audit --follow --once --state outside.json --log-key {key}");

    rig.run("chain rotate checkpoint --identity chain/identity", 0, "").await;
    let (height, new_key) = (rig.order("both", 1).await, rig.log_key().await);
    assert_ne!(new_key, old_key);
    let log = rig.log(0, |log| log.witnessed_size == Some(height)).await;
    assert_eq!(log.witnesses_without_newest_key(), ["w0", "w1"]);
    assert_eq!(rig.chain().checkpoint().await.unwrap().matches("— selvage/").count(), 2);
    rig.run(&outside(&old_key), 0, "is consistent").await;

    let finish = "chain rotate checkpoint --finish --identity chain/identity";
    witnesses[0].memory.lock().unwrap().log_keys = vec![new_key.parse().unwrap()];
    rig.log(0, |log| log.witnesses_without_newest_key() == ["w1"]).await;
    rig.run(finish, 1, "w1").await;
    witnesses[1].memory.lock().unwrap().log_keys.push(new_key.parse().unwrap());
    rig.log(0, |log| log.witnesses_without_newest_key().is_empty()).await;
    rig.run(finish, 0, "").await;

    rig.run(&follow, 0, "seen by w0 and w1").await;
    assert_eq!(rig.chain().checkpoint().await.unwrap().matches("— selvage/").count(), 1);
    rig.run(&outside(&old_key), 2, "not signed with the chain's checkpoint key").await;
    rig.run(&outside(&new_key), 0, "is consistent").await;

    // Old cosignatures do not show that there are no newer blocks.
    witnesses[1].memory.lock().unwrap().clock_lag = 7200;
    let height = rig.order("late", 1).await;
    rig.log(0, |log| log.witnessed_size == Some(height)).await;
    rig.run(&format!("audit --timeout 0s {demand}"), 1, "more than an hour old").await;
}

#[tokio::test]
async fn mistakes_in_the_witnesses_settings_are_named() {
    let key = selvage_tlog::VerifierKey::of_log("w", [9; 32]).to_string();
    let witness = json!({"url": "http://127.0.0.1:9", "key": key});
    for (mut settings, words) in [
        (json!({"witnesses": [{"url": "witness.example.com", "key": key}]}), "witnesses.0.url"),
        (
            json!({"witnesses": [witness, {"url": "http://127.0.0.1:9", "key": "w"}]}),
            "witnesses.1.key",
        ),
        (json!({"witnesses": [witness, witness]}), "the same name or public key"),
        (json!({"witnesses": [witness], "witness-threshold": 2}), "the threshold is 2"),
        (json!({"witness-threshold": 1}), "number of witnesses, which is 0"),
        (json!({"witness-interval": "1ms"}), "from 100ms to 60s"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        settings["rest"] = json!({"endpoint": "127.0.0.1:0"});
        std::fs::write(directory.path().join("settings.yaml"), settings.to_string()).unwrap();
        let mut dev = tokio::process::Command::new(crate::service::program());
        let mut dev =
            Process::spawn(dev.args(["dev", "--config=settings.yaml"]).current_dir(&directory));
        assert!(!dev.wait().await.success() && dev.output().contains(words), "{words}");
        assert!(!directory.path().join("selvage-data").exists());
    }
}
