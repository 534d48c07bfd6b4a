//! The JSON API: encodings, pages, errors, API keys and health.

use selvage_config::Server;
use selvage_testkit::{Postgres, eventually, free_port};
use serde_json::{Value, json};

use super::*;

on_both_stores!(
    seeded;
    values_are_shown_in_the_most_readable_encoding_that_loses_nothing,
    a_listing_pages_through_a_prefix,
    statuses_and_namespaces_are_shown,
    bad_requests_name_their_fault,
);

const KEY: &str = "0123456789abcdef0123456789abcdef";

struct Api {
    base: String,
    http: reqwest::Client,
    _service: Running,
}

impl Api {
    async fn start(mut config: Config, store: &Store) -> Self {
        let port = free_port();
        config.rest = Some(Server::loopback(port));
        Self {
            base: format!("http://127.0.0.1:{port}/api/state"),
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            _service: Running::start(config, store).await,
        }
    }

    async fn text(&self, path: &str, key: &str) -> (u16, String) {
        let request = self.http.get(format!("{}/{path}", self.base)).header("X-API-Key", key);
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn get(&self, path: &str) -> Value {
        let (status, body) = self.text(path, KEY).await;
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

async fn values_are_shown_in_the_most_readable_encoding_that_loses_nothing(store: Store) {
    let api = Api::start(Config::default(), &store).await;
    let cases: [(&[u8], Value, &str); 5] = [
        (br#"{"weight":2}"#, json!({"weight": 2}), "json"),
        ("plain é".as_bytes(), json!("plain é"), "text"),
        (b" 1", json!(" 1"), "text"),
        (b"", json!(""), "text"),
        (b"\xff\0", json!("ff00"), "hex"),
    ];
    for (version, (stored, value, encoding)) in cases.into_iter().enumerate() {
        write(&store, "a", "box/1 ü".as_bytes(), stored).await;
        let expected = json!({
            "key": "box/1 ü", "key_encoding": "text", "version": version,
            "value": value, "value_encoding": encoding, "chain": null, "height": 0,
        });
        assert_eq!(api.get("namespaces/a/keys/box/1%20%C3%BC").await, expected);
    }

    let numbers = r#"{"big":123456789012345678901234567890,"exact":1.10,"huge":1e999}"#;
    write(&store, "a", b"numbers", numbers.as_bytes()).await;
    assert!(api.text("namespaces/a/keys/numbers", KEY).await.1.contains(numbers));

    write(&store, "a", b"\xfe", b"12").await;
    let row = api.get("namespaces/a/keys/fe?encoding=hex").await;
    assert_eq!([&row["key"], &row["value"], &row["value_encoding"]], ["fe", "3132", "hex"]);
}

async fn a_listing_pages_through_a_prefix(store: Store) {
    let api = Api::start(Config::default(), &store).await;
    for key in [&b"box-3"[..], b"box-1", b"box-\xff", b"box-2", b"boy"] {
        write(&store, "a", key, b"v").await;
    }
    let keys = |page: &Value| -> Vec<Value> {
        page["rows"].as_array().unwrap().iter().map(|row| row["key"].clone()).collect()
    };
    let first = api.get("namespaces/a/keys?prefix=box-&limit=2").await;
    assert_eq!(keys(&first), ["box-1", "box-2"]);
    let cursor = first["next_cursor"].as_str().unwrap();
    let second = api.get(&format!("namespaces/a/keys?prefix=box-&limit=2&cursor={cursor}")).await;
    assert_eq!(keys(&second), ["box-3", "626f782dff"]);
    assert_eq!(second["next_cursor"], Value::Null);
    assert_eq!(keys(&api.get("namespaces/a/keys?limit=1000").await).len(), 6);
}

async fn statuses_and_namespaces_are_shown(store: Store) {
    let api = Api::start(Config::default(), &store).await;
    let expected = json!({
        "tx_id": "tx", "status": "ABORTED_MVCC_CONFLICT", "status_code": 3, "block": 7, "index": 2,
        "chain": null, "height": 0,
    });
    assert_eq!(api.get("transactions/tx").await, expected);
    let expected = json!(["_checkpoint", "_config", "_meta", "_snapshot", "a"]);
    assert_eq!(api.get("namespaces").await["namespaces"], expected);
}

async fn bad_requests_name_their_fault(store: Store) {
    let api = Api::start(Config::default(), &store).await;
    for (path, status, named) in [
        ("namespaces/a/keys/absent", 404, "has no key"),
        ("namespaces/nowhere/keys/k", 404, "does not exist"),
        ("namespaces/a;--/keys", 404, "does not exist"),
        ("transactions/absent", 404, "has no status"),
        ("namespaces/a/keys?prefx=a", 422, "nearest known one is 'prefix'"),
        ("namespaces/a/keys?limit=1&limit=2", 422, "appears twice"),
        ("namespaces/a/keys/k?version=1", 422, "version: Unknown parameter"),
        ("namespaces?chain=b", 422, "nearest known one is 'chain_name'"),
        ("transactions/tx?wait=committed", 422, "wait: Unknown parameter"),
        ("namespaces/a/keys?limit=0", 422, "limit"),
        ("namespaces/a/keys?limit=1001", 422, "1 to 1000"),
        ("namespaces/a/keys?cursor=zz", 422, "cursor"),
        ("namespaces/a/keys?encoding=rot13", 422, "encoding"),
        ("namespaces/a/keys/k?encoding=hex", 422, "key"),
    ] {
        let answer = api.text(path, KEY).await;
        assert!(answer.0 == status && answer.1.contains(named), "{path}: {answer:?}");
    }
}

#[tokio::test]
async fn api_keys_guard_the_routes() {
    let directory = tempfile::tempdir().unwrap();
    let store = seeded(Database::embedded(directory.path().join("state"))).await;
    let (path, submitter) = (directory.path().join("keys.json"), KEY.to_uppercase());
    let keys = json!({
        KEY: {"user_id": "reader", "permissions": ["chains"]},
        &submitter: {"user_id": "submitter", "permissions": ["events"]},
    });
    std::fs::write(&path, keys.to_string()).unwrap();
    let api = Api::start(Config { api_keys_path: Some(path), ..Config::default() }, &store).await;
    for (key, status) in [(KEY, 200), (&submitter, 403), ("wrong", 401)] {
        assert_eq!(api.text("namespaces/a/keys/k", key).await.0, status);
    }
}

#[tokio::test]
async fn health_needs_no_key_and_the_service_is_ready_only_once_a_vc_has_created_the_tables() {
    let (directory, port) = (tempfile::tempdir().unwrap(), free_port());
    let path = directory.path().join("keys.json");
    let keys = json!({KEY: {"user_id": "reader", "permissions": ["chains"]}});
    std::fs::write(&path, keys.to_string()).unwrap();
    let rest = Some(Server::loopback(port));
    let config = Config { rest, api_keys_path: Some(path), ..Config::default() };
    let database = Database::postgres(Postgres::shared().database().await);
    let service = Running::spawn(config, &Store::open_for_clients(&database).await.unwrap()).await;

    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let get = async |path: &str, key: Option<&str>| {
        let request = http.get(format!("http://127.0.0.1:{port}{path}"));
        let request = key.into_iter().fold(request, |it, key| it.header("X-API-Key", key));
        Some(request.send().await.ok()?.status().as_u16())
    };
    assert_eq!(eventually("the listener", async || get("/health", None).await).await, 200);
    assert_eq!(get("/api/ledger/health", None).await, Some(200));
    assert_eq!(get("/api/ledger/ready", None).await, Some(503));
    assert_eq!(get("/api/state/namespaces", None).await, Some(401));
    assert_eq!(get("/api/state/namespaces", Some(KEY)).await, Some(503));

    seeded(database).await.advance(0, "", BlockNumber(0), "".into()).await.unwrap();
    within("readiness", service.ready.wait()).await;
    assert_eq!(get("/api/ledger/ready", None).await, Some(200));
    assert_eq!(get("/api/state/namespaces/a/keys/k", Some(KEY)).await, Some(200));
}

#[tokio::test]
async fn listener_for_the_subchain_is_refused_beyond_loopback_without_named_clients() {
    let directory = tempfile::tempdir().unwrap();
    let store = seeded(Database::embedded(directory.path())).await;
    let subchain = Some(Server { endpoint: Endpoint::new("0.0.0.0", 0), ..Server::default() });
    // The service is already told to stop, so that listener never answers anybody.
    let (listener, stop) =
        (Listener::bind(&Server::default()).await.unwrap(), CancellationToken::new());
    stop.cancel();
    let served =
        selvage_query::serve(Config { subchain, ..Config::default() }, store, listener, stop);
    assert!(served.await.unwrap_err().to_string().contains("subchain.clients.names"));
}

#[tokio::test]
async fn an_event_of_a_group_is_found_and_is_never_denied_while_the_history_lags() {
    const GROUP: &str = "SYSTEM:group:1";
    let url = Postgres::shared().database().await;
    let database = Database::postgres(&url);
    let store = seeded(database.clone()).await;
    let api = Api::start(Config { database, ..Config::default() }, &store).await;
    let code = async |id: &str| api.text(&format!("transactions/{id}"), KEY).await.0;
    assert_eq!(code("member").await, 404);

    let statuses = vec![(TxId(GROUP), Outcome { height: HEIGHT, status: Status::COMMITTED })];
    store.commit(Changes { statuses, ..Changes::default() }).await.unwrap();
    assert_eq!(code("member").await, 503);
    let sql = Postgres::connect(&url).await;
    sql.batch_execute(include_str!("../../../history/src/store/tables.sql")).await.unwrap();
    let behind = r#"INSERT INTO history_position (document) VALUES ('{"height": 7}')"#;
    sql.batch_execute(behind).await.unwrap();
    assert_eq!(code("member").await, 503);

    let index = format!(
        r#"UPDATE history_position SET document = '{{"height": 8}}'; INSERT INTO history_events
        VALUES (0, 7, 0, 0, 0, 2, 0, 1, '{GROUP}', 'member', 'P', 'made', NULL, NULL,
        NULL, NULL, false, '{{}}')"#
    );
    sql.batch_execute(&index).await.unwrap();
    let found = api.get("transactions/member").await;
    assert_eq!(
        [&found["tx_id"], &found["group_id"], &found["status"]],
        ["member", GROUP, "COMMITTED"]
    );
    assert_eq!(code("other").await, 404);
}
