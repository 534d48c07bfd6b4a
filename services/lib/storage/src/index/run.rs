//! A run of the index: an immutable file of sorted pairs.
//!
//! The file consists of a format header, the pages of pairs, and a table of each page's first pair.
//! Each page and the table end in a checksum.

use bytes::{Buf, BufMut};

use crate::{
    Directory, Format, Result,
    directory::OpenFile,
    disk::Access,
    format::{checksummed, verified},
};

const FORMAT: Format = Format { name: "index run", magic: *b"SLVGIRUN", version: 1 };

const PAIR_BYTES: usize = 16;
const PAGE_PAIRS: usize = 128;
const WRITE_BYTES: usize = 1 << 20;

/// A key and one of its values.
pub(super) type Pair = (u64, u64);

pub(super) struct Run {
    pub(super) id: u64,
    pub(super) pairs: u64,
    file: OpenFile,
    /// Each page's first pair, so that a search reads one page.
    fences: Vec<Pair>,
}

impl Run {
    pub(super) fn name(id: u64) -> String {
        format!("{id:020}.run")
    }

    /// Writes a run of `sorted` pairs.
    pub(super) fn write(
        directory: &Directory,
        id: u64,
        mut sorted: impl Iterator<Item = Result<Pair>>,
    ) -> Result<Self> {
        let mut pairs = 0;
        directory.publish(&Self::name(id), |file| {
            let (mut written, mut buffer, mut fences) = (0, FORMAT.header(), Vec::new());
            loop {
                let page = sorted.by_ref().take(PAGE_PAIRS).collect::<Result<Vec<_>>>()?;
                let Some(first) = page.first() else { break };
                fences.push(*first);
                pairs += page.len() as u64;
                buffer.extend(encode(&page));
                if buffer.len() >= WRITE_BYTES {
                    file.write(written, &buffer)?;
                    written += buffer.len() as u64;
                    buffer.clear();
                }
            }
            buffer.extend(encode(&fences));
            file.write(written, &buffer)
        })?;
        Self::open(directory, id, pairs)
    }

    pub(super) fn open(directory: &Directory, id: u64, pairs: u64) -> Result<Self> {
        let file = directory.open(&Self::name(id), Access::Read)?;
        file.check_format(FORMAT, &file.read(0, Format::HEADER_BYTES)?)?;
        let pages = (pairs as usize).div_ceil(PAGE_PAIRS);
        let fences = read(&file, file.size()?.saturating_sub(encoded_bytes(pages) as u64), pages)?;
        Ok(Self { id, pairs, file, fences })
    }

    /// Iterates over the run's pairs from `start` on, reading one page at a time.
    pub(super) fn from(&self, start: Pair) -> impl Iterator<Item = Result<Pair>> {
        let first_page = self.fences.partition_point(|fence| *fence <= start).saturating_sub(1);
        (first_page..self.fences.len()).flat_map(move |page| {
            let (mut pairs, error) = match self.page(page) {
                Ok(pairs) => (pairs, None),
                Err(error) => (Vec::new(), Some(error)),
            };
            pairs.drain(..pairs.partition_point(|pair| *pair < start));
            pairs.into_iter().map(Ok).chain(error.map(Err))
        })
    }

    fn page(&self, page: usize) -> Result<Vec<Pair>> {
        let offset = Format::HEADER_BYTES + page * encoded_bytes(PAGE_PAIRS);
        read(&self.file, offset as u64, PAGE_PAIRS.min(self.pairs as usize - page * PAGE_PAIRS))
    }
}

fn encoded_bytes(pairs: usize) -> usize {
    pairs * PAIR_BYTES + size_of::<u32>()
}

fn encode(pairs: &[Pair]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(encoded_bytes(pairs.len()));
    for (key, value) in pairs {
        bytes.put_u64_le(*key);
        bytes.put_u64_le(*value);
    }
    checksummed(bytes)
}

fn read(file: &OpenFile, offset: u64, pairs: usize) -> Result<Vec<Pair>> {
    let bytes = file.read(offset, encoded_bytes(pairs))?;
    let bytes = verified(&bytes)
        .ok_or_else(|| file.corrupt(offset, "a page does not match its checksum"))?;
    let decode = |mut pair: &[u8]| (pair.get_u64_le(), pair.get_u64_le());
    Ok(bytes.chunks_exact(PAIR_BYTES).map(decode).collect())
}
