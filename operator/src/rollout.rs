//! Rolls a new revision out to the pods of a StatefulSet.
//!
//! The operator deletes the outdated pods itself, because Kubernetes' rolling update has two faults
//! here. It takes a healthy replica down while another is already down. It also waits forever for a
//! broken pod, even after the spec that broke it has been reverted.

use std::time::{Duration, SystemTime};

use kube::{ResourceExt, api::DeleteParams};

use crate::{
    context::Context,
    error::Result,
    kind::Kind,
    observed::{Pod, Workload},
};

/// An outdated pod that has been unready for this long is replaced without waiting for it to
/// recover.
const UNREADY_TIMEOUT: Duration = Duration::from_secs(60);

/// Deletes the next outdated pod of a component, if that is safe now.
pub(crate) async fn advance(
    ctx: &Context<'_>,
    component: &str,
    leader: Option<&str>,
) -> Result<()> {
    let Some(workload) = ctx.workload(Kind::StatefulSet, component) else { return Ok(()) };
    if next_to_replace(&workload, &ctx.pods(component), leader, ctx.now).is_none() {
        return Ok(());
    }
    // Decide again on a fresh list. The cache may not show the previous deletion yet, and deleting
    // two pods at once could lose the quorum.
    let objects = ctx.objects.list(Kind::Pod, &ctx.owner.selector_text(component)).await?;
    let pods: Vec<_> = objects.iter().map(Pod::of).collect();
    let chosen = next_to_replace(&workload, &pods, leader, ctx.now).map(|pod| &pod.name);
    if let Some(pod) = objects.iter().find(|object| object.metadata.name.as_ref() == chosen) {
        ctx.objects.delete(Kind::Pod, pod, DeleteParams::default()).await?;
        ctx.event("ReplacingPod", &format!("replacing the outdated pod {}", pod.name_any())).await;
    }
    Ok(())
}

/// Returns the outdated pod that can be replaced now without risking the quorum, if there is one.
fn next_to_replace<'a>(
    set: &Workload,
    pods: &'a [Pod],
    leader: Option<&str>,
    now: SystemTime,
) -> Option<&'a Pod> {
    let (current, outdated): (Vec<_>, Vec<_>) =
        pods.iter().partition(|pod| pod.revision == set.revision);
    let new_revision_fails = current.iter().any(|pod| pod.fault.is_some());
    if !set.spec_observed || new_revision_fails || pods.iter().any(|pod| pod.terminating) {
        return None;
    }
    if pods.len() == set.desired as usize && (set.desired == 1 || pods.iter().all(|pod| pod.ready))
    {
        // The leader is replaced last, so that the rollout causes only one election.
        return outdated
            .into_iter()
            .max_by_key(|pod| (Some(pod.name.as_str()) != leader, &pod.name));
    }
    let overdue =
        |pod: &Pod| !pod.ready && pod.since.is_some_and(|since| since + UNREADY_TIMEOUT <= now);
    outdated.into_iter().find(|pod| pod.fault.is_some() || overdue(pod))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Problem;

    /// Returns the pod that is replaced next. Each word of `pods` describes one pod as
    /// `revision:state`, where the state is ready, starting, overdue, broken or terminating.
    fn chosen(pods: &str, leader: &str) -> Option<String> {
        let now = SystemTime::UNIX_EPOCH + UNREADY_TIMEOUT;
        let pod = |(ordinal, word): (usize, &str)| {
            let (revision, state) = word.split_once(':').unwrap();
            Pod {
                name: ordinal.to_string(),
                revision: Some(revision.into()),
                ready: state == "ready",
                since: Some(if state == "overdue" { now - UNREADY_TIMEOUT } else { now }),
                terminating: state == "terminating",
                fault: (state == "broken").then(|| Problem::new("Crashing", "")),
                ..Pod::default()
            }
        };
        let pods: Vec<_> = pods.split(' ').enumerate().map(pod).collect();
        let (desired, revision) = (pods.len() as u32 | 1, Some("new".into()));
        let set = Workload { desired, revision, spec_observed: true, ..Workload::default() };
        next_to_replace(&set, &pods, Some(leader), now).map(|pod| pod.name.clone())
    }

    #[test]
    fn followers_go_first_and_the_leader_last() {
        assert_eq!(chosen("old:ready old:ready old:ready", "2").unwrap(), "1");
        assert_eq!(chosen("old:ready new:ready old:ready", "2").unwrap(), "0");
        assert_eq!(chosen("new:ready new:ready old:ready", "2").unwrap(), "2");
        assert_eq!(chosen("new:ready new:ready new:ready", "2"), None);
    }

    #[test]
    fn no_ready_pod_goes_while_another_is_down() {
        for third in ["", " new:starting", " old:starting", " old:terminating", " new:broken"] {
            assert_eq!(chosen(&format!("old:ready old:ready{third}"), "0"), None, "{third}");
        }
    }

    #[test]
    fn the_stuck_pod_of_a_reverted_spec_is_replaced() {
        assert_eq!(chosen("new:ready new:ready old:broken", "0").unwrap(), "2");
        assert_eq!(chosen("new:ready old:overdue new:ready", "0").unwrap(), "1");
        assert_eq!(chosen("old:starting", "").unwrap(), "0");
    }

    #[test]
    fn a_broken_revision_spreads_no_further() {
        assert_eq!(chosen("old:broken old:overdue new:broken", ""), None);
    }
}
