//! Tests audits of servers that lie, and of evidence that an old key has signed.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::{Router, http::Uri};
use selvage_config::Server;
use selvage_ledger::merkle;
use selvage_proof::{Hex, LogEntry, Origin};
use selvage_serve::Listener;
use selvage_testkit::eventually;
use selvage_tlog::{Checkpoint, Level, Note, Tile, VerifierKey, bundle};
use serde_json::{Value, json};

use super::{mock::Witness, rig::Rig};
use crate::service::HTTP;

const ONCE: &str = "audit --follow --once --state state.json";

async fn serve(router: Router) -> String {
    let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
    let url = format!("http://{}", listener.address());
    tokio::spawn(listener.serve_http(router, Default::default()));
    url
}

/// Starts a proxy for the rig's chain, which passes each answer through `change` with its path.
async fn proxy(rig: &Rig, change: fn(&str, &mut Vec<u8>)) -> String {
    let url = rig.url();
    let forward = async move |uri: Uri| {
        let answer = HTTP.get(format!("{url}{uri}")).send().await.unwrap();
        let status = answer.status();
        let mut body = answer.bytes().await.unwrap().to_vec();
        change(uri.path(), &mut body);
        (status, body)
    };
    serve(Router::new().fallback(forward)).await
}

fn read(rig: &Rig, name: &str) -> Value {
    serde_json::from_slice(&fs::read(rig.path(name)).unwrap()).unwrap()
}

/// A log that signs whatever the test says, and whose witness cosigns it.
struct Forger {
    origin: Origin,
    entries: Vec<[u8; 64]>,
    /// The size of the checkpoint at `latest`.
    latest: usize,
    /// The size of the checkpoint at `checkpoint`.
    witnessed: usize,
    pair: Ed25519KeyPair,
}

impl Forger {
    fn public(&self) -> [u8; 32] {
        self.pair.public_key().as_ref().try_into().unwrap()
    }

    fn witness(&self) -> VerifierKey {
        VerifierKey::of_log("w", self.public()).for_cosignatures()
    }

    fn sign(&self, size: usize, extensions: Vec<String>) -> Note {
        let (origin, root) = (self.origin.to_string(), merkle::root(&self.entries[..size]));
        let mut note =
            Note::new(Checkpoint { origin, size: size as u64, root, extensions }.to_string());
        let signature = self.pair.sign(note.text().as_bytes());
        note.add(&self.origin.key(self.public()), signature.as_ref());
        note
    }

    fn answer(&self, uri: &Uri) -> Vec<u8> {
        let path = uri.path().split_once("/log/").unwrap().1;
        if path == "latest" {
            let after = uri.query().filter(|it| !it.is_empty()).map(|it| it.replace('=', " "));
            return self.sign(self.latest, Vec::from_iter(after)).to_string().into_bytes();
        }
        let Some(tile) = path.strip_prefix("tile/").and_then(Tile::parse) else {
            let mut note = self.sign(self.witnessed, Vec::new());
            let time = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let message = format!("cosignature/v1\ntime {time}\n{}", note.text());
            let signature = self.pair.sign(message.as_bytes());
            note.add(&self.witness(), &[&time.to_be_bytes()[..], signature.as_ref()].concat());
            return note.to_string().into_bytes();
        };
        let mut content = Vec::new();
        for index in tile.indexes().map(|index| index as usize) {
            match tile.level() {
                Level::Entries => bundle::push(&mut content, &self.entries[index]),
                Level::Hashes(height) => content
                    .extend(merkle::root(&self.entries[index << height..(index + 1) << height])),
            }
        }
        content
    }
}

/// Starts a forger with 600 entries. Also returns the command that follows it once.
async fn forger() -> (Arc<Mutex<Forger>>, String) {
    let entries = Vec::from_iter((0..600).map(|number| entry(number).0));
    let origin = Origin { genesis: Hex([1; 32]), restore: None };
    let pair = Ed25519KeyPair::generate().unwrap();
    let forger = Forger { origin, entries, latest: 600, witnessed: 600, pair };
    let key = origin.key(forger.public());
    let forger = Arc::new(Mutex::new(forger));
    let shared = Arc::clone(&forger);
    let answer = move |uri: Uri| std::future::ready(shared.lock().unwrap().answer(&uri));
    let url = serve(Router::new().fallback(answer)).await;
    (forger, format!("{ONCE} --url {url} --log-key {key}"))
}

fn entry(number: u16) -> LogEntry {
    let mut bytes = [0; 64];
    bytes[..2].copy_from_slice(&number.to_be_bytes());
    LogEntry(bytes)
}

#[tokio::test]
async fn follower_keeps_only_what_is_witnessed_and_notices_a_hidden_tail() {
    let (rig, (forger, follow)) = tokio::join!(Rig::start(1), forger());
    let follow = format!("{follow} --timeout 0s --witness {}", forger.lock().unwrap().witness());
    let show = |latest: usize, witnessed: usize| {
        let mut forger = forger.lock().unwrap();
        (forger.latest, forger.witnessed) = (latest, witnessed);
    };
    show(300, 300);
    rig.run(&follow, 0, "with 300 blocks").await;
    let state = read(&rig, "state.json");
    show(400, 300);
    rig.run(&follow, 1, "have not seen all of its 400 blocks").await;
    assert_eq!(read(&rig, "state.json"), state);
    show(300, 600);
    rig.run(&follow, 1, "it signed 600 blocks, and afterwards that it has 300").await;

    // The variable names the database of whole audits, and must not stop a follower.
    show(600, 600);
    let mut command = rig.command(&follow);
    command.env("SELVAGE_AUDIT_DATABASE", "postgres://127.0.0.1:9/none");
    assert!(command.output().await.unwrap().status.success());
}

#[tokio::test]
async fn follower_demands_that_the_tree_has_each_accepted_restore() {
    let (rig, (forger, follow)) = tokio::join!(Rig::start(1), forger());
    let [first, second, absent] = [7, 300, 9000].map(|number| entry(number).restore_hash());
    let claim = |hash: Hex| forger.lock().unwrap().origin.restore = Some(hash);
    let missing = format!("no restore with the hash {absent}");
    rig.run(&follow, 0, "is consistent").await;
    let state = read(&rig, "state.json");
    rig.run(&format!("{follow} --accept-restore {absent}"), 1, &missing).await;
    claim(absent);
    rig.run(&format!("{follow} --accept-restore {absent}"), 1, &missing).await;
    claim(first);
    let line = format!("{follow} --accept-restore {first} --accept-restore {absent}");
    rig.run(&line, 1, &missing).await;
    assert_eq!(read(&rig, "state.json"), state);

    let both = format!("{follow} --accept-restore {first} --accept-restore {second}");
    claim(second);
    rig.run(&both, 0, "is consistent").await;
    claim(first);
    rig.run(&both, 1, "has left one history").await;
}

#[tokio::test]
async fn audit_notices_a_hidden_tail_and_blames_no_receipt_for_a_wrong_tile() {
    let mut rig = Rig::start(1).await;
    let witness = Witness::start("w", &rig.log_key().await).await;
    rig.set("witnesses", json!([witness.setting()]));
    rig.restart().await;
    let height = rig.order("seen", 4).await;
    rig.log(0, |log| log.witnessed_size == Some(height)).await;
    let hiding = proxy(&rig, |path, body| {
        if path.ends_with("/blocks") && !path.contains("config") {
            let mut page: Value = serde_json::from_slice(body).unwrap();
            page["total_blocks"] = (page["total_blocks"].as_u64().unwrap() - 2).into();
            *body = page.to_string().into_bytes();
        }
    });
    let audit = format!("audit --url {}", hiding.await);
    rig.run(&audit, 0, &format!("{} blocks", height - 2)).await;
    let dropped = format!("it has {}, and the witnesses have seen {height}", height - 2);
    rig.run(&format!("{audit} --witness {}", witness.key), 1, &dropped).await;

    rig.keep_receipt("seen-1", "").await;
    let garbling = proxy(&rig, |path, body| {
        if path.contains("/tile/") {
            body[0] ^= 1;
        }
    });
    let follow = format!("{ONCE} --genesis genesis.block --receipt seen-1.json");
    rig.run(&format!("{follow} --url {}", garbling.await), 2, "tiles do not match").await;
    rig.run(&follow, 0, "is consistent").await;
}

#[tokio::test]
async fn replaced_key_proves_no_fork_after_its_replacement_and_is_named_before_it() {
    let mut rig = Rig::start(1).await;
    let follow = format!("{ONCE} --genesis genesis.block");
    let kept = rig.order("kept", 1).await;
    rig.keep_copy().await;
    rig.run("chain rotate checkpoint --identity chain/identity", 0, "").await;
    rig.run("chain rotate checkpoint --finish --identity chain/identity", 0, "").await;
    let height = rig.order("honest", 1).await;
    rig.run(&follow, 0, "is consistent").await;

    // The copy has only the old key, as a thief of that key would.
    rig.revert_to_copy().await;
    rig.run(&follow, 1, "a thief of the old key").await;
    let check = |file: &str| format!("proof evidence {file} --genesis genesis.block");
    rig.run(&check(&format!("state.rollback-{height}.json")), 0, "a thief of the old key").await;
    assert_eq!(rig.order("forged", (height - kept) as usize).await, height);
    rig.run(&follow, 2, "no longer shows a config block").await;
    let forged = json!({
        "format": "selvage-evidence",
        "version": 1,
        "earlier": read(&rig, "state.json")["checkpoint"],
        "later": {"note": rig.chain().latest_checkpoint(None).await.unwrap(), "configs": []},
        "prefix": null,
    });
    fs::write(rig.path("forged.json"), forged.to_string()).unwrap();
    rig.run(&check("forged.json"), 1, "its later checkpoint cannot be trusted").await;
}

#[tokio::test]
async fn receipt_from_after_a_restore_needs_no_acceptance_of_its_own() {
    let mut rig = Rig::start(1).await;
    rig.run("chain backup backup", 0, "").await;
    rig.stop().await;
    fs::remove_dir_all(rig.path("chain/0/default")).unwrap();
    rig.run("chain restore --from backup --identity chain/identity --data chain/0", 0, "").await;
    rig.processes.push(rig.spawn(0));
    eventually("consent", async || rig.chain().resume().await.ok()).await;
    rig.order("new", 1).await;
    let witness = Witness::start("w", &rig.log_key().await).await;
    rig.set("witnesses", json!([witness.setting()]));
    rig.restart().await;
    rig.keep_receipt("new-0", "--witnessed").await;

    let report = rig.json("audit --receipt new-0.json", 1).await;
    let accept = format!("--accept-restore {}", report["restores"][0]["hash"].as_str().unwrap());
    let other = format!("audit {accept} --accept-restore {}", "1".repeat(64));
    rig.run(&other, 1, "no restore with the hash 1111").await;
    let follow = format!("{ONCE} --genesis genesis.block --receipt new-0.json");
    rig.run(&format!("{follow} {accept}"), 0, "is consistent").await;
    rig.run(&follow, 0, "is consistent").await;
}
