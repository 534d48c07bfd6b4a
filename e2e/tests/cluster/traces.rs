//! Tests an event's trace across pods, in the chart's Jaeger. It restarts the operator, so it must
//! run alone.

use std::process::Stdio;

use selvage_testkit::{Trace, free_port};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{Ledger, Namespace, SYSTEM, committer, helm_upgrade, holds, subchain, until};

const NAME: &str = "traced";

#[tokio::test]
async fn an_event_is_one_trace_across_pods_and_the_operator_traces_its_passes() {
    let values = ["jaeger.enabled=true", "dashboards.enabled=true", "traces.sampleRatio=1"];
    helm_upgrade("charts/selvage", &values).await;
    let dashboards = Namespace::system().await.list("configmaps", "grafana_dashboard=1").await;
    assert_eq!(dashboards.len(), 3);

    let here = Namespace::new("traces").await;
    let endpoint = format!("http://selvage-jaeger.{SYSTEM}.svc:4317");
    for (telemetry, advice) in [
        (json!({"endpoint": "collector:4317"}), "give a scheme"),
        (json!({"endpoint": "http://collector:4318/v1/traces"}), "no path"),
        (json!({"endpoint": "http://collector:65536"}), "a port"),
        (json!({"endpoint": endpoint, "protocol": "http/json"}), "http/protobuf"),
        (json!({"endpoint": endpoint, "sampleRatio": 10}), "less than or equal to 1"),
        (json!({"endpoint": endpoint, "caSecretRef": {"name": "ca"}}), "use https"),
    ] {
        let refusal = here.try_apply(subchain(NAME, json!({"telemetry": telemetry}))).await;
        assert!(refusal.as_ref().is_err_and(|why| why.contains(advice)), "{refusal:?}");
    }
    let telemetry =
        json!({"endpoint": endpoint, "sampleRatio": 1, "headersSecretRef": {"name": "otlp"}});
    here.apply(subchain(NAME, json!({"telemetry": telemetry}))).await;
    here.reason("subchains", NAME, "SecretNotFound").await;
    here.put_secret("otlp", [("headers", "tenant=logistics")]).await;
    here.apply(committer(NAME, json!({"telemetry": {"endpoint": endpoint}}))).await;
    here.ready("committers", NAME).await;
    here.ready("subchains", NAME).await;

    here.step("send an event, and look for it in Jaeger");
    Ledger::of(&here, NAME).await.send("followed", "committed").await;
    let event = find("selvage-coordinator", json!({"selvage.tx.id": "followed"}), |trace| {
        trace.follows_an_event(&[])
    })
    .await;
    let process = event.process(event.named("sidecar.transaction")[0]).to_string();
    assert!(process.contains("traced-sidecar-0") && process.contains(&here.name), "{process}");

    let tags = json!({"k8s.namespace.name": here.name, "selvage.resource": "Committer/traced"});
    find("selvage-operator", tags, |pass| {
        let writes = |span: &selvage_testkit::Span| {
            span.tag("selvage.request") == "write Deployment traced-vc"
        };
        holds(
            pass.named("operator.request").iter().any(writes) && pass.orphans().is_empty(),
            &pass.0,
        )
    })
    .await;

    here.kubectl("delete committer/traced subchain/traced").await;
    helm_upgrade("charts/selvage", &[]).await;
}

/// Waits for a trace that has a span of `service` with `tags` and that passes `check`, and returns
/// it.
async fn find(service: &str, tags: Value, check: impl Fn(&Trace) -> Result<(), String>) -> Trace {
    let port = free_port();
    let _forward = Command::new("kubectl")
        .args(["port-forward", "--namespace", SYSTEM, "--address", "127.0.0.1"])
        .args(["deployment/selvage-jaeger", &format!("{port}:16686")])
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let query = [("service", service), ("tags", &tags.to_string()), ("limit", "1000")];
    until(&format!("a trace with {tags}"), async || {
        let request = client.get(format!("http://127.0.0.1:{port}/api/traces")).query(&query);
        let answer = async { request.send().await?.json::<Value>().await };
        let answer = answer.await.map_err(|error| error.to_string())?;
        let mut last_error = "there is none".to_owned();
        for trace in answer["data"].as_array().into_iter().flatten().cloned().map(Trace) {
            match check(&trace) {
                Ok(()) => return Ok(trace),
                Err(why) => last_error = why,
            }
        }
        Err(last_error)
    })
    .await
}
