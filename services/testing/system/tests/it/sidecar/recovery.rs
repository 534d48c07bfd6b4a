//! Tests that the sidecar recovers from whatever its ledger and the database hold.

use std::{io, sync::Arc};

use selvage_admin::replay::Replay;
use selvage_config::ConfigWithoutId;
use selvage_ledger::BlockNumber;
use selvage_serve::Readiness;
use selvage_sidecar::{ChainVerifier, Error, Finished, Position, Session, Sink, read_verified};
use selvage_storage::{BlockStore, Directory};
use tokio_util::sync::CancellationToken;

use super::*;

#[tokio::test]
async fn lost_ledger_is_rebuilt_as_fabric_x_wrote_it() {
    let blocks = recorded("malformed");
    let orderer = orderer_of(&blocks).await;
    let harness = Harness::new(&[&orderer]).await;
    for life in ["first", "rebuilt"] {
        assert!(harness.run_to(blocks.len()).await == blocks, "the {life} ledger differs");
        fs::remove_dir_all(&harness.config.ledger.path).unwrap();
    }
}

#[tokio::test]
async fn blocks_without_a_well_formed_entry_are_rebuilt_too() {
    let orderer = Orderer::start().await;
    let (mut chain, harness) = (TestChain::of(&[&orderer]), Harness::new(&[&orderer]).await);
    chain.add(vec![Bytes::from_static(b"\xff"), message("", "")]);
    chain.add(Vec::new());
    chain.add(vec![message("twice", ""), message("twice", "")]);
    orderer.publish(&chain.blocks);

    let first = harness.run_to(4).await;
    assert_eq!(statuses(&first), [&[1][..], &[101, 102], &[], &[106, 100]]);
    fs::remove_dir_all(&harness.config.ledger.path).unwrap();
    assert_eq!(harness.run_to(4).await, first);
}

#[tokio::test]
async fn empty_list_of_endorsements_gets_113_and_keeps_it_in_a_rebuilt_ledger() {
    let orderer = Orderer::start().await;
    let (mut chain, harness) = (TestChain::of(&[&orderer]), Harness::new(&[&orderer]).await);
    let mut tx = create_namespace("unendorsed", chain.channel.lifecycle_endorser().policy(), 0);
    tx.endorsements = vec![Default::default()];
    chain.add(vec![message("unendorsed", tx.encode_to_vec()), chain.creation("good", "good")]);
    orderer.publish(&chain.blocks);

    let first = harness.run_to(2).await;
    assert_eq!(statuses(&first)[1], [113, 1]);
    fs::remove_dir_all(&harness.config.ledger.path).unwrap();
    assert_eq!(harness.run_to(2).await, first);
}

#[tokio::test]
async fn lost_database_is_rebuilt_from_the_ledger_without_an_orderer() {
    let blocks = recorded("lifecycle");
    let (full, empty) = (orderer_of(&blocks).await, Orderer::start().await);
    let (before, mut after) = (Harness::new(&[&full]).await, Harness::new(&[&empty]).await);
    before.run_to(blocks.len()).await;
    after.config.ledger = before.config.ledger.clone();
    after.run_to(blocks.len()).await;

    let state =
        async |harness: &Harness| harness.store.scan().try_collect::<Vec<_>>().await.unwrap();
    assert!(state(&after).await == state(&before).await);
}

#[tokio::test]
async fn fabric_xs_ledger_is_taken_over_untouched_also_after_going_back() {
    const FILE: &str = "ledger/chains/fabric-x-committer/blockfile_000000";
    let (blocks, file) =
        (recorded("lifecycle"), fs::read(fixture("ledgers/lifecycle").join(FILE)).unwrap());
    let orderer = Orderer::start().await;
    let harness = Harness::new(&[&orderer]).await;

    // In each round, Fabric-X has got further than Selvage had, and has crashed in the middle of a
    // record.
    for quarters in [1, 3] {
        let theirs = &file[..file.len() / 4 * quarters];
        let path = harness.write(FILE, theirs);
        let height =
            LedgerReader::open(path.parent().unwrap()).unwrap().unwrap().height() as usize + 1;
        orderer.publish(&blocks[..height]);
        assert!(harness.run_to(height).await == blocks[..height]);
        assert!(fs::read(&path).unwrap() == theirs);
    }
    orderer.publish(&blocks);
    assert!(harness.run_to(blocks.len()).await == blocks);

    let summary = replayed(harness.config.ledger.path.join("selvage")).await;
    assert!(summary.ends_with("All 105 recorded statuses match."), "{summary}");
}

#[tokio::test]
async fn ordering_nodes_blocks_can_be_replayed() {
    let directory = TempDir::new().unwrap();
    let store = BlockStore::open(&Directory::real(directory.path().join("chain/blocks"))).unwrap();
    let mut chain = TestChain::new(Channel::new("script", 1, &["127.0.0.1:1"]));
    chain.create("namespace");
    chain.blocks.iter().for_each(|block| store.append(block).unwrap());

    let summary = replayed(directory.path().into()).await;
    assert!(summary.contains("2  COMMITTED"), "{summary}");
}

async fn replayed(ledger: PathBuf) -> String {
    let output = TempDir::new().unwrap();
    let replay = Replay {
        ledger,
        chain: "default".into(),
        database: None,
        statuses: Some(output.path().join("statuses.csv")),
        state: None,
        config_without_id: ConfigWithoutId::Apply,
        metadata_signed: true,
    };
    let summary = within("the replay", replay.run(|_| (), &CancellationToken::new())).await;
    summary.unwrap().unwrap().to_string()
}

#[tokio::test]
async fn sidecar_that_meets_another_chain_or_history_stops_and_says_so() {
    let orderer = Orderer::start().await;
    let (mut ours, mut harness) = (TestChain::of(&[&orderer]), Harness::new(&[&orderer]).await);
    // The fork has the same ids at the same heights, so only its hashes reveal it.
    let mut fork = ours.clone();
    ours.add(vec![ours.creation("id", "ours")]);
    fork.add(vec![fork.creation("id", "theirs")]);
    fork.create("more");
    orderer.publish(&ours.blocks);
    harness.run_to(2).await;

    let stranger = TestChain::of(&[&orderer]);
    let (forked, strange) = (orderer_of(&fork.blocks).await, orderer_of(&stranger.blocks).await);
    for (orderer, ledger, cause) in [
        (&forked, "ledger", "block 2 is refused"),
        (&forked, "second", "block 1 has another hash"),
        (&strange, "third", "genesis hash"),
    ] {
        harness.config.orderer.endpoints = vec![orderer.address.into()];
        harness.config.ledger.path.set_file_name(ledger);
        let failure = harness.failure().await;
        assert!(failure.contains("another chain") && failure.contains(cause), "{failure}");
    }
    harness.config.ledger.path.set_file_name("ledger");
    harness.start_from(&stranger.blocks[0]);
    assert!(harness.failure().await.contains("belongs to another chain than the ledger"));
    assert_eq!(harness.store.progress().await.unwrap().next_block, BlockNumber(2));
}

#[tokio::test]
async fn database_never_passes_a_block_that_is_not_synced() {
    struct Unsyncable;
    impl Sink for Unsyncable {
        fn append(&self, _: &Finished) -> Result<(), Error> {
            Ok(())
        }
        fn sync(&self) -> Result<(), Error> {
            Err(Error::Write("disk".into(), io::ErrorKind::StorageFull.into()))
        }
    }
    let harness = Harness::new(&[]).await;
    let ledger = LedgerReader::open(&fixture("ledgers/basic/ledger")).unwrap().unwrap();
    let blocks = read_verified(Arc::new(ledger), ChainVerifier::default());
    let session = Session::begin(&harness.config, Readiness::default()).await.unwrap();
    let ended = session
        .run(Position::default(), blocks, Arc::new(Unsyncable), &CancellationToken::new())
        .await;

    assert!(matches!(ended, Err(Error::Write(..))), "{ended:?}");
    assert_eq!(harness.store.progress().await.unwrap().next_block, BlockNumber(0));
}
