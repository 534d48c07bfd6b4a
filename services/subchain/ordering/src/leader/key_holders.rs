//! Finding out which replicas hold which keys, so that the chain always has a leader that can seal.

use std::convert::Infallible;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use selvage_identity::file;
use selvage_ledger::Hash;
use selvage_policy::{ChannelConfig, KeyRole};
use tokio::time::sleep;

use crate::{ledger::ReplicaLedger, peers::Peers, raft::Raft};

/// A voter that has answered a probe, with the fingerprints of its keys.
struct Holder {
    id: u64,
    address: String,
    keys: Vec<Hash>,
}

/// Returns the voters that answer, including this replica, and the number of all voters.
async fn survey(raft: &Raft, ledger: &ReplicaLedger, peers: &Peers) -> (Vec<Holder>, usize) {
    let metrics = raft.server_metrics().borrow_watched().clone();
    let (own_id, membership) = (metrics.id, &metrics.membership_config);
    let voters = Vec::from_iter(membership.voter_ids());
    let answers = join_all(voters.iter().map(|&id| async move {
        let address = membership.get_node(&id)?.clone();
        let keys = if id == own_id {
            ledger.setup.keyring.active().held()
        } else {
            let status = peers.probe(&address).await.ok().filter(|it| it.replica_id == id)?;
            status.held_keys.iter().filter_map(|key| key[..].try_into().ok()).collect()
        };
        Some(Holder { id, address, keys })
    }));
    (answers.await.into_iter().flatten().collect(), voters.len())
}

/// Returns why the replicas are not ready for `next`, or `None` if they are. Every voter that
/// answers must hold its new keys, and those voters must be a majority. A voter that is down needs
/// the keys only when it returns.
pub(super) async fn find_obstacle(
    raft: &Raft,
    ledger: &ReplicaLedger,
    peers: &Peers,
    next: &ChannelConfig,
) -> Option<String> {
    let active = ledger.setup.keyring.active();
    let new_keys = |role| {
        let (old, new) = (active.config().fingerprints(role), next.fingerprints(role));
        new.into_iter().filter(move |key| !old.contains(key)).map(move |key| (role, key))
    };
    let needed = Vec::from_iter(KeyRole::OF_REPLICAS.into_iter().flat_map(new_keys));
    if needed.is_empty() {
        return None;
    }
    let (holders, voters) = survey(raft, ledger, peers).await;
    let describe = |holder: &Holder| {
        let lacking = needed.iter().filter(|(_, key)| !holder.keys.contains(key));
        let files = Vec::from_iter(lacking.map(|(role, _)| file::of(*role))).join(" and ");
        let address = &holder.address;
        (!files.is_empty()).then(|| format!("the replica at {address} lacks the new {files}"))
    };
    let lacking = Vec::from_iter(holders.iter().filter_map(describe));
    if !lacking.is_empty() {
        return Some(lacking.join("; "));
    }
    (2 * holders.len() <= voters).then(|| "most of the replicas do not answer".into())
}

/// Transfers leadership whenever this replica lacks a key that sealing needs and another voter has
/// it, for as long as it is polled. That happens to a replica that was down during a rotation.
pub(super) async fn hand_over_without_keys(
    raft: &Raft,
    ledger: &ReplicaLedger,
    peers: &Peers,
) -> Infallible {
    loop {
        let active = ledger.setup.keyring.active();
        if !active.can_seal() {
            let roles = [KeyRole::Orderer, KeyRole::Endorser];
            let needed = roles.map(|role| active.config().fingerprints(role)).concat();
            let own_id = raft.server_metrics().borrow_watched().id;
            let (holders, _) = survey(raft, ledger, peers).await;
            let can_seal =
                |it: &&Holder| it.id != own_id && needed.iter().all(|key| it.keys.contains(key));
            if let Some(successor) = holders.iter().find(can_seal) {
                let _ = raft.trigger().transfer_leader(successor.id).await;
            }
        }
        sleep(ledger.setup.tick()).await;
    }
}
