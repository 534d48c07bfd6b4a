//! Runs Fabric-X's load generator against each of Selvage's services. It exits once its set-up
//! transactions have committed and it has received [`LIMIT`] answers.

use std::{fs, path::Path};

use selvage_config::Endpoint;
use selvage_ledger::Status;
use selvage_testkit::{Postgres, free_port};
use serde_json::{Value, json};

use super::{Instance, Vendor::Selvage, coordinator, fabric_x::Program, sidecar, vc, verifier};

const LIMIT: i64 = 2000;

/// Returns the load generator's settings for one `target`.
pub(super) fn settings(target: &str, client: Value, artifacts: &Path) -> Value {
    let schemes = json!({"0": {"scheme": "MSP"}, "1": {"scheme": "ECDSA"}});
    json!({
        target: client,
        "load-profile": {
            "key": {"size": 32},
            "block": {"max-size": 100, "min-size": 1, "preferred-rate": "100ms"},
            "transaction": {"read-write-count": {"const": 2}},
            "policy": {
                "channel-id": "loadgen",
                "namespace-policies": schemes,
                "orderer-endpoints": ["id=0,broadcast,deliver,127.0.0.1:7050"],
                "peer-organization-count": 2,
                "artifacts-path": artifacts,
            },
            "seed": 1,
            "workers": 1,
        },
        "stream": {"rate-limit": 2000, "buffers-size": 10, "gen-batch": 10},
        "generate": {"config": true, "namespaces": true, "load": true},
        "limit": {"transactions": LIMIT},
    })
}

pub(super) async fn run(command: &str, settings: Value) {
    let mut loadgen = Program::run(&format!("loadgen {command}"), settings);
    let succeeded = loadgen.process.wait().await.success();
    // Behind a sidecar, Selvage's or Fabric-X's, the load generator reports reaching its limit as
    // this error.
    let stopped_itself = "Error: workload done: receiver done: context canceled";
    assert!(succeeded || loadgen.process.output().contains(stopped_itself));
}

/// Asserts that every transaction committed. The load generator only counts statuses, and does not
/// check them.
pub(super) async fn assert_all_committed(url: &str) {
    let query = "SELECT status, count(*) FROM tx_status GROUP BY status";
    let row = Postgres::connect(url).await.query_one(query, &[]).await.unwrap();
    assert_eq!(Status(row.get(0)), Status::COMMITTED);
    assert!(row.get::<_, i64>(1) >= LIMIT);
}

/// Starts Selvage's services, and returns the coordinator, and then its verifier and VC.
pub(super) async fn committer(url: &str) -> (Instance, [Instance; 2]) {
    let pools = [verifier(Selvage).await, vc(Selvage, url).await];
    (coordinator(Selvage, &pools[..1], &pools[1..]).await, pools)
}

#[tokio::test]
async fn runs_to_its_limit_against_our_verifier() {
    let (verifier, artifacts) = (verifier(Selvage).await, tempfile::tempdir().unwrap());
    let client = json!({"endpoints": [verifier.endpoint()]});
    run("start", settings("verifier-client", client, artifacts.path())).await;
}

#[tokio::test]
async fn runs_to_its_limit_against_our_vc() {
    let (url, artifacts) = (Postgres::shared().database().await, tempfile::tempdir().unwrap());
    let vc = vc(Selvage, &url).await;
    run("start", settings("vc-client", json!({"endpoints": [vc.endpoint()]}), artifacts.path()))
        .await;
    assert_all_committed(&url).await;
}

#[tokio::test]
async fn runs_to_its_limit_against_our_coordinator() {
    let (url, artifacts) = (Postgres::shared().database().await, tempfile::tempdir().unwrap());
    let (coordinator, _pools) = committer(&url).await;
    let client = json!({"endpoint": coordinator.endpoint()});
    run("start", settings("coordinator-client", client, artifacts.path())).await;
    assert_all_committed(&url).await;
}

#[tokio::test]
async fn runs_to_its_limit_against_our_sidecar() {
    let (url, directory) = (Postgres::shared().database().await, tempfile::tempdir().unwrap());
    let (coordinator, _pools) = committer(&url).await;
    // The load generator acts as the orderer, and writes the block 0 from which the sidecar starts.
    let (orderer, artifacts) =
        (Endpoint::loopback(free_port()), directory.path().join("artifacts"));
    let mut settings =
        settings("sidecar-client", json!({"orderer-servers": [{"endpoint": orderer}]}), &artifacts);
    settings["load-profile"]["policy"]["orderer-endpoints"] =
        json!([format!("id=0,broadcast,deliver,{orderer}")]);
    run("make-artifacts", settings.clone()).await;
    fs::copy(artifacts.join("config-block.pb.bin"), directory.path().join("genesis")).unwrap();

    let sidecar = sidecar(Selvage, orderer, &coordinator, directory.path()).await;
    settings["sidecar-client"]["sidecar-client"] = json!({"endpoint": sidecar.endpoint()});
    run("start", settings).await;
    assert_all_committed(&url).await;
}
