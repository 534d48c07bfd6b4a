use std::fs;

use super::*;

#[tokio::test]
async fn reopening_keeps_the_state_and_changes_the_incarnation() {
    let directory = tempfile::tempdir().unwrap();
    let database = Database::embedded(directory.path().join("not/yet/there"));
    let store = Store::open(&database).await.unwrap();
    create(&store, &["a"]).await;
    insert(&store, "a", &["k"], b"v").await.unwrap();
    store.advance("", 4, "hash".into()).await.unwrap();
    let before = store.progress().await.unwrap();
    assert!(matches!(Store::open(&database).await, Err(Error::InUse(_))));
    drop(store);

    let store = Store::open(&database).await.unwrap();
    assert_eq!(state(&store).await, ["a/k=v@0"]);
    let after = store.progress().await.unwrap();
    assert_eq!((after.next_block, after.last_block_hash), (5, before.last_block_hash));
    assert_ne!(after.incarnation, before.incarnation);
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("format"), "2\n").unwrap();
    let opened = Store::open(&Database::embedded(directory.path())).await;
    assert!(matches!(opened, Err(Error::NewerFormat(2))));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}
