//! Tests the delivery of a SubChain's events to a receiver pod.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::harness::{Ledger, Namespace, committer, condition, holds, pod, subchain, until};

const NAME: &str = "hooked";
const KEY: &[u8] = b"a secret only for a test";

/// A web server that appends each request to /tmp/requests, and answers with the status in
/// /tmp/status.
const RECEIVER: &str = r#"
mkdir /tmp/cgi-bin && cd /tmp && echo 200 OK >status && touch requests
cat >cgi-bin/hook <<'END'
#!/bin/sh
body=$(head -c "$CONTENT_LENGTH")
status=$(cat /tmp/status)
[ "$status" != '200 OK' ] ||
  printf '%s %s.%s.%s\n' "$HTTP_WEBHOOK_SIGNATURE" "$HTTP_WEBHOOK_ID" "$HTTP_WEBHOOK_TIMESTAMP" "$body" >>/tmp/requests
printf 'HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n' "$status"
END
chmod +x cgi-bin/hook && exec httpd -f -p 8080 -h /tmp"#;

#[tokio::test]
async fn events_reach_a_receiver_once_it_works_and_the_cursor_outlives_the_pod() {
    let here = Namespace::new("webhooks").await;
    here.apply(subchain(NAME, json!({}))).await;
    here.apply(committer(NAME, json!({}))).await;
    here.ready("subchains", NAME).await;
    let url = start_receiver(&here).await;
    let ledger = Ledger::of(&here, NAME).await;
    ledger.send("a", "committed").await;
    let ordering = here.pods("app.kubernetes.io/component=ordering").await;

    here.step("add a webhook whose Secret is missing");
    let secret = json!({"name": "erp"});
    let webhook = json!({"name": "erp", "urlSecretRef": secret, "secretRef": secret});
    here.patch("subchains", NAME, json!({"spec": {"webhooks": [webhook]}})).await;
    reports(&here, Some("correct spec.webhooks[0].urlSecretRef")).await;
    let secret = format!("whsec_{}", STANDARD.encode(KEY));
    here.put_secret("erp", [("url", format!("{url}?token=hunter2")), ("secret", secret)]).await;
    has_received(&here, "a").await;
    let forwarder = reports(&here, None).await["pod"].as_str().unwrap().to_owned();

    here.step("the receiver fails, and the forwarder's pod is deleted");
    let answer = async |status: &str| {
        let command = format!("echo {status} >/tmp/status");
        here.try_kubectl("exec receiver -- sh -c", &[&command]).await.unwrap()
    };
    answer("503 Down").await;
    ledger.send("b", "committed").await;
    assert_eq!(reports(&here, Some("answered 503")).await["lagBlocks"], 1);
    let log = here.kubectl(&format!("logs {forwarder}")).await;
    let chain = here.get("subchains", NAME).await.unwrap();
    assert!(log.contains("503") && !format!("{log}{chain}").contains("hunter2"), "{log}");
    here.kubectl(&format!("delete pod {forwarder}")).await;
    ledger.send("c", "committed").await;
    answer("200 OK").await;
    has_received(&here, "a b c").await;
    assert_eq!(reports(&here, None).await["lagBlocks"], 0);

    here.step("the forwarder's key neither administers the chain nor submits events");
    let reader = &here.secret(&format!("{NAME}-api-keys")).await["feed-key"];
    let reader = Ledger::with_key(&here, NAME, reader);
    for route in [
        reader.route("lockdown"),
        reader.route("events"),
        format!("/api/admin/chains/{NAME}/secure-events"),
    ] {
        reader.expect(403, "ordering", &route, &json!({})).await;
    }
    here.patch("subchains", NAME, json!({"spec": {"webhooks": null}})).await;
    here.until_gone("pods", &forwarder).await;
    assert_eq!(here.ready("subchains", NAME).await["webhooks"], Value::Null);
    assert_eq!(here.pods("app.kubernetes.io/component=ordering").await, ordering);
}

/// Starts the receiver in the test image, which includes busybox, and returns its URL.
async fn start_receiver(here: &Namespace) -> String {
    let ordering = here.get("pods", &format!("{NAME}-ordering-0")).await.unwrap();
    let container = json!({
        "name": "receiver",
        "image": ordering["spec"]["containers"][0]["image"],
        "command": ["sh", "-c", RECEIVER],
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    });
    let spec = json!({"containers": [container], "volumes": [{"name": "tmp", "emptyDir": {}}]});
    here.apply(pod("receiver", json!({"app": "receiver"}), spec)).await;
    here.kubectl("expose pod receiver --port 8080").await;
    "http://receiver:8080/cgi-bin/hook".into()
}

/// Waits until the chain is Ready and its webhook's last error has these words, or is absent.
/// Returns the webhook's status.
async fn reports(here: &Namespace, words: Option<&str>) -> Value {
    let test = |chain: &Value| {
        let webhook = &chain["status"]["webhooks"][0];
        let is_expected = match (webhook["lastError"].as_str(), words) {
            (Some(error), Some(words)) => error.contains(words),
            (None, None) => webhook["lagBlocks"] == 0,
            _ => false,
        };
        is_expected && condition(chain, "Ready")["status"] == "True"
    };
    here.until("subchains", NAME, test).await["status"]["webhooks"][0].take()
}

/// Waits until the receiver has accepted exactly the events with these ids, each correctly signed.
async fn has_received(here: &Namespace, expected: &str) {
    let event_id = |line: &str| {
        let (signature, signed) = line.strip_prefix("v1,").unwrap().split_once(' ').unwrap();
        let key = hmac::Key::new(hmac::HMAC_SHA256, KEY);
        hmac::verify(&key, signed.as_bytes(), &STANDARD.decode(signature).unwrap()).unwrap();
        let body: Value = serde_json::from_str(signed.splitn(3, '.').last().unwrap()).unwrap();
        body["data"]["event_id"].as_str().unwrap().to_owned()
    };
    until(&format!("the events {expected}"), async || {
        let requests = here.try_kubectl("exec receiver -- cat /tmp/requests", &[]).await?;
        let ids = requests.lines().map(event_id).collect::<Vec<_>>().join(" ");
        holds(ids == expected, ids)
    })
    .await;
}
