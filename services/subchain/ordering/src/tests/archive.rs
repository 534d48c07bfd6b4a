//! Tests of archiving and pruning.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use prost::Message;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_config::ByteSize;
use selvage_event::{Event, Form, Request, Restore, Submitter};
use selvage_identity::{Change, KeyRole};
use selvage_ledger::{BlockNumber, TxId};
use selvage_proto::selvage::v1::{ArchiveStatus, raft::Admitted};
use selvage_storage::{BlockStore, Directory};
use selvage_testkit::{MemoryBucket, MemoryDisk, eventually};
use serde_json::json;
use tokio::time::sleep;

use super::{cluster::*, damage::Harm, entity_rig::*, eras::Admin, rig::*};
use crate::{Admission::*, Chain, Error, Phase, Verdict, founding, setup};

pub(super) const A_WHILE: Duration = Duration::from_secs(10);

pub(super) fn status(chain: &Chain) -> ArchiveStatus {
    chain.status().archive.unwrap_or_default()
}

async fn single(bucket: &MemoryBucket) -> (Node, Chain) {
    let mut node = Node::default();
    node.keep_little_journal();
    node.archive_in(bucket);
    node.config.batching.block_size = 4;
    let chain = node.up().await;
    (node, chain)
}

/// Orders enough events to fill several segments.
async fn fill(chain: &Chain, prefix: &str) {
    let ids = ids(prefix, 100);
    accept(chain, &ids).await;
    verdict(chain, &ids[99]).await;
}

/// Orders more events, and waits until every block before them is pruned.
async fn bury(chain: &Chain, prefix: &str) {
    let height = blocks(chain).await.len() as u64;
    fill(chain, prefix).await;
    eventually("pruning", async || (status(chain).first_local_block >= height).then_some(())).await;
    sleep(A_WHILE).await;
}

/// Makes the bucket fail, and the replica forget what it has read from it.
fn take_down(bucket: &MemoryBucket, chain: &Chain) {
    bucket.fail_after(0, false);
    chain.setup.archive.as_ref().unwrap().forget();
}

async fn problem(chain: &Chain, words: &str) {
    eventually(words, async || status(chain).problem.contains(words).then_some(())).await;
    assert!(chain.status().reason.contains(words) && chain.phase() == Phase::Active);
}

async fn no_problem(chain: &Chain) {
    let is_fine =
        |it: ArchiveStatus| it.problem.is_empty() && it.archived_blocks == chain.stats().height;
    eventually("a whole archive", async || is_fine(status(chain)).then_some(())).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn pruned_blocks_are_served_traced_and_corrected() {
    let bucket = MemoryBucket::default();
    let (mut node, chain) = single(&bucket).await;
    deliver(&chain, vec![plain("got", "P", "received"), plain("sent", "P", "shipped")]).await;
    let before = blocks(&chain).await;
    bury(&chain, "filler").await;
    assert!(status(&chain).local_bytes <= 3 * node.config.archive.segment_bytes.0);

    // The views are built from the archive, and the journal is replayed onto outlines.
    node.config.certification = rule(SHIP_ONCE);
    let chain = node.restart().await;
    assert_eq!(blocks(&chain).await[..before.len()], before);
    let hash = selvage_core::Head::of(&before[2]).hash;
    assert_eq!(chain.block_by_hash(&hash).await.unwrap().as_ref(), Some(&before[2]));
    assert_eq!(chain.trace("P", None, 10).await.unwrap().len(), 2);
    let void = about("undo", "P", "note", json!({"corrects": "sent", "void": true}));
    deliver(&chain, vec![plain("twice", "P", "shipped"), void, plain("again", "P", "shipped")])
        .await;
    let rejections = [rejection(&chain, "twice").await, rejection(&chain, "again").await];
    assert_eq!(rejections, [Some("no".into()), None]);

    // A restart does not apply the correction again, so only a new one needs the bucket.
    sleep(A_WHILE).await;
    bucket.fail_after(0, false);
    let chain = node.restart().await;
    let late = chain.submit(about("late", "P", "note", json!({"corrects": "got"}))).await;
    assert!(
        late == Unavailable && chain.status().reason.contains("the bucket is down"),
        "{late:?}"
    );
    deliver(&chain, vec![plain("thrice", "P", "shipped")]).await;
    assert_eq!(rejection(&chain, "thrice").await, Some("no".into()));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn without_the_bucket_the_chain_goes_on_and_still_knows_every_id_nonce_and_config() {
    let bucket = MemoryBucket::default();
    let (mut node, chain) = single(&bucket).await;
    let by = |organisation, kind| about("owned", "P", kind, json!({"organisation": organisation}));
    let signed = |id| wrap(&Event { nonce: Some([7; 32]), ..event(id, "P", "{}") });
    let old = vec![by("acme", "made"), group(&["one", "two"]).into(), signed("signed").into()];
    deliver(&chain, old.clone()).await;
    let expected = chain.verdicts(vec!["owned".into(), "two".into()], A_WHILE).await.unwrap();
    let mut admin = Admin::default();
    let change = admin.plan(&chain, &Change::Rotate(KeyRole::Orderer));
    admin.equip(&mut node, Some(&chain));
    chain.reconfigure(change, "test").await.unwrap();
    bury(&chain, "filler").await;

    bucket.fail_after(0, false);
    node.kill();
    node.disk.lose("/chain/index/manifest");
    let chain = node.up().await;
    assert_eq!(chain.submit_all(old).await, [Duplicate; 3]);
    let others =
        vec![by("acme", "lost"), by("zenith", "made"), entry("two").into(), signed("new").into()];
    assert_eq!(chain.submit_all(others).await, [IdConflict, IdConflict, IdConflict, NonceReused]);
    assert_eq!(
        chain.verdicts(vec!["owned".into(), "two".into()], A_WHILE).await.unwrap(),
        expected
    );
    assert_eq!(chain.config_path().await.unwrap().configs().len(), 2);
    let own = chain.system_events(None, 10).await.unwrap();
    assert!(own.iter().any(|(_, event)| event.id == crate::config_event_id(1)));

    let first = status(&chain).first_local_block;
    fill(&chain, "later").await;
    sleep(A_WHILE).await;
    problem(&chain, "the bucket is down").await;
    assert!(status(&chain).first_local_block == first && status(&chain).behind_seconds > 0);
    let refusal = chain.find(TxId("filler-8")).await.unwrap_err().to_string();
    assert!(refusal.contains("memory://bucket/test/blocks"), "{refusal}");

    bucket.heal();
    no_problem(&chain).await;
    sleep(A_WHILE).await;
    assert!(status(&chain).first_local_block > first && status(&chain).behind_seconds == 0);
    assert!(matches!(verdict(&chain, "filler-8").await, Verdict::Ordered(_)));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn new_replica_gets_outlines_and_is_ready_while_the_bucket_is_down() {
    let (bucket, mut nodes) = (MemoryBucket::default(), nodes(3, false));
    nodes.iter_mut().for_each(|node| node.archive_in(&bucket));
    let chains = up(&nodes).await;
    fill(&chains[0], "old").await;
    bury(&chains[0], "filler").await;
    leader_first(&mut nodes);
    take_down(&bucket, &nodes[0].chain());
    nodes[2].kill();
    nodes[2].disk = MemoryDisk::default();
    let chain = nodes[2].up().await;
    assert!(status(&chain).first_local_block > 25 && !nodes[2].holds("old-7"));
    assert!(chain.pruned_verdict("old-7").await.unwrap().is_some());
    bucket.heal();
    nodes[2].restart().await;
    assert_eq!(agreed(&nodes).await.len(), 200);

    // A replica without an archive gets every block, through the leader.
    nodes[2].kill();
    nodes[2].bucket = None;
    let refusal = nodes[2].start().await.err().unwrap();
    assert!(matches!(refusal, Error::Setting(text) if text.contains("archive.url")));
    nodes[2].disk = MemoryDisk::default();
    nodes[2].up().await;
    assert!(nodes[2].holds("old-7"));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn nothing_is_pruned_past_a_bad_object_and_a_missing_one_is_written_again() {
    let bucket = MemoryBucket::default();
    let (mut node, _) = single(&bucket).await;
    node.config.archive.keep_bytes = ByteSize(1 << 30);
    let chain = node.restart().await;
    fill(&chain, "old").await;
    no_problem(&chain).await;
    let path = bucket.objects().keys().filter(|it| it.contains("/blocks/")).nth(9).unwrap().clone();
    let first: u64 = path.rsplit('/').next().unwrap().parse().unwrap();
    bucket.objects().insert(path.clone(), "altered".into());

    node.config.archive.keep_bytes = ByteSize(0);
    let chain = node.restart().await;
    problem(&chain, &format!("{path} is damaged")).await;
    sleep(A_WHILE).await;
    assert!(status(&chain).first_local_block <= first);
    bucket.objects().remove(&path);
    bury(&chain, "filler").await;
    no_problem(&chain).await;

    // Once the blocks are pruned, only an administrator can put the object back.
    let object = bucket.objects().remove(&path).unwrap();
    chain.setup.archive.as_ref().unwrap().forget();
    assert!(chain.block(BlockNumber(first)).await.unwrap_err().to_string().contains(&path));
    problem(&chain, &format!("{path} is missing")).await;
    bucket.objects().insert(path, object);
    no_problem(&chain).await;
    assert_eq!(ordered(&chain).await.concat().len(), 200);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn fork_on_the_same_prefix_writes_and_prunes_nothing_and_serves_no_foreign_block() {
    let bucket = MemoryBucket::default();
    let (mut node, chain) = single(&bucket).await;
    bury(&chain, "ours").await;
    node.kill();
    let before = bucket.objects().clone();

    // This chain has the same identity and other blocks, like one restored from an old backup.
    let (mut fork_node, fork) = single(&bucket).await;
    for round in ["shorter", "longer"] {
        fill(&fork, round).await;
        sleep(A_WHILE).await;
        problem(&fork, "records that this chain lacks").await;
        assert!(status(&fork).first_local_block == 0 && *bucket.objects() == before);
    }

    // The fork would claim the bucket as soon as it is empty.
    fork_node.kill();
    let elsewhere = MemoryBucket::default();
    let (_other_node, other) = single(&elsewhere).await;
    bury(&other, "also").await;
    *bucket.objects() = elsewhere.objects().clone();
    let chain = node.up().await;
    let refusal = chain.block(BlockNumber(3)).await.unwrap_err().to_string();
    assert!(refusal.contains("differ from the chain's"), "{refusal}");

    bucket.objects().clear();
    problem(&chain, "blocks/00000000000000000000 is missing").await;
    assert_eq!(Vec::from_iter(bucket.objects().keys().cloned()), [""; 0]);
}

/// Prepares a chain with the history of `chain` and another founder, as a restore does.
async fn restored(chain: &Chain, bucket: &MemoryBucket, founder: u64, lockdown: bool) -> Node {
    let mut node = Node::default();
    node.archive_in(bucket);
    node.found_if_first();
    node.disk = MemoryDisk::default();
    let directory = Directory::new(node.disk.clone(), "/chain");
    let store = BlockStore::open(&directory.join("blocks")).unwrap().with_segment_bytes(4 << 10);
    blocks(chain).await.iter().for_each(|block| store.append(block).unwrap());
    drop(store);
    let mut state = chain.backup_state().await.unwrap();
    let (height, head_hash) = (chain.stats().height, state.head_hash[..].try_into().unwrap());
    let event = Restore { height, head_hash }.event(founder, Duration::from_secs(EPOCH));
    state
        .unsealed
        .push(Admitted { envelope: setup::wrap(&IDENTITY, &event), ..Admitted::default() });
    (state.accepted, state.lockdown) = (state.accepted + 1, lockdown);
    founding::begin(&directory, state, founder, &node.address).unwrap();
    node
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn restored_chain_takes_over_the_archive_of_a_dead_chain_but_never_of_a_running_one() {
    let bucket = MemoryBucket::default();
    let (mut node, live) = single(&bucket).await;
    bury(&live, "old").await;
    no_problem(&live).await;

    // The live chain is idle, so the archive stays a prefix of the trial's history.
    let trial_node = restored(&live, &bucket, 1 << 40, true).await;
    let trial = trial_node.up().await;
    sleep(A_WHILE).await;
    trial.set_lockdown(false).await.unwrap();
    fill(&trial, "trial").await;
    problem(&trial, "belongs to another chain that is running").await;
    assert_eq!(status(&trial).first_local_block, 0);
    node.kill();
    sleep(10 * A_WHILE).await;
    let live = node.up().await;
    bury(&live, "later").await;
    no_problem(&live).await;

    let heir_node = restored(&live, &bucket, 1 << 41, false).await;
    node.kill();
    let heir = heir_node.up().await;
    fill(&heir, "heir").await;
    no_problem(&heir).await;
    problem(&node.up().await, "records that this chain lacks").await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn only_replica_repairs_its_blocks_from_the_archive() {
    let bucket = MemoryBucket::default();
    let (mut node, _) = single(&bucket).await;
    node.config.archive.keep_bytes = ByteSize(12 << 10);
    let chain = node.restart().await;
    fill(&chain, "old").await;
    bury(&chain, "filler").await;
    let expected = blocks(&chain).await;
    let segment = node.disk.files("/chain/blocks").into_keys().next().unwrap();
    Harm::Flip.strike(&node.disk, &segment, 0.5);
    let outlines = node.disk.files("/chain/outlines").into_keys().next().unwrap();
    Harm::Flip.strike(&node.disk, &outlines, 0.9);
    for (number, block) in (0..).map(BlockNumber).zip(&expected) {
        let found = eventually("a repair", async || chain.block(number).await.ok()).await;
        assert_eq!(found.as_ref(), Some(block));
    }
    eventually("both repairs", async || (node.metrics.repairs.get() == 2).then_some(())).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn archive_takes_at_most_two_fifths_of_the_blocks_size() {
    for (block_size, count) in [(50, 2000), (1, 300)] {
        let (bucket, mut node) = (MemoryBucket::default(), Node::default());
        node.archive_in(&bucket);
        node.config.archive = Default::default();
        node.config.batching.block_size = block_size;
        let (chain, random) = (node.up().await, &mut StdRng::seed_from_u64(0));
        let mut time = Duration::from_secs(EPOCH);
        for sequence in 0..count {
            let details = json!({"sequence": sequence, "weight": random.random_range(1..9999), "site": "Rotterdam"});
            let entity = format!("PALLET-{:06}", random.random_range(0..100_000));
            let text = json!({"entity_id": entity, "event_type": "scanned", "details": details})
                .to_string();
            time += Duration::from_micros(random.random_range(0..1_000_000));
            node.clock.store(time.as_secs(), SeqCst);
            let (id, submitter) =
                (&format!("{:032x}", random.random::<u128>()), Submitter::default());
            let event = Request::parse(&text, Form::Plain, "test").unwrap();
            let event = event.admit(selvage_event::Admission { id, time, submitter });
            assert_eq!(chain.submit(setup::wrap(&IDENTITY, &event)).await, Accepted);
        }
        let stored: usize = blocks(&chain).await[2..].iter().map(Message::encoded_len).sum();
        no_problem(&chain).await;
        let archived: usize = bucket.objects().values().map(|object| object.len()).sum();
        println!(
            "blocks of {block_size}: {} bytes an event, {} archived",
            stored / count,
            archived / count
        );
        assert!(5 * archived <= 2 * stored, "{archived} of {stored}");
    }
}
