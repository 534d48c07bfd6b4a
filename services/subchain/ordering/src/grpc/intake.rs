//! The bound on the memory that all gRPC requests hold together.
//!
//! A message is counted at the length that its prefix declares, before its bytes are taken in. Without
//! room its call ends with `RESOURCE_EXHAUSTED`. Waiting instead would hold up the other calls on
//! the connection, whose bytes must arrive before they give their room back.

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

/// For clients, and once more for the other replicas, so that no client can keep those out. It holds
/// the largest message.
const BYTES_MAX: usize = 128 << 20;
/// A message up to this size always has room, so heartbeats and votes get through.
const SMALL_BYTES: usize = 8 << 10;
const PREFIX_BYTES: usize = 5;
const PEER_PATH: &str = "/selvage.v1.raft.Peer/";

/// A number of bytes that calls share.
#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

/// Room that is taken until this is dropped.
pub(super) type Room = Option<OwnedSemaphorePermit>;

impl Budget {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(BYTES_MAX)))
    }

    pub(super) fn take(&self, bytes: usize) -> tonic::Result<Room> {
        // A message that could never fit is over its service's limit, which has the clearer error.
        if bytes <= SMALL_BYTES || bytes > BYTES_MAX {
            return Ok(None);
        }
        let room = Arc::clone(&self.0).try_acquire_many_owned(bytes as u32);
        let full = |_| {
            Status::resource_exhausted("the server has no room for the request now; send it again")
        };
        room.map(Some).map_err(full)
    }
}

/// Follows the messages in one request's body.
struct Meter {
    budget: Budget,
    is_stream: bool,
    /// What has arrived of the next message's prefix.
    prefix: Vec<u8>,
    /// How much of the current message is still to come.
    left: usize,
    room: Room,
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
                    self.room = self.budget.take(self.left)?;
                    self.prefix.clear();
                }
            }
        }
        // A stream may now be idle for long. Its handler counts what it keeps.
        if self.is_stream && self.left == 0 {
            self.room = None;
        }
        Ok(())
    }
}

/// Middleware. A unary call keeps its room until it is answered.
pub(super) async fn bound(
    State((clients, replicas)): State<(Budget, Budget)>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let budget = if path.starts_with(PEER_PATH) { replicas } else { clients };
    let is_stream = selvage_proto::is_streaming(path);
    let meter = Meter { budget, is_stream, prefix: Vec::new(), left: 0, room: None };
    let meter = Arc::new(Mutex::new(meter));
    let _until_answered = Arc::clone(&meter);
    let count = move |chunk: Result<bytes::Bytes, axum::Error>| {
        let chunk = chunk.map_err(axum::Error::into_inner)?;
        meter.lock().count(&chunk)?;
        Ok::<_, axum::BoxError>(chunk)
    };
    next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(count)))).await
}
