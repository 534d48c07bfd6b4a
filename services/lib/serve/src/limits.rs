//! Limits on gRPC calls: their rate, the number of streams, and the memory for requests and
//! responses.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http_body_util::BodyExt;
use hyper::body::Frame;
use parking_lot::Mutex;
use selvage_config::Server;
use selvage_net::TokenBucket;
use tokio::time::Instant;
use tonic::Status;

use crate::{
    RequestBudget,
    api::budget,
    quota::{Client, Quota},
};

struct Limits {
    calls: Option<Mutex<TokenBucket>>,
    streams: Quota,
    streams_max: usize,
    requests: RequestBudget,
}

/// Applies a server's `rate-limit` to unary gRPC calls, `max-concurrent-streams` to streaming ones,
/// and the budget `requests` to both. Health checks are exempt from the rate limit, so that a busy
/// server is not mistaken for a dead one.
pub(crate) fn on_grpc(router: Router, config: &Server, requests: RequestBudget) -> Router {
    let streams_max = match config.max_concurrent_streams {
        0 => usize::MAX,
        limit => limit,
    };
    let calls = TokenBucket::of(&config.rate_limit).map(Mutex::new);
    let limits = Limits { calls, streams: Quota::new(streams_max), streams_max, requests };
    router.layer(from_fn_with_state(Arc::new(limits), admit))
}

async fn admit(State(limits): State<Arc<Limits>>, request: Request, next: Next) -> Response {
    let (path, requests) = (request.uri().path(), State(limits.requests.clone()));
    if selvage_proto::is_streaming(path) {
        let mut permit = limits.streams.claim(Client::of(&request));
        if !permit.grow_to(1) {
            let refusal = format!(
                "the server is at its limit of {} streams, or this client is at its share of them",
                limits.streams_max
            );
            return Status::resource_exhausted(refusal).into_http();
        }
        // Hold the permit until the response body has ended and all of it has been sent.
        let permit = Arc::new(permit);
        let held = move |frame: Frame<Bytes>| {
            frame.map_data(|bytes| budget::holding(bytes, Arc::clone(&permit)))
        };
        let response = RequestBudget::enforce(requests, request, next).await;
        return response.map(|body| Body::new(body.map_frame(held)));
    }
    if let Some(calls) = limits.calls.as_ref().filter(|_| !path.starts_with("/grpc.health.")) {
        let mut calls = calls.lock();
        if !calls.take(Instant::now()) {
            let refusal =
                format!("the server is over its limit of {} calls a second", calls.per_second);
            return Status::resource_exhausted(refusal).into_http();
        }
    }
    RequestBudget::enforce(requests, request, next).await
}

/// Middleware that fails a unary call if its response does not fit in the budget for unsent
/// responses.
pub(crate) async fn budget_answers(request: Request, next: Next) -> Response {
    if selvage_proto::is_streaming(request.uri().path()) {
        return next.run(request).await;
    }
    let client = request.extensions().get().map(|Client(digest)| *digest);
    let counted =
        move |frame: Frame<Bytes>| match frame.into_data().map(|it| budget::answer(it, client)) {
            Ok(Some(bytes)) => Frame::data(bytes),
            Ok(None) => {
                let refusal = "the server has no room for the answer now; ask again";
                let mut trailers = http::HeaderMap::new();
                Status::resource_exhausted(refusal).add_header(&mut trailers).expect("it is ASCII");
                Frame::trailers(trailers)
            }
            Err(trailers) => trailers,
        };
    next.run(request).await.map(|body| Body::new(body.map_frame(counted)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use selvage_config::RateLimit;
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
        let requests = RequestBudget::new("requests", 0);
        let router = &on_grpc(Router::new().fallback("answer"), &config, requests);

        assert!(call(router, UNARY).await.is_ok() && call(router, UNARY).await.is_ok());
        assert_eq!(call(router, UNARY).await.err(), Some(Code::ResourceExhausted));
        assert!(call(router, "/grpc.health.v1.Health/Check").await.is_ok());
        let open = call(router, STREAM).await.unwrap();
        assert_eq!(call(router, STREAM).await.err(), Some(Code::ResourceExhausted));

        let unsent = open.into_body().frame().await;
        assert_eq!(call(router, STREAM).await.err(), Some(Code::ResourceExhausted));

        drop(unsent);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(call(router, STREAM).await.is_ok() && call(router, UNARY).await.is_ok());
    }

    #[tokio::test]
    async fn large_answers_are_refused_while_unsent_ones_fill_the_budget() {
        let router = |bytes: usize| {
            let answer = Bytes::from(vec![0; bytes]);
            Router::new().fallback(answer).layer(axum::middleware::from_fn(budget_answers))
        };
        let (largest, small) = (router(selvage_proto::MESSAGE_BYTES_MAX), router(100));
        let first_frame = async |router, path| {
            call(router, path).await.unwrap().into_body().frame().await.unwrap().unwrap()
        };

        let unsent = first_frame(&largest, UNARY).await.into_data().unwrap();
        let refusal = first_frame(&largest, UNARY).await.into_trailers().unwrap();
        assert_eq!(Status::from_header_map(&refusal).unwrap().code(), Code::ResourceExhausted);
        assert!(first_frame(&small, UNARY).await.is_data());
        assert!(first_frame(&largest, STREAM).await.is_data());

        drop(unsent);
        assert!(first_frame(&largest, UNARY).await.is_data());
    }
}
