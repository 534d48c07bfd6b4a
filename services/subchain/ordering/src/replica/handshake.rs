//! The handshake between members, by which they detect old copies of each other's volumes.
//!
//! After it starts, a replica sends a handshake to each other member. The member records that
//! start, and can later recognise a copy of the volume that does not know of it. The response says
//! how far the member's journal goes.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    future::pending,
};

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use selvage_proto::selvage::v1::raft::{Handshake, Response, request::Call};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::Replica;
use crate::{
    raft::wire::{Wire, encode_membership},
    transport::PROBE_TIMEOUT,
    volume::Volume,
};

impl Replica {
    /// Sends each member a handshake whenever its content changes. While this replica is
    /// quarantined, it tries to end the quarantine instead.
    pub(super) async fn exchange_handshakes(&self) -> Infallible {
        let mut acknowledged = HashMap::new();
        while !self.volume.has_abandoned(self.id) {
            if self.quarantine.lock().suspicion.is_some() {
                self.try_to_end_quarantine().await;
            } else {
                // A replica that is not ready repeats its handshake, to learn whether the others
                // have abandoned it.
                let (handshake, is_out) =
                    (self.handshake(), self.unready_reason.borrow().is_some());
                let mut others = self.other_members();
                others.retain(|id, _| is_out || acknowledged.get(id) != Some(&handshake));
                let answered = self.send_handshakes(others, &handshake).await.into_keys();
                acknowledged.extend(answered.map(|id| (id, handshake.clone())));
                self.record_accepted_losses().await;
            }
            sleep(self.ledger.setup.tick()).await;
        }
        self.raft.runtime_config().elect(false);
        pending().await
    }

    /// Returns the address of every other member that this replica knows of, by id.
    pub(super) fn other_members(&self) -> BTreeMap<u64, String> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let mut members: BTreeMap<_, _> =
            membership.nodes().map(|(id, address)| (*id, address.clone())).collect();
        members.extend(self.quarantine.lock().reported_members.clone());
        members.remove(&self.id);
        members
    }

    pub(super) fn handshake(&self) -> Handshake {
        let (record, waiting) = (self.volume.record(), self.quarantine.lock().waiting());
        Handshake {
            starts: record.starts,
            abandoned: record.abandoned,
            waiting: waiting.unwrap_or_default(),
        }
    }

    /// Sends the handshake to `members`, and returns the responses that arrive. If one says that
    /// this replica has been abandoned, records that and returns none.
    pub(super) async fn send_handshakes(
        &self,
        members: BTreeMap<u64, String>,
        handshake: &Handshake,
    ) -> BTreeMap<u64, Response> {
        let answers = join_all(members.iter().map(async |(id, address)| {
            let call = Call::Handshake(handshake.clone());
            Some((*id, self.peers.call(*id, address, call, PROBE_TIMEOUT).await.ok()?))
        }));
        let answers: BTreeMap<_, _> = answers.await.into_iter().flatten().collect();
        if answers.values().any(|answer| answer.abandoned) {
            let id = self.id;
            let _ = self.volume.update(move |record| record.abandoned = vec![id]).await;
            return BTreeMap::new();
        }
        answers
    }

    /// Records the start and the abandoned replicas that `caller` reports, and responds.
    pub(super) async fn answer_handshake(
        &self,
        caller: u64,
        Handshake { starts, abandoned, waiting }: Handshake,
    ) -> tonic::Result<Response> {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        if !waiting.is_empty() {
            let address = metrics.membership_config.get_node(&caller).map_or("", String::as_str);
            let peer_wait_reason =
                format!("the replica at {address} does not vote, because {waiting}");
            self.quarantine.lock().peer_wait_reason = Some((Instant::now(), peer_wait_reason));
        }
        let noted = self.volume.update(move |record| {
            Volume::record_peer_start(record, caller, &starts.unwrap_or_default());
            record.abandoned.extend(abandoned);
            record.abandoned.sort_unstable();
            record.abandoned.dedup();
        });
        noted.await?;
        self.handshake_response().await
    }

    /// Returns this replica's response to a handshake: its vote, its last entry, the index of the last
    /// entry that it knows to be committed, and its view of the membership.
    pub(super) async fn handshake_response(&self) -> tonic::Result<Response> {
        let quarantined = self.quarantine.lock().suspicion.is_some();
        let answer = self.raft.with_raft_state(move |state| Response {
            vote: state.vote_ref().to_wire(),
            last: state.log_ids.last().copied().to_wire(),
            index: state.local_committed().map_or(0, |id| id.index),
            membership: Some(encode_membership(state.membership_state.effective().membership())),
            quarantined,
            ..Response::default()
        });
        answer.await.map_err(|fatal| Status::unavailable(fatal.to_string()))
    }
}
