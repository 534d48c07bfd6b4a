//! `selvage chain accept-loss`: abandoning the members that a quarantined replica is waiting for.
//!
//! If those members returned, their journals could overwrite events that the chain has acknowledged
//! since. The other replicas therefore refuse them permanently, and the chain records the decision
//! as an event.

use futures_util::future::join_all;
use selvage_event::Event;
use selvage_proto::selvage::v1::raft::{Admitted, Response, Submit, forward::Work, request::Call};
use serde_json::json;
use tonic::{Code, Status};

use super::Replica;
use crate::{Admission, Unavailable, setup, transport::PROBE_TIMEOUT};

impl Replica {
    /// Runs [`Self::accept_loss`] on every replica, and returns the addresses of the abandoned
    /// members.
    pub(crate) async fn accept_loss_everywhere(
        &self,
        administrator: &str,
    ) -> Result<Vec<String>, Unavailable> {
        let others = self.other_members();
        let theirs = join_all(others.iter().map(|(id, address)| {
            self.peers.call(*id, address, Call::AcceptLoss(administrator.into()), 4 * PROBE_TIMEOUT)
        }));
        let (theirs, own) = tokio::join!(theirs, self.accept_loss(administrator));
        let mut absent = own.map_err(|status| Unavailable(status.message().into()))?.absent;
        for answer in theirs {
            match answer {
                Ok(answer) => absent.extend(answer.absent),
                Err(status) if status.code() == Code::OutOfRange => {
                    return Err(Unavailable(status.message().into()));
                }
                Err(_) => {}
            }
        }
        let is_stuck = absent.is_empty() && self.unready_reason.borrow().is_some();
        if let Some(waiting) = self.quarantine.lock().peer_wait_reason().filter(|_| is_stuck) {
            return Err(Unavailable(format!("the replica that waits did not answer: {waiting}")));
        }
        absent.sort();
        absent.dedup();
        Ok(absent)
    }

    /// Abandons the members that this replica is waiting for, if any. Fails with `OUT_OF_RANGE` if
    /// that is not allowed.
    pub(super) async fn accept_loss(&self, administrator: &str) -> tonic::Result<Response> {
        let Some(suspicion) = self.quarantine.lock().suspicion.clone() else {
            return Ok(Response::default());
        };
        let survey = self.survey().await?;
        if survey.lower_bound().is_some() || self.volume.has_abandoned(self.id) {
            return Ok(Response::default());
        }
        let (ids, mut absent): (Vec<_>, Vec<_>) = survey.absent().into_iter().unzip();
        absent.extend_from_slice(&survey.unanswered);
        if ids.is_empty() || !survey.has_majority(|_| true) {
            return Err(Status::out_of_range(format!(
                "without {} too few replicas are left to elect a leader; start more of them, or make \
                 the chain anew from what is left with `selvage chain restore`",
                absent.join(" and ")
            )));
        }
        let probes = join_all(absent.iter().map(|address| self.peers.probe(address))).await;
        if let Some(running) =
            probes.iter().position(|it| it.as_ref().is_ok_and(|it| ids.contains(&it.replica_id)))
        {
            let address = &absent[running];
            return Err(Status::out_of_range(format!("{address} is running; upgrade it instead")));
        }
        let setup = &self.ledger.setup;
        let details =
            json!({"administrator": administrator, "abandoned": absent, "cause": suspicion});
        let id = format!("SYSTEM:loss:{:016x}:{:016x}", self.id, ids[0]);
        let time = setup.clock.certain_time().map_err(|error| Status::out_of_range(error.0))?;
        let event = Event::system(&id, "loss_accepted", &details.to_string(), time)
            .map_err(|problem| Status::invalid_argument(problem.to_string()))?;
        let envelope = setup::wrap(&setup.identity, &event);
        let abandon = self.volume.update(move |record| {
            record.abandoned.extend(ids);
            record.unrecorded.push(envelope);
        });
        abandon.await?;
        tracing::warn!(chain = setup.name, "going on without {}", absent.join(" and "));
        Ok(Response { absent, ..Response::default() })
    }

    /// Submits the events that record accepted losses, and forgets each once the chain has accepted
    /// it.
    pub(super) async fn record_accepted_losses(&self) {
        let setup = &self.ledger.setup;
        for envelope in self.volume.record().unrecorded {
            let received_micros = setup.now_micros();
            let event =
                Admitted { envelope: envelope.clone(), received_micros, ..Admitted::default() };
            let work = Work::Submit(Submit { submissions: vec![event], is_batch: false });
            let answer = self.forward(work, setup.config.cluster.election_timeout.0).await;
            let on_record = [Admission::Accepted, Admission::Duplicate, Admission::IdConflict];
            if answer.is_ok_and(|it| it.admissions().any(|it| on_record.contains(&it))) {
                let recorded =
                    self.volume.update(move |it| it.unrecorded.retain(|it| *it != envelope));
                let _ = recorded.await;
            }
        }
    }
}
