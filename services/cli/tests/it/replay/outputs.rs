//! Tests replays whose `--statuses` or `--state` names an existing file.

use std::{fs, os::unix::fs::symlink};

use super::desk::*;

#[tokio::test]
async fn file_of_another_kind_is_refused_before_the_replay() {
    let desk = Desk::new();
    desk.write("erp.key", b"-----BEGIN PRIVATE KEY-----\n");
    desk.write("state.tsv", expected("basic", "state.tsv").as_bytes());
    let before = contents(&desk.path(""));
    for [flag, file] in [["--state", "erp.key"], ["--statuses", "state.tsv"]] {
        let outcome = Outcome::of(desk.command(&[&ledger("basic"), flag, file])).await;
        outcome.assert(2, &format!("cannot write {file}: it exists"));
        assert!(!outcome.err.contains("Replaying") && contents(&desk.path("")) == before);
    }
}

#[tokio::test]
async fn results_are_replaced_by_later_ones_of_the_same_chain_only() {
    let desk = Desk::new();
    desk.write("state.tsv.partial", b"somebody's own file");
    desk.write_blocks(&blocks("basic")[..8]);
    for grown in ["blocks", &ledger("basic"), &ledger("basic")] {
        desk.replay(grown, &["--database", "db"]).await.assert(0, "match");
    }
    assert_eq!(desk.read("state.tsv.partial"), "somebody's own file");

    desk.replay("blocks", &[]).await.assert(2, "statuses.tsv holds other results");
    let refused = desk.replay(&ledger("msp"), &[]).await;
    refused.assert(2, "statuses.tsv holds other results");
    desk.assert_results_of("basic");
    let kept = refused.err.split_whitespace().find(|word| word.contains("state.tsv.new-")).unwrap();
    assert_eq!(desk.read(kept), expected("msp", "state.tsv"));
}

#[tokio::test]
async fn failed_replay_leaves_an_earlier_result_behind_a_link() {
    let (desk, earlier) = (Desk::new(), "0\t0\t1\n");
    desk.write("earlier.tsv", earlier.as_bytes());
    symlink("earlier.tsv", desk.path("statuses.tsv")).unwrap();
    desk.write_blocks(&blocks("basic"));
    fs::remove_file(desk.path("blocks/000007.block")).unwrap();
    desk.replay("blocks", &[]).await.assert(2, "block 7 ");
    assert_eq!(desk.read("earlier.tsv"), earlier);

    desk.replay(&ledger("basic"), &[]).await.assert(0, "match");
    assert!(desk.path("statuses.tsv").is_symlink());
    assert_eq!(desk.read("earlier.tsv"), expected("basic", "statuses.tsv"));
}
