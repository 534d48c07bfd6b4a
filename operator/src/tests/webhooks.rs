//! Tests the pods that forward events to webhooks.

use serde_json::json;

use super::{assert_as_reviewed, chain, example, restarted, webhook};

/// The snapshot shows what a forwarder gets: a key that is not the administrator's, no certificate,
/// no Kubernetes token and no egress rule.
#[test]
fn the_examples_forwarders_are_as_reviewed() {
    let mut manifests = example("webhooks");
    manifests.retain(|manifest| manifest.name.contains("-hook-"));
    assert_eq!(manifests.len(), 4);
    assert_as_reviewed(manifests, "webhooks.yaml");
}

#[test]
fn a_webhook_restarts_no_pod_but_its_own() {
    let hooked = |second| chain("c", json!({"webhooks": [webhook(json!({})), webhook(second)]}));
    let before = hooked(json!({"name": "crm"}));
    let added = restarted(&chain("c", json!({})), &before);
    assert!(added.len() == 2 && added.iter().all(|name| name.starts_with("c-hook-")), "{added:?}");
    assert_eq!(restarted(&before, &hooked(json!({"name": "crm", "cursor": "now"}))).len(), 1);
}

#[test]
fn a_webhooks_text_is_neither_a_variable_nor_a_flag() {
    let fields = json!({"url": "https://erp/$(SELVAGE_API_KEY)", "entityIds": ["--url=$$(A)"]});
    let manifests = chain("c", json!({"webhooks": [webhook(fields)]}));
    let pod = &manifests.last().unwrap().body["spec"]["template"]["spec"];
    let arguments = pod["containers"][0]["args"].as_array().unwrap();
    for expected in ["--to=https://erp/$$(SELVAGE_API_KEY)", "--entity-id=--url=$$$$(A)"] {
        assert!(arguments.contains(&json!(expected)), "{arguments:?}");
    }
}
