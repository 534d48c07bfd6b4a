//! Runs the sidecar as a service: it serves the client APIs, and starts a new session whenever one
//! fails.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use futures_util::{StreamExt, TryStreamExt};
use selvage_config::{ByteSize, Sidecar};
use selvage_ledger::BlockNumber;
use selvage_net::Backoff;
use selvage_serve::{Listener, Readiness};
use selvage_task::blocking;
use selvage_telemetry::{Causes, metrics};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, LedgerReader, Session, api,
    coordinator::Coordinator,
    cursor::Cursor,
    metrics::METRICS,
    notifications::Notifications,
    orderer::{STABLE_AFTER, fetcher::Fetcher, follow, probe::Probe, settings::Orderers},
    pruning::Pruner,
    repair,
    reported::Reported,
    store::Store,
};

/// Runs a sidecar until `stop`: it fetches blocks from the orderer, commits them and serves them to
/// clients. It is ready while it has a stream to the coordinator.
pub async fn serve(
    config: Sidecar,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let coordinator = Coordinator::dial(&config.committer);
    let notifications = Arc::new(Notifications::new(config.notification.clone()));
    let (ledger, orderer) = (config.ledger.clone(), config.orderer.clone());
    let (subscribers, roots) = (Arc::clone(&notifications), listener.client_roots());
    let (store, orderers) = blocking(move || {
        let store = Store::open(&ledger, subscribers, roots)?;
        let orderers = match Orderers::load(orderer.clone(), &*store.ledger()) {
            Err(error @ Error::Damaged(_)) => {
                store.report_damage(&error);
                Orderers::load(orderer, &LedgerReader::inherited(&ledger.path)?)?
            }
            loaded => loaded?,
        };
        Ok::<_, Error>((Arc::new(store), Arc::new(orderers)))
    })
    .await?;

    // Only the SubChain knows how far an earlier process may have got, and the first session asks it.
    if Probe::new(&orderers, store.newest_config().as_ref()).is_sub_chain() {
        store.set_reported_height(u64::MAX);
    }

    let shown = Arc::clone(&store);
    let _observed = [
        metrics::observe(move |page| shown.read_gauges(page)),
        metrics::observe_disk(&config.ledger.path),
    ];

    let stop = stop.child_token();
    let routes = api::routes(
        &config,
        Fetcher::new(&store, &orderers),
        coordinator.clone(),
        Arc::clone(&notifications),
        stop.clone(),
    );
    let fetcher = Fetcher::new(&store, &orderers);
    let pruner = |size: ByteSize| Pruner { fetcher: Arc::clone(&fetcher), keep_bytes: size.0 };
    let service = Service {
        pruner: config.ledger.keep_bytes.map(pruner),
        fetcher,
        reported: Reported::new(&store, &orderers),
        config,
        store,
        orderers,
        fetched: Arc::default(),
        readiness: listener.readiness(),
        stop: stop.clone(),
    };
    let (committed, (), _, _) = tokio::join!(
        async {
            let _stops_the_rest = stop.drop_guard_ref();
            service.commit().await
        },
        listener.for_readers().serve_grpc(routes, stop.clone()),
        stop.run_until_cancelled(notifications.run(&coordinator)),
        stop.run_until_cancelled(repair::scrub(&service.store)),
    );
    committed
}

struct Service {
    config: Sidecar,
    store: Arc<Store>,
    orderers: Arc<Orderers>,
    /// Clients have a fetcher of their own, so that they cannot delay a recovery.
    fetcher: Arc<Fetcher>,
    pruner: Option<Pruner>,
    /// The height up to which blocks have been fetched from the orderers. Clients may have seen the
    /// results of any of them in the database.
    fetched: Arc<AtomicU64>,
    reported: Arc<Reported>,
    readiness: Readiness,
    stop: CancellationToken,
}

impl Service {
    /// Runs one session after another, until the sidecar stops or fails with an error that a retry
    /// cannot fix.
    async fn commit(&self) -> Result<(), Error> {
        let mut backoff = Backoff::new(&self.config.committer.reconnect);
        let mut logged = String::new();
        loop {
            let (began, height) = (Instant::now(), self.store.height());
            let error = match self.session().await {
                Ok(()) if !self.stop.is_cancelled() && self.store.is_damaged() => continue,
                Err(error @ Error::Damaged(_)) => {
                    self.store.report_damage(&error);
                    error
                }
                Err(error) if error.is_disk_fault() => {
                    let store = Arc::clone(&self.store);
                    blocking(move || store.close()).await;
                    error
                }
                Err(error @ (Error::Coordinator(_) | Error::Unfetched(..))) => error,
                ended => return ended,
            };
            if self.store.height() > height || began.elapsed() > STABLE_AFTER {
                backoff.reset();
            }
            if matches!(error, Error::Coordinator(_)) {
                METRICS.sessions_failed.inc();
            }
            let text = Causes(&error).to_string();
            if !self.stop.is_cancelled() && (!backoff.is_failing() || text != logged) {
                tracing::warn!("{text}; trying again");
                logged = text;
            }
            match self.stop.run_until_cancelled(backoff.pause()).await {
                Some(true) => {}
                Some(false) => return Err(error),
                None => return Ok(()),
            }
        }
    }

    /// Runs one session. Blocks that the ledger already holds are read from it, with their recorded
    /// statuses, and later blocks come from the orderer.
    async fn session(&self) -> Result<(), Error> {
        let Some(session) = self.stop.run_until_cancelled(self.begin()).await.transpose()? else {
            return Ok(());
        };
        let (store, height) = (Arc::clone(&self.store), self.store.height());
        let start = session.latest_start().min(BlockNumber::after(height));
        let (from, end, newest_config) = blocking(move || {
            let (from, end) = (store.position(start)?, store.position(BlockNumber::after(height))?);
            Ok::<_, Error>((from, end, store.newest_config()))
        })
        .await?;
        tracing::info!(
            ledger = height,
            database = session.committed_blocks(),
            "starting a session at these heights"
        );

        let held = Cursor::new(&self.fetcher).verified(from.chain.clone(), height);
        let live =
            follow(&self.orderers, end.chain, newest_config.as_ref(), session.committed_blocks());
        let fetched = Arc::clone(&self.fetched);
        let live = live
            .inspect_ok(move |block| _ = fetched.fetch_max(block.number.blocks_through(), Relaxed));

        let ended = self.stop.child_token();
        let run = async {
            let _ends_the_watch = ended.drop_guard_ref();
            let (fetched, committed) = (self.fetched.load(Relaxed), session.committed_blocks());
            let session = session.catching_up_to(self.reported.height(fetched, committed));
            session.run(from, held.chain(live), Arc::clone(&self.store) as _, &ended).await
        };
        let prune = async {
            let Some(pruner) = &self.pruner else { return pending().await };
            pruner.run().await
        };
        let watch = async {
            let _ends_the_run = ended.drop_guard_ref();
            tokio::select! {
                () = ended.cancelled() => Ok(()),
                () = self.store.damage() => Ok(()),
                error = prune => Err(error),
            }
        };
        let (ran, watched) = tokio::join!(run, watch);
        ran.and(watched)
    }

    /// Waits for the coordinator to be idle, and then opens the ledger for writing, replacing it
    /// first if it is damaged.
    async fn begin(&self) -> Result<Session, Error> {
        let session = Session::begin(&self.config, self.readiness.clone()).await?;
        if self.store.is_damaged() {
            repair::replace(&self.store, &self.orderers, session.committed_blocks()).await?;
        }
        let (store, was_closed) = (Arc::clone(&self.store), self.store.is_closed());
        blocking(move || store.reopen()).await?;
        // On a full disk, a session ends before it has pruned anything.
        if let Some(pruner) = self.pruner.as_ref().filter(|_| was_closed) {
            // The round reports its own failure.
            let _ = pruner.round().await;
        }
        self.store.begin_session(session.incarnation(), session.committed_blocks());
        Ok(session)
    }
}
