//! Notification streams, on which clients subscribe to the statuses of transaction ids.
//!
//! An id is first subscribed to, and then looked up in the database. Its status is therefore never
//! missed: the lookup finds a status that is already stored, and any later one is published when
//! its block reaches the ledger. The lookup is left out if the client says that its ids are in
//! blocks that have yet to be published.

mod subscriptions;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use selvage_config::{Notification, Retry};
use selvage_ledger::{BlockNumber, Status};
use selvage_net::Backoff;
use selvage_proto::committerpb::{NotificationRequest, NotificationResponse, RejectedTxIds};
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};
use tonic::Streaming;

use self::subscriptions::{Lookup, StreamId, Subscriptions};
use crate::{
    Finished,
    coordinator::{Coordinator, LOOKUP_IDS_MAX},
    entry::ScannedEntry,
    metrics::METRICS,
};

/// A lookup that takes longer than this is repeated, and may then reach another VC.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Notifications {
    state: Mutex<State>,
    /// Signalled when there are new ids to look up in the database.
    unchecked: Notify,
    /// Signalled when a new request may expire earlier than all the others.
    rescheduled: Notify,
}

struct State {
    subscriptions: Subscriptions,
    wakers: HashMap<StreamId, Arc<Notify>>,
    /// The latest block that this process has begun to publish.
    published: Option<BlockNumber>,
}

impl Notifications {
    pub(crate) fn new(limits: Notification) -> Self {
        let subscriptions = Subscriptions::new(limits);
        let state = State { subscriptions, wakers: HashMap::new(), published: None };
        Self { state: Mutex::new(state), unchecked: Notify::new(), rescheduled: Notify::new() }
    }

    /// Gives the statuses in `block` to the clients that have subscribed to them.
    pub(crate) fn publish(&self, block: &Finished) {
        {
            let mut state = self.state.lock();
            state.published = state.published.max(Some(block.number()));
            if state.subscriptions.active() == 0 {
                return;
            }
        }
        let stored: Vec<_> = (block.statuses().zip(block.verified.entries()))
            .filter(|((_, status), _)| status.is_stored())
            .filter_map(|((height, status), bytes)| {
                Some((ScannedEntry::scan(bytes).ok()?.id, height, status))
            })
            .collect();
        self.with(|all| {
            stored.iter().for_each(|(id, height, status)| all.resolve(id, *height, *status))
        });
    }

    /// Looks up newly subscribed ids and expires overdue requests. It never returns.
    pub(crate) async fn run(&self, coordinator: &Coordinator) {
        tokio::join!(self.look_up(coordinator), self.expire());
    }

    /// Looks up subscribed ids in the database. One lookup runs at a time, and takes the ids that
    /// arrived during the previous one.
    async fn look_up(&self, coordinator: &Coordinator) {
        let mut backoff = Backoff::new(&Retry::default());
        loop {
            let ids = self.with(|all| all.take_unchecked(LOOKUP_IDS_MAX));
            if ids.is_empty() {
                self.unchecked.notified().await;
            } else if let Ok(Ok(found)) = timeout(LOOKUP_TIMEOUT, coordinator.statuses(&ids)).await
            {
                backoff.reset();
                let found =
                    found.iter().filter_map(|it| Some((it.r#ref.as_ref()?, Status(it.status))));
                self.with(|all| {
                    found.for_each(|(tx, status)| all.resolve(&tx.tx_id, tx.into(), status))
                });
            } else {
                self.with(|all| all.return_unchecked(ids));
                backoff.pause().await;
            }
        }
    }

    async fn expire(&self) {
        loop {
            let deadline = self.with(|all| {
                all.expire(Instant::now());
                all.deadline()
            });
            match deadline {
                Some(deadline) => _ = timeout_at(deadline, self.rescheduled.notified()).await,
                None => self.rescheduled.notified().await,
            }
        }
    }

    /// Returns the responses to `requests`. The stream ends once the requests have ended and every
    /// id has had its outcome.
    pub(crate) fn open(
        self: Arc<Self>,
        requests: Streaming<NotificationRequest>,
    ) -> impl Stream<Item = tonic::Result<NotificationResponse>> {
        let waker = Arc::new(Notify::new());
        let id = self.with(Subscriptions::open);
        self.state.lock().wakers.insert(id, Arc::clone(&waker));
        METRICS.notifier_streams.inc();
        let client = Client { notifications: self, id, waker, requests: Some(requests) };
        stream::try_unfold(client, |mut client| async {
            Ok(client.next().await?.map(|response| (response, client)))
        })
    }

    /// Applies `change` to the subscriptions, and wakes each stream for which it produced an
    /// outcome.
    fn with<T>(&self, change: impl FnOnce(&mut Subscriptions) -> T) -> T {
        let State { subscriptions, wakers, .. } = &mut *self.state.lock();
        let result = change(subscriptions);
        subscriptions.take_woken().filter_map(|id| wakers.get(&id)).for_each(|it| it.notify_one());
        METRICS.awaited_ids.set(subscriptions.active() as i64);
        result
    }

    /// Subscribes `stream` to the ids of `request`, and returns any that are rejected.
    fn subscribe(&self, stream: StreamId, request: NotificationRequest) -> Option<RejectedTxIds> {
        let ids = request.tx_status_request.unwrap_or_default().tx_ids;
        let timeout = request.timeout.and_then(|timeout| timeout.try_into().ok());
        // One lock covers the decision and the subscription, so that no block is published between.
        let State { subscriptions, published, .. } = &mut *self.state.lock();
        let is_ahead = published.is_some_and(|last| last < BlockNumber(request.first_block));
        let lookup = if is_ahead { Lookup::Skipped } else { Lookup::Needed };
        let rejected = subscriptions.subscribe(stream, ids, lookup, timeout, Instant::now());
        METRICS.awaited_ids.set(subscriptions.active() as i64);
        self.unchecked.notify_one();
        self.rescheduled.notify_one();
        rejected
    }
}

/// One client's stream. Its requests are read only while no outcome is waiting to be sent, which
/// bounds the memory that a client can use by not reading.
struct Client {
    notifications: Arc<Notifications>,
    id: StreamId,
    waker: Arc<Notify>,
    requests: Option<Streaming<NotificationRequest>>,
}

impl Client {
    async fn next(&mut self) -> tonic::Result<Option<NotificationResponse>> {
        loop {
            let (response, is_settled) = self
                .notifications
                .with(|all| (all.take_response(self.id), all.is_settled(self.id)));
            match &mut self.requests {
                _ if response.is_some() => return Ok(response),
                None if is_settled => return Ok(None),
                None => self.waker.notified().await,
                Some(requests) => tokio::select! {
                    () = self.waker.notified() => {}
                    request = requests.message() => match request? {
                        None => self.requests = None,
                        Some(request) => if let Some(rejection) = self.subscribe(request) {
                            return Ok(Some(rejection));
                        },
                    },
                },
            }
        }
    }

    fn subscribe(&self, request: NotificationRequest) -> Option<NotificationResponse> {
        let rejected = self.notifications.subscribe(self.id, request)?;
        Some(NotificationResponse { rejected_tx_ids: Some(rejected), ..Default::default() })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.notifications.with(|all| all.close(self.id));
        self.notifications.state.lock().wakers.remove(&self.id);
        METRICS.notifier_streams.dec();
    }
}
