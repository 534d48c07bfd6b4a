//! Tests the namespaces `_snapshot` and `_checkpoint`, from the orderer to the database.

use selvage_identity::Endorser;
use selvage_ledger::{
    BlockNumber, Height,
    namespace::{CHECKPOINT, SNAPSHOT},
};
use selvage_proto::committerpb::SnapshotState;

use super::*;

/// Returns a transaction that creates `key`, with an `ns_version` that no policy has.
fn write(id: &str, namespace: &str, endorser: &Endorser) -> Bytes {
    let mut tx = create_namespace("key", "value".into(), 7);
    tx.namespaces[0].ns_id = namespace.into();
    endorser.endorse_tx(id, &mut tx);
    message(id, tx.encode_to_vec())
}

#[tokio::test]
async fn they_are_judged_by_the_configs_policies_once_it_has_them() {
    let orderer = Orderer::start().await;
    let (harness, mut chain) = (Harness::new(&[&orderer]).await, TestChain::of(&[&orderer]));
    let admins = chain.channel.lifecycle_endorser();
    let member = Endorser::Msp(vec![chain.channel.organizations[0].member.clone()]);
    chain.add(vec![write("early", SNAPSHOT, &admins)]);
    chain.reconfigure(|channel| channel.snapshots = true);
    chain.add(vec![
        write("snapshot", SNAPSHOT, &admins),
        write("by a member", SNAPSHOT, &member),
        write("checkpoint", CHECKPOINT, &admins),
        write("the same key", CHECKPOINT, &admins),
        chain.creation("reserved", SNAPSHOT),
    ]);
    orderer.publish(&chain.blocks);
    assert_eq!(statuses(&harness.run_to(4).await), [&[1][..], &[2], &[1], &[1, 2, 1, 3, 108]]);

    let rows: Vec<_> = harness.store.scan().try_collect().await.unwrap();
    let rows_of = |id| {
        let rows = rows.iter().filter(|(namespace, _)| namespace == id);
        Vec::from_iter(rows.map(|(_, row)| (row.key.clone(), row.value.clone())))
    };
    let tx_ref = Some(Height::new(BlockNumber(3), 0).tx_ref("snapshot"));
    let request = SnapshotState { tx_ref, ..SnapshotState::default() }.encode_to_vec();
    assert_eq!(rows_of(SNAPSHOT), [("snapshot".into(), request.into())]);
    assert_eq!(rows_of(CHECKPOINT), [("key".into(), "value".into())]);
}
