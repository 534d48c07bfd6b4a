//! Tests which part of a chain's identity each pod can read.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{chain, committer, jobs, restarted, settings, webhook};

/// Adds the name of every Secret that `value` refers to.
fn secrets<'a>(value: &'a Value, found: &mut BTreeSet<&'a str>) {
    let fields = value.as_object().into_iter().flatten();
    for (name, field) in fields.clone() {
        if ["secret", "secretKeyRef"].contains(&name.as_str()) {
            found.extend(field["name"].as_str());
        }
    }
    let children = fields.map(|(_, field)| field).chain(value.as_array().into_iter().flatten());
    children.for_each(|child| secrets(child, found));
}

#[test]
fn no_pod_refers_to_a_whole_identity_or_to_anothers_part() {
    let spec = json!({"peers": [{"name": "d"}], "webhooks": [webhook(json!({}))]});
    let all = [chain("c", spec), committer("c", json!({}), "1"), jobs()].concat();
    let mut parts = Vec::new();
    for manifest in &all {
        let mut found = BTreeSet::new();
        secrets(&manifest.body, &mut found);
        found.retain(|it| {
            it.ends_with("-identity") || (it.ends_with("-keys") && *it != "c-api-keys")
        });
        let component = &manifest.body["metadata"]["labels"]["app.kubernetes.io/component"];
        parts.extend(found.iter().map(|it| format!("{} {it}", component.as_str().unwrap())));
    }
    let expected = [
        "ordering c-ordering-keys",
        "ordering d-public-keys",
        "sidecar c-sidecar-keys",
        "backup c-public-keys",
        "restore c-ordering-keys",
    ];
    assert_eq!(parts, expected);
    let outcome_key = &settings(&all, "c-sidecar")["outcome-key-path"];
    assert_eq!(outcome_key, "/etc/selvage/orderer/outcome.key");
}

#[test]
fn a_change_of_the_config_restarts_no_pod() {
    let organisations = json!([{"name": "Acme", "secretRef": {"name": "acme"}}]);
    let changed = json!({"rotation": {"orderer": 1, "admin": 2}, "organisations": organisations});
    assert_eq!(restarted(&chain("c", json!({})), &chain("c", changed)), [""; 0]);
}
