//! Spreading the witnessed checkpoint from the leader to the other replicas.
//!
//! It travels in the answers to probes, and not in the journal, so an idle chain writes nothing
//! there. A replica verifies what it receives against its own policy and its own tree.

use std::convert::Infallible;

use futures_util::future::join_all;
use selvage_proto::selvage::v1::{
    ReplicaStatus,
    raft::{Request, request::Call},
};
use tokio::time::sleep;

use super::{collect::Collector, settings::Witnesses, state::ChainLog, witnessed::Witnessed};
use crate::{replica::Replica, setup::Setup, transport::PROBE_TIMEOUT};

/// Keeps the witnessed checkpoint current: as the leader from the witnesses, and otherwise from the
/// leader.
pub(super) async fn run(log: &ChainLog, witnesses: &Witnesses, replica: &Replica) -> Infallible {
    let (setup, mut collector) = (&*replica.ledger.setup, None);
    loop {
        let ReplicaStatus { replica_id, leader_id, members, .. } = replica.status();
        let leads = leader_id == replica_id;
        if !leads || collector.is_none() {
            // A new leader may have missed its predecessor's last checkpoint, so it asks everyone.
            let is_asked = |id| id != replica_id && (leads || leader_id == 0 || id == leader_id);
            let asked = members.iter().filter(|member| is_asked(member.replica_id));
            let asking = Vec::from_iter(asked.map(|it| ask(log, witnesses, setup, &it.address)));
            join_all(asking).await;
        }
        match leads {
            true => {
                collector.get_or_insert_with(|| Collector::new(log, witnesses)).step(replica).await
            }
            false => collector = None,
        }
        sleep(witnesses.interval).await;
    }
}

/// Learns what the replica at `address` knows of the witnesses.
async fn ask(log: &ChainLog, witnesses: &Witnesses, setup: &Setup, address: &str) {
    let request = Request { call: Some(Call::Probe(())), ..Request::default() };
    let response = setup.call_replica(address, request, PROBE_TIMEOUT).await;
    let Some(status) = response.ok().and_then(|response| response.status) else { return };
    let Some(theirs) = status.witnessing else { return };
    let ours = log.witnessed().map(|it| (it.head.size, it.time_micros));
    if ours < Some((theirs.size, theirs.time_micros))
        && let Some(newer) = Witnessed::decode(&theirs, &witnesses.policy)
    {
        // The blocks arrive before their checkpoint, but the tree may not have them yet.
        if log.tree_with(newer.head.size).await.is_ok() {
            log.adopt(newer).await;
        }
    }
    if status.replica_id == status.leader_id {
        log.view.send_modify(|view| view.reports = theirs.witnesses);
    }
}
