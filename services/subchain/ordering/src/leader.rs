//! What a replica does for as long as it leads: admit, seal, and keep the members as declared.
//!
//! Submissions and seals meet in one queue. The proposer takes all that waits there, writes it as
//! one Accept and one Seal, and takes the next lot when those are applied. So a sync and a round of
//! replication are paid per lot, lots grow with the load, and a lone event waits for no timer.

mod cutting;
mod members;
mod screen;
mod sealer;
mod vetting;

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::OptionFuture};
use openraft::ReadPolicy;
use selvage_proto::selvage::v1::raft::{
    Accept, Admitted, Response, Seal, entry::Kind, forward::Work,
};
use selvage_task::{
    blocking,
    queue::{self, Limits},
};
use selvage_telemetry::trace::{BATCH_SIZE, Spans};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::{
    cutting::Demand,
    screen::{Screen, Screened},
    sealer::{Sealer, Step},
    vetting::{Verdict, Vetting},
};
use crate::{
    Admission, Error, cross,
    ledger::ReplicaLedger,
    raft::{Command, Peers, Raft},
    room::{Load, Reservation},
    spans,
};

pub use self::screen::Trial;
pub(crate) use self::{members::awaits_first_majority, screen::try_out};

/// The pause before asking Raft again for what it has just refused.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// The pause after the finalizer has failed.
const FINALIZER_PAUSE: Duration = Duration::from_secs(1);
/// The bytes from which an Accept takes no more submissions.
const ACCEPT_BYTES: usize = 2 << 20;

/// One term of leadership.
pub(crate) struct Leader {
    raft: Raft,
    ledger: Arc<ReplicaLedger>,
    proposals: queue::Sender<Proposal>,
    demand: watch::Sender<Demand>,
    vetting: Arc<Vetting>,
}

enum Proposal {
    Submit(Submit),
    Seal(Seal, oneshot::Sender<bool>),
}

struct Submit {
    submissions: Vec<Admitted>,
    /// One for each submission, if they have been vetted.
    verdicts: Vec<Verdict>,
    reply: oneshot::Sender<Vec<Admission>>,
    _room: Reservation,
    admitting: Spans,
}

impl Leader {
    /// Leads until it is dropped. Once everything from earlier terms is applied, `open` gets the
    /// way in.
    pub(crate) async fn lead(
        raft: &Raft,
        ledger: &Arc<ReplicaLedger>,
        peers: &Peers,
        open: impl FnOnce(Arc<Self>),
    ) -> Infallible {
        let stored = ledger.archive.extent();
        while raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        // It has now applied all that was ever committed. With more verdicts than that in its
        // archive, it would acknowledge events for which it can make no block.
        let applied = ledger.state().extent();
        if applied.blocks < stored.blocks || applied.rejections < stored.rejections {
            ledger.halt.raise(Error::Inconsistent("the journal ends before the stored blocks"));
            return std::future::pending().await;
        }
        members::raise_level(raft, ledger, &BTreeSet::new()).await;
        ledger.setup.clock.compared().await;
        // Only submissions that have room come here, and that is the bound.
        let unlimited = Limits { items: usize::MAX, bytes: usize::MAX };
        let (proposals, queue) = queue::bounded("ordering.proposals", unlimited);
        let now = Instant::now();
        let demand = watch::Sender::new(Demand { flushed: now, awaited: now });
        let leader = Arc::new(Self {
            raft: raft.clone(),
            ledger: Arc::clone(ledger),
            proposals,
            demand,
            vetting: Arc::new(Vetting::new()),
        });
        open(Arc::clone(&leader));
        tokio::select! {
            never = leader.propose(queue) => never,
            never = leader.seal() => never,
            never = cross::coordinate(raft, ledger) => never,
            never = members::keep(raft, ledger, peers) => never,
        }
    }

    /// Does what any replica was asked. Without `ok` nothing was done; after an error, it may be.
    pub(crate) async fn work(
        &self,
        work: Work,
        closing: &CancellationToken,
    ) -> tonic::Result<Response> {
        let done = Response { ok: true, ..Response::default() };
        let change = match work {
            Work::Submit(submit) => {
                let Some(admissions) = self.submit(submit.submissions, closing).await? else {
                    return Ok(Response::default());
                };
                return Ok(Response {
                    admissions: admissions.into_iter().map(i32::from).collect(),
                    ..done
                });
            }
            Work::Flush(()) => {
                self.demand.send_modify(|demand| demand.flushed = Instant::now());
                return Ok(done);
            }
            Work::Hurry(id) => {
                let since = self.ledger.state().unsealed(&id).map(|unsealed| unsealed.since);
                if let Some(since) = since {
                    self.demand.send_modify(|it| it.awaited = since.max(it.awaited));
                }
                return Ok(done);
            }
            Work::Lockdown(lockdown) => Some(Kind::Lockdown(lockdown)),
            Work::Declare(declaration) => (declaration != self.ledger.state().declaration)
                .then_some(Kind::Declare(declaration)),
            Work::Cross(step) => Some(Kind::Cross(step)),
            Work::Barrier(()) => None,
        };
        let index = match change {
            Some(kind) => {
                self.raft.client_write(Command(kind)).await.ok().map(|it| it.log_id.index)
            }
            None => {
                self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok().map(|it| it.index())
            }
        };
        Ok(Response { index: index.ok_or_else(deposed)?, ..done })
    }

    /// `None` if the replica began to close before there was room. If rules are slow, it takes only
    /// the first few submissions, and answers for those.
    async fn submit(
        &self,
        mut submissions: Vec<Admitted>,
        closing: &CancellationToken,
    ) -> tonic::Result<Option<Vec<Admission>>> {
        if self.ledger.state().is_locked_down() {
            return Ok(Some(self.refuse(submissions, Admission::Lockdown).await));
        }
        if awaits_first_majority(&self.raft, &self.ledger) {
            return Ok(Some(vec![Admission::Unavailable; submissions.len()]));
        }
        let admitting = spans::begin(&submissions, "ordering.admit");
        let vetting = self.vetting.vet(&self.ledger, &submissions);
        let Some(verdicts) = closing.run_until_cancelled(vetting).await else { return Ok(None) };
        if let Some(verdicts) = &verdicts {
            if verdicts.is_empty() {
                tracing::warn!(chain = self.ledger.setup.name, "the rules gave no verdict in time");
                admitting.fail("the rules gave no verdict in time");
                return Ok(Some(self.refuse(submissions, Admission::Backpressure).await));
            }
            submissions.truncate(verdicts.len());
        }
        let verdicts = verdicts.unwrap_or_default();
        let bytes = submissions.iter().map(|it| it.envelope.len()).sum();
        let room = self.ledger.room.reserve(Load { envelopes: submissions.len(), bytes });
        let patience = self.ledger.setup.config.batching.enqueue_timeout.0;
        let room = match closing.run_until_cancelled(timeout(patience, room)).await {
            Some(Ok(room)) => room,
            Some(Err(_)) => {
                admitting.fail("the queue stayed full");
                return Ok(Some(self.refuse(submissions, Admission::Backpressure).await));
            }
            None => return Ok(None),
        };
        let (reply, admissions) = oneshot::channel();
        let submit =
            Proposal::Submit(Submit { submissions, verdicts, reply, _room: room, admitting });
        self.proposals.send(submit, bytes).await.map_err(|_| deposed())?;
        admissions.await.map(Some).map_err(|_| deposed())
    }

    /// Gives `refusal` to those that would need a record. A retry needs none, and gets its answer.
    async fn refuse(&self, submissions: Vec<Admitted>, refusal: Admission) -> Vec<Admission> {
        let ledger = Arc::clone(&self.ledger);
        blocking(move || {
            let mut screen = Screen::new(&ledger, Some(refusal));
            submissions.into_iter().map(|submission| screen.judge(submission)).collect()
        })
        .await
    }

    async fn propose(&self, queue: queue::Receiver<Proposal>) -> Infallible {
        loop {
            let (mut submits, mut seal, mut bytes) = (Vec::new(), None, 0);
            let mut next = queue.recv().await;
            while let Some(proposal) = next {
                match proposal {
                    Proposal::Seal(sealed, reply) => seal = Some((sealed, reply)),
                    Proposal::Submit(submit) => {
                        bytes +=
                            submit.submissions.iter().map(|it| it.envelope.len()).sum::<usize>();
                        submits.push(submit);
                    }
                }
                next = (bytes < ACCEPT_BYTES).then(|| queue.try_recv()).flatten();
            }
            self.write(submits, seal).await;
        }
    }

    /// Writes one lot. A submission that gets no reply is tried again by the replica that took it.
    async fn write(&self, mut submits: Vec<Submit>, seal: Option<(Seal, oneshot::Sender<bool>)>) {
        let lists: Vec<_> =
            submits.iter_mut().map(|it| std::mem::take(&mut it.submissions)).collect();
        let vetted = |(submit, list): (&mut Submit, &Vec<Admitted>)| {
            let verdicts = std::mem::take(&mut submit.verdicts).into_iter();
            Vec::from_iter(verdicts.zip(list).map(|(verdict, it)| (it.envelope.clone(), verdict)))
        };
        let vetted: Vec<_> = submits.iter_mut().zip(&lists).map(vetted).collect();
        let ledger = Arc::clone(&self.ledger);
        let screening = (!lists.is_empty()).then(|| blocking(move || Screen::all(&ledger, lists)));
        let Screened { accept, admissions } =
            OptionFuture::from(screening).await.unwrap_or_default();

        let mut kept = Vec::new();
        for (vetted, admissions) in vetted.into_iter().zip(&admissions) {
            for ((envelope, verdict), admission) in vetted.into_iter().zip(admissions) {
                if *admission == Admission::Accepted {
                    kept.push(envelope.clone());
                    self.vetting.keep(envelope, verdict);
                }
            }
        }
        submits.iter_mut().for_each(|it| it.admitting = Spans::default());
        let replicating = spans::begin(&accept.admitted, "ordering.replicate");
        let replicating = replicating.number(BATCH_SIZE, accept.admitted.len());
        let accept = Some(accept).filter(|accept: &Accept| !accept.admitted.is_empty());
        let (seal, sealer) = seal.unzip();
        let needs_record = accept.is_some();
        let entries = seal.map(Kind::Seal).into_iter().chain(accept.map(Kind::Accept));
        let mut effects = self.effects(entries.map(Command).collect()).await.into_iter();
        if let Some(sealer) = sealer {
            let _ = sealer.send(effects.next().unwrap_or(false));
        }
        if !needs_record || effects.next() == Some(true) {
            for (submit, admissions) in submits.into_iter().zip(admissions) {
                let _ = submit.reply.send(admissions);
            }
        } else {
            kept.iter().for_each(|envelope| drop(self.vetting.take(envelope)));
            replicating.fail("it is not known to be on record, so it is submitted again");
        }
    }

    /// Writes `commands`, and tells of each whether it is known to have taken effect.
    async fn effects(&self, commands: Vec<Command>) -> Vec<bool> {
        if commands.is_empty() {
            return Vec::new();
        }
        let Ok(results) = self.raft.client_write_many(commands).await else { return Vec::new() };
        results.map(|result| matches!(result, Ok(Ok(written)) if written.response)).collect().await
    }

    async fn seal(&self) -> Infallible {
        let (mut progress, mut demands) = (self.ledger.progress(), self.demand.subscribe());
        let mut certified = 0;
        loop {
            progress.mark_unchanged();
            let demand = *demands.borrow_and_update();
            let (ledger, vetting) = (Arc::clone(&self.ledger), Arc::clone(&self.vetting));
            let step;
            (step, certified) = blocking(move || {
                Sealer { ledger: &ledger, vetting: &vetting, certified, demand }.step()
            })
            .await;
            match step {
                Step::Seal(seal, spans) => {
                    let (reply, effect) = oneshot::channel();
                    self.proposals.push(Proposal::Seal(seal, reply), 0);
                    if effect.await != Ok(true) {
                        spans.fail("it took no effect, so the block is cut again");
                        certified = 0;
                        sleep(RETRY_PAUSE).await;
                    }
                }
                Step::Continue => {}
                Step::Wait(until) => tokio::select! {
                    _ = progress.changed() => {}
                    _ = demands.changed() => {}
                    Some(()) = OptionFuture::from(until.map(tokio::time::sleep_until)) => {}
                },
                Step::Failed(reason) => {
                    tracing::error!(
                        chain = self.ledger.setup.name,
                        "the finalizer failed: {reason}"
                    );
                    sleep(FINALIZER_PAUSE).await;
                }
            }
        }
    }
}

fn deposed() -> Status {
    Status::aborted("the leader lost its lead")
}
