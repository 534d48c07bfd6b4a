//! The resource being reconciled, and the names and labels of what it owns.
//!
//! A child is named `<resource>-<suffix>`. Among children of one kind no suffix ends in another,
//! so two resources never want the same name, whatever their kinds.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{api::Retention, cluster::Kind, manifest::Manifest};

/// With the longest suffix, `-coordinator`, this makes 52: a longer StatefulSet gets no pods.
pub(crate) const NAME_LENGTH_MAX: usize = 40;

/// The operator's name, as a field manager and in `MANAGED_BY`.
pub(crate) const OPERATOR: &str = "selvage-operator";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(crate) const COMPONENT: &str = "app.kubernetes.io/component";
/// On a sidecar pod, the SubChain that it follows.
pub(crate) const SOURCE: &str = "selvage.dev/source";
/// On a pod, the role whose certificate it has. Pods that release 0.1.0 made lack this label.
pub(crate) const IDENTITY: &str = "selvage.dev/identity";

pub(crate) type Labels = BTreeMap<String, String>;

/// A SubChain or a Committer.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

/// The label that names an object's owner of that kind.
pub(crate) fn owner_label(kind: Kind) -> &'static str {
    if kind == Kind::SubChain { "selvage.dev/subchain" } else { "selvage.dev/committer" }
}

impl Owner {
    /// The name of its child with that suffix.
    pub(crate) fn child(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    /// The DNS name of its Service with that suffix. The resolver's search path adds the
    /// cluster's domain, whatever that is.
    pub(crate) fn host(&self, suffix: &str) -> String {
        format!("{}.{}.svc", self.child(suffix), self.namespace)
    }

    /// Every name by which a client may know its Service with that suffix.
    pub(crate) fn aliases(&self, suffix: &str, cluster_domain: &str) -> [String; 4] {
        let (name, host) = (self.child(suffix), self.host(suffix));
        [format!("{name}.{}", self.namespace), format!("{host}.{cluster_domain}"), name, host]
    }

    /// Selects the pods of one component.
    pub(crate) fn selector(&self, component: &str) -> Labels {
        labels([(owner_label(self.kind), &self.name), (COMPONENT, component)])
    }

    /// The same, as a query.
    pub(crate) fn selector_text(&self, component: &str) -> String {
        format!("{}={},{COMPONENT}={component}", owner_label(self.kind), self.name)
    }

    /// The labels of one component's objects. They never include `app.kubernetes.io/instance`, or
    /// anything of the resource's own, by which Argo CD would take a child for a stray of its own.
    pub(crate) fn labels(&self, component: &str) -> Labels {
        let mut all = self.selector(component);
        all.extend(labels([("app.kubernetes.io/name", "selvage"), (MANAGED_BY, OPERATOR)]));
        all
    }

    /// A child that goes when the resource goes. `body` has all but its type and metadata.
    pub(crate) fn manifest(
        &self,
        kind: Kind,
        suffix: &str,
        component: &str,
        body: Value,
    ) -> Manifest {
        let mut manifest = Manifest::new(kind, &self.child(suffix), body);
        manifest.body["metadata"]["labels"] = json!(self.labels(component));
        manifest.body["metadata"]["ownerReferences"] = self.references(Retention::Delete);
        manifest
    }

    /// The owner references of a child with that fate.
    pub(crate) fn references(&self, retention: Retention) -> Value {
        let resource = self.kind.resource();
        match retention {
            Retention::Retain => Value::Null,
            Retention::Delete => json!([{
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "name": self.name,
                "uid": self.uid,
                "controller": true,
            }]),
        }
    }
}

pub(crate) fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
