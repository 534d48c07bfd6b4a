//! Tests of replicas whose volumes are older copies, or whose journals are truncated.

use std::{fs, time::Duration};

use selvage_testkit::{MemoryDisk, eventually, within};
use tokio::time::sleep;

use super::{cluster::*, rig::*};
use crate::{Admission::*, Chain, Phase};

/// Long enough for several elections.
const A_WHILE: Duration = Duration::from_secs(8);

/// How the third replica comes to lack an event that it has acknowledged.
#[derive(Clone, Copy, Debug)]
enum Loss {
    CopiedFiles,
    SnapshotUnderAnotherName,
    SnapshotFromBeforeAStart,
    JournalCutShort,
    JournalZeroed,
}

/// Returns three stopped replicas. The first and the third have acknowledged the event `precious`,
/// and the third has lost it. The returned directory holds the file with the name of the third
/// replica's volume.
async fn after(loss: Loss) -> (Vec<Node>, tempfile::TempDir) {
    let (mut nodes, names) = (nodes(3, false), tempfile::tempdir().unwrap());
    let name = names.path().join("name");
    fs::write(&name, "first claim").unwrap();
    for node in &mut nodes {
        node.config.journal = Default::default();
    }
    nodes[2].config.volume_name_path = Some(name.clone());
    up(&nodes).await;
    accept(&nodes[0].chain(), &["early"]).await;
    agreed(&nodes).await;
    let (copy, snapshot) = (nodes[2].disk.copy(), nodes[2].disk.snapshot());
    let (segment, length) = nodes[2].journal().pop().map(|(path, it)| (path, it.len())).unwrap();
    if matches!(loss, Loss::SnapshotFromBeforeAStart) {
        nodes[2].restart().await;
        sleep(Duration::from_secs(1)).await;
    }
    nodes[1].kill();
    retry_until_acknowledged(&nodes[0].chain(), "precious").await;
    nodes.iter_mut().for_each(Node::kill);
    match loss {
        Loss::CopiedFiles => nodes[2].disk = copy,
        Loss::SnapshotFromBeforeAStart => nodes[2].disk = snapshot,
        Loss::SnapshotUnderAnotherName => {
            fs::write(&name, "second claim").unwrap();
            nodes[2].disk = snapshot;
        }
        Loss::JournalCutShort => nodes[2].disk.damage(segment, |file| file.truncate(length)),
        Loss::JournalZeroed => nodes[2].disk.damage(segment, |file| file[length..].fill(0)),
    }
    (nodes, names)
}

/// Starts the second and third replicas, and checks that they report waiting for the first.
async fn start_without_the_first(nodes: &[Node]) -> [Chain; 2] {
    let chains = [nodes[1].start().await.unwrap(), nodes[2].start().await.unwrap()];
    sleep(A_WHILE).await;
    for chain in &chains {
        assert_ne!(chain.submit(entry("refused")).await, Accepted);
        let reason = chain.status().reason;
        assert!(reason.contains("waits for pod-0:7050"), "{reason}");
    }
    chains
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn event_survives_a_replica_that_has_lost_it() {
    use Loss::*;
    let copies = [CopiedFiles, SnapshotUnderAnotherName, SnapshotFromBeforeAStart];
    for loss in copies.into_iter().chain([JournalCutShort, JournalZeroed]) {
        println!("{loss:?}");
        let (mut nodes, _names) = after(loss).await;
        start_without_the_first(&nodes).await;
        // The quarantine survives a restart.
        nodes.iter_mut().for_each(Node::crash);
        let chains = start_without_the_first(&nodes).await;
        nodes[0].up().await;
        within("the others", async { tokio::join!(chains[0].ready(), chains[1].ready()) }).await;
        assert_eq!(agreed(&nodes).await, ["early", "precious"]);

        // The third replica votes again, and an ordinary restart does not change that.
        nodes.iter_mut().for_each(Node::crash);
        accept(&up(&nodes[1..]).await[0], &["later"]).await;
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn chain_goes_on_without_a_replica_only_on_record_and_then_shuts_it_out() {
    let (mut nodes, _names) = after(Loss::CopiedFiles).await;
    let alone = nodes[2].start().await.unwrap();
    assert!(alone.accept_loss("ops").await.unwrap_err().0.contains("too few replicas"));
    nodes[2].kill();

    let chains = start_without_the_first(&nodes).await;
    assert_eq!(chains[0].accept_loss("ops").await.unwrap(), ["pod-0:7050"]);
    retry_until_acknowledged(&chains[0], "new").await;
    let recorded = eventually("the record", async || {
        chains[0].trace("SYSTEM", None, 9).await.ok()?.pop().map(|(_, event)| event.json)
    });
    let recorded: serde_json::Value = serde_json::from_slice(&recorded.await).unwrap();
    assert_eq!(recorded["event_type"], "loss_accepted");
    assert_eq!(recorded["details"]["administrator"], "ops");
    assert_eq!(recorded["details"]["abandoned"][0], "pod-0:7050");
    assert!(chains[1].accept_loss("ops").await.unwrap().is_empty());

    // The first replica returns with a journal that would win an election against the second's.
    nodes.iter_mut().for_each(Node::crash);
    let returned = nodes[0].start().await.unwrap();
    let second = nodes[1].start().await.unwrap();
    sleep(A_WHILE).await;
    assert!(!second.is_ready());
    assert!(returned.status().reason.contains("go on without this replica"));
    nodes[2].up().await;
    nodes[0].crash();
    nodes[0].disk = MemoryDisk::default();
    nodes[0].up().await;
    let mut ordered = agreed(&nodes).await;
    ordered.retain(|id| !id.starts_with("SYSTEM:loss:"));
    assert_eq!(ordered, ["early", "new"]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn damaged_replica_that_the_chain_went_on_without_keeps_its_journal() {
    for damaged in ["/chain/journal/bounds", "/chain/journal/replica"] {
        let (nodes, _names) = after(Loss::CopiedFiles).await;
        nodes[0].disk.damage(damaged, |file| file[20] ^= 1);
        let first = nodes[0].start().await.unwrap();
        let chains = start_without_the_first(&nodes).await;
        chains[0].accept_loss("ops").await.unwrap();
        retry_until_acknowledged(&chains[0], "new").await;
        sleep(A_WHILE).await;
        assert!(!first.is_ready() && nodes[0].journaled("precious") > 0, "{damaged}");
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn copy_does_not_make_a_majority_for_a_leader_that_was_deposed() {
    let mut nodes = three().await;
    leader_first(&mut nodes);
    let copy = nodes[2].disk.copy();
    nodes[0].set_cut_off(true);
    retry_until_acknowledged(&nodes[1].chain(), "precious").await;
    nodes[1..].iter_mut().for_each(Node::kill);
    nodes[2].disk = copy;
    nodes[0].set_cut_off(false);
    nodes[2].start().await.unwrap();
    assert_ne!(nodes[0].chain().submit(entry("rival")).await, Accepted);
    nodes[1].up().await;
    assert!(agreed(&nodes).await.contains(&"precious".into()));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn copy_from_before_the_others_joined_does_not_go_on_alone() {
    let mut nodes = nodes(3, false);
    nodes[0].found_if_first();
    let copy = nodes[0].disk.snapshot();
    up(&nodes).await;
    accept(&nodes[0].chain(), &["precious"]).await;
    nodes.iter_mut().for_each(Node::kill);
    nodes[0].disk = copy;
    let chain = nodes[0].start().await.unwrap();
    sleep(A_WHILE).await;
    assert_ne!(chain.submit(entry("rival")).await, Accepted);
    assert!(chain.status().reason.contains("waits for pod-1:7050 and pod-2:7050"));
    up(&nodes[1..]).await;
    within("the copy", chain.ready()).await;
    assert!(agreed(&nodes).await.contains(&"precious".into()));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn new_chain_acknowledges_nothing_until_most_of_its_replicas_have_joined() {
    let mut nodes = nodes(3, false);
    // This replica answers probes, but its format level is too low for it to join.
    nodes[1].known_format_level = 1;
    let chain = nodes[0].start().await.unwrap();
    nodes[1].start().await.unwrap();
    sleep(A_WHILE).await;
    assert_eq!(chain.submit(entry("early")).await, Unavailable);
    assert!(chain.status().reason.contains("once most of its replicas have joined"));
    accept(&nodes[2].up().await, &["a"]).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn copy_that_an_operator_runs_goes_on_alone_only_once_it_is_declared_alone() {
    let mut node = nodes(1, true).remove(0);
    node.config.volume_name_path = Some("/no/name/yet".into());
    let chain = node.start().await.unwrap();
    chain.replica().unwrap().found(chain.status().replica_id, &node.address).await.unwrap();
    retry_until_acknowledged(&chain, "a").await;
    node.kill();
    node.disk = node.disk.copy();
    let chain = node.start().await.unwrap();
    sleep(A_WHILE).await;
    assert!(chain.status().reason.contains("waits for the operator"));
    chain.replica().unwrap().record_declaration(&[node.address.clone()]);
    within("the copy", chain.ready()).await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn copy_rejoins_without_every_member_while_a_majority_has_lost_nothing() {
    let mut nodes = nodes(5, false);
    up(&nodes).await;
    let copy = nodes[4].disk.copy();
    accept(&nodes[0].chain(), &["a"]).await;
    nodes[3..].iter_mut().for_each(Node::kill);
    nodes[4].disk = copy;
    assert_eq!(ordered(&nodes[4].up().await).await, [["a"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn chain_whose_volumes_have_all_been_moved_starts_by_itself() {
    for count in [1, 2, 3] {
        let mut nodes = nodes(count, false);
        accept(&up(&nodes).await[0], &["a"]).await;
        for node in &mut nodes {
            node.kill();
            node.disk = node.disk.copy();
        }
        up(&nodes).await;
        assert_eq!(agreed(&nodes).await, ["a"]);
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn only_replica_stops_while_its_journal_lacks_synced_bytes() {
    let mut node = Node::default();
    accept(&node.up().await, &["acknowledged"]).await;
    // The wait is shorter than the batch timeout, so no block reveals the loss.
    sleep(Duration::from_millis(600)).await;
    node.crash();
    let (segment, whole) = node.journal().pop().unwrap();
    node.disk.damage(&segment, |file| file.truncate(file.len() - 60));
    for _ in 0..2 {
        let chain = node.start().await.unwrap();
        sleep(A_WHILE).await;
        assert_eq!(chain.phase(), Phase::Maintenance);
        assert!(chain.status().reason.contains("ends before entries that were synced"));
        node.crash();
    }
    node.disk.damage(&segment, |file| *file = whole);
    assert_eq!(ordered(&node.up().await).await, [["acknowledged"]]);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn peers_that_have_all_lost_their_volumes_begin_no_new_history() {
    let mut nodes = three().await;
    for node in &mut nodes {
        node.crash();
        node.disk = MemoryDisk::default();
        node.start().await.unwrap();
    }
    sleep(A_WHILE).await;
    for chain in nodes.iter().map(Node::chain) {
        assert_eq!(chain.submit(entry("new")).await, Unavailable);
        assert!(chain.status().reason.contains("selvage chain restore"));
    }
}
