//! The index against a sorted set in memory, under faults.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_storage::{Error, Index};
use selvage_testkit::MemoryDisk;

use crate::directory;

#[test]
fn index_agrees_with_a_sorted_set_through_checkpoints_failures_and_power_cuts() {
    let mut random = StdRng::seed_from_u64(1);
    let mut disk = MemoryDisk::default();
    let mut index = Index::open(&directory(&disk)).unwrap();
    let (mut model, mut saved) = (BTreeSet::new(), BTreeSet::new());
    for round in 0..80 {
        // Key 0 gets enough values to fill several pages.
        let mut pair =
            || (random.random_range(0..60u64).saturating_sub(20), random.random_range(0..9000));
        let pairs: Vec<_> = (0..150).map(|_| pair()).collect();
        index.insert(&pairs);
        model.extend(pairs);
        match round % 7 {
            0 => {}
            1 => {
                disk.fail_syncs(1);
                index.checkpoint(vec![round]).unwrap_err();
            }
            5 => {
                disk = disk.cut_power();
                index = Index::open(&directory(&disk)).unwrap();
                assert_eq!(index.covered(), [round - 1]);
                model.clone_from(&saved);
            }
            _ => {
                index.checkpoint(vec![round]).unwrap();
                saved.clone_from(&model);
            }
        }
        for key in 0..41 {
            let (start, limit) = (random.random_range(0..9000), random.random_range(1..400));
            let expected = model.range((key, start)..(key + 1, 0)).take(limit).map(|pair| pair.1);
            assert_eq!(index.values(key, start, limit).unwrap(), expected.collect::<Vec<_>>());
        }
    }
    let runs =
        disk.files("/").into_keys().filter(|path| path.extension().is_some_and(|it| it == "run"));
    assert!(runs.count() <= 4);
}

#[test]
fn damaged_page_is_an_error_and_clearing_starts_over() {
    let disk = MemoryDisk::default();
    let index = Index::open(&directory(&disk)).unwrap();
    index.insert(&[(1, 2)]);
    index.checkpoint(vec![7]).unwrap();
    disk.damage("/store/00000000000000000000.run", |file| file[16] ^= 1);
    assert!(matches!(index.values(1, 0, 1), Err(Error::Corrupt { .. })));
    drop(index);
    Index::clear(&directory(&disk)).unwrap();
    let index = Index::open(&directory(&disk)).unwrap();
    assert_eq!((index.covered(), index.values(1, 0, 1).unwrap()), (vec![], vec![]));
}

const RUN: &str = "/store/00000000000000000000.run";
/// Where the pages end in a run of 1,280 pairs: after the header, and ten pages with checksums.
const PAGES_END: usize = 16 + 10 * (128 * 16 + 4);
const FENCES_BYTES: usize = 10 * 16 + 4;

/// Returns a disk with an index of one run, and the 1,280 pairs in it.
fn one_run(random: &mut StdRng) -> (MemoryDisk, Vec<(u64, u64)>) {
    let disk = MemoryDisk::default();
    let pairs = Vec::from_iter((0..1280).map(|value| (random.random(), value)));
    let index = Index::open(&directory(&disk)).unwrap();
    index.insert(&pairs);
    index.checkpoint(Vec::new()).unwrap();
    (disk, pairs)
}

#[test]
fn lookup_of_an_absent_key_rarely_reads_a_page() {
    let mut random = StdRng::seed_from_u64(2);
    let (disk, pairs) = one_run(&mut random);
    // With all pages damaged, a lookup fails exactly if it reads one.
    disk.damage(RUN, |file| file[16..PAGES_END].fill(0xff));
    let index = Index::open(&directory(&disk)).unwrap();
    assert!(pairs.iter().all(|(key, _)| index.values(*key, 0, 1).is_err()));
    let reads = (0..10_000).filter(|_| index.values(random.random(), 0, 1).is_err()).count();
    assert!(reads < 200, "{reads}");
    assert!(matches!(index.check_ends(), Err(Error::Corrupt { .. })));
}

#[test]
fn run_opens_without_a_filter_as_release_0_1_0_wrote_it_but_not_with_a_damaged_one() {
    let (disk, pairs) = one_run(&mut StdRng::seed_from_u64(3));
    disk.damage(RUN, |file| file[PAGES_END] ^= 1);
    assert!(matches!(Index::open(&directory(&disk)), Err(Error::Corrupt { .. })));
    disk.damage(RUN, |file| drop(file.drain(PAGES_END..file.len() - FENCES_BYTES)));
    let index = Index::open(&directory(&disk)).unwrap();
    for (key, value) in pairs {
        assert_eq!(index.values(key, 0, 9).unwrap(), [value]);
    }
}
