//! The settings of a Committer's services, except for the history service.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{
    ByteSize, Client, Database, Endpoint, Interval, Logging, Openid, P256Implementation, Retry,
    Server, Tls, section,
};

section! {
    /// The settings of `selvage start sidecar`.
    Sidecar {
        /// The gRPC listener.
        server: Server = Server::loopback(4001),
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2114),
        /// The log level and format.
        logging: Logging = Logging::default(),
        /// How to reach the coordinator.
        committer: Client = Client::default(),
        /// The ordering service from which blocks are fetched.
        orderer: Orderer = Orderer::default(),
        /// Where blocks are stored.
        ledger: Ledger = Ledger::default(),
        /// How often the last committed block is recorded in the database. After a restart, the
        /// blocks since then are processed again.
        last_committed_block_set_interval: Interval = Interval::seconds(1),
        /// The most transactions that may be waiting for their status.
        waiting_txs_limit: usize = 100_000,
        /// How to treat a config update that has no transaction id of its own.
        config_without_id: ConfigWithoutId = ConfigWithoutId::Apply,
        /// Limits on subscriptions to notifications.
        notification: Notification = Notification::default(),
        /// A PEM file with the chain's outcome key, which signs statuses for receipts. It may hold
        /// several keys, and is read again for each receipt.
        outcome_key_path: Option<PathBuf> = None,
    }
}

/// How to treat a config update that has no transaction id of its own. Fabric-X's orderer writes
/// such updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConfigWithoutId {
    /// Commit it, under the id of the update that it contains.
    Apply,
    /// Reject it with status 102, as Fabric-X's committer does.
    Reject,
}

section! {
    /// How a sidecar fetches blocks from the ordering service.
    Orderer {
        /// The addresses to fetch blocks from. They override the endpoints in the channel config.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// `BFT` also watches the other orderer parties, to detect a source that withholds blocks.
        /// `CFT` does not.
        fault_tolerance_level: String = "BFT".into(),
        /// A config block that supplies endpoints and TLS roots until the ledger has a newer one.
        latest_known_config_block_path: Option<PathBuf> = None,
        /// The identity that signs requests for blocks.
        identity: MspIdentity = MspIdentity::default(),
        /// The sidecar's certificate, and CAs to trust in addition to those in the channel config.
        tls: Tls = Tls::default(),
        /// The backoff between attempts to connect.
        reconnect: Retry = Retry::default(),
        /// How long the source may lag behind other parties, per block, before the sidecar switches
        /// to another source.
        suspicion_grace_period_per_block: Interval = Interval::seconds(1),
    }
}

section! {
    /// A signing identity in Fabric's directory layout.
    MspIdentity {
        /// The MSP id of the identity's organisation.
        msp_id: String = String::new(),
        /// The directory that contains `signcerts` and `keystore`.
        msp_dir: Option<PathBuf> = None,
    }
}

section! {
    /// A sidecar's block store.
    Ledger {
        /// The directory that holds the blocks.
        path: PathBuf = "./ledger/".into(),
        /// How many bytes of the newest blocks stay on the disk. Older ones are fetched from the
        /// orderer when they are needed, so it must keep them for ever. By default all blocks stay.
        keep_bytes: Option<ByteSize> = None,
        /// The size of the files in which blocks are stored and pruned, from 4KiB to 256MiB.
        segment_bytes: ByteSize = ByteSize(32 << 20),
    }
}

section! {
    /// Limits on a sidecar's subscribers.
    Notification {
        /// The longest time for which a subscription lasts.
        max_timeout: Interval = Interval::seconds(60),
        /// The most transaction ids that all clients together may be waiting for.
        max_active_tx_ids: usize = 100_000,
        /// The most transaction ids in one request.
        max_tx_ids_per_request: usize = 1000,
        /// How long a client may stop reading before its stream is closed.
        stream_write_timeout: Interval = Interval::seconds(30),
    }
}

section! {
    /// The settings of `selvage start coordinator`.
    Coordinator {
        /// The gRPC listener.
        server: Server = Server::loopback(9001),
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2119),
        /// The log level and format.
        logging: Logging = Logging::default(),
        /// How to reach the verifiers.
        verifier: Client = Client::default(),
        /// How to reach the validator-committers (VCs).
        validator_committer: Client = Client::default(),
        /// When the dependency graph releases a transaction that depends on others.
        release: Release = Release::Runs,
        /// How long a verifier or VC with outstanding batches may stay silent before they are sent
        /// to other instances.
        batch_deadline: Interval = Interval::seconds(30),
        /// The limits of the dependency graph.
        dependency_graph: DependencyGraph = DependencyGraph::default(),
        /// The capacity, in batches, of each of the five channels between the coordinator's stages.
        per_channel_buffer_size_per_goroutine: usize = 10,
    }
}

/// When the dependency graph releases a transaction that depends on others. The choice affects
/// speed, and never the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    /// Only after all of its dependencies have their final status.
    Waves,
    /// Also in the same batch as its dependencies, if the VCs support such batches.
    Runs,
}

section! {
    /// The limits of the coordinator's dependency graph.
    DependencyGraph {
        /// How many batches the local stage, which finds the dependencies within a batch, processes
        /// in parallel.
        num_of_local_dep_constructors: usize = 1,
        /// The most unfinished transactions. At this limit the coordinator stops reading from the
        /// sidecar.
        waiting_txs_limit: usize = 100_000,
        /// The most transactions in a batch for the local stage.
        chunk_size: usize = 500,
        /// The most transactions in a batch that the graph releases.
        release_size: usize = 2000,
    }
}

section! {
    /// The settings of `selvage start verifier`.
    Verifier {
        /// The gRPC listener.
        server: Server = Server::loopback(5001),
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2115),
        /// The log level and format.
        logging: Logging = Logging::default(),
        /// The most threads that check signatures. 0 means one per core.
        parallelism: usize = 0,
        /// The most memory, in bytes, for the precomputed tables of frequently used keys.
        key_table_bytes: usize = 64 << 20,
        /// Which code verifies the P-256 signatures of frequently used keys.
        p256_implementation: P256Implementation = P256Implementation::Auto,
        /// Whether endorsements cover a transaction's metadata, as they do from Fabric-X 1.0.3.
        metadata_signed: bool = true,
    }
}

section! {
    /// The settings of `selvage start vc`.
    Vc {
        /// The gRPC listener.
        server: Server = Server::loopback(6001),
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2116),
        /// The log level and format.
        logging: Logging = Logging::default(),
        /// The database to commit to.
        database: Database = Database::default(),
        /// Limits on the size and concurrency of commits.
        resource_limits: ResourceLimits = ResourceLimits::default(),
    }
}

section! {
    /// Limits on the size and concurrency of a VC's commits.
    ResourceLimits {
        /// The most database transactions in progress for one stream.
        max_workers_for_committer: usize = 2,
        /// The most waiting transactions that are merged into one database transaction.
        max_transaction_batch_size: usize = 5000,
    }
}

section! {
    /// The settings of `selvage start query`.
    Query {
        /// The gRPC listener.
        server: Server = Server::loopback(7001),
        /// The listener for JSON over HTTP. If it is not set, the service offers only gRPC.
        rest: Option<Server> = None,
        /// The file of API keys that the `rest` listener requires.
        api_keys_path: Option<PathBuf> = None,
        /// The OpenID providers whose tokens the `rest` listener accepts.
        openid: Openid = Openid::default(),
        /// The namespace to which the SubChain writes its events. A key with `entity_prefixes` may
        /// read no other.
        namespace: String = "events".into(),
        /// The listener to which the SubChain passes on its clients' requests for state. It asks
        /// for no API key, so only the SubChain may be able to reach it.
        subchain: Option<Server> = None,
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2117),
        /// The log level and format.
        logging: Logging = Logging::default(),
        /// The database to read from.
        database: Database = Database::default(),
        /// Views whose first reads fall within this time of each other share one database snapshot.
        view_aggregation_window: Interval = Interval::millis(100),
        /// The most views that share one snapshot.
        max_aggregated_views: usize = 1024,
        /// The most views that may be open at once.
        max_active_views: usize = 4096,
        /// The longest time for which a view stays open.
        max_view_timeout: Interval = Interval::seconds(10),
        /// The most keys or transaction ids in one request.
        max_request_keys: usize = 10_000,
        /// How often the organisations' TLS roots are read from the channel config.
        tls_refresh_interval: Interval = Interval::seconds(60),
    }
}
