//! Reading and making the decision that a cross-chain event carries.

use selvage_proto::selvage::v1::{cross::Decision, raft::Admitted};

/// Returns the decision on an envelope, if it is part of a transaction that has been decided.
pub fn decision(admitted: &Admitted) -> Option<&Decision> {
    admitted.half.as_ref()?.message.as_ref()?.decision.as_ref()
}

/// Returns the decision to roll back because `chain` refused its event for `reason`.
pub fn refusal(chain: &str, reason: &str) -> Decision {
    Decision { commit: false, reason: format!("{chain} refused: {reason:.900}") }
}

/// Gives a cross-chain event that `chain`'s own rules reject for `reason` the decision to roll back.
/// At the source, the destination is then never contacted.
pub fn roll_back(admitted: &mut Admitted, chain: &str, reason: String) {
    let Some(half) = admitted.half.as_deref_mut() else { return };
    let decision = match half.at_source {
        true => refusal(chain, &reason),
        // The source adds the destination's name when it hears the reason.
        false => Decision { commit: false, reason },
    };
    let message = half.message.get_or_insert_default();
    (message.event, message.decision) = (String::new(), Some(decision));
}

/// Returns whether an envelope is part of a transaction that has not been decided.
pub fn is_undecided(admitted: &Admitted) -> bool {
    admitted.half.is_some() && decision(admitted).is_none()
}
