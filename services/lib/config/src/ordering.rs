//! The ordering service.

use std::path::PathBuf;

use crate::{
    Anchor, Client, CrossChain, Endpoint, Interval, Logging, RateLimit, Server, Tls, section,
};

section! {
    /// `selvage start ordering`.
    Ordering {
        /// Its gRPC listener: Broadcast, Deliver, administration and the other replicas.
        server: Server = Server::loopback(7050),
        /// Its REST listener.
        rest: Server = Server::loopback(2661),
        /// Its listener for metrics and probes.
        monitoring: Server = Server::loopback(2121),
        /// Its log.
        logging: Logging = Logging::default(),
        /// The chain's name: up to 64 of `A-Z`, `a-z`, `0-9`, `_` and `-`.
        chain: String = "default".into(),
        /// Holds a directory for each chain.
        data_path: PathBuf = "./data/".into(),
        /// A file in which the platform names the volume that holds `data-path`. A replica that
        /// finds another name there than before knows that its volume is a copy.
        volume_name_path: Option<PathBuf> = None,
        /// The directory with the chain's block 0 and keys, which founding makes if it is missing.
        /// By default it is `identity` in the chain's own directory.
        identity_path: Option<PathBuf> = None,
        /// The file of API keys. Without one, REST asks for no key.
        api_keys_path: Option<PathBuf> = None,
        /// A limit on each API key's requests.
        api_key_rate_limit: RateLimit = RateLimit::default(),
        /// When blocks are cut, and how much may wait for one.
        batching: Batching = Batching::default(),
        /// Which events are rejected.
        certification: Certification = Certification::default(),
        /// The sidecar of the chain's Committer, which knows whether an event has committed.
        committer: Client = Client::default(),
        /// The chain's replicas.
        cluster: Cluster = Cluster::default(),
        /// The parent chain, on which its head is recorded.
        anchor: Anchor = Anchor::default(),
        /// The chains with which it may commit.
        cross_chain: CrossChain = CrossChain::default(),
        /// How much journal is kept.
        journal: Journal = Journal::default(),
    }
}

section! {
    /// When blocks are cut, and how much may wait for one.
    Batching {
        /// The most submitted entries in a block, up to `queue-capacity`.
        block_size: usize = 50,
        /// The longest that an entry waits for its block to fill, from 100ms to 60s.
        batch_timeout: Interval = Interval::seconds(1),
        /// The most entries that may be waiting for a block, up to 100,000.
        queue_capacity: usize = 10_000,
        /// The longest that a submission waits for room among them, up to 60s.
        enqueue_timeout: Interval = Interval::seconds(1),
    }
}

section! {
    /// Which events are rejected.
    Certification {
        /// Conditions that every event must meet.
        rules: Vec<CelRule> = Vec::new(),
        /// The public keys, in hex, that may sign events. With none, any key may.
        trusted_signers: Vec<String> = Vec::new(),
        /// Whether every event must be signed.
        signature_required: bool = false,
        /// A zero-knowledge proof that events carry.
        zk: Zk = Zk::default(),
    }
}

section! {
    /// A Groth16 proof over BN254, in each event's `details.zk_proof`.
    Zk {
        /// The circuit's `verification_key.json`, from snarkjs. Without it nothing is checked.
        verification_key_path: Option<PathBuf> = None,
        /// The fields of `details` that are its public inputs, in order. The event's digest is the
        /// last input, and is not listed.
        public_inputs: Vec<String> = Vec::new(),
        /// Whether an event without a proof is rejected. One with a bad proof always is.
        required: bool = true,
    }
}

section! {
    /// A condition on events.
    CelRule {
        /// A CEL expression that must be true, such as `event.details.weight > 0`.
        expression: String = String::new(),
        /// What the submitter is told when it is not.
        message: String = String::new(),
    }
}

section! {
    /// A chain's replicas. By default there is one.
    Cluster {
        /// The gRPC address of every replica, this one too, in the same order in every file. The
        /// chain is founded on the first, with `selvage chain init`.
        peers: Vec<Endpoint> = Vec::new(),
        /// Whether founding and membership are left to calls on the admin service, as the operator
        /// makes them. `peers` must then be empty.
        managed: bool = false,
        /// This side's certificate when it dials another replica, and whose it accepts.
        tls: Tls = Tls::default(),
        /// A leader that is silent for about this long is replaced. From 150ms to 60s.
        election_timeout: Interval = Interval::millis(1500),
    }
}

section! {
    /// How much journal is kept.
    Journal {
        /// How much is written between snapshots. A start replays about this much.
        snapshot_bytes: u32 = 32 << 20,
        /// How many entries are kept behind a snapshot, for replicas that lag a little.
        kept_entries: u64 = 256,
    }
}
