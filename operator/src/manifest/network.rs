//! Builds Services and NetworkPolicies.

use super::{builder::Builder, pod::PodConfig};
use crate::{
    api::ServiceOptions,
    k8s::{IntOrString, k8s, meta::LabelSelector, networking, v1},
    names::{FOR_SUBCHAIN, ORDERING, Port, REST_PORT},
    object::Manifest,
    owner::{OPERATOR, SERVES, labels},
};

type Peer = networking::NetworkPolicyPeer;

/// Who may connect to a component's ports, other than those for metrics and for the SubChain.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Callers {
    /// Every pod in the namespace, the operator, and the spec's `allowFrom.clients`.
    Clients,
    /// Only the pods of these components of the same resource.
    Components(&'static [&'static str]),
    /// Nobody, but the operator may connect to the metrics port.
    OperatorOnMetrics,
}

impl Builder<'_> {
    /// Returns the Service through which clients reach a component.
    pub(crate) fn client_service(
        self,
        component: &str,
        ports: &[Port],
        options: &ServiceOptions,
    ) -> Manifest {
        let spec = k8s!(v1::ServiceSpec { type_: format!("{:?}", options.r#type) });
        let mut service = self.service(component, ports, spec);
        service.metadata.annotations = Some(options.annotations.clone());
        self.child(component, service)
    }

    /// Returns a Service with `ports`, based on `spec`. It selects the pods of `component`, unless
    /// `spec` has a selector.
    pub(crate) fn service(
        self,
        component: &str,
        ports: &[Port],
        mut spec: v1::ServiceSpec,
    ) -> v1::Service {
        let port = |&Port { name, number }: &Port| {
            let (port, target_port) = (i32::from(number), IntOrString::String(name.into()));
            let app_protocol = (name == REST_PORT.name).then(|| self.rest_scheme().to_owned());
            k8s!(v1::ServicePort { name, port, target_port, protocol: "TCP", app_protocol })
        };
        spec.ports = Some(ports.iter().map(port).collect());
        spec.selector.get_or_insert_with(|| self.owner.selector_labels(component));
        k8s!(v1::Service { spec })
    }

    /// Returns the NetworkPolicy for a component's pods, unless the spec turns policies off. It
    /// restricts only incoming connections.
    pub(crate) fn network_policy(self, pod: &PodConfig, callers: Callers) -> Option<Manifest> {
        let options = &self.spec.network_policy;
        let pods = |pod_selector: LabelSelector| k8s!(Peer { pod_selector });
        let pods_of = |component: &&str| pods(self.owner.selector(component));
        let label = |key, value| k8s!(LabelSelector { match_labels: labels([(key, value)]) });
        let operator = k8s!(Peer {
            namespace_selector: label("kubernetes.io/metadata.name", &self.operator.namespace),
            pod_selector: label("app.kubernetes.io/name", OPERATOR),
        });
        let every_pod = pods(LabelSelector::default());
        let mut scrapers = options.allow_from.metrics.clone();
        let callers = match callers {
            Callers::OperatorOnMetrics => {
                scrapers.push(operator);
                Vec::new()
            }
            Callers::Components(components) => components.iter().map(pods_of).collect(),
            Callers::Clients => [&[every_pod, operator], &*options.allow_from.clients].concat(),
        };
        let replicas = |chain: &String| pods(self.owner.chain(chain).selector(ORDERING));
        let replicas = Vec::from_iter(pod.labels.get(SERVES).map(replicas));
        let (metrics, others): (Vec<&Port>, _) =
            pod.ports.iter().partition(|it| it.name == "metrics");
        let (for_chain, others) = others.into_iter().partition(|port| port.name == FOR_SUBCHAIN);
        let rules = [rule(&callers, others), rule(&replicas, for_chain), rule(&scrapers, metrics)];
        let spec = k8s!(networking::NetworkPolicySpec {
            pod_selector: self.owner.selector(&pod.component),
            policy_types: ["Ingress"],
            ingress: Vec::from_iter(rules.into_iter().flatten()),
        });
        let policy = k8s!(networking::NetworkPolicy { spec });
        options.enabled.then(|| self.child(&pod.component, policy))
    }
}

/// Returns a rule that opens `ports` to `peers`. It returns `None` if either list is empty, because
/// Kubernetes reads an empty list as every peer or every port.
fn rule(peers: &[Peer], ports: Vec<&Port>) -> Option<networking::NetworkPolicyIngressRule> {
    let numbers = ports.into_iter().map(|port| IntOrString::Int(port.number.into()));
    let ports = numbers.map(|port| k8s!(networking::NetworkPolicyPort { port, protocol: "TCP" }));
    let (from, ports) = (peers.to_vec(), Vec::from_iter(ports));
    (!from.is_empty() && !ports.is_empty())
        .then(|| k8s!(networking::NetworkPolicyIngressRule { from, ports }))
}
