//! Tests a sidecar whose own ledger is damaged, or whose database is being rebuilt.

use selvage_proto::committerpb::{
    BlockNumber, block_query_service_client::BlockQueryServiceClient,
};
use selvage_testkit::{Damage, files_under};
use tonic::Code;

use super::*;

const SEGMENT: &str = "selvage/00000000000000000000.log";

/// Runs a sidecar until it has stored four blocks, stops it, and returns those blocks with their
/// statuses.
async fn stored(orderer: &Orderer) -> (TestChain, Harness, Vec<Block>) {
    let (mut chain, harness) = (TestChain::of(&[orderer]), Harness::new(&[orderer]).await);
    ["a", "b", "c"].iter().for_each(|namespace| chain.create(namespace));
    orderer.publish(&chain.blocks);
    let blocks = harness.run_to(4).await;
    (chain, harness, blocks)
}

#[tokio::test]
async fn damage_that_a_reader_meets_is_mended_while_the_sidecar_runs() {
    let orderer = Orderer::start().await;
    let (_, harness, blocks) = stored(&orderer).await;
    let sidecar = harness.start().await;
    within("readiness", sidecar.readiness().wait()).await;
    let file = harness.config.ledger.path.join(SEGMENT);
    Damage::Flip(30).apply(&file);
    let damaged = fs::read(&file).unwrap();

    let (mut client, mut refusals) = (BlockQueryServiceClient::new(dial(&sidecar)), 0);
    for (number, right) in (0..).zip(&blocks) {
        let read = async || {
            let answer = client.get_block_by_number(BlockNumber { number }).await;
            refusals += usize::from(answer.is_err());
            answer.inspect_err(|status| assert_eq!(status.code(), Code::Unavailable)).ok()
        };
        assert_eq!(eventually("the block", read).await.get_ref(), right);
    }
    assert!(refusals > 0);
    let kept = harness.config.ledger.path.join(SEGMENT.replace("selvage", "damaged-1"));
    assert!(fs::read(kept).unwrap() == damaged);
}

#[tokio::test]
async fn damaged_ledger_stays_in_place_while_no_orderer_has_its_blocks() {
    let orderer = Orderer::start().await;
    let (chain, mut harness, blocks) = stored(&orderer).await;
    Damage::Flip(30).apply(&harness.config.ledger.path.join(SEGMENT));
    let files = files_under(&harness.config.ledger.path);

    let short = orderer_of(&chain.blocks[..3]).await;
    harness.config.orderer.endpoints = vec![short.address.into()];
    let sidecar = harness.start().await;
    eventually("a second question", async || (short.requests().len() > 1).then_some(())).await;
    assert_eq!(files_under(&harness.config.ledger.path), files);

    short.publish(&chain.blocks);
    assert_eq!(delivered(dial(&sidecar), 0..4).await, blocks);
}

/// Points the sidecar at a Committer on `store` that has no verifier, and so commits no
/// transactions. That Committer runs until the result is dropped.
async fn use_stuck_committer(harness: &mut Harness, store: Store) -> impl Sized + use<> {
    let server = &selvage_config::Server::loopback(0);
    let vc = selvage_start::committer::vc(Default::default(), store, server).await.unwrap();
    let settings = selvage_config::Coordinator {
        verifier: Client::to([selvage_config::Endpoint::loopback(selvage_testkit::free_port())]),
        validator_committer: Client::to([vc.endpoint()]),
        ..Default::default()
    };
    let coordinator = selvage_start::committer::coordinator(settings, server).await.unwrap();
    harness.config.committer = Client::to([coordinator.endpoint()]);
    (coordinator, vc)
}

#[tokio::test]
async fn blocks_that_a_sub_chain_had_at_the_start_are_unavailable_and_never_unknown() {
    let orderer = Orderer::start().await;
    let mut channel = Channel::new("script", 1, &[orderer.address.to_string()]);
    channel.consensus_type = "selvage".into();
    let (mut chain, mut harness) = (TestChain::new(channel), Harness::new(&[&orderer]).await);
    ["a", "b", "c"].iter().for_each(|namespace| chain.create(namespace));
    orderer.publish(&chain.blocks[..2]);
    harness.run_to(2).await;
    orderer.publish(&chain.blocks);
    let store = harness.store.clone();
    let _committer = use_stuck_committer(&mut harness, store).await;

    let sidecar = harness.start().await;
    let client = BlockQueryServiceClient::new(dial(&sidecar));
    let refusal = async |number| {
        client.clone().get_block_by_number(BlockNumber { number }).await.unwrap_err().code()
    };
    assert_eq!(refusal(3).await, Code::Unavailable);
    eventually("the height", async || (refusal(4).await == Code::NotFound).then_some(())).await;
    assert_eq!(refusal(3).await, Code::Unavailable);
}

#[tokio::test]
async fn height_is_the_databases_while_that_is_behind_the_ledger() {
    let orderer = Orderer::start().await;
    let (_, mut harness, _) = stored(&orderer).await;
    let empty = Harness::new(&[]).await;
    let _committer = use_stuck_committer(&mut harness, empty.store.clone()).await;

    let sidecar = harness.start().await;
    within("readiness", sidecar.readiness().wait()).await;
    let info = BlockQueryServiceClient::new(dial(&sidecar)).get_blockchain_info(()).await;
    assert!(info.unwrap().get_ref().height <= 1);
}
