//! Tests a disk that fills up and is freed again.

use std::{fs, os::unix::fs::symlink};

use selvage_testkit::SmallDisk;

use super::*;

/// Starts a ledger that keeps only one `part` of its Committer's files on `disk`.
async fn with_part_on(disk: &SmallDisk, part: &str, data: &Path) -> Dev {
    let mut dev = Dev::start(data, &[]).await;
    dev.process.terminate().await;
    let (here, there) = (data.join("default/committer").join(part), disk.path().join(part));
    selvage_testkit::copy_directory(&here, &there);
    fs::remove_dir_all(&here).unwrap();
    symlink(there, here).unwrap();
    let mut dev = Dev::spawn(data, &[], dev.model.clone());
    dev.regain_state().await;
    dev
}

/// Fills the disk, and sends events until the metrics contain `line`. This can take several events,
/// because a file's last page may still have room.
async fn fill_until(disk: &SmallDisk, dev: &mut Dev, line: &str) {
    disk.fill();
    eventually(line, async || {
        dev.send_more().await;
        dev.metrics().await.contains(line).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_embedded_store_refuses_while_its_disk_is_full_and_then_catches_up() {
    let (disk, data) = (SmallDisk::new(8), tempfile::tempdir().unwrap());
    let mut dev = with_part_on(&disk, "state", data.path()).await;
    fill_until(&disk, &mut dev, r#"selvage_state_outage{cause="disk"} 1"#).await;
    dev.refuses_state("disk is full").await;
    disk.free();
    dev.commit_more().await;
    assert!(!disk.path().join("state/trees.damaged").exists());
}

#[tokio::test]
async fn the_sidecar_waits_while_its_disk_is_full_and_then_catches_up() {
    let (disk, data) = (SmallDisk::new(8), tempfile::tempdir().unwrap());
    let mut dev = with_part_on(&disk, "ledger", data.path()).await;
    fill_until(&disk, &mut dev, r#"sidecar_ledger_outage{cause="disk"} 1"#).await;
    disk.free();
    dev.commit_more().await;
    assert!(!disk.path().join("ledger/damaged-1").exists());
}

#[tokio::test]
async fn commits_go_on_and_the_ledger_restarts_while_the_disk_of_its_index_is_full() {
    let (disk, data) = (SmallDisk::new(8), tempfile::tempdir().unwrap());
    let mut dev = with_part_on(&disk, "history", data.path()).await;
    dev.settle().await;
    disk.fill();
    eventually("the index to fail", async || {
        dev.send_more().await;
        dev.process.output().contains("history index is unavailable").then_some(())
    })
    .await;
    assert!(dev.process.terminate().await.success());

    let mut dev = Dev::spawn(data.path(), &[], dev.model.clone());
    dev.send_more().await;
    eventually("the statuses", async || dev.has_statuses().await).await;
    dev.regain_state().await;
    disk.free();
    dev.commit_more().await;
}

#[tokio::test]
async fn a_restart_needs_no_room_for_the_committers_copy_of_block_0() {
    let (disk, data) = (SmallDisk::new(1), tempfile::tempdir().unwrap());
    let mut dev = Dev::start(data.path(), &[]).await;
    dev.process.terminate().await;
    let (here, there) =
        (data.path().join("default/committer/genesis.block"), disk.path().join("0"));
    fs::copy(&here, &there).unwrap();
    fs::remove_file(&here).unwrap();
    symlink(&there, here).unwrap();
    disk.fill();
    let modified = || fs::metadata(&there).unwrap().modified().unwrap();
    let before = modified();
    Dev::spawn(data.path(), &[], dev.model.clone()).commit_more().await;
    assert_eq!(modified(), before);
}

#[tokio::test]
async fn a_whole_ledger_outlasts_a_full_disk() {
    let disk = SmallDisk::new(32);
    let mut dev = Dev::start(&disk.path().join("data"), &[]).await;
    // The amount of free space determines which component runs out first.
    for pages in [0, 4, 5, 6, 7, 9] {
        disk.fill();
        disk.free_some(pages << 12);
        let events = eventually("a refusal", async || {
            let events: Vec<_> = (0..10).map(|_| dev.model.extend()).collect();
            dev.try_to_send(&events).await.is_none().then_some(events)
        })
        .await;
        disk.free();
        eventually("room", async || dev.try_to_send(&events).await).await;
        dev.commit_more().await;
    }
}
