//! Tests `selvage api-key` against a running server, and what that server logs of refused keys.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use futures_util::future::join_all;
use selvage_testkit::eventually;
use serde_json::{Value, json};

use super::{
    assert_hidden,
    ledger::{Ledger, run},
};

const CLEAR: &str = "a-key-that-the-file-holds-in-clear";

#[tokio::test]
async fn a_created_key_works_until_it_is_revoked_and_is_neither_stored_nor_logged() {
    let root = tempfile::tempdir().unwrap();
    let (path, entry) = (root.path().join("real.json"), r#"{"name": "old",  "scopes": ["all"]}"#);
    fs::write(&path, format!("{{\"{CLEAR}\": {entry}}}")).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    symlink(&path, root.path().join("keys.json")).unwrap();
    let ledger = Ledger::start(root.path(), &json!({"api-keys-path": path}), "--no-history").await;
    let api_key = async |line: &str, code| {
        run(root.path(), &format!("api-key {line} --file keys.json"), code).await
    };

    let create =
        "create erp --scope events,read --organisation acme --entity-prefix A- --expires 9d";
    let [key, _] = api_key(create, 0).await;
    let (key, event) = (key.trim(), |entity| json!({"entity_id": entity, "event_type": "made"}));
    let becomes = async |status| {
        let probe =
            async || (ledger.get(key, "default/genesis").await.status == status).then_some(());
        eventually("the key file to be read", probe).await;
    };
    becomes(200).await;
    ledger.post(key, "default/events", &event("A-1")).await.expect(200);
    ledger.post(key, "default/events", &event("B-1")).await.refuses(403, "entity 'B-1'");
    let stored = fs::read_to_string(&path).unwrap();
    assert!(stored.contains(entry), "{stored}");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    let names: serde_json::Map<String, Value> = serde_json::from_str(&stored).unwrap();
    let hash = names.keys().find(|name| name.starts_with("sha256:")).unwrap();
    ledger.get(hash, "default/genesis").await.refuses(401, "not known");

    let [table, _] = api_key("list", 0).await;
    let [lines, _] = api_key("list --json", 0).await;
    let listed: Vec<Value> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert_eq!(
        (&listed[0]["hashed"], &listed[1]["entity_prefixes"]),
        (&json!(false), &json!(["A-"]))
    );
    let id = listed[1]["id"].as_str().unwrap();
    assert!(table.contains(id) && table.contains("events,read"), "{table}");

    join_all((0..5).map(|_| api_key("create erp --scope read", 0))).await;
    assert!(api_key("revoke erp", 1).await[1].contains(id));
    api_key(&format!("revoke {id}"), 0).await;
    api_key(&format!("revoke {id}"), 1).await;
    assert_eq!(api_key("list --json", 0).await[0].lines().count(), 6);
    let before = ledger.process.output().matches("refused GET").count();
    becomes(401).await;
    ledger.get(CLEAR, "default/stats").await.expect(200);

    let began = std::time::Instant::now();
    for _ in 0..200 {
        ledger.get(key, "default/stats").await.expect(401);
    }
    let log = eventually("a count of the lines left out", async || {
        ledger.get(key, "default/stats").await;
        Some(ledger.process.output()).filter(|log| log.contains("not_logged"))
    })
    .await;
    let lines_max = before + 12 + began.elapsed().as_secs() as usize;
    assert!(log.matches("refused GET").count() <= lines_max, "{log}");
    assert!(log.contains(&format!("key {id}")) && log.contains("from=127.0.0.1"), "{log}");
    assert_hidden(&[key[8..].into()], &stored);
    assert_hidden(&[key[8..].into(), CLEAR.into()], &(log + &table + &lines));
}

#[tokio::test]
async fn a_bad_key_or_file_is_refused_with_the_cause_and_changes_nothing() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("keys.json");
    for (arguments, code, words) in [
        ("erp --scope write", 2, "unknown variant `write`"),
        ("erp --scope all --expires 2001-01-01", 2, "has passed"),
        ("erp --scope all --expires 90", 2, "such as 90d"),
        ("erp --scope all --chain orders-*", 1, "neither"),
        ("oidc:corp:ann --scope all", 1, "may not start with oidc:"),
    ] {
        let line = format!("api-key create {arguments} --file keys.json");
        let [key, said] = run(root.path(), &line, code).await;
        assert!(key.is_empty() && said.contains(words) && !path.exists(), "{said}");
    }
    let create = "api-key create erp --scope all --expires 2999-01-01 --file keys.json";
    run(root.path(), create, 0).await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let entry = |more| format!(r#""{CLEAR}": {{"name": "n", "scopes": ["all"]{more}}}"#);
    for (content, words) in [
        (format!("{}, {}", entry(""), entry("")), "an earlier entry has the same key"),
        (entry(r#", "chains": ["a"], "chains": null"#), "chains appears twice"),
        (entry(r#", "entity_prefix": ["A-"]"#), "unknown field `entity_prefix`"),
        (entry(r#", "entity_prefixes": "A-""#), "entity_prefixes: invalid type"),
        (entry("").replace(CLEAR, &format!("sha256:{}", "0".repeat(63))), "64 hex digits"),
    ] {
        let content = format!("{{{content}}}");
        fs::write(&path, &content).unwrap();
        let [_, said] = run(root.path(), create, 1).await;
        assert!(said.contains(words) && !said.contains(CLEAR), "{said}");
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
    }
}

#[tokio::test]
async fn the_commands_generate_ids_within_a_keys_prefix_and_import_no_row_twice() {
    let root = tempfile::tempdir().unwrap();
    let (path, limited) = (root.path().join("keys.json"), format!("{CLEAR}-limited"));
    let keys = json!({
        CLEAR: {"name": "erp", "scopes": ["events"]},
        &limited: {"name": "erp", "scopes": ["events", "read"], "event_id_prefixes": ["acme-"]},
    });
    fs::write(&path, keys.to_string()).unwrap();
    let ledger = Ledger::start(root.path(), &json!({"api-keys-path": path}), "--no-history").await;
    let with = async |key: &str, line: &str| {
        run(root.path(), &format!("{line} --url http://{} --api-key {key}", ledger.address), 0)
            .await
    };
    for name in ["old", "new"] {
        let rows = format!("entity_id,event_type\nA-1,{name}\n");
        fs::write(root.path().join(format!("{name}.csv")), rows).unwrap();
    }
    with(CLEAR, "event import old.csv").await;
    for line in ["import old.csv", "import new.csv", "import new.csv", "send A-1 sent"] {
        with(&limited, &format!("event {line}")).await;
    }
    let trace = ledger.get(&limited, "/api/ledger/entities/A-1/trace").await.expect(200);
    let events = trace["events"].as_array().unwrap().iter();
    let ids = events.map(|it| it["event_id"].as_str().unwrap());
    let starts = Vec::from_iter(ids.map(|id| &id[..id.len() - 32]));
    assert_eq!(starts, ["import-", "acme-import-", "acme-"]);
}
