//! The files that give a replica its id and tie it to one founding of a chain. Every function
//! performs blocking I/O.
//!
//! A replica's id is random, and is stored beside its journal so that the two are lost together.
//! The id of the founding replica identifies the chain. Two foundings with the same keys have the
//! same block 0 but different histories, so their replicas must never mix.

use selvage_core::State;
use selvage_identity::ChainIdentity;
use selvage_proto::selvage::v1::raft::{
    Bounds, LogId, Membership, Replica, Snapshot, Vote, membership::Voters,
};
use selvage_storage::{self as storage, BlockReader, Directory, Format};

use crate::{
    Error, FORMAT_LEVEL,
    raft::{Journal, Machine},
    setup::Setup,
};

const REPLICA: Format = Format { name: "replica", magic: *b"SLVGRPLC", version: 1 };
const REPLICA_FILE: &str = "replica";
const FOUNDING: Format = Format { name: "founding", magic: *b"SLVGFNDG", version: 1 };
const FOUNDING_FILE: &str = "founding";

/// Loads the replica's id and its chain's founder. On a new volume it first creates them.
pub(crate) fn record(setup: &Setup, journal: &Journal) -> Result<Replica, Error> {
    match stored(&setup.directory)? {
        Some(record) => Ok(record),
        None if journal.is_blank() => save(setup, Replica { id: setup.fresh_id(), founder: 0 }),
        None => Err(missing_record(setup).into()),
    }
}

/// Reads the file with the replica's id, in order to find damage.
pub(crate) fn check_record(setup: &Setup) -> storage::Result<()> {
    stored(&setup.directory)?.map(drop).ok_or_else(|| missing_record(setup))
}

fn missing_record(setup: &Setup) -> storage::Error {
    storage::Error::Missing(Journal::directory(setup).path().join(REPLICA_FILE))
}

/// Loads the id and founder of the replica in a chain's `directory`, if there is one.
pub(crate) fn stored(directory: &Directory) -> storage::Result<Option<Replica>> {
    directory.join("journal").load(REPLICA_FILE, REPLICA)
}

pub(crate) fn save(setup: &Setup, record: Replica) -> Result<Replica, Error> {
    Journal::directory(setup).save(REPLICA_FILE, REPLICA, &record)?;
    Ok(record)
}

/// Returns the id of the founder of the chain in `directory`, or `None` if no replica there has
/// joined a chain.
pub(crate) fn founder(directory: &Directory) -> storage::Result<Option<u64>> {
    Ok(stored(directory)?.map(|record| record.founder).filter(|founder| *founder != 0))
}

/// Returns whether a chain's `directory` holds no data that a founding would overwrite. Damaged
/// files count as data.
pub(crate) fn is_vacant(directory: &Directory) -> bool {
    let entries = Journal::salvage(&directory.join("journal")).map(|it| it.0.numbers().count());
    let blocks = BlockReader::open(&directory.join("blocks")).map(|blocks| blocks.height());
    matches!(founder(directory), Ok(None))
        && entries.map_or_else(|error| error.is_not_found(), |entries| entries == 0)
        && blocks.map_or_else(|error| error.is_not_found(), |blocks| blocks <= 1)
}

/// Sets up the vacant `directory` as the first replica of a new chain, with this `id` and
/// `address`.
pub(crate) fn found(
    directory: &Directory,
    identity: &ChainIdentity,
    id: u64,
    address: &str,
) -> storage::Result<()> {
    begin(directory, State::new(identity.genesis(), identity.namespace()).snapshot(), id, address)
}

/// Creates a journal in `directory` for a chain that starts from `state`, with this replica as its
/// only member.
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
    // This file is written last, so that an interrupted founding can be run again.
    journal.save(REPLICA_FILE, REPLICA, &Replica { id, founder: id })
}

/// Returns whether the `identity` directory has the marker that says its chain has been founded.
pub(crate) fn is_noted(identity: &Directory) -> storage::Result<bool> {
    Ok(identity.inode(FOUNDING_FILE)?.is_some())
}

/// Writes that marker. It is stored with the identity so that it outlives the chain's volumes.
pub(crate) fn write_marker(identity: &Directory, founder: u64) -> storage::Result<()> {
    identity.save(FOUNDING_FILE, FOUNDING, &founder)
}
