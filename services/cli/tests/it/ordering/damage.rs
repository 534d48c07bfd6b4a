//! Tests replicas whose files are damaged, and chains whose cross-chain peer is gone.

use selvage_storage::BlockStore;

use super::{volumes::says, *};

impl Replica {
    /// Returns the segment files of one of the chain's stores, oldest first.
    fn segments(&self, store: &str) -> Vec<PathBuf> {
        let directory = Directory::real(self.volume().join(store));
        let names = directory.list().unwrap().into_iter().filter(|name| name.ends_with(".log"));
        names.map(|name| directory.path().join(name)).collect()
    }

    /// Starts a new block segment in the stopped replica, as it does by itself after 32 MiB.
    fn close_segment(&self) {
        let store = BlockStore::open(&Directory::real(self.volume().join("blocks"))).unwrap();
        store.log().close_segment().unwrap();
    }

    /// Orders an event that is large enough to trigger a snapshot.
    async fn order_large(&self, id: &str) {
        let event = NewEvent::new("parcel", "good")
            .id(id)
            .details(&json!({"x": "x".repeat(40_000)}))
            .unwrap();
        eventually("an acknowledgement", async || self.chain().submit(&event, None).await.ok())
            .await;
        assert_eq!(self.verdict(id).await, Status::Ordered);
    }
}

fn flip(path: &Path, at: impl FnOnce(usize) -> usize) {
    let mut bytes = fs::read(path).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

/// Returns stopped replicas with three block segments. The ids of a segment's events start with its
/// number.
async fn with_three_segments(root: &Path, count: usize) -> Vec<Replica> {
    let replicas = Replica::cluster(root, count);
    for segment in 0..3 {
        if segment > 0 {
            replicas.iter().for_each(Replica::close_segment);
        }
        let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
        join_all(replicas.iter().map(Replica::ready)).await;
        for id in ["a", "b", "c"].map(|id| format!("{segment}{id}")) {
            replicas[0].order_large(&id).await;
            join_all(replicas.iter().map(|replica| replica.verdict(&id))).await;
        }
        join_all(processes.iter_mut().map(Process::terminate)).await;
    }
    replicas
}

#[tokio::test]
async fn replicas_mend_old_blocks_and_a_journal_from_each_other() {
    let root = tempfile::tempdir().unwrap();
    let replicas = with_three_segments(root.path(), 3).await;
    let expected = replicas[0].stored_blocks();
    // Whichever of the first two replicas becomes leader lacks a block that the third must copy.
    flip(&replicas[0].segments("blocks")[0], |size| size - 1000);
    fs::remove_file(&replicas[1].segments("blocks")[1]).unwrap();
    fs::remove_file(&replicas[2].segments("blocks")[0]).unwrap();
    flip(&replicas[2].volume().join("journal/bounds"), |size| size / 2);

    let processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    for (process, words) in processes.iter().zip(["is repaired", "is repaired", "a new id"]) {
        says(process, words).await;
    }
    join_all(replicas.iter().map(Replica::ready)).await;
    assert!(replicas.iter().all(|replica| replica.stored_blocks() == expected));
}

#[tokio::test]
async fn an_only_replica_names_the_blocks_that_it_lacks_and_the_remedy() {
    let root = tempfile::tempdir().unwrap();
    let replica = with_three_segments(root.path(), 1).await.remove(0);
    fs::remove_file(&replica.segments("blocks")[1]).unwrap();
    let process = replica.start();
    says(&process, "blocks 6 to 8 are missing").await;
    replica.ready().await;
    let refusal = replica.chain().outcome("1b", None).await.unwrap_err();
    assert!(refusal.status() == Some(503) && refusal.to_string().contains("chain restore"));
    assert_eq!(replica.verdict("0b").await, Status::Ordered);
}

#[tokio::test]
async fn the_transactions_with_a_dead_peer_are_listed_and_settled_on_record() {
    let root = tempfile::tempdir().unwrap();
    let replica = Replica::cluster(root.path(), 1).remove(0);
    let path = replica.directory.join("settings.yaml");
    let mut settings = replica.settings.clone();
    let endpoints = [format!("127.0.0.1:{}", free_port())];
    let peer = json!({"chain": "gone", "endpoints": endpoints, "certificate-path": "gone.crt"});
    settings["cross-chain"] = json!({"prepare-timeout": "100ms", "peers": [peer]});
    fs::write(path, settings.to_string()).unwrap();
    let _process = replica.start();
    replica.ready().await;
    for id in ["move/1", "move/2"] {
        let transaction = selvage_client::rest::NewTransaction {
            transaction_id: id.into(),
            destination: "gone".into(),
            event: NewEvent::new("parcel", "good"),
            destination_event: None,
        };
        assert!(!replica.chain().transact(&transaction, true).await.unwrap().success);
    }
    let output = async |arguments: &[&str]| {
        let ran = replica.run(arguments).await;
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    };
    assert_eq!(output(&["chain", "unfinished"]).await.matches("rolled_back").count(), 2);
    replica.refuses(&["chain", "settle", "commit", "--id", "move/1"], &["forget"]).await;
    let settle = ["chain", "settle", "forget", "--peer", "gone"];
    assert_eq!(output(&settle).await.matches("has settled").count(), 2);
    replica.refuses(&settle, &["applies to no transaction"]).await;
    assert_eq!(output(&["chain", "unfinished", "--json"]).await, "");
}
