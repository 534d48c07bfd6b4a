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

/// Returns whether an envelope is part of a transaction that has not been decided.
pub(super) fn is_undecided(admitted: &Admitted) -> bool {
    admitted.half.is_some() && decision(admitted).is_none()
}
