//! The task that keeps the log's files in step with the blocks, and rebuilds them after damage.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use selvage_core::Head;
use selvage_ledger::BlockNumber;
use selvage_proof::Hex;
use selvage_storage::Directory;
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    share,
    signing::require_level,
    state::ChainLog,
    store::TreeStore,
    tree::Tree,
    witnessed::{DIRECTORY, Witnessed},
};
use crate::{Error, ledger::ReplicaLedger, replica::Replica, supervisor::Run};

/// The pause after the tree has caught up, so that a busy chain's blocks are added in batches.
const BATCH_PAUSE: Duration = Duration::from_millis(50);
/// The most blocks that one batch adds.
const BATCH_BLOCKS_MAX: usize = 256;
/// How often a growing tree is synced. What a power cut takes is added again from the blocks.
const SYNC_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The scrub reads this many records, and then pauses.
const SCRUB_RECORDS: u64 = 500;
const SCRUB_PAUSE: Duration = Duration::from_millis(60);
/// The pause between two complete scrubs.
const SCRUB_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// The log's open files.
struct Files {
    /// Every write holds this lock, also that of the witnessed checkpoint.
    store: Mutex<TreeStore>,
    directory: Directory,
    /// The supervisor waits until the ledger is dropped, so this must be the last field.
    ledger: Arc<ReplicaLedger>,
}

/// Keeps the log while each run of the replica lasts. Returns once the chain has shut down.
pub(crate) async fn run(log: Arc<ChainLog>, mut runs: watch::Receiver<Run>) {
    loop {
        let run = runs.borrow_and_update().clone();
        if let Run::Up(replica) = run {
            replica.ledger.halt.token.run_until_cancelled(keep(&log, &replica)).await;
            log.view.send_modify(|view| view.tree = None);
        }
        if runs.changed().await.is_err() {
            return;
        }
    }
}

/// Opens the files and works with them, again after each failure.
async fn keep(log: &Arc<ChainLog>, replica: &Replica) -> Infallible {
    let ledger = &replica.ledger;
    let directory = ledger.setup.directory.join(DIRECTORY);
    // A replica without a leader may not know the format level, but an existing log proves it.
    let (listed, mut progress) = (directory.clone(), ledger.progress());
    if !blocking(move || listed.list().is_ok_and(|names| !names.is_empty())).await {
        while require_level(&ledger.state()).is_err() {
            progress.changed().await.expect("the ledger holds the sender");
        }
    }
    let mut is_damaged = false;
    loop {
        let Err(error) = work(log, replica, &directory, &mut is_damaged).await;
        let problem = Causes(&error).to_string();
        if log.view.borrow().problem.as_ref() != Some(&problem) {
            tracing::warn!(chain = ledger.setup.name, "the transparency log is behind: {problem}");
        }
        log.view.send_modify(|view| view.problem = Some(problem));
        sleep(RETRY_PAUSE).await;
    }
}

/// Works until a write fails. `is_damaged` says whether the tree must be deleted first.
async fn work(
    log: &Arc<ChainLog>,
    replica: &Replica,
    directory: &Directory,
    is_damaged: &mut bool,
) -> Result<Infallible, Error> {
    let (own, ledger, directory) =
        (Arc::clone(log), Arc::clone(&replica.ledger), directory.clone());
    let must_clear = *is_damaged;
    let (files, stored) = blocking(move || open(&own, ledger, directory, must_clear)).await?;
    *is_damaged = false;
    let (files, tree) = (Arc::new(files), stored.tree);
    let witness = async {
        match &log.witnesses {
            Some(witnesses) => share::run(log, witnesses, replica).await,
            None => pending().await,
        }
    };
    tokio::select! {
        failed = follow(log, &files, stored.witnessed) => failed,
        failed = save_witnessed(log, &files) => failed,
        never = witness => match never {},
        never = scrub(&tree) => match never {},
        () = tree.damaged.cancelled() => {
            *is_damaged = true;
            log.view.send_modify(|view| view.tree = None);
            Err(tree.records.corrupt("a record cannot be read, so the log is rebuilt").into())
        }
    }
}

/// What the files held when they were opened.
struct Stored {
    tree: Tree,
    witnessed: Option<Arc<Witnessed>>,
}

/// Performs blocking I/O.
fn open(
    log: &ChainLog,
    ledger: Arc<ReplicaLedger>,
    directory: Directory,
    must_clear: bool,
) -> Result<(Files, Stored), Error> {
    if must_clear {
        TreeStore::clear(&directory)?;
    }
    let (chain_store, genesis) =
        (&ledger.chain_store, Hex(Head::of(ledger.setup.identity.genesis()).hash));
    let store = TreeStore::open(&directory, genesis, chain_store.extent().blocks, |it| {
        Ok(chain_store.leaf(it)?.map(|(entry, _)| entry))
    })?;
    let loaded = log.witnesses.as_ref().map(|it| Witnessed::load(&directory, &it.policy));
    let loaded = loaded.transpose()?.flatten().map(Arc::new);
    let stored = Stored { tree: store.tree(), witnessed: log.witnessed().or(loaded) };
    Ok((Files { store: Mutex::new(store), directory, ledger }, stored))
}

/// Adds each new block to the tree. `unchecked` is the witnessed checkpoint from before the files
/// were opened. It is kept if it belongs to the tree, once that is large enough to tell.
async fn follow(
    log: &ChainLog,
    files: &Arc<Files>,
    mut unchecked: Option<Arc<Witnessed>>,
) -> Result<Infallible, Error> {
    let (mut progress, mut synced) = (files.ledger.progress(), Instant::now());
    loop {
        progress.mark_unchanged();
        let (own, must_sync) = (Arc::clone(files), synced.elapsed() >= SYNC_INTERVAL);
        let (tree, is_current) = blocking(move || own.add_blocks(must_sync)).await?;
        if must_sync {
            synced = Instant::now();
        }
        let mut checked = None;
        if let Some(old) = unchecked.take_if(|old| old.head.size <= tree.size) {
            let belongs = move |tree: &Tree| Ok(old.belongs_to(tree)?.then_some(old));
            checked = Some(tree.read(belongs).await.ok().flatten());
        }
        let size = tree.size;
        log.view.send_modify(|view| {
            let witnessed = checked.unwrap_or_else(|| view.witnessed.take());
            view.witnessed = witnessed.filter(|it| it.head.size > size || it.origin == tree.origin);
            (view.tree, view.problem) = (Some(tree), None);
        });
        if is_current {
            sleep(BATCH_PAUSE).await;
            while files.ledger.chain_store.extent().blocks <= size {
                progress.changed().await.expect("the ledger holds the sender");
            }
        }
    }
}

impl Files {
    /// Adds a batch of blocks. Returns the tree, and whether it has all the blocks that there were.
    /// Performs blocking I/O.
    fn add_blocks(&self, must_sync: bool) -> Result<(Tree, bool), Error> {
        let (mut store, chain_store) = (self.store.lock(), &self.ledger.chain_store);
        let height = chain_store.extent().blocks;
        for number in (store.size()..height).take(BATCH_BLOCKS_MAX).map(BlockNumber) {
            let Some((entry, is_restore)) = chain_store.leaf(number)? else { break };
            store.append(entry, is_restore)?;
        }
        if must_sync {
            store.sync()?;
        }
        Ok((store.tree(), store.size() >= height))
    }
}

/// Stores each new witnessed checkpoint.
async fn save_witnessed(log: &ChainLog, files: &Arc<Files>) -> Result<Infallible, Error> {
    let (mut views, mut saved) = (log.view.subscribe(), None::<Arc<Witnessed>>);
    loop {
        let is_new = |it: &Arc<Witnessed>| saved.as_ref().is_none_or(|old| !Arc::ptr_eq(old, it));
        let Some(witnessed) = log.witnessed().filter(is_new) else {
            views.changed().await.expect("the log holds the sender");
            continue;
        };
        saved = Some(Arc::clone(&witnessed));
        let files = Arc::clone(files);
        blocking(move || {
            let _writing = files.store.lock();
            witnessed.save(&files.directory)
        })
        .await?;
    }
}

/// Reads every record after the start and then periodically, to find damage before a client does.
async fn scrub(tree: &Tree) -> Infallible {
    loop {
        let end = tree.records.numbers().end;
        for first in (0..end).step_by(SCRUB_RECORDS as usize) {
            sleep(SCRUB_PAUSE).await;
            let mut numbers = first..end.min(first + SCRUB_RECORDS);
            // The read itself reports any damage.
            let _ = tree.read(move |tree| numbers.try_for_each(|it| tree.leaf(it).map(drop))).await;
        }
        sleep(SCRUB_INTERVAL).await;
    }
}
