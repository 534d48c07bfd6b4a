//! Tests a sidecar whose ledger has a bound, and which reads older blocks from its orderers.

use selvage_config::{ByteSize, Endpoint, Server};
use selvage_identity::Key;
use selvage_proto::{
    committerpb::{self, TxId, block_query_service_client::BlockQueryServiceClient},
    selvage::v1::{OutcomesRequest, outcomes_client::OutcomesClient},
};
use selvage_sidecar::Error;
use selvage_testkit::{Damage, files_under, free_port};
use tonic::Code;

use super::*;

const HEIGHT: usize = 42;
const CONFIG_BLOCK: u64 = 11;
const KEEP_BYTES: u64 = 8 << 10;
const SEGMENT_BYTES: u64 = 4 << 10;

/// Returns a chain with a second config, in which each other block commits only its first entry.
fn chain(orderer: &Orderer) -> TestChain {
    let mut chain = TestChain::of(&[orderer]);
    for number in 1..HEIGHT as u64 {
        if number == CONFIG_BLOCK {
            chain.reconfigure(|_| ());
            continue;
        }
        let name = format!("n{number}");
        chain.add(vec![chain.creation(&name, &name), message(&name, "")]);
    }
    chain
}

fn bound(harness: &mut Harness) {
    harness.config.ledger.keep_bytes = Some(ByteSize(KEEP_BYTES));
    harness.config.ledger.segment_bytes = ByteSize(SEGMENT_BYTES);
}

/// Returns the sizes of the files that hold whole blocks.
fn segments(harness: &Harness) -> Vec<u64> {
    let files = fs::read_dir(harness.config.ledger.path.join("selvage")).unwrap().flatten();
    let logs = files.filter(|file| file.path().extension().is_some_and(|it| it == "log"));
    logs.filter_map(|file| Some(file.metadata().ok()?.len())).collect()
}

async fn until_pruned(harness: &Harness) {
    let is_within = |sizes: Vec<u64>| sizes.iter().sum::<u64>() < KEEP_BYTES + 4 * SEGMENT_BYTES;
    eventually("pruning", async || is_within(segments(harness)).then_some(())).await;
}

/// Commits the chain without a bound, and then prunes the ledger. Returns the blocks as they were
/// before that.
async fn pruned(orderer: &Orderer) -> (TestChain, Harness, Vec<Block>) {
    let (chain, mut harness) = (chain(orderer), Harness::new(&[orderer]).await);
    orderer.publish(&chain.blocks);
    harness.config.ledger.segment_bytes = ByteSize(SEGMENT_BYTES);
    let blocks = harness.run_to(HEIGHT).await;
    assert_eq!(statuses(&blocks)[1], [1, 100]);
    assert!(segments(&harness).iter().sum::<u64>() > 8 * KEEP_BYTES);
    bound(&mut harness);
    let sidecar = harness.start().await;
    until_pruned(&harness).await;
    sidecar.stop().await.unwrap();
    (chain, harness, blocks)
}

async fn block_at(sidecar: &Running, number: u64) -> tonic::Result<Block> {
    let mut client = BlockQueryServiceClient::new(dial(sidecar));
    Ok(client.get_block_by_number(committerpb::BlockNumber { number }).await?.into_inner())
}

async fn state(harness: &Harness) -> impl PartialEq + use<> {
    harness.store.scan().try_collect::<Vec<_>>().await.unwrap()
}

#[tokio::test]
async fn every_api_serves_pruned_blocks_with_their_statuses() {
    let orderer = Orderer::start().await;
    let (_, mut harness, blocks) = pruned(&orderer).await;
    let ledger = LedgerReader::open(&harness.config.ledger.path).unwrap().unwrap();
    assert!(matches!(ledger.read(BlockNumber(1)), Err(Error::Pruned(..))));
    assert_eq!(ledger.read(BlockNumber(CONFIG_BLOCK)).unwrap(), blocks[CONFIG_BLOCK as usize]);

    // The blocks stay readable after the bound has been removed.
    let key = Key::generate();
    harness.config.ledger.keep_bytes = None;
    harness.config.outcome_key_path = Some(harness.write("outcome.key", key.to_pem()));
    harness.start_from(&blocks[CONFIG_BLOCK as usize]);
    let (sidecar, before) = (harness.start().await, orderer.requests().len());
    assert!(delivered(dial(&sidecar), 0..HEIGHT as u64).await == blocks);
    assert!(orderer.requests().len() - before < HEIGHT / 3, "blocks are not fetched in batches");

    let mut client = BlockQueryServiceClient::new(dial(&sidecar));
    let id = || TxId { tx_id: "n2".into() };
    assert_eq!(block_at(&sidecar, 2).await.unwrap(), blocks[2]);
    assert_eq!(client.get_block_by_tx_id(id()).await.unwrap().into_inner(), blocks[2]);
    let envelope = client.get_tx_by_id(id()).await.unwrap().into_inner();
    assert_eq!(envelope.encode_to_vec(), block::entries(&blocks[2])[0]);
    let request = OutcomesRequest { block_number: 2, public_key: key.public_der().into() };
    let signed = OutcomesClient::new(dial(&sidecar)).sign(request).await.unwrap().into_inner();
    assert_eq!(signed.statuses, [1, 100][..]);
}

#[tokio::test]
async fn pruned_blocks_are_unavailable_unless_an_orderer_has_the_same_ones() {
    let orderer = Orderer::start().await;
    let (chain, mut harness, blocks) = pruned(&orderer).await;
    let mut fork = TestChain { blocks: chain.blocks[..1].into(), last_config: 0, ..chain.clone() };
    fork.create("forked");
    let (liar, port) = (orderer_of(&fork.blocks).await, free_port());
    harness.config.orderer.endpoints = vec![liar.address.into(), Endpoint::loopback(port)];
    let sidecar = harness.start().await;

    let refusal = block_at(&sidecar, 1).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    for part in ["old block 1", "another hash", &port.to_string()] {
        assert!(refusal.message().contains(part), "{refusal}");
    }
    for number in [0, CONFIG_BLOCK, HEIGHT as u64 - 1] {
        assert_eq!(block_at(&sidecar, number).await.unwrap(), blocks[number as usize]);
    }

    let honest = Orderer::start_on(&Server::loopback(port)).await;
    honest.publish(&chain.blocks);
    assert_eq!(eventually("the block", async || block_at(&sidecar, 1).await.ok()).await, blocks[1]);
}

#[tokio::test]
async fn nothing_is_deleted_until_an_orderer_has_supplied_it() {
    let orderer = Orderer::start().await;
    let (chain, mut harness) = (chain(&orderer), Harness::new(&[&orderer]).await);
    orderer.publish(&chain.blocks);
    harness.config.ledger.segment_bytes = ByteSize(SEGMENT_BYTES);
    let blocks = harness.run_to(HEIGHT).await;

    bound(&mut harness);
    let mut fork = TestChain { blocks: chain.blocks[..1].into(), last_config: 0, ..chain.clone() };
    fork.create("forked");
    let (liar, port) = (orderer_of(&fork.blocks).await, free_port());
    harness.config.orderer.endpoints = vec![liar.address.into(), Endpoint::loopback(port)];
    let _sidecar = harness.start().await;
    let is_for_block_1 = |request: &&_| {
        selvage_ledger::seek::Seek::parse(request).unwrap().blocks(2).is_ok_and(|it| it == (1..=1))
    };
    let rounds = || liar.requests().iter().filter(is_for_block_1).count();
    eventually("a second round", async || (rounds() > 1).then_some(())).await;
    let ledger = LedgerReader::open(&harness.config.ledger.path).unwrap().unwrap();
    assert!((0..).zip(&blocks).all(|(at, it)| ledger.read(BlockNumber(at)).unwrap() == *it));

    let honest = Orderer::start_on(&Server::loopback(port)).await;
    honest.publish(&chain.blocks);
    until_pruned(&harness).await;
}

#[tokio::test]
async fn database_that_is_empty_or_old_catches_up_through_pruned_blocks() {
    let orderer = Orderer::start().await;
    let (chain, full, _) = pruned(&orderer).await;
    for height in [0, 5, CONFIG_BLOCK as usize + 5] {
        let short = orderer_of(&chain.blocks[..height]).await;
        let mut behind = Harness::new(&[&short]).await;
        if height > 0 {
            behind.run_to(height).await;
        }
        // The orderer is down at first, which must not stop the sidecar.
        let port = free_port();
        behind.config.ledger = full.config.ledger.clone();
        behind.config.orderer.endpoints = vec![Endpoint::loopback(port)];
        let sidecar = behind.start().await;
        assert_eq!(block_at(&sidecar, 20).await.unwrap_err().code(), Code::Unavailable);
        let back = Orderer::start_on(&Server::loopback(port)).await;
        back.publish(&chain.blocks);
        let next_block = async || behind.store.progress().await.unwrap().next_block.0;
        eventually("the height", async || (next_block().await == HEIGHT as u64).then_some(()))
            .await;
        sidecar.stop().await.unwrap();
        assert!(state(&behind).await == state(&full).await, "from height {height}");
    }
}

#[tokio::test]
async fn damaged_outlines_are_repaired_and_the_new_ledger_is_pruned_too() {
    let orderer = Orderer::start().await;
    let (_, harness, blocks) = pruned(&orderer).await;
    let outlines = harness.config.ledger.path.join("selvage/outlines");
    for (round, damage) in (1..).zip([Damage::Flip(30), Damage::Delete]) {
        let mut files = files_under(&outlines).into_iter();
        let file = files.find(|it| it.extension().is_some_and(|it| it == "log")).unwrap();
        damage.apply(&outlines.join(file));
        let sidecar = harness.start().await;
        let aside = harness.config.ledger.path.join(format!("damaged-{round}"));
        eventually("the repair", async || aside.exists().then_some(())).await;
        eventually("the last block", async || block_at(&sidecar, HEIGHT as u64 - 1).await.ok())
            .await;
        until_pruned(&harness).await;
        assert!(delivered(dial(&sidecar), 0..HEIGHT as u64).await == blocks);
        sidecar.stop().await.unwrap();
    }
}
