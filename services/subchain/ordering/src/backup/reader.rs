//! Reading a copy of a chain: a backup, an archive or a replica's volume. Every function performs
//! blocking I/O.

use std::path::{Path, PathBuf};

use prost::Message;
use selvage_archive::{self as archive, Access, Archive, Bucket, Contents, Kind, is_url};
use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;
use selvage_storage::{self as storage, BlockReader, BlockStore, Directory, LogReader};

use super::{
    Extent, Rejection, STATE, STATE_FILE, Snapshot, VALUES_DIRECTORY, ValueReader, pending,
};
use crate::{
    Error,
    chain_store::{REJECTIONS, pruned::OUTLINES_DIRECTORY},
};

/// The first pack of an archive. A block store's files have an extension.
const FIRST_PACK: &str = "blocks/00000000000000000000";

/// A reader of the intact part of a copy. It takes no lock and writes nothing.
pub struct Reader {
    records: Records,
    /// The state that is not in the blocks and rejections: that of a backup or an archive, or the
    /// result of replaying a replica's journal.
    pub state: Option<Snapshot>,
    /// Whether the blocks may end early because of damage.
    pub has_damaged_blocks: bool,
    /// The errors that made parts of the copy unreadable.
    pub damage: Vec<Error>,
}

enum Records {
    Files { path: PathBuf, blocks: BlockReader, rejections: Option<LogReader> },
    Archive(Contents),
}

/// Returns whether `path` is the directory of one chain in an archive.
pub fn holds_archive(path: &Path) -> bool {
    path.join("heads").is_dir() || path.join(FIRST_PACK).is_file()
}

/// Returns whether `path` is the directory of a replica that may have pruned blocks.
pub fn may_be_pruned(path: &Path) -> bool {
    path.join(OUTLINES_DIRECTORY).is_dir()
}

impl Reader {
    /// Opens the copy of the chain `name` at `location`, which is a URL or a directory. The copy may
    /// be `location` itself, or be `name` within it. Returns `None` if there is none.
    pub fn find(location: &Path, name: &str) -> Result<Option<Self>, Error> {
        if let Some(archive) = Self::find_archive(location, name)? {
            return Ok(Some(archive));
        }
        let paths = [location.join(name), location.into()];
        paths.iter().find(|it| it.join("blocks").is_dir()).map(|it| Self::open(it)).transpose()
    }

    /// Opens a copy like [`Self::find`], but only if it is an archive.
    pub fn find_archive(location: &Path, name: &str) -> Result<Option<Self>, Error> {
        let buckets = if is_url(location) {
            let bucket = Bucket::open(&location.to_string_lossy(), &Access::from_environment())?;
            vec![bucket.join(name), bucket]
        } else {
            let paths = [location.join(name), location.into()];
            paths.iter().filter(|it| holds_archive(it)).map(|it| Bucket::directory(it)).collect()
        };
        for archive in buckets.into_iter().map(Archive::new) {
            let (contents, damage) = match archive.contents() {
                Ok(contents) if contents.is_empty() => continue,
                Ok(contents) => (contents.clone(), contents.require_head().err()),
                Err(error) if error.is_damage() => (archive.salvage()?, Some(error)),
                Err(error) => return Err(error.into()),
            };
            let (has_damaged_blocks, damage) = (damage.is_some(), damage.map(Error::from));
            let damage = Vec::from_iter(damage);
            return Ok(Some(Self { has_damaged_blocks, damage, ..Self::of_archive(contents) }));
        }
        Ok(None)
    }

    /// Returns a reader of an archive's `contents`.
    pub fn of_archive(contents: Contents) -> Self {
        Self::intact(contents.state().cloned(), Records::Archive(contents))
    }

    pub(super) fn of_files(
        path: &Path,
        blocks: BlockReader,
        rejections: Option<LogReader>,
        state: Option<Snapshot>,
    ) -> Self {
        Self::intact(state, Records::Files { path: path.into(), blocks, rejections })
    }

    fn intact(state: Option<Snapshot>, records: Records) -> Self {
        Self { records, state, has_damaged_blocks: false, damage: Vec::new() }
    }

    /// Opens the backup or the replica's chain directory at `path`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let directory = Directory::real(path);
        let (blocks, damage) = match may_be_pruned(path) {
            true => BlockReader::salvage_partial(&directory.join("blocks"), BlockStore::FORMAT)?,
            false => BlockReader::salvage(&directory.join("blocks"))?,
        };
        let (has_damaged_blocks, mut damage) = (damage.is_some(), Vec::from_iter(damage));
        let rejections = LogReader::open(&directory.join("rejections"), REJECTIONS);
        let rejections = rejections.map_err(|error| damage.push(error)).ok();
        let state = match path.join("journal").is_dir() {
            true => pending::replay(&directory.join("journal"), &mut damage).map(Some),
            false => directory.load(STATE_FILE, STATE),
        };
        let state = state.map_err(|error| damage.push(error)).ok().flatten();
        // A file from a later release is not damaged, so it must fail the call and not be skipped.
        if let Some(at) = damage.iter().position(|it| matches!(it, storage::Error::Newer { .. })) {
            return Err(damage.swap_remove(at).into());
        }
        let damage = damage.into_iter().map(Error::from).collect();
        Ok(Self { has_damaged_blocks, damage, ..Self::of_files(path, blocks, rejections, state) })
    }

    /// Returns the archive's contents, if the copy is an archive.
    pub fn archive(&self) -> Option<&Contents> {
        if let Records::Archive(contents) = &self.records { Some(contents) } else { None }
    }

    /// Returns the place of the copy's objects that can be changed and deleted.
    pub fn values(&self) -> Bucket {
        match &self.records {
            Records::Files { path, .. } => Bucket::directory(path).join(VALUES_DIRECTORY),
            Records::Archive(contents) => contents.archive().values(),
        }
    }

    /// Opens the copy's erasable values.
    pub fn value_reader(&self) -> Result<ValueReader, Error> {
        let height = self.extent().blocks;
        let own = match &self.records {
            Records::Files { path, .. } => ValueReader::of_replica(path, height)?,
            Records::Archive(_) => None,
        };
        own.map_or_else(|| ValueReader::of_objects(self.values(), height), Ok)
    }

    /// Returns how many blocks and rejections the copy holds, including pruned ones.
    pub fn extent(&self) -> Extent {
        match &self.records {
            Records::Files { blocks, rejections, .. } => Extent {
                blocks: blocks.height(),
                rejections: rejections.as_ref().map_or(0, |log| log.numbers().end),
            },
            Records::Archive(it) => {
                Extent { blocks: it.count(Kind::Blocks), rejections: it.count(Kind::Rejections) }
            }
        }
    }

    /// Reads block `number`, or returns `None` if it is past the end.
    pub fn block(&self, number: BlockNumber) -> Result<Option<Block>, Error> {
        match &self.records {
            Records::Files { path, blocks, .. } if number < blocks.first() => {
                Err(Error::Pruned(path.clone(), number.0))
            }
            Records::Files { blocks, .. } => Ok(blocks.read(number)?),
            Records::Archive(contents) => decode(contents, Kind::Blocks, number.0),
        }
    }

    /// Names the directory or the object from which block `number` has just been read.
    pub fn place_of(&self, number: BlockNumber) -> String {
        match &self.records {
            Records::Files { path, .. } => path.display().to_string(),
            Records::Archive(contents) => contents.url_of(Kind::Blocks, number.0),
        }
    }

    /// Reads rejection `number`, or returns `None` if it is past the end.
    pub fn rejection(&self, number: u64) -> Result<Option<Rejection>, Error> {
        match &self.records {
            Records::Files { rejections: Some(log), .. } => Ok(log.decode(number)?),
            Records::Files { rejections: None, .. } => Ok(None),
            Records::Archive(contents) => decode(contents, Kind::Rejections, number),
        }
    }
}

pub(super) fn decode<M: Message + Default>(
    contents: &Contents,
    kind: Kind,
    number: u64,
) -> Result<Option<M>, Error> {
    let damaged = |_| archive::Error::Damaged(contents.url_of(kind, number), "a record is invalid");
    Ok(contents.read(kind, number)?.map(M::decode).transpose().map_err(damaged)?)
}
