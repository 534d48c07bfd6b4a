//! Raft's calls between replicas: both their ends.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use openraft::{
    OptionalSend, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use selvage_proto::selvage::v1::{
    ReplicaStatus,
    raft::{
        Append, Backfill, Ballot, Extent, Install, Replica, Request, Response, Snapshot, Transfer,
        request::Call,
    },
};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tonic::Status;

use super::{
    Raft, Types, Vote,
    machine::{RaftSnapshot, with_meta},
    wire::{Wire, decode_entry, encode_entry},
};
use crate::{ledger::ReplicaLedger, level, setup::Setup, volume::Volume};

pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for a slow disk. Raft itself gives up on heartbeats and votes much sooner.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A part of a catch-up, which may have to sync all parts before it.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);

/// Carries a call to the replica at an address. It may lose, delay or repeat it.
pub(crate) trait Transport: Send + Sync {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Request,
        timeout: Duration,
    ) -> BoxFuture<'a, tonic::Result<Response>>;
}

/// The way to the chain's other replicas.
#[derive(Clone)]
pub(crate) struct Peers {
    setup: Arc<Setup>,
    /// Weak, so that a call in flight cannot keep a stopped replica's files open.
    ledger: Weak<ReplicaLedger>,
    volume: Weak<Volume>,
    /// This replica's id.
    id: u64,
    /// The chain's founder, or 0. It tells a chain from one that was founded with the same keys.
    founder: Arc<AtomicU64>,
}

impl Peers {
    pub(crate) fn new(ledger: &Arc<ReplicaLedger>, volume: &Arc<Volume>, replica: Replica) -> Self {
        Self {
            setup: Arc::clone(&ledger.setup),
            ledger: Arc::downgrade(ledger),
            volume: Arc::downgrade(volume),
            id: replica.id,
            founder: Arc::new(replica.founder.into()),
        }
    }

    pub(crate) fn founder(&self) -> u64 {
        self.founder.load(Ordering::SeqCst)
    }

    pub(crate) fn set_founder(&self, founder: u64) {
        self.founder.store(founder, Ordering::SeqCst);
    }

    /// Asks whoever is at `address` who it is.
    pub(crate) async fn probe(&self, address: &str) -> tonic::Result<ReplicaStatus> {
        let response = self.call(0, address, Call::Probe(()), PROBE_TIMEOUT).await?;
        Ok(response.status.unwrap_or_default())
    }

    pub(crate) async fn call(
        &self,
        id: u64,
        address: &str,
        call: Call,
        timeout: Duration,
    ) -> tonic::Result<Response> {
        let volume = || self.volume.upgrade().ok_or_else(|| stopped("this replica has stopped"));
        if volume()?.has_abandoned(id) {
            return Err(Status::failed_precondition("the chain has gone on without it"));
        }
        let ledger = matches!(call, Call::Probe(())).then(|| self.ledger.upgrade()).flatten();
        let members = ledger.map(|ledger| ledger.state().declaration.members.clone());
        let request = Request {
            chain: self.setup.name.clone(),
            cluster_key: self.setup.cluster_key.clone(),
            target: Some(Replica { id, founder: self.founder() }),
            caller: self.id,
            seen_start: volume()?.seen_start(id),
            call: Some(call),
            members: members.unwrap_or_default(),
        };
        let response = self.setup.transport.call(address, request, timeout).await?;
        volume()?.check_own_start(response.seen_start).await?;
        Ok(response)
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, address: &String) -> Peer {
        Peer { peers: self.clone(), id, address: address.clone() }
    }
}

pub(crate) struct Peer {
    peers: Peers,
    id: u64,
    address: String,
}

type Outcome<T> = Result<T, RPCError<Types>>;

impl Peer {
    async fn call(&self, call: Call, timeout: Duration) -> Result<Response, Unreachable<Types>> {
        let response = self.peers.call(self.id, &self.address, call, timeout).await;
        response.map_err(|status| Unreachable::from_string(Causes(&status)))
    }

    async fn poll(
        &self,
        kind: fn(Ballot) -> Call,
        request: VoteRequest<Types>,
    ) -> Outcome<VoteResponse<Types>> {
        let (vote, last) = (request.vote.to_wire(), request.last_log_id.to_wire());
        let ballot = Ballot { vote, last, transfer: request.leadership_transfer };
        let Response { vote, last, ok, .. } = self.call(kind(ballot), CALL_TIMEOUT).await?;
        Ok(VoteResponse::new(Vote::from_wire(vote), Wire::from_wire(last), ok))
    }

    /// Sends the blocks and rejections that the snapshot builds on, from wherever the replica is,
    /// and then the snapshot.
    async fn catch_up(&self, vote: Vote, snapshot: Snapshot) -> Result<Vote, Unreachable<Types>> {
        // Such a replica would install the snapshot without the fields that it does not know.
        let status = self.call(Call::Probe(()), PROBE_TIMEOUT).await?.status.unwrap_or_default();
        if level::stated(status.known_format_level) < snapshot.format_level {
            return Err(Unreachable::from_string("it does not know the chain's format level"));
        }
        let wanted = snapshot.extent.unwrap_or_default();
        let mut part = Backfill::default();
        loop {
            let response = self.call(Call::Backfill(part), CATCH_UP_TIMEOUT).await?;
            let has = response.extent.unwrap_or_default();
            if covers(has, wanted) {
                break;
            }
            let stopped = || Unreachable::from_string("this replica has stopped");
            let ledger = self.peers.ledger.upgrade().ok_or_else(stopped)?;
            let read = ledger.read(move |ledger| ledger.archive.backfill(has, wanted)).await;
            part = read.map_err(Unreachable::from_string)?;
        }
        let install = Install { vote: vote.to_wire(), snapshot: Some(snapshot) };
        Ok(Vote::from_wire(self.call(Call::Install(install), CATCH_UP_TIMEOUT).await?.vote))
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Outcome<AppendEntriesResponse<Types>> {
        let append = Append {
            vote: request.vote.to_wire(),
            previous: request.prev_log_id.to_wire(),
            entries: request.entries.into_iter().map(encode_entry).collect(),
            committed: request.leader_commit.to_wire(),
        };
        Ok(match self.call(Call::Append(append), CALL_TIMEOUT).await? {
            Response { ok: true, .. } => AppendEntriesResponse::Success,
            Response { vote: None, .. } => AppendEntriesResponse::Conflict,
            Response { vote, .. } => AppendEntriesResponse::HigherVote(Vote::from_wire(vote)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.poll(Call::Vote, request).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Outcome<VoteResponse<Types>> {
        self.poll(Call::PreVote, request).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: RaftSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = self.catch_up(vote, snapshot.snapshot) => Ok(SnapshotResponse::new(vote?)),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Outcome<TransferLeaderResponse<Types>> {
        let transfer = Transfer {
            vote: request.from_leader().to_wire(),
            successor: *request.to_node_id(),
            last: request.last_log_id().copied().to_wire(),
        };
        self.call(Call::Transfer(transfer), CALL_TIMEOUT).await?;
        // A transfer that fails ends in an election, and the leader can do nothing about it.
        Ok(Ok(()))
    }
}

/// Answers one of Raft's calls.
pub(crate) async fn answer(
    raft: &Raft,
    ledger: &Arc<ReplicaLedger>,
    call: Call,
) -> tonic::Result<Response> {
    let mut response = Response::default();
    let request = |Ballot { vote, last, transfer }| VoteRequest {
        vote: Vote::from_wire(vote),
        last_log_id: Wire::from_wire(last),
        leadership_transfer: transfer,
    };
    let counted =
        |VoteResponse { vote, vote_granted, last_log_id }: VoteResponse<Types>| Response {
            ok: vote_granted,
            vote: vote.to_wire(),
            last: last_log_id.to_wire(),
            ..Response::default()
        };
    match call {
        Call::Append(Append { vote, previous, entries, committed }) => {
            let entries = entries.into_iter().map(decode_entry).collect::<Result<_, _>>();
            let request = AppendEntriesRequest {
                vote: Vote::from_wire(vote),
                prev_log_id: Wire::from_wire(previous),
                entries: entries.map_err(|error| stopped(ledger.halt.raise(error)))?,
                leader_commit: Wire::from_wire(committed),
            };
            match raft.append_entries(request).await.map_err(stopped)? {
                AppendEntriesResponse::HigherVote(vote) => response.vote = vote.to_wire(),
                outcome => response.ok = outcome.is_success(),
            }
        }
        Call::Vote(ballot) => {
            response = counted(raft.vote(request(ballot)).await.map_err(stopped)?)
        }
        Call::PreVote(ballot) => {
            response = counted(raft.pre_vote(request(ballot)).await.map_err(stopped)?);
        }
        Call::Transfer(Transfer { vote, successor, last }) => {
            let request =
                TransferLeaderRequest::new(Vote::from_wire(vote), successor, Wire::from_wire(last));
            response.ok = raft.handle_transfer_leader(request).await.map_err(stopped)?.is_ok();
        }
        Call::Backfill(part) => {
            let ledger = Arc::clone(ledger);
            let add = move || match ledger.archive.add_backfill(&part) {
                Ok(()) => Ok(ledger.archive.extent()),
                Err(error) => Err(ledger.halt.raise(error)),
            };
            response.extent = Some(blocking(add).await.map_err(stopped)?);
        }
        Call::Install(Install { vote, snapshot }) => {
            let snapshot = snapshot.unwrap_or_default();
            if !covers(ledger.archive.extent(), snapshot.extent.unwrap_or_default()) {
                return Err(Status::failed_precondition("a restart has undone the backfill"));
            }
            let installed = raft.install_full_snapshot(Vote::from_wire(vote), with_meta(snapshot));
            response.vote = installed.await.map_err(stopped)?.vote.to_wire();
        }
        Call::Probe(())
        | Call::Fetch(_)
        | Call::Forward(_)
        | Call::Greet(_)
        | Call::AcceptLoss(_) => {
            return Err(Status::internal("not one of Raft's calls"));
        }
    }
    Ok(response)
}

fn covers(has: Extent, wanted: Extent) -> bool {
    has.blocks >= wanted.blocks && has.rejections >= wanted.rejections
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}
