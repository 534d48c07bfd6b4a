//! Tries every gRPC call on every service, under mutual TLS as the operator configures it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use futures_util::stream;
use selvage_client::grpc::{Channel, check_health, dial};
use selvage_config::{Tls, TlsMode};
use selvage_identity::{Authority, ChainIdentity, Validity, file};
use selvage_testkit::{Postgres, eventually, within};
use serde_json::{Value, json};
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;

use super::assert_hidden;
use crate::service::{HTTP, Service, free_address};

/// The ordering service's calls that need only a client certificate. All others also need the
/// cluster key, which is derived from the chain's identity.
const WITHOUT_CLUSTER_KEY: [&str; 3] = [
    "/orderer.AtomicBroadcast/Broadcast",
    "/orderer.AtomicBroadcast/Deliver",
    "/selvage.v1.OrderingAdmin/Describe",
];
const PASSWORD: &str = "the-database-password-must-stay-secret";

/// Returns the path of every call in the `.proto` files.
fn calls() -> BTreeSet<String> {
    let mut calls = BTreeSet::new();
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../../proto")];
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()));
        let is_proto = path.extension().is_some_and(|it| it == "proto");
        let text = if is_proto { fs::read_to_string(path).unwrap() } else { continue };
        let (mut package, mut service) = ("", "");
        for line in text.lines() {
            match line.trim().split([' ', ';', '(']).collect::<Vec<_>>()[..] {
                ["package", name, ..] => package = name,
                ["service", name, ..] => service = name,
                ["rpc", name, ..] => _ = calls.insert(format!("/{package}.{service}/{name}")),
                _ => {}
            }
        }
    }
    calls
}

/// Sends an empty message, and returns the server's status code, or `None` if the call does not
/// reach the server.
async fn call(channel: Channel, path: &str) -> Option<Code> {
    let mut client = Grpc::new(channel);
    client.ready().await.ok()?;
    let (request, codec) = (Request::new(stream::iter([()])), ProstCodec::<(), ()>::default());
    match within(path, client.streaming(request, path.parse().unwrap(), codec)).await {
        Ok(_) => Some(Code::Ok),
        // A status from the server has headers, and one that the client generated has none.
        Err(status) => (!status.metadata().is_empty()).then_some(status.code()),
    }
}

/// Returns mutual TLS settings that present a certificate from `issuer`, and trust `ours`.
fn mtls(directory: &Path, issuer: &Authority, ours: &Authority) -> Tls {
    mtls_as("127.0.0.1", directory, issuer, ours)
}

fn mtls_as(name: &str, directory: &Path, issuer: &Authority, ours: &Authority) -> Tls {
    let leaf = issuer.issue_tls(&[name], Validity::unlimited()).unwrap();
    let directory = tempfile::tempdir_in(directory).unwrap().keep();
    let write = |name, pem: &str| {
        fs::write(directory.join(name), pem).unwrap();
        directory.join(name)
    };
    Tls {
        mode: TlsMode::Mtls,
        cert_path: Some(write("tls.crt", &leaf.certificate_pem)),
        key_path: Some(write("tls.key", &leaf.key_pem)),
        ca_cert_paths: vec![write("ca.crt", ours.certificate_pem())],
        ..Tls::default()
    }
}

/// Starts one of each service, and returns them with the URLs of their metrics.
async fn start(root: &Path, tls: &Tls) -> (Vec<Service>, Vec<String>) {
    let url = Postgres::shared().database().await.replace('@', &format!(":{PASSWORD}@"));
    let [ordering, vc, query, verifier, coordinator, sidecar] = [(); 6].map(|()| free_address());
    let to = |address| json!({"endpoint": address, "tls": tls});
    let genesis = root.join("identity").join(file::GENESIS);
    let orderer =
        json!({"endpoints": [ordering], "tls": tls, "latest-known-config-block-path": genesis});
    let rest = json!({"endpoint": "127.0.0.1:0"});
    let all = [
        ("ordering", ordering, json!({"identity-path": root.join("identity"), "rest": rest})),
        ("vc", vc, json!({"database": {"url": url}})),
        ("query", query, json!({"database": {"url": url}})),
        ("verifier", verifier, json!({})),
        (
            "coordinator",
            coordinator,
            json!({"verifier": to(verifier), "validator-committer": to(vc)}),
        ),
        ("sidecar", sidecar, json!({"committer": to(coordinator), "orderer": orderer})),
    ];
    let start = |(kind, address, mut settings): (_, _, Value)| {
        let monitoring = free_address();
        settings["server"] = json!({"tls": tls});
        settings["monitoring"] = json!({"endpoint": monitoring});
        settings["logging"] = json!({"logSpec": "trace"});
        (Service::start(root, kind, address, settings), format!("http://{monitoring}/metrics"))
    };
    all.into_iter().map(start).unzip()
}

#[tokio::test]
async fn every_call_needs_the_right_certificate_and_no_secret_is_shown() {
    let root = tempfile::tempdir().unwrap();
    let identity = ChainIdentity::generate("default", "127.0.0.1:7050", &[]).unwrap();
    identity.write(&root.path().join("identity")).unwrap();
    // The impostor CA even has the same name as ours.
    let [ours, impostor] = ["ours"; 2].map(|name| Authority::new(name, Validity::unlimited()));
    let [service, member, foreign] = [&ours, identity.authority().unwrap(), &impostor]
        .map(|issuer| mtls(root.path(), issuer, &ours));
    let strangers = [Tls::default(), Tls { mode: TlsMode::Tls, ..service.clone() }, foreign];
    let (mut services, metrics) = start(root.path(), &service).await;

    let (calls, mut served) = (calls(), BTreeMap::<_, Vec<_>>::new());
    let is_for_members = |kind: &str| ["sidecar", "query"].contains(&kind);
    for &Service { kind, address, .. } in services.iter().rev() {
        // The channel's organisations are admitted only once block 0 is committed.
        let channel = dial(address, if is_for_members(kind) { &member } else { &service });
        eventually(kind, async || check_health(channel.clone()).await.ok()).await;
    }
    for &Service { kind, address, .. } in &services {
        let channel = dial(address, &service);
        for path in &calls {
            let answer = call(channel.clone(), path).await.unwrap();
            if answer == Code::Unimplemented {
                continue;
            }
            served.entry(path.as_str()).or_default().push(kind);
            let needs_key = kind == "ordering" && !WITHOUT_CLUSTER_KEY.contains(&path.as_str());
            assert_eq!(answer == Code::PermissionDenied, needs_key, "{path} at {kind}: {answer}");
            let member_is_let_in = call(dial(address, &member), path).await.is_some();
            assert_eq!(member_is_let_in, is_for_members(kind), "{path} at {kind}");
            for stranger in &strangers {
                let answer = call(dial(address, stranger), path).await;
                assert_eq!(answer, None, "{path} at {kind}, with {stranger:?}");
            }
        }
    }
    let unserved = calls.iter().filter(|path| !served.contains_key(path.as_str()));
    let names: Vec<_> = unserved.map(|path| path.rsplit('/').next().unwrap()).collect();
    assert_eq!(names, ["DeleteDBCloneForSnapshot", "DeliverFiltered", "DeliverWithPrivateData"]);

    let mut keys = identity.to_files();
    keys.retain(|name, _| name.ends_with(".key"));
    let pems = keys.into_values().chain([fs::read(service.key_path.unwrap()).unwrap()]);
    // Search for each full line of a PEM file, and for the cluster key's one line of hex.
    let lines = pems.flat_map(|pem| {
        let full = pem.split(|byte| *byte == b'\n').filter(|line| line.len() == 64);
        let lines = Vec::from_iter(full.map(<[u8]>::to_vec));
        assert!(!lines.is_empty());
        lines
    });
    let secrets: Vec<_> = lines.chain([PASSWORD.into(), identity.cluster_key().into()]).collect();
    for (service, metrics) in services.iter_mut().zip(metrics) {
        service.assert_healthy();
        assert_hidden(&secrets, &HTTP.get(metrics).send().await.unwrap().text().await.unwrap());
        assert_hidden(&secrets, &service.process.output());
    }
}

#[tokio::test]
async fn a_failed_start_does_not_repeat_a_password_however_it_was_given() {
    let root = tempfile::tempdir().unwrap();
    let server = Postgres::shared().address();
    let absent =
        |more: &str| json!({"url": format!("postgres://selvage:{PASSWORD}@{server}/absent{more}")});
    for database in [
        absent(""),
        absent("?sslmode=nonsense"),
        json!({"url": format!("mysql://selvage:{PASSWORD}@{server}/absent")}),
        json!({"url": format!("postgres://selvage:{PASSWORD}@127.0.0.1:port/absent")}),
        json!({"url": [format!("postgres://selvage:{PASSWORD}@{server}/absent")]}),
        json!({"endpoints": [server], "username": "nobody", "password": PASSWORD}),
        json!({"endpoints": [format!("selvage:{PASSWORD}@{server}/absent")]}),
        json!(format!("postgres://selvage:{PASSWORD}@{server}/absent")),
    ] {
        let settings = json!({"database": database});
        let mut vc = Service::start(root.path(), "vc", free_address(), settings).process;
        assert!(!vc.wait().await.success(), "{database}");
        assert_hidden(&[PASSWORD.into()], &vc.output());
    }
}

#[tokio::test]
async fn listener_with_client_names_admits_only_those_and_exempt_authorities() {
    let root = tempfile::tempdir().unwrap();
    let [ours, exempt, other] =
        ["ours", "exempt", "other"].map(|name| Authority::new(name, Validity::unlimited()));
    let own = mtls(root.path(), &ours, &ours);
    let exempt_paths = mtls(root.path(), &exempt, &exempt).ca_cert_paths;
    let clients = json!({"names": ["a.svc", "b.svc"], "exempt-ca-cert-paths": exempt_paths});
    let settings = json!({
        "server": {"tls": own, "clients": clients},
        "monitoring": {"endpoint": "127.0.0.1:0"},
    });
    let address = free_address();
    let _verifier = Service::start(root.path(), "verifier", address, settings);
    let is_admitted =
        async |tls| call(dial(address, &tls), "/grpc.health.v1.Health/Check").await.is_some();
    eventually("its own certificate", async || is_admitted(own.clone()).await.then_some(())).await;

    for (name, issuer, expected) in [
        ("b.svc", &ours, true),
        ("application", &exempt, true),
        ("application", &ours, false),
        ("x.b.svc", &ours, false),
        ("127.0.0.1", &ours, false),
        ("b.svc", &other, false),
    ] {
        assert_eq!(
            is_admitted(mtls_as(name, root.path(), issuer, &ours)).await,
            expected,
            "{name}"
        );
    }
}
