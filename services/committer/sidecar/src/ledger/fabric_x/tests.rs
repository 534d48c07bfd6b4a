//! Reading Fabric-X's block files when they are intact, split, torn or damaged.

use futures_util::TryStreamExt;
use selvage_ledger::{BlockNumber, block};
use selvage_testkit::fixture;
use tempfile::TempDir;

use super::*;
use crate::{ChainVerifier, LedgerReader, ledger::INHERITED, read_verified};

const HEIGHT: u64 = 16;

/// Returns the content of the fixture's only block file, and the offset at which each record ends.
fn original() -> (Vec<u8>, Vec<usize>) {
    let path = fixture("ledgers/basic/ledger").join(INHERITED).join("blockfile_000000");
    let records = Table::scan(&path).unwrap().records;
    let ends = records.iter().map(|(offset, length)| *offset as usize + *length as usize);
    (fs::read(path).unwrap(), ends.collect())
}

fn open(files: &[&[u8]]) -> (BlockFiles, TempDir) {
    let directory = TempDir::new().unwrap();
    for (index, bytes) in files.iter().enumerate() {
        fs::write(directory.path().join(format!("{PREFIX}{index:06}")), bytes).unwrap();
    }
    (BlockFiles::open(directory.path()).unwrap().unwrap(), directory)
}

fn first_unreadable(files: &BlockFiles) -> Option<u64> {
    (0..files.height()).find(|number| files.read(BlockNumber(*number)).is_err())
}

#[tokio::test]
async fn arma_blocks_with_identifier_headers_verify_without_any_capability() {
    let ledger = LedgerReader::open(&fixture("ledgers/basic/ledger")).unwrap().unwrap();
    let blocks: Vec<_> =
        read_verified(Arc::new(ledger), ChainVerifier::default()).try_collect().await.unwrap();
    assert_eq!(blocks.len() as u64, HEIGHT);

    assert_eq!(blocks[0].config().unwrap().consensus_type(), "arma");
    let slot = block::slots(&blocks[1].block)[block::SIGNATURES_SLOT].clone();
    let signed: selvage_proto::common::Metadata = selvage_proto::decode(slot).unwrap();
    assert!(signed.signatures.iter().all(|it| it.signature_header.is_empty()));
}

#[test]
fn blocks_are_found_in_any_of_many_files() {
    let (bytes, ends) = original();
    let starts = [0].into_iter().chain(ends.iter().copied());
    let mut parts: Vec<&[u8]> = starts.zip(&ends).map(|(start, end)| &bytes[start..*end]).collect();
    parts.push(&[]);
    let ((split, _kept), (whole, _also_kept)) = (open(&parts), open(&[&bytes]));
    assert_eq!(split.height(), HEIGHT);
    for number in (0..HEIGHT).rev().chain(0..HEIGHT) {
        assert_eq!(
            split.read(BlockNumber(number)).unwrap(),
            whole.read(BlockNumber(number)).unwrap()
        );
    }
    assert_eq!(split.tables.lock().len(), TABLES_MAX);
}

#[test]
fn torn_last_record_is_left_out_wherever_it_was_cut() {
    let (bytes, ends) = original();
    let start = ends[ends.len() - 2];
    for cut in (start..bytes.len()).filter(|cut| cut - start < 80 || cut % 97 == 0) {
        for files in [&[&bytes[..cut]][..], &[&bytes[..start], &bytes[start..cut]]] {
            let (files, _kept) = open(files);
            assert_eq!(files.height(), HEIGHT - 1, "cut at {cut}");
            files.read(BlockNumber(HEIGHT - 2)).unwrap();
        }
    }
    assert_eq!(open(&[&[&bytes[..], &[0; 4096]].concat()]).0.height(), HEIGHT);
}

#[test]
fn damage_is_never_taken_for_the_end() {
    let (bytes, ends) = original();
    for length in [&[0][..], &[0xff, 0xff, 0x7f], &[0xff; 10], &[0xff, 0xff, 0xff, 0xff, 0x7f]] {
        let mut record = &bytes[ends[4]..];
        decode_varint(&mut record).unwrap();
        let (files, _kept) = open(&[&[&bytes[..ends[4]], length, record].concat()]);
        assert_eq!(first_unreadable(&files), Some(5), "{length:?}");
    }
    let cut_early = [&bytes[..ends[5] - 1], &bytes[ends[5]..]];
    let with_gap = [&bytes[..ends[4]], &bytes[ends[5]..]];
    for files in [cut_early, with_gap] {
        assert_eq!(first_unreadable(&open(&files).0), Some(5));
    }
    assert_eq!(first_unreadable(&open(&[&bytes[ends[4]..]]).0), Some(0));
}
