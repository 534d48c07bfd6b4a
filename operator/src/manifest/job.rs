//! Builds Jobs, whose pod runs one `selvage` command and exits.

use super::{builder::Builder, pod::PodConfig};
use crate::{
    k8s::{
        batch::{self, JobSpec},
        k8s, v1,
    },
    object::Manifest,
};

/// Returns the directory at which a Job mounts a claim. It contains the claim's name, so that the
/// command's error messages identify the claim.
pub(crate) fn claim_path(name: &str) -> String {
    format!("/claims/{name}")
}

impl Builder<'_> {
    /// Returns the spec of a Job that runs `selvage` with `arguments` once. Kubernetes does not
    /// retry it, because the commands do their own retries. `claims` lists the name of each claim
    /// to mount, and whether it is read-only.
    pub(crate) fn job(
        self,
        mut pod: PodConfig,
        arguments: Vec<String>,
        claims: &[(String, bool)],
    ) -> JobSpec {
        pod.container.image = Some(self.operator.image_for(self.spec));
        pod.container.args = Some(arguments);
        let volume = |(index, (claim_name, read_only)): (usize, &(String, bool))| {
            let (name, mount_path) = (&format!("claim-{index}"), claim_path(claim_name));
            let source = k8s!(v1::PersistentVolumeClaimVolumeSource { claim_name, read_only });
            let volume = k8s!(v1::Volume { name, persistent_volume_claim: source });
            (volume, k8s!(v1::VolumeMount { name, mount_path, read_only }))
        };
        let mut template = self.template(&pod, claims.iter().enumerate().map(volume).unzip());
        template.spec.get_or_insert_default().restart_policy = Some("Never".into());
        k8s!(JobSpec { backoff_limit: 0, template })
    }

    /// Returns the CronJob of `component`, whose runs of `job` never overlap.
    pub(crate) fn cron_job(self, component: &str, schedule: &str, job: JobSpec) -> Manifest {
        let spec = k8s!(batch::CronJobSpec {
            schedule,
            concurrency_policy: "Forbid",
            successful_jobs_history_limit: 1,
            job_template: k8s!(batch::JobTemplateSpec { spec: job }),
        });
        self.child(component, k8s!(batch::CronJob { spec }))
    }

    /// Makes the pod of `job` prefer a node that runs a pod of `component`, so that both can mount a
    /// claim that only one node can have.
    pub(crate) fn prefer_node_of(self, job: &mut JobSpec, component: &str) {
        let pod_affinity_term = k8s!(v1::PodAffinityTerm {
            topology_key: "kubernetes.io/hostname",
            label_selector: self.owner.selector(component),
        });
        let affinity = job.template.spec.get_or_insert_default().affinity.get_or_insert_default();
        let pods = affinity.pod_affinity.get_or_insert_default();
        let terms = &mut pods.preferred_during_scheduling_ignored_during_execution;
        terms
            .get_or_insert_default()
            .push(v1::WeightedPodAffinityTerm { weight: 100, pod_affinity_term });
    }
}
