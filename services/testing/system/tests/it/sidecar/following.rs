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
    let mut rig = Rig::new(&[]).await;
    assert!(rig.failure().await.contains("orderer.endpoints must say where the orderers are"));

    rig.config.orderer.endpoints = vec![Endpoint::loopback(free_port())];
    let sidecar = rig.start().await;
    assert!(grpc::check_health(dial(&sidecar)).await.is_err());
    sidecar.stop().await.unwrap();

    rig.config.orderer.reconnect.max_elapsed_time = Interval::millis(1);
    let failure = rig.failure().await;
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
    let mut script = Script::of(&[&impostor, &forger, &withholder, &leaver, &last]);
    let mut rig = Rig::new(&[]).await;
    rig.start_from(&script.blocks[0]);
    rig.config.orderer.suspicion_grace_period_per_block = Interval::millis(20);
    ["a", "b", "c"].into_iter().for_each(|namespace| script.create(namespace));

    impostor.publish(&Script::of(&[&impostor]).blocks);
    let mut forged = script.clone();
    forged.blocks.truncate(1);
    forged.channel.orderers.truncate(1);
    forged.create("forged");
    forger.publish(&forged.blocks);
    withholder.publish(&script.blocks[..2]);
    leaver.publish(&script.blocks[..3]);

    let sidecar = rig.start().await;
    delivered(dial(&sidecar), 0..3).await;
    drop(leaver);
    last.publish(&script.blocks);
    let blocks = delivered(dial(&sidecar), 0..4).await;
    assert!(blocks.iter().map(|it| &it.header).eq(script.blocks.iter().map(|it| &it.header)));
    assert_eq!(statuses(&blocks), [[1]; 4]);
}

#[tokio::test]
async fn orderer_has_no_say_in_statuses() {
    let orderer = Orderer::start().await;
    let mut script = Script::of(&[&orderer]);
    script.reconfigure(|_| ());
    script.blocks[1].metadata.as_mut().unwrap().metadata[block::STATUSES_SLOT] = vec![115].into();
    orderer.publish(&script.blocks);
    assert_eq!(statuses(&Rig::new(&[&orderer]).await.run_to(2).await), [[1], [1]]);
}

#[tokio::test]
async fn lost_tail_is_fetched_from_where_the_orderers_have_moved() {
    let (old, new) = (Orderer::start().await, Orderer::start().await);
    let (mut script, mut rig) = (Script::of(&[&old]), Rig::new(&[]).await);
    rig.start_from(&script.blocks[0]);
    script.create("before");
    old.publish(&script.blocks);
    rig.run_to(2).await;
    let files = fs::read_dir(rig.config.ledger.path.join("selvage")).unwrap();
    let logs = files.map(|it| it.unwrap().path()).filter(|path| !path.ends_with("newest-config"));
    let early: Vec<_> = logs.map(|path| (fs::read(&path).unwrap(), path)).collect();

    script.reconfigure(|channel| channel.orderers[0].endpoint = new.address.to_string());
    old.publish(&script.blocks);
    script.create("after");
    new.publish(&script.blocks);
    let whole = rig.run_to(4).await;

    // The old orderer is still running. A sidecar that asked it for the new blocks would wait for
    // ever.
    let asked = old.requests().len();
    early.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(LedgerReader::open(&rig.config.ledger.path).unwrap().unwrap().height(), 2);
    assert_eq!(rig.run_to(4).await, whole);
    assert_eq!(old.requests().len(), asked);
}

/// Returns the mutual TLS settings for one side, with a new certificate from `issuer`.
fn mtls(rig: &Rig, name: &str, issuer: &Authority, trusted: Option<&Authority>) -> Tls {
    let credential = issuer.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
    let root = trusted.map(|root| rig.write(&format!("{name}.ca"), root.certificate_pem()));
    Tls {
        mode: TlsMode::Mtls,
        cert_path: Some(rig.write(&format!("{name}.crt"), credential.certificate_pem)),
        key_path: Some(rig.write(&format!("{name}.key"), credential.key_pem)),
        ca_cert_paths: root.into_iter().collect(),
        ..Tls::default()
    }
}

#[tokio::test]
async fn requests_are_signed_and_bound_and_tls_roots_come_from_the_config() {
    let [orderers, committers, clients, strangers] =
        ["orderers", "committers", "clients", "strangers"]
            .map(|name| Authority::new(name, Validity::unlimited()));
    let mut rig = Rig::new(&[]).await;
    let tls = mtls(&rig, "orderer", &orderers, Some(&committers));
    let orderer = Orderer::start_on(&Server { tls, ..Server::default() }).await;
    let mut channel = Channel::new("secure", 1, &[orderer.address.to_string()]);
    channel.orderer_organization.tls_roots = vec![orderers.certificate_pem().into()];
    channel.organizations[0].tls_roots = vec![clients.certificate_pem().into()];
    let (member, script) = (channel.organizations[0].member.clone(), Script::new(channel));
    orderer.publish(&script.blocks);

    rig.start_from(&script.blocks[0]);
    rig.write("msp/signcerts/member.pem", member.certificate_pem());
    rig.write("msp/keystore/member_sk", member.key().to_pem());
    rig.config.orderer.identity.msp_id = member.msp_id().into();
    rig.config.orderer.identity.msp_dir = Some(rig.directory.path().join("msp"));
    rig.config.orderer.tls = mtls(&rig, "follower", &committers, None);
    rig.config.server.tls = mtls(&rig, "server", &committers, Some(&committers));
    let sidecar = rig.start().await;

    let client =
        |name, issuer| grpc::dial(sidecar.endpoint(), &mtls(&rig, name, issuer, Some(&committers)));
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
    let certificate = tls::chain(&rig.config.orderer.tls).unwrap().remove(0);
    assert_eq!(header.tls_cert_hash, Sha256::digest(certificate)[..]);
}
