//! Tests anchoring on a parent in the same and in another namespace, and cross-chain transactions.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn subchains_anchor_on_a_parent_and_commit_together() {
    let (home, away) = tokio::join!(Namespace::new("links"), Namespace::new("links-away"));
    for resource in example("linked") {
        home.apply(resource).await;
    }
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": away.name}});
    let policy = json!({"allowFrom": {"clients": [{"namespaceSelector": selector}]}});
    home.patch("subchains", "main", json!({"spec": {"networkPolicy": policy}})).await;
    let zk = json!({"verificationKeySecretRef": {"name": "zk"}, "publicInputs": ["product"]});
    let anchor = json!({"name": "main", "namespace": home.name});
    away.apply(subchain("default", json!({"anchor": anchor, "certification": {"zk": zk}}))).await;
    let refusal = away.reason("subchains", "default", "InvalidSpec").await;
    assert!(refusal.contains("spec.anchor.apiKeySecretRef"), "{refusal}");

    let main = Ledger::of(&home, "main").await;
    let groth16 = |name| fs::read(repository(&format!("fixtures/groth16/{name}.json"))).unwrap();
    away.put_secret("zk", [("verification_key.json", groth16("verification_key"))]).await;
    let lent = Ledger::with_key(&home, "main", &home.secret("main-api-keys").await["anchor-key"]);
    lent.expect(403, "ordering", &lent.route("stats"), &Value::Null).await;
    lent.expect(403, "ordering", &lent.route("lockdown"), &json!({})).await;
    away.put_secret("main-key", [("key", &lent.key)]).await;
    let with_key = json!({"spec": {"anchor": {"apiKeySecretRef": {"name": "main-key"}}}});
    away.patch("subchains", "default", with_key).await;
    let refusal = away.reason("subchains", "default", "InvalidSpec").await;
    assert!(refusal.contains("spec.anchor.caSecretRef"), "{refusal}");
    let authority = &home.secret("main-ordering-client").await["ca.crt"];
    away.put_secret("main-ca", [("ca.crt", authority)]).await;
    let with_authority = json!({"spec": {"anchor": {"caSecretRef": {"name": "main-ca"}}}});
    away.patch("subchains", "default", with_authority).await;

    home.step("commit on two chains");
    let (factory, warehouse) =
        (Ledger::of(&home, "factory").await, Ledger::of(&home, "warehouse").await);
    let transact = async |id: &str, there: &str| {
        let event = |kind| json!({"entity_id": "PALLET-1", "event_type": kind});
        let transaction = json!({
            "transaction_id": id,
            "destination": "warehouse",
            "event": event("shipped"),
            "destination_event": event(there),
        });
        factory
            .expect(200, "ordering", &factory.route("cross-chain?wait=ordered"), &transaction)
            .await
    };
    home.ready("subchains", "warehouse").await;
    // A pod that started before its peer's Secret existed gets the certificate within a minute.
    let mut attempts = 0;
    let id = until("a commit", async || {
        attempts += 1;
        let id = format!("move-{attempts}");
        let answer = transact(&id, "received").await;
        holds(answer["status"] == "committed", answer).map(|()| id)
    })
    .await;
    let refused = transact("refused", "shipped").await;
    assert_eq!(refused["message"], "warehouse refused: a warehouse only receives");
    for (chain, kind) in [(&factory, "shipped"), (&warehouse, "received")] {
        let receipt = get(chain, &format!("events/{id}/receipt")).await;
        assert_eq!(receipt["event"]["event_type"], kind);
        assert_eq!(get(chain, "events/refused?wait=ordered").await["status"], "rejected");
    }

    home.step("both peers replace their orderer's key");
    for name in ["factory", "warehouse"] {
        home.patch("subchains", name, json!({"spec": {"rotation": {"orderer": 1}}})).await;
        assert_eq!(home.ready("subchains", name).await["config"]["sequence"], 1);
        assert_eq!(transact(&format!("after-{name}"), "received").await["status"], "committed");
    }

    home.step("anchor on the interval");
    let head = get(&warehouse, "events/after-warehouse?wait=ordered").await["block"].take();
    let head = warehouse.block_hash(&head).await;
    until("the warehouse's anchor", async || {
        let blocks = get(&main, "blocks?limit=100").await.to_string();
        holds(blocks.contains(&format!(r#""proof_hash":{head}"#)), "it is in no block")
    })
    .await;

    home.step("prove an event, and anchor it from another namespace");
    let outsider = Ledger::of(&away, "default").await;
    let mut event: Value = serde_json::from_slice(&groth16("event")).unwrap();
    event["details"]["zk_proof"] = serde_json::from_slice(&groth16("proof")).unwrap();
    let route = outsider.route("events?wait=ordered");
    assert_eq!(outsider.expect(200, "ordering", &route, &event).await["status"], "ordered");
    event["event_id"] = json!("copy");
    assert_eq!(outsider.expect(200, "ordering", &route, &event).await["status"], "rejected");
    // Block 2 records the chain's rules, and block 3 has the event.
    let proof = outsider.expect(200, "ordering", &outsider.route("submit-proof"), &json!({})).await;
    let anchor =
        get(&main, &format!("events/{}/receipt", proof["event_id"].as_str().unwrap())).await;
    assert_eq!(anchor["event"]["details"]["proof_hash"], outsider.block_hash(&json!(3)).await);
}

async fn get(chain: &Ledger, route: &str) -> Value {
    chain.expect(200, "ordering", &chain.route(route), &Value::Null).await
}
