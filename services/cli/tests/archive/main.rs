//! Tests archiving, pruning, backups and restores with a real S3 server.
//!
//! `make archive` fetches the server and runs this test.
#![cfg(test)]
#![allow(dead_code, reason = "the shared files also have helpers for the other tests")]

#[path = "../it/replicas.rs"]
mod replicas;
#[path = "../it/log/rig.rs"]
mod rig;
mod s3;

use std::fs;

use selvage_client::rest::{Chain, NewEvent, Status};
use selvage_proof::{Genesis, Receipt};
use selvage_testkit::{Process, eventually, within};
use serde_json::{Value, json};
use tokio::process::Command;

use self::{
    replicas::{Load, Replica},
    rig::Rig,
    s3::{S3, SECRET, URL},
};

const KEEP_BYTES: u64 = 96 << 10;
const SEGMENT_BYTES: u64 = 32 << 10;
/// The load has six phases of this many events, which come to over ten times [`KEEP_BYTES`].
const PHASE_EVENTS: usize = 450;

struct World {
    rig: Rig,
    s3: S3,
}

impl World {
    fn command(&self, line: &str) -> Command {
        let mut command = self.rig.command(line);
        self.s3.attach(&mut command);
        command
    }

    fn spawn(&self, index: usize) -> Process {
        Process::spawn(&mut self.command(&format!("start ordering -c chain/{index}/settings.yaml")))
    }

    async fn start(&self) -> Vec<Process> {
        let processes = Vec::from_iter((0..3).map(|index| self.spawn(index)));
        for replica in &self.rig.replicas {
            replica.ready().await;
        }
        processes
    }

    async fn run(&self, line: &str, code: i32, words: &str) -> String {
        expect(&mut self.command(line), code, words).await
    }

    /// Waits until the archive has every block, and every replica has pruned what it may.
    async fn catch_up(&self) {
        for replica in &self.rig.replicas {
            let blocks = replica.directory.join("default/blocks");
            eventually("the archive and the pruning", async || {
                let sizes = fs::read_dir(&blocks).ok()?.flatten().flat_map(|it| it.metadata());
                let is_small =
                    sizes.map(|it| it.len()).sum::<u64>() <= KEEP_BYTES + 2 * SEGMENT_BYTES;
                let height = replica.chain().stats().await.ok()?.total_blocks;
                let archived = gauge(replica, "ordering_archive_blocks").await?;
                let is_fine = gauge(replica, "ordering_archive_failing").await? == 0;
                (is_small && is_fine && archived == height).then_some(())
            })
            .await;
        }
    }

    /// Asserts that each good event has a valid receipt, and that each bad one is rejected.
    async fn check_events(&self, ids: &[String]) {
        let genesis = Genesis::decode(fs::read(self.rig.path("genesis.block")).unwrap()).unwrap();
        let check = async |(first, replica): (usize, &Replica)| {
            for id in ids.iter().skip(first).step_by(3) {
                if id.starts_with("bad") {
                    assert_eq!(replica.verdict(id).await, Status::Rejected);
                    continue;
                }
                let receipt = eventually(id, async || replica.chain().receipt(id).await.ok()).await;
                let receipt: Receipt = serde_json::from_str(receipt.get()).unwrap();
                assert_eq!(receipt.verify(&genesis, "events").unwrap().event.id, *id);
            }
        };
        futures_util::future::join_all(self.rig.replicas.iter().enumerate().map(check)).await;
    }
}

async fn expect(command: &mut Command, code: i32, words: &str) -> String {
    let ran = within("a command", command.output()).await.unwrap();
    let [output, errors] = [ran.stdout, ran.stderr].map(|it| String::from_utf8(it).unwrap());
    let is_said = output.contains(words) || errors.contains(words);
    assert!(
        ran.status.code() == Some(code) && is_said,
        "{words:?}: {}\n{output:.2000}{errors}",
        ran.status
    );
    assert!(!errors.contains(SECRET), "{errors}");
    output
}

async fn gauge(replica: &Replica, name: &str) -> Option<u64> {
    let url = format!("http://{}/metrics", replica.address("monitoring"));
    let page = reqwest::get(url).await.ok()?.text().await.ok()?;
    let value = page.lines().find(|line| line.starts_with(name))?.rsplit(' ').next()?;
    value.parse().ok().map(|value: f64| value as u64)
}

async fn stored_bytes(chain: &Chain) -> u64 {
    let (mut next, mut bytes) = (0, 0);
    loop {
        let (blocks, height) = chain.stored_blocks(next).await.unwrap();
        next += blocks.len() as u64;
        bytes += blocks.iter().map(|block| block.len() as u64).sum::<u64>();
        if next >= height {
            return bytes;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn chain_stays_small_through_kills_and_outages_and_is_restored_from_its_bucket() {
    let (s3, mut rig) = tokio::join!(S3::start(), Rig::start(3));
    rig.stop().await;
    rig.set("batching", json!({"block-size": 7, "batch-timeout": "100ms"}));
    rig.set(
        "archive",
        json!({"url": URL, "keep-bytes": KEEP_BYTES, "segment-bytes": "32KiB", "interval": "500ms"}),
    );
    let world = World { rig, s3 };
    let (rig, s3, chain) = (&world.rig, &world.s3, world.rig.chain());
    let mut keyless = world.command("start ordering -c chain/0/settings.yaml");
    expect(keyless.env_remove("AWS_SECRET_ACCESS_KEY"), 1, "there are no credentials").await;

    let (mut processes, load) = (world.start().await, Load::default());
    let faults = async {
        for phase in 0..6 {
            s3.set_down(phase == 1);
            s3.proxy.hold_replies(phase == 3);
            load.progress(PHASE_EVENTS / 2).await;
            let victim = phase % 3;
            processes[victim].kill().await;
            if phase == 4 {
                fs::remove_dir_all(rig.replicas[victim].directory.join("default")).unwrap();
            }
            processes[victim] = world.spawn(victim);
            load.progress(PHASE_EVENTS / 2).await;
            rig.replicas[victim].ready().await;
        }
    };
    load.during(&rig.replicas, faults).await;
    let ids = load.acknowledged();
    world.check_events(&ids).await;
    world.catch_up().await;
    let written = stored_bytes(&chain).await;
    assert!(written >= 10 * KEEP_BYTES, "{written}");

    // A replica that starts during an outage has nothing cached.
    s3.set_down(true);
    processes[0].kill().await;
    processes[0] = world.spawn(0);
    rig.replicas[0].ready().await;
    assert_eq!(chain.receipt("good-0-20").await.unwrap_err().status(), Some(503));
    let retry = NewEvent::new("parcel-0", "good").id("good-0-20");
    let retried = eventually("the retry", async || chain.submit(&retry, None).await.ok()).await;
    assert_eq!((retried.duplicate, retried.status), (Some(true), Status::Ordered));
    let reused = chain.submit(&NewEvent::new("other", "good").id("good-0-20"), None).await;
    assert_eq!(reused.unwrap_err().status(), Some(409));
    eventually("the alarm", async || {
        gauge(&rig.replicas[0], "ordering_archive_failing").await.filter(|it| *it == 1)
    })
    .await;
    world.run("chain status", 0, "the archive is failing").await;
    s3.set_down(false);
    world.catch_up().await;

    world.run("audit --genesis genesis.block", 0, "").await;
    world.run("chain backup s3://ledgers/backup", 0, "new and verified").await;
    world.run("chain backup s3://ledgers/backup", 0, "; 0 new").await;
    world.run("chain verify-backup s3://ledgers/backup", 0, "all verified").await;
    world.run("chain verify-backup s3://absent/backup", 1, "NoSuchBucket").await;
    let mut stranger = world.command("chain verify-backup s3://ledgers/backup");
    expect(stranger.env("AWS_SECRET_ACCESS_KEY", "wrong"), 1, "SignatureDoesNotMatch").await;
    let served = world.run("event export --wait ordered", 0, "").await;

    for (process, replica) in processes.iter_mut().zip(&rig.replicas) {
        assert!(!process.output().contains("panicked at"), "{}", process.output());
        process.kill().await;
        fs::remove_dir_all(replica.directory.join("default")).unwrap();
    }
    world.run(&format!("audit --data {URL} --genesis genesis.block"), 0, "").await;
    let exported = world.run(&format!("event export --data {URL}"), 0, "").await;
    assert!(exported == served.replace(r#""status":"ordered""#, r#""status":"committed""#));
    let exported_id = |line| serde_json::from_str::<Value>(line).unwrap()["event_id"].to_string();
    let good = exported.lines().map(exported_id).filter(|id| id.contains("good"));
    assert_eq!(good.count(), ids.iter().filter(|id| id.starts_with("good")).count());

    let packs = s3.bucket().join("default/blocks");
    let name = packs.list("").unwrap().swap_remove(9);
    let (pack, url) = (packs.get(&name).unwrap().unwrap(), packs.url_of(&name));
    packs.put(&name, pack.slice(1..)).unwrap();
    world.run(&format!("chain verify-backup {URL}"), 1, &format!("{url} is damaged")).await;
    packs.delete(&name).unwrap();
    world.run(&format!("audit --data {URL}"), 1, &format!("{url} is missing")).await;
    packs.put(&name, pack).unwrap();

    let restore = format!("chain restore --from {URL} --identity chain/identity --data chain/0");
    world.run(&format!("{restore} --keep-bytes {KEEP_BYTES} --allow-fork"), 0, "open").await;
    assert!(!rig.path("chain/0/default/blocks/00000000000000000000.log").exists());
    let _processes = world.start().await;
    world.check_events(&ids).await;
    rig.order("restored", 300).await;
    world.catch_up().await;
    world
        .run(&format!("chain verify-backup {URL} --genesis genesis.block"), 0, "all verified")
        .await;
    println!("{} events in {written} bytes of blocks", ids.len());
}
