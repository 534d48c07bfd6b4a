//! Parts that both resources have.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{Affinity, Toleration, TopologySpreadConstraint},
    networking::v1::NetworkPolicyPeer,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Telemetry, section};

/// An object in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    /// Its name.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

/// One key of a Secret in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeyReference {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key, if not the usual one.
    #[schemars(length(min = 1, max = 253), pattern(r"^[-._a-zA-Z0-9]+$"))]
    pub key: Option<String>,
}

section! {
    /// A volume for each pod.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.storageClassName) ? has(oldSelf.storageClassName) \
                 && self.storageClassName == oldSelf.storageClassName \
                 : !has(oldSelf.storageClassName)",
        "fieldPath": ".storageClassName",
        "message": "volumes cannot move to another class; keep storageClassName as it was",
    }]))]
    Storage {
        /// Each volume's size, such as 10Gi. It can grow, if the class allows, but not shrink.
        /// A size that the class or its driver has refused can be taken back.
        #[schemars(length(max = 20), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i?$')",
            "message": "give a size of 1 or more in Mi, Gi, Ti, M, G or T, such as 10Gi",
        }]))]
        size: String = "10Gi".into(),
        /// The volumes' class, which cannot change. Left out, the cluster's default.
        #[schemars(length(max = 253))]
        storage_class_name: Option<String> = None,
        /// Whether the volumes, and the generated Secrets that go with them, outlive the resource.
        when_deleted: Retention = Retention::Retain,
    }
}

/// What happens to data when its resource is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Retention {
    /// It stays, and a new resource of the same name takes it up.
    Retain,
    /// It goes too.
    Delete,
}

section! {
    /// A container's share of its node.
    Resources {
        /// What it is promised. Left out, with limits, 50m of CPU and 128Mi of memory.
        requests: BTreeMap<String, Quantity> = BTreeMap::new(),
        /// What it may use at most.
        limits: BTreeMap<String, Quantity> = BTreeMap::new(),
    }
}

type Quantity = k8s_openapi::apimachinery::pkg::api::resource::Quantity;

section! {
    /// Metadata and scheduling for pods.
    PodOptions {
        /// More labels. The operator's own win.
        labels: BTreeMap<String, String> = BTreeMap::new(),
        /// More annotations. Changing one restarts the pods.
        annotations: BTreeMap<String, String> = BTreeMap::new(),
        /// Labels that a node must have.
        node_selector: BTreeMap<String, String> = BTreeMap::new(),
        /// Taints that the pods put up with.
        tolerations: Vec<Toleration> = Vec::new(),
        /// Nodes and pods to run near, or away from. Without podAntiAffinity or
        /// topologySpreadConstraints, a component's pods avoid each other's nodes where they can.
        affinity: Option<Affinity> = None,
        /// Replaces the default, a best-effort spread over nodes and zones. A constraint without a
        /// labelSelector counts the pods of the same component.
        topology_spread_constraints: Vec<TopologySpreadConstraint> = Vec::new(),
        /// The pods' PriorityClass.
        priority_class_name: Option<String> = None,
        /// The pods' ServiceAccount. Its token is not mounted.
        service_account_name: Option<String> = None,
        /// Credentials for the image's registry.
        image_pull_secrets: Vec<Reference> = Vec::new(),
    }
}

section! {
    /// A Service for clients.
    ServiceOptions {
        /// How far it reaches.
        r#type: ServiceType = ServiceType::ClusterIP,
        /// Its annotations, such as a load balancer's settings.
        annotations: BTreeMap<String, String> = BTreeMap::new(),
    }
}

/// How far a Service reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    /// The cluster.
    ClusterIP,
    /// A port on every node.
    NodePort,
    /// A load balancer.
    LoadBalancer,
}

section! {
    /// TLS between pods, and for gRPC clients.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.mode == oldSelf.mode",
        "fieldPath": ".mode",
        "message": "pods of different modes cannot talk, so it cannot change in place; \
                    delete the resource, keeping its volumes, and apply it again",
    }, {
        "rule": "self.mode == 'Mutual' || !(has(self.secretRef) || has(self.additionalCASecretRef))",
        "message": "certificates are not used when mode is Disabled; remove them, or set mode: Mutual",
    }]))]
    Tls {
        /// Mutual, or Disabled where a service mesh does the same job. It cannot change.
        mode: TlsMode = TlsMode::Mutual,
        /// A Secret with tls.crt, tls.key and ca.crt, which the pods use in place of the
        /// operator's certificate. It must be good for both servers and clients, under the names
        /// in status.dnsNames.
        secret_ref: Option<Reference> = None,
        /// More authorities to trust, under the key ca.crt.
        #[serde(rename = "additionalCASecretRef")]
        additional_ca_secret_ref: Option<KeyReference> = None,
        /// More names for the operator's certificate, such as a load balancer's.
        #[schemars(length(max = 32), inner(length(max = 253), pattern(r"^(\*\.)?[-.:a-z0-9]+$")))]
        additional_names: Vec<String> = Vec::new(),
    }
}

/// Whether pods prove their identity to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsMode {
    /// Both sides do.
    Mutual,
    /// Connections are plain.
    Disabled,
}

section! {
    /// JSON over HTTP.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(self.plainHTTP && has(self.tlsSecretRef))",
        "message": "plain HTTP uses no certificate; set only one of plainHTTP and tlsSecretRef",
    }]))]
    Rest {
        /// Your own API keys, under the key keys.json. Changes apply without a restart. Left out,
        /// a SubChain gets generated ones, and a Committer uses its SubChain's.
        api_keys_secret_ref: Option<KeyReference> = None,
        /// A Secret with tls.crt and tls.key, for HTTPS. Left out, the pods' own certificate is
        /// used, or with tls.mode Disabled, plain HTTP.
        tls_secret_ref: Option<Reference> = None,
        /// Serve plain HTTP, for a mesh or an ingress that cannot call pods over HTTPS. API keys
        /// then cross the network as they are. Otherwise only `kubectl port-forward` gets plain HTTP.
        #[serde(rename = "plainHTTP")]
        plain_http: bool = false,
    }
}

section! {
    /// Who may connect to the pods.
    NetworkPolicyOptions {
        /// Whether to write NetworkPolicies. They open client ports to this namespace, and
        /// internal ports to the pods that need them.
        enabled: bool = true,
        /// Who else may connect.
        allow_from: AllowFrom = AllowFrom::default(),
    }
}

section! {
    /// Peers, as in a NetworkPolicy.
    AllowFrom {
        /// To the REST and gRPC ports for clients: an ingress controller, or applications.
        clients: Vec<NetworkPolicyPeer> = Vec::new(),
        /// To the metrics ports: Prometheus.
        metrics: Vec<NetworkPolicyPeer> = Vec::new(),
    }
}

section! {
    /// The services' logs.
    Logging {
        /// The least severe messages to log.
        level: LogLevel = LogLevel::Info,
        /// Text, or one JSON object per line.
        format: LogFormat = LogFormat::Text,
    }
}

/// How much is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogLevel {
    /// Failures.
    Error,
    /// Also what may need attention.
    Warn,
    /// Also starts and changes of state.
    Info,
    /// Also what helps to find a fault.
    Debug,
}

/// How logs look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogFormat {
    /// For people.
    Text,
    /// For programs.
    #[serde(rename = "JSON")]
    Json,
}

/// The fields that mean the same in both specs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Common<'a> {
    pub(crate) image: Option<&'a str>,
    pub(crate) version: Option<&'a str>,
    pub(crate) pod: &'a PodOptions,
    pub(crate) tls: &'a Tls,
    pub(crate) rest: &'a Rest,
    pub(crate) network_policy: &'a NetworkPolicyOptions,
    pub(crate) logging: &'a Logging,
    pub(crate) telemetry: &'a Telemetry,
}
