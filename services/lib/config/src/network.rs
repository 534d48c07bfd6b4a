//! The settings of listeners and of connections to other services.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Interval, section};

section! {
    /// The settings of one listener.
    Server {
        /// The address to listen on.
        endpoint: Endpoint = Endpoint::loopback(0),
        /// The listener's certificate, and the CAs that it trusts for client certificates.
        tls: Tls = Tls::default(),
        /// Which clients the listener accepts.
        clients: Clients = Clients::default(),
        /// A rate limit on unary gRPC calls.
        rate_limit: RateLimit = RateLimit::default(),
        /// The most concurrent streaming gRPC calls. 0 means 256 in the ordering service and the
        /// sidecar, and no limit in the services behind the sidecar.
        max_concurrent_streams: usize = 0,
        /// How the listener detects dead clients.
        keep_alive: KeepAlive = KeepAlive::default(),
    }
}

impl Server {
    /// Returns the settings of a listener without TLS on a loopback port.
    pub fn loopback(port: u16) -> Self {
        Self { endpoint: Endpoint::loopback(port), ..Self::default() }
    }

    /// Returns whether a listener that is bound to `address` keeps out all but its intended clients.
    /// It does if it is on loopback, if it admits only named certificates, or if the user has
    /// declared the network to be trusted.
    pub fn is_private(&self, address: SocketAddr) -> bool {
        let admits_only_named = self.tls.mode == TlsMode::Mtls && !self.clients.names.is_empty();
        admits_only_named || self.clients.unauthenticated || address.ip().is_loopback()
    }
}

section! {
    /// Which clients a listener accepts, beyond what its TLS mode decides.
    Clients {
        /// Under `mtls`, a client's certificate must be valid for one of these names. An empty list
        /// accepts every certificate from a trusted CA.
        names: Vec<String> = Vec::new(),
        /// CAs whose certificates are accepted without matching `names`.
        exempt_ca_cert_paths: Vec<PathBuf> = Vec::new(),
        /// Under `tls`, whether to also accept unencrypted connections from a loopback address.
        plain_from_loopback: bool = false,
        /// Lets an internal listener, such as a VC's or the history service's, listen beyond
        /// loopback without `mtls`. Anyone who can connect can then write state, or read every event.
        unauthenticated: bool = false,
    }
}

section! {
    /// A rate limit, enforced with a token bucket.
    RateLimit {
        /// The sustained rate. 0 means no limit.
        requests_per_second: u32 = 0,
        /// How many requests may arrive at once. 0 means one second's worth.
        burst: u32 = 0,
    }
}

section! {
    /// The HTTP/2 pings with which a server detects dead clients.
    KeepAlive {
        /// The timing of the pings.
        params: KeepAliveParams = KeepAliveParams::default(),
    }
}

section! {
    /// The timing of a server's HTTP/2 pings.
    KeepAliveParams {
        /// How long a connection may be silent before the server sends a ping.
        time: Interval = Interval::seconds(20),
        /// How long the server waits for the reply before it closes the connection.
        timeout: Interval = Interval::seconds(20),
    }
}

/// Which sides of a connection authenticate with a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TlsMode {
    /// Neither side: the connection is not encrypted.
    #[default]
    #[serde(alias = "")]
    None,
    /// Only the server.
    Tls,
    /// Both the server and the client.
    Mtls,
}

section! {
    /// The TLS settings of one side of a connection. The files are in PEM. If they are replaced,
    /// new connections use the new content.
    Tls {
        /// `none`, `tls` or `mtls`.
        mode: TlsMode = TlsMode::None,
        /// This side's certificate chain.
        cert_path: Option<PathBuf> = None,
        /// This side's private key.
        key_path: Option<PathBuf> = None,
        /// The CAs that may issue the other side's certificate.
        ca_cert_paths: Vec<PathBuf> = Vec::new(),
        /// Additional CAs, under the key that Fabric-X 1.0.0 uses for orderers.
        common_ca_cert_paths: Vec<PathBuf> = Vec::new(),
    }
}

section! {
    /// How to reach another service, or a pool of its instances.
    Client {
        /// The address of a single instance.
        endpoint: Option<Endpoint> = None,
        /// The addresses of several instances.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// A DNS name that resolves to one address per instance, such as that of a headless
        /// Service. It is looked up again every few seconds.
        discovery: Option<Endpoint> = None,
        /// The CAs to trust and the client certificate to present.
        tls: Tls = Tls::default(),
        /// The backoff between attempts to connect.
        reconnect: Retry = Retry::default(),
    }
}

impl Client {
    /// Returns the settings for connections without TLS to these instances.
    pub fn to(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        Self { endpoints: endpoints.into_iter().collect(), ..Self::default() }
    }

    /// Returns the instances in `endpoint` and `endpoints`, without those found by `discovery`.
    pub fn listed(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoint.iter().chain(&self.endpoints)
    }

    /// Returns whether none of `endpoint`, `endpoints` and `discovery` is set.
    pub fn is_empty(&self) -> bool {
        self.discovery.is_none() && self.listed().next().is_none()
    }
}

section! {
    /// Exponential backoff between attempts.
    Retry {
        /// The first pause.
        initial_interval: Interval = Interval::millis(50),
        /// The factor by which each pause exceeds the one before.
        multiplier: f32 = 1.5,
        /// The longest pause, before random jitter lengthens it by up to 100%.
        max_interval: Interval = Interval::seconds(2),
        /// How long to keep trying. 0 means for ever.
        max_elapsed_time: Interval = Interval::seconds(0),
    }
}
