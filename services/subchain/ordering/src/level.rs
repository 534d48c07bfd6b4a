//! Format levels, which keep replicas of different releases from diverging.
//!
//! Each form that is stored or replicated belongs to a level, and the chain's level is part of its
//! replicated state. The leader raises it once every member has reported that it knows the new one,
//! and no new form is used before that. The journal's segments carry the level as their version, so
//! a release that does not know it refuses the volume before it writes anything.
//!
//! | Level | Adds |
//! |---|---|
//! | 1 | Everything in release 0.1.0. |
//! | 2 | Redacted rejections, which hold their id for one party only. Blocks cut for a waiter. Block times that are set back. Settlements by hand. Answers to a part of a submission. |

use crate::{Chain, Unavailable};

/// The highest format level that this release knows.
pub const FORMAT_LEVEL: u32 = 2;

/// The level from which a rejection is redacted, and holds its id for one party only.
pub const REDACTED_REJECTIONS: u32 = 2;
/// The level from which a leader can be told that somebody waits for an event.
pub(crate) const HURRY: u32 = 2;
/// The level from which a block's time can be set back, on record.
pub(crate) const CLOCK_CORRECTIONS: u32 = 2;
/// The level from which an administrator can settle a cross-chain transaction.
pub(crate) const SETTLEMENTS: u32 = 2;
/// The level from which a leader may answer for only the first envelopes of a submission.
pub(crate) const PARTIAL_ANSWERS: u32 = 2;

/// The level that a field of a message states. Level 1 had no such fields.
pub(crate) fn stated(field: u32) -> u32 {
    field.max(1)
}

impl Chain {
    /// Succeeds once the chain is at `level`. Until then a feature of that level must not be used.
    pub async fn require_format_level(&self, level: u32) -> Result<(), Unavailable> {
        let replica = self.replica()?;
        let current = || replica.ledger.state().format_level;
        if current() < level {
            replica.catch_up(self.patience()).await?;
        }
        match current() {
            current if current >= level => Ok(()),
            current => Err(Unavailable(format!(
                "the upgrade is not finished: this needs format level {level}, and the chain stays \
                 at level {current} until every one of its replicas runs the new release"
            ))),
        }
    }
}
