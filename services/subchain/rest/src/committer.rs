//! Asks a chain's Committer what became of its transactions.
//!
//! All questions share one notification stream, since a sidecar limits its streams. The stream is
//! opened by a question, so a Committer that is not there yet costs nothing and logs nothing.

use std::{collections::HashMap, time::Duration};

use futures_util::future::join_all;
use selvage_client::grpc::{self, Channel};
use selvage_ledger::Status;
use selvage_proto::{
    committerpb::{
        NotificationRequest, TxIDsBatch, notifier_client::NotifierClient,
        sidecar_service_client::SidecarServiceClient,
    },
    sized,
};
use selvage_telemetry::Causes;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout_at},
};
use tokio_stream::wrappers::ReceiverStream;

/// Further questions wait for room.
const QUESTIONS_MAX: usize = 1024;
/// How long the sidecar may take to answer, beyond the time of the subscription.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the sidecar keeps a subscription, which bounds what a client that hung up leaves there.
const SUBSCRIPTION_TIME_MAX: Duration = Duration::from_secs(5);
/// A shorter subscription could run out while the sidecar looks up an id that is long final.
const SUBSCRIPTION_TIME_MIN: Duration = Duration::from_secs(1);
/// How long the first question may take even if the deadline is sooner, so that a status which is
/// final already is not missed.
const LOOKUP_TIME: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A chain's Committer. Its task ends with the last clone.
#[derive(Clone, Debug)]
pub(crate) struct Committer(mpsc::Sender<Question>);

#[derive(Debug)]
struct Question {
    ids: Vec<(String, oneshot::Sender<Status>)>,
    patience: Duration,
}

impl Committer {
    /// The Committer whose sidecar `config` names, if it names one.
    pub(crate) fn dial(config: &selvage_config::Client) -> Option<Self> {
        let endpoint = config.listed().chain(&config.discovery).next()?;
        let channel = grpc::dial(endpoint.clone(), &config.tls);
        let (sender, mut questions) = mpsc::channel(QUESTIONS_MAX);
        tokio::spawn(async move {
            let mut renamed = false;
            while let Some(first) = questions.recv().await {
                let ended = converse(channel.clone(), renamed, first, &mut questions).await;
                if let Err(error) = ended {
                    renamed ^= error.code() == tonic::Code::Unimplemented;
                    tracing::debug!("the Committer does not answer: {}", Causes(&error));
                    while questions.try_recv().is_ok() {}
                }
            }
        });
        Some(Self(sender))
    }

    /// The statuses of up to 1,000 ids: those that are final in a moment, or by `deadline`.
    pub(crate) async fn statuses(
        &self,
        ids: &[&str],
        deadline: Option<Instant>,
    ) -> Vec<Option<Status>> {
        let mut statuses = vec![None; ids.len()];
        let end = deadline.map(|deadline| deadline.max(Instant::now() + LOOKUP_TIME));
        while statuses.contains(&None) {
            let now = Instant::now();
            let patience = deadline.map_or(Duration::ZERO, |deadline| deadline - now);
            let patience = patience.clamp(SUBSCRIPTION_TIME_MIN, SUBSCRIPTION_TIME_MAX);
            let asked = self.ask(ids, &mut statuses, patience);
            let overdue = now + patience + ANSWER_TIMEOUT;
            let _ = timeout_at(end.map_or(overdue, |end| end.min(overdue)), asked).await;
            match deadline {
                Some(deadline) if Instant::now() < deadline && statuses.contains(&None) => {
                    sleep_until(deadline.min(now + RETRY_PAUSE)).await;
                }
                _ => break,
            }
        }
        statuses
    }

    /// Asks once about the ids that have no status yet.
    async fn ask(&self, ids: &[&str], statuses: &mut [Option<Status>], patience: Duration) {
        let unknown = ids.iter().zip(statuses).filter(|(_, status)| status.is_none());
        let (ids, answers): (_, Vec<_>) = unknown
            .map(|(&id, status)| {
                let (sender, answer) = oneshot::channel();
                ((id.to_owned(), sender), (answer, status))
            })
            .unzip();
        let _ = self.0.send(Question { ids, patience }).await;
        // All at once, so that a timeout loses none that has arrived.
        join_all(answers.into_iter().map(|(answer, status)| async { *status = answer.await.ok() }))
            .await;
    }
}

/// Runs one stream, under the service name of later Fabric-X releases if `renamed`. Dropping a
/// sender tells its asker that there is no status.
async fn converse(
    channel: Channel,
    renamed: bool,
    first: Question,
    questions: &mut mpsc::Receiver<Question>,
) -> tonic::Result<()> {
    let mut askers = Askers::default();
    let (requests, outgoing) = mpsc::channel(QUESTIONS_MAX);
    // A Go server sends its headers with its first answer, so the call returns only after one.
    let _ = requests.try_send(askers.subscribe(first));
    let outgoing = ReceiverStream::new(outgoing);
    let stream = match renamed {
        false => sized!(NotifierClient::new(channel)).open_notification_stream(outgoing).await,
        true => sized!(SidecarServiceClient::new(channel)).open_notification_stream(outgoing).await,
    };
    let mut responses = stream?.into_inner();
    loop {
        let next = async { Some((requests.reserve().await.ok()?, questions.recv().await?)) };
        tokio::select! {
            next = next => match next {
                Some((room, question)) => room.send(askers.subscribe(question)),
                None => return Ok(()),
            },
            response = responses.message() => {
                let Some(response) = response? else { return Ok(()) };
                for event in response.tx_status_events {
                    let id = event.r#ref.unwrap_or_default().tx_id;
                    for asker in askers.0.remove(&id).unwrap_or_default() {
                        let _ = asker.send(Status(event.status));
                    }
                }
                let rejected = response.rejected_tx_ids.unwrap_or_default().tx_ids;
                for id in response.timeout_tx_ids.iter().chain(&rejected) {
                    askers.0.remove(id);
                }
            }
        }
    }
}

/// Who waits for each id.
#[derive(Default)]
struct Askers(HashMap<String, Vec<oneshot::Sender<Status>>>);

impl Askers {
    fn subscribe(&mut self, Question { ids, patience }: Question) -> NotificationRequest {
        let tx_ids = ids.iter().map(|(id, _)| id.clone()).collect();
        for (id, asker) in ids {
            self.0.entry(id).or_default().push(asker);
        }
        NotificationRequest {
            tx_status_request: Some(TxIDsBatch { tx_ids }),
            timeout: patience.try_into().ok(),
        }
    }
}
