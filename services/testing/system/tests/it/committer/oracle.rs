//! Compares a Committer's results with the serial model's.

use std::collections::BTreeSet;

use futures_util::TryStreamExt;
use selvage_client::grpc::{Channel, dial};
use selvage_config::{Endpoint, Tls};
use selvage_ledger::{Height, Status, block, envelope};
use selvage_model::{
    chain::ChainBuilder,
    serial::{Row, State},
};
use selvage_proto::{
    committerpb::{BlockNumber, block_query_service_client::BlockQueryServiceClient},
    sized,
};
use selvage_state::Store;

/// Returns the number of blocks that the sidecar has committed, or `None` if it does not answer.
pub(super) async fn height(sidecar: &Channel) -> Option<usize> {
    let mut client = BlockQueryServiceClient::new(sidecar.clone());
    Some(client.get_blockchain_info(()).await.ok()?.get_ref().height as usize)
}

/// Asserts that the sidecar holds the chain's blocks, each with the model's statuses.
pub(super) async fn assert_statuses(sidecar: Endpoint, chain: &ChainBuilder) {
    let client = sized!(BlockQueryServiceClient::new(dial(sidecar, &Tls::default())));
    for (number, (ordered, expected)) in (0..).zip(chain.blocks().iter().zip(chain.statuses())) {
        let fetch = async || client.clone().get_block_by_number(BlockNumber { number }).await.ok();
        let committed = selvage_testkit::eventually("a block", fetch).await.into_inner();
        assert!(committed.data == ordered.data, "block {number} has other entries");

        let statuses = &block::slots(&committed)[block::STATUSES_SLOT];
        assert_eq!(statuses.len(), expected.len(), "statuses in block {number}");
        for (index, entry) in block::entries(ordered).iter().enumerate() {
            let id = envelope::scan(entry).map_or("no id", |entry| entry.tx_id.0);
            let height = Height::new(selvage_ledger::BlockNumber(number), index as u32);
            assert_eq!(Status(statuses[index].into()), expected[index], "{height} ({id})");
        }
    }
}

/// Asserts that the store holds exactly the model's state.
pub(super) async fn assert_state(store: &Store, chain: &ChainBuilder) {
    let rows = store.scan().map_ok(|(namespace, row)| {
        ((namespace, row.key), Row { version: row.version, value: row.value })
    });
    let (found, expected): (State, _) = (rows.try_collect().await.unwrap(), chain.model().state());
    for key in found.keys().chain(expected.keys()).collect::<BTreeSet<_>>() {
        assert_eq!(found.get(key), expected.get(key), "{key:?}");
    }
}
