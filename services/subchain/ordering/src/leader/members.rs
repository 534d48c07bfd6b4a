//! Changing Raft's membership to match the declared addresses, one safe step at a time.
//!
//! The leader probes each declared address. An unknown replica there joins as a learner. Once it
//! has caught up, it becomes a voter and replaces any previous voter at that address. A replica
//! with an emptied volume therefore never votes under its old id. The probes also show when every
//! member supports a higher format level.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
};

use futures_util::future::join_all;
use openraft::{ChangeMembers, async_runtime::WatchReceiver};
use selvage_core::level;
use selvage_proto::selvage::v1::{Declaration, ReplicaStatus, raft::entry::Kind};
use selvage_telemetry::Causes;
use tokio::time::sleep;

use crate::{
    ledger::ReplicaLedger,
    peers::Peers,
    raft::{Command, Membership, Raft},
};

type Change = ChangeMembers<u64, String>;

/// Reconciles the membership and the format level, for as long as it is polled. It passes the
/// answers to each round of probes to `report`.
pub(super) async fn keep(
    raft: &Raft,
    ledger: &ReplicaLedger,
    peers: &Peers,
    report: impl Fn(&[ReplicaStatus]),
) -> Infallible {
    let (setup, listed) = (&ledger.setup, ledger.setup.peers());
    let mut warnings = BTreeMap::new();
    loop {
        let declaration = ledger.state().declaration.clone();
        if !listed.is_empty() && listed != declaration.members {
            let declare = Kind::Declare(Declaration { members: listed.clone(), ..declaration });
            if raft.client_write(Command(declare)).await.is_err() {
                sleep(setup.tick()).await;
            }
            continue;
        }
        let applied = ledger.progress().borrow().index;
        let probes = join_all(declaration.members.iter().map(|address| peers.probe(address)));
        let (answers, ()) = tokio::join!(probes, sleep(setup.tick() / 2));
        report(&Vec::from_iter(answers.iter().flatten().cloned()));

        let (mut present, mut upgraded) = (BTreeMap::new(), BTreeSet::new());
        let format_level = ledger.state().config.format_level;
        for (address, answer) in declaration.members.iter().zip(answers) {
            let warning = match answer {
                Ok(it) if it.replica_id == 0 => it.reason,
                Ok(it) if ![0, peers.founder()].contains(&it.founder_id) => {
                    "it belongs to a chain that another replica founded".into()
                }
                Ok(it) if level::from_field(it.known_format_level) < format_level => {
                    format!("its release does not know format level {format_level}; upgrade it")
                }
                Ok(it) => {
                    upgraded.extend(
                        (it.known_format_level >= setup.known_format_level)
                            .then_some(it.replica_id),
                    );
                    present.insert(address.as_str(), it.replica_id);
                    warnings.remove(address);
                    continue;
                }
                Err(status) => Causes(&status).to_string(),
            };
            if warnings.insert(address.clone(), warning.clone()).as_ref() != Some(&warning) {
                tracing::warn!(chain = setup.name, "no replica at {address}: {warning}");
            }
        }
        if present.values().all(|id| upgraded.contains(id)) {
            raise_level(raft, ledger, &upgraded).await;
        }
        let metrics = raft.metrics().borrow_watched().clone();
        let matched = metrics.replication.unwrap_or_default().into_iter();
        let caught_up = matched.filter(|(_, id)| id.is_some_and(|id| id.index >= applied));
        let view = View {
            declared: &declaration.members,
            present,
            caught_up: caught_up.map(|(id, _)| id).collect(),
        };
        // The declaration may have changed during the probes, and the old one could remove a
        // replica that is wanted again.
        if ledger.state().declaration == declaration
            && let Some(change) = view.next_change(metrics.membership_config.membership())
        {
            match raft.change_membership(change.clone(), false).await {
                Ok(_) => tracing::info!(chain = setup.name, "members changed: {change}"),
                Err(error) => tracing::debug!(chain = setup.name, %error, "cannot change members"),
            }
        }
    }
}

/// Returns whether the chain is new and a majority of its replicas have yet to join. Until they
/// have, an event would be acknowledged with fewer copies than its owner asked for.
pub(crate) fn awaits_first_majority(raft: &Raft, ledger: &ReplicaLedger) -> bool {
    let state = ledger.state();
    let wanted = state.declaration.members.len().max(ledger.setup.config.cluster.peers.len());
    let voters = || raft.server_metrics().borrow_watched().membership_config.voter_ids().count();
    state.accepted == 0 && 2 * voters() <= wanted
}

/// Raises the chain's format level to this release's, if every other member is in `upgraded`.
pub(super) async fn raise_level(raft: &Raft, ledger: &ReplicaLedger, upgraded: &BTreeSet<u64>) {
    let metrics = raft.server_metrics().borrow_watched().clone();
    let known = ledger.setup.known_format_level;
    let knows_it = |(id, _): (&u64, _)| *id == metrics.id || upgraded.contains(id);
    let is_due = ledger.state().config.format_level < known
        && metrics.membership_config.nodes().all(knows_it);
    if is_due && raft.client_write(Command(Kind::FormatLevel(known))).await.is_ok() {
        tracing::info!(chain = ledger.setup.name, "the chain is at format level {known}");
    }
}

/// The leader's view of the replicas after one round of probes.
struct View<'a> {
    declared: &'a [String],
    /// The id of the replica that answered at each declared address.
    present: BTreeMap<&'a str, u64>,
    caught_up: BTreeSet<u64>,
}

impl View<'_> {
    /// Returns the next change that brings `membership` closer to the declaration, if any is needed
    /// and safe.
    fn next_change(&self, membership: &Membership) -> Option<Change> {
        if let [_, next] = &membership.get_joint_config()[..] {
            return Some(Change::ReplaceAllVoters(next.clone()));
        }
        let address_of = |id: &u64| membership.get_node(id).map_or("", String::as_str);
        let is_at_its_address = |id: &u64| self.present.get(address_of(id)) == Some(id);
        let arrived = self.present.iter().filter(|(_, id)| !is_at_its_address(id));
        let arrived: BTreeMap<_, _> =
            arrived.map(|(address, id)| (*id, address.to_string())).collect();
        if !arrived.is_empty() {
            // A member that has only changed its address keeps its vote, because Raft identifies
            // members by id.
            return Some(Change::SetNodes(arrived));
        }

        let is_declared = |id: &u64| self.declared.iter().any(|address| address == address_of(id));
        let superseded = |id: &u64| self.present.get(address_of(id)).is_some_and(|now| now != id);
        if let Some(id) = membership.learner_ids().find(|id| !is_declared(id) || superseded(id)) {
            return Some(Change::RemoveNodes([id].into()));
        }

        let voters: BTreeSet<u64> = membership.voter_ids().collect();
        let ready = |id: &u64| is_at_its_address(id) && self.caught_up.contains(id);
        let promoted: Vec<u64> = membership.learner_ids().filter(ready).collect();
        if !promoted.is_empty() {
            let replaced = |id: &u64| promoted.iter().any(|new| address_of(new) == address_of(id));
            let others = voters.into_iter().filter(|id| !replaced(id));
            return Some(Change::ReplaceAllVoters(others.chain(promoted.clone()).collect()));
        }

        let staying: BTreeSet<u64> = voters.iter().copied().filter(is_declared).collect();
        let can_do_without = staying.len() == self.declared.len()
            && staying.iter().filter(|id| ready(id)).count() > staying.len() / 2;
        (staying != voters && can_do_without).then_some(Change::ReplaceAllVoters(staying))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the next change. Each member is `(id, address, is a voter)`, and each replica that
    /// answered is `(address, id, has caught up)`.
    fn next(
        members: &[(u64, &str, bool)],
        declared: &str,
        present: &[(&str, u64, bool)],
    ) -> Option<Change> {
        let voters = members.iter().filter(|it| it.2).map(|it| it.0).collect();
        let nodes: BTreeMap<_, _> = members.iter().map(|it| (it.0, it.1.to_owned())).collect();
        let view = View {
            declared: &declared.split_whitespace().map(String::from).collect::<Vec<_>>(),
            present: present.iter().map(|it| (it.0, it.1)).collect(),
            caught_up: present.iter().filter(|it| it.2).map(|it| it.1).collect(),
        };
        view.next_change(&Membership::new(vec![voters], nodes).unwrap())
    }

    const THREE: [(u64, &str, bool); 3] = [(1, "a", true), (2, "b", true), (3, "c", true)];

    #[test]
    fn emptied_replica_learns_first_and_then_replaces_its_predecessor() {
        let add = Change::SetNodes([(4, "c".into())].into());
        assert_eq!(next(&THREE, "a b c", &[("c", 4, false)]), Some(add));
        let learning = [&THREE[..], &[(4, "c", false)]].concat();
        assert_eq!(next(&learning, "a b c", &[("c", 4, false)]), None);
        let promote = Change::ReplaceAllVoters([1, 2, 4].into());
        assert_eq!(next(&learning, "a b c", &[("c", 4, true)]), Some(promote));
    }

    #[test]
    fn voters_go_only_when_those_that_stay_can_carry_on() {
        assert_eq!(next(&THREE, "", &[]), None);
        assert_eq!(next(&THREE, "a b c", &[]), None);
        assert_eq!(next(&THREE, "c", &[]), None);
        assert_eq!(next(&THREE, "c", &[("c", 3, false)]), None);
        assert_eq!(next(&THREE, "a b d", &[("a", 1, true), ("b", 2, true)]), None);
        assert_eq!(
            next(&THREE, "c", &[("c", 3, true)]),
            Some(Change::ReplaceAllVoters([3].into()))
        );
    }

    #[test]
    fn replica_that_is_declared_under_two_names_causes_no_churn() {
        assert_eq!(next(&THREE, "a b c alias", &[("a", 1, true), ("alias", 1, true)]), None);
    }
}
