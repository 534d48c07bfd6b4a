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
