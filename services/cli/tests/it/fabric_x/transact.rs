//! Tests `selvage namespace` and `selvage tx` against `selvage dev`.

use std::fs;

use selvage_client::grpc::dial;
use selvage_config::{Endpoint, Tls};
use selvage_identity::{ChainIdentity, Key};
use selvage_proto::committerpb::{Query, QueryNamespace, query_service_client::QueryServiceClient};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::*;

const ADMIN: &str = "--admin selvage-data/default/identity";

/// A running ledger, with the keys `one.pem` and `two.pem`, and its admin's MSP directory `msp`.
struct Ledger {
    orderer: String,
    query: String,
    _process: Process,
    directory: TempDir,
}

impl Ledger {
    async fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let line = "dev --listen 127.0.0.1:0 --set batching.batch-timeout=100ms";
        let process = Process::spawn(&mut selvage(directory.path(), line));
        let orderer = word_after(&process, "\n  gRPC").await;
        let query = word_after(&process, "\n  query").await;
        let this = Self { orderer, query, _process: process, directory };

        this.write("one.pem", &Key::generate().to_pem());
        let two = Key::generate();
        this.write("two.pem", &two.to_pem());
        this.write("two.pub", &two.public_pem());
        let identity = this.directory.path().join("selvage-data/default/identity");
        let admin = ChainIdentity::read(&identity).unwrap().admin().unwrap().clone();
        this.write("msp/signcerts/admin.pem", admin.certificate_pem());
        this.write("msp/keystore/priv_sk", &admin.key().to_pem());
        eventually("block 1", async || this.row("_meta", "events").await).await;
        this
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    async fn expect(&self, line: &str, code: i32, text: &str) -> String {
        let mut command = selvage(self.directory.path(), line);
        command.env("SELVAGE_QUERY", &self.query).env("SELVAGE_ORDERER", &self.orderer);
        expect(&mut command, code, text).await
    }

    /// Returns a key's value and version, as `value@version`.
    async fn row(&self, ns_id: &str, key: &'static str) -> Option<String> {
        let channel = dial(self.query.parse::<Endpoint>().unwrap(), &Tls::default());
        let namespaces = vec![QueryNamespace { ns_id: ns_id.into(), keys: vec![key.into()] }];
        let found =
            QueryServiceClient::new(channel).get_rows(Query { view: None, namespaces }).await;
        let row = found.unwrap().into_inner().namespaces.remove(0).rows.pop()?;
        Some(format!("{}@{}", String::from_utf8_lossy(&row.value), row.version))
    }
}

#[tokio::test]
async fn namespaces_are_made_changed_and_written_with_versions_looked_up() {
    let ledger = Ledger::start().await;
    let commit = async |line: &str| ledger.expect(line, 0, "COMMITTED at block").await;
    commit(&format!("namespace create assets --key one.pem {ADMIN}")).await;
    commit("namespace create audit --rule OR('Selvage.admin') --msp Selvage=msp").await;
    commit("tx submit -n assets --write alice=100 --read bob --key one.pem").await;
    commit(&format!("namespace update assets --key two.pub {ADMIN}")).await;

    ledger.write(
        "move.yaml",
        "\u{feff}assets:\n  read-writes: [{key: alice, value: 090}, {key: bob, value: a=b}]\n\
         audit:\n  blind-writes: [{key: last, value: move}]",
    );
    let line = format!("tx submit move.yaml --id move --key one.pem --key two.pem {ADMIN}");
    commit(&line).await;
    ledger.expect(&line, 0, "nothing was sent").await;
    assert_eq!(ledger.row("assets", "alice").await.unwrap(), "090@1");
    assert_eq!(ledger.row("assets", "bob").await.unwrap(), "a=b@0");
    assert_eq!(ledger.row("audit", "last").await.unwrap(), "move@0");

    ledger.write(
        "stale.json",
        r#"{"assets":{"read-writes":[{"key":"alice","value":"0","version":0}]}}"#,
    );
    ledger.expect("tx submit stale.json --key two.pem --json", 1, "ABORTED_MVCC_CONFLICT").await;

    let listed = ledger.expect("namespace list --json", 0, "").await;
    let listed: Value = serde_json::from_str(&listed).unwrap();
    assert_eq!([&listed[0]["name"], &listed[0]["version"]], [&json!("assets"), &json!(1)]);
    ledger.expect("namespace list", 0, "audit   0        MSP     OR('Selvage.admin')").await;
}

#[tokio::test]
async fn what_cannot_commit_is_refused_with_its_cause() {
    let ledger = Ledger::start().await;
    ledger.expect(&format!("namespace create a --key one.pem {ADMIN}"), 0, "COMMITTED").await;
    let state = fs::read_to_string(selvage_testkit::fixture("ledgers/schemes/state.tsv")).unwrap();
    let row = state.lines().find(|row| row.starts_with("_meta\t626c73\t")).unwrap();
    let write = json!({"key": "bls", "value-hex": row.rsplit('\t').next()});
    ledger.write("bls.json", &json!({"_meta": {"read-writes": [write]}}).to_string());
    ledger.expect(&format!("tx submit bls.json {ADMIN}"), 0, "COMMITTED").await;
    for (line, cause) in [
        (&*format!("namespace create a --key one.pem {ADMIN}"), "exists already"),
        (&format!("namespace update b --key one.pem {ADMIN}"), "there is no namespace b"),
        (&format!("namespace create B --key one.pem {ADMIN}"), "not a namespace id"),
        (&format!("namespace create _config --key one.pem {ADMIN}"), "a system namespace"),
        (&format!("namespace create b --rule Nobody.member {ADMIN}"), "no organisation \"Nobody\""),
        (&format!("namespace update events --key one.pem {ADMIN}"), "for REST events alone"),
        ("namespace create b --key one.pem", "do not satisfy the channel's LifecycleEndorsement"),
        ("tx submit -n a --write k=v --key two.pem", "do not satisfy the policy of a: ECDSA"),
        ("tx submit -n a --write k=v --key two.pub", "a public key, which cannot sign"),
        (
            "tx submit -n bls --write k=v --key one.pem",
            "a BLS signature, which this command cannot",
        ),
        ("tx submit -n a --read k --key one.pem", "nothing is written"),
        ("tx submit missing.yaml", "cannot read missing.yaml"),
    ] {
        let output = ledger.expect(line, 2, cause).await;
        assert!(!output.contains("may still commit"), "{output}");
    }

    // An orderer that hangs up may have read the transaction first.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let line = format!("tx submit -n a --write k=v --key one.pem --id lost --orderer {address}");
    ledger.expect(&line, 2, "\"lost\", which may still commit").await;
}

#[tokio::test]
async fn an_id_that_another_transaction_has_used_is_no_success() {
    let ledger = Ledger::start().await;
    ledger.expect(&format!("namespace create assets --key one.pem {ADMIN}"), 0, "").await;
    let submit = |rest: &str| format!("tx submit -n assets --key one.pem {rest}");
    let (first, other) = ("--id pay --write a=1 --write b=2", "--id pay --write a=9 --write b=2");
    let no_blocks = format!("--orderer 127.0.0.1:{}", selvage_testkit::free_port());

    ledger.expect(&submit(first), 0, "COMMITTED").await;
    ledger.expect(&submit(other), 2, "belongs to another transaction").await;
    ledger.expect(&submit(&format!("{first} {no_blocks}")), 0, "nothing was sent").await;
    ledger.expect(&submit(&format!("{other} {no_blocks}")), 2, "other values").await;

    ledger.expect(&submit("--write a=9"), 0, "COMMITTED").await;
    ledger.expect(&submit("--id pay --write b=2 --write a=1"), 0, "nothing was sent").await;
    ledger.expect(&submit(other), 2, "belongs to another transaction").await;
}
