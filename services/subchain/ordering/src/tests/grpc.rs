//! Tests of hosts on the real disk, through gRPC on loopback.

mod signed;

use std::{fs, path::Path};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use prost::Message;
use selvage_client::{
    deliver::Request,
    grpc::{Channel, dial},
};
use selvage_config::{Ordering, RateLimit, Server, Tls};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::{
    applicationpb::{Tx, TxNamespace, Write},
    common::{Envelope, HeaderType, Status},
    orderer::atomic_broadcast_client::AtomicBroadcastClient,
    selvage::v1::{
        Declaration, DeclareRequest, DescribeRequest, FoundRequest,
        ordering_admin_client::OrderingAdminClient,
        raft::{self, peer_client::PeerClient},
    },
};
use selvage_serve::Listener;
use selvage_testkit::{eventually, within};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::{Code, codegen::Service};

use super::rig::{IDENTITY, entry, ordered, retry_until_acknowledged};
use crate::{Chain, ENVELOPE_BYTES_MAX, Error, Hooks, Host, Phase};

struct Served {
    host: Host,
    chain: Chain,
    address: String,
    channel: Channel,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

fn config(data: &Path) -> Ordering {
    let server = Server::loopback(0);
    Ordering { chain: "test".into(), data_path: data.into(), server, ..Ordering::default() }
}

async fn serve(config: Ordering) -> Served {
    let listener = Listener::bind(&config.server).await.unwrap().for_many_clients(256);
    let (address, stop) = (listener.address(), CancellationToken::new());
    let host = Host::start(config, address, Hooks::default()).await.unwrap();
    let (serving, stopped) = (host.clone(), stop.clone());
    let task = tokio::spawn(async move { serving.serve(listener, stopped).await });
    let (chain, channel) =
        (host.chain(&host.config().chain).unwrap(), dial(address, &Tls::default()));
    Served { host, chain, address: address.to_string(), channel, stop, task }
}

async fn ready(data: &Path) -> Served {
    let served = serve(config(data)).await;
    within("the chain", served.chain.ready()).await;
    served
}

fn transaction(id: &str, mut tx: Tx) -> Envelope {
    IDENTITY.endorser().unwrap().endorse_tx(id, &mut tx);
    envelope::unsigned(HeaderType::Message, "test", id, tx.encode_to_vec().into())
}

fn write(id: &str, namespace: &str, value: impl Into<Bytes>) -> Envelope {
    let blind_writes = vec![Write { key: "key".into(), value: value.into() }];
    let namespace = TxNamespace { ns_id: namespace.into(), blind_writes, ..TxNamespace::default() };
    transaction(id, Tx { namespaces: vec![namespace], ..Tx::default() })
}

#[tokio::test]
async fn broadcast_answers_each_envelope_in_order_and_guards_config_and_events() {
    let data = tempfile::tempdir().unwrap();
    let served = ready(data.path()).await;
    retry_until_acknowledged(&served.chain, "event").await;
    let policy = |id, namespace| {
        transaction(id, selvage_identity::create_namespace(namespace, "policy".into(), 0))
    };
    let of_kind = |kind, channel| envelope::unsigned(kind, channel, "id", Bytes::new());
    let (envelopes, expected): (Vec<_>, Vec<_>) = [
        (write("a", "orders", "1"), Status::Success),
        (write("a", "orders", "1"), Status::Success),
        (write("a", "orders", "2"), Status::BadRequest),
        (write("event", "orders", "1"), Status::BadRequest),
        (write("", "orders", "1"), Status::BadRequest),
        (write("b", "events", "1"), Status::Forbidden),
        (Envelope::decode(entry("forged")).unwrap(), Status::BadRequest),
        (policy("c", "events"), Status::Forbidden),
        (policy("d", "orders"), Status::Success),
        (write("e", "_config", "1"), Status::BadRequest),
        (of_kind(HeaderType::Config, "test"), Status::Forbidden),
        (of_kind(HeaderType::Message, "other"), Status::NotFound),
        (Envelope::default(), Status::BadRequest),
        (write("f", "orders", vec![0; ENVELOPE_BYTES_MAX]), Status::RequestEntityTooLarge),
    ]
    .into_iter()
    .unzip();
    let mut client = AtomicBroadcastClient::new(served.channel.clone());
    let responses = client.broadcast(stream::iter(envelopes)).await.unwrap().into_inner();
    let statuses: Vec<_> = responses.map_ok(|it| it.status()).try_collect().await.unwrap();
    assert_eq!(statuses, expected);
    assert_eq!(ordered(&served.chain).await.concat(), ["event", "a", "d"]);
}

#[tokio::test]
async fn deliver_sends_stored_blocks_then_new_ones_and_ends_on_shutdown() {
    let data = tempfile::tempdir().unwrap();
    let served = ready(data.path()).await;
    let ask = |request: Request| request.ask_orderer(served.channel.clone()).map_ok(|it| it.block);
    let mut live = ask(Request::new("test", 0..=u64::MAX));
    for number in 0..2 {
        assert_eq!(
            live.try_next().await.unwrap(),
            served.chain.block(BlockNumber(number)).await.unwrap()
        );
    }
    retry_until_acknowledged(&served.chain, "a").await;
    assert_eq!(block::entries(&live.try_next().await.unwrap().unwrap()), [entry("a")]);

    let headers: Vec<_> =
        ask(Request::new("test", 1..=2).headers_only()).try_collect().await.unwrap();
    assert!(matches!(&headers[..], [one, two] if one.data.is_none() && two.metadata.is_some()));
    for request in [Request::new("test", 4..=4), Request::new("other", 0..=0)] {
        let refusal = ask(request).try_next().await.unwrap_err().to_string();
        assert!(refusal.contains("NOT_FOUND"), "{refusal}");
    }
    served.stop.cancel();
    assert!(within("the stream's end", live.next()).await.unwrap().is_err());
}

#[tokio::test]
async fn host_reopens_its_chains_and_a_damaged_one_leaves_the_others_serving() {
    let data = tempfile::tempdir().unwrap();
    let served = ready(data.path()).await;
    for name in ["main_chain", "Main-Chain", &"x".repeat(64)] {
        let (chain, new) = served.host.create(name).await.unwrap();
        assert!(new && !served.host.create(name).await.unwrap().1);
        retry_until_acknowledged(&chain, "a").await;
    }
    for name in ["", "..", "a/b", &"x".repeat(65)] {
        assert!(matches!(served.host.create(name).await, Err(Error::Name(_))));
    }
    served.stop.cancel();
    served.task.await.unwrap();
    fs::write(data.path().join("Main-Chain/journal/bounds"), "damaged").unwrap();

    let Served { host, channel, .. } = ready(data.path()).await;
    host.open_stored().await.unwrap();
    assert_eq!((host.chains().len(), host.is_ready()), (4, false));
    assert_eq!(host.chain("Main-Chain").unwrap().phase(), Phase::Maintenance);
    let chain = host.chain("main_chain").unwrap();
    assert_eq!(ordered(&chain).await, [["a"]]);
    let mut delivered = Request::new(chain.identity().channel_id(), 0..=0).ask_orderer(channel);
    assert_eq!(&delivered.try_next().await.unwrap().unwrap().block, chain.identity().genesis());
}

#[tokio::test]
async fn chain_that_is_founded_on_a_full_disk_is_unavailable_until_there_is_space() {
    // With more space, the founding fails at a later file.
    for pages in [0, 8, 10, 12] {
        let disk = selvage_testkit::SmallDisk::new(4);
        disk.fill();
        disk.free_some(pages * 4096);
        let data = disk.path().join("data");
        let Served { host, chain, .. } = serve(config(&data)).await;
        host.open_stored().await.unwrap();
        assert_eq!(chain.submit(entry("a")).await, crate::Admission::Unavailable);
        assert_eq!(chain.phase(), Phase::Error);
        assert!(chain.status().reason.contains("No space left"), "{}", chain.status().reason);

        disk.free();
        retry_until_acknowledged(&chain, "a").await;
        host.shutdown().await;
        let restarted = ready(&data).await;
        assert_eq!(restarted.chain.identity().genesis(), chain.identity().genesis());
        assert_eq!(ordered(&restarted.chain).await, [["a"]]);
        restarted.host.shutdown().await;
    }
}

#[tokio::test]
async fn chain_whose_keys_are_gone_does_not_start_with_new_ones() {
    let data = tempfile::tempdir().unwrap();
    ready(data.path()).await.host.shutdown().await;
    fs::remove_dir_all(data.path().join("test/identity")).unwrap();
    let started = Host::start(config(data.path()), ([127, 0, 0, 1], 1).into(), Hooks::default());
    assert!(matches!(started.await, Err(Error::Identity(..))));
    assert!(!data.path().join("test/identity").exists());
}

#[tokio::test]
async fn admin_service_founds_and_grows_a_chain_for_those_who_hold_its_identity() {
    let data = tempfile::tempdir().unwrap();
    IDENTITY.write(&data.path().join("identity")).unwrap();
    let mut pods = Vec::new();
    for name in ["pod-0", "pod-1"] {
        let mut config = config(&data.path().join(name));
        (config.identity_path, config.cluster.managed) = (Some(data.path().join("identity")), true);
        pods.push(serve(config).await);
    }
    let admin = |pod: usize| OrderingAdminClient::new(pods[pod].channel.clone());
    let empty = admin(0).describe(DescribeRequest::default()).await.unwrap().into_inner();
    assert_eq!((empty.phase(), empty.founder_id), (Phase::Maintenance, 0));

    let cluster_key = Bytes::copy_from_slice(&IDENTITY.cluster_key());
    let found = FoundRequest {
        cluster_key: cluster_key.clone(),
        replica_id: empty.replica_id,
        address: pods[0].address.clone(),
        ..FoundRequest::default()
    };
    let keyless = FoundRequest { cluster_key: Bytes::new(), ..found.clone() };
    assert_eq!(admin(0).found(keyless).await.unwrap_err().code(), Code::PermissionDenied);
    let stranger = PeerClient::new(pods[0].channel.clone()).call(raft::Request::default()).await;
    assert_eq!(stranger.unwrap_err().code(), Code::PermissionDenied);
    for _ in 0..2 {
        assert_eq!(
            admin(0).found(found.clone()).await.unwrap().get_ref().founder_id,
            empty.replica_id
        );
    }

    let declare = |members: Vec<String>| DeclareRequest {
        cluster_key: cluster_key.clone(),
        declaration: Some(Declaration { members, lockdown: true }),
        ..DeclareRequest::default()
    };
    for members in [vec![], vec!["no port".into()], vec!["a:1".into(); 2]] {
        assert_eq!(
            admin(0).declare(declare(members)).await.unwrap_err().code(),
            Code::InvalidArgument
        );
    }
    let both = declare(pods.iter().map(|pod| pod.address.clone()).collect());
    eventually("the declaration", async || admin(0).declare(both.clone()).await.ok()).await;
    within("the second replica", pods[1].chain.ready()).await;
    let status = eventually("the leader", async || admin(1).declare(both.clone()).await.ok())
        .await
        .into_inner();
    assert_eq!(
        (status.replica_id, status.members.len(), status.lockdown),
        (status.leader_id, 2, true)
    );
}

/// Starts a call that sends `start` and then stalls until `cancel`. Returns once the response begins.
async fn stall(
    served: &Served,
    path: &str,
    start: Vec<u8>,
    cancel: &CancellationToken,
) -> http::Response<tonic::body::Body> {
    let bytes = stream::iter([Ok::<_, std::io::Error>(start)]).chain(stream::pending());
    let body = axum::body::Body::from_stream(bytes.take_until(cancel.clone().cancelled_owned()));
    let request = http::Request::post(path).header("content-type", "application/grpc");
    let mut channel = served.channel.clone();
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    channel.call(request.body(tonic::body::Body::new(body)).unwrap()).await.unwrap()
}

#[tokio::test]
async fn callers_without_the_cluster_key_use_up_nothing_that_replicas_need() {
    const PEER: &str = "/selvage.v1.raft.Peer/Call";
    let data = tempfile::tempdir().unwrap();
    let mut config = config(data.path());
    config.server.rate_limit = RateLimit { requests_per_second: 1, burst: 1 };
    let (served, cancel) = (serve(config).await, CancellationToken::new());
    // Each call declares a message of 48 MiB. Three of them would fill a client's share.
    let prefix = vec![0, 3, 0, 0, 0];
    let probe = |cluster_key: Bytes| raft::Request {
        chain: "test".into(),
        cluster_key,
        call: Some(raft::request::Call::Probe(())),
        members: vec!["x".repeat(1 << 20)],
        ..raft::Request::default()
    };
    let wrong = [&prefix, &probe("wrong".into()).encode_to_vec()[..200]].concat();
    let refusal = within("a refusal", stall(&served, PEER, wrong, &cancel)).await;
    let refusal = tonic::Status::from_header_map(refusal.headers()).unwrap();
    assert_eq!(refusal.code(), Code::PermissionDenied);

    let stalled = join_all((0..3).map(|_| stall(&served, PEER, prefix.clone(), &cancel)));
    let replicate = async {
        for _ in 0..10 {
            let request = probe(Bytes::from_owner(served.chain.identity().cluster_key()));
            PeerClient::new(served.channel.clone()).call(request).await.unwrap();
        }
        cancel.cancel();
    };
    tokio::join!(stalled, replicate);
}

#[tokio::test]
async fn unfinished_requests_are_bounded_in_their_sum_and_keep_out_no_small_one() {
    const BROADCAST: &str = "/orderer.AtomicBroadcast/Broadcast";
    let data = tempfile::tempdir().unwrap();
    let served = ready(data.path()).await;
    // Eighteen streams each begin a message of 8 MiB, which together is one client's share.
    let cancel = CancellationToken::new();
    let stall = |_| stall(&served, BROADCAST, vec![0, 0, 0x80, 0, 0], &cancel);
    let _stalled = join_all((0..18).map(stall)).await;
    let send = async |id: &str, bytes: usize| {
        let envelopes = stream::iter([write(id, "ns", vec![0; bytes])]);
        let mut client = AtomicBroadcastClient::new(served.channel.clone());
        let answer = client.broadcast(envelopes).await.unwrap().into_inner().message().await;
        answer.map(|answer| answer.unwrap().status()).map_err(|status| status.code())
    };
    let comes_to = async |outcome| {
        eventually("the outcome", async || (send("large", 20_000).await == outcome).then_some(()))
            .await;
    };
    comes_to(Err(Code::ResourceExhausted)).await;
    assert_eq!(send("small", 10).await, Ok(Status::Success));
    cancel.cancel();
    comes_to(Ok(Status::Success)).await;
}
