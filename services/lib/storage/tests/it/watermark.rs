//! The watermark, by which a guarded log detects the loss of synced records.

use selvage_storage::{Disk, Log};
use selvage_testkit::MemoryDisk;

use crate::{at_each_step, log::*};

const WATERMARK: &str = "/store/watermark";

fn with_loss_detection(disk: &MemoryDisk) -> Log {
    open(disk).with_loss_detection().unwrap()
}

fn with_three_records(disk: &MemoryDisk) -> Log {
    let log = with_loss_detection(disk);
    (0..3).for_each(|_| _ = log.append(b"record").unwrap());
    log.sync().and_then(|()| log.sync_watermark()).unwrap();
    log
}

#[test]
fn cut_that_takes_a_synced_record_shows_until_it_is_forgotten() {
    let records_end = 16 + 3 * (24 + 6);
    for kept in 16..=records_end {
        let disk = MemoryDisk::default();
        drop(with_three_records(&disk));
        disk.damage(FIRST, |file| file.truncate(kept));
        let disk = disk.cut_power();
        assert_eq!(with_loss_detection(&disk).has_lost_records(), kept < records_end);
        let disk = disk.cut_power();
        let mut log = with_loss_detection(&disk);
        assert_eq!(log.has_lost_records(), kept < records_end);
        log.accept_loss().unwrap();
        assert!(!with_loss_detection(&disk.cut_power()).has_lost_records());
    }
}

#[test]
fn no_power_cut_looks_like_a_loss() {
    let prepare = |disk: &MemoryDisk| with_three_records(disk).with_segment_bytes(60);
    let change = |log: &mut Log| {
        (0..3).try_for_each(|_| log.append(b"more").map(drop))?;
        log.sync().and_then(|()| log.sync_watermark())?;
        log.truncate(2)?;
        log.append(b"other")?;
        log.sync().and_then(|()| log.sync_watermark())
    };
    at_each_step(prepare, change, |disk, _| {
        let log = with_loss_detection(disk);
        assert!(!log.has_lost_records());
        assert_eq!(records(log.reader())[..2], [b"record"; 2]);
    });
}

#[test]
fn damaged_or_missing_notes_are_made_again_and_guard_the_next_records() {
    for (note, is_missing) in [(WATERMARK, true), (WATERMARK, false), ("/store/newest", false)] {
        let disk = MemoryDisk::default();
        drop(with_three_records(&disk));
        match is_missing {
            true => disk.remove(note.as_ref()).unwrap(),
            false => disk.damage(note, |file| file[18] ^= 1),
        }
        assert!(!with_three_records(&disk).has_lost_records());
        disk.damage(FIRST, |file| file.truncate(16));
        assert!(with_loss_detection(&disk.cut_power()).has_lost_records());
    }
}
