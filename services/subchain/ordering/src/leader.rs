//! The work of a replica while it is the leader: admitting submissions, sealing blocks,
//! coordinating cross-chain transactions and managing the membership.
//!
//! Submissions and seals go into one queue, from which the [`proposer`] writes them to the journal
//! in batches.

mod acts;
mod admission;
mod certification;
mod certified;
mod claims;
mod config_seal;
mod coordinator;
mod cutting;
mod dependencies;
mod dry_run;
mod key_holders;
mod members;
mod precheck;
mod proposer;
mod reconfigure;
mod retry;
mod rules_change;
mod rules_survey;
mod sealer;
mod signing;
mod submission;
mod trial;

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use openraft::ReadPolicy;
use selvage_proto::selvage::v1::raft::{Response, entry::Kind, forward::Work};
use selvage_task::{
    blocking,
    queue::{self, Limits},
};
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use self::dry_run::DryRun;
use self::{
    acts::{Act, Switch},
    certified::Certified,
    claims::Claims,
    cutting::CutRequests,
    precheck::Precheck,
    proposer::{Proposal, Proposer},
    rules_change::RulesVote,
    sealer::{Sealer, Step},
};
pub(crate) use self::{
    admission::{check_envelope, refuse_new},
    dependencies::{entities, has_correction},
    dry_run::dry_run,
    members::awaits_first_majority,
    retry::is_retry,
    trial::judge_alone,
};
use crate::{
    Error,
    clock::monotonic_now,
    ledger::ReplicaLedger,
    peers::Peers,
    raft::{Command, Raft},
};

/// The pause before retrying an operation that Raft has just refused.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// The pause after the finalizer has failed.
const FINALIZER_PAUSE: Duration = Duration::from_secs(1);

/// The leader's state for one term.
pub(crate) struct Leader {
    raft: Raft,
    ledger: Arc<ReplicaLedger>,
    peers: Peers,
    proposals: queue::Sender<Proposal>,
    cut_requests: watch::Sender<CutRequests>,
    precheck: Arc<Precheck>,
    claims: Arc<Claims>,
    rules_vote: Arc<RulesVote>,
}

impl Leader {
    /// Acts as the leader until the future is dropped. Once all entries of earlier terms are
    /// applied, it passes `open` the handle through which requests reach the leader.
    pub(crate) async fn lead(
        raft: &Raft,
        ledger: &Arc<ReplicaLedger>,
        peers: &Peers,
        open: impl FnOnce(Arc<Self>),
    ) -> Infallible {
        let stored = ledger.chain_store.extent();
        while raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        // Every committed entry is now applied. If the chain store still has more records than the
        // state, the journal has lost entries, and the leader would acknowledge events that it
        // could never put in a block.
        let applied = ledger.state().extent();
        if applied.blocks < stored.blocks || applied.rejections < stored.rejections {
            ledger.halt.raise(Error::Inconsistent("the journal ends before the stored blocks"));
            return std::future::pending().await;
        }
        members::raise_level(raft, ledger, &BTreeSet::new()).await;
        ledger.setup.clock.compared().await;
        // This queue needs no limit of its own, because each submission in it holds a reservation
        // in the admission queue.
        let unlimited = Limits { items: usize::MAX, bytes: usize::MAX };
        let (proposals, queue) = queue::bounded("ordering.proposals", unlimited);
        let now = monotonic_now();
        let cut_requests = watch::Sender::new(CutRequests { flushed: now, awaited: now });
        let leader = Arc::new(Self {
            raft: raft.clone(),
            ledger: Arc::clone(ledger),
            peers: peers.clone(),
            proposals,
            cut_requests,
            precheck: Arc::default(),
            claims: Arc::default(),
            rules_vote: Arc::default(),
        });
        leader.count_rules(&[]);
        open(Arc::clone(&leader));
        let proposer =
            Proposer { raft, ledger, precheck: &leader.precheck, claims: &leader.claims };
        tokio::select! {
            never = proposer.run(queue) => never,
            never = leader.seal() => never,
            never = coordinator::coordinate(raft, ledger) => never,
            never = members::keep(raft, ledger, peers, |it| leader.count_rules(it)) => never,
            never = leader.survey_rules() => never,
            never = key_holders::hand_over_without_keys(raft, ledger, peers) => never,
        }
    }

    /// Executes a request that any replica has forwarded. A response without `ok` means that
    /// nothing was done. After an error, the request may or may not have taken effect.
    pub(crate) async fn work(
        &self,
        work: Work,
        closing: &CancellationToken,
    ) -> tonic::Result<Response> {
        let done = Response { ok: true, ..Response::default() };
        let change = match work {
            Work::Submit(submit) => {
                let admissions = match submit.is_batch {
                    true => Some(self.submit_batch(submit.submissions).await?),
                    false => self.submit(submit.submissions, closing).await?,
                };
                let Some(admissions) = admissions else { return Ok(Response::default()) };
                return Ok(Response {
                    admissions: admissions.into_iter().map(i32::from).collect(),
                    ..done
                });
            }
            Work::Flush(()) => {
                self.cut_requests
                    .send_modify(|cut_requests| cut_requests.flushed = monotonic_now());
                return Ok(done);
            }
            Work::CutEarly(id) => {
                let since = self.ledger.state().unsealed(&id).map(|unsealed| unsealed.since);
                if let Some(since) = since {
                    self.cut_requests.send_modify(|it| it.awaited = since.max(it.awaited));
                }
                return Ok(done);
            }
            Work::Lockdown(lockdown) => return self.act(Switch::requested(lockdown, "")).await,
            Work::Act(it) => {
                return self.act(Switch::requested(it.lockdown, &it.administrator)).await;
            }
            Work::Declare(declaration)
                if declaration.lockdown != self.ledger.state().declaration.lockdown =>
            {
                return self.act(Switch::Declared(declaration)).await;
            }
            Work::Declare(declaration) => (declaration != self.ledger.state().declaration)
                .then_some(Kind::Declare(declaration)),
            // Boxed, so that submissions do not carry the size of its future.
            Work::Reconfigure(request) => return Ok(Box::pin(self.reconfigure(request)).await),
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

    /// Locks the chain down or resumes it, between two of the proposer's batches.
    async fn act(&self, switch: Switch) -> tonic::Result<Response> {
        let (reply, written) = oneshot::channel();
        self.proposals.push(Proposal::Act(Act::Switch(switch), reply), 0);
        Ok(Response {
            ok: true,
            index: written.await.map_err(|_| deposed())?,
            ..Response::default()
        })
    }

    /// Runs the sealer whenever a block may be due, and proposes the seals that it makes.
    async fn seal(&self) -> Infallible {
        let (mut progress, mut cut_changes) =
            (self.ledger.progress(), self.cut_requests.subscribe());
        let mut certified = Certified::default();
        loop {
            progress.mark_unchanged();
            let cut_requests = *cut_changes.borrow_and_update();
            let (ledger, precheck) = (Arc::clone(&self.ledger), Arc::clone(&self.precheck));
            let vote = Arc::clone(&self.rules_vote);
            let step;
            (step, certified) = blocking(move || {
                let sealer =
                    Sealer { ledger: &ledger, precheck: &precheck, vote: &vote, cut_requests };
                (sealer.step(&mut certified), certified)
            })
            .await;
            match step {
                Step::Seal(seal, spans) => {
                    let (reply, effect) = oneshot::channel();
                    self.proposals.push(Proposal::Seal(seal, reply), 0);
                    if effect.await != Ok(true) {
                        spans.fail("the seal had no effect, so the block is cut again");
                        certified = Certified::default();
                        sleep(RETRY_PAUSE).await;
                    }
                }
                Step::Continue => {}
                Step::Wait(until) => tokio::select! {
                    _ = progress.changed() => {}
                    _ = cut_changes.changed() => {}
                    Some(()) = OptionFuture::from(until.map(|it| sleep_until(it.into()))) => {}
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
    Status::aborted("the replica is no longer the leader")
}
