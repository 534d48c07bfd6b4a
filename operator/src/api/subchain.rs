//! The spec and status of the SubChain resource.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    access::Access,
    archive::{Archive, ArchiveStatus},
    backup::{Backup, Restore},
    config::{ChangeStatus, ConfigStatus, Organisation, Rotation},
    links::{Anchor, Peer, Zk},
    reference::Reference,
    section::section,
    shared::{Common, Resources, Storage},
    status::Summary,
    webhook::{Webhook, WebhookStatus},
    witness::{Witness, WitnessingStatus},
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
        printcolumn(name = "Config", type_ = "integer", json_path = ".status.config.sequence", priority = 1),
        printcolumn(name = "Witnessed", type_ = "date", json_path = ".status.witnessing.lastWitnessedTime", priority = 1),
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
        /// The details that are erasable in every new event, by name. * stands for all of them.
        /// Changing it restarts the pods, and does not affect the events that the chain has.
        #[schemars(length(max = 1000), inner(length(min = 1, max = 256)))]
        erasable: Vec<String> = Vec::new(),
        /// The parent SubChain, on which this chain regularly records the hash of its newest block,
        /// so that an audit can detect a rewritten history.
        anchor: Option<Anchor> = None,
        /// The SubChains with which this chain may commit cross-chain transactions. Each must list
        /// this chain too.
        #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        peers: Vec<Peer> = Vec::new(),
        /// Independent servers that cosign the chain's checkpoints, so that nobody can show two
        /// histories of it.
        #[schemars(length(max = 14))]
        witnesses: Vec<Witness> = Vec::new(),
        /// How many of the witnesses must cosign a checkpoint. The default is all of them.
        #[schemars(range(min = 1, max = 14))]
        witness_threshold: Option<u32> = None,
        /// How often a growing chain sends a checkpoint to its witnesses, from 100ms to 60s. The
        /// default is 1s.
        #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^([0-9]{1,5}([.][0-9]{1,3})?(ms|s|m)){1,3}$') \
                     && duration(self) >= duration('100ms') && duration(self) <= duration('60s')",
            "message": "give a time from 100ms to 60s, with its unit, such as 500ms or 10s",
        }]))]
        witness_interval: Option<String> = None,
        /// Whose tokens the REST API accepts beside its API keys. Changing it restarts the pods.
        access: Access = Access::default(),
        /// The chain's member organisations. The operator removes any other from the chain's
        /// config. Changing the list restarts no pod.
        #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        organisations: Vec<Organisation> = Vec::new(),
        /// Replaces the chain's keys while it runs. To replace one, give its field a new number.
        /// Back up the identity Secret again afterwards.
        rotation: Rotation = Rotation::default(),
        /// The settings of the web console.
        console: Console = Console::default(),
        /// HTTP endpoints to which the chain's events are delivered. Each gets a pod of its own.
        #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        webhooks: Vec<Webhook> = Vec::new(),
        /// Makes the chain refuse new events and seal no blocks, while reads continue. Changing it
        /// restarts no pod.
        lockdown: bool = false,
        /// A Secret with your own genesis block and signing identity: `genesis.block`,
        /// `orderer.crt` and `orderer.key`, and for REST events also `endorser.key` and
        /// `namespace`. To change the chain's config, the operator also needs the admin's and the
        /// CA's files, and adds the new keys to this Secret. By default it generates all of them.
        identity_secret_ref: Option<Reference> = None,
        /// An S3 bucket to which the chain copies itself continuously, so that its pods can prune
        /// their old blocks. Changing it restarts the pods.
        archive: Option<Archive> = None,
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
        /// Whether an organisation may correct another organisation's events.
        cross_organisation_corrections: bool = false,
        /// Checks a zero-knowledge proof that events carry.
        zk: Option<Zk> = None,
    }
}

section! {
    /// The settings of the web console.
    Console {
        /// The address at which browsers reach Jaeger. If it is set, each event links to its trace.
        #[serde(rename = "jaegerURL")]
        #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^https?://[^@?#/ ]+(/[^?# ]*)?$')",
            "message": "give an http or https URL without a password or a query",
        }]))]
        jaeger_url: Option<String> = None,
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
        /// The chain's format level. It is 2 once every replica runs a release later than 0.1.0.
        format_level: Option<u32> = None,
        /// The chain's config in force: its keys and its member organisations.
        config: Option<ConfigStatus> = None,
        /// The changes of the config that are not in force yet, each with the reason.
        pending_changes: Vec<ChangeStatus> = Vec::new(),
        /// When the operator last added keys to the identity Secret. An older copy of that Secret
        /// cannot restore later backups.
        keys_added_time: Option<Time> = None,
        /// How far the witnesses have followed the chain.
        witnessing: Option<WitnessingStatus> = None,
        /// The audience that the tokens of access.serviceAccounts must have.
        audience: Option<String> = None,
        /// When the last successful backup ended.
        last_backup_time: Option<Time> = None,
        /// When the last successful check of the whole backup ended.
        last_backup_check_time: Option<Time> = None,
        /// How far the archive has followed the chain.
        archive: Option<ArchiveStatus> = None,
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
