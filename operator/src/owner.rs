//! The resource that is being reconciled, and the names and labels of its children, which are the
//! objects that the operator creates for it.
//!
//! A child is named `<resource>-<suffix>`. Among children of one kind, no suffix ends with another
//! suffix. Two resources therefore never need the same name, even a SubChain and a Committer.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use kube::api::ApiResource;

use crate::{
    api::Retention,
    k8s::k8s,
    kind::{Kind, Typed},
    object::Manifest,
};

/// The operator's name as a field manager, and the value of the label `MANAGED_BY`.
pub(crate) const OPERATOR: &str = "selvage-operator";
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub(crate) const COMPONENT: &str = "app.kubernetes.io/component";
/// The label on a sidecar pod that names the SubChain that it follows.
pub(crate) const SOURCE: &str = "selvage.dev/source";
/// The label on a query or history pod that names the SubChain whose requests it answers. It is not
/// [`SOURCE`], because the Service of the sidecars selects every pod that has that label.
pub(crate) const SERVES: &str = "selvage.dev/serves";
/// The label on a pod that names the component whose certificate it mounts. Pods created by release
/// 0.1.0 do not have it.
pub(crate) const IDENTITY: &str = "selvage.dev/identity";

pub(crate) type Labels = BTreeMap<String, String>;

/// Identifies a SubChain or a Committer.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
}

/// Returns the label that holds the name of a child's owner, for owners of that kind.
pub(crate) fn owner_label(kind: Kind) -> &'static str {
    if kind == Kind::SubChain { "selvage.dev/subchain" } else { "selvage.dev/committer" }
}

impl Owner {
    /// Returns the SubChain `name` in the same namespace. The result is good only for deriving names
    /// and labels, since its UID is this resource's.
    pub(crate) fn chain(&self, name: &str) -> Self {
        Self { kind: Kind::SubChain, name: name.into(), ..self.clone() }
    }

    /// Returns the name of the child with that suffix.
    pub(crate) fn child(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }

    /// Returns the DNS name of the Service with that suffix. The name omits the cluster's domain,
    /// which the resolver's search path adds.
    pub(crate) fn host(&self, suffix: &str) -> String {
        format!("{}.{}.svc", self.child(suffix), self.namespace)
    }

    /// Returns every DNS name that a client may use for the Service with that suffix.
    pub(crate) fn aliases(&self, suffix: &str, cluster_domain: &str) -> [String; 4] {
        let (name, host) = (self.child(suffix), self.host(suffix));
        [format!("{name}.{}", self.namespace), format!("{host}.{cluster_domain}"), name, host]
    }

    /// Returns the labels that identify the pods of one component.
    pub(crate) fn selector_labels(&self, component: &str) -> Labels {
        labels([(owner_label(self.kind), &self.name), (COMPONENT, component)])
    }

    /// Returns the label selector for the pods of one component.
    pub(crate) fn selector(&self, component: &str) -> LabelSelector {
        k8s!(LabelSelector { match_labels: self.selector_labels(component) })
    }

    /// Returns the label selector for the pods of one component, in the syntax of a list request.
    pub(crate) fn selector_text(&self, component: &str) -> String {
        format!("{}={},{COMPONENT}={component}", owner_label(self.kind), self.name)
    }

    /// Returns the labels of one component's objects. They never include
    /// `app.kubernetes.io/instance` or a label copied from the resource, because Argo CD would then
    /// treat the child as its own object that is missing from Git.
    pub(crate) fn labels(&self, component: &str) -> Labels {
        let mut all = self.selector_labels(component);
        all.extend(labels([("app.kubernetes.io/name", "selvage"), (MANAGED_BY, OPERATOR)]));
        all
    }

    /// Returns the manifest of a child that is deleted with the resource. It sets the name, labels
    /// and owner reference of `object`.
    pub(crate) fn manifest(
        &self,
        suffix: &str,
        component: &str,
        mut object: impl Typed,
    ) -> Manifest {
        let annotations = object.meta_mut().annotations.take();
        *object.meta_mut() =
            ObjectMeta { annotations, ..self.metadata(component, Retention::Delete) };
        Manifest::new(&self.child(suffix), object)
    }

    /// Returns the labels and owner references of a child. A child that is to be retained has no
    /// owner reference, so that Kubernetes does not delete it with the resource.
    pub(crate) fn metadata(&self, component: &str, retention: Retention) -> ObjectMeta {
        let ApiResource { api_version, kind, .. } = self.kind.resource();
        let Self { name, uid, .. } = self;
        let owner = k8s!(OwnerReference { api_version, kind, name, uid, controller: true });
        let owner_references = Vec::from_iter((retention == Retention::Delete).then_some(owner));
        k8s!(ObjectMeta { labels: self.labels(component), owner_references })
    }

    /// Returns the Secret with the certificate of one component's pods.
    pub(crate) fn certificate(&self, component: &str) -> String {
        self.child(&format!("{component}-mtls"))
    }

    /// Returns the Secret with the client certificate that the operator uses to call the pods.
    pub(crate) fn operator_certificate(&self) -> String {
        self.certificate(if self.kind == Kind::SubChain { "ordering" } else { "committer" })
    }

    /// Returns the Secret with the client certificate for applications. The Secret's name is also
    /// the only name in that certificate.
    pub(crate) fn client_certificate(&self) -> String {
        self.child(if self.kind == Kind::SubChain { "ordering-client" } else { "committer-client" })
    }
}

pub(crate) fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
