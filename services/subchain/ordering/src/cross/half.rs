//! Building one chain's half of a cross-chain transaction, at the source or at the destination.

use bytes::Bytes;
use selvage_event::Event;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, Half},
    raft::Admitted,
};

use crate::{
    Candidate,
    hooks::Rejected,
    setup::{self, Setup},
};

/// Marks `event` as part of the transaction, wraps it in an envelope and runs the rules on it.
/// Returns the envelope and the rules' verdict. The rules may block.
pub(super) fn certify(
    setup: &Setup,
    event: Event,
    message: &CommitMessage,
) -> (Bytes, Result<(), Rejected>) {
    let event = mark(event, message);
    let envelope = setup::wrap(&setup.identity, &event);
    let candidate =
        Candidate { chain: &setup.name, id: &event.id, envelope: &envelope, event: Some(&event) };
    let verdict = match setup.identity.endorser() {
        Some(_) => setup.hooks.certify(&candidate),
        None => Err(Rejected::new("its identity has no endorsement key, so it takes no events")),
    };
    (envelope, verdict)
}

/// Adds the transaction's two chains to `event`, and binds its fingerprint to the transaction.
pub(super) fn mark(event: Event, message: &CommitMessage) -> Event {
    event.with_route(&message.source, &message.destination, &message.fingerprint)
}

/// Returns the form in which a half is submitted and journaled.
pub(super) fn admitted(setup: &Setup, envelope: Bytes, half: Half) -> Admitted {
    let received_micros = setup.now_micros();
    Admitted { envelope, received_micros, half: Some(half.into()), ..Admitted::default() }
}
