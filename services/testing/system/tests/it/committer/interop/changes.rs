//! Tests Fabric-X's committer on a SubChain whose config changes.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use selvage_admin::compare::Comparison;
use selvage_client::{
    deliver::Request,
    grpc::dial,
    rest::{self, NewEvent, Wait},
};
use selvage_config::{Tls, TlsMode};
use selvage_event::Content;
use selvage_identity::{
    Authority, ChainIdentity, Change, Organization, Signer, Validity, member_of,
};
use selvage_ledger::{Status, block, envelope};
use selvage_policy::KeyRole;
use selvage_testkit::{Postgres, eventually, free_port, within};
use selvage_tx::Keyring;
use serde_json::json;

use super::{
    Instance,
    Vendor::{FabricX, Selvage},
    client::Client,
    coordinator,
    fabric_x::{self, Program},
    oracle,
    subchain::SubChain,
    vc, verifier,
};

impl SubChain {
    async fn change(&self, change: Change) {
        self.chain.change_config(&change, "ops").await.unwrap();
    }

    /// Writes a Fabric MSP directory for `signer`, and returns its path.
    fn msp(&self, organisation: &Organization, signer: &Signer) -> std::path::PathBuf {
        self.write("member/cacerts/ca.pem", organisation.authority.certificate_pem());
        self.write("member/admincerts/admin.pem", organisation.admin.certificate_pem());
        self.write("member/signcerts/cert.pem", signer.certificate_pem());
        self.write("member/keystore/priv_sk", signer.key().to_pem());
        self.path("member")
    }
}

/// Orders single events, atomic groups and corrections. The ids of those that must end in a
/// conflict contain `conflict`. The last event is left pending.
async fn send_events(chain: &rest::Chain, round: &str) {
    let event = |entity: &str, id: &str| {
        NewEvent::new(format!("{entity}-{round}"), "moved").id(format!("{round}-{id}"))
    };
    let group = [event("a", "a").if_new(), event("b", "b").if_new()];
    chain.submit_atomic(&group, Some(Wait::Ordered)).await.unwrap();
    let group = [event("a", "conflict-a").if_version(0), event("b", "conflict-b").if_version(7)];
    chain.submit_atomic(&group, Some(Wait::Ordered)).await.unwrap();
    for next in [
        event("a", "conflict-new").if_new(),
        event("a", "next").if_version(0),
        event("a", "correction").corrects(format!("{round}-a")),
        event("b", "void").voids(format!("{round}-b")),
    ] {
        assert!(chain.submit(&next, Some(Wait::Ordered)).await.unwrap().block.is_some());
    }
    chain.submit(&event("c", "pending"), None).await.unwrap();
}

#[tokio::test]
async fn fabric_xs_committer_follows_rotations_and_a_new_organisation() {
    let subchain = SubChain::start(free_port(), None).await;
    let (theirs, url) = subchain.committer(FabricX, FabricX).await;
    let (ours, _) = subchain.committer(Selvage, Selvage).await;
    let acme = Organization::new("Acme");
    let changes = [
        ("orderer", Change::Rotate(KeyRole::Orderer)),
        ("endorser", Change::Rotate(KeyRole::Endorser)),
        ("admin", Change::Rotate(KeyRole::Admin)),
        ("endorser-again", Change::Rotate(KeyRole::Endorser)),
        ("organisation", Change::SetMember(member_of(&acme.msp_config()))),
    ];
    send_events(&subchain.rest, "founding").await;
    for (round, change) in &changes {
        subchain.change(change.clone()).await;
        send_events(&subchain.rest, round).await;
    }

    let sidecar = dial(theirs.sidecar.endpoint(), &Tls::default());
    let catch_up = async || {
        let marker = NewEvent::new("marker", "seen");
        let last = subchain.rest.submit(&marker, Some(Wait::Ordered)).await.unwrap().block.unwrap();
        let has_it = async || oracle::height(&sidecar).await.filter(|it| *it as u64 > last);
        eventually("Fabric-X's committer", has_it).await;
        last
    };
    catch_up().await;
    let mut keyring = Keyring::default();
    keyring.add_admin(&subchain.path("identity")).unwrap();
    keyring.add_member("Acme", &subchain.msp(&acme, &acme.member)).unwrap();
    let query = fabric_x::query(&url).await;
    Client::start(query.endpoint.clone(), Tls::default(), keyring, "Acme.peer").await.race().await;
    let last = catch_up().await;

    let sidecars = [&theirs, &ours].map(|it| (it.sidecar.endpoint(), Tls::default()));
    let mut comparison = Comparison::begin(sidecars, 0).await.unwrap();
    while comparison.summary.next <= last {
        assert_eq!(within("a block", comparison.step()).await.unwrap(), []);
    }
    assert_eq!(comparison.summary.unknown, 0);

    let blocks: Vec<_> =
        Request::new("", 0..=last).ask_committer(sidecar.clone()).try_collect().await.unwrap();
    let (mut events, mut others) = (0, BTreeMap::<_, usize>::new());
    for block in blocks.iter().map(|it| &it.block) {
        for (entry, status) in block::entries(block).iter().zip(block::statuses(block)) {
            let (content, status) = (Content::read(entry, "events"), Status((*status).into()));
            for event in content.events() {
                let conflicts = event.id.contains("conflict");
                let expected = if conflicts { Status::MVCC_CONFLICT } else { Status::COMMITTED };
                assert_eq!(status, expected, "{}", event.id);
                events += 1;
            }
            if content == Content::Transaction {
                *others.entry((envelope::is_config(entry), status.0)).or_default() += 1;
            }
        }
    }
    // Each round has nine events, each change has one, and there are two markers.
    assert_eq!(events, 9 * (changes.len() + 1) + changes.len() + 2);
    // Two namespaces were created, the events' policy was replaced twice, and one racer won.
    let (committed, conflict) = (Status::COMMITTED.0, Status::MVCC_CONFLICT.0);
    let expected = [((true, committed), 6), ((false, committed), 5), ((false, conflict), 9)];
    assert_eq!(others, expected.into());
}

#[tokio::test]
async fn fabric_xs_sidecar_signs_for_its_blocks_as_a_member_organisation() {
    let (port, acme) = (free_port(), Organization::new("Acme"));
    let identity = ChainIdentity::generate("default", &format!("127.0.0.1:{port}"), &[]).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let tls = |name: &str, issuer: &Authority| {
        let leaf = issuer.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
        let save = |suffix: &str, pem: &str| {
            let path = directory.path().join(format!("{name}.{suffix}"));
            std::fs::write(&path, pem).unwrap();
            path
        };
        Tls {
            mode: TlsMode::Mtls,
            cert_path: Some(save("crt", &leaf.certificate_pem)),
            key_path: Some(save("key", &leaf.key_pem)),
            ca_cert_paths: vec![save("ca", identity.authority().unwrap().certificate_pem())],
            ..Tls::default()
        }
    };
    let (server, client) =
        (tls("server", identity.authority().unwrap()), tls("client", &acme.authority));
    let subchain = SubChain::start_with(port, Some(identity.clone()), server).await;
    subchain.change(Change::SetMember(member_of(&acme.msp_config()))).await;

    let url = Postgres::shared().database().await;
    let (verifiers, vcs) = ([verifier(FabricX).await], [vc(FabricX, &url).await]);
    let coordinator: Instance = coordinator(FabricX, &verifiers, &vcs).await;
    let settings = json!({
        "committer": {"endpoint": coordinator.endpoint()},
        "ledger": {"path": subchain.path("ledger")},
        "orderer": {
            "fault-tolerance-level": "CFT",
            "latest-known-config-block-path": subchain.path("genesis"),
            "identity": {"msp-id": "Acme", "msp-dir": subchain.msp(&acme, &acme.member)},
            "tls": {"mode": "mtls", "cert-path": client.cert_path, "key-path": client.key_path},
        },
    });
    let sidecar = Program::service("sidecar", settings).await;
    subchain.change(Change::Rotate(KeyRole::Orderer)).await;
    let event = NewEvent::new("parcel", "packed");
    let last = subchain.rest.submit(&event, Some(Wait::Ordered)).await.unwrap().block.unwrap();
    let channel = dial(sidecar.endpoint.clone(), &Tls::default());
    let has_it = async || oracle::height(&channel).await.filter(|it| *it as u64 > last);
    eventually("the member's Committer", has_it).await;
}
