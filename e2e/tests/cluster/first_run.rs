//! Tests the minimal example in the way that a new user runs it.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    application,
    harness::{Ledger, Namespace, committer, example, holds, name, pod, postgres_image, until},
};

const NAME: &str = "logistics";

#[tokio::test]
async fn the_minimal_example_gives_a_secure_ledger_that_outlives_its_resources() {
    let here = Namespace::new("first").await;
    here.apply(committer(NAME, json!({}))).await;
    let message = here.reason("committers", NAME, "SourceNotFound").await;
    assert!(message.contains("apply it"), "{message}");

    here.step("apply");
    let applied = Instant::now();
    here.kubectl("apply --server-side --filename examples/kubernetes/minimal.yaml").await;
    here.ready("committers", NAME).await;
    let status = here.ready("subchains", NAME).await;
    let elapsed = applied.elapsed();
    here.step(&format!("figure: Ready {:.1} s after kubectl apply", elapsed.as_secs_f64()));

    let system = Namespace::system().await;
    let ready_pods = format!("selvage_operator_ready_pods{{resource_namespace={:?}", here.name);
    until("the gauge of ready pods", async || {
        let operators = system.list("pods", "app.kubernetes.io/name=selvage-operator").await;
        let count = system
            .try_metric(name(operators.first().ok_or("no operator")?), 8080, &ready_pods)
            .await?;
        holds(count == 8.0, count)
    })
    .await;

    let restarts = here.pods("").await;
    assert!(
        restarts.iter().filter(|pod| pod.contains("-query-")).all(|pod| pod.ends_with(" 0")),
        "{restarts:?}"
    );

    let ledger = Ledger::of(&here, NAME).await;
    application::start(&here).await;
    an_event_becomes_a_row(&here, &ledger, status["endpoint"].as_str().unwrap()).await;
    strangers_are_refused(&here, &ledger).await;
    application::reaches_only_what_is_meant_for_it(&here, &ledger).await;
    a_failed_pod_of_a_pool_is_no_fault(&here).await;
    lockdown_restarts_nothing(&here, &ledger).await;
    a_bad_rule_reaches_no_pod(&here).await;
    the_same_chain_comes_back(&here, &ledger).await;
    another_chains_database_is_refused(&here).await;
}

async fn an_event_becomes_a_row(here: &Namespace, ledger: &Ledger, endpoint: &str) {
    here.step("post from a pod to the Service");
    let send = format!(
        "selvage event send crate-1 packed --id first --chain {NAME} --url {endpoint} \
         --ca-cert /identities/ours/ca.crt --api-key {}",
        ledger.key
    );
    until("a post", async || application::run(here, "selvage", &send).await).await;
    until("its row", async || {
        let select = "SELECT convert_from(value, 'UTF8') FROM ns_events WHERE key = 'crate-1'";
        let row = here.sql("logistics-postgres-0", select).await?;
        holds(row.contains("packed"), row)
    })
    .await;
    let route = "/api/state/namespaces/events/keys/crate-1";
    assert_eq!(
        ledger.expect(200, "query", route, &Value::Null).await["value"]["event_id"],
        "first"
    );

    let chain = here.until("subchains", NAME, |chain| chain["status"]["height"] == 3).await;
    assert_eq!(chain["status"]["leader"], "logistics-ordering-0");
    here.until("committers", NAME, |it| {
        it["status"]["committedHeight"] == 3 && it["status"]["lag"] == 0
    })
    .await;
}

async fn strangers_are_refused(here: &Namespace, ledger: &Ledger) {
    here.step("no key");
    let stranger = Ledger::with_key(here, NAME, "");
    stranger.expect(401, "ordering", &ledger.route("stats"), &Value::Null).await;
    stranger.expect(401, "query", "/api/state/namespaces", &Value::Null).await;
    let answer = ledger.expect(409, "ordering", "/api/ledger/chains/new/create", &json!({})).await;
    assert!(answer.to_string().contains("SubChain"), "{answer}");
}

async fn a_failed_pod_of_a_pool_is_no_fault(here: &Namespace) {
    here.step("leave a failed pod in a pool, as an eviction does");
    let labels =
        here.get("deployments", "logistics-vc").await.unwrap()["metadata"]["labels"].take();
    let container = json!({"name": "vc", "image": postgres_image(), "command": ["false"]});
    here.apply(pod("failed", labels, json!({"restartPolicy": "Never", "containers": [container]})))
        .await;
    here.until("pods", "failed", |pod| pod["status"]["phase"] == "Failed").await;
    // The patch starts a new generation, so the status that follows was computed after the pod
    // failed.
    here.patch("committers", NAME, json!({"spec": {"networkPolicy": {"enabled": true}}})).await;
    here.ready("committers", NAME).await;
    here.kubectl("delete pod failed").await;
}

async fn lockdown_restarts_nothing(here: &Namespace, ledger: &Ledger) {
    here.step("lockdown");
    let pods = here.pods("").await;
    here.patch("subchains", NAME, json!({"spec": {"lockdown": true}})).await;
    assert_eq!(here.ready("subchains", NAME).await["phase"], "LockedDown");
    let event = json!({"entity_id": "crate-2", "event_type": "packed"});
    until("a refusal", async || {
        let (status, answer) = ledger.call("ordering", &ledger.route("events"), &event).await?;
        assert_ne!(status, 200);
        holds(status == 503 && answer.to_string().contains("lock"), answer)
    })
    .await;
    here.patch("subchains", NAME, json!({"spec": {"lockdown": false}})).await;
    assert_eq!(here.ready("subchains", NAME).await["phase"], "Running");
    assert_eq!(here.pods("").await, pods);
}

async fn a_bad_rule_reaches_no_pod(here: &Namespace) {
    here.step("set a misspelt rule");
    let settings =
        async || here.get("configmaps", "logistics-ordering").await.unwrap()["data"].take();
    let before = (here.pods("").await, settings().await);
    let rules = |rules| json!({"spec": {"certification": {"rules": rules}}});
    let misspelt = json!([{"expression": "evnt.entity_id != ''", "message": "name an entity"}]);
    here.patch("subchains", NAME, rules(misspelt)).await;
    let message = here.reason("subchains", NAME, "InvalidSpec").await;
    assert!(message.contains("`evnt` is not defined"), "{message}");
    assert_eq!((here.pods("").await, settings().await), before);
    here.patch("subchains", NAME, rules(Value::Null)).await;
    here.ready("subchains", NAME).await;
}

async fn the_same_chain_comes_back(here: &Namespace, ledger: &Ledger) {
    here.step("delete the SubChain, and apply it again");
    let head = ledger.block_hash(&json!(2)).await;
    here.kubectl("delete subchain logistics").await;
    here.until_gone("pods", "logistics-ordering-0").await;
    here.apply(example("minimal").remove(0)).await;
    here.ready("subchains", NAME).await;
    assert_eq!(ledger.block_hash(&json!(2)).await, head);
    // The lockdown and its end have a block each.
    assert_eq!(ledger.send("second", "committed").await["block"], 5);

    here.step("lose its only volume");
    here.kubectl("delete pvc/data-logistics-ordering-0 pod/logistics-ordering-0 --wait=false")
        .await;
    let message = here.reason("subchains", NAME, "VolumesLost").await;
    assert!(message.contains("restore it"), "{message}");
    here.kubectl("delete secret logistics-identity").await;
    here.reason("subchains", NAME, "IdentityLost").await;
}

async fn another_chains_database_is_refused(here: &Namespace) {
    here.step("put another chain on the same database");
    here.kubectl("delete committer/logistics pvc/data-logistics-sidecar-0").await;
    here.apply(committer(NAME, json!({"source": {"subChainRef": {"name": "other"}}}))).await;
    let message = here.reason("committers", NAME, "AnotherChain").await;
    assert!(message.contains("database"), "{message}");
}
