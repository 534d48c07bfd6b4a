//! The SubChain resource.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Anchor, Backup, Common, Logging, NetworkPolicyOptions, Peer, PodOptions, Reference, Resources,
    Rest, Restore, ServiceOptions, Storage, Summary, Telemetry, Tls, Zk, section,
};

section! {
    /// What a SubChain should be.
    #[derive(CustomResource)]
    #[kube(
        group = "selvage.dev",
        version = "v1alpha1",
        kind = "SubChain",
        doc = "A SubChain takes events and transactions, makes them durable, and orders them into \
               signed blocks.",
        namespaced,
        shortname = "chain",
        category = "selvage",
        status = "SubChainStatus",
        scale(
            spec_replicas_path = ".spec.replicas",
            status_replicas_path = ".status.replicas",
            label_selector_path = ".status.selector"
        ),
        printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
        printcolumn(name = "Ready", type_ = "string", json_path = ".status.ready"),
        printcolumn(name = "Leader", type_ = "string", json_path = ".status.leader"),
        printcolumn(name = "Height", type_ = "integer", json_path = ".status.height"),
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
    )]
    SubChainSpec {
        /// How many pods hold the chain. 3 outlive the loss of one, and 5 of two.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "self in [1, 3, 5, 7, 9]",
            "message": "set replicas to 1, 3, 5, 7 or 9: an even number outlives no more failures \
                        than the odd one below it",
        }]))]
        replicas: u32 = 1,
        /// Each pod's volume, for its journal and blocks.
        storage: Storage = Storage::default(),
        /// When blocks are cut, and how much may wait for one.
        batching: Batching = Batching::default(),
        /// How long a leader may be silent before it is replaced, from 500ms to 60s. Keep it above
        /// ten round trips between replicas: raise it for distant zones or crowded nodes.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m)){1,3}$') \
                     && duration(self) >= duration('500ms') && duration(self) <= duration('60s')",
            "message": "give a time from 500ms to 60s, with its unit, such as 1500ms or 5s",
        }]))]
        election_timeout: String = "1500ms".into(),
        /// Which events are rejected.
        certification: Certification = Certification::default(),
        /// The parent SubChain, on which this chain's head is recorded, so that an audit catches a
        /// rewritten history.
        anchor: Option<Anchor> = None,
        /// The SubChains with which it may commit. Each must list this one too.
        #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        peers: Vec<Peer> = Vec::new(),
        /// Refuse new events and seal no blocks, while reads go on. It restarts nothing.
        lockdown: bool = false,
        /// Your own block 0 and signing identity: a Secret with genesis.block, orderer.crt and
        /// orderer.key, and for REST events endorser.key and namespace. Left out, they are
        /// generated.
        identity_secret_ref: Option<Reference> = None,
        /// A scheduled backup to a volume.
        backup: Option<Backup> = None,
        /// Start from copies of a chain that has existed before. It can be set only on a new SubChain.
        restore: Option<Restore> = None,
        /// Each pod's share of its node.
        resources: Resources = Resources::default(),
        /// The image to run. Left out, with version, the operator's default, which moves with it.
        #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
        image: Option<String> = None,
        /// A tag of the operator's default image to stay on.
        #[schemars(pattern(r"^[\w][\w.-]{0,127}$"))]
        version: Option<String> = None,
        /// Metadata and scheduling for its pods.
        pod: PodOptions = PodOptions::default(),
        /// Its Service, for REST and gRPC.
        service: ServiceOptions = ServiceOptions::default(),
        /// Its REST routes.
        rest: Rest = Rest::default(),
        /// TLS between pods, and for gRPC clients.
        tls: Tls = Tls::default(),
        /// Who may connect to the pods.
        network_policy: NetworkPolicyOptions = NetworkPolicyOptions::default(),
        /// The pods' logs.
        logging: Logging = Logging::default(),
        /// The pods' traces.
        telemetry: Telemetry = Telemetry::default(),
    }
}

impl SubChainSpec {
    pub(crate) fn common(&self) -> Common<'_> {
        Common {
            image: self.image.as_deref(),
            version: self.version.as_deref(),
            pod: &self.pod,
            tls: &self.tls,
            rest: &self.rest,
            network_policy: &self.network_policy,
            logging: &self.logging,
            telemetry: &self.telemetry,
        }
    }
}

section! {
    /// When blocks are cut, and how much may wait for one.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.blockSize <= self.queueCapacity",
        "fieldPath": ".blockSize",
        "message": "such a block could never fill; lower blockSize, or raise queueCapacity",
    }]))]
    Batching {
        /// The most submitted entries in a block.
        #[schemars(range(min = 1, max = 100_000))]
        block_size: u32 = 50,
        /// The longest that an entry waits for its block to fill, from 100ms to 60s.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m)){1,3}$') \
                     && duration(self) >= duration('100ms') && duration(self) <= duration('60s')",
            "message": "give a time from 100ms to 60s, with its unit, such as 500ms or 1s",
        }]))]
        batch_timeout: String = "1s".into(),
        /// The most entries that may be waiting for a block. Beyond it, clients are told to retry.
        #[schemars(range(min = 1, max = 100_000))]
        queue_capacity: u32 = 10_000,
    }
}

section! {
    /// Which events are rejected.
    Certification {
        /// Conditions that every event must meet.
        #[schemars(length(max = 100))]
        rules: Vec<Rule> = Vec::new(),
        /// The public keys, in hex, that may sign events. With none, any key may.
        #[schemars(length(max = 1000), inner(length(max = 512), pattern(r"^(0x)?([0-9a-fA-F]{2}){32,}$")))]
        trusted_signers: Vec<String> = Vec::new(),
        /// Whether every event must be signed.
        signature_required: bool = false,
        /// A zero-knowledge proof that events carry.
        zk: Option<Zk> = None,
    }
}

/// A condition on events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// A CEL expression that must be true, such as event.details.weight > 0.
    #[schemars(length(min = 1, max = 2048))]
    pub expression: String,
    /// What the submitter is told when it is not.
    #[schemars(length(min = 1, max = 1024))]
    pub message: String,
}

section! {
    /// What a SubChain is now.
    SubChainStatus {
        /// What every status has.
        #[serde(flatten)]
        summary: Summary = Summary::default(),
        /// Ready pods out of those wanted, such as 2/3.
        ready: Option<String> = None,
        /// How many pods there are.
        replicas: u32 = 0,
        /// How many of them are ready.
        ready_replicas: u32 = 0,
        /// The pods' label selector.
        selector: Option<String> = None,
        /// The pod that leads.
        leader: Option<String> = None,
        /// How many blocks the chain has.
        height: Option<u64> = None,
        /// When the last good backup ended.
        last_backup_time: Option<Time> = None,
        /// Whether spec.restore has been carried out.
        restored: Option<bool> = None,
        /// The URL of its REST routes.
        endpoint: Option<String> = None,
        /// Its gRPC address, for Broadcast and Deliver.
        grpc_endpoint: Option<String> = None,
    }
}
