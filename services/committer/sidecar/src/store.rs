//! The running sidecar's [`Sink`]: it appends blocks to the ledger, tracks the ledger's health, and
//! wakes the clients that wait for new blocks.
//!
//! Clients read from the ledger at their own pace, so none of them can slow a commit.

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock};
use selvage_config::Ledger;
use selvage_ledger::{BlockNumber, Status, block};
use selvage_net::tls::Roots;
use selvage_policy::ChannelConfig;
use selvage_proto::common::Block;
use selvage_task::blocking;
use selvage_telemetry::{Causes, metrics::Readings};
use tokio::sync::watch;

use crate::{
    Blocks, Comparison, Error, Finished, LedgerReader, Position, Sink,
    ledger::{self, LedgerWriter, outline::Stored},
    metrics::METRICS,
    notifications::Notifications,
};

/// How long a disk fault stays in the outage gauge, so that repeated faults show as one outage.
const DISK_OUTAGE_MIN: Duration = Duration::from_secs(10);

pub(crate) struct Store {
    settings: Ledger,
    ledger: RwLock<Arc<LedgerReader>>,
    /// The ledger's writer. It is `None` after a fault, until the ledger is reopened.
    writer: RwLock<Option<LedgerWriter>>,
    newest_config: Mutex<Option<Block>>,
    height: watch::Sender<u64>,
    /// The greatest height that clients may have seen before the ledger was last replaced or
    /// reopened.
    announced_height: AtomicU64,
    /// How many blocks' statuses clients may have seen before this session. It is `u64::MAX` while a
    /// SubChain has yet to be asked.
    reported_height: AtomicU64,
    /// Whether damage has been found in the ledger, which must then be replaced.
    damaged: watch::Sender<bool>,
    /// When a write to the disk last failed.
    disk_failed: Mutex<Option<Instant>>,
    /// Whether the last attempt to prune the ledger failed.
    pruning_failing: AtomicBool,
    /// The database's incarnation in this session, and how many blocks it is known to hold.
    database: Mutex<Option<(String, u64)>>,
    notifications: Arc<Notifications>,
    /// The TLS roots of the channel's organisations, which the listener trusts in addition to those
    /// in its settings.
    client_roots: Roots,
    channel_id: OnceLock<String>,
}

impl Store {
    /// Opens or creates the ledger. Damage does not cause an error, and is reported by
    /// [`Self::is_damaged`]. Performs blocking I/O.
    pub(crate) fn open(
        settings: &Ledger,
        notifications: Arc<Notifications>,
        client_roots: Roots,
    ) -> Result<Self, Error> {
        if !(4 << 10..=256 << 20).contains(&settings.segment_bytes.0) {
            return Err(Error::setting("ledger.segment-bytes", "must be from 4KiB to 256MiB"));
        }
        let path = &settings.path;
        let this = Self {
            settings: settings.clone(),
            ledger: Arc::new(LedgerReader::inherited(path)?).into(),
            writer: RwLock::default(),
            newest_config: ledger::newest_config(path)?.into(),
            height: watch::Sender::default(),
            announced_height: AtomicU64::default(),
            reported_height: AtomicU64::default(),
            damaged: watch::Sender::default(),
            disk_failed: Mutex::default(),
            pruning_failing: AtomicBool::default(),
            database: Mutex::default(),
            notifications,
            client_roots,
            channel_id: OnceLock::new(),
        };
        match this.reopen() {
            Err(error @ Error::Damaged(_)) => {
                this.report_damage(&error);
                this.set_reader(LedgerReader::salvage(path)?);
            }
            opened => opened?,
        }
        Ok(this)
    }

    /// Opens the ledger for writing, unless it is already open. Performs blocking I/O.
    pub(crate) fn reopen(&self) -> Result<(), Error> {
        let mut slot = self.writer.write();
        if slot.is_some() {
            return Ok(());
        }
        let (writer, ledger) = LedgerWriter::open(&self.settings)?;
        let position = ledger.position(BlockNumber::after(ledger.height()))?;
        let mut newest = self.newest_config.lock();
        if let Some(active_config) = position.chain.active_config() {
            self.apply_config(&active_config.config);
            if newest.is_none() {
                *newest = Some(ledger.read(active_config.number)?);
            }
        }
        // Save the config block again if its file is missing, as in a replaced ledger, or damaged.
        if let Some(block) = newest.as_ref()
            && ledger::newest_config(&self.settings.path)?.is_none()
        {
            writer.keep_config(block)?;
        }
        self.set_reader(ledger);
        *slot = Some(writer);
        Ok(())
    }

    /// Makes `ledger` the reader that clients use.
    fn set_reader(&self, ledger: LedgerReader) {
        let height = ledger.height();
        self.raise_announced_height(0);
        // Lower the height before swapping the reader, so that no client asks the new ledger for a
        // block that only the old one had.
        self.height.send_modify(|shown| *shown = height.min(*shown));
        *self.ledger.write() = Arc::new(ledger);
        self.height.send_replace(height);
        METRICS.height.set(height as i64);
    }

    /// Closes the ledger's writer after a disk fault. The ledger can still be read. Performs
    /// blocking I/O.
    pub(crate) fn close(&self) {
        *self.disk_failed.lock() = Some(Instant::now());
        *self.writer.write() = None;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.writer.try_read().is_none_or(|writer| writer.is_none())
    }

    /// Runs `change` with the writer, unless `ledger` has been reopened or replaced. Any damage that
    /// it finds is recorded. Performs blocking I/O.
    pub(crate) fn change(
        &self,
        ledger: &Arc<LedgerReader>,
        change: impl FnOnce(&LedgerWriter) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.write(|writer| match Arc::ptr_eq(ledger, &self.ledger()) {
            true => change(writer).inspect_err(|error| self.report_damage(error)),
            false => Err(selvage_storage::Error::Halted(self.settings.path.clone()).into()),
        })
    }

    /// Records whether pruning is failing, and returns whether it was.
    pub(crate) fn set_pruning_failing(&self, is_failing: bool) -> bool {
        self.pruning_failing.swap(is_failing, Relaxed)
    }

    /// Renames the damaged ledger's directory, and returns its new path. Performs blocking I/O.
    pub(crate) fn set_aside(&self) -> Result<PathBuf, Error> {
        *self.writer.write() = None;
        let aside = ledger::set_aside(&self.settings.path)?;
        self.set_reader(LedgerReader::inherited(&self.settings.path)?);
        self.damaged.send_replace(false);
        Ok(aside)
    }

    /// Marks the ledger as damaged, if `error` shows that it is.
    pub(crate) fn report_damage(&self, error: &Error) {
        if matches!(error, Error::Damaged(_)) && !self.damaged.send_replace(true) {
            tracing::error!("{}; it will be fetched again", Causes(error));
        }
    }

    pub(crate) fn is_damaged(&self) -> bool {
        *self.damaged.borrow()
    }

    /// Waits until damage is found.
    pub(crate) async fn damage(&self) {
        drop(self.damaged.subscribe().wait_for(|damaged| *damaged).await);
    }

    pub(crate) fn ledger(&self) -> Arc<LedgerReader> {
        Arc::clone(&self.ledger.read())
    }

    pub(crate) fn height(&self) -> u64 {
        *self.height.borrow()
    }

    /// Returns how many blocks clients may have seen. The ledger holds fewer while it is being
    /// repaired.
    pub(crate) fn announced_height(&self) -> u64 {
        self.announced_height.load(Relaxed).max(self.height())
    }

    /// Raises [`Self::announced_height`] to at least `height` and the ledger's current height, and
    /// returns it.
    pub(crate) fn raise_announced_height(&self, height: u64) -> u64 {
        self.announced_height.fetch_max(height.max(self.height()), Relaxed);
        self.announced_height()
    }

    /// Returns whether clients may have seen the statuses of block `number` before this session.
    pub(crate) fn may_have_reported(&self, number: BlockNumber) -> bool {
        number.is_within(self.reported_height.load(Relaxed))
    }

    pub(crate) fn set_reported_height(&self, height: u64) {
        self.reported_height.store(height, Relaxed);
    }

    /// Records the database's `incarnation` and its height, `committed`, at the start of a session.
    pub(crate) fn begin_session(&self, incarnation: &str, committed: u64) {
        *self.database.lock() = Some((incarnation.into(), committed));
    }

    /// Returns whether this `incarnation` of the database is known to have every status in the
    /// ledger.
    pub(crate) fn is_held_by(&self, incarnation: &str) -> bool {
        let holds = |(known, committed): &(String, u64)| {
            known == incarnation && *committed >= self.height()
        };
        self.height() == 0 || self.database.lock().as_ref().is_some_and(holds)
    }

    /// Returns the ledger's height, or the database's height while the database is catching up with
    /// the ledger.
    pub(crate) fn committed_height(&self) -> u64 {
        let height = self.height();
        self.database.lock().as_ref().map_or(height, |(_, committed)| height.min(*committed))
    }

    /// Returns the position before block `next`, which must not exceed the height. Performs
    /// blocking I/O.
    pub(crate) fn position(&self, next: BlockNumber) -> Result<Position, Error> {
        self.ledger().position(next)
    }

    /// Returns the newest config block that was saved. See [`ledger::newest_config`].
    pub(crate) fn newest_config(&self) -> Option<Block> {
        self.newest_config.lock().clone()
    }

    /// Waits until the ledger has block `number`.
    pub(crate) async fn wait_for(&self, number: BlockNumber) {
        // `self` holds the sender, so the channel cannot close.
        drop(self.height.subscribe().wait_for(|height| number.is_within(*height)).await);
    }

    /// Waits until the ledger has block `number`, and reads it or its outline.
    pub(crate) async fn stored(&self, number: BlockNumber) -> Result<Stored, Error> {
        self.wait_for(number).await;
        self.read(move |ledger| ledger.stored(number)).await
    }

    /// Runs `read` on a thread that may block. Any damage that it finds is recorded.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&LedgerReader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let ledger = self.ledger();
        let own = Arc::clone(&ledger);
        blocking(move || read(&own)).await.inspect_err(|error| {
            // If the ledger was replaced during the read, the error does not apply to the new one.
            if Arc::ptr_eq(&ledger, &self.ledger()) {
                self.report_damage(error);
            }
        })
    }

    /// Adds the gauges for the ledger's height, pruning and outages. The height has the same `chain`
    /// label as the orderer's height, so that the two can be compared.
    pub(crate) fn read_gauges(&self, page: &mut Readings) {
        if let Some(chain) = self.channel_id.get() {
            let height = ("sidecar_chain_height", "Blocks in the ledger, by channel id");
            page.add(height, &[("chain", chain)], self.height());
        }
        let pruned = ("sidecar_ledger_pruned_blocks", "Blocks that are read from an orderer");
        page.add(pruned, &[], self.ledger().pruned());
        let failing = ("sidecar_ledger_pruning_failing", "1 while old blocks cannot be pruned");
        page.add(failing, &[], self.pruning_failing.load(Relaxed));
        let is_closed = self.is_closed();
        let cause = match *self.disk_failed.lock() {
            Some(failed) if is_closed || failed.elapsed() < DISK_OUTAGE_MIN => "disk",
            _ if self.is_damaged() => "damaged",
            _ if self.height() < self.announced_height() => "catching_up",
            _ => "none",
        };
        let outage = ("sidecar_ledger_outage", "1 while the ledger is out of service");
        page.add(outage, &[("cause", cause)], cause != "none");
    }

    fn write(&self, write: impl FnOnce(&LedgerWriter) -> Result<(), Error>) -> Result<(), Error> {
        let closed = || selvage_storage::Error::Halted(self.settings.path.clone());
        write(self.writer.read().as_ref().ok_or_else(closed)?)
    }

    fn apply_config(&self, config: &ChannelConfig) {
        self.client_roots.set(config.application_tls_roots());
        self.channel_id.get_or_init(|| config.channel_id().into());
    }

    fn add(&self, block: &Finished) -> Result<(), Error> {
        let began = Instant::now();
        if let Some(config) = block.verified.config() {
            if self.newest_config().is_none_or(|newest| block::number(&newest) < block.number()) {
                self.write(|writer| writer.keep_config(&block.verified.block))?;
                *self.newest_config.lock() = Some(block.verified.block.clone());
            }
            self.apply_config(config);
        }
        self.write(|writer| writer.append(&block.verified.block))?;
        self.height.send_replace(block.number().blocks_through());

        METRICS.append_seconds.observe(began.elapsed().as_secs_f64());
        if let Some(Ok(latency)) = block.verified.arrived.map(|at| at.elapsed()) {
            METRICS.block_seconds.observe(latency.as_secs_f64());
        }
        METRICS.height.set(block.number().blocks_through() as i64);
        for run in block::statuses(&block.verified.block).chunk_by(u8::eq) {
            let label = [("status", Status(run[0].into()).name())];
            METRICS.statuses.get_or_create(&label).inc_by(run.len() as u64);
        }
        Ok(())
    }
}

impl Sink for Store {
    /// Stores a new block. A block that the ledger already holds must have the same statuses as
    /// before, because clients may have seen them.
    fn append(&self, block: &Finished) -> Result<(), Error> {
        if let Some((_, committed)) = &mut *self.database.lock() {
            *committed = block.number().blocks_through().max(*committed);
        }
        if !block.number().is_within(self.height()) {
            self.add(block)?;
        } else if let Some(Comparison { height, recorded, found }) =
            block.comparisons().find(|it| it.recorded != it.found)
        {
            let difference =
                format!("{height} has {found} in the database, and {recorded} in the ledger");
            return Err(Error::OtherHistory(difference));
        }
        self.notifications.publish(block);
        block.verified.spans.stored(block::statuses(&block.verified.block));
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        self.write(LedgerWriter::sync)
    }
}
