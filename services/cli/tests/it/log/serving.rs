//! Tests the checkpoints and tiles that a chain serves.

use std::fs;

use selvage_client::rest::Client;
use selvage_ledger::merkle;
use selvage_proof::{LogEntry, LogKeys};
use selvage_testkit::{Damage, Process, eventually, fixture};
use serde_json::json;
use tokio::process::Command;

use super::rig::Rig;
use crate::service::{HTTP, free_address};

fn keys(key: &str) -> LogKeys {
    LogKeys::given(&[key.parse().unwrap()]).unwrap()
}

#[tokio::test]
async fn log_is_that_of_the_blocks_needs_no_key_and_is_rebuilt_after_damage() {
    let mut rig = Rig::start(1).await;
    let (height, key) = (rig.order("secret", 3).await, rig.log_key().await);
    let blocks = rig.replicas[0].stored_blocks();
    let entries = Vec::from_iter(blocks.iter().map(|block| LogEntry::of(block).unwrap().0));
    let api_keys =
        json!({"0123456789abcdef0123456789abcdef": {"user_id": "erp", "permissions": ["all"]}});
    fs::write(rig.path("keys.json"), api_keys.to_string()).unwrap();
    rig.set("api-keys-path", json!(rig.path("keys.json")));

    let base = format!("{}/api/ledger/chains/default/log", rig.url());
    let get = async |path: &str| HTTP.get(format!("{base}/{path}")).send().await.unwrap();
    let segment = rig.path("chain/0/default/log/00000000000000000000.log");
    for damage in [Damage::Flip(50), Damage::Flip(0), Damage::Cut(60), Damage::Delete] {
        rig.stop().await;
        assert!(damage.apply(&segment));
        rig.restart().await;
        let answer = get("checkpoint").await;
        assert_eq!(answer.headers()["content-type"], "text/plain; charset=utf-8");
        let head = keys(&key).open(&answer.text().await.unwrap()).unwrap().head;
        assert_eq!((head.size, head.root), (height, merkle::root(&entries)), "{damage:?}");
    }
    assert_eq!(rig.chain().stats().await.unwrap_err().status(), Some(401));

    // Damage that appears while the replica runs is repaired too, and is never served.
    assert!(Damage::Flip(50).apply(&segment));
    let path = format!("tile/entries/000.p/{height}");
    let bundle = eventually("the bundle", async || get(&path).await.error_for_status().ok()).await;
    let expected = Vec::from_iter(entries.iter().flat_map(|entry| [&[0, 64][..], entry].concat()));
    assert_eq!(bundle.bytes().await.unwrap(), expected);

    for path in [&*format!("tile/0/000.p/{}", height + 1), "tile/0/000", "tile/0/0", "tile/9/000"] {
        assert_eq!(get(path).await.status(), 404, "{path}");
    }
    assert_eq!(get("latest?after=soon").await.status(), 422);
}

#[tokio::test]
async fn chain_of_release_0_1_0_gets_the_tree_over_its_old_blocks() {
    let (data, address) = (tempfile::tempdir().unwrap(), free_address());
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture("data/0.1.0.tar.gz")).current_dir(&data);
    assert!(tar.status().await.unwrap().success());
    let mut dev = Command::new(crate::service::program());
    let _dev = Process::spawn(
        dev.args(["dev", &format!("--listen={address}"), "--data"]).arg(data.path()),
    );

    let chain = Client::new(&format!("http://{address}")).unwrap().chain("default");
    let note = eventually("a checkpoint", async || chain.checkpoint().await.ok()).await;
    let head =
        keys(&chain.status().await.unwrap().log.unwrap().key.unwrap()).open(&note).unwrap().head;
    let blocks = chain.stored_blocks(0).await.unwrap().0.into_iter().take(head.size as usize);
    let entry = |block| LogEntry::of(&selvage_proto::decode(block).unwrap()).unwrap().0;
    assert!(head.size > 4);
    assert_eq!(head.root, merkle::root(&Vec::from_iter(blocks.map(entry))));
}
