//! Who a replica is, and which chain it belongs to. Every call blocks.
//!
//! A replica's id is random and lives beside its journal, so that the two are lost together. The
//! founder's id names the chain: two foundings with the same keys have the same block 0 but are
//! different histories, and their replicas must never mix.

use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Bounds, LogId, Membership, Replica, Snapshot, Vote, membership::Voters},
};
use selvage_storage::{self as storage, BlockReader, Directory, Format};

use crate::{
    Error, FORMAT_LEVEL,
    raft::{Journal, Machine},
    setup::Setup,
    state::State,
};

const REPLICA: Format = Format { name: "replica", magic: *b"SLVGRPLC", version: 1 };
const REPLICA_FILE: &str = "replica";
const FOUNDING: Format = Format { name: "founding", magic: *b"SLVGFNDG", version: 1 };
const FOUNDING_FILE: &str = "founding";

/// The replica's record, which a new volume gets now.
pub(crate) fn record(setup: &Setup, journal: &Journal) -> Result<Replica, Error> {
    match stored(&setup.directory)? {
        Some(record) => Ok(record),
        None if journal.is_blank() => save(setup, Replica { id: setup.fresh_id(), founder: 0 }),
        None => {
            Err(storage::Error::Missing(Journal::directory(setup).path().join(REPLICA_FILE)).into())
        }
    }
}

/// The record of the replica in a chain's `directory`, if there is one.
pub(crate) fn stored(directory: &Directory) -> storage::Result<Option<Replica>> {
    directory.join("journal").load(REPLICA_FILE, REPLICA)
}

pub(crate) fn save(setup: &Setup, record: Replica) -> Result<Replica, Error> {
    Journal::directory(setup).save(REPLICA_FILE, REPLICA, &record)?;
    Ok(record)
}

/// The founder of the chain in `directory`, unless its replica is missing or empty.
pub(crate) fn founder(directory: &Directory) -> storage::Result<Option<u64>> {
    Ok(stored(directory)?.map(|record| record.founder).filter(|founder| *founder != 0))
}

/// Whether a chain's `directory` holds nothing that a founding would spoil. Damage is something.
pub(crate) fn is_vacant(directory: &Directory) -> bool {
    let entries = Journal::salvage(&directory.join("journal")).map(|it| it.0.numbers().count());
    let blocks = BlockReader::open(&directory.join("blocks")).map(|blocks| blocks.height());
    matches!(founder(directory), Ok(None))
        && entries.map_or_else(|error| error.is_not_found(), |entries| entries == 0)
        && blocks.map_or_else(|error| error.is_not_found(), |blocks| blocks <= 1)
}

/// Makes the vacant `directory` the first replica of a new chain, with this `id` and `address`.
pub(crate) fn found(
    directory: &Directory,
    genesis: &Block,
    id: u64,
    address: &str,
) -> storage::Result<()> {
    begin(directory, State::new(genesis).snapshot(), id, address)
}

/// Gives a chain's `directory` the journal of its only member, which starts from `state`.
pub(crate) fn begin(
    directory: &Directory,
    state: Snapshot,
    id: u64,
    address: &str,
) -> storage::Result<()> {
    let applied = Some(LogId { term: 1, leader: id, index: 1 });
    let membership = Membership {
        voters: vec![Voters { ids: vec![id] }],
        addresses: [(id, address.into())].into(),
    };
    let snapshot = Snapshot {
        applied,
        membership_id: applied,
        membership: Some(membership),
        format_level: FORMAT_LEVEL,
        ..state
    };
    let (journal, vote) =
        (directory.join("journal"), Vote { term: 1, leader: id, committed: true });
    let _owner = Journal::begin(&journal, &Bounds { vote: Some(vote), purged: applied })?;
    Machine::begin(&journal, &snapshot)?;
    // This comes last, so that a founding which was cut short can be run again.
    journal.save(REPLICA_FILE, REPLICA, &Replica { id, founder: id })
}

/// Whether the directory of a chain's `identity` notes that the chain has been founded.
pub(crate) fn is_noted(identity: &Directory) -> storage::Result<bool> {
    Ok(identity.inode(FOUNDING_FILE)?.is_some())
}

/// Notes that there, where it outlives the chain's volumes.
pub(crate) fn note(identity: &Directory, founder: u64) -> storage::Result<()> {
    identity.save(FOUNDING_FILE, FOUNDING, &founder)
}
