//! Tests `selvage start`, `healthcheck` and `init-db`.

use std::process::Output;

use selvage_testkit::{Postgres, Process, eventually, free_port};
use tokio::process::Command;

fn selvage(arguments: &[&str]) -> Command {
    let mut command = Command::new(crate::service::program());
    command.args(arguments);
    command
}

async fn run(arguments: &[&str]) -> Output {
    selvage(arguments).output().await.unwrap()
}

fn start(service: &str, address: &str, more: &[&str]) -> Process {
    let mut command = selvage(&["start", service, "--listen", address]);
    let monitoring = format!("SC_{}_MONITORING_ENDPOINT", service.to_uppercase());
    Process::spawn(command.args(more).env(monitoring, "127.0.0.1:0"))
}

async fn is_serving(service: &str, address: &str) -> bool {
    run(&["healthcheck", service, "--listen", address]).await.status.success()
}

#[tokio::test]
async fn services_start_in_any_order_report_health_and_stop_cleanly() {
    let [sidecar, coordinator, verifier, vc, query, orderer] =
        [(); 6].map(|()| format!("127.0.0.1:{}", free_port()));
    let url = Postgres::shared().database().await;
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("coordinator.yaml");
    let pools = format!(
        "verifier:\n  endpoints: ['{verifier}']\nvalidator-committer:\n  endpoints: ['{vc}']\n"
    );
    std::fs::write(&file, pools + "queue-monitor-sampling-time: 100ms\n").unwrap();

    let first = start("coordinator", &coordinator, &["--config", file.to_str().unwrap()]);
    eventually("a listener", async || first.output().contains("listening on").then_some(())).await;
    assert_eq!(first.output().matches("queue-monitor-sampling-time has no effect").count(), 1);
    assert!(!is_serving("coordinator", &coordinator).await, "it has no policies yet");

    let sidecar_settings = [
        format!("--set=orderer.endpoints={orderer}"),
        format!("--set=committer.endpoint={coordinator}"),
        format!("--set=ledger.path={}", directory.path().join("ledger").display()),
    ];
    let processes = [
        first,
        start("sidecar", &sidecar, &sidecar_settings.each_ref().map(String::as_str)),
        start("verifier", &verifier, &[]),
        start("vc", &vc, &["--database", &url]),
        start("query", &query, &["--database", &url]),
    ];
    for (service, address) in
        [("coordinator", &coordinator), ("verifier", &verifier), ("vc", &vc), ("query", &query)]
    {
        eventually(service, async || is_serving(service, address).await.then_some(())).await;
    }
    for mut process in processes {
        eventually("a listener", async || process.output().contains("listening on").then_some(()))
            .await;
        assert!(process.terminate().await.success());
    }
}

#[tokio::test]
async fn start_that_cannot_work_names_the_cause() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (service, address, more, cause) in [
        ("coordinator", "127.0.0.1:0", &[][..], "needs verifier.endpoints"),
        ("verifier", &taken, &[], "cannot listen on"),
        ("verifier", "127.0.0.1:0", &["--config", "missing.yaml"], "missing.yaml"),
        ("verifier", "127.0.0.1:0", &["--set", "server.tls.mode=tls"], "needs tls.cert-path"),
        ("verifier", "127.0.0.1:0", &["--set", "paralelism=2"], "no setting paralelism"),
        ("coordinator", ":0", &[], "server.clients.unauthenticated"),
        ("verifier", "0.0.0.0:0", &[], "server.clients.unauthenticated"),
        ("vc", ":0", &["--set", "server.tls.mode=tls"], "server.clients.unauthenticated"),
        ("history", "127.0.0.1:0", &["--database", "mysql://nowhere"], "database.url"),
        ("verifier", "127.0.0.1:0", &["--set", "server.clients.names=a"], "needs tls.mode mtls"),
        (
            "verifier",
            "127.0.0.1:0",
            &["--set=server.tls.mode=mtls", "--set=server.clients.plain-from-loopback=true"],
            "needs tls.mode tls",
        ),
    ] {
        let mut process = start(service, address, more);
        assert_eq!(process.wait().await.code(), Some(1));
        assert!(process.output().contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn settings_can_ask_for_a_listener_that_trusts_everybody() {
    // No machine has this address, so the start fails at binding it, and nothing is exposed.
    for consent in ["server.tls.mode=none", "server.clients.unauthenticated=true"] {
        let mut process = start("verifier", "192.0.2.1:0", &["--set", consent]);
        assert_eq!(process.wait().await.code(), Some(1));
        assert!(process.output().contains("cannot listen on"), "{}", process.output());
    }
}

#[tokio::test]
async fn init_db_creates_the_tables_and_can_be_repeated() {
    let url = Postgres::shared().database().await;
    for _ in 0..2 {
        assert!(run(&["init-db", "--database", &url]).await.status.success());
    }
    let tables = "SELECT count(*) FROM pg_tables WHERE tablename IN ('tx_status', 'ns__meta')";
    let found = Postgres::connect(&url).await.query_one(tables, &[]).await.unwrap();
    assert_eq!(found.get::<_, i64>(0), 2);
}

#[tokio::test]
async fn init_db_without_a_database_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let output = selvage(&["init-db"]).current_dir(&directory).output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("no database is named"));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn unknown_setting_stops_every_command_that_reads_settings() {
    let directory = tempfile::tempdir().unwrap();
    let listeners = "rest: 127.0.0.1:0\nserver: 127.0.0.1:0\nmonitoring: 127.0.0.1:0\n";
    for (command, setting, nearest) in [
        ("dev", "certification: {signatures-required: true}", "certification.signature-required"),
        ("dev", "certification: {rule: [{expression: 'false'}]}", "certification.rules"),
        ("start ordering", "api-key-path: keys.json", "api-keys-path"),
        ("healthcheck query", "api-key-path: keys.json", "api-keys-path"),
        ("init-db", "database: {ulr: 'postgres://127.0.0.1/ledger'}", "database.url"),
    ] {
        let listeners = if command == "init-db" { "" } else { listeners };
        std::fs::write(directory.path().join("typo.yaml"), [listeners, setting].concat()).unwrap();
        let mut command = selvage(&Vec::from_iter(command.split(' ')));
        let mut process = Process::spawn(command.arg("-ctypo.yaml").current_dir(&directory));
        assert_eq!(process.wait().await.code(), Some(1));
        let expected = format!("(in the file typo.yaml); the nearest known key is {nearest}");
        assert!(process.output().contains(&expected), "{expected}");
        assert_eq!(directory.path().read_dir().unwrap().count(), 1, "it has made no data");
    }
}
