//! The participant in two-phase commit: how a destination handles the source's messages. Any
//! replica can handle a message, and handling it twice is harmless.

use std::{sync::Arc, time::Duration};

use selvage_core::level;
use selvage_event::{Event, Request, Submitter};
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    cross::{
        CommitMessage, CommitReply, Decision, Half, Step, commit_reply::ParticipantState,
        step::Phase,
    },
    raft::{Admitted, forward::Work},
};
use selvage_task::blocking;
use tonic::Status;

use super::{
    half::{admitted, certify, mark, wrap},
    status::look_up,
};
use crate::{
    Admission, Chain, Submission, TransactionState, hooks::Rejected, ledger::ReplicaLedger,
    setup::Setup,
};

impl Chain {
    /// Handles a prepare request or a decision. The caller must have verified that the source sent
    /// it.
    ///
    /// A decision to commit that comes with an event also asks whether that event is the one which
    /// was committed. If it is not, the answer has a reason.
    pub(crate) async fn receive(&self, message: CommitMessage) -> tonic::Result<CommitReply> {
        let asks = message.decision.is_some() && !message.event.is_empty();
        let to_compare = (asks && !message.erasable.is_empty()).then(|| message.clone());
        let mut reply = self.take_part(message).await?;
        if let Some(message) = to_compare
            && reply.state() == ParticipantState::Committed
            && !self.has_committed_values(message).await?
        {
            reply.reason = "the committed event has other erasable values".into();
        }
        Ok(reply)
    }

    /// Takes the step of two-phase commit that `message` calls for.
    async fn take_part(&self, mut message: CommitMessage) -> tonic::Result<CommitReply> {
        if message.destination != self.name() || !self.is_peer(&message.source) {
            return Err(self.not_a_peer(&message.source));
        }
        Request::check_id(&message.id).map_err(|it| Status::invalid_argument(it.to_string()))?;
        if self.status().format_level < level::CROSS_CHAIN_SENDERS {
            (message.submitted_by, message.organisation) = (None, None);
        }
        let tombstone = mark(tombstone(&self.setup, &message.id), &message);
        let known = self.recorded_answer(&message.id, tombstone.fingerprint).await?;
        match (known.state(), message.decision.clone()) {
            (ParticipantState::Prepared, Some(decision)) => {
                self.decide(&message.id, decision).await?
            }
            (ParticipantState::Unknown, None) => {
                // After a refusal, nothing is recorded yet. The source will roll back and send that
                // decision, which leaves the tombstone.
                if let Some(reason) = self.prepare(message.clone()).await? {
                    return Ok(answer(ParticipantState::RolledBack, reason));
                }
            }
            (ParticipantState::Unknown, Some(Decision { commit: false, .. })) => {
                let (channel, namespace) =
                    (self.identity().channel_id(), self.identity().namespace());
                let envelope = tombstone.wrap(channel, namespace, |_| Default::default());
                let half = Half { message: Some(message.clone()), at_source: false };
                // If a prepare request was accepted in the meantime, the answer is `Prepared`, and
                // the source sends its decision again.
                if let Some(reason) =
                    refusal(self.admit(admitted(&self.setup, envelope.into(), half)).await)?
                {
                    return Ok(answer(ParticipantState::RolledBack, reason));
                }
            }
            _ => return Ok(known),
        }
        self.recorded_answer(&message.id, tombstone.fingerprint).await
    }

    /// Returns the error for a message from a chain that is not a peer.
    pub(crate) fn not_a_peer(&self, source: &str) -> Status {
        Status::permission_denied(format!("{} does not list {source:.64} as a peer", self.name()))
    }

    /// Certifies and submits the destination's half. Returns `None` if it is recorded, the reason if
    /// it never will be, and an error if the source should try again.
    async fn prepare(&self, message: CommitMessage) -> tonic::Result<Option<String>> {
        let (setup, request) = (Arc::clone(&self.setup), message.clone());
        let always = self.always_erasable();
        if !message.erasable.is_empty() {
            self.require_format_level(level::ERASABLE_VALUES).await?;
        }
        let envelope = match blocking(move || destination_envelope(&setup, &request, &always)).await
        {
            Ok(envelope) => envelope,
            Err(Rejected(reason)) => return Ok(Some(reason)),
        };
        let message = Some(CommitMessage { event: String::new(), ..message });
        let mut half = admitted(&self.setup, envelope, Half { message, at_source: false });
        let late = || Status::unavailable("its rules gave no verdict in time");
        if let Err(Rejected(reason)) = certify(self, &mut half).await.ok_or_else(late)? {
            return Ok(Some(reason));
        }
        refusal(self.admit(half).await)
    }

    /// Submits this chain's half of a transaction.
    async fn admit(&self, half: Admitted) -> Admission {
        let admissions = self.submit_part(vec![half]).await;
        self.setup.metrics.count(&admissions);
        admissions[0]
    }

    async fn decide(&self, id: &str, decision: Decision) -> tonic::Result<()> {
        let step = Step { id: id.into(), phase: Some(Phase::Decide(decision)), ..Step::default() };
        Ok(self.command(Work::Cross(step)).await.map(drop)?)
    }

    /// Returns the answer that follows from this chain's record of the transaction, whose event has
    /// this id and fingerprint.
    async fn recorded_answer(&self, id: &str, fingerprint: Hash) -> tonic::Result<CommitReply> {
        let (replica, id) = (self.synced_replica().await?, id.to_owned());
        Ok(match replica.ledger.read(move |ledger: &ReplicaLedger| look_up(ledger, &id)).await? {
            None => answer(ParticipantState::Unknown, String::new()),
            Some(record) if !record.summary.has_fingerprint(&fingerprint) => {
                answer(ParticipantState::RolledBack, ID_TAKEN.into())
            }
            Some(record) => match record.tx_state {
                TransactionState::RolledBack(reason) => {
                    answer(ParticipantState::RolledBack, reason)
                }
                TransactionState::Committed => answer(ParticipantState::Committed, String::new()),
                _ => answer(ParticipantState::Prepared, String::new()),
            },
        })
    }
}

const ID_TAKEN: &str = "another event has this id";

/// Builds the destination's envelope. The destination parses and verifies the event
/// itself, and names the source chain as its submitter. So a peer can neither forge a signature nor
/// act as the holder of an API key. Call it outside the async runtime.
pub(super) fn destination_envelope(
    setup: &Setup,
    message: &CommitMessage,
    always_erasable: &[String],
) -> Result<Submission, Rejected> {
    let name = format!("chain:{}", message.source);
    let admission = selvage_event::Admission {
        id: &message.id,
        time: Duration::from_micros(setup.now_micros()),
        submitter: Submitter { name: Some(&name), organisation: None },
    };
    let mut event = Event::cross_chain_part(&message.event, &setup.name, admission)
        .map_err(|it| Rejected::new(it.to_string()))?;
    let values = event.conceal(&message.erasable).map_err(|it| Rejected::new(it.to_string()))?;
    // The transaction's fingerprint covers any other value, and would confirm a guess at it.
    if let Some(name) = event.unconcealed(always_erasable) {
        return Err(Rejected::new(format!(
            "it makes the detail '{name:.100}' erasable, so the event must list that in 'erasable'"
        )));
    }
    Ok(Submission::with_values(wrap(setup, event, message), values))
}

/// Returns the placeholder that is stored as a rejection when a transaction is rolled back before
/// it was prepared here.
fn tombstone(setup: &Setup, id: &str) -> Event {
    Event::system(id, "rolled_back", "{}", Duration::from_micros(setup.now_micros()))
        .expect("an empty object is valid details")
}

/// Interprets the result of submitting a half. Returns `None` if the half is recorded, the reason
/// if it never will be, and an error if the source should try again.
fn refusal(admission: Admission) -> tonic::Result<Option<String>> {
    Ok(Some(String::from(match admission {
        Admission::Accepted | Admission::Duplicate => return Ok(None),
        Admission::IdConflict => ID_TAKEN,
        Admission::NonceReused => "the signer has used this nonce within the last 600 seconds",
        Admission::Stale => "the signed timestamp is over 300 seconds from its time",
        Admission::Malformed | Admission::TooLarge => "the event does not fit in an envelope",
        Admission::Lockdown => return Err(Status::unavailable("it is locked down")),
        Admission::Reserved => {
            return Err(Status::unavailable("another transaction has reserved the entity"));
        }
        Admission::Backpressure => return Err(Status::unavailable("its queue is full")),
        Admission::Unavailable | Admission::Unknown => {
            return Err(Status::unavailable(
                "it has no leader that answers, or its clock has jumped",
            ));
        }
    })))
}

fn answer(state: ParticipantState, reason: String) -> CommitReply {
    CommitReply { state: state.into(), reason }
}
