//! Tests the client commands for events, entities, state, blocks and keys.

use std::os::unix::fs::PermissionsExt;

use selvage_client::rest::{Error, FeedQuery};
use selvage_testkit::Postgres;

use super::*;

#[tokio::test]
async fn an_event_is_sent_followed_and_read_back_with_its_outcome() {
    let sandbox = Sandbox::with_rule("").await;
    let first =
        "event send P-1 packed kg=412.50 lot=007 --id e1 --expected-version new --timeout 60s";
    sandbox.run(first, 0, "committed").await;
    sandbox.run(first, 0, "sent before").await;
    sandbox.run("event send P-1 other --id e1", 1, "other content").await;
    sandbox
        .run("event send P-1 lost --id e2 --expected-version 7 --timeout 60s", 1, "conflict")
        .await;
    sandbox.run("event send P-1 packed kg=0 --id e3 --timeout 60s", 1, "too light").await;
    sandbox.run("event send P-2 \u{1b}[2J --timeout 60s", 0, "committed").await;
    sandbox.run("event send P-1 packed --details [1]", 1, "a JSON object").await;
    sandbox.run("event send P-1 packed --occurred-at 20260301", 1, "may be a date").await;
    sandbox.run("event send P-1 packed kg", 2, "weight=412.5").await;

    assert_eq!(sandbox.values("event status e1 --wait committed --json").await[0]["block"], 3);
    sandbox.run("event status e3", 1, "rejected").await;
    sandbox.run("event status e4", 3, "no event \"e4\"").await;

    let trace = sandbox.run("entity trace P-1", 0, r#"{"kg":412.50,"lot":"007"}"#).await;
    let statuses: Vec<_> =
        trace.lines().map(|line| line.split_whitespace().nth(3).unwrap()).collect();
    assert_eq!(statuses, ["STATUS", "committed", "conflict"]);
    assert_eq!(sandbox.values("entity trace P-1 --json").await[1]["status"], "conflict");
    sandbox.run("entity trace P-3", 3, "no events").await;

    let mut state = sandbox.values("state get P-1 --json").await.remove(0);
    let mut take = |name| state.as_object_mut().unwrap().remove(name).unwrap();
    assert!(take("chain") == "default" && take("height").is_u64());
    assert_eq!((&state["version"], &state["value"]["event_id"]), (&json!(0), &json!("e1")));
    sandbox.run("state get P-3", 3, "no key").await;
    assert!(!sandbox.run("state list --prefix P-", 0, r"\u{1b}[2J").await.contains('\u{1b}'));
    assert_eq!(sandbox.values("state list --limit 1 --json").await, [state]);

    sandbox.run("block get 3", 0, "packed").await;
    sandbox.run("block get 99", 3, "not found").await;
    let head = sandbox.values("block get latest --json").await.remove(0);
    assert_eq!(sandbox.values("chain status --json").await[0]["latest_block_hash"], head["hash"]);
    let (followed, _) = tokio::join!(
        sandbox.values("block follow --from 5 --count 2 --json"),
        sandbox.run("event send P-9 late --wait accepted", 0, "pending"),
    );
    assert_eq!((&followed[0], &followed[1]["events"][0]["entity_id"]), (&head, &json!("P-9")));
}

#[tokio::test]
async fn a_name_that_a_path_cannot_hold_is_read_back_as_itself() {
    let sandbox = Sandbox::open("").await;
    let names = ["..", ".", "a\tb", "a\r\nb", "ab", "~", "%2e%2e", "a/../b", "a\\b?c#d"];
    let events = names.map(|it| json!({"entity_id": it, "event_type": "e", "event_id": it}));
    sandbox.write("events.json", json!(events).to_string());
    sandbox.run("event import events.json --patience 2m", 0, "9 imported").await;
    sandbox.run("event export", 0, "committed").await;
    for name in names {
        let trace = sandbox.values(&format!("entity trace {name} --json")).await;
        assert_eq!((trace.len(), &trace[0]["event_id"]), (1, &json!(name)));
        assert_eq!(sandbox.values(&format!("state get {name} --json")).await[0]["key"], name);
        assert_eq!(sandbox.chain().outcome(name, None).await.unwrap().event_id, name);
        sandbox.run(&format!("proof get {name}"), 0, &json!(name).to_string()).await;
    }
    sandbox.run("chain status --chain ..", 1, "Invalid chain").await;
}

#[tokio::test]
async fn exit_codes_tell_a_lockdown_a_bad_key_and_a_missing_server_apart() {
    let mut sandbox = Sandbox::open("").await;
    sandbox.run("chain status", 0, "active").await;
    sandbox.run("chain lockdown", 0, "locked down").await;
    sandbox.run("chain status", 1, "lockdown").await;
    let (_, unread) = std::io::pipe().unwrap();
    let status =
        within("the status", sandbox.command("chain status").stdout(unread).status()).await;
    assert_eq!(status.unwrap().code(), Some(1));
    sandbox.run("event send P-1 packed --timeout 0s", 5, "locked down").await;
    sandbox.write("rows.csv", "entity_id,event_type\nP-1,packed");
    sandbox.run("event import rows.csv --patience 0s", 5, "locked down").await;
    sandbox.run("chain resume", 0, "resumed").await;
    sandbox.run("chain status --chain other", 3, "not found").await;
    sandbox.run("chain status --api-key wrong", 4, "SELVAGE_API_KEY").await;
    sandbox.run("completions bash", 0, "--entity-column").await;
    sandbox.kill().await;
    sandbox.run("event export", 5, "SELVAGE_URL").await;
}

#[tokio::test]
async fn a_generated_key_signs_events_and_imports() {
    let sandbox = Sandbox::open("--set certification.signature-required=true").await;
    let sender = sandbox.run("key generate erp.key", 0, "0x").await;
    assert_eq!(sandbox.path("erp.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.run("key generate erp.key", 1, "exists").await;
    sandbox.run("key show erp.key", 0, &sender).await;
    sandbox.run("event send P-1 packed --timeout 60s", 1, "rejected").await;
    sandbox.run("event send P-1 packed --key dev.yaml", 1, "private key").await;
    sandbox.run("event send P-1 packed kg=1.5 --key erp.key --timeout 60s", 0, "committed").await;
    sandbox.numbered_rows("rows.csv", 1);
    sandbox.run("event import rows.csv --key erp.key", 0, "1 imported").await;
    assert_eq!(sandbox.exported("", "/signature_scheme").await, json!(["jws", "jws"]));
    assert_eq!(sandbox.exported("", "/sender").await, json!([sender.trim(), sender.trim()]));
}

#[tokio::test]
async fn the_sql_view_shows_every_entity_whatever_its_event_holds() {
    let url = Postgres::shared().database().await;
    let sandbox = Sandbox::open(&format!("--database {url}")).await;
    let events = [
        r#"{"entity_id":"a","event_type":"packed","kg":1}"#,
        r#"{"entity_id":"a","event_type":"o'clock","kg":412.50}"#,
        r#"{"entity_id":"b\u0000","event_type":"e","x":"\\u0000\\\u0000"}"#,
        r#"{"entity_id":"c","event_type":"e","x":1e-99999}"#,
    ];
    sandbox.write("events.jsonl", events.join("\n"));
    sandbox.run("event import events.jsonl", 0, "4 imported").await;
    sandbox.run("event export", 0, "committed").await;

    let select = "SELECT concat_ws(' ', entity_id, version, event_type, details ->> 'kg', \
        details ->> 'x', recorded_at < now()) FROM entity_state ORDER BY key";
    let rows = Postgres::connect(&url).await.query(select, &[]).await.unwrap();
    let rows: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    assert_eq!(rows, ["a 1 o'clock 412.50 t", "b\u{1a} 0 e \\u0000\\\u{1a} t", "0"]);
}

#[tokio::test]
async fn a_feed_whose_block_was_lost_in_a_restore_is_told_where_the_histories_part() {
    let mut sandbox = Sandbox::open("--data 0").await;
    let mut partings = Vec::new();
    for round in 1..=2 {
        let (chain, query) =
            (sandbox.chain(), |cursor| FeedQuery { cursor, ..FeedQuery::default() });
        let send = async |sandbox: &Sandbox, entity: &str| {
            sandbox.run(&format!("event send {entity} in --timeout 60s"), 0, "committed").await;
            let (mut feed, mut last) = (chain.feed(&query(None)).await.unwrap(), None);
            while let Some(event) = feed.next().await.unwrap() {
                last = Some(event.cursor);
            }
            last.unwrap()
        };
        partings.push(send(&sandbox, "kept").await);
        sandbox.run(&format!("chain backup backup-{round}"), 0, "verified").await;
        let lost = send(&sandbox, "lost").await;
        sandbox.kill().await;
        let restore = "chain restore --identity 0/default/identity";
        sandbox.run(&format!("{restore} --data {round} --from backup-{round}"), 0, "").await;
        sandbox.start(&format!("--data {round}")).await;

        // The event that records the restore is still pending in the first round, and is in a block
        // in the second.
        for _ in 0..2 {
            let error = chain.feed(&query(Some(lost.clone()))).await.unwrap_err();
            assert_eq!(error.diverged_at(), partings.last().map(String::as_str));
            assert!(error.to_string().contains(&partings[round - 1]), "{error}");
            let Error::Refused(refusal) = error else { panic!("{error}") };
            let restores = refusal.other["restores"].as_array().unwrap().iter();
            assert_eq!(Value::from_iter(restores.map(|it| it["cursor"].clone())), json!(partings));
            sandbox.run("chain resume", 0, "").await;
            send(&sandbox, "new").await;
        }
    }
}
