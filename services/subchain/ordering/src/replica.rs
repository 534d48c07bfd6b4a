//! [`Replica`], which is one run of a chain in this process, from opening its files until a failure
//! or a shutdown.

mod archive_copy;
mod archive_ownership;
mod archiving;
mod clock_sync;
mod compaction;
mod erasure;
mod forward;
mod founding;
mod handshake;
mod loss;
mod quarantine;
mod recovery;
mod repair;
mod scrub;
mod status;
mod survey;
mod value_pruning;
mod view_copy;
mod views;

use std::{
    convert::Infallible,
    mem,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use futures_util::future::OptionFuture;
use openraft::{
    ServerState,
    async_runtime::{RecvError, WatchReceiver},
    metrics::RaftServerMetrics,
};
use parking_lot::RwLock;
use selvage_proto::selvage::v1::raft::{Request, Response, request::Call};
use selvage_task::blocking;
use tokio::{
    sync::{Mutex, watch},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;

use self::quarantine::Quarantine;
use crate::{
    Error,
    chain_store::ChainStore,
    error::Halt,
    leader::Leader,
    ledger::ReplicaLedger,
    peers::Peers,
    raft::{self, Journal, Machine, Raft},
    setup::Setup,
    volume::Volume,
};

/// The timeout for each step of a shutdown.
const CLOSING_STEP: Duration = Duration::from_secs(1);

pub(crate) struct Replica {
    id: u64,
    pub(crate) raft: Raft,
    pub(crate) ledger: Arc<ReplicaLedger>,
    journal: Journal,
    volume: Arc<Volume>,
    peers: Peers,
    quarantine: parking_lot::Mutex<Quarantine>,
    /// Held while the replica decides which founding it belongs to.
    founding: Mutex<()>,
    /// The leader's id and address, as far as this replica knows.
    known_leader: watch::Sender<Option<(u64, String)>>,
    /// The handle through which requests reach the leader, while this replica is the leader.
    leader: RwLock<Option<Arc<Leader>>>,
    /// Why the replica is not ready, or `None` if it is.
    pub(crate) unready_reason: watch::Sender<Option<String>>,
    /// The damage that the scrub has found in the journal's files, until it is repaired.
    journal_damage: parking_lot::Mutex<Option<String>>,
    /// The values that the erasures in this many blocks have deleted are in none of the files.
    purged_height: AtomicU64,
    archive_findings: parking_lot::Mutex<archiving::Findings>,
    /// Cancelled when the replica stops accepting requests.
    closing: CancellationToken,
}

impl Replica {
    /// Opens the replica's files and starts Raft. Each open store holds a token of `open_files`
    /// until it is closed.
    pub(crate) async fn open(
        setup: &Arc<Setup>,
        open_files: &TaskTracker,
        rebuild_index: bool,
    ) -> Result<Self, Error> {
        let (setup, token, halt) = (Arc::clone(setup), open_files.token(), Halt::default());
        let (journal, volume, record, ledger) = blocking(move || -> Result<_, Error> {
            setup.finish_founding()?;
            crate::rejoining::resume(&setup)?;
            let journal = Journal::open(&setup, &halt, token.clone())?;
            let chain_store = ChainStore::open(&setup, rebuild_index)?;
            let record = crate::founding::record(&setup, &journal)?;
            let volume = Arc::new(Volume::open(&setup, &journal, &halt)?);
            Ok((
                journal,
                volume,
                record,
                Arc::new(ReplicaLedger::new(setup, chain_store, halt, token)),
            ))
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
            quarantine: parking_lot::Mutex::default(),
            founding: Mutex::default(),
            known_leader: watch::Sender::default(),
            leader: RwLock::default(),
            unready_reason: watch::Sender::new(Some("the replica is recovering".into())),
            journal_damage: parking_lot::Mutex::default(),
            purged_height: AtomicU64::default(),
            archive_findings: parking_lot::Mutex::default(),
            closing: CancellationToken::new(),
        };
        replica.begin_quarantine().await;
        if let Err(status) = replica.volume.start(record.founder == 0).await {
            let _ = timeout(CLOSING_STEP, replica.raft.shutdown()).await;
            return Err(cause(&replica.ledger, status.message()));
        }
        Ok(replica)
    }

    /// Runs the replica's tasks until one fails, or until `stop` and the transfer of leadership.
    /// Then it stops Raft.
    pub(crate) async fn run(&self, stop: &CancellationToken) -> Result<(), Error> {
        let outcome = tokio::select! {
            () = self.ledger.halt.token.cancelled() => Err(cause(&self.ledger, "the replica was halted")),
            error = self.follow_role() => Err(error),
            never = self.exchange_handshakes() => match never {},
            never = self.track_readiness() => match never {},
            never = self.sync_clock() => match never {},
            never = self.compact_journal() => match never {},
            never = self.keep_views() => match never {},
            never = self.keep_values() => match never {},
            never = self.keep_archive() => match never {},
            never = self.refresh_volume() => match never {},
            never = self.scrub_chain_store() => match never {},
            never = self.scrub_journal() => match never {},
            never = self.repair_damage() => match never {},
            never = self.finish_rejoining() => match never {},
            () = self.close(stop) => Ok(()),
        };
        self.closing.cancel();
        self.ledger.halt.token.cancel();
        let stopped = OptionFuture::from(outcome.is_ok().then(|| self.volume.stop()));
        let _ = timeout(CLOSING_STEP, async { tokio::join!(self.raft.shutdown(), stopped) }).await;
        outcome
    }

    /// Tracks the current leader, and runs the leader's tasks during each term in which this
    /// replica is elected. Returns only if Raft stops.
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
                    state.err().map_or("Raft's task ended".into(), |e| e.to_string()),
                );
            }
        }
    }

    async fn lead(&self) -> Infallible {
        let setup = &self.ledger.setup;
        setup.metrics.leading.inc();
        let _step_down = scopeguard::guard((), |()| {
            setup.metrics.leading.dec();
            self.leader.write().take();
        });
        Leader::lead(&self.raft, &self.ledger, &self.peers, |leader| {
            tracing::debug!(chain = setup.name, "this replica is now the leader");
            *self.leader.write() = Some(leader);
        })
        .await
    }

    /// Periodically checks the volume's name, and syncs the journal's watermark.
    async fn refresh_volume(&self) -> Infallible {
        loop {
            sleep(self.ledger.setup.tick()).await;
            // A failure has already stopped the replica, so there is nothing to handle here.
            let _ = self.volume.refresh().await;
        }
    }

    /// Once the replica is ready, deletes any files that it set aside in order to rejoin.
    async fn finish_rejoining(&self) -> Infallible {
        let _ = self.unready_reason.subscribe().wait_for(Option::is_none).await;
        self.write_files(|ledger| Ok(crate::rejoining::finish(&ledger.setup)?)).await;
        std::future::pending().await
    }

    /// Runs `write` on a thread that may block. If it fails, stops the replica and returns `None`.
    async fn write_files<T: Send + 'static>(
        &self,
        write: impl FnOnce(&ReplicaLedger) -> Result<T, Error> + Send + 'static,
    ) -> Option<T> {
        let ledger = Arc::clone(&self.ledger);
        blocking(move || write(&ledger).map_err(|error| ledger.halt.raise(error)).ok()).await
    }

    /// Waits for `stop`, lets the writes in progress finish, and transfers leadership to the most
    /// up-to-date follower.
    async fn close(&self, stop: &CancellationToken) {
        stop.cancelled().await;
        self.closing.cancel();
        let _ = timeout(CLOSING_STEP, self.ledger.admission_queue.drained()).await;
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

    /// Handles a call from another replica, whose cluster key has been checked.
    pub(crate) async fn answer(&self, request: Request) -> tonic::Result<Response> {
        let target = request.target.unwrap_or_default();
        if target.id != self.id {
            return Err(Status::not_found("another replica is at this address now"));
        }
        self.belong_to(target.founder).await?;
        if self.volume.has_abandoned(request.caller) {
            return match request.call {
                Some(Call::Handshake(_)) => Ok(Response { abandoned: true, ..Response::default() }),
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
                    None => {
                        Err(Status::unimplemented("the forwarded request is of an unknown kind"))
                    }
                },
                Call::Handshake(handshake) => {
                    self.answer_handshake(request.caller, handshake).await
                }
                Call::AcceptLoss(administrator) => self.accept_loss(&administrator).await,
                Call::Fetch(fetch) => {
                    let records = self.ledger.read(move |it| it.chain_store.fetch(fetch)).await?;
                    Ok(Response { records: Some(records), ..Response::default() })
                }
                Call::FetchValues(it) => Ok(self.share_values(it.start..it.end).await?),
                Call::FetchViews(fetch) => Ok(self.share_views(request.caller, fetch).await?),
                call if self.quarantine.lock().admits(&call) => {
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
}

/// Returns why the replica stopped: the error that one of its parts raised, or else Raft's message.
fn cause(
    ledger: &ReplicaLedger,
    otherwise: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> Error {
    ledger.halt.take_cause().unwrap_or_else(|| Error::Raft(otherwise.into()))
}
