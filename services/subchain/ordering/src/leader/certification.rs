//! Running the rules on an envelope, which for an atomic group means on each of its events.

use bytes::Bytes;
use selvage_event::Content;

use crate::{Candidate, hooks::Rejected, setup::Setup};

/// Returns the rules' verdict on `envelope`, which has this `id` and `content`. The rules may
/// block.
pub(super) fn certify(
    setup: &Setup,
    id: &str,
    envelope: &Bytes,
    content: &Content,
) -> Result<(), Rejected> {
    verdicts(setup, id, envelope, content).collect()
}

/// Returns the verdicts that [`certify`] combines: one for each event of an atomic group, and only
/// one for any other envelope. The rules run as the iterator advances.
pub(super) fn verdicts<'a>(
    setup: &'a Setup,
    id: &'a str,
    envelope: &'a Bytes,
    content: &'a Content,
) -> impl Iterator<Item = Result<(), Rejected>> {
    let Setup { name: chain, hooks, identity, .. } = setup;
    let whole = Candidate { chain, id, envelope, event: content.single() };
    let whole = content.members().is_empty().then_some(whole);
    // A rule may decode the envelope itself and expect a single write. So each event is given to it
    // in an envelope of its own, and no event can hide behind another.
    let members = content.members().iter().map(move |event| {
        let alone = event.wrap(identity.channel_id(), identity.namespace(), |_| Default::default());
        let candidate = Candidate { chain, id: &event.id, envelope: &alone, event: Some(event) };
        hooks.certify(&candidate).map_err(|Rejected(reason)| {
            Rejected(format!(
                "The event '{}' of the atomic group failed a rule: {reason}",
                event.id
            ))
        })
    });
    whole.into_iter().map(move |candidate| hooks.certify(&candidate)).chain(members)
}
