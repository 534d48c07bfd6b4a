//! Tests the sidecar with orderers that fail, lie, withhold blocks or move.

use selvage_config::{Endpoint, Server, TlsMode};
use selvage_identity::{Authority, Validity};
use selvage_net::tls;
use selvage_proto::{
    common::{ChannelHeader, Payload, SignatureHeader},
    msppb,
};
use selvage_testkit::free_port;
use sha2::{Digest, Sha256};

use super::*;

#[tokio::test]
async fn sidecar_without_an_orderer_stops_cleanly_or_with_a_plain_error() {
    let mut harness = Harness::new(&[]).await;
    assert!(harness.failure().await.contains("orderer.endpoints must say where the orderers are"));

    harness.config.orderer.endpoints = vec![Endpoint::loopback(free_port())];
    let sidecar = harness.start().await;
    assert!(grpc::check_health(dial(&sidecar)).await.is_err());
    sidecar.stop().await.unwrap();

    harness.config.orderer.reconnect.max_elapsed_time = Interval::millis(1);
    let failure = harness.failure().await;
    assert!(
        failure.contains("no orderer gave block 0") && failure.contains("refused"),
        "{failure}"
    );
}

#[tokio::test]
async fn source_is_left_when_it_gives_a_bad_block_holds_one_back_or_stops() {
    let [impostor, forger, withholder, leaver, last] = [
        Orderer::start().await,
        Orderer::start().await,
        Orderer::start().await,
        Orderer::start().await,
        Orderer::start().await,
    ];
    let mut chain = TestChain::of(&[&impostor, &forger, &withholder, &leaver, &last]);
    let mut harness = Harness::new(&[]).await;
    harness.start_from(&chain.blocks[0]);
    harness.config.orderer.suspicion_grace_period_per_block = Interval::millis(20);
    ["a", "b", "c"].into_iter().for_each(|namespace| chain.create(namespace));

    impostor.publish(&TestChain::of(&[&impostor]).blocks);
    let mut forged = chain.clone();
    forged.blocks.truncate(1);
    forged.channel.orderers.truncate(1);
    forged.create("forged");
    forger.publish(&forged.blocks);
    withholder.publish(&chain.blocks[..2]);
    leaver.publish(&chain.blocks[..3]);

    let sidecar = harness.start().await;
    delivered(dial(&sidecar), 0..3).await;
    drop(leaver);
    last.publish(&chain.blocks);
    let blocks = delivered(dial(&sidecar), 0..4).await;
    assert!(blocks.iter().map(|it| &it.header).eq(chain.blocks.iter().map(|it| &it.header)));
    assert_eq!(statuses(&blocks), [[1]; 4]);
}

#[tokio::test]
async fn orderer_has_no_say_in_statuses() {
    let orderer = Orderer::start().await;
    let mut chain = TestChain::of(&[&orderer]);
    chain.reconfigure(|_| ());
    chain.blocks[1].metadata.as_mut().unwrap().metadata[block::STATUSES_SLOT] = vec![115].into();
    orderer.publish(&chain.blocks);
    assert_eq!(statuses(&Harness::new(&[&orderer]).await.run_to(2).await), [[1], [1]]);
}

#[tokio::test]
async fn lost_tail_is_fetched_from_where_the_orderers_have_moved() {
    let (old, new) = (Orderer::start().await, Orderer::start().await);
    let (mut chain, mut harness) = (TestChain::of(&[&old]), Harness::new(&[]).await);
    harness.start_from(&chain.blocks[0]);
    chain.create("before");
    old.publish(&chain.blocks);
    harness.run_to(2).await;
    let files = fs::read_dir(harness.config.ledger.path.join("selvage")).unwrap();
    let logs = files.map(|it| it.unwrap().path()).filter(|path| !path.ends_with("newest-config"));
    let early: Vec<_> = logs.map(|path| (fs::read(&path).unwrap(), path)).collect();

    chain.reconfigure(|channel| channel.orderers[0].endpoint = new.address.to_string());
    old.publish(&chain.blocks);
    chain.create("after");
    new.publish(&chain.blocks);
    let whole = harness.run_to(4).await;

    // The old orderer is still running. A sidecar that asked it for the new blocks would wait for
    // ever.
    let asked = old.requests().len();
    early.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(LedgerReader::open(&harness.config.ledger.path).unwrap().unwrap().height(), 2);
    assert_eq!(harness.run_to(4).await, whole);
    assert_eq!(old.requests().len(), asked);
}

/// Returns the mutual TLS settings for one side, with a new certificate from `issuer`.
fn mtls(harness: &Harness, name: &str, issuer: &Authority, trusted: Option<&Authority>) -> Tls {
    let credential = issuer.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
    let root = trusted.map(|root| harness.write(&format!("{name}.ca"), root.certificate_pem()));
    Tls {
        mode: TlsMode::Mtls,
        cert_path: Some(harness.write(&format!("{name}.crt"), credential.certificate_pem)),
        key_path: Some(harness.write(&format!("{name}.key"), credential.key_pem)),
        ca_cert_paths: root.into_iter().collect(),
        ..Tls::default()
    }
}

#[tokio::test]
async fn requests_are_signed_and_bound_and_tls_roots_come_from_the_config() {
    let [orderers, committers, clients, strangers] =
        ["orderers", "committers", "clients", "strangers"]
            .map(|name| Authority::new(name, Validity::unlimited()));
    let mut harness = Harness::new(&[]).await;
    let tls = mtls(&harness, "orderer", &orderers, Some(&committers));
    let orderer = Orderer::start_on(&Server { tls, ..Server::default() }).await;
    let mut channel = Channel::new("secure", 1, &[orderer.address.to_string()]);
    channel.orderer_organization.tls_roots = vec![orderers.certificate_pem().into()];
    channel.organizations[0].tls_roots = vec![clients.certificate_pem().into()];
    let (member, chain) = (channel.organizations[0].member.clone(), TestChain::new(channel));
    orderer.publish(&chain.blocks);

    harness.start_from(&chain.blocks[0]);
    harness.write("msp/signcerts/member.pem", member.certificate_pem());
    harness.write("msp/keystore/member_sk", member.key().to_pem());
    harness.config.orderer.identity.msp_id = member.msp_id().into();
    harness.config.orderer.identity.msp_dir = Some(harness.directory.path().join("msp"));
    harness.config.orderer.tls = mtls(&harness, "follower", &committers, None);
    harness.config.server.tls = mtls(&harness, "server", &committers, Some(&committers));
    let sidecar = harness.start().await;

    let client = |name, issuer| {
        grpc::dial(sidecar.endpoint(), &mtls(&harness, name, issuer, Some(&committers)))
    };
    delivered(client("own", &committers), 0..1).await;
    delivered(client("member", &clients), 0..1).await;
    let refused =
        Request::new("", 0..=0).ask_committer(client("stranger", &strangers)).try_next().await;
    assert!(refused.is_err());

    let request = orderer.requests().remove(0);
    let header = Payload::decode(request.payload).unwrap().header.unwrap();
    let creator = SignatureHeader::decode(header.signature_header).unwrap().creator;
    let header = ChannelHeader::decode(header.channel_header).unwrap();
    assert!(!request.signature.is_empty() && header.timestamp.is_some());
    assert_eq!(msppb::Identity::decode(creator).unwrap(), member.identity());
    assert_eq!(
        (header.r#type, &*header.channel_id),
        (HeaderType::DeliverSeekInfo.into(), "secure")
    );
    let certificate = tls::chain(&harness.config.orderer.tls).unwrap().remove(0);
    assert_eq!(header.tls_cert_hash, Sha256::digest(certificate)[..]);
}
