//! Outlines: what a replica keeps of the blocks that it has pruned. This module performs no I/O.
//!
//! With its outlines, a replica needs the archive only to show an old event's text. It can recognise
//! a repeated id, check a nonce, and rebuild its index and its transparency log without it.

use bytes::Bytes;
use prost::Message;
use selvage_core::{id_of, rejection};
use selvage_event::{ANCHOR_ID_PREFIX, Content, GROUP_ID_PREFIX, Owner, SYSTEM_ID_PREFIX};
use selvage_ledger::{BlockNumber, Hash, Height, block, stamp};
use selvage_policy::last_config_index;
use selvage_proof::LogEntry;
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Outline, outline},
};
use sha2::{Digest, Sha256};

use super::keys::{KeyKind, entry_keys, position};
use crate::{EventVerdict, Verdict};

const DIGEST_BYTES: usize = 16;

/// What is known of an entry whose block has been pruned.
pub(crate) struct PrunedEntry {
    pub(crate) at: Height,
    pub(crate) owner: Owner,
    fingerprint: Option<u64>,
    group_id: Option<String>,
}

impl PrunedEntry {
    /// Returns the entry at `at` of the outlined block, if it has this id.
    pub(super) fn find(outline: &Outline, at: Height, id: &str) -> Option<Self> {
        let entry = outline.entries.get(at.index as usize)?;
        entry.id_checks.contains(&KeyKind::Id.check(id)).then_some(())?;
        let outline::Owner { name, organisation } =
            outline.owners.get(entry.owner as usize)?.clone();
        let (fingerprint, group_id) = (entry.fingerprint, entry.group_id.clone());
        Some(Self { at, owner: Owner { name, organisation }, fingerprint, group_id })
    }

    pub(crate) fn has_fingerprint(&self, wanted: &Hash) -> bool {
        self.fingerprint == Some(shorten(wanted))
    }

    pub(crate) fn verdict(self) -> EventVerdict {
        EventVerdict { verdict: Verdict::Ordered(self.at), group_id: self.group_id }
    }
}

/// Returns the outline of an encoded block, or `None` if it is no block.
pub(crate) fn of(record: &Bytes, namespace: &str) -> Option<Outline> {
    let block = Block::decode(record.clone()).ok()?;
    let (mut owners, mut entries) = (Vec::new(), Vec::new());
    let mut is_needed = block::number(&block) == BlockNumber::GENESIS;
    for entry in block::entries(&block) {
        let (id, content) = (id_of(entry), Content::read(entry, namespace));
        let Owner { name, organisation } = rejection::owner(&content);
        let owner = outline::Owner { name, organisation };
        let place = owners.iter().rposition(|it| *it == owner).unwrap_or_else(|| {
            owners.push(owner);
            owners.len() - 1
        });
        let ids = content.members().iter().map(|event| &*event.id).chain([id]);
        entries.push(outline::Entry {
            keys: entry_keys(id, &content).collect(),
            id_checks: ids.map(|id| KeyKind::Id.check(id)).collect(),
            fingerprint: rejection::fingerprint(entry, &content).as_ref().map(shorten),
            owner: place as u32,
            group_id: id.starts_with(GROUP_ID_PREFIX).then(|| id.into()),
        });
        is_needed |= is_needed_to_run(id);
    }
    Some(Outline {
        number: block::number(&block).0,
        log_entry: Bytes::from_owner(LogEntry::of(&block)?.0),
        digest: Bytes::from_owner(digest(record)),
        time_micros: stamp::read(&block).map_or(0, |stamp| stamp.time_micros),
        last_config: last_config_index(&block).map_or(0, |number| number.0),
        owners,
        entries,
        // The block is decoded from a copy, so that it does not keep its whole pack in memory.
        whole: is_needed.then(|| Block::decode(&record[..]).ok()).flatten(),
    })
}

/// Returns whether the entry with this id is one of the chain's rare records of its own affairs, such
/// as a config, a change of the rules or a peer's new key. Their blocks are kept whole.
fn is_needed_to_run(id: &str) -> bool {
    id.starts_with(SYSTEM_ID_PREFIX)
        && ![GROUP_ID_PREFIX, ANCHOR_ID_PREFIX].iter().any(|prefix| id.starts_with(prefix))
}

/// Returns whether `record` is the block of which this is the outline.
pub(super) fn fits(outline: &Outline, record: &[u8]) -> bool {
    outline.digest == digest(record)[..]
}

/// Returns the outlined block's entry in the transparency log.
pub(super) fn log_entry(outline: &Outline) -> LogEntry {
    LogEntry(outline.log_entry[..].try_into().unwrap_or([0; 64]))
}

/// Returns the outlined block's hash.
pub(super) fn hash(outline: &Outline) -> Hash {
    let entry = log_entry(outline);
    std::array::from_fn(|byte| entry.0[byte])
}

/// Iterates over the outlined block's keys in the index, each with its value.
pub(super) fn pairs(outline: &Outline) -> impl Iterator<Item = (u64, u64)> {
    let entries = (0..).zip(&outline.entries).flat_map(|(index, entry)| {
        let at = position(Height::new(BlockNumber(outline.number), index));
        entry.keys.iter().map(move |key| (*key, at))
    });
    entries.chain([(KeyKind::BlockHash.key(hash(outline)), outline.number)])
}

fn digest(record: &[u8]) -> [u8; DIGEST_BYTES] {
    let hash = Sha256::digest(record);
    std::array::from_fn(|byte| hash[byte])
}

fn shorten(hash: &Hash) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|byte| hash[byte]))
}
