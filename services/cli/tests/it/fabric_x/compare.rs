//! Tests `selvage compare` on sidecars that serve ledgers which Fabric-X wrote.

use std::{fs, net::TcpListener};

use prost::encoding::encode_varint;
use selvage_ledger::{
    BlockNumber,
    block::{self, STATUSES_SLOT},
};
use selvage_proto::common::Block;
use selvage_sidecar::{Blocks, LedgerReader};
use selvage_testkit::{fixture, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// A sidecar whose coordinator never answers, so it serves the blocks that it has and gets no more.
struct Sidecar {
    address: String,
    _process: Process,
    _coordinator: TcpListener,
    _directory: TempDir,
}

impl Sidecar {
    async fn of(blocks: &[Block]) -> Self {
        Self::at(format!("127.0.0.1:{}", free_port()), blocks).await
    }

    async fn at(address: String, blocks: &[Block]) -> Self {
        let directory = TempDir::new().unwrap();
        let files = directory.path().join("ledger/chains/fabric-x-committer");
        fs::create_dir_all(&files).unwrap();
        fs::write(files.join("blockfile_000000"), Vec::from_iter(blocks.iter().flat_map(record)))
            .unwrap();
        let coordinator = TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = coordinator.local_addr().unwrap();
        let line = format!(
            "start sidecar --listen {address} --set monitoring.endpoint=127.0.0.1:0 \
             --set committer.endpoint={silent} --set orderer.endpoints={silent}"
        );
        let process = Process::spawn(&mut selvage(directory.path(), &line));
        word_after(&process, "listening on").await;
        Self { address, _process: process, _coordinator: coordinator, _directory: directory }
    }
}

/// Encodes a block as Fabric-X's sidecar stores it.
fn record(block: &Block) -> Vec<u8> {
    fn put(out: &mut Vec<u8>, bytes: &[u8]) {
        encode_varint(bytes.len() as u64, out);
        out.extend(bytes);
    }
    let (header, mut content, mut record) = (block.header.as_ref().unwrap(), vec![], vec![]);
    encode_varint(header.number, &mut content);
    put(&mut content, &header.data_hash);
    put(&mut content, &header.previous_hash);
    for list in [block::entries(block), block::slots(block)] {
        encode_varint(list.len() as u64, &mut content);
        list.iter().for_each(|item| put(&mut content, item));
    }
    put(&mut record, &content);
    record
}

fn blocks(name: &str) -> Vec<Block> {
    let ledger = LedgerReader::open(&fixture(&format!("ledgers/{name}/ledger"))).unwrap().unwrap();
    (0..ledger.height()).map(|number| ledger.read(BlockNumber(number)).unwrap()).collect()
}

/// Returns the fixture `basic`, with the status of the first entry replaced in each of the given
/// blocks.
fn basic_with(changes: &[(usize, u8)]) -> Vec<Block> {
    let mut blocks = blocks("basic");
    for (number, status) in changes {
        let slot = &mut blocks[*number].metadata.as_mut().unwrap().metadata[STATUSES_SLOT];
        *slot = [&[*status], &slot[1..]].concat().into();
    }
    blocks
}

fn compare(first: &Sidecar, second: &Sidecar, more: &str) -> Command {
    selvage(Path::new("."), &format!("compare {} {} {more}", first.address, second.address))
}

#[tokio::test]
async fn differences_are_listed_but_an_unknown_status_is_none_and_another_chain_is_an_error() {
    let theirs = Sidecar::of(&basic_with(&[(2, 0)])).await;
    let shadow = Sidecar::of(&basic_with(&[(1, 3)])).await;

    let output = expect(&mut compare(&theirs, &shadow, "--to newest --json"), 1, "").await;
    let lines: Vec<Value> = output.lines().flat_map(serde_json::from_str).collect();
    let [difference, summary] = &lines[..] else { panic!("{output}") };
    let fields = ["block", "index", "sidecar", "shadow"].map(|name| &difference[name]);
    assert_eq!(fields, [1, 0, 1, 3]);
    let counts =
        json!({"blocks": 16, "entries": 88, "differences": 1, "unknown": 1, "next_block": 16});
    assert_eq!(*summary, counts);

    expect(&mut compare(&theirs, &shadow, "--from 2 --to 5"), 0, "0 differ, 1 unknown").await;
    expect(&mut compare(&theirs, &shadow, "--from 2 --to 2"), 2, "nothing was compared").await;
    expect(&mut compare(&theirs, &shadow, "--from 6 --to 5"), 2, "there is no block").await;
    let stranger = Sidecar::of(&blocks("msp")).await;
    expect(&mut compare(&theirs, &stranger, ""), 2, "different chains").await;
}

#[tokio::test]
async fn block_0_alone_is_no_comparison() {
    let mut unknown = blocks("basic");
    for block in &mut unknown[1..] {
        let slot = &mut block.metadata.as_mut().unwrap().metadata[STATUSES_SLOT];
        *slot = vec![0; slot.len()].into();
    }
    let (theirs, shadow) = (Sidecar::of(&unknown).await, Sidecar::of(&blocks("basic")).await);
    expect(&mut compare(&theirs, &shadow, "--to newest"), 2, "nothing was compared").await;
}

#[tokio::test]
async fn a_sidecar_is_not_compared_with_itself_under_another_name() {
    let only = Sidecar::of(&blocks("basic")).await;
    let alias = only.address.replace("127.0.0.1", "localhost");
    let line = format!("compare {} {alias} --to newest", only.address);
    expect(&mut selvage(Path::new("."), &line), 2, "the same address").await;
}

#[tokio::test]
async fn an_interruption_before_the_shadow_has_caught_up_is_no_success() {
    let blocks = blocks("basic");
    let (theirs, shadow) = (Sidecar::of(&blocks).await, Sidecar::of(&blocks[..4]).await);
    let mut comparing = Process::spawn(&mut compare(&theirs, &shadow, ""));
    word_after(&comparing, "has 16").await;
    assert_eq!(comparing.terminate().await.code(), Some(130));
}

#[tokio::test]
async fn a_shadow_that_lags_and_restarts_is_followed_until_the_interruption() {
    let changed = basic_with(&[(1, 3), (15, 105)]);
    let (theirs, shadow) = (Sidecar::of(&blocks("basic")).await, Sidecar::of(&changed[..4]).await);
    let mut comparing = Process::spawn(&mut compare(&theirs, &shadow, ""));
    word_after(&comparing, "block 1, entry 0").await;

    let Sidecar { address, _process: mut process, .. } = shadow;
    process.kill().await;
    let _shadow = Sidecar::at(address, &changed).await;
    word_after(&comparing, "block 15, entry 0").await;
    assert_eq!(comparing.terminate().await.code(), Some(1));
    assert!(comparing.output().contains("16 blocks, 88 entries: 2 differ, 0 unknown"));
}
