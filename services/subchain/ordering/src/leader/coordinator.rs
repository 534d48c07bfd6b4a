//! The coordinator of two-phase commit, which runs on the source chain's leader.
//!
//! For each unfinished transaction it sends the prepare request or the decision, and repeats it
//! until the answer allows the next step. Its only state is the replicated transaction table, so a
//! new leader simply continues from there.

use std::{collections::HashSet, convert::Infallible};

use futures_util::{StreamExt, stream::FuturesUnordered};
use selvage_proto::selvage::v1::{
    cross::{
        CommitMessage, CommitReply, Decision, Step, commit_reply::ParticipantState, step::Phase,
    },
    raft::entry::Kind,
};
use tokio::time::{Instant, sleep};

use crate::{
    ledger::ReplicaLedger,
    raft::{Command, Raft},
};
use selvage_core::cross::refusal;
use tonic::Status;

/// Why a message must be sent again.
#[derive(Debug, thiserror::Error)]
enum Retry {
    #[error("{}", .0.message())]
    NoAnswer(Status),
    #[error("its record contradicts the decision, so one of the two chains has lost data")]
    Contradiction,
}

/// Drives every unfinished transaction that began on this chain, for as long as it is polled.
pub(super) async fn coordinate(raft: &Raft, ledger: &ReplicaLedger) -> Infallible {
    let (mut progress, mut tasks) = (ledger.progress(), FuturesUnordered::new());
    let mut in_progress = HashSet::new();
    loop {
        progress.mark_unchanged();
        for id in ledger.state().transactions.outgoing_ids() {
            if !in_progress.contains(id) {
                in_progress.insert(id.to_owned());
                tasks.push(finish_transaction(raft, ledger, id.to_owned()));
            }
        }
        tokio::select! {
            _ = progress.changed() => {}
            Some(id) = tasks.next() => drop(in_progress.remove(&id)),
        }
    }
}

/// Sends the messages of one transaction until it is finished, and then returns its id.
async fn finish_transaction(raft: &Raft, ledger: &ReplicaLedger, id: String) -> String {
    let setup = &ledger.setup;
    let deadline = Instant::now() + setup.config.cross_chain.prepare_timeout.0;
    let mut has_warned = false;
    // Only applied state is read here, so a destination never hears of a decision that could still
    // be lost.
    let message = || ledger.state().transactions.outgoing(&id).cloned();
    while let Some(message) = message() {
        let answer = setup.cross_transport.send(message.clone()).await;
        match next_phase(&message, answer, Instant::now() >= deadline) {
            Ok(phase) => {
                let step =
                    Kind::Cross(Step { id: id.clone(), phase: Some(phase), ..Step::default() });
                if raft.client_write(Command(step)).await.is_ok() {
                    continue;
                }
            }
            Err(why) if !std::mem::replace(&mut has_warned, true) => {
                let peer = message.destination;
                tracing::warn!(
                    chain = setup.name,
                    id,
                    "a cross-chain transaction is waiting for {peer}: {why}"
                );
            }
            Err(_) => {}
        }
        sleep(setup.tick()).await;
    }
    id
}

/// Returns the step that follows from the `answer` to a message, or the reason to send it again.
/// `overdue` says whether the prepare timeout has passed.
fn next_phase(
    message: &CommitMessage,
    answer: tonic::Result<CommitReply>,
    overdue: bool,
) -> Result<Phase, Retry> {
    let (peer, commit) = (&message.destination, message.decision.as_ref().map(|it| it.commit));
    match (commit, answer.map(|answer| (answer.state(), answer.reason))) {
        (None, Ok((ParticipantState::Prepared | ParticipantState::Committed, _))) => {
            Ok(Phase::Decide(Decision { commit: true, reason: String::new() }))
        }
        (None, Ok((_, reason))) => Ok(Phase::Decide(refusal(peer, &reason))),
        (None, Err(why)) if overdue => {
            let reason = format!("{peer} did not prepare in time: {:.900}", why.message());
            Ok(Phase::Decide(Decision { commit: false, reason }))
        }
        (Some(true), Ok((ParticipantState::Committed, _)))
        | (Some(false), Ok((ParticipantState::RolledBack, _))) => Ok(Phase::Confirm(())),
        (Some(_), Ok(_)) => Err(Retry::Contradiction),
        (_, Err(why)) => Err(Retry::NoAnswer(why)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decision_is_never_changed_and_only_its_echo_ends_the_transaction() {
        for (commit, echo) in
            [(true, ParticipantState::Committed), (false, ParticipantState::RolledBack)]
        {
            let decision = Some(Decision { commit, reason: String::new() });
            let message = CommitMessage { decision, ..CommitMessage::default() };
            assert!(next_phase(&message, Err(Status::unavailable("silence")), true).is_err());
            for state in [
                ParticipantState::Unknown,
                ParticipantState::Prepared,
                ParticipantState::Committed,
                ParticipantState::RolledBack,
            ] {
                let answer = CommitReply { state: state.into(), reason: String::new() };
                let expected = (state == echo).then_some(Phase::Confirm(()));
                assert_eq!(next_phase(&message, Ok(answer), true).ok(), expected);
            }
        }
    }
}
