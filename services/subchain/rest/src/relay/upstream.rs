//! The HTTP/2 client of a Committer's query service or history service.

use std::{
    future::poll_fn,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{
        HeaderMap, HeaderValue, Method, Request, StatusCode,
        header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER},
        uri::PathAndQuery,
    },
    response::Response,
};
use selvage_client::grpc::{self, Channel};
use selvage_config::{Client, Endpoint};
use selvage_serve::api::{
    Error,
    budget::{self, FairSemaphore},
};
use selvage_telemetry::Causes;
use tokio::time::timeout;
use tonic::codegen::Service;

use crate::error::retry_later;

/// How long a service may take to answer. By default, a search ends by itself before then.
const TIMEOUT: Duration = Duration::from_secs(25);

/// A client of one service. It connects when it is first used.
pub(super) struct Upstream {
    /// `query` or `history`, which is also the name of the service's section in the settings.
    name: &'static str,
    endpoint: Endpoint,
    channel: Channel,
    permits: FairSemaphore,
    /// Whether the last request failed, so that an outage is logged only once.
    is_failing: AtomicBool,
}

/// Why a service gave no answer that can be passed to the client.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error("it gave no answer within {TIMEOUT:?}")]
    Silent,
    #[error("its answer broke off")]
    Truncated,
    #[error("its answer, with the status {0}, is not from a listener for the SubChain")]
    WrongListener(StatusCode),
}

impl Upstream {
    /// Creates a client of the service that `config` names, or returns `None` if it names none.
    pub(super) fn dial(name: &'static str, config: &Client, requests_max: usize) -> Option<Self> {
        let endpoint = config.listed().chain(&config.discovery).next()?.clone();
        let (channel, permits) =
            (grpc::dial(endpoint.clone(), &config.tls), FairSemaphore::new(requests_max));
        Some(Self { name, endpoint, channel, permits, is_failing: AtomicBool::new(false) })
    }

    /// Runs `work`, which prepares a request, within the limit on concurrent requests.
    pub(super) async fn in_turn<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let _permit = self.permits.take().await?;
        work.await
    }

    /// Gets `target`, and returns the service's status, body and `Retry-After`. The request has the
    /// headers `context`, and of `client_headers` only `traceparent`. A `body` is sent with POST.
    pub(super) async fn get(
        &self,
        target: PathAndQuery,
        context: &[(&'static str, String)],
        client_headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Response, Error> {
        let method = if body.is_empty() { Method::GET } else { Method::POST };
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = target.into();
        for (name, text) in context {
            // `from_str` accepts only ASCII, and the services read the header as UTF-8.
            let value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
                let message = format!("The header {name} cannot hold a control character");
                Error::new(StatusCode::INTERNAL_SERVER_ERROR, message)
            })?;
            request.headers_mut().insert(*name, value);
        }
        if let Some(traceparent) = client_headers.get("traceparent") {
            request.headers_mut().insert("traceparent", traceparent.clone());
        }

        let _permit = self.permits.take().await?;
        let answer = timeout(TIMEOUT, self.exchange(request)).await.unwrap_or(Err(Fault::Silent));
        let was_failing = self.is_failing.swap(answer.is_err(), Relaxed);
        answer.unwrap_or_else(|fault| {
            let Self { name, endpoint, .. } = self;
            // The causes can name hosts and certificates, so the client is not told them.
            if !was_failing {
                tracing::warn!("cannot use the {name} service at {endpoint}: {}", Causes(&fault));
            }
            Err(retry_later(format!("The Committer's {name} service does not answer")))
        })
    }

    /// Sends `request` and reads the response. The inner error says that there is no memory for it.
    async fn exchange(&self, request: Request<Bytes>) -> Result<Result<Response, Error>, Fault> {
        // The service may have been closing an idle connection, and a read is safe to repeat.
        let response = match self.send(request.clone()).await {
            Err(_) => self.send(request).await?,
            Ok(response) => response,
        };
        let (head, body) = response.into_parts();
        let is_json = head.headers.get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
        let length = head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        // A 401 would wrongly tell the client that its own key is at fault.
        let length = length.filter(|_| is_json && head.status != StatusCode::UNAUTHORIZED);
        let length = length.ok_or(Fault::WrongListener(head.status))?;
        let bytes = match budget::receive(body, length).await {
            Ok(bytes) => bytes.ok_or(Fault::Truncated)?,
            Err(busy) => return Ok(Err(busy)),
        };
        let mut response = Response::new(Body::from(bytes));
        *response.status_mut() = head.status;
        for name in [CONTENT_TYPE, RETRY_AFTER] {
            response.headers_mut().extend(head.headers.get(&name).map(|it| (name, it.clone())));
        }
        Ok(Ok(response))
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response, tonic::transport::Error> {
        let mut channel = self.channel.clone();
        poll_fn(|context| channel.poll_ready(context)).await?;
        Ok(channel
            .call(request.map(|body| tonic::body::Body::new(Body::from(body))))
            .await?
            .map(Body::new))
    }
}
