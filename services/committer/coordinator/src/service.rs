//! The coordinator's gRPC services, which start a pipeline for each block stream and pass unary
//! calls to a VC.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use selvage_proto::{
    INCARNATION_HEADER,
    committerpb::{TxIDsBatch, TxStatusBatch},
    packed::servicepb::{
        CoordinatorBatch,
        coordinator_server::{self, CoordinatorServer},
    },
    selvage::v1::{
        Chain,
        history_client::HistoryClient,
        history_server::{History, HistoryServer},
    },
    servicepb::{BlockRef, WaitingTransactions},
    sized,
};
use selvage_serve::Readiness;
use selvage_task::queue::{self, Limits};
use selvage_telemetry::Causes;
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::{
    database::vc,
    metrics::METRICS,
    pipeline::{self, BlockStream, CHANNEL_BYTES_MAX},
    shared::Coordinator,
};

#[derive(Clone)]
pub(crate) struct Service {
    coordinator: Arc<Coordinator>,
    readiness: Readiness,
    stop: CancellationToken,
    /// A single permit, which is held while a block stream is open.
    stream_slot: Arc<Semaphore>,
    /// A single permit, which is held while a pipeline runs.
    pipeline_slot: Arc<Semaphore>,
    pipelines: TaskTracker,
    /// The incarnation that was last reported to the sidecar. It is used when the sidecar names
    /// none in its requests, as Fabric-X's does not.
    incarnation: Arc<Mutex<String>>,
}

impl Service {
    pub(crate) fn new(
        coordinator: Arc<Coordinator>,
        readiness: Readiness,
        stop: CancellationToken,
    ) -> Self {
        Self {
            coordinator,
            readiness,
            stop,
            stream_slot: Arc::new(Semaphore::new(1)),
            pipeline_slot: Arc::new(Semaphore::new(1)),
            pipelines: TaskTracker::new(),
            incarnation: Arc::default(),
        }
    }

    pub(crate) fn routes(self) -> Routes {
        Routes::new(sized!(CoordinatorServer::new(self.clone())))
            .add_service(HistoryServer::new(self))
    }

    /// Waits until the coordinator has loaded its policies. Calls wait here instead of failing,
    /// just as a client would keep retrying a port that is not open yet.
    async fn started(&self) -> tonic::Result<()> {
        let ready = self.stop.run_until_cancelled(self.readiness.wait()).await;
        ready.ok_or_else(stopping)
    }

    fn has_stream(&self) -> bool {
        self.stream_slot.available_permits() == 0
    }

    fn is_idle(&self) -> tonic::Result<bool> {
        if self.has_stream() {
            return Err(Status::failed_precondition("a block stream is open"));
        }
        Ok(self.pipelines.is_empty())
    }

    /// Waits for the previous pipeline to finish, and then runs a new one for `stream`. Fails if
    /// the database's incarnation is not `expected`.
    async fn process(&self, expected: String, stream: BlockStream) -> tonic::Result<()> {
        let _turn = tokio::select! {
            turn = self.pipeline_slot.acquire() => turn,
            () = stream.replies.closed() => return Ok(()),
        };
        // Read the incarnation before the policies. If it changes after this read, no commit of
        // this pipeline can succeed.
        let incarnation = self.coordinator.database.next_block().await?.incarnation;
        self.incarnation.lock().clone_from(&incarnation);
        pipeline::check_incarnation(&expected, &incarnation)?;
        // Reload the policies. Another coordinator, or a paused VC that resumed late, may have
        // changed them since the last stream.
        self.coordinator.recover_policies().await?;
        pipeline::run(Arc::clone(&self.coordinator), incarnation, stream).await
    }
}

fn stopping() -> Status {
    Status::unavailable("the coordinator is stopping")
}

#[tonic::async_trait]
impl coordinator_server::Coordinator for Service {
    type BlockProcessingStream = BoxStream<'static, tonic::Result<TxStatusBatch>>;

    async fn block_processing(
        &self,
        request: Request<Streaming<CoordinatorBatch>>,
    ) -> tonic::Result<Response<Self::BlockProcessingStream>> {
        self.started().await?;
        let slot = Arc::clone(&self.stream_slot)
            .try_acquire_owned()
            .map_err(|_| Status::failed_precondition("another block stream is open"))?;
        let expected = match request.metadata().get(INCARNATION_HEADER) {
            Some(header) => String::from_utf8_lossy(header.as_bytes()).into_owned(),
            None => self.incarnation.lock().clone(),
        };
        let (replies, unsent) = queue::bounded(
            "coordinator.to_sidecar",
            Limits { items: 64, bytes: CHANNEL_BYTES_MAX },
        );
        let disconnect = CancellationToken::new();
        let stream = BlockStream {
            blocks: request.into_inner(),
            replies: replies.clone(),
            disconnect: disconnect.clone(),
        };

        let service = self.clone();
        self.pipelines.spawn(async move {
            match service.stop.run_until_cancelled(service.process(expected, stream)).await {
                Some(Ok(())) => {}
                Some(Err(error)) => {
                    tracing::warn!("ending the block stream: {}", Causes(&error));
                    replies.push(Err(error), 0);
                }
                None => replies.push(Err(stopping()), 0),
            }
        });
        let replies =
            stream::unfold((unsent, disconnect, slot), |(unsent, disconnect, slot)| async {
                let reply = tokio::select! {
                    biased;
                    reply = unsent.recv() => reply?,
                    () = disconnect.cancelled() => return None,
                };
                Some((reply, (unsent, disconnect, slot)))
            });
        Ok(Response::new(replies.boxed()))
    }

    async fn no_pending_transaction_processing(
        &self,
        _: Request<()>,
    ) -> tonic::Result<Response<bool>> {
        self.is_idle().map(Response::new)
    }

    async fn number_of_waiting_transactions_for_status(
        &self,
        _: Request<()>,
    ) -> tonic::Result<Response<WaitingTransactions>> {
        let count = if self.is_idle()? {
            0
        } else {
            METRICS.graph_size.get().clamp(1, i32::MAX.into()) as i32
        };
        Ok(Response::new(WaitingTransactions { count }))
    }

    async fn set_last_committed_block_number(
        &self,
        request: Request<BlockRef>,
    ) -> tonic::Result<Response<()>> {
        self.started().await?;
        let mut block = request.into_inner();
        if block.incarnation.is_empty() {
            block.incarnation.clone_from(&self.incarnation.lock());
        }
        let call = |via| async { vc(via).set_last_committed_block_number(block.clone()).await };
        self.coordinator.database.call(call).await
    }

    async fn get_next_block_number_to_commit(
        &self,
        _: Request<()>,
    ) -> tonic::Result<Response<BlockRef>> {
        self.started().await?;
        let next = self.coordinator.database.next_block().await?;
        if !self.has_stream() {
            self.incarnation.lock().clone_from(&next.incarnation);
        }
        Ok(Response::new(next))
    }

    async fn get_transactions_status(
        &self,
        ids: Request<TxIDsBatch>,
    ) -> tonic::Result<Response<TxStatusBatch>> {
        self.started().await?;
        let call = |via| async { vc(via).get_transactions_status(ids.get_ref().clone()).await };
        self.coordinator.database.call(call).await
    }
}

#[tonic::async_trait]
impl History for Service {
    async fn claim_chain(&self, chain: Request<Chain>) -> tonic::Result<Response<()>> {
        self.started().await?;
        let call =
            |via| async { HistoryClient::new(via).claim_chain(chain.get_ref().clone()).await };
        self.coordinator.database.call(call).await
    }
}
