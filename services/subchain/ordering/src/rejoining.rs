//! How a replica that damage has stopped comes back without a person.
//!
//! It cannot know what it has acknowledged or voted for, so it never runs under its id again. It
//! sets its journal aside and starts as an empty replica, which the leader takes up like any other.
//! To Raft the old one has crashed for good. That is done only once the others have shown that they
//! have a leader and a majority without it, so the chain cannot need what is set aside. Intact blocks
//! and rejections stay, since they are final.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use selvage_proto::selvage::v1::{
    ReplicaStatus,
    raft::{Forward, Replica, Request, forward::Work, request::Call},
};
use selvage_storage::{self as storage, Format};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use crate::{
    Error, Phase, founding,
    raft::{Journal, PROBE_TIMEOUT},
    setup::Setup,
    volume::Volume,
};

/// While this file is in the journal's directory, the other files there are being set aside.
const MARK_FILE: &str = "rejoining";
const MARK: Format = Format { name: "rejoining mark", magic: *b"SLVGRJON", version: 1 };
const ARCHIVE: [&str; 2] = ["blocks", "rejections"];
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Waits until the chain can do without this replica, whose files are closed, and then makes it an
/// empty one. For a chain's only replica that is never.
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
        // An abandoned replica may hold events that the chain lacks.
        if is_abandoned || !others_carry_on(setup, record).await {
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
    setup.meters.mended.inc();
    tracing::warn!(
        chain = setup.name,
        "it has set its damaged files aside, and rejoins as a new replica"
    );
}

/// Whether most voters of the chain are up to date with a leader, which has a quorum at this moment.
/// This replica is none of them, since it answers none of Raft's calls.
async fn others_carry_on(setup: &Setup, own: Option<Replica>) -> bool {
    let call = async |address: &str, target, caller, call| {
        let (chain, cluster_key) = (setup.name.clone(), setup.cluster_key.clone());
        let request =
            Request { chain, cluster_key, target, caller, call: Some(call), ..Request::default() };
        setup.transport.call(address, request, PROBE_TIMEOUT).await.ok()
    };
    let addresses: BTreeSet<_> =
        setup.peers().into_iter().chain(setup.heard_members.lock().clone()).collect();
    let answers = join_all(addresses.iter().map(|address| call(address, None, 0, Call::Probe(()))));
    let statuses: BTreeMap<_, _> = (addresses.iter().zip(answers.await))
        .filter_map(|(address, answer)| Some((address, answer?.status?)))
        .collect();
    let is_sound = |status: &&ReplicaStatus| {
        matches!(status.phase(), Phase::Active | Phase::Lockdown)
            && own.is_none_or(|own| own.founder == status.founder_id)
    };
    let sound: Vec<_> = statuses.values().filter(is_sound).collect();
    let Some(leader) = sound.iter().find(|it| it.replica_id == it.leader_id) else { return false };
    let voters: Vec<_> = leader.members.iter().filter(|member| member.voter).collect();
    let follows =
        |id| sound.iter().any(|it| it.replica_id == id && it.leader_id == leader.leader_id);
    if 2 * voters.iter().filter(|voter| follows(voter.replica_id)).count() <= voters.len() {
        return false;
    }
    // A replica that cannot read its id is one of the members that damage has stopped. A chain that
    // has no such member has been restored without it.
    let is_stopped = |address| statuses.get(address).is_some_and(|status| status.replica_id == 0);
    let stopped = leader.members.iter().filter(|member| is_stopped(&member.address));
    let ids: Vec<_> = match own {
        Some(own) => vec![own.id],
        None => stopped.map(|member| member.replica_id).collect(),
    };
    // A status may be seconds old. A barrier needs a quorum's answers to a new round of calls, and
    // the leader refuses it to a replica that an administrator has abandoned.
    let target = Some(Replica { id: leader.replica_id, founder: leader.founder_id });
    let barrier = || Call::Forward(Forward { work: Some(Work::Barrier(())) });
    let answers =
        join_all(ids.iter().map(|id| call(&leader.leader_address, target, *id, barrier())));
    !ids.is_empty() && answers.await.iter().all(|it| it.as_ref().is_some_and(|answer| answer.ok))
}

/// Sets aside the journal, and any blocks or rejections from the `damaged` file on. Unless the
/// replica `knows_its_chain`, they may all be of another history. It blocks on the disk.
fn set_aside(setup: &Setup, damaged: Option<&Path>, knows_its_chain: bool) -> storage::Result<()> {
    let journal = Journal::directory(setup);
    let _owner = journal.own()?;
    for directory in ARCHIVE.map(|name| setup.directory.join(name)) {
        let _owner = directory.own()?;
        let first = damaged.and_then(|path| path.strip_prefix(directory.path()).ok()?.to_str());
        directory.set_aside(|name| !knows_its_chain || first.is_some_and(|first| name >= first))?;
    }
    journal.save(MARK_FILE, MARK, &())
}

/// Sets the journal aside if [`begin`] has marked it. So no crash leaves a replica with a part of
/// its old journal. Every start calls this first. It blocks on the disk.
pub(crate) fn resume(setup: &Setup) -> storage::Result<()> {
    let journal = Journal::directory(setup);
    if journal.inode(MARK_FILE)?.is_some() {
        let _owner = journal.own()?;
        journal.set_aside(|name| name != MARK_FILE)?;
        journal.remove(MARK_FILE)?;
    }
    Ok(())
}

/// Removes what was set aside, which may hold the text of rejected events. Call it once the replica
/// is in service. It blocks on the disk.
pub(crate) fn finish(setup: &Setup) -> storage::Result<()> {
    Journal::directory(setup).remove_set_aside()?;
    ARCHIVE.iter().try_for_each(|name| setup.directory.join(name).remove_set_aside())
}
