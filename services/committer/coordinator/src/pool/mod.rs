//! What the verifier manager and the VC manager share: a stream to each instance of a pool, batches
//! given to the least busy, and the requeue of whatever a broken or silent stream still owed.

mod link;
mod owed;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use selvage_client::{
    grpc::{Channel, Target},
    pool::{self, DISCOVERY_INTERVAL},
};
use selvage_config::Client;
use selvage_proto::committerpb::{TxStatus, TxStatusBatch};
use selvage_task::queue::{self, Limits, Receiver, Sender};
use tokio::time::{Instant, interval, sleep};
use tokio_util::{sync::DropGuard, task::AbortOnDropHandle};
use tonic::Code;

use self::{
    link::{Event, Link},
    owed::{Owed, Progress},
};
use crate::{
    batch::{Batch, PendingTx},
    metrics::{PoolMetrics, Share},
    spans,
};

pub(crate) use link::{Answers, answers_to};

/// A stream takes more work while it owes less than this. It is generous, because a VC makes its
/// database transactions larger, and so cheaper, out of its backlog.
pub(crate) const WINDOW: Limits = Limits { items: 50_000, bytes: 64 << 20 };
/// Roughly what one status takes in memory.
pub(crate) const STATUS_BYTES: usize = 128;

/// What differs between the two pools.
pub(crate) trait Role: Send + Sync + 'static {
    /// One instance, in logs.
    const NAME: &str;
    /// The spans of an entry while it waits for this pool, and while an instance has it.
    const SPANS: (&str, &str);
    /// The sending side of an open stream.
    type Stream: Send + 'static;

    fn metrics() -> &'static PoolMetrics;

    fn open(
        channel: Channel,
    ) -> impl Future<Output = tonic::Result<(Self::Stream, Answers)>> + Send;

    /// Whether entries that depend on each other may go out on `stream` together.
    fn takes_runs(stream: &Self::Stream) -> bool;

    /// Told, whenever it may have changed, whether there are streams and all of them take runs.
    fn all_take_runs(&self, _: bool) {}

    /// Queues `entries` on `stream`. [`WINDOW`] bounds that queue.
    fn send(&self, stream: &mut Self::Stream, entries: &[PendingTx]);

    /// Passes on a batch that has one status for each entry.
    fn pass_on(&self, batch: Batch, statuses: Vec<TxStatus>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Pool<R: Role> {
    role: R,
    settings: Client,
    deadline: Duration,
    input: Receiver<Batch>,
    links: BTreeMap<Target, AbortOnDropHandle<()>>,
    open: BTreeMap<Target, Open<R::Stream>>,
    connected: Share,
}

struct Open<S> {
    stream: S,
    owed: Owed,
    /// When it last answered, or began to owe.
    heard: Instant,
    _hang_up: DropGuard,
}

impl<R: Role> Pool<R> {
    pub(crate) fn new(
        role: R,
        settings: Client,
        deadline: Duration,
        input: Receiver<Batch>,
    ) -> Self {
        let connected = Share::of(&R::metrics().connected);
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

    /// Runs until its input closes, which the graph does only once nothing is in flight. It fails
    /// only if an instance says that the database is no longer the one that this work began on.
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
        let mut unplaced = None;
        loop {
            unplaced = unplaced.and_then(|batch| self.place(batch));
            tokio::select! {
                // Answers come first, so that none lies unread when its stream is judged silent.
                biased;
                Some((target, event)) = events.recv() => self.handle(target, event).await?,
                _ = watch.tick() => self.close_silent(),
                Some(members) = lookups.next() => self.follow(members, &reports),
                batch = self.input.recv(), if unplaced.is_none() => match batch {
                    Some(batch) => unplaced = Some(batch),
                    None => return Ok(()),
                },
            }
        }
    }

    /// Sends `batch` on the least busy stream, or gives it back if none has room.
    fn place(&mut self, mut batch: Batch) -> Option<Batch> {
        let candidates = self.open.iter_mut().filter(|(_, open)| open.has_room());
        let cost = |(_, open): &(_, &mut Open<_>)| {
            (batch.is_run && !R::takes_runs(&open.stream), open.owed.entries())
        };
        let Some((target, open)) = candidates.min_by_key(cost) else { return Some(batch) };
        if open.owed.entries() == 0 {
            open.heard = Instant::now();
        }
        spans::sent(&mut batch.entries, R::SPANS.1, target);
        let entries = open.owed.start(batch, R::takes_runs(&open.stream));
        self.role.send(&mut open.stream, entries);
        None
    }

    async fn handle(&mut self, target: Target, event: Event<R::Stream>) -> tonic::Result<()> {
        match event {
            Event::Opened(stream, _hang_up) if self.links.contains_key(&target) => {
                self.close(&target);
                let open = Open { stream, owed: Owed::default(), heard: Instant::now(), _hang_up };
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
        if let Some(batch) = open.owed.answered_by(&answers.status) {
            Self::pass_on(&self.role, batch, answers.status).await;
            open.heard = Instant::now();
            return;
        }
        let mut progressed = false;
        for answer in answers.status {
            match open.owed.answer(answer) {
                Progress::Unexpected => continue,
                Progress::Waiting => {}
                Progress::Send(entries) => self.role.send(&mut open.stream, entries),
                Progress::Answered(batch, statuses) => {
                    Self::pass_on(&self.role, batch, statuses).await
                }
            }
            progressed = true;
        }
        if progressed {
            open.heard = Instant::now();
        }
    }

    async fn pass_on(role: &R, batch: Batch, statuses: Vec<TxStatus>) {
        R::metrics().processed.inc_by(statuses.len() as u64);
        role.pass_on(batch, statuses).await;
    }

    /// Starts links to new members, and drops those to members that have left and hung up. A member
    /// whose stream still works is kept, so that a failed lookup costs nothing.
    fn follow(&mut self, members: BTreeSet<Target>, events: &Sender<(Target, Event<R::Stream>)>) {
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

    fn close_silent(&mut self) {
        let silent =
            |open: &Open<_>| open.owed.entries() > 0 && open.heard.elapsed() > self.deadline;
        let targets =
            self.open.iter().filter(|(_, open)| silent(open)).map(|(target, _)| target.clone());
        targets.collect::<Vec<_>>().iter().for_each(|target| self.close(target));
    }

    /// Hangs up, and puts what the stream owed back at the head of the input.
    fn close(&mut self, target: &Target) {
        let Some(open) = self.open.remove(target) else { return };
        R::metrics().failures.inc();
        R::metrics().retried.inc_by(open.owed.entries() as u64);
        for mut batch in open.owed.into_batches().rev() {
            spans::requeued(&mut batch.entries, R::SPANS.0);
            let bytes = batch.bytes;
            self.input.put_back(batch, bytes);
        }
        self.streams_changed();
    }

    fn streams_changed(&mut self) {
        self.connected.set(self.open.len());
        let all = self.open.values().all(|open| R::takes_runs(&open.stream));
        self.role.all_take_runs(all && !self.open.is_empty());
    }
}

impl<S> Open<S> {
    fn has_room(&self) -> bool {
        self.owed.entries() < WINDOW.items && self.owed.bytes() < WINDOW.bytes
    }
}
