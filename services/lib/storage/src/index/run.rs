//! A run of the index: an immutable file of sorted pairs.
//!
//! The file consists of a format header, the pages of pairs, a filter of the keys, and a table of
//! each page's first pair. Each page, the filter and the table end in a checksum. The filter takes
//! whatever space the other parts leave, which is none in a file of release 0.1.0.

use bytes::BufMut;

use crate::{
    BloomFilter, Directory, Format, Result,
    directory::OpenFile,
    disk::Access,
    format::{checksummed, verified},
};

const FORMAT: Format = Format { name: "index run", magic: *b"SLVGIRUN", version: 1 };

const PAIR_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = size_of::<u32>();
const PAGE_PAIRS: usize = 128;
const WRITE_BYTES: usize = 1 << 20;
/// The filter has one word for this many pairs.
const WORD_PAIRS: u64 = 5;
/// A run that would need a larger filter has none, so that memory does not grow with the index.
const FILTER_BYTES_MAX: u64 = 8 << 20;

/// A key and one of its values.
pub(super) type Pair = (u64, u64);

pub(super) struct Run {
    pub(super) id: u64,
    pub(super) pairs: u64,
    file: OpenFile,
    /// Each page's first pair, so that a search reads one page.
    fences: Vec<Pair>,
    filter: BloomFilter,
}

impl Run {
    pub(super) fn name(id: u64) -> String {
        format!("{id:020}.run")
    }

    /// Writes a run of `sorted` pairs, of which there are at most `pairs_max`.
    pub(super) fn write(
        directory: &Directory,
        id: u64,
        pairs_max: u64,
        mut sorted: impl Iterator<Item = Result<Pair>>,
    ) -> Result<Self> {
        let (mut pairs, mut filter) = (0, empty_filter(pairs_max));
        directory.publish(&Self::name(id), |file| {
            let (mut written, mut buffer, mut fences) = (0, FORMAT.header(), Vec::new());
            loop {
                let page = sorted.by_ref().take(PAGE_PAIRS).collect::<Result<Vec<_>>>()?;
                let Some(first) = page.first() else { break };
                fences.push(*first);
                for (key, _) in &page {
                    filter.insert(*key);
                }
                pairs += page.len() as u64;
                buffer.extend(encode(&page));
                if buffer.len() >= WRITE_BYTES {
                    file.write(written, &buffer)?;
                    written += buffer.len() as u64;
                    buffer.clear();
                }
            }
            buffer.extend(checksummed(filter.encode()));
            buffer.extend(encode(&fences));
            file.write(written, &buffer)
        })?;
        Self::open(directory, id, pairs)
    }

    pub(super) fn open(directory: &Directory, id: u64, pairs: u64) -> Result<Self> {
        let file = directory.open(&Self::name(id), Access::Read)?;
        file.check_format(FORMAT, &file.read(0, Format::HEADER_BYTES)?)?;
        let (fences, filter) = Self::read_summary(&file, pairs)?;
        Ok(Self { id, pairs, file, fences, filter })
    }

    /// Reads the file from its last page on, in order to find damage.
    pub(super) fn check_end(&self) -> Result<()> {
        Self::read_summary(&self.file, self.pairs)?;
        self.from((u64::MAX, u64::MAX)).try_for_each(|pair| pair.map(drop))
    }

    /// Reads the parts that follow the pages: each page's first pair, and the filter.
    fn read_summary(file: &OpenFile, pairs: u64) -> Result<(Vec<Pair>, BloomFilter)> {
        let pages = (pairs as usize).div_ceil(PAGE_PAIRS);
        let fences_start = file.size()?.saturating_sub(encoded_bytes(pages) as u64);
        let fences = read(file, fences_start, pages)?;
        let pages_bytes = pairs as usize * PAIR_BYTES + pages * CHECKSUM_BYTES;
        let filter_start = (Format::HEADER_BYTES + pages_bytes) as u64;
        let damaged = || file.corrupt(filter_start, "the filter does not match its checksum");
        let filter = match fences_start.checked_sub(filter_start) {
            Some(0) => BloomFilter::default(),
            Some(bytes) if bytes <= FILTER_BYTES_MAX + CHECKSUM_BYTES as u64 => {
                let stored = file.read(filter_start, bytes as usize)?;
                BloomFilter::decode(verified(&stored).ok_or_else(damaged)?)
            }
            _ => return Err(damaged()),
        };
        Ok((fences, filter))
    }

    /// Returns false only if the run has no pair with this key. It reads nothing from disk.
    pub(super) fn may_contain(&self, key: u64) -> bool {
        self.filter.may_contain(key)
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

/// Returns an empty filter for a run of up to this many `pairs`.
fn empty_filter(pairs: u64) -> BloomFilter {
    match pairs.div_ceil(WORD_PAIRS) {
        words if words * size_of::<u64>() as u64 > FILTER_BYTES_MAX => BloomFilter::default(),
        words => BloomFilter::with_words(words as usize),
    }
}

fn encoded_bytes(pairs: usize) -> usize {
    pairs * PAIR_BYTES + CHECKSUM_BYTES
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
    let decode =
        |&[key, value]: &[[u8; 8]; 2]| (u64::from_le_bytes(key), u64::from_le_bytes(value));
    Ok(bytes.as_chunks().0.as_chunks().0.iter().map(decode).collect())
}
