//! When the answers of a SubChain's replicas prove that the Committer is ahead of its chain, and
//! how far they make it catch up.

use std::{path::Path, pin::pin};

use futures_util::{TryStreamExt, stream::BoxStream};
use selvage_config::{Ledger, Notification, Server};
use selvage_identity::Channel;
use selvage_net::tls::Roots;
use selvage_proto::{
    common::Envelope,
    orderer::{
        BroadcastResponse, DeliverResponse,
        atomic_broadcast_server::{AtomicBroadcast, AtomicBroadcastServer},
        deliver_response::Type,
    },
};
use selvage_serve::Listener;
use selvage_testkit::within;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming, service::Routes};

use self::Behaviour::{HasBlock, Lagging, NotFound, Silent, SilentOnce};
use super::{probe::Probe, *};
use crate::{
    Finished, LedgerReader, Sink,
    notifications::Notifications,
    reported::Reported,
    store::Store,
    testing::{ChainBuilder, good},
};

/// How a mock replica answers a Deliver request.
#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    HasBlock,
    /// Answers with block 0 as its newest.
    Lagging,
    NotFound,
    Silent,
    /// Ignores the first request, and answers later ones with the block.
    SilentOnce,
}

struct Replica(parking_lot::Mutex<Behaviour>, Block);

type Replies<T> = BoxStream<'static, tonic::Result<T>>;

#[tonic::async_trait]
impl AtomicBroadcast for Replica {
    type BroadcastStream = Replies<BroadcastResponse>;
    type DeliverStream = Replies<DeliverResponse>;

    async fn broadcast(
        &self,
        _: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::BroadcastStream>> {
        Err(tonic::Status::unimplemented("a sidecar only reads"))
    }

    async fn deliver(
        &self,
        _: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::DeliverStream>> {
        let mut behaviour = self.0.lock();
        let reply = match *behaviour {
            HasBlock => Some(Type::Block(self.1.clone())),
            Lagging => {
                let header = Some(Default::default());
                Some(Type::Block(Block { header, ..Block::default() }))
            }
            NotFound => Some(Type::Status(Status::NotFound.into())),
            Silent | SilentOnce => None,
        };
        if *behaviour == SilentOnce {
            *behaviour = HasBlock;
        }
        let reply = reply.map(|it| Ok(DeliverResponse { r#type: Some(it), ..Default::default() }));
        Ok(Response::new(stream::iter(reply).chain(stream::pending()).boxed()))
    }
}

/// Starts the replicas of a SubChain with two blocks. Returns their settings and those blocks.
async fn sub_chain(replicas: [Behaviour; 3]) -> (Arc<Orderers>, Vec<Block>) {
    let mut channel = Channel::new("test", 1, &["127.0.0.1:1"]);
    channel.consensus_type = SUB_CHAIN.into();
    let mut builder = ChainBuilder::on(channel);
    builder.add(vec![good("a")]);

    let mut settings = selvage_config::Orderer::default();
    for behaviour in replicas {
        let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
        settings.endpoints.push(listener.address().into());
        let replica = Replica(behaviour.into(), builder.blocks[1].clone());
        let routes = Routes::new(AtomicBroadcastServer::new(replica));
        tokio::spawn(listener.serve_grpc(routes, CancellationToken::new()));
    }
    let empty = LedgerReader::inherited(tempfile::tempdir().unwrap().path()).unwrap();
    (Orderers::load(settings, &empty).unwrap().into(), builder.blocks)
}

async fn confirm_block_1(replicas: [Behaviour; 3]) -> Result<(), Error> {
    let (orderers, blocks) = sub_chain(replicas).await;
    let probe = Probe::new(&orderers, blocks.first());
    within("a verdict", probe.confirm(BlockNumber(1), None)).await
}

async fn fetch_block_1(replicas: [Behaviour; 3]) -> Result<Option<Verified>, Error> {
    let (orderers, blocks) = sub_chain(replicas).await;
    let mut chain = ChainVerifier::default();
    chain.extend(blocks[0].clone()).unwrap();
    within("a verdict", pin!(follow(&orderers, chain, None, 0)).try_next()).await
}

#[tokio::test]
async fn repair_waits_for_slow_replicas_when_only_one_lacks_the_block() {
    confirm_block_1([NotFound, SilentOnce, SilentOnce]).await.unwrap();
}

#[tokio::test]
async fn repair_stops_when_most_replicas_lack_the_block() {
    let verdict = confirm_block_1([NotFound, Silent, NotFound]).await;
    assert!(matches!(verdict, Err(Error::Ahead(2))), "{verdict:?}");
}

#[tokio::test]
async fn fetching_tries_every_replica_before_it_stops_as_ahead() {
    let block = fetch_block_1([NotFound, NotFound, HasBlock]).await.unwrap().unwrap();
    assert_eq!(block.number, BlockNumber(1));
    assert!(matches!(fetch_block_1([NotFound; 3]).await, Err(Error::Ahead(1))));
}

#[tokio::test]
async fn the_height_to_catch_up_to_never_comes_from_a_lagging_replica() {
    for replicas in [[Lagging, Lagging, HasBlock], [Lagging, HasBlock, Silent]] {
        let (orderers, blocks) = sub_chain(replicas).await;
        assert_eq!(Probe::new(&orderers, blocks.first()).height().await, Some(2));
    }
}

fn empty_store(path: &Path) -> Arc<Store> {
    let settings = Ledger { path: path.into(), ..Ledger::default() };
    let notifications = Arc::new(Notifications::new(Notification::default()));
    Arc::new(Store::open(&settings, notifications, Roots::default()).unwrap())
}

fn append_genesis(store: &Store, blocks: &[Block]) {
    let verified = ChainVerifier::default().extend(blocks[0].clone()).unwrap();
    let statuses = vec![selvage_ledger::Status::COMMITTED.0 as u8];
    store.append(&Finished::new(verified, statuses)).unwrap();
}

#[tokio::test]
async fn a_lost_ledger_waits_for_the_height_to_catch_up_to_even_in_a_later_session() {
    let (orderers, blocks) = sub_chain([NotFound, NotFound, SilentOnce]).await;
    let directory = tempfile::tempdir().unwrap();
    let store = empty_store(directory.path());
    let reported = Reported::new(&store, &orderers);
    // The first session stores one block, and ends without an answer.
    drop(reported.height(0, 0));
    append_genesis(&store, &blocks);
    assert_eq!(within("the height", reported.height(1, 0)).await, 2);
}

#[tokio::test]
async fn a_ledger_behind_the_database_waits_for_the_height_to_catch_up_to() {
    let (orderers, blocks) = sub_chain([NotFound, NotFound, SilentOnce]).await;
    let directory = tempfile::tempdir().unwrap();
    let store = empty_store(directory.path());
    append_genesis(&store, &blocks);
    assert_eq!(within("the height", Reported::new(&store, &orderers).height(0, 2)).await, 2);
}

#[tokio::test]
async fn a_whole_ledger_gives_the_height_to_catch_up_to_when_no_replica_does() {
    let (orderers, blocks) = sub_chain([NotFound; 3]).await;
    let directory = tempfile::tempdir().unwrap();
    let store = empty_store(directory.path());
    append_genesis(&store, &blocks);
    for committed in [0, 1] {
        let height = Reported::new(&store, &orderers).height(0, committed);
        assert_eq!(within("the height", height).await, 1);
    }
}

#[tokio::test]
async fn an_empty_ledger_does_not_wait_for_the_height_of_another_kind_of_orderer() {
    let (orderers, _) = sub_chain([Silent; 3]).await;
    let directory = tempfile::tempdir().unwrap();
    let store = empty_store(directory.path());
    let height = Reported::new(&store, &orderers).height(0, 0);
    append_genesis(&store, &ChainBuilder::new().blocks);
    assert_eq!(within("the height", height).await, 1);
}
