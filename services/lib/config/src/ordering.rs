//! The settings of the ordering service.

use std::path::PathBuf;

use crate::{
    Anchor, Archive, Client, CrossChain, Endpoint, Interval, Logging, Openid, P256Implementation,
    RateLimit, Server, Tls, Witness, section,
};

section! {
    /// The settings of `selvage start ordering`.
    Ordering {
        /// The gRPC listener, for Broadcast, Deliver, administration and calls between replicas.
        server: Server = Server::loopback(7050),
        /// The REST listener.
        rest: Server = Server::loopback(2661),
        /// The listener for metrics and probes.
        monitoring: Server = Server::loopback(2121),
        /// The log level and format.
        logging: Logging = Logging::default(),
        /// The chain's name: up to 64 characters of `A-Z`, `a-z`, `0-9`, `_` and `-`.
        chain: String = "default".into(),
        /// The data directory, which has a subdirectory for each chain.
        data_path: PathBuf = "./data/".into(),
        /// A file in which the platform writes the name of the volume that holds `data-path`. If
        /// the name changes, the replica knows that its volume is a copy.
        volume_name_path: Option<PathBuf> = None,
        /// The directory with the chain's block 0 and keys. Founding a chain creates it if it is
        /// missing. The default is `identity` in the chain's own directory.
        identity_path: Option<PathBuf> = None,
        /// The file of API keys. Without it and `openid.issuers`, the REST API is open to all.
        api_keys_path: Option<PathBuf> = None,
        /// The default rate limit of each API key.
        api_key_rate_limit: RateLimit = RateLimit::default(),
        /// The OpenID providers whose tokens the REST API accepts.
        openid: Openid = Openid::default(),
        /// When blocks are cut, and how many entries may wait for a block.
        batching: Batching = Batching::default(),
        /// The rules that decide which events are rejected.
        certification: Certification = Certification::default(),
        /// The details that are erasable in every event. `"*"` stands for all of them.
        erasable: Vec<String> = Vec::new(),
        /// How to reach the sidecar of the chain's Committer, to ask whether an event has
        /// committed.
        committer: Client = Client::default(),
        /// How to reach the `subchain` listener of the Committer's query service, which answers the
        /// REST routes under `/api/state`.
        query: Client = Client::default(),
        /// How to reach the Committer's history service, which answers searches.
        history: Client = Client::default(),
        /// A file in which the platform writes how many Committers follow this chain. While it says
        /// 0 and the sidecar does not answer, clients are told that the chain has no Committer.
        committer_count_path: Option<PathBuf> = None,
        /// The chain's replicas.
        cluster: Cluster = Cluster::default(),
        /// The parent chain, on which this chain's head is recorded.
        anchor: Anchor = Anchor::default(),
        /// The witnesses that cosign the checkpoints of this chain's transparency log.
        witnesses: Vec<Witness> = Vec::new(),
        /// How many of the witnesses must cosign a checkpoint. 0 means all of them.
        witness_threshold: usize = 0,
        /// How often a growing chain sends a checkpoint to its witnesses, from 100ms to 60s.
        witness_interval: Interval = Interval::seconds(1),
        /// The chains that may take part in cross-chain transactions with this one.
        cross_chain: CrossChain = CrossChain::default(),
        /// How much of the journal is kept.
        journal: Journal = Journal::default(),
        /// The bucket to which the chain copies itself, and how many blocks stay on the disk.
        archive: Archive = Archive::default(),
        /// Which code signs the events of bulk requests. In `selvage dev` it also applies to the
        /// verifiers.
        p256_implementation: P256Implementation = P256Implementation::Auto,
        /// The web console, which the REST listener serves.
        console: Console = Console::default(),
    }
}

impl Ordering {
    /// Returns whether the REST API asks its clients for an API key or a token.
    pub fn requires_credentials(&self) -> bool {
        self.api_keys_path.is_some() || !self.openid.issuers.is_empty()
    }
}

section! {
    /// The settings of the web console.
    Console {
        /// The address at which browsers reach Jaeger. If it is set, each event links to its trace.
        jaeger_url: Option<String> = None,
        /// The name under which Jaeger lists this service's spans.
        jaeger_service: String = "selvage-ordering".into(),
    }
}

section! {
    /// When blocks are cut, and how many entries may wait for a block.
    Batching {
        /// The most submitted entries in a block. It may not exceed `queue-capacity`.
        block_size: usize = 50,
        /// The longest time that an entry waits for its block to fill, from 100ms to 60s.
        batch_timeout: Interval = Interval::seconds(1),
        /// The most entries that may be waiting for a block, up to 100,000.
        queue_capacity: usize = 10_000,
        /// The longest time that a submission waits for room in a full queue, up to 60s.
        enqueue_timeout: Interval = Interval::seconds(1),
    }
}

section! {
    /// The rules that decide which events are rejected.
    Certification {
        /// Conditions that every event must meet.
        rules: Vec<CelRule> = Vec::new(),
        /// The public keys, in hex, that may sign events. If the list is empty, any key may.
        trusted_signers: Vec<String> = Vec::new(),
        /// Whether every event must be signed.
        signature_required: bool = false,
        /// Whether an organisation may correct another organisation's events.
        cross_organisation_corrections: bool = false,
        /// The zero-knowledge proof that events must carry.
        zk: Zk = Zk::default(),
    }
}

section! {
    /// The check of a Groth16 proof over BN254, which each event carries in `details.zk_proof`.
    Zk {
        /// The circuit's `verification_key.json`, from snarkjs. Without it, no proof is checked.
        verification_key_path: Option<PathBuf> = None,
        /// The fields of `details` that are the circuit's public inputs, in order. The event's
        /// digest is always the last input, and is not listed.
        public_inputs: Vec<String> = Vec::new(),
        /// Whether an event without a proof is rejected. An event with an invalid proof always is.
        required: bool = true,
    }
}

section! {
    /// A condition that events must meet, written in CEL.
    CelRule {
        /// A CEL expression that must be true, such as `event.details.weight > 0`.
        expression: String = String::new(),
        /// The message that the submitter gets if the expression is false.
        message: String = String::new(),
    }
}

section! {
    /// The settings of a chain's replicas. By default there is a single replica.
    Cluster {
        /// The gRPC addresses of all replicas, including this one, in the same order in every
        /// replica's file. `selvage chain init` founds the chain on the first.
        peers: Vec<Endpoint> = Vec::new(),
        /// Whether founding and membership are controlled through the admin service, as the
        /// operator does. `peers` must then be empty.
        managed: bool = false,
        /// The CAs to trust and the client certificate to present when connecting to another
        /// replica.
        tls: Tls = Tls::default(),
        /// A leader that is silent for about this long is replaced. It may be from 150ms to 60s.
        election_timeout: Interval = Interval::millis(1500),
    }
}

section! {
    /// How much of the journal is kept.
    Journal {
        /// How many bytes are written between snapshots. A restart replays about this much.
        snapshot_bytes: u32 = 32 << 20,
        /// How many entries from before a snapshot are kept, for replicas that lag slightly.
        kept_entries: u64 = 256,
    }
}
