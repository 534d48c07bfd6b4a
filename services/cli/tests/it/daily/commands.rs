//! Tests the client commands for events, entities, state, blocks and keys.

use std::os::unix::fs::PermissionsExt;

use selvage_client::rest::{Error, FeedQuery};
use selvage_testkit::Postgres;

use super::*;

#[tokio::test]
async fn an_event_is_sent_followed_and_read_back_with_its_outcome() {
    let desk = Desk::open("").await;
    let first =
        "event send P-1 packed kg=412.50 lot=007 --id e1 --expected-version new --timeout 60s";
    desk.run(first, 0, "committed").await;
    desk.run(first, 0, "sent before").await;
    desk.run("event send P-1 other --id e1", 1, "other content").await;
    desk.run("event send P-1 lost --id e2 --expected-version 7 --timeout 60s", 1, "conflict").await;
    desk.run("event send P-1 packed kg=0 --id e3 --timeout 60s", 1, "too light").await;
    desk.run("event send P-2 \u{1b}[2J --timeout 60s", 0, "committed").await;
    desk.run("event send P-1 packed --details [1]", 1, "a JSON object").await;
    desk.run("event send P-1 packed --occurred-at 20260301", 1, "may be a date").await;
    desk.run("event send P-1 packed kg", 2, "weight=412.5").await;

    assert_eq!(desk.values("event status e1 --wait committed --json").await[0]["block"], 2);
    desk.run("event status e3", 1, "rejected").await;
    desk.run("event status e4", 3, "no event \"e4\"").await;

    let trace = desk.run("entity trace P-1", 0, r#"{"kg":412.50,"lot":"007"}"#).await;
    let statuses: Vec<_> =
        trace.lines().map(|line| line.split_whitespace().nth(3).unwrap()).collect();
    assert_eq!(statuses, ["STATUS", "committed", "conflict"]);
    assert_eq!(desk.values("entity trace P-1 --json").await[1]["status"], "conflict");
    desk.run("entity trace P-3", 3, "no events").await;

    let mut state = desk.values("state get P-1 --json").await.remove(0);
    let mut take = |name| state.as_object_mut().unwrap().remove(name).unwrap();
    assert!(take("chain") == "default" && take("height").is_u64());
    assert_eq!((&state["version"], &state["value"]["event_id"]), (&json!(0), &json!("e1")));
    desk.run("state get P-3", 3, "no key").await;
    assert!(!desk.run("state list --prefix P-", 0, r"\u{1b}[2J").await.contains('\u{1b}'));
    assert_eq!(desk.values("state list --limit 1 --json").await, [state]);

    desk.run("block get 2", 0, "packed").await;
    desk.run("block get 99", 3, "not found").await;
    let head = desk.values("block get latest --json").await.remove(0);
    assert_eq!(desk.values("chain status --json").await[0]["latest_block_hash"], head["hash"]);
    let (followed, _) = tokio::join!(
        desk.values("block follow --from 4 --count 2 --json"),
        desk.run("event send P-9 late --wait accepted", 0, "pending"),
    );
    assert_eq!((&followed[0], &followed[1]["events"][0]["entity_id"]), (&head, &json!("P-9")));
}

#[tokio::test]
async fn a_name_that_a_path_cannot_hold_is_read_back_as_itself() {
    let desk = Desk::open("").await;
    let names = ["..", ".", "a\tb", "a\r\nb", "ab", "~", "%2e%2e", "a/../b", "a\\b?c#d"];
    let events = names.map(|it| json!({"entity_id": it, "event_type": "e", "event_id": it}));
    desk.write("events.json", json!(events).to_string());
    desk.run("event import events.json --patience 2m", 0, "9 imported").await;
    desk.run("event export", 0, "committed").await;
    for name in names {
        let trace = desk.values(&format!("entity trace {name} --json")).await;
        assert_eq!((trace.len(), &trace[0]["event_id"]), (1, &json!(name)));
        assert_eq!(desk.values(&format!("state get {name} --json")).await[0]["key"], name);
        assert_eq!(desk.chain().outcome(name, None).await.unwrap().event_id, name);
        desk.run(&format!("proof get {name}"), 0, &json!(name).to_string()).await;
    }
    desk.run("chain status --chain ..", 1, "Invalid chain").await;
}

#[tokio::test]
async fn exit_codes_tell_a_lockdown_a_bad_key_and_a_missing_server_apart() {
    let mut desk = Desk::open("").await;
    desk.run("chain status", 0, "active").await;
    desk.run("chain lockdown", 0, "locked down").await;
    desk.run("chain status", 1, "lockdown").await;
    let (_, unread) = std::io::pipe().unwrap();
    let status = within("the status", desk.command("chain status").stdout(unread).status()).await;
    assert_eq!(status.unwrap().code(), Some(1));
    desk.run("event send P-1 packed --timeout 0s", 5, "locked down").await;
    desk.write("rows.csv", "entity_id,event_type\nP-1,packed");
    desk.run("event import rows.csv --patience 0s", 5, "locked down").await;
    desk.run("chain resume", 0, "resumed").await;
    desk.run("chain status --chain other", 3, "not found").await;
    desk.run("chain status --api-key wrong", 4, "SELVAGE_API_KEY").await;
    desk.run("completions bash", 0, "--entity-column").await;
    desk.kill().await;
    desk.run("event export", 5, "SELVAGE_URL").await;
}

#[tokio::test]
async fn a_generated_key_signs_events_and_imports() {
    let desk = Desk::open("--set certification.signature-required=true").await;
    let sender = desk.run("key generate erp.key", 0, "0x").await;
    assert_eq!(desk.path("erp.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    desk.run("key generate erp.key", 1, "exists").await;
    desk.run("key show erp.key", 0, &sender).await;
    desk.run("event send P-1 packed --timeout 60s", 1, "rejected").await;
    desk.run("event send P-1 packed --key dev.yaml", 1, "private key").await;
    desk.run("event send P-1 packed kg=1.5 --key erp.key --timeout 60s", 0, "committed").await;
    desk.numbered_rows("rows.csv", 1);
    desk.run("event import rows.csv --key erp.key", 0, "1 imported").await;
    assert_eq!(desk.exported("", "/signature_scheme").await, json!(["jws", "jws"]));
    assert_eq!(desk.exported("", "/sender").await, json!([sender.trim(), sender.trim()]));
}

#[tokio::test]
async fn the_sql_view_shows_every_entity_whatever_its_event_holds() {
    let url = Postgres::shared().database().await;
    let desk = Desk::open(&format!("--database {url}")).await;
    let events = [
        r#"{"entity_id":"a","event_type":"packed","kg":1}"#,
        r#"{"entity_id":"a","event_type":"o'clock","kg":412.50}"#,
        r#"{"entity_id":"b\u0000","event_type":"e","x":"\\u0000\\\u0000"}"#,
        r#"{"entity_id":"c","event_type":"e","x":1e-99999}"#,
    ];
    desk.write("events.jsonl", events.join("\n"));
    desk.run("event import events.jsonl", 0, "4 imported").await;
    desk.run("event export", 0, "committed").await;

    let select = "SELECT concat_ws(' ', entity_id, version, event_type, details ->> 'kg', \
        details ->> 'x', recorded_at < now()) FROM entity_state ORDER BY key";
    let rows = Postgres::connect(&url).await.query(select, &[]).await.unwrap();
    let rows: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    assert_eq!(rows, ["a 1 o'clock 412.50 t", "b\u{1a} 0 e \\u0000\\\u{1a} t", "0"]);
}

#[tokio::test]
async fn a_feed_whose_block_was_lost_in_a_restore_is_told_where_the_histories_part() {
    let mut desk = Desk::open("--data 0").await;
    let mut partings = Vec::new();
    for round in 1..=2 {
        let (chain, query) = (desk.chain(), |cursor| FeedQuery { cursor, ..FeedQuery::default() });
        let send = async |desk: &Desk, entity: &str| {
            desk.run(&format!("event send {entity} in --timeout 60s"), 0, "committed").await;
            let (mut feed, mut last) = (chain.feed(&query(None)).await.unwrap(), None);
            while let Some(event) = feed.next().await.unwrap() {
                last = Some(event.cursor);
            }
            last.unwrap()
        };
        partings.push(send(&desk, "kept").await);
        desk.run(&format!("chain backup backup-{round}"), 0, "verified").await;
        let lost = send(&desk, "lost").await;
        desk.kill().await;
        let restore = "chain restore --identity 0/default/identity";
        desk.run(&format!("{restore} --data {round} --from backup-{round}"), 0, "").await;
        desk.start(&format!("--data {round}")).await;

        // The event that records the restore is still pending in the first round, and is in a block
        // in the second.
        for _ in 0..2 {
            let error = chain.feed(&query(Some(lost.clone()))).await.unwrap_err();
            assert_eq!(error.parted_at(), partings.last().map(String::as_str));
            assert!(error.to_string().contains(&partings[round - 1]), "{error}");
            let Error::Refused(refusal) = error else { panic!("{error}") };
            let restores = refusal.other["restores"].as_array().unwrap().iter();
            assert_eq!(Value::from_iter(restores.map(|it| it["cursor"].clone())), json!(partings));
            desk.run("chain resume", 0, "").await;
            send(&desk, "new").await;
        }
    }
}
