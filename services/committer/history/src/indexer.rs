//! Follows the sidecar's blocks and appends them to the store, and rebuilds an unusable index.
//!
//! The store's position is the only record of progress, and is read again before each write. So a
//! restart, a database that went backwards, and a second instance all need the same handling:
//! blocks that the store already has are compared by hash and skipped.

use std::{convert::Infallible, time::Duration};

use futures_util::TryStreamExt;
use selvage_client::{
    deliver::{self, Blocks},
    grpc::{self, Channel},
};
use selvage_config::Endpoint;
use selvage_ledger::block;
use selvage_net::Backoff;
use selvage_proto::{
    committerpb::block_query_service_client::BlockQueryServiceClient, common::Block,
};
use selvage_serve::Readiness;
use selvage_task::blocking;
use selvage_telemetry::{
    Causes,
    trace::{self, BATCH_SIZE, BLOCK},
};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    batch::{Batch, Unmerged},
    checkpoints::{self, Due},
    corrections, counts,
    index::Index,
    keys,
    metrics::METRICS,
    reader,
    store::{self, Order, Position, Snapshot, within},
};

/// A batch ends with the block that takes it past this many bytes of entries.
const BATCH_BYTES: usize = 2 << 20;
/// How long a batch waits for more blocks, unless a request is waiting for it.
const BATCH_DELAY: Duration = Duration::from_millis(250);
/// How often the store's position and the sidecar's height are read.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often all rows are counted. They are also counted at each start.
const AUDIT_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// How long a check of the store, or a call to the sidecar, may take.
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a write or a rebuild's set-up may take.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);

/// Why the indexer has to start over.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot get blocks from the sidecar")]
    Sidecar(#[from] deliver::Error),
    #[error("the sidecar did not send block {0} with its statuses")]
    WrongBlock(u64),
    #[error("the index has lost its latest blocks")]
    Rewound,
}

struct Indexer<'a> {
    index: &'a Index,
    sidecar: Channel,
    /// Held from reading the position until the write that replaces it has ended.
    writing: Mutex<()>,
}

/// What a batch has changed in the store.
pub(crate) struct Appended {
    pub(crate) height: u64,
    due: Option<Due>,
}

/// Keeps the index up to date for ever.
pub(crate) async fn run(index: &Index, readiness: &Readiness) {
    let settings = &index.config.sidecar;
    let endpoint = settings.listed().chain(&settings.discovery).next().cloned();
    let endpoint = endpoint.unwrap_or_else(|| Endpoint::new("localhost", 4001));
    let sidecar = grpc::dial(endpoint, &settings.tls);
    let indexer = Indexer { index, sidecar, writing: Mutex::default() };
    let mut backoff = Backoff::new(&settings.reconnect);
    let (mut next_audit, mut logged) = (Instant::now(), String::new());
    loop {
        let began = Instant::now();
        let Err(fault) = indexer.session(readiness, &mut next_audit).await;
        if began.elapsed() > CHECK_TIMEOUT {
            backoff.reset();
        }
        if let Fault::Store(error) = &fault {
            index.rebuild_if_unusable(error);
            readiness.set(false);
        }
        let text = Causes(&fault).to_string();
        let is_logged_by_rebuild = matches!(fault, Fault::Store(store::Error::Unusable(_)));
        if !is_logged_by_rebuild && (!backoff.is_failing() || text != logged) {
            tracing::warn!("{text}; trying again");
            logged = text;
        }
        backoff.pause().await;
    }
}

impl Indexer<'_> {
    /// Makes the store usable, and then indexes blocks until something fails.
    async fn session(
        &self,
        readiness: &Readiness,
        next_audit: &mut Instant,
    ) -> Result<Infallible, Fault> {
        within(WRITE_TIMEOUT, self.prepare()).await?;
        readiness.set(true);
        let (due, queue) = mpsc::channel(checkpoints::QUEUE_BATCHES);
        tokio::select! {
            fault = self.follow(&due) => fault,
            error = checkpoints::run(&self.index.store, &self.writing, queue) => Ok(error?),
            error = self.audit(next_audit) => Ok(error?),
        }
    }

    /// Replaces the index by an empty one, if there is none or it is unusable.
    async fn prepare(&self) -> Result<(), store::Error> {
        let Index { store, config, damage, height, .. } = self.index;
        let checked = async {
            store.prepare().await?;
            self.check().await
        };
        match checked.await {
            Err(store::Error::Absent) => tracing::info!("building the history index from block 0"),
            Err(store::Error::Unusable(why)) => {
                tracing::warn!("rebuilding the history index from block 0, because {why}");
                METRICS.rebuilds.inc();
            }
            checked => return checked,
        }
        height.send_replace(0);
        store.reset(Position::empty(&config.namespace)).await?;
        *damage.lock() = None;
        Ok(())
    }

    /// Checks that the store has the last block and event that its position describes, and publishes
    /// the position's height. Also fails if a request has found damage.
    async fn check(&self) -> Result<(), store::Error> {
        let snapshot = self.index.store.snapshot(CHECK_TIMEOUT).await?;
        let Position { namespace, height, events, .. } = &snapshot.position;
        if let Some(why) = self.index.damage.lock().clone() {
            return Err(store::Error::Unusable(why));
        }
        if *namespace != self.index.config.namespace {
            return Err(store::Error::unusable(format!("it indexes the namespace {namespace}")));
        }
        if let Some(last) = height.checked_sub(1) {
            reader::block(&snapshot, last).await?;
        }
        if let Some(last) = events.checked_sub(1) {
            snapshot.records(vec![last], false).await?;
        }
        self.index.height.send_replace(*height);
        snapshot.close().await;
        Ok(())
    }

    /// Counts all rows whenever that is due. A search cannot notice a posting list that is missing.
    async fn audit(&self, due: &mut Instant) -> Result<Infallible, store::Error> {
        loop {
            sleep_until(*due).await;
            let snapshot = self.index.store.snapshot(AUDIT_INTERVAL).await?;
            let (found, Position { events, rows, .. }) =
                (snapshot.count().await?, &snapshot.position);
            if found != (*events, *rows) {
                return Err(store::Error::unusable(format!(
                    "it has {} events and {} rows of terms instead of {events} and {rows}",
                    found.0, found.1
                )));
            }
            snapshot.close().await;
            *due = Instant::now() + AUDIT_INTERVAL;
        }
    }

    async fn follow(&self, due: &mpsc::Sender<Due>) -> Result<Infallible, Fault> {
        // The last block that both have is fetched again, to show that they hold the same chain.
        let available = self.sidecar_height().await?;
        let mut next = available.min(*self.index.height.borrow()).saturating_sub(1);
        let mut stream =
            deliver::Request::new("", next..=u64::MAX).ask_committer(self.sidecar.clone());
        let (mut unmerged, mut next_check) = (Unmerged::default(), Instant::now() + CHECK_INTERVAL);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next_check) => {
                    within(CHECK_TIMEOUT, self.check()).await?;
                    if *self.index.height.borrow() < next {
                        return Err(Fault::Rewound);
                    }
                    self.sidecar_height().await?;
                    next_check = Instant::now() + CHECK_INTERVAL;
                }
                first = receive(&mut stream, &mut next) => {
                    let blocks = self.gather(first?, &mut stream, &mut next).await?;
                    let appended = within(WRITE_TIMEOUT, self.append(blocks, &mut unmerged, due));
                    if appended.await? < next {
                        return Err(Fault::Rewound);
                    }
                }
            }
        }
    }

    async fn sidecar_height(&self) -> Result<u64, deliver::Error> {
        let mut client = BlockQueryServiceClient::new(self.sidecar.clone());
        let silent = |_| tonic::Status::deadline_exceeded("it does not answer");
        let info =
            timeout(CHECK_TIMEOUT, client.get_blockchain_info(())).await.map_err(silent)??;
        self.index.sidecar_height.send_replace(info.get_ref().height);
        Ok(info.get_ref().height)
    }

    /// Collects the blocks after `first` until the batch is full, overdue, or awaited by a request.
    async fn gather(
        &self,
        first: Block,
        stream: &mut Blocks,
        next: &mut u64,
    ) -> Result<Vec<Block>, Fault> {
        let size = |block: &Block| block::entries(block).iter().map(|it| it.len()).sum::<usize>();
        let (indexed, mut awaited) =
            (*self.index.height.borrow(), self.index.awaited_height.subscribe());
        let (mut bytes, mut blocks) = (size(&first), vec![first]);
        let mut delay = std::pin::pin!(sleep(BATCH_DELAY));
        while bytes < BATCH_BYTES {
            let completed = indexed + 1..=*next;
            let is_awaited = async { awaited.wait_for(|it| completed.contains(it)).await.is_ok() };
            tokio::select! {
                biased;
                () = &mut delay => break,
                block = receive(stream, next) => {
                    let block = block?;
                    bytes += size(&block);
                    blocks.push(block);
                }
                _ = is_awaited => break,
            }
        }
        Ok(blocks)
    }

    /// Indexes those of the consecutive `blocks` that the store lacks, and returns its height. It
    /// indexes nothing if the store also lacks earlier blocks.
    async fn append(
        &self,
        blocks: Vec<Block>,
        unmerged: &mut Unmerged,
        due: &mpsc::Sender<Due>,
    ) -> Result<u64, store::Error> {
        let _turn = self.writing.lock().await;
        let height = loop {
            let snapshot = self.index.store.snapshot(WRITE_TIMEOUT).await?;
            let (new, base) = (new_blocks(&snapshot, &blocks).await?, snapshot.position.clone());
            snapshot.close().await;
            let height = base.height + new.len() as u64;
            if new.is_empty() {
                break height;
            }
            let Some(appended) = self.write(base, new.to_vec(), unmerged).await? else { continue };
            // If the queue is full, these checkpoints are skipped, which only makes reads slower.
            let _ = appended.due.map(|entities| due.try_send(entities));
            if appended.height == height {
                break height;
            }
        };
        self.index.height.send_replace(height);
        Ok(height)
    }

    /// Indexes as much of `blocks` after `base` as fits in one batch. Returns `None` if another
    /// instance has moved the position.
    async fn write(
        &self,
        base: Position,
        blocks: Vec<Block>,
        unmerged: &mut Unmerged,
    ) -> Result<Option<Appended>, store::Error> {
        let (began, events_before) = (Instant::now(), base.events);
        let span = trace::sample(1).next().and_then(|_| trace::root("history.index"));
        if let Some(span) = &span {
            span.number(BLOCK, base.height);
        }
        let batch = blocking(move || Batch::parse(base, &blocks)).await;
        let events = batch.records().len();
        if let Some(span) = &span {
            span.number(BATCH_SIZE, events);
        }
        let appended = append_batch(&self.index.store, batch, events_before, unmerged).await?;
        if appended.is_some() {
            METRICS.events.inc_by(events as u64);
            METRICS.batch_seconds.observe(began.elapsed().as_secs_f64());
        }
        Ok(appended)
    }
}

/// Writes `batch`, which follows the first `events_before` events. Returns `None` if another instance
/// has moved the position.
pub(crate) async fn append_batch(
    store: &store::Store,
    mut batch: Batch,
    events_before: u64,
    unmerged: &mut Unmerged,
) -> Result<Option<Appended>, store::Error> {
    let snapshot = store.snapshot(WRITE_TIMEOUT).await?;
    let entities = batch.entities();
    let states = reader::states(&snapshot, &entities, events_before).await?;
    let states = entities.into_iter().zip(states).filter_map(|(id, it)| Some((id.into(), it?)));
    let states = states.collect();
    let (mut deleted, mut inserted) = counts::updates(&snapshot, batch.records()).await?;
    let (records, named) = batch.corrections();
    inserted.extend(corrections::resolve(&snapshot, records, named, events_before).await?);
    // The timeline has rows for later times only if the chain's clock has been set back.
    let later = batch.timeline_key().map(|key| key..keys::timeline(i64::MAX));
    let later = snapshot.scan(Vec::from_iter(later), Order::Ascending, usize::MAX).await?;
    deleted.extend(later.into_iter().flatten().map(|row| row.key));
    snapshot.close().await;

    let mut lists = std::mem::take(unmerged);
    let finish =
        move || (batch.finish(states, (deleted, inserted), &mut lists, rand::random()), lists);
    let (write, lists) = blocking(finish).await;
    let appended = Appended { height: write.position.height, due: Due::of(&write) };
    let is_written = store.write(write).await?;
    if is_written {
        *unmerged = lists;
    }
    Ok(is_written.then_some(appended))
}

/// Receives block `next`, and advances `next`. It is safe to cancel.
async fn receive(stream: &mut Blocks, next: &mut u64) -> Result<Block, Fault> {
    let block = stream.try_next().await?.ok_or(deliver::Error::Ended)?.block;
    let is_next = block.header.as_ref().is_some_and(|header| header.number == *next);
    if !is_next || block::statuses(&block).len() != block::entries(&block).len() {
        return Err(Fault::WrongBlock(*next));
    }
    *next += 1;
    Ok(block)
}

/// Returns the part of the consecutive `blocks` that continues the index, after checking that the
/// index holds the same chain. A block's hash covers all earlier blocks, so one comparison suffices.
async fn new_blocks<'a>(
    snapshot: &Snapshot,
    blocks: &'a [Block],
) -> Result<&'a [Block], store::Error> {
    let Some(known) = snapshot.position.height.checked_sub(block::number(&blocks[0]).0) else {
        return Ok(&[]);
    };
    let (known, new) = blocks.split_at(blocks.len().min(known as usize));
    let shared = match known.last().and_then(|last| last.header.as_ref()) {
        Some(header) => Some((header.number, block::hash(header).to_vec())),
        None => (new[0].header.as_ref())
            .and_then(|it| Some((it.number.checked_sub(1)?, it.previous_hash.to_vec()))),
    };
    if let Some((number, hash)) = shared
        && reader::block(snapshot, number).await?.hash[..] != hash
    {
        return Err(forked(number));
    }
    if let Some(unfinished) = snapshot.position.unfinished
        && let Some(header) = new.first().and_then(|next| next.header.as_ref())
        && block::hash(header) != unfinished.hash
    {
        return Err(forked(header.number));
    }
    Ok(new)
}

fn forked(number: u64) -> store::Error {
    let why = format!("its block {number} is not the sidecar's, so it is of another chain or fork");
    store::Error::Unusable(why)
}
