//! The sections of a spec that SubChains and Committers share.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{Affinity, Toleration, TopologySpreadConstraint},
    networking::v1::NetworkPolicyPeer,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    reference::{KeyReference, Reference},
    section::section,
    telemetry::Telemetry,
};

section! {
    /// The fields that the specs of both kinds of resource have.
    Common {
        /// The container image to run. If neither image nor version is set, the pods run the
        /// operator's default image, and follow it when the operator is upgraded.
        #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
        image: Option<String> = None,
        /// Pins the pods to this tag of the operator's default image.
        #[schemars(pattern(r"^[\w][\w.-]{0,127}$"))]
        version: Option<String> = None,
        /// Metadata and scheduling options for all pods of the resource.
        pod: PodOptions = PodOptions::default(),
        /// The Service for REST and gRPC clients. It leads to a SubChain's ordering pods, or to a
        /// Committer's query pods.
        service: ServiceOptions = ServiceOptions::default(),
        /// API keys and HTTPS for the REST API.
        rest: Rest = Rest::default(),
        /// Mutual TLS between the pods, and for gRPC clients.
        tls: Tls = Tls::default(),
        /// The NetworkPolicies that limit who may connect to the pods.
        network_policy: NetworkPolicyOptions = NetworkPolicyOptions::default(),
        /// The level and format of the pods' logs.
        logging: Logging = Logging::default(),
        /// Where the pods send their traces. Changing these settings restarts the pods.
        telemetry: Telemetry = Telemetry::default(),
        /// Which code signs a SubChain's bulk events and verifies a Committer's P-256 signatures.
        /// The default is Auto, the fastest code for the processor that passes its self-test.
        /// Library uses only AWS-LC, and needs a release later than 0.1.0.
        p256_implementation: Option<P256Implementation> = None,
    }
}

/// Which code handles P-256 signatures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum P256Implementation {
    /// The fastest code for the processor that passes its self-test.
    Auto,
    /// Only the library AWS-LC.
    Library,
}

impl Common {
    /// Returns the services' setting `p256-implementation`.
    pub(crate) fn p256_setting(&self) -> selvage_config::P256Implementation {
        match self.p256_implementation {
            Some(P256Implementation::Library) => selvage_config::P256Implementation::Library,
            Some(P256Implementation::Auto) | None => selvage_config::P256Implementation::Auto,
        }
    }
}

section! {
    /// The persistent volume of each pod.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.storageClassName) ? has(oldSelf.storageClassName) \
                 && self.storageClassName == oldSelf.storageClassName \
                 : !has(oldSelf.storageClassName)",
        "fieldPath": ".storageClassName",
        "message": "volumes cannot move to another class; keep storageClassName as it was",
    }]))]
    Storage {
        /// The size of each volume, such as 10Gi. It can be raised if the StorageClass allows
        /// expansion. It can be lowered only to take back a size that the StorageClass or its
        /// driver has refused.
        #[schemars(length(max = 20), extend("x-kubernetes-validations" = [{
            "rule": "self.matches('^[1-9][0-9]{0,5}([.][0-9]{1,3})?[MGT]i?$')",
            "message": "give a size of 1 or more in Mi, Gi, Ti, M, G or T, such as 10Gi",
        }]))]
        size: String = "10Gi".into(),
        /// The volumes' StorageClass, which cannot be changed. The default is the cluster's default
        /// class.
        #[schemars(length(max = 253))]
        storage_class_name: Option<String> = None,
        /// Whether deleting the resource retains or deletes its volumes and the generated Secrets
        /// that belong to them.
        when_deleted: Retention = Retention::Retain,
    }
}

/// What happens to data when its resource is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Retention {
    /// The data is kept, and a new resource with the same name reuses it.
    Retain,
    /// The data is deleted with the resource.
    Delete,
}

section! {
    /// A container's CPU and memory requests and limits.
    Resources {
        /// The resources reserved for the container. If neither requests nor limits is set, it
        /// requests 50m of CPU and 128Mi of memory, or 320Mi in an ordering replica.
        requests: BTreeMap<String, Quantity> = BTreeMap::new(),
        /// The most that the container may use.
        limits: BTreeMap<String, Quantity> = BTreeMap::new(),
    }
}

type Quantity = k8s_openapi::apimachinery::pkg::api::resource::Quantity;

section! {
    /// Metadata and scheduling options for pods.
    PodOptions {
        /// Additional labels. They cannot override the labels that the operator sets.
        labels: BTreeMap<String, String> = BTreeMap::new(),
        /// Additional annotations. Changing one restarts the pods.
        annotations: BTreeMap<String, String> = BTreeMap::new(),
        /// The labels that a node must have to run the pods.
        node_selector: BTreeMap<String, String> = BTreeMap::new(),
        /// The node taints that the pods tolerate.
        tolerations: Vec<Toleration> = Vec::new(),
        /// The pods' affinity rules. Unless podAntiAffinity or topologySpreadConstraints is set,
        /// the pods of one component prefer to run on different nodes.
        affinity: Option<Affinity> = None,
        /// The pods' topology spread constraints. They replace the default, which is a best-effort
        /// spread over nodes and zones. A constraint without a labelSelector applies to the pods of
        /// the same component.
        topology_spread_constraints: Vec<TopologySpreadConstraint> = Vec::new(),
        /// The pods' PriorityClass.
        priority_class_name: Option<String> = None,
        /// The pods' ServiceAccount. Its token is mounted only in the ordering pods of a SubChain
        /// with access.serviceAccounts, which read the cluster's public keys with it.
        service_account_name: Option<String> = None,
        /// Secrets with the credentials for pulling the image.
        image_pull_secrets: Vec<Reference> = Vec::new(),
    }
}

section! {
    /// Options for a Service that clients use.
    ServiceOptions {
        /// The Service's type.
        r#type: ServiceType = ServiceType::ClusterIP,
        /// The Service's annotations, such as the settings of a load balancer.
        annotations: BTreeMap<String, String> = BTreeMap::new(),
    }
}

/// The type of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    /// The Service is reachable only inside the cluster.
    ClusterIP,
    /// The Service is also reachable on a port of every node.
    NodePort,
    /// The Service is also reachable through a load balancer.
    LoadBalancer,
}

section! {
    /// Mutual TLS between the pods, and for gRPC clients.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.mode == oldSelf.mode",
        "fieldPath": ".mode",
        "message": "pods in different modes cannot connect, so mode cannot be changed; \
                    delete the resource, keeping its volumes, and apply it again",
    }, {
        "rule": "self.mode == 'Mutual' || !(has(self.secretRef) || has(self.additionalCASecretRef))",
        "message": "certificates are not used when mode is Disabled; remove them, or set mode: Mutual",
    }]))]
    Tls {
        /// Mutual, or Disabled if a service mesh authenticates and encrypts the connections
        /// instead. It cannot be changed.
        mode: TlsMode = TlsMode::Mutual,
        /// A Secret with `tls.crt`, `tls.key` and `ca.crt`, which the pods use instead of
        /// certificates issued by the operator. The certificate must be valid for both server and
        /// client authentication, and for the names in status.dnsNames.
        secret_ref: Option<Reference> = None,
        /// A Secret that holds additional CAs to trust, in its entry `ca.crt`.
        #[serde(rename = "additionalCASecretRef")]
        additional_ca_secret_ref: Option<KeyReference> = None,
        /// Additional DNS names or IP addresses, such as a load balancer's, for the certificates
        /// that the operator issues.
        #[schemars(length(max = 32), inner(length(max = 253), pattern(r"^(\*\.)?[-.:a-z0-9]+$")))]
        additional_names: Vec<String> = Vec::new(),
    }
}

/// Whether pods authenticate each other with certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TlsMode {
    /// Both ends of a connection present a certificate.
    Mutual,
    /// Connections do not use TLS.
    Disabled,
}

section! {
    /// API keys and HTTPS for the REST API.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(self.plainHTTP && has(self.tlsSecretRef))",
        "message": "plain HTTP uses no certificate; set only one of plainHTTP and tlsSecretRef",
    }]))]
    Rest {
        /// A Secret that holds your own API keys, in its entry `keys.json`. Changes apply without a
        /// restart. By default the operator generates keys for a SubChain, and a Committer uses the
        /// keys of its SubChain.
        api_keys_secret_ref: Option<KeyReference> = None,
        /// A Secret with `tls.crt` and `tls.key` for HTTPS. By default the pods serve HTTPS with
        /// their own certificate, or plain HTTP if tls.mode is Disabled.
        tls_secret_ref: Option<Reference> = None,
        /// Serves plain HTTP to all clients, for a mesh or an ingress that cannot call pods over
        /// HTTPS. API keys then cross the network unencrypted. By default plain HTTP works only
        /// through `kubectl port-forward`.
        #[serde(rename = "plainHTTP")]
        plain_http: bool = false,
    }
}

section! {
    /// The NetworkPolicies that limit who may connect to the pods.
    NetworkPolicyOptions {
        /// Whether the operator creates NetworkPolicies. They open the client ports to this
        /// namespace, and each internal port only to the pods that call it.
        enabled: bool = true,
        /// Additional peers that the NetworkPolicies admit.
        allow_from: AllowFrom = AllowFrom::default(),
    }
}

section! {
    /// Lists of peers, in the syntax of a NetworkPolicy.
    AllowFrom {
        /// Peers that may connect to the REST and gRPC ports for clients, such as an ingress
        /// controller or applications in other namespaces.
        clients: Vec<NetworkPolicyPeer> = Vec::new(),
        /// Peers that may connect to the metrics ports, such as Prometheus.
        metrics: Vec<NetworkPolicyPeer> = Vec::new(),
    }
}

section! {
    /// The level and format of logs.
    Logging {
        /// The lowest severity that is logged.
        level: LogLevel = LogLevel::Info,
        /// Text, or JSON for one object per line.
        format: LogFormat = LogFormat::Text,
    }
}

/// The lowest severity that is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogLevel {
    /// Logs only failures.
    Error,
    /// Also logs conditions that may need attention.
    Warn,
    /// Also logs starts and changes of state.
    Info,
    /// Also logs details for troubleshooting.
    Debug,
}

/// The format of log lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogFormat {
    /// Plain text.
    Text,
    /// One JSON object per line.
    #[serde(rename = "JSON")]
    Json,
}
