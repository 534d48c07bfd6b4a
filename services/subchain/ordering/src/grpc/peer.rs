//! The route for calls from other replicas, whose limits are separate from those of clients.
//!
//! A request begins with its chain's name and cluster key, because every release encodes fields in
//! the order of their numbers. The key is checked before the rest is read, so a caller that does not
//! have it takes none of the memory that replication needs.

use std::time::Duration;

use axum::{
    Router,
    body::{Body, BodyDataStream},
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use selvage_proto::{
    selvage::v1::raft::{
        self,
        peer_server::{Peer, PeerServer},
    },
    sized,
};
use selvage_serve::RequestBudget;
use tokio::time::timeout;
use tonic::Status;

use crate::Host;

/// The size of the prefix that gRPC puts before each message.
const PREFIX_BYTES: usize = 5;
/// How much of a body is read to find the key. It fits the prefix, the longest name and the key.
const HEAD_BYTES: usize = 128;
/// How long those bytes may take to arrive.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn router(host: Host) -> Router {
    let budget = RequestBudget::new("calls from other replicas", RequestBudget::BYTES);
    let service = sized!(PeerServer::new(PeerService(host.clone())));
    Router::new()
        .route_service("/selvage.v1.raft.Peer/Call", service)
        .route_layer(from_fn_with_state(budget, RequestBudget::enforce))
        .route_layer(from_fn_with_state(host, authenticate))
}

/// Refuses a request that does not begin with its chain's cluster key, as axum middleware.
async fn authenticate(State(host): State<Host>, request: Request, next: Next) -> Response {
    let (headers, body) = request.into_parts();
    let mut chunks = body.into_data_stream();
    let check = async {
        let late = |_| Status::deadline_exceeded("the request did not arrive");
        let head = timeout(HEAD_TIMEOUT, read_head(&mut chunks)).await.map_err(late)??;
        let start = head.get(PREFIX_BYTES..head.len().min(HEAD_BYTES)).unwrap_or_default();
        let mut request = raft::Request::default();
        // Decoding fails where the message is cut off, and keeps the fields before that.
        let _ = request.merge(start);
        host.named(&request.chain)?.setup.authenticate(&request.cluster_key).map(|()| head)
    };
    match check.await {
        Ok(head) => {
            let body = Body::from_stream(stream::iter([Ok(head)]).chain(chunks));
            next.run(Request::from_parts(headers, body)).await
        }
        Err(refusal) => refusal.into_http(),
    }
}

/// Reads at least [`HEAD_BYTES`] of a body, or all of it if it is shorter.
async fn read_head(chunks: &mut BodyDataStream) -> tonic::Result<Bytes> {
    let mut head = Bytes::new();
    while head.len() < HEAD_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|error| Status::from_error(error.into_inner()))?;
        head = if head.is_empty() { chunk } else { [head, chunk].concat().into() };
    }
    Ok(head)
}

struct PeerService(Host);

#[tonic::async_trait]
impl Peer for PeerService {
    async fn call(
        &self,
        request: tonic::Request<raft::Request>,
    ) -> tonic::Result<tonic::Response<raft::Response>> {
        let request = request.into_inner();
        self.0.named(&request.chain)?.answer(request).await.map(tonic::Response::new)
    }
}
