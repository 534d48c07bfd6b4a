//! Tests Selvage's ordering service in place of Fabric-X's.

use std::{collections::BTreeMap, fs, path::PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use selvage_admin::compare::Comparison;
use selvage_client::{deliver::Request, grpc::dial, rest};
use selvage_config::{self as config, Endpoint, Interval, Server, Tls};
use selvage_identity::{ChainIdentity, file};
use selvage_ledger::{Status, block};
use selvage_model::chain::{ChainBuilder, Mix};
use selvage_proto::{common::Envelope, orderer::atomic_broadcast_client::AtomicBroadcastClient};
use selvage_start::ordering::{FoundingPolicy, Ordering};
use selvage_testkit::{Postgres, free_port, within};
use selvage_tx::Keyring;
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Committer, ENTRIES,
    Vendor::{self, FabricX, Selvage},
    WELL_FORMED,
    client::Client,
    fabric_x, loadgen, oracle,
};

pub(super) struct SubChain {
    pub(super) chain: selvage_ordering::Chain,
    pub(super) rest: rest::Chain,
    endpoint: Endpoint,
    identity: ChainIdentity,
    _serving: DropGuard,
    directory: TempDir,
}

impl SubChain {
    /// Starts a chain with this identity, or else with one that it generates.
    pub(super) async fn start(port: u16, identity: Option<ChainIdentity>) -> Self {
        Self::start_with(port, identity, Tls::default()).await
    }

    /// Like [`Self::start`], with these TLS settings for the gRPC listener.
    pub(super) async fn start_with(port: u16, identity: Option<ChainIdentity>, tls: Tls) -> Self {
        let directory = TempDir::new().unwrap();
        let identity_path = directory.path().join("identity");
        identity.inspect(|identity| identity.write(&identity_path).unwrap());
        let mut config = config::Ordering {
            server: Server { tls, ..Server::loopback(port) },
            rest: Server::loopback(0),
            monitoring: Server::loopback(0),
            data_path: directory.path().join("data"),
            identity_path: Some(identity_path.clone()),
            ..config::Ordering::default()
        };
        config.batching.batch_timeout = Interval::millis(100);
        let (ordering, stop) = (
            Ordering::open(&config, FoundingPolicy::IfNew).await.unwrap(),
            CancellationToken::new(),
        );
        let chain = ordering.host.chains().remove(0);
        let rest = rest::Client::new(&format!("http://{}", ordering.addresses().rest)).unwrap();
        let rest = rest.chain(chain.name());
        tokio::spawn(ordering.serve(None, stop.clone()));
        within("the chain", chain.ready()).await;

        fs::copy(identity_path.join(file::GENESIS), directory.path().join("genesis")).unwrap();
        let (endpoint, identity) = (config.server.endpoint, chain.identity().clone());
        Self { chain, rest, endpoint, identity, _serving: stop.drop_guard(), directory }
    }

    /// Starts a Committer on a new database. There can be only one for each vendor of `sidecar`.
    pub(super) async fn committer(&self, sidecar: Vendor, rest: Vendor) -> (Committer, String) {
        let (url, directory) =
            (Postgres::shared().database().await, self.path(&format!("{sidecar:?}")));
        fs::create_dir(&directory).unwrap();
        fs::copy(self.path("genesis"), directory.join("genesis")).unwrap();
        (
            Committer::start([sidecar, rest, rest], self.endpoint.clone(), &url, &directory).await,
            url,
        )
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(super) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }
}

#[tokio::test]
async fn fabric_xs_sidecar_follows_it_to_the_models_statuses() {
    let port = free_port();
    let mut chain = ChainBuilder::new(&Endpoint::loopback(port).to_string());
    chain.extend(10, ENTRIES, Mix { configs: false, ..WELL_FORMED });
    chain.cut();
    let signer = &chain.channel().orderers[0].signer;
    let files = BTreeMap::from([
        (file::GENESIS.into(), chain.blocks()[0].encode_to_vec()),
        (file::ORDERER_CERTIFICATE.into(), signer.certificate_pem().into()),
        (file::ORDERER_KEY.into(), signer.key().to_pem().into()),
    ]);
    let subchain = SubChain::start(port, Some(ChainIdentity::from_files(&files).unwrap())).await;
    let (committer, url) = subchain.committer(FabricX, Selvage).await;

    // A SubChain orders each id only once, and keeps the order of the envelopes of one stream.
    let entries = chain.blocks().iter().flat_map(block::entries).cloned();
    let mut expected: Vec<_> = entries.zip(chain.statuses().concat()).collect();
    let sent =
        Vec::from_iter(expected[1..].iter().map(|(it, _)| Envelope::decode(&it[..]).unwrap()));
    expected.retain(|(_, status)| *status != Status::DUPLICATE_TX_ID);
    let mut orderer = AtomicBroadcastClient::new(dial(subchain.endpoint.clone(), &Tls::default()));
    orderer.broadcast(stream::iter(sent)).await.unwrap().into_inner().count().await;

    let sidecar = dial(committer.sidecar.endpoint(), &Tls::default());
    let committed = Request::new("", 0..=u64::MAX).ask_committer(sidecar).map_ok(|it| {
        let statuses = block::slots(&it.block)[block::STATUSES_SLOT].iter();
        let pairs =
            block::entries(&it.block).iter().cloned().zip(statuses.map(|it| Status((*it).into())));
        stream::iter(Vec::from_iter(pairs.map(Ok::<_, selvage_client::deliver::Error>)))
    });
    let committed: Vec<_> =
        within("the blocks", committed.try_flatten().take(expected.len()).try_collect())
            .await
            .unwrap();
    assert_eq!(committed.iter().zip(&expected).position(|(found, wanted)| found != wanted), None);
    oracle::assert_state(&super::store(&url).await, &chain).await;
}

#[tokio::test]
async fn fabric_xs_committer_serves_our_client_on_a_new_chain_and_a_shadow_agrees() {
    let subchain = SubChain::start(free_port(), None).await;
    let (theirs, url) = subchain.committer(FabricX, FabricX).await;
    let (shadow, _) = subchain.committer(Selvage, Selvage).await;
    let query = fabric_x::query(&url).await;
    let mut keyring = Keyring::default();
    keyring.add_admin(&subchain.path("identity")).unwrap();
    let client =
        Client::start(query.endpoint.clone(), Tls::default(), keyring, "Selvage.admin").await;
    client.race().await;
    client.race().await;

    let sidecars = [&theirs, &shadow].map(|it| (it.sidecar.endpoint(), Tls::default()));
    let mut comparison = Comparison::begin(sidecars, 0).await.unwrap();
    // The entries are the config, two namespaces, and two races of ten transactions.
    while comparison.summary.entries < 23 {
        assert_eq!(within("a block", comparison.step()).await.unwrap(), []);
    }
    assert_eq!(comparison.summary.unknown, 0);
}

#[tokio::test]
async fn the_load_generator_runs_to_its_limit_through_it() {
    let subchain = SubChain::start(free_port(), None).await;
    let (committer, url) = subchain.committer(Selvage, Selvage).await;
    let admin = subchain.identity.admin().unwrap();
    subchain.write("artifacts/config-block.pb.bin", subchain.identity.genesis().encode_to_vec());
    subchain.write("msp/cacerts/ca.pem", subchain.identity.authority().unwrap().certificate_pem());
    subchain.write("msp/admincerts/admin.pem", admin.certificate_pem());
    subchain.write("msp/signcerts/admin.pem", admin.certificate_pem());
    subchain.write("msp/keystore/priv_sk", admin.key().to_pem());

    let client = json!({
        "orderer": {"latest-known-config-block-path": subchain.path("genesis")},
        "sidecar-client": {"endpoint": committer.sidecar.endpoint()},
        "broadcast-parallelism": 1,
    });
    let mut settings = loadgen::settings("orderer-client", client, &subchain.path("artifacts"));
    let identities = json!([{"msp-id": admin.msp_id(), "msp-dir": subchain.path("msp")}]);
    let policy = &mut settings["load-profile"]["policy"];
    policy["channel-id"] = subchain.identity.channel_id().into();
    policy["orderer-endpoints"] = json!([format!("id=1,broadcast,deliver,{}", subchain.endpoint)]);
    for namespace in ["_meta", "0"] {
        policy["namespace-policies"][namespace] =
            json!({"scheme": "MSP", "msp-identities": identities});
    }
    loadgen::run("start", settings).await;
    loadgen::assert_all_committed(&url).await;
}
