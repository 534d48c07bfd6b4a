//! A chain of `selvage start ordering` processes, a load of REST events for it, and the check that no
//! event was lost or doubled. The `upgrade` test uses this file too.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::join_all;
use selvage_client::rest::{Chain, Client, NewEvent, Status, Wait};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::common::Block;
use selvage_storage::{BlockReader, Directory};
use selvage_testkit::{MovableClock, Process, eventually, free_port, within};
use serde_json::{Value, json};
use tokio::{process::Command, sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

const CLIENTS: usize = 8;

pub(crate) struct Replica {
    /// The directory with the replica's settings and data.
    pub(crate) directory: PathBuf,
    pub(crate) settings: Value,
    pub(crate) client: Client,
}

impl Replica {
    /// Writes the settings of `count` replicas as a user would by hand, with a short journal and
    /// quick elections. Their rule rejects events of the type `bad`.
    pub(crate) fn configure(root: &Path, count: usize) -> Vec<Self> {
        let address = || format!("127.0.0.1:{}", free_port());
        let peers: Vec<_> = (0..count).map(|_| address()).collect();
        let replica = |(ordinal, grpc): (usize, &String)| {
            let (directory, rest) = (root.join(ordinal.to_string()), address());
            let settings = json!({
                "server": {"endpoint": grpc},
                "rest": {"endpoint": rest},
                "monitoring": {"endpoint": address()},
                "data-path": directory,
                "identity-path": root.join("identity"),
                "cluster": {"peers": peers, "election-timeout": "900ms"},
                "batching": {"block-size": 7, "batch-timeout": "100ms"},
                "journal": {"snapshot-bytes": 30_000, "kept-entries": 5},
                "certification": {"rules": [{"expression": "event.event != 'bad'", "message": "no"}]},
            });
            fs::create_dir(&directory).unwrap();
            fs::write(directory.join("settings.yaml"), settings.to_string()).unwrap();
            Self { directory, settings, client: Client::new(&format!("http://{rest}")).unwrap() }
        };
        peers.iter().enumerate().map(replica).collect()
    }

    /// Returns the address of a listener: `server`, `rest` or `monitoring`.
    pub(crate) fn address(&self, listener: &str) -> &str {
        self.settings[listener]["endpoint"].as_str().unwrap()
    }

    /// Runs the replica with `program`, and with the movable clock in its directory if there is one.
    pub(crate) fn start_with(&self, program: impl AsRef<OsStr>) -> Process {
        let mut command = Command::new(program);
        command.args(["start", "ordering", "--config"]).arg(self.directory.join("settings.yaml"));
        MovableClock::open(&self.directory).inspect(|clock| clock.attach(&mut command));
        Process::spawn(&mut command)
    }

    pub(crate) async fn ready(&self) {
        eventually("a replica to be ready", async || self.client.ready().await.ok()).await;
    }

    pub(crate) fn chain(&self) -> Chain {
        self.client.chain("default")
    }

    /// Waits until the event `id` is ordered or rejected. Fails if the replica does not know it.
    pub(crate) async fn verdict(&self, id: &str) -> Status {
        eventually("a verdict", async || {
            let outcome = self.chain().outcome(id, Some(Wait::Ordered)).await;
            let status = outcome.as_ref().err().and_then(|it| it.status());
            assert_ne!(status, Some(404), "{id} is lost");
            Some(outcome.ok()?.status).filter(|status| *status != Status::Pending)
        })
        .await
    }

    pub(crate) fn stored_blocks(&self) -> Vec<Block> {
        let store =
            BlockReader::open(&Directory::real(self.directory.join("default/blocks"))).unwrap();
        (0..store.height())
            .map(|number| store.read(BlockNumber(number)).unwrap().unwrap())
            .collect()
    }
}

/// Concurrent clients that send events, of which every tenth breaks the chain's rule.
#[derive(Default)]
pub(crate) struct Load {
    acknowledged: watch::Sender<Vec<String>>,
    stop: CancellationToken,
}

impl Load {
    /// Sends events until `scenario` has ended, and until each of them has been acknowledged.
    pub(crate) async fn during(&self, replicas: &[Replica], scenario: impl Future<Output = ()>) {
        let clients = join_all((0..CLIENTS).map(|name| self.client(name, replicas)));
        let mut clients = std::pin::pin!(clients);
        tokio::select! {
            _ = &mut clients => unreachable!("the clients run until they are stopped"),
            () = scenario => self.stop.cancel(),
        }
        within("the last acknowledgements", clients).await;
    }

    /// Sends each event to one replica after another, until one acknowledges it.
    async fn client(&self, name: usize, replicas: &[Replica]) {
        let mut turns = replicas.iter().cycle().skip(name);
        for number in (0..).take_while(|_| !self.stop.is_cancelled()) {
            let kind = if number % 10 == 9 { "bad" } else { "good" };
            let id = format!("{kind}-{name}-{number}");
            let event = NewEvent::new(format!("parcel-{name}"), kind).id(&id);
            while let Err(error) = turns.next().unwrap().chain().submit(&event, None).await {
                assert!(error.status().is_none_or(|status| status == 503), "{error}");
                sleep(Duration::from_millis(20)).await;
            }
            self.acknowledged.send_modify(|ids| ids.push(id));
        }
    }

    /// Returns the ids of the events that have been acknowledged.
    pub(crate) fn acknowledged(&self) -> Vec<String> {
        self.acknowledged.borrow().clone()
    }

    /// Waits until `count` more events have been acknowledged.
    pub(crate) async fn progress(&self, count: usize) {
        let goal = self.acknowledged.borrow().len() + count;
        let mut ids = self.acknowledged.subscribe();
        within("acknowledgements", ids.wait_for(|ids| ids.len() >= goal)).await.unwrap();
    }

    /// Stops the replicas and returns their blocks. Asserts that the blocks are identical on all of
    /// them, that each good event is in exactly one, and that each bad event was rejected.
    pub(crate) async fn check(
        &self,
        replicas: &[Replica],
        processes: &mut [Process],
    ) -> Vec<Block> {
        let (bad, mut good): (BTreeSet<_>, BTreeSet<_>) =
            self.acknowledged().into_iter().partition(|id| id.starts_with("bad"));
        let (last, first) = (NewEvent::new("parcel", "good").id("last"), replicas[0].chain());
        eventually("the last event", async || first.submit(&last, None).await.ok()).await;
        good.insert("last".into());
        for replica in replicas {
            assert_eq!(replica.verdict("last").await, Status::Ordered);
            for id in &bad {
                assert_eq!(replica.verdict(id).await, Status::Rejected);
            }
        }
        for process in processes {
            assert!(process.terminate().await.success());
        }

        let blocks = replicas[0].stored_blocks();
        assert!(replicas[1..].iter().all(|replica| replica.stored_blocks() == blocks));
        let entries = blocks[2..].iter().flat_map(block::entries);
        let mut ordered: Vec<_> =
            entries.map(|entry| envelope::scan(entry).unwrap().tx_id.0).collect();
        ordered.retain(|id| !id.starts_with("SYSTEM:rules:"));
        ordered.sort_unstable();
        assert_eq!(ordered, Vec::from_iter(&good));
        println!(
            "{} events in {} identical blocks, and {} rejected",
            good.len(),
            blocks.len(),
            bad.len()
        );
        blocks
    }
}
