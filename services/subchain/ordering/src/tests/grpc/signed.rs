//! Tests of who may call Broadcast and Deliver, and of peers whose keys change.

use std::time::{Duration, SystemTime};

use selvage_client::deliver::{self, Blocks};
use selvage_config::{Endpoint, Peer, TlsMode};
use selvage_event::Event;
use selvage_identity::{Authority, Change, Organization, Role, Signer, Validity, file, member_of};
use selvage_policy::KeyRole;
use selvage_proto::{
    common::{ChannelHeader, Header, Payload, SignatureHeader},
    selvage::v1::cross::{CommitMessage, Signed, cross_chain_client::CrossChainClient},
};
use selvage_testkit::{PATIENCE, free_port};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::*;
use crate::{TransactionRequest, TransactionState, cross::signing::MESSAGE_CONTEXT};

/// A chain whose listener uses TLS, with a CA that no config names.
struct Secured {
    served: Served,
    authority: Authority,
    directory: TempDir,
}

/// Returns settings that present a certificate from `issuer`, and trust `server`.
fn tls(mode: TlsMode, directory: &Path, issuer: &Authority, server: &Authority) -> Tls {
    let leaf = issuer.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
    let save = |pem: &str| {
        let path = directory.join(format!("{:x}.pem", rand::random::<u64>()));
        fs::write(&path, pem).unwrap();
        path
    };
    let (cert_path, key_path) = (Some(save(&leaf.certificate_pem)), Some(save(&leaf.key_pem)));
    let ca_cert_paths = vec![save(server.certificate_pem())];
    Tls { mode, cert_path, key_path, ca_cert_paths, ..Tls::default() }
}

impl Secured {
    async fn start(mode: TlsMode) -> Self {
        let (directory, authority) =
            (TempDir::new().unwrap(), Authority::new("listener", Validity::unlimited()));
        let mut config = config(&directory.path().join("data"));
        config.server.tls = tls(mode, directory.path(), &authority, &authority);
        let served = serve(config).await;
        retry_until_acknowledged(&served.chain, "first").await;
        ordered(&served.chain).await;
        Self { served, authority, directory }
    }

    fn client(&self, mode: TlsMode, issuer: &Authority) -> Client {
        let tls = tls(mode, self.directory.path(), issuer, &self.authority);
        Client { address: self.served.address.parse().unwrap(), tls }
    }

    async fn change(&self, change: Change) {
        self.served.chain.change_config(&change, "ops").await.unwrap();
    }
}

struct Client {
    address: Endpoint,
    tls: Tls,
}

impl Client {
    fn channel(&self) -> Channel {
        dial(self.address.clone(), &self.tls)
    }

    /// Follows the chain from block 0. `alter` changes the header before it is signed.
    fn follow(&self, signer: Option<&Signer>, alter: fn(&mut ChannelHeader)) -> Blocks {
        let mut request = Request::new("test", 0..=u64::MAX).bound_to(&self.tls).unwrap();
        if let Some(signer) = signer.cloned() {
            request = request.signed(move |mut header, data| {
                alter(&mut header);
                signer.envelope(header, data)
            });
        }
        request.ask_orderer(self.channel())
    }

    /// Returns the statuses with which Deliver and Broadcast answer `signer`.
    async fn statuses(&self, signer: Option<&Signer>) -> [Status; 2] {
        let id = format!("Acme:{:x}", rand::random::<u64>());
        let mut envelope = write(&id, "orders", "1");
        if let Some(signer) = signer {
            let header =
                ChannelHeader { channel_id: "test".into(), tx_id: id, ..Default::default() };
            let data =
                Bytes::copy_from_slice(envelope::scan(&envelope.encode_to_vec()).unwrap().data);
            envelope = signer.envelope(header, data);
        }
        let broadcast = self.broadcast(envelope).await;
        [first_status(self.follow(signer, |_| ())).await, broadcast]
    }

    async fn broadcast(&self, envelope: Envelope) -> Status {
        let mut client = AtomicBroadcastClient::new(self.channel());
        let mut answers = client.broadcast(stream::iter([envelope])).await.unwrap().into_inner();
        answers.message().await.unwrap().unwrap().status()
    }
}

/// Returns a signed transaction with the id `id`, or with the id that Fabric's clients would derive.
fn signed_with_id(signer: &Signer, id: Option<&str>) -> Envelope {
    let (creator, nonce) = (signer.identity().encode_to_vec(), b"nonce".to_vec());
    let derived = hex::encode(Sha256::digest([&nonce[..], &creator].concat()));
    let tx_id = id.map_or(derived, Into::into);
    let channel = ChannelHeader { channel_id: "test".into(), tx_id, ..Default::default() };
    let signature = SignatureHeader { creator: creator.into(), nonce: nonce.into() };
    let header = Header {
        channel_header: channel.encode_to_vec().into(),
        signature_header: signature.encode_to_vec().into(),
    };
    let data = Payload::decode(write("any", "orders", "1").payload).unwrap().data;
    let payload = Payload { header: Some(header), data }.encode_to_vec();
    Envelope { signature: signer.key().sign(&payload), payload: payload.into() }
}

async fn first_status(mut blocks: Blocks) -> Status {
    match within("an answer", blocks.next()).await.unwrap() {
        Ok(_) => Status::Success,
        Err(deliver::Error::Refused(status)) => status,
        Err(other) => panic!("{other}"),
    }
}

const ALLOWED: [Status; 2] = [Status::Success; 2];
const FORBIDDEN: [Status; 2] = [Status::Forbidden; 2];

#[tokio::test]
async fn caller_without_a_certificate_must_sign_as_a_current_member() {
    let secured = Secured::start(TlsMode::Tls).await;
    let client = secured.client(TlsMode::Tls, &secured.authority);
    let founding = secured.served.chain.identity().clone();
    let (reader, orderer) = (founding.reader(), Some(founding.orderer()));
    assert_eq!(client.statuses(None).await, FORBIDDEN);
    assert_eq!(client.statuses(IDENTITY.reader()).await, FORBIDDEN);
    assert_eq!(client.statuses(reader).await, ALLOWED);
    assert_eq!(client.statuses(orderer).await, ALLOWED);

    let forger = reader.unwrap().clone();
    let forged = Request::new("test", 0..=0).signed(move |header, data| {
        let signature = forger.envelope(header.clone(), Bytes::new()).signature;
        Envelope { signature, ..forger.envelope(header, data) }
    });
    assert_eq!(first_status(forged.ask_orderer(client.channel())).await, Status::Forbidden);
    const TOO_FAR: Duration = Duration::from_secs(16 * 60);
    let replays: [fn(&mut ChannelHeader); 4] = [
        |it| it.timestamp = Some((SystemTime::now() - TOO_FAR).into()),
        |it| it.timestamp = Some((SystemTime::now() + TOO_FAR).into()),
        |it| it.timestamp = None,
        |it| it.r#type = HeaderType::Message.into(),
    ];
    for replay in replays {
        assert_eq!(first_status(client.follow(reader, replay)).await, Status::BadRequest);
    }

    secured.change(Change::Rotate(KeyRole::Orderer)).await;
    assert_eq!(client.statuses(orderer).await, FORBIDDEN);
    assert_eq!(client.statuses(reader).await, ALLOWED);
    secured.change(Change::Rotate(KeyRole::Admin)).await;
    assert_eq!(client.statuses(reader).await, FORBIDDEN);
    assert_eq!(client.statuses(secured.served.chain.keys().identity().reader()).await, ALLOWED);
}

#[tokio::test]
async fn member_organisation_reads_and_writes_from_its_addition_to_its_removal() {
    let secured = Secured::start(TlsMode::Mtls).await;
    let (acme, chain) = (Organization::new("Acme"), &secured.served.chain);
    let (own, member) = (
        secured.client(TlsMode::Mtls, &secured.authority),
        secured.client(TlsMode::Mtls, &acme.authority),
    );
    assert_eq!(own.statuses(None).await, ALLOWED);
    let signer = acme.issue(Role::Peer, "committer");
    let refused = member.follow(Some(&signer), |_| ()).next().await.unwrap();
    assert!(matches!(refused, Err(deliver::Error::Call(_))), "{refused:?}");

    secured.change(Change::SetMember(member_of(&acme.msp_config()))).await;
    let mut stream = eventually("the member's first block", async || {
        let mut stream = member.follow(Some(&signer), |_| ());
        stream.next().await?.ok().map(|_| stream)
    })
    .await;
    assert_eq!(member.statuses(Some(&signer)).await, ALLOWED);
    assert_eq!(member.statuses(None).await, FORBIDDEN);
    assert_eq!(member.broadcast(signed_with_id(&signer, None)).await, Status::Success);
    assert_eq!(member.broadcast(signed_with_id(&signer, Some("erp-1"))).await, Status::Forbidden);
    assert_eq!(own.statuses(None).await, ALLOWED);
    let stolen = member.follow(Some(&signer), |it| it.tls_cert_hash = vec![7; 32].into());
    assert_eq!(first_status(stolen).await, Status::BadRequest);
    let described =
        OrderingAdminClient::new(member.channel()).describe(DescribeRequest::default()).await;
    assert_eq!(described.unwrap_err().code(), Code::PermissionDenied);

    // The stream outlasts a change that keeps the member, and ends at the one that removes it.
    secured.change(Change::Rotate(KeyRole::Orderer)).await;
    ordered(chain).await;
    for number in 1..chain.stats().height {
        assert_eq!(block::number(&stream.next().await.unwrap().unwrap().block).0, number);
    }
    secured.change(Change::RemoveMember("Acme".into())).await;
    assert_eq!(first_status(stream).await, Status::Forbidden);
}

#[tokio::test]
async fn peers_follow_each_others_rotations_and_then_refuse_the_old_key() {
    let directory = TempDir::new().unwrap();
    let (names, ports) = (["a", "b"], [free_port(), free_port()]);
    let known = |chain: &str, name: &str| directory.path().join(format!("{chain}-{name}"));
    let configs = [0, 1].map(|own| {
        let (chain, other) = (names[own], names[1 - own]);
        let mut config = config(&directory.path().join(chain));
        (config.chain, config.server) = (chain.into(), Server::loopback(ports[own]));
        config.cross_chain.peers = vec![Peer {
            chain: other.into(),
            endpoints: vec![Endpoint::loopback(ports[1 - own])],
            certificate_path: known(other, file::ORDERER_CERTIFICATE),
            genesis_path: (own == 0).then(|| known(other, file::GENESIS)),
            ..Peer::default()
        }];
        config
    });
    let [a, mut b] = [serve(configs[0].clone()).await, serve(configs[1].clone()).await];
    for chain in [&a.chain, &b.chain] {
        retry_until_acknowledged(chain, "first").await;
        for name in [file::ORDERER_CERTIFICATE, file::GENESIS] {
            fs::write(known(chain.name(), name), &chain.identity().to_files()[name]).unwrap();
        }
    }
    let request = r#"{"entity_id": "parcel", "event_type": "moved"}"#;
    let commit = async |id: &str| {
        let admission =
            selvage_event::Admission { id, time: a.chain.now(), submitter: Default::default() };
        let event = Event::cross_chain_part(request, "a", admission).unwrap();
        let (destination, destination_event) = ("b".into(), request.into());
        a.chain
            .begin_transaction(TransactionRequest { event, destination, destination_event })
            .await;
        let found = a.chain.transaction(id, PATIENCE).await.unwrap().unwrap();
        assert_eq!(found.tx_state, TransactionState::Committed, "{id}");
    };
    let rotate = async |chain: &Chain, role| {
        chain.change_config(&Change::Rotate(role), "ops").await.unwrap();
    };
    commit("before").await;
    rotate(&a.chain, KeyRole::Orderer).await;
    commit("source-rotated").await;
    let middle = a.chain.keys().orderer().unwrap().clone();
    for role in [KeyRole::Orderer, KeyRole::Admin, KeyRole::Orderer] {
        rotate(&a.chain, role).await;
        rotate(&b.chain, role).await;
    }
    commit("both-rotated").await;

    b.stop.cancel();
    b.task.await.unwrap();
    b = serve(configs[1].clone()).await;
    within("the peer", b.chain.ready()).await;
    let path = a.chain.config_path().await.unwrap();
    let message =
        CommitMessage { source: "a".into(), destination: "b".into(), ..Default::default() };
    let message = Bytes::from(message.encode_to_vec());
    for thief in [a.chain.identity().orderer(), &middle] {
        for shown in 0..=path.configs().len() {
            let configs = path.configs().take(shown).map(|it| it.block().clone()).collect();
            let signature = thief.key().sign(&[MESSAGE_CONTEXT, &message].concat());
            let signed = Signed { message: message.clone(), signature, configs };
            let refusal = CrossChainClient::new(b.channel.clone()).send(signed).await.unwrap_err();
            assert_eq!(refusal.code(), Code::PermissionDenied, "{refusal}");
        }
    }
    commit("after-a-restart").await;
}
