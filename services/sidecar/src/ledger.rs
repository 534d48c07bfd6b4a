//! A sidecar's ledger directory.
//!
//! ```text
//! chains/fabric-x-committer/   blocks that Fabric-X's sidecar wrote, if any: only ever read
//! selvage/                     the blocks after those, and a copy of the newest config block
//! ```

mod fabric_x;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use prost::Message;
use selvage_proto::common::Block;
use selvage_storage::{Directory, Format, Log, LogReader};

use self::fabric_x::BlockFiles;
use crate::{Chain, Error, Verified, blocking};

const INHERITED: &str = "chains/fabric-x-committer";
const OWN: &str = "selvage";
const BLOCKS: Format = Format { name: "sidecar ledger", magic: *b"SLVGLDGR", version: 1 };
const NEWEST_CONFIG_FILE: &str = "newest-config";
const NEWEST_CONFIG: Format = Format { name: "config block", magic: *b"SLVGNCFG", version: 1 };

/// A chain's blocks at rest, from block 0. Its calls may block.
pub trait Blocks: Send + Sync {
    /// How many there are.
    fn height(&self) -> u64;

    /// What is stored as block `number`, which is below the height.
    fn read(&self, number: u64) -> Result<Block, Error>;
}

/// The blocks that follow `chain`, as far as `blocks` reach now.
pub fn read_verified(
    blocks: Arc<dyn Blocks>,
    chain: Chain,
) -> impl Stream<Item = Result<Verified, Error>> + Send {
    let height = blocks.height();
    stream::try_unfold(chain, move |mut chain| {
        let (blocks, number) = (Arc::clone(&blocks), chain.next());
        blocking(move || {
            if number >= height {
                return Ok(None);
            }
            let block =
                chain.extend(blocks.read(number)?).map_err(|why| Error::Block(number, why))?;
            Ok(Some((block, chain)))
        })
    })
}

/// Reads a ledger directory of Fabric-X's sidecar, of ours, or of one after the other.
pub struct Ledger {
    path: PathBuf,
    inherited: Option<BlockFiles>,
    own: Option<LogReader>,
}

impl Ledger {
    /// The ledger in `path`, if there is one. It takes no lock and writes nothing.
    pub fn open(path: &Path) -> Result<Option<Self>, Error> {
        let inherited = match BlockFiles::open(&path.join(INHERITED))? {
            None => BlockFiles::open(path)?,
            found => found,
        };
        let own = match LogReader::open(&Directory::real(path).join(OWN), BLOCKS) {
            Err(error) if error.is_not_found() => None,
            opened => Some(opened?),
        };
        Ok((inherited.is_some() || own.is_some()).then(|| Self {
            path: path.into(),
            inherited,
            own,
        }))
    }

    /// The ledger directory that `directory` is a part of, if it is one that holds blocks.
    pub fn enclosing(directory: &Path) -> Option<&Path> {
        if directory.ends_with(INHERITED) {
            return directory.parent()?.parent();
        }
        let is_own = directory.ends_with(OWN)
            && LogReader::open(&Directory::real(directory), BLOCKS).is_ok();
        directory.parent().filter(|_| is_own)
    }

    fn inherited_height(&self) -> u64 {
        self.inherited.as_ref().map_or(0, BlockFiles::height)
    }
}

impl Blocks for Ledger {
    fn height(&self) -> u64 {
        self.inherited_height().max(self.own.as_ref().map_or(0, |own| own.numbers().end))
    }

    fn read(&self, number: u64) -> Result<Block, Error> {
        if let Some(inherited) = self.inherited.as_ref().filter(|files| number < files.height()) {
            return inherited.read(number);
        }
        let own = self.own.as_ref().map_or(Ok(None), |own| own.decode(number));
        let found = own.map_err(io::Error::other).and_then(|block| {
            block.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "its file is missing"))
        });
        found.map_err(|error| Error::ReadBlock(number, self.path.clone(), error))
    }
}

/// A ledger directory's one writer. A sync holds up neither appends nor reads.
pub(crate) struct LedgerWriter {
    directory: Directory,
    log: Log,
    newest_config: Mutex<Option<Block>>,
}

impl LedgerWriter {
    /// Opens or creates the ledger in `path`. Its reader sees each block once it is appended.
    pub(crate) fn open(path: &Path) -> Result<(Self, Ledger), Error> {
        let directory = Directory::real(path).join(OWN);
        let mut log = Log::open(&directory, BLOCKS)?;
        let inherited = BlockFiles::open(&path.join(INHERITED))?;
        let ledger = Ledger { path: path.into(), inherited, own: Some(log.reader().clone()) };
        // Fabric-X is ahead on a first takeover, and after it has had the directory back.
        if ledger.inherited_height() > log.reader().numbers().end {
            // A damaged end gives no height to carry on from.
            ledger.read(ledger.inherited_height() - 1)?;
            log.discard_before(ledger.inherited_height())?;
        }
        let newest_config = Mutex::new(directory.load(NEWEST_CONFIG_FILE, NEWEST_CONFIG)?);
        Ok((Self { directory, log, newest_config }, ledger))
    }

    /// Adds the next block.
    pub(crate) fn append(&self, block: &Block) -> Result<(), Error> {
        assert_eq!(number(block), self.log.reader().numbers().end, "blocks are added in order");
        self.log.append(&block.encode_to_vec())?;
        Ok(())
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        Ok(self.log.sync()?)
    }

    /// The newest config block that was ever kept here. It outlives a lost tail, and says where the
    /// orderers have moved to.
    pub(crate) fn newest_config(&self) -> Option<Block> {
        self.newest_config.lock().clone()
    }

    pub(crate) fn keep_config(&self, block: &Block) -> Result<(), Error> {
        let mut newest = self.newest_config.lock();
        if newest.as_ref().is_none_or(|newest| number(newest) < number(block)) {
            self.directory.save(NEWEST_CONFIG_FILE, NEWEST_CONFIG, block)?;
            *newest = Some(block.clone());
        }
        Ok(())
    }
}

/// The number in a block's header.
pub(crate) fn number(block: &Block) -> u64 {
    block.header.as_ref().map_or(0, |header| header.number)
}
