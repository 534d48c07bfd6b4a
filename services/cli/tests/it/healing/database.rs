//! Tests what an administrator, or a failover, may do to PostgreSQL under a running ledger.

use std::time::Duration;

use futures_util::future::join_all;
use selvage_testkit::{Postgres, within};
use tempfile::TempDir;

use super::*;

async fn start() -> (Dev, Postgres, String, TempDir) {
    let (server, data) = (Postgres::start(), TempDir::new().unwrap());
    let url = server.database().await;
    (Dev::start(data.path(), &["--database", &url]).await, server, url, data)
}

#[tokio::test]
async fn a_database_that_is_restored_is_caught_up_once_it_is_whole() {
    let (mut dev, server, url, _data) = start().await;
    server.run("pg_dump", &["--format=custom", "--file=dump", &url]);
    dev.commit_more().await;

    server.recreate(&url).await;
    for section in ["--section=pre-data", "--section=data"] {
        server.run("pg_restore", &["--exit-on-error", section, "-d", &url, "dump"]);
        dev.refuses_state("is being restored").await;
        assert_eq!(dev.chain.outcome("e19", None).await.unwrap().status, Status::Conflict);
        assert_eq!(
            dev.chain.status().await.unwrap().committer.unwrap().state,
            rest::CommitterState::Stalled
        );
    }
    dev.shows(r#"selvage_state_outage{cause="restoring"} 1"#, true).await;
    server.run("pg_restore", &["--exit-on-error", "--section=post-data", "-d", &url, "dump"]);
    dev.regain_state().await;
    dev.commit_more().await;
    dev.shows(r#"cause="restoring""#, false).await;
}

#[tokio::test]
async fn a_database_that_is_emptied_is_rebuilt() {
    let (mut dev, server, url, _data) = start().await;
    server.recreate(&url).await;
    dev.refuses_state("has been emptied").await;
    dev.regain_state().await;
    dev.commit_more().await;
}

#[tokio::test]
async fn commits_resume_after_the_database_was_read_only() {
    let (mut dev, server, url, _data) = start().await;
    let meanwhile = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        // Make enough concurrent queries to fill the pool with read-only connections.
        for _ in 0..3 {
            join_all((0..60).map(|_| dev.chain.state("P-0"))).await;
        }
        dev.send_more().await;
    };
    tokio::join!(server.make_read_only(&url, Duration::from_secs(5)), meanwhile);
    dev.commit_more().await;
}

#[tokio::test]
async fn a_frozen_database_gives_503() {
    let (mut dev, server, _, _data) = start().await;
    let frozen = server.freeze();
    let refusal = within("an answer", dev.chain.state("P-0")).await.unwrap_err();
    assert_eq!(refusal.status(), Some(503), "{refusal}");
    dev.send_more().await;
    drop(frozen);
    dev.commit_more().await;
}

#[tokio::test]
async fn state_does_not_go_back_when_a_lagging_replica_takes_over() {
    let (mut dev, server, url, _data) = start().await;
    server.run("pg_basebackup", &["--checkpoint=fast", "-N", "-D", "replica", "-d", &url]);
    dev.commit_more().await;

    server.crash();
    let data = server.directory().join("data");
    std::fs::remove_dir_all(&data).unwrap();
    std::fs::rename(server.directory().join("replica"), &data).unwrap();
    std::fs::write(data.join("standby.signal"), "").unwrap();
    server.resume();
    for _ in 0..30 {
        assert_eq!(dev.has_state(&dev.model.counts).await, None);
    }
    server.run("pg_ctl", &["promote", "-w", "-D", "data"]);
    dev.regain_state().await;
    dev.commit_more().await;
}
