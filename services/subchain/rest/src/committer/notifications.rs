//! Subscribes to the statuses of transactions on a sidecar's notification stream.
//!
//! All requests share one stream, because a sidecar limits its number of streams. The first
//! subscription opens the stream, and the first one after a failure opens it again.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use selvage_client::grpc::Channel;
use selvage_ledger::{BlockNumber, Status};
use selvage_proto::{
    committerpb::{
        NotificationRequest, TxIDsBatch, notifier_client::NotifierClient,
        sidecar_service_client::SidecarServiceClient,
    },
    sized,
};
use selvage_telemetry::Causes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

/// The capacity of the queue of subscriptions. When it is full, further subscribers wait.
const QUEUE_CAPACITY: usize = 1024;

/// A handle to the task that owns the stream. The task ends when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Notifications {
    subscriptions: mpsc::Sender<Subscription>,
    reported: Arc<Mutex<Reported>>,
}

/// The chain heights below which this process has received at least one status from the Committer.
#[derive(Default)]
struct Reported {
    /// The height over all the statuses so far.
    ever: u64,
    /// The value that `ever` had when the stream last ended.
    on_earlier_streams: u64,
}

/// Transaction ids, each with its index in the subscriber's list, and how long the sidecar should
/// wait.
struct Subscription {
    ids: Vec<(usize, String)>,
    /// No earlier block holds any of the ids.
    first_block: BlockNumber,
    timeout: Duration,
    answers: Answers,
}

/// Carries the index and the status of each id of one subscription, and has room for all of them.
/// It closes once every id has had its outcome, which need not be a status.
type Answers = mpsc::Sender<(usize, Status)>;

/// The subscribers that are waiting for each id, with the id's index in each one's list.
#[derive(Default)]
struct Subscribers(HashMap<String, Vec<(usize, Answers)>>);

impl Notifications {
    /// Starts the task, which does not connect until the first subscription.
    pub(super) fn spawn(channel: Channel) -> Self {
        let (subscriptions, mut queue) = mpsc::channel(QUEUE_CAPACITY);
        let this = Self { subscriptions, reported: Arc::default() };
        let reported = Arc::clone(&this.reported);
        tokio::spawn(async move {
            let mut renamed = false;
            while let Some(first) = queue.recv().await {
                let ended =
                    run_stream(channel.clone(), renamed, first, &mut queue, &reported).await;
                let mut reported = reported.lock();
                reported.on_earlier_streams = reported.ever;
                if let Err(error) = ended {
                    renamed ^= error.code() == tonic::Code::Unimplemented;
                    tracing::debug!("the Committer does not answer: {}", Causes(&error));
                    while queue.try_recv().is_ok() {}
                }
            }
        });
        this
    }

    /// Subscribes once to the `ids` that have no status yet, and fills in the statuses that arrive.
    /// No block before `first_block` may hold any of the ids.
    pub(super) async fn fill(
        &self,
        ids: &[&str],
        first_block: BlockNumber,
        statuses: &mut [Option<Status>],
        timeout: Duration,
    ) {
        let unknown = (0..ids.len()).filter(|index| statuses[*index].is_none());
        let ids = unknown.map(|index| (index, ids[index].to_owned())).collect();
        let (answers, mut answered) = mpsc::channel(statuses.len().max(1));
        let _ = self.subscriptions.send(Subscription { ids, first_block, timeout, answers }).await;
        // All waiting answers are taken at once, so that cancelling loses none that has arrived.
        let mut arrived = Vec::new();
        while answered.recv_many(&mut arrived, statuses.len()).await > 0 {
            arrived.drain(..).for_each(|(index, status)| statuses[index] = Some(status));
        }
    }

    /// Returns whether this process had a status from block `number` or a later one when the stream
    /// last ended. The current stream does not count, because a running sidecar reports some
    /// statuses before their block is in its ledger.
    pub(super) fn was_reported_before_restart(&self, number: BlockNumber) -> bool {
        number.is_within(self.reported.lock().on_earlier_streams)
    }

    /// Records that statuses of block `number` have been obtained by other means than the stream.
    pub(super) fn note_reported(&self, number: BlockNumber) {
        self.reported.lock().include(number);
    }
}

impl Reported {
    fn include(&mut self, number: BlockNumber) {
        self.ever = self.ever.max(number.0.saturating_add(1));
    }
}

/// Runs one stream until it ends. If `renamed`, it uses the service name of later Fabric-X releases.
async fn run_stream(
    channel: Channel,
    renamed: bool,
    first: Subscription,
    queue: &mut mpsc::Receiver<Subscription>,
    reported: &Mutex<Reported>,
) -> tonic::Result<()> {
    let mut subscribers = Subscribers::default();
    let (requests, outgoing) = mpsc::channel(QUEUE_CAPACITY);
    // A Go server sends its headers only with its first response, and the call does not return
    // before the headers arrive. So the first request must be queued before the call.
    let _ = requests.try_send(subscribers.add(first));
    let outgoing = ReceiverStream::new(outgoing);
    let stream = match renamed {
        false => sized!(NotifierClient::new(channel)).open_notification_stream(outgoing).await,
        true => sized!(SidecarServiceClient::new(channel)).open_notification_stream(outgoing).await,
    };
    let mut responses = stream?.into_inner();
    loop {
        let next = async { Some((requests.reserve().await.ok()?, queue.recv().await?)) };
        tokio::select! {
            next = next => match next {
                Some((permit, subscription)) => permit.send(subscribers.add(subscription)),
                None => return Ok(()),
            },
            response = responses.message() => {
                let Some(response) = response? else { return Ok(()) };
                for event in response.tx_status_events {
                    let Some(tx) = event.r#ref else { continue };
                    reported.lock().include(BlockNumber(tx.block_num));
                    for (index, answers) in subscribers.0.remove(&tx.tx_id).into_iter().flatten() {
                        let _ = answers.try_send((index, Status(event.status)));
                    }
                }
                let rejected = response.rejected_tx_ids.unwrap_or_default().tx_ids;
                for id in response.timeout_tx_ids.iter().chain(&rejected) {
                    subscribers.0.remove(id);
                }
            }
        }
    }
}

impl Subscribers {
    /// Registers a subscription's channels, and returns the request to send to the sidecar.
    fn add(&mut self, subscription: Subscription) -> NotificationRequest {
        let Subscription { ids, first_block, timeout, answers } = subscription;
        let mut tx_ids: Vec<_> = ids.iter().map(|(_, id)| id.clone()).collect();
        // The events of an atomic group all wait for the same transaction.
        tx_ids.dedup();
        for (index, id) in ids {
            self.0.entry(id).or_default().push((index, answers.clone()));
        }
        NotificationRequest {
            tx_status_request: Some(TxIDsBatch { tx_ids }),
            timeout: timeout.try_into().ok(),
            first_block: first_block.0,
        }
    }
}
