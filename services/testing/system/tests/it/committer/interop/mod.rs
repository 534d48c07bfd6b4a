//! Tests Selvage's services in combination with Fabric-X's. `make interop` runs these tests.

mod arma;
mod changes;
mod client;
mod fabric_x;
mod loadgen;
mod subchain;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use prost::Message;
use selvage_client::grpc::dial;
use selvage_config::{Database, Endpoint, Tls};
use selvage_ledger::{BlockNumber, Height, Status, block, envelope};
use selvage_model::{
    chain::{ChainBuilder, Mix},
    serial::Rule,
};
use selvage_proto::committerpb::{
    Query, QueryNamespace, TxStatusQuery, query_service_client::QueryServiceClient,
};
use selvage_state::Store;
use selvage_testkit::{Postgres, eventually};
use serde_json::json;
use tempfile::TempDir;

use self::{
    Vendor::{FabricX, Selvage},
    fabric_x::Program,
};
use super::{cluster::Shape, oracle, orderer::Orderer, service::Service};

/// The entries that Fabric-X 1.0.0's services handle correctly behind Selvage's sidecar.
const COMMON: Mix = Mix { extremes: false, ..Mix::FULL };
/// The entries that Fabric-X's own sidecar handles correctly. After malformed entries, it lets a
/// config overtake transactions, and it cannot recover those entries' statuses.
const WELL_FORMED: Mix = Mix { malformed: false, ..COMMON };
const ENTRIES: usize = 600;

#[derive(Clone, Copy, Debug)]
enum Vendor {
    FabricX,
    Selvage,
}

/// A running service. Dropping this stops it.
enum Instance {
    FabricX(Program),
    Selvage(Service),
}

impl Instance {
    fn endpoint(&self) -> Endpoint {
        match self {
            Self::FabricX(program) => program.endpoint.clone(),
            Self::Selvage(service) => service.endpoint(),
        }
    }
}

/// A Committer with two verifiers and two VCs.
struct Committer {
    sidecar: Instance,
    _rest: (Instance, [Instance; 2], [Instance; 2]),
}

impl Committer {
    /// Starts a Committer. `vendors` says whose sidecar, coordinator and pools to use, in that
    /// order.
    async fn start(vendors: [Vendor; 3], orderer: Endpoint, url: &str, directory: &Path) -> Self {
        let verifiers = [verifier(vendors[2]).await, verifier(vendors[2]).await];
        let vcs = [vc(vendors[2], url).await, vc(vendors[2], url).await];
        let coordinator = coordinator(vendors[1], &verifiers, &vcs).await;
        let sidecar = sidecar(vendors[0], orderer, &coordinator, directory).await;
        Self { sidecar, _rest: (coordinator, verifiers, vcs) }
    }

    /// Stops the Committer, and waits until the sidecar has released its ledger.
    async fn stop(self) {
        match self.sidecar {
            Instance::FabricX(mut program) => program.process.kill().await,
            Instance::Selvage(service) => drop(service),
        }
    }
}

async fn store(url: &str) -> Store {
    Store::open(&Database::postgres(url)).await.unwrap()
}

/// Returns every file below `directory`, with its content.
fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let below = |path: PathBuf| match fs::read(&path) {
        Ok(content) => [(path, content)].into(),
        Err(_) => files(&path),
    };
    fs::read_dir(directory).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}

/// The parts that outlive a Committer: the orderer with its chain, the database, and the sidecar's
/// ledger.
struct Network {
    orderer: Orderer,
    chain: ChainBuilder,
    url: String,
    directory: TempDir,
}

impl Network {
    async fn new() -> Self {
        let orderer = Orderer::start().await;
        let chain = ChainBuilder::new(&orderer.address.to_string());
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("genesis"), chain.blocks()[0].encode_to_vec()).unwrap();
        Self { orderer, chain, url: Postgres::shared().database().await, directory }
    }

    /// Starts a new Committer, lets it commit the rest of the chain, and compares its statuses and
    /// state with the model's.
    async fn commit(&mut self, sidecar: Vendor, coordinator: Vendor, pools: Vendor) {
        self.chain.cut();
        self.orderer.publish(self.chain.blocks());
        let (vendors, orderer) = ([sidecar, coordinator, pools], self.orderer.address.into());
        let committer = Committer::start(vendors, orderer, &self.url, self.directory.path()).await;
        let sidecar = &committer.sidecar;

        let channel = dial(sidecar.endpoint(), &Tls::default());
        let height = async || oracle::height(&channel).await;
        let all = self.chain.blocks().len();
        eventually("the last block", async || height().await.filter(|height| *height == all)).await;
        oracle::assert_statuses(sidecar.endpoint(), &self.chain).await;
        oracle::assert_state(&store(&self.url).await, &self.chain).await;
        committer.stop().await;
    }
}

async fn verifier(vendor: Vendor) -> Instance {
    let settings = json!({"batch-time-cutoff": "1ms"});
    match vendor {
        FabricX => Instance::FabricX(Program::service("verifier", settings).await),
        Selvage => Instance::Selvage(Service::verifier(Shape::default().verifier()).await),
    }
}

async fn vc(vendor: Vendor, url: &str) -> Instance {
    let settings = json!({"database": fabric_x::database(url)});
    let database = Database { fabric_x_functions: true, ..Database::postgres(url) };
    match vendor {
        FabricX => Instance::FabricX(Program::service("vc", settings).await),
        Selvage => Instance::Selvage(Service::vc(Shape::default().vc(database), None).await),
    }
}

/// Starts a coordinator. Selvage's is configured to release runs, so with Fabric-X's VCs it must
/// fall back to waves by itself.
async fn coordinator(vendor: Vendor, verifiers: &[Instance], vcs: &[Instance]) -> Instance {
    let [verifiers, vcs] =
        [verifiers, vcs].map(|pool| Vec::from_iter(pool.iter().map(Instance::endpoint)));
    let settings =
        json!({"verifier": {"endpoints": verifiers}, "validator-committer": {"endpoints": vcs}});
    let config = Shape::default().coordinator(verifiers, vcs);
    match vendor {
        FabricX => Instance::FabricX(Program::service("coordinator", settings).await),
        Selvage => Instance::Selvage(Service::coordinator(config).await),
    }
}

/// Starts a sidecar. `directory` holds its ledger, and block 0 in the file `genesis`.
async fn sidecar(
    vendor: Vendor,
    orderer: Endpoint,
    coordinator: &Instance,
    directory: &Path,
) -> Instance {
    let settings = json!({
        "committer": {"endpoint": coordinator.endpoint()},
        "orderer": {"fault-tolerance-level": "CFT", "latest-known-config-block-path": directory.join("genesis")},
        "ledger": {"path": directory.join("ledger")},
        "last-committed-block-set-interval": "50ms",
    });
    let mut config = Shape::default().sidecar(orderer, coordinator.endpoint());
    config.orderer.latest_known_config_block_path = Some(directory.join("genesis"));
    config.ledger.path = directory.join("ledger");
    match vendor {
        FabricX => Instance::FabricX(Program::service("sidecar", settings).await),
        Selvage => Instance::Selvage(Service::sidecar(config).await),
    }
}

/// This also checks the model itself, against a committer that shares no code with it.
#[tokio::test]
async fn our_sidecar_feeds_fabric_xs_coordinator_and_pools() {
    let mut network = Network::new().await;
    network.chain.extend(1, ENTRIES, COMMON);
    network.commit(Selvage, FabricX, FabricX).await;
}

#[tokio::test]
async fn our_coordinator_drives_fabric_xs_verifiers_and_vcs() {
    let mut network = Network::new().await;
    network.chain.extend(2, ENTRIES, COMMON);
    network.commit(Selvage, Selvage, FabricX).await;
}

#[tokio::test]
async fn fabric_xs_coordinator_drives_our_verifiers_and_vcs() {
    let mut network = Network::new().await;
    network.chain.extend(3, ENTRIES, COMMON);
    network.commit(Selvage, FabricX, Selvage).await;
}

#[tokio::test]
async fn fabric_xs_sidecar_feeds_our_coordinator() {
    let mut network = Network::new().await;
    network.chain.extend(4, ENTRIES, WELL_FORMED);
    network.chain.extend(5, ENTRIES, Mix { configs: false, ..COMMON });
    network.commit(FabricX, Selvage, Selvage).await;
}

#[tokio::test]
async fn one_database_and_ledger_go_from_fabric_x_to_selvage_and_back() {
    let mut network = Network::new().await;
    network.chain.extend(6, ENTRIES / 2, WELL_FORMED);
    network.commit(FabricX, FabricX, FabricX).await;

    let write = |chain: &mut ChainBuilder, id| {
        assert_eq!(chain.submit(id, vec![chain.part("new", [("k", id)])]), Status::COMMITTED);
    };
    let creation = network.chain.policy_part("new", &Rule::Key(0));
    assert_eq!(network.chain.submit("create", vec![creation]), Status::COMMITTED);
    write(&mut network.chain, "by Selvage");
    network.chain.extend(7, ENTRIES / 2, WELL_FORMED);
    let ledger = network.directory.path().join("ledger");
    let inherited = files(&ledger);
    network.commit(Selvage, Selvage, Selvage).await;
    let mut kept = files(&ledger);
    kept.retain(|path, _| !path.starts_with(ledger.join("selvage")));
    assert!(!kept.is_empty() && kept == inherited, "Fabric-X's files have changed");

    write(&mut network.chain, "by Fabric-X");
    network.chain.extend(8, ENTRIES / 2, WELL_FORMED);
    network.commit(FabricX, FabricX, FabricX).await;
}

#[tokio::test]
async fn fabric_xs_query_service_reads_our_database() {
    let mut network = Network::new().await;
    network.chain.extend(9, ENTRIES, COMMON);
    network.commit(Selvage, Selvage, Selvage).await;
    let service = fabric_x::query(&network.url).await;
    let mut client = QueryServiceClient::new(dial(service.endpoint.clone(), &Tls::default()));

    for ((namespace, key), expected) in network.chain.model().state() {
        let namespaces = vec![QueryNamespace { ns_id: namespace.clone(), keys: vec![key.clone()] }];
        let rows = client.get_rows(Query { view: None, namespaces }).await.unwrap().into_inner();
        let row = &rows.namespaces[0].rows[0];
        assert_eq!((row.version, &row.value), (expected.version, &expected.value), "{key:?}");
    }

    let chain = &network.chain;
    for (number, (block, statuses)) in (0..).zip(chain.blocks().iter().zip(chain.statuses())) {
        let entries = (0..).zip(block::entries(block).iter().zip(statuses));
        for (index, (entry, status)) in entries.filter(|(_, (_, status))| status.is_stored()) {
            let id = envelope::scan(entry).unwrap().tx_id;
            let query = TxStatusQuery { view: None, tx_ids: vec![id.into()] };
            let found = client.get_transaction_status(query).await.unwrap().into_inner();
            assert_eq!(
                found.statuses,
                [status.of(Height::new(BlockNumber(number), index).tx_ref(id))]
            );
        }
    }
}
