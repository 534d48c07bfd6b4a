//! A mock orderer that delivers the blocks that a test gives it.

use std::{net::SocketAddr, sync::Arc};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use selvage_config::Server;
use selvage_ledger::seek::{self, Seek};
use selvage_proto::{
    common::{self, Block, Envelope},
    orderer::{
        BroadcastResponse, DeliverResponse,
        atomic_broadcast_server::{AtomicBroadcast, AtomicBroadcastServer},
        deliver_response::Type,
    },
};
use selvage_serve::Listener;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status, Streaming, service::Routes};

type Replies<T> = BoxStream<'static, tonic::Result<T>>;

pub(crate) struct Orderer {
    pub(crate) address: SocketAddr,
    blocks: watch::Sender<Vec<Block>>,
    requests: Arc<Mutex<Vec<Envelope>>>,
    _serving: DropGuard,
}

impl Orderer {
    pub(crate) async fn start() -> Self {
        Self::start_on(&Server::default()).await
    }

    pub(crate) async fn start_on(server: &Server) -> Self {
        let listener = Listener::bind(server).await.unwrap();
        let (address, stop) = (listener.address(), CancellationToken::new());
        let (blocks, published) = watch::channel(Vec::new());
        let requests = Arc::default();
        let deliverer = Deliverer(published, Arc::clone(&requests));
        let routes = Routes::new(AtomicBroadcastServer::new(deliverer));
        listener.readiness().set(true);
        tokio::spawn(listener.serve_grpc(routes, stop.clone()));
        Self { address, blocks, requests, _serving: stop.drop_guard() }
    }

    /// Returns every Deliver request received so far.
    pub(crate) fn requests(&self) -> Vec<Envelope> {
        self.requests.lock().clone()
    }

    /// Makes the orderer serve `chain`, which must extend the blocks that were published before.
    pub(crate) fn publish(&self, chain: &[Block]) {
        self.blocks.send_modify(|blocks| blocks.extend_from_slice(&chain[blocks.len()..]));
    }
}

struct Deliverer(watch::Receiver<Vec<Block>>, Arc<Mutex<Vec<Envelope>>>);

#[tonic::async_trait]
impl AtomicBroadcast for Deliverer {
    type BroadcastStream = Replies<BroadcastResponse>;
    type DeliverStream = Replies<DeliverResponse>;

    async fn broadcast(
        &self,
        _: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::BroadcastStream>> {
        Err(Status::unimplemented("the test decides the blocks"))
    }

    async fn deliver(
        &self,
        requests: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::DeliverStream>> {
        let (published, seen) = (self.0.clone(), Arc::clone(&self.1));
        let answer = move |request: Envelope| {
            seen.lock().push(request.clone());
            answer(&request, published.clone())
        };
        Ok(Response::new(requests.into_inner().map_ok(answer).try_flatten().boxed()))
    }
}

/// Answers a Deliver request. Unlike a real orderer, it waits for any block, even one far beyond
/// its height.
fn answer(request: &Envelope, published: watch::Receiver<Vec<Block>>) -> Replies<DeliverResponse> {
    let seek = Seek::parse(request).unwrap();
    let height = published.borrow().len() as u64;
    let numbers = seek.blocks(height).or_else(|_| seek.blocks(u64::MAX)).unwrap();
    let headers_only = seek.headers_only;
    let blocks = stream::iter(numbers).then(move |number| {
        let (mut published, number) = (published.clone(), number as usize);
        async move {
            let blocks = published.wait_for(|blocks| number < blocks.len()).await;
            let block = blocks.map_err(|_| Status::unavailable("stopped"))?[number].clone();
            Ok(Type::Block(if headers_only { seek::without_entries(block) } else { block }))
        }
    });
    let success = stream::iter([Ok(Type::Status(common::Status::Success.into()))]);
    let reply = |content| DeliverResponse { r#type: Some(content), ..DeliverResponse::default() };
    blocks.chain(success).map_ok(reply).boxed()
}
