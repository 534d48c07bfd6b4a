//! The task that keeps a stream open to one instance.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryFutureExt, stream::BoxStream};
use selvage_client::grpc::{self, Target};
use selvage_config::Client;
use selvage_net::Backoff;
use selvage_proto::committerpb::TxStatusBatch;
use selvage_task::queue::Sender;
use selvage_telemetry::Causes;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Response, Status, Streaming};

use super::Role;

/// An instance's answers.
pub(crate) type Answers = BoxStream<'static, tonic::Result<TxStatusBatch>>;

/// The answers to a call that has not been awaited. Go's servers send their response headers only
/// with their first answer, so awaiting the call before sending would wait for ever.
pub(crate) fn answers_to(
    call: impl Future<Output = tonic::Result<Response<Streaming<TxStatusBatch>>>> + Send + 'static,
) -> Answers {
    call.map_ok(Response::into_inner).boxed().try_flatten_stream().boxed()
}

/// What a link tells its pool. Each stream gives `Opened`, any number of `Answers`, then `Broken`.
pub(super) enum Event<S> {
    /// Dropping the guard hangs up, and the link then opens another stream.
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
    /// Runs until it is aborted. An instance may come back at any time, so it never gives up.
    pub(super) async fn run(self) {
        let mut backoff = Backoff::new(&self.settings.reconnect);
        loop {
            let error = self.stream(&mut backoff).await;
            if !backoff.is_failing() {
                tracing::warn!("no stream to {} {}: {}", R::NAME, self.target, Causes(&error));
            }
            self.tell(Event::Broken(error)).await;
            backoff.pause().await;
        }
    }

    /// Opens one stream and passes its answers on, until it ends.
    async fn stream(&self, backoff: &mut Backoff) -> Status {
        // The kernel accepts connections for a frozen process, so only an answer shows life.
        let channel = grpc::dial(self.target.clone(), &self.settings.tls);
        let opening = grpc::check_health(channel.clone()).and_then(|()| R::open(channel));
        let (stream, mut answers) = match timeout(self.deadline, opening).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(error)) => return error,
            Err(_) => return self.overdue(),
        };
        let hang_up = CancellationToken::new();
        self.tell(Event::Opened(stream, hang_up.clone().drop_guard())).await;
        loop {
            match hang_up.run_until_cancelled(answers.next()).await {
                Some(Some(Ok(batch))) => {
                    backoff.reset();
                    self.tell(Event::Answers(batch)).await;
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

    async fn tell(&self, event: Event<R::Stream>) {
        let bytes = match &event {
            Event::Answers(batch) => batch.status.len() * super::STATUS_BYTES,
            _ => 0,
        };
        // The pool aborts its links when it ends.
        let _ = self.events.send((self.target.clone(), event), bytes).await;
    }
}
