//! Dry runs, which find what a submission would be answered and record nothing. They work on any
//! replica.

use std::sync::Arc;

use selvage_proto::selvage::v1::raft::Admitted;
use tokio::time::Instant;

use super::{
    admission::{AdmissionCheck, Reserved},
    dependencies::{entities, has_correction, needed},
    trial::{Mode, TIMEOUT, Trial, decode},
};
use crate::{Admission, Unavailable, ledger::ReplicaLedger};

/// The result of a dry run for one submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DryRun {
    /// The outcome that submitting it would have.
    pub admission: Admission,
    /// The message of the rule that would reject the submission after it was accepted, if any.
    pub rejection: Option<String>,
}

/// Tries `submissions` as one request. Each is judged after the events that the chain has accepted,
/// and after the submissions before it.
pub(crate) async fn dry_run(
    ledger: Arc<ReplicaLedger>,
    submissions: Vec<Admitted>,
) -> Result<Vec<DryRun>, Unavailable> {
    let shared = Arc::clone(&ledger);
    let (admissions, mut trial) = ledger.read(move |_| Ok(prepare(&shared, submissions))).await??;
    // Slow rules must not keep the files of a stopped replica open.
    drop(ledger);
    let (earlier, mut rejections) = (trial.queue.len() - admissions.len(), Vec::new());
    while !trial.queue.is_empty() {
        let (judgements, rest) = trial.run(Instant::now() + TIMEOUT).await;
        let late = || Unavailable("the rules gave no verdict in time".into());
        trial = rest.filter(|_| !judgements.is_empty()).ok_or_else(late)?;
        rejections.extend(judgements.into_iter().map(|it| Some(it?.effect.rejection?.0)));
    }
    let results = admissions.into_iter().zip(rejections.drain(earlier..));
    Ok(results.map(|(admission, rejection)| DryRun { admission, rejection }).collect())
}

/// Runs the admission check, and returns its outcomes with a trial whose queue ends with the
/// submissions. Performs blocking I/O.
fn prepare(
    ledger: &Arc<ReplicaLedger>,
    submissions: Vec<Admitted>,
) -> Result<(Vec<Admission>, Trial), Unavailable> {
    let setup = &ledger.setup;
    let party = submissions.first().and_then(|first| setup.party_of(&first.envelope));
    let own = Vec::from_iter(submissions.into_iter().map(|it| decode(setup, it)));
    let state = ledger.state();
    let rules = setup.rules.in_force(&state)?;
    let (height, reserved) = (state.head.height, Reserved::of(setup, &state));
    let mut all = Vec::from_iter(state.backlog.iter().cloned());
    let names_entity = rules.certifier.names_entity();
    let mut trial = Trial::new(setup, Arc::downgrade(ledger), rules, party, height);
    // The lock on the state keeps the chain from growing until the views are pinned.
    let wanted = own.iter().flat_map(|unsealed| entities(&unsealed.content));
    trial.overlay.pin(&ledger.chain_store, wanted).map_err(|error| ledger.report(error))?;
    drop(state);

    let admissions = AdmissionCheck::predict(ledger, reserved, &own);
    let earlier = all.len();
    all.extend(own);
    let in_order = needed(&all, |place| {
        place >= earlier && (names_entity || has_correction(&all[place].content))
    });
    for (place, (unsealed, in_order)) in all.into_iter().zip(in_order).enumerate() {
        let mode = match place.checked_sub(earlier).map(|place| admissions[place]) {
            Some(admission) if admission != Admission::Accepted => Mode::Skipped,
            _ if in_order => Mode::InOrder,
            Some(_) => Mode::Alone,
            None => continue,
        };
        trial.queue.push_back((unsealed, mode));
    }
    Ok((admissions, trial))
}
