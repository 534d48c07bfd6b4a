//! The spec and status of the SubChain resource.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    backup::{Backup, Restore},
    links::{Anchor, Peer, Zk},
    reference::Reference,
    section::section,
    shared::{Common, Resources, Storage},
    status::Summary,
    webhook::{Webhook, WebhookStatus},
};

section! {
    /// The desired state of a SubChain.
    #[derive(CustomResource)]
    #[kube(
        group = "selvage.dev",
        version = "v1alpha1",
        kind = "SubChain",
        doc = "A SubChain accepts events and transactions, makes them durable, and orders them into \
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
        /// The number of ordering pods, each of which holds a copy of the chain. Three replicas
        /// tolerate the loss of one, and five the loss of two.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "self in [1, 3, 5, 7, 9]",
            "message": "set replicas to 1, 3, 5, 7 or 9: an even number tolerates no more failures \
                        than the odd one below it",
        }]))]
        replicas: u32 = 1,
        /// The volume of each pod, which stores its journal and blocks.
        storage: Storage = Storage::default(),
        /// When a block is cut, and how many entries may wait for a block.
        batching: Batching = Batching::default(),
        /// How long the leader may be silent before the replicas elect a new one, from 500ms to
        /// 60s. Keep it above ten round trips between replicas, and raise it for distant zones or
        /// overloaded nodes.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m)){1,3}$') \
                     && duration(self) >= duration('500ms') && duration(self) <= duration('60s')",
            "message": "give a time from 500ms to 60s, with its unit, such as 1500ms or 5s",
        }]))]
        election_timeout: String = "1500ms".into(),
        /// The checks that an event must pass to be accepted.
        certification: Certification = Certification::default(),
        /// The parent SubChain, on which this chain regularly records the hash of its newest block,
        /// so that an audit can detect a rewritten history.
        anchor: Option<Anchor> = None,
        /// The SubChains with which this chain may commit cross-chain transactions. Each must list
        /// this chain too.
        #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        peers: Vec<Peer> = Vec::new(),
        /// HTTP endpoints to which the chain's events are delivered. Each gets a pod of its own.
        #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        webhooks: Vec<Webhook> = Vec::new(),
        /// Makes the chain refuse new events and seal no blocks, while reads continue. Changing it
        /// restarts no pod.
        lockdown: bool = false,
        /// A Secret with your own genesis block and signing identity: `genesis.block`,
        /// `orderer.crt` and `orderer.key`, and for REST events also `endorser.key` and
        /// `namespace`. By default the operator generates them.
        identity_secret_ref: Option<Reference> = None,
        /// A scheduled backup of the chain to a volume.
        backup: Option<Backup> = None,
        /// Restores a chain that existed before from copies of its blocks. It can be set only on a
        /// new SubChain.
        restore: Option<Restore> = None,
        /// Each pod's CPU and memory requests and limits.
        resources: Resources = Resources::default(),
        /// The fields that both kinds of resource have.
        #[serde(flatten)]
        common: Common = Common::default(),
    }
}

section! {
    /// When a block is cut, and how many entries may wait for a block.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.blockSize <= self.queueCapacity",
        "fieldPath": ".blockSize",
        "message": "a block larger than the queue could never fill; lower blockSize, or raise queueCapacity",
    }]))]
    Batching {
        /// The maximum number of submitted entries in a block.
        #[schemars(range(min = 1, max = 100_000))]
        block_size: u32 = 50,
        /// The maximum time that an entry waits for its block to fill, from 100ms to 60s.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m)){1,3}$') \
                     && duration(self) >= duration('100ms') && duration(self) <= duration('60s')",
            "message": "give a time from 100ms to 60s, with its unit, such as 500ms or 1s",
        }]))]
        batch_timeout: String = "1s".into(),
        /// The maximum number of entries that wait for a block. When the queue is full, clients are
        /// told to retry.
        #[schemars(range(min = 1, max = 100_000))]
        queue_capacity: u32 = 10_000,
    }
}

section! {
    /// The checks that an event must pass to be accepted.
    Certification {
        /// CEL rules that every event must satisfy.
        #[schemars(length(max = 100))]
        rules: Vec<Rule> = Vec::new(),
        /// The public keys, in hex, that may sign events. If the list is empty, any key may sign.
        #[schemars(length(max = 1000), inner(length(max = 512), pattern(r"^(0x)?([0-9a-fA-F]{2}){32,}$")))]
        trusted_signers: Vec<String> = Vec::new(),
        /// Whether every event must be signed.
        signature_required: bool = false,
        /// Checks a zero-knowledge proof that events carry.
        zk: Option<Zk> = None,
    }
}

/// A rule that events must satisfy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    /// A CEL expression that must be true for the event, such as event.details.weight > 0.
    #[schemars(length(min = 1, max = 2048))]
    pub expression: String,
    /// The message that the submitter gets if the expression is false.
    #[schemars(length(min = 1, max = 1024))]
    pub message: String,
}

section! {
    /// The observed state of a SubChain.
    SubChainStatus {
        /// The fields that the statuses of both kinds of resource have.
        #[serde(flatten)]
        summary: Summary = Summary::default(),
        /// The number of ready pods and of desired pods, such as 2/3.
        ready: Option<String> = None,
        /// The number of ordering pods that exist.
        replicas: u32 = 0,
        /// The number of ordering pods that are ready.
        ready_replicas: u32 = 0,
        /// The label selector of the ordering pods.
        selector: Option<String> = None,
        /// The name of the pod that is the Raft leader.
        leader: Option<String> = None,
        /// The number of blocks in the chain.
        height: Option<u64> = None,
        /// When the last successful backup ended.
        last_backup_time: Option<Time> = None,
        /// Whether spec.restore has been carried out.
        restored: Option<bool> = None,
        /// The lag and the last error of each webhook.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        webhooks: Vec<WebhookStatus> = Vec::new(),
        /// The URL of the chain's REST API.
        endpoint: Option<String> = None,
        /// The chain's gRPC address, for Broadcast and Deliver.
        grpc_endpoint: Option<String> = None,
    }
}
