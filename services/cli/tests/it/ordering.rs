//! Tests `selvage start ordering`, killed at random moments under load.

mod damage;
mod followed;
mod volumes;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_client::rest::{Chain, Client, NewEvent, Status, Wait};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::common::Block;
use selvage_storage::{BlockReader, Directory};
use selvage_testkit::{Process, eventually, free_port, within};
use serde_json::json;
use tokio::{process::Command, sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::service::{found, program};

const CLIENTS: usize = 8;

struct Replica {
    /// The directory with the replica's settings and data.
    directory: PathBuf,
    url: String,
    client: Client,
}

impl Replica {
    /// Writes the settings of `count` replicas as a user would by hand, with a short journal and
    /// quick elections.
    fn cluster(root: &Path, count: usize) -> Vec<Self> {
        let address = || format!("127.0.0.1:{}", free_port());
        let peers: Vec<_> = (0..count).map(|_| address()).collect();
        let replica = |(ordinal, grpc): (usize, &String)| {
            let (directory, rest) = (root.join(ordinal.to_string()), address());
            let settings = json!({
                "server": {"endpoint": grpc},
                "rest": {"endpoint": rest},
                "monitoring": {"endpoint": "127.0.0.1:0"},
                "data-path": directory,
                "identity-path": root.join("identity"),
                "cluster": {"peers": peers, "election-timeout": "900ms"},
                "batching": {"block-size": 7, "batch-timeout": "100ms"},
                "journal": {"snapshot-bytes": 30_000, "kept-entries": 5},
                "certification": {"rules": [{"expression": "event.event != 'bad'", "message": "no"}]},
            });
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("settings.yaml"), settings.to_string()).unwrap();
            let url = format!("http://{rest}");
            Self { directory, client: Client::new(&url).unwrap(), url }
        };
        let replicas: Vec<_> = peers.iter().enumerate().map(replica).collect();
        found(&replicas[0].directory, "settings.yaml");
        replicas
    }

    fn start(&self) -> Process {
        let mut command = Command::new(program());
        command.args(["start", "ordering", "--config"]).arg(self.directory.join("settings.yaml"));
        Process::spawn(&mut command)
    }

    async fn ready(&self) {
        eventually("a replica to be ready", async || self.client.ready().await.ok()).await;
    }

    fn chain(&self) -> Chain {
        self.client.chain("default")
    }

    async fn verdict(&self, id: &str) -> Status {
        eventually("a verdict", async || {
            let outcome = self.chain().outcome(id, Some(Wait::Ordered)).await;
            assert_ne!(
                outcome.as_ref().err().and_then(|it| it.status()),
                Some(404),
                "{id} is lost"
            );
            Some(outcome.ok()?.status).filter(|status| *status != Status::Pending)
        })
        .await
    }

    fn stored_blocks(&self) -> Vec<Block> {
        let store =
            BlockReader::open(&Directory::real(self.directory.join("default/blocks"))).unwrap();
        (0..store.height())
            .map(|number| store.read(BlockNumber(number)).unwrap().unwrap())
            .collect()
    }
}

/// Sends events until the load is stopped. Each event goes to one replica after another until one
/// acknowledges it.
async fn client(
    name: usize,
    replicas: &[Replica],
    acknowledged: &watch::Sender<Vec<String>>,
    stop: &CancellationToken,
) {
    let mut turns = replicas.iter().cycle().skip(name);
    for number in (0..).take_while(|_| !stop.is_cancelled()) {
        let kind = if number % 10 == 9 { "bad" } else { "good" };
        let id = format!("{kind}-{name}-{number}");
        let event = NewEvent::new(format!("parcel-{name}"), kind).id(&id);
        while let Err(error) = turns.next().unwrap().chain().submit(&event, None).await {
            assert!(error.status().is_none_or(|status| status == 503), "{error}");
            sleep(Duration::from_millis(20)).await;
        }
        acknowledged.send_modify(|ids| ids.push(id));
    }
}

async fn survives_kills(count: usize, seed: u64) {
    let root = tempfile::tempdir().unwrap();
    let replicas = Replica::cluster(root.path(), count);
    let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;

    let (acknowledged, stop) = (watch::Sender::new(Vec::new()), CancellationToken::new());
    let load = join_all((0..CLIENTS).map(|name| client(name, &replicas, &acknowledged, &stop)));
    let faults = async {
        let mut random = StdRng::seed_from_u64(seed);
        let mut progress = async || {
            let goal = acknowledged.borrow().len() + random.random_range(20..80);
            let mut ids = acknowledged.subscribe();
            within("acknowledgements", ids.wait_for(|ids| ids.len() >= goal)).await.unwrap();
        };
        // Kill each replica in turn, which includes the leader, and after each round all of them at
        // once.
        let everyone: Vec<_> = (0..count).collect();
        for victims in everyone.chunks(1).chain([&everyone[..]]).cycle().take(6) {
            progress().await;
            for victim in victims {
                processes[*victim].kill().await;
            }
            if victims.len() < count {
                progress().await;
            }
            victims.iter().for_each(|victim| processes[*victim] = replicas[*victim].start());
            join_all(replicas.iter().map(Replica::ready)).await;
        }
        stop.cancel();
    };
    tokio::join!(load, faults);

    let (bad, mut good): (BTreeSet<_>, BTreeSet<_>) =
        acknowledged.borrow().iter().cloned().partition(|id| id.starts_with("bad"));
    let (last, first) = (NewEvent::new("parcel", "good").id("last"), replicas[0].chain());
    eventually("the last event", async || first.submit(&last, None).await.ok()).await;
    good.insert("last".into());
    for replica in &replicas {
        assert_eq!(replica.verdict("last").await, Status::Ordered);
        for id in &bad {
            assert_eq!(replica.verdict(id).await, Status::Rejected);
        }
    }
    for process in &mut processes {
        assert!(process.terminate().await.success());
    }

    let blocks = replicas[0].stored_blocks();
    assert!(replicas[1..].iter().all(|replica| replica.stored_blocks() == blocks));
    let entries = blocks[2..].iter().flat_map(block::entries);
    let mut ordered: Vec<_> = entries.map(|entry| envelope::scan(entry).unwrap().tx_id.0).collect();
    ordered.sort_unstable();
    assert_eq!(ordered, Vec::from_iter(&good));
}

#[tokio::test]
async fn one_replica_gives_each_acknowledged_event_one_verdict_through_kills() {
    survives_kills(1, 1).await;
}

#[tokio::test]
async fn three_replicas_keep_identical_blocks_and_every_acknowledged_event_through_kills() {
    survives_kills(3, 2).await;
}
