//! The spec and status of the Committer resource.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    reference::{KeyReference, Reference},
    section::{section, yes},
    shared::{Common, Resources, ServiceOptions, Storage},
    status::Summary,
};

/// The desired state of a Committer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "selvage.dev",
    version = "v1alpha1",
    kind = "Committer",
    doc = "A Committer follows one chain, validates its transactions, and keeps the resulting \
           state in PostgreSQL.",
    namespaced,
    shortname = "cmt",
    category = "selvage",
    status = "CommitterStatus",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.ready"),
    printcolumn(name = "Source", type_ = "string", json_path = ".spec.source.subChainRef.name"),
    printcolumn(name = "Height", type_ = "integer", json_path = ".status.committedHeight"),
    printcolumn(name = "Lag", type_ = "integer", json_path = ".status.lag"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct CommitterSpec {
    /// The chain whose blocks this Committer validates and commits.
    pub source: Source,
    /// The database that stores the state. By default the operator runs a single PostgreSQL pod,
    /// which is meant for trials.
    #[serde(default)]
    pub database: Database,
    /// When the coordinator releases a transaction that depends on others: Runs may send it in the
    /// same batch as them, and Waves waits for their final statuses. Both give the same results,
    /// but Runs is faster on contended keys.
    #[serde(default)]
    pub release: Release,
    /// The sidecar pod, which fetches the chain's blocks, stores them, and serves them with their
    /// transactions' statuses.
    #[serde(default)]
    pub sidecar: Sidecar,
    /// The coordinator pod, which schedules transactions by their dependencies.
    #[serde(default)]
    pub coordinator: Coordinator,
    /// The verifier pods, which check transactions' endorsements.
    #[serde(default)]
    pub verifier: Pool,
    /// The validator-committer (VC) pods, which check the versions that transactions read and
    /// commit their writes.
    #[serde(default)]
    pub vc: Pool,
    /// The query pods, which serve the state to clients.
    #[serde(default)]
    pub query: Pool,
    /// The history pod, which indexes a SubChain's events in the database and answers searches.
    #[serde(default)]
    pub history: History,
    /// The fields that both kinds of resource have.
    #[serde(flatten)]
    pub common: Common,
}

section! {
    /// The chain that a Committer follows. Exactly one of the fields must be set.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.subChainRef) != has(self.orderer)",
        "message": "set exactly one of subChainRef and orderer",
    }, {
        "rule": "has(self.subChainRef) ? has(oldSelf.subChainRef) \
                 && self.subChainRef.name == oldSelf.subChainRef.name \
                 : !has(oldSelf.subChainRef)",
        "message": "a Committer follows one chain for life; make a new Committer, with a new \
                    database, for another chain",
    }]))]
    Source {
        /// A SubChain in this namespace. It need not exist yet.
        sub_chain_ref: Option<Reference> = None,
        /// An external Fabric-X ordering service.
        orderer: Option<Orderer> = None,
    }
}

/// How to connect to an external Fabric-X ordering service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.tls || !(has(self.clientCertificateSecretRef) || has(self.caSecretRef))",
    "message": "certificates are not used while tls is false; remove them, or set tls: true",
}]))]
pub struct Orderer {
    /// A Secret that holds a config block of the channel, in its entry `config.block`. The block
    /// gives the orderers' endpoints and TLS root certificates.
    pub config_block_secret_ref: KeyReference,
    /// The MSP ID of the organisation whose identity signs the requests for blocks.
    #[serde(rename = "mspID")]
    #[schemars(length(min = 1, max = 253))]
    pub msp_id: String,
    /// A Secret with the identity that signs the requests for blocks: `cert.pem` from the MSP's
    /// signcerts directory, and `key.pem` from its keystore.
    pub msp_secret_ref: Reference,
    /// The orderers' addresses, as host:port. If set, they replace the endpoints in the config
    /// block.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 261), pattern(r"^[-\w.:\[\]]+:[0-9]{1,5}$")))]
    pub endpoints: Vec<String>,
    /// Whether the orderers use TLS.
    #[serde(default = "yes")]
    pub tls: bool,
    /// A Secret with `tls.crt` and `tls.key`, for orderers that require a client certificate.
    pub client_certificate_secret_ref: Option<Reference>,
    /// A Secret that holds CAs to trust in addition to those in the config block, in its entry
    /// `ca.crt`.
    pub ca_secret_ref: Option<KeyReference>,
}

section! {
    /// The PostgreSQL database of a Committer.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.secretRef) || !has(self.caSecretRef)",
        "message": "caSecretRef is for your own database; set secretRef too, or remove it",
    }, {
        "rule": "has(self.secretRef) || !has(self.querySecretRef)",
        "message": "querySecretRef is for your own database; set secretRef too, or remove it",
    }]))]
    Database {
        /// A Secret that holds a postgres:// URL in its entry `uri`, which is where CloudNativePG
        /// writes it. Changing the URL restarts the pods that use it.
        secret_ref: Option<KeyReference> = None,
        /// A Secret that holds the URL of a read-only database role, in its entry `uri`. The query
        /// pods connect with it. If it is not set they use secretRef, whose role can write.
        query_secret_ref: Option<KeyReference> = None,
        /// A Secret that holds the CA of the database server's certificate, in its entry `ca.crt`.
        /// Setting it turns TLS on.
        ca_secret_ref: Option<KeyReference> = None,
        /// The PostgreSQL pod that the operator runs if secretRef is not set. It has no failover
        /// and no backups.
        trial: TrialDatabase = TrialDatabase::default(),
    }
}

section! {
    /// The single PostgreSQL pod of a trial database.
    TrialDatabase {
        /// The PostgreSQL image. The default is the operator's setting postgresImage.
        #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
        image: Option<String> = None,
        /// The database's volume.
        storage: Storage = Storage::default(),
        /// The database container's CPU and memory requests and limits.
        resources: Resources = Resources::default(),
    }
}

/// When the coordinator releases a transaction that depends on others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Release {
    /// It may be sent in the same batch as the transactions that it depends on.
    #[default]
    Runs,
    /// It is sent only after every transaction that it depends on has its final status.
    Waves,
}

section! {
    /// The sidecar pod.
    Sidecar {
        /// The volume that stores the sidecar's blocks.
        storage: Storage = Storage::default(),
        /// How much of the newest blocks the sidecar keeps on its volume, or All. It fetches older
        /// ones from its source, which must keep them for ever. The default is All, unless the source
        /// is a SubChain with an archive. It is then that archive's keepBytes, or half of
        /// storage.size if that is less.
        #[schemars(length(max = 20), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^(All|[1-9][0-9]{0,5}(Ki|[MGT]i?))$')",
            "message": "give All, or a whole number of Ki, Mi, Gi, Ti, M, G or T, such as 5Gi",
        }]))]
        keep_bytes: Option<String> = None,
        /// The sidecar container's CPU and memory requests and limits.
        resources: Resources = Resources::default(),
        /// The Service through which gRPC clients get blocks and notifications from the sidecar.
        service: ServiceOptions = ServiceOptions::default(),
    }
}

section! {
    /// The coordinator pod.
    Coordinator {
        /// The coordinator container's CPU and memory requests and limits.
        resources: Resources = Resources::default(),
    }
}

section! {
    /// The history pod.
    History {
        /// Whether the pod runs. The default is true, unless image or version pins an image whose
        /// tag is not a version later than 0.1.0, the release that has no history service. It has
        /// no effect with an external orderer.
        enabled: Option<bool> = None,
        /// The history container's CPU and memory requests and limits.
        resources: Resources = Resources::default(),
    }
}

section! {
    /// A set of interchangeable pods that run the same service.
    Pool {
        /// The number of pods. It has no effect while autoscaling is set.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "self >= 1 && self <= 1000",
            "message": "set replicas to between 1 and 1000",
        }]))]
        replicas: u32 = 1,
        /// Lets a HorizontalPodAutoscaler choose the number of pods.
        autoscaling: Option<Autoscaling> = None,
        /// Each pod's CPU and memory requests and limits.
        resources: Resources = Resources::default(),
    }
}

section! {
    /// The bounds and the target of a HorizontalPodAutoscaler.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.minReplicas <= self.maxReplicas",
        "message": "raise maxReplicas to minReplicas or more",
    }]))]
    Autoscaling {
        /// The minimum number of pods.
        #[schemars(range(min = 1, max = 1000))]
        min_replicas: u32 = 1,
        /// The maximum number of pods.
        #[schemars(range(min = 1, max = 1000))]
        max_replicas: u32 = 8,
        /// The target for the pods' average CPU use, as a percentage of resources.requests.cpu.
        #[serde(rename = "targetCPUUtilizationPercentage")]
        #[schemars(range(min = 1, max = 100_000))]
        target_cpu_utilization_percentage: u32 = 80,
    }
}

section! {
    /// The observed state of a Committer.
    CommitterStatus {
        /// The fields that the statuses of both kinds of resource have.
        #[serde(flatten)]
        summary: Summary = Summary::default(),
        /// The number of ready pods and of desired pods, such as 6/7.
        ready: Option<String> = None,
        /// The number of desired and of ready pods in each component.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        components: Vec<ComponentStatus> = Vec::new(),
        /// The number of blocks that have been committed.
        committed_height: Option<u64> = None,
        /// The number of blocks in the source SubChain that have not been committed yet.
        lag: Option<u64> = None,
        /// The URL of the query pods' REST API.
        endpoint: Option<String> = None,
        /// The query pods' gRPC address.
        query_endpoint: Option<String> = None,
        /// The sidecar's gRPC address.
        sidecar_endpoint: Option<String> = None,
    }
}

/// The pod counts of one component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentStatus {
    /// The component's name, such as verifier.
    pub name: String,
    /// The desired number of pods.
    pub replicas: u32,
    /// The number of pods that are ready.
    pub ready_replicas: u32,
}
