//! The handle to one chain.

use std::{future::pending, sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_event::Event;
use selvage_identity::ChainIdentity;
use selvage_ledger::{BlockNumber, Hash, Height};
use selvage_proto::{
    common::Block,
    selvage::v1::{
        ReplicaStatus,
        raft::{Admitted, Request, Response, Submit, forward::Work, request::Call},
    },
};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Admission, Asker, ENVELOPE_BYTES_MAX, Error, Phase, Trial, Unavailable,
    archive::id_of,
    leader,
    ledger::ReplicaLedger,
    replica::{Replica, Undone},
    setup::{self, Setup},
    supervisor::{Run, Supervisor},
};

/// How long a call waits for a leader and a quorum. An election takes less.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most that goes to the leader at once. A longer list goes in parts, one after the other.
const PART_ENVELOPES: usize = 1000;
const PART_BYTES: usize = 2 << 20;
/// A submission that seems to be this much older or younger than it can be got a wrong time.
const MISTIMED: Duration = Duration::from_secs(60);

/// A chain, as one of its replicas serves it. Cheap to clone.
///
/// Any replica takes any call. Writes go to the leader. A read that finds nothing final first
/// catches up with the leader, so a client sees its writes whichever replica it asks.
#[derive(Clone)]
pub struct Chain {
    pub(crate) setup: Arc<Setup>,
    pub(crate) asker: Arc<Asker>,
    run: watch::Receiver<Run>,
    /// The last handle to go stops the replica.
    stop: Arc<DropGuard>,
}

/// An envelope to be ordered.
#[derive(Clone, Debug, Default)]
pub struct Submission {
    /// The entry that a block will hold.
    pub envelope: Bytes,
    /// Its W3C trace context, if it is sampled.
    pub traceparent: Option<String>,
}

impl From<Bytes> for Submission {
    fn from(envelope: Bytes) -> Self {
        Self { envelope, traceparent: None }
    }
}

/// A chain in numbers, as far as this replica has applied it. All 0 while its files are closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// How many blocks it has.
    pub height: u64,
    /// How many entries they hold.
    pub entries: u64,
    /// How many of those record the head of another chain.
    pub anchors: u64,
    /// The newest block's hash.
    pub head_hash: Hash,
    /// How many envelopes await their verdict.
    pub unsealed: u64,
    /// How many were ever rejected.
    pub rejected: u64,
}

impl Chain {
    pub(crate) async fn start(setup: Setup) -> Result<Self, Error> {
        setup::check(&setup.config)?;
        let (setup, stop) = (Arc::new(setup), CancellationToken::new());
        let run = Supervisor::start(Arc::clone(&setup), stop.clone()).await?;
        Ok(Self { setup, asker: Arc::default(), run, stop: Arc::new(stop.drop_guard()) })
    }

    /// Wakes those who wait, hands over the lead and closes the files, within seconds.
    pub(crate) async fn shutdown(&self) {
        self.stop.token().cancel();
        let mut run = self.run.clone();
        while run.changed().await.is_ok() {}
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.setup.name
    }

    /// Its block 0 and keys.
    pub fn identity(&self) -> &ChainIdentity {
        &self.setup.identity
    }

    /// What this replica is doing.
    pub fn phase(&self) -> Phase {
        match &*self.run.borrow() {
            _ if self.stop.token().is_cancelled() => Phase::Shutdown,
            Run::Up(replica) => replica.phase(),
            Run::Down(phase, _) => *phase,
        }
    }

    /// Whether damage has stopped it, or it knows of records that it cannot read.
    pub(crate) fn is_damaged(&self) -> bool {
        match &*self.run.borrow() {
            Run::Up(replica) => replica.damage().is_some(),
            Run::Down(phase, _) => *phase == Phase::Maintenance,
        }
    }

    /// Whether it is active or in lockdown.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase(), Phase::Active | Phase::Lockdown)
    }

    /// Waits until it is active or in lockdown.
    pub async fn ready(&self) {
        self.readiness(true).await;
    }

    /// Waits until [`Self::is_ready`] is `wanted`.
    pub(crate) async fn readiness(&self, wanted: bool) {
        let mut run = self.run.clone();
        loop {
            let mut impediment = match &*run.borrow_and_update() {
                Run::Up(replica) => replica.impediment.subscribe(),
                Run::Down(..) => watch::channel(None).1,
            };
            if self.is_ready() == wanted {
                return;
            }
            tokio::select! {
                Ok(()) = run.changed() => {}
                Ok(()) = impediment.changed() => {}
                else => pending().await,
            }
        }
    }

    /// What this replica knows of itself and the others.
    pub fn status(&self) -> ReplicaStatus {
        let status = match self.replica() {
            Ok(replica) => replica.status(),
            Err(Unavailable(reason)) => ReplicaStatus { reason, ..ReplicaStatus::default() },
        };
        ReplicaStatus {
            phase: self.phase().into(),
            known_format_level: self.setup.known_format_level,
            clock_micros: self.setup.clock.own_micros(),
            ..status
        }
    }

    /// The time since 1970 with which to stamp an event. Unlike the machine's clock, it ignores a
    /// brief jump, and follows the other replicas if most of them agree on another time.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.setup.now_micros())
    }

    /// Its size.
    pub fn figures(&self) -> Figures {
        let Ok(replica) = self.replica() else { return Figures::default() };
        let state = replica.ledger.state();
        Figures {
            height: state.head.height,
            entries: state.entries,
            anchors: state.anchors,
            head_hash: state.head.hash,
            unsealed: state.backlog.iter().len() as u64,
            rejected: state.rejections,
        }
    }

    /// Submits one envelope. Cancelling the call leaves its outcome unknown.
    pub async fn submit(&self, submission: impl Into<Submission>) -> Admission {
        self.submit_all(vec![submission.into()]).await[0]
    }

    /// Submits envelopes, which keep their order in the chain, and tells what became of each.
    pub async fn submit_all(&self, submissions: Vec<Submission>) -> Vec<Admission> {
        let received_micros = self.setup.now_micros();
        let mut refusals = Vec::with_capacity(submissions.len());
        let mut fit = Vec::with_capacity(submissions.len());
        for Submission { envelope, traceparent } in submissions {
            let refusal = unfit(&envelope);
            if refusal.is_none() {
                let traceparent = traceparent.unwrap_or_default();
                fit.push(Admitted { envelope, received_micros, traceparent, half: None });
            }
            refusals.push(refusal);
        }
        let mut answers = self.submit_in_parts(fit).await.into_iter();
        let answer = |refusal: Option<_>| refusal.or_else(|| answers.next()).unwrap_or_default();
        let admissions: Vec<Admission> = refusals.into_iter().map(answer).collect();
        let micros = self.setup.now_micros().saturating_sub(received_micros);
        self.setup.meters.admission.observe(micros as f64 / 1e6);
        admissions.iter().for_each(|admission| self.setup.meters.count(*admission));
        admissions
    }

    async fn submit_in_parts(&self, all: Vec<Admitted>) -> Vec<Admission> {
        let count = all.len();
        let mut admissions = Vec::with_capacity(count);
        while admissions.len() < count {
            let (mut part, mut bytes) = (Vec::new(), 0);
            for next in all[admissions.len()..].iter().take(PART_ENVELOPES) {
                if bytes >= PART_BYTES {
                    break;
                }
                bytes += next.envelope.len();
                part.push(next.clone());
            }
            let answers = self.submit_part(part).await;
            // What follows a part that must be tried again would overtake it.
            let refusal = answers.iter().find_map(|admission| match admission {
                Admission::Unknown | Admission::Unavailable => Some(Admission::Unavailable),
                Admission::Backpressure | Admission::Lockdown => Some(*admission),
                _ => None,
            });
            admissions.extend(answers);
            if let Some(refusal) = refusal {
                admissions.resize(count, refusal);
                break;
            }
        }
        admissions
    }

    /// Answers for at least the first of `submissions`, and for all unless the rules are slow.
    pub(crate) async fn submit_part(&self, submissions: Vec<Admitted>) -> Vec<Admission> {
        let count = submissions.len();
        let patience = self.patience() + self.setup.config.batching.enqueue_timeout.0;
        let outcome = match self.replica() {
            Ok(_) if !self.has_stamped_rightly().await => Err(Undone::NoLeader),
            Ok(replica) => replica.forward(Work::Submit(Submit { submissions }), patience).await,
            Err(_) => Err(Undone::Closing),
        };
        let admission = match outcome {
            Ok(response) if (1..=count).contains(&response.admissions.len()) => {
                return response
                    .admissions
                    .into_iter()
                    .map(|it| it.try_into().unwrap_or_default())
                    .collect();
            }
            Ok(_) | Err(Undone::InDoubt) => Admission::Unknown,
            Err(Undone::Closing) if self.phase() == Phase::Shutdown => Admission::Backpressure,
            Err(Undone::Closing | Undone::NoLeader) => Admission::Unavailable,
        };
        vec![admission; count]
    }

    /// Whether the time that [`Self::now`] has just given was right. After a start that shows only
    /// once most voters have told theirs.
    async fn has_stamped_rightly(&self) -> bool {
        let before = self.now();
        let compared = timeout(self.patience(), self.setup.clock.compared());
        let is_compared =
            matches!(self.stop.token().run_until_cancelled(compared).await, Some(Ok(())));
        self.stop.token().is_cancelled()
            || (is_compared && self.now().abs_diff(before) < self.patience() + MISTIMED)
    }

    /// What [`Self::submit_all`] and then the rules would make of `submissions` now. It records
    /// nothing.
    pub async fn try_out(&self, submissions: Vec<Submission>) -> Result<Vec<Trial>, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        let envelopes = submissions.into_iter().map(|submission| submission.envelope);
        replica.ledger.read(move |ledger| Ok(leader::try_out(ledger, envelopes))).await
    }

    /// Asks for blocks of all that is accepted, full or not. Only the blocks prove that it is done.
    pub async fn flush(&self) -> Result<(), Unavailable> {
        self.command(Work::Flush(())).await.map(drop)
    }

    /// Locks the chain down or resumes it, on every replica and across restarts. Returns whether it
    /// is locked down now: resuming does not lift a lockdown that was declared to the admin service.
    pub async fn set_lockdown(&self, lockdown: bool) -> Result<bool, Unavailable> {
        let status = self.command(Work::Lockdown(lockdown)).await?.status;
        self.replica()?.catch_up(self.patience()).await?;
        Ok(status.is_some_and(|status| status.lockdown))
    }

    /// Lets the replicas that may have lost entries go on without the members that they wait for.
    /// Returns those members' addresses: none, if no replica waits. The chain records the choice as
    /// that of `administrator`.
    pub async fn accept_loss(&self, administrator: &str) -> Result<Vec<String>, Unavailable> {
        self.replica()?.accept_loss_everywhere(administrator).await
    }

    /// Block `number`, if the chain has it.
    pub async fn block(&self, number: BlockNumber) -> Result<Option<Block>, Unavailable> {
        self.seek(move |ledger| ledger.archive.block(number)).await
    }

    /// The newest block that any replica had when the call began, or a later one.
    pub async fn head(&self) -> Result<Option<Block>, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        let height = replica.ledger.state().head.height;
        self.block(BlockNumber::last_of(height).expect("a chain has block 0")).await
    }

    /// The block with this hash, if the chain has it.
    pub async fn block_by_hash(&self, &hash: &Hash) -> Result<Option<Block>, Unavailable> {
        self.seek(move |ledger| ledger.archive.block_by_hash(&hash)).await
    }

    /// The first `limit` ordered events of `entity` that come `after` a height, oldest first.
    pub async fn trace(
        &self,
        entity: &str,
        after: Option<Height>,
        limit: usize,
    ) -> Result<Vec<(Height, Event)>, Unavailable> {
        let (replica, entity) = (self.replica()?, entity.to_owned());
        replica.catch_up(self.patience()).await?;
        replica.ledger.read(move |ledger| ledger.archive.trace(&entity, after, limit)).await
    }

    /// Looks for something final, and if it is not here, catches up and looks again.
    async fn seek<T: Send + 'static>(
        &self,
        look: impl Fn(&ReplicaLedger) -> Result<Option<T>, Error> + Copy + Send + 'static,
    ) -> Result<Option<T>, Unavailable> {
        let replica = self.replica()?;
        if let Some(found) = replica.ledger.read(look).await? {
            return Ok(Some(found));
        }
        replica.catch_up(self.patience()).await?;
        replica.ledger.read(look).await
    }

    pub(crate) async fn command(&self, work: Work) -> Result<Response, Unavailable> {
        Ok(self.replica()?.forward(work, self.patience()).await?)
    }

    /// Answers another replica.
    pub(crate) async fn answer(&self, request: Request) -> tonic::Result<Response> {
        self.setup.authenticate(&request.cluster_key)?;
        match request.call {
            Some(Call::Probe(())) => {
                if request.members.len() > 1 {
                    *self.setup.heard_members.lock() = request.members;
                }
                Ok(Response { status: Some(self.status()), ..Response::default() })
            }
            _ => self.replica()?.answer(request).await,
        }
    }

    /// The running replica. Its files stay open while this is held, so whoever holds it must let go
    /// when it halts.
    pub(crate) fn replica(&self) -> Result<Arc<Replica>, Unavailable> {
        match &*self.run.borrow() {
            Run::Up(replica) => Ok(Arc::clone(replica)),
            Run::Down(_, reason) => Err(Unavailable(reason.clone())),
        }
    }

    pub(crate) fn patience(&self) -> Duration {
        PATIENCE.max(3 * self.setup.config.cluster.election_timeout.0)
    }
}

/// Why no chain could take `envelope`, if none could.
pub(crate) fn unfit(envelope: &Bytes) -> Option<Admission> {
    match envelope.len() {
        bytes if bytes > ENVELOPE_BYTES_MAX => Some(Admission::TooLarge),
        _ => id_of(envelope).is_empty().then_some(Admission::Malformed),
    }
}
