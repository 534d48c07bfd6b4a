//! Tests the procedures in docs/tasks/back-up.md and docs/tasks/restore.md, step by step.

use serde_json::{Value, json};

use crate::harness::{
    Ledger, Load, Namespace, committer, condition, election_timeout, holds, subchain, until,
};

const NAME: &str = "orders";
const SIDECAR_CLAIM: &str = "data-orders-sidecar-0";

#[tokio::test]
async fn a_chain_outlives_its_namespace_and_forks_only_with_consent() {
    let old = Namespace::new("lost").await;
    old.apply(claim(&Value::Null)).await;
    // The schedule is 29 February, so only the test starts backups and it knows what each one
    // holds.
    let backup =
        json!({"claimRef": {"name": "backups"}, "schedule": "0 0 29 2 *", "staleAfter": "1s"});
    old.apply(chain(json!({ "backup": backup }))).await;
    old.apply(committer(NAME, json!({}))).await;
    old.ready("committers", NAME).await;
    old.reason("subchains", NAME, "BackupStale").await;
    old.patch("subchains", NAME, json!({"spec": {"backup": {"staleAfter": "3h"}}})).await;

    old.step("back up under load, and once more after a rotation");
    let ledger = Ledger::of(&old, NAME).await;
    let load = Load::start(&ledger);
    load.advances().await;
    back_up(&old, "under-load").await;
    old.patch("subchains", NAME, json!({"spec": {"rotation": {"orderer": 1, "cluster": 1}}})).await;
    assert_eq!(old.ready("subchains", NAME).await["config"]["sequence"], 2);
    load.finish().await;
    assert!(!back_up(&old, "after").await.contains("; 0 new"));
    old.until("subchains", NAME, |it| it["status"]["lastBackupTime"].is_string()).await;
    let before = contents(&ledger).await;
    let keys = old.secret("orders-api-keys").await;
    let scopes: Value = serde_json::from_str(&keys["keys.json"]).unwrap();
    assert_eq!(scopes[&keys["backup-key"]]["permissions"], json!(["backup"]));

    old.step("keep the identity and the backup's volume, and delete the namespace");
    let mut identity = old.get("secrets", "orders-identity").await.unwrap();
    identity["metadata"] =
        json!({"name": "orders-identity", "annotations": identity["metadata"]["annotations"]});
    let volume =
        old.get("persistentvolumeclaims", "backups").await.unwrap()["spec"]["volumeName"].take();
    let change_volume = async |here: &Namespace, spec: Value| {
        let patch = json!({ "spec": spec }).to_string();
        here.try_kubectl("patch pv", &[volume.as_str().unwrap(), "--type=merge", "-p", &patch])
            .await
            .unwrap();
    };
    change_volume(&old, json!({"persistentVolumeReclaimPolicy": "Retain"})).await;
    old.kubectl(&format!("delete namespace {} --wait=false", old.name)).await;
    old.until_gone("namespaces", &old.name).await;

    let here = Namespace::new("restored").await;
    here.step("restore");
    let reserved =
        json!({"namespace": here.name, "name": "backups", "uid": null, "resourceVersion": null});
    change_volume(&here, json!({"claimRef": reserved})).await;
    here.apply(claim(&volume)).await;
    here.until("persistentvolumeclaims", "backups", |it| it["status"]["phase"] == "Bound").await;
    change_volume(&here, json!({"persistentVolumeReclaimPolicy": "Delete"})).await;
    here.apply(restored(&["backups"])).await;
    assert!(here.reason("subchains", NAME, "SecretNotFound").await.contains("orders-identity"));
    here.apply(identity).await;
    here.apply(committer(NAME, json!({}))).await;
    here.reason("subchains", NAME, "AwaitingConsent").await;
    here.ready("committers", NAME).await;
    let ledger = Ledger::of(&here, NAME).await;
    until("the same blocks and state", async || {
        let now = contents(&ledger).await;
        holds(now == before, format!("{now:?}"))
    })
    .await;

    here.step("it takes no event until the spec consents");
    ledger.expect(409, "ordering", &ledger.route("resume"), &json!({})).await;
    let removed = here.try_patch("subchains", NAME, json!({"spec": {"restore": null}})).await;
    assert!(removed.unwrap_err().contains("allowFork"));
    consent(&here).await;
    ledger.send("after-the-backup", "committed").await;
    let blocks = contents(&ledger).await.0;

    here.step("restored without that block, the chain is behind its Committer");
    delete_chain(&here, true).await;
    here.apply(restored(&["backups"])).await;
    here.reason("committers", NAME, "AheadOfChain").await;

    here.step("the sidecar's ledger extends the backup, and three replicas take it up");
    delete_chain(&here, false).await;
    here.kubectl(&format!("delete committer {NAME} --cascade=foreground")).await;
    let mut three = restored(&["backups", SIDECAR_CLAIM]);
    three["spec"]["replicas"] = json!(3);
    here.apply(three).await;
    here.reason("subchains", NAME, "AwaitingConsent").await;
    here.apply(committer(NAME, json!({}))).await;
    consent(&here).await;
    ledger.send("in-the-end", "committed").await;
    assert!(contents(&ledger).await.0.starts_with(&blocks));
    let route = ledger.route(&format!("blocks/{}", blocks.len()));
    let record = ledger.expect(200, "ordering", &route, &Value::Null).await;
    assert!(record.to_string().contains("SYSTEM"), "the restore is not recorded: {record}");
    let late = here.try_patch("subchains", NAME, json!({"spec": {"restore": {}}})).await;
    assert!(late.unwrap_err().contains("delete the SubChain"));
}

fn chain(mut spec: Value) -> Value {
    spec["batching"] = json!({"batchTimeout": "500ms"});
    spec["electionTimeout"] = json!(election_timeout());
    subchain(NAME, spec)
}

fn restored(claims: &[&str]) -> Value {
    let claims: Value = claims.iter().map(|name| json!({ "name": name })).collect();
    chain(json!({"restore": {"claimRefs": claims}}))
}

fn claim(volume: &Value) -> Value {
    let size = json!({"requests": {"storage": "1Gi"}});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": size, "volumeName": volume});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "backups"}, "spec": spec})
}

/// Runs the CronJob's Job now, and returns its output.
async fn back_up(here: &Namespace, job: &str) -> String {
    here.kubectl(&format!("create job {job} --from=cronjob/{NAME}-backup")).await;
    here.kubectl(&format!("wait job/{job} --for=condition=Complete --timeout=300s")).await;
    here.kubectl(&format!("logs job/{job}")).await
}

async fn consent(here: &Namespace) {
    here.patch("subchains", NAME, json!({"spec": {"restore": {"allowFork": true}}})).await;
    here.ready("subchains", NAME).await;
    here.patch("subchains", NAME, json!({"spec": {"restore": null}})).await;
    here.until("subchains", NAME, |it| condition(it, "Ready")["status"] == "True").await;
}

async fn delete_chain(here: &Namespace, with_volume: bool) {
    here.kubectl(&format!("delete subchain {NAME} --cascade=foreground")).await;
    if with_volume {
        here.kubectl(&format!("delete pvc data-{NAME}-ordering-0")).await;
    }
}

/// Returns every block as it is stored, and every entity's state.
async fn contents(ledger: &Ledger) -> (Vec<Value>, Value) {
    let mut blocks = Vec::new();
    loop {
        let route = ledger.route(&format!("blocks?raw=true&limit=100&offset={}", blocks.len()));
        let page = ledger.expect(200, "ordering", &route, &Value::Null).await;
        blocks.extend(page["blocks"].as_array().unwrap().iter().map(|block| block["raw"].clone()));
        if page["total_blocks"] == blocks.len() {
            break;
        }
    }
    let route = "/api/state/namespaces/events/keys?limit=1000";
    (blocks, ledger.expect(200, "query", route, &Value::Null).await["rows"].take())
}
