//! Tests that an erased value is left in no file, database or log.

use std::{io::Read, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use selvage_testkit::Postgres;

use super::*;
use crate::{
    one_address::start_committer,
    replicas::Replica,
    service::{Service, found, free_address, program},
};

/// The value that is erased, and one that is not. Neither has a `+` or a `/` in its base64.
const GONE: &str = "Wendeline4Quaxborough7Zimt";
const KEPT: &str = "Bartholomew2Vexington9Ulme";
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Returns whether `bytes` has `marker`: as text, in base64 or hex, or in a zstd frame.
fn holds(bytes: &[u8], marker: &str) -> bool {
    let base64 = |skip: usize| BASE64.encode(&marker.as_bytes()[skip..skip + 21]);
    let numbers = format!("{:?}", marker.as_bytes()).replace(['[', ']'], "");
    let forms = [marker.into(), hex::encode(marker), numbers, base64(0), base64(1), base64(2)];
    let text = String::from_utf8_lossy(bytes);
    let expand = |(at, _): (usize, &[u8])| {
        let mut expanded = Vec::new();
        // What follows the frame is not zstd, so the read ends with an error.
        let _ = zstd::Decoder::new(&bytes[at..]).unwrap().read_to_end(&mut expanded);
        expanded
    };
    let frames = bytes.windows(4).enumerate().filter(|it| it.1 == ZSTD_MAGIC);
    forms.iter().any(|form| text.contains(form)) || frames.map(expand).any(|it| holds(&it, marker))
}

/// Lists the files under `path` that hold `marker`.
fn holders(path: &Path, marker: &str) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| holders(&entry.unwrap().path(), marker)).collect(),
        // A running service may have deleted the file since it was listed.
        Err(_) => {
            Vec::from_iter(fs::read(path).is_ok_and(|it| holds(&it, marker)).then(|| path.into()))
        }
    }
}

/// Returns rules that read an erasable value, and that make the chain keep views of entities.
fn rules() -> Value {
    let expression =
        "event.event_type != 'refused' || entity.details.driver != event.details.driver";
    json!({"rules": [{"expression": expression, "message": "same driver"}]})
}

impl Sandbox {
    /// Sends [`GONE`] in each way that a value can arrive, and [`KEPT`] once.
    async fn send_markers(&self) {
        self.run("key generate sender.pem", 0, "").await;
        let send = async |rest: String, code, words| {
            self.run(&format!("event send {rest} --erasable driver --timeout 60s"), code, words)
                .await;
        };
        send(
            format!("T-1 loaded driver={GONE} lot=7 --id signed --key sender.pem"),
            0,
            "committed",
        )
        .await;
        send(format!("T-1 refused driver={GONE} --id refused"), 1, "same driver").await;
        send(format!("T-2 loaded driver={KEPT} --id kept"), 0, "committed").await;
        self.write("rows.csv", format!("entity_id,event_type,driver\nT-3,loaded,{GONE}\n"));
        self.run("event import rows.csv --erasable driver", 0, "imported").await;
        fs::remove_file(self.path("rows.csv")).unwrap();
    }

    async fn drivers(&self, arguments: &str) -> Vec<Value> {
        let all = self.exported(arguments, "/details/driver").await;
        all.as_array().unwrap().iter().filter(|it| !it.is_null()).cloned().collect()
    }

    async fn assert_erased(&self, arguments: &str, erasure: &Value) {
        let mark = json!({"erased_by": erasure["erasure_id"]});
        assert_eq!(self.drivers(arguments).await, [mark.clone(), json!(KEPT), mark]);
    }

    async fn verify_receipt(&self, words: &str) {
        self.write("receipt.json", self.run("proof get signed", 0, "").await);
        self.run("proof verify receipt.json --genesis genesis.block", 0, words).await;
    }
}

#[tokio::test]
async fn an_erased_value_is_in_no_replica_committer_archive_backup_or_log() {
    let (mut sandbox, postgres) = (Sandbox::configure(), Postgres::shared());
    let (root, database) = (sandbox.path(""), postgres.database().await);
    let (mut replicas, sidecar, search) =
        (Replica::configure(&root, 3), free_address(), free_address());
    for Replica { settings, directory, .. } in &mut replicas {
        settings["cluster"]["election-timeout"] = json!("3s");
        settings["journal"] = json!({});
        settings["certification"] = rules();
        settings["committer"] = json!({"endpoint": sidecar});
        settings["history"] = json!({"endpoint": search});
        settings["archive"] =
            json!({"url": format!("file://{}archive", root.display()), "interval": "500ms"});
        fs::write(directory.join("settings.yaml"), settings.to_string()).unwrap();
    }
    found(&replicas[0].directory, "settings.yaml");
    fs::copy(
        root.join("identity").join(selvage_identity::file::GENESIS),
        sandbox.path("genesis.block"),
    )
    .unwrap();
    let mut processes = Vec::from_iter(replicas.iter().map(|it| it.start_with(program())));
    let orderers = replicas.iter().map(|it| it.address("server")).collect();
    let committer = start_committer(&root, &orderers, sidecar, &database);
    let settings = json!({"sidecar": {"endpoint": sidecar}, "database": {"url": database}});
    let history = Service::start(&root, "history", search, settings);
    for replica in &replicas {
        replica.ready().await;
    }
    sandbox.address = replicas[0].address("rest").parse().unwrap();

    sandbox.send_markers().await;
    let (line, searched) = (format!("event search driver={GONE} --json"), async |line: &str| {
        String::from_utf8(sandbox.command(line).output().await.unwrap().stdout).unwrap()
    });
    eventually("the search", async || (searched(&line).await.lines().count() == 2).then_some(()))
        .await;
    sandbox.verify_receipt("its signature holds").await;
    sandbox.run("chain backup backup", 0, "new and verified").await;
    for copy in ["0", "1", "2", "archive", "backup", "receipt.json"] {
        eventually(copy, async || holders(&sandbox.path(copy), GONE).pop()).await;
    }

    let erase = format!("event erase driver={GONE} --reason asked");
    let declined =
        sandbox.command(&erase).stdin(std::process::Stdio::null()).output().await.unwrap();
    let asked = String::from_utf8(declined.stderr).unwrap();
    assert!(
        declined.status.code() == Some(1) && asked.contains("Erase 2 values of 2 events?"),
        "{asked}"
    );
    sandbox.run("event erase --id signed --field lot --reason asked --yes", 1, "erasable").await;
    assert_eq!(sandbox.drivers("").await, [GONE, KEPT, GONE]);

    processes[2].kill().await;
    let unfinished = format!("{erase} --yes --timeout 15s --json");
    eventually("a leader", async || sandbox.chain().backup_state().await.ok()).await;
    let erasure: Value =
        serde_json::from_str(&sandbox.run(&unfinished, 5, "unfinished").await).unwrap();
    assert!(!holders(&sandbox.path("2"), GONE).is_empty());
    processes.push(replicas[2].start_with(program()));
    let id = erasure["erasure_id"].as_str().unwrap();
    sandbox.run(&format!("event erase --check {id}"), 0, "finished").await;

    sandbox.run("chain backup backup", 0, "new and verified").await;
    for arguments in ["", "--data backup", "--data archive"] {
        sandbox.assert_erased(arguments, &erasure).await;
    }
    assert_eq!(searched(&line).await, "");
    sandbox.verify_receipt("erased or withheld").await;
    for check in
        ["chain verify-backup backup", "chain verify-backup archive", "audit --data backup"]
    {
        sandbox.run(check, 0, "").await;
    }
    assert_eq!(holders(&root, GONE), [""; 0].map(PathBuf::from));
    for copy in ["0", "1", "2", "archive", "backup"] {
        assert!(!holders(&sandbox.path(copy), KEPT).is_empty(), "{copy}");
    }
    // Only the blocks have this text, and the archive compresses them.
    assert!(!holders(&sandbox.path("archive"), "\"event_type\":\"rules_changed\"").is_empty());
    let dump = postgres.try_run("pg_dump", &[&database]).stdout;
    assert!(holds(&dump, r#""details":{"driver":{"_sd":"#));
    assert!(!holds(&dump, GONE) && !holds(&dump, KEPT));
    let services = committer.iter().chain([&history]).map(|it| &it.process);
    assert!(processes.iter().chain(services).all(|it| !holds(it.output().as_bytes(), GONE)));
}

#[tokio::test]
async fn an_embedded_store_keeps_no_value_and_a_restore_brings_none_back() {
    let mut sandbox = Sandbox::configure();
    sandbox.write_settings(&rules());
    sandbox.start("--data old --set logging.logSpec=trace").await;
    sandbox.send_markers().await;
    sandbox.run("entity get T-1", 0, GONE).await;
    sandbox.run("chain backup stale", 0, "new and verified").await;
    let erasure = sandbox
        .values(&format!("event erase driver={GONE} --reason asked --yes --json"))
        .await
        .remove(0);
    sandbox.run("entity get T-1", 0, "erased_by").await;
    sandbox.run("event send T-4 loaded --timeout 60s", 0, "committed").await;
    sandbox.run("chain backup fresh", 0, "new and verified").await;
    assert!(!holds(sandbox.server.as_ref().unwrap().output().as_bytes(), GONE));
    sandbox.kill().await;
    let left = holders(&sandbox.path(""), GONE);
    assert!(
        !left.is_empty() && left.iter().all(|it| it.starts_with(sandbox.path("stale"))),
        "{left:?}"
    );

    // A sidecar has the erasure's block, and no values at all.
    for (data, newer) in [("a", "fresh"), ("b", "old"), ("c", "old/default/committer/ledger")] {
        let restore = "chain restore --identity old/default/identity --allow-fork --from stale";
        sandbox.run(&format!("{restore} --from {newer} --data {data}"), 0, "open").await;
        assert!(holders(&sandbox.path(data), GONE).is_empty(), "{newer}");
    }
    sandbox.start("--data c").await;
    sandbox.assert_erased("", &erasure).await;
    sandbox.run("chain backup stale", 0, "new and verified").await;
    assert_eq!(holders(&sandbox.path(""), GONE), [""; 0].map(PathBuf::from));

    // The first listing misses the values, as it may while a running chain replaces their object.
    let (values, aside) = (sandbox.path("stale/values"), sandbox.path("aside"));
    fs::rename(&values, &aside).unwrap();
    let put_back = |_: selvage_import::Notice| drop(fs::rename(&aside, &values));
    selvage_admin::backup::verify(&sandbox.path("stale"), "default", None, &put_back).unwrap();

    fs::remove_dir_all(values).unwrap();
    sandbox.run("chain verify-backup stale", 1, "missing or altered").await;
    let restore = "chain restore --identity old/default/identity --from stale --data d";
    sandbox.run(restore, 0, "is intact in no copy").await;
}

#[tokio::test]
async fn pruned_values_are_searched_backed_up_restored_and_erased() {
    let mut sandbox = Sandbox::configure();
    let url = format!("file://{}", sandbox.path("bucket").display());
    let config = json!({
        "api-keys-path": "keys.json",
        "batching": {"batch-timeout": "100ms", "block-size": 4},
        "archive": {"url": url, "interval": "200ms", "keep-bytes": 0, "segment-bytes": "4KiB"},
    });
    sandbox.write("dev.yaml", config.to_string());
    sandbox.start("--data old").await;
    for driver in [GONE, KEPT] {
        let send = format!("event send T-1 loaded driver={driver} --erasable driver --timeout 60s");
        sandbox.run(&send, 0, "committed").await;
    }
    sandbox.numbered_rows("rows.csv", 100);
    sandbox.run("event import rows.csv", 0, "imported").await;
    let is_pruned = |log: PathBuf| log.is_dir() && holders(&log, KEPT).is_empty();
    let log = sandbox.path("old/default/value-log");
    eventually("pruning", async || is_pruned(log.clone()).then_some(())).await;
    sandbox.run("chain backup backup", 0, "new and verified").await;
    assert_eq!(sandbox.drivers("--data backup").await, [GONE, KEPT]);
    sandbox.kill().await;

    let restore = "chain restore --identity old/default/identity --data new --allow-fork";
    sandbox.run(&format!("{restore} --from {url} --from old --keep-bytes 0"), 0, "open").await;
    assert!(is_pruned(sandbox.path("new/default/value-log")));
    fs::remove_dir_all(sandbox.path("old/default/journal")).unwrap();
    fs::remove_dir_all(sandbox.path("backup")).unwrap();
    sandbox.start("--data new").await;
    assert_eq!(sandbox.drivers("").await, [GONE, KEPT]);
    sandbox.run(&format!("event search driver={KEPT} --json"), 0, KEPT).await;
    sandbox.run(&format!("event erase driver={GONE} --reason asked --yes"), 0, "1 value of").await;
    assert_eq!(holders(&sandbox.path(""), GONE), [""; 0].map(PathBuf::from));
}
