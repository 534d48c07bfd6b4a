//! Forwarding requests to the leader, and retrying them when the leader changes.

use std::time::Duration;

use selvage_proto::selvage::v1::raft::{Forward, Response, forward::Work, request::Call};
use selvage_telemetry::trace::{ATTEMPT, Spans};
use tokio::time::{sleep, timeout};

use super::Replica;
use crate::{Unavailable, error::ForwardError, leader::RETRY_PAUSE, spans};

impl Replica {
    /// Sends `work` to the leader, and retries for up to `max_wait`. The work must be safe to
    /// repeat.
    pub(crate) async fn forward(
        &self,
        work: Work,
        max_wait: Duration,
    ) -> Result<Response, ForwardError> {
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
                    // A leader that has lost power never answers, so a change of leader also ends
                    // the wait.
                    tokio::select! {
                        biased;
                        answer = self.ask(id, &address, work.clone(), max_wait) => match answer {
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
        let outcome = self.ledger.halt.token.run_until_cancelled(timeout(max_wait, attempts)).await;
        match outcome.and_then(|in_time| in_time.ok().flatten()) {
            Some((response, false)) => Ok(response),
            Some((response, true)) => Ok(after_unknown_outcome(response, &work)),
            None if in_doubt => Err(ForwardError::InDoubt),
            None if self.closing.is_cancelled() => Err(ForwardError::Closing),
            None => Err(ForwardError::NoLeader),
        }
    }

    /// Makes one attempt at the leader `id`, which may be this replica.
    async fn ask(
        &self,
        id: u64,
        address: &str,
        work: Work,
        max_wait: Duration,
    ) -> tonic::Result<Response> {
        if id == self.id {
            return self.work(work).await;
        }
        let call = Call::Forward(Forward { work: Some(work) });
        // Boxed, so that the far more common local call above does not carry this future's size.
        Box::pin(self.peers.call(id, address, call, max_wait)).await
    }

    /// Executes `work` if this replica is the leader. Otherwise returns a response without `ok`.
    pub(super) async fn work(&self, work: Work) -> tonic::Result<Response> {
        let leader = self.leader.read().clone().filter(|_| !self.closing.is_cancelled());
        let Some(leader) = leader else { return Ok(Response::default()) };
        let wants_status = matches!(work, Work::Declare(_) | Work::Lockdown(_) | Work::Act(_));
        let response = leader.work(work, &self.closing).await?;
        Ok(Response { status: wants_status.then(|| self.status()), ..response })
    }

    /// Waits until this replica has applied every write that was acknowledged before the call.
    pub(crate) async fn catch_up(&self, max_wait: Duration) -> Result<(), Unavailable> {
        let Response { index, .. } = self.forward(Work::Barrier(()), max_wait).await?;
        #[cfg(test)]
        if selvage_testkit::Bug::StaleRead.is_planted() {
            return Ok(());
        }
        let mut progress = self.ledger.progress();
        let applied = timeout(max_wait, progress.wait_for(|progress| progress.index >= index));
        match self.ledger.halt.token.run_until_cancelled(applied).await {
            Some(Ok(_)) => Ok(()),
            _ => Err(Unavailable("the replica is behind the leader".into())),
        }
    }
}

/// Adjusts a response that follows an attempt with an unknown outcome. A refusal promises that
/// nothing was recorded, but the earlier attempt may still succeed, so refusals become `Unknown`.
fn after_unknown_outcome(mut response: Response, work: &Work) -> Response {
    use crate::Admission::{Backpressure, Lockdown, Reserved, Unavailable, Unknown};
    // The earlier attempt may also have accepted more submissions than this response covers.
    if let Work::Submit(submit) = work {
        response.admissions.resize(submit.submissions.len(), Unknown.into());
    }
    for admission in &mut response.admissions {
        if [Backpressure, Lockdown, Reserved, Unavailable].map(i32::from).contains(admission) {
            *admission = Unknown.into();
        }
    }
    response
}
