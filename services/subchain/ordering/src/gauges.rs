//! The gauges that describe a replica's current state. They are computed at each scrape.

use openraft::{ServerState, async_runtime::WatchReceiver};
use selvage_telemetry::metrics::Readings;

use crate::{Chain, Phase};

const PHASES: [(Phase, &str); 5] = [
    (Phase::Active, "active"),
    (Phase::Maintenance, "maintenance"),
    (Phase::Lockdown, "lockdown"),
    (Phase::Error, "error"),
    (Phase::Shutdown, "shutdown"),
];

pub(crate) fn read(chain: &Chain, page: &mut Readings) {
    chain.read_log_gauges(page);
    let (label, now) = (("chain", chain.identity().channel_id()), chain.phase());
    for (phase, name) in PHASES {
        let gauge = ("ordering_phase", "1 for the phase that this replica is in");
        page.add(gauge, &[label, ("phase", name)], phase == now);
    }
    let mut add = |name, help, value: u64| page.add((name, help), &[label], value);
    let capacity = chain.setup.config.batching.queue_capacity;
    add(
        "ordering_queue_capacity",
        "The most entries that may await their verdict",
        capacity as u64,
    );
    add(
        "ordering_damaged",
        "1 while the replica has damage that is not repaired",
        chain.is_damaged().into(),
    );
    let error = chain.setup.clock.error().as_secs();
    add(
        "ordering_clock_error_seconds",
        "How far the machine's clock is from the time in use",
        error,
    );

    let replica = chain.replica().ok();
    if let Some(archive) = replica.as_ref().and_then(|replica| replica.archive_status()) {
        add("ordering_archive_blocks", "Blocks in the archive", archive.archived_blocks);
        add("ordering_archive_local_bytes", "Size of the blocks on the disk", archive.local_bytes);
        add(
            "ordering_archive_behind_seconds",
            "For how long the archive has lacked blocks that this replica has",
            archive.behind_seconds,
        );
        add(
            "ordering_archive_failing",
            "1 while the archive cannot be written or read, or has a missing or damaged object",
            (!archive.problem.is_empty()).into(),
        );
    }
    let raft = replica.map(|replica| replica.raft.metrics().borrow_watched().clone());
    // A leader that is cut off from the others still considers itself the leader, but is not ready.
    let leads = raft.as_ref().is_some_and(|it| it.state == ServerState::Leader) && chain.is_ready();
    add("ordering_raft_leader", "1 while this replica leads, in touch with a quorum", leads.into());
    let Some(raft) = raft else { return };
    add("ordering_chain_height", "Blocks in the chain", chain.stats().height);
    add(
        "ordering_chain_rejected_events",
        "Events that the chain has ever rejected",
        chain.stats().rejected_events,
    );
    add("ordering_raft_term", "The newest Raft term that this replica knows", raft.current_term);
    add(
        "ordering_raft_voters",
        "Replicas that vote",
        raft.membership_config.voter_ids().count() as u64,
    );
    let applied = raft.last_applied.map_or(0, |id| id.index);
    add(
        "ordering_raft_applied_index",
        "The last journal entry that this replica has applied",
        applied,
    );
}
