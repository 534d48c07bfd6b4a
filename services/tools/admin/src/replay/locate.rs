//! Finds and opens the ledger that the user's path refers to.

use std::{
    fs,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use selvage_archive::is_url;
use selvage_ledger::BlockNumber;
use selvage_ordering::{
    backup::{Reader, may_be_pruned},
    is_chain_name,
};
use selvage_proto::{MESSAGE_BYTES_MAX, common::Block};
use selvage_sidecar::{Blocks, Error, LedgerReader};
use selvage_storage::{BlockReader, BlockStore, Directory};

/// How many levels below the given directory to search for a ledger.
const DEPTH_MAX: usize = 3;
/// The largest block file. A block arrived in one message, and may since have gained a status byte
/// per entry.
const BLOCK_FILE_BYTES_MAX: u64 = 2 * MESSAGE_BYTES_MAX as u64;

type LocatedLedger = (PathBuf, Arc<dyn Blocks>);

/// Opens the archive of `chain` at `path`, the ledger at `path`, the only ledger below it, or the
/// ledger that contains it.
pub(super) fn ledger(path: &Path, chain: &str) -> anyhow::Result<LocatedLedger> {
    ensure!(is_chain_name(chain), selvage_ordering::Error::Name(chain.into()));
    if let Some(mut reader) = Reader::find_archive(path, chain)? {
        // Without its head, an archive may end early, and the replay would seem complete.
        reader.damage.pop().map_or(Ok(()), Err)?;
        ensure!(reader.extent().blocks > 0, "the archive {} holds no blocks", path.display());
        let place =
            path.to_str().and_then(|url| url.strip_prefix("file://")).map_or(path, Path::new);
        return Ok((place.into(), Arc::new(ArchivedBlocks { place: place.into(), reader })));
    }
    ensure!(
        !is_url(path),
        "{} holds no archive of a chain named {chain:?}; set --chain",
        path.display()
    );
    let shown = path.display();
    let real = path.canonicalize().with_context(|| format!("cannot open the ledger {shown}"))?;
    let mut found = Vec::new();
    search(&enclosing_ledger(&real), DEPTH_MAX, &mut found)?;
    if let [(first, _), (second, _), ..] = &found[..] {
        bail!(
            "{shown} holds several ledgers, such as {} and {}; name one",
            first.display(),
            second.display()
        );
    }
    let (directory, blocks) = found.pop().with_context(|| {
        format!(
            "{shown} is not a ledger: expected a sidecar's ledger directory (with chains/ or selvage/ \
             in it), a directory of files from 000000.block on, or an archive of the chain {chain:?}"
        )
    })?;
    ensure!(blocks.height() > 0, "the ledger {} holds no blocks", directory.display());
    Ok((directory, blocks))
}

/// Returns the ledger directory that contains `path`, if `path` is a block file or one of a
/// ledger's subdirectories. Otherwise returns `path`.
fn enclosing_ledger(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_block_file =
        path.is_file() && (name.starts_with("blockfile_") || name.ends_with(".block"));
    let directory = path.parent().filter(|_| is_block_file).unwrap_or(path);
    LedgerReader::enclosing(directory).unwrap_or(directory).into()
}

/// Collects the ledgers at or below `directory`. It stops at the second, which already shows that
/// the path is ambiguous.
fn search(directory: &Path, depth: usize, found: &mut Vec<LocatedLedger>) -> Result<(), Error> {
    if !directory.is_dir() {
        return Ok(());
    }
    let blocks = match open(directory) {
        // Skip unreadable subdirectories, such as lost+found at the top of a volume.
        Err(Error::Read(_, error))
            if depth < DEPTH_MAX && error.kind() == ErrorKind::PermissionDenied =>
        {
            None
        }
        opened => opened?,
    };
    if let Some(blocks) = blocks {
        found.push((directory.into(), blocks));
    } else if let Some(depth) = depth.checked_sub(1) {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if found.len() < 2 {
                search(&entry.path(), depth, found)?;
            }
        }
    }
    Ok(())
}

fn open(directory: &Path) -> Result<Option<Arc<dyn Blocks>>, Error> {
    if let Some(ledger) = LedgerReader::open(directory)? {
        return Ok(Some(Arc::new(ledger)));
    }
    let numbered =
        NumberedFiles::open(directory).map_err(|error| Error::Read(directory.into(), error))?;
    if let Some(files) = numbered {
        return Ok(Some(Arc::new(files)));
    }
    if !directory.ends_with("blocks") {
        return Ok(None);
    }
    let partial = || BlockReader::open_partial(&Directory::real(directory), BlockStore::FORMAT);
    if directory.parent().is_some_and(may_be_pruned) && partial().is_ok_and(|it| it.first().0 > 0) {
        return Err(Error::Pruned(BlockNumber::GENESIS, directory.into()));
    }
    match BlockReader::open(&Directory::real(directory)) {
        Err(error) if error.is_not_found() => Ok(None),
        reader => {
            Ok(Some(Arc::new(ReplicaBlocks { directory: directory.into(), reader: reader? })))
        }
    }
}

/// A directory with one marshalled block in each `NNNNNN.block`.
struct NumberedFiles {
    directory: PathBuf,
    /// The width to which the numbers in file names are padded with zeros.
    digits: usize,
    height: u64,
}

impl NumberedFiles {
    /// Opens the directory if it has block files. The height comes from the highest number, so a
    /// missing file is reported when the replay reaches it.
    fn open(directory: &Path) -> io::Result<Option<Self>> {
        let (mut digits, mut height) = (usize::MAX, 0);
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name();
            if let Some(stem) = name.to_str().and_then(|name| name.strip_suffix(".block"))
                && let Ok(number) = stem.parse::<u64>()
            {
                (digits, height) = (digits.min(stem.len()), height.max(number.saturating_add(1)));
            }
        }
        Ok((height > 0).then(|| Self { directory: directory.into(), digits, height }))
    }
}

impl Blocks for NumberedFiles {
    fn height(&self) -> u64 {
        self.height
    }

    fn read(&self, number: BlockNumber) -> Result<Block, Error> {
        let path = self.directory.join(format!("{number:0digits$}.block", digits = self.digits));
        let read = || {
            let (file, mut bytes) = (fs::File::open(&path)?, Vec::new());
            if file.metadata()?.len() > BLOCK_FILE_BYTES_MAX {
                return Err(io::Error::other(format!("it has over {BLOCK_FILE_BYTES_MAX} bytes")));
            }
            (&file).read_to_end(&mut bytes)?;
            Ok(selvage_proto::decode(bytes.into())?)
        };
        read().map_err(|error| Error::ReadBlock(number, path.clone(), error))
    }
}

/// A chain's archive.
struct ArchivedBlocks {
    place: PathBuf,
    reader: Reader,
}

impl Blocks for ArchivedBlocks {
    fn height(&self) -> u64 {
        self.reader.extent().blocks
    }

    fn read(&self, number: BlockNumber) -> Result<Block, Error> {
        let block = self.reader.block(number).map_err(io::Error::other);
        let block = block.and_then(|block| block.ok_or_else(|| ErrorKind::NotFound.into()));
        block.map_err(|error| Error::ReadBlock(number, self.place.clone(), error))
    }
}

/// The block store of a replica of Selvage's ordering service.
struct ReplicaBlocks {
    directory: PathBuf,
    reader: BlockReader,
}

impl Blocks for ReplicaBlocks {
    fn height(&self) -> u64 {
        self.reader.height()
    }

    fn read(&self, number: BlockNumber) -> Result<Block, Error> {
        let block = self.reader.read(number).map_err(io::Error::other);
        let block = block.and_then(|block| block.ok_or_else(|| ErrorKind::NotFound.into()));
        block.map_err(|error| Error::ReadBlock(number, self.directory.clone(), error))
    }
}
