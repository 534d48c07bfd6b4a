//! Tests of the two signature schemes, JWS and HieraChain's.

use selvage_config::CelRule;
use selvage_event::{jws::Key, limits::EVENT_BYTES_MAX};

use super::*;

fn with_jws(seed: u8, more: Value) -> Value {
    let key = Key::from_pkcs8(signer(seed).0.to_pkcs8v1().unwrap().as_ref()).unwrap();
    key.sign(&event_with(more).to_string(), "default").unwrap().parse().unwrap()
}

async fn stored(server: &Server, id: &str) -> Value {
    server.get(&format!("events/{id}/receipt?timeout=120")).await.expect(200)["event"].take()
}

#[tokio::test]
async fn a_jws_counts_as_a_signature_and_rules_and_readers_see_its_scheme() {
    let expression = "event.signature_scheme == 'jws' || event.entity_id == 'any'".into();
    let server = Server::with(|config| {
        config.certification.signature_required = true;
        config.certification.trusted_signers = vec![signer(1).1];
        config.certification.rules = vec![CelRule { expression, message: "exact".into() }];
    })
    .await;
    assert_eq!(server.order(with_jws(1, json!({"event_id": "j"}))).await["status"], "ordered");
    server.post(SIGNED, with_jws(2, json!({"event_id": "k"}))).await.refuses(403, "trusted");
    assert_eq!(server.order(signed(1, json!({}))).await["message"], "exact");
    server.order(signed(1, json!({"event_id": "h", "entity_id": "any"}))).await;
    assert_eq!(stored(&server, "j").await["signature_scheme"], "jws");
    assert_eq!(stored(&server, "h").await["signature_scheme"], "hierachain");
}

#[tokio::test]
async fn a_jws_may_come_in_a_header_and_is_guarded_against_replay() {
    let server = Server::start().await;
    let post = async |path: &str, sent: &Value| {
        let request = server.request(Method::POST, path);
        let request = request.header("X-JWS-Signature", sent["signature"].as_str().unwrap());
        send(request.body(sent["signed_text"].as_str().unwrap().to_owned())).await
    };
    let first = with_jws(1, json!({"event_id": "a", "nonce": "n"}));
    assert_eq!(post(SIGNED, &first).await.expect(200)["duplicate"], false);
    assert_eq!(server.order(&first).await["duplicate"], true);
    let again = signed(1, json!({"event_id": "a", "nonce": "n", "chain_id": "default"}));
    assert_eq!(server.order(again).await["duplicate"], true);
    post("events", &with_jws(1, json!({"event_id": "b", "nonce": "n"})))
        .await
        .refuses(409, "nonce");
    let old = with_jws(1, json!({"event_id": "c", "timestamp": 5}));
    post("events", &old).await.refuses(422, "within 300 seconds");
    for path in ["events/bulk", "cross-chain"] {
        post(path, &first).await.refuses(422, "X-JWS-Signature: ");
    }
    assert_eq!(server.records().await, 1);
}

#[tokio::test]
async fn the_largest_signed_event_goes_from_one_chain_to_another_in_bulk() {
    let (first, second) = tokio::join!(Server::start(), Server::start());
    let quotes = "\"".repeat(EVENT_BYTES_MAX / 2 - 40);
    let mut sent = with_jws(1, json!({"event_id": "e", "details": {"q": quotes}}));
    for server in [first, second] {
        let answer = server.post("events/bulk", json!([sent])).await.expect(200);
        assert_eq!(answer["accepted"], 1, "{answer}");
        let event = stored(&server, "e").await;
        assert_eq!(event["details"]["q"], quotes);
        sent = json!({"signed_text": event["signed_text"], "signature": event["signature"]});
    }
}
