//! Tests the sidecar with the coordinator of Fabric-X 1.0.0, which has a different call for
//! reporting that it is idle.

use std::sync::{
    Arc,
    atomic::{AtomicI32, Ordering},
};

use futures_util::stream::Empty;
use selvage_proto::{
    committerpb::{TxIDsBatch, TxStatusBatch},
    servicepb::{
        BlockRef, CoordinatorBatch, WaitingTransactions,
        coordinator_server::{Coordinator, CoordinatorServer},
    },
};
use selvage_serve::{Listener, Readiness};
use selvage_sidecar::Session;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use super::*;

type Reply<T> = tonic::Result<Response<T>>;

/// A mock coordinator whose count of waiting transactions is negative, as in Fabric-X 1.0.0 after a
/// malformed entry. The count rises by one with each call.
struct Miscounting(Arc<AtomicI32>);

#[tonic::async_trait]
impl Coordinator for Miscounting {
    type BlockProcessingStream = Empty<tonic::Result<TxStatusBatch>>;

    async fn no_pending_transaction_processing(&self, _: Request<()>) -> Reply<bool> {
        Err(Status::unimplemented("unknown method"))
    }

    async fn number_of_waiting_transactions_for_status(
        &self,
        _: Request<()>,
    ) -> Reply<WaitingTransactions> {
        Ok(Response::new(WaitingTransactions { count: self.0.fetch_add(1, Ordering::SeqCst) }))
    }

    async fn get_next_block_number_to_commit(&self, _: Request<()>) -> Reply<BlockRef> {
        Ok(Response::new(BlockRef { number: 7, ..BlockRef::default() }))
    }

    async fn block_processing(
        &self,
        _: Request<Streaming<CoordinatorBatch>>,
    ) -> Reply<Self::BlockProcessingStream> {
        Err(Status::internal("a session does not begin with this call"))
    }

    async fn set_last_committed_block_number(&self, _: Request<BlockRef>) -> Reply<()> {
        Err(Status::internal("a session does not begin with this call"))
    }

    async fn get_transactions_status(&self, _: Request<TxIDsBatch>) -> Reply<TxStatusBatch> {
        Err(Status::internal("a session does not begin with this call"))
    }
}

#[tokio::test]
async fn old_coordinator_is_idle_at_exactly_0() {
    let count = Arc::new(AtomicI32::new(-2));
    let routes = Routes::new(CoordinatorServer::new(Miscounting(Arc::clone(&count))));
    let serve = async |listener: Listener, stop| {
        listener.serve_grpc(routes, stop).await;
        anyhow::Ok(())
    };
    let coordinator = Running::start("coordinator", &Default::default(), serve).await.unwrap();
    let config = Sidecar { committer: Client::to([coordinator.endpoint()]), ..Sidecar::default() };

    let session = within("a session", Session::begin(&config, Readiness::default())).await.unwrap();
    assert_eq!((session.committed_blocks(), count.load(Ordering::SeqCst)), (7, 1));
}
