//! Tests of what one party's API key can learn about another party's events.

use selvage_config::CelRule;

use super::*;

/// Starts a server with five keys that may only submit: two of `acme`, one of `rival`, and two
/// without an organisation. A sixth key, `reader`, may read everything.
async fn parties() -> Server {
    let holder = |name, organisation: Option<&str>, scope| {
        let holder = json!({"user_id": name, "organisation": organisation, "permissions": [scope], "peers": ["other"]});
        (format!("{name:-<32}"), holder)
    };
    let keys = Value::from_iter([
        holder("erp", Some("acme"), "events"),
        holder("wms", Some("acme"), "events"),
        holder("spy", Some("rival"), "events"),
        holder("solo", None, "events"),
        holder("loner", None, "events"),
        holder("reader", Some("rival"), "chains"),
    ]);
    let rule = CelRule { expression: "event.entity_id != 'bad'".into(), message: "never".into() };
    Server::with(|config| {
        set_keys(config, &keys);
        config.certification.rules.push(rule);
    })
    .await
}

async fn call(server: &Server, name: &str, path: &str, body: Option<Value>) -> Answer {
    let request = match body {
        Some(body) => server.request(Method::POST, path).json(&body),
        None => server.request(Method::GET, path),
    };
    send(request.header("X-API-Key", format!("{name:-<32}"))).await
}

#[tokio::test]
async fn a_key_that_may_only_submit_is_told_of_its_own_partys_events_alone() {
    let server = parties().await;
    let (other, _) = server.api.0.host.create("other").await.unwrap();
    within("the other chain", other.ready()).await;
    for (sender, allowed) in [("erp", "erp wms reader"), ("solo", "solo reader")] {
        let paths = ["events/ID", "events/ID/receipt", "cross-chain/ID"];
        let paths = paths.map(|path| path.replace("ID", sender));
        let mut missing = Vec::new();
        for path in &paths {
            missing.push(call(&server, "spy", path, None).await.expect(404));
        }
        let body = json!({"transaction_id": sender, "destination": "other", "event": event("P")});
        call(&server, sender, &format!("cross-chain?{WAIT}"), Some(body)).await.expect(200);

        for name in ["erp", "wms", "spy", "solo", "loner", "reader"] {
            let may_see = allowed.contains(name);
            for (path, missing) in paths.iter().zip(&missing) {
                let answer = call(&server, name, path, None).await;
                assert_eq!((answer.status == 200, answer.json != *missing), (may_see, may_see));
            }
            let many = call(&server, name, "outcomes", Some(json!({"event_ids": [sender]}))).await;
            assert_eq!(many.expect(200)["outcomes"][0].is_object(), may_see, "{name}");
        }
    }
}

#[tokio::test]
async fn each_party_is_told_about_its_own_record_of_an_id() {
    let server = parties().await;
    let submit = async |name, entity| {
        let event = event_with(json!({"event_id": "GRN-1", "entity_id": entity}));
        call(&server, name, &format!("events?{WAIT}"), Some(event)).await
    };
    assert_eq!(submit("spy", "bad").await.expect(200)["status"], "rejected");
    assert_eq!(submit("erp", "good").await.expect(200)["status"], "ordered");
    submit("solo", "good").await.refuses(409, "another party's event");
    assert_eq!(submit("spy", "bad").await.expect(200)["status"], "rejected");
    for (name, status) in [("wms", "ordered"), ("spy", "rejected"), ("reader", "rejected")] {
        assert_eq!(call(&server, name, "events/GRN-1", None).await.expect(200)["status"], status);
    }
}

#[tokio::test]
async fn the_receipt_of_a_group_goes_only_to_keys_that_may_read_all_of_it() {
    let server = parties().await;
    let send = async |name, ids| {
        call(&server, name, &format!("events/bulk?atomic=true&{WAIT}"), Some(atomic::events(ids)))
            .await
    };
    send("erp", "a b").await.expect(200);
    for (name, status) in [("wms", 200), ("reader", 200), ("spy", 404)] {
        call(&server, name, "events/b/receipt", None).await.expect(status);
    }
    let ids = json!({"event_ids": ["a", "b"]});
    assert_eq!(
        call(&server, "spy", "outcomes", Some(ids)).await.json["outcomes"],
        json!([null, null])
    );
    send("spy", "a b").await.refuses(409, "'a' is already taken");
    assert_eq!(send("wms", "a b").await.expect(200)["results"][1]["duplicate"], true);
}
