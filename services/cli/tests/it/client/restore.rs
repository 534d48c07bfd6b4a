//! Tests `selvage chain backup` and `selvage chain restore`.

use selvage_archive::{Archive, Bucket, Kind};
use selvage_client::rest::Wait;
use selvage_ledger::BlockNumber;

use super::*;

const RESTORE: &str = "chain restore --identity old/default/identity --data new";

impl Sandbox {
    /// Returns the stored bytes of every block.
    async fn blocks(&self) -> Vec<bytes::Bytes> {
        let (blocks, height) = self.chain().stored_blocks(0).await.unwrap();
        assert_eq!(blocks.len() as u64, height);
        blocks
    }

    async fn send(&self, id: &str) {
        self.run(&format!("event send {id} in --id {id} --timeout 60s"), 0, "committed").await;
    }

    /// Sets up a lost server. Blocks 0 to 2 are in `backup`, and blocks 3 and 4 are only in the
    /// data directory `old`.
    async fn after_a_loss() -> (Self, Vec<bytes::Bytes>) {
        let mut sandbox = Self::open("--data old").await;
        sandbox.send("a").await;
        sandbox.run("chain backup backup", 0, "3; 3 new and verified").await;
        sandbox.send("b").await;
        sandbox.send("c").await;
        let blocks = sandbox.blocks().await;
        eventually("the sidecar's ledger", async || {
            let ledger =
                selvage_sidecar::LedgerReader::open(&sandbox.path("old/default/committer/ledger"));
            (selvage_sidecar::Blocks::height(&ledger.ok()??) == 5).then_some(())
        })
        .await;
        sandbox.kill().await;
        (sandbox, blocks)
    }

    /// Starts the restored chain with one `part` of the old Committer's files, and asserts that it
    /// fails with `words`.
    async fn fails_with_old(&self, part: &str, words: &str) {
        let (old, new) = (self.path("old/default/committer"), self.path("new/default/committer"));
        let _ = fs::remove_dir_all(&new);
        fs::create_dir(&new).unwrap();
        fs::rename(old.join(part), new.join(part)).unwrap();
        self.run("dev --data new --listen 127.0.0.1:0", 1, words).await;
        fs::rename(new.join(part), old.join(part)).unwrap();
        fs::remove_dir_all(&new).unwrap();
    }
}

#[tokio::test]
async fn a_backup_under_load_restores_every_event_that_was_acknowledged() {
    let slow = "--set batching.batch-timeout=60s --set batching.block-size=100";
    let mut sandbox = Sandbox::with_rule(&format!("--data old {slow}")).await;
    let numbers = sandbox.numbered_rows("rows.csv", 1200);
    let mut import = sandbox.spawn("event import rows.csv --patience 2m");
    while !["imported", "error"].iter().any(|end| import.output().contains(end)) {
        sandbox.run("chain backup backup", 0, "new and verified").await;
    }
    assert!(import.wait().await.success());
    assert_eq!(sandbox.exported("", "/details/n").await, numbers);
    let state = sandbox.values("state list --json").await;
    sandbox
        .run("event send P-0 light kg=0 --id no --wait ordered --timeout 60s", 1, "too light")
        .await;
    sandbox.run("event send late in --id late --wait accepted", 0, "pending").await;
    let backup = sandbox.values("chain backup backup --json").await.remove(0);
    assert_eq!([&backup["blocks"], &backup["rejections"], &backup["pending"]], [15, 1, 1]);
    sandbox.run("chain backup backup", 0, "0 new").await;
    sandbox.run("audit --data backup", 0, "15 blocks").await;
    sandbox.run("chain backup old", 1, "is not a backup").await;
    sandbox.run("chain backup backup --chain main_chain", 1, "another chain").await;
    let blocks = sandbox.blocks().await;
    sandbox.run(&format!("{RESTORE} --from backup --from old --replace"), 1, "in use").await;
    sandbox.kill().await;

    sandbox.run(&format!("{RESTORE} --from backup"), 0, "locked down").await;
    sandbox.run(&format!("{RESTORE} --from backup"), 1, "--replace").await;
    sandbox.start("--data new").await;
    sandbox.run("chain status", 1, "lockdown").await;
    assert_eq!(sandbox.blocks().await, blocks);
    assert_eq!(sandbox.exported("", "/details/n").await, numbers);
    assert_eq!(sandbox.values("state list --json").await, state);
    sandbox.run("event status no", 1, "too light").await;

    sandbox.run("chain resume", 0, "").await;
    sandbox.run("event status late --wait committed --timeout 60s", 0, "committed").await;
    sandbox.run("event import rows.csv", 0, "1200 already").await;
    sandbox.run("chain backup backup", 0, "new and verified").await;
    sandbox.kill().await;
    sandbox.start("--data new").await;
    sandbox.send("after").await;
}

#[tokio::test]
async fn a_restore_takes_each_block_from_any_copy_that_has_it_intact() {
    let (mut sandbox, blocks) = Sandbox::after_a_loss().await;
    let segment =
        fs::read_dir(sandbox.path("backup/blocks")).unwrap().map(|entry| entry.unwrap().path());
    let segment = segment.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    let place = bytes.windows(9).rposition(|it| it == b"entity_id").unwrap();
    bytes[place] ^= 1;
    fs::write(segment, bytes).unwrap();
    sandbox.run(&format!("{RESTORE} --from backup"), 1, "no copy has block 2 intact").await;
    sandbox.run(&format!("{RESTORE} --from old/main_chain"), 1, "holds another chain").await;
    sandbox.run(&format!("{RESTORE} --from ."), 1, "holds no backup").await;
    assert!(!sandbox.path("new/default").exists());

    let copies = "--from backup --from old/default/committer/ledger";
    sandbox.run(&format!("{RESTORE} {copies} --allow-fork"), 0, "open").await;
    sandbox.start("--data new").await;
    assert_eq!(sandbox.blocks().await[..blocks.len()], blocks);
    sandbox.send("d").await;
    sandbox.run("chain backup backup", 1, "damaged").await;
}

#[tokio::test]
async fn a_committer_that_is_ahead_of_a_restored_chain_stops_and_a_fork_is_noticed() {
    let (mut sandbox, _) = Sandbox::after_a_loss().await;
    sandbox.run(&format!("{RESTORE} --from backup"), 0, "locked down").await;
    sandbox.fails_with_old("ledger", "ahead of its chain").await;

    sandbox.start("--data new").await;
    sandbox.run("chain resume", 0, "").await;
    sandbox.send("other").await;
    sandbox.kill().await;
    sandbox
        .run(&format!("{RESTORE} --from old --from new --replace"), 1, "differ at block 3")
        .await;
    assert!(sandbox.path("new/default").exists() && sandbox.path("old/default").exists());
}

#[tokio::test]
async fn a_database_that_is_ahead_stops_its_committer_too() {
    let url = selvage_testkit::Postgres::shared().database().await;
    let mut sandbox = Sandbox::open(&format!("--data old --database {url}")).await;
    sandbox.run("chain backup backup", 0, "2; 2 new and verified").await;
    sandbox.send("a").await;
    let store =
        selvage_state::Store::open(&selvage_config::Database::postgres(&url)).await.unwrap();
    eventually("block 2", async || {
        (store.progress().await.ok()?.next_block == BlockNumber(3)).then_some(())
    })
    .await;
    sandbox.kill().await;
    sandbox.run(&format!("{RESTORE} --from backup"), 0, "locked down").await;
    sandbox
        .run(
            &format!("dev --data new --listen 127.0.0.1:0 --database {url}"),
            1,
            "ahead of its chain",
        )
        .await;
}

#[tokio::test]
async fn a_restore_that_was_killed_between_its_renames_keeps_every_block_when_it_is_run_again() {
    let (sandbox, blocks) = Sandbox::after_a_loss().await;
    let rename = |from, to| fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
    rename("old/default/identity", "identity");
    fs::create_dir(sandbox.path("old/default.replaced-9")).unwrap();
    let restore = "chain restore --identity identity --from backup --data old --replace --json";
    sandbox.run(&format!("{restore} --from old"), 0, "is now").await;
    for copy in ["--from old --managed", "--from old", "--from old/default"] {
        rename("old/default", "old/default.restoring");
        assert_eq!(sandbox.values(&format!("{restore} {copy}")).await[0]["blocks"], blocks.len());
        assert!(sandbox.path("old/default.replaced-10/journal").is_dir());
    }
}

#[tokio::test]
async fn a_cluster_that_has_lost_its_quorum_is_restored_from_the_survivor() {
    let (sandbox, blocks) = Sandbox::after_a_loss().await;
    fs::rename(sandbox.path("old/default/identity"), sandbox.path("identity")).unwrap();
    let restore = "chain restore --identity identity --from backup --from old --data old --replace";
    sandbox.run(restore, 0, "default.replaced-1").await;

    let peers = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let config = json!({"identity-path": "identity", "cluster": {"peers": peers}, "monitoring": {"endpoint": "127.0.0.1:0"}});
    sandbox.write("cluster.yaml", config.to_string());
    // The restored replica is not the first peer, and the test queries one of the new replicas.
    let start = |(peer, (data, port))| {
        let own =
            format!("--listen {peer} --set data-path={data} --set rest.endpoint=127.0.0.1:{port}");
        sandbox.spawn(&format!("start ordering --config cluster.yaml {own}"))
    };
    let places = [("empty", sandbox.address.port()), ("old", 0), ("also-empty", 0)];
    let _replicas: Vec<_> = peers.iter().zip(places).map(start).collect();
    let chain = sandbox.chain();
    eventually("a new voter", async || {
        chain.stats().await.ok().filter(|it| it.state == "lockdown")
    })
    .await;
    assert_eq!(sandbox.blocks().await, blocks);
    eventually("the resume", async || chain.resume().await.ok()).await;
    let event = selvage_client::rest::NewEvent::new("d", "in").id("d");
    let block =
        eventually("a block", async || chain.submit(&event, Some(Wait::Ordered)).await.ok()?.block);
    assert!(block.await >= 5);
    let restore = sandbox.values("entity trace SYSTEM --json").await.remove(0);
    assert_eq!([&restore["block"], &restore["index"], &restore["details"]["height"]], [5, 0, 5]);
}

#[tokio::test]
async fn a_restore_from_a_volume_brings_back_the_events_that_only_its_journal_holds() {
    let mut sandbox = Sandbox::with_rule("--data old --set batching.batch-timeout=60s").await;
    sandbox.send("sealed").await;
    sandbox.run("event send P-0 light kg=0 --id no", 1, "too light").await;
    let ids = ["a", "b", "c", "d", "e"];
    for id in ids {
        sandbox.run(&format!("event send P-1 in --id {id} --wait accepted"), 0, "pending").await;
    }
    sandbox.kill().await;
    let restored =
        sandbox.values(&format!("{RESTORE} --from old --allow-fork --json")).await.remove(0);
    assert_eq!([&restored["rejections"], &restored["pending"]], [1, 5]);
    sandbox.start("--data new").await;
    sandbox.run("event status e --wait committed --timeout 60s", 0, "committed").await;
    let events = sandbox.values("entity trace P-1 --json").await;
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["event_id"])), ids);
}

#[tokio::test]
async fn an_archive_and_a_backup_export_what_the_server_does_and_only_the_full_check_reads_it_all()
{
    let mut sandbox = Sandbox::configure();
    let [archive, copy] =
        ["bucket", "copy"].map(|it| format!("file://{}", sandbox.path(it).display()));
    let settings = format!(
        "--set archive.url={archive} --set archive.keep-bytes=0 --set archive.segment-bytes=4KiB \
         --set archive.interval=100ms"
    );
    sandbox.start(&format!("--data old {settings}")).await;
    sandbox.send("a").await;
    sandbox
        .run("event send a in --id stale --expected-version 7 --timeout 60s", 1, "conflict")
        .await;
    sandbox.numbered_rows("rows.csv", 200);
    sandbox.run("event import rows.csv", 0, "imported").await;
    for target in ["backup", &copy] {
        sandbox.run(&format!("chain backup {target}"), 0, "new and verified").await;
    }
    let first = sandbox.path("old/default/blocks/00000000000000000000.log");
    eventually("pruning", async || (!first.exists()).then_some(())).await;
    // The later runs must resume after a config block.
    sandbox.run("chain rotate orderer", 0, "").await;
    let void = json!({"entity_id": "a", "event_type": "out", "corrects": "a", "void": true});
    sandbox.chain().submit(&void, Some(Wait::Committed)).await.unwrap();
    for target in ["backup", &copy, "backup", &copy] {
        sandbox.run(&format!("chain backup {target}"), 0, "new and verified").await;
    }
    let served = sandbox.run("event export", 0, r#""corrected_by""#).await;
    assert!(served.contains(r#""status":"conflict""#));
    let height = sandbox.chain().stats().await.unwrap().total_blocks;
    eventually("the archive", async || {
        let contents = Archive::new(Bucket::directory(&sandbox.path("bucket/default"))).contents();
        (contents.ok()?.count(Kind::Blocks) == height).then_some(())
    })
    .await;
    for source in [&archive, "bucket", "backup", &copy] {
        assert_eq!(sandbox.run(&format!("event export --data {source}"), 0, "").await, served);
        sandbox.run(&format!("chain verify-backup {source}"), 0, "all verified").await;
    }
    let selected = sandbox.exported("--data backup --entity-prefix P-49", "/details/n").await;
    assert_eq!(selected, json!([49, 99, 149, 199]));
    sandbox.run(&format!("chain backup {copy} --chain main_chain"), 0, "").await;
    sandbox.run(&format!("chain backup {archive}"), 1, "is a chain's archive").await;
    sandbox.run("chain backup gs://bucket/prefix", 1, "is not s3://").await;
    sandbox.kill().await;

    sandbox.run("audit --data old", 2, "have been pruned").await;
    sandbox.run("replay old/default", 2, "has been pruned").await;
    let statuses = sandbox.run("replay backup --statuses -", 0, "").await;
    assert!(statuses.lines().count() > 200);
    for source in [&archive, "bucket", "bucket/default"] {
        assert_eq!(sandbox.run(&format!("replay {source} --statuses -"), 0, "").await, statuses);
    }
    sandbox.run(&format!("replay {archive} --chain other"), 2, "holds no archive").await;
    sandbox.run(&format!("{RESTORE} --from old"), 1, "has been pruned").await;
    sandbox
        .run(&format!("{RESTORE} --from backup --keep-bytes 1MiB"), 1, "needs the chain's archive")
        .await;
    sandbox.run(&format!("{RESTORE} --from old --from {archive} --allow-fork"), 0, "open").await;
    sandbox.start("--data new").await;
    assert!(sandbox.run("event export", 0, "").await.starts_with(&served));

    fs::remove_dir_all(sandbox.path("bucket/default/heads")).unwrap();
    let part = sandbox.run("event export --data bucket", 1, "heads/* is missing").await;
    assert!(part.lines().count() > 200);
    sandbox.run("replay bucket --statuses -", 2, "heads/* is missing").await;
    let pack = fs::read_dir(sandbox.path("bucket/default/blocks")).unwrap().flatten();
    let mut packs = Vec::from_iter(pack.map(|entry| entry.path()));
    packs.sort();
    fs::remove_file(&packs[2]).unwrap();
    let restore = "chain restore --identity old/default/identity --data short --from bucket";
    sandbox
        .run(&format!("{restore} --allow-fork --keep-bytes 0"), 1, "leave out --keep-bytes")
        .await;
}
