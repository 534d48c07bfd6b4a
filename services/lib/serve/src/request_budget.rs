//! The limit on the memory that gRPC requests hold together.
//!
//! A message is charged the length that its prefix declares, because the decoder allocates that much
//! at once. A stream keeps its buffer, so a call stays charged for its largest message until it ends.
//!
//! If the budget has no room, the call fails with `RESOURCE_EXHAUSTED`. Waiting instead could
//! deadlock: it would stall the other calls on the connection, which release their memory only after
//! their own bytes have arrived.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use axum::{
    BoxError,
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use selvage_net::TokenBucket;
use selvage_proto::MESSAGE_BYTES_MAX;
use tokio::time::{Instant, timeout};
use tonic::Status;

use crate::quota::{Claim, Client, Quota};

/// Messages up to this size are not charged, so that small calls always get through.
const SMALL_BYTES: usize = 8 << 10;
/// The size of a message's prefix, which is a compression flag and a 32-bit length.
const PREFIX_BYTES: usize = 5;
/// How long a client may pause in the middle of a message.
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// A number of bytes that concurrent gRPC calls share, and that no single client can exhaust. Clones
/// share the bytes.
#[derive(Clone)]
pub struct RequestBudget {
    /// What the budget is for, as the log names it.
    purpose: Arc<str>,
    quota: Quota,
    /// The client that this handle charges.
    client: Client,
    /// Limits how often a refusal is logged.
    warnings: Arc<Mutex<TokenBucket>>,
}

impl RequestBudget {
    /// The usual size of a budget. One client's share of it fits the largest message.
    pub const BYTES: usize = 192 << 20;

    /// Returns a budget of `bytes`. `purpose` names its requests in the log.
    pub fn new(purpose: &str, bytes: usize) -> Self {
        let warnings = Arc::new(TokenBucket::new(NonZeroU32::MIN, None).into());
        Self {
            purpose: purpose.into(),
            quota: Quota::new(bytes),
            client: Client::default(),
            warnings,
        }
    }

    /// Charges a request's messages to the budget, as axum middleware. It also adds the budget to the
    /// request's extensions, so that the handler can [reserve](Self::reserve) more for that client.
    pub async fn enforce(State(budget): State<Self>, mut request: Request, next: Next) -> Response {
        let budget = Self { client: Client::of(&request), ..budget };
        request.extensions_mut().insert(budget.clone());
        let claim = Arc::new(Mutex::new(budget.quota.claim(budget.client)));
        // A unary call's handler holds the decoded message after it has dropped the body.
        let _until_answered = Arc::clone(&claim);
        let meter = Meter { budget, claim, prefix: Vec::new(), left: 0 };
        next.run(request.map(|body| meter.watch(body))).await
    }

    /// Charges `bytes` until the result is dropped, or fails at once if there is no room.
    pub fn reserve(&self, bytes: usize) -> tonic::Result<impl Send + use<>> {
        let mut claim = self.quota.claim(self.client);
        self.charge(&mut claim, bytes).map(|()| claim)
    }

    fn charge(&self, claim: &mut Claim, bytes: usize) -> tonic::Result<()> {
        // A message over the largest limit is left to its decoder, whose error is clearer.
        if bytes <= SMALL_BYTES || bytes > MESSAGE_BYTES_MAX || claim.grow_to(bytes) {
            return Ok(());
        }
        if self.warnings.lock().take(Instant::now()) {
            tracing::warn!(
                bytes,
                "refusing large {}, which have used up their memory",
                self.purpose
            );
        }
        Err(Status::resource_exhausted(
            "the server has no memory free for the request; send it again",
        ))
    }
}

/// Tracks the message boundaries in one request's body, and charges each message to the budget.
struct Meter {
    budget: RequestBudget,
    claim: Arc<Mutex<Claim>>,
    /// The bytes of the next message's prefix that have arrived so far.
    prefix: Vec<u8>,
    /// How many bytes of the current message are still to come.
    left: usize,
}

impl Meter {
    /// Passes `body` on, and fails it if a message does not fit or is left unfinished.
    fn watch(self, body: Body) -> Body {
        let start = (self, body.into_data_stream());
        Body::from_stream(stream::try_unfold(start, async |(mut meter, mut chunks)| {
            let stalled = |_| Status::deadline_exceeded("the rest of the message did not arrive");
            let next = match meter.left {
                0 => chunks.next().await,
                _ => timeout(PAUSE_MAX, chunks.next()).await.map_err(stalled)?,
            };
            let Some(chunk) = next else { return Ok::<_, BoxError>(None) };
            let chunk = chunk.map_err(axum::Error::into_inner)?;
            meter.count(&chunk)?;
            Ok(Some((chunk, (meter, chunks))))
        }))
    }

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
                    self.budget.charge(&mut self.claim.lock(), self.left)?;
                    self.prefix.clear();
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use axum::{Router, middleware::from_fn_with_state};
    use http_body_util::BodyExt;
    use tokio::time::sleep;
    use tonic::Code;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_holds_its_largest_message_until_it_ends_or_stalls() {
        const MESSAGE: usize = 30_000;
        let read = async |body: Body| {
            let error = body.collect().await.unwrap_err();
            Status::from_error(error.into()).into_http::<Body>()
        };
        let budget = RequestBudget::new("requests", 40_000);
        let router = Router::new().fallback(read);
        let router = router.layer(from_fn_with_state(budget.clone(), RequestBudget::enforce));
        // Sends the first `sent` bytes of a stream of equal messages, and leaves the stream open.
        let call = |sent: usize| {
            let message = [&[0][..], &(MESSAGE as u32).to_be_bytes(), &[7; MESSAGE]].concat();
            let bytes = Vec::from_iter(message.into_iter().cycle().take(sent));
            let chunks = Vec::from_iter(bytes.chunks(3).map(<[u8]>::to_vec));
            let body = stream::iter(chunks).map(Ok::<_, BoxError>).chain(stream::pending());
            let response = router.clone().oneshot(Request::new(Body::from_stream(body)));
            async { Status::from_header_map(response.await.unwrap().headers()).unwrap().code() }
        };

        let stalled = tokio::spawn(call(PREFIX_BYTES));
        sleep(PAUSE_MAX / 2).await;
        assert_eq!(call(PREFIX_BYTES).await, Code::ResourceExhausted);
        assert!(budget.reserve(SMALL_BYTES).is_ok());
        assert_eq!(stalled.await.unwrap(), Code::DeadlineExceeded);

        let idle = tokio::spawn(call(3 * (PREFIX_BYTES + MESSAGE)));
        sleep(10 * PAUSE_MAX).await;
        assert!(!idle.is_finished() && budget.reserve(MESSAGE).is_err());
        idle.abort();
        let _ = idle.await;
        assert!(budget.reserve(MESSAGE).is_ok());
    }
}
