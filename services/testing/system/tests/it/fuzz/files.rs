//! Fuzzes the readers of files that a crash, a disk or a person may have changed.

use std::fs;

use selvage_event::{Form, Request};
use selvage_import::read::{self, RowResult};
use selvage_ledger::BlockNumber;
use selvage_sidecar::{Blocks, ChainVerifier, LedgerReader};
use selvage_storage::{Directory, Format, Log, LogReader};
use selvage_testkit::{MemoryDisk, fixture};

use super::{describe, fuzz};

const FORMAT: Format = Format { name: "journal", magic: *b"FUZZFUZZ", version: 1 };

fn record(number: u64) -> Vec<u8> {
    vec![number as u8; number as usize * 7 % 40]
}

/// Creates a log with one closed segment, and an active one whose last records are not synced.
fn log() -> (MemoryDisk, Directory) {
    let disk = MemoryDisk::default();
    let directory = Directory::new(disk.clone(), "/log");
    let log = Log::open(&directory, FORMAT).unwrap().with_segment_bytes(300);
    for number in 0..13 {
        log.append(&record(number)).unwrap();
        if number == 9 {
            log.sync().unwrap();
        }
    }
    (disk, directory)
}

#[test]
fn log_gives_the_record_that_was_written_or_none() {
    let segments = log().0.files("/log");
    assert_eq!(segments.len(), 2);
    for (which, (path, bytes)) in ["closed", "active"].into_iter().zip(segments) {
        fuzz(&format!("frames-{which}"), vec![bytes], 2000, |input| {
            let (disk, directory) = log();
            disk.damage(&path, |file| *file = input.into());
            let read = |reader: &LogReader| {
                let reads = reader.numbers().map(|number| {
                    let read = reader.read(number);
                    assert!(
                        read.as_ref().map_or(true, |it| it.as_deref() == Some(&record(number)[..]))
                    );
                    describe(&read)
                });
                reads.collect::<String>()
            };
            let salvaged = LogReader::salvage(&directory, FORMAT).map(|(reader, _)| read(&reader));
            let opened = Log::open(&directory, FORMAT).map(|log| read(log.reader()));
            assert!(
                opened.is_ok() || disk.files("/log")[&path] == input,
                "damage is left as it is"
            );
            describe(&salvaged) + &describe(&opened) + &opened.unwrap_or_default()
        });
    }
}

#[test]
fn fabric_x_block_file_gives_no_other_block_that_verifies() {
    let (directory, source) = (tempfile::tempdir().unwrap(), fixture("ledgers/basic/ledger"));
    let original = LedgerReader::open(&source).unwrap().unwrap();
    let mut start = ChainVerifier::default();
    start.extend(original.read(BlockNumber(0)).unwrap()).unwrap();

    // Block 0 is most of the file and has no signature, so fuzz a second file with the blocks that
    // follow it.
    let file = fs::read(source.join("chains/fabric-x-committer/blockfile_000000")).unwrap();
    let mut rest = &file[..];
    let ends = [(); 5].map(|()| {
        let length = prost::encoding::decode_varint(&mut rest).unwrap();
        rest = &rest[length as usize..];
        file.len() - rest.len()
    });
    fuzz("block-file", vec![file[ends[0]..ends[4]].into()], 1000, |input| {
        fs::write(directory.path().join("blockfile_000001"), input).unwrap();
        let (ledger, mut chain) =
            (LedgerReader::open(directory.path()).unwrap().unwrap(), start.clone());
        for number in 1..ledger.height() {
            let read = ledger.read(BlockNumber(number));
            let Ok(block) = read else {
                return describe(&read).replace(directory.path().to_str().unwrap(), "");
            };
            if let refused @ Err(_) = chain.extend(block.clone()) {
                return describe(&refused);
            }
            let right = original.read(BlockNumber(number)).unwrap();
            assert!((block.header, block.data) == (right.header, right.data));
        }
        "ok".repeat(ledger.height() as usize)
    });
}

#[test]
fn an_imported_file_gives_events_that_a_server_takes_or_a_message() {
    let corpus = [
        "Stock;;\nentity_id;event_type;occurred_at;kg;lot;due\n;;;[kg];;\n\
         P-1;in;31.12.2026 14:30;1.250,5;=\"007\";2-Jun-06\nP-2;in;2026-03-04T08:00+02;−3;\"a\"\"\n\";\n\
         Total;;;1.247,5",
        "entity_id,event_type,occurred_at,x,y\nP-1,in,4/25/26 9:05:07.5 p.m. GMT+5:30,4.0E+02,WAHR\n\
         P-2,in,2026年12月31日 午後2時30分,\"12,34,567\",\"1/2\\\" pipe\"",
        "block,index,status,event_id,submitted_by,entity_id,event_type,occurred_at,details,kg\n\
         2,0,committed,1,,\"'=1\",in,20260304,\"{\"\"kg\"\":1.5}\",1.5",
        r#"[{"entity_id":7,"event_type":"in","occurred_at":"25 Dec 2026 12:00","kg":"1,5"}]"#,
    ];
    let options =
        read::Options { time_zone: read::time_zone("Europe/Berlin"), ..Default::default() };
    fuzz("import", corpus.map(Vec::from).into(), 4000, |mut input| {
        let mut said = String::new();
        let mut each = |_, found| {
            match found {
                RowResult::Event(row) => {
                    drop(Request::parse(&row.request, Form::Plain, "c").unwrap())
                }
                RowResult::Bad(words) | RowResult::LeftOut(words) => said = words,
            }
            Ok(())
        };
        describe(&read::rows(&mut input, &options, "c", &|_| (), &mut each)) + &said
    });
}
