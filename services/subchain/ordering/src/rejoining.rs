//! Recovering a replica that damage has stopped, without an administrator.
//!
//! The replica no longer knows what it has acknowledged or voted for, so it must never run under
//! its id again. It sets its journal aside and restarts as an empty replica, which the leader adds
//! like any other. To Raft, the old replica has crashed permanently.
//!
//! This happens only once the others have shown that they have a leader and a majority without this
//! replica, so the chain cannot need the files that are set aside. Intact blocks and rejections are
//! kept, because they are final.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use selvage_proto::selvage::v1::{
    ReplicaStatus,
    raft::{Forward, Replica, Request, forward::Work, request::Call},
};
use selvage_storage::{self as storage, Directory, Format};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use crate::{
    Error, Phase, chain_store::pruned::OUTLINES_DIRECTORY, founding, raft::Journal, setup::Setup,
    transport::PROBE_TIMEOUT, volume::Volume,
};

/// This marker in the journal's directory means that the other files there must be set aside.
const MARK_FILE: &str = "rejoining";
const MARK: Format = Format { name: "rejoining mark", magic: *b"SLVGRJON", version: 1 };
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Waits until the chain can do without this stopped replica, and then turns it into an empty one.
/// For a chain's only replica it waits forever.
pub(crate) async fn begin(setup: &Arc<Setup>, open_files: &TaskTracker, damage: &Error) {
    let damaged = match damage {
        Error::Storage(error) => error.damaged_path().map(Path::to_owned),
        _ => None,
    };
    loop {
        sleep(RETRY_PAUSE).await;
        let own = Arc::clone(setup);
        let (record, is_abandoned) = blocking(move || {
            (founding::stored(&own.directory).ok().flatten(), Volume::is_abandoned(&own))
        })
        .await;
        let record = record.filter(|record| record.founder != 0);
        // An abandoned replica may hold events that the chain lacks, so its files must stay.
        if is_abandoned || !others_have_quorum(setup, record).await {
            continue;
        }
        let (own, damaged, open) = (Arc::clone(setup), damaged.clone(), open_files.token());
        match blocking(move || (set_aside(&own, damaged.as_deref(), record.is_some()), open).0)
            .await
        {
            Ok(()) => break,
            Err(error) => tracing::error!(chain = setup.name, "cannot rejoin: {}", Causes(&error)),
        }
    }
    setup.metrics.repairs.inc();
    tracing::warn!(
        chain = setup.name,
        "the replica has set its damaged files aside, and rejoins under a new id"
    );
}

/// Returns whether a majority of the voters are up to date with a leader that has a quorum right
/// now. This replica cannot count towards either, because it answers none of Raft's calls.
async fn others_have_quorum(setup: &Setup, own: Option<Replica>) -> bool {
    let call = async |address: &str, target, caller, call| {
        let request = Request { target, caller, call: Some(call), ..Request::default() };
        setup.call_replica(address, request, PROBE_TIMEOUT).await.ok()
    };
    let addresses: BTreeSet<_> =
        setup.peers().into_iter().chain(setup.reported_members.lock().clone()).collect();
    let answers = join_all(addresses.iter().map(|address| call(address, None, 0, Call::Probe(()))));
    let statuses: BTreeMap<_, _> = (addresses.iter().zip(answers.await))
        .filter_map(|(address, answer)| Some((address, answer?.status?)))
        .collect();
    let is_healthy = |status: &&ReplicaStatus| {
        matches!(status.phase(), Phase::Active | Phase::Lockdown)
            && own.is_none_or(|own| own.founder == status.founder_id)
    };
    let healthy: Vec<_> = statuses.values().filter(is_healthy).collect();
    let Some(leader) = healthy.iter().find(|it| it.replica_id == it.leader_id) else {
        return false;
    };
    let voters: Vec<_> = leader.members.iter().filter(|member| member.voter).collect();
    let follows =
        |id| healthy.iter().any(|it| it.replica_id == id && it.leader_id == leader.leader_id);
    if 2 * voters.iter().filter(|voter| follows(voter.replica_id)).count() <= voters.len() {
        return false;
    }
    // If this replica cannot read its own id, it must be one of the members that report no id. If
    // the chain has no such member, it has been restored without this replica.
    let is_stopped = |address| statuses.get(address).is_some_and(|status| status.replica_id == 0);
    let stopped = leader.members.iter().filter(|member| is_stopped(&member.address));
    let ids: Vec<_> = match own {
        Some(own) => vec![own.id],
        None => stopped.map(|member| member.replica_id).collect(),
    };
    // The statuses may be seconds old, so a read barrier confirms them. It needs fresh answers from
    // a quorum, and the leader refuses it to a replica that an administrator has abandoned.
    let target = Some(Replica { id: leader.replica_id, founder: leader.founder_id });
    let barrier = || Call::Forward(Forward { work: Some(Work::Barrier(())) });
    let answers =
        join_all(ids.iter().map(|id| call(&leader.leader_address, target, *id, barrier())));
    !ids.is_empty() && answers.await.iter().all(|it| it.as_ref().is_some_and(|answer| answer.ok))
}

/// Sets aside the blocks or rejections from the `damaged` file on, and marks the journal to be set
/// aside. Unless `knows_its_chain` is set, all blocks and rejections go, because they may be from
/// another founding. Performs blocking I/O.
fn set_aside(setup: &Setup, damaged: Option<&Path>, knows_its_chain: bool) -> storage::Result<()> {
    let journal = Journal::directory(setup);
    let _owner = journal.own()?;
    let outlines = setup.directory.join(OUTLINES_DIRECTORY);
    // Blocks cannot be kept without the outlines of all the blocks before them.
    let loses_outlines = damaged.is_some_and(|path| path.starts_with(outlines.path()));
    for directory in stores(setup) {
        let _owner = directory.own()?;
        let loses_all =
            !knows_its_chain || (loses_outlines && directory.path().ends_with("blocks"));
        let first = damaged.and_then(|path| path.strip_prefix(directory.path()).ok()?.to_str());
        directory.set_aside(|name| loses_all || first.is_some_and(|first| name >= first))?;
    }
    journal.save(MARK_FILE, MARK, &())
}

/// Sets the journal aside if [`begin`] has marked it. Every start calls this first, so a crash
/// never leaves a replica running on part of its old journal. Performs blocking I/O.
pub(crate) fn resume(setup: &Setup) -> storage::Result<()> {
    let journal = Journal::directory(setup);
    if journal.inode(MARK_FILE)?.is_some() {
        let _owner = journal.own()?;
        journal.set_aside(|name| name != MARK_FILE)?;
        journal.remove(MARK_FILE)?;
    }
    Ok(())
}

/// Deletes the files that were set aside, which may hold the text of rejected events. Call it once
/// the replica is ready. Performs blocking I/O.
pub(crate) fn finish(setup: &Setup) -> storage::Result<()> {
    // Two tasks may call this, and neither must find a file gone that it has just listed.
    static REMOVING: Mutex<()> = Mutex::new(());
    let _alone = REMOVING.lock();
    Journal::directory(setup).remove_set_aside()?;
    stores(setup).try_for_each(|directory| match directory.remove_set_aside() {
        // Only a chain with erasable values has a value log.
        Err(error) if error.is_not_found() => Ok(()),
        removed => removed,
    })
}

/// Iterates over the directories of the chain store's logs.
fn stores(setup: &Setup) -> impl Iterator<Item = Directory> {
    let outlines = setup.archive.as_ref().map(|_| OUTLINES_DIRECTORY);
    let names = ["blocks", "rejections", crate::values::DIRECTORY];
    names.into_iter().chain(outlines).map(|name| setup.directory.join(name))
}
