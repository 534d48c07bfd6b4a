//! The sidecar's client for the coordinator, which may be Selvage's or that of any Fabric-X
//! release.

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
/// How long the coordinator may stay busy before the sidecar logs a warning.
const IDLE_WARNING_AFTER: Duration = Duration::from_secs(30);
/// The most ids in one status lookup. This many fit in a message even at the maximum length.
pub(crate) const LOOKUP_IDS_MAX: usize = 5000;

/// A connection to the coordinator, which is cheap to clone. It connects on the first call, and
/// reconnects after a failure.
#[derive(Clone)]
pub(crate) struct Coordinator(Channel);

impl Coordinator {
    /// Creates the client. Fabric-X's settings files may omit the address, so it defaults to
    /// `localhost:9001`.
    pub(crate) fn dial(settings: &Client) -> Self {
        let endpoint = settings.listed().next().or(settings.discovery.as_ref()).cloned();
        let endpoint = endpoint.unwrap_or_else(|| Endpoint::new("localhost", 9001));
        Self(grpc::dial(endpoint, &settings.tls))
    }

    /// Waits until the coordinator has committed everything that earlier streams sent.
    pub(crate) async fn idle(&self) -> tonic::Result<()> {
        let mut since = Instant::now();
        while !self.is_idle().await? {
            if since.elapsed() > IDLE_WARNING_AFTER {
                since = Instant::now();
                tracing::warn!(
                    "the coordinator is still busy with an earlier stream; if it is Fabric-X's \
                     and its database is healthy, it has miscounted its work and needs a restart"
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

    /// Returns the first block that the database has not recorded as committed.
    pub(crate) async fn next_block(&self) -> tonic::Result<BlockRef> {
        self.client().get_next_block_number_to_commit(()).await.map(Response::into_inner)
    }

    pub(crate) async fn set_last_block(&self, block: BlockRef) -> tonic::Result<()> {
        self.client().set_last_committed_block_number(block).await.map(drop)
    }

    /// Binds the database to `chain`, and fails if it belongs to another. This does nothing with
    /// Fabric-X's services, which lack the method.
    pub(crate) async fn claim(&self, chain: Chain) -> Result<(), Error> {
        match HistoryClient::new(self.0.clone()).claim_chain(chain).await {
            Err(status) if status.code() == Code::FailedPrecondition => {
                Err(Error::OtherHistory(status.message().into()))
            }
            Err(status) if status.code() != Code::Unimplemented => Err(status.into()),
            _ => Ok(()),
        }
    }

    /// Returns the stored statuses of `ids`, and omits unknown ids. If `ids` is empty, no call is
    /// made, because the coordinator would refuse it.
    pub(crate) async fn statuses(&self, ids: &[String]) -> tonic::Result<Vec<TxStatus>> {
        let mut found = Vec::new();
        for chunk in ids.chunks(LOOKUP_IDS_MAX) {
            let request = TxIDsBatch { tx_ids: chunk.to_vec() };
            found.extend(self.client().get_transactions_status(request).await?.into_inner().status);
        }
        Ok(found)
    }

    /// Returns the answers to `batches`. The stream opens when it is first polled, and the call is
    /// not awaited separately, because Fabric-X's coordinator sends its response headers only with
    /// its first answer.
    pub(crate) fn process(
        &self,
        incarnation: &str,
        batches: impl Stream<Item = CoordinatorBatch> + Send + 'static,
    ) -> BoxStream<'static, tonic::Result<TxStatusBatch>> {
        let (mut client, incarnation) = (self.client(), incarnation.to_owned());
        let mut request = Request::new(batches);
        let call = async move {
            if !incarnation.is_empty() {
                let invalid = "the database's incarnation is not a valid header value";
                let value = incarnation.parse().map_err(|_| tonic::Status::internal(invalid))?;
                request.metadata_mut().insert(INCARNATION_HEADER, value);
            }
            client.block_processing(request).await.map(Response::into_inner)
        };
        stream::once(call).try_flatten().boxed()
    }

    fn client(&self) -> CoordinatorClient<Channel> {
        sized!(CoordinatorClient::new(self.0.clone()))
    }
}
