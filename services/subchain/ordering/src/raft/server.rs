//! The receiving side of Raft's calls.

use std::sync::Arc;

use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use selvage_proto::selvage::v1::raft::{
    Append, Ballot, Extent, Install, Response, Transfer, request::Call,
};
use selvage_task::blocking;
use tonic::Status;

use super::{
    machine::{Raft, with_meta},
    types::{Types, Vote},
    wire::{Wire, decode_entry},
};
use crate::ledger::ReplicaLedger;

/// Passes a call from another replica to Raft, and returns the response.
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
            let add = move || match ledger.chain_store.add_backfill(&part) {
                Ok(()) => Ok((Some(ledger.chain_store.extent()), ledger.chain_store.outlined())),
                Err(error) => Err(ledger.halt.raise(error)),
            };
            (response.extent, response.outlines) = blocking(add).await.map_err(stopped)?;
        }
        Call::AddValues(batch) => {
            response.outlines = ledger.chain_store.outlined();
            let ledger = Arc::clone(ledger);
            let add = move || {
                let values = &ledger.chain_store.values;
                // A restart may have lost the previous batch. The response says where to resume.
                let is_next = batch.start <= values.blocks().end;
                let added = if is_next { values.add(&batch.records, batch.end) } else { Ok(()) };
                added.map(|()| values.blocks().end).map_err(|error| ledger.halt.raise(error))
            };
            response.index = blocking(add).await.map_err(stopped)?;
        }
        Call::Install(Install { vote, snapshot }) => {
            let snapshot =
                snapshot.ok_or_else(|| Status::invalid_argument("the call has no snapshot"))?;
            if snapshot.extent.is_none_or(|needed| !covers(ledger.chain_store.extent(), needed))
                || snapshot.values.is_some_and(|it| it.end > ledger.chain_store.values.blocks().end)
            {
                return Err(Status::failed_precondition(
                    "the replica lacks blocks that the snapshot needs, as after a restart",
                ));
            }
            let snapshot =
                with_meta(snapshot).map_err(|error| Status::invalid_argument(error.to_string()))?;
            let installed = raft.install_full_snapshot(Vote::from_wire(vote), snapshot);
            response.vote = installed.await.map_err(stopped)?.vote.to_wire();
        }
        Call::Probe(())
        | Call::Fetch(_)
        | Call::FetchValues(_)
        | Call::FetchViews(_)
        | Call::Forward(_)
        | Call::Handshake(_)
        | Call::AcceptLoss(_) => {
            return Err(Status::internal("not one of Raft's calls"));
        }
    }
    Ok(response)
}

/// Returns whether `has` includes all the blocks and rejections of `wanted`.
pub(crate) fn covers(has: Extent, wanted: Extent) -> bool {
    has.blocks >= wanted.blocks && has.rejections >= wanted.rejections
}

fn stopped(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}
