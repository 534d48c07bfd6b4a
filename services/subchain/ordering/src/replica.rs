//! One run of a chain on this node: from opening its files to a failure or a shutdown.

mod forward;
mod founding;
mod greeting;
mod loss;
mod mending;
pub(crate) mod probation;
mod survey;
mod timekeeping;
mod upkeep;

use std::{collections::BTreeMap, convert::Infallible, mem, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use openraft::{
    ServerState,
    async_runtime::{RecvError, WatchReceiver},
    metrics::RaftServerMetrics,
};
use parking_lot::RwLock;
use selvage_proto::selvage::v1::{
    Member, ReplicaStatus,
    raft::{Fetch, Request, Response, forward::Work, request::Call},
};
use selvage_task::blocking;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;

use self::probation::Probation;
use crate::{
    Error, Phase,
    archive::Archive,
    error::Halt,
    leader::{Leader, awaits_first_majority},
    ledger::ReplicaLedger,
    raft::{self, Journal, Machine, Peers, Raft},
    setup::Setup,
    volume::Volume,
};

pub(crate) use self::forward::Undone;

/// How long a replica stays in service without word from a leader. An election takes less.
const GRACE: Duration = Duration::from_secs(5);
/// How long each of the steps before stopping may take.
const CLOSING_STEP: Duration = Duration::from_secs(1);

const EMPTY: &str = "it is empty, and waits for the leader of a founded chain to call";
const EMPTY_ADVICE: &str = "If all replicas are empty, mount their volumes, or bring the chain back \
    with `selvage chain restore`. A new chain is founded with `selvage chain init`";

pub(crate) struct Replica {
    id: u64,
    pub(crate) raft: Raft,
    pub(crate) ledger: Arc<ReplicaLedger>,
    journal: Journal,
    volume: Arc<Volume>,
    peers: Peers,
    probation: parking_lot::Mutex<Probation>,
    /// Held while the founder is being decided.
    founding: Mutex<()>,
    /// The leader's id and address, as far as this replica knows.
    known_leader: watch::Sender<Option<(u64, String)>>,
    /// The way in, while this replica leads.
    leader: RwLock<Option<Arc<Leader>>>,
    /// Why it is not in service, if it is not.
    pub(crate) impediment: watch::Sender<Option<String>>,
    /// It takes no more work.
    closing: CancellationToken,
}

impl Replica {
    /// Opens the files, which hold tokens of `open_files` until they are closed.
    pub(crate) async fn open(
        setup: &Arc<Setup>,
        open_files: &TaskTracker,
        distrust_index: bool,
    ) -> Result<Self, Error> {
        let (setup, token, halt) = (Arc::clone(setup), open_files.token(), Halt::default());
        let (journal, volume, record, ledger) = blocking(move || -> Result<_, Error> {
            crate::rejoining::resume(&setup)?;
            let journal = Journal::open(&setup, &halt, token.clone())?;
            let archive = Archive::open(&setup, distrust_index)?;
            let record = crate::founding::record(&setup, &journal)?;
            let volume = Arc::new(Volume::open(&setup, &journal, &halt)?);
            Ok((journal, volume, record, Arc::new(ReplicaLedger::new(setup, archive, halt, token))))
        })
        .await?;
        let peers = Peers::new(&ledger, &volume, record);
        let machine = Machine::new(Arc::clone(&ledger), journal.clone());
        let config = Arc::new(raft::config(&ledger.setup)?);
        let raft = Raft::new(record.id, config, peers.clone(), journal.clone(), machine).await;
        let replica = Self {
            id: record.id,
            raft: raft.map_err(|fatal| cause(&ledger, fatal))?,
            ledger,
            journal,
            volume,
            peers,
            probation: parking_lot::Mutex::default(),
            founding: Mutex::default(),
            known_leader: watch::Sender::default(),
            leader: RwLock::default(),
            impediment: watch::Sender::new(Some("it is recovering".into())),
            closing: CancellationToken::new(),
        };
        replica.begin_probation().await;
        if let Err(status) = replica.volume.start(record.founder == 0).await {
            let _ = timeout(CLOSING_STEP, replica.raft.shutdown()).await;
            return Err(cause(&replica.ledger, status.message()));
        }
        Ok(replica)
    }

    /// Runs until it fails, or until `stop` and a hand-over. Its Raft is stopped afterwards.
    pub(crate) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let outcome = tokio::select! {
            () = self.ledger.halt.token.cancelled() => Err(cause(&self.ledger, "it was halted")),
            error = self.follow_role() => Err(error),
            never = self.keep_in_touch() => match never {},
            never = self.follow_standing() => match never {},
            never = self.keep_time() => match never {},
            never = self.maintain() => match never {},
            () = self.close(stop) => Ok(()),
        };
        self.closing.cancel();
        self.ledger.halt.token.cancel();
        let stopped = OptionFuture::from(outcome.is_ok().then(|| self.volume.stop()));
        let _ = timeout(CLOSING_STEP, async { tokio::join!(self.raft.shutdown(), stopped) }).await;
        outcome
    }

    /// Leads whenever Raft says so, a term at a time. Returns if Raft stops.
    async fn follow_role(&self) -> Error {
        let mut metrics = self.raft.server_metrics();
        let term_led =
            |it: &RaftServerMetrics<_>| (it.state == ServerState::Leader).then_some(it.vote);
        loop {
            let term = term_led(&metrics.borrow_watched());
            let same_term = async {
                loop {
                    let now = metrics.borrow_and_update().clone();
                    let address = |id| Some((id, now.membership_config.get_node(&id)?.clone()));
                    let leader = now.current_leader.and_then(address);
                    self.known_leader
                        .send_if_modified(|known| mem::replace(known, leader) != *known);
                    if term_led(&now) != term {
                        return Ok(());
                    }
                    metrics.changed().await?;
                }
            };
            let ended: Result<(), RecvError> = tokio::select! {
                ended = same_term => ended,
                never = self.lead(), if term.is_some() => match never {},
            };
            if ended.is_err() {
                let state = self.raft.metrics().borrow_watched().running_state.clone();
                return cause(
                    &self.ledger,
                    state.err().map_or("it ended".into(), |e| e.to_string()),
                );
            }
        }
    }

    async fn lead(&self) -> Infallible {
        let setup = &self.ledger.setup;
        setup.meters.leading.inc();
        let _abdicate = scopeguard::guard((), |()| {
            setup.meters.leading.dec();
            self.leader.write().take();
        });
        Leader::lead(&self.raft, &self.ledger, &self.peers, |leader| {
            tracing::debug!(chain = setup.name, "this replica leads");
            *self.leader.write() = Some(leader);
        })
        .await
    }

    /// Keeps `impediment` true: in service is a voter that has lately caught up with a leader.
    async fn follow_standing(&self) -> Infallible {
        let setup = &self.ledger.setup;
        let grace = GRACE.max(3 * setup.config.cluster.election_timeout.0);
        let mut caught_up: Option<Instant> = None;
        loop {
            if self.catch_up(setup.config.cluster.election_timeout.0).await.is_ok() {
                if caught_up.is_none() {
                    self.recovered().await;
                }
                caught_up = Some(Instant::now());
            }

            let impediment = self.find_impediment(caught_up.map(|at| at.elapsed() <= grace));
            let is_new =
                self.impediment.send_if_modified(|old| mem::replace(old, impediment) != *old);
            // These may need a person. The others come and go with every election.
            if is_new && (self.peers.founder() == 0 || self.probation_impediment().is_some()) {
                let reason = self.impediment.borrow().clone().unwrap_or_default();
                tracing::warn!(chain = setup.name, "this replica is not ready: {reason}");
            }
            sleep(setup.tick()).await;
        }
    }

    /// `in_touch` is whether it has caught up with a leader lately, if it ever has.
    fn find_impediment(&self, in_touch: Option<bool>) -> Option<String> {
        if self.peers.founder() == 0 {
            let is_managed = self.ledger.setup.config.cluster.managed;
            return Some(if is_managed {
                EMPTY.into()
            } else {
                format!("{EMPTY}. {EMPTY_ADVICE}")
            });
        }
        let others_wait = || self.probation.lock().others_wait().filter(|_| in_touch != Some(true));
        self.probation_impediment().or_else(others_wait).or_else(|| {
            let reason = match in_touch {
                None if self.known_leader.borrow().is_none() => {
                    "it knows no leader: most of the chain's replicas must be running"
                }
                None | Some(false) => {
                    "it is behind the leader, or out of touch with most of the chain's replicas"
                }
                Some(true) if awaits_first_majority(&self.raft, &self.ledger) => {
                    "the chain is new, and takes events once most of its replicas have joined"
                }
                Some(true) if self.is_voter() => return None,
                Some(true) => "it is not one of the chain's voters",
            };
            Some(reason.into())
        })
    }

    /// Whether its vote counts whatever becomes of a change that is under way. Only then can the
    /// chain spare another replica.
    fn is_voter(&self) -> bool {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let sets = metrics.committed_membership_config.get_joint_config();
        !sets.is_empty() && sets.iter().all(|voters| voters.contains(&self.id))
    }

    /// Waits for the setup block and, on a leader, for the verdicts on all that it inherited.
    async fn recovered(&self) {
        let first_blocks = 1 + u64::from(self.ledger.setup.identity.setup_entry().is_some());
        let (start, mut progress) = (Instant::now(), self.ledger.progress());
        let done = || {
            let state = self.ledger.state();
            let inherited = state.backlog.iter().next().is_some_and(|oldest| oldest.since < start);
            state.is_locked_down()
                || (state.head.height >= first_blocks && !(inherited && self.raft.is_leader()))
        };
        while !done() {
            let _ = self.work(Work::Flush(())).await;
            let _ = timeout(self.ledger.setup.tick(), progress.changed()).await;
        }
    }

    /// After `stop`, lets the writes under way finish and hands the lead to the best follower.
    async fn close(&self, stop: &CancellationToken) {
        stop.cancelled().await;
        self.closing.cancel();
        let _ = timeout(CLOSING_STEP, self.ledger.room.settled()).await;
        let metrics = self.raft.metrics().borrow_watched().clone();
        let (matched, heard) =
            (metrics.replication.unwrap_or_default(), metrics.heartbeat.unwrap_or_default());
        let followers = metrics.membership_config.voter_ids().filter(|id| *id != self.id);
        let successor = followers
            .max_by_key(|id| (matched.get(id), heard.get(id).and_then(|at| at.map(|at| *at))));
        if let Some(successor) = successor.filter(|_| metrics.state == ServerState::Leader) {
            let mut leader = self.known_leader.subscribe();
            let handed_over = async {
                let _ = self.raft.trigger().transfer_leader(successor).await;
                let _ = leader.wait_for(|it| it.as_ref().is_some_and(|it| it.0 != self.id)).await;
            };
            let _ = timeout(CLOSING_STEP, handed_over).await;
        }
    }

    /// Answers another replica, which has shown the cluster key.
    pub(crate) async fn answer(&self, request: Request) -> tonic::Result<Response> {
        let target = request.target.unwrap_or_default();
        if target.id != self.id {
            return Err(Status::not_found("another replica is at this address now"));
        }
        self.belong_to(target.founder).await?;
        if self.volume.has_abandoned(request.caller) {
            return match request.call {
                Some(Call::Greet(_)) => Ok(Response { abandoned: true, ..Response::default() }),
                _ => Err(Status::failed_precondition("the chain has gone on without the caller")),
            };
        }
        let answer = async {
            Arc::clone(&self.volume).check_own_start(request.seen_start).await?;
            match request
                .call
                .ok_or_else(|| Status::unimplemented("the call is of an unknown kind"))?
            {
                Call::Forward(forward) => match forward.work {
                    Some(work) => self.work(work).await,
                    None => Err(Status::unimplemented("the work is of an unknown kind")),
                },
                Call::Greet(greeting) => self.answer_greeting(request.caller, greeting).await,
                Call::AcceptLoss(administrator) => self.accept_loss(&administrator).await,
                Call::Fetch(Fetch { start, end }) => {
                    let (start, end) = (start.unwrap_or_default(), end.unwrap_or_default());
                    let records =
                        self.ledger.read(move |it| it.archive.backfill(start, end)).await?;
                    Ok(Response { records: Some(records), ..Response::default() })
                }
                call if self.probation.lock().admits(&call) => {
                    raft::answer(&self.raft, &self.ledger, call).await
                }
                _ => Err(Status::unavailable(
                    "this replica may have lost entries, and cannot yet tell",
                )),
            }
        };
        let answered = self.ledger.halt.token.run_until_cancelled(answer).await;
        let response = answered.ok_or_else(|| Status::unavailable("the replica has stopped"))??;
        Ok(Response { seen_start: self.volume.seen_start(request.caller), ..response })
    }

    pub(crate) fn phase(&self) -> Phase {
        match *self.impediment.borrow() {
            Some(_) => Phase::Maintenance,
            None if self.ledger.state().is_locked_down() => Phase::Lockdown,
            None => Phase::Active,
        }
    }

    pub(crate) fn status(&self) -> ReplicaStatus {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        // Until a change is committed, the members that it removes may still be needed.
        let both = [&metrics.committed_membership_config, &metrics.membership_config];
        let nodes: BTreeMap<_, _> = both.iter().flat_map(|it| it.nodes()).collect();
        let member = |(&replica_id, address): (&u64, &String)| Member {
            replica_id,
            address: address.clone(),
            voter: both.iter().any(|it| it.voter_ids().any(|id| id == replica_id)),
        };
        let mut members: Vec<_> = nodes.into_iter().map(member).collect();
        members.sort_by(|a, b| a.address.cmp(&b.address));
        let (leader_id, leader_address) = self.known_leader.borrow().clone().unwrap_or_default();
        let (phase, impediment) = (self.phase().into(), self.impediment.borrow().clone());
        let reasons = [impediment, self.damage(), self.ledger.setup.clock.complaint()];
        let state = self.ledger.state();
        ReplicaStatus {
            replica_id: self.id,
            phase,
            reason: Vec::from_iter(reasons.into_iter().flatten()).join("; "),
            founder_id: self.peers.founder(),
            leader_id,
            leader_address,
            height: self.ledger.archive.extent().blocks,
            members,
            declaration: Some(state.declaration.clone()),
            lockdown: state.is_locked_down(),
            format_level: state.format_level,
            known_format_level: self.ledger.setup.known_format_level,
            clock_micros: self.ledger.setup.clock.own_micros(),
        }
    }
}

/// Why the replica stopped: what one of its parts raised, or else what Raft says.
fn cause(ledger: &ReplicaLedger, otherwise: impl ToString) -> Error {
    ledger.halt.take_cause().unwrap_or_else(|| Error::Raft(otherwise.to_string()))
}
