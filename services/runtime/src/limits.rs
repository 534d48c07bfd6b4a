//! Limits on how much clients may ask.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use selvage_config::{RateLimit, Server};
use tokio::{sync::Semaphore, time::Instant};
use tonic::Status;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Clone, Copy)]
pub(crate) struct Bucket {
    pub(crate) per_second: u32,
    burst: u32,
    full_at: Option<Instant>,
}

impl Bucket {
    /// Without a `burst`, a second's worth of requests may come at once.
    pub(crate) fn new(per_second: NonZeroU32, burst: Option<NonZeroU32>) -> Self {
        Self {
            per_second: per_second.get(),
            burst: burst.unwrap_or(per_second).get(),
            full_at: None,
        }
    }

    /// `None` if `limit` is no limit.
    pub(crate) fn of(limit: &RateLimit) -> Option<Self> {
        Some(Self::new(NonZeroU32::new(limit.requests_per_second)?, NonZeroU32::new(limit.burst)))
    }

    /// Takes a token, if there is one.
    pub(crate) fn take(&mut self, now: Instant) -> bool {
        let token = Duration::from_secs(1) / self.per_second;
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + token;
        let granted = full_at <= now + token * self.burst;
        if granted {
            self.full_at = Some(full_at);
        }
        granted
    }
}

struct Limits {
    calls: Option<Mutex<Bucket>>,
    streams: Arc<Semaphore>,
    streams_max: usize,
}

/// Applies a server's `rate-limit` to unary gRPC calls, and `max-concurrent-streams` to the others.
/// Health checks are exempt, so that a busy server is not taken for a dead one.
pub(crate) fn on_grpc(router: Router, config: &Server) -> Router {
    let streams_max = match config.max_concurrent_streams {
        0 => Semaphore::MAX_PERMITS,
        limit => limit.min(Semaphore::MAX_PERMITS),
    };
    let calls = Bucket::of(&config.rate_limit).map(Mutex::new);
    let limits = Limits { calls, streams: Arc::new(Semaphore::new(streams_max)), streams_max };
    router.layer(from_fn_with_state(Arc::new(limits), admit))
}

async fn admit(State(limits): State<Arc<Limits>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if selvage_proto::is_streaming(path) {
        let Ok(permit) = Arc::clone(&limits.streams).try_acquire_owned() else {
            let refusal = format!("the server is at its limit of {} streams", limits.streams_max);
            return Status::resource_exhausted(refusal).into_http();
        };
        // The stream lasts as long as its response's body.
        let held = move |error| {
            let _permit = &permit;
            error
        };
        return next.run(request).await.map(|body| Body::new(body.map_err(held)));
    }
    if let Some(calls) = limits.calls.as_ref().filter(|_| !path.starts_with("/grpc.health.")) {
        let mut calls = calls.lock();
        if !calls.take(Instant::now()) {
            let refusal =
                format!("the server is over its limit of {} calls a second", calls.per_second);
            return Status::resource_exhausted(refusal).into_http();
        }
    }
    next.run(request).await
}

#[cfg(test)]
mod tests {
    use tonic::Code;
    use tower::ServiceExt;

    use super::*;

    const STREAM: &str = "/protos.Deliver/Deliver";
    const UNARY: &str = "/committerpb.QueryService/GetRows";

    async fn call(router: &Router, path: &str) -> Result<Response, Code> {
        let request = Request::post(path).body(Body::empty()).unwrap();
        let response = router.clone().oneshot(request).await.unwrap();
        Status::from_header_map(response.headers())
            .map_or(Ok(response), |status| Err(status.code()))
    }

    #[tokio::test(start_paused = true)]
    async fn calls_and_streams_are_limited_apart_and_health_not_at_all() {
        let rate_limit = RateLimit { requests_per_second: 1, burst: 2 };
        let config = Server { rate_limit, max_concurrent_streams: 1, ..Server::default() };
        let router = &on_grpc(Router::new().fallback("answer"), &config);

        assert!(call(router, UNARY).await.is_ok() && call(router, UNARY).await.is_ok());
        assert_eq!(call(router, UNARY).await.err(), Some(Code::ResourceExhausted));
        assert!(call(router, "/grpc.health.v1.Health/Check").await.is_ok());
        let open = call(router, STREAM).await.unwrap();
        assert_eq!(call(router, STREAM).await.err(), Some(Code::ResourceExhausted));

        drop(open);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(call(router, STREAM).await.is_ok() && call(router, UNARY).await.is_ok());
    }
}
