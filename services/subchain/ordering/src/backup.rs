//! Writing and reading backups, and turning one into the first replica of a restored chain.
//!
//! A backup is laid out like a chain's directory, without the journal and the index, and with its
//! erasable values as an archive has them. Its blocks and
//! rejections are append-only. Its `state` file holds the accepted events that were not yet in a
//! block or rejected, and is written last. An interrupted backup is therefore still the previous
//! backup, with some extra blocks.
//!
//! The methods of [`Writer`] and [`Reader`] perform blocking I/O.

mod pending;
mod pruning;
mod reader;
mod restore;
mod restore_values;
mod value_reader;
mod value_writer;

use std::{ops::Range, path::Path};

use bytes::Bytes;
use prost::Message;
use selvage_core::{id_of, level};
use selvage_proto::{common::Block, selvage::v1::ValueBatch};
use selvage_storage::{BlockStore, Directory, Format, Log, Result, disk::Lock};

use self::pruning::Pruning;
use crate::{
    Chain, Error, FORMAT_LEVEL, Unavailable,
    chain_store::{REJECTIONS, redact_record},
    ledger::ReplicaLedger,
};

pub use self::{
    reader::{Reader, holds_archive, may_be_pruned},
    restore_values::RestoredValues,
    value_reader::ValueReader,
    value_writer::ValueWriter,
};
pub use selvage_proto::selvage::v1::raft::{Backfill, Extent, Rejection, Snapshot};

/// A backup's version is the format level of its chain.
const STATE: Format = Format { name: "backup state", magic: *b"SLVGBKUP", version: FORMAT_LEVEL };
const STATE_FILE: &str = "state";
/// The subdirectory for a backup's objects that can be changed and deleted.
pub const VALUES_DIRECTORY: &str = "values";

impl ReplicaLedger {
    /// Returns the applied state, as a backup or an archive holds it.
    pub(crate) fn backup_state(&self) -> Snapshot {
        let namespace = self.setup.identity.namespace().into();
        Snapshot { declaration: None, namespace, ..self.state().snapshot() }
    }
}

impl Chain {
    /// Returns the state that a backup must reach in order to hold every event acknowledged so far.
    pub async fn backup_state(&self) -> std::result::Result<Snapshot, Unavailable> {
        Ok(self.synced_replica().await?.ledger.backup_state())
    }

    /// Returns the next batch of blocks and rejections for a backup that already `has` some.
    pub async fn backup_records(&self, has: Extent) -> std::result::Result<Backfill, Unavailable> {
        let replica = self.synced_replica().await?;
        replica.ledger.read(move |it| it.chain_store.backfill(has, it.chain_store.extent())).await
    }

    /// Returns the erasable values and the deletions of the first few of `blocks`.
    pub async fn backup_values(
        &self,
        blocks: Range<u64>,
    ) -> std::result::Result<ValueBatch, Unavailable> {
        let replica = self.synced_replica().await?;
        let end = blocks.end.min(replica.ledger.state().head.height).max(blocks.start);
        replica.ledger.read(move |it| it.chain_store.values.whole_batch(blocks.start..end)).await
    }
}

/// The exclusive writer of a backup. It does not verify blocks, so the caller must.
pub struct Writer {
    directory: Directory,
    blocks: BlockStore,
    rejections: Log,
    pruning: Option<Pruning>,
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
        Ok(Self { directory, blocks, rejections, pruning: None })
    }

    /// Returns how many blocks and rejections the backup holds.
    pub fn extent(&self) -> Extent {
        Extent { blocks: self.blocks.height(), rejections: self.rejections.reader().numbers().end }
    }

    /// Returns a reader of the backup's current contents.
    pub fn reader(&self) -> Result<Reader> {
        let (blocks, rejections) = (self.blocks.reader(), self.rejections.reader().clone());
        let state = self.directory.load(STATE_FILE, STATE)?;
        Ok(Reader::of_files(self.directory.path(), blocks, Some(rejections), state))
    }

    /// Adds the next block.
    pub fn add_block(&mut self, block: &Block) -> std::result::Result<(), Error> {
        self.blocks.append(block)?;
        self.prune_after(block.encoded_len())
    }

    /// Adds the next rejection.
    pub fn add_rejection(&self, rejection: &Rejection) -> Result<()> {
        self.rejections.append(&rejection.encode_to_vec()).map(drop)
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

/// Encodes `rejection` without its event's text. `namespace` is the namespace of the chain's events.
pub fn redacted(rejection: &Rejection, namespace: &str) -> Bytes {
    let record = rejection.encode_to_vec().into();
    redact_record(Some(&record), namespace).map_or(record, Bytes::from)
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
