//! The task that keeps a stream open to one verifier or VC.

use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt};
use selvage_client::grpc::{self, Target};
use selvage_config::Client;
use selvage_net::Backoff;
use selvage_proto::committerpb::TxStatusBatch;
use selvage_task::queue::Sender;
use selvage_telemetry::Causes;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use super::role::Role;
use crate::batch::STATUS_BYTES;

/// What a link reports to its pool. Each stream produces `Opened`, any number of `Answers`, and
/// then `Broken`.
pub(super) enum Event<S> {
    /// A stream is open. Dropping the guard closes it, and the link then opens another.
    Opened(S, DropGuard),
    Answers(TxStatusBatch),
    Broken(Status),
}

pub(super) struct Link<R: Role> {
    pub(super) target: Target,
    pub(super) settings: Client,
    pub(super) deadline: Duration,
    pub(super) events: Sender<(Target, Event<R::Stream>)>,
}

impl<R: Role> Link<R> {
    /// Reconnects until the task is aborted. It never gives up, because an instance may come back
    /// at any time.
    pub(super) async fn run(self) {
        let mut backoff = Backoff::new(&self.settings.reconnect);
        loop {
            let error = self.stream(&mut backoff).await;
            if !backoff.is_failing() {
                tracing::warn!("no stream to {} {}: {}", R::NAME, self.target, Causes(&error));
            }
            self.report(Event::Broken(error)).await;
            backoff.pause().await;
        }
    }

    /// Opens one stream and forwards its answers to the pool. Returns the reason why the stream
    /// ended.
    async fn stream(&self, backoff: &mut Backoff) -> Status {
        // Check health first. The kernel accepts connections even for a frozen process, so only an
        // answer shows that the instance is alive.
        let channel = grpc::dial(self.target.clone(), &self.settings.tls);
        let opening = grpc::check_health(channel.clone()).and_then(|()| R::open(channel));
        let (stream, mut answers) = match timeout(self.deadline, opening).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(error)) => return error,
            Err(_) => return self.overdue(),
        };
        let disconnect = CancellationToken::new();
        self.report(Event::Opened(stream, disconnect.clone().drop_guard())).await;
        loop {
            match disconnect.run_until_cancelled(answers.next()).await {
                Some(Some(Ok(batch))) => {
                    backoff.reset();
                    self.report(Event::Answers(batch)).await;
                }
                Some(Some(Err(error))) => return error,
                Some(None) => return Status::unavailable("it ended the stream"),
                None => return self.overdue(),
            }
        }
    }

    fn overdue(&self) -> Status {
        Status::deadline_exceeded(format!("no answer in {:?}", self.deadline))
    }

    async fn report(&self, event: Event<R::Stream>) {
        let bytes = match &event {
            Event::Answers(batch) => batch.status.len() * STATUS_BYTES,
            _ => 0,
        };
        // Sending fails only if the pool has ended, in which case this task is about to be aborted.
        let _ = self.events.send((self.target.clone(), event), bytes).await;
    }
}
