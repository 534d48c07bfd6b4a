//! Reads the block files of Fabric-X's sidecar in place, without using its index.
//!
//! A file is a sequence of records, with no header or checksum. A record is a varint length,
//! followed by the block's number, data hash, previous hash, entries and metadata slots, with no
//! field tags. The first record of each file shows at which block the file begins.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use prost::encoding::decode_varint;
use selvage_ledger::BlockNumber;
use selvage_proto::{
    MESSAGE_BYTES_MAX,
    common::{Block, BlockData, BlockHeader, BlockMetadata},
};

use crate::Error;

const PREFIX: &str = "blockfile_";
/// The largest plausible record. A block arrived in one gRPC message, and has since gained one
/// status byte for each entry.
const RECORD_BYTES_MAX: u64 = 2 * MESSAGE_BYTES_MAX as u64;
const VARINT_BYTES_MAX: u64 = 10;
/// How many files' record tables are cached.
const TABLES_MAX: usize = 8;

pub(super) struct BlockFiles {
    /// The number of the first block and the path of each file that holds a block.
    files: Vec<(u64, PathBuf)>,
    directory: PathBuf,
    height: u64,
    tables: Mutex<VecDeque<(usize, Arc<Table>)>>,
}

/// The positions of the complete records in one file.
struct Table {
    file: File,
    /// The offset and length of each record's content.
    records: Vec<(u64, u32)>,
    /// What follows the last complete record.
    rest: Rest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rest {
    Nothing,
    /// An incomplete record, as a crash during a write leaves it.
    Torn,
    Damaged,
}

impl BlockFiles {
    /// Opens the block files in `directory`, or returns `None` if it has none. This reads the start
    /// of each file, and scans the whole of the last.
    pub(super) fn open(directory: &Path) -> Result<Option<Self>, Error> {
        let paths = list(directory).map_err(|error| Error::Read(directory.into(), error))?;
        let Some(last) = paths.last() else { return Ok(None) };
        let mut files = Vec::new();
        for path in &paths {
            let first = first_number(path).map_err(|error| Error::Read(path.clone(), error))?;
            files.extend(first.map(|first| (first, path.clone())));
        }
        let mut this =
            Self { files, directory: directory.into(), height: 0, tables: Mutex::default() };

        // If the very first record of the last file is torn, that file is not in `files`. The
        // height then comes from the file before it.
        let scan =
            |path: &PathBuf| Table::scan(path).map_err(|error| Error::Read(path.clone(), error));
        let mut rest = scan(last)?.rest;
        if let Some((first, path)) = this.files.last() {
            let table = scan(path)?;
            this.height = first.saturating_add(table.records.len() as u64);
            if path != last && table.rest != Rest::Nothing {
                rest = Rest::Damaged;
            }
        }
        match rest {
            Rest::Nothing => {}
            Rest::Torn => tracing::warn!(
                "{} ends in the middle of block {}, as after a crash: that block is left out",
                last.display(),
                this.height,
            ),
            // The damaged block is counted, so that a reader fails when it reaches that block, with
            // an error that names it.
            Rest::Damaged => this.height = this.height.saturating_add(1),
        }
        Ok(Some(this))
    }

    pub(super) fn height(&self) -> u64 {
        self.height
    }

    pub(super) fn read(&self, number: BlockNumber) -> Result<Block, Error> {
        let begun = self.files.partition_point(|(first, _)| *first <= number.0);
        let Some(index) = begun.checked_sub(1) else {
            let missing = io::Error::new(ErrorKind::NotFound, "no block file begins with it");
            return Err(Error::ReadBlock(number, self.directory.clone(), missing));
        };
        let (first, path) = &self.files[index];
        let block = self.table(index).and_then(|table| table.read((number.0 - first) as usize));
        block.map_err(|error| Error::ReadBlock(number, path.clone(), error))
    }

    fn table(&self, index: usize) -> io::Result<Arc<Table>> {
        if let Some((_, table)) = self.tables.lock().iter().find(|(cached, _)| *cached == index) {
            return Ok(Arc::clone(table));
        }
        let table = Arc::new(Table::scan(&self.files[index].1)?);
        let mut tables = self.tables.lock();
        tables.push_front((index, Arc::clone(&table)));
        tables.truncate(TABLES_MAX);
        Ok(table)
    }
}

impl Table {
    fn scan(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let (size, mut reader, mut records) =
            (file.metadata()?.len(), BufReader::new(&file), Vec::new());
        let mut offset = 0;
        let rest = loop {
            if offset == size {
                break Rest::Nothing;
            }
            let Some((length, prefix)) = varint(&mut reader)? else {
                break if size - offset < VARINT_BYTES_MAX { Rest::Torn } else { Rest::Damaged };
            };
            offset += prefix;
            if length > RECORD_BYTES_MAX {
                break Rest::Damaged;
            }
            if length == 0 || offset + length > size {
                let mut content = Vec::new();
                reader.take(RECORD_BYTES_MAX).read_to_end(&mut content)?;
                break Rest::of(length, content.into());
            }
            records.push((offset, length as u32));
            offset += length;
            reader.seek_relative(length as i64)?;
        };
        Ok(Self { file, records, rest })
    }

    fn read(&self, index: usize) -> io::Result<Block> {
        let damaged = |what| io::Error::new(ErrorKind::InvalidData, what);
        let (offset, length) = *self.records.get(index).ok_or_else(|| match self.rest {
            Rest::Nothing => damaged("the file ends before it, and no other begins with it"),
            Rest::Torn => damaged("its record is cut short"),
            Rest::Damaged => damaged("its record's length is damaged"),
        })?;
        let mut record = vec![0; length as usize];
        self.file.read_exact_at(&mut record, offset)?;
        let mut record = Bytes::from(record);
        parse(&mut record)
            .filter(|_| record.is_empty())
            .ok_or_else(|| damaged("its record is damaged"))
    }
}

impl Rest {
    /// Distinguishes a torn write from damage, given a record `length` that is zero or runs past
    /// the end of the file, and the `content` after it. Mistaking damage for a torn write would
    /// silently drop every later block.
    fn of(length: u64, mut content: Bytes) -> Self {
        let torn = match length {
            // A file system may extend a file with zeros before it writes the data.
            0 => content.iter().all(|byte| *byte == 0),
            _ => parse(&mut content).is_none(),
        };
        if torn { Self::Torn } else { Self::Damaged }
    }
}

/// Returns the paths of the block files in order, or an empty list if the directory does not exist.
fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries?,
    };
    let mut numbered = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u64>().ok());
        numbered.extend(number.map(|number| (number, entry.path())));
    }
    numbered.sort();
    Ok(numbered.into_iter().map(|(_, path)| path).collect())
}

/// Returns the number of the first block in the file at `path`, if it has one.
fn first_number(path: &Path) -> io::Result<Option<u64>> {
    let mut reader = BufReader::with_capacity(2 * VARINT_BYTES_MAX as usize, File::open(path)?);
    match varint(&mut reader)? {
        Some((1.., _)) => Ok(varint(&mut reader)?.map(|(number, _)| number)),
        _ => Ok(None),
    }
}

/// Reads a varint, and returns its value and its size in bytes. Returns `None` if it is incomplete
/// or too long.
fn varint(reader: &mut impl BufRead) -> io::Result<Option<(u64, u64)>> {
    let mut bytes = Vec::new();
    for byte in reader.take(VARINT_BYTES_MAX).bytes() {
        bytes.push(byte?);
        if bytes.last() < Some(&0x80) {
            break;
        }
    }
    Ok(decode_varint(&mut &bytes[..]).ok().map(|value| (value, bytes.len() as u64)))
}

/// Decodes one block from the front of `record`, and advances `record` past it.
fn parse(record: &mut Bytes) -> Option<Block> {
    fn bytes(record: &mut Bytes) -> Option<Bytes> {
        let length = usize::try_from(decode_varint(record).ok()?).ok()?;
        (length <= record.remaining()).then(|| record.split_to(length))
    }
    fn list(record: &mut Bytes) -> Option<Vec<Bytes>> {
        (0..decode_varint(record).ok()?).map(|_| bytes(record)).collect()
    }
    let number = decode_varint(record).ok()?;
    let (data_hash, previous_hash) = (bytes(record)?, bytes(record)?);
    Some(Block {
        header: Some(BlockHeader { number, previous_hash, data_hash }),
        data: Some(BlockData { data: list(record)? }),
        metadata: Some(BlockMetadata { metadata: list(record)? }),
    })
}

#[cfg(test)]
mod tests;
