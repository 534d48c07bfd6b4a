//! A whole Committer made of real services, with a fault-injecting proxy in front of each.

use selvage_client::grpc::dial;
use selvage_config::{
    Client, Coordinator, Database, Endpoint, Interval, Release, Retry, Sidecar, Tls, Vc, Verifier,
};
use selvage_model::chain::ChainBuilder;
use selvage_state::Store;
use selvage_testkit::{Postgres, Proxy, eventually};
use tempfile::TempDir;

use super::{oracle, orderer::Orderer, service::Service};

/// Where a cluster keeps its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Embedded,
    Postgres,
}

/// The number of instances of each service, and their batch sizes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) release: Release,
    pub(super) verifiers: usize,
    pub(super) vcs: usize,
    /// The number of coordinators. They share the verifiers and VCs.
    pub(super) coordinators: usize,
    /// The number of sidecars. Sidecar `n` uses coordinator `n`.
    pub(super) sidecars: usize,
    pub(super) chunk_size: usize,
    pub(super) release_size: usize,
    pub(super) commit_size: usize,
    pub(super) commit_workers: usize,
    pub(super) waiting_txs_limit: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            release: Release::Runs,
            verifiers: 1,
            vcs: 1,
            coordinators: 1,
            sidecars: 1,
            chunk_size: 500,
            release_size: 2000,
            commit_size: 20_000,
            commit_workers: 2,
            waiting_txs_limit: 100_000,
        }
    }
}

pub(super) struct Cluster {
    pub(super) sidecars: Vec<Service>,
    pub(super) coordinators: Vec<Service>,
    pub(super) verifiers: Vec<Service>,
    pub(super) vcs: Vec<Service>,
    /// The proxy between each sidecar and its coordinator.
    pub(super) uplinks: Vec<Proxy>,
    /// The proxy between each VC and PostgreSQL.
    pub(super) database_links: Vec<Proxy>,
    pub(super) orderer: Orderer,
    /// The test's own connection to the database, which bypasses the proxies.
    pub(super) store: Store,
    _directory: TempDir,
}

impl Cluster {
    /// Starts a cluster, and returns it with the chain that it will follow.
    pub(super) async fn start(storage: Storage, shape: Shape) -> (Self, ChainBuilder) {
        match storage {
            Storage::Embedded => Self::on(None, shape).await,
            Storage::Postgres => Self::on(Some(&Postgres::shared().database().await), shape).await,
        }
    }

    /// Like [`Cluster::start`], but on the PostgreSQL database at `url`, or else on an embedded
    /// store.
    pub(super) async fn on(url: Option<&str>, shape: Shape) -> (Self, ChainBuilder) {
        let directory = tempfile::tempdir().unwrap();
        let embedded = || Database::embedded(directory.path().join("state"));
        let store = Store::open(&url.map_or_else(embedded, Database::postgres)).await.unwrap();
        let orderer = Orderer::start().await;
        let chain = ChainBuilder::new(&orderer.address.to_string());

        let (mut verifiers, mut vcs, mut database_links) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..shape.verifiers {
            verifiers.push(Service::verifier(shape.verifier()).await);
        }
        for _ in 0..shape.vcs {
            vcs.push(if let Some(url) = url {
                let link = Proxy::to(server_of(url).parse().unwrap()).await;
                let url = url.replace(server_of(url), &link.address().to_string());
                database_links.push(link);
                Service::vc(shape.vc(Database::postgres(url)), None).await
            } else {
                Service::vc(shape.vc(embedded()), Some(store.clone())).await
            });
        }
        let (mut coordinators, mut sidecars, mut uplinks) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..shape.coordinators {
            let endpoints = |pool: &[Service]| pool.iter().map(Service::endpoint).collect();
            let config = shape.coordinator(endpoints(&verifiers), endpoints(&vcs));
            coordinators.push(Service::coordinator(config).await);
        }
        for (number, coordinator) in coordinators.iter().enumerate().take(shape.sidecars) {
            let uplink = Proxy::to(coordinator.link.address()).await;
            let mut config = shape.sidecar(orderer.address.into(), uplink.address().into());
            config.ledger.path = directory.path().join(format!("ledger-{number}"));
            sidecars.push(Service::sidecar(config).await);
            uplinks.push(uplink);
        }
        let cluster = Self {
            sidecars,
            coordinators,
            verifiers,
            vcs,
            uplinks,
            database_links,
            orderer,
            store,
            _directory: directory,
        };
        (cluster, chain)
    }

    pub(super) fn services(&mut self) -> impl Iterator<Item = &mut Service> {
        [&mut self.sidecars, &mut self.coordinators, &mut self.verifiers, &mut self.vcs]
            .into_iter()
            .flatten()
    }

    /// Waits until every sidecar has committed `height` blocks.
    pub(super) async fn reach(&mut self, height: usize) {
        for sidecar in 0..self.sidecars.len() {
            self.reach_at(sidecar, height).await;
        }
    }

    /// Waits until one sidecar has committed `height` blocks. Fails if any service ends meanwhile.
    pub(super) async fn reach_at(&mut self, sidecar: usize, height: usize) {
        let channel = dial(self.sidecars[sidecar].endpoint(), &Tls::default());
        eventually(&format!("sidecar {sidecar} to reach height {height}"), async || {
            for service in self.services() {
                service.assert_running().await;
            }
            oracle::height(&channel).await.filter(|reached| *reached >= height)
        })
        .await;
    }

    /// Commits the rest of the chain, and compares all statuses and state with the model's.
    pub(super) async fn check(&mut self, chain: &mut ChainBuilder) {
        chain.cut();
        self.orderer.publish(chain.blocks());
        self.reach(chain.blocks().len()).await;
        for sidecar in &self.sidecars {
            oracle::assert_statuses(sidecar.endpoint(), chain).await;
        }
        oracle::assert_state(&self.store, chain).await;
    }
}

impl Shape {
    pub(super) fn verifier(self) -> Verifier {
        Verifier { parallelism: 1, ..Verifier::default() }
    }

    pub(super) fn vc(self, database: Database) -> Vc {
        let mut config = Vc { database, ..Vc::default() };
        config.database.retry = fast_retry();
        // This limits how long a stalled VC's locks block the other VCs.
        config.database.idle_transaction_timeout = Interval::seconds(2);
        config.resource_limits.max_transaction_batch_size = self.commit_size;
        config.resource_limits.max_workers_for_committer = self.commit_workers;
        config
    }

    pub(super) fn coordinator(self, verifiers: Vec<Endpoint>, vcs: Vec<Endpoint>) -> Coordinator {
        let mut config = Coordinator {
            verifier: Client { reconnect: fast_retry(), ..Client::to(verifiers) },
            validator_committer: Client { reconnect: fast_retry(), ..Client::to(vcs) },
            release: self.release,
            ..Coordinator::default()
        };
        config.dependency_graph.chunk_size = self.chunk_size;
        config.dependency_graph.release_size = self.release_size;
        config.dependency_graph.waiting_txs_limit = self.waiting_txs_limit;
        config
    }

    pub(super) fn sidecar(self, orderer: Endpoint, coordinator: Endpoint) -> Sidecar {
        let mut config = Sidecar {
            committer: Client { reconnect: fast_retry(), ..Client::to([coordinator]) },
            // Record progress so often that recovery starts in the middle of even a short chain.
            last_committed_block_set_interval: Interval::millis(50),
            waiting_txs_limit: self.waiting_txs_limit,
            ..Sidecar::default()
        };
        config.orderer.endpoints = vec![orderer];
        config.orderer.reconnect = fast_retry();
        config
    }
}

/// Returns the `host:port` of a database URL.
pub(super) fn server_of(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}

fn fast_retry() -> Retry {
    let (initial_interval, max_interval) = (Interval::millis(5), Interval::millis(100));
    Retry { initial_interval, max_interval, ..Retry::default() }
}
