//! The way to a collector.

use selvage_identity::{Authority, Validity};
use selvage_testkit::Process;
use serde_json::Value;
use tokio::{net::TcpListener, process::Command};

use crate::{
    jaeger::Jaeger,
    system::{System, event, exporting},
    until,
};

#[tokio::test]
async fn silent_collector_holds_nothing_up_and_is_logged_once() {
    // The kernel accepts its connections, and nobody ever reads them.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut variables = exporting(&format!("http://{}", silent.local_addr().unwrap()), 1.0);
    variables.push(("OTEL_BSP_MAX_QUEUE_SIZE", "16".into()));
    // The coordinator's exports fail again and again, and the others' first one never ends.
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
async fn spans_reach_a_collector_that_demands_mutual_tls() {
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
    let variables = [exporting(&jaeger.otlp.replace("http:", "https:"), 1.0), files].concat();
    let _system = System::start(1, |_| variables.clone()).await;

    let id = jaeger.search("selvage-coordinator", "first").await;
    jaeger.trace(&id, |trace| trace.follows_an_event(&[])).await;
}
