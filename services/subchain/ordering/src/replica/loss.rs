//! Going on without the members that a replica in doubt waits for, when an administrator says so.
//!
//! Their journals could later overwrite what the chain has acknowledged since. So the others shut
//! them out for good, and the chain records the choice as an event.

use std::time::Duration;

use futures_util::future::join_all;
use selvage_event::Event;
use selvage_proto::selvage::v1::raft::{Admitted, Response, Submit, forward::Work, request::Call};
use serde_json::json;
use tonic::{Code, Status};

use super::Replica;
use crate::{Admission, Unavailable, raft::PROBE_TIMEOUT, setup};

impl Replica {
    /// Has this replica and every other one [accept the loss](Self::accept_loss).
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
        let is_stuck = absent.is_empty() && self.impediment.borrow().is_some();
        if let Some(waiting) = self.probation.lock().others_wait().filter(|_| is_stuck) {
            return Err(Unavailable(format!("the replica that waits did not answer: {waiting}")));
        }
        absent.sort();
        absent.dedup();
        Ok(absent)
    }

    /// Abandons the members that this replica waits for, if it waits for any.
    pub(super) async fn accept_loss(&self, administrator: &str) -> tonic::Result<Response> {
        let Some(doubt) = self.probation.lock().doubt.clone() else {
            return Ok(Response::default());
        };
        let survey = self.survey().await?;
        if survey.floor().is_some() || self.volume.has_abandoned(self.id) {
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
        let details = json!({"administrator": administrator, "abandoned": absent, "cause": doubt});
        let id = format!("SYSTEM:loss:{:016x}:{:016x}", self.id, ids[0]);
        let time = Duration::from_micros(setup.now_micros());
        let event = Event::system(&id, "loss_accepted", &details.to_string(), time)
            .map_err(|problem| Status::invalid_argument(problem.to_string()))?;
        let envelope = setup::wrap(&setup.identity, &event);
        let abandon = self.volume.update(move |note| {
            note.abandoned.extend(ids);
            note.unrecorded.push(envelope);
        });
        abandon.await?;
        tracing::warn!(chain = setup.name, "going on without {}", absent.join(" and "));
        Ok(Response { absent, ..Response::default() })
    }

    /// Submits the events that record an administrator's choices, until the chain has them.
    pub(super) async fn record_choices(&self) {
        let setup = &self.ledger.setup;
        for envelope in self.volume.note().unrecorded {
            let received_micros = setup.now_micros();
            let event =
                Admitted { envelope: envelope.clone(), received_micros, ..Admitted::default() };
            let work = Work::Submit(Submit { submissions: vec![event] });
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
