//! A cluster of three ordering replicas and two whole Committers that share one database. Every
//! connection between services passes through a fault-injecting proxy.

use std::{fs, net::SocketAddr, os::unix::fs::symlink};

use futures_util::future::join_all;
use prost::Message;
use selvage_client::grpc::dial;
use selvage_config::Tls;
use selvage_identity::{ChainIdentity, file};
use selvage_model::chain::ChainBuilder;
use selvage_proto::committerpb::{TxId, block_query_service_client::BlockQueryServiceClient};
use selvage_testkit::{MovableClock, Postgres, Proxy, SmallDisk, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{sync::watch, time::timeout};

use super::load::{CALL_TIMEOUT, Sent};
use crate::service::{Service, free_address};

pub(super) struct Cluster {
    pub(super) services: Vec<Service>,
    /// Each proxy, with the kind of service that it leads to.
    pub(super) links: Vec<(&'static str, Proxy)>,
    pub(super) postgres: Postgres,
    /// The direct URL of the Committers' database, which bypasses the proxies.
    pub(super) database: String,
    /// The disk that holds the files of two replicas and of one sidecar.
    pub(super) disk: SmallDisk,
    /// The wall clock of each replica, with the address of the replica's metrics.
    pub(super) clocks: Vec<(MovableClock, String)>,
    sent: watch::Receiver<Sent>,
    root: TempDir,
}

impl Cluster {
    /// Starts a cluster whose chain begins with block 0 of `chain`.
    pub(super) async fn start(chain: &ChainBuilder, sent: watch::Receiver<Sent>) -> Self {
        let (postgres, root) = (Postgres::start(), tempfile::tempdir().unwrap());
        let (identity, orderer) =
            (root.path().join("identity"), &chain.channel().orderers[0].signer);
        let files = [
            (file::GENESIS.into(), chain.blocks()[0].encode_to_vec()),
            (file::ORDERER_CERTIFICATE.into(), orderer.certificate_pem().into()),
            (file::ORDERER_KEY.into(), orderer.key().to_pem().into()),
        ];
        ChainIdentity::from_files(&files.into()).unwrap().write(&identity).unwrap();
        let (database, disk) = (postgres.url("postgres"), SmallDisk::new(256));
        let mut cluster = Self {
            services: Vec::new(),
            links: Vec::new(),
            postgres,
            database,
            disk,
            clocks: Vec::new(),
            sent,
            root,
        };

        let eager = json!({"initial-interval": "10ms", "max-interval": "200ms"});
        let replicas = [(); 3].map(|()| free_address());
        let peers = cluster.link("ordering", &replicas).await;
        for address in replicas {
            if address != replicas[0] {
                cluster.put_on_small_disk("ordering", address, "data");
            }
            let directory = Service::directory(cluster.root.path(), "ordering", address);
            let monitoring = free_address();
            cluster.clocks.push((MovableClock::create(&directory), monitoring.to_string()));
            let settings = json!({
                "rest": {"endpoint": "127.0.0.1:0"},
                "monitoring": {"endpoint": monitoring},
                "identity-path": identity,
                "cluster": {"peers": peers, "election-timeout": "900ms"},
                "batching": {"block-size": 12, "batch-timeout": "200ms"},
                "journal": {"snapshot-bytes": 100_000, "kept-entries": 20},
            });
            cluster.services.push(Service::start(
                cluster.root.path(),
                "ordering",
                address,
                settings,
            ));
        }
        for kind in ["vc", "vc", "query"] {
            let server = cluster.link("postgres", &[cluster.postgres.address()]).await[0];
            let url = format!("postgres://selvage@{server}/postgres");
            let database = json!({"url": url, "retry": eager, "idle-transaction-timeout": "2s"});
            cluster.add(kind, json!({"database": database}));
        }
        (0..2).for_each(|_| _ = cluster.add("verifier", json!({"parallelism": 1})));
        let verifiers = cluster.link("verifier", &cluster.addresses("verifier")).await;
        let vcs = cluster.link("vc", &cluster.addresses("vc")).await;
        for release in ["runs", "waves"] {
            let settings = json!({
                "verifier": {"endpoints": verifiers, "reconnect": eager},
                "validator-committer": {"endpoints": vcs, "reconnect": eager},
                "release": release,
                "batch-deadline": "3s",
            });
            let coordinator = cluster.add("coordinator", settings);
            let coordinator = cluster.link("coordinator", &[coordinator]).await[0];
            let settings = json!({
                "committer": {"endpoint": coordinator, "reconnect": eager},
                "orderer": {
                    "endpoints": peers,
                    "reconnect": eager,
                    "latest-known-config-block-path": identity.join(file::GENESIS),
                },
                "last-committed-block-set-interval": "300ms",
            });
            let address = free_address();
            if release == "runs" {
                cluster.put_on_small_disk("sidecar", address, "ledger");
            }
            cluster.services.push(Service::start(
                cluster.root.path(),
                "sidecar",
                address,
                settings,
            ));
        }
        cluster
    }

    /// Makes a service's directory `name` a symbolic link to the small disk. Call it before the
    /// service starts.
    fn put_on_small_disk(&self, kind: &str, address: SocketAddr, name: &str) {
        let [here, there] = [self.root.path(), self.disk.path()]
            .map(|root| Service::directory(root, kind, address));
        [&here, &there].iter().for_each(|directory| fs::create_dir(directory).unwrap());
        symlink(there, here.join(name)).unwrap();
    }

    fn add(&mut self, kind: &'static str, settings: Value) -> SocketAddr {
        let address = free_address();
        self.services.push(Service::start(self.root.path(), kind, address, settings));
        address
    }

    /// Starts a proxy for each of `targets`, and returns the proxies' addresses.
    async fn link(&mut self, kind: &'static str, targets: &[SocketAddr]) -> Vec<SocketAddr> {
        let links = join_all(targets.iter().copied().map(Proxy::to)).await;
        let addresses = links.iter().map(Proxy::address).collect();
        self.links.extend(links.into_iter().map(|link| (kind, link)));
        addresses
    }

    pub(super) fn addresses(&self, kind: &str) -> Vec<SocketAddr> {
        self.services.iter().filter(|it| it.kind == kind).map(|it| it.address).collect()
    }

    /// Waits until either sidecar has committed a transaction that was sent after this call began.
    pub(super) async fn progress(&self) {
        let next = self.sent.borrow().len() + 1;
        let sent = async || self.sent.borrow().get(next).cloned();
        let (id, _) = eventually("an acknowledgement", sent).await;
        let commits = self.addresses("sidecar").into_iter().map(|it| Box::pin(commit(it, &id)));
        futures_util::future::select_all(commits).await;
    }
}

/// Waits until a transaction is in the ledger of a sidecar.
pub(super) async fn commit(sidecar: SocketAddr, id: &str) {
    let mut client = BlockQueryServiceClient::new(dial(sidecar, &Tls::default()));
    eventually(&format!("the sidecar at {sidecar} to commit {id}"), async || {
        timeout(CALL_TIMEOUT, client.get_tx_by_id(TxId { tx_id: id.into() })).await.ok()?.ok()
    })
    .await;
}
