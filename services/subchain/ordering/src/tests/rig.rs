//! The test fixture: replicas that can crash, on an in-memory network that can be partitioned.

pub(super) mod sandboxed;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use selvage_archive::Archive;
use selvage_config::{ByteSize, Interval, Ordering};
use selvage_core::id_of;
use selvage_event::{Event, Expected, Group};
use selvage_identity::ChainIdentity;
use selvage_ledger::{BlockNumber, Height, TxId, block};
use selvage_proto::{
    applicationpb::Endorsements,
    common::Block,
    selvage::v1::{
        cross::{CommitMessage, CommitReply},
        raft::{Request, Response},
    },
};
use selvage_storage::Directory;
use selvage_testkit::{MemoryBucket, MemoryDisk, PATIENCE, eventually, within};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::{
    Admission, Candidate, Chain, Draft, Error, FORMAT_LEVEL, Finalizer, Hooks, Verdict,
    clock::{Clock, Reading},
    founding,
    keyring::Keyring,
    metrics::Metrics,
    rule_threads::RuleThreads,
    rules_in_force::RuleCache,
    setup::Setup,
    transport::{CrossChainTransport, Transport},
};

pub(super) static IDENTITY: LazyLock<ChainIdentity> =
    LazyLock::new(|| ChainIdentity::generate("test", "localhost:7050", &[]).unwrap());

/// The wall clock at the start of a test, in seconds.
pub(super) const EPOCH: u64 = 1_800_000_000;

/// Returns an event about `entity`. Another event with the same id is a retry if it has the same
/// `content`.
pub(super) fn event(id: &str, entity: &str, content: &str) -> Event {
    Event {
        id: id.into(),
        entity: entity.into(),
        json: Bytes::copy_from_slice(content.as_bytes()),
        expected: Expected::Anything,
        fingerprint: Sha256::digest(content).into(),
        nonce: None,
        signed_at: None,
        group_id: None,
        correction: None,
    }
}

pub(super) fn wrap(event: &Event) -> Bytes {
    event.wrap("test", "events", |_| Endorsements::default())
}

/// Returns the envelope of an atomic group of `events`. Each gets its id as its entity.
pub(super) fn wrap_group(events: impl IntoIterator<Item = Event>) -> Bytes {
    let events = events.into_iter().map(|it| Event { entity: it.id.clone(), ..it });
    Group::new(events.collect()).unwrap().wrap("test", "events", |_| Endorsements::default())
}

/// Returns the envelope of an atomic group of ordinary events.
pub(super) fn group(ids: &[&str]) -> Bytes {
    wrap_group(ids.iter().map(|id| event(id, "", "{}")))
}

/// Returns the envelope of an ordinary event.
pub(super) fn entry(id: &str) -> Bytes {
    wrap(&event(id, "parcel", "{}"))
}

/// Returns `count` ids: `prefix-0`, `prefix-1` and so on.
pub(super) fn ids(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}-{number}")).collect()
}

/// Submits new events, all of which must be accepted.
pub(super) async fn accept(chain: &Chain, ids: &[impl AsRef<str>]) {
    let submissions = ids.iter().map(|id| entry(id.as_ref()).into()).collect();
    assert_eq!(chain.submit_all(submissions).await, vec![Admission::Accepted; ids.len()]);
}

/// Retries an event until it is acknowledged.
pub(super) async fn retry_until_acknowledged(chain: &Chain, id: &str) -> Admission {
    let acknowledged = |it: &_| matches!(it, Admission::Accepted | Admission::Duplicate);
    eventually("an acknowledgement", async || {
        Some(chain.submit(entry(id)).await).filter(acknowledged)
    })
    .await
}

pub(super) async fn verdict(chain: &Chain, id: &str) -> Verdict {
    chain.wait(TxId(id), PATIENCE).await.unwrap().unwrap().verdict
}

pub(super) fn at(block: u64, index: u32) -> Verdict {
    Verdict::Ordered(Height::new(BlockNumber(block), index))
}

/// Waits until nothing is unsealed, and returns every block.
pub(super) async fn blocks(chain: &Chain) -> Vec<Block> {
    eventually("every verdict", async || {
        chain.replica().ok()?.catch_up(chain.leader_timeout()).await.ok()?;
        (chain.stats().unsealed == 0).then_some(())
    })
    .await;
    let mut blocks = Vec::new();
    for number in 0..chain.stats().height {
        blocks.push(chain.block(BlockNumber(number)).await.unwrap().unwrap());
    }
    blocks
}

/// Returns the ids in each block, except for the two blocks that every chain starts with.
pub(super) async fn ordered(chain: &Chain) -> Vec<Vec<String>> {
    let ids = |block| block::entries(block).iter().map(|entry| id_of(entry).into()).collect();
    blocks(chain).await[2..].iter().map(ids).collect()
}

/// Rejects the ids that start with `bad`.
pub(super) fn no_bad_ids(candidate: &Candidate) -> Result<(), String> {
    if candidate.id.starts_with("bad") { Err("a bad id".into()) } else { Ok(()) }
}

/// A finalizer that fails until it is opened, so that accepted envelopes stay unsealed.
#[derive(Default)]
pub(super) struct Gate(AtomicBool);

impl Gate {
    pub(super) fn open(&self) {
        self.0.store(true, SeqCst);
    }
}

impl Finalizer for Gate {
    fn finalize(&self, _: &Draft<'_>) -> Result<Vec<Bytes>, String> {
        if self.0.load(SeqCst) { Ok(Vec::new()) } else { Err("the gate is shut".into()) }
    }
}

#[derive(Default)]
pub(super) struct Network {
    listeners: Mutex<HashMap<String, Chain>>,
    cut_off: Mutex<BTreeSet<String>>,
    /// The pairs of addresses that cannot reach each other.
    severed: Mutex<BTreeSet<BTreeSet<String>>>,
    /// Decides whether each cross-chain message gets through. It is called again for the answer.
    pub(super) filter: Mutex<Option<Filter>>,
    letters: AtomicUsize,
}

pub(super) type Filter = Box<dyn FnMut(&CommitMessage, Option<&CommitReply>) -> bool + Send>;

/// One process's end of the network.
struct Link {
    network: Arc<Network>,
    address: String,
    alive: AtomicBool,
}

impl Transport for Link {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: Request,
        timeout: Duration,
    ) -> BoxFuture<'a, tonic::Result<Response>> {
        Box::pin(
            self.exchange(
                address,
                timeout,
                |callee| async move { Some(callee.answer(request).await) },
            ),
        )
    }
}

/// Every chain on the network is a peer of every other. Messages go to a chain's replicas in turn.
impl CrossChainTransport for Link {
    fn is_peer(&self, _: &str) -> bool {
        true
    }

    fn send(&self, message: CommitMessage) -> BoxFuture<'_, tonic::Result<CommitReply>> {
        let listeners = self.network.listeners.lock();
        let replicas = listeners.iter().filter(|(_, chain)| chain.name() == message.destination);
        let replicas: BTreeSet<_> = replicas.map(|(address, _)| address.clone()).collect();
        let turn = self.network.letters.fetch_add(1, SeqCst) % replicas.len().max(1);
        let address = replicas.into_iter().nth(turn).unwrap_or_default();
        let deliver = move |callee: Chain| async move {
            let passes = |answer: Option<&CommitReply>| {
                self.network.filter.lock().as_mut().is_none_or(|filter| filter(&message, answer))
            };
            passes(None).then_some(())?;
            let answer = callee.receive(message.clone()).await;
            Some(answer).filter(|answer| answer.as_ref().map_or(true, |it| passes(Some(it))))
        };
        Box::pin(async move { self.exchange(&address, Duration::from_secs(2), deliver).await })
    }
}

impl Link {
    async fn exchange<T, F: Future<Output = Option<tonic::Result<T>>>>(
        &self,
        address: &str,
        timeout: Duration,
        ask: impl FnOnce(Chain) -> F,
    ) -> tonic::Result<T> {
        let passes = move || {
            let cut_off = self.network.cut_off.lock();
            self.alive.load(SeqCst)
                && !cut_off.contains(address)
                && !cut_off.contains(&self.address)
                && !self
                    .network
                    .severed
                    .lock()
                    .contains(&[address.into(), self.address.clone()].into())
        };
        let exchange = async move {
            sleep(Duration::from_millis(1)).await;
            let callee = self.network.listeners.lock().get(address).cloned().filter(|_| passes());
            match callee {
                Some(callee) => ask(callee).await.filter(|_| passes()),
                None => None,
            }
        };
        // A lost call gets no error before its timeout, as when a machine loses power.
        let deadline = Instant::now() + timeout;
        if let Ok(Some(answer)) = tokio::time::timeout_at(deadline, exchange).await {
            return answer;
        }
        tokio::time::sleep_until(deadline).await;
        Err(Status::deadline_exceeded("no answer"))
    }
}

/// A simulated machine with a volume, on which a replica can be started.
pub(super) struct Node {
    pub(super) address: String,
    pub(super) disk: MemoryDisk,
    /// The bucket in which the chain has its archive, if it has one.
    pub(super) bucket: Option<MemoryBucket>,
    pub(super) config: Ordering,
    /// The identity that the node's next start finds.
    pub(super) identity: ChainIdentity,
    pub(super) hooks: Hooks,
    pub(super) metrics: Metrics,
    /// The true time, in seconds. It stands still unless a test changes it.
    pub(super) clock: Arc<AtomicU64>,
    /// How many seconds the wall clock is ahead of the true time. The monotonic clock is always
    /// right.
    pub(super) clock_error: Arc<AtomicI64>,
    pub(super) known_format_level: u32,
    link: Arc<Link>,
    has_started: AtomicBool,
}

impl Default for Node {
    fn default() -> Self {
        Self::new(&Arc::default(), "alone:7050")
    }
}

impl Node {
    pub(super) fn new(network: &Arc<Network>, address: &str) -> Self {
        let link =
            Link { network: Arc::clone(network), address: address.into(), alive: true.into() };
        Self {
            address: address.into(),
            disk: MemoryDisk::default(),
            bucket: None,
            config: Ordering { chain: "test".into(), ..Ordering::default() },
            identity: IDENTITY.clone(),
            hooks: Hooks::default(),
            metrics: Metrics::default(),
            clock: Arc::new(EPOCH.into()),
            clock_error: Arc::default(),
            link: Arc::new(link),
            known_format_level: FORMAT_LEVEL,
            has_started: false.into(),
        }
    }

    pub(super) fn gate(&mut self) -> Arc<Gate> {
        let gate = Arc::new(Gate::default());
        self.hooks.finalizer = Some(gate.clone());
        gate
    }

    /// Configures the node to take snapshots and purge its journal very often.
    pub(super) fn keep_little_journal(&mut self) {
        (self.config.journal.snapshot_bytes, self.config.journal.kept_entries) = (2000, 2);
    }

    /// Configures the node to archive its chain in `bucket`, and to prune all that it can.
    pub(super) fn archive_in(&mut self, bucket: &MemoryBucket) {
        let archive = &mut self.config.archive;
        (archive.keep_bytes, archive.segment_bytes) = (ByteSize(0), ByteSize(4 << 10));
        (archive.interval, self.bucket) = (Interval::millis(500), Some(bucket.clone()));
    }

    pub(super) fn setup(&self) -> Setup {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (clock, error) = (Arc::clone(&self.clock), Arc::clone(&self.clock_error));
        let read = move || {
            let monotonic = clock.load(SeqCst) as i64 * 1_000_000;
            Reading { wall: monotonic + error.load(SeqCst) * 1_000_000, monotonic }
        };
        Setup {
            name: self.config.chain.clone(),
            config: self.config.clone(),
            identity: self.identity.clone(),
            keyring: Keyring::new(&self.identity, None),
            hooks: self.hooks.clone(),
            rules: RuleCache::new(&self.config).unwrap(),
            rule_threads: RuleThreads::new(),
            directory: Directory::new(self.disk.clone(), "/chain"),
            archive: self.bucket.as_ref().map(|bucket| {
                // A killed replica's tasks run on until they touch the disk, so they must be cut off.
                let link = Arc::clone(&self.link);
                let bucket = bucket.bucket_while(move || link.alive.load(SeqCst));
                Archive::new(bucket.join(&self.config.chain))
            }),
            pending_founding: Default::default(),
            clock: Clock::new(read),
            next_id: NEXT_ID.fetch_add(1, SeqCst).into(),
            reported_members: Default::default(),
            election_doublings: Default::default(),
            known_format_level: self.known_format_level,
            transport: self.link.clone(),
            cross_transport: self.link.clone(),
            metrics: self.metrics.clone(),
        }
    }

    /// Founds the chain as `selvage chain init` does, if this node is the first peer and has never
    /// started.
    pub(super) fn found_if_first(&self) {
        let (setup, cluster) = (self.setup(), &self.config.cluster);
        let is_first = cluster.peers.first().is_none_or(|first| first.to_string() == self.address);
        if !self.has_started.swap(true, SeqCst) && is_first && !cluster.managed {
            founding::found(&setup.directory, &IDENTITY, setup.fresh_id(), &self.address).unwrap();
        }
    }

    pub(super) async fn start(&self) -> Result<Chain, Error> {
        self.found_if_first();
        let chain = Chain::start(self.setup()).await?;
        self.link.network.listeners.lock().insert(self.address.clone(), chain.clone());
        Ok(chain)
    }

    /// Starts the replica, and waits until it is ready.
    pub(super) async fn up(&self) -> Chain {
        let chain = self.start().await.unwrap();
        within("the chain to be ready", chain.ready()).await;
        chain
    }

    pub(super) fn chain(&self) -> Chain {
        self.link.network.listeners.lock()[&self.address].clone()
    }

    /// Gives the node an empty volume, on which its next start founds a new chain.
    pub(super) fn begin_anew(&mut self) {
        (self.disk, self.has_started) = Default::default();
    }

    /// Ends the process as `kill -9` does. Unsynced writes survive.
    pub(super) fn kill(&mut self) {
        self.crash_keeping(|| true);
    }

    /// Cuts the power. Unsynced writes are lost.
    pub(super) fn crash(&mut self) {
        self.crash_keeping(|| false);
    }

    /// Cuts the power, and calls `keep` to decide whether each unsynced sector survives.
    pub(super) fn crash_keeping(&mut self, keep: impl FnMut() -> bool) {
        self.link.alive.store(false, SeqCst);
        self.link.network.listeners.lock().remove(&self.address);
        self.disk = self.disk.cut_power_keeping(keep);
        self.link = Self::new(&self.link.network, &self.address).link;
    }

    pub(super) async fn restart(&mut self) -> Chain {
        self.crash();
        self.up().await
    }

    pub(super) fn set_cut_off(&self, cut_off: bool) {
        let mut all = self.link.network.cut_off.lock();
        if cut_off {
            all.insert(self.address.clone())
        } else {
            all.remove(&self.address)
        };
    }

    pub(super) fn sever_from(&self, other: &Self) {
        self.link
            .network
            .severed
            .lock()
            .insert([self.address.clone(), other.address.clone()].into());
    }

    /// Returns the path and the bytes of each journal segment, oldest first.
    pub(super) fn journal(&self) -> Vec<(std::path::PathBuf, Vec<u8>)> {
        let files = self.disk.files("/chain/journal").into_iter();
        files.filter(|(path, _)| path.extension().is_some_and(|it| it == "log")).collect()
    }

    /// Returns how often `text` occurs in the journal's segments.
    pub(super) fn journaled(&self, text: &str) -> usize {
        self.journal().iter().map(|(_, bytes)| occurrences(bytes, text)).sum()
    }

    /// Returns whether any of the node's files contains `text`.
    pub(super) fn holds(&self, text: &str) -> bool {
        self.disk.files("/").values().any(|bytes| occurrences(bytes, text) > 0)
    }

    /// Waits until more than `begun` syncs have started. It polls, because the paused clock stands
    /// still while a sync is held.
    pub(super) async fn sync_after(&self, begun: u64) {
        while self.disk.syncs() == begun {
            tokio::task::yield_now().await;
        }
    }
}

pub(super) fn occurrences(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).filter(|it| *it == text.as_bytes()).count()
}
