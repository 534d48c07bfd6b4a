//! `selvage dev`: an ordering service, and a Committer for each of its chains, in one process.
//!
//! A chain's Committer keeps its files in `committer`, inside the chain's own directory. Only REST
//! has a fixed port, so that two of these never collide on another.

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

/// How long the create route waits for a chain to become active.
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);

/// The settings of `selvage start ordering`, with other defaults.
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

/// Runs a whole ledger until `stop`, and calls `on_ready` once its chains take events. Its second
/// argument is the gRPC query service of the first chain.
///
/// A database holds one chain's state, so `database` is for the first chain. Without it, and for
/// the others, state is in the embedded store.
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
    // The Committers stop first, so that none of them sees its orderer go and complains.
    let stop_ordering = CancellationToken::new();
    let wind_down = async {
        committers.stop.run_until_cancelled(announce).await;
        committers.stop.cancelled().await;
        committers.tasks.close();
        committers.tasks.wait().await;
        stop_ordering.cancel();
    };
    tokio::join!(ordering.serve(Some(committers.routes()), stop_ordering.clone()), wind_down);
    committers.failure.lock().take().map_or(Ok(()), Err)
}

/// A Committer for each chain. The failure of any of them stops the process.
struct Committers {
    host: Host,
    api: Api,
    orderer: Endpoint,
    data_path: PathBuf,
    first_chain: String,
    database: Option<Database>,
    /// Held while a chain is created, so that none gets two Committers.
    starting: tokio::sync::Mutex<()>,
    /// The query routes of each chain that has its Committer.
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
            // A client that hangs up must not leave a chain without its Committer.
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
        let serve = |listener, stop| selvage_sidecar::serve(config, listener, stop);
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

/// Passes a query to the state of the chain in `chain_name`, or of the first chain.
async fn query(
    State(committers): State<Arc<Committers>>,
    query: Query,
    mut request: Request,
) -> Result<Response, api::Error> {
    let name = query.text("chain_name").unwrap_or(&committers.first_chain);
    let routes = committers.queries.lock().get(name).cloned().ok_or_else(|| {
        api::Error::new(StatusCode::NOT_FOUND, format!("Sub-chain '{name:.100}' not found"))
    })?;
    // The inner routes would count this route's path parameter among their own.
    request.extensions_mut().clear();
    let Ok(response) = routes.oneshot(request).await;
    Ok(response)
}
