//! Tests specs that the API server accepts but the operator can apply only in part.

use serde_json::{Value, json};

use crate::harness::{Ledger, Namespace, condition, holds, subchain, until};

const NAME: &str = "flawed";

#[tokio::test]
async fn a_mistake_holds_up_neither_certificates_nor_a_lockdown() {
    let here = Namespace::new("mistakes").await;
    let change = async |spec: Value| here.patch("subchains", NAME, json!({ "spec": spec })).await;
    let backup = json!({"claimRef": {"name": "backups"}, "schedule": "every hour"});
    here.apply(subchain(NAME, json!({ "backup": backup }))).await;
    let message = here.reason("subchains", NAME, "RequestFailed").await;
    assert!(message.contains("spec.schedule"), "{message}");
    let ledger = Ledger::of(&here, NAME).await;
    ledger.send("founded", "ordered").await;

    here.step("lock down, with a mistake in the same change");
    change(json!({"backup": null, "lockdown": true, "peers": [{"name": NAME}]})).await;
    here.reason("subchains", NAME, "InvalidSpec").await;
    let event = json!({"entity_id": "crate-1", "event_type": "packed"});
    let is_locked = async || {
        let (status, answer) = ledger.call("ordering", &ledger.route("events"), &event).await?;
        holds(status == 503 && answer.to_string().contains("lock"), answer)
    };
    until("the lockdown", is_locked).await;
    here.until("subchains", NAME, |it| condition(it, "Available")["status"] == "True").await;

    here.step("lift it, with another");
    let missing = json!({"tlsSecretRef": {"name": "missing"}});
    change(json!({"lockdown": false, "peers": null, "rest": missing})).await;
    here.reason("subchains", NAME, "SecretNotFound").await;
    here.kubectl("delete secret flawed-ordering-client").await;
    here.until("secrets", "flawed-ordering-client", |_| true).await;
    until("the lockdown to hold", is_locked).await;

    change(json!({"rest": null})).await;
    here.ready("subchains", NAME).await;
    ledger.send("mended", "ordered").await;
}
