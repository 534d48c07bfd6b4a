//! The five services of a Committer.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Client, Database, Endpoint, Interval, Logging, Retry, Server, Tls, section};

section! {
    /// `selvage start sidecar`.
    Sidecar {
        /// Its gRPC listener.
        server: Server = Server::loopback(4001),
        /// Its listener for metrics and probes.
        monitoring: Server = Server::loopback(2114),
        /// Its log.
        logging: Logging = Logging::default(),
        /// The coordinator.
        committer: Client = Client::default(),
        /// Where blocks come from.
        orderer: Orderer = Orderer::default(),
        /// Where blocks are kept.
        ledger: Ledger = Ledger::default(),
        /// How often progress is recorded in the database. A restart repeats the blocks since.
        last_committed_block_set_interval: Interval = Interval::seconds(1),
        /// The most transactions that may await their status.
        waiting_txs_limit: usize = 100_000,
        /// What a config update with no transaction id of its own does.
        config_without_id: ConfigWithoutId = ConfigWithoutId::Apply,
        /// Limits on subscriptions.
        notification: Notification = Notification::default(),
    }
}

/// What a config update with no transaction id of its own does. Fabric-X's orderer writes them so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConfigWithoutId {
    /// It commits, under the id of the update inside it.
    Apply,
    /// It gets status 102, as from Fabric-X's committer.
    Reject,
}

section! {
    /// The ordering service that a sidecar follows.
    Orderer {
        /// Where to ask for blocks, in place of the endpoints in the channel config.
        endpoints: Vec<Endpoint> = Vec::new(),
        /// `BFT` to watch the other parties for blocks that the source withholds, or `CFT`.
        fault_tolerance_level: String = "BFT".into(),
        /// A config block to take endpoints and TLS roots from, until the ledger has a newer one.
        latest_known_config_block_path: Option<PathBuf> = None,
        /// Who signs requests for blocks.
        identity: MspIdentity = MspIdentity::default(),
        /// The sidecar's certificate, and roots beside those in the channel config.
        tls: Tls = Tls::default(),
        /// The pauses between attempts to connect.
        reconnect: Retry = Retry::default(),
        /// How long the source may lag other parties, per block, before it is replaced.
        suspicion_grace_period_per_block: Interval = Interval::seconds(1),
    }
}

section! {
    /// A signing identity in Fabric's directory layout.
    MspIdentity {
        /// Its organisation's MSP id.
        msp_id: String = String::new(),
        /// The directory with `signcerts` and `keystore`.
        msp_dir: Option<PathBuf> = None,
    }
}

section! {
    /// A sidecar's block store.
    Ledger {
        /// Its directory.
        path: PathBuf = "./ledger/".into(),
    }
}

section! {
    /// Limits on a sidecar's subscribers.
    Notification {
        /// The longest that a subscription lasts.
        max_timeout: Interval = Interval::seconds(60),
        /// The most ids that all clients together may await.
        max_active_tx_ids: usize = 100_000,
        /// The most ids in one request.
        max_tx_ids_per_request: usize = 1000,
        /// How long a reader may stall before it is cut off.
        stream_write_timeout: Interval = Interval::seconds(30),
    }
}

section! {
    /// `selvage start coordinator`.
    Coordinator {
        /// Its gRPC listener.
        server: Server = Server::loopback(9001),
        /// Its listener for metrics and probes.
        monitoring: Server = Server::loopback(2119),
        /// Its log.
        logging: Logging = Logging::default(),
        /// The verifier pool.
        verifier: Client = Client::default(),
        /// The VC pool.
        validator_committer: Client = Client::default(),
        /// When a transaction may follow those that it depends on.
        release: Release = Release::Runs,
        /// How long a verifier or VC may owe answers and give none, before its work goes to others.
        batch_deadline: Interval = Interval::seconds(30),
        /// The graph's limits.
        dependency_graph: DependencyGraph = DependencyGraph::default(),
        /// How many batches each of the five channels holds.
        per_channel_buffer_size_per_goroutine: usize = 10,
    }
}

/// When a transaction may follow those that it depends on. The results are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    /// Once each of them has its final status.
    Waves,
    /// Also in the same batch as them, if the VCs can take that.
    Runs,
}

section! {
    /// The coordinator's dependency graph.
    DependencyGraph {
        /// How many batches the local stage works on at a time.
        num_of_local_dep_constructors: usize = 1,
        /// The most unfinished transactions. At this limit the coordinator stops reading.
        waiting_txs_limit: usize = 100_000,
        /// The most transactions in a batch for the local stage.
        chunk_size: usize = 500,
        /// The most transactions in a batch that the graph releases.
        release_size: usize = 2000,
    }
}

section! {
    /// `selvage start verifier`.
    Verifier {
        /// Its gRPC listener.
        server: Server = Server::loopback(5001),
        /// Its listener for metrics and probes.
        monitoring: Server = Server::loopback(2115),
        /// Its log.
        logging: Logging = Logging::default(),
        /// The most threads that check signatures. 0 is one per core.
        parallelism: usize = 0,
        /// The most memory, in bytes, for the tables that make frequent keys fast.
        key_table_bytes: usize = 64 << 20,
        /// Whether endorsements cover a transaction's metadata, as they do from Fabric-X 1.0.3.
        metadata_signed: bool = true,
    }
}

section! {
    /// `selvage start vc`.
    Vc {
        /// Its gRPC listener.
        server: Server = Server::loopback(6001),
        /// Its listener for metrics and probes.
        monitoring: Server = Server::loopback(2116),
        /// Its log.
        logging: Logging = Logging::default(),
        /// Where it commits.
        database: Database = Database::default(),
        /// How much it commits at a time.
        resource_limits: ResourceLimits = ResourceLimits::default(),
    }
}

section! {
    /// How much a VC commits at a time.
    ResourceLimits {
        /// The most database transactions in progress for one stream.
        max_workers_for_committer: usize = 2,
        /// How many waiting transactions may be joined into one database transaction.
        max_transaction_batch_size: usize = 5000,
    }
}

section! {
    /// `selvage start query`.
    Query {
        /// Its gRPC listener.
        server: Server = Server::loopback(7001),
        /// Its listener for JSON over HTTP. Left out, it serves none.
        rest: Option<Server> = None,
        /// The API keys that `rest` asks for.
        api_keys_path: Option<PathBuf> = None,
        /// Its listener for metrics and probes.
        monitoring: Server = Server::loopback(2117),
        /// Its log.
        logging: Logging = Logging::default(),
        /// Where it reads.
        database: Database = Database::default(),
        /// Views that first read within this time of each other share one snapshot.
        view_aggregation_window: Interval = Interval::millis(100),
        /// The most views that share one snapshot.
        max_aggregated_views: usize = 1024,
        /// The most open views.
        max_active_views: usize = 4096,
        /// The longest that a view lasts.
        max_view_timeout: Interval = Interval::seconds(10),
        /// The most keys or ids in one request.
        max_request_keys: usize = 10_000,
        /// How often the organisations' TLS roots are read from the channel config.
        tls_refresh_interval: Interval = Interval::seconds(60),
    }
}
