//! The running sidecar's sink: its ledger, and those who wait for it to grow.
//!
//! Clients read from the ledger at their own pace, so none of them can slow a commit.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::{Mutex, RwLock};
use selvage_ledger::{BlockNumber, Status, block};
use selvage_net::tls::Roots;
use selvage_policy::ChannelConfig;
use selvage_proto::common::Block;
use selvage_task::blocking;
use selvage_telemetry::{Causes, metrics::Readings};
use tokio::sync::watch;

use crate::{
    Blocks, Comparison, Error, Finished, LedgerReader, Position, Sink,
    api::Notifications,
    ledger::{self, LedgerWriter},
    metrics::METRICS,
    service::SETTLED,
};

pub(crate) struct Store {
    path: PathBuf,
    ledger: RwLock<Arc<LedgerReader>>,
    /// `None` from a fault until the ledger has been opened again.
    writer: RwLock<Option<LedgerWriter>>,
    newest_config: Mutex<Option<Block>>,
    height: watch::Sender<u64>,
    /// The height that it had before it was last replaced or opened again.
    promised: AtomicU64,
    /// Whether damage has been found in the ledger, which must then be replaced.
    damaged: watch::Sender<bool>,
    disk_failed: Mutex<Option<Instant>>,
    /// The database's incarnation in this session, and how many blocks it is known to hold.
    database: Mutex<Option<(String, u64)>>,
    notifications: Arc<Notifications>,
    /// Whose clients the listener trusts, beside those in its settings.
    client_roots: Roots,
    channel_id: OnceLock<String>,
}

impl Store {
    /// Opens or creates the ledger. Damage is no error: see [`Self::is_damaged`]. It blocks.
    pub(crate) fn open(
        path: &Path,
        notifications: Arc<Notifications>,
        client_roots: Roots,
    ) -> Result<Self, Error> {
        let this = Self {
            path: path.into(),
            ledger: Arc::new(LedgerReader::ours(path, None)?).into(),
            writer: RwLock::default(),
            newest_config: ledger::newest_config(path)?.into(),
            height: watch::Sender::default(),
            promised: AtomicU64::default(),
            damaged: watch::Sender::default(),
            disk_failed: Mutex::default(),
            database: Mutex::default(),
            notifications,
            client_roots,
            channel_id: OnceLock::new(),
        };
        match this.reopen() {
            Err(error @ Error::Damaged(_)) => {
                this.note(&error);
                this.show(LedgerReader::salvage(path)?);
            }
            opened => opened?,
        }
        Ok(this)
    }

    /// Opens the ledger for writing, unless it is open. It blocks.
    pub(crate) fn reopen(&self) -> Result<(), Error> {
        let mut slot = self.writer.write();
        if slot.is_some() {
            return Ok(());
        }
        let (writer, ledger) = LedgerWriter::open(&self.path)?;
        let position =
            Position::before(BlockNumber::after(ledger.height()), |number| ledger.read(number))?;
        let mut newest = self.newest_config.lock();
        if let Some(governing) = position.chain.governing() {
            self.adopt(&governing.config);
            if newest.is_none() {
                *newest = Some(ledger.read(governing.number)?);
            }
        }
        // The file is gone from a ledger that was replaced, and may have been damaged in another.
        if let Some(block) = newest.as_ref()
            && ledger::newest_config(&self.path)?.is_none()
        {
            writer.keep_config(block)?;
        }
        self.show(ledger);
        *slot = Some(writer);
        Ok(())
    }

    fn show(&self, ledger: LedgerReader) {
        let height = ledger.height();
        self.promise(0);
        // No reader may take the old height for that of the new ledger.
        self.height.send_modify(|shown| *shown = height.min(*shown));
        *self.ledger.write() = Arc::new(ledger);
        self.height.send_replace(height);
        METRICS.height.set(height as i64);
    }

    /// Closes the ledger after its disk has failed. It can still be read. It blocks.
    pub(crate) fn close(&self) {
        *self.disk_failed.lock() = Some(Instant::now());
        *self.writer.write() = None;
    }

    /// Moves the damaged ledger out of the way, and returns where to. It blocks.
    pub(crate) fn set_aside(&self) -> Result<PathBuf, Error> {
        *self.writer.write() = None;
        let aside = ledger::set_aside(&self.path)?;
        self.show(LedgerReader::ours(&self.path, None)?);
        self.damaged.send_replace(false);
        Ok(aside)
    }

    /// Takes note if `error` shows that the ledger is damaged.
    pub(crate) fn note(&self, error: &Error) {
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

    /// How many blocks clients may have seen. While the ledger is mended, it holds fewer.
    pub(crate) fn promised(&self) -> u64 {
        self.promised.load(Relaxed).max(self.height())
    }

    /// Raises that number to `height`, and returns it.
    pub(crate) fn promise(&self, height: u64) -> u64 {
        self.promised.fetch_max(height.max(self.height()), Relaxed);
        self.promised()
    }

    /// Notes that a session begins on this `incarnation`, which has `committed` so many blocks.
    pub(crate) fn begin_session(&self, incarnation: &str, committed: u64) {
        *self.database.lock() = Some((incarnation.into(), committed));
    }

    /// Whether this `incarnation` of the database is known to have every status in the ledger.
    pub(crate) fn is_held_by(&self, incarnation: &str) -> bool {
        let holds = |(known, committed): &(String, u64)| {
            known == incarnation && *committed >= self.height()
        };
        self.height() == 0 || self.database.lock().as_ref().is_some_and(holds)
    }

    /// The ledger's height, or the database's while that is being brought up to it.
    pub(crate) fn committed_height(&self) -> u64 {
        let height = self.height();
        self.database.lock().as_ref().map_or(height, |(_, committed)| height.min(*committed))
    }

    /// The position before block `next`, which is at most the height. It blocks.
    pub(crate) fn position(&self, next: BlockNumber) -> Result<Position, Error> {
        let ledger = self.ledger();
        Position::before(next, |number| ledger.read(number))
    }

    /// See [`ledger::newest_config`].
    pub(crate) fn newest_config(&self) -> Option<Block> {
        self.newest_config.lock().clone()
    }

    /// Waits until block `number` is there.
    pub(crate) async fn wait_for(&self, number: BlockNumber) {
        // `self` holds the sender, so the channel cannot close.
        drop(self.height.subscribe().wait_for(|height| number.is_within(*height)).await);
    }

    /// Block `number`, once it is there.
    pub(crate) async fn block(&self, number: BlockNumber) -> Result<Block, Error> {
        self.wait_for(number).await;
        let ledger = self.ledger();
        let read = Arc::clone(&ledger);
        blocking(move || read.read(number)).await.inspect_err(|error| {
            // A ledger that has just been replaced says nothing about its successor.
            if Arc::ptr_eq(&ledger, &self.ledger()) {
                self.note(error);
            }
        })
    }

    /// Shows the height under the label that the chain's orderer shows its own under, and any outage.
    pub(crate) fn read_gauges(&self, page: &mut Readings) {
        if let Some(chain) = self.channel_id.get() {
            let height = ("sidecar_chain_height", "Blocks in the ledger, by channel id");
            page.add(height, &[("chain", chain)], self.height());
        }
        let is_closed = self.writer.try_read().is_none_or(|writer| writer.is_none());
        let cause = match *self.disk_failed.lock() {
            Some(failed) if is_closed || failed.elapsed() < SETTLED => "disk",
            _ if self.is_damaged() => "damaged",
            _ if self.height() < self.promised() => "catching_up",
            _ => "none",
        };
        let outage = ("sidecar_ledger_outage", "1 while the ledger is out of service");
        page.add(outage, &[("cause", cause)], cause != "none");
    }

    fn write(&self, write: impl FnOnce(&LedgerWriter) -> Result<(), Error>) -> Result<(), Error> {
        let closed = || selvage_storage::Error::Halted(self.path.clone());
        write(self.writer.read().as_ref().ok_or_else(closed)?)
    }

    fn adopt(&self, config: &ChannelConfig) {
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
            self.adopt(config);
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
    /// A block that the ledger holds already must come out as it did then: clients have seen it.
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
