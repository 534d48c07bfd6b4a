//! The sending side of Raft's calls: replication, votes, snapshots and leadership transfer.

use std::time::Duration;

use openraft::{
    OptionalSend, RaftNetworkFactory, RaftNetworkV2,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::RPCOption,
    raft::{
        AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use selvage_core::level;
use selvage_proto::selvage::v1::ValueBatch;
use selvage_proto::selvage::v1::raft::{
    Append, Backfill, Ballot, Install, Response, Snapshot, Transfer, request::Call,
};
use selvage_telemetry::Causes;

use super::Peers;
use crate::{
    raft::{
        RaftSnapshot, Types, Vote, covers,
        wire::{Wire, encode_entry},
    },
    transport::{CALL_TIMEOUT, PROBE_TIMEOUT},
};

/// The timeout for each call of a catch-up. One call may have to sync all the batches before it.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, address: &String) -> Peer {
        Peer { peers: self.clone(), id, address: address.clone() }
    }
}

/// Raft's client for one other replica.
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

    /// Requests a vote or a pre-vote, depending on `kind`.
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

    /// Sends the replica the erasable values and the deletions that it lacks, up to the block `end`.
    /// If it has an archive, it gets only the outlines of pruned values.
    async fn send_values(&self, end: u64) -> Result<(), Unreachable<Types>> {
        let (mut batch, mut has) = (ValueBatch::default(), 0);
        while has < end {
            let Response { index, outlines, .. } =
                self.call(Call::AddValues(batch), CATCH_UP_TIMEOUT).await?;
            has = index;
            let stopped = || Unreachable::from_string("this replica has stopped");
            let ledger = self.peers.ledger.upgrade().ok_or_else(stopped)?;
            let read = ledger.read(move |ledger| match outlines {
                Some(_) => ledger.chain_store.values.batch(has..end),
                None => ledger.chain_store.values.whole_batch(has..end),
            });
            batch = read.await.map_err(Unreachable::from_string)?;
        }
        Ok(())
    }

    /// Sends the replica the blocks and rejections that it lacks up to the snapshot, and then the
    /// snapshot itself.
    async fn catch_up(&self, vote: Vote, snapshot: Snapshot) -> Result<Vote, Unreachable<Types>> {
        // A replica of an older release would install the snapshot without the fields that it does
        // not know.
        let status = self.call(Call::Probe(()), PROBE_TIMEOUT).await?.status.unwrap_or_default();
        if level::from_field(status.known_format_level) < snapshot.format_level {
            return Err(Unreachable::from_string(
                "the replica does not support the chain's format level",
            ));
        }
        self.send_values(snapshot.values.unwrap_or_default().end).await?;
        let wanted = snapshot.extent.expect("an applied snapshot has an extent");
        let mut part = Backfill::default();
        loop {
            let response = self.call(Call::Backfill(part), CATCH_UP_TIMEOUT).await?;
            let has = response
                .extent
                .ok_or_else(|| Unreachable::from_string("the response has no extent"))?;
            if covers(has, wanted) {
                break;
            }
            let stopped = || Unreachable::from_string("this replica has stopped");
            let ledger = self.peers.ledger.upgrade().ok_or_else(stopped)?;
            let outlined = response.outlines;
            let read =
                ledger.read(move |it| it.chain_store.backfill_outlines(has, outlined, wanted));
            part = read.await.map_err(Unreachable::from_string)?;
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
        // If the transfer fails, an ordinary election follows, so the leader has no use for the
        // result.
        Ok(Ok(()))
    }
}
