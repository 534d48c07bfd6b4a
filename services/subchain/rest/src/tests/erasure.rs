//! Tests of erasable values on every route that shows or searches events, and of their erasure.

use selvage_proof::{Genesis, Proved, Receipt, Sender};

use super::*;

const COMMIT: &str = "wait=committed&timeout=120";
const ERASE: &str = "erasures?timeout=120";

fn trip(id: &str, entity: &str, details: Value) -> Value {
    event_with(json!({"event_id": id, "entity_id": entity, "details": details}))
}

impl Server {
    async fn found(&self, query: &str) -> String {
        let page = self.get(&format!("events?{query}")).await.expect(200);
        page["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["event_id"].as_str().unwrap())
            .collect()
    }

    async fn proved(&self, id: &str) -> Proved {
        let text = self.get(&format!("events/{id}/receipt")).await.text;
        let genesis =
            Genesis::new(self.api.chain("default").unwrap().identity().genesis()).unwrap();
        Receipt::parse(text.as_bytes()).unwrap().verify(&genesis, "events").unwrap()
    }
}

#[tokio::test]
async fn every_route_shows_a_value_until_it_is_erased_and_then_its_erasure() {
    let server = Server::with(|config| config.erasable = vec!["driver".into()]).await;
    let _committer = server.start_committer().await;
    let details = json!({"driver": "Ann Lee", "lot": 7});
    let sent = signed(1, json!({"event_id": "a", "details": details, "inputs": ["source"]}));
    let block = server.post(&format!("events?{COMMIT}"), &sent).await.expect(200)["block"].take();
    let paths = [
        "/api/ledger/entities/P-1/trace",
        "/api/state/namespaces/events/keys/P-1",
        "/api/state/namespaces/events/keys",
        "feed?follow=false",
        "blocks",
        &format!("blocks/{block}"),
        "events?entity_id=P-1",
        "events?entity_id=P-1&current=true",
        "entities/P-1",
        "entities/source/lineage",
    ];
    let check = async |wanted: &str, unwanted: &str| {
        for path in paths {
            let text = server.get(path).await.text;
            let is_right =
                text.contains(wanted) && !text.contains(unwanted) && !text.contains("_sd");
            assert!(is_right, "{path}: {text}");
        }
    };
    check(r#""driver":"Ann Lee""#, "erased").await;
    assert!(matches!(server.proved("a").await.sender, Sender::Signed { .. }));

    let request = json!({"entity_id": "P-1", "reason": "asked"});
    let plan = server.post("erasures?dry_run=true", &request).await.expect(200);
    assert_eq!(plan["events"], json!([{"event_id": "a", "fields": ["driver"]}]));
    check("Ann Lee", "erased").await;
    let erasure = server.post(ERASE, &request).await.expect(200);
    let id = erasure["erasure_id"].as_str().unwrap();
    assert_eq!((&erasure["status"], &erasure["events"]), (&json!("finished"), &plan["events"]));
    assert_eq!(server.get(&format!("erasures/{id}")).await.expect(200), erasure);
    assert_eq!(
        server.post(&format!("events?{COMMIT}"), &sent).await.expect(200)["duplicate"],
        true
    );
    check(&format!(r#""driver":{{"erased_by":"{id}"}}"#), "Ann Lee").await;
    check(&format!(r#""signature_erased_by":"{id}""#), sent["signature"].as_str().unwrap()).await;
    let proved = server.proved("a").await;
    assert_eq!((proved.sender, proved.undisclosed), (Sender::Erased, vec!["driver".into()]));
    assert_eq!(server.post(ERASE, &request).await.expect(200)["status"], "nothing_to_erase");
}

#[tokio::test]
async fn pages_of_a_search_on_erasable_values_add_up_to_the_whole_answer() {
    let server = Server::with(|config| config.erasable = vec!["*".into()]).await;
    let _committer = server.start_committer().await;
    for (number, id) in "abcdefghijkl".chars().enumerate() {
        let details = json!({"driver": "Ann", "stop": number % 5, "km": number});
        let event = trip(&id.to_string(), &format!("T{}", number % 10), details);
        server.post(&format!("events?{COMMIT}"), event).await.expect(200);
    }
    for (query, expected) in [
        ("details.driver=Ann", "abcdefghijkl"),
        ("details.driver=Ann&details.stop=1", "bgl"),
        ("details.km.gte=9&details.driver=Ann", "jkl"),
        ("details.driver=Ann&entity_id=T1", "bl"),
        ("details.stop=0&latest=true", "fk"),
        ("details.driver=Ann&current=true", "cdefghijkl"),
        ("details.driver=Ann&details.km.lt=4&current=true", "cd"),
    ] {
        for order in ["asc", "desc"] {
            let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
            while let Some(at) = cursor {
                let path = format!("events?{query}&order={order}&limit=1{at}");
                let page = server.get(&path).await.expect(200);
                let events = page["events"].as_array().unwrap();
                found.extend(events.iter().map(|it| it["event_id"].as_str().unwrap().to_owned()));
                cursor = page["next_cursor"].as_str().map(|it| format!("&cursor={it}"));
            }
            if order == "desc" {
                found.reverse();
            }
            assert_eq!(found.concat(), expected, "{query} {order}");
        }
    }
}

#[tokio::test]
async fn a_search_gives_the_same_answer_whether_or_not_a_value_is_erasable() {
    let server = Server::start().await;
    let _committer = server.start_committer().await;
    let all = [
        ("a", "1", json!({"who": {"name": "Ann", "ages": [30, 41]}, "lot": "7"})),
        ("b", "1", json!({"who": {"name": "Bob"}, "lot": 7.0})),
        ("c", "2", json!({"who": {"name": "Ann", "ages": [9]}})),
        ("d", "2", json!({"lot": 8})),
    ];
    for (kind, erasable) in [("plain", json!([])), ("erasable", json!(["*"]))] {
        let events = all.clone().map(|(id, entity, details)| {
            let id = if kind == "plain" { id.to_uppercase() } else { id.into() };
            let mut event = trip(&id, &format!("{kind}{entity}"), details);
            event["erasable"] = erasable.clone();
            event
        });
        server.post(&format!("events/bulk?{COMMIT}"), json!(events)).await.expect(200);
    }
    for (query, expected) in [
        ("details.who.name=Ann", "ACac"),
        ("details.who.name=Ann&details.who.name=Bob&order=desc", "cbaCBA"),
        ("details.who.ages.gt=40", "Aa"),
        ("details.lot=7&details.who.name=Bob", "Bb"),
        ("details.lot.gte=7", "BDbd"),
        ("details.who.name=Ann&current=true", "Dd"),
        ("details.who.name=Ann&entity_id=erasable2", "c"),
        ("details.who=Ann", ""),
    ] {
        assert_eq!(server.found(query).await, expected, "{query}");
    }
    assert_eq!(server.get("summary?details.who.name=Ann").await.expect(200)["total"], 4);

    let request = json!({"search": "details.who.name=Ann", "reason": "asked"});
    let erasure = server.post(ERASE, &request).await.expect(200);
    assert_eq!(erasure["not_erasable"], json!(["A", "C"]));
    assert_eq!(server.found("details.who.name=Ann").await, "AC");
    assert_eq!(server.found("details.who.name=Bob").await, "Bb");
    let recorded = server.get("events?event_type=erasure").await;
    assert!(recorded.text.contains(r#""event_id":"c""#) && !recorded.text.contains("Ann"));
}

#[tokio::test]
async fn an_erasure_that_cannot_do_what_it_asks_for_is_refused_with_the_reason() {
    let server = Server::start().await;
    let mut mixed = trip("mixed", "P-1", json!({"driver": "Ann Lee", "phone": "0123", "lot": 7}));
    mixed["erasable"] = json!(["driver", "phone"]);
    server
        .post(
            &format!("events/bulk?atomic=true&{WAIT}"),
            json!([mixed, trip("plain", "P-2", json!({"lot": 7}))]),
        )
        .await
        .expect(200);
    for (request, status, words) in [
        (
            json!({"event_ids": ["mixed"], "fields": ["driver", "lot"]}),
            409,
            "'lot' of the event 'mixed' was not sent as erasable",
        ),
        (json!({"event_ids": ["mixed", "plain"]}), 409, "No detail of the event 'plain'"),
        (json!({"entity_id": "P-2"}), 409, "part of a signed block"),
        (json!({"event_ids": ["mixed", "other"]}), 404, "'other' not found"),
        (json!({"entity_id": "P-3"}), 404, "has no event"),
        (
            json!({"entity_id": "P-1", "fields": ["drivr"]}),
            422,
            "None of the events has the detail 'drivr'",
        ),
        (
            json!({"entity_id": "P-1", "reason": "Ann Lee asked"}),
            422,
            "may not repeat the value of 'driver'",
        ),
        (json!({"entity_id": "P-1", "reason": " "}), 422, "reason"),
        (json!({"entity_id": "P-1", "fields": []}), 422, "fields"),
        (json!({"entity_id": "P-1", "search": "a=1"}), 422, "exactly one"),
        (json!({"search": ""}), 422, "the conditions of a search"),
    ] {
        let mut body = json!({"reason": "asked"});
        body.as_object_mut().unwrap().extend(request.as_object().unwrap().clone());
        server.post(ERASE, body).await.refuses(status, words);
    }
    assert_eq!(server.proved("mixed").await.undisclosed, [""; 0]);
    server
        .post(ERASE, json!({"entity_id": "P-1", "fields": ["phone"], "reason": "asked"}))
        .await
        .expect(200);
    assert_eq!(server.proved("mixed").await.undisclosed, ["phone"]);
}

#[tokio::test]
async fn one_erasure_takes_a_thousand_events_and_says_that_there_are_more() {
    let server = Server::with(|config| config.erasable = vec!["*".into()]).await;
    let event = event_with(json!({"details": {"driver": "Ann"}}));
    server.post("events/bulk", json!(vec![&event; 1000])).await.expect(200);
    server.post("events", &event).await.expect(200);
    let mut request = json!({"entity_id": "P-1", "reason": "asked"});
    for expected in [(1000, true), (1, false)] {
        let erasure = server.post(ERASE, &request).await.expect(200);
        assert_eq!(erasure["next_cursor"].is_string(), expected.1);
        request["cursor"] = erasure["next_cursor"].clone();
        assert_eq!(
            (erasure["events"].as_array().unwrap().len(), erasure["more"] == true),
            expected
        );
    }
}

#[tokio::test]
async fn large_values_shorten_a_page_as_large_details_do() {
    let server = Server::with(|config| config.erasable = vec!["*".into()]).await;
    let _committer = server.start_committer().await;
    let event = event_with(json!({"details": {"scan": "x".repeat(1_000_000)}}));
    for _ in 0..20 {
        server.post(&format!("events?{COMMIT}"), &event).await.expect(200);
    }
    for path in ["events?entity_id=P-1", "/api/ledger/entities/P-1/trace?limit=100"] {
        let first = server.get(path).await.expect(200);
        let mut count = first["events"].as_array().unwrap().len();
        let mut cursor = first["next_cursor"].clone();
        assert!(count < 20, "{path}");
        while let Some(text) = cursor.as_str() {
            let page = server.get(&format!("{path}&cursor={text}")).await.expect(200);
            count += page["events"].as_array().unwrap().len();
            cursor = page["next_cursor"].clone();
        }
        assert_eq!(count, 20, "{path}");
    }
}
