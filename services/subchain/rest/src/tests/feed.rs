//! Tests of the event feed, and of looking up many outcomes.

use selvage_client::rest::{Client, FeedQuery};
use selvage_config::CelRule;

use super::*;

/// Reads a feed to its end, and returns the id and the data of each message that has both.
pub(super) async fn feed(server: &Server, query: &str) -> Vec<(String, Value)> {
    let text = server.get(&format!("feed?follow=false&{query}")).await.text;
    assert!(text.ends_with("event: end\ndata: {}\n\n"), "{text}");
    let event = |message: &str| {
        let (id, data) = message.strip_prefix("id: ")?.split_once("\ndata: ")?;
        Some((id.into(), serde_json::from_str(data).unwrap()))
    };
    text.split("\n\n").filter_map(event).collect()
}

async fn seven_events() -> Server {
    let server = Server::with(|config| config.batching.block_size = 3).await;
    let event =
        |n| json!({"entity_id": format!("{}-{n}", n % 2), "event_type": format!("t{}", n % 3)});
    server.post(&format!("events/bulk?{WAIT}"), json!(Vec::from_iter((0..7).map(event)))).await;
    server
}

#[tokio::test]
async fn a_feed_goes_on_after_any_of_its_messages_and_filters() {
    let server = seven_events().await;
    let all = feed(&server, "").await;
    let entities = |events: &[(String, Value)]| {
        json!(Vec::from_iter(events.iter().map(|it| &it.1["entity_id"])))
    };
    assert_eq!(entities(&all), json!(["0-0", "1-1", "0-2", "1-3", "0-4", "1-5", "0-6"]));
    assert_eq!(
        [&all[4].1["block"], &all[4].1["index"], &all[4].1["status"]],
        [&json!(3), &json!(1), &json!("ordered")]
    );
    for (place, (cursor, _)) in all.iter().enumerate() {
        assert_eq!(feed(&server, &format!("cursor={cursor}")).await, all[place + 1..]);
    }
    assert_eq!(feed(&server, "from_block=3").await, all[3..]);
    assert_eq!(feed(&server, "cursor=now").await, []);
    assert_eq!(
        entities(&feed(&server, "entity_prefix=0-&event_type=t0").await),
        json!(["0-0", "0-6"])
    );

    for (query, wanted) in [
        ("entity_id=1-3", json!(["1-3"])),
        ("entity_id=1-", json!([])),
        ("entity_id=0-6&entity_id=0-2&entity_id=1-1&entity_prefix=0", json!(["0-2", "0-6"])),
        ("event_type=t1&event_type=t2", json!(["1-1", "0-2", "0-4", "1-5"])),
    ] {
        assert_eq!(entities(&feed(&server, query).await), wanted, "{query}");
    }
    server.get("feed?entity_id=").await.refuses(422, "not empty");

    let again = server.request(Method::GET, "feed?follow=false&cursor=now");
    let text = send(again.header("Last-Event-ID", &all[5].0)).await.text;
    assert!(text.contains("0-6") && !text.contains("1-5"), "{text}");
}

#[tokio::test]
async fn a_cursor_from_another_history_is_refused() {
    let (server, other) = tokio::join!(seven_events(), seven_events());
    let cursor = feed(&other, "").await.remove(0).0;
    server.get(&format!("feed?cursor={cursor}")).await.refuses(409, "block 2 is not on this chain");
    server.get("feed?cursor=18446744073709551615.0.00000000").await.refuses(409, "restored");
    server.get("feed?cursor=2").await.refuses(422, "cursor");
    server.get("feed?from_block=6").await.refuses(422, "from 0 to 5");
}

#[tokio::test]
async fn feeds_follow_new_blocks_and_are_limited_in_number() {
    let server = seven_events().await;
    let chain = Client::new(&server.url).unwrap().chain("default");
    let query = FeedQuery { cursor: Some("now".into()), follow: true, ..FeedQuery::default() };
    let mut feeds = Vec::new();
    for _ in 0..crate::feed::FEEDS_MAX {
        feeds.push(chain.feed(&query).await.unwrap());
    }
    server.get("feed").await.refuses(503, "limit of 128 feeds");
    server.order(event("later")).await;
    for feed in &mut feeds {
        assert!(within("an event", feed.next()).await.unwrap().unwrap().json.contains("later"));
    }
    drop(feeds);
    selvage_testkit::eventually("a place", async || chain.feed(&query).await.ok()).await;
}

#[tokio::test]
async fn the_client_resumes_after_the_last_whole_message_and_bounds_its_size() {
    let serve = async |query: axum::extract::RawQuery| {
        let query = query.0.unwrap();
        match query.strip_prefix("cursor=").map(|rest| &rest[..2]) {
            None => "id: c1\r\ndata: 1\r\n\r\n: comment\n\nid: c2\n\nid: c3\ndata: cut".into(),
            Some("c2") => "id: c3\ndata: 3\n\nid: c4\n\nevent: renew\ndata: {}\n\n".into(),
            Some("c4") => format!("id: c5\ndata: {}\n\nid: c6\ndata: 6\n\n", "x".repeat(17 << 20)),
            Some(other) => panic!("the client resumed at {other}"),
        }
    };
    let listener = Listener::bind(&selvage_config::Server::loopback(0)).await.unwrap();
    let chain = Client::new(&format!("http://{}", listener.address())).unwrap().chain("default");
    tokio::spawn(
        listener.serve_http(axum::Router::new().fallback(serve), CancellationToken::new()),
    );

    let mut feed = chain.feed(&FeedQuery::default()).await.unwrap();
    let too_large = "the server's answer does not hold server-sent events";
    for expected in ["c1 1", "the connection was cut", "c3 3", too_large, too_large] {
        let next = match within("a message", feed.next()).await {
            Ok(event) => event.map(|event| format!("{} {}", event.cursor, event.json)).unwrap(),
            Err(error) => error.to_string(),
        };
        assert_eq!(next, expected);
    }
    assert!(!feed.has_heard(), "the last connection made no progress");
}

#[tokio::test]
async fn many_outcomes_come_in_the_order_asked() {
    let rule = CelRule { expression: "event.entity_id != 'no'".into(), message: "never".into() };
    let server = Server::with(|config| config.certification.rules.push(rule)).await;
    let events = ["yes", "no"].map(|id| event_with(json!({"event_id": id, "entity_id": id})));
    let gate = server.gate.lock().await;
    server.post("events/bulk", json!(events)).await.expect(200);
    let ids = json!({"event_ids": ["no", "absent", "yes"]});
    let statuses = |answer: Value| json!([0, 1, 2].map(|at| &answer["outcomes"][at]["status"]));
    let early = server.post("outcomes?wait=ordered&timeout=0", &ids).await.expect(202);
    assert_eq!(statuses(early), json!(["pending", null, "pending"]));
    drop(gate);
    let late = server.post(&format!("outcomes?{WAIT}"), &ids).await.expect(200);
    assert_eq!(statuses(late), json!(["rejected", null, "ordered"]));
    server.post("outcomes", json!({"event_ids": vec!["a"; 1000]})).await.expect(200);
    server.post("outcomes", json!({"event_ids": vec!["a"; 1001]})).await.refuses(422, "1000");
    server.post("outcomes", "[]").await.refuses(422, "event_ids");
}
