//! Tests upgrading, uninstalling and restarting the operator itself. These tests must run alone.

use std::{collections::BTreeMap, fs, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{
    Ledger, Namespace, SYSTEM, committer, condition, helm_upgrade, holds, name, run, subchain,
    until,
};

#[tokio::test]
async fn resources_and_data_outlive_an_upgrade_a_bad_object_and_an_uninstall() {
    let (here, system) = (Namespace::new("upgrade").await, Namespace::system().await);
    let doomed = Namespace::without_pods("doomed").await;
    here.apply(subchain("good", json!({}))).await;
    doomed.apply(subchain("a", json!({}))).await;
    doomed.apply(committer("a", json!({}))).await;
    doomed.until("statefulsets", "a-postgres", |_| true).await;
    let ledger = Ledger::of(&here, "good").await;
    let block = ledger.send("kept", "ordered").await["block"].take();
    let (hash, pods) = (ledger.block_hash(&block).await, here.pods("").await);

    here.step("upgrade to a chart with a new field and a looser one");
    let directory = tempfile::tempdir().unwrap();
    let chart = directory.path().join("selvage").display().to_string();
    run("cp", &["-r", "charts/selvage", &chart], b"").await.unwrap();
    let path = format!("{chart}/definitions/subchains.yaml");
    let mut definition: Value =
        serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
    let fields = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        ["spec"]["properties"];
    fields["colour"] = json!({"type": "string"});
    fields["lockdown"] = json!({"x-kubernetes-preserve-unknown-fields": true});
    fs::write(path, definition.to_string()).unwrap();
    helm_upgrade(&chart, &[]).await;
    until("the new schema", async || {
        here.try_apply(subchain("good", json!({"colour": "red"}))).await
    })
    .await;

    here.step("uninstall, and delete a namespace whose database is down");
    run("helm", &["uninstall", "selvage", "--namespace", SYSTEM], b"").await.unwrap();
    until("no operator", async || holds(system.list("pods", "").await.is_empty(), "one runs"))
        .await;
    until("a free lease", async || {
        let holder = system.kubectl("get leases --output jsonpath={..holderIdentity}").await;
        holds(holder.is_empty(), holder)
    })
    .await;
    here.apply(subchain("bad", json!({"lockdown": "maybe"}))).await;
    here.patch("subchains", "good", json!({"spec": {"service": {"annotations": {"a": "b"}}}}))
        .await;
    doomed.kubectl(&format!("delete namespace {} --wait=false", doomed.name)).await;
    doomed.until_gone("namespaces", &doomed.name).await;

    here.step("install two replicas, with rights in one namespace");
    helm_upgrade(&chart, &["replicas=2", &format!("watchNamespaces={{{}}}", here.name)]).await;
    here.ready("subchains", "good").await;
    assert_eq!(
        here.get("services", "good-ordering").await.unwrap()["metadata"]["annotations"]["a"],
        "b"
    );
    assert_eq!(here.get("subchains", "good").await.unwrap()["spec"]["colour"], "red");
    assert_eq!((ledger.block_hash(&block).await, here.pods("").await), (hash, pods));
    until("a warning about the bad object", async || {
        let is_it =
            |event: &Value| event["type"] == "Warning" && event["involvedObject"]["name"] == "bad";
        holds(here.list("events", "").await.iter().any(is_it), "there is none")
    })
    .await;
    here.reason("subchains", "bad", "InvalidSpec").await;
    let account = format!("system:serviceaccount:{SYSTEM}:selvage-operator");
    system.try_kubectl(&format!("get secrets --as {account}"), &[]).await.unwrap_err();

    here.step("delete the leader");
    let first = leader(&system).await;
    system.kubectl(&format!("delete pod {first}")).await;
    assert_ne!(leader(&system).await, first);

    here.kubectl("delete subchain bad").await;
    helm_upgrade("charts/selvage", &[]).await;
}

/// Waits until all the operator's pods are ready, and returns the leader.
async fn leader(system: &Namespace) -> String {
    until("a leader", async || {
        let pods = system.list("pods", "").await;
        let is_up = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        holds(pods.iter().all(is_up), "a pod is coming or going")?;
        let mut leaders = Vec::new();
        for pod in &pods {
            if system.try_metric(name(pod), 8080, "selvage_operator_leader").await? == 1.0 {
                leaders.push(name(pod).to_owned());
            }
        }
        assert!(leaders.len() <= 1, "{leaders:?} all lead");
        leaders.pop().ok_or("none leads".into())
    })
    .await
}

#[tokio::test]
async fn with_hundreds_of_resources_at_rest_it_writes_nothing() {
    let (here, system) = (Namespace::without_pods("many").await, Namespace::system().await);
    let operator = leader(&system).await;
    for n in 0..50 {
        here.apply(subchain(&format!("r{n}"), json!({}))).await;
        here.apply(committer(&format!("r{n}"), json!({}))).await;
    }
    comes_to_rest(&here, &system, &operator, 100).await;

    let status = system.kubectl(&format!("exec {operator} -- cat /proc/1/status")).await;
    let mebibytes = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    };
    let (resident, data) = (mebibytes("VmRSS:"), mebibytes("RssAnon:"));
    here.step(&format!(
        "figure: {resident} MiB resident with 100 resources, of which {data} MiB are not code"
    ));

    here.step("a new operator changes nothing either");
    let before = versions(&here).await;
    system.kubectl(&format!("delete pod {operator}")).await;
    let operator = leader(&system).await;
    comes_to_rest(&here, &system, &operator, 100).await;
    assert_eq!(versions(&here).await, before);

    // These chains have fewer children, since creating more would only slow the test down.
    let bare = json!({"tls": {"mode": "Disabled"}, "networkPolicy": {"enabled": false}});
    for n in 50..150 {
        here.apply(subchain(&format!("r{n}"), bare.clone())).await;
    }
    comes_to_rest(&here, &system, &operator, 200).await;
}

/// Waits until the operator has reconciled every resource once without sending a write.
async fn comes_to_rest(here: &Namespace, system: &Namespace, operator: &str, count: usize) {
    until("every status", async || {
        let resources =
            [here.list("subchains", "").await, here.list("committers", "").await].concat();
        let is_final = |resource: &&Value| {
            let says = |kind, start| {
                condition(resource, kind)["message"]
                    .as_str()
                    .is_some_and(|it| it.starts_with(start))
            };
            says("Available", "0 of 1")
                && (resource["kind"] == "SubChain" || says("Ready", "vc pods are refused"))
        };
        let done = resources.iter().filter(is_final).count();
        // These lists are long, and slow the operator down.
        sleep(Duration::from_secs(2)).await;
        holds(done == count, format!("{done} of {count} have it"))
    })
    .await;
    let metric = async |name| system.metric(operator, 8080, name).await;
    until("a round without a write", async || {
        // Timestamps have whole seconds, so a needlessly renewed one would differ only after a
        // second.
        sleep(Duration::from_millis(1100)).await;
        let (writes, passes) =
            (metric("selvage_operator_writes").await, metric("selvage_operator_reconciles").await);
        // Changing a Secret that belongs to no resource triggers a reconciliation of every
        // resource.
        here.put_secret("nudge", [("at", format!("{operator} {passes}"))]).await;
        until("a round of passes", async || {
            holds(metric("selvage_operator_reconciles").await >= passes + count as f64, passes)
        })
        .await;
        let more = metric("selvage_operator_writes").await - writes;
        holds(more == 0.0, format!("{more} writes"))
    })
    .await;
    here.step(&format!("{count} resources are at rest"));
}

/// Returns a version of each object that changes if the operator writes it. For workloads that is
/// the generation, because other controllers write their statuses.
async fn versions(here: &Namespace) -> BTreeMap<String, Value> {
    let mut versions = BTreeMap::new();
    for (plural, field) in [
        ("subchains", "resourceVersion"),
        ("committers", "resourceVersion"),
        ("services", "resourceVersion"),
        ("configmaps", "resourceVersion"),
        ("networkpolicies", "resourceVersion"),
        ("statefulsets", "generation"),
        ("deployments", "generation"),
    ] {
        for object in here.list(plural, "").await {
            versions
                .insert(format!("{plural}/{}", name(&object)), object["metadata"][field].clone());
        }
    }
    versions
}
