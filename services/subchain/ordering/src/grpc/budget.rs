//! The limit on the memory that all gRPC requests hold together.
//!
//! A message is charged the length that its prefix declares, before its bytes are buffered. If the
//! budget is exhausted, the call fails with `RESOURCE_EXHAUSTED`. Waiting instead could deadlock:
//! it would stall the other calls on the connection, which release their share only after their own
//! bytes have arrived.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// The size of each budget, which fits the largest message. Clients and other replicas have
/// separate budgets, so that clients cannot starve replication.
const BYTES_MAX: usize = 128 << 20;
/// Messages up to this size are not charged, so heartbeats and votes always get through.
const SMALL_BYTES: usize = 8 << 10;
const PREFIX_BYTES: usize = 5;
const PEER_PATH: &str = "/selvage.v1.raft.Peer/";

/// A number of bytes that concurrent calls share.
#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

/// A part of a budget, which is released when this is dropped.
pub(super) type Permit = Option<OwnedSemaphorePermit>;

impl Budget {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(BYTES_MAX)))
    }

    /// Takes `bytes` from the budget, or fails at once if they are not available.
    pub(super) fn take(&self, bytes: usize) -> tonic::Result<Permit> {
        // A message that could never fit also exceeds its service's limit, whose error is clearer.
        if bytes <= SMALL_BYTES || bytes > BYTES_MAX {
            return Ok(None);
        }
        let permit = Arc::clone(&self.0).try_acquire_many_owned(bytes as u32);
        let full = |_| {
            Status::resource_exhausted(
                "the server has no memory free for the request; send it again",
            )
        };
        permit.map(Some).map_err(full)
    }
}

/// Tracks the message boundaries in one request's body, and charges each message to the budget.
struct Meter {
    budget: Budget,
    is_stream: bool,
    /// The bytes of the next message's length prefix that have arrived so far.
    prefix: Vec<u8>,
    /// How many bytes of the current message are still to come.
    left: usize,
    permit: Permit,
}

impl Meter {
    fn count(&mut self, mut bytes: &[u8]) -> tonic::Result<()> {
        while let Some((first, rest)) = bytes.split_first() {
            if self.left > 0 {
                let count = self.left.min(bytes.len());
                (self.left, bytes) = (self.left - count, &bytes[count..]);
            } else {
                self.prefix.push(*first);
                bytes = rest;
                if let Ok([_, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                    self.left = u32::from_be_bytes(length) as usize;
                    self.permit = self.budget.take(self.left)?;
                    self.prefix.clear();
                }
            }
        }
        // A stream may stay idle for a long time between messages, so its permit is released here.
        // Its handler charges the budget for what it keeps.
        if self.is_stream && self.left == 0 {
            self.permit = None;
        }
        Ok(())
    }
}

/// Charges a request's messages to the budget, as axum middleware. A unary call holds its permit
/// until it is answered.
pub(super) async fn enforce(
    State((clients, replicas)): State<(Budget, Budget)>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let budget = if path.starts_with(PEER_PATH) { replicas } else { clients };
    let is_stream = selvage_proto::is_streaming(path);
    let meter = Meter { budget, is_stream, prefix: Vec::new(), left: 0, permit: None };
    let meter = Arc::new(Mutex::new(meter));
    let _until_answered = Arc::clone(&meter);
    let count = move |chunk: Result<bytes::Bytes, axum::Error>| {
        let chunk = chunk.map_err(axum::Error::into_inner)?;
        meter.lock().count(&chunk)?;
        Ok::<_, axum::BoxError>(chunk)
    };
    next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(count)))).await
}
