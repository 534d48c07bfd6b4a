//! One replica's copy of the chain: the applied [`State`] in memory, and the [`Archive`] on disk.
//!
//! Only Raft's state machine changes it. An envelope enters the archive before it leaves the
//! backlog, so whoever looks in the backlog first and the archive second cannot miss it.

use std::{sync::Arc, time::SystemTime};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use selvage_ledger::BlockNumber;
use selvage_proto::selvage::v1::raft::{Cut, Extent, Seal, Snapshot, entry::Kind};
use selvage_task::blocking;
use selvage_telemetry::trace::{Context, SpanExt};
use tokio::{sync::watch, time::Instant};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{
    Error, FORMAT_LEVEL, Found, Unavailable, Verdict,
    archive::Archive,
    error::Halt,
    room::{Load, Room},
    setup::Setup,
    spans::Kept,
    state::{Head, State, Unsealed},
};

/// How far the applied state is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The index of the last journal entry in it.
    pub(crate) index: u64,
    pub(crate) extent: Extent,
    /// The bytes of journal applied since the replica started.
    pub(crate) journal_bytes: u64,
}

pub(crate) struct ReplicaLedger {
    pub(crate) setup: Arc<Setup>,
    pub(crate) archive: Archive,
    pub(crate) room: Room,
    pub(crate) halt: Halt,
    state: RwLock<State>,
    progress: watch::Sender<Progress>,
    pub(crate) traces: Mutex<Kept>,
    /// Dropped last: it tells the supervisor that the files are closed.
    _open: TaskTrackerToken,
}

impl ReplicaLedger {
    /// A ledger at block 0, whatever `archive` holds.
    pub(crate) fn new(
        setup: Arc<Setup>,
        archive: Archive,
        halt: Halt,
        open: TaskTrackerToken,
    ) -> Self {
        Self {
            room: Room::new(setup.config.batching.queue_capacity),
            state: RwLock::new(State::new(setup.identity.genesis())),
            progress: watch::Sender::default(),
            traces: Mutex::default(),
            setup,
            archive,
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

    /// Runs `look` off the async threads.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        look: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let ledger = Arc::clone(self);
        blocking(move || look(&ledger).map_err(|error| ledger.report(error))).await
    }

    /// Handles a failed read. A bad index restarts the replica, which rebuilds it. A bad block
    /// concerns only those who need it, and is logged by the task that mends it.
    pub(crate) fn report(&self, error: Error) -> Unavailable {
        let unavailable = Unavailable(error.explained());
        match error {
            Error::Index(_) => drop(self.halt.raise(error)),
            _ if error.is_mendable() => {}
            _ => tracing::error!(chain = self.setup.name, "{unavailable}"),
        }
        unavailable
    }

    /// Every record of `id`: first the envelope that is pending or in a block, then the rejections,
    /// oldest first. One that is just getting its verdict may show twice. It blocks on the disk.
    pub(crate) fn records(&self, id: &str) -> Result<Vec<Found>, Error> {
        let pending = self.state().unsealed(id).map(|unsealed| unsealed.envelope().clone());
        let pending = pending.map(|envelope| Found { envelope, verdict: Verdict::Pending });
        Ok(pending.into_iter().chain(self.archive.records(id)?).collect())
    }

    /// Applies a journal entry, and returns whether it took effect. It blocks on the disk.
    pub(crate) fn apply(&self, entry: Kind) -> Result<bool, Error> {
        let namespace = self.setup.identity.namespace();
        match entry {
            Kind::Accept(it) => {
                return Ok(self.state.write().accept(it, namespace, Instant::now()));
            }
            Kind::Seal(seal) => return self.seal(&seal),
            Kind::Cross(step) => self.state.write().cross(step, namespace, Instant::now()),
            Kind::Lockdown(lockdown) => self.state.write().lockdown = lockdown,
            Kind::Declare(declaration) => self.state.write().declaration = declaration,
            Kind::FormatLevel(level) => {
                let current = &mut self.state.write().format_level;
                *current = known(level)?.max(*current);
            }
            Kind::Blank(()) | Kind::Membership(_) => {}
        }
        Ok(true)
    }

    fn seal(&self, seal: &Seal) -> Result<bool, Error> {
        let Some(sealed) = self.state().sealed(seal, self.setup.identity.namespace())? else {
            return Ok(false);
        };
        let rejected = self.archive.add_rejections(seal.rejections, &sealed.rejections)?;
        self.setup.meters.rejected.inc_by(rejected as u64);
        for ((block, submitted), cut) in sealed.blocks.iter().zip(&seal.cuts) {
            let (number, began) =
                (block.header.as_ref().map_or(0, |it| it.number), SystemTime::now());
            // Before the block, which Deliver may read at once.
            self.traces.lock().add(number, cut, submitted);
            if self.archive.add_block(block, submitted)? && !submitted.is_empty() {
                self.record(cut, submitted, began);
            }
        }
        self.state.write().advance(seal, &sealed);
        Ok(true)
    }

    /// Measures a block that has just been stored.
    fn record(&self, cut: &Cut, submitted: &[Arc<Unsealed>], began: SystemTime) {
        Context::parse(&cut.traceparent).map(|block| block.child("ordering.store").since(began));
        let (meters, now) = (&self.setup.meters, self.setup.now_micros());
        meters.blocks.inc();
        meters.committed.inc_by(submitted.len() as u64);
        meters.batch_size.observe(submitted.len() as f64);
        for admitted in submitted.iter().map(|it| &it.admitted) {
            meters.latency.observe(now.saturating_sub(admitted.received_micros) as f64 / 1e6);
        }
    }

    /// Replaces the state. The archive must hold what the snapshot builds on. It blocks on the disk.
    pub(crate) fn restore(&self, snapshot: Snapshot) -> Result<(), Error> {
        known(snapshot.format_level)?;
        let state = State::restore(snapshot, self.setup.identity.namespace(), Instant::now());
        let (has, needs) = (self.archive.extent(), state.extent());
        let lacking = [
            ("blocks", has.blocks..needs.blocks),
            ("rejections", has.rejections..needs.rejections),
        ];
        if let Some((name, numbers)) = lacking.into_iter().find(|(_, it)| !it.is_empty()) {
            return Err(Error::ArchiveCutShort(self.setup.directory.path().join(name), numbers));
        }
        let newest =
            self.archive.block(BlockNumber::last_of(state.head.height).unwrap_or_default())?;
        if newest.is_none_or(|newest| Head::of(&newest) != state.head) {
            return Err(Error::Inconsistent("the block store and the snapshot have other blocks"));
        }
        *self.state.write() = state;
        Ok(())
    }

    /// Tells those who wait that the state is at `index`, after so many more bytes of journal.
    pub(crate) fn publish(&self, index: u64, bytes: u64) {
        let (extent, load) = {
            let state = self.state();
            let envelopes = state.backlog.iter().len();
            (state.extent(), Load { envelopes, bytes: state.backlog.bytes() })
        };
        self.set_load(load);
        self.progress.send_modify(|progress| {
            *progress = Progress { index, extent, journal_bytes: progress.journal_bytes + bytes };
        });
    }

    fn set_load(&self, load: Load) {
        let before = self.room.set_unsealed(load);
        self.setup.meters.unsealed.inc_by(load.envelopes as i64 - before.envelopes as i64);
    }
}

fn known(level: u32) -> Result<u32, Error> {
    if level <= FORMAT_LEVEL { Ok(level) } else { Err(Error::UnknownLevel(level)) }
}

impl Drop for ReplicaLedger {
    fn drop(&mut self) {
        self.set_load(Load::default());
    }
}
