//! Building one chain's half of a cross-chain transaction, at the source or at the destination.

use bytes::Bytes;
use selvage_event::Event;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, Half},
    raft::Admitted,
};

use crate::{
    Chain, Submission,
    hooks::Rejected,
    leader::judge_alone,
    rules_in_force::RulesInForce,
    setup::{self, Setup},
};

/// Marks `event` as part of the transaction, and wraps it in an endorsed envelope.
pub(super) fn wrap(setup: &Setup, event: Event, message: &CommitMessage) -> Bytes {
    setup::wrap(&setup.identity, &mark(event, message))
}

/// Returns the rules' verdict on a `half`, or `None` if they can give none now. It notes in the half
/// which rules those were, and the leader judges it again if others are in force by then.
///
/// Only the leader can judge a half under rules that name the entity, so it passes here.
pub(super) async fn certify(chain: &Chain, half: &mut Admitted) -> Option<Result<(), Rejected>> {
    let setup = &chain.setup;
    if setup.keyring.active().identity().endorser().is_none() {
        return Some(Err(Rejected::new(
            "its identity has no endorsement key, so it takes no events",
        )));
    }
    let rules = match chain.replica() {
        Ok(replica) => setup.rules.in_force(&replica.ledger.state()).ok()?,
        Err(_) => setup.rules.local(),
    };
    half.rules_block = rules.block;
    match rules.certifier.names_entity() {
        // Until the upgrade is finished, the leader may be of a release that judges no half.
        true => (rules.block != RulesInForce::LOCAL).then_some(Ok(())),
        false => judge_alone(setup, rules, half.clone()).await,
    }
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
pub(super) fn admitted(
    setup: &Setup,
    Submission { envelope, values, .. }: Submission,
    half: Half,
) -> Admitted {
    let received_micros = setup.now_micros();
    Admitted { envelope, received_micros, half: Some(half.into()), values, ..Admitted::default() }
}
