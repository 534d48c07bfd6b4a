//! [`Writer`], which adds records to an archive.

use std::sync::Arc;

use bytes::Bytes;
use selvage_ledger::{envelope, for_each_field};
use selvage_proto::selvage::v1::raft::Snapshot;

use crate::{
    Contents, Kind, Pack, Result,
    codec::{ENTRIES, PACK_BYTES_MAX},
    contents::Head,
    object,
};

/// Adds records to an archive. The caller must first have checked that the archive is a prefix of
/// its chain, with [`Contents::last_records`]. After an error, the writer must be dropped.
pub struct Writer {
    contents: Contents,
    genesis_hash: Bytes,
    pack_bytes: usize,
    /// For each [`Kind`], the records after the last pack, and their size.
    tails: [(Pack, usize); 2],
}

impl Writer {
    /// The usual size of a pack's records. Reading one block takes a download of its whole pack.
    pub const PACK_BYTES: usize = 4 << 20;

    /// Starts to add to `contents`, for the chain whose block 0 has the hash `genesis_hash`. A pack
    /// is created whenever `pack_bytes` of records have been added. An empty archive is claimed for
    /// the chain first.
    pub fn new(contents: Contents, genesis_hash: &[u8], pack_bytes: usize) -> Result<Self> {
        contents.require_chain(genesis_hash)?;
        let tails = Kind::ALL.map(|kind| {
            let (first, tail) = (contents.packed(kind), &contents.head.tails[kind as usize]);
            let records = Vec::from_iter((first..).map_while(|number| tail.get(number).cloned()));
            let bytes = records.iter().map(Bytes::len).sum();
            (Pack { first, records }, bytes)
        });
        let genesis_hash = Bytes::copy_from_slice(genesis_hash);
        let mut writer =
            Self { contents, genesis_hash, pack_bytes: pack_bytes.min(PACK_BYTES_MAX), tails };
        writer.contents.archive.require_conditional_writes()?;
        if writer.contents.is_empty() {
            writer.write_head(None)?;
        }
        Ok(writer)
    }

    /// Returns how many records of `kind` the archive will hold after a commit.
    pub fn count(&self, kind: Kind) -> u64 {
        self.tails[kind as usize].0.end()
    }

    /// Adds the next record of `kind`.
    pub fn push(&mut self, kind: Kind, record: Bytes) -> Result<()> {
        let (tail, bytes) = &mut self.tails[kind as usize];
        *bytes += record.len();
        // A config block is sealed together with the next block, so a chain never ends with one.
        let is_full = *bytes >= self.pack_bytes && !(kind == Kind::Blocks && is_config(&record));
        tail.records.push(record);
        if is_full {
            object::create_compressed(
                &self.contents.archive.packs(kind),
                tail.first,
                tail.compress(kind),
            )?;
            self.contents.packed[kind as usize] = tail.end();
            (*tail, *bytes) = (Pack { first: tail.end(), records: Vec::new() }, 0);
        }
        Ok(())
    }

    /// Stores the records that are not in a pack, and `state`, unless nothing has changed. Then it
    /// deletes the older heads. Returns what the archive now holds.
    pub fn commit(mut self, state: Snapshot) -> Result<Contents> {
        let purge_height = |state: &Snapshot| state.values.unwrap_or_default().purge_height;
        if purge_height(&state) > self.contents.state().map_or(0, purge_height) {
            // The draft of a head holds the values of the events that were pending.
            self.contents.archive.heads().delete_drafts()?;
        }
        self.write_head(Some(state))?;
        let Contents { archive, generations, .. } = &mut self.contents;
        for superseded in generations.drain(..generations.len() - 1) {
            archive.heads().delete(&object::name(superseded))?;
        }
        Ok(self.contents)
    }

    fn write_head(&mut self, state: Option<Snapshot>) -> Result<()> {
        let tails = self.tails.each_ref().map(|(tail, _)| tail.clone());
        let head = Head { genesis_hash: self.genesis_hash.clone(), tails, state };
        if head != *self.contents.head {
            let generation = self.contents.generations.last().map_or(0, |it| it.saturating_add(1));
            object::create_compressed(&self.contents.archive.heads(), generation, head.compress())?;
            self.contents.generations.push(generation);
            self.contents.head = Arc::new(head);
        }
        Ok(())
    }
}

fn is_config(block: &[u8]) -> bool {
    let mut is_config = false;
    for_each_field(block, ENTRIES, &mut |entry| is_config |= envelope::is_config(entry));
    is_config
}
