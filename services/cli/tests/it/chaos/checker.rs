//! Checks that every copy of the ledger, and the database, match the serial model's results for the
//! acknowledged transactions.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use selvage_client::{deliver::Request, grpc::dial};
use selvage_config::{Database, Tls};
use selvage_ledger::{BlockNumber, Status, block, envelope};
use selvage_model::{
    chain::ChainBuilder,
    serial::{Row, State},
};
use selvage_proto::common::Block;
use selvage_state::Store;
use selvage_storage::{BlockReader, Directory};
use selvage_testkit::{eventually, within};

use super::{
    clocks::assert_true_times,
    cluster::{Cluster, commit},
    load::{Sent, checked_statuses},
};

pub(super) async fn check(cluster: &mut Cluster, chain: &ChainBuilder, sent: &Sent) {
    let (last, _) = sent.last().unwrap();
    let mut ordered = Vec::new();
    for replica in cluster.services.iter().filter(|it| it.kind == "ordering") {
        let store = Directory::real(replica.directory.join("data/default/blocks"));
        let complete = async || {
            let store = BlockReader::open(&store).ok()?;
            ids(&store.last().ok()??).any(|id| id == last).then_some(store)
        };
        let store = eventually("a replica's last block", complete).await;
        let blocks =
            (0..store.height()).map(|number| store.read(BlockNumber(number)).unwrap().unwrap());
        ordered.push(blocks.collect::<Vec<_>>());
    }
    assert!(ordered.iter().all(|blocks| *blocks == ordered[0]), "the replicas' blocks differ");
    let blocks = &ordered[0][1..];
    assert!(blocks.iter().flat_map(ids).eq(sent.iter().map(|it| &it.0)), "lost, doubled or moved");
    assert_true_times(blocks);

    for sidecar in cluster.addresses("sidecar") {
        commit(sidecar, last).await;
        let request = Request::new("", 1..=blocks.len() as u64);
        let (mut committed, mut expected) =
            (request.ask_committer(dial(sidecar, &Tls::default())), sent.iter());
        for block in blocks {
            let found = within("a block", committed.try_next()).await.unwrap().unwrap().block;
            assert!((&found.header, &found.data) == (&block.header, &block.data));
            let statuses = &block::slots(&found)[block::STATUSES_SLOT];
            assert_eq!(statuses.len(), block::entries(block).len());
            for (status, (id, right)) in statuses.iter().zip(&mut expected) {
                assert_eq!(Status((*status).into()), *right, "{id} at {sidecar}");
            }
        }
    }
    let query = cluster.addresses("query")[0];
    for some in sent.chunks(500) {
        let stored = eventually("the statuses", async || checked_statuses(query, some).await).await;
        assert_eq!(stored.len(), some.len());
    }

    let store = Store::open(&Database::postgres(&cluster.database)).await.unwrap();
    let rows = store.scan().map_ok(|(namespace, row)| {
        ((namespace, row.key), Row { version: row.version, value: row.value })
    });
    let (found, expected): (State, _) = (rows.try_collect().await.unwrap(), chain.model().state());
    for key in found.keys().chain(expected.keys()).collect::<BTreeSet<_>>() {
        assert_eq!(found.get(key), expected.get(key), "{key:?}");
    }
    cluster.services.iter_mut().for_each(|service| service.assert_healthy());
}

fn ids(block: &Block) -> impl Iterator<Item = &str> {
    block::entries(block).iter().map(|entry| envelope::scan(entry).unwrap().tx_id.0)
}
