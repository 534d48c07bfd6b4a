//! Builds StatefulSets and Deployments, with their ConfigMaps, autoscalers and disruption budgets.

use super::{builder::Builder, pod::PodConfig};
use crate::{
    api::{Autoscaling, Pool, Storage},
    k8s::{IntOrString, Quantity, apps, k8s, meta, policy, scaling, v1},
    object::Manifest,
    owner::labels,
};

/// The directory at which the pods of a StatefulSet mount their volume.
pub(crate) const DATA: &str = "/var/lib/selvage";
/// The annotation on a Deployment whose `replicas` is set by an autoscaler instead of the operator.
pub(crate) const AUTOSCALED: &str = "selvage.dev/autoscaled";

pub(crate) fn storage_request(size: &str) -> v1::VolumeResourceRequirements {
    let requests = [("storage".into(), Quantity(size.into()))].into();
    v1::VolumeResourceRequirements { requests: Some(requests), limits: None }
}

impl Builder<'_> {
    /// Returns the claim of one pod of a StatefulSet. It also serves as the claim template, which
    /// is immutable, so it must not depend on any other part of the spec.
    pub(crate) fn claim(self, component: &str, storage: &Storage) -> v1::PersistentVolumeClaim {
        let spec = k8s!(v1::PersistentVolumeClaimSpec {
            access_modes: ["ReadWriteOnce"],
            storage_class_name: &storage.storage_class_name,
            resources: storage_request(&storage.size),
        });
        let metadata =
            k8s!(meta::ObjectMeta { name: "data", labels: self.owner.labels(component) });
        k8s!(v1::PersistentVolumeClaim { metadata, spec })
    }

    /// Returns a StatefulSet, whose pods have a volume each, and its ConfigMap. `service` is the
    /// suffix of the Service that gives the pods their DNS names.
    pub(crate) fn stateful_set(
        self,
        pod: &PodConfig,
        replicas: u32,
        storage: &Storage,
        service: &str,
    ) -> [Manifest; 2] {
        let data = k8s!(v1::VolumeMount { name: "data", mount_path: DATA });
        let retention = k8s!(apps::StatefulSetPersistentVolumeClaimRetentionPolicy {
            when_deleted: format!("{:?}", storage.when_deleted),
            when_scaled: "Retain",
        });
        let spec = k8s!(apps::StatefulSetSpec {
            replicas: replicas.cast_signed(),
            selector: self.owner.selector(&pod.component),
            service_name: self.owner.child(service),
            pod_management_policy: "Parallel",
            // The operator replaces outdated pods itself, in the module `rollout`.
            update_strategy: k8s!(apps::StatefulSetUpdateStrategy { type_: "OnDelete" }),
            persistent_volume_claim_retention_policy: retention,
            template: self.template(pod, (Vec::new(), vec![data])),
            volume_claim_templates: [self.claim(&pod.component, storage)],
        });
        let set = k8s!(apps::StatefulSet { spec });
        [self.config_map(pod), self.child(&pod.component, set)]
    }

    /// Returns a Deployment of one pod, and its ConfigMap. An update stops the old pod before it
    /// starts the new one.
    pub(crate) fn singleton(self, pod: &PodConfig) -> [Manifest; 2] {
        let strategy = k8s!(apps::DeploymentStrategy { type_: "Recreate" });
        [self.config_map(pod), self.deployment(pod, Some(1), strategy)]
    }

    /// Returns a Deployment of interchangeable pods and its ConfigMap, and its autoscaler and
    /// disruption budget if it needs them.
    pub(crate) fn pool(self, pod: &PodConfig, pool: &Pool) -> Vec<Manifest> {
        let rolling_update = k8s!(apps::RollingUpdateDeployment {
            max_unavailable: IntOrString::Int(0),
            max_surge: IntOrString::String("25%".into()),
        });
        let strategy = k8s!(apps::DeploymentStrategy { type_: "RollingUpdate", rolling_update });
        let replicas = pool.autoscaling.is_none().then_some(pool.replicas.cast_signed());
        let mut manifests = vec![self.config_map(pod), self.deployment(pod, replicas, strategy)];
        manifests.extend(pool.autoscaling.as_ref().map(|it| self.autoscaler(&pod.component, it)));
        if replicas != Some(1) {
            let limit =
                k8s!(policy::PodDisruptionBudgetSpec { max_unavailable: IntOrString::Int(1) });
            manifests.push(self.disruption_budget(&pod.component, limit));
        }
        manifests
    }

    /// Returns a PodDisruptionBudget for a component, with the limit that `spec` sets.
    pub(crate) fn disruption_budget(
        self,
        component: &str,
        mut spec: policy::PodDisruptionBudgetSpec,
    ) -> Manifest {
        spec.selector = Some(self.owner.selector(component));
        // A pod that is not ready serves no clients, so it should not block a node drain.
        spec.unhealthy_pod_eviction_policy = Some("AlwaysAllow".into());
        self.child(component, k8s!(policy::PodDisruptionBudget { spec }))
    }

    /// Returns a Deployment. If `replicas` is `None`, an autoscaler sets the number of pods.
    fn deployment(
        self,
        pod: &PodConfig,
        replicas: Option<i32>,
        strategy: apps::DeploymentStrategy,
    ) -> Manifest {
        let selector = self.owner.selector(&pod.component);
        let template = self.template(pod, Default::default());
        let mut spec = k8s!(apps::DeploymentSpec { replicas, strategy, selector, template });
        spec.revision_history_limit = Some(2);
        let mut deployment = k8s!(apps::Deployment { spec });
        deployment.metadata.annotations =
            replicas.is_none().then(|| labels([(AUTOSCALED, "true")]));
        self.child(&pod.component, deployment)
    }

    fn autoscaler(self, component: &str, autoscaling: &Autoscaling) -> Manifest {
        let average_utilization = autoscaling.target_cpu_utilization_percentage.cast_signed();
        let target = k8s!(scaling::MetricTarget { type_: "Utilization", average_utilization });
        let resource = k8s!(scaling::ResourceMetricSource { name: "cpu", target });
        let spec = k8s!(scaling::HorizontalPodAutoscalerSpec {
            scale_target_ref: k8s!(scaling::CrossVersionObjectReference {
                api_version: "apps/v1",
                kind: "Deployment",
                name: self.owner.child(component),
            }),
            min_replicas: autoscaling.min_replicas.cast_signed(),
            max_replicas: autoscaling.max_replicas.cast_signed(),
            metrics: [k8s!(scaling::MetricSpec { type_: "Resource", resource })],
        });
        self.child(component, k8s!(scaling::HorizontalPodAutoscaler { spec }))
    }

    fn config_map(self, pod: &PodConfig) -> Manifest {
        let data = pod.config_file.as_ref().map(|(name, content)| labels([(name, content)]));
        self.child(&pod.component, k8s!(v1::ConfigMap { data }))
    }
}
