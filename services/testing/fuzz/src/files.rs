//! The readers of files that a crash or a disk may have changed.

use std::{fs, sync::LazyLock};

use crc32c::crc32c;
use selvage_ledger::BlockNumber;
use selvage_sidecar::{Blocks, ChainVerifier, LedgerReader};
use selvage_storage::{Directory, Format, Log, LogReader};
use selvage_testkit::{MemoryDisk, fixture};

use crate::Parser;

const FORMAT: Format = Format { name: "journal", magic: *b"FUZZFUZZ", version: 1 };

/// A log gives the record that was written or an error, and leaves a damaged file as it is. The
/// first byte of an input chooses a segment, and the rest replaces it.
pub(crate) const FRAMES: Parser = Parser {
    name: "frames",
    seeds: || {
        let segments = log().0.files("/log").into_values();
        segments.zip(0..).map(|(bytes, which)| [vec![which], bytes].concat()).collect()
    },
    check: |input| {
        let [which, content @ ..] = input else { return false };
        let (disk, directory) = log();
        let path = disk.files("/log").into_keys().nth(usize::from(which % 2)).unwrap();
        disk.damage(&path, |file| *file = content.into());
        let check_records = |reader: &LogReader| {
            for number in reader.numbers() {
                let Ok(read) = reader.read(number) else { continue };
                let read = read.unwrap();
                // libFuzzer sees the operands of comparisons, so it can forge a checksum.
                let forged = [&number.to_le_bytes()[..], &crc32c(&read).to_le_bytes()].concat();
                assert!(read == record(number) || content.windows(12).any(|it| it == forged));
            }
        };
        if let Ok((reader, _)) = LogReader::salvage(&directory, FORMAT) {
            check_records(&reader);
        }
        let opened = Log::open(&directory, FORMAT).map(|log| check_records(log.reader()));
        assert!(opened.is_ok() || disk.files("/log")[&path] == content);
        opened.is_ok()
    },
};

/// A block file of Fabric-X gives no other block that verifies. Block 0 is large and has no
/// signature, so an input is a second file, with the blocks that follow it.
pub(crate) const BLOCK_FILE: Parser = Parser {
    name: "block-file",
    seeds: || {
        let path = fixture("ledgers/basic/ledger/chains/fabric-x-committer/blockfile_000000");
        let file = fs::read(path).unwrap();
        let mut rest = &file[..];
        let ends = [(); 4].map(|()| {
            let length = prost::encoding::decode_varint(&mut rest).unwrap();
            rest = &rest[length as usize..];
            file.len() - rest.len()
        });
        ends[1..].iter().map(|end| file[ends[0]..*end].into()).collect()
    },
    check: |input| {
        let (original, start) = &*BASIC;
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("blockfile_000001"), input).unwrap();
        let ledger = LedgerReader::open(directory.path()).unwrap().unwrap();
        let mut chain = start.clone();
        (1..ledger.height()).map(BlockNumber).all(|number| {
            let Ok(block) = ledger.read(number) else { return false };
            if chain.extend(block.clone()).is_err() {
                return false;
            }
            let right = original.read(number).unwrap();
            assert!((block.header, block.data) == (right.header, right.data));
            true
        })
    },
};

/// A fixture ledger, and a verifier that has seen its block 0.
static BASIC: LazyLock<(LedgerReader, ChainVerifier)> = LazyLock::new(|| {
    let ledger = LedgerReader::open(&fixture("ledgers/basic/ledger")).unwrap().unwrap();
    let mut chain = ChainVerifier::default();
    chain.extend(ledger.read(BlockNumber(0)).unwrap()).unwrap();
    (ledger, chain)
});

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
