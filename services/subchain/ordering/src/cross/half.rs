//! Building one chain's half of a cross-chain transaction, at the source or at the destination.

use std::sync::Arc;

use bytes::Bytes;
use selvage_event::Event;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, Half},
    raft::Admitted,
};

use crate::{
    hooks::Rejected,
    leader::run_rules,
    setup::{self, Setup},
};

/// Marks `event` as part of the transaction, and wraps it in an endorsed envelope.
pub(super) fn wrap(setup: &Setup, event: Event, message: &CommitMessage) -> Bytes {
    setup::wrap(&setup.identity, &mark(event, message))
}

/// Returns the rules' verdict on a half's envelope, or `None` if they give none in time.
pub(super) async fn certify(setup: &Arc<Setup>, envelope: &Bytes) -> Option<Result<(), Rejected>> {
    if setup.identity.endorser().is_none() {
        return Some(Err(Rejected::new(
            "its identity has no endorsement key, so it takes no events",
        )));
    }
    run_rules(setup, vec![envelope.clone()]).await.pop()
}

/// Adds the transaction's two chains and its sender to `event`, and binds its fingerprint to the
/// transaction.
pub(super) fn mark(event: Event, message: &CommitMessage) -> Event {
    let event = event.with_route(&message.source, &message.destination, &message.fingerprint);
    match &message.submitted_by {
        Some(name) => event.with_route_sender(name, message.organisation.as_deref()),
        None => event,
    }
}

/// Returns the form in which a half is submitted and journaled.
pub(super) fn admitted(setup: &Setup, envelope: Bytes, half: Half) -> Admitted {
    let received_micros = setup.now_micros();
    Admitted { envelope, received_micros, half: Some(half.into()), ..Admitted::default() }
}
