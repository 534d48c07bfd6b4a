//! Tests that no status goes back, and that the fault is reported, while a Committer recovers.

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use selvage_ledger::{BlockNumber, Status, block};
use selvage_ordering::Chain;
use selvage_proto::{
    committerpb::{
        self, NotificationRequest, NotificationResponse, StreamAllRequest, TxEventBatch, TxRef,
        block_query_service_server::{BlockQueryService, BlockQueryServiceServer},
        notifier_server::{Notifier, NotifierServer},
    },
    common::{Block, BlockchainInfo, Envelope},
};
use tonic::{Request, Response, Streaming, service::Routes};

use super::*;

type Reply<T> = tonic::Result<Response<T>>;

/// The faults that a test can give the [`Sidecar`].
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// The database is being restored, and the ledger is whole.
    Database,
    /// The sidecar has restarted with an empty ledger and an empty database.
    EverythingLost,
    /// Every call fails.
    Down,
}

/// A sidecar that has committed blocks 0 to 2, and commits no more.
#[derive(Clone)]
struct Sidecar {
    chain: Chain,
    fault: tokio::sync::watch::Sender<Fault>,
}

impl Sidecar {
    /// Orders the event `e` in block 2, and gives the server a Committer that has committed it.
    async fn start(server: &Server) -> Self {
        server.order(event_with(json!({"event_id": "e"}))).await;
        let chain = server.api.chain("default").unwrap();
        let sidecar = Self { chain, fault: tokio::sync::watch::Sender::new(Fault::None) };
        let listener = Listener::bind(&selvage_config::Server::loopback(0)).await.unwrap();
        listener.readiness().set(true);
        let settings = selvage_config::Client::to([listener.address().into()]);
        server.api.set_committer("default", &settings);
        let routes = Routes::new(NotifierServer::new(sidecar.clone()))
            .add_service(BlockQueryServiceServer::new(sidecar.clone()));
        tokio::spawn(listener.serve_grpc(routes, server.stop.clone()));
        sidecar
    }

    fn fault(&self) -> Fault {
        *self.fault.borrow()
    }
}

#[tonic::async_trait]
impl Notifier for Sidecar {
    type OpenNotificationStreamStream = BoxStream<'static, tonic::Result<NotificationResponse>>;
    type StreamAllTransactionsStream = BoxStream<'static, tonic::Result<TxEventBatch>>;

    async fn open_notification_stream(
        &self,
        call: Request<Streaming<NotificationRequest>>,
    ) -> Reply<Self::OpenNotificationStreamStream> {
        let (this, mut fault) = (self.clone(), self.fault.subscribe());
        let answers = call.into_inner().map_ok(move |request| {
            let ids = request.tx_status_request.unwrap().tx_ids.into_iter();
            let (known, timeout_tx_ids): (Vec<_>, _) =
                ids.partition(|id| id == "e" && this.fault() == Fault::None);
            let committed = |tx_id| Status::COMMITTED.of(TxRef { tx_id, block_num: 2, tx_num: 0 });
            let tx_status_events = known.into_iter().map(committed).collect();
            NotificationResponse { tx_status_events, timeout_tx_ids, ..Default::default() }
        });
        let exits = async move {
            let _ = fault.wait_for(|it| matches!(it, Fault::EverythingLost | Fault::Down)).await;
        };
        Ok(Response::new(answers.take_until(exits).boxed()))
    }

    async fn stream_all_transactions(
        &self,
        _: Request<StreamAllRequest>,
    ) -> Reply<Self::StreamAllTransactionsStream> {
        Err(tonic::Status::unimplemented("no test calls this"))
    }
}

#[tonic::async_trait]
impl BlockQueryService for Sidecar {
    async fn get_blockchain_info(&self, _: Request<()>) -> Reply<BlockchainInfo> {
        Ok(Response::new(BlockchainInfo { height: 3, ..Default::default() }))
    }

    async fn get_block_by_number(&self, call: Request<committerpb::BlockNumber>) -> Reply<Block> {
        match (self.fault(), call.into_inner().number) {
            (Fault::Down, _) => Err(tonic::Status::unavailable("down")),
            (Fault::EverythingLost, _) | (_, 3..) => Err(tonic::Status::not_found("no block")),
            (_, number) => {
                let mut block = self.chain.block(BlockNumber(number)).await.unwrap().unwrap();
                block::set_statuses(&mut block, vec![Status::COMMITTED.0 as u8].into());
                Ok(Response::new(block))
            }
        }
    }

    async fn get_block_by_tx_id(&self, _: Request<committerpb::TxId>) -> Reply<Block> {
        Err(tonic::Status::unimplemented("no test calls this"))
    }

    async fn get_tx_by_id(&self, _: Request<committerpb::TxId>) -> Reply<Envelope> {
        // Like the real sidecar, it waits for its database.
        let _ = self.fault.subscribe().wait_for(|fault| *fault == Fault::None).await;
        Err(tonic::Status::not_found("no transaction has this id"))
    }
}

/// Requests the status of the event `e` on every route that reports it.
async fn every_route(server: &Server) -> [Answer; 5] {
    let retry = event_with(json!({"event_id": "e"}));
    [
        server.get("events/e").await,
        server.post("outcomes", json!({"event_ids": ["e"]})).await,
        server.get("/api/ledger/entities/P-1/trace").await,
        server.post("events", &retry).await,
        server.post("events/bulk?wait=committed&timeout=0", json!([retry])).await,
    ]
}

#[tokio::test]
async fn a_committed_event_never_reads_ordered_again() {
    let server = Server::start().await;
    let sidecar = Sidecar::start(&server).await;
    // The database fails first, so this replica has no earlier answer to remember.
    for fault in [Fault::Database, Fault::None] {
        sidecar.fault.send_replace(fault);
        for answer in every_route(&server).await {
            assert!(answer.text.contains(r#""status":"committed""#), "{answer:?}");
        }
    }
    for (fault, cause) in [(Fault::Down, "does not answer"), (Fault::EverythingLost, "rebuilding")]
    {
        sidecar.fault.send_replace(fault);
        for answer in every_route(&server).await {
            answer.refuses(503, cause);
        }
        let retry = server.post("events", event_with(json!({"event_id": "e"}))).await;
        assert_eq!(retry.expect(503)["detail"]["journaled"], true);

        // An event that the Committer has never reached is still acknowledged. It is `ordered`
        // if the sidecar says that it does not have the block.
        let new = server.order(event("P-2")).await;
        let path = format!("events/{}", new["event_id"].as_str().unwrap());
        let polled = server.get(&path).await;
        match fault {
            Fault::Down => polled.refuses(503, cause),
            _ => assert_eq!(polled.expect(200)["status"], "ordered"),
        }
    }
}

#[tokio::test]
async fn a_replica_that_has_reported_nothing_does_not_say_ordered_while_the_sidecar_is_down() {
    let server = Server::start().await;
    Sidecar::start(&server).await.fault.send_replace(Fault::Down);
    for answer in every_route(&server).await {
        answer.refuses(503, "does not answer");
    }
    let trace = server.get("/api/ledger/entities/P-1/trace?wait=ordered").await.expect(200);
    assert_eq!(trace["events"][0]["status"], "ordered");
}

#[tokio::test]
async fn an_idle_committer_is_not_current_while_its_database_is_restored() {
    let server = Server::start().await;
    let sidecar = Sidecar::start(&server).await;
    for (fault, state) in
        [(Fault::None, "current"), (Fault::Database, "stalled"), (Fault::None, "current")]
    {
        sidecar.fault.send_replace(fault);
        let stats = server.get("stats").await.expect(200);
        let committer = &stats["committer"];
        assert_eq!((&committer["state"], &committer["lag_blocks"]), (&json!(state), &json!(0)));
        let is_restoring = fault == Fault::Database;
        assert_eq!(stats["reason"].to_string().contains("being restored"), is_restoring);
        let ready = server.get("/api/ledger/ready?committers=true").await;
        assert_eq!(ready.status == 503, is_restoring);
    }
}
