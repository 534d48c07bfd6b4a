//! The running sidecar's sink: its ledger, and those who wait for it to grow.
//!
//! Clients read from the ledger at their own pace, so none of them can slow a commit.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::Instant,
};

use selvage_ledger::Status;
use selvage_policy::ChannelConfig;
use selvage_proto::common::Block;
use selvage_runtime::{metrics::Readings, tls::Roots};
use tokio::sync::watch;

use crate::{
    Blocks, Comparison, Error, Finished, Ledger, Position, Sink, api::Notifications, blocking,
    chain, ledger::LedgerWriter, metrics::METRICS,
};

pub(crate) struct Store {
    pub ledger: Arc<Ledger>,
    writer: LedgerWriter,
    height: watch::Sender<u64>,
    notifications: Arc<Notifications>,
    /// Whose clients the listener trusts, beside those in its settings.
    client_roots: Roots,
    channel_id: OnceLock<String>,
}

impl Store {
    /// Opens or creates the ledger. It blocks.
    pub(crate) fn open(
        path: &Path,
        notifications: Arc<Notifications>,
        client_roots: Roots,
    ) -> Result<Self, Error> {
        let (writer, ledger) = LedgerWriter::open(path)?;
        let height = ledger.height();
        let this = Self {
            ledger: Arc::new(ledger),
            writer,
            height: watch::Sender::new(height),
            notifications,
            client_roots,
            channel_id: OnceLock::new(),
        };
        if let Some(governing) = this.position(height)?.chain.governing() {
            this.adopt(&governing.config);
        }
        METRICS.height.set(height as i64);
        Ok(this)
    }

    pub(crate) fn height(&self) -> u64 {
        *self.height.borrow()
    }

    /// The position before block `next`, which is at most the height. It blocks.
    pub(crate) fn position(&self, next: u64) -> Result<Position, Error> {
        Position::before(next, |number| self.ledger.read(number))
    }

    /// See [`LedgerWriter::newest_config`]. It blocks.
    pub(crate) fn newest_config(&self) -> Option<Block> {
        self.writer.newest_config()
    }

    /// Waits until block `number` is there.
    pub(crate) async fn wait_for(&self, number: u64) {
        // `self` holds the sender, so the channel cannot close.
        drop(self.height.subscribe().wait_for(|height| *height > number).await);
    }

    /// Block `number`, once it is there.
    pub(crate) async fn block(&self, number: u64) -> Result<Block, Error> {
        self.wait_for(number).await;
        let ledger = Arc::clone(&self.ledger);
        blocking(move || ledger.read(number)).await
    }

    /// Shows the height under the label that the chain's orderer shows its own under.
    pub(crate) fn read_gauges(&self, page: &mut Readings) {
        if let Some(chain) = self.channel_id.get() {
            let height = ("sidecar_chain_height", "Blocks in the ledger, by channel id");
            page.add(height, &[("chain", chain)], self.height());
        }
    }

    fn adopt(&self, config: &ChannelConfig) {
        self.client_roots.set(config.application_tls_roots());
        self.channel_id.get_or_init(|| config.channel_id().into());
    }

    fn add(&self, block: &Finished) -> Result<(), Error> {
        let began = Instant::now();
        if let Some(config) = block.verified.config() {
            self.writer.keep_config(&block.verified.block)?;
            self.adopt(config);
        }
        self.writer.append(&block.verified.block)?;
        self.height.send_replace(block.number() + 1);

        METRICS.append_seconds.observe(began.elapsed().as_secs_f64());
        if let Some(Ok(latency)) = block.verified.arrived.map(|at| at.elapsed()) {
            METRICS.block_seconds.observe(latency.as_secs_f64());
        }
        METRICS.height.set(block.number() as i64 + 1);
        for run in chain::recorded(&block.verified.block).chunk_by(u8::eq) {
            let label = [("status", Status(run[0].into()).name())];
            METRICS.statuses.get_or_create(&label).inc_by(run.len() as u64);
        }
        Ok(())
    }
}

impl Sink for Store {
    /// A block that the ledger holds already must come out as it did then: clients have seen it.
    fn append(&self, block: &Finished) -> Result<(), Error> {
        if block.number() >= self.height() {
            self.add(block)?;
        } else if let Some(Comparison { height, recorded, found }) =
            block.comparisons().find(|it| it.recorded != it.found)
        {
            let difference =
                format!("{height} has {found} in the database, and {recorded} in the ledger");
            return Err(Error::OtherHistory(difference));
        }
        self.notifications.publish(block);
        block.verified.spans.stored(chain::recorded(&block.verified.block));
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        self.writer.sync()
    }
}
