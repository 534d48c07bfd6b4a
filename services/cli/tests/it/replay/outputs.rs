//! Tests replays whose `--statuses` or `--state` names an existing file.

use std::{fs, os::unix::fs::symlink};

use super::sandbox::*;

#[tokio::test]
async fn file_of_another_kind_is_refused_before_the_replay() {
    let sandbox = Sandbox::new();
    sandbox.write("erp.key", b"-----BEGIN PRIVATE KEY-----\n");
    sandbox.write("state.tsv", expected("basic", "state.tsv").as_bytes());
    let before = contents(&sandbox.path(""));
    for [flag, file] in [["--state", "erp.key"], ["--statuses", "state.tsv"]] {
        let outcome = Outcome::of(sandbox.command(&[&ledger("basic"), flag, file])).await;
        outcome.assert(2, &format!("cannot write {file}: it exists"));
        assert!(!outcome.err.contains("Replaying") && contents(&sandbox.path("")) == before);
    }
}

#[tokio::test]
async fn results_are_replaced_by_later_ones_of_the_same_chain_only() {
    let sandbox = Sandbox::new();
    sandbox.write("state.tsv.partial", b"somebody's own file");
    sandbox.write_blocks(&blocks("basic")[..8]);
    for grown in ["blocks", &ledger("basic"), &ledger("basic")] {
        sandbox.replay(grown, &["--database", "db"]).await.assert(0, "match");
    }
    assert_eq!(sandbox.read("state.tsv.partial"), "somebody's own file");

    sandbox.replay("blocks", &[]).await.assert(2, "statuses.tsv holds other results");
    let refused = sandbox.replay(&ledger("msp"), &[]).await;
    refused.assert(2, "statuses.tsv holds other results");
    sandbox.assert_results_of("basic");
    let kept = refused.err.split_whitespace().find(|word| word.contains("state.tsv.new-")).unwrap();
    assert_eq!(sandbox.read(kept), expected("msp", "state.tsv"));
}

#[tokio::test]
async fn failed_replay_leaves_an_earlier_result_behind_a_link() {
    let (sandbox, earlier) = (Sandbox::new(), "0\t0\t1\n");
    sandbox.write("earlier.tsv", earlier.as_bytes());
    symlink("earlier.tsv", sandbox.path("statuses.tsv")).unwrap();
    sandbox.write_blocks(&blocks("basic"));
    fs::remove_file(sandbox.path("blocks/000007.block")).unwrap();
    sandbox.replay("blocks", &[]).await.assert(2, "block 7 ");
    assert_eq!(sandbox.read("earlier.tsv"), earlier);

    sandbox.replay(&ledger("basic"), &[]).await.assert(0, "match");
    assert!(sandbox.path("statuses.tsv").is_symlink());
    assert_eq!(sandbox.read("earlier.tsv"), expected("basic", "statuses.tsv"));
}
