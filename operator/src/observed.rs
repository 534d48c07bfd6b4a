//! Extracts the facts that the operator needs from cached workloads, pods and claims.

use std::{net::IpAddr, time::SystemTime};

use k8s_openapi::api::{
    apps::v1::{DeploymentStatus, StatefulSetStatus},
    core::v1::{PersistentVolumeClaimStatus, PodCondition, PodStatus},
};
use kube::{ResourceExt, api::DynamicObject};

use crate::{
    error::Problem,
    object::{Object, typed_status},
    owner::COMPONENT,
    quantity::Size,
};

/// The maximum length of the text that a condition quotes from a pod or a claim.
const QUOTE_BYTES_MAX: usize = 600;

/// The state of a Deployment or a StatefulSet.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    pub(crate) desired: u32,
    /// Whether its controller has observed the current spec. Until then, the fields below describe
    /// an older spec.
    pub(crate) spec_observed: bool,
    pub(crate) updated: u32,
    /// For a StatefulSet, the revision that new pods get.
    pub(crate) revision: Option<String>,
    /// Why a Deployment cannot create pods.
    pub(crate) failure: Option<String>,
}

impl Workload {
    pub(crate) fn of(object: &DynamicObject) -> Self {
        // The two kinds give the same names to the fields that they share.
        let deployment: DeploymentStatus = typed_status(object);
        let stateful_set: StatefulSetStatus = typed_status(object);
        let count = |number: Option<i64>| number.and_then(|n| n.try_into().ok()).unwrap_or(0);
        let mut conditions = deployment.conditions.into_iter().flatten();
        Self {
            desired: count(object.data["spec"]["replicas"].as_i64()),
            spec_observed: deployment.observed_generation >= object.metadata.generation,
            updated: count(deployment.updated_replicas.map(Into::into)),
            revision: stateful_set.update_revision,
            failure: conditions.find(|it| it.type_ == "ReplicaFailure").and_then(|it| it.message),
        }
    }
}

/// The state of a pod.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub(crate) name: String,
    pub(crate) address: Option<IpAddr>,
    pub(crate) revision: Option<String>,
    pub(crate) ready: bool,
    /// When the pod's readiness last changed.
    pub(crate) since: Option<SystemTime>,
    pub(crate) terminating: bool,
    /// Whether the pod has stopped permanently, as after an eviction.
    pub(crate) ended: bool,
    /// Whether the pod's claim has no volume yet, which is normal for a short time.
    pub(crate) awaits_volume: bool,
    /// Why the pod will not become ready without intervention.
    pub(crate) fault: Option<Problem>,
}

impl Pod {
    pub(crate) fn of(object: &DynamicObject) -> Self {
        let (name, status) = (object.name_any(), typed_status::<PodStatus>(object));
        let readiness = condition(&status, "Ready");
        let terminating = object.metadata.deletion_timestamp.is_some();
        let ready = readiness.status == "True" && !terminating;
        let unscheduled = condition(&status, "PodScheduled").message.unwrap_or_default();
        let awaits_volume = unscheduled.to_lowercase().contains("persistentvolumeclaim");
        let container = object.labels().get(COMPONENT).map_or("", String::as_str);
        Self {
            address: status.pod_ip.as_ref().and_then(|address| address.parse().ok()),
            revision: object.labels().get("controller-revision-hash").cloned(),
            since: readiness.last_transition_time.map(|time| time.0.into()),
            fault: if ready || terminating || awaits_volume {
                None
            } else {
                fault(&name, container, &status)
            },
            ended: matches!(status.phase.as_deref(), Some("Failed" | "Succeeded")),
            name,
            ready,
            terminating,
            awaits_volume,
        }
    }
}

/// Returns why a pod is stuck, if it is. The message stays the same throughout a crash loop or
/// repeated image pulls, so that the retries do not cause status writes.
fn fault(pod: &str, container: &str, status: &PodStatus) -> Option<Problem> {
    let scheduled = condition(status, "PodScheduled");
    if scheduled.status == "False" {
        let message = format!("pod {pod} cannot be scheduled: {}", last_line(&scheduled.message));
        return Some(Problem::new("Unschedulable", message));
    }
    // The container is found by name, because a service mesh adds its own, which may come first.
    let container = status.container_statuses.iter().flatten().find(|it| it.name == container)?;
    let state = container.state.clone().unwrap_or_default();
    let waiting = state.waiting.unwrap_or_default();
    match waiting.reason.as_deref() {
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            let message = format!(
                "pod {pod} cannot pull {:?}; correct the image, or set spec.pod.imagePullSecrets",
                container.image
            );
            return Some(Problem::new("ImageUnavailable", message));
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => {
            let why = last_line(&waiting.message);
            return Some(Problem::new("CannotStart", format!("pod {pod} cannot start: {why}")));
        }
        _ => {}
    }
    let exit = state.terminated.or_else(|| container.last_state.clone()?.terminated);
    let exit = exit.filter(|exit| exit.exit_code != 0)?;
    // A running container is not at fault if it has crashed only once, or if it has been ready
    // since its last start.
    let unready_since = condition(status, "Ready").last_transition_time;
    if let Some(running) = state.running
        && (container.restart_count < 2 || running.started_at < unready_since)
    {
        return None;
    }
    let why = match (exit.reason.as_deref(), last_line(&exit.message)) {
        (Some("OOMKilled"), _) => "it ran out of memory; raise its resources.limits.memory".into(),
        (_, "") => format!("exit code {}; see `kubectl logs --previous {pod}`", exit.exit_code),
        (_, line) => line.into(),
    };
    Some(Problem::new("Crashing", format!("pod {pod} stopped: {why}")))
}

/// Returns the last line of a message, cut to `QUOTE_BYTES_MAX`.
fn last_line(message: &Option<String>) -> &str {
    let line = message.as_ref().and_then(|text| text.trim().lines().last()).unwrap_or_default();
    &line[..line.floor_char_boundary(QUOTE_BYTES_MAX)]
}

/// Returns the pod's condition of this type, or an empty one if the pod does not have it yet.
fn condition(status: &PodStatus, kind: &str) -> PodCondition {
    status.conditions.iter().flatten().find(|it| it.type_ == kind).cloned().unwrap_or_default()
}

/// The state of a PersistentVolumeClaim.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) object: Object,
    pub(crate) requested: Option<Size>,
    /// The size of its volume, once it is bound.
    pub(crate) capacity: Option<Size>,
    /// Why the storage driver refuses to give it the requested size.
    pub(crate) refusal: Option<String>,
}

impl Claim {
    pub(crate) fn of(object: Object) -> Self {
        let requested = Size::of(&object.data["spec"]["resources"]["requests"]["storage"]);
        let capacity = Size::of(&object.data["status"]["capacity"]["storage"]);
        let status: PersistentVolumeClaimStatus = typed_status(&object);
        let progress = status.allocated_resource_statuses.and_then(|mut all| all.remove("storage"));
        let error = status.conditions.iter().flatten().find(|it| {
            matches!(&*it.type_, "ControllerResizeError" | "NodeResizeError") && it.status == "True"
        });
        let refusal = (error.map(|error| last_line(&error.message).to_owned()))
            .or(progress.filter(|progress| progress.ends_with("Infeasible")));
        Self { object, requested, capacity, refusal }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn fault_of(mut container: Value) -> Option<Problem> {
        container["name"] = json!("vc");
        let proxy = json!({"name": "istio-proxy", "state": {"running": {}}});
        fault("p", "vc", &from_value(json!({ "containerStatuses": [proxy, container] })).unwrap())
    }

    #[test]
    fn a_crash_loop_reads_the_same_at_every_turn() {
        let exit = json!({"terminated": {"exitCode": 1, "message": "starting\nerror: no disk\n"}});
        let expected = Some(Problem::new("Crashing", "pod p stopped: error: no disk"));
        assert_eq!(fault_of(json!({ "state": exit })), expected);
        for state in [json!({"waiting": {"reason": "CrashLoopBackOff"}}), json!({"running": {}})] {
            let container = json!({"state": state, "lastState": exit, "restartCount": 2});
            assert_eq!(fault_of(container), expected);
        }
    }

    #[test]
    fn crashes_are_not_blamed_on_a_container_that_has_been_ready_since() {
        let container = json!({
            "name": "vc",
            "state": {"running": {"startedAt": "2026-03-02T00:00:00Z"}},
            "lastState": {"terminated": {"exitCode": 1}},
            "restartCount": 5,
        });
        for (since, blamed) in [("2026-03-01T00:00:00Z", true), ("2026-03-03T00:00:00Z", false)] {
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": since});
            let status = json!({"conditions": [ready], "containerStatuses": [container]});
            assert_eq!(fault("p", "vc", &from_value(status).unwrap()).is_some(), blamed);
        }
    }

    #[test]
    fn starting_and_recovering_are_no_trouble() {
        assert_eq!(fault_of(json!({"state": {"waiting": {"reason": "ContainerCreating"}}})), None);
        let exit = json!({"terminated": {"exitCode": 137}});
        let again = json!({"state": {"running": {}}, "lastState": exit, "restartCount": 1});
        assert_eq!(fault_of(again), None);
    }
}
