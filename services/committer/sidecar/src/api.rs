//! The sidecar's gRPC services for clients. Each method is served under every service name that a
//! Fabric-X release uses for it.

mod blocks;
mod events;
mod outcomes;

use std::{future::ready, path::PathBuf, sync::Arc, time::Duration};

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use selvage_config::Sidecar;
use selvage_ledger::{BlockNumber, Hash, TX_ID_BYTES_MAX};
use selvage_proto::{
    MESSAGE_BYTES_MAX,
    committerpb::{
        self, BlockEvent, NotificationRequest, NotificationResponse, StreamAllRequest,
        TxEventBatch,
        block_query_service_server::{BlockQueryService, BlockQueryServiceServer},
        notifier_server::{Notifier, NotifierServer},
        sidecar_service_server::{SidecarService, SidecarServiceServer},
    },
    common::{Block, BlockchainInfo, Envelope},
    protos::{
        DeliverResponse,
        deliver_server::{Deliver, DeliverServer},
    },
    selvage::v1::outcomes_server::OutcomesServer,
};
use selvage_telemetry::Causes;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, service::Routes};

use crate::{
    Error, coordinator::Coordinator, notifications::Notifications, orderer::fetcher::Fetcher,
    store::Store,
};

type Reply<T> = tonic::Result<Response<T>>;
type Replies<T> = BoxStream<'static, tonic::Result<T>>;

/// The size limit of a request. It is raised if the settings allow subscriptions that need more.
const REQUEST_BYTES: usize = 4 << 20;
/// How many unary calls may read a block at the same time. Nothing else limits the number of such
/// calls.
const CONCURRENT_READS: usize = 4;

/// Implements the client services. Each reply is built only when its client is ready for it, so a
/// slow client delays nobody else.
#[derive(Clone)]
pub(crate) struct Api {
    store: Arc<Store>,
    fetcher: Arc<Fetcher>,
    coordinator: Coordinator,
    notifications: Arc<Notifications>,
    /// How long a client may stop reading its event stream before it is disconnected. Zero means no
    /// limit.
    stall_max: Duration,
    read_permits: Arc<Semaphore>,
    outcome_key_path: Option<PathBuf>,
    /// The hash of block 0, once a signature has needed it.
    genesis_hash: Arc<OnceCell<Hash>>,
    stop: CancellationToken,
}

pub(crate) fn routes(
    settings: &Sidecar,
    fetcher: Arc<Fetcher>,
    coordinator: Coordinator,
    notifications: Arc<Notifications>,
    stop: CancellationToken,
) -> Routes {
    let limits = &settings.notification;
    let api = Api {
        store: Arc::clone(fetcher.store()),
        fetcher,
        coordinator,
        notifications,
        stall_max: limits.stream_write_timeout.0,
        read_permits: Semaphore::new(CONCURRENT_READS).into(),
        outcome_key_path: settings.outcome_key_path.clone(),
        genesis_hash: Arc::default(),
        stop,
    };
    // The 4 extra bytes are for each id's protobuf tag and length.
    let subscription = limits.max_tx_ids_per_request.saturating_mul(TX_ID_BYTES_MAX + 4);
    let bytes = subscription.clamp(REQUEST_BYTES, MESSAGE_BYTES_MAX);
    Routes::new(DeliverServer::new(api.clone()).max_decoding_message_size(bytes))
        .add_service(BlockQueryServiceServer::new(api.clone()).max_decoding_message_size(bytes))
        .add_service(NotifierServer::new(api.clone()).max_decoding_message_size(bytes))
        .add_service(OutcomesServer::new(api.clone()))
        .add_service(SidecarServiceServer::new(api).max_decoding_message_size(bytes))
}

impl Api {
    /// Returns the answer to a client for whom block `number` could not be read.
    fn unread(number: BlockNumber, error: &Error) -> Status {
        match error {
            Error::Damaged(_) => Self::repairing(number),
            Error::Unfetched(..) => Status::unavailable(error.to_string()),
            _ => {
                tracing::error!("{}", Causes(error));
                Status::internal(format!("the sidecar cannot read block {number}"))
            }
        }
    }

    /// Returns the error for a block that is missing until the ledger has been repaired.
    fn repairing(number: BlockNumber) -> Status {
        Status::unavailable(format!(
            "the ledger is damaged, and block {number} is being fetched again"
        ))
    }

    /// Ends `replies` with an error when the sidecar stops, so that the client does not take the
    /// stream for complete.
    fn until_stop<T: Send + 'static>(
        &self,
        replies: impl Stream<Item = tonic::Result<T>> + Send + 'static,
    ) -> Response<Replies<T>> {
        let stop = self.stop.clone();
        let replies = replies.take_until(stop.clone().cancelled_owned());
        let stopped = stream::once(ready(Status::unavailable("the sidecar is stopping")))
            .filter_map(move |status| ready(stop.is_cancelled().then_some(Err(status))));
        Response::new(replies.chain(stopped).boxed())
    }
}

#[tonic::async_trait]
impl Deliver for Api {
    type DeliverStream = Replies<DeliverResponse>;
    type DeliverFilteredStream = Replies<DeliverResponse>;
    type DeliverWithPrivateDataStream = Replies<DeliverResponse>;

    async fn deliver(&self, call: Request<Streaming<Envelope>>) -> Reply<Self::DeliverStream> {
        Ok(self.until_stop(self.clone().deliveries(call.into_inner())))
    }

    async fn deliver_filtered(
        &self,
        _: Request<Streaming<Envelope>>,
    ) -> Reply<Self::DeliverStream> {
        Err(Status::unimplemented("use Deliver"))
    }

    async fn deliver_with_private_data(
        &self,
        _: Request<Streaming<Envelope>>,
    ) -> Reply<Self::DeliverStream> {
        Err(Status::unimplemented("use Deliver"))
    }
}

#[tonic::async_trait]
impl BlockQueryService for Api {
    async fn get_blockchain_info(&self, _: Request<()>) -> Reply<BlockchainInfo> {
        self.info().await.map(Response::new)
    }

    async fn get_block_by_number(&self, call: Request<committerpb::BlockNumber>) -> Reply<Block> {
        self.existing_block(BlockNumber(call.into_inner().number)).await.map(Response::new)
    }

    async fn get_block_by_tx_id(&self, call: Request<committerpb::TxId>) -> Reply<Block> {
        self.find(call.into_inner().tx_id).await.map(|(block, _)| Response::new(block))
    }

    async fn get_tx_by_id(&self, call: Request<committerpb::TxId>) -> Reply<Envelope> {
        self.envelope(call.into_inner().tx_id).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl Notifier for Api {
    type OpenNotificationStreamStream = Replies<NotificationResponse>;
    type StreamAllTransactionsStream = Replies<TxEventBatch>;

    async fn open_notification_stream(
        &self,
        call: Request<Streaming<NotificationRequest>>,
    ) -> Reply<Replies<NotificationResponse>> {
        Ok(self.until_stop(Arc::clone(&self.notifications).open(call.into_inner())))
    }

    async fn stream_all_transactions(
        &self,
        call: Request<StreamAllRequest>,
    ) -> Reply<Replies<TxEventBatch>> {
        Ok(self.until_stop(self.clone().events(call.into_inner()).map_ok(|block| TxEventBatch {
            block_number: block.header.map_or(0, |header| header.number),
            events: block.events,
        })))
    }
}

#[tonic::async_trait]
impl SidecarService for Api {
    type OpenNotificationStreamStream = Replies<NotificationResponse>;
    type StreamBlocksStream = Replies<BlockEvent>;

    async fn open_notification_stream(
        &self,
        call: Request<Streaming<NotificationRequest>>,
    ) -> Reply<Replies<NotificationResponse>> {
        Notifier::open_notification_stream(self, call).await
    }

    async fn stream_blocks(&self, call: Request<StreamAllRequest>) -> Reply<Replies<BlockEvent>> {
        Ok(self.until_stop(self.clone().events(call.into_inner())))
    }

    async fn get_blockchain_info(&self, call: Request<()>) -> Reply<BlockchainInfo> {
        BlockQueryService::get_blockchain_info(self, call).await
    }

    async fn get_block_by_number(&self, call: Request<committerpb::BlockNumber>) -> Reply<Block> {
        BlockQueryService::get_block_by_number(self, call).await
    }

    async fn get_block_by_tx_id(&self, call: Request<committerpb::TxId>) -> Reply<Block> {
        BlockQueryService::get_block_by_tx_id(self, call).await
    }

    async fn get_tx_by_id(&self, call: Request<committerpb::TxId>) -> Reply<Envelope> {
        BlockQueryService::get_tx_by_id(self, call).await
    }

    async fn delete_db_clone_for_snapshot(&self, _: Request<committerpb::TxId>) -> Reply<()> {
        Err(Status::unimplemented("this committer makes no database clones"))
    }
}
