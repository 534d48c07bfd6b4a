//! A run of a table: an immutable file of records, sorted by key and grouped into buckets.
//!
//! A key's leading bits give the number of its bucket. The file consists of a format header, one
//! slot for each bucket, and the buckets that are not empty. All integers are little-endian.
//!
//! | Part | Fields |
//! |---|---|
//! | Slot | The bucket's offset (u64), a Bloom filter of its keys (u64), its size (u32), a checksum |
//! | Bucket | The size of its records (u32), the records, a checksum |
//! | Record | The key, the size of the value (u32), the value |

use std::iter;

use bytes::{Buf, BufMut, Bytes};
use crc32c::crc32c;
use prost::Message;

use crate::{
    Directory, Error, Format, Result, directory::OpenFile, disk::Access, format::verified,
};

const FORMAT: Format = Format { name: "table run", magic: *b"SLVGTRUN", version: 1 };

const SLOT_BYTES: usize = 24;
/// The size of a length, and of a checksum.
const WORD_BYTES: usize = size_of::<u32>();
/// The most records that a bucket has on average.
const BUCKET_RECORDS: u64 = 4;
/// A run keeps its slots in memory if they take at most this much. The runs' sizes grow
/// geometrically, so all of them together keep a small multiple of this.
const CACHED_BYTES_MAX: usize = 8 << 20;
/// How much is read or written at once when a whole run is.
const CHUNK_BYTES: usize = 1 << 20;

/// A key. It must be a cryptographic hash that clients cannot predict, or they could fill one bucket.
pub type Key = [u8; 32];
pub(super) type Record = (Key, Bytes);

/// What the table's manifest records of a run.
#[derive(Clone, Copy, Message)]
pub(super) struct Shape {
    #[prost(uint64, tag = 1)]
    pub(super) id: u64,
    /// How many of a key's bits choose its bucket.
    #[prost(uint32, tag = 2)]
    bits: u32,
    #[prost(uint64, tag = 3)]
    pub(super) records: u64,
    /// The size of the file.
    #[prost(uint64, tag = 4)]
    pub(super) bytes: u64,
}

pub(super) struct Run {
    pub(super) shape: Shape,
    file: OpenFile,
    cached_slots: Option<Vec<u8>>,
}

impl Shape {
    pub(super) fn file_name(&self) -> String {
        format!("{:020}.run", self.id)
    }

    fn bucket_of(&self, key: &Key) -> u64 {
        (&key[..]).get_u64().checked_shr(u64::BITS - self.bits).unwrap_or(0)
    }

    fn slots_bytes(&self) -> usize {
        SLOT_BYTES << self.bits
    }

    fn first_bucket(&self) -> u64 {
        (Format::HEADER_BYTES + self.slots_bytes()) as u64
    }
}

impl Run {
    /// Writes a run of at most `count_max` `sorted` records.
    pub(super) fn write(
        directory: &Directory,
        id: u64,
        count_max: u64,
        sorted: impl Iterator<Item = Result<Record>>,
    ) -> Result<Self> {
        let bits = count_max.div_ceil(BUCKET_RECORDS).next_power_of_two().ilog2();
        let (mut shape, mut sorted) = (Shape { id, bits, records: 0, bytes: 0 }, sorted.peekable());
        directory.publish(&shape.file_name(), |file| {
            let mut slots = Writer { file, offset: 0, buffer: FORMAT.header() };
            let mut buckets = Writer { file, offset: shape.first_bucket(), buffer: Vec::new() };
            let mut records = Vec::new();
            for number in 0..1 << bits {
                let belongs = |it: &Result<Record>| {
                    it.as_ref().map_or(true, |(key, _)| shape.bucket_of(key) == number)
                };
                while let Some(record) = sorted.next_if(belongs) {
                    records.push(record?);
                }
                let offset = buckets.end();
                if !records.is_empty() {
                    buckets.add(|out| encode_bucket(out, &records))?;
                }
                slots.add(|out| {
                    out.put_u64_le(offset);
                    out.put_u64_le(records.iter().fold(0, |all, (key, _)| all | filter(key)));
                    out.put_u32_le((buckets.end() - offset) as u32);
                })?;
                shape.records += records.len() as u64;
                records.clear();
            }
            shape.bytes = buckets.end();
            slots.flush().and_then(|()| buckets.flush())
        })?;
        Self::open(directory, shape)
    }

    pub(super) fn open(directory: &Directory, shape: Shape) -> Result<Self> {
        let file = directory.open(&shape.file_name(), Access::Read)?;
        file.check_format(FORMAT, &file.read(0, Format::HEADER_BYTES)?)?;
        let is_small = shape.slots_bytes() <= CACHED_BYTES_MAX;
        let slots = is_small.then(|| file.read(Format::HEADER_BYTES as u64, shape.slots_bytes()));
        Ok(Self { shape, cached_slots: slots.transpose()?, file })
    }

    pub(super) fn get(&self, key: &Key) -> Result<Option<Bytes>> {
        let (offset, keys, size) = self.slot(key)?;
        if keys & filter(key) != filter(key) {
            return Ok(None);
        }
        let mut records =
            self.decode_bucket(offset, self.file.read(offset, size as usize)?.into())?;
        Ok(iter::from_fn(|| next_record(&mut records)).find(|it| it.0 == *key).map(|it| it.1))
    }

    /// Returns the offset, the filter and the size of the bucket to which `key` belongs.
    fn slot(&self, key: &Key) -> Result<(u64, u64, u32)> {
        let start = self.shape.bucket_of(key) as usize * SLOT_BYTES;
        let (at, read) = ((Format::HEADER_BYTES + start) as u64, Vec::new());
        let read = if self.cached_slots.is_none() { self.file.read(at, SLOT_BYTES)? } else { read };
        let slot = self.cached_slots.as_ref().map_or(&read[..], |it| &it[start..][..SLOT_BYTES]);
        let mut slot = verified(slot).ok_or_else(|| self.damaged(at))?;
        Ok((slot.get_u64_le(), slot.get_u64_le(), slot.get_u32_le()))
    }

    /// Iterates over all the records in order, and ends after the first error.
    pub(super) fn records(&self) -> impl Iterator<Item = Result<Record>> {
        self.records_at(self.shape.first_bucket())
    }

    /// Iterates like [`Self::records`], but from the key `start` on.
    pub(super) fn records_from(&self, start: Key) -> Result<impl Iterator<Item = Result<Record>>> {
        let records = self.records_at(self.slot(&start)?.0);
        Ok(records.skip_while(move |record| record.as_ref().is_ok_and(|(key, _)| *key < start)))
    }

    fn records_at(&self, mut offset: u64) -> impl Iterator<Item = Result<Record>> {
        let (mut ahead, mut records) = (Bytes::new(), Bytes::new());
        iter::from_fn(move || {
            if records.is_empty() && offset < self.shape.bytes {
                records = match self.next_bucket(&mut offset, &mut ahead) {
                    Ok(records) => records,
                    Err(error) => {
                        // A merge skips repeated errors, so the error must be the last item.
                        offset = self.shape.bytes;
                        return Some(Err(error));
                    }
                };
            }
            next_record(&mut records).map(Ok)
        })
    }

    /// Reads the records of the bucket at `offset`, and moves past it. `ahead` holds the bytes from
    /// `offset` on that have already been read.
    fn next_bucket(&self, offset: &mut u64, ahead: &mut Bytes) -> Result<Bytes> {
        let (at, left) = (*offset, (self.shape.bytes - *offset) as usize);
        let need = |ahead: &mut Bytes, count: usize| {
            if count > left {
                return Err(self.damaged(at));
            }
            if ahead.len() < count {
                *ahead = self.file.read(at, count.max(CHUNK_BYTES).min(left))?.into();
            }
            Ok(())
        };
        need(ahead, WORD_BYTES)?;
        let size = (&ahead[..]).get_u32_le() as usize + 2 * WORD_BYTES;
        need(ahead, size)?;
        *offset += size as u64;
        self.decode_bucket(at, ahead.split_to(size))
    }

    /// Checks the `bucket` that was read at `offset`, and returns its records.
    fn decode_bucket(&self, offset: u64, bucket: Bytes) -> Result<Bytes> {
        let records = verified(&bucket).and_then(|content| content.get(WORD_BYTES..));
        records.map(|it| bucket.slice_ref(it)).ok_or_else(|| self.damaged(offset))
    }

    fn damaged(&self, offset: u64) -> Error {
        self.file.corrupt(offset, "a slot or a bucket does not match its checksum")
    }
}

/// Returns the two bits that stand for `key` in its bucket's filter.
fn filter(key: &Key) -> u64 {
    1 << (key[30] % 64) | 1 << (key[31] % 64)
}

fn encode_bucket(out: &mut Vec<u8>, records: &[Record]) {
    let size = |(key, value): &Record| key.len() + WORD_BYTES + value.len();
    out.put_u32_le(records.iter().map(size).sum::<usize>() as u32);
    for (key, value) in records {
        out.put_slice(key);
        out.put_u32_le(value.len() as u32);
        out.put_slice(value);
    }
}

/// Splits the first record off the checked `records` of a bucket.
fn next_record(records: &mut Bytes) -> Option<Record> {
    let key: Key = *records.first_chunk()?;
    records.advance(key.len());
    let size = records.get_u32_le() as usize;
    Some((key, records.split_to(size)))
}

/// Writes consecutive parts of a file, in chunks.
struct Writer<'a> {
    file: &'a OpenFile,
    /// The offset of `buffer` in the file.
    offset: u64,
    buffer: Vec<u8>,
}

impl Writer<'_> {
    fn end(&self) -> u64 {
        self.offset + self.buffer.len() as u64
    }

    /// Adds the bytes that `encode` writes, followed by their checksum.
    fn add(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let start = self.buffer.len();
        encode(&mut self.buffer);
        let checksum = crc32c(&self.buffer[start..]);
        self.buffer.put_u32_le(checksum);
        if self.buffer.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.file.write(self.offset, &self.buffer)?;
        self.offset = self.end();
        self.buffer.clear();
        Ok(())
    }
}
