//! Compressing consecutive records into a pack. This module performs no I/O.
//!
//! About a quarter of a block is signatures and hashes. They do not compress, and among them the
//! text around them compresses badly too. So they are moved to a part of their own, and zeros take
//! their place. The four hashes with which a small block links to its entries and to the block before
//! it are dropped, and computed again. Any bytes survive this unchanged, whether or not they are
//! a block.

use std::ops::Range;

use bytes::Bytes;
use prost::{Message, encoding};
use selvage_ledger::{Hash, block, for_each_field, merkle};
use selvage_proto::{MESSAGE_BYTES_MAX, common::BlockHeader};
use sha2::{Digest, Sha256};

/// Higher levels gain little on what is left, and a busy chain would pay for them.
const ZSTD_LEVEL: i32 = 1;
/// The largest size at which a writer may close its packs.
pub(crate) const PACK_BYTES_MAX: usize = 32 << 20;
/// No pack has more records, because no block or rejection is smaller than 32 bytes.
const RECORDS_MAX: usize = PACK_BYTES_MAX / 32;
/// In a block with more entries, the four hashes are too small a share to be worth computing.
const DERIVED_ENTRIES_MAX: usize = 16;

// Paths of protobuf field numbers, from a block.
const HEADER: &[u32] = &[1];
pub(crate) const ENTRIES: &[u32] = &[2, 1];
const STAMP: &[u32] = &[3, 1, 1, 2];
const ORDERER_SIGNATURE: &[u32] = &[3, 1, 2, 2];
/// The previous block's hash, the data hash, the Merkle root and the previous stamp's hash.
const LINKS: [&[u32]; 4] = [&[1, 2], &[1, 3], &[3, 1, 1, 2, 2], &[3, 1, 1, 2, 3]];

// Paths from an entry.
const EXTENSION: &[u32] = &[1, 1, 1, 7];
const ENDORSEMENTS: &[u32] = &[1, 2, 2, 1, 1];
/// From the extension: the fingerprint and the nonce of an event, and of each event of a group.
const EVENT_HASHES: [&[u32]; 4] = [&[2], &[3], &[5, 2], &[5, 3]];

/// One of the two sequences of records that an archive holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Encoded blocks.
    Blocks,
    /// Encoded rejections.
    Rejections,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Blocks, Self::Rejections];

    pub(crate) fn folder(self) -> &'static str {
        match self {
            Self::Blocks => "blocks",
            Self::Rejections => "rejections",
        }
    }
}

/// Consecutive records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pack {
    /// The number of the first record.
    pub first: u64,
    /// The encoded records.
    pub records: Vec<Bytes>,
}

/// The stored form of a [`Pack`].
#[derive(Message)]
pub(crate) struct Packed {
    #[prost(uint64, tag = 1)]
    first: u64,
    /// The length of each record.
    #[prost(uint64, repeated, tag = 2)]
    lengths: Vec<u64>,
    /// The records, one after another and with zeros in the holes, compressed.
    #[prost(bytes = "bytes", tag = 3)]
    text: Bytes,
    /// Two varints for each hole, compressed: its distance from the one before, and its length.
    #[prost(bytes = "bytes", tag = 4)]
    holes: Bytes,
    /// The bytes that belong in the holes.
    #[prost(bytes = "bytes", tag = 5)]
    fillings: Bytes,
    /// For each record, whether its [`LINKS`] are zeros too, and must be computed.
    #[prost(bool, repeated, tag = 6)]
    is_derived: Vec<bool>,
}

impl Pack {
    /// Returns the number that follows the last record.
    pub fn end(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    /// Returns record `number`, if the pack has it.
    pub fn get(&self, number: u64) -> Option<&Bytes> {
        self.records.get(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }

    /// Returns `None` if the pack is larger than a reader accepts.
    pub(crate) fn compress(&self, kind: Kind) -> Option<Packed> {
        let mut text = Vec::with_capacity(self.records.iter().map(Bytes::len).sum());
        let (mut holes, mut fillings, mut is_derived) = (Vec::new(), Vec::new(), Vec::new());
        let (mut previous, mut last_end) = (&[][..], 0);
        for record in &self.records {
            let start = text.len();
            text.extend_from_slice(record);
            let random = if kind == Kind::Blocks { random_parts(record) } else { Vec::new() };
            for hole in random.into_iter().map(|it| start + it.start..start + it.end) {
                encoding::encode_varint((hole.start - last_end) as u64, &mut holes);
                encoding::encode_varint(hole.len() as u64, &mut holes);
                last_end = hole.end;
                fillings.extend_from_slice(&text[hole.clone()]);
                text[hole].fill(0);
            }
            let links = links(previous, record);
            let links = links.filter(|all| all.iter().all(|(at, it)| record[at.clone()] == *it));
            is_derived.push(links.is_some());
            links.into_iter().flatten().for_each(|(at, _)| text[start..][at].fill(0));
            previous = record;
        }
        let packed = Packed {
            first: self.first,
            lengths: self.records.iter().map(|record| record.len() as u64).collect(),
            text: compress(&text),
            holes: compress(&holes),
            fillings: fillings.into(),
            is_derived,
        };
        packed.checked_bytes().map(|_| packed)
    }
}

impl Packed {
    /// Returns the size of the records, or `None` if no writer makes such a pack. The records that
    /// close a pack are one, or a config block and its successor, and arrived in one message.
    fn checked_bytes(&self) -> Option<usize> {
        let sum = |lengths: &[u64], max: usize| {
            let sum = lengths.iter().try_fold(0u64, |sum, length| sum.checked_add(*length))?;
            usize::try_from(sum).ok().filter(|sum| *sum <= max)
        };
        sum(&self.lengths[..self.lengths.len().saturating_sub(2)], PACK_BYTES_MAX)?;
        sum(&self.lengths, PACK_BYTES_MAX + MESSAGE_BYTES_MAX)
            .filter(|_| self.lengths.len() <= RECORDS_MAX)
    }

    /// Returns the records, or `None` if the parts do not fit together.
    pub(crate) fn expand(self) -> Option<Pack> {
        self.first.checked_add(self.lengths.len() as u64)?;
        let bytes = self.checked_bytes()?;
        // A hole's two varints are no longer than the text from the previous hole to its end.
        let (mut text, holes) = (expand(&self.text, bytes)?, expand(&self.holes, bytes)?);
        let (mut rest, mut holes, mut fillings) = (&mut text[..], &holes[..], &self.fillings[..]);
        while !holes.is_empty() {
            let mut next = || usize::try_from(encoding::decode_varint(&mut holes).ok()?).ok();
            let (distance, length) = (next()?, next()?);
            rest.split_off_mut(..distance)?;
            rest.split_off_mut(..length)?.copy_from_slice(fillings.split_off(..length)?);
        }
        let (mut rest, mut previous) = (&mut text[..], &[][..]);
        for (place, length) in self.lengths.iter().enumerate() {
            let record = rest.split_off_mut(..usize::try_from(*length).ok()?)?;
            if *self.is_derived.get(place)? {
                for (at, hash) in links(previous, record)? {
                    record[at].copy_from_slice(&hash);
                }
            }
            previous = record;
        }
        let mut text = Bytes::from(text);
        let records = self.lengths.iter().map(|length| text.split_to(*length as usize)).collect();
        Some(Pack { first: self.first, records })
    }
}

/// Returns the places of the signatures and the events' hashes in an encoded block, in order.
fn random_parts(record: &[u8]) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let add = &mut |part| parts.push(place(record, part));
    for_each_field(record, ENTRIES, &mut |entry| {
        for_each_field(entry, EXTENSION, &mut |extension| {
            EVENT_HASHES.iter().for_each(|path| for_each_field(extension, path, add));
        });
        for_each_field(entry, ENDORSEMENTS, add);
    });
    for_each_field(record, ORDERER_SIGNATURE, add);
    parts.sort_unstable_by_key(|part| part.start);
    parts
}

/// Returns the place of each of the [`LINKS`] in an encoded block, and the hash that belongs there.
/// Returns `None` if the block lacks one, or has more than [`DERIVED_ENTRIES_MAX`] entries.
fn links(previous: &[u8], record: &[u8]) -> Option<Vec<(Range<usize>, Hash)>> {
    let all = |message, path| {
        let mut found = Vec::new();
        for_each_field(message, path, &mut |part| {
            found.extend(Some(part).filter(|_| found.len() <= DERIVED_ENTRIES_MAX));
        });
        found
    };
    let entries =
        Some(all(record, ENTRIES)).filter(|entries| entries.len() <= DERIVED_ENTRIES_MAX)?;
    let hashes = [
        block::hash(&BlockHeader::decode(*all(previous, HEADER).first()?).ok()?),
        block::data_hash(&Vec::from_iter(entries.iter().map(|it| Bytes::copy_from_slice(it)))),
        merkle::root(&entries),
        Sha256::digest(all(previous, STAMP).first()?).into(),
    ];
    let locate = |(path, hash): (_, Hash)| {
        let found = all(record, path).into_iter().find(|part| part.len() == hash.len())?;
        Some((place(record, found), hash))
    };
    LINKS.into_iter().zip(hashes).map(locate).collect()
}

/// Returns where `part`, which is a slice of `whole`, lies in it.
fn place(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

pub(crate) fn compress(bytes: &[u8]) -> Bytes {
    zstd::bulk::compress(bytes, ZSTD_LEVEL).expect("compressing in memory cannot fail").into()
}

/// Returns `None`, before it allocates anything, if `compressed` holds more than `bytes_max`.
pub(crate) fn expand(compressed: &[u8], bytes_max: usize) -> Option<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(compressed).ok()??;
    let size = usize::try_from(size).ok().filter(|size| *size <= bytes_max)?;
    zstd::bulk::decompress(compressed, size).ok()
}
