//! `selvage dev`: an ordering service, and a Committer for each of its chains, in one process.
//!
//! A chain's Committer keeps its files in the subdirectory `committer` of the chain's directory.
//! Only the REST API has a fixed port. All other listeners take free ports, so that several
//! instances can run side by side.

mod demo;

use std::{
    collections::HashSet,
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, anyhow};
use futures_util::future::{OptionFuture, select_all};
use parking_lot::Mutex;
use prost::Message;
use selvage_config::{self as config, Client, Database, Endpoint, History, Server, Sidecar};
use selvage_identity::file;
use selvage_ordering::{Chain, Host};
use selvage_rest::{Api, Create, MAIN_CHAIN};
use selvage_start::{
    Running,
    committer::{Committer, Plan},
    ordering::{FoundingPolicy, Ordering},
};
use selvage_state::Store;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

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
            console: config::Console { jaeger_url: None, jaeger_service: "selvage-dev".into() },
            ..Default::default()
        })
    }
}

/// What the Committers of `selvage dev` store, and where.
#[derive(Clone, Debug)]
pub struct Storage {
    /// The database of the first chain. A database holds only one chain, so the others use the
    /// embedded store, and so does the first if this is `None`.
    pub database: Option<Database>,
    /// Whether each chain has a history service, which indexes its events for searches.
    pub has_history: bool,
    /// Whether the first chain is filled with sample events, if it is empty.
    pub has_demo: bool,
}

/// Runs a whole ledger until `stop` is cancelled. Once the chains accept events, calls `on_ready`
/// with the ordering service's addresses and the gRPC address of the first chain's query service.
pub async fn run(
    Settings(config): Settings,
    storage: Storage,
    stop: CancellationToken,
    on_ready: impl FnOnce(Addresses, SocketAddr),
) -> anyhow::Result<()> {
    let ordering = Ordering::open(&config, FoundingPolicy::IfNew).await?;
    let addresses = ordering.addresses();
    let committers = Arc::new(Committers {
        host: ordering.host.clone(),
        api: ordering.api.clone(),
        orderer: addresses.grpc.into(),
        data_path: config.data_path,
        archive: config.archive,
        first_chain: config.chain,
        storage,
        started: Default::default(),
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
            if committers.storage.has_demo && chain.name() == committers.first_chain {
                // Shutdown waits for this task, so Ctrl-C does not leave half of the events.
                let filling = committers.tasks.spawn(demo::fill(committers.api.clone(), chain));
                if let Err(error) = filling.await.unwrap_or_else(|error| Err(error.into())) {
                    return committers.fail(error);
                }
            }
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
    tokio::join!(ordering.serve(Some(committers.creator()), stop_ordering.clone()), shut_down);
    committers.failure.lock().take().map_or(Ok(()), Err)
}

/// Runs a Committer for each chain. If any of them fails, the process stops.
struct Committers {
    host: Host,
    api: Api,
    orderer: Endpoint,
    data_path: PathBuf,
    archive: config::Archive,
    first_chain: String,
    storage: Storage,
    /// The names of the chains whose Committers have started. The lock is held while a chain is being
    /// created, so that no chain gets two Committers.
    started: tokio::sync::Mutex<HashSet<String>>,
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
            self.started.lock().await.insert(chain.name().into());
        }
        Ok(())
    }

    /// Returns the function with which the REST API adds a chain.
    fn creator(self: &Arc<Self>) -> Create {
        let this = Arc::clone(self);
        Arc::new(move |name| {
            let this = Arc::clone(&this);
            // Spawn a task, so that the chain still gets its Committer if the client disconnects.
            Box::pin(async move { Ok(tokio::spawn(this.create(name)).await??) }) as _
        })
    }

    async fn create(self: Arc<Self>, name: String) -> anyhow::Result<bool> {
        let mut started = self.started.lock().await;
        let (chain, is_new) = self.host.create(&name).await?;
        if !started.contains(&name) {
            self.start(&chain).await?;
            started.insert(name);
        }
        drop(started);
        timeout(CREATE_TIMEOUT, chain.ready()).await.map_err(|_| anyhow!(chain.status().reason))?;
        Ok(is_new)
    }

    async fn start(self: &Arc<Self>, chain: &Chain) -> anyhow::Result<()> {
        let name = chain.name().to_owned();
        let directory = self.data_path.join(&name).join("committer");
        let database = self.storage.database.clone().filter(|_| name == self.first_chain);
        let database = database.unwrap_or_else(|| Database::embedded(directory.join("state")));
        let store = Store::open(&database).await?;
        store.check().await?;

        let genesis = directory.join("genesis.block");
        let block = chain.identity().genesis().encode_to_vec();
        // An intact copy is left alone, because writing it again can fail on a full disk.
        if !fs::read(&genesis).is_ok_and(|stored| stored == block) {
            fs::create_dir_all(&directory)
                .and_then(|()| fs::write(&genesis, block))
                .with_context(|| format!("cannot write {}", genesis.display()))?;
        }
        let p256_implementation = self.host.config().p256_implementation;
        let verifiers = vec![config::Verifier { p256_implementation, ..Default::default() }];
        let mut committer = Committer::start(&store, Plan { verifiers, ..Plan::default() }).await?;
        let mut config =
            Sidecar { committer: Client::to([committer.endpoint()]), ..Sidecar::default() };
        config.orderer.endpoints = vec![self.orderer.clone()];
        config.orderer.latest_known_config_block_path = Some(genesis);
        // Without an archive, the sidecar's ledger is the only other copy of the chain's blocks.
        config.ledger = config::Ledger {
            path: directory.join("ledger"),
            keep_bytes: self.archive.url.is_some().then_some(self.archive.keep_bytes),
            segment_bytes: self.archive.segment_bytes,
        };
        config.outcome_key_path = chain.identity_path().map(|it| it.join(file::OUTCOME_KEY));
        let ordered = chain.clone();
        let serve = async move |listener, stop: CancellationToken| {
            // A sidecar logs a warning if its orderer is not ready, which is normal at this point.
            stop.run_until_cancelled(timeout(SIDECAR_DELAY_MAX, ordered.ready())).await;
            selvage_sidecar::serve(config, listener, stop).await
        };
        let mut sidecar = Running::start("sidecar", &Server::loopback(0), serve).await?;

        let sidecars = Client::to([sidecar.endpoint()]);
        self.api.set_committer(&name, &sidecars);

        // The index shares a PostgreSQL database with the state, but never an embedded store.
        let history = self.storage.has_history.then(|| History {
            sidecar: sidecars,
            namespace: chain.identity().namespace().into(),
            database: Database { path: directory.join("history"), ..database },
            ..History::default()
        });
        let mut readers = self.start_readers(chain, store.for_clients(), history).await?;

        let this = Arc::clone(self);
        self.tasks.spawn(async move {
            let failures = readers.iter_mut().map(|reader| Box::pin(reader.failure()));
            let mut ran = tokio::select! {
                () = this.stop.cancelled() => Ok(()),
                failure = sidecar.failure() => Err(failure),
                failure = committer.failure() => Err(failure),
                (failure, ..) = select_all(failures) => Err(failure),
            };
            // The history service stops before the sidecar, so that it logs no warning about it.
            for service in readers.into_iter().chain([sidecar]) {
                ran = ran.and(service.stop().await);
            }
            if let Err(error) = ran.and(committer.stop().await) {
                this.fail(error.context(format!("the Committer of the chain {name} failed")));
            }
        });
        Ok(())
    }

    /// Starts the services that answer reads of `chain`, and connects the REST API to them.
    async fn start_readers(
        &self,
        chain: &Chain,
        store: Store,
        history: Option<History>,
    ) -> anyhow::Result<Vec<Running>> {
        let (name, namespace) = (chain.name(), chain.identity().namespace().to_owned());
        let any_port = &Server::loopback(0);
        let serve = |listener, stop| {
            selvage_query::serve(config::Query::default(), store.clone(), listener, stop)
        };
        let grpc = Running::start("query service", any_port, serve).await?;
        if name == self.first_chain {
            self.first_query_service.get_or_init(|| grpc.address());
        }
        let serve = |listener, stop| async move {
            selvage_query::serve_subchain(store, &namespace, listener, stop).await;
            anyhow::Ok(())
        };
        let json = Running::start("query service", any_port, serve).await?;

        let history = OptionFuture::from(history.map(|config| {
            let serve =
                |listener, stop| selvage_history::serve(config, Some(name.into()), listener, stop);
            Running::start("history service", any_port, serve)
        }));
        let history = history.await.transpose()?;
        let searcher = Client::to(history.as_ref().map(Running::endpoint));
        self.api.set_readers(name, &Client::to([json.endpoint()]), &searcher);
        Ok([grpc, json].into_iter().chain(history).collect())
    }

    fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.stop.cancel();
    }
}
