//! The status of each kind of transaction, and the answer to each kind of request.

use futures_util::stream;
use prost::{Message, bytes::Bytes};
use rand::{Rng, SeedableRng, rngs::StdRng};
use selvage_ledger::{BlockNumber, KEY_BYTES_MAX, TX_ID_BYTES_MAX};
use selvage_proto::{
    committerpb::{SnapshotState, TxIDsBatch},
    selvage::v1::{Chain, history_client::HistoryClient},
    servicepb::BlockRef,
};
use selvage_testkit::eventually;
use tonic::Code;

use super::*;

on_both_stores!(
    Vc::with_config;
    members_of_a_run_are_decided_in_order,
    replayed_members_keep_their_status_and_add_no_writes,
    an_id_belongs_to_its_first_height,
    a_policy_update_governs_only_later_transactions,
    namespaces_with_similar_names_are_independent,
    limits_give_statuses_instead_of_halting,
    malformed_members_get_statuses_and_spare_their_neighbours,
    snapshots_are_system_namespaces_only_while_the_config_says_so,
    a_member_without_a_ref_ends_the_stream,
    another_incarnation_aborts_commits_and_block_numbers,
    lone_transactions_are_answered_one_by_one,
    a_backlog_is_answered_batch_by_batch_after_a_half_close,
    fabric_xs_stream_is_one_at_a_time,
    unary_calls_report_what_is_stored,
    stopping_ends_open_streams,
);

async fn members_of_a_run_are_decided_in_order(vc: Vc) {
    let run = [
        tx("1").writes("k", None, "one"),
        tx("2").writes("k", None, "late"),
        tx("3").writes("k", Some(0), "two").overwrites("blind", "x"),
        tx("4").reads("k", Some(0)).overwrites("never", "x"),
        tx("5").reads("blind", Some(0)).reads("never", None).writes("k", Some(1), ""),
        tx("6").overwrites("k", "unsigned").rejected(Status::SIGNATURE_INVALID),
        tx("7").overwrites("blind", "y"),
    ];
    assert_eq!(vc.commit(1, run).await, [1, 3, 1, 3, 1, 2, 1]);
    assert_eq!(vc.state("a").await, ["blind=y@1", "k=@2"]);
}

async fn replayed_members_keep_their_status_and_add_no_writes(vc: Vc) {
    let run = [
        tx("1").overwrites("k", "1"),
        tx("2").writes("k", Some(0), "2"),
        tx("3").overwrites("k", "3"),
    ];
    assert_eq!(vc.commit(1, run[..2].to_vec()).await, [1, 1]);
    for _ in 0..2 {
        assert_eq!(vc.commit(1, run.clone()).await, [1, 1, 1]);
        assert_eq!(vc.state("a").await, ["k=3@2"]);
    }
}

async fn an_id_belongs_to_its_first_height(vc: Vc) {
    let mut twice = batch(1, [tx("x").overwrites("k", "1"), tx("x").overwrites("k", "2")]);
    twice.transactions.push(twice.transactions[0].clone());
    assert_eq!(Link::open(vc.address).await.commit(twice).await.unwrap(), [1, 100, 1]);

    let later = [tx("x").rejected(Status::NO_WRITES), tx("y").rejected(Status::NO_WRITES)];
    assert_eq!(vc.commit(2, later).await, [100, 110]);
    assert_eq!(vc.commit(3, [tx("y").overwrites("k", "3")]).await, [100]);
    assert_eq!(vc.state("a").await, ["k=1@0"]);
}

async fn a_policy_update_governs_only_later_transactions(vc: Vc) {
    let run = [
        tx("update")
            .within("_meta", 0)
            .writes("a", Some(0), "new")
            .within("a", 0)
            .overwrites("k", ""),
        tx("stale").within("a", 0).overwrites("k", "stale"),
        tx("fresh").within("a", 1).overwrites("k", "fresh"),
        config("reconfigure", b"second"),
        tx("stale config").creates("b"),
        tx("fresh config").within("_meta", 1).writes("b", None, "policy"),
        tx("first use").within("b", 0).writes("k", None, "v"),
    ];
    assert_eq!(vc.commit(1, run).await, [1, 3, 1, 1, 3, 1, 1]);
    assert_eq!(vc.state("a").await, ["k=fresh@1"]);
    assert_eq!(vc.state("b").await, ["k=v@0"]);
}

async fn namespaces_with_similar_names_are_independent(vc: Vc) {
    let stem = "n".repeat(59);
    let ids = [format!("{stem}1"), format!("{stem}2"), "a_pkey".into(), "_meta_pkey".into()];
    let created = ids.iter().map(|id| tx(format!("create {id}")).creates(id));
    assert_eq!(vc.commit(1, created).await, [1; 4]);
    for (id, block) in ids.iter().zip(2..) {
        let first = tx(format!("first {id}")).within(id, 0).writes("k", None, id);
        assert_eq!(vc.commit(block, [first]).await, [1]);
        assert_eq!(vc.state(id).await, [format!("k={id}@0")]);
    }
}

async fn limits_give_statuses_instead_of_halting(vc: Vc) {
    // The key is random because PostgreSQL would compress a repetitive one, and the index's size
    // limit would not be tested.
    let mut key = vec![0; KEY_BYTES_MAX + 1];
    StdRng::seed_from_u64(1).fill_bytes(&mut key);
    let id: String = key.iter().map(|byte| char::from(byte % 127 + 1)).collect();
    let run = [
        tx("largest key").writes(&key[..KEY_BYTES_MAX], None, "v"),
        tx("key too long").writes(&key, None, "v"),
        tx(&id[..TX_ID_BYTES_MAX]).overwrites("k", "v"),
        tx(id).overwrites("k", "v"),
        tx("largest version").writes("new", Some(i64::MAX as u64), "v"),
        tx("version too large").writes("new", Some(1 << 63), "v"),
        tx("version like absent").writes("new", Some(u64::MAX), "v"),
        tx("namespace version").within("a", u64::MAX).overwrites("k", "v"),
    ];
    for _ in 0..2 {
        assert_eq!(vc.commit(1, run.clone()).await, [1, 104, 1, 101, 3, 3, 3, 3]);
    }
    assert_eq!(vc.state("a").await.len(), 2);
}

async fn malformed_members_get_statuses_and_spare_their_neighbours(vc: Vc) {
    let cases = [
        (102, tx("").overwrites("k", "v")),
        (106, tx("nothing")),
        (108, tx("sql").within("a; DROP TABLE tx_status", 0).overwrites("k", "v")),
        (108, tx("bad name").creates("Upper")),
        (108, tx("system name").creates("_config")),
        (107, tx("twice").overwrites("k", "v").within("a", 0).overwrites("l", "v")),
        (109, tx("blind policy").within("_meta", 0).overwrites("b", "policy")),
        (111, tx("empty key").overwrites("", "v")),
        (112, tx("key twice").reads("k", None).overwrites("k", "v")),
        (3, tx("no table").within("nowhere", 0).writes("k", None, "v")),
        (101, tx("unstored").rejected(Status::BAD_ENVELOPE)),
        (123, tx("later release").rejected(Status(123))),
        (1, tx("unstored").overwrites("k", "good")),
    ];
    let (statuses, txs): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(vc.commit(1, txs).await, statuses);
    assert_eq!(vc.state("a").await, ["k=good@0"]);
}

async fn snapshots_are_system_namespaces_only_while_the_config_says_so(vc: Vc) {
    let mut channel = selvage_identity::Channel::new("test", 1, &["127.0.0.1:1"]);
    let snapshot = |id| tx(id).within("_snapshot", 7).reads("r", Some(9)).overwrites("k", "v");

    assert_eq!(vc.commit(1, [config("plain", &channel.config_entry())]).await, [1]);
    let ordinary = [
        snapshot("no such namespace"),
        tx("create it").within("_meta", 1).writes("_checkpoint", None, "policy"),
        tx("stale").within("_checkpoint", 7).overwrites("k", "v"),
    ];
    assert_eq!(vc.commit(2, ordinary).await, [3, 1, 3]);

    let reserving = channel.update(|channel| channel.snapshots = true);
    assert_eq!(vc.commit(3, [config("reserving", &reserving)]).await, [1]);
    let reserved = [
        snapshot("s"),
        tx("checkpoint").within("_checkpoint", 7).writes("k", None, "v"),
        tx("conflict").within("_checkpoint", 7).writes("k", None, "w"),
        tx("create again").within("_meta", 2).writes("_snapshot", None, "policy"),
    ];
    assert_eq!(vc.commit(4, reserved).await, [1, 1, 3, 108]);
    let state = SnapshotState {
        tx_ref: Some(Height::new(BlockNumber(4), 0).tx_ref("s")),
        ..Default::default()
    };
    assert_eq!(
        vc.state("_snapshot").await,
        [format!("s={}@0", state.encode_to_vec().escape_ascii())]
    );
    assert_eq!(vc.state("_checkpoint").await, ["k=v@0"]);
}

async fn a_member_without_a_ref_ends_the_stream(vc: Vc) {
    let mut nameless = batch(1, [tx("1").overwrites("k", "v")]);
    nameless.transactions.push(VcTx::default());
    let error = Link::open(vc.address).await.commit(nameless).await.unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (Code::InvalidArgument, "transactions[1] has no ref")
    );
    assert_eq!(vc.commit(1, [tx("2").writes("k", None, "v")]).await, [1]);
}

async fn another_incarnation_aborts_commits_and_block_numbers(vc: Vc) {
    let current = vc.store.progress().await.unwrap().incarnation;
    let named = |incarnation: &str, id| VcBatch {
        incarnation: incarnation.into(),
        ..batch(1, [tx(id).overwrites("k", id)])
    };
    let mut link = Link::open(vc.address).await;
    assert_eq!(link.commit(named(&current, "1")).await.unwrap(), [1]);
    assert_eq!(link.commit(named("earlier", "2")).await.unwrap_err().code(), Code::Aborted);
    let replay = Link::open(vc.address).await.commit(named("earlier", "1")).await;
    assert_eq!(replay.unwrap_err().code(), Code::Aborted);
    assert_eq!(vc.state("a").await, ["k=1@0"]);

    let block = BlockRef { number: 1, incarnation: "earlier".into(), ..BlockRef::default() };
    let error = vc.client().set_last_committed_block_number(block).await.unwrap_err();
    assert_eq!(error.code(), Code::Aborted);
}

async fn lone_transactions_are_answered_one_by_one(vc: Vc) {
    let mut link = Link::open(vc.address).await;
    for block in 1..=20_u64 {
        let next = tx(block.to_string()).writes("k", block.checked_sub(2), "v");
        assert_eq!(link.commit(batch(block, [next])).await.unwrap(), [1]);
    }
}

async fn a_backlog_is_answered_batch_by_batch_after_a_half_close(vc: Vc) {
    let member = |block: u64, index: u64| {
        let name = format!("{block}.{index}");
        tx(&name).writes(name, None, "v").writes(format!("hot {block}"), index.checked_sub(1), "v")
    };
    let batches = (1..=40).map(|block| batch(block, (0..50).map(|index| member(block, index))));
    let requests = stream::iter(batches.chain([VcBatch::default()]).collect::<Vec<_>>());
    let answers = vc.client().start_validate_and_commit_stream(requests).await.unwrap();
    let answers: Vec<_> = within("all answers", answers.into_inner().try_collect()).await.unwrap();

    assert_eq!(answers.len(), 40);
    for TxStatusBatch { status } in answers {
        let block = status[0].r#ref.as_ref().unwrap().block_num;
        let expected = (0..50)
            .map(|index| Height::new(BlockNumber(block), index).tx_ref(format!("{block}.{index}")));
        assert_eq!(status, expected.map(|tx| Status::COMMITTED.of(tx)).collect::<Vec<_>>());
    }
    assert_eq!(vc.state("a").await.len(), 40 * 51);
}

async fn fabric_xs_stream_is_one_at_a_time(vc: Vc) {
    let open = async || {
        let (requests, sent) = queue::bounded("test", Limits { items: 1, bytes: 1 });
        let answers = vc.client().start_validate_and_commit_stream(sent.into_stream()).await;
        answers.map(|answers| Link { requests, answers: answers.into_inner() })
    };
    let first = open().await.unwrap();
    assert_eq!(open().await.err().unwrap().code(), Code::FailedPrecondition);
    assert_eq!(vc.commit(1, [tx("runs are apart").overwrites("k", "v")]).await, [1]);
    drop(first);
    eventually("the next stream", async || open().await.ok()).await;
}

async fn unary_calls_report_what_is_stored(vc: Vc) {
    let mut client = vc.client();
    client.setup_system_tables_and_namespaces(()).await.unwrap();

    let ids = |ids: &[&str]| TxIDsBatch { tx_ids: ids.iter().map(|id| id.to_string()).collect() };
    let known = client.get_transactions_status(ids(&["unknown", "create"])).await.unwrap();
    assert_eq!(
        known.into_inner().status,
        [Status::COMMITTED.of(Height::new(BlockNumber(0), 1).tx_ref("create"))]
    );
    let error = client.get_transactions_status(ids(&[])).await.unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument);

    let policies = client.get_namespace_policies(()).await.unwrap().into_inner().policies;
    assert_eq!((&*policies[0].namespace, &policies[0].policy[..]), ("a", &b"policy"[..]));
    let config = client.get_config_transaction(()).await.unwrap().into_inner();
    assert_eq!(config.envelope, "not a usable one");

    let next = client.get_next_block_number_to_commit(()).await.unwrap().into_inner();
    assert_eq!(next.number, 0);
    let last = BlockRef { number: 4, last_block_hash: "hash".into(), ..next };
    client.set_last_committed_block_number(last.clone()).await.unwrap();
    let next = client.get_next_block_number_to_commit(()).await.unwrap().into_inner();
    assert_eq!(next, BlockRef { number: 5, ..last });

    let mut history = HistoryClient::new(channel(vc.address));
    let chain = |hash| Chain { channel_id: "test".into(), genesis_hash: Bytes::from_static(hash) };
    history.claim_chain(chain(b"one")).await.unwrap();
    let error = history.claim_chain(chain(b"two")).await.unwrap_err();
    assert_eq!(error.code(), Code::FailedPrecondition);
}

async fn stopping_ends_open_streams(vc: Vc) {
    within("readiness", vc.readiness.wait()).await;
    let mut link = Link::open(vc.address).await;
    vc.stop.cancel();
    assert_eq!(link.answer().await.unwrap_err().code(), Code::Unavailable);
    within("the VC to stop", vc.served).await.unwrap().unwrap();
    assert!(!vc.readiness.get());
}
