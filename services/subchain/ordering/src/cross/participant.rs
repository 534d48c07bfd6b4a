//! What a destination does with a letter. Any replica may, any number of times.

use std::{sync::Arc, time::Duration};

use selvage_event::{Event, Request, Submitter};
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    cross::{Answer, Decision, Half, Letter, Step, answer::Word, step::Phase},
    raft::{Admitted, forward::Work},
};
use selvage_task::blocking;
use tonic::Status;

use super::{Standing, admitted, certified, look_up, mark};
use crate::{Admission, Chain, ledger::ReplicaLedger, setup::Setup};

impl Chain {
    /// Answers a letter, which the caller knows to come from its source.
    pub(crate) async fn receive(&self, letter: Letter) -> tonic::Result<Answer> {
        if letter.destination != self.name() || !self.is_peer(&letter.source) {
            return Err(self.stranger(&letter.source));
        }
        Request::check_id(&letter.id).map_err(|it| Status::invalid_argument(it.to_string()))?;
        let tombstone = mark(tombstone(&self.setup, &letter.id), &letter);
        let known = self.word(&letter.id, tombstone.fingerprint).await?;
        match (known.word(), letter.decision.clone()) {
            (Word::Prepared, Some(decision)) => self.decide(&letter.id, decision).await?,
            (Word::Unknown, None) => {
                let (setup, letter) = (Arc::clone(&self.setup), letter.clone());
                let refusal = match blocking(move || second_half(&setup, letter)).await {
                    Ok(half) => refusal(self.admit(half).await)?,
                    Err(reason) => Some(reason),
                };
                // The source will roll back, and say so, and that leaves the tombstone.
                if let Some(reason) = refusal {
                    return Ok(answer(Word::RolledBack, reason));
                }
            }
            (Word::Unknown, Some(Decision { commit: false, .. })) => {
                let (channel, namespace) =
                    (self.identity().channel_id(), self.identity().namespace());
                let envelope = tombstone.wrap(channel, namespace, |_| Default::default());
                let half = Half { letter: Some(letter.clone()), at_source: false };
                // If a prepare has overtaken it, the answer says so and the letter comes again.
                if let Some(reason) =
                    refusal(self.admit(admitted(&self.setup, envelope, half)).await)?
                {
                    return Ok(answer(Word::RolledBack, reason));
                }
            }
            _ => return Ok(known),
        }
        self.word(&letter.id, tombstone.fingerprint).await
    }

    pub(crate) fn stranger(&self, source: &str) -> Status {
        Status::permission_denied(format!("{} does not list {source:.64} as a peer", self.name()))
    }

    async fn decide(&self, id: &str, decision: Decision) -> tonic::Result<()> {
        let step = Step { id: id.into(), phase: Some(Phase::Decide(decision)), ..Step::default() };
        Ok(self.command(Work::Cross(step)).await.map(drop)?)
    }

    /// What the chain has on record of the transaction whose event has this id and fingerprint.
    async fn word(&self, id: &str, fingerprint: Hash) -> tonic::Result<Answer> {
        let (replica, id) = (self.replica()?, id.to_owned());
        replica.catch_up(self.patience()).await?;
        Ok(match replica.ledger.read(move |ledger: &ReplicaLedger| look_up(ledger, &id)).await? {
            None => answer(Word::Unknown, String::new()),
            Some(record) if !record.summary.has_fingerprint(&fingerprint) => {
                answer(Word::RolledBack, ID_TAKEN.into())
            }
            Some(record) => match record.standing {
                Standing::RolledBack(reason) => answer(Word::RolledBack, reason),
                Standing::Committed => answer(Word::Committed, String::new()),
                _ => answer(Word::Prepared, String::new()),
            },
        })
    }
}

const ID_TAKEN: &str = "another event has this id";

/// The destination reads and verifies the event for itself, and its submitter is the source chain:
/// a peer can neither forge a signature nor speak for the holder of a key. Blocks.
fn second_half(setup: &Setup, letter: Letter) -> Result<Admitted, String> {
    let name = format!("chain:{}", letter.source);
    let admission = selvage_event::Admission {
        id: &letter.id,
        time: Duration::from_micros(setup.now_micros()),
        submitter: Submitter { name: Some(&name), organisation: None },
    };
    let event = Event::half(&letter.event, &setup.name, admission).map_err(|it| it.to_string())?;
    let (envelope, verdict) = certified(setup, event, &letter);
    verdict?;
    let letter = Some(Letter { event: String::new(), ..letter });
    Ok(admitted(setup, envelope, Half { letter, at_source: false }))
}

/// Stands among the rejections for an event that was rolled back before it was prepared.
fn tombstone(setup: &Setup, id: &str) -> Event {
    Event::system(id, "rolled_back", "{}", Duration::from_micros(setup.now_micros()))
        .expect("an empty object is valid details")
}

/// Why an envelope will never be on record, or `None` if it is, or why to try again.
fn refusal(admission: Admission) -> tonic::Result<Option<String>> {
    Ok(Some(String::from(match admission {
        Admission::Accepted | Admission::Duplicate => return Ok(None),
        Admission::IdConflict => ID_TAKEN,
        Admission::NonceReused => "the signer has used this nonce within the last 600 seconds",
        Admission::Stale => "the signed timestamp is over 300 seconds from its time",
        Admission::Malformed | Admission::TooLarge => "the event does not fit in an envelope",
        Admission::Lockdown => return Err(Status::unavailable("it is locked down")),
        Admission::Backpressure => return Err(Status::unavailable("it has no room")),
        Admission::Unavailable | Admission::Unknown => {
            return Err(Status::unavailable("it has no leader that answers"));
        }
    })))
}

fn answer(word: Word, reason: String) -> Answer {
    Answer { word: word.into(), reason }
}
