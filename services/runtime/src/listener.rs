//! The one way to listen, for gRPC and HTTP alike.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use selvage_config::{Endpoint, Server};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::{
    CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, Readiness, STREAM_WINDOW_BYTES, metrics, tls,
};

/// Further connections wait in the kernel's backlog.
const CONNECTIONS_MAX: usize = 10_000;
/// How long a client may take over its handshake, or over the head of a request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// How long calls in progress may go on after a stop.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A bound port, with its TLS settings.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    config: Server,
    tls: Option<tls::Acceptor>,
    roots: tls::Roots,
    readiness: Readiness,
    _certificate: Option<metrics::Observed>,
}

/// Why a [`Listener`] could not be made.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    /// The port is taken, or the host is not this machine.
    #[error("cannot listen on {0}")]
    Bind(Endpoint, #[source] io::Error),
    /// Its TLS settings cannot be used.
    #[error("cannot set up TLS for {0}")]
    Tls(Endpoint, #[source] tls::Error),
}

impl Listener {
    /// Binds the port and loads the TLS files. The listener starts out not ready.
    pub async fn bind(config: &Server) -> Result<Self, ListenError> {
        let Endpoint { host, port } = &config.endpoint;
        let roots = tls::Roots::default();
        let tls = tls::Acceptor::new(&config.tls, roots.clone())
            .map_err(|error| ListenError::Tls(config.endpoint.clone(), error))?;
        let socket = if host.is_empty() {
            let every: [SocketAddr; 2] =
                [(Ipv6Addr::UNSPECIFIED, *port).into(), (Ipv4Addr::UNSPECIFIED, *port).into()];
            TcpListener::bind(&every[..]).await
        } else {
            TcpListener::bind((host.as_str(), *port)).await
        };
        let (address, socket) = socket
            .and_then(|socket| Ok((socket.local_addr()?, socket)))
            .map_err(|error| ListenError::Bind(config.endpoint.clone(), error))?;
        let readiness = Readiness::default();
        let _certificate = tls.is_some().then(|| metrics::observe_certificate(&config.tls));
        Ok(Self { socket, address, config: config.clone(), tls, roots, readiness, _certificate })
    }

    /// Where it listens, with the port that it was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The switch behind its health answers.
    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Authorities that it trusts for client certificates, beside those in its settings.
    pub fn client_roots(&self) -> tls::Roots {
        self.roots.clone()
    }

    /// Serves `routes` and the gRPC health service until `stop`.
    pub async fn serve_grpc(self, routes: Routes, stop: CancellationToken) {
        let (reporter, health) = tonic_health::server::health_reporter();
        let router = routes.add_service(health).prepare().into_axum_router();
        let router = crate::limits::on_grpc(router, &self.config);
        let readiness = self.readiness();
        tokio::select! {
            // The reporter goes first, so that no call sees the health service's default.
            biased;
            () = readiness.report(reporter) => {}
            () = self.serve_http(router, stop) => {}
        }
    }

    /// Serves `router` over HTTP/1 and HTTP/2 until `stop`, then lets calls finish for a moment.
    pub async fn serve_http(self, router: Router, stop: CancellationToken) {
        let http = self.protocol();
        let shared = Arc::new(Shared { http, router: router.with_state(()), tls: self.tls, stop });
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = shared.stop.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept(), if connections.len() < CONNECTIONS_MAX => {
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
        let mut http = Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT);
        http.http2()
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .keep_alive_interval(Some(pings.time.0).filter(|time| !time.is_zero()))
            .keep_alive_timeout(pings.timeout.0.max(Duration::from_secs(1)));
        http
    }
}

/// What all connections of one listener have in common.
struct Shared {
    http: Builder<TokioExecutor>,
    router: Router,
    tls: Option<tls::Acceptor>,
    stop: CancellationToken,
}

impl Shared {
    async fn connection(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        let served = async {
            stream.set_nodelay(true)?;
            timeout(GREETING_TIMEOUT, stream.peek(&mut [0])).await??;
            match &self.tls {
                Some(tls) => {
                    self.calls(timeout(GREETING_TIMEOUT, tls.accept(stream)).await??).await
                }
                None => self.calls(stream).await,
            }
        };
        if let Err(error) = served.await {
            tracing::debug!(%peer, %error, "connection ended");
        }
    }

    async fn calls<S>(&self, stream: S) -> Result<(), axum::BoxError>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let service = TowerToHyperService::new(self.router.clone());
        let mut connection =
            std::pin::pin!(self.http.serve_connection(TokioIo::new(stream), service));
        if let Some(ended) = self.stop.run_until_cancelled(connection.as_mut()).await {
            return ended;
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}
