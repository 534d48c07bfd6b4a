//! Tests the variables with which pods export their traces.

use serde_json::json;

use super::{chain, committer, find, restarted};
use crate::kind::Kind;

#[test]
fn telemetry_reaches_every_service_beside_its_own_variables() {
    let telemetry = json!({
        "endpoint": "https://collector:4317",
        "headersSecretRef": {"name": "otlp"},
        "caSecretRef": {"name": "otlp"},
    });
    let (plain, traced) =
        (committer("a", json!({}), "1"), committer("a", json!({"telemetry": telemetry}), "1"));
    assert_eq!(
        restarted(&plain, &traced),
        ["a-coordinator", "a-history", "a-query", "a-sidecar", "a-vc", "a-verifier"]
    );

    let vc = traced.iter().find(|it| it.kind == Kind::Deployment && it.name == "a-vc").unwrap();
    let container = &vc.body["spec"]["template"]["spec"]["containers"][0];
    let variables = container["env"].as_array().unwrap();
    let variable = |name: &str| variables.iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(variable("OTEL_TRACES_SAMPLER_ARG")["value"], "0.01");
    assert_eq!(
        variable("OTEL_EXPORTER_OTLP_HEADERS")["valueFrom"]["secretKeyRef"]["key"],
        "headers"
    );
    assert_eq!(variable("OTEL_EXPORTER_OTLP_CERTIFICATE")["value"], "/etc/selvage/otlp/ca.crt");
    assert!(container["volumeMounts"].to_string().contains("/etc/selvage/otlp"));
    assert_eq!(variables.last().unwrap()["valueFrom"]["secretKeyRef"]["name"], "a-postgres");
}

#[test]
fn the_otlp_protocol_is_set_only_if_it_is_not_the_default() {
    let variable = |protocol: Option<&str>| {
        let mut telemetry = json!({"endpoint": "http://collector:4318"});
        protocol.inspect(|protocol| telemetry["protocol"] = json!(protocol));
        let manifests = chain("c", json!({ "telemetry": telemetry }));
        let pod = &find(&manifests, Kind::StatefulSet).unwrap()["spec"]["template"]["spec"];
        let mut variables = pod["containers"][0]["env"].as_array().unwrap().iter();
        variables
            .find(|it| it["name"] == "OTEL_EXPORTER_OTLP_PROTOCOL")
            .map(|it| it["value"].clone())
    };
    assert_eq!(variable(Some("http/protobuf")), Some(json!("http/protobuf")));
    assert_eq!([variable(Some("grpc")), variable(None)], [None, None]);
}
