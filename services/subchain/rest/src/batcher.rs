//! Endorses and submits the events of concurrent single requests together.
//!
//! Both cost far less for each event in a batch. A request adds its event to its chain's list, and
//! a task takes the list once the requests that are ready to run have had their turn. So batches
//! grow with the load, and a lone event waits for no timer. Batches do not wait for each other.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use parking_lot::Mutex;
use selvage_event::Event;
use selvage_ordering::{Admission, Chain, Party, Submission};
use selvage_serve::api::{Error, budget::Reservation};
use tokio::{sync::oneshot, task::yield_now};

use crate::{
    Api,
    intake::{Signing, envelopes, no_endorser},
};

/// The most events in a batch. They are endorsed on a thread that serves requests, so this keeps
/// that work to a few milliseconds.
const EVENTS_MAX: usize = 128;

/// The waiting events of each chain, oldest first. A task has been spawned for each
/// [`EVENTS_MAX`] of them, and one for any remainder.
#[derive(Default)]
pub(crate) struct Batcher(Mutex<BTreeMap<String, Vec<Waiting>>>);

/// One request's small, validated event.
pub(crate) struct Single {
    pub event: Event,
    /// The batch adds the envelope to this.
    pub submission: Submission,
    pub party: Option<Party>,
    /// The request's share of the memory budget, which bounds the waiting events.
    pub share: Reservation<'static>,
}

type Waiting = (Single, oneshot::Sender<Reply>);

enum Reply {
    Answered(Admission),
    /// The chain has not taken the event in the batch, so its request must submit it.
    Returned(Submission, Reservation<'static>),
    NoEndorser,
}

impl Api {
    /// Endorses and submits an event. Cancelling the call leaves its outcome unknown.
    pub(crate) fn submit_in_batch(
        &self,
        chain: &Chain,
        single: Single,
    ) -> impl Future<Output = Result<Admission, Error>> {
        // This is not an async function, so that `single` does not enlarge each request's future.
        let (reply, replied) = oneshot::channel();
        if self.0.batcher.push(chain.name(), (single, reply)) {
            tokio::spawn(submit_next_batch(self.clone(), chain.clone()));
        }
        async move {
            match replied.await {
                Ok(Reply::Answered(admission)) => Ok(admission),
                Ok(Reply::Returned(submission, _share)) => {
                    Ok(Box::pin(chain.submit(submission)).await)
                }
                Ok(Reply::NoEndorser) => Err(no_endorser()),
                Err(_) => Ok(Admission::Unknown),
            }
        }
    }
}

impl Batcher {
    /// Adds an event, and returns whether it begins a new batch.
    fn push(&self, chain: &str, waiting: Waiting) -> bool {
        let mut chains = self.0.lock();
        let list = chains.entry(chain.into()).or_default();
        list.push(waiting);
        list.len() % EVENTS_MAX == 1
    }

    fn take_batch(&self, chain: &str) -> Vec<Waiting> {
        let mut chains = self.0.lock();
        let list = chains.get_mut(chain).expect("the batch was begun");
        let later = list.split_off(list.len().min(EVENTS_MAX));
        std::mem::replace(list, later)
    }
}

async fn submit_next_batch(api: Api, chain: Chain) {
    yield_now().await;
    let mut batch = api.0.batcher.take_batch(chain.name());
    batch.retain(|(_, reply)| !reply.is_closed());
    let events = Vec::from_iter(batch.iter().map(|(single, _)| &single.event));
    let signing = Signing::With(api.0.host.config().p256_implementation);
    let Some(envelopes) = envelopes(&chain, &events, signing) else {
        return batch.into_iter().for_each(|(_, reply)| drop(reply.send(Reply::NoEndorser)));
    };
    let mut parties = HashMap::<_, Part>::new();
    for ((Single { submission, party, share, .. }, reply), envelope) in
        batch.into_iter().zip(envelopes)
    {
        let part = parties.entry(party).or_default();
        part.submissions.push(Submission { envelope, ..submission });
        part.requests.push((reply, share));
    }
    join_all(parties.into_values().map(|part| part.submit(&chain))).await;
}

/// One party's part of a batch. Each party has its own share of the chain's queue.
#[derive(Default)]
struct Part {
    submissions: Vec<Submission>,
    requests: Vec<(oneshot::Sender<Reply>, Reservation<'static>)>,
}

impl Part {
    async fn submit(self, chain: &Chain) {
        let mut admissions = chain.submit_batch(&self.submissions).await.into_iter();
        for (submission, (reply, share)) in self.submissions.into_iter().zip(self.requests) {
            let _ = reply.send(match admissions.next() {
                Some(admission) => Reply::Answered(admission),
                None => Reply::Returned(submission, share),
            });
        }
    }
}
