//! Accepts connections and serves gRPC or HTTP on them. Every service listens through this module.

mod acceptor;
mod browsers;
mod calls;
mod keep_alive;
mod named_clients;
mod plaintext;

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Router,
    middleware::{from_fn, map_request},
};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use selvage_config::{Endpoint, Server, TlsMode};
use selvage_net::{CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, STREAM_WINDOW_BYTES, tls};
use selvage_telemetry::metrics;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tower::ServiceExt;

use self::{
    acceptor::{Acceptor, observe_certificate},
    calls::Calls,
    keep_alive::KeepAlive,
};
use crate::{
    Peer, Readiness, RequestBudget,
    api::{self, Keys},
    limits,
    quota::Client,
};

/// The most connections of one listener. Further ones wait in the kernel's backlog. A process has
/// up to three listeners for clients, so each may use a quarter of its file descriptors.
static CONNECTIONS_MAX: LazyLock<usize> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).min(10_000) as usize
});
/// How many connections may wait to be accepted. Tokio allows only 128, and the kernel ignores or
/// resets the rest of a burst.
const BACKLOG: i32 = 4096;
/// How often each connection is checked for activity.
///
/// A connection that has had no call since the last check is asked to close, and is dropped at the
/// next check. This also ends unfinished handshakes and request headers, and responses that are
/// never read. An HTTP/1 connection between requests may stay idle for [`keep_alive::TIMEOUT`]
/// instead.
const IDLE_INTERVAL: Duration = Duration::from_secs(30);
/// Replaces [`IDLE_INTERVAL`] while the listener is at its connection limit.
const CROWDED_INTERVAL: Duration = Duration::from_secs(1);
/// The largest request line and headers. HTTP/1 never buffers more input than this.
const HEAD_BYTES_MAX: usize = 64 << 10;
/// The same limit for HTTP/2, where one connection can have hundreds of requests.
const HTTP2_HEAD_BYTES_MAX: u32 = 16 << 10;
/// The HTTP/2 flow-control window of a stream, on a listener with many clients.
const CLIENT_WINDOW_BYTES: u32 = 1 << 20;
/// How many concurrent calls one connection may have in addition to its streams. The client queues
/// any further calls.
const UNARY_CALLS_MAX: u32 = 200;
/// The default limit on streams for a service that clients read from.
const READER_STREAMS_MAX: usize = 256;
/// The memory for gRPC requests on a listener inside a Committer. It fits several of the largest
/// messages from one client, so that a pipeline's few streams are never refused.
const PIPELINE_REQUEST_BYTES: usize = 1 << 30;
/// How long calls in progress may continue after the listener is told to stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A bound port, with its TLS settings.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    config: Server,
    tls: Option<Acceptor>,
    roots: tls::Roots,
    readiness: Readiness,
    /// The HTTP/2 flow-control windows of a stream and of a connection, in bytes.
    windows: (u32, u32),
    /// The memory that gRPC requests may hold together.
    request_bytes: usize,
    budgets_answers: bool,
    /// The largest HTTP/2 request head, in bytes.
    http2_head_bytes: u32,
    _certificate: Option<metrics::Observed>,
}

/// Why a [`Listener`] could not be created.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The port is in use, or the host is not an address of this machine.
    #[error("cannot listen on {0}")]
    Bind(Endpoint, #[source] io::Error),
    /// The TLS settings cannot be used.
    #[error("cannot set up TLS for {0}")]
    Tls(Endpoint, #[source] tls::Error),
}

impl Listener {
    /// Binds the port and loads the TLS files. The listener starts out not ready.
    pub async fn bind(config: &Server) -> Result<Self, ListenError> {
        let Endpoint { host, port } = &config.endpoint;
        let roots = tls::Roots::default();
        let tls = Acceptor::new(config, roots.clone())
            .map_err(|error| ListenError::Tls(config.endpoint.clone(), error))?;
        let socket = if host.is_empty() {
            let every: [SocketAddr; 2] =
                [(Ipv6Addr::UNSPECIFIED, *port).into(), (Ipv4Addr::UNSPECIFIED, *port).into()];
            TcpListener::bind(&every[..]).await
        } else {
            TcpListener::bind((host.as_str(), *port)).await
        };
        let (address, socket) = socket
            .and_then(|socket| {
                SockRef::from(&socket).listen(BACKLOG)?;
                Ok((socket.local_addr()?, socket))
            })
            .map_err(|error| ListenError::Bind(config.endpoint.clone(), error))?;
        let readiness = Readiness::default();
        let _certificate = tls.is_some().then(|| observe_certificate(&config.tls));
        let (config, windows) = (config.clone(), (STREAM_WINDOW_BYTES, CONNECTION_WINDOW_BYTES));
        Ok(Self {
            socket,
            address,
            config,
            tls,
            roots,
            readiness,
            windows,
            request_bytes: PIPELINE_REQUEST_BYTES,
            budgets_answers: false,
            http2_head_bytes: HTTP2_HEAD_BYTES_MAX,
            _certificate,
        })
    }

    /// Tunes the listener for many clients, instead of a pipeline's few streams. Flow-control
    /// windows and the memory for requests become smaller, and the limit on streams defaults to
    /// `streams_max`.
    #[must_use]
    pub fn for_many_clients(mut self, streams_max: usize) -> Self {
        self.windows = (CLIENT_WINDOW_BYTES, 2 * CLIENT_WINDOW_BYTES);
        self.request_bytes = RequestBudget::BYTES;
        if self.config.max_concurrent_streams == 0 {
            self.config.max_concurrent_streams = streams_max;
        }
        self
    }

    /// Tunes the listener for many read-only clients. The response to a unary call may then be
    /// replaced by an error if memory is short, so such calls must have no important side effects.
    #[must_use]
    pub fn for_readers(self) -> Self {
        Self { budgets_answers: true, ..self.for_many_clients(READER_STREAMS_MAX) }
    }

    /// Returns the bound address, including the port if the system chose it.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the readiness flag that this listener's health service reports.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Returns a handle for adding CAs that may issue client certificates, in addition to those in
    /// the settings.
    pub fn client_roots(&self) -> tls::Roots {
        self.roots.clone()
    }

    /// Serves `routes` and the gRPC health service until `stop` is cancelled.
    pub async fn serve_grpc(self, routes: Routes, stop: CancellationToken) {
        self.serve_grpc_with(routes, Router::new(), stop).await;
    }

    /// Like [`Self::serve_grpc`], but also serves `exempt`, to which the listener's limits on calls
    /// do not apply. Those routes must authenticate and limit their callers themselves.
    pub async fn serve_grpc_with(self, routes: Routes, exempt: Router, stop: CancellationToken) {
        let is_intended =
            self.config.tls.mode == TlsMode::Mtls || self.config.clients.unauthenticated;
        if !self.address.ip().is_loopback() && !is_intended {
            tracing::warn!(
                "{} accepts calls from anyone who can connect; set server.tls.mode to mtls",
                self.address
            );
        }
        let (reporter, health) = tonic_health::server::health_reporter();
        let mut router = routes.add_service(health).prepare().into_axum_router();
        if self.budgets_answers {
            router = router.layer(from_fn(limits::budget_answers));
        }
        let purpose = format!("gRPC requests to {}", self.address);
        let requests = RequestBudget::new(&purpose, self.request_bytes);
        let router = limits::on_grpc(router, &self.config, requests).merge(exempt);
        let router = router.layer(map_request(browsers::refuse_on_grpc));
        let readiness = self.readiness();
        tokio::select! {
            // Poll the reporter first, so that no call sees the health service's default status.
            biased;
            () = readiness.report(reporter) => {}
            () = self.serve(router, stop) => {}
        }
    }

    /// Serves `router` over HTTP/1 and HTTP/2 until `stop` is cancelled. Calls in progress then get
    /// a short time to finish.
    pub async fn serve_http(self, router: Router, stop: CancellationToken) {
        self.for_many_clients(0).serve(router, stop).await;
    }

    /// Like [`Self::serve_http`], for an API that `keys` protect. If the API is open to all, it
    /// applies [`Self::reject_cross_site`].
    pub async fn serve_api(self, router: Router, keys: &Keys, stop: CancellationToken) {
        let router = if keys.is_disabled() { self.reject_cross_site(router) } else { router };
        self.serve_http(router, stop).await;
    }

    /// Like [`Self::serve_http`], for the requests that a SubChain passes on after it has checked
    /// their API keys. It also serves the gRPC health service, for `selvage healthcheck`.
    pub async fn serve_subchain(mut self, router: Router, stop: CancellationToken) {
        // A request must fit here if it fitted the SubChain's HTTP/1 limit, with headers added.
        self.http2_head_bytes = 2 * HEAD_BYTES_MAX as u32;
        let (reporter, health) = tonic_health::server::health_reporter();
        let router = router.route_service("/grpc.health.v1.Health/Check", health);
        let (router, readiness) =
            (self.reject_cross_site(api::with_json_fallbacks(router)), self.readiness());
        tokio::select! {
            biased;
            () = readiness.report(reporter) => {}
            () = self.serve_http(router, stop) => {}
        }
    }

    /// Makes `router`, which requires no API key, reject requests from other sites' pages.
    ///
    /// On loopback without TLS, it also rejects requests for any host but this machine. With TLS,
    /// the browser's check of the certificate has that effect.
    pub fn reject_cross_site(&self, router: Router) -> Router {
        let is_local = self.address.ip().is_loopback() && self.config.tls.mode == TlsMode::None;
        browsers::guard(router, is_local.then(|| self.config.endpoint.host.as_str().into()))
    }

    async fn serve(self, router: Router, stop: CancellationToken) {
        let (http, router, crowded) = (self.protocol(), router.with_state(()), Notify::new());
        let plain_from_loopback = self.config.clients.plain_from_loopback;
        let shared =
            Arc::new(Shared { http, router, tls: self.tls, plain_from_loopback, crowded, stop });
        let (mut connections, mut checks) = (JoinSet::new(), interval(CROWDED_INTERVAL));
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_room = connections.len() < *CONNECTIONS_MAX;
            tokio::select! {
                () = shared.stop.cancelled() => break,
                Some(_) = connections.join_next() => {}
                _ = checks.tick(), if !has_room => shared.crowded.notify_waiters(),
                accepted = self.socket.accept(), if has_room => {
                    match accepted {
                        Ok((stream, peer)) => {
                            connections.spawn(Arc::clone(&shared).connection(stream, peer));
                        }
                        Err(error) => {
                            tracing::warn!(%error, "cannot accept on {}", self.address);
                            sleep(Duration::from_millis(250)).await;
                        }
                    }
                }
            }
        }
        self.readiness.set(false);
        drop(self.socket);
        let drained = async { while connections.join_next().await.is_some() {} };
        let _ = timeout(DRAIN_TIMEOUT, drained).await;
    }

    fn protocol(&self) -> Builder<TokioExecutor> {
        let pings = &self.config.keep_alive.params;
        // At HTTP/2's own stream limit, a client waits silently. Set it above our limit, so that
        // the client gets our error instead.
        let streams = u32::try_from(self.config.max_concurrent_streams).unwrap_or(u32::MAX);
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().header_read_timeout(None).max_buf_size(HEAD_BYTES_MAX);
        http.http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(self.windows.0)
            .initial_connection_window_size(self.windows.1)
            .max_frame_size(FRAME_BYTES_MAX)
            .max_header_list_size(self.http2_head_bytes)
            .max_concurrent_streams(streams.saturating_add(UNARY_CALLS_MAX))
            .keep_alive_interval(Some(pings.time.0).filter(|time| !time.is_zero()))
            .keep_alive_timeout(pings.timeout.0.max(Duration::from_secs(1)));
        http
    }
}

/// The state that all connections of one listener share.
struct Shared {
    http: Builder<TokioExecutor>,
    router: Router,
    tls: Option<Acceptor>,
    plain_from_loopback: bool,
    crowded: Notify,
    stop: CancellationToken,
}

impl Shared {
    /// Serves one connection until it closes or has been idle for too long.
    async fn connection(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let (calls, closing) = (Calls::new(), self.stop.child_token());
        let keep_alive = KeepAlive::default();
        let served = async {
            stream.set_nodelay(true)?;
            let is_local = peer.ip().to_canonical().is_loopback();
            let may_be_plain = self.plain_from_loopback && is_local;
            match &self.tls {
                Some(tls) if !plaintext::is_plain(&stream).await? => {
                    let (stream, admitted) = tls.accept(stream).await?;
                    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                    let client = Client::new(certificate.map(|it| it.as_ref()), peer.ip());
                    self.answer(stream, (client, admitted, peer), &calls, &keep_alive, &closing)
                        .await
                }
                Some(_) if !may_be_plain => Ok(plaintext::refuse(stream).await?),
                _ => {
                    let client = Client::new(None, peer.ip());
                    let admitted = if is_local { Peer::Local } else { Peer::Anonymous };
                    self.answer(stream, (client, admitted, peer), &calls, &keep_alive, &closing)
                        .await
                }
            }
        };
        let timed_out = async {
            let mut last_used = Instant::now();
            loop {
                let has_room = timeout(IDLE_INTERVAL, self.crowded.notified()).await.is_err();
                let may_stay =
                    has_room && keep_alive.applies() && last_used.elapsed() < keep_alive::TIMEOUT;
                match calls.are_idle() {
                    true if closing.is_cancelled() => return Err("the client was idle".into()),
                    true if may_stay => {}
                    true => closing.cancel(),
                    false => last_used = Instant::now(),
                }
            }
        };
        let ended = tokio::select! {
            biased;
            ended = served => ended,
            ended = timed_out => ended,
        };
        if let Err(error) = ended {
            tracing::debug!(%peer, %error, "connection ended");
        }
    }

    async fn answer(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        (client, admitted, address): (Client, Peer, SocketAddr),
        calls: &Calls,
        keep_alive: &KeepAlive,
        closing: &CancellationToken,
    ) -> Result<(), axum::BoxError> {
        let service = service_fn(|mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(client);
            request.extensions_mut().insert(admitted);
            request.extensions_mut().insert(axum::extract::ConnectInfo(address));
            keep_alive.note_request(request.version());
            let (call, response) = (calls.begin(), self.router.clone().oneshot(request));
            // The body's error mapper owns `call`, so the call counts as active until the body is
            // dropped.
            let held = move |error| {
                let _call = &call;
                error
            };
            async { Ok::<_, Infallible>(response.await?.map(|body| body.map_err(held))) }
        });
        let mut connection = std::pin::pin!(
            self.http.serve_connection(TokioIo::new(keep_alive.watch(stream)), service)
        );
        if let Some(ended) = closing.run_until_cancelled(connection.as_mut()).await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}

#[cfg(test)]
mod tests {
    use axum::{
        body::Body,
        routing::{get, post},
    };
    use futures_util::StreamExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn connection_is_closed_unless_it_has_a_call_however_long() {
        let listener = Listener::bind(&Server::default()).await.unwrap();
        let (address, slow) = (listener.address(), get(async || sleep(100 * IDLE_INTERVAL).await));
        tokio::spawn(listener.serve_http(Router::new().route("/", slow), CancellationToken::new()));
        let whole = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";
        for request in ["", "PRI", &whole[..20], whole] {
            // A blocking socket sends the request before the paused clock can advance.
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
            stream.set_nonblocking(true).unwrap();
            let (mut stream, mut answer) = (TcpStream::from_std(stream).unwrap(), String::new());
            let _ =
                timeout(1000 * IDLE_INTERVAL, stream.read_to_string(&mut answer)).await.unwrap();
            assert_eq!(answer.starts_with("HTTP/1.1 200"), request == whole);
        }
    }

    #[tokio::test]
    async fn burst_of_connections_waits_to_be_accepted() {
        let listener = Listener::bind(&Server::default()).await.unwrap();
        for _ in 0..300 {
            std::net::TcpStream::connect_timeout(&listener.address(), IDLE_INTERVAL).unwrap();
        }
    }

    #[tokio::test]
    async fn http1_body_never_makes_its_connections_buffer_grow() {
        let listener = Listener::bind(&Server::default()).await.unwrap();
        let mut stream = TcpStream::connect(listener.address()).await.unwrap();
        let chunks = post(async |body: Body| {
            let sizes = body.into_data_stream().map(|chunk| chunk.unwrap().len());
            let sizes: Vec<_> = StreamExt::collect(sizes).await;
            format!("{} {}", sizes.iter().sum::<usize>(), sizes.iter().max().unwrap())
        });
        let head = "POST / HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: 50000";
        stream.write_all(format!("{head}\r\n\r\n{:50000}", "").as_bytes()).await.unwrap();
        tokio::spawn(
            listener.serve_http(Router::new().route("/", chunks), CancellationToken::new()),
        );
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        assert!(answer.ends_with("50000 8191"), "{answer}");
    }

    #[tokio::test(start_paused = true)]
    async fn http1_connection_outlasts_a_load_balancers_unless_its_answer_is_unread() {
        const LARGE: usize = 32 << 20;
        let listener = Listener::bind(&Server::default()).await.unwrap();
        let address = listener.address();
        let router = Router::new()
            .route("/", get(async || ""))
            .route("/large", get(async || vec![0; LARGE]));
        tokio::spawn(listener.serve_http(router, CancellationToken::new()));
        let ask = |path: &str| {
            let mut stream = std::net::TcpStream::connect(address).unwrap();
            let request = format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n");
            io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
            stream.set_nonblocking(true).unwrap();
            stream
        };
        let (mut idle, unread) = (ask("/"), ask("/large"));
        // If the connection is still open, the read fails with `WouldBlock`.
        let mut is_open = || io::Read::read_to_end(&mut idle, &mut Vec::new()).is_err();
        let pass = async |seconds| {
            for _ in 0..seconds {
                sleep(Duration::from_secs(1)).await;
            }
        };

        pass(610).await;
        assert!(is_open());
        let mut answer = Vec::new();
        let _ = TcpStream::from_std(unread).unwrap().read_to_end(&mut answer).await;
        assert!(answer.len() < LARGE);
        pass(120).await;
        assert!(!is_open());
    }
}
