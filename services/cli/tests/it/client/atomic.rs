//! Tests atomic groups from the request to the Committer's state, and through exports and restores.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures_util::future::join_all;
use selvage_client::rest::{BulkResult, NewEvent, Status, Wait};

use super::*;
use crate::service::HTTP;

const SPLIT: &str = "entity_id,event_type,event_id,expected_version,kg
PALLET-1,split,split-1,0,100
PALLET-1A,packed,split-1a,new,150
PALLET-1B,packed,split-1b,,150
";

/// Sends a group again and again until it has its final status, which all its events must share.
async fn settle(chain: &Chain, events: &[NewEvent]) -> Status {
    eventually("a final status", async || {
        let answer = match chain.submit_atomic(events, Some(Wait::Committed)).await {
            Err(error) if error.status().is_none_or(|status| status == 503) => return None,
            answer => answer.unwrap(),
        };
        let status = |result: &BulkResult| match result {
            BulkResult::Accepted(it) => {
                Some(it.status).filter(|it| !matches!(it, Status::Pending | Status::Ordered))
            }
            BulkResult::Refused(_) => None,
        };
        let mut statuses: Vec<_> = answer.results.iter().map(status).collect::<Option<_>>()?;
        statuses.dedup();
        assert_eq!(statuses.len(), 1, "{answer:?}");
        statuses.pop()
    })
    .await
}

#[tokio::test]
async fn racing_groups_are_whole_or_absent_after_kill_9() {
    const ROUNDS: u64 = 30;
    let mut sandbox = Sandbox::open("").await;
    let (chain, settled) = (sandbox.chain(), AtomicUsize::new(0));
    // In each round, three clients try to take a piece off the same version of one pallet.
    let race = async |client| {
        for round in 0..ROUNDS {
            let id = format!("{client}-{round}");
            let mut pallet = NewEvent::new("PALLET", "split").id(format!("{id}-pallet"));
            pallet.expected_version = Some(round.checked_sub(1));
            settle(&chain, &[NewEvent::new(&id, "packed").id(&id), pallet]).await;
            settled.fetch_add(1, SeqCst);
        }
    };
    let crash = async {
        for count in [10, 45] {
            eventually("progress", async || (settled.load(SeqCst) >= count).then_some(())).await;
            sandbox.kill().await;
            sandbox.start("").await;
        }
    };
    tokio::join!(join_all((0..3).map(race)), crash);

    let (events, mut statuses) = (sandbox.values("event export").await, HashMap::new());
    for [piece, pallet] in events.as_chunks().0 {
        assert_eq!(piece["atomic_group"]["id"], pallet["atomic_group"]["id"]);
        assert_eq!(piece["status"], pallet["status"]);
        let state = chain.state(piece["entity_id"].as_str().unwrap()).await;
        assert_eq!(state.is_ok(), piece["status"] == "committed");
        *statuses.entry(piece["status"].as_str().unwrap()).or_insert(0) += 1;
    }
    assert_eq!(statuses, [("committed", ROUNDS), ("conflict", 2 * ROUNDS)].into());
    assert_eq!(chain.state("PALLET").await.unwrap().version, ROUNDS - 1);
}

#[tokio::test]
async fn a_file_commits_as_one_group_and_its_export_imports_as_one() {
    let sandbox = Sandbox::with_rule("").await;
    sandbox.write("split.csv", SPLIT);
    sandbox.write("late.csv", SPLIT.replace("split-1", "late-1").replace("1B", "1C"));
    sandbox.write("light.csv", SPLIT.replace(",,150", ",,0"));
    sandbox.write("part.csv", SPLIT.replace("split-1b", "other"));
    sandbox.run("event send PALLET-1 packed --id first", 0, "committed").await;
    for (file, code, words) in [
        ("light.csv", 1, "'split-1b' of the atomic group failed a rule: too light"),
        ("split.csv", 0, "3 imported"),
        ("split.csv", 0, "3 already on the chain"),
        ("part.csv", 1, "an event_id of its atomic group is taken"),
        ("late.csv --dry-run", 1, "3 failed"),
        ("late.csv", 1, "3 failed"),
    ] {
        sandbox.run(&format!("event import --atomic {file}"), code, words).await;
    }
    let statuses = json!([["committed"; 4].as_slice(), &["conflict"; 3]].concat());
    assert_eq!(sandbox.exported("", "/status").await, statuses);
    sandbox.run("entity trace PALLET-1C", 0, "conflict").await;
    for (id, status) in [("split-1b", "COMMITTED"), ("late-1b", "ABORTED_MVCC_CONFLICT")] {
        let request = HTTP.get(format!("http://{}/api/state/transactions/{id}", sandbox.address));
        let found: Value =
            request.header("X-API-Key", KEY).send().await.unwrap().json().await.unwrap();
        assert_eq!((&found["tx_id"], &found["status"]), (&json!(id), &json!(status)), "{found}");
    }
    sandbox.write("receipt.json", sandbox.run("proof get split-1a", 0, "").await);
    sandbox.run("proof genesis --output genesis", 0, "").await;
    sandbox
        .run("proof verify receipt.json --genesis genesis", 0, r#"events "split-1", "split-1a""#)
        .await;

    // Without outcomes, only sending the losing group as a group keeps PALLET-1C from committing.
    for format in ["jsonl", "csv"] {
        let export = format!("event export --format {format} --wait ordered");
        sandbox.write("all", sandbox.run(&export, 0, "").await);
        sandbox.write(
            "part",
            sandbox.run(&format!("{export} --entity-prefix PALLET-1C"), 0, "").await,
        );
        sandbox.run("event import all", 1, "0 imported").await;
        sandbox.run(&format!("chain create --chain {format}"), 0, "").await;
        sandbox.run(&format!("event import part --chain {format}"), 1, "are not next to it").await;
        sandbox
            .run(
                &format!("event import all --chain {format}"),
                1,
                "4 imported, 1 left out, 3 failed",
            )
            .await;
        assert_eq!(sandbox.exported(&format!("--chain {format}"), "/status").await, statuses);
    }
    sandbox.write("part", sandbox.run("event export --entity-prefix PALLET-1B", 0, "").await);
    sandbox.run("event import part", 0, "1 already on the chain").await;
    assert_eq!(sandbox.exported("", "/status").await, statuses);
}

#[tokio::test]
async fn an_import_never_sends_a_group_in_pieces() {
    let sandbox = Sandbox::open("").await;
    sandbox.write("split.csv", SPLIT);
    sandbox.write("late.csv", SPLIT.replace("split-1", "late-1"));
    sandbox.write("again.csv", SPLIT.replace("split-1", "late-1").replace(",0,100", ",1,100"));
    sandbox.run("event send PALLET-1 packed --id first", 0, "committed").await;
    sandbox.run("event import --atomic split.csv", 0, "3 imported").await;
    let export = sandbox.run("event export --format jsonl", 0, "").await;
    let [first, a, b, c] = export.lines().collect::<Vec<_>>()[..] else { panic!("{export}") };
    sandbox.write("sorted.jsonl", [a, first, b, c].join("\n"));
    sandbox.write("damaged.jsonl", [first, a, b, &c.replace("packed", "")].join("\n"));

    sandbox.run("chain create --chain copy", 0, "").await;
    sandbox.run("event import sorted.jsonl --chain copy", 1, "not next to each other").await;
    let skipping = "event import damaged.jsonl --chain copy --skip-bad-rows";
    sandbox.run(skipping, 1, "only part of an atomic group").await;
    assert_eq!(sandbox.exported("--chain copy", "/status").await, json!([]));

    // The events of a group that lost a conflict are not reported as already imported.
    sandbox.run("event import --atomic late.csv", 1, "3 failed").await;
    sandbox.run("event import --atomic again.csv", 1, "0 imported, 3 bad").await;
}

#[tokio::test]
async fn a_restore_orders_a_pending_group_and_does_not_repeat_an_ordered_one() {
    let mut sandbox = Sandbox::open("--data old --set batching.batch-timeout=60s").await;
    let chain = sandbox.chain();
    let group = |ids: [&str; 2]| ids.map(|id| NewEvent::new(id, "packed").id(id));
    assert_eq!(settle(&chain, &group(["a", "b"])).await, Status::Committed);
    chain.submit_atomic(&group(["c", "d"]), None).await.unwrap();
    sandbox.run("chain backup backup", 0, "").await;
    sandbox.kill().await;

    let restore = "chain restore --identity old/default/identity --data new";
    sandbox.run(&format!("{restore} --from backup --from old"), 0, "locked down").await;
    sandbox.start("--data new").await;
    sandbox.run("chain resume", 0, "").await;
    sandbox.run("event status d --wait committed --timeout 60s", 0, "committed").await;
    sandbox.run("event send a packed --id a", 1, "409").await;
    let entities = sandbox.exported("", "/entity_id").await;
    assert_eq!(entities, json!(["a", "b", "SYSTEM", "c", "d", "SYSTEM"]));
    assert_eq!(sandbox.chain().stats().await.unwrap().total_events, 2 + 6);
}
