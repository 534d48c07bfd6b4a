//! Calls to the coordinator, ours or any release of Fabric-X's.

use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use selvage_client::grpc::{self, Channel};
use selvage_config::{Client, Endpoint};
use selvage_proto::{
    INCARNATION_HEADER,
    committerpb::{TxIDsBatch, TxStatus, TxStatusBatch},
    selvage::v1::{Chain, history_client::HistoryClient},
    servicepb::{BlockRef, CoordinatorBatch, coordinator_client::CoordinatorClient},
    sized,
};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Response};

use crate::Error;

const IDLE_POLL: Duration = Duration::from_millis(100);
/// How long the coordinator may stay busy before that is worth a line in the log.
const IDLE_PATIENCE: Duration = Duration::from_secs(30);
/// So many of the longest ids still fit a message.
pub(crate) const LOOKUP_IDS_MAX: usize = 5000;

/// Cheap to clone. It connects at the first call, and again after a break.
#[derive(Clone)]
pub(crate) struct Coordinator(Channel);

impl Coordinator {
    /// Fabric-X's files may leave its address out.
    pub(crate) fn dial(settings: &Client) -> Self {
        let endpoint = settings.listed().next().or(settings.discovery.as_ref()).cloned();
        let endpoint = endpoint.unwrap_or_else(|| Endpoint::new("localhost", 9001));
        Self(grpc::dial(endpoint, &settings.tls))
    }

    /// Waits until all that earlier streams sent is durable.
    pub(crate) async fn idle(&self) -> tonic::Result<()> {
        let mut since = Instant::now();
        while !self.is_idle().await? {
            if since.elapsed() > IDLE_PATIENCE {
                since = Instant::now();
                tracing::warn!(
                    "the coordinator is still busy with an earlier stream; if it is Fabric-X's \
                     own and its database is well, it has lost count and needs a restart"
                );
            }
            sleep(IDLE_POLL).await;
        }
        Ok(())
    }

    async fn is_idle(&self) -> tonic::Result<bool> {
        match self.client().no_pending_transaction_processing(()).await {
            Err(status) if status.code() == Code::Unimplemented => {
                let waiting = self.client().number_of_waiting_transactions_for_status(()).await?;
                Ok(waiting.into_inner().count == 0)
            }
            answer => Ok(answer?.into_inner()),
        }
    }

    /// The first block that the database does not know to be committed.
    pub(crate) async fn next_block(&self) -> tonic::Result<BlockRef> {
        self.client().get_next_block_number_to_commit(()).await.map(Response::into_inner)
    }

    pub(crate) async fn set_last_block(&self, block: BlockRef) -> tonic::Result<()> {
        self.client().set_last_committed_block_number(block).await.map(drop)
    }

    /// Ties the database to `chain`, where the services behind the coordinator can.
    pub(crate) async fn claim(&self, chain: Chain) -> Result<(), Error> {
        match HistoryClient::new(self.0.clone()).claim_chain(chain).await {
            Err(status) if status.code() == Code::FailedPrecondition => {
                Err(Error::OtherHistory(status.message().into()))
            }
            Err(status) if status.code() != Code::Unimplemented => Err(status.into()),
            _ => Ok(()),
        }
    }

    /// The stored statuses of those of `ids` that have one. No ids make no call, which would be
    /// refused.
    pub(crate) async fn statuses(&self, ids: &[String]) -> tonic::Result<Vec<TxStatus>> {
        let mut found = Vec::new();
        for chunk in ids.chunks(LOOKUP_IDS_MAX) {
            let request = TxIDsBatch { tx_ids: chunk.to_vec() };
            found.extend(self.client().get_transactions_status(request).await?.into_inner().status);
        }
        Ok(found)
    }

    /// The block stream. Polling its answers opens it: Fabric-X's coordinator accepts the call only
    /// with its first answer, so batches must flow before then.
    pub(crate) fn process(
        &self,
        incarnation: &str,
        batches: impl Stream<Item = CoordinatorBatch> + Send + 'static,
    ) -> BoxStream<'static, tonic::Result<TxStatusBatch>> {
        let (mut client, incarnation) = (self.client(), incarnation.to_owned());
        let mut request = Request::new(batches);
        let call = async move {
            if !incarnation.is_empty() {
                let unfit = |_| tonic::Status::internal("its incarnation cannot go in a header");
                request
                    .metadata_mut()
                    .insert(INCARNATION_HEADER, incarnation.parse().map_err(unfit)?);
            }
            client.block_processing(request).await.map(Response::into_inner)
        };
        stream::once(call).try_flatten().boxed()
    }

    fn client(&self) -> CoordinatorClient<Channel> {
        sized!(CoordinatorClient::new(self.0.clone()))
    }
}
