//! Tests `selvage audit --follow` and `--receipt`, and the evidence that following gives.

use std::fs;

use selvage_testkit::{Process, eventually};
use serde_json::{Value, json};

use super::rig::Rig;

const ONCE: &str = "audit --follow --once --state state.json --genesis genesis.block";

/// Asserts that `evidence` proves `words`, and that it proves nothing after any of `changes`.
async fn check(rig: &Rig, evidence: &str, words: &str, changes: &[fn(&mut Value)]) {
    rig.run(&format!("proof evidence {evidence} --genesis genesis.block"), 0, words).await;
    let original: Value = serde_json::from_slice(&fs::read(rig.path(evidence)).unwrap()).unwrap();
    for change in changes {
        let mut changed = original.clone();
        change(&mut changed);
        fs::write(rig.path("changed.json"), changed.to_string()).unwrap();
        rig.run("proof evidence changed.json --genesis genesis.block", 1, "proves nothing").await;
    }
}

#[tokio::test]
async fn rollback_and_fork_give_evidence_and_lose_a_receipt() {
    let mut rig = Rig::start(1).await;
    let kept = rig.order("kept", 2).await;
    rig.run(ONCE, 0, &format!("default is consistent: {kept} blocks")).await;
    fs::copy(rig.path("state.json"), rig.path("old.json")).unwrap();
    rig.keep_copy().await;

    let key = rig.log_key().await;
    let endless = format!("audit --follow --interval 100ms --state outside.json --log-key {key}");
    let mut outsider = Process::spawn(&mut rig.command(&endless));
    let height = rig.order("lost", 3).await;
    let seen = format!("{height} blocks");
    eventually("the follower", async || outsider.output().contains(&seen).then_some(())).await;
    rig.keep_receipt("kept-1", "").await;
    rig.keep_receipt("lost-0", "").await;
    let receipts = "--receipt kept-1.json --receipt lost-0.json";
    assert_eq!(rig.json(&format!("{ONCE} {receipts}"), 0).await["blocks"], height);
    let report = rig.json(&format!("audit {receipts}"), 0).await;
    assert_eq!(report["receipts"][1], json!({"event_id": "lost-0", "block": kept}), "{report}");

    rig.revert_to_copy().await;
    assert_eq!(outsider.wait().await.code(), Some(1));
    let rolled_back = format!("it signed {height} blocks, and afterwards that it has {kept}");
    assert!(outsider.output().contains(&rolled_back), "{}", outsider.output());
    rig.run(
        &format!("proof evidence outside.rollback-{height}.json --log-key {key}"),
        0,
        &rolled_back,
    )
    .await;
    let report = rig.json(ONCE, 1).await;
    assert_eq!(report["fault"]["kind"], "rollback");
    let evidence = report["evidence"].as_str().unwrap();
    check(&rig, evidence, &rolled_back, &[|it| it["later"] = it["earlier"].clone()]).await;
    // An honest chain's own earlier checkpoint must not pass for a rollback.
    let read = |name| serde_json::from_slice::<Value>(&fs::read(rig.path(name)).unwrap()).unwrap();
    let mut framed = read(evidence);
    framed["later"] = read("old.json")["checkpoint"].clone();
    fs::write(rig.path("framed.json"), framed.to_string()).unwrap();
    rig.run("proof evidence framed.json --genesis genesis.block", 1, "was signed after").await;

    let forked = format!("two different histories of its first {height} blocks");
    let evidence = format!("state.fork-{height}.json");
    assert_eq!(rig.order("other", 3).await, height);
    rig.run(ONCE, 1, &forked).await;
    check(&rig, &evidence, &forked, &[]).await;
    rig.order("more", 4).await;
    rig.run(ONCE, 1, &evidence).await;
    let changes: [fn(&mut Value); 4] = [
        |it| it["prefix"] = Value::Null,
        |it| it["prefix"]["root"] = "0".repeat(64).into(),
        |it| it["prefix"]["proof"][0] = "0".repeat(64).into(),
        |it| {
            it["later"]["note"] =
                it["later"]["note"].as_str().unwrap().replacen('\n', "\n1", 1).into()
        },
    ];
    check(&rig, &evidence, &forked, &changes).await;

    // The fork is sound in itself, and continues what was seen before it began.
    let from_before = ONCE.replace("state.json", "old.json");
    for audit in ["audit", "audit --data chain/0", &from_before] {
        rig.run(&format!("{audit} --receipt kept-1.json"), 0, "default is").await;
        rig.run(&format!("{audit} {receipts}"), 1, "\"lost-0\" is no longer on the chain").await;
    }
}

#[tokio::test]
async fn restore_starts_a_new_origin_and_is_a_fork_until_it_is_accepted() {
    let mut rig = Rig::start(1).await;
    rig.order("kept", 1).await;
    rig.run("chain backup backup", 0, "").await;
    let (height, old_key) = (rig.order("lost", 2).await, rig.log_key().await);
    rig.run(ONCE, 0, "is consistent").await;
    rig.keep_copy().await;

    rig.stop().await;
    fs::remove_dir_all(rig.path("chain/0/default")).unwrap();
    rig.run(
        "chain restore --from backup --identity chain/identity --data chain/0",
        0,
        "locked down",
    )
    .await;
    rig.processes.push(rig.spawn(0));
    let is_waiting = |why: &String| why.contains("until it is resumed");
    rig.log(0, |log| log.reason.as_ref().is_some_and(is_waiting)).await;
    rig.run(ONCE, 2, "signs no checkpoint until it is resumed").await;
    eventually("consent", async || rig.chain().resume().await.ok()).await;
    rig.order("new", 1).await;

    let hash = rig.json("audit", 1).await["restores"][0]["hash"].as_str().unwrap().to_owned();
    let origin = old_key.split_once('+').unwrap().0;
    assert!(rig.log_key().await.starts_with(&format!("{origin}/{hash}+")));
    let accept = format!("--accept-restore {hash}");
    rig.run(ONCE, 1, &accept).await;
    check(&rig, &format!("state.restore-{height}.json"), &hash, &[]).await;
    rig.run(&format!("audit --follow --once --state new.json --log-key {old_key}"), 1, &accept)
        .await;
    rig.run(&format!("{ONCE} {accept}"), 0, "is consistent").await;
    rig.order("newer", 1).await;
    rig.run(ONCE, 0, "is consistent").await;

    rig.revert_to_copy().await;
    rig.run(&format!("{ONCE} {accept}"), 1, "a history with a restore, and one without").await;
}

#[tokio::test]
async fn state_that_cannot_be_trusted_is_refused_and_kept() {
    let (rig, other) = tokio::join!(Rig::start(1), Rig::start(1));
    other.run(ONCE, 0, "is consistent").await;
    let of_other = fs::read_to_string(other.path("state.json")).unwrap();
    let newer = of_other.replace("\"version\": 1", "\"version\": 2");
    for (content, words) in [
        (&*of_other, "belongs to another log"),
        (&newer, "it has version 2"),
        ("", "it is empty"),
        ("{}", "its `format` is not"),
    ] {
        fs::write(rig.path("state.json"), content).unwrap();
        rig.run(ONCE, 2, words).await;
        assert_eq!(fs::read_to_string(rig.path("state.json")).unwrap(), content);
    }
    rig.run("audit --follow --state new.json", 2, "--genesis, or its verifier key").await;
    let line = format!("audit --follow --state new.json --log-key {}", other.log_key().await);
    rig.run(&line, 2, "belongs to another log").await;
}
