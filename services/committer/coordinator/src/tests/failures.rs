//! The six failure cases of Fabric-X's coordinator guide, and those that Selvage adds.

use selvage_config::Interval;
use selvage_proto::{applicationpb::PolicyItem, servicepb::BlockRef};
use tonic::Code;

use super::*;

const COMMITTED: Status = Status::COMMITTED;

fn policies_in(batch: &VerifierBatch) -> Vec<Bytes> {
    let policies = batch.update.iter().flat_map(|update| &update.namespace_policies);
    policies.flat_map(|all| &all.policies).map(|item| item.policy.clone()).collect()
}

fn store_policy(rig: &Rig, mark: &'static str) {
    let item = PolicyItem { namespace: "ns1".into(), policy: policy(mark), version: 0 };
    rig.vcs.stored.lock().policies = vec![item];
}

#[tokio::test]
async fn failure_1_signature_verifier_service_failure() {
    let rig = Rig::new(&[true]).await;
    store_policy(&rig, "stored");
    let coordinator = rig.start().await;
    let (mut sidecar, mut verifier, mut vc) = rig.connect(&coordinator).await;
    sidecar.send(block(0, [tx(&[], &["a"]), tx(&[], &["b"])]));
    let first = verifier.next().await;
    verifier.answer([at(0)], COMMITTED);
    drop(verifier);

    let mut verifier = rig.verifiers.call().await;
    assert_eq!(verifier.next().await, first, "a new stream gets the policies again, and the work");
    verifier.answer([at(1)], Status::SIGNATURE_INVALID);
    verifier.answer([at(0)], COMMITTED);
    let batch = vc.next().await;
    assert_eq!(
        Vec::from_iter(batch.transactions.iter().map(|tx| tx.prelim_invalid_tx_status)),
        [None, Some(2)]
    );
    vc.answer([at(0)], COMMITTED);
    vc.answer([at(1)], Status::SIGNATURE_INVALID);
    assert_eq!(sidecar.next().await, [(0, COMMITTED), (1, Status::SIGNATURE_INVALID)]);
}

#[tokio::test]
async fn failure_2_validator_committer_service_failure() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let (mut sidecar, verifier, mut vc) = rig.connect(&coordinator).await;
    tokio::spawn(verifier.pass_all());
    sidecar.send(block(0, [tx(&[], &["a"])]));
    let first = vc.next().await;
    vc.fail(tonic::Status::internal("gone"));

    assert_eq!(rig.vcs.call().await.pass().await, first);
    assert_eq!(sidecar.next().await, [(0, COMMITTED)]);
}

#[tokio::test]
async fn failure_3_sidecar_stream_ends_mid_flight() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let (sidecar, mut verifier, mut vc) = rig.connect(&coordinator).await;
    let rejected = vec![Status::NO_WRITES.of(at(1))];
    sidecar.send(CoordinatorBatch { rejected, ..block(0, [tx(&[], &["a"])]) });
    assert_eq!(vc.pass().await.refs(), [at(1)], "a rejected entry needs no verifier");
    drop(sidecar);

    assert!(!coordinator.is_idle().await);
    verifier.pass().await;
    let held = vc.next().await;
    let waiting =
        async || coordinator.client.clone().number_of_waiting_transactions_for_status(()).await;
    assert!(!coordinator.is_idle().await && waiting().await.unwrap().get_ref().count > 0);
    vc.answer(held.refs(), COMMITTED);
    coordinator.becomes_idle().await;
    assert_eq!(waiting().await.unwrap().get_ref().count, 0);
}

#[tokio::test]
async fn failure_4_duplicate_or_late_status_after_reconnect() {
    let rig = Rig::new(&[false]).await;
    let coordinator = rig.start().await;
    let (mut sidecar, verifier, mut vc) = rig.connect(&coordinator).await;
    tokio::spawn(verifier.pass_all());
    sidecar.send(block(0, [tx(&[], &["a"]), tx(&[], &["a"])]));
    vc.next().await;
    drop(vc);

    let mut vc = rig.vcs.call().await;
    vc.pass().await;
    assert_eq!(sidecar.next().await, [(0, COMMITTED)]);
    assert_eq!(vc.next().await.refs(), [at(1)]);
    vc.answer([at(0), at(7), TxRef { block_num: 9, ..at(1) }], COMMITTED);
    vc.answer([at(1), at(1)], Status::MVCC_CONFLICT);
    assert_eq!(sidecar.next().await, [(1, Status::MVCC_CONFLICT)]);
}

#[tokio::test]
async fn failure_5_coordinator_restart_and_recovery() {
    let rig = Rig::new(&[true]).await;
    let mut coordinator = rig.start().await;
    let last = BlockRef { number: 0, ..BlockRef::default() };
    coordinator.client.set_last_committed_block_number(last).await.unwrap();
    let (mut sidecar, mut verifier, _vc) = rig.connect(&coordinator).await;
    sidecar.send(block(0, [tx(&[], &["a"])]));
    verifier.next().await;
    drop(coordinator);
    assert_eq!(sidecar.error().await.code(), Code::Unavailable);

    let mut coordinator = rig.start().await;
    assert!(coordinator.is_idle().await);
    let next = coordinator.client.get_next_block_number_to_commit(()).await.unwrap();
    assert_eq!(next.get_ref().number, 1);
    let (mut sidecar, mut verifier, mut vc) = rig.connect(&coordinator).await;
    sidecar.send(block(0, [tx(&[], &["a"])]));
    verifier.pass().await;
    vc.pass().await;
    assert_eq!(sidecar.next().await, [(0, COMMITTED)]);
}

#[tokio::test]
async fn failure_6_policy_reconstruction_on_startup() {
    let rig = Rig::new(&[true]).await;
    store_policy(&rig, "stored");
    rig.vcs.stored.lock().unreachable = true;
    let coordinator = rig.start().await;
    assert!(coordinator.is_idle().await && !coordinator.readiness.get());
    rig.vcs.stored.lock().unreachable = false;
    within("readiness", coordinator.readiness.wait()).await;

    let (sidecar, mut verifier, vc) = rig.connect(&coordinator).await;
    tokio::spawn(vc.pass_all());
    sidecar.send(block(0, [set_policy(policy("new")), tx(&[], &["a"])]));
    let first = verifier.pass().await;
    assert_eq!(policies_in(&first), [policy("stored")]);
    assert_eq!(first.update.unwrap().config.unwrap().envelope, "config");

    let second = verifier.pass().await;
    assert_eq!((second.refs(), policies_in(&second)), (vec![at(1)], vec![policy("new")]));
    assert_eq!(second.update.unwrap().config, None);
    sidecar.send(block(2, [tx(&[], &["b"])]));
    assert_eq!(verifier.next().await.update, None);
}

#[tokio::test]
async fn every_block_stream_reloads_the_policies() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    for mark in ["first", "changed by another coordinator"] {
        within("readiness", coordinator.readiness.wait()).await;
        store_policy(&rig, mark);
        let (sidecar, mut verifier, mut vc) = rig.connect(&coordinator).await;
        sidecar.send(block(0, [tx(&[], &["a"])]));
        assert_eq!(policies_in(&verifier.pass().await), [policy(mark)]);
        vc.pass().await;
        drop(sidecar);
        coordinator.becomes_idle().await;
    }
}

#[tokio::test]
async fn frozen_vc_loses_its_batch_at_the_deadline() {
    let mut rig = Rig::new(&[true]).await;
    rig.config.batch_deadline = Interval::seconds(3);
    let coordinator = rig.start().await;
    let (mut sidecar, verifier, mut frozen) = rig.connect(&coordinator).await;
    tokio::spawn(verifier.pass_all());
    sidecar.send(block(0, [tx(&[], &["a"])]));
    let first = frozen.next().await;

    assert_eq!(rig.vcs.call().await.pass().await, first);
    assert_eq!(sidecar.next().await, [(0, COMMITTED)]);
}

#[tokio::test]
async fn new_incarnation_drops_the_graph() {
    let rig = Rig::new(&[true]).await;
    rig.vcs.stored.lock().next.incarnation = "one".into();
    let mut coordinator = rig.start().await;

    // First case: a commit detects the new incarnation.
    let (mut sidecar, mut verifier, mut vc) = rig.connect(&coordinator).await;
    sidecar.send(block(0, [tx(&[], &["a"])]));
    verifier.pass().await;
    assert_eq!(vc.next().await.incarnation, "one");
    vc.fail(tonic::Status::aborted("another incarnation"));
    assert_eq!(sidecar.error().await.code(), Code::Aborted);
    coordinator.becomes_idle().await;

    // Second case: an idle stream detects it by polling.
    let (mut sidecar, _verifier, _vc) = rig.connect(&coordinator).await;
    rig.vcs.stored.lock().next.incarnation = "two".into();
    assert_eq!(sidecar.error().await.code(), Code::Aborted);
    coordinator.becomes_idle().await;

    // Third case: it changes after the sidecar asks for the next block, and before it opens its
    // stream.
    coordinator.client.get_next_block_number_to_commit(()).await.unwrap();
    rig.vcs.stored.lock().next.incarnation = "three".into();
    assert_eq!(coordinator.stream().await.unwrap().error().await.code(), Code::Aborted);
}
