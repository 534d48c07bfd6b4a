//! One replica's copy of the chain: the applied [`State`] in memory, and the [`ChainStore`] on disk.
//!
//! Only Raft's state machine changes it. An envelope enters the chain store before it leaves the
//! backlog, so a reader that checks the backlog first and the chain store second cannot miss it.

use std::{sync::Arc, time::SystemTime};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use selvage_core::{ChainConfig, Sealed, State, Unsealed, event_count, values};
use selvage_ledger::{BlockNumber, TxId, block};
use selvage_policy::ChannelConfig;
use selvage_proof::ConfigPath;
use selvage_proto::selvage::v1::raft::{Cut, Extent, Snapshot, entry::Kind};
use selvage_task::blocking;
use selvage_telemetry::trace::Context;
use tokio::sync::watch;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{
    Error, Lookup, Unavailable, Verdict,
    backpressure::{AdmissionQueue, Load},
    chain_store::ChainStore,
    clock::monotonic_now,
    error::Halt,
    setup::Setup,
    spans::TraceCache,
};

/// How far the replica has applied the journal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The index of the last applied journal entry.
    pub(crate) index: u64,
    pub(crate) extent: Extent,
    /// The height after the last block that calls for a purge of erased values.
    pub(crate) purge_height: u64,
    /// The bytes of journal applied since the replica started.
    pub(crate) journal_bytes: u64,
}

pub(crate) struct ReplicaLedger {
    pub(crate) setup: Arc<Setup>,
    pub(crate) chain_store: ChainStore,
    pub(crate) admission_queue: AdmissionQueue,
    pub(crate) halt: Halt,
    state: RwLock<State>,
    progress: watch::Sender<Progress>,
    pub(crate) traces: Mutex<TraceCache>,
    /// A height of the chain store, and the config blocks below it.
    pub(crate) config_path: Mutex<Option<(u64, ConfigPath)>>,
    /// Tells the supervisor that the files are closed when it is dropped, so it must be the last
    /// field.
    _open: TaskTrackerToken,
}

/// Returns the newest config in `chain_store`, unless a block is damaged. Performs blocking I/O.
fn stored_config(chain_store: &ChainStore) -> Option<ChannelConfig> {
    let newest = BlockNumber::last_of(chain_store.extent().blocks)?;
    let block = chain_store.block(chain_store.last_config(newest).ok()??).ok()??;
    ChannelConfig::from_block(&block).ok()
}

impl ReplicaLedger {
    /// Creates a ledger whose state is at block 0, even if `chain_store` holds more. Raft then installs
    /// the snapshot and replays the journal.
    pub(crate) fn new(
        setup: Arc<Setup>,
        chain_store: ChainStore,
        halt: Halt,
        open: TaskTrackerToken,
    ) -> Self {
        setup.keyring.restart(stored_config(&chain_store));
        Self {
            admission_queue: AdmissionQueue::new(setup.config.batching.queue_capacity),
            state: RwLock::new(State::new(setup.identity.genesis(), setup.identity.namespace())),
            progress: watch::Sender::default(),
            traces: Mutex::default(),
            config_path: Mutex::default(),
            setup,
            chain_store,
            halt,
            _open: open,
        }
    }

    pub(crate) fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    pub(crate) fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Runs `look` on a thread that may block, and [reports](Self::report) its error.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        look: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let ledger = Arc::clone(self);
        blocking(move || look(&ledger).map_err(|error| ledger.report(error))).await
    }

    /// Handles a failed read, and returns the error for the client. A damaged index restarts the
    /// replica, which rebuilds it. A damaged record fails only the requests that need it, and the
    /// repair task logs it.
    pub(crate) fn report(&self, error: Error) -> Unavailable {
        let unavailable = Unavailable(error.explained());
        match error {
            Error::Index(_) => drop(self.halt.raise(error)),
            Error::ViewsBehind | Error::Cancelled | Error::Archive(_) => {}
            _ if error.is_repairable() => {}
            _ => tracing::error!(chain = self.setup.name, "{unavailable}"),
        }
        unavailable
    }

    /// Returns every record of `id`: the envelope that is pending or in a block, and then the
    /// rejections, oldest first. An envelope that is just being sealed may be listed twice.
    /// Performs blocking I/O.
    pub(crate) fn records(&self, id: TxId<'_>) -> Result<Vec<Lookup>, Error> {
        Ok(self.pending(id).into_iter().chain(self.chain_store.records(id)?).collect())
    }

    /// Returns the envelope with this id that is waiting for its verdict, if there is one.
    pub(crate) fn pending(&self, id: TxId<'_>) -> Option<Lookup> {
        let envelope = self.state().unsealed(&id).map(|unsealed| unsealed.envelope().clone());
        envelope.map(|envelope| Lookup { envelope, verdict: Verdict::Pending })
    }

    /// Applies a journal entry, and returns whether it took effect. Performs blocking I/O.
    pub(crate) fn apply(&self, entry: Kind) -> Result<bool, Error> {
        let Some(transition) = self.state().plan(entry, monotonic_now())? else { return Ok(false) };
        if let Some(sealed) = transition.records() {
            self.store(sealed)?;
        }
        self.state.write().commit(transition);
        Ok(true)
    }

    /// Adds the blocks and rejections of a Seal entry to the chain store.
    fn store(&self, Sealed { seal, blocks, rejections }: &Sealed) -> Result<(), Error> {
        let added = self.chain_store.add_rejections(seal.rejections, rejections)?;
        let rejected = rejections.iter().rev().take(added).map(|it| event_count(&it.envelope));
        self.setup.metrics.rejected.inc_by(rejected.sum::<usize>() as u64);
        // The values go first, because a reader may look for them as soon as their block is stored.
        if let Some((last, _)) = blocks.last() {
            let records = blocks
                .iter()
                .filter_map(|(block, submitted)| values::record(block::number(block).0, submitted));
            self.chain_store.values.add(&Vec::from_iter(records), block::number(last).0 + 1)?;
        }
        for ((block, submitted), cut) in blocks.iter().zip(&seal.cuts) {
            let began = SystemTime::now();
            // The keys change before the state does, so nobody signs a later block with the old ones.
            let is_config = ChainConfig::is_changed_by(block);
            if is_config {
                self.setup.keyring.follow(Some(block))?;
            }
            // The trace contexts go first, because Deliver may read the block as soon as it is stored.
            self.traces.lock().add(block::number(block), cut, submitted);
            self.chain_store.keep_corrected_views(block::number(block), cut);
            if self.chain_store.add_block(block, submitted)? && !submitted.is_empty() {
                self.record(cut, submitted, began);
            }
            // A replica that starts again learns from this block which keys are retired.
            if is_config {
                self.chain_store.sync_records()?;
            }
        }
        Ok(())
    }

    /// Records the span and the metrics for a block that has just been stored.
    fn record(&self, cut: &Cut, submitted: &[Arc<Unsealed>], began: SystemTime) {
        Context::parse(&cut.traceparent).map(|block| block.child("ordering.store").since(began));
        let (metrics, now) = (&self.setup.metrics, self.setup.now_micros());
        metrics.blocks.inc();
        let events = submitted.iter().map(|it| it.content.events().len().max(1));
        metrics.committed.inc_by(events.sum::<usize>() as u64);
        metrics.batch_size.observe(submitted.len() as f64);
        for admitted in submitted.iter().map(|it| &it.admitted) {
            metrics.latency.observe(now.saturating_sub(admitted.received_micros) as f64 / 1e6);
        }
    }

    /// Replaces the state with a snapshot's. The chain store must already hold the blocks and
    /// rejections up to the snapshot. Performs blocking I/O.
    pub(crate) fn restore(&self, snapshot: Snapshot) -> Result<(), Error> {
        let state = State::restore(snapshot, self.setup.identity.namespace(), monotonic_now())?;
        let (has, needs) = (self.chain_store.extent(), state.extent());
        let lacking = [
            ("blocks", has.blocks..needs.blocks),
            ("rejections", has.rejections..needs.rejections),
        ];
        if let Some((name, numbers)) = lacking.into_iter().find(|(_, it)| !it.is_empty()) {
            return Err(Error::StoreCutShort(self.setup.directory.path().join(name), numbers));
        }
        self.chain_store.values.check_covers(state.values.start..state.values.end)?;
        if !self.chain_store.has_head(&state.head)? {
            return Err(Error::Inconsistent(
                "the block store and the snapshot disagree on a block",
            ));
        }
        self.setup.keyring.follow(state.config.latest.as_deref())?;
        *self.state.write() = state;
        Ok(())
    }

    /// Wakes the tasks that wait for progress. The journal is now applied up to `index`, and
    /// `bytes` of it are new since the last call.
    pub(crate) fn publish(&self, index: u64, bytes: u64) {
        let (extent, purge_height, load, accepted) = {
            let state = self.state();
            let envelopes = state.backlog.iter().len();
            (
                state.extent(),
                state.values.purge_height,
                Load { envelopes, bytes: state.backlog.bytes() },
                state.accepted,
            )
        };
        self.set_load(load, accepted);
        self.progress.send_modify(|progress| {
            *progress = Progress {
                index,
                extent,
                purge_height,
                journal_bytes: progress.journal_bytes + bytes,
            };
        });
    }

    fn set_load(&self, load: Load, accepted: u64) {
        let before = self.admission_queue.set_backlog(load, accepted);
        self.setup.metrics.unsealed.inc_by(load.envelopes as i64 - before.envelopes as i64);
    }
}

impl Drop for ReplicaLedger {
    fn drop(&mut self) {
        self.set_load(Load::default(), 0);
    }
}
