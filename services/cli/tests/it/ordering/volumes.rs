//! Tests replicas whose volumes are missing, or have been replaced with older copies.

use std::process::Output;

use super::*;

impl Replica {
    pub(super) fn volume(&self) -> PathBuf {
        self.directory.join("default")
    }

    pub(super) async fn run(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(program());
        let url = format!("http://{}", self.address("rest"));
        command.args(arguments).env("SELVAGE_URL", url).current_dir(&self.directory);
        within("a command", command.kill_on_drop(true).output()).await.unwrap()
    }

    pub(super) async fn refuses(&self, arguments: &[&str], words: &[&str]) {
        let ran = self.run(arguments).await;
        let errors = String::from_utf8_lossy(&ran.stderr);
        assert!(!ran.status.success() && words.iter().all(|it| errors.contains(it)), "{errors}");
    }

    async fn acknowledge(&self, id: &str) {
        let event = NewEvent::new("parcel", "good").id(id);
        eventually("an acknowledgement", async || self.chain().submit(&event, None).await.ok())
            .await;
    }
}

const INIT: [&str; 4] = ["chain", "init", "--config", "settings.yaml"];

pub(super) async fn says(process: &Process, words: &str) {
    eventually(words, async || process.output().contains(words).then_some(())).await;
}

/// Copies the files in `from` over those in `to`, with their times and modes.
async fn copy(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-a").arg(from.join(".")).arg(to).status().await;
    assert!(copied.unwrap().success());
}

#[tokio::test]
async fn a_chain_is_founded_once_and_an_empty_volume_begins_no_other() {
    let root = tempfile::tempdir().unwrap();
    let replica = Replica::cluster(root.path(), 1).remove(0);
    replica.refuses(&INIT, &["already holds a chain"]).await;
    fs::remove_dir_all(replica.volume()).unwrap();
    let start = ["start", "ordering", "--config", "settings.yaml"];
    replica.refuses(&start, &["mount", "chain restore", "chain init"]).await;
    replica.refuses(&INIT, &["has been founded before", "chain restore"]).await;
    assert!(!replica.volume().exists());
}

#[tokio::test]
async fn peers_that_have_lost_every_volume_stay_unready_and_say_why() {
    let root = tempfile::tempdir().unwrap();
    let replicas = Replica::cluster(root.path(), 2);
    fs::remove_dir_all(replicas[0].volume()).unwrap();
    for process in &replicas.iter().map(Replica::start).collect::<Vec<_>>() {
        says(process, "chain restore").await;
        let refusal = replicas[0].chain().submit(&NewEvent::new("parcel", "good"), None).await;
        assert_eq!(refusal.unwrap_err().status(), Some(503));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Copied {
    WhileStopped,
    WhileRunning,
}

/// Sets up three replicas, and returns the running second and third. The first is stopped, and is
/// the only one that has the event `precious`, because the third one's files were overwritten with
/// an old copy.
async fn after_an_old_copy(root: &Path, copied: Copied) -> (Vec<Replica>, [Process; 2]) {
    let replicas = Replica::cluster(root, 3);
    let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;
    replicas[0].acknowledge("early").await;
    replicas[2].verdict("early").await;
    if copied == Copied::WhileStopped {
        assert!(processes[2].terminate().await.success());
    }
    copy(&replicas[2].volume(), &root.join("copy")).await;
    // The second replica misses every later start of the third, so only the third's own files can
    // reveal the rollback.
    processes[1].kill().await;
    match copied {
        Copied::WhileStopped => processes[2] = replicas[2].start(),
        // These files have not changed since the copy, so `rsync` would leave them alone.
        Copied::WhileRunning => {
            for name in ["marker-0", "marker-1"] {
                let _ = fs::remove_file(root.join("copy/journal").join(name));
            }
        }
    }
    replicas[0].acknowledge("precious").await;
    processes[0].kill().await;
    processes[2].kill().await;
    copy(&root.join("copy"), &replicas[2].volume()).await;
    let running = [replicas[1].start(), replicas[2].start()];
    says(&running[1], "It waits for 127.0.0.1").await;
    (replicas, running)
}

#[tokio::test]
async fn an_acknowledged_event_survives_an_old_copy_of_a_volume() {
    let root = tempfile::tempdir().unwrap();
    let (replicas, _running) = after_an_old_copy(root.path(), Copied::WhileStopped).await;
    let _first = replicas[0].start();
    for replica in &replicas {
        replica.ready().await;
        assert_eq!(replica.verdict("precious").await, Status::Ordered);
    }
    replicas[1].refuses(&["chain", "accept-loss"], &["nothing was changed"]).await;
}

#[tokio::test]
async fn an_administrator_goes_on_without_the_replica_that_the_chain_waits_for() {
    let root = tempfile::tempdir().unwrap();
    let (replicas, _running) = after_an_old_copy(root.path(), Copied::WhileRunning).await;
    let accepted = async || replicas[1].run(&["chain", "accept-loss"]).await.status.success();
    eventually("the choice", async || accepted().await.then_some(())).await;
    replicas[1].acknowledge("later").await;
    eventually("its record", async || {
        let trace = replicas[1].run(&["entity", "trace", "SYSTEM"]).await.stdout;
        String::from_utf8_lossy(&trace).contains("loss_accepted").then_some(())
    })
    .await;
}
