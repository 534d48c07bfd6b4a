//! How a component's pods are doing.

use crate::{
    cluster::Kind,
    error::Problem,
    observed::{Pod, Workload},
};

/// The reasons that tell of work under way, not of a fault.
pub(crate) const UPDATING: &str = "Updating";
pub(crate) const STARTING: &str = "Starting";

/// One workload and its pods.
#[derive(Clone, Debug)]
pub(crate) struct Component {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// The workload's name.
    pub(crate) object: String,
    pub(crate) workload: Option<Workload>,
    pub(crate) pods: Vec<Pod>,
}

impl Component {
    pub(crate) fn wanted(&self) -> u32 {
        self.workload.as_ref().map_or(0, |workload| workload.wanted)
    }

    pub(crate) fn ready(&self) -> u32 {
        self.pods.iter().map(|pod| u32::from(pod.ready)).sum()
    }

    /// Why a pod is stuck, or cannot be created.
    pub(crate) fn trouble(&self) -> Option<Problem> {
        self.pods.iter().find_map(|pod| pod.trouble.clone()).or_else(|| {
            // The cause itself names a new pod at every try.
            self.workload.as_ref()?.failure.as_ref()?;
            let message = format!(
                "{} pods are refused, as by a quota; see `kubectl describe replicaset {}`",
                self.name, self.object
            );
            Some(Problem::new("PodsRefused", message))
        })
    }

    /// Why it does not have just the pods wanted, all ready and up to date.
    pub(crate) fn shortfall(&self) -> Option<Problem> {
        let Self { name, kind, object, pods, .. } = self;
        let Some(workload) = &self.workload else {
            return Some(Problem::new(STARTING, format!("{kind} {object} does not exist yet")));
        };
        let (wanted, ready) = (workload.wanted, self.ready());
        let live: Vec<_> = pods.iter().filter(|pod| !pod.terminating).collect();
        let outdated = match &workload.revision {
            Some(_) => live.iter().any(|pod| pod.revision != workload.revision),
            None => live.len() > workload.updated as usize,
        };
        if !workload.acknowledged || outdated || live.len() > wanted as usize {
            return Some(Problem::new(UPDATING, format!("the {name} pods are being updated")));
        }
        let message = match live.iter().find(|pod| !pod.ready) {
            Some(Pod { name, awaits_volume: true, .. }) => format!(
                "pod {name} waits for its volume; if that lasts, see `kubectl describe pvc data-{name}`"
            ),
            Some(pod) => {
                format!("pod {0} is not ready; if that lasts, see `kubectl logs {0}`", pod.name)
            }
            None if ready < wanted => format!(
                "{ready} of {wanted} {name} pods exist; if that lasts, see `kubectl describe {} {object}`",
                kind.to_string().to_lowercase()
            ),
            None => return None,
        };
        Some(Problem::new(STARTING, message))
    }
}
