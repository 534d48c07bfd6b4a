//! Greetings between members.
//!
//! A replica greets each other member once when it starts. That tells them of the start, by which
//! they can later recognise an older copy of its volume. The answer says how far their journals go.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    future::pending,
};

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use selvage_proto::selvage::v1::raft::{Greeting, Response, request::Call};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::Replica;
use crate::{
    raft::{PROBE_TIMEOUT, wire::Wire},
    volume::Volume,
};

impl Replica {
    /// Keeps the other members greeted, and works towards the end of a doubt.
    pub(super) async fn keep_in_touch(&self) -> Infallible {
        let mut greeted = HashMap::new();
        while !self.volume.has_abandoned(self.id) {
            if self.probation.lock().doubt.is_some() {
                self.seek_trust().await;
            } else {
                // One that is out of service asks again, since the others may have abandoned it.
                let (greeting, is_out) = (self.greeting(), self.impediment.borrow().is_some());
                let mut others = self.other_members();
                others.retain(|id, _| is_out || greeted.get(id) != Some(&greeting));
                let answered = self.greet(others, &greeting).await.into_keys();
                greeted.extend(answered.map(|id| (id, greeting.clone())));
                self.record_choices().await;
            }
            sleep(self.ledger.setup.tick()).await;
        }
        self.raft.runtime_config().elect(false);
        pending().await
    }

    pub(super) fn other_members(&self) -> BTreeMap<u64, String> {
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let mut members: BTreeMap<_, _> =
            membership.nodes().map(|(id, address)| (*id, address.clone())).collect();
        members.extend(self.probation.lock().heard_of.clone());
        members.remove(&self.id);
        members
    }

    pub(super) fn greeting(&self) -> Greeting {
        let (note, waiting) = (self.volume.note(), self.probation.lock().waiting());
        Greeting {
            starts: note.starts,
            abandoned: note.abandoned,
            waiting: waiting.unwrap_or_default(),
        }
    }

    /// The answers of those of `members` that give one.
    pub(super) async fn greet(
        &self,
        members: BTreeMap<u64, String>,
        greeting: &Greeting,
    ) -> BTreeMap<u64, Response> {
        let answers = join_all(members.iter().map(async |(id, address)| {
            let call = Call::Greet(greeting.clone());
            Some((*id, self.peers.call(*id, address, call, PROBE_TIMEOUT).await.ok()?))
        }));
        let answers: BTreeMap<_, _> = answers.await.into_iter().flatten().collect();
        if answers.values().any(|answer| answer.abandoned) {
            let id = self.id;
            let _ = self.volume.update(move |note| note.abandoned = vec![id]).await;
            return BTreeMap::new();
        }
        answers
    }

    pub(super) async fn answer_greeting(
        &self,
        caller: u64,
        Greeting { starts, abandoned, waiting }: Greeting,
    ) -> tonic::Result<Response> {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        if !waiting.is_empty() {
            let address = metrics.membership_config.get_node(&caller).map_or("", String::as_str);
            let others_wait = format!("the replica at {address} does not vote, because {waiting}");
            self.probation.lock().others_wait = Some((Instant::now(), others_wait));
        }
        let noted = self.volume.update(move |note| {
            Volume::see(note, caller, &starts.unwrap_or_default());
            note.abandoned.extend(abandoned);
            note.abandoned.sort_unstable();
            note.abandoned.dedup();
        });
        noted.await?;
        self.own_answer().await
    }

    pub(super) async fn own_answer(&self) -> tonic::Result<Response> {
        let in_doubt = self.probation.lock().doubt.is_some();
        let answer = self.raft.with_raft_state(move |state| Response {
            vote: state.vote_ref().to_wire(),
            last: state.log_ids.last().copied().to_wire(),
            membership: Some(state.membership_state.effective().membership().to_wire()),
            in_doubt,
            ..Response::default()
        });
        answer.await.map_err(|fatal| Status::unavailable(fatal.to_string()))
    }
}
