//! Tests what the commands report about state when a chain's services run separately and some of
//! them fail.

use selvage_identity::file;
use selvage_testkit::within;

use super::*;
use crate::service::{Service, free_address};

/// A chain name that is not a valid channel id, so that the two differ.
const CHAIN: &str = "Cold_Chain";

struct Ledger {
    url: String,
    query_url: String,
    services: Vec<Service>,
}

impl Ledger {
    async fn start(root: &Path) -> Self {
        let [rest, state, ordering, sidecar, coordinator, verifier, vc, query] =
            [(); 8].map(|()| free_address());
        let (identity, database) = (root.join("identity"), Postgres::shared().database().await);
        let genesis = identity.join(file::GENESIS);
        let services = [
            (
                "ordering",
                ordering,
                json!({
                    "chain": CHAIN,
                    "rest": {"endpoint": rest},
                    "identity-path": identity,
                    "committer": {"endpoint": sidecar},
                }),
            ),
            ("vc", vc, json!({"database": {"url": database}})),
            ("verifier", verifier, json!({})),
            (
                "coordinator",
                coordinator,
                json!({
                    "verifier": {"endpoints": [verifier]},
                    "validator-committer": {"endpoints": [vc]},
                }),
            ),
            (
                "sidecar",
                sidecar,
                json!({
                    "committer": {"endpoint": coordinator},
                    "orderer": {"endpoints": [ordering], "latest-known-config-block-path": genesis},
                }),
            ),
            ("query", query, json!({"rest": {"endpoint": state}, "database": {"url": database}})),
        ];
        let start = |(kind, address, settings)| Service::start(root, kind, address, settings);
        let (url, query_url) = (format!("http://{rest}"), format!("http://{state}"));
        Self { url, query_url, services: services.map(start).into() }
    }

    async fn kill(&mut self, kind: &str) {
        self.services.iter_mut().find(|it| it.kind == kind).unwrap().kill().await;
    }

    /// Runs a command, and returns its exit code and everything that it printed.
    async fn run(&self, line: &str) -> (i32, String) {
        let mut command = Command::new(program());
        command.args(line.split(' ')).env("SELVAGE_CHAIN", CHAIN).env("SELVAGE_URL", &self.url);
        let ran = within(line, command.env("SELVAGE_QUERY_URL", &self.query_url).output()).await;
        let ran = ran.unwrap();
        (ran.status.code().unwrap(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
    }

    /// Repeats a command until it ends with `code` and prints `words`.
    async fn until(&self, line: &str, code: i32, words: &str) -> String {
        eventually(&format!("{line} to say {words}"), async || {
            let (ended, output) = self.run(line).await;
            (ended == code && output.contains(words)).then_some(output)
        })
        .await
    }
}

#[tokio::test]
async fn state_names_its_chain_and_height_and_a_broken_committer_is_an_error() {
    let root = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::start(root.path()).await;
    ledger.until("event send P-1 packed --id first", 0, "committed").await;
    ledger.until("state get P-1 --json", 0, r#""chain":"Cold_Chain","height":3"#).await;
    ledger.until("state get P-2", 3, "in the chain 'Cold_Chain' at height 3").await;
    for line in ["state get P-1 --chain b", "state list --chain cold-chain"] {
        let (code, output) = ledger.run(line).await;
        assert!(code == 1 && output.contains("has the state of the chain"), "{output}");
    }
    let status = ledger.until("chain status", 0, "current, at height 3, with no lag").await;
    assert!(status.contains("format level"), "{status}");

    ledger.kill("coordinator").await;
    ledger.until("chain status", 1, "stalled, at height 3, with no lag").await;
    ledger.until("event send P-2 packed --wait ordered --id second", 0, "ordered").await;
    ledger.until("chain status", 1, "stalled, at height 3, with a lag of 1 block").await;
    ledger.kill("sidecar").await;
    for (line, code, words) in [
        ("chain status", 1, "Committer is unreachable"),
        ("chain status --ordering-only", 0, "unreachable"),
        ("state get P-1", 5, "it is at height 3, the chain has 4 blocks"),
        ("state get P-2", 5, "may be out of date"),
        ("state list", 5, "may be out of date"),
    ] {
        let (ended, output) = ledger.run(line).await;
        assert!(ended == code && output.contains(words), "{line}: {ended}, {output}");
    }
}
