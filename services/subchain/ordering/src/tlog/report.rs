//! The log's part of a chain's status and gauges.

use std::time::Duration;

use selvage_client::rest::{LogStatus, WitnessStatus};
use selvage_telemetry::metrics::Readings;
use selvage_tlog::VerifierKey;

use super::signing::{NoCheckpoint, signable};
use crate::Chain;

impl Chain {
    /// Returns the state of the transparency log and its witnesses, as far as this replica knows.
    pub fn log_status(&self) -> LogStatus {
        let signing = self.replica().map_err(NoCheckpoint::from).and_then(|it| signable(&it));
        let (newest, now) = (self.keys().config().checkpoint_keys().last(), self.now());
        let view = self.log.view.borrow();
        let origin = view.tree.as_ref().map(|tree| tree.origin);
        let key = origin.zip(newest).map(|(origin, public)| origin.key(public).to_string());
        let witness = |witness: &VerifierKey| {
            let report = view.reports.iter().find(|report| report.name == witness.name());
            WitnessStatus {
                name: witness.name().into(),
                problem: report.map(|it| it.problem.clone()).filter(|it| !it.is_empty()),
                has_newest_key: report.is_some_and(|it| Some(&it.accepted_key) == key.as_ref()),
            }
        };
        let policy = self.log.witnesses.as_ref().map(|witnesses| &witnesses.policy);
        let age = |micros| now.saturating_sub(Duration::from_micros(micros)).as_secs_f64();
        LogStatus {
            origin: origin.map(|origin| origin.to_string()),
            size: view.tree.as_ref().map_or(0, |tree| tree.size),
            reason: view.problem.clone().or(signing.err().map(|why| why.to_string())),
            witness_threshold: policy.map_or(0, |policy| policy.threshold()),
            witnessed_size: view.witnessed.as_ref().map(|it| it.head.size),
            witnessed_age_seconds: view.witnessed.as_ref().map(|it| age(it.time_micros)),
            witnesses: policy.iter().flat_map(|policy| policy.keys()).map(witness).collect(),
            key,
        }
    }

    /// Adds the gauges of the witnesses. The first two are 0 for a chain that has none.
    pub(crate) fn read_log_gauges(&self, page: &mut Readings) {
        let (status, label) = (self.log_status(), ("chain", self.identity().channel_id()));
        let (mut age, mut unwitnessed) = (0, 0);
        if self.has_witnesses() {
            let since_start = self.log.started.elapsed().as_secs();
            age = status.witnessed_age_seconds.map_or(since_start, |age| age as u64);
            unwitnessed = self.stats().height.saturating_sub(status.witnessed_size.unwrap_or(0));
        }
        let help = "The time since enough witnesses last cosigned a checkpoint";
        page.add(("ordering_witnessed_age_seconds", help), &[label], age);
        let help = "Blocks that the last witnessed checkpoint does not cover";
        page.add(("ordering_unwitnessed_blocks", help), &[label], unwitnessed);
        for WitnessStatus { name, problem, .. } in &status.witnesses {
            let gauge = ("ordering_witness_failing", "1 if the witness did not cosign last time");
            page.add(gauge, &[label, ("witness", name)], problem.is_some());
        }
    }
}
