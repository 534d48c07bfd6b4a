//! Getting work done by the leader, whichever replica that is or becomes.

use std::time::Duration;

use selvage_proto::selvage::v1::raft::{Forward, Response, forward::Work, request::Call};
use selvage_telemetry::trace::{ATTEMPT, Spans};
use tokio::time::{sleep, timeout};

use super::Replica;
use crate::{Unavailable, leader::RETRY_PAUSE, spans};

/// Why work has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undone {
    /// No leader took it in time.
    NoLeader,
    /// No leader took it before this replica stopped.
    Closing,
    /// A leader may have done it, or may yet.
    InDoubt,
}

impl From<Undone> for Unavailable {
    fn from(undone: Undone) -> Self {
        Self(match undone {
            Undone::NoLeader | Undone::InDoubt => "the chain has no leader that answers".into(),
            Undone::Closing => "the replica is stopping".into(),
        })
    }
}

impl Replica {
    /// Has the leader do `work`, which must be safe to repeat, trying for as long as `patience`.
    pub(crate) async fn forward(&self, work: Work, patience: Duration) -> Result<Response, Undone> {
        let mut in_doubt = false;
        let attempts = async {
            let (mut leaders, mut attempt) = (self.known_leader.subscribe(), 0);
            while !self.closing.is_cancelled() {
                let leader = leaders.borrow_and_update().clone();
                if let Some((id, address)) = leader {
                    let before = std::mem::replace(&mut in_doubt, true);
                    attempt += 1;
                    let spans = match &work {
                        Work::Submit(it) if id != self.id || attempt > 1 => {
                            spans::begin(&it.submissions, "ordering.forward")
                                .number(ATTEMPT, attempt)
                        }
                        _ => Spans::default(),
                    };
                    // A leader that has lost power never answers, so its successor ends the wait.
                    tokio::select! {
                        biased;
                        answer = self.ask(id, &address, work.clone(), patience) => match answer {
                            Ok(response) if response.ok => return Some((response, before)),
                            Ok(_) => in_doubt = before,
                            Err(_) => {}
                        },
                        _ = leaders.changed() => {
                            spans.fail("the leader changed");
                            continue;
                        }
                    }
                    spans.fail("the leader did not take it");
                }
                tokio::select! {
                    _ = leaders.changed() => {}
                    () = sleep(RETRY_PAUSE) => {}
                }
            }
            None
        };
        let outcome = self.ledger.halt.token.run_until_cancelled(timeout(patience, attempts)).await;
        match outcome.and_then(|in_time| in_time.ok().flatten()) {
            Some((response, false)) => Ok(response),
            Some((response, true)) => Ok(after_doubt(response, &work)),
            None if in_doubt => Err(Undone::InDoubt),
            None if self.closing.is_cancelled() => Err(Undone::Closing),
            None => Err(Undone::NoLeader),
        }
    }

    async fn ask(
        &self,
        id: u64,
        address: &str,
        work: Work,
        patience: Duration,
    ) -> tonic::Result<Response> {
        if id == self.id {
            return self.work(work).await;
        }
        let call = Call::Forward(Forward { work: Some(work) });
        // Boxed, so that the far more common call above does not carry its size.
        Box::pin(self.peers.call(id, address, call, patience)).await
    }

    /// Does `work` if this replica leads.
    pub(super) async fn work(&self, work: Work) -> tonic::Result<Response> {
        let leader = self.leader.read().clone().filter(|_| !self.closing.is_cancelled());
        let Some(leader) = leader else { return Ok(Response::default()) };
        let wants_status = matches!(work, Work::Declare(_) | Work::Lockdown(_));
        let response = leader.work(work, &self.closing).await?;
        Ok(Response { status: wants_status.then(|| self.status()), ..response })
    }

    /// Waits until this replica has applied every write that was acknowledged before the call.
    pub(crate) async fn catch_up(&self, patience: Duration) -> Result<(), Unavailable> {
        let Response { index, .. } = self.forward(Work::Barrier(()), patience).await?;
        let mut progress = self.ledger.progress();
        let applied = timeout(patience, progress.wait_for(|progress| progress.index >= index));
        match self.ledger.halt.token.run_until_cancelled(applied).await {
            Some(Ok(_)) => Ok(()),
            _ => Err(Unavailable("the replica is behind the leader".into())),
        }
    }
}

/// A refusal promises that there is no record, which an earlier attempt may yet make.
fn after_doubt(mut response: Response, work: &Work) -> Response {
    use crate::Admission::{Backpressure, Lockdown, Unavailable, Unknown};
    // That attempt may also have taken more submissions than this answer covers.
    if let Work::Submit(submit) = work {
        response.admissions.resize(submit.submissions.len(), Unknown.into());
    }
    for admission in &mut response.admissions {
        if [Backpressure as i32, Lockdown as i32, Unavailable as i32].contains(admission) {
            *admission = Unknown.into();
        }
    }
    response
}
