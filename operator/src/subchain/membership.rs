//! Interprets the statuses that a chain's replicas report. Nothing here does I/O.
//!
//! The Raft leader changes the membership. The operator only founds the chain, once, and declares
//! which members it should have.

use selvage_proto::selvage::v1::{Declaration, Phase, ReplicaStatus};

use crate::{
    dial::CallError,
    error::{Problem, STARTING, UPDATING},
};

/// The status that a replica reported, or the reason why the call failed.
pub(super) type Answer = Result<ReplicaStatus, CallError>;

/// An ordering pod, and either its status or the reason why it could not be asked.
#[derive(Clone, Debug)]
pub(super) struct Replica {
    pub(super) pod: String,
    pub(super) address: String,
    pub(super) answer: Answer,
}

/// What the operator must do next to get the chain founded.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum FoundingStep {
    /// The chain exists, and `founder` is the ID of the replica that founded it.
    Done { founder: u64 },
    /// The replica at `index` must found the chain, after its ID has been recorded as the founder.
    Found { index: usize, founder: u64 },
    /// A pod has not answered. It may hold the chain, so nothing can be decided yet.
    Wait,
    /// The chain was founded before, but no pod holds it. Founding it again would create a fork.
    Lost,
}

/// Decides the next step of founding. `recorded` is the founder on the identity Secret, and
/// `replicas` has an entry for every pod that should exist.
pub(super) fn founding(recorded: Option<u64>, replicas: &[Replica]) -> FoundingStep {
    if let Some(member) = answers(replicas).find(|status| status.founder_id != 0) {
        return FoundingStep::Done { founder: member.founder_id };
    }
    let id =
        |replica: &Replica| Some(replica.answer.as_ref().ok()?.replica_id).filter(|id| *id != 0);
    let Some(ids) = replicas.iter().map(id).collect::<Option<Vec<_>>>() else {
        return FoundingStep::Wait;
    };
    match ids.iter().position(|id| recorded.is_none_or(|founder| founder == *id)) {
        Some(index) => FoundingStep::Found { index, founder: ids[index] },
        None => FoundingStep::Lost,
    }
}

/// Returns the replica that is the leader and is in service, with its status.
pub(super) fn leader(replicas: &[Replica]) -> Option<(&Replica, &ReplicaStatus)> {
    replicas.iter().find_map(|replica| {
        let status = replica.answer.as_ref().ok()?;
        let serving = matches!(status.phase(), Phase::Active | Phase::Lockdown);
        (serving && status.leader_id == status.replica_id).then_some((replica, status))
    })
}

pub(super) fn answers(replicas: &[Replica]) -> impl Iterator<Item = &ReplicaStatus> {
    replicas.iter().filter_map(|replica| replica.answer.as_ref().ok())
}

/// Returns how many pods must run, counting from ordinal 0, to include every member that the leader
/// lists.
pub(super) fn pods_needed(leader: &ReplicaStatus, replicas: &[Replica]) -> u32 {
    let is_member =
        |replica: &Replica| leader.members.iter().any(|member| member.address == replica.address);
    replicas.iter().rposition(is_member).map_or(replicas.len(), |last| last + 1) as u32
}

/// Returns how the chain still differs from the declaration, or `None` if it matches.
pub(super) fn pending(leader: &ReplicaStatus, desired: &Declaration) -> Option<Problem> {
    let is_voter =
        |address: &&String| leader.members.iter().any(|m| m.voter && m.address == **address);
    let (voters, members) = (desired.members.iter().filter(is_voter).count(), leader.members.len());
    let count = desired.members.len();
    let message = if voters < count {
        format!("{voters} of {count} replicas have joined the chain")
    } else if members > count {
        format!("{} replicas have yet to leave the chain", members - count)
    } else if leader.declaration.as_ref() != Some(desired) {
        "the leader has not applied the new spec yet".into()
    } else {
        return None;
    };
    Some(Problem::new(UPDATING, message))
}

/// Explains why there is no leader, by quoting each replica's state.
pub(super) fn leaderless(replicas: &[Replica]) -> Problem {
    let reasons = |replica: &Replica| match &replica.answer {
        Ok(status) => format!("{}: {}", replica.pod, status.reason),
        Err(why) => format!("{}: {why}", replica.pod),
    };
    let reasons = replicas.iter().map(reasons).collect::<Vec<_>>().join("; ");
    Problem::new(
        STARTING,
        format!(
            "there is no leader; an election needs {} running ({reasons})",
            replicas.len() / 2 + 1
        ),
    )
}

/// Returns the fault of the first replica whose disk has failed or is full.
pub(super) fn fault(replicas: &[Replica]) -> Option<Problem> {
    replicas.iter().find_map(|replica| {
        let status =
            replica.answer.as_ref().ok().filter(|status| status.phase() == Phase::Error)?;
        Some(Problem::new("StorageFault", format!("pod {}: {}", replica.pod, status.reason)))
    })
}

#[cfg(test)]
mod tests {
    use selvage_proto::selvage::v1::Member;

    use super::*;

    /// Builds replicas from each pod's ID and founder, or from `None` for a pod that does not
    /// answer.
    fn replicas(pods: &[Option<(u64, u64)>]) -> Vec<Replica> {
        let status = |(replica_id, founder_id)| ReplicaStatus {
            replica_id,
            founder_id,
            ..Default::default()
        };
        let replica = |(ordinal, pod): (usize, &Option<_>)| Replica {
            pod: ordinal.to_string(),
            address: ordinal.to_string(),
            answer: pod.map(status).ok_or(CallError::TimedOut),
        };
        pods.iter().enumerate().map(replica).collect()
    }

    fn led(members: &[(&str, bool)], declaration: &Declaration) -> ReplicaStatus {
        let member = |&(address, voter): &(&str, bool)| Member {
            replica_id: 1,
            address: address.into(),
            voter,
        };
        let members = members.iter().map(member).collect();
        ReplicaStatus { members, declaration: Some(declaration.clone()), ..Default::default() }
    }

    #[test]
    fn the_first_pod_founds_once_all_say_that_they_are_empty() {
        let empty = replicas(&[Some((7, 0)), Some((8, 0))]);
        assert_eq!(founding(None, &empty), FoundingStep::Found { index: 0, founder: 7 });
        assert_eq!(founding(Some(7), &empty), FoundingStep::Found { index: 0, founder: 7 });
        for unknown in [None, Some((0, 0))] {
            assert_eq!(founding(None, &replicas(&[Some((7, 0)), unknown])), FoundingStep::Wait);
        }
    }

    #[test]
    fn an_empty_first_pod_never_founds_a_fork() {
        for recorded in [None, Some(7)] {
            let survivor = replicas(&[Some((9, 0)), Some((8, 7))]);
            assert_eq!(founding(recorded, &survivor), FoundingStep::Done { founder: 7 });
        }
        assert_eq!(founding(Some(7), &replicas(&[Some((9, 0)), None])), FoundingStep::Wait);
        assert_eq!(founding(Some(7), &replicas(&[Some((9, 0))])), FoundingStep::Lost);
    }

    #[test]
    fn pods_stay_until_the_leader_has_let_them_go() {
        let desired = Declaration { members: vec!["0".into()], lockdown: false };
        let pods = replicas(&[None; 3]);
        let leaving = led(&[("0", true), ("2", false)], &desired);
        assert_eq!(pods_needed(&leaving, &pods), 3);
        assert!(pending(&leaving, &desired).unwrap().message.contains("yet to leave"));
        let left = led(&[("0", true)], &desired);
        assert_eq!((pods_needed(&left, &pods), pending(&left, &desired)), (1, None));
        assert!(pending(&left, &Declaration { lockdown: true, ..desired }).is_some());
    }
}
