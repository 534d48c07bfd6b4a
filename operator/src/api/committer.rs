//! The Committer resource.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Common, KeyReference, Logging, NetworkPolicyOptions, PodOptions, Reference, Resources, Rest,
    ServiceOptions, Storage, Summary, Telemetry, Tls, section, yes,
};

/// What a Committer should be.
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
    /// The chain to follow.
    pub source: Source,
    /// Where state is kept. Left out, in one PostgreSQL pod, for trials.
    #[serde(default)]
    pub database: Database,
    /// When a transaction may follow those that it depends on. The results are the same; Runs is
    /// faster on contended keys.
    #[serde(default)]
    pub release: Release,
    /// The pod that follows the chain, keeps its blocks and serves them with their statuses.
    #[serde(default)]
    pub sidecar: Sidecar,
    /// The pod that schedules transactions.
    #[serde(default)]
    pub coordinator: Coordinator,
    /// The pods that check endorsements.
    #[serde(default)]
    pub verifier: Pool,
    /// The pods that check read versions and commit.
    #[serde(default)]
    pub vc: Pool,
    /// The pods that serve state.
    #[serde(default)]
    pub query: Pool,
    /// The image to run. Left out, with version, the operator's default, which moves with it.
    #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
    pub image: Option<String>,
    /// A tag of the operator's default image to stay on.
    #[schemars(pattern(r"^[\w][\w.-]{0,127}$"))]
    pub version: Option<String>,
    /// Metadata and scheduling for all its pods.
    #[serde(default)]
    pub pod: PodOptions,
    /// The query pods' Service.
    #[serde(default)]
    pub service: ServiceOptions,
    /// The query pods' JSON routes.
    #[serde(default)]
    pub rest: Rest,
    /// TLS between pods, and for gRPC clients.
    #[serde(default)]
    pub tls: Tls,
    /// Who may connect to the pods.
    #[serde(default)]
    pub network_policy: NetworkPolicyOptions,
    /// The services' logs.
    #[serde(default)]
    pub logging: Logging,
    /// The services' traces.
    #[serde(default)]
    pub telemetry: Telemetry,
}

impl CommitterSpec {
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
    /// A chain.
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
        /// A SubChain in this namespace. It may be applied later.
        sub_chain_ref: Option<Reference> = None,
        /// A Fabric-X ordering service.
        orderer: Option<Orderer> = None,
    }
}

/// A Fabric-X ordering service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.tls || !(has(self.clientCertificateSecretRef) || has(self.caSecretRef))",
    "message": "certificates are not used while tls is false; remove them, or set tls: true",
}]))]
pub struct Orderer {
    /// A config block of the channel, under the key config.block. It gives the orderers'
    /// endpoints and TLS roots.
    pub config_block_secret_ref: KeyReference,
    /// The organisation of the identity that asks for blocks.
    #[serde(rename = "mspID")]
    #[schemars(length(min = 1, max = 253))]
    pub msp_id: String,
    /// That identity: a Secret with cert.pem from the MSP's signcerts and key.pem from its
    /// keystore.
    pub msp_secret_ref: Reference,
    /// Where to ask for blocks, as host:port, in place of the config block's endpoints.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 261), pattern(r"^[-\w.:\[\]]+:[0-9]{1,5}$")))]
    pub endpoints: Vec<String>,
    /// Whether the orderers speak TLS.
    #[serde(default = "yes")]
    pub tls: bool,
    /// A Secret with tls.crt and tls.key, for orderers that ask for a client certificate.
    pub client_certificate_secret_ref: Option<Reference>,
    /// Authorities for the orderers beside those in the config block, under the key ca.crt.
    pub ca_secret_ref: Option<KeyReference>,
}

section! {
    /// A PostgreSQL database.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.secretRef) || !has(self.caSecretRef)",
        "message": "caSecretRef is for your own database; set secretRef too, or remove it",
    }, {
        "rule": "has(self.secretRef) || !has(self.querySecretRef)",
        "message": "querySecretRef is for your own database; set secretRef too, or remove it",
    }]))]
    Database {
        /// A postgres:// URL, under the key uri as CloudNativePG writes it. A change restarts the
        /// VC and query pods.
        secret_ref: Option<KeyReference> = None,
        /// The URL of a role that can only read, for the query pods. Left out, they use secretRef.
        query_secret_ref: Option<KeyReference> = None,
        /// The authority that vouches for the server, under the key ca.crt. It turns TLS on.
        ca_secret_ref: Option<KeyReference> = None,
        /// The pod that runs when secretRef is left out. It has no failover and no backups.
        trial: TrialDatabase = TrialDatabase::default(),
    }
}

section! {
    /// One PostgreSQL pod.
    TrialDatabase {
        /// Its image. Left out, the operator's default.
        #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
        image: Option<String> = None,
        /// Its volume.
        storage: Storage = Storage::default(),
        /// Its share of its node.
        resources: Resources = Resources::default(),
    }
}

/// When a transaction may follow those that it depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Release {
    /// Also in the same batch as them.
    #[default]
    Runs,
    /// Once each of them has its final status.
    Waves,
}

section! {
    /// The sidecar pod.
    Sidecar {
        /// Its volume of blocks.
        storage: Storage = Storage::default(),
        /// Its share of its node.
        resources: Resources = Resources::default(),
        /// Its Service, for blocks and notifications over gRPC.
        service: ServiceOptions = ServiceOptions::default(),
    }
}

section! {
    /// The coordinator pod.
    Coordinator {
        /// Its share of its node.
        resources: Resources = Resources::default(),
    }
}

section! {
    /// Pods that share one job.
    Pool {
        /// How many. It has no effect while autoscaling is set.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "self >= 1 && self <= 1000",
            "message": "set replicas to between 1 and 1000",
        }]))]
        replicas: u32 = 1,
        /// Lets a HorizontalPodAutoscaler choose how many.
        autoscaling: Option<Autoscaling> = None,
        /// Each pod's share of its node.
        resources: Resources = Resources::default(),
    }
}

section! {
    /// A HorizontalPodAutoscaler's bounds and aim.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.minReplicas <= self.maxReplicas",
        "message": "raise maxReplicas to minReplicas or more",
    }]))]
    Autoscaling {
        /// The fewest pods.
        #[schemars(range(min = 1, max = 1000))]
        min_replicas: u32 = 1,
        /// The most pods.
        #[schemars(range(min = 1, max = 1000))]
        max_replicas: u32 = 8,
        /// The CPU use to aim for, as a percentage of resources.requests.cpu.
        #[serde(rename = "targetCPUUtilizationPercentage")]
        #[schemars(range(min = 1, max = 100_000))]
        target_cpu_utilization_percentage: u32 = 80,
    }
}

section! {
    /// What a Committer is now.
    CommitterStatus {
        /// What every status has.
        #[serde(flatten)]
        summary: Summary = Summary::default(),
        /// Ready pods out of those wanted, such as 6/7.
        ready: Option<String> = None,
        /// The same for each component.
        #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
        components: Vec<ComponentStatus> = Vec::new(),
        /// How many blocks are committed.
        committed_height: Option<u64> = None,
        /// How many blocks its SubChain has beyond those.
        lag: Option<u64> = None,
        /// The URL of the query pods' JSON routes.
        endpoint: Option<String> = None,
        /// The query pods' gRPC address.
        query_endpoint: Option<String> = None,
        /// The sidecar's gRPC address.
        sidecar_endpoint: Option<String> = None,
    }
}

/// One component's pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentStatus {
    /// The component.
    pub name: String,
    /// How many are wanted.
    pub replicas: u32,
    /// How many are ready.
    pub ready_replicas: u32,
}
