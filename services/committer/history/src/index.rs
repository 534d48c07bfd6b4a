//! The state that the indexer and the request handlers of one chain share.

use parking_lot::Mutex;
use selvage_config::History;
use selvage_serve::api::budget::FairSemaphore;
use selvage_telemetry::metrics::{self, Observed};
use tokio::sync::watch;

use crate::{
    lineage::PausedWalks,
    store::{self, Store},
};

/// How many requests may read the store at a time. Each holds one database connection.
const READERS_MAX: usize = 8;

pub(crate) struct Index {
    pub(crate) config: History,
    pub(crate) store: Store,
    /// How many blocks the store held when the indexer last looked.
    pub(crate) height: watch::Sender<u64>,
    /// How many blocks the sidecar had when the indexer last asked.
    pub(crate) sidecar_height: watch::Sender<u64>,
    /// The height for which a request last waited. The indexer writes as soon as it has that many
    /// blocks, instead of waiting for a full batch.
    pub(crate) awaited_height: watch::Sender<u64>,
    /// Why the index must be rebuilt, from when somebody finds out until the rebuild begins.
    pub(crate) damage: Mutex<Option<String>>,
    pub(crate) readers: FairSemaphore,
    pub(crate) walks: PausedWalks,
    _gauges: Observed,
}

impl Index {
    pub(crate) async fn open(config: History, chain: Option<String>) -> Result<Self, store::Error> {
        let (height, sidecar_height) = (watch::Sender::new(0_u64), watch::Sender::new(0_u64));
        let (indexed, available) = (height.subscribe(), sidecar_height.subscribe());
        let gauges = metrics::observe(move |page| {
            let labels = Vec::from_iter(chain.as_deref().map(|name| ("chain", name)));
            let indexed = *indexed.borrow();
            let lag = available.borrow().saturating_sub(indexed);
            page.add(("history_indexed_height", "Blocks in the index"), &labels, indexed);
            page.add(("history_lag_blocks", "Blocks of the sidecar not yet indexed"), &labels, lag);
        });
        Ok(Self {
            store: Store::open(&config.database).await?,
            config,
            height,
            sidecar_height,
            awaited_height: watch::Sender::new(0),
            damage: Mutex::default(),
            readers: FairSemaphore::new(READERS_MAX),
            walks: PausedWalks::default(),
            _gauges: gauges,
        })
    }

    /// Has the indexer rebuild the index, if `error` says that the index is unusable.
    pub(crate) fn rebuild_if_unusable(&self, error: &store::Error) {
        if let store::Error::Unusable(why) = error {
            self.damage.lock().get_or_insert_with(|| why.clone());
        }
    }
}
