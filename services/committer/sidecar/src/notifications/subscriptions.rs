//! The table of which streams are waiting for which transaction ids. It does no I/O and reads no
//! clock.
//!
//! Each id of a request gets exactly one outcome: its status, a timeout or a rejection.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet, HashSetExt};
use selvage_config::Notification;
use selvage_ledger::{Height, Status, TX_ID_BYTES_MAX};
use selvage_proto::committerpb::{NotificationResponse, RejectedTxIds, TxStatus};
use tokio::time::Instant;

/// The most outcomes of each kind in one response.
const OUTCOMES_MAX: usize = 1000;

pub(super) type StreamId = u64;
/// Identifies a request by its deadline and a serial number, so that requests sort by deadline.
type RequestId = (Instant, u64);
type SharedTxId = Arc<str>;

#[derive(Default)]
pub(super) struct Subscriptions {
    limits: Notification,
    serial: u64,
    streams: HashMap<StreamId, Subscriber>,
    /// Unfinished requests, with the ids that each still awaits.
    requests: BTreeMap<RequestId, (StreamId, HashSet<SharedTxId>)>,
    /// The unfinished requests that wait for each id.
    awaited: HashMap<SharedTxId, Waiters>,
    /// The total number of ids in `requests`.
    active: usize,
    /// Awaited ids that have not been looked up in the database, and so may already have a status.
    unchecked: HashSet<SharedTxId>,
    /// Streams that have had an outcome since the last [`Self::take_woken`].
    woken: HashSet<StreamId>,
}

/// One stream's unfinished requests, and the outcomes that have not been sent to it yet.
#[derive(Default)]
struct Subscriber {
    requests: BTreeSet<RequestId>,
    statuses: VecDeque<TxStatus>,
    timeouts: VecDeque<String>,
}

/// Whether a request's ids may already have a status, which only the database can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup {
    Needed,
    Skipped,
}

/// The requests that wait for one id. There is seldom more than one, and that takes no allocation.
#[derive(Default)]
struct Waiters {
    one: Option<RequestId>,
    others: BTreeSet<RequestId>,
}

impl Waiters {
    fn insert(&mut self, request: RequestId) {
        self.others.extend(self.one.replace(request));
    }

    /// Removes `request`, and returns whether it was the last.
    fn remove(&mut self, request: RequestId) -> bool {
        self.one.take_if(|one| *one == request);
        self.others.remove(&request);
        self.one.is_none() && self.others.is_empty()
    }
}

impl Subscriptions {
    pub(super) fn new(limits: Notification) -> Self {
        Self { limits, ..Self::default() }
    }

    pub(super) fn open(&mut self) -> StreamId {
        self.serial += 1;
        self.streams.insert(self.serial, Subscriber::default());
        self.serial
    }

    pub(super) fn close(&mut self, stream: StreamId) {
        for request in self.streams.remove(&stream).expect("a stream is closed once").requests {
            self.end(request);
        }
    }

    /// Subscribes `stream` to `ids`, and returns any that are rejected because of a limit. A
    /// timeout that is missing, zero or too long is replaced with `max-timeout`.
    pub(super) fn subscribe(
        &mut self,
        stream: StreamId,
        ids: Vec<String>,
        lookup: Lookup,
        timeout: Option<Duration>,
        now: Instant,
    ) -> Option<RejectedTxIds> {
        let Notification { max_timeout, max_active_tx_ids, max_tx_ids_per_request, .. } =
            self.limits;
        if ids.len() > max_tx_ids_per_request {
            let reason = format!("a request may have at most {max_tx_ids_per_request} ids");
            return Some(RejectedTxIds { tx_ids: ids, reason });
        }
        if ids.iter().any(|id| id.len() > TX_ID_BYTES_MAX) {
            let reason = format!("an id may have at most {TX_ID_BYTES_MAX} bytes");
            return Some(RejectedTxIds { tx_ids: ids, reason });
        }
        let timeout =
            timeout.filter(|it| !it.is_zero()).map_or(max_timeout.0, |it| it.min(max_timeout.0));
        self.serial += 1;
        let request = (now + timeout, self.serial);

        let (mut taken, mut excess) = (HashSet::with_capacity(ids.len()), BTreeSet::new());
        for id in ids {
            if self.active + taken.len() < max_active_tx_ids {
                taken.insert(SharedTxId::from(id));
            } else if !taken.contains(&*id) {
                excess.insert(id);
            }
        }
        // Repeated and rejected ids do not count towards the limit, so they must keep no memory.
        taken.shrink_to_fit();
        for id in &taken {
            self.awaited.entry(Arc::clone(id)).or_default().insert(request);
        }
        if lookup == Lookup::Needed {
            self.unchecked.extend(taken.iter().cloned());
        }
        if !taken.is_empty() {
            self.active += taken.len();
            self.requests.insert(request, (stream, taken));
            self.streams.entry(stream).or_default().requests.insert(request);
        }
        (!excess.is_empty()).then(|| RejectedTxIds {
            tx_ids: excess.into_iter().collect(),
            reason: format!("all clients together may await at most {max_active_tx_ids} ids"),
        })
    }

    /// Queues the stored status of `id` for every stream that waits for it.
    pub(super) fn resolve(&mut self, id: &str, height: Height, status: Status) {
        let Some(Waiters { one, others }) = self.awaited.remove(id) else { return };
        self.unchecked.remove(id);
        for request in others.into_iter().chain(one) {
            let (stream, ids) =
                self.requests.get_mut(&request).expect("an awaited id has a request");
            let subscriber = self.streams.entry(*stream).or_default();
            subscriber.statuses.push_back(status.of(height.tx_ref(id)));
            self.woken.insert(*stream);
            self.active -= 1;
            ids.remove(id);
            if ids.is_empty() {
                subscriber.requests.remove(&request);
                self.requests.remove(&request);
            }
        }
    }

    /// Ends the requests whose deadline has passed, and queues a timeout for each of their
    /// remaining ids.
    pub(super) fn expire(&mut self, now: Instant) {
        while let Some((&request, &(stream, _))) = self.requests.first_key_value()
            && request.0 <= now
        {
            let ids = self.end(request);
            let subscriber = self.streams.entry(stream).or_default();
            subscriber.requests.remove(&request);
            subscriber.timeouts.extend(ids.iter().map(ToString::to_string));
            self.woken.insert(stream);
        }
    }

    /// Returns the earliest deadline, at which [`Self::expire`] should be called next.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.requests.keys().next().map(|request| request.0)
    }

    /// Removes and returns up to `count` ids to look up in the database.
    pub(super) fn take_unchecked(&mut self, count: usize) -> Vec<String> {
        self.unchecked.extract_if(|_| true).take(count).map(|id| id.to_string()).collect()
    }

    /// Queues `ids` for another lookup after theirs has failed, if they are still awaited.
    pub(super) fn return_unchecked(&mut self, ids: Vec<String>) {
        let awaited = ids.iter().filter_map(|id| self.awaited.get_key_value(&**id));
        self.unchecked.extend(awaited.map(|(id, _)| Arc::clone(id)));
    }

    pub(super) fn take_woken(&mut self) -> impl Iterator<Item = StreamId> {
        self.woken.drain()
    }

    /// Removes and returns the next response for `stream`, or `None` if it has no outcome to send.
    pub(super) fn take_response(&mut self, stream: StreamId) -> Option<NotificationResponse> {
        let Subscriber { statuses, timeouts, .. } = self.streams.get_mut(&stream)?;
        (statuses.len() + timeouts.len() > 0).then(|| NotificationResponse {
            tx_status_events: statuses.drain(..statuses.len().min(OUTCOMES_MAX)).collect(),
            timeout_tx_ids: timeouts.drain(..timeouts.len().min(OUTCOMES_MAX)).collect(),
            rejected_tx_ids: None,
        })
    }

    /// Returns whether `stream` has been given the outcome of every id that it subscribed to.
    pub(super) fn is_settled(&self, stream: StreamId) -> bool {
        self.streams.get(&stream).is_none_or(|it| {
            it.requests.is_empty() && it.statuses.is_empty() && it.timeouts.is_empty()
        })
    }

    /// Returns how many ids are awaited. An id counts once for each request that has it.
    pub(super) fn active(&self) -> usize {
        self.active
    }

    /// Removes a request, and returns the ids that it was still waiting for.
    fn end(&mut self, request: RequestId) -> HashSet<SharedTxId> {
        let (_, ids) = self.requests.remove(&request).expect("a request ends once");
        self.active -= ids.len();
        for id in &ids {
            if self.awaited.get_mut(id).expect("a request's ids are awaited").remove(request) {
                self.awaited.remove(id);
                self.unchecked.remove(id);
            }
        }
        ids
    }
}

#[cfg(test)]
mod tests;
