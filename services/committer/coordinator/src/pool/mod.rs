//! A pool of verifiers or VCs. It keeps a stream to each instance, sends each batch to the least
//! busy one, and requeues the unanswered batches of a stream that breaks or falls silent.

mod in_flight;
mod link;
pub(crate) mod role;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use selvage_client::{
    grpc::Target,
    pool::{self, DISCOVERY_INTERVAL},
};
use selvage_config::Client;
use selvage_proto::committerpb::{TxStatus, TxStatusBatch};
use selvage_task::queue::{self, Limits, Receiver, Sender};
use selvage_telemetry::metrics::GaugeShare;
use tokio::time::{Instant, interval, sleep};
use tokio_util::{sync::DropGuard, task::AbortOnDropHandle};
use tonic::Code;

use self::{
    in_flight::{InFlight, Progress},
    link::{Event, Link},
    role::{Role, WINDOW},
};
use crate::{batch::Batch, spans};

pub(crate) struct Pool<R: Role> {
    role: R,
    settings: Client,
    deadline: Duration,
    input: Receiver<Batch>,
    links: BTreeMap<Target, AbortOnDropHandle<()>>,
    open: BTreeMap<Target, Open<R::Stream>>,
    connected: GaugeShare,
}

/// An open stream to one instance, and the batches in flight on it.
struct Open<S> {
    stream: S,
    in_flight: InFlight,
    /// When the instance last answered, or was last given work while it had none.
    last_progress: Instant,
    _disconnect: DropGuard,
}

impl<R: Role> Pool<R> {
    pub(crate) fn new(
        role: R,
        settings: Client,
        deadline: Duration,
        input: Receiver<Batch>,
    ) -> Self {
        let connected = GaugeShare::new(&R::metrics().connected, 0);
        Self {
            role,
            settings,
            deadline,
            input,
            links: BTreeMap::new(),
            open: BTreeMap::new(),
            connected,
        }
    }

    /// Runs until the input channel closes, which happens only when nothing is in flight. Fails
    /// only if an instance reports that the database's incarnation has changed.
    pub(crate) async fn run(mut self) -> tonic::Result<()> {
        let (reports, events) =
            queue::bounded("coordinator.answers", Limits { items: 64, bytes: 16 << 20 });
        let mut lookups =
            pin!(stream::unfold((self.settings.clone(), Duration::ZERO), async |(pool, pause)| {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                Some((pool::members(&pool).await, (pool, DISCOVERY_INTERVAL)))
            }));
        let mut watch = interval((self.deadline / 4).max(Duration::from_millis(1)));
        let mut unsent = None;
        loop {
            unsent = unsent.and_then(|batch| self.dispatch(batch));
            tokio::select! {
                // Answers have the highest priority, so that a stream is never closed as silent
                // while its answers are unread.
                biased;
                Some((target, event)) = events.recv() => self.handle(target, event).await?,
                _ = watch.tick() => self.close_silent(),
                Some(members) = lookups.next() => self.update_members(members, &reports),
                batch = self.input.recv(), if unsent.is_none() => match batch {
                    Some(batch) => unsent = Some(batch),
                    None => return Ok(()),
                },
            }
        }
    }

    /// Sends `batch` on the least busy stream. Returns the batch if no stream has room for it.
    fn dispatch(&mut self, mut batch: Batch) -> Option<Batch> {
        let candidates = self.open.iter_mut().filter(|(_, open)| open.has_room());
        let cost = |(_, open): &(_, &mut Open<_>)| {
            (batch.is_run && !R::supports_runs(&open.stream), open.in_flight.entries())
        };
        let Some((target, open)) = candidates.min_by_key(cost) else { return Some(batch) };
        if open.in_flight.entries() == 0 {
            open.last_progress = Instant::now();
        }
        spans::sent(&mut batch.entries, R::SPANS.1, target);
        let entries = open.in_flight.start(batch, R::supports_runs(&open.stream));
        self.role.send(&mut open.stream, entries);
        None
    }

    async fn handle(&mut self, target: Target, event: Event<R::Stream>) -> tonic::Result<()> {
        match event {
            Event::Opened(stream, _disconnect) if self.links.contains_key(&target) => {
                self.close(&target);
                let open = Open {
                    stream,
                    in_flight: InFlight::default(),
                    last_progress: Instant::now(),
                    _disconnect,
                };
                self.open.insert(target, open);
                self.streams_changed();
            }
            Event::Opened(..) => {}
            Event::Answers(answers) => self.take_answers(&target, answers).await,
            Event::Broken(error) if error.code() == Code::Aborted => return Err(error),
            Event::Broken(_) => self.close(&target),
        }
        Ok(())
    }

    async fn take_answers(&mut self, target: &Target, answers: TxStatusBatch) {
        let Some(open) = self.open.get_mut(target) else { return };
        if let Some(batch) = open.in_flight.answered_by(&answers.status) {
            Self::forward(&self.role, batch, answers.status).await;
            open.last_progress = Instant::now();
            return;
        }
        let mut progressed = false;
        for answer in answers.status {
            match open.in_flight.answer(answer) {
                Progress::Unexpected => continue,
                Progress::Waiting => {}
                Progress::Send(entries) => self.role.send(&mut open.stream, entries),
                Progress::Answered(batch, statuses) => {
                    Self::forward(&self.role, batch, statuses).await
                }
            }
            progressed = true;
        }
        if progressed {
            open.last_progress = Instant::now();
        }
    }

    async fn forward(role: &R, batch: Batch, statuses: Vec<TxStatus>) {
        R::metrics().processed.inc_by(statuses.len() as u64);
        role.forward(batch, statuses).await;
    }

    /// Starts a link to each new member, and stops the links to former members whose streams have
    /// closed. A former member with a working stream is kept, so that a failed DNS lookup
    /// interrupts nothing.
    fn update_members(
        &mut self,
        members: BTreeSet<Target>,
        events: &Sender<(Target, Event<R::Stream>)>,
    ) {
        self.links.retain(|target, _| members.contains(target) || self.open.contains_key(target));
        for target in members {
            self.links.entry(target).or_insert_with_key(|target| {
                let (target, settings, events) =
                    (target.clone(), self.settings.clone(), events.clone());
                let link = Link::<R> { target, settings, deadline: self.deadline, events };
                AbortOnDropHandle::new(tokio::spawn(link.run()))
            });
        }
    }

    /// Closes each stream that has unanswered entries and has made no progress within the deadline.
    fn close_silent(&mut self) {
        let silent = |open: &Open<_>| {
            open.in_flight.entries() > 0 && open.last_progress.elapsed() > self.deadline
        };
        let targets =
            self.open.iter().filter(|(_, open)| silent(open)).map(|(target, _)| target.clone());
        targets.collect::<Vec<_>>().iter().for_each(|target| self.close(target));
    }

    /// Closes the stream to `target`, and puts its unanswered batches back at the front of the
    /// input channel.
    fn close(&mut self, target: &Target) {
        let Some(open) = self.open.remove(target) else { return };
        R::metrics().failures.inc();
        R::metrics().retried.inc_by(open.in_flight.entries() as u64);
        for mut batch in open.in_flight.into_batches().rev() {
            spans::requeued(&mut batch.entries, R::SPANS.0);
            let bytes = batch.bytes;
            self.input.requeue(batch, bytes);
        }
        self.streams_changed();
    }

    fn streams_changed(&mut self) {
        self.connected.set(self.open.len());
        let all = self.open.values().all(|open| R::supports_runs(&open.stream));
        self.role.set_runs_supported(all && !self.open.is_empty());
    }
}

impl<S> Open<S> {
    fn has_room(&self) -> bool {
        self.in_flight.entries() < WINDOW.items && self.in_flight.bytes() < WINDOW.bytes
    }
}
