//! StatefulSets and Deployments, and what scales and protects them.

use serde_json::{Value, json};

use super::{Builder, Manifest, pod::Role};
use crate::{
    api::{Pool, Storage},
    cluster::Kind,
};

/// Marks a Deployment whose `replicas` the operator has left to an autoscaler.
pub(crate) const AUTOSCALED: &str = "selvage.dev/autoscaled";

/// The claim of one pod of a StatefulSet.
pub(crate) fn claim_spec(storage: &Storage) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage.storage_class_name,
        "resources": {"requests": {"storage": storage.size}},
    })
}

impl Builder<'_> {
    /// Pods with a volume each, known under the Service with the suffix `service`.
    pub(crate) fn stateful_set(
        self,
        role: &Role,
        replicas: u32,
        storage: &Storage,
        service: &str,
    ) -> [Manifest; 2] {
        let spec = json!({
            "replicas": replicas,
            "serviceName": self.owner.child(service),
            "podManagementPolicy": "Parallel",
            // `rollout` replaces the pods.
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": storage.when_deleted, "whenScaled": "Retain"},
            "template": self.template(role, true),
            // It can never change, so nothing else from the spec may go here.
            "volumeClaimTemplates": [{
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": "data", "labels": self.owner.labels(role.component)},
                "spec": claim_spec(storage),
            }],
        });
        [self.config_map(role), self.selecting(Kind::StatefulSet, role.component, spec)]
    }

    /// One pod, and never two at once.
    pub(crate) fn singleton(self, role: &Role) -> [Manifest; 2] {
        let spec = json!({"replicas": 1, "strategy": {"type": "Recreate"}});
        [self.config_map(role), self.deployment(role, spec)]
    }

    /// Interchangeable pods.
    pub(crate) fn pool(self, role: &Role, pool: &Pool) -> Vec<Manifest> {
        let component = role.component;
        let mut deployment = self.deployment(role, json!({
            "replicas": pool.autoscaling.is_none().then_some(pool.replicas),
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        }));
        let autoscaler = pool.autoscaling.as_ref().map(|autoscaling| {
            deployment.body["metadata"]["annotations"] = json!({AUTOSCALED: "true"});
            let target = json!({
                "type": "Utilization",
                "averageUtilization": autoscaling.target_cpu_utilization_percentage,
            });
            self.owner.manifest(Kind::Autoscaler, component, component, json!({"spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name},
                "minReplicas": autoscaling.min_replicas,
                "maxReplicas": autoscaling.max_replicas,
                "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            }}))
        });
        let budget = (pool.replicas > 1 || autoscaler.is_some())
            .then(|| self.budget(component, json!({"maxUnavailable": 1})));
        [self.config_map(role), deployment].into_iter().chain(autoscaler).chain(budget).collect()
    }

    /// A PodDisruptionBudget with the limit in `spec`.
    pub(crate) fn budget(self, component: &str, mut spec: Value) -> Manifest {
        // A pod that is not ready serves nobody, so it need not hold up a drain.
        spec["unhealthyPodEvictionPolicy"] = json!("AlwaysAllow");
        self.selecting(Kind::DisruptionBudget, component, spec)
    }

    fn deployment(self, role: &Role, mut spec: Value) -> Manifest {
        spec["template"] = self.template(role, false);
        spec["revisionHistoryLimit"] = json!(2);
        self.selecting(Kind::Deployment, role.component, spec)
    }

    fn selecting(self, kind: Kind, component: &str, mut spec: Value) -> Manifest {
        spec["selector"] = json!({"matchLabels": self.owner.selector(component)});
        self.owner.manifest(kind, component, component, json!({ "spec": spec }))
    }
}
