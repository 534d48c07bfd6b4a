//! A log under torn writes, corruption, power cuts and full disks.

use std::{fs, thread};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_storage::{Directory, Disk, Error, Format, Log, LogReader};
use selvage_testkit::MemoryDisk;

use crate::directory;

pub(crate) const FORMAT: Format = Format { name: "test log", magic: *b"TESTTEST", version: 1 };
pub(crate) const FIRST: &str = "/store/00000000000000000000.log";
const FILE_HEADER: usize = 16;
const FRAME_HEADER: usize = 24;

pub(crate) fn open(disk: &MemoryDisk) -> Log {
    Log::open(&directory(disk), FORMAT).unwrap()
}

pub(crate) fn records(log: &LogReader) -> Vec<Vec<u8>> {
    log.numbers().map(|number| log.read(number).unwrap().unwrap().to_vec()).collect()
}

fn disk_with(synced: &[&str]) -> MemoryDisk {
    let disk = MemoryDisk::default();
    let log = open(&disk);
    for record in synced {
        log.append(record.as_bytes()).unwrap();
    }
    log.sync().unwrap();
    disk
}

#[test]
fn torn_last_frame_is_dropped_wherever_it_was_cut_or_zeroed() {
    for (kept, zeroed) in (0..FRAME_HEADER + 4).flat_map(|kept| [(kept, false), (kept, true)]) {
        let disk = disk_with(&["one"]);
        open(&disk).append(b"torn").unwrap();
        disk.damage(FIRST, |file| {
            let size = file.len();
            file.truncate(FILE_HEADER + FRAME_HEADER + 3 + kept);
            file.resize(if zeroed { size } else { file.len() }, 0);
        });
        open(&disk).append(b"two").unwrap();
        assert_eq!(records(open(&disk).reader()), [b"one", b"two"], "{kept} bytes, {zeroed}");
    }
}

#[test]
fn any_flipped_bit_in_synced_frames_is_corruption_and_the_file_is_untouched() {
    let frame = FRAME_HEADER + 3;
    for byte in FILE_HEADER..FILE_HEADER + 3 * frame {
        let disk = disk_with(&["one", "two", "six"]);
        disk.damage(FIRST, |file| file[byte] ^= 1 << (byte % 8));
        let before = disk.files("/");
        let error = Log::open(&directory(&disk), FORMAT).err().unwrap().to_string();
        let start = byte - (byte - FILE_HEADER) % frame;
        assert!(error.starts_with(&format!("{FIRST} is damaged at byte {start}:")), "{error}");
        assert_eq!(disk.files("/"), before);
    }
}

#[test]
fn damage_after_opening_reaches_the_reader() {
    let disk = disk_with(&["one"]);
    let log = open(&disk);
    disk.damage(FIRST, |file| file[FILE_HEADER + FRAME_HEADER] ^= 1);
    assert!(matches!(log.reader().read(0), Err(Error::Corrupt { .. })));
    disk.damage(FIRST, |file| file.truncate(FILE_HEADER + 1));
    assert!(matches!(log.reader().read(0), Err(Error::Corrupt { .. })));
}

#[test]
fn synced_records_survive_any_power_cut_and_the_rest_is_a_prefix() {
    for seed in 0..60 {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut disk, mut written, mut synced) = (MemoryDisk::default(), Vec::new(), 0);
        for _ in 0..8 {
            let mut log = open(&disk).with_loss_detection().unwrap().with_segment_bytes(4000);
            let found = records(log.reader());
            assert!(found.len() >= synced && written.starts_with(&found), "seed {seed}");
            (synced, written) = (found.len(), found);
            for _ in 0..random.random_range(0..30) {
                match random.random_range(0..10) {
                    0 => written.truncate(random.random_range(0..=written.len())),
                    1 => {}
                    _ => {
                        written.push(vec![random.random(); random.random_range(0..900)]);
                        log.append(written.last().unwrap()).unwrap();
                        continue;
                    }
                }
                log.truncate(written.len() as u64).unwrap();
                synced = written.len();
            }
            disk = disk.cut_power_keeping(|| random.random_bool(0.7));
        }
    }
}

#[test]
fn opening_reads_the_last_segment_only_and_old_damage_shows_when_read() {
    let disk = MemoryDisk::default();
    let log = open(&disk).with_segment_bytes(1);
    log.append(b"old").unwrap();
    log.append(b"new").unwrap();
    log.sync().unwrap();
    let disk = disk.cut_power();
    disk.damage(FIRST, |file| file.fill(0));
    let log = open(&disk);
    assert_eq!(log.reader().read(1).unwrap().unwrap(), "new");
    assert!(matches!(log.reader().read(0), Err(Error::Corrupt { .. })));
}

#[test]
fn guarded_log_that_has_lost_its_newest_segment_names_it_and_is_left_untouched() {
    for count in 1..=3 {
        let disk = MemoryDisk::default();
        let log = open(&disk).with_loss_detection().unwrap().with_segment_bytes(1);
        (0..count).for_each(|number| assert_eq!(log.append(b"record").unwrap(), number));
        log.sync().unwrap();
        let (disk, newest) = (disk.cut_power(), format!("/store/{:020}.log", count - 1));
        disk.remove(newest.as_ref()).unwrap();
        let before = disk.files("/");
        let error = Log::open(&directory(&disk), FORMAT).err().unwrap().to_string();
        assert!(error.starts_with(&format!("{newest} is missing")), "{error}");
        assert_eq!(disk.files("/"), before);
    }
}

#[test]
fn failed_sync_halts_writes_and_reopening_saves_what_it_left_readable() {
    let disk = disk_with(&["one"]);
    let log = open(&disk);
    log.append(b"two").unwrap();
    disk.fail_syncs(1);
    assert!(matches!(log.sync(), Err(Error::Io { action: "sync", .. })));
    assert!(matches!(log.sync(), Err(Error::Halted(_))));
    assert!(matches!(log.append(b"six"), Err(Error::Halted(_))));
    drop(log);
    assert_eq!(records(open(&disk).reader()), [b"one", b"two"]);
    assert_eq!(records(open(&disk.cut_power()).reader()), [b"one", b"two"]);
}

#[test]
fn disk_that_fills_at_any_byte_leaves_a_valid_log() {
    for free in 0..200 {
        let disk = disk_with(&[]);
        let log = open(&disk).with_loss_detection().unwrap().with_segment_bytes(60);
        disk.set_free_bytes(Some(free));
        let appended = (0..).take_while(|_| log.append(b"record").is_ok()).count();
        drop(log);
        disk.set_free_bytes(None);
        assert_eq!(records(open(&disk).reader()), vec![b"record"; appended], "{free} bytes free");
    }
}

#[test]
fn sync_in_progress_holds_up_neither_appends_nor_reads() {
    let disk = disk_with(&[]);
    let log = open(&disk);
    let (held, begun) = (disk.hold_syncs(), disk.syncs());
    thread::scope(|scope| {
        scope.spawn(|| log.sync().unwrap());
        while disk.syncs() == begun {
            thread::yield_now();
        }
        log.append(b"one").unwrap();
        assert_eq!(records(log.reader()), [b"one"]);
        drop(held);
    });
}

#[test]
fn discarding_frees_whole_segments_and_may_skip_ahead() {
    let disk = MemoryDisk::default();
    let mut log = open(&disk).with_segment_bytes(60);
    (0..6).for_each(|number| assert_eq!(log.append(b"record").unwrap(), number));
    log.discard_before(3).unwrap();
    assert_eq!(log.reader().numbers(), 2..6);
    assert_eq!(log.reader().read(1).unwrap(), None);
    log.discard_before(9).unwrap();
    assert_eq!(open(&disk.cut_power()).reader().numbers(), 9..9);
}

#[test]
fn newer_format_is_refused_by_name_and_left_untouched() {
    let disk = MemoryDisk::default();
    Log::open(&directory(&disk), Format { version: 2, ..FORMAT }).unwrap().append(b"x").unwrap();
    let before = disk.files("/");
    let error = Log::open(&directory(&disk), FORMAT).err().unwrap().to_string();
    assert!(error.contains("has test log format 2, and this release reads up to 1"), "{error}");
    assert_eq!(disk.files("/"), before);
}

#[test]
fn log_has_one_owner_until_that_closes_it() {
    let root = tempfile::tempdir().unwrap();
    let directory = Directory::real(root.path().join("new/log"));
    let owner = Log::open(&directory, FORMAT).unwrap();
    assert!(matches!(Log::open(&directory, FORMAT), Err(Error::Locked(_))));
    owner.append(b"one").unwrap();
    drop(owner);
    assert_eq!(records(Log::open(&directory, FORMAT).unwrap().reader()), [b"one"]);
}

#[test]
fn sync_fails_once_the_path_names_another_file() {
    let root = tempfile::tempdir().unwrap();
    let log = Log::open(&Directory::real(root.path()), FORMAT).unwrap();
    let segment = root.path().join("00000000000000000000.log");
    fs::copy(&segment, root.path().join("copy")).unwrap();
    fs::rename(root.path().join("copy"), segment).unwrap();
    log.append(b"one").unwrap();
    assert!(matches!(log.sync(), Err(Error::Io { action: "sync", .. })));
}

#[test]
fn pruning_the_excess_keeps_the_newest_segments_that_reach_the_limit() {
    let log = open(&MemoryDisk::default()).with_segment_bytes(200);
    (0..9).for_each(|_| _ = log.append(&[7; 100]).unwrap());
    let segments = log.reader().segments().unwrap();
    let numbers = Vec::from_iter(segments.iter().map(|segment| segment.numbers.clone()));
    assert_eq!(numbers, [0..2, 2..4, 4..6, 6..8, 8..9]);
    let last_two = segments[3].bytes + segments[4].bytes;
    for (keep_bytes, excess) in [(0, 4), (last_two, 3), (last_two + 1, 2), (u64::MAX, 0)] {
        assert_eq!(log.reader().excess(keep_bytes).unwrap(), segments[..excess]);
    }
    log.prune(5).unwrap();
    assert_eq!((log.reader().numbers(), log.reader().read(3).unwrap()), (4..9, None));
    log.prune(u64::MAX).unwrap();
    assert_eq!(log.reader().numbers(), 8..9);
}
