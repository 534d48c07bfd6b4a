//! A stand-in for the sidecar, which serves the blocks that a test gives it. The command line's
//! tests use the real one.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use selvage_config::{Endpoint, Server};
use selvage_ledger::seek::Seek;
use selvage_proto::{
    committerpb::{
        BlockNumber, TxId,
        block_query_service_server::{BlockQueryService, BlockQueryServiceServer},
    },
    common::{Block, BlockchainInfo, Envelope},
    protos::{
        DeliverResponse,
        deliver_response::Type,
        deliver_server::{Deliver, DeliverServer},
    },
};
use selvage_serve::Listener;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::chain::Chain;

type Reply<T> = tonic::Result<Response<T>>;
type Requests = Request<Streaming<Envelope>>;
type Blocks = BoxStream<'static, tonic::Result<DeliverResponse>>;

/// The blocks, and how often they have been replaced. A replacement ends every stream.
#[derive(Clone)]
struct Ledger(watch::Sender<(Vec<Block>, u32)>);

pub(crate) struct Sidecar {
    pub(crate) endpoint: Endpoint,
    ledger: Ledger,
    _serving: DropGuard,
}

impl Sidecar {
    pub(crate) async fn start() -> Self {
        let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
        let (ledger, stop) = (Ledger(watch::Sender::default()), CancellationToken::new());
        let routes = Routes::new(DeliverServer::new(ledger.clone()))
            .add_service(BlockQueryServiceServer::new(ledger.clone()));
        let endpoint = listener.address().into();
        tokio::spawn(listener.serve_grpc(routes, stop.clone()));
        Self { endpoint, ledger, _serving: stop.drop_guard() }
    }

    /// Makes `chain` the ledger. Unless it extends the old one, streams end as at a restart.
    pub(crate) fn publish(&self, chain: &Chain) {
        self.ledger.0.send_modify(|(blocks, restarts)| {
            let is_kept = |last: &Block| chain.0.get(blocks.len() - 1) == Some(last);
            if !blocks.last().is_none_or(is_kept) {
                blocks.clear();
                *restarts += 1;
            }
            blocks.extend_from_slice(&chain.0[blocks.len()..]);
        });
    }
}

#[tonic::async_trait]
impl Deliver for Ledger {
    type DeliverStream = Blocks;
    type DeliverFilteredStream = Blocks;
    type DeliverWithPrivateDataStream = Blocks;

    async fn deliver(&self, call: Requests) -> Reply<Blocks> {
        let seek = Seek::parse(&call.into_inner().message().await?.unwrap()).unwrap();
        let ledger = self.0.subscribe();
        let (height, restarts) = (ledger.borrow().0.len(), ledger.borrow().1);
        let numbers = seek.blocks(height as u64).map_err(|_| Status::not_found("too far"))?;
        let blocks = stream::iter(numbers).then(move |number| {
            let (mut ledger, number) = (ledger.clone(), number as usize);
            async move {
                let now = ledger.wait_for(|it| it.1 != restarts || number < it.0.len()).await;
                let now = now.ok().filter(|it| it.1 == restarts);
                let block = now.ok_or_else(|| Status::unavailable("restarted"))?.0[number].clone();
                Ok(DeliverResponse { r#type: Some(Type::Block(block)) })
            }
        });
        Ok(Response::new(blocks.boxed()))
    }

    async fn deliver_filtered(&self, _: Requests) -> Reply<Blocks> {
        Err(unused())
    }

    async fn deliver_with_private_data(&self, _: Requests) -> Reply<Blocks> {
        Err(unused())
    }
}

#[tonic::async_trait]
impl BlockQueryService for Ledger {
    async fn get_blockchain_info(&self, _: Request<()>) -> Reply<BlockchainInfo> {
        let height = self.0.borrow().0.len() as u64;
        Ok(Response::new(BlockchainInfo { height, ..BlockchainInfo::default() }))
    }

    async fn get_block_by_number(&self, _: Request<BlockNumber>) -> Reply<Block> {
        Err(unused())
    }

    async fn get_block_by_tx_id(&self, _: Request<TxId>) -> Reply<Block> {
        Err(unused())
    }

    async fn get_tx_by_id(&self, _: Request<TxId>) -> Reply<Envelope> {
        Err(unused())
    }
}

fn unused() -> Status {
    Status::unimplemented("the history service does not call this")
}
