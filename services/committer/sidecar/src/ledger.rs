//! Reads and writes a sidecar's ledger directory.
//!
//! ```text
//! chains/fabric-x-committer/   blocks that Fabric-X's sidecar wrote, if any: only ever read
//! selvage/                     the blocks after those, and a copy of the newest config block
//! selvage/outlines/            what is kept of the blocks that have been pruned
//! damaged-1/                   a former `selvage/` that was found damaged: never read or deleted
//! ```

mod fabric_x;
pub(crate) mod outline;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use prost::Message;
use selvage_config::Ledger;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::common::Block;
use selvage_storage::{BlockReader, BlockStore, Directory, Format, Log, LogReader, Segment};
use selvage_task::blocking;
use selvage_telemetry::Causes;

use self::{
    fabric_x::BlockFiles,
    outline::{Outline, Stored},
};
use crate::{ChainVerifier, Error, Position, Verified};

const INHERITED: &str = "chains/fabric-x-committer";
const OWN: &str = "selvage";
const BLOCKS: Format = Format { name: "sidecar ledger", magic: *b"SLVGLDGR", version: 1 };
const OUTLINES_DIRECTORY: &str = "outlines";
const OUTLINES: Format = Format { name: "sidecar outlines", magic: *b"SLVGLDOL", version: 1 };
const NEWEST_CONFIG_FILE: &str = "newest-config";
const NEWEST_CONFIG: Format = Format { name: "config block", magic: *b"SLVGNCFG", version: 1 };

/// A stored copy of a chain's blocks, starting at block 0. Its methods may perform blocking I/O.
pub trait Blocks: Send + Sync {
    /// Returns the number of blocks.
    fn height(&self) -> u64;

    /// Reads block `number`, which must be below the height. The block is not verified.
    fn read(&self, number: BlockNumber) -> Result<Block, Error>;
}

/// Streams and verifies the blocks from `chain`'s next block up to the current height of `blocks`.
pub fn read_verified(
    blocks: Arc<dyn Blocks>,
    chain: ChainVerifier,
) -> impl Stream<Item = Result<Verified, Error>> + Send {
    let height = blocks.height();
    stream::try_unfold(chain, move |mut chain| {
        let (blocks, number) = (Arc::clone(&blocks), chain.next());
        blocking(move || {
            if !number.is_within(height) {
                return Ok(None);
            }
            let block =
                chain.extend(blocks.read(number)?).map_err(|why| Error::Block(number, why))?;
            Ok(Some((block, chain)))
        })
    })
}

/// Reads a ledger directory that was written by Fabric-X's sidecar, by Selvage's, or by one after
/// the other.
pub struct LedgerReader {
    path: PathBuf,
    /// The block files that Fabric-X's sidecar wrote.
    inherited: Option<BlockFiles>,
    /// The blocks that Selvage's sidecar wrote.
    own: Option<BlockReader>,
    /// The outlines of the oldest of those, including all that have been pruned.
    outlines: Option<LogReader>,
    /// Whether this process is the sidecar that writes the ledger, and can therefore repair it.
    can_repair: bool,
}

impl LedgerReader {
    /// Opens the ledger in `path` for reading, or returns `None` if there is none. This takes no
    /// lock and writes nothing.
    pub fn open(path: &Path) -> Result<Option<Self>, Error> {
        let inherited = match BlockFiles::open(&path.join(INHERITED))? {
            None => BlockFiles::open(path)?,
            found => found,
        };
        let own = match BlockReader::open_partial(&Directory::real(path).join(OWN), BLOCKS) {
            Err(error) if error.is_not_found() => None,
            opened => Some(opened?),
        };
        let outlines = match LogReader::open(&outlines_directory(path), OUTLINES) {
            Err(error) if error.is_not_found() => None,
            opened => Some(opened?),
        };
        let exists = inherited.is_some() || own.is_some();
        Ok(exists.then(|| Self { path: path.into(), inherited, own, outlines, can_repair: false }))
    }

    /// Returns the ledger directory that contains `directory`, if `directory` is one of a ledger's
    /// two block directories.
    pub fn enclosing(directory: &Path) -> Option<&Path> {
        if directory.ends_with(INHERITED) {
            return directory.parent()?.parent();
        }
        let is_own = directory.ends_with(OWN)
            && BlockReader::open_partial(&Directory::real(directory), BLOCKS).is_ok();
        directory.parent().filter(|_| is_own)
    }

    /// Opens whatever can still be read of the running sidecar's damaged ledger in `path`.
    pub(crate) fn salvage(path: &Path) -> Result<Self, Error> {
        let own = BlockReader::salvage_partial(&Directory::real(path).join(OWN), BLOCKS);
        let outlines = LogReader::salvage(&outlines_directory(path), OUTLINES);
        Ok(Self {
            own: own.ok().map(|(reader, _)| reader),
            outlines: outlines.ok().map(|(reader, _)| reader),
            ..Self::inherited(path)?
        })
    }

    /// Creates a reader for the running sidecar's ledger in `path`, without the blocks that Selvage
    /// wrote.
    pub(crate) fn inherited(path: &Path) -> Result<Self, Error> {
        let inherited = BlockFiles::open(&path.join(INHERITED))?;
        Ok(Self { path: path.into(), inherited, own: None, outlines: None, can_repair: true })
    }

    /// Returns how many of the ledger's blocks are in Fabric-X's files.
    pub(crate) fn inherited_height(&self) -> u64 {
        self.inherited.as_ref().map_or(0, BlockFiles::height)
    }

    /// Returns how many blocks have been pruned.
    pub(crate) fn pruned(&self) -> u64 {
        self.own.as_ref().map_or(0, |own| own.first().0.saturating_sub(self.inherited_height()))
    }

    /// Lists the oldest segments that can be pruned while at least `keep_bytes` of blocks remain.
    pub(crate) fn excess(&self, keep_bytes: u64) -> Result<Vec<Segment>, Error> {
        Ok(self.own.as_ref().map_or(Ok(Vec::new()), |own| own.log().excess(keep_bytes))?)
    }

    /// Returns the position before block `next`, which must not exceed the height.
    pub(crate) fn position(&self, next: BlockNumber) -> Result<Position, Error> {
        Position::before(next, |number| self.stored(number))
    }

    /// Reads the outline of block `number`, if one has been written.
    pub(crate) fn outline(&self, number: BlockNumber) -> Result<Option<Stored>, Error> {
        let outline = self.outlines.as_ref().map_or(Ok(None), |it| it.decode::<Outline>(number.0));
        Ok(outline.map_err(|error| self.unreadable(number, error))?.map(Stored::from))
    }

    /// Reads block `number`, or its outline if it has been pruned.
    pub(crate) fn stored(&self, number: BlockNumber) -> Result<Stored, Error> {
        if let Some(inherited) =
            self.inherited.as_ref().filter(|files| number.is_within(files.height()))
        {
            return inherited.read(number).map(Stored::Whole);
        }
        let own = self.own.as_ref().map_or(Ok(None), |own| own.read(number));
        if let Some(block) = own.map_err(|error| self.unreadable(number, error))? {
            return Ok(Stored::Whole(block));
        }
        self.outline(number)?.ok_or_else(|| {
            let missing = io::Error::new(io::ErrorKind::NotFound, "its file is missing");
            let error = Error::ReadBlock(number, self.path.clone(), missing);
            let is_lost = self.can_repair && number.is_within(self.height());
            if is_lost { Error::Damaged(error.into()) } else { error }
        })
    }

    fn unreadable(&self, number: BlockNumber, error: selvage_storage::Error) -> Error {
        match self.can_repair {
            true => Error::of_own_ledger(error),
            false => Error::ReadBlock(number, self.path.clone(), io::Error::other(error)),
        }
    }
}

impl Blocks for LedgerReader {
    fn height(&self) -> u64 {
        self.inherited_height().max(self.own.as_ref().map_or(0, BlockReader::height))
    }

    fn read(&self, number: BlockNumber) -> Result<Block, Error> {
        match self.stored(number)? {
            Stored::Whole(block) => Ok(block),
            Stored::Pruned(_) => Err(Error::Pruned(number, self.path.clone())),
        }
    }
}

/// The only writer of a ledger directory. A sync blocks neither appends nor reads.
pub(crate) struct LedgerWriter {
    directory: Directory,
    blocks: BlockStore,
    /// The outlines, unless the ledger has never had a bound.
    outlines: Option<Mutex<Log>>,
}

impl LedgerWriter {
    /// Opens or creates the ledger. The returned reader sees each block as soon as it is appended.
    pub(crate) fn open(settings: &Ledger) -> Result<(Self, LedgerReader), Error> {
        let Ledger { path, keep_bytes, segment_bytes } = settings;
        let failed = |directory: &Directory, error| match directory.path().is_dir() {
            true => Error::of_own_ledger(error),
            false => error.into(),
        };
        let directory = Directory::real(path).join(OWN);
        let mut blocks = BlockStore::open_partial(&directory, BLOCKS)
            .map_err(|error| failed(&directory, error))?
            .with_segment_bytes(segment_bytes.0.try_into().unwrap_or(u32::MAX));
        let place = outlines_directory(path);
        let mut outlines = (keep_bytes.is_some() || place.path().exists())
            .then(|| Log::open(&place, OUTLINES).map_err(|error| failed(&place, error)))
            .transpose()?;
        let ledger = LedgerReader {
            own: Some(blocks.reader()),
            outlines: outlines.as_ref().map(|it| it.reader().clone()),
            ..LedgerReader::inherited(path)?
        };
        // Fabric-X's files have more blocks than ours on the first start after a migration, and
        // again if Fabric-X has used the directory since. Continue after their last block.
        let after_inherited = BlockNumber::after(ledger.inherited_height());
        if let Some(last) =
            after_inherited.previous().filter(|last| !last.is_within(blocks.height()))
        {
            // If that block is damaged, the height of Fabric-X's files is not reliable, so fail.
            ledger.read(last)?;
            blocks.discard_before(after_inherited)?;
        }
        if let Some(outlines) = &mut outlines {
            outlines.discard_before(after_inherited.0)?;
            // Only synced blocks get outlines, so no crash can take them.
            if outlines.reader().numbers().end > ledger.height() {
                return Err(Error::Damaged("its newest files are missing".into()));
            }
        }
        let first = blocks.reader().first();
        if let Some(last_pruned) = first.previous().filter(|_| first > after_inherited) {
            ledger.stored(after_inherited)?;
            ledger.stored(last_pruned)?;
        }
        Ok((Self { directory, blocks, outlines: outlines.map(Mutex::new) }, ledger))
    }

    /// Verifies the blocks before `end` that have no outline yet, and makes their outlines durable.
    /// The blocks must be in closed segments.
    pub(crate) fn outline_before(
        &self,
        ledger: &LedgerReader,
        end: BlockNumber,
    ) -> Result<(), Error> {
        let outlines = self.outlines.as_ref().expect("a bounded ledger has outlines").lock();
        let next = BlockNumber::after(outlines.reader().numbers().end);
        if next >= end {
            return Ok(());
        }
        let mut chain = ledger.position(next)?.chain;
        for number in (next.0..end.0).map(BlockNumber) {
            let block =
                chain.extend(ledger.read(number)?).map_err(|why| Error::Block(number, why))?;
            outlines.append(&Outline::of(block).encode_to_vec())?;
        }
        Ok(outlines.sync()?)
    }

    /// Deletes the segments before `end`, after [`Self::outline_before`] has succeeded for it.
    pub(crate) fn prune_before(&self, end: BlockNumber) -> Result<(), Error> {
        // If the outlines were written but their sync failed, this fails too.
        self.outlines.as_ref().expect("a bounded ledger has outlines").lock().sync()?;
        Ok(self.blocks.log().prune(end.0)?)
    }

    /// Appends the next block.
    pub(crate) fn append(&self, block: &Block) -> Result<(), Error> {
        let next = BlockNumber::after(self.blocks.height());
        assert_eq!(block::number(block), next, "blocks are added in order");
        Ok(self.blocks.append(block)?)
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        Ok(self.blocks.sync()?)
    }

    /// Stores `block` for [`newest_config`].
    pub(crate) fn keep_config(&self, block: &Block) -> Result<(), Error> {
        Ok(self.directory.save(NEWEST_CONFIG_FILE, NEWEST_CONFIG, block)?)
    }
}

fn outlines_directory(path: &Path) -> Directory {
    Directory::real(path).join(OWN).join(OUTLINES_DIRECTORY)
}

/// Reads the newest config block that was saved in the ledger in `path`. The file survives the loss
/// of the ledger's last blocks, so the sidecar still finds orderers that have moved. A damaged file
/// is ignored, because the ledger also holds that block.
pub(crate) fn newest_config(path: &Path) -> Result<Option<Block>, Error> {
    match Directory::real(path).join(OWN).load(NEWEST_CONFIG_FILE, NEWEST_CONFIG) {
        Err(error @ selvage_storage::Error::Corrupt { .. }) => {
            tracing::warn!("{}; it will be written again", Causes(&error));
            Ok(None)
        }
        Err(error) if error.is_not_found() => Ok(None),
        loaded => Ok(loaded?),
    }
}

/// Renames the directory `selvage/` in `path` to the first unused `damaged-N/`, and returns its new
/// path.
pub(crate) fn set_aside(path: &Path) -> Result<PathBuf, Error> {
    let _lock = Directory::real(path).join(OWN).own()?;
    let mut names = (1..).map(|count: u32| path.join(format!("damaged-{count}")));
    let aside = names.find(|name| !name.exists()).expect("the names are endless");
    fs::rename(path.join(OWN), &aside).map_err(|error| Error::Write(aside.clone(), error))?;
    Ok(aside)
}
