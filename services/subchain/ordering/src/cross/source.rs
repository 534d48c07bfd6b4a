//! Beginning a cross-chain transaction at its source.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_core::{cross::roll_back, level};
use selvage_event::{Event, Owner};
use selvage_proto::selvage::v1::cross::{CommitMessage, Half};
use selvage_task::blocking;
use sha2::{Digest, Sha256};

use super::half::{admitted, certify, wrap};
use crate::{Admission, Chain, Submission, hooks::Rejected, setup::Setup};

/// A client's request for a cross-chain transaction.
#[derive(Clone, Debug)]
pub struct TransactionRequest {
    /// The source's event, from [`Event::cross_chain_part`]. Its id is the transaction's id.
    pub event: Event,
    /// The name of the other chain, which must be a peer.
    pub destination: String,
    /// The request for the destination's event, in JSON.
    pub destination_event: String,
}

impl Chain {
    /// Returns whether this chain may run transactions with the chain `name`.
    pub fn is_peer(&self, name: &str) -> bool {
        name != self.name() && self.setup.cross_transport.is_peer(name)
    }

    /// Begins a transaction. Once it is accepted, the chain finishes it without further calls.
    /// Repeating the call is safe.
    pub async fn begin_transaction(&self, proposal: TransactionRequest) -> Admission {
        let setup = Arc::clone(&self.setup);
        let names_sender = self.status().format_level >= level::CROSS_CHAIN_SENDERS;
        let always = self.always_erasable();
        let build = move || source_half(&setup, proposal, names_sender, &always);
        let Some((envelope, message)) = blocking(build).await else {
            return Admission::Malformed;
        };
        let is_erasable = envelope.values.is_some() || !message.erasable.is_empty();
        if is_erasable && self.require_format_level(level::ERASABLE_VALUES).await.is_err() {
            return Admission::Unavailable;
        }
        let to_compare = (!message.erasable.is_empty()).then(|| message.clone());
        let mut half =
            admitted(&self.setup, envelope, Half { message: Some(message), at_source: true });
        match certify(self, &mut half).await {
            None => return Admission::Backpressure,
            Some(Err(Rejected(reason))) => roll_back(&mut half, self.name(), reason),
            Some(Ok(())) => {}
        }
        let admission = match (self.submit_part(vec![half]).await[0], to_compare) {
            (Admission::Duplicate, Some(message)) => match self.repeats_values(message).await {
                Some(true) => Admission::Duplicate,
                Some(false) => Admission::IdConflict,
                None => Admission::Unknown,
            },
            (admission, _) => admission,
        };
        self.setup.metrics.count(&[admission]);
        admission
    }
}

/// Builds the source's envelope and its message to the destination, or returns `None` if the
/// destination's event is malformed. It parses and signs, so call it outside the async runtime.
fn source_half(
    setup: &Setup,
    proposal: TransactionRequest,
    names_sender: bool,
    always_erasable: &[String],
) -> Option<(Submission, CommitMessage)> {
    let TransactionRequest { mut event, destination, destination_event } = proposal;
    let values = event.conceal(always_erasable).ok()?;
    let admission = selvage_event::Admission {
        id: &event.id,
        time: Duration::ZERO,
        submitter: Default::default(),
    };
    let mut other = Event::cross_chain_part(&destination_event, &destination, admission).ok()?;
    // Both chains keep the fingerprint, so it must leave out the other event's erasable values too.
    let erasable = other.conceal(always_erasable).ok()?.into_iter().filter(|it| !it.is_signature);
    let fingerprint = Sha256::digest([event.fingerprint, other.fingerprint].concat());
    let sender = if names_sender { event.owner() } else { Owner::default() };
    let message = CommitMessage {
        id: event.id.clone(),
        source: setup.name.clone(),
        destination,
        fingerprint: Bytes::copy_from_slice(&fingerprint),
        event: destination_event,
        decision: None,
        submitted_by: sender.name,
        organisation: sender.organisation,
        erasable: erasable.map(|value| value.name).collect(),
    };
    Some((Submission::with_values(wrap(setup, event, &message), values), message))
}
