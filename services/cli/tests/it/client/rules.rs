//! Tests rules that see the entity, corrections and rejections on `selvage dev`, and `selvage rules
//! test`.

use std::collections::BTreeSet;

use selvage_client::rest::{
    BulkResult, Chain, Direction, LineageQuery, Moment, NewEvent, Status, Wait,
};
use selvage_model::entities::{ENTITIES, Model, Rules, Verdict, Workload};
use selvage_testkit::{eventually, fixture, seeds};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{KEY, Sandbox};

const SHIP_ONCE: &str = "certification:
  rules:
    - expression: event.event_type != 'shipped' || ('received' in entity.types && !('shipped' in entity.types))
      message: a received pallet is shipped once
    - expression: \"!has(event.occurred_at) || occurred_at <= now + duration('5m')\"
      message: an event cannot lie in the future
";

async fn with_settings(settings: impl AsRef<[u8]>, arguments: &str) -> Sandbox {
    let mut sandbox = Sandbox::configure();
    sandbox.write("dev.yaml", settings);
    sandbox.start(arguments).await;
    sandbox
}

/// Sends one event or an atomic group until it has a final status, and returns that with its message.
async fn settled(chain: &Chain, events: &[Value]) -> (Status, String) {
    eventually("a final status", async || {
        let answer = chain.submit_atomic(events, Some(Wait::Committed)).await.ok()?;
        let BulkResult::Accepted(outcome) = answer.results.into_iter().next()? else { return None };
        let is_final = !matches!(outcome.status, Status::Pending | Status::Ordered);
        is_final.then_some((outcome.status, outcome.message))
    })
    .await
}

#[tokio::test]
async fn race_to_ship_has_one_winner_and_the_loser_is_listed_and_counted() {
    let mut sandbox = Sandbox::configure();
    let other = KEY.replace('0', "f");
    let holder =
        |name, scope| json!({"user_id": name, "organisation": name, "permissions": [scope]});
    sandbox.write(
        "keys.json",
        json!({KEY: holder("erp", "all"), &other: holder("wms", "events")}).to_string(),
    );
    sandbox.write("dev.yaml", SHIP_ONCE);
    sandbox.start("--api-keys keys.json").await;
    let chain = sandbox.chain();
    sandbox.run("event send P received", 0, "committed").await;
    let ship = async |id| {
        chain.submit(&NewEvent::new("P", "shipped").id(id), Some(Wait::Committed)).await.unwrap()
    };
    let mut race: [_; 2] = tokio::join!(ship("one"), ship("two")).into();
    race.sort_by_key(|outcome| outcome.success);
    assert_eq!([race[0].status, race[1].status], [Status::Rejected, Status::Committed]);

    let event = |id, entity, kind| NewEvent::new(entity, kind).id(id);
    let bulk =
        [event("a", "Q", "shipped"), event("b", "Q", "received"), event("c", "Q", "shipped")];
    let tried = chain.dry_run().await.unwrap().submit_bulk(&bulk).await.unwrap();
    assert_eq!(tried.rejected, 1);
    let answer = chain.submit_bulk(&bulk, Some(Wait::Committed)).await.unwrap();
    assert_eq!((answer.accepted, answer.rejected, answer.refused), (3, 1, 0));
    let group = [event("g1", "R", "received"), event("g2", "Q", "shipped")];
    assert_eq!(chain.submit_atomic(&group, Some(Wait::Ordered)).await.unwrap().rejected, 2);
    let future = format!(
        "event send P moved secret=1 --id late --occurred-at 2262-01-01T00:00:00Z --api-key {other}"
    );
    sandbox.run(&future, 1, "an event cannot lie in the future").await;

    sandbox.kill().await;
    sandbox.start("--api-keys keys.json").await;
    let (mut listed, mut cursor) = (Vec::new(), None);
    while listed.is_empty() || cursor.is_some() {
        let page = chain.rejections(2, cursor.as_deref()).await.unwrap();
        listed.extend(page.rejections.into_iter().map(|it| it.event_id));
        cursor = page.next_cursor;
    }
    assert_eq!(listed, ["late", "g2", "g1", "a", &race[0].event_id]);
    assert_eq!(chain.status().await.unwrap().rejected_events, Some(5));
    let own = sandbox.values(&format!("event rejections --json --api-key {other}")).await;
    assert_eq!(own.len(), 1);
    assert_eq!((&own[0]["event_id"], &own[0]["submitted_by"]), (&json!("late"), &json!("wms")));
    sandbox.run("event rejections --limit 4", 0, "a received pallet is shipped once").await;
}

#[tokio::test]
async fn statuses_details_and_lineage_equal_the_models_across_kills_and_both_views_agree() {
    for seed in seeds(0..2) {
        let rules = [Rules::Quick, Rules::Slow][seed as usize % 2];
        let settings =
            json!({"certification": rules.settings(), "journal": {"snapshot-bytes": 20_000}});
        let mut sandbox = with_settings(settings.to_string(), "").await;
        let (chain, mut model, mut workload) =
            (sandbox.chain(), Model::new(rules), Workload::new(seed));
        let mut expected = Vec::new();
        for turn in 1..=100 {
            let events = workload.entry(&model);
            chain.submit_atomic(&events, None).await.unwrap();
            expected.push((model.submit(&events), events));
            if turn % 40 == 0 {
                sandbox.kill().await;
                sandbox.start("").await;
            }
        }
        for (verdict, events) in &expected {
            let (status, message) = settled(&chain, events).await;
            let agrees = match verdict {
                Verdict::Committed => status == Status::Committed,
                Verdict::Conflict => status == Status::Conflict,
                Verdict::Rejected(part) => status == Status::Rejected && message.contains(part),
            };
            assert!(agrees, "seed {seed}: {events:?} is {verdict:?}, not {status}: {message}");
        }
        let correction =
            |id: &Value| model.corrected_by(id).map_or(Value::Null, |it| it["event_id"].clone());
        let ids = Vec::from_iter(expected.iter().flat_map(|it| &it.1).map(|it| &it["event_id"]));
        for (id, outcome) in ids.iter().zip(chain.outcomes(&ids, None).await.unwrap()) {
            assert_eq!(json!(outcome.unwrap().corrected_by), correction(id), "seed {seed}: {id}");
        }
        for entity in ENTITIES {
            let state = chain.entity(entity, &Moment::Now).await.unwrap();
            let details: Value = serde_json::from_str(state.details.unwrap().get()).unwrap();
            let last = state.last_event_id.unwrap_or_default();
            let history = json!({"details": details, "types": state.types, "version": state.version, "last": last});
            assert_eq!(history, model.view(entity), "seed {seed}");
            let dry_run = chain.dry_run().await.unwrap();
            assert!(
                dry_run.submit(&Model::probe(entity, &history)).await.unwrap().success,
                "seed {seed}"
            );
            assert!(!dry_run.submit(&Model::probe(entity, &json!({}))).await.unwrap().success);

            let back =
                LineageQuery { direction: Direction::Back, depth: Some(1), ..Default::default() };
            let links = chain.lineage(entity, &back).await.unwrap().links;
            assert_eq!(
                BTreeSet::from_iter(links.into_iter().map(|it| it.from)),
                model.inputs(entity),
                "seed {seed}"
            );
            for event in chain.trace(entity, None).await.unwrap().events {
                let event: Value = serde_json::from_str(event.get()).unwrap();
                assert_eq!(event["corrected_by"], correction(&event["event_id"]), "seed {seed}");
            }
        }
        // The same rules, run offline on the export, pass everything that is in a block.
        sandbox.write("all.jsonl", sandbox.run("event export", 0, "").await);
        sandbox.run("rules test dev.yaml all.jsonl", 0, "rejected: 0").await;
    }
}

#[tokio::test]
async fn chain_of_release_0_1_0_gets_its_views_by_itself() {
    let mut sandbox = Sandbox::configure();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture("data/0.1.0.tar.gz")).arg("--one-top-level=old");
    assert!(tar.current_dir(&sandbox.directory).status().await.unwrap().success());
    sandbox.write("dev.yaml", json!({"certification": Rules::Quick.settings()}).to_string());
    sandbox.start("--data old").await;
    let chain = sandbox.chain();
    // Of the 15 events, one was rejected, one lost on its version, and the last is in no block yet.
    let view = json!({"details": {}, "types": {"moved": 13}, "version": 12, "last": "pending"});
    let dry_run = chain.dry_run().await.unwrap();
    assert!(dry_run.submit(&Model::probe("P-1", &view)).await.unwrap().success);
    let correct = |id, original| {
        [
            json!({"event_id": id, "entity_id": "P-1", "event_type": "received", "corrects": original}),
        ]
    };
    assert_eq!(settled(&chain, &correct("of-a-conflict", "stale")).await.0, Status::Rejected);
    assert_eq!(settled(&chain, &correct("fix", "moved-3")).await.0, Status::Committed);
    sandbox.run("event send P-1 shipped", 0, "committed").await;
    sandbox.run("event status moved-3", 0, "fix").await;
    sandbox.run("event rejections", 0, "it is bad").await;
}

#[tokio::test]
async fn restored_chain_knows_its_rules_and_records_a_change_after_the_restore() {
    let mut sandbox = with_settings(SHIP_ONCE, "--data old").await;
    sandbox.run("event send P received", 0, "committed").await;
    sandbox.run("chain backup backup", 0, "new and verified").await;
    sandbox.kill().await;
    sandbox
        .run(
            "chain restore --from backup --identity old/default/identity --data new",
            0,
            "locked down",
        )
        .await;
    sandbox.write("dev.yaml", "{}");
    sandbox.start("--data new").await;
    sandbox.run("chain status", 1, "not those in force").await;
    sandbox.run("chain resume", 0, "").await;
    sandbox.run("event send Q shipped", 0, "committed").await;
    let own = sandbox.values("entity trace SYSTEM --json").await;
    let types = Vec::from_iter(own.iter().map(|event| &event["event_type"]));
    assert_eq!(types, ["rules_changed", "restore", "rules_changed", "chain_resumed"]);
    sandbox.run("audit --data new", 1, "not accepted; nothing else is wrong").await;
}

#[tokio::test]
async fn rules_test_reports_the_examples_that_do_not_get_their_verdicts() {
    let sandbox = Sandbox::configure();
    sandbox.write("rules.yaml", SHIP_ONCE);
    sandbox.run("rules test rules.yaml", 0, "The rules are valid").await;
    let event = |kind, more: Value| {
        let mut event =
            json!({"entity_id": "P", "event_type": kind, "now": "2026-03-01T08:00:00Z"});
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        event
    };
    let examples = [
        event("shipped", json!({"expect": "rejected"})),
        event("received", json!({"group": "g"})),
        event("received", json!({"group": "g", "entity_id": "Q"})),
        event("moved", json!({"occurred_at": "2026-03-01T08:06:00Z", "message": "future"})),
        event("shipped", json!({"event_id": "s"})),
        event("shipped", json!({"corrects": "s"})),
    ];
    let lines = examples.iter().map(|it| format!("{it}\r\n\r\n")).collect::<String>();
    let utf_16 = format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let array = format!("\u{feff}{:#}", json!(examples));
    for content in [
        lines.clone().into_bytes(),
        utf_16,
        array.into(),
        json!({"events": examples}).to_string().into(),
    ] {
        sandbox.write("examples", content);
        let output = sandbox
            .run("rules test rules.yaml examples", 0, "events: 6, rejected: 2, not as expected: 0")
            .await;
        assert_eq!(output, "");
    }
    sandbox.write("more", event("shipped", json!({})).to_string());
    let output = sandbox.run("rules test rules.yaml examples more", 1, "not as expected: 1").await;
    assert_eq!(output, "#7 of P is rejected: a received pallet is shipped once\n");
    for (content, words) in [
        ("", "holds no event"),
        ("entity_id,event_type", "not JSON"),
        (r#"{"entity": "P"}"#, "event 1"),
    ] {
        sandbox.write("bad", content);
        sandbox.run("rules test rules.yaml bad", 1, words).await;
    }
    sandbox.write("rules.yaml", SHIP_ONCE.replace("entity.types", "entity.type"));
    sandbox.run("rules test rules.yaml", 1, "`entity` has no field `type`").await;
}
