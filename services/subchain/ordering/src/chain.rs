//! [`Chain`], the handle through which callers use one chain: its lifecycle, status and controls.
//!
//! Other modules add its methods for submitting, looking up ids, reading blocks and cross-chain
//! transactions.

use std::{future::pending, sync::Arc, time::Duration};

use selvage_core::level;
use selvage_identity::ChainIdentity;
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    ReplicaStatus,
    raft::{LockdownRequest, Request, Response, forward::Work, request::Call},
};
use selvage_rules::Certifier;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Error, Phase, Unavailable, Viewer,
    replica::Replica,
    settings,
    setup::Setup,
    supervisor::{Run, Supervisor},
    tlog::{keeper, state::ChainLog},
};

/// The shortest time for which a call waits for a leader and a quorum. An election takes less.
const LEADER_TIMEOUT_MIN: Duration = Duration::from_secs(5);

/// A chain, as one of its replicas serves it. Cheap to clone.
///
/// Any replica accepts any call, and forwards writes to the leader. A read that finds no final
/// result catches up with the leader and tries again, so a client sees its own writes at every
/// replica.
#[derive(Clone)]
pub struct Chain {
    pub(crate) setup: Arc<Setup>,
    pub(crate) viewer: Arc<Viewer>,
    pub(crate) log: Arc<ChainLog>,
    run: watch::Receiver<Run>,
    /// Dropping the last handle stops the replica.
    pub(crate) stop: Arc<DropGuard>,
}

/// A chain's counters, as far as this replica has applied the journal. All are 0 while the
/// replica's files are closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChainStats {
    /// How many blocks the chain has.
    pub height: u64,
    /// How many entries all blocks hold. An atomic group counts once for each of its events.
    pub entries: u64,
    /// How many of those entries are anchors, which record the head of another chain.
    pub anchors: u64,
    /// The newest block's hash.
    pub head_hash: Hash,
    /// How many accepted envelopes are waiting to be put in a block or rejected.
    pub unsealed: u64,
    /// How many envelopes have ever been rejected.
    pub rejected: u64,
    /// How many events that is. An atomic group counts once for each of its events.
    pub rejected_events: u64,
}

impl Chain {
    pub(crate) async fn start(setup: Setup) -> Result<Self, Error> {
        settings::check(&setup.config)?;
        let log = Arc::new(ChainLog::new(&setup.config)?);
        let (setup, stop) = (Arc::new(setup), CancellationToken::new());
        let run = Supervisor::start(Arc::clone(&setup), stop.clone()).await?;
        Ok(Self { setup, viewer: Arc::default(), log, run, stop: Arc::new(stop.drop_guard()) })
    }

    /// Starts the task that keeps the chain's transparency log. It ends with the replica.
    pub(crate) fn keep_log(&self) {
        tokio::spawn(keeper::run(Arc::clone(&self.log), self.run.clone()));
    }

    /// Stops the replica within seconds. It wakes waiting callers, transfers leadership and closes
    /// the files.
    pub(crate) async fn shutdown(&self) {
        self.stop.token().cancel();
        let mut run = self.run.clone();
        while run.changed().await.is_ok() {}
    }

    /// Returns the chain's name.
    pub fn name(&self) -> &str {
        &self.setup.name
    }

    /// Returns the chain's block 0 and keys.
    pub fn identity(&self) -> &ChainIdentity {
        &self.setup.identity
    }

    /// Returns this replica's current phase.
    pub fn phase(&self) -> Phase {
        match &*self.run.borrow() {
            _ if self.stop.token().is_cancelled() => Phase::Shutdown,
            Run::Up(replica) => replica.phase(),
            Run::Down(phase, _) => *phase,
        }
    }

    /// Returns whether damage has stopped the replica, or it has found damage that is not yet
    /// repaired.
    pub(crate) fn is_damaged(&self) -> bool {
        match &*self.run.borrow() {
            Run::Up(replica) => replica.damage().is_some(),
            Run::Down(phase, _) => *phase == Phase::Maintenance,
        }
    }

    /// Returns whether the replica is active or in lockdown.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase(), Phase::Active | Phase::Lockdown)
    }

    /// Waits until the replica is active or in lockdown.
    pub async fn ready(&self) {
        self.readiness(true).await;
    }

    /// Waits until [`Self::is_ready`] returns `wanted`.
    pub(crate) async fn readiness(&self, wanted: bool) {
        let mut run = self.run.clone();
        loop {
            let mut unready_reason = match &*run.borrow_and_update() {
                Run::Up(replica) => replica.unready_reason.subscribe(),
                Run::Down(..) => watch::channel(None).1,
            };
            if self.is_ready() == wanted {
                return;
            }
            tokio::select! {
                Ok(()) = run.changed() => {}
                Ok(()) = unready_reason.changed() => {}
                else => pending().await,
            }
        }
    }

    /// Returns this replica's status, and its view of the other members.
    pub fn status(&self) -> ReplicaStatus {
        let status = match self.replica() {
            Ok(replica) => replica.status(),
            Err(Unavailable(reason)) => ReplicaStatus { reason, ..ReplicaStatus::default() },
        };
        ReplicaStatus {
            phase: self.phase().into(),
            known_format_level: self.setup.known_format_level,
            clock_micros: self.setup.clock.reported_micros(),
            witnessing: self.log.witnessing(),
            ..status
        }
    }

    /// Returns the time since 1970 with which to stamp an event. It follows the other replicas if a
    /// majority of them agree on another time than this machine's. While a jump of the machine's
    /// clock leaves the time uncertain, the replica refuses submissions.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.setup.now_micros())
    }

    /// Returns the chain's counters.
    pub fn stats(&self) -> ChainStats {
        let Ok(replica) = self.replica() else { return ChainStats::default() };
        let state = replica.ledger.state();
        ChainStats {
            height: state.head.height,
            entries: state.entries,
            anchors: state.anchors,
            head_hash: state.head.hash,
            unsealed: state.backlog.iter().len() as u64,
            rejected: state.rejections,
            rejected_events: state.rejections + state.rejected_members,
        }
    }

    /// Returns the certification rules in force, as far as this replica has applied the journal. It
    /// returns `None` if it does not know them now.
    pub fn rules(&self) -> Option<Arc<Certifier>> {
        let replica = self.replica().ok().filter(|it| it.unready_reason.borrow().is_none())?;
        Some(self.setup.rules.in_force(&replica.ledger.state()).ok()?.certifier)
    }

    /// Succeeds if the chain has reached format level `level`. Call it before using a feature of
    /// that level.
    pub async fn require_format_level(&self, level: u32) -> Result<(), Unavailable> {
        let replica = self.replica()?;
        let current = || replica.ledger.state().config.format_level;
        if current() < level {
            replica.catch_up(self.leader_timeout()).await?;
        }
        match current() {
            current if current >= level => Ok(()),
            current => Err(Unavailable(format!(
                "the upgrade is not finished: this needs format level {level}, and the chain stays \
                 at level {current} until every one of its replicas runs the new release"
            ))),
        }
    }

    /// Asks the leader to put all accepted envelopes in blocks now, even if those are not full. It
    /// does not wait for the blocks.
    pub async fn flush(&self) -> Result<(), Unavailable> {
        self.command(Work::Flush(())).await.map(drop)
    }

    /// Locks the chain down or resumes it, on every replica and across restarts. Returns whether
    /// the chain is now locked down: resuming does not lift a lockdown that was declared to the
    /// admin service. An event records the act under the name of this handle's [`Viewer`].
    pub async fn set_lockdown(&self, lockdown: bool) -> Result<bool, Unavailable> {
        let administrator = self.viewer.owner.name.clone().unwrap_or_default();
        let is_recorded = self.replica()?.ledger.state().config.allows(level::RECORDED_LOCKDOWNS);
        let work = match is_recorded {
            true => Work::Act(LockdownRequest { lockdown, administrator }),
            false => Work::Lockdown(lockdown),
        };
        let status = self.command(work).await?.status;
        self.replica()?.catch_up(self.leader_timeout()).await?;
        Ok(status.is_some_and(|status| status.lockdown))
    }

    /// Lets quarantined replicas continue without the members that they are waiting for, and
    /// records that on the chain as the decision of `administrator`. Returns the addresses of those
    /// members, or an empty list if no replica is waiting.
    pub async fn accept_loss(&self, administrator: &str) -> Result<Vec<String>, Unavailable> {
        self.replica()?.accept_loss_everywhere(administrator).await
    }

    /// Sends `work` to the leader, and returns its response.
    pub(crate) async fn command(&self, work: Work) -> Result<Response, Unavailable> {
        Ok(self.replica()?.forward(work, self.leader_timeout()).await?)
    }

    /// Authenticates and handles a call from another replica.
    pub(crate) async fn answer(&self, request: Request) -> tonic::Result<Response> {
        self.setup.authenticate(&request.cluster_key)?;
        match request.call {
            Some(Call::Probe(())) => {
                if request.members.len() > 1 {
                    *self.setup.reported_members.lock() = request.members;
                }
                let mut response = Response { status: Some(self.status()), ..Response::default() };
                if let Some(theirs) = request.last_backup_micros {
                    response.last_backup_micros = self.merge_last_backup(theirs).await;
                }
                Ok(response)
            }
            _ => self.replica()?.answer(request).await,
        }
    }

    /// Returns the running replica. Its files stay open while the result is held, so the caller
    /// must drop it when the replica halts.
    pub(crate) fn replica(&self) -> Result<Arc<Replica>, Unavailable> {
        match &*self.run.borrow() {
            Run::Up(replica) => Ok(Arc::clone(replica)),
            Run::Down(_, reason) => Err(Unavailable(reason.clone())),
        }
    }

    /// Returns the running replica, once it has applied every write that was acknowledged before
    /// this call.
    pub(crate) async fn synced_replica(&self) -> Result<Arc<Replica>, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.leader_timeout()).await?;
        Ok(replica)
    }

    /// Returns how long a call waits for a leader and a quorum.
    pub(crate) fn leader_timeout(&self) -> Duration {
        LEADER_TIMEOUT_MIN.max(3 * self.setup.config.cluster.election_timeout.0)
    }
}
