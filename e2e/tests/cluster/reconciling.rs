//! Tests how the operator creates, repairs and deletes objects, in namespaces where no pod can run.

use serde_json::{Value, json};

use crate::harness::{Namespace, committer, holds, name, subchain, until};

const OURS: &str = "app.kubernetes.io/managed-by=selvage-operator";

#[tokio::test]
async fn drift_is_repaired_unless_paused_and_nothing_foreign_is_taken() {
    let here = Namespace::without_pods("drift").await;
    let spec = json!({"ports": [{"port": 80}]});
    here.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a-ordering"}, "spec": spec})).await;
    here.apply(subchain("a", json!({"replicas": 3}))).await;
    assert!(here.reason("subchains", "a", "NameTaken").await.contains(r#"Service "a-ordering""#));
    here.kubectl("delete service a-ordering").await;
    let has_three = |set: &Value| set["spec"]["replicas"] == 3;
    here.until("statefulsets", "a-ordering", has_three).await;

    here.patch("statefulsets", "a-ordering", json!({"spec": {"replicas": 0}})).await;
    here.patch("configmaps", "a-ordering", json!({"data": {"config.yaml": "edited"}})).await;
    here.patch("services", "a-replicas", json!({"metadata": {"labels": null}})).await;
    here.kubectl("delete networkpolicy/a-ordering poddisruptionbudget/a-ordering --wait=false")
        .await;
    here.until("statefulsets", "a-ordering", has_three).await;
    here.until("configmaps", "a-ordering", |map| map["data"]["config.yaml"] != "edited").await;
    here.until("services", "a-replicas", |service| service["metadata"]["labels"].is_object()).await;
    here.until("networkpolicies", "a-ordering", |_| true).await;
    here.until("poddisruptionbudgets", "a-ordering", |budget| budget["spec"]["minAvailable"] == 2)
        .await;

    let pause = |value| json!({"metadata": {"annotations": {"selvage.dev/paused": value}}});
    here.patch("subchains", "a", pause(json!("true"))).await;
    here.reason("subchains", "a", "Paused").await;
    here.patch("statefulsets", "a-ordering", json!({"spec": {"replicas": 0}})).await;
    here.patch("subchains", "a", json!({"spec": {"networkPolicy": {"enabled": false}}})).await;
    here.reason("subchains", "a", "Paused").await;
    assert_eq!(here.get("statefulsets", "a-ordering").await.unwrap()["spec"]["replicas"], 0);
    here.patch("subchains", "a", pause(Value::Null)).await;
    here.until("statefulsets", "a-ordering", has_three).await;
    here.until_gone("networkpolicies", "a-ordering").await;
}

#[tokio::test]
async fn an_autoscaler_takes_over_without_a_dip_and_is_left_alone() {
    let here = Namespace::without_pods("autoscaler").await;
    here.apply(subchain("a", json!({}))).await;
    here.apply(committer("a", json!({"verifier": {"replicas": 3}}))).await;
    let verifiers =
        async || here.get("deployments", "a-verifier").await.unwrap()["spec"]["replicas"].take();
    let change = async |verifier| {
        here.patch("committers", "a", json!({"spec": {"verifier": verifier}})).await;
        here.reason("committers", "a", "PodsRefused").await;
    };
    here.until("deployments", "a-verifier", |pool| pool["spec"]["replicas"] == 3).await;

    // The minimum is 1, so that the autoscaler cannot hide a brief drop in `replicas`.
    change(json!({"autoscaling": {"minReplicas": 1}})).await;
    here.get("horizontalpodautoscalers", "a-verifier").await.unwrap();
    assert_eq!(verifiers().await, 3);
    here.kubectl("scale deployment a-verifier --replicas 5").await;
    change(json!({"resources": {"requests": {"cpu": "10m"}}})).await;
    assert_eq!(verifiers().await, 5);
    change(json!({"autoscaling": null, "replicas": 2})).await;
    here.until_gone("horizontalpodautoscalers", "a-verifier").await;
    assert_eq!(verifiers().await, 2);
}

#[tokio::test]
async fn children_of_the_longest_names_are_distinct_and_carry_no_gitops_marks() {
    let here = Namespace::without_pods("names").await;
    let names = ["a", "b"].map(|last| "n".repeat(39) + last);
    for name in &names {
        for mut resource in [subchain(name, json!({})), committer(name, json!({}))] {
            resource["metadata"]["labels"] = json!({"app.kubernetes.io/instance": "from-argo"});
            resource["metadata"]["annotations"] =
                json!({"argocd.argoproj.io/tracking-id": "from-argo"});
            here.apply(resource).await;
        }
    }
    for name in &names {
        here.reason("committers", name, "PodsRefused").await;
        here.until("statefulsets", &format!("{name}-ordering"), |_| true).await;
        assert_eq!(here.get("subchains", name).await.unwrap()["metadata"]["generation"], 1);
    }
    assert_eq!(here.list("statefulsets", OURS).await.len(), 6);
    for plural in ["statefulsets", "deployments", "services", "secrets", "configmaps"] {
        for child in here.list(plural, OURS).await {
            let text = child.to_string();
            assert!(
                !text.contains("from-argo") && !text.contains("kubernetes.io/instance"),
                "{}",
                name(&child)
            );
        }
    }
}

#[tokio::test]
async fn the_pod_gauges_show_pods_that_never_started_and_forget_a_deleted_resource() {
    let (here, system) = (Namespace::without_pods("gauges").await, Namespace::system().await);
    here.apply(subchain("a", json!({"replicas": 3}))).await;
    here.apply(committer("b", json!({}))).await;
    let shows = async |expected: [f64; 2]| {
        until("the gauges", async || {
            let mut found = [0.0; 2];
            for pod in system.list("pods", "app.kubernetes.io/name=selvage-operator").await {
                for (sum, gauge) in found.iter_mut().zip(["desired", "ready"]) {
                    let series = format!(
                        "selvage_operator_{gauge}_pods{{resource_namespace={:?}",
                        here.name
                    );
                    *sum += system.try_metric(name(&pod), 8080, &series).await?;
                }
            }
            holds(found == expected, format!("{found:?}"))
        })
        .await;
    };
    // The Committer has no source and so no workloads, but each of its seven components counts.
    shows([10.0, 0.0]).await;
    here.kubectl("delete committer b").await;
    shows([3.0, 0.0]).await;
}

#[tokio::test]
async fn generated_secrets_go_with_their_resource_only_on_request() {
    let here = Namespace::without_pods("retention").await;
    for name in ["kept", "dropped"] {
        here.apply(subchain(name, json!({}))).await;
        here.reason("subchains", name, "Starting").await;
    }
    let notes = here.kubectl("events --for subchain/kept").await;
    assert!(notes.contains("kept-identity") && notes.contains("kept-api-keys"), "{notes}");
    here.patch("subchains", "dropped", json!({"spec": {"storage": {"whenDeleted": "Delete"}}}))
        .await;
    let policy = "persistentVolumeClaimRetentionPolicy";
    here.until("statefulsets", "dropped-ordering", |set| {
        set["spec"][policy]["whenDeleted"] == "Delete"
    })
    .await;
    here.kubectl("delete subchain kept dropped").await;
    here.until_gone("statefulsets", "kept-ordering").await;
    for secret in ["identity", "api-keys"] {
        here.until_gone("secrets", &format!("dropped-{secret}")).await;
        here.get("secrets", &format!("kept-{secret}")).await.unwrap();
    }
}
