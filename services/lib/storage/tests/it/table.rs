//! The table against a map in memory, under faults.

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_storage::{Error, Table, table::Key};
use selvage_testkit::MemoryDisk;

use crate::{at_each_step, directory};

fn key(number: u64) -> Key {
    StdRng::seed_from_u64(number).random()
}

fn runs(disk: &MemoryDisk) -> usize {
    disk.files("/").into_keys().filter(|path| path.to_string_lossy().contains(".run")).count()
}

#[test]
fn table_agrees_with_a_map_through_checkpoints_compactions_failures_and_power_cuts() {
    let (mut random, keys) = (StdRng::seed_from_u64(1), Vec::from_iter((0..300).map(key)));
    let mut disk = MemoryDisk::default();
    let mut table = Table::open(&directory(&disk)).unwrap();
    let (mut model, mut saved) = (BTreeMap::new(), BTreeMap::new());
    for round in 0..60u8 {
        // A few values are empty, and a few are larger than the chunks in which runs are read.
        let mut record = |place| {
            let size = if (round % 20, place) == (2, 0) { 1_100_000 } else { place * 3 };
            (keys[random.random_range(0..250)], Bytes::from(vec![round; size]))
        };
        let records = Vec::from_iter((0..40).map(&mut record));
        table.write(records.clone(), vec![round].into());
        model.extend(records);
        let (snapshot, start) = (table.snapshot(), keys[usize::from(round)]);
        let expected = Vec::from_iter(model.range(start..).map(|(key, it)| (*key, it.clone())));
        match round % 7 {
            0 => table.compact(|| true).unwrap(),
            1 => {
                disk.fail_syncs(1);
                table.checkpoint(|| Ok(())).unwrap_err();
            }
            5 => {
                disk = disk.cut_power();
                table = Table::open(&directory(&disk)).unwrap();
                assert_eq!(table.note(), [round - 1][..]);
                model.clone_from(&saved);
            }
            other => {
                table.checkpoint(|| Ok(())).unwrap();
                saved.clone_from(&model);
                if other != 6 {
                    table.compact(|| false).unwrap();
                }
            }
        }
        assert!(
            keys.iter().all(|key| table.get(key).unwrap().as_ref() == model.get(key)),
            "{round}"
        );
        // A snapshot outlasts checkpoints and compactions, but not a power cut.
        if round % 7 != 5 {
            assert!(
                snapshot.records_from(start).unwrap().map(Result::unwrap).eq(expected),
                "{round}"
            );
        }
    }
    assert!(runs(&disk) <= 8, "{} runs", runs(&disk));
}

#[test]
fn power_cut_keeps_the_values_that_belong_to_the_note() {
    let write = |table: &Table, round: u8| {
        table.write((0..9).map(|number| (key(number), vec![round].into())), vec![round].into());
        table.checkpoint(|| Ok(()))
    };
    at_each_step(
        |disk| {
            Some(Table::open(&directory(disk)).unwrap()).filter(|it| write(it, 1).is_ok()).unwrap()
        },
        |table| write(table, 2).and_then(|()| table.compact(|| false)),
        |disk, is_done| {
            let table = Table::open(&directory(disk)).unwrap();
            assert!((0..9).all(|number| table.get(&key(number)).unwrap() == Some(table.note())));
            assert!(!is_done || (table.note() == [2][..] && runs(disk) == 1));
        },
    );
}

#[test]
fn any_damaged_byte_is_an_error_and_clearing_starts_over() {
    const RUN: &str = "/store/00000000000000000000.run";
    let disk = MemoryDisk::default();
    let table = Table::open(&directory(&disk)).unwrap();
    table.write([(key(1), "value".into())], "note".into());
    table.checkpoint(|| Ok(())).unwrap();
    drop(table);
    for offset in 0..disk.files("/")[std::path::Path::new(RUN)].len() {
        disk.damage(RUN, |file| file[offset] ^= 1);
        let found = Table::open(&directory(&disk)).and_then(|table| table.get(&key(1)));
        assert!(matches!(found, Err(Error::Corrupt { .. })), "{offset}");
        disk.damage(RUN, |file| file[offset] ^= 1);
    }
    Table::clear(&directory(&disk)).unwrap();
    let table = Table::open(&directory(&disk)).unwrap();
    assert_eq!((table.note(), table.get(&key(1)).unwrap(), runs(&disk)), (Bytes::new(), None, 0));
}

#[test]
fn compaction_ends_with_an_error_at_any_damaged_byte_of_a_bucket() {
    const RUN: &str = "/store/00000000000000000000.run";
    // The run's only bucket has two sizes, a key, a value and a checksum.
    for from_end in 1..=4 + 32 + 4 + "value".len() + 4 {
        let disk = MemoryDisk::default();
        let table = Table::open(&directory(&disk)).unwrap();
        for number in 0..2 {
            table.write([(key(number), "value".into())], "note".into());
            table.checkpoint(|| Ok(())).unwrap();
        }
        let offset = disk.files("/")[std::path::Path::new(RUN)].len() - from_end;
        disk.damage(RUN, |file| file[offset] ^= 1);
        assert!(matches!(table.compact(|| false), Err(Error::Corrupt { .. })), "{offset}");
    }
}
