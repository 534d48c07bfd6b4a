//! Writing and reading backups, and turning one into the first replica of a restored chain.
//!
//! A backup is laid out like a chain's directory, without the journal and the index. Its blocks and
//! rejections are append-only. Its `state` file holds the accepted events that were not yet in a
//! block or rejected, and is written last. An interrupted backup is therefore still the previous
//! backup, with some extra blocks.
//!
//! The methods of [`Writer`] and [`Reader`] perform blocking I/O.

mod pending;
mod restore;

use std::path::Path;

use selvage_core::{id_of, level};
use selvage_proto::common::Block;
use selvage_storage::{
    BlockReader, BlockStore, Directory, Error, Format, Log, LogReader, Result, disk::Lock,
};

use crate::{
    Chain, FORMAT_LEVEL, Unavailable,
    chain_store::{REJECTIONS, redact_record},
};

pub use selvage_proto::selvage::v1::raft::{Backfill, Extent, Rejection, Snapshot};

/// A backup's version is the format level of its chain.
const STATE: Format = Format { name: "backup state", magic: *b"SLVGBKUP", version: FORMAT_LEVEL };
const STATE_FILE: &str = "state";

impl Chain {
    /// Returns the state that a backup must reach in order to hold every event acknowledged so far.
    pub async fn backup_state(&self) -> std::result::Result<Snapshot, Unavailable> {
        let replica = self.synced_replica().await?;
        let namespace = self.identity().namespace().into();
        Ok(Snapshot { declaration: None, namespace, ..replica.ledger.state().snapshot() })
    }

    /// Returns the next batch of blocks and rejections for a backup that already `has` some.
    pub async fn backup_records(&self, has: Extent) -> std::result::Result<Backfill, Unavailable> {
        let replica = self.synced_replica().await?;
        replica.ledger.read(move |it| it.chain_store.backfill(has, it.chain_store.extent())).await
    }
}

/// The exclusive writer of a backup. It does not verify blocks, so the caller must.
pub struct Writer {
    directory: Directory,
    blocks: BlockStore,
    rejections: Log,
}

/// A reader of the intact part of a backup or of a replica's volume. It takes no lock and writes
/// nothing.
pub struct Reader {
    /// The blocks that can be read.
    pub blocks: BlockReader,
    rejections: Option<LogReader>,
    /// The state that is not in the blocks and rejections: a backup's `state` file, or the result
    /// of replaying a replica's journal.
    pub state: Option<Snapshot>,
    /// Whether `blocks` ends early because later blocks are damaged.
    pub has_damaged_blocks: bool,
    /// The errors that made parts of the directory unreadable.
    pub damage: Vec<Error>,
}

/// How a restored chain starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The chain accepts events at once.
    Open,
    /// The chain is locked down until it is resumed through REST.
    Locked,
    /// The chain is locked down until the admin service declares otherwise.
    Declared,
}

impl Writer {
    /// Opens or creates the backup in `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let directory = Directory::real(path);
        let blocks = BlockStore::open(&directory.join("blocks"))?;
        let rejections = Log::open(&directory.join("rejections"), REJECTIONS)?;
        Ok(Self { directory, blocks, rejections })
    }

    /// Returns how many blocks and rejections the backup holds.
    pub fn extent(&self) -> Extent {
        Extent { blocks: self.blocks.height(), rejections: self.rejections.reader().numbers().end }
    }

    /// Returns a reader of the backup's current contents.
    pub fn reader(&self) -> Result<Reader> {
        Ok(Reader {
            blocks: self.blocks.reader(),
            rejections: Some(self.rejections.reader().clone()),
            state: self.directory.load(STATE_FILE, STATE)?,
            has_damaged_blocks: false,
            damage: Vec::new(),
        })
    }

    /// Adds the next block.
    pub fn add_block(&self, block: &Block) -> Result<()> {
        self.blocks.append(block)
    }

    /// Adds the next rejection.
    pub fn add_rejection(&self, rejection: &Rejection) -> Result<()> {
        self.rejections.append(&prost::Message::encode_to_vec(rejection)).map(drop)
    }

    /// Removes the event's text from every rejection that still has it. `namespace` is the
    /// namespace of the chain's events.
    pub fn redact_rejections(&mut self, namespace: &str) -> Result<()> {
        self.rejections.rewrite(|record| redact_record(record, namespace))
    }

    /// Syncs the records and then saves `state`, which completes the backup.
    pub fn finish(&self, state: &Snapshot) -> Result<()> {
        self.sync()?;
        self.directory.save(
            STATE_FILE,
            Format { version: level::from_field(state.format_level), ..STATE },
            state,
        )
    }

    fn sync(&self) -> Result<()> {
        self.blocks.sync().and_then(|()| self.rejections.sync())
    }
}

impl Reader {
    /// Opens the backup or the replica's chain directory at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let directory = Directory::real(path);
        let (blocks, damage) = BlockReader::salvage(&directory.join("blocks"))?;
        let (has_damaged_blocks, mut damage) = (damage.is_some(), Vec::from_iter(damage));
        let rejections = LogReader::open(&directory.join("rejections"), REJECTIONS);
        let rejections = rejections.map_err(|error| damage.push(error)).ok();
        let state = match path.join("journal").is_dir() {
            true => pending::replay(&directory.join("journal"), &mut damage).map(Some),
            false => directory.load(STATE_FILE, STATE),
        };
        let state = state.map_err(|error| damage.push(error));
        // A file from a later release is not damaged, so it must fail the call and not be skipped.
        if let Some(newer) = damage.iter().position(|it| matches!(it, Error::Newer { .. })) {
            return Err(damage.swap_remove(newer));
        }
        Ok(Self { blocks, rejections, state: state.ok().flatten(), has_damaged_blocks, damage })
    }

    /// Returns how many rejections the directory holds.
    pub fn rejections(&self) -> u64 {
        self.rejections.as_ref().map_or(0, |log| log.numbers().end)
    }

    /// Reads rejection `number`, if the directory holds it.
    pub fn rejection(&self, number: u64) -> Result<Option<Rejection>> {
        self.rejections.as_ref().map_or(Ok(None), |log| log.decode(number))
    }
}

/// If `path` is a replica's chain directory, locks it so that the replica cannot start. Fails if
/// the replica is running.
pub fn hold_replica(path: &Path) -> Result<Option<Lock>> {
    let journal = path.join("journal");
    journal.is_dir().then(|| Directory::real(journal).own()).transpose()
}

/// Returns whether two records are copies of the same rejection. Either may be redacted.
pub fn is_same_rejection(ours: &Rejection, theirs: &Rejection) -> bool {
    (id_of(&ours.envelope), ours.time_micros) == (id_of(&theirs.envelope), theirs.time_micros)
}
