//! Tests imports on a chain that changes under them: its erasable details between two runs, and an
//! entity during one.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Method, Uri},
};
use selvage_client::rest::{NewEvent, Wait};
use selvage_config::Server;
use selvage_serve::Listener;
use tokio_util::sync::CancellationToken;

use super::*;

/// Restarts the server with these `erasable` details, and waits until they are in force.
async fn make_erasable(sandbox: &mut Sandbox, erasable: &[&str]) {
    sandbox.kill().await;
    sandbox
        .write("dev.yaml", json!({"api-keys-path": "keys.json", "erasable": erasable}).to_string());
    sandbox.start("").await;
    let chain = sandbox.chain();
    let is_in_force = async || chain.dry_run().await.ok().filter(|it| it.erasable() == erasable);
    eventually("the erasable details", is_in_force).await;
}

#[tokio::test]
async fn no_row_is_doubled_after_the_erasable_details_change() {
    let mut sandbox = Sandbox::open("").await;
    let file = |prefix: &str, count: usize| {
        let rows = (0..count).map(|n| format!(" / {prefix}-{n},loaded,Ann{n},a{n},{n}"));
        format!("entity_id,event_type,driver,phone,kg{}", String::from_iter(rows))
    };
    sandbox.import(&file("PLAIN", 1), "", 0, "1 imported").await;
    sandbox.import(&file("FLAG", 1), "--erasable kg", 0, "1 imported").await;
    make_erasable(&mut sandbox, &["driver"]).await;
    sandbox.import(&file("ONE", 1), "", 0, "1 imported").await;
    sandbox.import(&file("GROUP", 3), "--atomic", 0, "3 imported").await;
    sandbox.run("event erase driver=Ann0 --reason asked --yes", 0, "finished").await;

    make_erasable(&mut sandbox, &["phone"]).await;
    sandbox.import(&file("GROUP", 3), "--atomic", 0, "0 imported, 3 already").await;
    // No sample would find the one old row among so many new ones.
    for prefix in ["PLAIN", "FLAG", "ONE"] {
        let summary = "400 rows: 399 imported, 1 already";
        sandbox.import(&file(prefix, 400), "--skip-known-rows", 0, summary).await;
    }
    make_erasable(&mut sandbox, &["*"]).await;
    sandbox.import(&file("ONE", 400), "", 0, "0 imported, 400 already").await;
    let entities = sandbox.exported("--entity-prefix GROUP", "/entity_id").await;
    assert_eq!(entities, json!(["GROUP-0", "GROUP-1", "GROUP-2"]));
}

#[tokio::test]
async fn a_key_that_is_not_told_the_erasable_details_finds_those_of_its_own_imports() {
    let (sandbox, narrow) = Sandbox::with_narrow_key("").await;
    let file = |rows: std::ops::Range<usize>| {
        let rows = rows.map(|n| format!(" / P-{n},loaded,Ann{n},{n}"));
        format!("entity_id,event_type,driver,kg{}", String::from_iter(rows))
    };
    for (rows, column) in [(0..1, "kg"), (150..151, "driver")] {
        let flags = format!("{narrow} --erasable {column}");
        sandbox.import(&file(rows), &flags, 0, "1 imported").await;
    }
    let flags = format!("{narrow} --skip-known-rows");
    sandbox.import(&file(0..200), &flags, 0, "200 rows: 198 imported, 2 already").await;
}

#[tokio::test]
async fn an_import_stops_if_it_can_neither_be_told_the_erasable_details_nor_search_for_them() {
    let (sandbox, narrow) = Sandbox::with_narrow_key("--no-history").await;
    let file = "entity_id,event_type,driver / P-1,loaded,Ann";
    sandbox.import(file, &format!("{narrow} --erasable driver"), 0, "1 imported").await;
    sandbox.import(file, &narrow, 1, "cannot tell whether these rows were imported").await;
    sandbox.import(file, "", 0, "0 imported, 1 already").await;
    let flags = format!("{narrow} --add-similar-rows");
    sandbox.import(&file.replace("P-1", "P-2"), &flags, 0, "1 imported").await;
}

#[tokio::test]
async fn row_that_loses_a_race_holds_back_the_rest_of_its_entity_in_the_same_batch() {
    let sandbox = links::guarded().await;
    sandbox.run("event send A received --timeout 60s", 0, "committed").await;

    // The proxy lets another client ship A after the last dry run, just before the first real request.
    let (chain, server, has_raced) =
        (sandbox.chain(), sandbox.address, Arc::new(AtomicBool::default()));
    let forward = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let is_real = uri.path().ends_with("/bulk") && !uri.to_string().contains("dry_run");
        if is_real && !has_raced.swap(true, Ordering::SeqCst) {
            chain.submit(&NewEvent::new("A", "shipped"), Some(Wait::Ordered)).await.unwrap();
        }
        let request = reqwest::Client::new().request(method, format!("http://{server}{uri}"));
        let response = request.headers(headers).body(body).send().await.unwrap();
        (response.status(), response.bytes().await.unwrap())
    };
    let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
    let url = format!("--url http://{}", listener.address());
    tokio::spawn(listener.serve_http(Router::new().fallback(forward), CancellationToken::new()));

    let file = "entity_id,event_type / A,shipped / A,sold / B,received / B,shipped / A,returned";
    let summary =
        sandbox.import(file, &url, 1, "line 3: not sent, because it follows line 2").await;
    assert_eq!(summary.trim(), "5 rows: 2 imported, 1 failed, 2 not sent");
    for entity in ["A", "B"] {
        let types = sandbox.exported(&format!("--entity-prefix {entity}"), "/event_type").await;
        assert_eq!(types, json!(["received", "shipped"]));
    }
}
