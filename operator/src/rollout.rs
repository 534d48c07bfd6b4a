//! Replacing a StatefulSet's pods.
//!
//! The operator does this itself. Kubernetes' rolling update would take a healthy replica down
//! while another is already down, and waits for ever on the broken pod of a spec since reverted.

use std::time::{Duration, SystemTime};

use kube::{ResourceExt, api::DeleteParams};

use crate::{
    cluster::Kind,
    error::Error,
    observed::{Pod, Workload},
    pass::Pass,
};

/// An outdated pod that has not been ready for this long is not waited for.
const PATIENCE: Duration = Duration::from_secs(60);

/// Deletes the next outdated pod of a component, if one can go now.
pub(crate) async fn advance(
    pass: &Pass<'_>,
    component: &str,
    leader: Option<&str>,
) -> Result<(), Error> {
    let Some(workload) = pass.workload(Kind::StatefulSet, component) else { return Ok(()) };
    if next(&workload, &pass.pods(component), leader, pass.now).is_none() {
        return Ok(());
    }
    // The watch may not yet show the last deletion, and two at once could cost the quorum.
    let objects = pass.objects.list(Kind::Pod, &pass.owner.selector_text(component)).await?;
    let pods: Vec<_> = objects.iter().map(Pod::of).collect();
    let chosen = next(&workload, &pods, leader, pass.now).map(|pod| &pod.name);
    if let Some(pod) = objects.iter().find(|object| object.metadata.name.as_ref() == chosen) {
        pass.objects.delete(Kind::Pod, pod, DeleteParams::default()).await?;
        pass.tell("ReplacingPod", &format!("replacing the outdated pod {}", pod.name_any())).await;
    }
    Ok(())
}

fn next<'a>(
    set: &Workload,
    pods: &'a [Pod],
    leader: Option<&str>,
    now: SystemTime,
) -> Option<&'a Pod> {
    let (current, outdated): (Vec<_>, Vec<_>) =
        pods.iter().partition(|pod| pod.revision == set.revision);
    let spreading_a_fault = current.iter().any(|pod| pod.trouble.is_some());
    if !set.acknowledged || spreading_a_fault || pods.iter().any(|pod| pod.terminating) {
        return None;
    }
    if pods.len() == set.wanted as usize && (set.wanted == 1 || pods.iter().all(|pod| pod.ready)) {
        // The leader goes last, so that there is one election.
        return outdated
            .into_iter()
            .max_by_key(|pod| (Some(pod.name.as_str()) != leader, &pod.name));
    }
    let overdue = |pod: &Pod| !pod.ready && pod.since.is_some_and(|since| since + PATIENCE <= now);
    outdated.into_iter().find(|pod| pod.trouble.is_some() || overdue(pod))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Problem;

    /// Each word is a pod: its revision, then ready, starting, overdue, broken or terminating.
    fn chosen(pods: &str, leader: &str) -> Option<String> {
        let now = SystemTime::UNIX_EPOCH + PATIENCE;
        let pod = |(ordinal, word): (usize, &str)| {
            let (revision, state) = word.split_once(':').unwrap();
            Pod {
                name: ordinal.to_string(),
                revision: Some(revision.into()),
                ready: state == "ready",
                since: Some(if state == "overdue" { now - PATIENCE } else { now }),
                terminating: state == "terminating",
                trouble: (state == "broken").then(|| Problem::new("Crashing", "")),
                ..Pod::default()
            }
        };
        let pods: Vec<_> = pods.split(' ').enumerate().map(pod).collect();
        let (wanted, revision) = (pods.len() as u32 | 1, Some("new".into()));
        let set = Workload { wanted, revision, acknowledged: true, ..Workload::default() };
        next(&set, &pods, Some(leader), now).map(|pod| pod.name.clone())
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
