//! What the log's task shares with the requests that read the log. It outlives a replica's restarts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use selvage_config::Ordering;
use selvage_proto::selvage::v1::{WitnessReport, Witnessing};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, timeout},
};

use super::{
    settings::{WitnessSettingsError, Witnesses},
    tree::Tree,
    witnessed::Witnessed,
};
use crate::{Unavailable, replica::Replica};

/// How long a request waits for a quorum, and then for the tree to catch up.
const WAIT_MAX: Duration = Duration::from_secs(5);
/// How many tiles are read at a time. Anyone may ask for one, so this bounds the threads they use.
const TILE_READS_MAX: usize = 2;

/// One replica's view of a chain's transparency log.
pub(crate) struct ChainLog {
    pub(super) witnesses: Option<Witnesses>,
    pub(super) view: watch::Sender<View>,
    pub(super) started: Instant,
    pub(super) tile_reads: Semaphore,
    /// How many read barriers have begun.
    barriers: AtomicU64,
    /// The number and outcome of the last barrier that has ended. It is locked during a barrier.
    last_barrier: Mutex<(u64, Result<(), Unavailable>)>,
}

#[derive(Default)]
pub(super) struct View {
    /// The tree, while its files are open.
    pub(super) tree: Option<Tree>,
    /// Why the tree does not follow the blocks, if it has failed to.
    pub(super) problem: Option<String>,
    pub(super) witnessed: Option<Arc<Witnessed>>,
    /// The outcome of the leader's last request to each witness.
    pub(super) reports: Vec<WitnessReport>,
}

impl ChainLog {
    pub(crate) fn new(config: &Ordering) -> Result<Self, WitnessSettingsError> {
        Ok(Self {
            witnesses: Witnesses::new(config)?,
            view: watch::Sender::default(),
            started: Instant::now(),
            tile_reads: Semaphore::new(TILE_READS_MAX),
            barriers: AtomicU64::new(0),
            last_barrier: Mutex::new((0, Ok(()))),
        })
    }

    pub(super) fn tree(&self) -> Option<Tree> {
        self.view.borrow().tree.clone()
    }

    pub(super) fn witnessed(&self) -> Option<Arc<Witnessed>> {
        self.view.borrow().witnessed.clone()
    }

    /// Returns what this replica tells the others, and the operator, about the witnesses.
    pub(crate) fn witnessing(&self) -> Option<Witnessing> {
        self.witnesses.as_ref()?;
        let view = self.view.borrow();
        let last = view.witnessed.as_ref().map(|it| it.encode()).unwrap_or_default();
        Some(Witnessing { witnesses: view.reports.clone(), ..last })
    }

    /// Waits until `replica` has every block that any replica had when the call began. Concurrent
    /// calls share a barrier, so a flood of requests sends the leader only one at a time.
    pub(super) async fn catch_up(&self, replica: &Replica) -> Result<(), Unavailable> {
        let begun = self.barriers.load(SeqCst);
        let mut last = self.last_barrier.lock().await;
        if last.0 <= begun {
            let number = self.barriers.fetch_add(1, SeqCst) + 1;
            *last = (number, replica.catch_up(WAIT_MAX).await);
        }
        last.1.clone()
    }

    /// Waits briefly until the tree has `height` blocks, and returns it.
    pub(super) async fn tree_with(&self, height: u64) -> Result<Tree, Unavailable> {
        let size = |view: &View| view.tree.as_ref().map_or(0, |tree| tree.size);
        let mut views = self.view.subscribe();
        drop(timeout(WAIT_MAX, views.wait_for(|view| size(view) >= height)).await);
        let view = views.borrow();
        view.tree.clone().filter(|tree| tree.size >= height).ok_or_else(|| {
            Unavailable(format!(
                "the replica's transparency log has {} of the {height} blocks so far",
                size(&view)
            ))
        })
    }

    /// Makes `candidate` the witnessed checkpoint, if it is newer than the current one and belongs
    /// to the tree.
    pub(super) async fn adopt(&self, candidate: Witnessed) {
        let rank = |it: &Witnessed| (it.head.size, it.time_micros);
        let (candidate, Some(tree)) = (Arc::new(candidate), self.tree()) else { return };
        let checked = Arc::clone(&candidate);
        if tree.read(move |tree| checked.belongs_to(tree)).await != Ok(true) {
            return;
        }
        self.view.send_if_modified(|view| {
            let is_news = view.witnessed.as_ref().is_none_or(|it| rank(it) < rank(&candidate))
                && view.tree.as_ref().is_some_and(|tree| tree.origin == candidate.origin);
            if is_news {
                view.witnessed = Some(candidate);
            }
            is_news
        });
    }
}
