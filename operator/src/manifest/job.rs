//! Builds Jobs, whose pod runs one `selvage` command and exits.

use super::{builder::Builder, pod::PodConfig};
use crate::k8s::{batch::JobSpec, k8s, v1};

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
}
