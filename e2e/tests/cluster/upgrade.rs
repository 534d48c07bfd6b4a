//! Tests `helm upgrade` from release 0.1.0 under load.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Ledger, Load, Namespace, committer, election_timeout, helm_upgrade, holds, subchain, until,
};

/// The tag under which `e2e/run upgrade` loads the old programs.
const OLD: &str = "previous";
const MOVING: &str = "moving";
const PINNED: &str = "pinned";

#[tokio::test]
#[ignore = "it needs release 0.1.0, which `e2e/run upgrade` builds"]
async fn ledgers_of_the_first_release_lose_nothing_whether_they_move_or_are_pinned() {
    let old_chart = std::env::var("E2E_PREVIOUS_CHART").expect("run `e2e/run upgrade`");
    helm_upgrade(&old_chart, &[&format!("image.tag={OLD}")]).await;
    let here = Namespace::new("upgrade").await;
    here.apply(subchain(MOVING, json!({"replicas": 3, "electionTimeout": election_timeout()})))
        .await;
    here.apply(committer(MOVING, json!({}))).await;
    here.apply(subchain(PINNED, json!({"version": OLD}))).await;
    here.apply(committer(PINNED, json!({"version": OLD}))).await;
    let start = async |name| {
        here.ready("subchains", name).await;
        here.ready("committers", name).await;
        let mut ledger = Ledger::of(&here, name).await;
        ledger.schemes = &["https", "http"];
        let load = Load::start(&ledger);
        load.advances().await;
        load
    };
    let (moving, pinned) = (start(MOVING).await, start(PINNED).await);
    assert!(here.get("secrets", "moving-vc-mtls").await.is_err(), "this is not the old operator");

    here.step("helm upgrade");
    let old = here.pods("").await;
    let old_identity = here.secret("moving-identity").await;
    moving.longest_wait();
    helm_upgrade("charts/selvage", &[]).await;
    until("every pod to be replaced", async || {
        let replicas = here.list("pods", "selvage.dev/subchain=moving").await;
        let is_up = |pod: &&Value| {
            pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] == "Running"
        };
        assert!(replicas.iter().filter(is_up).count() >= 2, "the rollout has cost the quorum");
        tokio::time::sleep(Duration::from_millis(500)).await;
        let left = here.pods("").await;
        holds(left.is_disjoint(&old), format!("{left:?}"))
    })
    .await;
    for name in [MOVING, PINNED] {
        here.ready("subchains", name).await;
        here.ready("committers", name).await;
    }
    here.step(&format!("figure: no acknowledgement for {:.1?} at most", moving.longest_wait()));
    for pod in here.list("pods", "app.kubernetes.io/component!=postgres").await {
        let is_old = pod["spec"]["containers"][0]["image"].as_str().unwrap().ends_with(OLD);
        let is_leaving = !pod["metadata"]["deletionTimestamp"].is_null();
        let name = crate::harness::name(&pod);
        assert!(is_leaving || is_old == name.starts_with(PINNED), "{name}");
    }

    here.step("the identity is split, and the chain's config names its new keys");
    let is_named = |it: &Value| it["status"]["config"]["sequence"] == 1;
    here.until("subchains", MOVING, is_named).await;
    here.keys_are_split(MOVING).await;
    let identity = here.secret("moving-identity").await;
    assert!(old_identity.iter().all(|(file, content)| identity[file] == *content));
    let old_keys = here.kubectl("exec pinned-ordering-0 -- ls /etc/selvage/identity").await;
    let old_keys = Vec::from_iter(old_keys.lines().filter(|file| file.ends_with(".key")));
    assert_eq!(old_keys, ["endorser.key", "orderer.key"]);
    for (name, scope) in [(MOVING, "backup"), (PINNED, "admin")] {
        let secret = here.secret(&format!("{name}-api-keys")).await;
        let keys: Value = serde_json::from_str(&secret["keys.json"]).unwrap();
        assert_eq!(keys[&secret["backup-key"]]["permissions"], json!([scope]));
    }
    here.proves(MOVING, "load-0").await;
    here.patch("subchains", PINNED, json!({"spec": {"rotation": {"orderer": 1}}})).await;
    here.reason("subchains", PINNED, "UpgradeUnfinished").await;

    for (name, load) in [(MOVING, moving), (PINNED, pinned)] {
        here.audit(name, load).await;
        let route = "/api/state/namespaces/events/keys/e0";
        Ledger::of(&here, name).await.expect(200, "query", route, &Value::Null).await;
    }
    here.step("the old events are searchable, and the pinned ledger has no history pod");
    let ledger = Ledger::of(&here, MOVING).await;
    let found = ledger.expect(200, "ordering", &ledger.route("entities/e0"), &Value::Null).await;
    assert_eq!(found["version"], 0);
    assert!(here.get("deployments", "pinned-history").await.is_err());
    here.step("the certificate that all pods shared no longer stands for any role");
    until("a refusal", async || {
        let (shared, _files) = here.mount("moving-committer-mtls").await;
        here.call_grpc("moving-sidecar", 4001, &shared).await?;
        holds(here.call_grpc("moving-vc", 6001, &shared).await.is_err(), "it is let in")
    })
    .await;
}
