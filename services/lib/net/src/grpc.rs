//! The one way to dial a gRPC service.

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use selvage_config::{Endpoint, Tls};
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tower::BoxError;

use crate::{CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, STREAM_WINDOW_BYTES, tls};

pub use crate::tls::Roots;
pub use tonic::transport::Channel;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Dead peers are found by TCP, since Go's gRPC servers cut off clients that ping them.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));
/// Keep-alives are not sent while data awaits its acknowledgement. Left to itself, Linux sends that
/// data again for a quarter of an hour before it gives up.
#[cfg(target_os = "linux")]
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);

/// One instance of a service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    /// Its name, which its certificate must carry.
    pub endpoint: Endpoint,
    /// Its own address, where the name stands for several instances.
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

/// A channel to `target`. It connects at the first call, and again after a break.
pub fn dial(target: impl Into<Target>, tls: &Tls) -> Channel {
    dial_trusting(target, tls, &Roots::default())
}

/// As [`dial`], also trusting `roots`.
pub fn dial_trusting(target: impl Into<Target>, tls: &Tls, roots: &Roots) -> Channel {
    let mut target = target.into();
    if target.endpoint.host.is_empty() {
        target.endpoint.host = "localhost".into();
    }
    // The connector ignores this URI, so a host that makes none fails there, with its own name.
    let endpoint = Channel::from_shared(format!("http://{}", target.endpoint))
        .unwrap_or_else(|_| Channel::from_static("http://invalid"));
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

/// Asks the standard health service whether the instance can take work.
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

    use selvage_config::{Server, TlsMode};
    use selvage_identity::{Authority, Validity};
    use selvage_serve::Listener;
    use tokio_util::sync::CancellationToken;
    use tonic::service::Routes;

    use super::*;

    /// Writes a certificate for `127.0.0.1` from `authority`, which it also trusts, into `directory`.
    fn mtls(directory: &Path, authority: &Authority) -> Tls {
        let leaf = authority.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
        let write = |name, pem: &str| {
            let path = directory.join(name);
            fs::write(&path, pem).unwrap();
            // The file system's own clock can be too coarse to show a rewrite.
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
