//! Tests of a single replica on a disk that fails, fills up or loses data.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use openraft::{
    StorageError,
    testing::log::{StoreBuilder, Suite},
};
use selvage_identity::ChainIdentity;
use selvage_ledger::BlockNumber;
use selvage_proto::selvage::v1::raft::{Entry, LogId};
use selvage_storage::{self as storage, Directory, Disk, Format, Log};
use selvage_testkit::eventually;
use tokio::time::{Instant, advance};
use tokio_util::task::TaskTracker;

use super::rig::*;
use crate::{
    Admission::*,
    Chain, Error, FORMAT_LEVEL, Phase, Verdict,
    chain_store::{ChainStore, REJECTIONS},
    error::Halt,
    ledger::ReplicaLedger,
    raft::{Journal, Machine, Types},
    setup::Setup,
};

const JOURNAL: Format = Format { name: "journal", magic: *b"SLVGJRNL", version: FORMAT_LEVEL };

/// Returns a replica that has ordered `count` events, with frequent snapshots.
async fn with_history(count: usize) -> (Node, Chain, Vec<String>) {
    let mut node = Node::default();
    node.keep_little_journal();
    node.config.batching.block_size = 3;
    node.hooks.rules.push(Arc::new(no_bad_ids));
    let (chain, ids) = (node.up().await, ids("event", count));
    accept(&chain, &["bad"]).await;
    for id in &ids {
        accept(&chain, &[id]).await;
    }
    assert_eq!(ordered(&chain).await.concat(), ids);
    (node, chain, ids)
}

/// Starts a replica that must stay in maintenance and must not change the files under `files`.
/// Returns the reason in its status.
async fn refusal(node: &Node, files: &str) -> String {
    let before = node.disk.files(files);
    let chain = node.start().await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(
        (chain.phase(), chain.submit(entry("new")).await),
        (Phase::Maintenance, Unavailable)
    );
    assert_eq!(node.disk.files(files), before);
    chain.status().reason
}

struct Stores;

impl StoreBuilder<Types, Journal, Machine> for Stores {
    async fn build(&self) -> Result<((), Journal, Machine), StorageError<Types>> {
        let (setup, halt, files) =
            (Arc::new(Node::default().setup()), Halt::default(), TaskTracker::new());
        let journal = Journal::open(&setup, &halt, files.token()).unwrap();
        let chain_store = ChainStore::open(&setup, false).unwrap();
        let ledger = Arc::new(ReplicaLedger::new(setup, chain_store, halt, files.token()));
        Ok(((), journal.clone(), Machine::new(ledger, journal)))
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn journal_passes_openrafts_storage_suite() {
    Suite::test_all(Stores).await.unwrap();
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn no_answer_precedes_the_sync_not_even_to_a_copy() {
    let mut node = Node::default();
    let chain = node.up().await;
    accept(&chain, &["synced"]).await;
    let (held, begun) = (node.disk.hold_syncs(), node.disk.syncs());
    let submit = |chain: Chain| tokio::spawn(async move { chain.submit(entry("held")).await });
    let first = submit(chain.clone());
    node.sync_after(begun).await;
    let copy = submit(chain.clone());
    // Reads must work during the sync. A read that completes at once does not yield, so the
    // explicit yield lets the second submission run.
    for _ in 0..20 {
        tokio::task::yield_now().await;
        assert!(chain.block(BlockNumber(1)).await.unwrap().is_some());
    }
    assert!(!first.is_finished() && !copy.is_finished());

    node.crash();
    drop(held);
    assert_eq!([first.await.unwrap(), copy.await.unwrap()], [Unknown; 2]);
    assert_eq!(ordered(&node.up().await).await, [["synced"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn recovered_events_are_in_blocks_before_the_chain_is_active() {
    let mut node = Node::default();
    let gate = node.gate();
    accept(&node.up().await, &["a", "b"]).await;
    node.crash();
    let chain = node.start().await.unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(chain.phase(), Phase::Maintenance);
    gate.open();
    chain.ready().await;
    assert_eq!((chain.stats().unsealed, chain.stats().entries), (0, 4));
    // Replaying the seal must not store its blocks a second time.
    chain.shutdown().await;
    assert_eq!(ordered(&node.up().await).await, [["a", "b"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn torn_or_zeroed_tail_is_dropped_and_the_chain_starts() {
    for (lost, zeroed) in [1, 30, 60].into_iter().flat_map(|lost| [(lost, false), (lost, true)]) {
        let mut node = Node::default();
        let chain = node.up().await;
        accept(&chain, &["acknowledged"]).await;
        let (held, begun) = (node.disk.hold_syncs(), node.disk.syncs());
        tokio::spawn(async move { chain.submit(entry("torn")).await });
        node.sync_after(begun).await;
        node.crash_keeping(|| true);
        drop(held);
        node.disk.damage(&node.journal()[0].0, |file| {
            let size = file.len();
            file.truncate(size - lost);
            file.resize(if zeroed { size } else { file.len() }, 0);
        });
        assert_eq!(ordered(&node.up().await).await, [["acknowledged"]]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn damaged_frame_or_length_keeps_the_chain_in_maintenance_and_names_the_offset() {
    // The two offsets are in the first frame's length and in its body.
    for byte in [17, 42] {
        let mut node = Node::default();
        accept(&node.up().await, &["a"]).await;
        node.crash();
        node.disk.damage(&node.journal()[0].0, |file| file[byte] ^= 4);
        let reason = refusal(&node, "/").await;
        assert!(reason.contains("00000000000000000002.log is damaged at byte 16"), "{reason}");
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn whole_frame_that_cannot_be_understood_is_never_skipped() {
    for (garbage, expected) in [(true, "does not decode"), (false, "use a newer release")] {
        let mut node = Node::default();
        node.up().await;
        node.crash();
        let log = Log::open(&Directory::new(node.disk.clone(), "/chain/journal"), JOURNAL).unwrap();
        let id = Some(LogId { term: 9, leader: 9, index: log.reader().numbers().end });
        let unknown = prost::Message::encode_to_vec(&Entry { id, kind: None });
        log.append(if garbage { &[0xff] } else { &unknown }).unwrap();
        log.sync().unwrap();
        drop(log);
        let reason = refusal(&node, "/chain/journal").await;
        assert!(reason.contains(expected), "{reason}");
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn damaged_or_missing_blocks_stop_the_start() {
    const BLOCKS: &str = "/chain/blocks/00000000000000000000.log";
    for (flip, expected) in
        [(true, "is damaged at byte"), (false, "behind the snapshot are missing")]
    {
        let (mut node, ..) = with_history(20).await;
        node.crash();
        let genesis = prost::Message::encoded_len(IDENTITY.genesis()) + 40;
        node.disk.damage(BLOCKS, |file| {
            if flip { file[genesis + 99] ^= 1 } else { file.truncate(genesis) }
        });
        let reason = refusal(&node, if flip { BLOCKS } else { "/chain/journal/snapshot" }).await;
        assert!(reason.contains(expected), "{reason}");
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn event_in_a_new_segment_survives_the_loss_of_unsynced_names() {
    let mut node = Node::default();
    node.config.journal.snapshot_bytes = 1;
    let ids = ids("event", 5);
    for id in &ids {
        accept(&node.restart().await, &[id]).await;
    }
    let (newest, _) = node.journal().pop().unwrap();
    assert!(
        newest.file_stem().unwrap().to_str().unwrap().parse::<usize>().unwrap() > 2 * ids.len()
    );
    assert_eq!(ordered(&node.restart().await).await.concat(), ids);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn failed_sync_stops_writes_until_recovery_and_the_retried_event_appears_once() {
    let mut node = Node::default();
    let chain = node.up().await;
    node.disk.fail_syncs(1);
    assert_eq!(chain.submit(entry("doubtful")).await, Unknown);
    assert_eq!(chain.submit(entry("next")).await, Unavailable);
    eventually("the error", async || (chain.phase() == Phase::Error).then_some(())).await;
    assert!(chain.status().reason.contains("cannot sync"));
    assert_eq!(retry_until_acknowledged(&chain, "doubtful").await, Duplicate);
    assert_eq!(ordered(&node.restart().await).await, [["doubtful"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn event_whose_append_failed_is_not_taken_for_seen() {
    let node = Node::default();
    let chain = node.up().await;
    node.disk.set_free_bytes(Some(10));
    assert_eq!(chain.submit(entry("a")).await, Unknown);
    node.disk.set_free_bytes(None);
    chain.readiness(false).await;
    chain.ready().await;
    assert_eq!(
        <[_; 2]>::from(tokio::join!(chain.submit(entry("a")), chain.submit(entry("a")))),
        [Accepted, Duplicate]
    );
    assert_eq!(ordered(&chain).await, [["a"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn full_disk_refuses_writes_and_loses_nothing_wherever_it_strikes() {
    for free in (0..12_000).step_by(797) {
        let mut node = Node::default();
        node.keep_little_journal();
        node.config.batching.block_size = 2;
        let (mut chain, ids) = (node.up().await, ids("event", 100));
        node.disk.set_free_bytes(Some(free));
        let mut acknowledged = 0;
        while chain.submit(entry(&ids[acknowledged])).await == Accepted {
            acknowledged += 1;
        }
        assert!(matches!(chain.submit(entry("refused")).await, Unavailable | Unknown));
        node.disk.set_free_bytes(None);
        if free % 2 == 0 {
            chain = node.restart().await;
        }
        retry_until_acknowledged(&chain, &ids[acknowledged]).await;
        let mut ordered = ordered(&chain).await.concat();
        ordered.retain(|id| id != "refused");
        assert_eq!(ordered, ids[..=acknowledged], "{free} bytes free");
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn start_on_a_full_disk_says_so_and_goes_on_once_there_is_room() {
    let (mut node, _, ids) = with_history(5).await;
    for free in (0..120).step_by(12) {
        node.crash();
        // Damaging the index gives the start something more to write.
        node.disk.damage("/chain/index/manifest", Vec::clear);
        node.disk.set_free_bytes(Some(free));
        let chain = node.start().await.unwrap();
        tokio::time::sleep(Duration::from_secs(2)).await;
        assert_eq!((chain.phase(), chain.submit(entry("new")).await), (Phase::Error, Unavailable));
        assert!(chain.status().reason.contains("no storage space"), "{}", chain.status().reason);
        node.disk.set_free_bytes(None);
        assert_eq!(ordered(&chain).await.concat(), ids);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn journal_of_large_events_stays_within_its_bound_and_blocks_are_synced_as_they_come() {
    const MIB: usize = 1 << 20;
    for (snapshot_bytes, events) in [(MIB, 40), (32 * MIB, 60)] {
        let mut node = Node::default();
        node.config.journal.snapshot_bytes = snapshot_bytes as u32;
        let (chain, content) = (node.up().await, "x".repeat(MIB / 4));
        for id in ids("event", events) {
            assert_eq!(chain.submit(wrap(&event(&id, "parcel", &content))).await, Accepted);
            verdict(&chain, &id).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
            let bytes: usize = node.journal().iter().map(|(_, bytes)| bytes.len()).sum();
            assert!(bytes < 3 * (snapshot_bytes + MIB / 4), "{bytes} bytes");
        }
        chain.replica().unwrap().ledger.chain_store.sync().unwrap();
        assert!(node.disk.largest_sync_bytes() < 5 * MIB);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn index_is_rebuilt_when_deleted_or_damaged() {
    for harm in ["delete", "zero", "flip a page"] {
        let (mut node, _, ids) = with_history(30).await;
        node.crash();
        for path in node.disk.files("/chain/index").into_keys() {
            match harm {
                "delete" => node.disk.remove(&path).unwrap(),
                "zero" => node.disk.damage(path, |file| file.fill(0)),
                _ if path.ends_with("manifest") => {}
                _ => node.disk.damage(path, |file| file[20] ^= 1),
            }
        }
        let chain = node.up().await;
        for id in ids.iter().map(String::as_str).chain(["bad"]) {
            assert_eq!(retry_until_acknowledged(&chain, id).await, Duplicate, "{harm}");
        }
        assert_eq!(chain.trace("parcel", None, 99).await.unwrap().len(), ids.len());
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn answers_stay_the_same_after_the_journal_is_dropped_and_a_restart() {
    let (mut node, _, ids) = with_history(100).await;
    assert_eq!(node.journaled("event-0"), 0);
    assert!(node.journal().len() <= 4);
    let chain = node.restart().await;
    for id in [&ids[0], &ids[99], "bad"] {
        assert_eq!(chain.submit(entry(id)).await, Duplicate);
        assert_eq!(chain.submit(wrap(&event(id, "parcel", "other"))).await, IdConflict);
    }
    assert_eq!(verdict(&chain, &ids[4]).await, at(3, 1));
    assert_eq!(verdict(&chain, "bad").await, Verdict::Rejected("a bad id".into()));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lost_journal_founds_no_fork_on_top_of_old_blocks() {
    let (mut node, ..) = with_history(20).await;
    node.crash();
    node.disk.files("/chain/journal").keys().for_each(|path| node.disk.remove(path).unwrap());
    assert!(refusal(&node, "/chain/rejections/none").await.contains("waits for"));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn journal_that_has_lost_a_file_acknowledges_nothing_that_it_cannot_order() {
    for lost in ["snapshot", "bounds", ".log"] {
        let (mut node, chain, mut ids) = with_history(20).await;
        // The last blocks are written after the last snapshot, and survive the crash.
        chain.shutdown().await;
        node.config.journal.snapshot_bytes = u32::MAX;
        let chain = node.up().await;
        ids.push("late".into());
        accept(&chain, &["late"]).await;
        assert_eq!(ordered(&chain).await.concat(), ids);
        node.crash_keeping(|| true);

        let mut files = node.disk.files("/chain/journal").into_keys();
        node.disk.remove(&files.rfind(|it| it.to_str().unwrap().ends_with(lost)).unwrap()).unwrap();
        let Ok(chain) = node.start().await else { continue };
        tokio::time::sleep(Duration::from_secs(5)).await;
        if chain.submit(entry("new")).await == Accepted {
            ids.push("new".into());
            assert_eq!(ordered(&chain).await.concat(), ids, "{lost}");
        } else {
            assert!(!chain.is_ready(), "{lost}");
        }
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn loss_of_a_segment_that_held_only_unsealed_events_is_noticed() {
    let mut node = Node::default();
    node.gate();
    node.config.journal.snapshot_bytes = 1;
    accept(&node.up().await, &["acknowledged"]).await;
    node.crash();
    let (newest, _) = node.journal().pop().unwrap();
    node.disk.remove(&newest).unwrap();
    let reason = refusal(&node, "/").await;
    assert!(reason.contains(&format!("{} is missing", newest.display())), "{reason}");
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lost_vote_or_snapshot_keeps_the_chain_in_maintenance_and_is_named() {
    for lost in ["/chain/journal/bounds", "/chain/journal/snapshot"] {
        let (mut node, ..) = with_history(20).await;
        node.crash();
        node.disk.remove(lost.as_ref()).unwrap();
        let reason = refusal(&node, "/chain/blocks").await;
        assert!(reason.contains(&format!("{lost} is missing")), "{reason}");
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rejected_id_does_not_become_free_when_its_segment_is_lost() {
    let (mut node, ..) = with_history(20).await;
    node.crash();
    let directory = Directory::new(node.disk.clone(), "/chain/rejections");
    let mut log = Log::open(&directory, REJECTIONS).unwrap().with_segment_bytes(1);
    log.append(&[]).unwrap();
    log.sync().unwrap();
    log.discard_before(1).unwrap();
    drop(log);
    assert!(refusal(&node, "/chain/rejections").await.contains("records 0 to 0 are missing"));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn start_fails_for_a_second_owner_or_another_identity() {
    let mut node = Node::default();
    let chain = node.up().await;
    assert!(matches!(node.start().await, Err(Error::Storage(storage::Error::Locked(_)))));
    chain.shutdown().await;
    let identity = ChainIdentity::generate("test", "localhost:7050", &[]).unwrap();
    assert!(matches!(
        Chain::start(Setup { identity, ..node.setup() }).await,
        Err(Error::OtherChain(_))
    ));
    node.restart().await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn shutdown_does_not_wait_for_a_disk_that_hangs() {
    let node = Node::default();
    let chain = node.up().await;
    let (_held, begun) = (node.disk.hold_syncs(), node.disk.syncs());
    let submitter = chain.clone();
    let submitted = tokio::spawn(async move { submitter.submit(entry("a")).await });
    node.sync_after(begun).await;
    let (start, mut shutdown) = (Instant::now(), pin!(chain.shutdown()));
    while (&mut shutdown).now_or_never().is_none() {
        advance(Duration::from_millis(50)).await;
        assert!(start.elapsed() < Duration::from_secs(7));
    }
    assert_eq!(submitted.await.unwrap(), Unknown);
}
