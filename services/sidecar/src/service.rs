//! The sidecar as a service: one session after another, beside the client APIs.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use selvage_config::Sidecar;
use selvage_runtime::{Backoff, Causes, Listener, Readiness, metrics};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Session,
    api::{self, Notifications},
    blocking,
    coordinator::Coordinator,
    metrics::METRICS,
    orderer::Orderers,
    read_verified,
    store::Store,
};

/// A connection that has lasted this long was a success, even if it had nothing to carry.
pub(crate) const SETTLED: Duration = Duration::from_secs(10);

/// Follows the orderer, commits its blocks and serves them, until `stop`. It is ready while it has a
/// stream to the coordinator.
pub async fn serve(
    config: Sidecar,
    listener: Listener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let coordinator = Coordinator::dial(&config.committer);
    let notifications = Arc::new(Notifications::new(config.notification.clone()));
    let (path, orderer) = (config.ledger.path.clone(), config.orderer.clone());
    let (subscribers, roots) = (Arc::clone(&notifications), listener.client_roots());
    let (store, orderers) = blocking(move || {
        let store = Store::open(&path, subscribers, roots)?;
        let orderers = Orderers::load(orderer, &*store.ledger)?;
        Ok::<_, Error>((Arc::new(store), Arc::new(orderers)))
    })
    .await?;

    let shown = Arc::clone(&store);
    let _observed = [
        metrics::observe(move |page| shown.read_gauges(page)),
        metrics::observe_disk(&config.ledger.path),
    ];

    let stop = stop.child_token();
    let routes = api::routes(
        &config.notification,
        Arc::clone(&store),
        coordinator.clone(),
        Arc::clone(&notifications),
        stop.clone(),
    );
    let service =
        Service { config, store, orderers, readiness: listener.readiness(), stop: stop.clone() };
    let (committed, (), _) = tokio::join!(
        async {
            let _stops_the_rest = stop.drop_guard_ref();
            service.commit().await
        },
        listener.for_readers().serve_grpc(routes, stop.clone()),
        stop.run_until_cancelled(notifications.run(&coordinator)),
    );
    committed
}

struct Service {
    config: Sidecar,
    store: Arc<Store>,
    orderers: Arc<Orderers>,
    readiness: Readiness,
    stop: CancellationToken,
}

impl Service {
    async fn commit(&self) -> Result<(), Error> {
        let mut backoff = Backoff::new(&self.config.committer.reconnect);
        let mut logged = String::new();
        loop {
            let (began, height) = (Instant::now(), self.store.height());
            let error = match self.session().await {
                Err(error @ Error::Coordinator(_)) => error,
                ended => return ended,
            };
            if self.store.height() > height || began.elapsed() > SETTLED {
                backoff.reset();
            }
            METRICS.sessions_failed.inc();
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

    /// Blocks that the ledger holds come from there, with the statuses that they got, and the rest
    /// from the orderer.
    async fn session(&self) -> Result<(), Error> {
        let beginning = Session::begin(&self.config, self.readiness.clone());
        let Some(session) = self.stop.run_until_cancelled(beginning).await.transpose()? else {
            return Ok(());
        };
        let (store, height) = (Arc::clone(&self.store), self.store.height());
        let start = session.latest_start().min(height);
        let (from, end, newest_config) = blocking(move || {
            Ok::<_, Error>((store.position(start)?, store.position(height)?, store.newest_config()))
        })
        .await?;
        tracing::info!(
            ledger = height,
            database = session.next_block(),
            "following from these heights"
        );

        let held = read_verified(Arc::clone(&self.store.ledger) as _, from.chain.clone());
        let live = Arc::clone(&self.orderers).follow(
            end.chain,
            newest_config.as_ref(),
            session.next_block(),
        );
        session.run(from, held.chain(live), Arc::clone(&self.store) as _, &self.stop).await
    }
}
