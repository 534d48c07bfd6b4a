//! Services and NetworkPolicies.

use serde_json::{Value, json};

use super::{Builder, Manifest, Port, pod::Role};
use crate::{api::ServiceOptions, cluster::Kind, owner::OPERATOR};

/// Who may reach a component's ports, metrics apart.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Callers {
    /// The namespace's pods, the operator, and those that the spec allows.
    Clients,
    /// The pods of these components of the same resource.
    Components(&'static [&'static str]),
}

impl Builder<'_> {
    /// A Service for one component's pods, which `spec` may adjust.
    pub(crate) fn service(
        self,
        suffix: &str,
        component: &str,
        ports: &[Port],
        mut spec: Value,
    ) -> Manifest {
        let port = |port: &Port| {
            json!({
                "name": port.name,
                "port": port.number,
                "targetPort": port.name,
                "protocol": "TCP",
                "appProtocol": (port.name == Port::REST.name).then(|| self.rest_scheme()),
            })
        };
        spec["ports"] = ports.iter().map(port).collect();
        if spec["selector"].is_null() {
            spec["selector"] = json!(self.owner.selector(component));
        }
        self.owner.manifest(Kind::Service, suffix, component, json!({ "spec": spec }))
    }

    /// The Service by which clients reach a component.
    pub(crate) fn client_service(
        self,
        component: &str,
        ports: &[Port],
        options: &ServiceOptions,
    ) -> Manifest {
        let mut service =
            self.service(component, component, ports, json!({"type": options.r#type}));
        service.body["metadata"]["annotations"] = json!(options.annotations);
        service
    }

    pub(crate) fn network_policy(self, role: &Role, callers: Callers) -> Option<Manifest> {
        let options = self.spec.network_policy;
        let callers: Vec<_> = match callers {
            Callers::Components(components) => {
                let peer = |name: &&str| json!({"podSelector": {"matchLabels": self.owner.selector(name)}});
                components.iter().map(peer).collect()
            }
            Callers::Clients => {
                let operator = json!({
                    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.operator.namespace}},
                    "podSelector": {"matchLabels": {"app.kubernetes.io/name": OPERATOR}},
                });
                let allowed = options.allow_from.clients.iter().map(|peer| json!(peer));
                [json!({"podSelector": {}}), operator].into_iter().chain(allowed).collect()
            }
        };
        let scrapers = options.allow_from.metrics.iter().map(|peer| json!(peer)).collect();
        let (metrics, work) = role.ports.iter().partition(|port| port.name == "metrics");
        let rules: Vec<_> =
            [(callers, work), (scrapers, metrics)].into_iter().filter_map(rule).collect();
        let spec = json!({
            "podSelector": {"matchLabels": self.owner.selector(role.component)},
            "policyTypes": ["Ingress"],
            "ingress": rules,
        });
        let (name, body) = (role.component, json!({ "spec": spec }));
        options.enabled.then(|| self.owner.manifest(Kind::NetworkPolicy, name, name, body))
    }
}

/// In a rule, an empty list means everybody, or every port.
fn rule((peers, ports): (Vec<Value>, Vec<&Port>)) -> Option<Value> {
    let ports: Vec<_> =
        ports.iter().map(|port| json!({"port": port.number, "protocol": "TCP"})).collect();
    (!peers.is_empty() && !ports.is_empty()).then(|| json!({"from": peers, "ports": ports}))
}
