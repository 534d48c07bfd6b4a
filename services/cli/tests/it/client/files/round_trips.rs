//! Tests exporting events, and importing the exports again.

use selvage_event::jws::Key;

use super::*;

impl Sandbox {
    /// Exports into the file `export`.
    async fn export(&self, flags: &str) {
        let ran =
            within(flags, self.command(&format!("event export {flags}")).output()).await.unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        self.write("export", ran.stdout);
    }

    /// Imports the file `export` into a new chain, and asserts that the chain then has the original
    /// `events`.
    async fn copy(&self, chain: &str, words: &str, events: &[Value]) {
        self.run(&format!("chain create --chain {chain}"), 0, "created").await;
        self.run(&format!("event import export --chain {chain} --patience 2m"), 0, words).await;
        let copies = self.values(&format!("event export --chain {chain}")).await;
        let fields = "event_id entity_id event_type occurred_at expected_version details \
                      details_cid details_nonce details_metadata status";
        let kept =
            |event: &Value| Vec::from_iter(fields.split(' ').map(|it| event.get(it).cloned()));
        assert!(copies.iter().map(kept).eq(events.iter().map(kept)), "{chain}: {copies:?}");
    }
}

#[tokio::test]
async fn every_kind_of_export_keeps_text_and_can_be_imported() {
    let sandbox = Sandbox::open("").await;
    let details = json!({
        "lot": "007", "kg": 1.25, "Lot": "412", "status": "=A1", "=x": true, "": null, "a": ["Zoë\n"],
        "long": 340_123_456_789_012_345_u64, "note": "a\r\nb _x000D_\u{1}", "details.kg": "NULL",
    });
    let events = json!([
        {"entity_id": "=1+1", "event_type": "@in", "expected_version": null, "details": details},
        {"entity_id": "=1+1", "event_type": "lost", "expected_version": 5},
        {"entity_id": " 007", "event_type": "in", "event_id": "-1", "occurred_at": 1772353800.123456},
        {"entity_id": "3.40123E+17", "event_type": "Total", "occurred_at": "2026-03-04T14:30:00+02:00",
         "details_cid": "Qm", "details_nonce": "00".repeat(12), "details_metadata": {"n": 1}},
    ]);
    sandbox.write("events.json", format!("{events:#}"));
    sandbox.run("event import events.json --patience 2m", 1, "3 imported, 1 failed").await;
    let mut events = sandbox.values("event export").await;
    assert_eq!(events.remove(1)["status"], "conflict");

    let formats =
        ["jsonl", "csv", "csv --columns all", "xlsx --columns kg,lot", "xlsx --columns all"];
    for (format, chain) in formats.into_iter().zip(1..) {
        sandbox.export(&format!("--format {format}")).await;
        sandbox
            .run("event import export --patience 2m", 0, "3 already on the chain, 1 left out")
            .await;
        sandbox.copy(&format!("copy-{chain}"), "3 imported, 1 left out", &events).await;
    }
}

#[tokio::test]
async fn details_get_columns_of_their_own() {
    let sandbox = Sandbox::open("").await;
    sandbox
        .import("entity_id,event_type,lot,kg,note / P-1,in,007,412.50,=A1 / P-2,in,008", "", 0, "")
        .await;
    let table = sandbox
        .run("event export --format csv --columns kg,lot", 0, "atomic_group,erasable,kg,lot\r\n")
        .await;
    assert!(table.contains(",412.50,\"007\"\r\n") && table.ends_with(",,\"008\"\r\n"), "{table}");
    sandbox.run("event export --format csv --columns all", 0, ",\"007\",412.50,\"'=A1\"\r\n").await;
    sandbox.import(&table.replace(",412.50,\"007\"", ",412.5,7"), "", 0, "2 already").await;
    sandbox.import(&table.replace(",412.50,\"007\"", ",500,7"), "", 1, "kg: \"500\" differs").await;
    for flags in ["--columns kg", "--format xlsx --follow", "--format csv --columns all --follow"] {
        sandbox.run(&format!("event export {flags}"), 2, "error").await;
    }
}

#[tokio::test]
async fn a_conflict_does_not_become_committed_elsewhere() {
    let sandbox = Sandbox::open("").await;
    let file = "entity_id,event_type,expected_version / P-1,packed,new / P-1,claimed,new";
    sandbox.import(file, "", 1, "1 imported, 1 failed").await;
    for format in ["csv", "jsonl"] {
        sandbox.export(&format!("--format {format} --event-type claimed")).await;
        sandbox.copy(format, "1 row: 0 imported, 1 left out", &[]).await;
    }
}

#[tokio::test]
async fn a_large_signed_event_makes_the_round_trip() {
    let sandbox = Sandbox::open("").await;
    sandbox.run("key generate erp.key", 0, "0x").await;
    let event = json!({"entity_id": "P-1", "event_type": "in", "scan": "\";=".repeat(150_000)});
    sandbox.import(&event.to_string(), "--key erp.key", 0, "1 imported").await;
    let events = sandbox.values("event export").await;
    for format in ["jsonl", "csv"] {
        sandbox.export(&format!("--format {format}")).await;
        sandbox.run("event import export --patience 2m", 0, "1 already").await;
        sandbox.copy(format, "1 imported", &events).await;
    }
    sandbox.run("event export --format xlsx", 1, "32,767 characters").await;
}

#[tokio::test]
async fn a_signature_comes_along_where_it_holds() {
    let (sandbox, other) = (Sandbox::open("").await, Sandbox::open("").await);
    // An Ed25519 key in PKCS #8 is a fixed prefix followed by the seed.
    let der = [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], &[1; 32]];
    let details = json!({"kg": 1.5, "scan": "\"".repeat(300_000)});
    let event =
        json!({"entity_id": "P-1", "event_type": "in", "event_id": "1", "details": details});
    let signed = Key::from_pkcs8(&der.concat()).unwrap().sign(&event.to_string(), "default");
    sandbox.import(&signed.unwrap(), "", 0, "1 imported").await;
    sandbox.run("key generate erp.key", 0, "0x").await;
    sandbox.run("event send P-2 in kg=2.5 --key erp.key --timeout 60s", 0, "committed").await;
    let export = sandbox.run("event export", 0, "jws").await;

    other.import(&export, "", 0, "2 imported").await;
    assert_eq!(other.exported("", "/signature").await, sandbox.exported("", "/signature").await);
    sandbox.import(&export.replacen("1.5", "7.5", 1), "", 1, "with other content").await;

    // Both signatures name their chain, so they are dropped on another one.
    sandbox.export("").await;
    sandbox.copy("elsewhere", "2 imported", &sandbox.values("event export").await).await;
    assert_eq!(sandbox.exported("--chain elsewhere", "/signature").await, json!([null, null]));
}
