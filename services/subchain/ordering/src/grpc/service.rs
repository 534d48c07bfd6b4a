//! The state that the gRPC handlers share.

use futures_util::stream::BoxStream;
use tokio_util::sync::CancellationToken;

use crate::Host;

#[derive(Clone)]
pub(super) struct Service {
    pub(super) host: Host,
    /// Ends the clients' streams when it is cancelled.
    pub(super) stop: CancellationToken,
}

pub(super) type Responses<T> = BoxStream<'static, tonic::Result<T>>;
