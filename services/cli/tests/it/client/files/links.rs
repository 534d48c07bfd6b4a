//! Tests corrections, lineage and rules over state through the commands, an import and an export.

use super::*;

impl Sandbox {
    /// Does what [`Self::exported`] does, without the chain's own events.
    async fn exported_by_clients(&self, arguments: &str, pointer: &str) -> Value {
        let events = self.values(&format!("event export {arguments}")).await;
        let sent = events.iter().filter(|event| event["entity_id"] != "SYSTEM");
        sent.map(|event| event.pointer(pointer).cloned()).collect()
    }
}

/// Starts a server that lets a pallet be shipped once, after it has been received.
pub(super) async fn guarded() -> Sandbox {
    let mut sandbox = Sandbox::configure();
    let expression = "event.event_type != 'shipped' || ('received' in entity.types && !('shipped' in entity.types))";
    let rules = json!({"rules": [{"expression": expression, "message": "not in stock"}]});
    let endpoints = [format!("127.0.0.1:{}", selvage_testkit::free_port())];
    let peer = json!({"chain": "gone", "endpoints": endpoints, "certificate-path": "gone.crt"});
    let cross_chain = json!({"prepare-timeout": "5s", "peers": [peer]});
    let config =
        json!({"api-keys-path": "keys.json", "certification": rules, "cross-chain": cross_chain});
    sandbox.write("dev.yaml", config.to_string());
    sandbox.start("").await;
    sandbox
}

#[tokio::test]
async fn correction_starts_from_its_original_and_survives_every_kind_of_export() {
    let sandbox = Sandbox::open("").await;
    let file = "event_id,entity_id,event_type,from,fixes,lot,kg,typo / a,P-1,packed,L-1;L-2,,007,1.50,x \
        / b,P-1,moved,,,,2 / c,P-2,packed,P-1 / d,P-2,packed,L-1,c";
    sandbox.import(file, "--inputs-column from --corrects-column fixes", 0, "4 imported").await;
    for (line, code, words) in [
        ("correct a lot=8 --remove typo --id e", 0, "committed"),
        ("correct a lot=8 --remove typo --id e", 0, "it was sent before"),
        ("void b reason=twice --id f", 0, "committed"),
        ("status a", 0, "corrected by  e"),
        ("correct a lot=9", 1, "has already been corrected by 'e'"),
        ("correct e --remove kilo", 1, "has no detail \"kilo\""),
        ("correct absent lot=9", 3, "has no event \"absent\""),
        ("correct e", 2, "required"),
        ("send A\"&\\N made --input P-1 --input L-2 --id g", 0, "committed"),
        ("search --entity P-1", 0, "e (corrects a)"),
        ("search lot=8 kg=1.5 --current", 0, r#"{"kg":1.50,"lot":"8"}"#),
    ] {
        sandbox.run(&format!("event {line}"), code, words).await;
    }
    sandbox.run("entity trace P-1", 0, "b (corrected by f)").await;
    sandbox.run("entity lineage L-1 --depth 1", 0, "more links beyond").await;
    sandbox.run("entity lineage L-9", 3, "is no event's input").await;
    let back = sandbox.values("entity lineage P-2 --direction back --json").await;
    assert_eq!(
        json!([back.len(), back[0]["entity_id"], back[0]["link"]["event_id"]]),
        json!([1, "L-1", "d"])
    );
    let graph = sandbox.run("entity lineage L-1 --format dot", 0, "digraph").await;
    let end = "[label=\"A\\\"&amp;\\\\N\\nmade\"];\n  \"L-1\" -> \"P-2\" [label=\"packed\"];\n  \
        \"L-1\" -> \"P-1\" [label=\"packed\"];\n  \"P-1\" -> \"A\\\"&\\\\N\" [label=\"made\"];\n}\n";
    assert!(graph.ends_with(end), "{graph}");

    let marks = json!(["e", "f", "d", null, null, null, null]);
    assert_eq!(sandbox.exported_by_clients("", "/corrected_by").await, marks);
    assert_eq!(
        sandbox.exported_by_clients("--event-type moved", "/corrected_by").await,
        json!(["f", null])
    );
    for (format, chain) in ["jsonl", "csv --columns all", "xlsx"].into_iter().zip(1..) {
        let exported = sandbox.command(&format!("event export --format {format}")).output().await;
        sandbox.write("export", exported.unwrap().stdout);
        sandbox.run("event import export --patience 2m", 0, "7 already").await;
        sandbox.run(&format!("chain create --chain copy-{chain}"), 0, "created").await;
        let copy = format!("--chain copy-{chain}");
        sandbox.run(&format!("event import export {copy} --patience 2m"), 0, "7 imported").await;
        for field in ["/corrects", "/void", "/inputs", "/corrected_by", "/details", "/occurred_at"]
        {
            assert_eq!(
                sandbox.exported_by_clients(&copy, field).await,
                sandbox.exported_by_clients("", field).await,
                "{format}"
            );
        }
        assert_eq!(
            sandbox.run(&format!("entity lineage L-1 --format dot {copy}"), 0, "").await,
            graph
        );
    }
}

#[tokio::test]
async fn import_sends_no_later_row_of_an_entity_whose_row_is_rejected() {
    let sandbox = guarded().await;
    // Within one request the rule is checked beforehand, and a bad row stops the whole file.
    let header = "entity_id,event_type";
    sandbox
        .import(&format!("{header} / A,received / A,shipped / A,shipped"), "", 1, "line 4: a rule")
        .await;

    // The other rows move each entity's later rows into a second request.
    let others: String = (0..997).map(|number| format!(" / other-{number},received")).collect();
    let file = format!(
        "{header} / A,received / B,received / B,shipped{others} / A,shipped / B,shipped / B,sold \
         / A,sold"
    );
    sandbox.import(&file, "--dry-run", 0, "can judge 4 of the rows only once").await;
    let summary =
        sandbox.import(&file, "", 1, "line 1004: not sent, because it follows line 1003").await;
    assert_eq!(summary.trim(), "1004 rows: 1002 imported, 1 failed, 1 not sent");
    for (entity, types) in
        [("A", ["received", "shipped", "sold"].as_slice()), ("B", &["received", "shipped"])]
    {
        let exported =
            sandbox.exported_by_clients(&format!("--entity-prefix {entity}"), "/event_type").await;
        assert_eq!(exported, json!(types));
    }
}

#[tokio::test]
async fn import_that_waits_for_a_reserved_entity_judges_the_others_with_their_earlier_rows() {
    let sandbox = guarded().await;
    // The destination is not running, so B stays reserved until the transaction is rolled back.
    let event = json!({"entity_id": "B", "event_type": "offered"});
    let url = format!("http://{}/api/ledger/chains/default/cross-chain?timeout=0", sandbox.address);
    let request = reqwest::Client::new().post(url).header("x-api-key", KEY);
    let sent = request.json(&json!({"destination": "gone", "event": event})).send().await;
    assert_eq!(sent.unwrap().json::<Value>().await.unwrap()["status"], "pending");

    let file = "entity_id,event_type / A,received / B,received / A,shipped";
    assert_eq!(sandbox.import(file, "", 0, "trying again").await.trim(), "3 rows: 3 imported");
}

#[tokio::test]
async fn sample_events_have_splits_merges_and_a_correction() {
    let sandbox = Sandbox::open("--demo").await;
    eventually("the sample events", async || {
        let ran = sandbox.command("event search --entity MIX-007").output().await.unwrap();
        (!ran.stdout.is_empty()).then_some(())
    })
    .await;
    let reached = sandbox.values("entity lineage MIX-007 --direction back --json").await;
    let lots = reached.iter().filter(|it| it["depth"] == 2).map(|it| it["entity_id"].clone());
    assert_eq!(Value::from_iter(lots), json!(["LOT-006", "LOT-007"]));
    sandbox.run("entity trace PALLET-2", 0, "(corrected by demo-").await;
}
