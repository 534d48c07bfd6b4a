//! Damages each file of a stopped ledger in turn, by deleting it, truncating it or flipping a byte.
//!
//! The ledger must then either end up equal to the undamaged one, or refuse to work and name the
//! file and a remedy. All of the Committer's files can be derived, so for those a refusal also
//! fails the test. `make test` tries a sample. `SELVAGE_SWEEP=all` tries every case, and any other
//! value selects the files whose paths contain it.

use std::{env, panic::AssertUnwindSafe, path::PathBuf, time::Duration};

use futures_util::FutureExt;
use selvage_ledger::BlockNumber;
use selvage_sidecar::{Blocks, LedgerReader};
use selvage_testkit::{
    Damage::{self, Cut, Delete, Flip},
    copy_directory, files_under,
};
use tokio::time::timeout;

use super::*;

const DAMAGES: [Damage; 6] = [Delete, Cut(0), Cut(60), Flip(0), Flip(50), Flip(95)];
const SAMPLE: [(&str, Damage); 10] = [
    ("state/trees/keyspaces/1/current", Delete),
    ("state/trees/0.jnl", Delete),
    ("state/trees/0.jnl", Cut(60)),
    ("history/index/0.jnl", Flip(50)),
    ("history/index/keyspaces/1/current", Delete),
    ("history/index/keyspaces/3/current", Cut(0)),
    ("state/format", Flip(0)),
    ("ledger/selvage/00000000000000000000.log", Flip(50)),
    ("ledger/selvage/00000000000000000000.log", Delete),
    ("ledger/selvage/newest-config", Cut(60)),
];
/// A refusal counts as naming a remedy if it contains one of these words.
const REMEDIES: [&str; 5] = ["restore", "delete", "remove", "newer release", "accept-loss"];
/// How long a ledger has to repair itself or exit. After that, its log must contain a refusal.
const CASE_TIMEOUT: Duration = Duration::from_secs(30);

#[tokio::test]
async fn whatever_file_is_damaged_the_ledger_ends_equal_or_refuses() {
    let root = tempfile::tempdir().unwrap();
    let (good, bad) = (root.path().join("good"), root.path().join("bad"));
    let mut dev = Dev::start(&good, &[]).await;
    dev.commit_more().await;
    assert!(dev.process.terminate().await.success());

    let cases: Vec<(PathBuf, Damage)> = match env::var("SELVAGE_SWEEP") {
        Err(_) => SAMPLE.map(|(file, it)| (Path::new("default/committer").join(file), it)).into(),
        // Skip the parent chain, whose files are of the same kinds.
        Ok(part) => (files_under(&good).into_iter().filter(|file| !file.starts_with("main_chain")))
            .filter(|file| part == "all" || file.to_string_lossy().contains(&part))
            .flat_map(|file| DAMAGES.map(|damage| (file.clone(), damage)))
            .collect(),
    };
    assert!(!cases.is_empty(), "SELVAGE_SWEEP matches no file");
    let mut failures = Vec::new();
    for (file, damage) in cases {
        copy_directory(&good, &bad);
        if damage.apply(&bad.join(&file)) {
            let trial = AssertUnwindSafe(trial(&good, &bad, &file, dev.model.clone()));
            let verdict = trial.catch_unwind().await.unwrap_or("FAILED");
            println!("{verdict:8}{damage:?} {}", file.display());
            failures.extend((verdict == "FAILED").then_some((file, damage)));
        }
        std::fs::remove_dir_all(&bad).unwrap();
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

async fn trial(good: &Path, bad: &Path, file: &Path, model: Model) -> &'static str {
    let mut dev = Dev::spawn(bad, &[], model);
    let mended = timeout(CASE_TIMEOUT, async {
        let is_settled = eventually("an end", async || match dev.process.has_ended() {
            true => Some(false),
            false => {
                dev.has_state(&dev.model.counts).await?;
                dev.has_statuses().await?;
                dev.has_history().await.map(|()| true)
            }
        });
        is_settled.await.then_some(())?;
        dev.commit_more().await;
        Some(())
    });
    let is_mended = matches!(mended.await, Ok(Some(())));
    if !dev.process.has_ended() {
        dev.process.terminate().await;
    }
    // A debug build survives a panic in one of its tasks, but a release build does not.
    let is_index = file.starts_with("default/committer/history");
    assert!(!is_index || !dev.process.output().contains("panicked at"), "it has panicked");
    if is_mended {
        let open =
            |data: &Path| LedgerReader::open(&data.join("default/committer/ledger")).unwrap();
        let (before, after) = (open(good).unwrap(), open(bad).unwrap());
        assert!((0..before.height()).all(
            |at| before.read(BlockNumber(at)).unwrap() == after.read(BlockNumber(at)).unwrap()
        ));
        return "equal";
    }
    let said = dev.process.output();
    assert!(!file.starts_with("default/committer"), "it has not mended itself");
    assert!(said.contains(&*file.file_name().unwrap().to_string_lossy()), "no file is named");
    assert!(REMEDIES.iter().any(|word| said.to_lowercase().contains(word)), "no remedy is named");
    "refuses"
}
