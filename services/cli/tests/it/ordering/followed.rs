//! Tests a Committer that follows three replicas while one after another fails.

use futures_util::TryStreamExt;
use selvage_client::{deliver::Request, grpc};
use selvage_config::{Database, Interval, Server, Sidecar, Tls};
use selvage_ledger::TxId;
use selvage_start::{
    Running,
    committer::{Committer, Plan},
};
use selvage_state::Store;

use super::*;

#[tokio::test]
async fn sidecar_leaves_a_replica_that_is_killed_or_frozen() {
    let root = tempfile::tempdir().unwrap();
    let replicas = Replica::cluster(root.path(), 3);
    let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;

    let store = Store::open(&Database::embedded(root.path().join("state"))).await.unwrap();
    let committer = Committer::start(&store, Plan::default()).await.unwrap();
    let peers = replicas[0].settings["cluster"]["peers"].clone();
    let mut config = Sidecar::default();
    config.committer.endpoint = Some(committer.endpoint());
    config.ledger.path = root.path().join("ledger");
    config.orderer.endpoints = serde_json::from_value(peers).unwrap();
    config.orderer.latest_known_config_block_path =
        Some(root.path().join("identity/genesis.block"));
    config.orderer.suspicion_grace_period_per_block = Interval::millis(200);
    let serve = |listener, stop| selvage_sidecar::serve(config, listener, stop);
    let sidecar = Running::start("sidecar", &Server::default(), serve).await.unwrap();

    let channel = grpc::dial(sidecar.endpoint(), &Tls::default());
    let mut blocks = Request::new("", 0..=u64::MAX).ask_committer(channel);
    let mut commits = async |id: &str| {
        let (event, chain) = (NewEvent::new("parcel", "good").id(id), replicas[2].chain());
        eventually("an acknowledgement", async || chain.submit(&event, None).await.ok()).await;
        loop {
            let block = within(id, blocks.try_next()).await.unwrap().unwrap().block;
            if envelope::scan(&block::entries(&block)[0]).unwrap().tx_id == TxId(id) {
                return assert_eq!(block::slots(&block)[block::STATUSES_SLOT], [1][..]);
            }
        }
    };
    commits("all-well").await;
    processes[0].kill().await;
    commits("first-killed").await;
    processes[0] = replicas[0].start();
    replicas[0].ready().await;
    processes[1].freeze();
    commits("second-frozen").await;
}
