//! Tests that one URL and one API key reach a whole ledger, whose services are separate processes.

use std::{fs, net::SocketAddr, path::Path};

use selvage_client::rest::{Client, Conditions, NewEvent, Paging, Wait};
use selvage_config::Tls;
use selvage_identity::{Authority, Validity, file};
use selvage_testkit::{Postgres, Process, eventually, within};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    replicas::Replica,
    service::{Service, found, free_address, program},
};

const KEY: &str = "0123456789abcdef0123456789abcdef";
/// The key of the query service's own JSON port, which the SubChain does not know.
const QUERY_KEY: &str = "fedcba9876543210fedcba9876543210";

/// Issues a certificate for `name` and for loopback, and returns mutual TLS settings that use it.
fn mtls(root: &Path, authority: &Authority, name: &str) -> Value {
    let leaf = authority.issue_tls(&[name, "127.0.0.1"], Validity::unlimited()).unwrap();
    let write = |suffix: &str, pem: &str| {
        let path = root.join(format!("{name}.{suffix}"));
        fs::write(&path, pem).unwrap();
        path
    };
    json!({
        "mode": "mtls",
        "cert-path": write("crt", &leaf.certificate_pem),
        "key-path": write("key", &leaf.key_pem),
        "ca-cert-paths": [write("ca", authority.certificate_pem())],
    })
}

/// Starts the four services that commit to `database` the chain at `orderers`.
pub(crate) fn start_committer(
    root: &Path,
    orderers: &Value,
    sidecar: SocketAddr,
    database: &str,
) -> [Service; 4] {
    let [coordinator, verifier, vc] = [(); 3].map(|()| free_address());
    let pools =
        json!({"verifier": {"endpoint": verifier}, "validator-committer": {"endpoint": vc}});
    let genesis = root.join("identity").join(file::GENESIS);
    let orderer = json!({"endpoints": orderers, "latest-known-config-block-path": genesis});
    [
        Service::start(root, "vc", vc, json!({"database": {"url": database}})),
        Service::start(root, "verifier", verifier, json!({})),
        Service::start(root, "coordinator", coordinator, pools),
        Service::start(
            root,
            "sidecar",
            sidecar,
            json!({"committer": {"endpoint": coordinator}, "orderer": orderer}),
        ),
    ]
}

/// Repeats a command until it ends with `code` and prints `words`.
async fn until(url: &str, line: &str, code: i32, words: &str) {
    eventually(&format!("{line} to say {words}"), async || {
        let mut command = Command::new(program());
        command.args(line.split(' ')).env("SELVAGE_URL", url).env("SELVAGE_API_KEY", KEY);
        let ran = within(line, command.output()).await.unwrap();
        let output = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        (ran.status.code() == Some(code) && output.contains(words)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn subchain_reaches_its_committer_by_certificate_and_an_application_does_not() {
    let (root, authority) =
        (tempfile::tempdir().unwrap(), Authority::new("ca", Validity::unlimited()));
    let (root, database) = (root.path(), Postgres::shared().database().await);
    let [own, of_query, of_history, of_application] =
        ["subchain", "query", "history", "application"].map(|name| mtls(root, &authority, name));
    let [keys, query_keys] = [KEY, QUERY_KEY].map(|key| {
        let holders = json!({key: {"user_id": "erp", "permissions": ["all"]}});
        fs::write(root.join(key), holders.to_string()).unwrap();
        root.join(key)
    });
    let [rest, ordering, sidecar, state, direct, search] = [(); 6].map(|()| free_address());
    let (url, count) = (format!("http://{rest}"), root.join("committers"));
    fs::write(&count, "0").unwrap();
    let settings = json!({
        "rest": {"endpoint": rest},
        "api-keys-path": keys,
        "identity-path": root.join("identity"),
        "committer": {"endpoint": sidecar},
        "query": {"endpoint": state, "tls": own},
        "history": {"endpoint": search, "tls": own},
        "committer-count-path": count,
    });
    let _ordering = Service::start(root, "ordering", ordering, settings);
    for line in
        ["event search", "entity get P-1", "state list", "event export", "event send P-0 lost"]
    {
        until(&url, line, 1, "has no Committer").await;
    }
    until(&url, "event send P-1 packed lot=007 --id first --wait ordered", 0, "ordered").await;
    until(&url, "chain status", 0, "active").await;

    fs::write(&count, "1").unwrap();
    let _committer = start_committer(root, &json!([ordering]), sidecar, &database);
    let only_subchain = json!({"names": ["subchain"]});
    let settings = json!({
        "subchain": {"endpoint": state, "tls": of_query, "clients": only_subchain},
        "rest": {"endpoint": direct},
        "api-keys-path": query_keys,
        "database": {"url": database},
    });
    let _query = Service::start(root, "query", free_address(), settings);
    let settings = json!({
        "server": {"tls": of_history, "clients": only_subchain},
        "sidecar": {"endpoint": sidecar},
        "database": {"url": database},
    });
    let mut history = Service::start(root, "history", search, settings);
    let healthcheck =
        format!("healthcheck history -c {}/settings.yaml", history.directory.display());
    until(&url, &healthcheck, 0, "is serving").await;
    until(&url, "event search lot=007", 0, "first").await;
    until(&url, "entity get P-1", 0, "packed").await;
    until(&url, "state get P-1", 0, "packed").await;
    let directly = format!("state get P-1 --query-url http://{direct}");
    until(&url, &directly, 4, "not known").await;
    until(&url, &format!("{directly} --query-api-key {QUERY_KEY}"), 0, "packed").await;

    // Both certificates are from the same CA. The SubChain's gets as far as an HTTP answer.
    for (tls, status) in [(&own, Some(400)), (&of_application, None)] {
        let tls: Tls = serde_json::from_value(tls.clone()).unwrap();
        let chain = |address| {
            Client::with_tls(&format!("https://{address}"), &tls).unwrap().chain("default")
        };
        let searched = chain(search).search(&Conditions::default(), &Paging::default()).await;
        assert_eq!(searched.unwrap_err().status(), status);
        assert_eq!(chain(state).state("P-1").await.unwrap_err().status(), status);
    }

    history.kill().await;
    until(&url, &healthcheck, 1, "is not serving").await;
    until(&url, "event search --patience 0s", 5, "history service does not answer").await;
    until(&url, "event send P-1 shipped lot=007 --id second", 0, "committed").await;
    history.restart();
    until(&url, "event search lot=007 --latest", 0, "second").await;
    assert!(history.process.terminate().await.success());
}

#[tokio::test]
async fn replica_without_a_quorum_still_reads_state_but_refuses_to_search() {
    let root = tempfile::tempdir().unwrap();
    let (root, database) = (root.path(), Postgres::shared().database().await);
    let [sidecar, state, search] = [(); 3].map(|()| free_address());
    let mut replicas = Replica::configure(root, 3);
    for replica in &mut replicas {
        for (section, endpoint) in [("committer", sidecar), ("query", state), ("history", search)] {
            replica.settings[section] = json!({"endpoint": endpoint});
        }
        fs::write(replica.directory.join("settings.yaml"), replica.settings.to_string()).unwrap();
    }
    found(&replicas[0].directory, "settings.yaml");
    let mut processes: Vec<Process> = replicas.iter().map(|it| it.start_with(program())).collect();
    let _committer =
        start_committer(root, &replicas[0].settings["cluster"]["peers"], sidecar, &database);
    let database = json!({"url": database});
    let _readers = [
        Service::start(
            root,
            "query",
            free_address(),
            json!({"subchain": {"endpoint": state}, "database": database}),
        ),
        Service::start(
            root,
            "history",
            search,
            json!({"sidecar": {"endpoint": sidecar}, "database": database}),
        ),
    ];

    // An event that one replica has reported as committed is found through the next one.
    let (all, paging) = (Conditions::default(), Paging::default());
    for (number, replica) in replicas.iter().enumerate() {
        let event = NewEvent::new("P-1", "moved").id(format!("e{number}"));
        let commit = async || replica.chain().submit(&event, Some(Wait::Committed)).await.ok();
        eventually("a commit", async || {
            commit().await.filter(|it| it.message == "Event committed")
        })
        .await;
        let next = replicas[(number + 1) % 3].chain();
        let page = eventually("a search", async || next.search(&all, &paging).await.ok()).await;
        // The first event records the chain's rules.
        assert_eq!(page.events.len(), 1 + number + 1);
    }

    for process in &mut processes[1..] {
        process.kill().await;
    }
    let alone = replicas[0].chain();
    let refusal = eventually("a refusal", async || alone.search(&all, &paging).await.err()).await;
    assert_eq!(refusal.status(), Some(503), "{refusal}");
    assert_eq!(eventually("the state", async || alone.state("P-1").await.ok()).await.version, 2);
}
