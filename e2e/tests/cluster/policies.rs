//! Tests the operator's NetworkPolicies in a cluster that enforces them.

use serde_json::{Value, json};

use crate::harness::{
    Ledger, Namespace, committer, election_timeout, holds, pod, postgres_image, subchain, until,
};

const NAME: &str = "walled";

#[tokio::test]
#[ignore = "it needs the enforcement that `e2e/run policies` turns on"]
async fn a_ledger_works_under_its_policies_and_each_port_admits_only_its_callers() {
    let (here, clients, monitoring) = tokio::join!(
        Namespace::new("policies"),
        Namespace::new("clients"),
        Namespace::new("monitoring")
    );
    let from = |it: &Namespace| json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": it.name}}}]);
    let policy = json!({"allowFrom": {"clients": from(&clients), "metrics": from(&monitoring)}});
    here.put_secret("hook", [("secret", format!("whsec_{}", "A".repeat(32)))]).await;
    let webhook =
        json!({"name": "erp", "url": "http://127.0.0.1:9/", "secretRef": {"name": "hook"}});
    let spec = json!({
        "replicas": 3,
        "electionTimeout": election_timeout(),
        "networkPolicy": policy,
        "webhooks": [webhook],
    });
    here.apply(subchain(NAME, spec)).await;
    here.apply(committer(NAME, json!({ "networkPolicy": policy }))).await;
    for namespace in [&here, &clients, &monitoring] {
        let container =
            json!({"name": "shell", "image": postgres_image(), "command": ["sleep", "3600"]});
        namespace.apply(pod("caller", json!({}), json!({"containers": [container]}))).await;
    }

    // This takes every connection that the services and the operator need.
    here.ready("subchains", NAME).await;
    here.ready("committers", NAME).await;
    let ledger = Ledger::of(&here, NAME).await;
    ledger.send("first", "committed").await;
    for route in [&*ledger.route("entities/first"), "/api/state/namespaces/events/keys/first"] {
        ledger.expect(200, "ordering", route, &Value::Null).await;
    }
    let has_read_the_feed = |chain: &Value| {
        let error = chain["status"]["webhooks"][0]["lastError"].as_str();
        error.is_some_and(|error| error.starts_with("the receiver"))
    };
    here.until("subchains", NAME, has_read_the_feed).await;
    here.until("committers", NAME, |it| it["status"]["committedHeight"] == 3).await;

    here.step("connect to every port of every pod");
    let pods = here.list("pods", "app.kubernetes.io/managed-by=selvage-operator").await;
    let ports: Vec<_> = pods.iter().flat_map(ports).collect();
    assert_eq!(ports.len(), 25);
    let public = ["ordering/grpc", "ordering/rest", "sidecar/grpc", "query/grpc", "query/rest"];
    let metrics =
        ["ordering", "sidecar", "coordinator", "verifier", "vc", "query", "history", "hook"]
            .map(|it| format!("{it}/metrics"));
    let metrics = metrics.each_ref().map(String::as_str);
    let shell = format!("{NAME}-sidecar-0");
    for (namespace, caller, admitted) in [
        (&here, "caller", &public[..]),
        (&clients, "caller", &public),
        (&monitoring, "caller", &metrics),
        // A pod can always connect to its own ports.
        (&here, &shell, &[&public[..], &["coordinator/grpc", "sidecar/metrics"]].concat()),
    ] {
        let probe = |(port, address): &(String, String)| {
            format!("! nc -w 2 {address} -e true || echo {port}\n")
        };
        let script: String = ports.iter().map(probe).collect();
        let expected: Vec<_> =
            ports.iter().map(|(port, _)| &**port).filter(|it| admitted.contains(it)).collect();
        until(&format!("{}/{caller} to reach only {admitted:?}", namespace.name), async || {
            let reached =
                namespace.try_kubectl(&format!("exec {caller} -- sh -c"), &[&script]).await?;
            holds(reached.lines().eq(expected.iter().copied()), reached)
        })
        .await;
    }
}

/// Returns each port of a pod as `component/name`, with its address as `nc` takes it.
fn ports(pod: &Value) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let container = &pod["spec"]["containers"][0];
    let describe = |port: &Value| {
        // A forwarder's container is named `hook-` and a hash.
        let component = container["name"].as_str().unwrap().split('-').next().unwrap();
        let name = format!("{component}/{}", text(&port["name"]));
        (name, format!("{} {}", text(&pod["status"]["podIP"]), port["containerPort"]))
    };
    container["ports"].as_array().unwrap().iter().map(describe).collect()
}
