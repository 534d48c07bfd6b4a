//! Tests replays on a database that has been used before.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt};

use prost::Message;
use rustix::{
    fs::{CWD, Mode, OFlags, mkfifoat},
    process::{Pid, Signal, kill_process},
};
use selvage_testkit::{Postgres, Process, eventually};

use super::sandbox::*;

/// Starts a replay that blocks at the block `pause`, because that block's file is an empty pipe.
/// The previous block has a wrong recorded status, whose report shows that the replay has got
/// there.
async fn stuck_before(
    pause: usize,
    name: &str,
    sandbox: &Sandbox,
    database: &str,
) -> (Process, fs::File) {
    let mut blocks = blocks(name);
    record_statuses(&mut blocks[pause - 1], &[99]);
    sandbox.write_blocks(&blocks);
    let pipe = sandbox.path(&format!("blocks/{pause:06}.block"));
    fs::remove_file(&pipe).unwrap();
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();

    let replay = Process::spawn(&mut sandbox.replay_command("blocks", &["--database", database]));
    shows(&replay, "the ledger records").await;
    let mut options = fs::File::options();
    options.write(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
    (replay, eventually("a reader of the pipe", async || options.open(&pipe).ok()).await)
}

async fn shows(replay: &Process, text: &str) {
    eventually(text, async || replay.output().contains(text).then_some(())).await;
}

#[tokio::test]
async fn interrupted_or_killed_replay_resumes_and_writes_complete_files() {
    for database in databases().await {
        let sandbox = Sandbox::new();
        let (mut replay, pipe) = stuck_before(9, "lifecycle", &sandbox, &database).await;
        kill_process(Pid::from_raw(replay.id() as i32).unwrap(), Signal::INT).unwrap();
        shows(&replay, "Run the same command again").await;
        drop(pipe);
        assert_eq!(replay.wait().await.code(), Some(130));
        fs::remove_dir_all(sandbox.path("blocks")).unwrap();

        let (mut replay, _pipe) = stuck_before(17, "lifecycle", &sandbox, &database).await;
        assert!(replay.output().contains("Resuming at block"));
        replay.kill().await;
        assert!(!sandbox.path("statuses.tsv").exists() && !sandbox.path("state.tsv").exists());

        let resumed = sandbox.replay(&ledger("lifecycle"), &["--database", &database]).await;
        resumed.assert(0, "All 105 recorded statuses match");
        sandbox.assert_results_of("lifecycle");
        let names = fs::read_dir(sandbox.path("")).unwrap().map(|it| it.unwrap().file_name());
        assert_eq!(names.filter(|it| it.to_string_lossy().contains(".tsv")).count(), 0);
    }
}

#[tokio::test]
async fn replay_outlasts_a_crash_of_its_database() {
    let (sandbox, server) = (Sandbox::new(), Postgres::start());
    let (mut replay, mut pipe) = stuck_before(2, "basic", &sandbox, &server.database().await).await;
    let block = blocks("basic")[2].encode_to_vec();
    sandbox.write("whole", &block);
    fs::rename(sandbox.path("whole"), sandbox.path("blocks/000002.block")).unwrap();
    server.crash();
    server.resume();
    pipe.write_all(&block).unwrap();
    drop(pipe);

    assert_eq!(replay.wait().await.code(), Some(1));
    let output = replay.output();
    assert!(output.contains("trying again") && output.contains("1 of 86 recorded"), "{output}");
    sandbox.assert_results_of("basic");
}

/// If the database's recorded block number lags behind its data, the blocks after that number are
/// committed a second time.
#[tokio::test]
async fn statuses_do_not_depend_on_the_block_that_a_replay_resumes_at() {
    for name in ["malformed", "lifecycle"] {
        let (sandbox, url) = (Sandbox::new(), Postgres::shared().database().await);
        sandbox.replay(&ledger(name), &["--database", &url]).await.assert(0, "match");
        let client = Postgres::connect(&url).await;
        for last in [0_u64, 5, 11, 16] {
            let rewind = "UPDATE metadata SET value = $1 WHERE key = 'last committed block number'";
            assert_eq!(client.execute(rewind, &[&&last.to_be_bytes()[..]]).await.unwrap(), 1);
            let outcome = sandbox.replay(&ledger(name), &["--database", &url]).await;
            outcome.assert(0, &format!("Resuming at block {}", last + 1));
            sandbox.assert_results_of(name);
        }
    }
}

#[tokio::test]
async fn finished_database_gives_the_same_results_and_refuses_any_other_ledger() {
    for database in databases().await {
        let (sandbox, on_it) = (Sandbox::new(), ["--database", &database]);
        sandbox.replay(&ledger("malformed"), &on_it).await.assert(0, "match");
        sandbox.assert_results_of("malformed");

        sandbox.replay(&ledger("msp"), &on_it).await.assert(2, "another chain");
        sandbox.write_blocks(&blocks("malformed")[..4]);
        sandbox.replay("blocks", &on_it).await.assert(2, "this ledger has only 4");

        sandbox.replay(&ledger("malformed"), &on_it).await.assert(0, "already held");
        sandbox.assert_results_of("malformed");
    }
}

#[tokio::test]
async fn database_that_names_no_chain_is_not_claimed_for_the_wrong_one() {
    let (sandbox, url) = (Sandbox::new(), Postgres::shared().database().await);
    sandbox.replay(&ledger("basic"), &["--database", &url]).await.assert(0, "match");
    let as_fabric_x_leaves_it =
        "DELETE FROM metadata WHERE key LIKE 'selvage %hash' OR key = 'selvage channel'";
    assert_eq!(Postgres::connect(&url).await.execute(as_fabric_x_leaves_it, &[]).await.unwrap(), 3);

    sandbox.replay(&ledger("arma"), &["--database", &url]).await.assert(2, "another chain");
    sandbox.replay(&ledger("basic"), &["--database", &url]).await.assert(0, "match");
}
