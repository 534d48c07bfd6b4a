//! Tests of the routes for blocks, entity histories and the control of chains.

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use selvage_client::rest::Client;
use selvage_ledger::{block, merkle};
use selvage_proto::common::Block;
use serde_json::{Value, json};

use super::{Server, WAIT, event, event_with};

#[tokio::test]
async fn blocks_are_linked_and_show_what_their_stored_bytes_hold() {
    let server = Server::start().await;
    server.post(&format!("events/bulk?{WAIT}"), json!(vec![event("P-1"); 3])).await.expect(200);
    let page = server.get("blocks?raw=true&resolve_cid=false").await.expect(200);
    assert_eq!(page["total_blocks"], 3);
    let genesis = Client::new(&server.url).unwrap().chain("default").genesis().await.unwrap();
    assert_eq!(page["blocks"][0]["raw"], BASE64_STANDARD.encode(genesis));
    assert_eq!(page["blocks"][0]["events"][0]["event"], "genesis");

    let mut previous = json!("0");
    for shown in page["blocks"].as_array().unwrap() {
        let raw = BASE64_STANDARD.decode(shown["raw"].as_str().unwrap()).unwrap();
        let stored = Block::decode(&raw[..]).unwrap();
        let hash = hex::encode(block::hash(stored.header.as_ref().unwrap()));
        assert_eq!((&shown["hash"], &shown["previous_hash"]), (&json!(hash), &previous));
        assert_eq!(shown["merkle_root"], hex::encode(merkle::root(block::entries(&stored))));
        assert_eq!(shown["signature"].is_string(), shown["index"] != 0);
        assert!(shown["timestamp"].as_f64().unwrap() > 1e9);
        assert_eq!(&server.get(&format!("blocks/{hash}?raw=true")).await.expect(200), shown);
        previous = hash.into();
    }
    assert_eq!(
        server.get("/api/ledger/chains").await.expect(200)[0]["latest_block_hash"],
        previous
    );
    assert_eq!(server.get("stats").await.expect(200)["total_events"], 5);
}

#[tokio::test]
async fn a_single_replica_leads_and_remembers_its_last_backup() {
    let server = Server::start().await;
    let before = server.get("replicas").await.expect(200);
    let only = &before["replicas"][0];
    assert_eq!(
        json!([only["role"], only["state"], only["height"]]),
        json!(["leader", "active", 2])
    );
    assert_eq!(before["last_backup_age_seconds"], Value::Null);

    server.post("backup/completed", "").await.expect(200);
    let server = server.restart().await;
    assert!(server.get("replicas").await.expect(200)["last_backup_age_seconds"].is_f64());
    let chain = Client::new(&server.url).unwrap().chain("default");
    assert_eq!(chain.replicas().await.unwrap().replicas.len(), 1);
}

#[tokio::test]
async fn pages_of_blocks_have_limits() {
    let server = Server::start().await;
    server.order(event("P-1")).await;
    let numbers = async |query: &str| -> Vec<Value> {
        let page = server.get(&format!("blocks?{query}")).await.expect(200);
        page["blocks"].as_array().unwrap().iter().map(|block| block["index"].clone()).collect()
    };
    assert_eq!(numbers("limit=1&offset=1").await, [1]);
    assert_eq!(numbers("limit=100").await, [0, 1, 2]);
    assert!(numbers(&format!("offset={}", u64::MAX)).await.is_empty());
    for limit in ["0", "101", "ten"] {
        server
            .get(&format!("blocks?limit={limit}"))
            .await
            .refuses(422, "limit: Input should be an integer from 1 to 100");
    }
    server.get("blocks?offset=-1").await.refuses(422, "offset: ");
    for block in ["3", "-1", "latest", &"0".repeat(64)] {
        server.get(&format!("blocks/{block}")).await.refuses(404, "not found");
    }
}

#[tokio::test]
async fn a_trace_gives_every_event_once_across_its_pages() {
    let server = Server::start().await;
    let numbered = |n| [event_with(json!({"details": {"n": n}})), event("P-10")];
    let events: Vec<_> = (0..140).flat_map(numbered).collect();
    server.post(&format!("events/bulk?{WAIT}"), json!(events)).await.expect(200);

    let (mut seen, mut cursor, mut pages) = (Vec::new(), json!(""), 0);
    while let Some(after) = cursor.as_str() {
        let path = format!("/api/ledger/entities/P-1/trace?limit=70&cursor={after}");
        let page = server.get(&path).await.expect(200);
        assert_eq!(page["chains"], json!(["default"]));
        seen.extend(page["events"].as_array().unwrap().iter().map(|e| e["details"]["n"].clone()));
        (cursor, pages) = (page["next_cursor"].clone(), pages + 1);
    }
    assert_eq!((seen, pages), ((0..140).map(Value::from).collect(), 2));

    assert_eq!(
        server.get("/api/ledger/entities/nobody/trace").await.expect(200),
        json!({"entity_id": "nobody", "chains": [], "events": [], "next_cursor": null})
    );
    server.get("/api/ledger/entities/P-1/trace?chain_name=no").await.refuses(404, "'no'");
    server.get("/api/ledger/entities/P-1/trace?cursor=x").await.refuses(422, "cursor");
}

#[tokio::test]
async fn a_lockdown_refuses_events_until_resume_and_survives_a_restart() {
    let server = Server::start().await;
    server.get("/api/ledger/ready").await.expect(200);
    server.post("lockdown", "").await.expect(200);
    let server = server.restart().await;

    for (path, body) in [("events", event("P-1")), ("events/bulk", json!([event("P-1")]))] {
        let answer = server.post(path, body).await;
        assert_eq!(answer.headers["x-lockdown-mode"], "true");
        assert_eq!(answer.expect(503)["detail"]["journaled"], false);
    }
    assert_eq!(server.get("stats").await.expect(200)["state"], "lockdown");
    assert_eq!(server.get("/api/ledger/ready").await.expect(503)["status"], "not_ready");
    assert_eq!(server.get("/health").await.expect(200)["status"], "healthy");

    server.post("resume", "").await.expect(200);
    assert_eq!(server.records().await, 2);
    let acts = server.api.chain("default").unwrap().trace("SYSTEM", None, 9).await.unwrap();
    let kinds = Vec::from_iter(acts.iter().map(|(_, event)| event.id.split(':').nth(1).unwrap()));
    assert_eq!(kinds, ["chain_locked_down", "chain_resumed"]);
}

#[tokio::test]
async fn a_server_of_one_chain_says_how_to_make_another() {
    let server = Server::start().await;
    server.post("create", "").await.expect(200);
    server.post("/api/ledger/chains/other/create", "").await.refuses(409, "kind SubChain");
    let long = format!("/api/ledger/chains/{}/create", "x".repeat(65));
    server.post(&long, "").await.refuses(400, "1 to 64");
}
