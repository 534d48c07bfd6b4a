//! The names and ports of the components, which SubChains and Committers use to find each other.
//!
//! A component is a set of pods that run the same program. Its name is also the suffix of its
//! workload, ConfigMap, Service and NetworkPolicy.

/// The component that runs a SubChain's replicas.
pub(crate) const ORDERING: &str = "ordering";
pub(crate) const SIDECAR: &str = "sidecar";
pub(crate) const COORDINATOR: &str = "coordinator";
pub(crate) const VERIFIER: &str = "verifier";
pub(crate) const VC: &str = "vc";
pub(crate) const QUERY: &str = "query";
pub(crate) const HISTORY: &str = "history";
pub(crate) const POSTGRES: &str = "postgres";

/// The suffix of the Secret with a SubChain's generated API keys.
pub(crate) const API_KEYS_SECRET: &str = "api-keys";
/// The suffix of the Secret with the part of a chain's identity that its ordering pods mount.
pub(crate) const ORDERING_KEYS: &str = "ordering-keys";
/// The suffix of the Secret with the part that a chain's backups and peers mount. It has no private
/// key.
pub(crate) const PUBLIC_KEYS: &str = "public-keys";
/// The suffix of a Committer's Secret with the part that its sidecar mounts.
pub(crate) const SIDECAR_KEYS: &str = "sidecar-keys";
/// The suffix of a SubChain's Service that selects the sidecars of all its Committers. The ordering
/// pods call this Service, so their settings do not change when a Committer is added.
pub(crate) const OUTCOMES: &str = "outcomes";
/// The suffix of a SubChain's Service that selects the query pods of all its Committers.
pub(crate) const STATE_READS: &str = "state-reads";
/// The suffix of a SubChain's Service that selects the history pods of all its Committers.
pub(crate) const SEARCHES: &str = "searches";

pub(crate) const ORDERING_PORT: Port = Port::grpc(7050);
pub(crate) const SIDECAR_PORT: Port = Port::grpc(4001);
pub(crate) const QUERY_PORT: Port = Port::grpc(7001);
/// The port of the query pods to which a SubChain passes on requests for state.
pub(crate) const STATE_READS_PORT: Port = Port { name: FOR_SUBCHAIN, number: 7002 };
/// The port of the history pod to which a SubChain passes on searches.
pub(crate) const SEARCHES_PORT: Port = Port { name: FOR_SUBCHAIN, number: 8001 };
/// The name of those two ports. They ask for no API key, so only the SubChain may reach them.
pub(crate) const FOR_SUBCHAIN: &str = "subchain";
/// The port of the REST API, on both ordering and query pods.
pub(crate) const REST_PORT: Port = Port { name: "rest", number: 2661 };

/// A named port of a container.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Port {
    pub(crate) name: &'static str,
    pub(crate) number: u16,
}

impl Port {
    pub(crate) const fn grpc(number: u16) -> Self {
        Self { name: "grpc", number }
    }

    pub(crate) const fn metrics(number: u16) -> Self {
        Self { name: "metrics", number }
    }
}
