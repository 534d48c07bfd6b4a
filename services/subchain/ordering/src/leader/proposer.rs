//! Writing submissions and seals to the journal, with group commit.
//!
//! The proposer takes everything that is waiting, writes it as one Seal and one Accept entry, and
//! takes the next batch once those are applied. A sync and a round of replication are thus paid once
//! per batch, batches grow with the load, and a lone event waits for no timer.

use std::{convert::Infallible, sync::Arc};

use futures_util::{StreamExt, future::OptionFuture};
use selvage_core::values::bytes_with_values;
use selvage_proto::selvage::v1::raft::{Accept, Seal, entry::Kind};
use selvage_task::{blocking, queue};
use selvage_telemetry::trace::{BATCH_SIZE, Spans};
use tokio::sync::oneshot;

use super::{
    acts::Act,
    admission::{AdmissionCheck, Answer, CheckedBatch, Request},
    claims::{Claim, Claims},
    precheck::Precheck,
    trial::Judgement,
};
use crate::{
    Admission,
    backpressure::Reservation,
    ledger::ReplicaLedger,
    raft::{Command, Raft},
    spans,
};

/// An Accept entry takes no more requests once it has this many bytes.
const ACCEPT_BYTES: usize = 2 << 20;

pub(super) enum Proposal {
    Submit(Submit),
    /// A seal, and the channel that learns whether it took effect.
    Seal(Seal, oneshot::Sender<bool>),
    /// A lockdown or resumption, and the channel that learns its index in the journal.
    Act(Act, oneshot::Sender<u64>),
    /// A channel that learns when all earlier proposals have been written.
    Barrier(oneshot::Sender<()>),
}

/// One request's submissions, on their way into the journal.
pub(super) struct Submit {
    pub(super) request: Request,
    /// The precheck's verdict on each submission, if it has one. It is empty without a precheck.
    pub(super) judgements: Vec<Option<Judgement>>,
    /// Keeps the request's claim until the request is written, even if its caller has gone.
    pub(super) _claim: Option<Arc<Claim>>,
    pub(super) reply: oneshot::Sender<Answer>,
    pub(super) reservation: Reservation,
    pub(super) admitting: Spans,
}

pub(super) struct Proposer<'a> {
    pub(super) raft: &'a Raft,
    pub(super) ledger: &'a Arc<ReplicaLedger>,
    pub(super) precheck: &'a Precheck,
    pub(super) claims: &'a Arc<Claims>,
}

impl Proposer<'_> {
    /// Writes the proposals from `queue` in batches, for as long as it is polled.
    pub(super) async fn run(&self, queue: queue::Receiver<Proposal>) -> Infallible {
        loop {
            let (mut submits, mut seal, mut bytes) = (Vec::new(), None, 0);
            let (mut next, mut acts, mut barriers) = (queue.recv().await, Vec::new(), Vec::new());
            while let Some(proposal) = next {
                match proposal {
                    Proposal::Seal(sealed, reply) => seal = Some((sealed, reply)),
                    Proposal::Act(act, reply) => acts.push((act, reply)),
                    Proposal::Barrier(reply) => barriers.push(reply),
                    Proposal::Submit(submit) => {
                        bytes +=
                            submit.request.submissions.iter().map(bytes_with_values).sum::<usize>();
                        submits.push(submit);
                    }
                }
                next = (bytes < ACCEPT_BYTES).then(|| queue.try_recv()).flatten();
            }
            self.write(submits, seal).await;
            for reply in barriers {
                let _ = reply.send(());
            }
            for (act, reply) in acts {
                if let Some(index) = act.perform(self.raft, self.ledger).await {
                    let _ = reply.send(index);
                }
            }
        }
    }

    /// Writes one batch. If it is not known to have taken effect, its requests get no reply, and
    /// the replicas that received them try again.
    async fn write(&self, mut submits: Vec<Submit>, seal: Option<(Seal, oneshot::Sender<bool>)>) {
        let requests: Vec<_> =
            submits.iter_mut().map(|it| std::mem::take(&mut it.request)).collect();
        let (ledger, claims) = (Arc::clone(self.ledger), Arc::clone(self.claims));
        let checking = (!requests.is_empty())
            .then(|| blocking(move || AdmissionCheck::all(&ledger, &claims, requests)));
        let CheckedBatch { accept, answers } =
            OptionFuture::from(checking).await.unwrap_or_default();

        let (mut kept, mut admitted) = (Vec::new(), accept.admitted.iter());
        for (submit, answer) in submits.iter_mut().zip(&answers) {
            let mut judgements = std::mem::take(&mut submit.judgements).into_iter();
            for admission in &answer.admissions {
                let accepted =
                    (*admission == Admission::Accepted).then(|| admitted.next()).flatten();
                if let Some((accepted, judgement)) = accepted.zip(judgements.next().flatten()) {
                    kept.push(accepted.envelope.clone());
                    self.precheck.keep(accepted.envelope.clone(), judgement);
                }
            }
        }
        submits.iter_mut().for_each(|it| it.admitting = Spans::default());
        let replicating = spans::begin(&accept.admitted, "ordering.replicate");
        let replicating = replicating.number(BATCH_SIZE, accept.admitted.len());
        let accepted = accept.after + accept.admitted.len() as u64;
        let accept = Some(accept).filter(|accept: &Accept| !accept.admitted.is_empty());
        let (seal, sealer) = seal.unzip();
        let needs_record = accept.is_some();
        let entries = seal.map(Kind::Seal).into_iter().chain(accept.map(Kind::Accept));
        let mut effects = self.effects(entries.map(Command).collect()).await.into_iter();
        if let Some(sealer) = sealer {
            let _ = sealer.send(effects.next().unwrap_or(false));
        }
        if !needs_record || effects.next() == Some(true) {
            for (mut submit, answer) in submits.into_iter().zip(answers) {
                if answer.admissions.contains(&Admission::Accepted) {
                    submit.reservation.charge_party_until_sealed(accepted);
                }
                let _ = submit.reply.send(answer);
            }
        } else {
            kept.iter().for_each(|envelope| self.precheck.discard(envelope));
            replicating
                .fail("the write is not known to have taken effect, so it is submitted again");
        }
    }

    /// Writes `commands` to the journal, and returns for each whether it is known to have taken
    /// effect.
    async fn effects(&self, commands: Vec<Command>) -> Vec<bool> {
        if commands.is_empty() {
            return Vec::new();
        }
        let Ok(results) = self.raft.client_write_many(commands).await else { return Vec::new() };
        results.map(|result| matches!(result, Ok(Ok(written)) if written.response)).collect().await
    }
}
