//! Explains why a component's pods are not ready.

use crate::{
    error::{Problem, STARTING, UPDATING},
    kind::Kind,
    observed::{Pod, Workload},
};

/// The Deployment or StatefulSet of one component, and its pods.
#[derive(Clone, Debug)]
pub(crate) struct Component {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The workload's name.
    pub(crate) object: String,
    pub(crate) workload: Option<Workload>,
    pub(crate) pods: Vec<Pod>,
}

impl Component {
    pub(crate) fn desired(&self) -> u32 {
        self.workload.as_ref().map_or(0, |workload| workload.desired)
    }

    pub(crate) fn ready(&self) -> u32 {
        self.pods.iter().map(|pod| u32::from(pod.ready)).sum()
    }

    /// Returns why a pod is stuck or cannot be created, if that is the case.
    pub(crate) fn fault(&self) -> Option<Problem> {
        self.pods.iter().find_map(|pod| pod.fault.clone()).or_else(|| {
            // The failure's own text is left out. It names a different pod at every attempt, so
            // quoting it would rewrite the status each time.
            self.workload.as_ref()?.failure.as_ref()?;
            let message = format!(
                "{} pods are refused by the API server, for example because of a quota; see `kubectl describe replicaset {}`",
                self.name, self.object
            );
            Some(Problem::new("PodsRefused", message))
        })
    }

    /// Returns what the component is still waiting for, or `None` if it has exactly the desired
    /// number of pods and all are ready and up to date.
    pub(crate) fn pending(&self) -> Option<Problem> {
        let Self { name, kind, object, pods, .. } = self;
        let Some(workload) = &self.workload else {
            return Some(Problem::new(STARTING, format!("{kind} {object} does not exist yet")));
        };
        let (desired, ready) = (workload.desired, self.ready());
        let live: Vec<_> = pods.iter().filter(|pod| !pod.terminating).collect();
        let outdated = match &workload.revision {
            Some(_) => live.iter().any(|pod| pod.revision != workload.revision),
            None => live.len() > workload.updated as usize,
        };
        if !workload.spec_observed || outdated || live.len() > desired as usize {
            return Some(Problem::new(UPDATING, format!("the {name} pods are being updated")));
        }
        let message = match live.iter().find(|pod| !pod.ready) {
            Some(Pod { name, awaits_volume: true, .. }) => format!(
                "pod {name} is waiting for its volume; if that persists, see `kubectl describe pvc data-{name}`"
            ),
            Some(pod) => {
                format!("pod {0} is not ready; if that persists, see `kubectl logs {0}`", pod.name)
            }
            None if ready < desired => format!(
                "{ready} of {desired} {name} pods exist; if that persists, see `kubectl describe {} {object}`",
                kind.to_string().to_lowercase()
            ),
            None => return None,
        };
        Some(Problem::new(STARTING, message))
    }
}
