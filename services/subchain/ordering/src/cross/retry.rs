//! Comparing the erasable values of the destination's event when a transaction is sent again.
//!
//! The transaction's fingerprint leaves those values out, and the source drops them when it decides,
//! because it never learns of their erasure. From then on only the destination can compare them. So
//! the source repeats its decision to commit, with the new event attached. Unlike a second prepare
//! request, that cannot start the transaction again on a destination that has lost it.

use std::{convert::Infallible, time::Duration};

use selvage_event::{Content, Event, Submitter, erasable};
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, Decision, commit_reply::ParticipantState},
    raft::Admitted,
};
use selvage_task::blocking;

use super::{participant::destination_envelope, status::look_up};
use crate::{Chain, Submission, TransactionState, leader::is_retry, ledger::ReplicaLedger};

impl Chain {
    /// At the source: returns whether `message`, which has the fingerprint of an accepted
    /// transaction, also has those of its values that still exist. Returns `None` if a chain that
    /// must be asked does not answer.
    pub(super) async fn repeats_values(&self, message: CommitMessage) -> Option<bool> {
        let replica = self.synced_replica().await.ok()?;
        let outgoing = replica.ledger.state().transactions.outgoing(&message.id).cloned();
        if let Some(prepare) = outgoing.filter(|it| it.decision.is_none()) {
            return blocking(move || has_same_event(&prepare, &message)).await;
        }
        let id = message.id.clone();
        let look = move |ledger: &ReplicaLedger| look_up(ledger, &id);
        let tx_state = replica.ledger.read(look).await.ok()??.tx_state;
        match tx_state {
            TransactionState::InDoubt | TransactionState::Committed => {}
            // Neither chain keeps the values of a rejected event.
            TransactionState::RolledBack(_) => return Some(true),
            TransactionState::Pending | TransactionState::Prepared => return None,
        }
        let decision = Some(Decision { commit: true, reason: String::new() });
        let question = CommitMessage { decision, ..message };
        let reply = self.setup.cross_transport.send(question).await.ok()?;
        Some(reply.state() != ParticipantState::Committed || reply.reason.is_empty())
    }

    /// At the destination: returns whether the event in `message` repeats the one that its
    /// transaction has committed, in everything that is not erased. It records nothing.
    pub(super) async fn has_committed_values(&self, message: CommitMessage) -> tonic::Result<bool> {
        let replica = self.synced_replica().await?;
        let compare = move |ledger: &ReplicaLedger| {
            let (Some(record), Ok(Submission { envelope, values, .. })) =
                (look_up(ledger, &message.id)?, destination_envelope(&ledger.setup, &message, &[]))
            else {
                return Ok(false);
            };
            let content = Content::read(&envelope, ledger.setup.identity.namespace());
            // Without a half, it is compared as an ordinary event is.
            let new = Admitted { envelope, values, ..Admitted::default() };
            is_retry(ledger, (&record.summary, None), (&new, &content), true)
        };
        Ok(replica.ledger.read(compare).await?)
    }
}

/// Returns whether two prepare requests have the same event, or `None` if one is malformed. It
/// verifies signatures, so call it outside the async runtime.
fn has_same_event(earlier: &CommitMessage, new: &CommitMessage) -> Option<bool> {
    let parse = |message: &CommitMessage| {
        let (time, submitter) = (Duration::ZERO, Submitter::default());
        let admission = selvage_event::Admission { id: &message.id, time, submitter };
        Event::cross_chain_part(&message.event, &message.destination, admission).ok()
    };
    // Neither event is concealed, so there are no values to look up.
    let nothing = || |_: &Hash| Ok::<_, Infallible>(None);
    erasable::is_retry(&parse(earlier)?, &parse(new)?, &mut nothing(), &mut nothing()).ok()
}
