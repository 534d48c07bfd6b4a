//! What a source's leader does for its transactions: send each one's letter until the answer lets
//! it take the next step. It keeps nothing but the book, so a new leader goes on from there.

use std::{collections::HashSet, convert::Infallible};

use futures_util::{StreamExt, stream::FuturesUnordered};
use selvage_proto::selvage::v1::{
    cross::{Answer, Decision, Letter, Step, answer::Word, step::Phase},
    raft::entry::Kind,
};
use tokio::time::{Instant, sleep};

use super::refusal;
use crate::{
    ledger::ReplicaLedger,
    raft::{Command, Raft},
};

pub(crate) async fn coordinate(raft: &Raft, ledger: &ReplicaLedger) -> Infallible {
    let (mut progress, mut errands) = (ledger.progress(), FuturesUnordered::new());
    let mut under_way = HashSet::new();
    loop {
        progress.mark_unchanged();
        for id in ledger.state().book.owed() {
            if !under_way.contains(id) {
                under_way.insert(id.to_owned());
                errands.push(see_through(raft, ledger, id.to_owned()));
            }
        }
        tokio::select! {
            _ = progress.changed() => {}
            Some(id) = errands.next() => drop(under_way.remove(&id)),
        }
    }
}

async fn see_through(raft: &Raft, ledger: &ReplicaLedger, id: String) -> String {
    let setup = &ledger.setup;
    let deadline = Instant::now() + setup.config.cross_chain.prepare_timeout.0;
    let mut complained = false;
    // Only what is applied is read here, so no destination hears of a decision that could be lost.
    let letter = || ledger.state().book.letter(&id).cloned();
    while let Some(letter) = letter() {
        let answer = setup.courier.send(letter.clone()).await;
        let answer = answer.map_err(|status| status.message().to_owned());
        match next_phase(&letter, answer, Instant::now() >= deadline) {
            Ok(phase) => {
                let step =
                    Kind::Cross(Step { id: id.clone(), phase: Some(phase), ..Step::default() });
                if raft.client_write(Command(step)).await.is_ok() {
                    continue;
                }
            }
            Err(why) if !std::mem::replace(&mut complained, true) => {
                let peer = letter.destination;
                tracing::warn!(chain = setup.name, id, "a transaction waits for {peer}: {why}");
            }
            Err(_) => {}
        }
        sleep(setup.tick()).await;
    }
    id
}

/// What follows from the `answer` to `letter`, or why it must be sent again.
fn next_phase(
    letter: &Letter,
    answer: Result<Answer, String>,
    overdue: bool,
) -> Result<Phase, String> {
    let (peer, commit) = (&letter.destination, letter.decision.as_ref().map(|it| it.commit));
    match (commit, answer.map(|answer| (answer.word(), answer.reason))) {
        (None, Ok((Word::Prepared | Word::Committed, _))) => {
            Ok(Phase::Decide(Decision { commit: true, reason: String::new() }))
        }
        (None, Ok((_, reason))) => Ok(Phase::Decide(refusal(peer, &reason))),
        (None, Err(why)) if overdue => {
            let reason = format!("{peer} did not prepare in time: {why:.900}");
            Ok(Phase::Decide(Decision { commit: false, reason }))
        }
        (Some(true), Ok((Word::Committed, _))) | (Some(false), Ok((Word::RolledBack, _))) => {
            Ok(Phase::Confirm(()))
        }
        (Some(_), Ok(_)) => Err("its record contradicts the decision; one has lost data".into()),
        (_, Err(why)) => Err(why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decision_is_never_changed_and_only_its_echo_ends_the_transaction() {
        for (commit, echo) in [(true, Word::Committed), (false, Word::RolledBack)] {
            let decision = Some(Decision { commit, reason: String::new() });
            let letter = Letter { decision, ..Letter::default() };
            assert!(next_phase(&letter, Err("silence".into()), true).is_err());
            for word in [Word::Unknown, Word::Prepared, Word::Committed, Word::RolledBack] {
                let answer = Answer { word: word.into(), reason: String::new() };
                let expected = (word == echo).then_some(Phase::Confirm(()));
                assert_eq!(next_phase(&letter, Ok(answer), true).ok(), expected);
            }
        }
    }
}
