//! Tests stored formats: the data directory of every earlier release must open, and that of a later
//! release must be refused.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use selvage_client::rest::{Client, NewEvent, Status, Wait};
use selvage_storage::{Directory, Format};
use selvage_testkit::{Postgres, Process, eventually, fixture};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::service::{HTTP, free_address, program};

const SHIP_ONCE: &str = "certification:
  rules:
    - expression: event.event_type != 'shipped' || !('shipped' in entity.types)
      message: it has left
";

/// Returns the content of every file under `directory`, by relative path.
fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut paths) = (BTreeMap::new(), vec![directory.to_owned()]);
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            // A running server may have just removed the file.
            Err(_) => {
                let name = path.strip_prefix(directory).unwrap().into();
                files.extend(fs::read(&path).map(|bytes| (name, bytes)));
            }
        }
    }
    files
}

/// Returns whether any file under `directory` contains the text of the rejected event that every
/// archive has.
fn holds_rejected_text(directory: &Path) -> bool {
    let text = br#""event_type":"bad""#;
    files(directory).values().any(|bytes| bytes.windows(text.len()).any(|it| it == text))
}

async fn unpack(archive: &Path) -> TempDir {
    let data = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    assert!(tar.arg("-xzf").arg(archive).current_dir(&data).status().await.unwrap().success());
    data
}

fn selvage(data: &TempDir, arguments: &[&str]) -> Process {
    Process::spawn(Command::new(program()).args(arguments).arg("--data").arg(data.path()))
}

/// Returns the archives of all releases in the fixtures' directory `kind`, oldest first.
fn archives(kind: &str) -> Vec<PathBuf> {
    let names =
        files(&fixture(kind)).into_keys().filter(|it| it.extension() == Some("gz".as_ref()));
    let archives = Vec::from_iter(names.map(|name| fixture(kind).join(name)));
    assert!(archives.len() >= 2, "run fixtures/{kind}/make");
    archives
}

#[tokio::test]
async fn data_of_every_release_opens_with_all_that_it_held_and_goes_on() {
    for archive in archives("data") {
        open_and_extend(&archive, None).await;
    }
}

#[tokio::test]
async fn database_of_every_release_opens_with_all_that_it_held_and_goes_on() {
    for archive in archives("database") {
        open_and_extend(&archive, Some(Postgres::shared().database().await)).await;
    }
}

/// Runs `selvage dev` on the data in `archive`, after loading its dump into any `database`. Checks
/// what the data held, adds to it, and audits the result.
async fn open_and_extend(archive: &Path, database: Option<String>) {
    let (data, address) = (unpack(archive).await, free_address());
    if let Some(url) = &database {
        let dump = fs::read_to_string(data.path().join("database.sql")).unwrap();
        Postgres::connect(url).await.batch_execute(&dump).await.unwrap();
    }
    let database = database.map(|url| format!(" --database={url}")).unwrap_or_default();
    fs::write(data.path().join("rules.yaml"), SHIP_ONCE).unwrap();
    let run = |line: &str| {
        let mut command = Command::new(program());
        command.args(line.split(' ')).current_dir(data.path());
        Process::spawn(command.env("SELVAGE_URL", format!("http://{address}")))
    };
    let mut dev = run(&format!("dev --data=. --config=rules.yaml --listen={address}{database}"));
    let client = Client::new(&format!("http://{address}")).unwrap();
    eventually("the chains", async || client.ready().await.ok()).await;

    let chain = client.chain("default");
    let settled = async |event: NewEvent| {
        let outcome = async || chain.submit(&event, Some(Wait::Committed)).await.ok();
        let is_final = |status| !matches!(status, Status::Pending | Status::Ordered);
        let outcome =
            eventually("an outcome", async || outcome().await.filter(|it| is_final(it.status)))
                .await;
        (outcome.status, outcome.duplicate == Some(true))
    };
    let moved = |id: &str| NewEvent::new("P-1", "moved").id(id);
    assert_eq!(settled(moved("moved-1")).await, (Status::Committed, true));
    assert_eq!(settled(moved("moved-12")).await, (Status::Committed, true));
    assert_eq!(settled(moved("stale").if_version(0)).await, (Status::Conflict, true));
    assert_eq!(settled(NewEvent::new("P-1", "bad").id("bad")).await, (Status::Rejected, true));
    // This event was acknowledged, but was in no block yet when the process was killed.
    assert_eq!(settled(moved("pending")).await, (Status::Committed, true));
    assert_eq!(settled(moved("new").if_version(12)).await, (Status::Committed, false));

    let url = format!("http://{address}/api/state/namespaces/events/keys/P-1");
    let row: Value = HTTP.get(url).send().await.unwrap().json().await.unwrap();
    assert_eq!((&row["version"], &row["value"]["event_id"]), (&json!(13), &json!("new")));
    eventually("the text of the rejected event to go", async || {
        (!holds_rejected_text(data.path())).then_some(())
    })
    .await;

    // In the later fixtures, G-1 has already been shipped.
    let shipped = |id: &str| NewEvent::new("G-1", "shipped").id(id);
    if archive.ends_with("0.1.0.tar.gz") {
        assert_eq!(settled(shipped("first")).await.0, Status::Committed);
    } else {
        check_level_2(run).await;
    }
    assert_eq!(settled(shipped("second")).await.0, Status::Rejected);
    assert!(dev.terminate().await.success());
    assert!(run(&format!("audit --data=.{database}")).wait().await.success());
}

/// Checks what a fixture holds of format level 2. `run` starts a command against its server.
async fn check_level_2(run: impl Fn(&str) -> Process) {
    let genesis = "--genesis default/identity/genesis.block";
    let audit = format!("audit {genesis} --receipt receipt.json");
    let follow = format!("audit {genesis} --follow --once --state checkpoint.json");
    for (line, words) in [
        ("event status group-2 --json", r#""group_id":"SYSTEM:group:"#),
        ("event status group-1 --json", r#""corrected_by":"correction""#),
        ("entity get G-1 --json", r#""details":{"kg":2}"#),
        ("entity get D-2 --json", r#""driver":{"erased_by":"#),
        ("event search driver=Bartholomew --json", r#""event_id":"kept""#),
        ("event search --entity G-2 --json", r#""inputs":["G-1"]"#),
        ("chain config", "rotated the orderer key"),
        (audit.as_str(), "is still in block"),
        (follow.as_str(), "is consistent"),
        ("event erase --id kept --reason asked --yes", ""),
        ("entity get D-1 --json", r#""driver":{"erased_by":"#),
    ] {
        // The server refuses a request until it has caught up.
        let output = eventually(line, async || {
            let mut command = run(line);
            command.wait().await.success().then(|| command.output())
        })
        .await;
        assert!(output.contains(words), "{line}: {output}");
    }
}

#[tokio::test]
async fn the_next_backup_removes_the_text_of_rejections_from_one_that_an_old_release_made() {
    let archive = archives("data").remove(0);
    let (data, old, address) = (unpack(&archive).await, unpack(&archive).await, free_address());
    let backup = old.path().join("backup");
    fs::create_dir(&backup).unwrap();
    for part in ["blocks", "rejections"] {
        fs::rename(old.path().join("default").join(part), backup.join(part)).unwrap();
    }
    assert!(holds_rejected_text(&backup));
    let _dev = selvage(&data, &["dev", &format!("--listen={address}")]);
    let mut command = Command::new(program());
    command.args(["chain", "backup", &format!("--url=http://{address}")]).arg(&backup);
    assert!(Process::spawn(&mut command).wait().await.success());
    assert!(!holds_rejected_text(&backup));
}

#[tokio::test]
async fn the_blocks_and_rejections_of_every_release_are_restored_and_exported() {
    for archive in archives("data") {
        let (old, new) = (unpack(&archive).await, tempfile::tempdir().unwrap());
        let (chain, backup) = (old.path().join("default"), tempfile::tempdir().unwrap());
        for part in ["blocks", "rejections"] {
            fs::rename(chain.join(part), backup.path().join(part)).unwrap();
        }
        let from = format!("--from={}", backup.path().display());
        let identity = format!("--identity={}", chain.join("identity").display());
        let mut restore = selvage(&new, &["chain", "restore", &from, &identity, "--json"]);
        assert!(restore.wait().await.success() && restore.output().contains(r#""rejections":1"#));
        let mut exports = [&backup, &new].map(|copy| selvage(copy, &["event", "export"]));
        for export in &mut exports {
            assert!(export.wait().await.success());
            let output = export.output();
            let stale = output.lines().find(|line| line.contains(r#""event_id":"stale""#));
            assert!(
                stale.unwrap().contains(r#""status":"conflict""#) && output.contains("moved-12")
            );
        }
    }
}

/// Returns the header that a file of the same kind as `bytes` would have in format version 9.
fn newer_header(bytes: &[u8]) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    let format = Format { name: "", magic: bytes[..8].try_into().unwrap(), version: 9 };
    Directory::real(scratch.path()).save("empty", format, &()).unwrap();
    fs::read(scratch.path().join("empty")).unwrap()[..16].into()
}

#[tokio::test]
async fn every_kind_of_file_has_a_version_and_a_newer_one_is_refused_and_left_as_it_is() {
    let archive = archives("data").pop().unwrap();
    let all = files(&unpack(&archive).await.path().join("default"));
    // Collect the newest file of each kind in each directory, with the content that a later release
    // would have written.
    let mut newer = BTreeMap::new();
    for (path, bytes) in &all {
        let has_format_file = |up: &Path| all.contains_key(&up.join("format"));
        // Only the existence or the inode of these markers counts, and their content is never read.
        if bytes.starts_with(b"SLVGFNDG") || bytes.starts_with(b"SLVGMARK") {
            continue;
        }
        if bytes.starts_with(b"SLVG") {
            let content = [&newer_header(bytes)[..], &bytes[16..]].concat();
            newer.insert((path.parent(), bytes[..8].to_vec()), (path, content));
        } else if path.ends_with("format") {
            newer.insert((path.parent(), Vec::new()), (path, b"9\n".to_vec()));
        } else {
            // These need no version: a lock file is empty, the Committer's copy of block 0 is
            // compared at each start, and the search index has its version in one of its records.
            let needs_none = bytes.is_empty()
                || path.ends_with("genesis.block")
                || path.starts_with("committer/history");
            assert!(needs_none || path.ancestors().any(has_format_file), "{path:?} has no version");
        }
    }
    for magic in ["SLVGTLOG", "SLVGTABL", "SLVGTRUN", "SLVGVALS", "SLVGVOLM", "SLVGWMRK"] {
        assert!(newer.keys().any(|(_, kind)| kind == magic.as_bytes()), "no file has {magic}");
    }
    assert!(newer.len() >= 19, "{:?}", newer.keys());

    for (path, content) in newer.into_values() {
        // The server opens the transparency log and the views after it has started.
        let is_opened_later = path.starts_with("log") || path.starts_with("views");
        let data = unpack(&archive).await;
        let path = data.path().join("default").join(path);
        fs::write(&path, &content).unwrap();
        let covered = path.parent().filter(|_| path.ends_with("format")).map(|it| (it, files(it)));
        let mut dev = selvage(&data, &["dev", "--listen=127.0.0.1:0"]);
        eventually(&format!("the refusal of {path:?}"), async || {
            dev.output().replace('"', "").contains("format 9, and this release").then_some(())
        })
        .await;
        match is_opened_later {
            true => dev.kill().await,
            false => assert!(!dev.wait().await.success(), "{path:?}"),
        }
        assert!(fs::read(&path).unwrap() == content, "{path:?} has changed");
        assert!(covered.is_none_or(|(directory, before)| files(directory) == before), "{path:?}");
    }
}
