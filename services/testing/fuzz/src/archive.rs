//! The objects of an archive, and the compression of the blocks in them.

use bytes::Bytes;
use crc32c::crc32c;
use prost::{Message, encoding};
use selvage_archive::{Archive, Kind, Writer};
use selvage_ledger::{BlockNumber, block, merkle, stamp};
use selvage_proto::{common::Block, selvage::v1::BlockStamp};
use selvage_testkit::MemoryBucket;
use selvage_tlog::bundle;

use crate::{Parser, json};

const PACK: &str = "blocks/00000000000000000000";
const HEAD: &str = "heads/00000000000000000001";
const PACK_BYTES: usize = 1000;

/// Any records come back unchanged from an archive, and any object is read or refused. The first
/// byte of an input says what the rest is: a bundle of records, a pack or a head. An object gets its
/// checksum here, so that it reaches the decoder.
pub(crate) const ARCHIVE: Parser = Parser {
    name: "archive",
    seeds: || {
        let (blocks, mut records) = (blocks(), vec![0]);
        blocks.iter().for_each(|block| bundle::push(&mut records, block));
        let bucket = write(&blocks);
        let object = |choice, path: &str| {
            let object = bucket.objects()[path].clone();
            [&[choice], &object[..object.len() - size_of::<u32>()]].concat()
        };
        vec![records, object(1, PACK), object(2, HEAD)]
    },
    check: |input| match input {
        [0, records @ ..] => bundle::entries(records).inspect(|it| round_trip(it)).is_some(),
        [1, object @ ..] => is_readable(PACK, object),
        [2, object @ ..] => is_readable(HEAD, object),
        _ => false,
    },
};

fn round_trip(records: &[&[u8]]) {
    let contents = Archive::new(write(records).bucket()).contents().unwrap();
    assert_eq!(contents.count(Kind::Blocks), records.len() as u64);
    for (number, record) in (0..).zip(records) {
        assert_eq!(contents.read(Kind::Blocks, number).unwrap().as_deref(), Some(*record));
    }
}

fn is_readable(path: &str, object: &[u8]) -> bool {
    let bucket = MemoryBucket::default();
    bucket.objects().insert(path.into(), [object, &crc32c(object).to_le_bytes()].concat().into());
    Archive::new(bucket.bucket()).contents().is_ok()
}

fn write(records: &[impl AsRef<[u8]>]) -> MemoryBucket {
    let bucket = MemoryBucket::default();
    let empty = Archive::new(bucket.bucket()).contents().unwrap();
    let mut writer = Writer::new(empty, &[7; 32], PACK_BYTES).unwrap();
    for record in records {
        writer.push(Kind::Blocks, Bytes::copy_from_slice(record.as_ref())).unwrap();
    }
    writer.commit(Default::default()).unwrap();
    bucket
}

/// Returns encoded blocks that link to each other as a SubChain's do, so that a pack can leave
/// their hashes out.
fn blocks() -> Vec<Vec<u8>> {
    let (mut blocks, mut previous) = (Vec::new(), block::new(BlockNumber(0), &[0; 32], Vec::new()));
    for (number, entry) in (1..).zip(json::envelopes().into_iter().rev().take(4)) {
        let entries = vec![Bytes::from(entry)];
        let stamp = BlockStamp {
            time_micros: number,
            merkle_root: Bytes::from_owner(merkle::root(&entries)),
            previous_stamp_hash: stamp::hash(&previous).map(Bytes::from_owner).unwrap_or_default(),
            entries: 1,
        };
        let previous_hash = block::hash(previous.header.as_ref().unwrap());
        let block = block::new(BlockNumber(number), &previous_hash, entries);
        // The stamp lies in the block's metadata, under these field numbers from the inside out.
        let metadata = [2, 1, 1, 3].into_iter().fold(stamp.encode_to_vec(), |inner, field| {
            let mut outer = Vec::new();
            encoding::bytes::encode(field, &inner, &mut outer);
            outer
        });
        let encoded = [Block { metadata: None, ..block }.encode_to_vec(), metadata].concat();
        previous = Block::decode(&encoded[..]).unwrap();
        blocks.push(encoded);
    }
    blocks
}
