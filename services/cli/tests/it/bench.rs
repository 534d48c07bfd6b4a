//! Tests `selvage bench` at tiny sizes. These tests check its behaviour, and never its speed.

use std::process::Output;

use selvage_testkit::{Postgres, Process, eventually, free_port, within};
use serde_json::Value;
use tokio::process::Command;

fn selvage(arguments: &str) -> Command {
    let mut command = Command::new(crate::service::program());
    command.args(arguments.split_whitespace()).kill_on_drop(true);
    command
}

async fn finish(command: &mut Command) -> Output {
    within("the benchmark", command.output()).await.unwrap()
}

async fn report(arguments: &str) -> Value {
    let output = finish(&mut selvage(&format!("bench --json {arguments}"))).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

async fn refusal(command: &mut Command) -> String {
    let output = finish(command).await;
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn every_workload_commits_on_the_embedded_store() {
    for workload in ["insert", "update", "skewed", "hot", "msp", "lone", "latency"] {
        let report = report(&format!("--workload {workload} --keys 50 --transactions 40")).await;
        assert_eq!(report["workload"], workload);
        assert_eq!(report["transactions"], 40, "{report}");
        assert!(report["tx_per_second"].as_f64().unwrap() > 0.0, "{report}");
        assert_eq!(report["scheduled_tx_per_second"].is_u64(), workload == "latency", "{report}");
        let has_probe = report["worst_sync_ms"].as_f64().is_some_and(|worst| worst > 0.0);
        assert_eq!(has_probe, workload == "latency", "{report}");
        let [p50, p99] = ["p50", "p99"].map(|name| report["latency_ms"][name].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= p99, "{report}");
    }
}

#[tokio::test]
async fn a_coordinator_is_measured_alone() {
    let report = report("--workload hot --keys 50 --transactions 600 --coordinator-alone").await;
    assert_eq!(report["transactions"], 600, "{report}");
    assert!(report["pipeline"].as_str().unwrap().starts_with("the coordinator alone"), "{report}");
    assert!(report["cpu_us_per_tx"]["driver"].is_f64(), "{report}");
}

#[tokio::test]
async fn waiting_for_commits_is_set_against_plain_acknowledgements() {
    let report = report("--workload wait --transactions 30 --warm-up 2").await;
    assert_eq!(report["events"], 30, "{report}");
    let [plain, waiting] =
        ["acknowledged_ms", "committed_ms"].map(|name| report[name]["p50"].as_f64().unwrap());
    assert!(plain > 0.0 && waiting > 0.0, "{report}");
    assert!((report["ratio"].as_f64().unwrap() - waiting / plain).abs() < 1e-6, "{report}");
}

#[tokio::test]
async fn postgres_ends_with_the_workloads_rows_and_is_then_refused_as_not_fresh() {
    let url = Postgres::shared().database().await;
    let arguments = format!("--workload hot --keys 1200 --transactions 600 --database {url}");
    let report = report(&arguments).await;
    assert!(report["peak_memory_bytes"].as_u64().unwrap() > 3 << 20, "{report}");
    for whose in ["pipeline", "driver", "machine"] {
        assert!(report["cpu_us_per_tx"][whose].is_f64(), "{report}");
    }

    let refusal = refusal(&mut selvage(&format!("bench {arguments}"))).await;
    assert!(refusal.contains("the database is not fresh"), "{refusal}");
    let database = Postgres::connect(&url).await;
    let row = database.query_one("SELECT count(*), max(version) FROM ns_bench", &[]).await.unwrap();
    let with_warm_up = 720_i64;
    assert_eq!((row.get(0), row.get(1)), (1200 + with_warm_up, with_warm_up));
}

#[tokio::test]
async fn a_running_coordinator_is_driven_until_the_time_limit() {
    let state = tempfile::tempdir().unwrap();
    let [verifier, vc, coordinator] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let services = [
        format!("verifier --listen {verifier}"),
        format!("vc --listen {vc} --set database.path={}", state.path().display()),
        format!(
            "coordinator --listen {coordinator} --set verifier.endpoints={verifier} \
             --set validator-committer.endpoints={vc}"
        ),
    ]
    .map(|service| format!("start {service} --set monitoring.endpoint=127.0.0.1:0"))
    .map(|arguments| Process::spawn(&mut selvage(&arguments)));

    // The second block is due only after 100 seconds, so the time limit ends the run.
    let report = report(&format!(
        "--workload latency --keys 2 --rate 1 --warm-up 100 --transactions 200 --time-limit 10s \
         --coordinator {coordinator} --pid {}",
        services[1].id()
    ))
    .await;
    assert_eq!(report["transactions"], 100, "{report}");
    assert_eq!(report["stopped_at_time_limit"], true, "{report}");
    assert!(report["peak_memory_bytes"].is_u64(), "{report}");
}

#[tokio::test]
async fn an_import_is_measured_beside_the_bulk_route() {
    let report = report("--workload import --transactions 1200").await;
    let [bulk, import] = ["bulk", "import"].map(|way| {
        assert_eq!(report[way]["events"], 1200, "{report}");
        report[way]["events_per_second"].as_f64().unwrap()
    });
    assert!((report["ratio"].as_f64().unwrap() - import / bulk).abs() < 1e-9, "{report}");
}

#[tokio::test]
async fn an_unexpected_status_fails_the_run() {
    let url = Postgres::shared().database().await;
    let arguments = format!("bench --workload update --keys 10 --transactions 1 --database {url}");
    let (pause, resume) = std::io::pipe().unwrap();
    let mut bench = selvage(&arguments);
    bench.args(["--after-load", "cat"]).stdin(pause);
    let tamper = async {
        let database = Postgres::connect(&url).await;
        let update = async || database.execute("UPDATE ns_bench SET version = 5", &[]).await;
        eventually("the keys", async || update().await.ok().filter(|rows| *rows == 10)).await;
        drop(resume);
    };
    let (refusal, ()) = tokio::join!(refusal(&mut bench), tamper);
    assert!(refusal.contains("got ABORTED_MVCC_CONFLICT (3), not COMMITTED (1)"), "{refusal}");
}

#[tokio::test]
async fn bad_arguments_are_refused_by_name() {
    let closed =
        format!("--workload hot --database postgres://selvage@127.0.0.1:{}/x", free_port());
    for (arguments, cause) in [
        ("--workload tepid", "insert, update, skewed, hot, msp, lone, latency"),
        ("--workload hot --keys 1", "--keys"),
        ("--workload hot --transactions 0", "--transactions"),
        ("--workload hot --pid 1", "--coordinator"),
        ("--workload hot --keys 2 --transactions 1 --bulk 9", "hot workload takes no --bulk"),
        ("--workload ordering --transactions 1 --after-load false", "takes no --after-load"),
        ("--workload wait --clients 2", "the wait workload takes no --clients"),
        (&closed, "refused"),
    ] {
        let refusal = refusal(&mut selvage(&format!("bench {arguments}"))).await;
        assert!(refusal.contains(cause), "{arguments}: {refusal}");
    }
}

#[tokio::test]
async fn searches_are_timed_on_a_small_and_a_full_ledger() {
    let url = Postgres::shared().database().await;
    let report = report(&format!("--workload search --transactions 2000 --database {url}")).await;
    assert!(report["small"]["events"] == 200 && report["full"]["events"] == 2000, "{report}");
    for figure in ["/full/as_of_ms", "/small/export_ms", "/events_per_second_without_history"] {
        assert!(report.pointer(figure).unwrap().as_f64().unwrap() > 0.0, "{report}");
    }
    let client = Postgres::connect(&url).await;
    let indexed = client.query_one("SELECT count(*) FROM event_history", &[]).await.unwrap();
    assert_eq!(indexed.get::<_, i64>(0), 2000);
    for (flag, words) in
        [("--transactions 1999", "at least 2000"), ("--keys 50", "takes no --keys")]
    {
        assert!(
            refusal(&mut selvage(&format!("bench --workload search {flag}"))).await.contains(words)
        );
    }
}

#[tokio::test]
async fn life_cycle_of_the_ordering_workload_passes_the_sample_rules_across_a_restart() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/bench");
    let load = "--workload ordering --entities 300 --stored 300 --transactions 400 --bulk 50";
    for file in ["event-rules.yaml", "entity-rules.yaml"] {
        let report = report(&format!("{load} --config {examples}/{file}")).await;
        assert_eq!((&report["events"], &report["rejected"]), (&400.into(), &0.into()), "{file}");
    }
}
