//! `selvage dev`: an ordering service, and a Committer for each of its chains, in one process.
//!
//! A chain's Committer keeps its files in the subdirectory `committer` of the chain's directory.
//! Only the REST API has a fixed port. All other listeners take free ports, so that several
//! instances can run side by side.

use std::{
    collections::HashMap,
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, anyhow};
use axum::{
    Router,
    extract::{Request, State},
    http::StatusCode,
    response::Response,
    routing::any,
};
use parking_lot::Mutex;
use prost::Message;
use selvage_config::{self as config, Client, Database, Endpoint, Server, Sidecar};
use selvage_ordering::{Chain, Host};
use selvage_rest::{Api, DevRoutes, MAIN_CHAIN};
use selvage_serve::api::{self, Query};
use selvage_start::{
    Running,
    committer::{Committer, Plan},
    ordering::{Founding, Ordering},
};
use selvage_state::Store;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

pub use selvage_start::ordering::Addresses;

/// How long the REST route that creates a chain waits for the chain to become active.
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a sidecar waits for its chain to become ready. After that it starts anyway, so that it can
/// serve and commit the blocks that it already has.
const SIDECAR_DELAY_MAX: Duration = Duration::from_secs(10);

/// The settings of `selvage dev`. They are those of `selvage start ordering`, with different
/// defaults.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(pub config::Ordering);

impl Default for Settings {
    fn default() -> Self {
        Self(config::Ordering {
            server: Server::loopback(0),
            monitoring: Server::loopback(0),
            logging: config::Logging { log_spec: "warn".into(), ..Default::default() },
            data_path: "selvage-data".into(),
            ..Default::default()
        })
    }
}

/// Runs a whole ledger until `stop` is cancelled. Once the chains accept events, calls `on_ready`
/// with the ordering service's addresses and the gRPC address of the first chain's query service.
///
/// A database holds the state of only one chain, so `database` applies to the first chain. The
/// other chains use the embedded store, and so does the first if `database` is `None`.
pub async fn run(
    Settings(config): Settings,
    database: Option<Database>,
    stop: CancellationToken,
    on_ready: impl FnOnce(Addresses, SocketAddr),
) -> anyhow::Result<()> {
    let ordering = Ordering::open(&config, Founding::IfNew).await?;
    let addresses = ordering.addresses();
    let committers = Arc::new(Committers {
        host: ordering.host.clone(),
        api: ordering.api.clone(),
        orderer: addresses.grpc.into(),
        data_path: config.data_path,
        first_chain: config.chain,
        database,
        starting: Default::default(),
        queries: Default::default(),
        first_query_service: OnceLock::new(),
        tasks: TaskTracker::new(),
        failure: Default::default(),
        stop: stop.child_token(),
    });
    if let Err(error) = committers.start_all().await {
        committers.fail(error);
    }

    let announce = async {
        for chain in committers.host.chains() {
            chain.ready().await;
        }
        if let Some(query) = committers.first_query_service.get() {
            on_ready(addresses, *query);
        }
    };
    // Stop the Committers first, so that none of them logs a warning about losing its orderer.
    let stop_ordering = CancellationToken::new();
    let shut_down = async {
        committers.stop.run_until_cancelled(announce).await;
        committers.stop.cancelled().await;
        committers.tasks.close();
        committers.tasks.wait().await;
        stop_ordering.cancel();
    };
    tokio::join!(ordering.serve(Some(committers.routes()), stop_ordering.clone()), shut_down);
    committers.failure.lock().take().map_or(Ok(()), Err)
}

/// Runs a Committer for each chain. If any of them fails, the process stops.
struct Committers {
    host: Host,
    api: Api,
    orderer: Endpoint,
    data_path: PathBuf,
    first_chain: String,
    database: Option<Database>,
    /// Held while a chain is being created, so that no chain gets two Committers.
    starting: tokio::sync::Mutex<()>,
    /// The REST query routes of each chain whose Committer has started, by chain name.
    queries: Mutex<HashMap<String, Router>>,
    first_query_service: OnceLock<SocketAddr>,
    tasks: TaskTracker,
    failure: Mutex<Option<anyhow::Error>>,
    stop: CancellationToken,
}

impl Committers {
    async fn start_all(self: &Arc<Self>) -> anyhow::Result<()> {
        self.host.open_stored().await?;
        self.host.create(MAIN_CHAIN).await?;
        for chain in self.host.chains() {
            self.start(&chain).await?;
        }
        Ok(())
    }

    fn routes(self: &Arc<Self>) -> DevRoutes {
        let state = Router::new().route("/api/state/{*path}", any(query)).with_state(self.clone());
        let this = Arc::clone(self);
        let create = Arc::new(move |name| {
            let this = Arc::clone(&this);
            // Spawn a task, so that the chain still gets its Committer if the client disconnects.
            Box::pin(async move { Ok(tokio::spawn(this.create(name)).await??) }) as _
        });
        DevRoutes { create, state }
    }

    async fn create(self: Arc<Self>, name: String) -> anyhow::Result<bool> {
        let starting = self.starting.lock().await;
        let (chain, is_new) = self.host.create(&name).await?;
        if !self.queries.lock().contains_key(&name) {
            self.start(&chain).await?;
        }
        drop(starting);
        timeout(CREATE_TIMEOUT, chain.ready()).await.map_err(|_| anyhow!(chain.status().reason))?;
        Ok(is_new)
    }

    async fn start(self: &Arc<Self>, chain: &Chain) -> anyhow::Result<()> {
        let name = chain.name().to_owned();
        let directory = self.data_path.join(&name).join("committer");
        let database = self.database.clone().filter(|_| name == self.first_chain);
        let database = database.unwrap_or_else(|| Database::embedded(directory.join("state")));
        let store = Store::open(&database).await?;
        store.check().await?;

        let genesis = directory.join("genesis.block");
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(&genesis, chain.identity().genesis().encode_to_vec()))
            .with_context(|| format!("cannot write {}", genesis.display()))?;
        let mut committer = Committer::start(&store, Plan::default()).await?;
        let mut config =
            Sidecar { committer: Client::to([committer.endpoint()]), ..Sidecar::default() };
        config.orderer.endpoints = vec![self.orderer.clone()];
        config.orderer.latest_known_config_block_path = Some(genesis);
        config.ledger.path = directory.join("ledger");
        let ordered = chain.clone();
        let serve = async move |listener, stop: CancellationToken| {
            // A sidecar logs a warning if its orderer is not ready, which is normal at this point.
            stop.run_until_cancelled(timeout(SIDECAR_DELAY_MAX, ordered.ready())).await;
            selvage_sidecar::serve(config, listener, stop).await
        };
        let mut sidecar = Running::start("sidecar", &Server::loopback(0), serve).await?;

        let store = store.for_clients();
        let serve = |listener, stop| {
            selvage_query::serve(config::Query::default(), store.clone(), listener, stop)
        };
        let mut query = Running::start("query service", &Server::loopback(0), serve).await?;
        if name == self.first_chain {
            self.first_query_service.get_or_init(|| query.address());
        }

        self.api.set_committer(&name, &Client::to([sidecar.endpoint()]));
        let routes = api::with_json_fallbacks(selvage_query::router(store, Some(&name)));
        self.queries.lock().insert(name.clone(), routes);
        let this = Arc::clone(self);
        self.tasks.spawn(async move {
            let ran = tokio::select! {
                () = this.stop.cancelled() => Ok(()),
                failure = sidecar.failure() => Err(failure),
                failure = committer.failure() => Err(failure),
                failure = query.failure() => Err(failure),
            };
            let ran = ran.and(query.stop().await);
            if let Err(error) = ran.and(sidecar.stop().await).and(committer.stop().await) {
                this.fail(error.context(format!("the Committer of the chain {name} failed")));
            }
        });
        Ok(())
    }

    fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.stop.cancel();
    }
}

/// Forwards a state query to the chain named by the parameter `chain_name`, or else to the first
/// chain.
async fn query(
    State(committers): State<Arc<Committers>>,
    query: Query,
    mut request: Request,
) -> Result<Response, api::Error> {
    let name = query.text("chain_name").unwrap_or(&committers.first_chain);
    let routes = committers.queries.lock().get(name).cloned().ok_or_else(|| {
        api::Error::new(StatusCode::NOT_FOUND, format!("Sub-chain '{name:.100}' not found"))
    })?;
    // Otherwise the inner router would see this route's path parameter as one of its own.
    request.extensions_mut().clear();
    let Ok(response) = routes.oneshot(request).await;
    Ok(response)
}
