//! Connects to gRPC services. Every gRPC client in Selvage dials through this module.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use selvage_config::{Endpoint, Tls, TlsMode};
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic::transport::Uri;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tower::BoxError;

use crate::{CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, STREAM_WINDOW_BYTES, tls};

pub use crate::tls::Roots;
pub use tonic::transport::Channel;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// TCP keep-alives detect dead peers. HTTP/2 pings cannot be used, because Go's gRPC servers
/// disconnect clients that ping them.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));
/// How long sent data may stay unacknowledged. TCP sends no keep-alives in that state, and by
/// default Linux retransmits for a quarter of an hour before it gives up.
#[cfg(target_os = "linux")]
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);

/// One instance of a service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// The instance's host name and port. Its TLS certificate must be valid for that host.
    pub endpoint: Endpoint,
    /// The address to connect to, if the host name resolves to several instances.
    pub address: Option<SocketAddr>,
}

impl From<Endpoint> for Target {
    fn from(endpoint: Endpoint) -> Self {
        Self { endpoint, address: None }
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Endpoint::from(address).into()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(f, "{} ({address})", self.endpoint),
            None => self.endpoint.fmt(f),
        }
    }
}

/// Returns a channel to `target`. It connects at the first call, and reconnects after a failure.
pub fn dial(target: impl Into<Target>, tls: &Tls) -> Channel {
    dial_trusting(target, tls, &Roots::default())
}

/// Like [`dial`], but also trusts the CAs in `roots`.
pub fn dial_trusting(target: impl Into<Target>, tls: &Tls, roots: &Roots) -> Channel {
    let mut target = target.into();
    if target.endpoint.host.is_empty() {
        target.endpoint.host = "localhost".into();
    }
    // The connector does not use these URIs. If the host is not valid in a URI, a placeholder
    // stands in, and connecting then fails with an error about the real host.
    let uri = |scheme| {
        let uri = format!("{scheme}://{}", target.endpoint).parse();
        uri.unwrap_or_else(|_| Uri::from_static("http://invalid"))
    };
    // The origin sets each request's `:scheme`. The channel's own URI must stay `http`, because the
    // connector does the TLS handshake and tonic must not attempt another.
    let origin = uri(if tls.mode == TlsMode::None { "http" } else { "https" });
    let endpoint = Channel::builder(uri("http")).origin(origin);
    let route = Arc::new((target, tls.clone(), roots.clone()));
    let connector = tower::service_fn(move |_| {
        let route = Arc::clone(&route);
        async move {
            let stream = timeout(CONNECT_TIMEOUT, connect(&route.0, &route.1, &route.2)).await??;
            Ok::<_, BoxError>(TokioIo::new(stream))
        }
    });
    endpoint
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES_MAX)
        .connect_with_connector_lazy(connector)
}

/// Asks the standard gRPC health service whether the instance is ready for work.
pub async fn check_health(channel: Channel) -> tonic::Result<()> {
    let mut client = HealthClient::new(channel);
    let answer = timeout(CONNECT_TIMEOUT, client.check(HealthCheckRequest::default()))
        .await
        .map_err(|_| tonic::Status::deadline_exceeded("it does not answer a health check"))??;
    match answer.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        _ => Err(tonic::Status::unavailable("it is not ready")),
    }
}

async fn connect(
    Target { endpoint, address }: &Target,
    tls: &Tls,
    roots: &Roots,
) -> Result<Either<TcpStream, TlsStream<TcpStream>>, BoxError> {
    let stream = match address {
        Some(address) => TcpStream::connect(address).await?,
        None => TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?,
    };
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    #[cfg(target_os = "linux")]
    SockRef::from(&stream).set_tcp_user_timeout(Some(SILENCE_TIMEOUT))?;
    let Some(mut config) = tls::client(tls, roots)? else {
        return Ok(Either::Left(stream));
    };
    config.alpn_protocols = vec![b"h2".into()];
    let name = ServerName::try_from(endpoint.host.clone())?;
    Ok(Either::Right(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path, time::SystemTime};

    use selvage_config::Server;
    use selvage_identity::{Authority, Validity};
    use selvage_serve::Listener;
    use tokio_util::sync::CancellationToken;
    use tonic::service::Routes;

    use super::*;

    /// Writes mutual TLS files to `directory`: a certificate for `127.0.0.1` that `authority`
    /// issued, its key, and that CA's certificate.
    fn mtls(directory: &Path, authority: &Authority) -> Tls {
        let leaf = authority.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
        let write = |name, pem: &str| {
            let path = directory.join(name);
            fs::write(&path, pem).unwrap();
            // The file system's own timestamps can be too coarse to show that a file was rewritten.
            fs::File::open(&path).unwrap().set_modified(SystemTime::now()).unwrap();
            path
        };
        Tls {
            mode: TlsMode::Mtls,
            cert_path: Some(write("tls.crt", &leaf.certificate_pem)),
            key_path: Some(write("tls.key", &leaf.key_pem)),
            ca_cert_paths: vec![write("ca.crt", authority.certificate_pem())],
            ..Tls::default()
        }
    }

    #[tokio::test]
    async fn mtls_admits_only_its_own_authority_and_follows_replaced_files() {
        let [ours, other] =
            ["ours", "other"].map(|name| Authority::new(name, Validity::unlimited()));
        let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let [server, friend, stranger] = directories.each_ref().map(|directory| directory.path());
        let config = Server { tls: mtls(server, &ours), ..Server::loopback(0) };
        let listener = Listener::bind(&config).await.unwrap();
        let (address, readiness) = (listener.address(), listener.readiness());
        tokio::spawn(listener.serve_grpc(Routes::default(), CancellationToken::new()));
        let admits = async |tls: &Tls| check_health(dial(address, tls)).await.is_ok();

        let (friend, stranger) = (mtls(friend, &ours), mtls(stranger, &other));
        let refusal = check_health(dial(address, &friend)).await.unwrap_err();
        assert_eq!(refusal.message(), "it is not ready");
        readiness.set(true);
        selvage_testkit::eventually("readiness", async || admits(&friend).await.then_some(()))
            .await;
        assert!(!admits(&Tls::default()).await);
        assert!(!admits(&Tls { mode: TlsMode::Tls, ..friend.clone() }).await);
        assert!(
            !admits(&Tls { ca_cert_paths: friend.ca_cert_paths.clone(), ..stranger.clone() }).await
        );

        mtls(server, &other);
        assert!(admits(&stranger).await && !admits(&friend).await);
    }

    #[tokio::test]
    async fn scheme_of_a_request_says_whether_its_connection_has_tls() {
        let directory = tempfile::tempdir().unwrap();
        let secure = mtls(directory.path(), &Authority::new("ours", Validity::unlimited()));
        for (tls, scheme) in [(secure, "https"), (Tls::default(), "http")] {
            let config = Server { tls: tls.clone(), ..Server::loopback(0) };
            let listener = Listener::bind(&config).await.unwrap();
            let address = listener.address();
            let echo = async |uri: Uri| {
                tonic::Status::aborted(uri.to_string()).into_http::<axum::body::Body>()
            };
            let router = axum::Router::new().fallback(echo);
            tokio::spawn(listener.serve_http(router, CancellationToken::new()));

            let echoed = check_health(dial(address, &tls)).await.unwrap_err();
            let expected = format!("{scheme}://{address}/grpc.health.v1.Health/Check");
            assert_eq!(echoed.message(), expected);
        }
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn connection_gives_up_on_a_silent_peer_with_or_without_data_on_its_way() {
        let listener = Listener::bind(&Server::default()).await.unwrap();
        let stream = connect(&listener.address().into(), &Tls::default(), &Roots::default()).await;
        let Ok(Either::Left(stream)) = stream else { panic!("no plain connection") };
        let socket = SockRef::from(&stream);
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(SILENCE_TIMEOUT));
    }
}
