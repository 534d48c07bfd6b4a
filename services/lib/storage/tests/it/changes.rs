//! Rewriting, repairing and upgrading a log.

use bytes::Bytes;
use selvage_storage::{Disk, Error, Format, Log};
use selvage_testkit::MemoryDisk;

use crate::{at_each_step, directory, log::*};

const SECOND: &str = "/store/00000000000000000002.log";
const NEWER: Format = Format { version: 2, ..FORMAT };

fn record(number: u64) -> Bytes {
    format!("old-{number}").into()
}

/// Returns a log with eight synced records, two in each segment.
fn filled(disk: &MemoryDisk) -> Log {
    let log = Log::open_or_create(&directory(disk), NEWER, 1).unwrap().with_segment_bytes(60);
    (0..8).for_each(|number| _ = log.append(&record(number)).unwrap());
    log.sync().unwrap();
    log
}

/// Returns a replacement for every record except the first three.
fn renew(old: Option<&Bytes>) -> Option<Vec<u8>> {
    old.filter(|old| **old > record(2)).map(|old| [b"renewed", &old[3..]].concat())
}

#[test]
fn rewriting_leaves_each_segment_old_or_new_wherever_the_power_fails() {
    let old: Vec<_> = (0..8).map(record).collect();
    let new: Vec<_> = old.iter().map(|it| renew(Some(it)).unwrap_or(it.to_vec())).collect();
    let check = |disk: &MemoryDisk, is_done: bool| {
        let mut log = open(disk);
        let found = records(log.reader());
        assert_eq!(found.len(), 8);
        for (found, (old, new)) in found.chunks(2).zip(old.chunks(2).zip(new.chunks(2))) {
            assert!(found == new || (!is_done && old == found));
        }
        log.rewrite(|it| renew(it.filter(|it| it.starts_with(b"old")))).unwrap();
        assert_eq!(log.append(b"next").unwrap(), 8);
        assert_eq!(records(log.reader())[..8], new);
        assert!(!disk.files("/").values().any(|file| file.windows(5).any(|it| it == b"old-7")));
    };
    at_each_step(filled, |log| log.rewrite(renew), check);
}

#[test]
fn rewriting_replaces_a_damaged_record_only_if_told_to_and_leaves_unchanged_segments_alone() {
    let disk = MemoryDisk::default();
    let mut log = filled(&disk);
    disk.damage(SECOND, |file| file[41] ^= 1);
    let untouched = disk.inode(FIRST.as_ref()).unwrap();
    log.rewrite(|_| None).unwrap();
    assert!(log.reader().read(2).is_err());
    log.rewrite(|record| record.is_none().then(Vec::new)).unwrap();
    assert_eq!(records(log.reader())[1..4], [&b"old-1"[..], b"", b"old-3"]);
    assert_eq!(disk.inode(FIRST.as_ref()).unwrap(), untouched);
}

#[test]
fn upgrade_keeps_every_record_and_shuts_older_releases_out_wherever_the_power_fails() {
    let check = |disk: &MemoryDisk, is_done: bool| {
        let is_refused = matches!(Log::open(&directory(disk), FORMAT), Err(Error::Newer { .. }));
        let log = Log::open(&directory(disk), NEWER).unwrap();
        assert_eq!(is_refused, log.version() == 2);
        assert!(is_refused || !is_done);
        assert_eq!(Vec::from_iter((0..8).map(record)), records(log.reader()));
    };
    at_each_step(filled, |log| log.upgrade(2), check);
}

#[test]
fn upgrade_outlasts_new_segments_truncation_rewriting_and_a_lower_version() {
    let changes: [fn(&mut Log) -> selvage_storage::Result<()>; 4] = [
        |log| log.close_segment(),
        |log| log.truncate(1),
        |log| log.rewrite(renew),
        |log| log.upgrade(1),
    ];
    for change in changes {
        let disk = MemoryDisk::default();
        let mut log = filled(&disk);
        log.upgrade(2).and_then(|()| change(&mut log)).unwrap();
        assert_eq!(Log::open(&directory(&disk.cut_power()), NEWER).unwrap().version(), 2);
    }
}

#[test]
fn missing_segment_is_named_by_its_records_and_its_neighbours_stay_readable() {
    let disk = MemoryDisk::default();
    let running = filled(&disk).reader().clone();
    disk.remove(SECOND.as_ref()).unwrap();
    for log in [&running, open(&disk).reader()] {
        let error = log.read(3).unwrap_err().to_string();
        assert_eq!(error, format!("records 2 to 3 are missing, from {SECOND} on"));
        [0, 1, 4].into_iter().for_each(|it| assert_eq!(log.read(it).unwrap(), Some(record(it))));
    }
    // A segment with a truncated offset table is reported as corrupt, and not as followed by a gap.
    disk.damage(FIRST, |file| file.truncate(file.len() - 4));
    assert!(matches!(open(&disk).reader().read(1), Err(Error::Corrupt { .. })));
}

#[test]
fn mending_restores_a_segment_and_harms_no_other_record_wherever_the_power_fails() {
    type Damage = fn(&MemoryDisk);
    let damages: [(&[u64], Damage); 3] = [
        (&[2], |disk| disk.damage(SECOND, |file| file[41] ^= 1)),
        (&[2, 3], |disk| disk.remove(SECOND.as_ref()).unwrap()),
        (&[0, 1], |disk| disk.damage(FIRST, Vec::clear)),
    ];
    for (lost, damage) in damages {
        let prepare = |disk: &MemoryDisk| {
            drop(filled(disk));
            damage(disk);
            open(disk)
        };
        let mend = |log: &mut Log| {
            let numbers = log.prepare_repair(lost[0])?;
            log.repair(numbers.start, &Vec::from_iter(numbers.map(record)))?;
            assert_eq!(log.reader().read(lost[0]).unwrap(), Some(record(lost[0])));
            Ok(())
        };
        at_each_step(prepare, mend, |disk, is_done| {
            let log = open(disk);
            for number in 0..8 {
                match log.reader().read(number) {
                    Ok(found) => assert_eq!(found, Some(record(number))),
                    Err(_) => assert!(!is_done && lost.contains(&number)),
                }
            }
        });
    }
}
