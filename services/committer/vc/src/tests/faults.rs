//! The VC with broken connections, and with a database that crashes or starts late.

use selvage_testkit::{Postgres, Proxy, eventually};
use tonic::Code;

use super::*;

#[tokio::test]
async fn a_transaction_resent_after_a_lost_answer_keeps_its_status() {
    let database = Database::postgres(Postgres::shared().database().await);
    let (first, second) = (Vc::with_config(database.clone()).await, Vc::start(database).await);
    let run = batch(1, [tx("once").writes("k", None, "v").overwrites("count", "")]);

    let proxy = Proxy::to(first.address).await;
    let mut link = Link::open(proxy.address()).await;
    proxy.hold_replies(true);
    link.send(run.clone());
    eventually("the commit", async || second.state("a").await.pop()).await;
    proxy.cut();
    link.answer().await.unwrap_err();

    assert_eq!(Link::open(second.address).await.commit(run).await.unwrap(), [1]);
    assert_eq!(second.state("a").await, ["count=@0", "k=v@0"]);
}

#[tokio::test]
async fn a_commit_whose_outcome_the_vc_never_hears_is_applied_once() {
    let url = Postgres::shared().database().await;
    let direct = Vc::with_config(Database::postgres(&url)).await;
    let server = url.split(['@', '/']).nth(3).unwrap();
    let proxy = Proxy::to(server.parse().unwrap()).await;
    let mut database = Database::postgres(url.replace(server, &proxy.address().to_string()));
    database.max_connections = 1;
    let committer = crate::committer::Committer::new(
        Store::open(&database).await.unwrap(),
        database.retry.clone(),
    );
    let commit = async |block: u64| {
        let run = batch(block, [tx(block.to_string()).overwrites("count", "")]);
        let first = prost::Message::encode_to_vec(&run.transactions[0]);
        committer
            .commit(
                "",
                &[selvage_ledger::view::VcTxView::new(&first).unwrap()],
                &Default::default(),
            )
            .await
            .unwrap()
    };
    // This prepares the statement, so that the next commit needs no reply before it is applied.
    assert_eq!(commit(1).await, [Status::COMMITTED]);

    proxy.hold_replies(true);
    let cut = async {
        let applied = async || (direct.state("a").await == ["count=@1"]).then_some(());
        eventually("the commit", applied).await;
        proxy.cut();
        proxy.hold_replies(false);
    };
    assert_eq!(tokio::join!(commit(2), cut).0, [Status::COMMITTED]);
    assert_eq!(direct.state("a").await, ["count=@1"]);
}

#[tokio::test]
async fn a_vc_outlasts_a_database_that_is_late_and_then_crashes() {
    let server = Postgres::start();
    let database = Database::postgres(server.database().await);
    server.crash();
    let vc = Vc::start(database).await;
    let mut unchecked = Link::open(vc.address).await;
    unchecked.send(batch(0, [config("config", b"c"), tx("create").creates("a")]));
    assert!(!vc.readiness.get());

    server.resume();
    within("readiness", vc.readiness.wait()).await;
    assert_eq!(unchecked.answer().await.unwrap().status.len(), 2);
    let incarnation = vc.store.progress().await.unwrap().incarnation;
    let mut checked = Link::open(vc.address).await;

    server.crash();
    eventually("the VC to notice", async || (!vc.readiness.get()).then_some(())).await;
    checked.send(VcBatch { incarnation, ..batch(1, [tx("checked").overwrites("k", "v")]) });
    unchecked.send(batch(2, [tx("unchecked").overwrites("l", "v")]));
    server.resume();

    assert_eq!(checked.answer().await.unwrap_err().code(), Code::Aborted);
    assert_eq!(unchecked.answer().await.unwrap().status[0].status, 1);
    assert_eq!(vc.state("a").await, ["l=v@0"]);
    within("readiness", vc.readiness.wait()).await;
}

#[tokio::test]
async fn a_dropped_table_is_a_clear_error() {
    let url = Postgres::shared().database().await;
    let vc = Vc::with_config(Database::postgres(&url)).await;
    Postgres::connect(&url).await.batch_execute("DROP TABLE ns_a").await.unwrap();
    let run = batch(1, [tx("lost").writes("k", None, "v")]);
    let error = Link::open(vc.address).await.commit(run).await.unwrap_err();
    assert_eq!(error.code(), Code::Internal);
    assert!(error.message().contains("a table is missing") && error.message().contains("ns_a"));
}

#[tokio::test]
async fn a_batch_in_more_namespaces_than_the_server_has_locks_for_commits_in_order() {
    let server = Postgres::start();
    let admin = Postgres::connect(&server.url("postgres")).await;
    for setting in ["max_locks_per_transaction = 10", "max_connections = 10", "fsync = off"] {
        admin.batch_execute(&format!("ALTER SYSTEM SET {setting}")).await.unwrap();
    }
    server.crash();
    server.resume();
    let vc = Vc::with_config(Database::postgres(server.database().await)).await;
    let ids = Vec::from_iter((0..1000).map(|number| format!("n{number}")));
    assert_eq!(vc.commit(1, ids.iter().map(|id| tx(id).creates(id))).await, [1; 1000]);

    // Each transaction also reads the version that the previous one gave to a key in `a`, so their
    // order matters.
    let writes = ids.iter().zip(0_u64..).map(|(id, place)| {
        let chained = tx(format!("write {id}")).writes("k", place.checked_sub(1), "v");
        chained.within(id, 0).writes("k", None, "v")
    });
    assert_eq!(vc.commit(2, writes).await, [1; 1000]);
    let rows = vc.store.latest().rows("a", &["k"]).await.unwrap();
    assert_eq!(rows[0].as_ref().unwrap().version, 999);
    let log = std::fs::read_to_string(server.directory().join("log")).unwrap();
    assert!(log.contains("out of shared memory"), "the batch never met the limit");
}
