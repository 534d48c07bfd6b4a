//! Tests of the connection to a collector: protocols, TLS, outages and invalid settings.

use selvage_identity::{Authority, Validity};
use selvage_testkit::{PATIENCE, Process};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::Command,
    time::timeout,
};

use crate::{
    jaeger::Jaeger,
    system::{Service, System, event, exporting},
    until,
};

#[tokio::test]
async fn silent_collector_holds_nothing_up_and_is_logged_once() {
    // The kernel accepts connections to this port, but nothing ever reads from them.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut variables = exporting(&format!("http://{}", silent.local_addr().unwrap()), 1.0);
    variables.push(("OTEL_BSP_MAX_QUEUE_SIZE", "16".into()));
    // The coordinator's exports time out repeatedly. The other services' first export never ends.
    let timeout = |name: &str| if name == "coordinator" { "20" } else { "3600000" };
    let with = |name: &str| {
        [&variables[..], &[("OTEL_EXPORTER_OTLP_TIMEOUT", timeout(name).into())]].concat()
    };
    let mut system = System::start(1, with).await;

    for round in 0..3 {
        let bulk: Value =
            (0..100).map(|number| event(&format!("{round}-{number}"), "crate")).collect();
        system.post(0, "events/bulk", &bulk, None).await;
        system.commit(0, &bulk[99], None).await;
    }
    let coordinator = system.service("coordinator");
    assert!(coordinator.metric("selvage_spans_started_total").await.unwrap() > 2000.0);
    assert_eq!(coordinator.metric("selvage_spans_exported_total").await, Ok(0.0));
    let warnings = async || {
        let log = coordinator.process.output();
        Some(log.matches("dropping spans").count()).filter(|count| *count > 0).ok_or(log)
    };
    assert_eq!(until("warning", warnings).await, 1);
    assert!(system.service("ordering").process.terminate().await.success());
}

#[tokio::test]
async fn bad_variable_stops_the_start_and_is_named() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvage"));
    command.args([
        "start",
        "verifier",
        "--listen=127.0.0.1:0",
        "--set=monitoring.endpoint=127.0.0.1:0",
    ]);
    let mut process = Process::spawn(command.envs(exporting(&crate::address(), 10.0)));
    assert_eq!(process.wait().await.code(), Some(1));
    assert!(
        process.output().contains("OTEL_TRACES_SAMPLER_ARG is \"10\", but must be from 0 to 1")
    );
}

#[tokio::test]
async fn spans_reach_a_collector_over_http() {
    let jaeger = Jaeger::start().await;
    let mut variables = exporting(&jaeger.otlp_http, 1.0);
    variables.push(("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf".into()));
    let _system = System::start(1, |_| variables.clone()).await;

    let id = jaeger.search("selvage-coordinator", "first").await;
    jaeger.trace(&id, |trace| trace.follows_an_event(&[])).await;
}

#[tokio::test]
async fn http_export_sends_its_headers_and_gives_up_after_its_timeout() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut variables = exporting(&format!("http://{}/base", silent.local_addr().unwrap()), 1.0);
    variables.extend([
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf".into()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=team%20a".into()),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3000".into()),
    ]);
    let with = |name: &str| if name == "ordering" { variables.clone() } else { Vec::new() };
    let mut system = System::start(1, with).await;

    let (stream, _) = timeout(PATIENCE, silent.accept()).await.unwrap().unwrap();
    let (mut lines, mut head) = (BufReader::new(stream).lines(), Vec::new());
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        head.push(line);
    }
    assert_eq!(head[0], "POST /base/v1/traces HTTP/1.1");
    for header in ["x-tenant: team a", "content-type: application/x-protobuf"] {
        assert!(head.iter().any(|line| line == header), "{head:?}");
    }
    until_logged(system.service("ordering"), "over OTLP/HTTP").await;
}

#[tokio::test]
async fn spans_reach_a_grpc_collector_that_demands_mutual_tls() {
    export_with_mutual_tls("grpc").await;
}

#[tokio::test]
async fn spans_reach_an_http_collector_that_demands_mutual_tls() {
    export_with_mutual_tls("http/protobuf").await;
}

async fn until_logged(service: &Service, text: &str) {
    until(text, async || {
        let log = service.process.output();
        log.contains(text).then_some(()).ok_or(log)
    })
    .await;
}

/// Checks that the services refuse a collector from another CA, and export to it once their CA
/// file has been replaced.
async fn export_with_mutual_tls(protocol: &str) {
    let authority = Authority::new("authority", Validity::unlimited());
    let leaf = authority.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let (mut settings, mut files) = (Vec::new(), Vec::new());
    for (setting, variable, pem) in [
        ("client_ca_file", "OTEL_EXPORTER_OTLP_CERTIFICATE", authority.certificate_pem()),
        ("cert_file", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &leaf.certificate_pem),
        ("key_file", "OTEL_EXPORTER_OTLP_CLIENT_KEY", &leaf.key_pem),
    ] {
        let path = directory.path().join(setting).display().to_string();
        std::fs::write(&path, pem).unwrap();
        settings.push(format!("tls.{setting}={path}"));
        files.push((variable, path));
    }
    let jaeger = Jaeger::with(&settings).await;
    let stranger = Authority::new("stranger", Validity::unlimited());
    let trusted = directory.path().join("trusted");
    std::fs::write(&trusted, stranger.certificate_pem()).unwrap();
    files[0].1 = trusted.display().to_string();

    let url = if protocol == "grpc" { &jaeger.otlp } else { &jaeger.otlp_http };
    let mut variables = [exporting(&url.replace("http:", "https:"), 1.0), files].concat();
    variables.push(("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.into()));
    let mut system = System::start(1, |_| variables.clone()).await;
    until_logged(system.service("ordering"), "dropping spans").await;

    std::fs::write(trusted, authority.certificate_pem()).unwrap();
    let id = system.commit(0, &event("second", "crate"), None).await.unwrap();
    jaeger.trace(&id, |trace| trace.follows_an_event(&[])).await;
}
