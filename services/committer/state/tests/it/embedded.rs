//! The embedded store across restarts and damage to its files.

use std::{fs, path::Path};

use selvage_ledger::{BlockNumber, Version};
use selvage_state::Overwrite;
use selvage_testkit::{Damage, copy_directory, eventually, files_under};

use super::*;

#[tokio::test]
async fn reopening_keeps_the_state_and_changes_the_incarnation() {
    let directory = tempfile::tempdir().unwrap();
    let database = Database::embedded(directory.path().join("not/yet/there"));
    let store = Store::open(&database).await.unwrap();
    create(&store, &["a"]).await;
    insert(&store, "a", &["k"], b"v").await.unwrap();
    store.advance(0, "", BlockNumber(4), "hash".into()).await.unwrap();
    let before = store.progress().await.unwrap();
    assert!(matches!(Store::open(&database).await, Err(Error::InUse(_))));
    drop(store);

    let store = Store::open(&database).await.unwrap();
    assert_eq!(state(&store).await, ["a/k=v@0"]);
    let after = store.progress().await.unwrap();
    assert_eq!((after.next_block.0, after.last_block_hash), (5, before.last_block_hash));
    assert_ne!(after.incarnation, before.incarnation);
}

#[tokio::test]
async fn keys_and_ids_from_before_a_reopening_are_not_taken_for_new() {
    let directory = tempfile::tempdir().unwrap();
    let database = Database::embedded(directory.path());
    let store = Store::open(&database).await.unwrap();
    create(&store, &["a"]).await;
    commit(&store, 0..1).await;
    drop(store);

    let store = Store::open(&database).await.unwrap();
    assert!(matches!(store.commit(changes("0", namespace("a"))).await, Err(Error::Collision)));
    assert!(matches!(insert(&store, "a", &["0"], b"again").await, Err(Error::Collision)));
    commit(&store, 1..2).await;
    assert_eq!(state(&store).await, ["a/0=v@0", "a/1=v@1", "a/count=@1"]);
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("format"), "2\n").unwrap();
    let opened = Store::open(&Database::embedded(directory.path())).await;
    let message = tonic::Status::from(opened.err().unwrap()).message().to_owned();
    assert!(message.contains("/format: the state has format 2"), "{message}");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

/// Commits a key and a status for each of `numbers`, and then records a block of that number.
async fn commit(store: &Store, numbers: std::ops::Range<u64>) {
    for number in numbers {
        let id = number.to_string();
        let inserts = vec![Insert { key: id.as_bytes(), value: b"v", version: Version(number) }];
        let overwrites = vec![Overwrite { key: b"count", value: b"", writes: 1 }];
        let rows = NamespaceChanges { inserts, overwrites, ..namespace("a") };
        store.commit(changes(&id, rows)).await.unwrap();
        store.advance(0, "", BlockNumber(number), "".into()).await.unwrap();
    }
}

/// Opens one tree of a closed store directly through fjall, so that a test can alter it.
fn trees(directory: &Path, name: &str) -> (fjall::Keyspace, fjall::Database) {
    let database = fjall::Database::builder(directory.join("trees")).open().unwrap();
    (database.keyspace(name, Default::default).unwrap(), database)
}

/// Returns how many of the commits made by [`commit`] the store has. Asserts that each is complete
/// and that there are no gaps.
async fn whole_commits(store: &Store) -> Result<usize, Error> {
    let ids: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    let keys = ids.iter().map(|id| id.as_bytes()).chain([&b"count"[..]]).collect();
    let ids: Vec<_> = ids.iter().map(|id| &**id).collect();
    let found =
        store.look_up("", &Vec::from_iter(ids.into_iter().map(TxId)), &[("a", keys)]).await?;
    let count = found.statuses.iter().flatten().count() as u64;
    let versions = (0..30).map(|number| (number < count).then_some(number));
    assert_eq!(
        found.versions,
        [Vec::from_iter(versions.chain([count.checked_sub(1)]).map(|it| it.map(Version)))]
    );
    assert!(found.statuses[..count as usize].iter().all(|status| *status == Some(COMMITTED)));
    assert!(store.progress().await?.next_block <= BlockNumber(count));
    Ok(count as usize)
}

#[tokio::test]
async fn whatever_file_is_damaged_the_store_has_its_first_commits_whole_and_takes_the_rest() {
    let root = tempfile::tempdir().unwrap();
    let (good, bad) = (root.path().join("good"), root.path().join("bad"));
    let open = async |path: &Path| Store::open(&Database::embedded(path)).await.unwrap();
    create(&open(&good).await, &["a"]).await;
    // Flush each tree at a different commit, as happens in a store that has run for a long time.
    for (numbers, tree) in [(0..10, "metadata"), (10..20, "status"), (20..25, "state")] {
        commit(&open(&good).await, numbers).await;
        let (tree, _open) = trees(&good, tree);
        tree.rotate_memtable_and_wait().unwrap();
    }
    commit(&open(&good).await, 25..30).await;
    assert_eq!(whole_commits(&open(&good).await).await.unwrap(), 30);

    let mut set_aside = 0;
    for file in files_under(&good) {
        use Damage::{Cut, Delete, Flip};
        for damage in [Delete, Cut(0), Cut(70), Flip(0), Flip(20), Flip(45), Flip(75), Flip(100)] {
            println!("{damage:?} {}", file.display());
            copy_directory(&good, &bad);
            if damage.apply(&bad.join(&file)) {
                let store = open(&bad).await;
                let count = eventually("an answer", async || {
                    store.check().await.ok()?;
                    whole_commits(&store).await.inspect_err(|it| assert!(it.is_transient())).ok()
                })
                .await;
                if store.latest().rows("a", &["k"]).await.is_err() {
                    create(&store, &["a"]).await;
                }
                commit(&store, count as u64..(count as u64 + 1).min(30)).await;
                assert_eq!(whole_commits(&store).await.unwrap(), (count + 1).min(30));
                set_aside += usize::from(bad.join("trees.damaged").exists());
            }
            fs::remove_dir_all(&bad).unwrap();
        }
    }
    assert!(set_aside > 20, "only {set_aside} cases were damage");
}

#[tokio::test]
async fn a_store_without_a_checksum_is_adopted_unless_a_tree_is_empty() {
    for (emptied, kept) in [(None, 5), (Some("status"), 0), (Some("state"), 0)] {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::embedded(directory.path());
        let store = Store::open(&database).await.unwrap();
        create(&store, &["a"]).await;
        commit(&store, 0..5).await;
        drop(store);
        trees(directory.path(), "metadata").0.remove("selvage tally").unwrap();
        emptied.iter().for_each(|tree| trees(directory.path(), tree).0.clear().unwrap());
        assert_eq!(whole_commits(&Store::open(&database).await.unwrap()).await.unwrap(), kept);
    }
}
