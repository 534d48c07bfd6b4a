//! Tests of writing and reading archives.

use std::time::Duration;

use bytes::Bytes;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_archive::{Archive, Contents, Error, Kind::*, Result, Writer};
use selvage_proto::selvage::v1::raft::Snapshot;
use selvage_testkit::{MemoryBucket, seeds};

const PACK_BYTES: usize = 30;

fn contents(bucket: &MemoryBucket) -> Result<Contents> {
    Archive::new(bucket.bucket()).contents()
}

/// Returns a record of ten bytes, so that three fill a pack.
fn record(number: u64) -> Bytes {
    format!("record {number:03}").into()
}

fn state(accepted: u64) -> Snapshot {
    Snapshot { accepted, ..Snapshot::default() }
}

fn extend(contents: Contents, count: u64) -> Result<Contents> {
    let mut writer = Writer::new(contents, b"chain", PACK_BYTES)?;
    for kind in [Blocks, Rejections] {
        (writer.count(kind)..count).try_for_each(|number| writer.push(kind, record(number)))?;
    }
    writer.commit(state(count))
}

fn with_records(count: u64) -> MemoryBucket {
    let bucket = MemoryBucket::default();
    extend(contents(&bucket).unwrap(), count).unwrap();
    bucket
}

fn assert_holds(contents: &Contents, count: u64) {
    for kind in [Blocks, Rejections] {
        assert!(contents.count(kind) >= count);
        for number in 0..contents.count(kind) {
            assert_eq!(contents.read(kind, number), Ok(Some(record(number))));
        }
        assert_eq!(contents.read(kind, contents.count(kind)), Ok(None));
    }
}

#[test]
fn any_bytes_come_back_unchanged() {
    // The bytes are mostly small field keys and lengths, so that parts of them parse as a block.
    let alphabet = [0x0a, 0x12, 0x1a, 0x3a, 0, 1, 2, 4, 6, 8, 10, 32, 0xff];
    for seed in seeds(0..20) {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut record = |_| {
            let length = random.random_range(0..80);
            Bytes::from_iter((0..length).map(|_| alphabet[random.random_range(0..alphabet.len())]))
        };
        let (records, bucket) =
            (Vec::from_iter((0..200).map(&mut record)), MemoryBucket::default());
        let mut writer = Writer::new(contents(&bucket).unwrap(), b"chain", 1000).unwrap();
        records.iter().for_each(|record| writer.push(Blocks, record.clone()).unwrap());
        writer.commit(state(0)).unwrap();
        let read = contents(&bucket).unwrap();
        let found = Vec::from_iter((0..).map_while(|number| read.read(Blocks, number).unwrap()));
        assert_eq!(found, records, "seed {seed}");
    }
}

#[test]
fn failure_at_any_request_keeps_the_last_commit_and_the_next_writer_finishes() {
    for loses_answer in [false, true] {
        for requests in 0.. {
            let bucket = with_records(4);
            bucket.fail_after(requests, loses_answer);
            let is_done = contents(&bucket).and_then(|it| extend(it, 11)).is_ok();
            bucket.heal();
            let found = contents(&bucket).unwrap();
            assert_holds(&found, found.state().unwrap().accepted);
            assert_holds(&extend(found, 13).unwrap(), 13);
            assert_eq!(bucket.objects().keys().filter(|it| it.starts_with("heads/")).count(), 1);
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn commit_without_a_change_writes_nothing_and_a_small_one_reads_only_the_head() {
    let bucket = with_records(100);
    let before = bucket.objects().clone();
    let reads = bucket.reads();
    let unchanged = extend(contents(&bucket).unwrap(), 100).unwrap();
    assert_eq!(*bucket.objects(), before);
    extend(unchanged, 101).unwrap();
    assert_eq!(bucket.reads(), reads + 1);
}

#[test]
fn of_two_writers_the_second_changes_nothing() {
    for (had, count) in [(0, 1), (4, 5), (4, 9)] {
        let bucket = if had == 0 { MemoryBucket::default() } else { with_records(had) };
        let stale = contents(&bucket).unwrap();
        extend(stale.clone(), count).unwrap();
        let before = bucket.objects().clone();
        let fork = Writer::new(stale, b"chain", PACK_BYTES).and_then(|mut writer| {
            (had..count).try_for_each(|_| writer.push(Blocks, "other text".into()))?;
            writer.commit(state(99))
        });
        assert!(matches!(fork.err(), Some(Error::Raced(_))), "{had} {count}");
        assert!(before.iter().all(|(path, bytes)| bucket.objects().get(path) == Some(bytes)));
        assert_holds(&contents(&bucket).unwrap(), count);
    }
    let other = Writer::new(contents(&with_records(1)).unwrap(), b"other", PACK_BYTES);
    assert!(other.err().unwrap().to_string().contains("holds another chain"));
}

#[test]
fn last_records_include_a_pack_beyond_the_head_that_has_vanished_since() {
    let bucket = with_records(4);
    let mut writer = Writer::new(contents(&bucket).unwrap(), b"chain", PACK_BYTES).unwrap();
    (4..9).for_each(|number| writer.push(Blocks, record(number)).unwrap());
    let found = contents(&bucket).unwrap();
    bucket.objects().clear();
    assert_eq!(found.last_records(Blocks), Ok(vec![(3, record(3)), (8, record(8))]));
}

#[test]
fn missing_altered_or_misplaced_object_is_named() {
    let path = "blocks/00000000000000000003";
    let good = with_records(10).objects().clone();
    let flips = (0..good[path].len()).map(|at| {
        let mut bytes = good[path].to_vec();
        bytes[at] ^= 1;
        Some(Bytes::from(bytes))
    });
    let others = [None, Some(Bytes::new()), good.get("blocks/00000000000000000006").cloned()];
    for replacement in flips.chain(others) {
        let bucket = MemoryBucket::default();
        *bucket.objects() = good.clone();
        bucket.objects().remove(path);
        bucket.objects().extend(replacement.map(|bytes| (path.into(), bytes)));
        let found = contents(&bucket).unwrap();
        let error = found.read(Blocks, 4).unwrap_err();
        assert!(error.is_damage() && error.to_string().contains(path), "{error}");
        assert_eq!(found.read(Blocks, 6), Ok(Some(record(6))));
        *bucket.objects() = good.clone();
        assert_holds(&found, 10);
    }
}

#[test]
fn reads_of_a_missing_pack_do_not_list_the_bucket_again() {
    let (bucket, path) = (with_records(20), "blocks/00000000000000000006");
    let found = contents(&bucket).unwrap();
    found.read(Blocks, 0).unwrap();
    found.read(Blocks, 15).unwrap();
    let object = bucket.objects().remove(path).unwrap();
    let listings = bucket.listings();
    for _ in 0..3 {
        assert!(found.read(Blocks, 7).unwrap_err().to_string().contains(path));
    }
    bucket.objects().insert(path.into(), object);
    assert_eq!((found.read(Blocks, 7), bucket.listings()), (Ok(Some(record(7))), listings));
}

#[test]
fn archive_without_its_head_says_so_and_keeps_its_packs() {
    let bucket = with_records(10);
    bucket.objects().retain(|path, _| !path.starts_with("heads/"));
    let found = contents(&bucket).unwrap();
    assert!(found.require_head().unwrap_err().to_string().contains("heads/"));
    assert_holds(&found, 9);
}

/// The stored form of a pack, as far as it concerns sizes.
#[derive(prost::Message)]
struct Crafted {
    #[prost(uint64, repeated, tag = 2)]
    lengths: Vec<u64>,
    #[prost(bytes = "vec", tag = 3)]
    text: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    holes: Vec<u8>,
    #[prost(bool, repeated, tag = 6)]
    is_derived: Vec<bool>,
}

#[test]
fn pack_that_is_larger_than_any_writer_makes_is_refused() {
    const MIB: u64 = 1 << 20;
    let is_read = |lengths: Vec<u64>, text: u64, holes: u64| {
        let zeros = |count| zstd::bulk::compress(&vec![0; count as usize], 1).unwrap();
        let is_derived = vec![false; lengths.len()];
        let pack = Crafted { lengths, text: zeros(text), holes: zeros(holes), is_derived };
        let mut object =
            [&b"SLVGARCH\x01\0\0\0"[..], &prost::Message::encode_to_vec(&pack)].concat();
        object.extend(crc32c::crc32c(&object).to_le_bytes());
        let bucket = MemoryBucket::default();
        bucket.objects().insert("blocks/00000000000000000000".into(), object.into());
        contents(&bucket).inspect_err(|it| assert!(it.to_string().contains("too large"))).is_ok()
    };
    assert!(is_read(vec![32 * MIB, 0, 100 * MIB], 132 * MIB, 0));
    assert!(!is_read(vec![32 * MIB, 1, 100 * MIB], 132 * MIB + 1, 0));
    assert!(!is_read(vec![32 * MIB + 1, 0, 0], 32 * MIB + 1, 0));
    assert!(is_read(vec![10], 10, 10));
    assert!(!is_read(vec![10], 11, 0));
    assert!(!is_read(vec![10], 10, 12));
    assert!(!is_read(vec![0; MIB as usize + 1], 0, 0));
}

#[test]
fn writer_refuses_a_pack_that_no_reader_would_accept() {
    let bucket = MemoryBucket::default();
    let mut writer = Writer::new(contents(&bucket).unwrap(), b"chain", PACK_BYTES).unwrap();
    let refusal = writer.push(Rejections, vec![0; (132 << 20) + 1].into());
    assert!(matches!(refusal, Err(Error::TooLarge(_))), "{refusal:?}");
}

#[test]
fn archive_changes_hands_only_after_its_owner_has_left_a_claim_unanswered() {
    let (bucket, second) = (MemoryBucket::default(), Duration::from_secs(1));
    let read = || Archive::new(bucket.bucket()).ownership().unwrap();
    let acquire = |chain, waited: u32| read().acquire(chain, 10 * second, |_| waited * second);
    assert_eq!([acquire(1, 0), acquire(2, 99), acquire(2, 9)], [Ok(true), Ok(false), Ok(false)]);

    // The owner's answer and the takeover create the same object, so only one of them happens.
    let late = read();
    read().defend(1).unwrap();
    assert!(matches!(late.acquire(2, second, |_| 10 * second), Err(Error::Raced(_))));
    assert!(matches!(acquire(2, 99), Err(Error::Owned(_))));

    assert_eq!([acquire(3, 0), acquire(3, 10)], [Ok(false), Ok(true)]);
    assert_eq!([acquire(1, 0), acquire(3, 0)], [Ok(false), Ok(true)]);
    assert!(matches!(acquire(1, 99), Err(Error::Owned(_))));
}
