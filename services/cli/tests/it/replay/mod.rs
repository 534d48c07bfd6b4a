//! Tests `selvage replay` on ledgers that Fabric-X wrote, and on damaged copies of them.

mod configs;
mod outputs;
mod resuming;
mod sandbox;

use std::fs;

use selvage_ledger::block::{self, SIGNATURES_SLOT};
use selvage_testkit::{Postgres, fixture, free_port};

use self::sandbox::*;

/// Lists the fixture ledgers on disk, so that a new one is tested automatically.
fn fixtures() -> Vec<String> {
    let entries = fs::read_dir(fixture("ledgers")).unwrap().map(Result::unwrap);
    let directories = entries.filter(|entry| entry.path().is_dir());
    let names: Vec<_> = directories.map(|it| it.file_name().into_string().unwrap()).collect();
    assert!(names.len() >= 7, "{names:?}");
    names
}

#[tokio::test]
async fn every_fixture_replays_on_postgresql() {
    for name in fixtures() {
        let (sandbox, url) = (Sandbox::new(), Postgres::shared().database().await);
        let count = expected(&name, "statuses.tsv").lines().count();
        let outcome = sandbox.replay(&ledger(&name), &["--database", &url]).await;
        outcome.assert(0, &format!("All {count} recorded statuses match"));
        sandbox.assert_results_of(&name);
    }
}

#[tokio::test]
async fn every_fixture_replays_on_a_temporary_store_from_blocks_without_statuses() {
    for name in fixtures() {
        let (sandbox, mut blocks) = (Sandbox::new(), blocks(&name));
        blocks.iter_mut().for_each(|block| record_statuses(block, &[]));
        sandbox.write_blocks(&blocks);
        sandbox.replay("blocks", &[]).await.assert(0, "records no statuses");
        sandbox.assert_results_of(&name);
        assert!(contents(&sandbox.path("tmp")).is_empty());
    }
}

#[tokio::test]
async fn replay_that_neither_checks_nor_writes_anything_exits_2() {
    let (sandbox, basic, mut blocks) = (Sandbox::new(), ledger("basic"), blocks("basic"));
    blocks[1..].iter_mut().for_each(|block| record_statuses(block, &[]));
    sandbox.write_blocks(&blocks);
    for (arguments, code, words) in [
        (&["blocks"][..], 2, "nothing was checked: the ledger records no statuses"),
        (&[&basic], 0, "All 88 recorded statuses match"),
        (&["blocks", "--database", "db"], 0, "Blocks: 16"),
        (&[&basic, "--database", "db"], 2, "nothing was checked: the database already held"),
    ] {
        Outcome::of(sandbox.command(arguments)).await.assert(code, words);
    }
}

#[tokio::test]
async fn differences_are_listed_and_exit_1_but_an_unknown_status_is_none() {
    let (sandbox, mut blocks) = (Sandbox::new(), blocks("basic"));
    record_statuses(&mut blocks[0], &[0]);
    record_statuses(&mut blocks[1], &[3]);
    sandbox.write_blocks(&blocks);
    let outcome = sandbox.replay("blocks", &[]).await;
    outcome.assert(1, "16 of 16 blocks, 88 transactions");
    assert_eq!(
        outcome.out,
        "block 1, entry 0, id \"create-accounts.1\": the ledger records ABORTED_MVCC_CONFLICT (3), \
         replay gives COMMITTED (1)
Blocks: 16. Transactions: 88.
  49  COMMITTED (1)
  10  ABORTED_SIGNATURE_INVALID (2)
  18  ABORTED_MVCC_CONFLICT (3)
  11  REJECTED_DUPLICATE_TX_ID (100)
1 of 85 recorded statuses differs.
"
    );
    sandbox.assert_results_of("basic");
}

#[tokio::test]
async fn several_block_files_with_a_torn_last_record_replay_and_stay_untouched() {
    let (sandbox, records) = (Sandbox::new(), records("basic"));
    let mut files: Vec<_> = records.chunks(6).map(<[_]>::concat).collect();
    files[2].extend(&records[3][..100]);
    for (index, file) in files.iter().enumerate() {
        sandbox.write(&format!("{BLOCK_FILES}/blockfile_{index:06}"), file);
    }
    let before = contents(&sandbox.path("ledger"));
    sandbox.replay("ledger", &[]).await.assert(0, "ends in the middle of block 16");
    sandbox.assert_results_of("basic");

    for flag in ["--statuses", "--state", "--database"] {
        let inside = sandbox.command(&["ledger", flag, "tmp/../ledger/new"]);
        Outcome::of(inside).await.assert(2, "inside the ledger");
    }
    assert!(contents(&sandbox.path("ledger")) == before);
}

#[tokio::test]
async fn tampered_or_missing_block_is_named_and_exits_2() {
    let honest = blocks("basic");
    let changed = |change: &dyn Fn(&mut selvage_proto::common::Block)| {
        let mut block = honest[7].clone();
        change(&mut block);
        Some(prost::Message::encode_to_vec(&block))
    };
    let signatures_of_another = block::slots(&honest[6])[SIGNATURES_SLOT].clone();
    for (file, cause) in [
        (changed(&|it| it.data.as_mut().unwrap().data.clear()), "data hash"),
        (changed(&|it| it.header.as_mut().unwrap().previous_hash.clear()), "hash chain is broken"),
        (
            changed(&|it| {
                it.metadata.as_mut().unwrap().metadata[0] = signatures_of_another.clone()
            }),
            "signature",
        ),
        (changed(&|it| *it = honest[8].clone()), "has the number 8"),
        (Some(b"not a block".to_vec()), "000007.block"),
        (None, "No such file"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write_blocks(&honest);
        fs::remove_file(sandbox.path("blocks/000007.block")).unwrap();
        file.inspect(|bytes| sandbox.write("blocks/000007.block", bytes));
        let outcome = sandbox.replay("blocks", &[]).await;
        outcome.assert(2, "block 7 ");
        outcome.assert(2, cause);
        assert_eq!(
            fs::read_dir(sandbox.path("")).unwrap().count(),
            2,
            "only blocks/ and tmp/ remain"
        );
    }

    let (sandbox, mut records) = (Sandbox::new(), records("basic"));
    records[7][200] ^= 1;
    sandbox.write(&format!("{BLOCK_FILES}/blockfile_000000"), &records.concat());
    sandbox.replay("ledger", &[]).await.assert(2, "block 7 ");
}

#[tokio::test]
async fn ledger_is_found_from_a_path_in_it_or_above_it() {
    let sandbox = Sandbox::new();
    let file = format!("{BLOCK_FILES}/blockfile_000000");
    sandbox.write(&file, &records("basic")[0]);
    sandbox.write("selvage", b"a binary, and no directory of ours");
    for path in [".", "ledger/", "ledger/chains", BLOCK_FILES, &file] {
        let outcome = Outcome::of(sandbox.command(&[path, "--statuses", "-"])).await;
        assert_eq!((outcome.code, &*outcome.out), (0, "0\t0\t1\n"), "{path}: {outcome:?}");
    }
    sandbox.write_blocks(&blocks("basic")[..1]);
    sandbox.replay("blocks/000000.block", &[]).await.assert(0, "Blocks: 1.");
    sandbox.replay(".", &[]).await.assert(2, "several ledgers");
}

#[tokio::test]
async fn bad_arguments_exit_2_and_name_the_cause() {
    let (sandbox, basic) = (Sandbox::new(), ledger("basic"));
    sandbox.write(&format!("{BLOCK_FILES}/blockfile_000000"), b"");
    let nobody = format!("postgres://user:secret@127.0.0.1:{}/db", free_port());
    for (arguments, cause) in [
        (&["absent"][..], "cannot open the ledger absent"),
        (&["tmp"], "tmp is not a ledger"),
        (&["ledger"], "holds no blocks"),
        (&[&basic, "--state", "absent/state.tsv"], "cannot write absent/state.tsv"),
        (&[&basic, "--state", "same", "--statuses", "./same"], "named twice"),
        (&[&basic, "--database", "mysql://localhost/db"], "postgres://"),
        (&[&basic, "--database", &nobody], "refused"),
    ] {
        let outcome = Outcome::of(sandbox.command(arguments)).await;
        outcome.assert(2, cause);
        assert!(!outcome.err.contains("secret"), "{outcome:?}");
    }
}
