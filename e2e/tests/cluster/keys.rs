//! Tests the procedures in docs/tasks/keys-on-kubernetes.md.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Ledger, Load, Namespace, committer, election_timeout, subchain};

const NAME: &str = "orders";
const ROLES: [&str; 6] = ["admin", "cluster", "orderer", "endorser", "checkpoint", "outcome"];

#[tokio::test]
async fn every_key_is_replaced_under_load_and_no_event_is_refused() {
    let here = Namespace::new("keys").await;
    let mut chain = subchain(NAME, json!({"replicas": 3, "electionTimeout": election_timeout()}));
    here.kubectl_apply(&chain).await;
    here.apply(committer(NAME, json!({}))).await;
    here.ready("committers", NAME).await;
    let old_keys = fingerprints(&here.ready("subchains", NAME).await);
    here.keys_are_split(NAME).await;
    let ledger = Ledger::of(&here, NAME).await;
    let load = Load::start(&ledger);
    load.advances().await;
    here.script(NAME, "selvage proof get load-0 >first").await.unwrap();
    let (pods, old_copy) = (here.pods("").await, identity(&here).await);

    here.step("rotate every key, and restart the operator once it has made them");
    chain["spec"]["rotation"] = ROLES.map(|role| (role, 1)).into_iter().collect();
    here.kubectl_apply(&chain).await;
    let is_under_way = |it: &Value| it["status"]["pendingChanges"][0]["reason"] == "Updating";
    here.until("subchains", NAME, is_under_way).await;
    Namespace::system()
        .await
        .kubectl("delete pod -l app.kubernetes.io/name=selvage-operator")
        .await;
    let status = here.ready("subchains", NAME).await;
    // The checkpoint key takes two changes.
    assert_eq!(
        (&status["config"]["sequence"], &status["pendingChanges"]),
        (&json!(7), &Value::Null)
    );
    let new_keys = fingerprints(&status);
    assert!(new_keys.len() == 6 && new_keys.is_disjoint(&old_keys), "{status}");
    let orderer_keys = &here.secret("orders-identity").await["orderer.key"];
    assert_eq!(orderer_keys.matches("BEGIN").count(), 2);
    here.keys_are_split(NAME).await;

    here.step("an older copy overwrites the identity, and the pods keep their keys");
    let (new_copy, part) = (identity(&here).await, here.secret("orders-ordering-keys").await);
    here.patch("secrets", "orders-identity", json!({ "data": old_copy })).await;
    here.reason("subchains", NAME, "IdentityOutdated").await;
    assert!(here.secret("orders-ordering-keys").await == part);
    here.patch("secrets", "orders-identity", json!({ "data": new_copy })).await;
    assert_eq!(fingerprints(&here.ready("subchains", NAME).await), new_keys);

    here.step(&format!("figure: no acknowledgement for {:.1?} at most", load.longest_wait()));
    let last = load.next_acknowledged().await;
    assert_eq!(load.refusals(), [""; 0]);
    here.audit(NAME, load).await;
    assert_eq!(here.pods("").await, pods);
    for id in [0, last] {
        here.proves(NAME, &format!("load-{id}")).await;
    }
    let verify = "selvage proof verify first --genesis $GENESIS --require committed";
    here.script(NAME, verify).await.unwrap();
    let changes = here.script(NAME, "selvage chain config").await.unwrap();
    assert_eq!(changes.matches("selvage-operator").count(), 7, "{changes}");

    here.step("the operator's own calls follow the cluster key");
    chain["spec"]["lockdown"] = json!(true);
    here.kubectl_apply(&chain).await;
    here.until("subchains", NAME, |it| it["status"]["phase"] == "LockedDown").await;
}

#[tokio::test]
async fn a_sidecar_that_signs_its_requests_follows_a_new_admin_key() {
    let (here, tls) = (Namespace::new("reader").await, json!({"tls": {"mode": "Disabled"}}));
    here.apply(subchain(NAME, tls.clone())).await;
    here.apply(committer(NAME, tls)).await;
    let mut ledger = Ledger::of(&here, NAME).await;
    ledger.schemes = &["http"];
    ledger.send("before", "committed").await;
    here.patch("subchains", NAME, json!({"spec": {"rotation": {"admin": 1}}})).await;
    assert_eq!(here.ready("subchains", NAME).await["config"]["sequence"], 1);
    ledger.send("after", "committed").await;
}

async fn identity(here: &Namespace) -> Value {
    here.get("secrets", "orders-identity").await.unwrap()["data"].take()
}

fn fingerprints(status: &Value) -> BTreeSet<String> {
    let keys = status["config"]["keys"].as_array().unwrap();
    keys.iter().map(|key| key["fingerprint"].to_string()).collect()
}
