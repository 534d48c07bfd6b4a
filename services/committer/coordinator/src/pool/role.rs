//! The interface through which a pool talks to its kind of service.

use futures_util::{FutureExt, StreamExt, TryFutureExt, stream::BoxStream};
use selvage_client::grpc::Channel;
use selvage_proto::committerpb::{TxStatus, TxStatusBatch};
use selvage_task::queue::Limits;
use tonic::{Response, Streaming};

use crate::{
    batch::{Batch, PendingTx},
    metrics::PoolMetrics,
};

/// A stream is given more batches while its unanswered entries are below these limits. The limits
/// are high because a VC joins its backlog into larger database transactions, which cost less for
/// each entry.
pub(crate) const WINDOW: Limits = Limits { items: 50_000, bytes: 64 << 20 };

/// The behaviour that differs between the verifier pool and the VC pool.
pub(crate) trait Role: Send + Sync + 'static {
    /// What logs call an instance of this pool.
    const NAME: &str;
    /// The names of an entry's spans while it waits for this pool, and while an instance is
    /// processing it.
    const SPANS: (&str, &str);
    /// The sending side of an open stream.
    type Stream: Send + 'static;

    fn metrics() -> &'static PoolMetrics;

    fn open(
        channel: Channel,
    ) -> impl Future<Output = tonic::Result<(Self::Stream, Answers)>> + Send;

    /// Returns whether entries that depend on each other may be sent on `stream` in one batch.
    fn supports_runs(stream: &Self::Stream) -> bool;

    /// Called whenever a stream opens or closes. The argument is true if there is at least one
    /// stream and every stream supports runs.
    fn set_runs_supported(&self, _: bool) {}

    /// Queues `entries` for sending on `stream`. [`WINDOW`] bounds that queue.
    fn send(&self, stream: &mut Self::Stream, entries: &[PendingTx]);

    /// Forwards a fully answered batch to the next stage. `statuses` has one status for each entry,
    /// in order.
    fn forward(&self, batch: Batch, statuses: Vec<TxStatus>) -> impl Future<Output = ()> + Send;
}

/// The stream of answers from one instance.
pub(crate) type Answers = BoxStream<'static, tonic::Result<TxStatusBatch>>;

/// Turns a pending streaming call into its stream of answers, without awaiting the call. Fabric-X's
/// servers send their response headers only with the first answer, so awaiting the call before
/// sending a batch would deadlock.
pub(crate) fn answers_to(
    call: impl Future<Output = tonic::Result<Response<Streaming<TxStatusBatch>>>> + Send + 'static,
) -> Answers {
    call.map_ok(Response::into_inner).boxed().try_flatten_stream().boxed()
}
