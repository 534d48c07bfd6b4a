//! Listening and dialling.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Interval, section};

section! {
    /// A listener.
    Server {
        /// Where it listens.
        endpoint: Endpoint = Endpoint::loopback(0),
        /// Its certificate, and whose it accepts.
        tls: Tls = Tls::default(),
        /// Which clients it serves.
        clients: Clients = Clients::default(),
        /// A limit on unary gRPC calls.
        rate_limit: RateLimit = RateLimit::default(),
        /// The most streaming gRPC calls at a time. 0 is 256 in the ordering service and the
        /// sidecar, and no limit in the services behind the sidecar.
        max_concurrent_streams: usize = 0,
        /// How it finds dead clients.
        keep_alive: KeepAlive = KeepAlive::default(),
    }
}

impl Server {
    /// A plain listener on a loopback port.
    pub fn loopback(port: u16) -> Self {
        Self { endpoint: Endpoint::loopback(port), ..Self::default() }
    }
}

section! {
    /// Which clients a listener serves, where its TLS mode alone does not settle that.
    Clients {
        /// Under `mtls`, the DNS names of which a client's certificate must carry one. An empty list
        /// admits every certificate from a trusted authority.
        names: Vec<String> = Vec::new(),
        /// Authorities whose certificates need none of `names`.
        exempt_ca_cert_paths: Vec<PathBuf> = Vec::new(),
        /// Under `tls`, also answer plain connections that come from a loopback address.
        plain_from_loopback: bool = false,
        /// Lets a coordinator, verifier or VC listen beyond loopback without `mtls`. Whoever can
        /// connect to it can then write any state.
        unauthenticated: bool = false,
    }
}

section! {
    /// A token bucket.
    RateLimit {
        /// 0 is no limit.
        requests_per_second: u32 = 0,
        /// How many calls may come at once. 0 is one second's worth.
        burst: u32 = 0,
    }
}

section! {
    /// HTTP/2 pings from a server.
    KeepAlive {
        /// Their timing.
        params: Pings = Pings::default(),
    }
}

section! {
    /// When a server pings.
    Pings {
        /// The quiet time before a ping.
        time: Interval = Interval::seconds(20),
        /// The wait for its answer, after which the connection is closed.
        timeout: Interval = Interval::seconds(20),
    }
}

/// Who proves their identity on a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TlsMode {
    /// Nobody: the connection is plain.
    #[default]
    #[serde(alias = "")]
    None,
    /// The server.
    Tls,
    /// Both sides.
    Mtls,
}

section! {
    /// One side's TLS settings. The files are PEM, and a change applies from the next connection.
    Tls {
        /// `none`, `tls` or `mtls`.
        mode: TlsMode = TlsMode::None,
        /// This side's certificate chain.
        cert_path: Option<PathBuf> = None,
        /// This side's private key.
        key_path: Option<PathBuf> = None,
        /// The authorities that vouch for the other side.
        ca_cert_paths: Vec<PathBuf> = Vec::new(),
        /// More of them, under the name that Fabric-X 1.0.0 uses for orderers.
        common_ca_cert_paths: Vec<PathBuf> = Vec::new(),
    }
}

section! {
    /// The way to another service, or to a pool of them.
    Client {
        /// One instance.
        endpoint: Option<Endpoint> = None,
        /// Several.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// A name with one address per instance, such as a headless Service's. It is looked up
        /// again every few seconds.
        discovery: Option<Endpoint> = None,
        /// This side's certificate, and whose it accepts.
        tls: Tls = Tls::default(),
        /// The pauses between attempts to connect.
        reconnect: Retry = Retry::default(),
    }
}

impl Client {
    /// Plain connections to these instances.
    pub fn to(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        Self { endpoints: endpoints.into_iter().collect(), ..Self::default() }
    }

    /// The instances that are named one by one.
    pub fn listed(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoint.iter().chain(&self.endpoints)
    }

    /// Whether it names no instance at all.
    pub fn is_empty(&self) -> bool {
        self.discovery.is_none() && self.listed().next().is_none()
    }
}

section! {
    /// Growing pauses between attempts.
    Retry {
        /// The first pause.
        initial_interval: Interval = Interval::millis(50),
        /// How much each pause grows.
        multiplier: f32 = 1.5,
        /// Where pauses stop growing. Each is then stretched at random, by up to as much again.
        max_interval: Interval = Interval::seconds(2),
        /// How long to keep trying. 0 is for ever.
        max_elapsed_time: Interval = Interval::seconds(0),
    }
}
