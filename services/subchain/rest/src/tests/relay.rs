//! Tests of the routes that a Committer answers, and of a chain that has no Committer.

use std::convert::Infallible;

use axum::{Json, Router, http::Uri};
use prost::Message;
use selvage_api::SearchContext;
use selvage_config::{Client, Database, Endpoint, History, Sidecar};
use selvage_start::{
    Running,
    committer::{Committer, Plan},
};
use selvage_state::Store;
use selvage_testkit::{PATIENCE, eventually, free_port};
use tokio::sync::watch;

use super::*;

const READS: [&str; 4] = ["events", "summary", "entities/P-1", "/api/state/namespaces"];
const READER: &str = "reader-0123456789abcdef0123456789abcdef";
const ACME: &str = "acme-0123456789abcdef0123456789abcdef";
const RIVAL: &str = "rival-0123456789abcdef0123456789abcdef";

fn keys() -> Value {
    json!({
        READER: {"user_id": "auditor", "permissions": ["chains"]},
        ACME: {"user_id": "erp", "organisation": "acme", "permissions": ["events"]},
        RIVAL: {"user_id": "wms", "organisation": "rival", "permissions": ["events"]},
    })
}

impl Server {
    /// Starts a whole Committer for the default chain. It runs until the result is dropped.
    pub(super) async fn start_committer(&self) -> (Committer, [Running; 3]) {
        let (path, any_port) = (|name| self.directory.path().join(name), &Default::default());
        let genesis = self.api.chain("default").unwrap().identity().genesis().encode_to_vec();
        fs::write(path("genesis.block"), genesis).unwrap();
        let store = Store::open(&Database::embedded(path("state"))).await.unwrap();
        let committer = Committer::start(&store, Plan::default()).await.unwrap();

        let mut config =
            Sidecar { committer: Client::to([committer.endpoint()]), ..Sidecar::default() };
        config.orderer.endpoints = vec![self.grpc.into()];
        config.orderer.latest_known_config_block_path = Some(path("genesis.block"));
        config.ledger.path = path("ledger");
        let serve = |listener, stop| selvage_sidecar::serve(config, listener, stop);
        let sidecar = Running::start("sidecar", any_port, serve).await.unwrap();

        let config = History {
            sidecar: Client::to([sidecar.endpoint()]),
            database: Database::embedded(path("history")),
            catch_up_timeout: Interval(PATIENCE),
            ..History::default()
        };
        let serve = |listener, stop| selvage_history::serve(config, None, listener, stop);
        let history = Running::start("history", any_port, serve).await.unwrap();
        let serve = async move |listener, stop| {
            selvage_query::serve_subchain(store, "events", listener, stop).await;
            Ok::<_, Infallible>(())
        };
        let query = Running::start("query", any_port, serve).await.unwrap();

        let services = [sidecar, query, history];
        let [sidecar, query, history] = services.each_ref().map(|it| Client::to([it.endpoint()]));
        self.api.set_committer("default", &sidecar);
        self.api.set_readers("default", &query, &history);
        (committer, services)
    }

    fn get_as(&self, key: &str, path: &str) -> RequestBuilder {
        self.request(Method::GET, path).header("X-API-Key", key)
    }

    /// Passes all reads to `router`, in place of a Committer's services.
    async fn relay_to(&self, router: Router) {
        let listener = Listener::bind(&Default::default()).await.unwrap();
        let service = Client::to([listener.address().into()]);
        tokio::spawn(listener.serve_http(router, self.stop.clone()));
        self.api.set_readers("default", &service, &service);
    }
}

#[tokio::test]
async fn state_and_searches_come_from_the_committer_as_the_document_describes_them() {
    let server = Server::start().await;
    let _committer = server.start_committer().await;
    for (id, lot) in [("a", "007"), ("b", "008")] {
        let event = event_with(json!({"event_id": id, "details": {"lot": lot}}));
        server.post("events?wait=committed&timeout=120", event).await.expect(200);
    }
    let page = server.get("events?details.lot=007").await.expect(200);
    assert_eq!([&page["events"][0]["event_id"], &page["events"][1]], [&json!("a"), &Value::Null]);
    assert_eq!(server.get("summary").await.expect(200)["by_type"], json!({"made": 2}));
    assert_eq!(server.get("entities/P-1").await.expect(200)["version"], 1);
    assert_eq!(server.get("entities/P-1?as_of_block=2").await.expect(200)["version"], 0);
    server.get("entities/P-2").await.refuses(404, "no committed event");
    server.get("events?cursor=9.9.00000000").await.refuses(409, "not on this chain");
    let long = format!("events?details.lot={}", "7".repeat(60_000));
    assert_eq!(server.get(&long).await.expect(200)["events"], json!([]));

    let row = server.get("/api/state/namespaces/events/keys/P-1").await.expect(200);
    assert_eq!((&row["version"], &row["chain"]), (&json!(1), &json!("default")));
    assert_eq!(
        server.get("/api/state/namespaces/events/keys").await.expect(200)["rows"][0]["key"],
        "P-1"
    );
    assert_eq!(server.get("/api/state/transactions/b").await.expect(200)["status"], "COMMITTED");
    server.get("/api/state/namespaces?chain_name=other").await.refuses(404, "'other' not found");

    let document = server.get("/openapi.json").await.expect(200);
    for route in ["events", "summary", "entities/{entity_id}"] {
        let operation = &document["paths"][format!("/api/ledger/chains/{{chain}}/{route}")]["get"];
        for parameter in
            operation["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query")
        {
            let name = parameter["name"].as_str().unwrap().replace("details", "details.lot");
            let answer = server.get(&format!("{}?{name}=1", route.replace(['{', '}'], ""))).await;
            assert!(!answer.text.contains("Unknown parameter"), "{answer:?}");
        }
    }
}

#[tokio::test]
async fn query_service_of_another_chain_is_refused() {
    let (server, other) = tokio::join!(Server::start(), Server::start());
    let (_committer, [_sidecar, query, _history]) = other.start_committer().await;
    other.post("events?wait=committed&timeout=120", event("P-1")).await.expect(200);
    server.api.0.host.create("orders").await.unwrap();
    server.api.set_readers("orders", &Client::to([query.endpoint()]), &Client::default());
    server
        .get("/api/state/namespaces?chain_name=orders")
        .await
        .refuses(409, "another chain's state");
}

#[tokio::test]
async fn key_with_only_the_scope_events_searches_only_its_own_party() {
    let server = Server::with_keys(&keys()).await;
    let _committer = server.start_committer().await;
    for key in [ACME, RIVAL] {
        let request = server.request(Method::POST, "events?wait=committed&timeout=120");
        send(request.header("X-API-Key", key).json(&event("P-1"))).await.expect(200);
    }
    for (key, expected) in
        [(READER, json!(["erp", "wms"])), (ACME, json!(["erp"])), (RIVAL, json!(["wms"]))]
    {
        let page = send(server.get_as(key, "events")).await.expect(200);
        let senders =
            page["events"].as_array().unwrap().iter().map(|it| it["submitted_by"].clone());
        assert_eq!(Value::from_iter(senders), expected);
        let total = send(server.get_as(key, "summary")).await.expect(200)["total"].take();
        assert_eq!(total, expected.as_array().unwrap().len());
    }
    for path in ["entities/P-1", "events?latest=true", "/api/state/namespaces"] {
        send(server.get_as(ACME, path)).await.refuses(403, "the scope 'chains'");
    }
}

#[tokio::test]
async fn party_whose_names_have_any_characters_finds_its_own_events() {
    let server = Server::with_keys(&json!({
        ACME: {"user_id": "J\u{fc}rgen \u{1f4e6}", "organisation": "M\u{fc}ller", "permissions": ["events"]},
        RIVAL: {"user_id": "a\0\n\u{7f}b", "organisation": "c\t\r\u{7f}\u{85}d", "permissions": ["events"]},
    }))
    .await;
    let _committer = server.start_committer().await;
    for (key, entity) in [(ACME, "P-1"), (RIVAL, "P-2")] {
        let request = server.request(Method::POST, "events?wait=committed&timeout=120");
        send(request.header("X-API-Key", key).json(&event(entity))).await.expect(200);
        let page = send(server.get_as(key, "events")).await.expect(200);
        assert_eq!(page["events"][0]["entity_id"], entity);
        assert_eq!(send(server.get_as(key, "summary")).await.expect(200)["total"], 1);
    }
}

#[tokio::test]
async fn service_gets_the_path_the_query_and_the_trace_but_no_other_header_of_the_client() {
    let server = Server::with_keys(&keys()).await;
    let echo = async |uri: Uri, headers: HeaderMap| {
        let headers = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
        let body = json!({"target": uri.path_and_query().unwrap().as_str(), "headers": Value::from_iter(headers)});
        ([("retry-after", "7"), ("set-cookie", "a=b")], Json(body))
    };
    server.relay_to(Router::new().fallback(echo)).await;
    let search = format!("{CHAIN}/events?details.a%2Bb=%00+c&x");
    for (key, target, header) in [
        (ACME, &*search, SearchContext::HEADER),
        (READER, "/api/state/transactions/a%2Fb", "selvage-chain"),
    ] {
        let request =
            server.get_as(key, target).header("traceparent", "trace").header("cookie", "c");
        let request = request.header(SearchContext::HEADER, "mine").header("selvage-chain", "mine");
        let response = request.send().await.unwrap();
        assert!(
            response.headers()["retry-after"] == "7"
                && !response.headers().contains_key("set-cookie")
        );
        let mut seen: Value = response.json().await.unwrap();
        assert_eq!(seen["target"], target);
        let headers = seen["headers"].as_object_mut().unwrap();
        let context = headers.remove(header).unwrap();
        assert!(
            context == "default default" || context.as_str().unwrap().contains(r#""name":"erp""#)
        );
        headers.remove("user-agent");
        assert_eq!(json!(headers), json!({"traceparent": "trace"}));
    }
}

#[tokio::test]
async fn one_key_cannot_take_every_search_from_the_others() {
    let (server, running) = (Server::with_keys(&keys()).await, watch::Sender::new(0));
    let counter = running.clone();
    let answer = async move |uri: Uri| {
        if uri.query() == Some("slow") {
            counter.send_modify(|count| *count += 1);
            std::future::pending::<()>().await;
        }
        Json(json!({"events": [], "next_cursor": null, "indexed_height": 2}))
    };
    server.relay_to(Router::new().fallback(answer)).await;
    for _ in 0..12 {
        tokio::spawn(server.get_as(RIVAL, "events?slow").send());
    }
    within("four searches", running.subscribe().wait_for(|count| *count >= 4)).await.unwrap();
    send(server.get_as(ACME, "events")).await.expect(200);
    assert_eq!(*running.borrow(), 4);
}

#[tokio::test]
async fn missing_unnamed_and_unreachable_services_are_told_apart() {
    let server = Server::start().await;
    let all_refuse = async |status, words| {
        for path in READS {
            server.get(path).await.refuses(status, words);
        }
    };
    all_refuse(424, "'default' has no Committer").await;
    let nobody = Client::to([Endpoint::loopback(free_port())]);
    server.api.set_committer("default", &nobody);
    all_refuse(501, ".endpoint").await;
    server.get("events").await.refuses(501, "without --no-history");
    server.api.set_readers("default", &nobody, &nobody);
    all_refuse(503, "service does not answer").await;
    // This is the answer of a query service's JSON port, which the settings may name by mistake.
    let wants_key = async || (axum::http::StatusCode::UNAUTHORIZED, Json(json!({})));
    server.relay_to(Router::new().fallback(wants_key)).await;
    all_refuse(503, "service does not answer").await;
}

#[tokio::test]
async fn chain_without_a_committer_refuses_to_wait_for_one_until_a_sidecar_answers() {
    let server = Server::start().await;
    let (count, port) = (server.directory.path().join("count"), free_port());
    let later = Client::to([Endpoint::loopback(port)]);
    server.api.set_committer("default", &later);
    server.api.set_readers("default", &later, &later);
    tokio::spawn(server.api.watch_committer_count("default", count.clone()).await.run());
    let until_absent = async |is_absent| {
        let agrees = async || (server.get("events").await.status == 424) == is_absent;
        eventually("the count", async || agrees().await.then_some(())).await;
    };

    fs::write(&count, "0\n").unwrap();
    until_absent(true).await;
    server.order(event_with(json!({"event_id": "a"}))).await;
    for path in
        READS.into_iter().chain(["feed", "events/a?wait=committed", "cross-chain/t?wait=committed"])
    {
        server.get(path).await.refuses(424, "has no Committer");
    }
    server.post("events?wait=committed", event("P-2")).await.refuses(424, "only for 'ordered'");
    server.post("events/bulk?wait=committed", json!([event("P-2")])).await.expect(424);
    server.post("outcomes?wait=committed", json!({"event_ids": ["a"]})).await.expect(424);
    assert_eq!(server.records().await, 1);
    assert_eq!(server.get("events/a").await.expect(200)["status"], "ordered");
    assert_eq!(server.get("stats").await.expect(200)["committer"], Value::Null);
    assert!(server.get("feed?wait=ordered&follow=false").await.text.contains("P-1"));

    fs::write(&count, "1").unwrap();
    until_absent(false).await;
    fs::write(&count, "0").unwrap();
    until_absent(true).await;

    // The file is out of date: it still says 0 when a sidecar starts.
    let mut config =
        Sidecar { committer: Client::to([Endpoint::loopback(free_port())]), ..Sidecar::default() };
    config.orderer.endpoints = vec![server.grpc.into()];
    config.ledger.path = server.directory.path().join("ledger");
    let serve = |listener, stop| selvage_sidecar::serve(config, listener, stop);
    let _sidecar =
        Running::start("sidecar", &selvage_config::Server::loopback(port), serve).await.unwrap();
    until_absent(false).await;
}
