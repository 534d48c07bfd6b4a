//! The block stream's contract, and which VCs are sent runs.

use selvage_proto::{committerpb::TxIDsBatch, packed};
use tonic::Code;

use super::*;
use crate::intake;

#[tokio::test]
async fn second_stream_is_refused_and_unary_calls_pass_through() {
    let rig = Rig::new(&[true]).await;
    let mut coordinator = rig.start().await;
    let _first = coordinator.stream().await.unwrap();
    assert_eq!(coordinator.stream().await.err().unwrap().code(), Code::FailedPrecondition);
    let idle = coordinator.client.no_pending_transaction_processing(()).await;
    assert_eq!(idle.unwrap_err().code(), Code::FailedPrecondition);
    let statuses = coordinator.client.get_transactions_status(TxIDsBatch::default()).await;
    assert_eq!(statuses.unwrap_err().message(), "the VC's own refusal");
}

#[tokio::test]
async fn stream_dropped_under_backpressure_loses_nothing_and_the_next_starts_clean() {
    let mut rig = Rig::new(&[true]).await;
    rig.config.dependency_graph.waiting_txs_limit = 3;
    rig.config.dependency_graph.num_of_local_dep_constructors = 4;
    rig.config.per_channel_buffer_size_per_goroutine = 1;
    let coordinator = rig.start().await;
    let (sidecar, mut verifier, vc) = rig.connect(&coordinator).await;
    sidecar.send(block(0, (0..500).map(|_| tx(&[], &["a"]))));
    verifier.pass().await;
    drop(sidecar);
    assert!(!coordinator.is_idle().await);

    let (_, committed) =
        within("the work", async { tokio::join!(verifier.pass_all(), vc.pass_all()) }).await;
    assert_eq!(committed, 500);
    coordinator.becomes_idle().await;
    let (mut sidecar, mut verifier, mut vc) = rig.connect(&coordinator).await;
    sidecar.send(block(500, [tx(&[], &["a"])]));
    verifier.pass().await;
    vc.pass().await;
    assert_eq!(sidecar.next().await, [(500, Status::COMMITTED)]);
}

#[tokio::test]
async fn rejected_entry_at_the_head_of_an_answer_leaves_no_later_key_held() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let (mut sidecar, verifier, mut vc) = rig.connect(&coordinator).await;
    tokio::spawn(verifier.pass_all());
    let rejected = vec![Status::NO_WRITES.of(at(0))];
    sidecar.send(CoordinatorBatch { rejected, ..block(1, [tx(&[], &["k"])]) });
    vc.next().await;
    vc.next().await;
    vc.answer([at(0), at(1)], Status::MVCC_CONFLICT);
    assert_eq!(sidecar.next().await.len() + sidecar.next().await.len(), 2);

    sidecar.send(block(2, [tx(&[], &["k"])]));
    vc.pass().await;
    assert_eq!(sidecar.next().await, [(2, Status::COMMITTED)]);
    drop(sidecar);
    coordinator.becomes_idle().await;
}

#[tokio::test]
async fn metadata_reaches_the_verifier() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let (sidecar, mut verifier, _vc) = rig.connect(&coordinator).await;
    let sent = block(0, [Tx { metadata: vec!["signed too".into()], ..tx(&[], &["a"]) }]);
    sidecar.send(sent.clone());
    assert_eq!(verifier.next().await.requests, sent.txs);
}

#[tokio::test]
async fn unusable_policy_is_rejected_before_a_verifier_can_choke_on_it() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let (sidecar, _verifier, mut vc) = rig.connect(&coordinator).await;
    let config = selvage_ledger::envelope::config_tx("junk".into());
    sidecar.send(block(0, [set_policy("junk".into()), config, Tx::default()]));
    let statuses = vc.next().await.transactions.into_iter().map(|tx| tx.prelim_invalid_tx_status);
    assert_eq!(Vec::from_iter(statuses), [Some(114), Some(115), Some(106)]);
}

#[test]
fn transaction_that_does_not_decode_is_refused_before_a_peer_can_choke_on_it() {
    let whole = Bytes::from(block(0, [tx(&[], &["a"])]).txs[0].encode_to_vec());
    let batch = |tx| packed::servicepb::CoordinatorBatch { txs: vec![tx], ..Default::default() };
    assert_eq!(intake::entries(batch(whole.clone())).unwrap().len(), 1);
    let refusal = intake::entries(batch(whole.slice(..whole.len() - 1))).unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn batch_that_cannot_be_answered_is_refused_by_name() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let no_ref =
        CoordinatorBatch { txs: vec![TxWithRef::default()], ..CoordinatorBatch::default() };
    let no_rejection =
        CoordinatorBatch { rejected: vec![Status::COMMITTED.of(at(0))], ..block(0, []) };
    for (batch, cause) in [(no_ref, "no ref"), (no_rejection, "not a rejection")] {
        let mut sidecar = coordinator.stream().await.unwrap();
        sidecar.send(batch);
        let error = sidecar.error().await;
        assert!(
            error.code() == Code::InvalidArgument && error.message().contains(cause),
            "{error}"
        );
        coordinator.becomes_idle().await;
    }
}

/// Sends three writes to one key while an earlier write to it is in flight. Returns the batch that
/// the VC receives after the earlier write commits.
async fn chain_behind_one(sidecar: &Sidecar, vc: &mut Call<VcBatch>) -> VcBatch {
    sidecar.send(block(0, [tx(&[], &["a"])]));
    let head = vc.next().await;
    // The rejected entry is last, so its arrival at the VC shows that the graph holds the other
    // three.
    let rejected = vec![Status::NO_WRITES.of(at(4))];
    sidecar.send(CoordinatorBatch { rejected, ..block(1, (0..3).map(|_| tx(&[], &["a"]))) });
    vc.pass().await;
    vc.answer(head.refs(), Status::COMMITTED);
    vc.next().await
}

#[tokio::test]
async fn runs_go_only_to_a_vc_that_announced_them_and_only_when_allowed() {
    use selvage_config::Release::{Runs, Waves};
    for (supports_runs, release, size) in [(true, Runs, 3), (false, Runs, 1), (true, Waves, 1)] {
        let mut rig = Rig::new(&[supports_runs]).await;
        rig.config.release = release;
        let coordinator = rig.start().await;
        let (sidecar, verifier, mut vc) = rig.connect(&coordinator).await;
        tokio::spawn(verifier.pass_all());
        assert_eq!(chain_behind_one(&sidecar, &mut vc).await.transactions.len(), size);
    }
}

#[tokio::test]
async fn run_requeued_to_a_vc_without_runs_goes_one_entry_at_a_time() {
    let mut rig = Rig::new(&[]).await;
    let (ours, theirs) = (rig.vcs.listen(true).await, rig.vcs.listen(false).await);
    let proxy = selvage_testkit::Proxy::to(ours.to_string().parse().unwrap()).await;
    rig.config.validator_committer = Client::to([proxy.address().into()]);
    let coordinator = rig.start().await;
    let (mut sidecar, verifier, mut vc) = rig.connect(&coordinator).await;
    tokio::spawn(verifier.pass_all());
    assert_eq!(chain_behind_one(&sidecar, &mut vc).await.transactions.len(), 3);
    sidecar.next().await;
    sidecar.next().await;

    proxy.redirect(theirs.to_string().parse().unwrap());
    proxy.cut();
    let mut vc = rig.vcs.call().await;
    for index in 1..=3 {
        assert_eq!(vc.pass().await.refs(), [at(index)]);
    }
    assert_eq!(sidecar.next().await, [1, 2, 3].map(|index| (index, Status::COMMITTED)));
}

#[tokio::test]
async fn transaction_that_would_break_a_peers_stream_is_refused() {
    let rig = Rig::new(&[true]).await;
    let coordinator = rig.start().await;
    let whole = block(0, [tx(&[], &["k"])]).txs[0].encode_to_vec();
    let (cut_endorsements, bytes_for_block_num) =
        (b"\x12\x04\x12\x02\x0a\x05", b"\x0a\x02\x0a\x00");
    for fault in [&cut_endorsements[..], bytes_for_block_num] {
        let txs = vec![[&whole[..], fault].concat().into()];
        let batch = packed::servicepb::CoordinatorBatch { txs, ..Default::default() };
        let channel = coordinator.channel.clone();
        let mut client = packed::servicepb::coordinator_client::CoordinatorClient::new(channel);
        let statuses = client.block_processing(futures_util::stream::iter([batch])).await;
        let error = within("an error", statuses.unwrap().into_inner().message()).await.unwrap_err();
        let expected = "a transaction is malformed: it is not valid protobuf";
        assert_eq!((error.code(), error.message()), (Code::InvalidArgument, expected));
        coordinator.becomes_idle().await;
    }
}
