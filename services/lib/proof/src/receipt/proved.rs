//! What a verified receipt proves, and whether that is enough for its reader.

use std::{sync::Arc, time::SystemTime};

use selvage_event::{Event, Expected};
use selvage_ledger::{BlockNumber, Height, Status};

use super::{
    outcome::{Outcome, Unproved},
    sender::Sender,
};
use crate::{Checked, LogEntry};

/// The facts that a verified receipt proves.
#[derive(Clone, Debug, PartialEq)]
pub struct Proved {
    /// The event as the chain holds it, with the erasable values that the receipt discloses.
    pub event: Event,
    /// All the events of its atomic group, including itself. It is empty for a single event.
    pub group: Arc<[Event]>,
    /// The number of the event's block, and the position of its entry in that block.
    pub height: Height,
    /// The time at which the event's block was sealed.
    pub time: SystemTime,
    /// What became of the event.
    pub outcome: Outcome,
    /// What the event's own signature shows.
    pub sender: Sender,
    /// The erasable details whose values the receipt lacks, because they were erased or withheld.
    pub undisclosed: Vec<String>,
    /// The leaf of the event's block in the chain's log.
    pub log_entry: LogEntry,
    /// The checkpoint that covers the event's block, if the receipt has one.
    pub checkpoint: Option<Checked>,
    /// The newest config block that the verifier had, from the receipt or from its caller.
    pub last_config: BlockNumber,
    /// The config block that has since replaced the key which signed the event's block, if any.
    pub orderer_replaced_in: Option<BlockNumber>,
    /// Whether the chain had an outcome key when the event was ordered.
    pub(super) had_outcome_key: bool,
}

/// How much a receipt must prove.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Require {
    /// That the event was ordered, whatever became of it.
    Ordered,
    /// That the event was committed, wherever the chain could prove it and the event could have
    /// lost a conflict. Other receipts that prove only ordering are enough.
    #[default]
    NoSignOfFailure,
    /// That the event was committed.
    Committed,
}

/// The reason why a valid receipt does not prove enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Shortfall {
    /// The event did not commit.
    #[error("the event changed nothing: its outcome is {}", Outcome::Signed(*.0))]
    ChangedNothing(Status),
    /// The outcome is required, and the receipt does not prove it.
    #[error("the receipt proves ordering only: {0}")]
    OrderingOnly(Unproved),
    /// The receipt leaves out the outcome of an event that had a condition.
    #[error("the event depends on an expected_version, and the receipt does not prove its outcome")]
    MayHaveLost,
    /// The event's own signature is not valid.
    #[error("the event names a sender whose signature does not hold")]
    Forged,
}

impl Proved {
    /// Fails unless the receipt proves what its reader requires.
    pub fn check(&self, require: Require) -> Result<(), Shortfall> {
        let is_conditional = |event: &Event| event.expected != Expected::Anything;
        match self.outcome {
            _ if require == Require::Ordered => Ok(()),
            _ if self.sender == Sender::Forged => Err(Shortfall::Forged),
            Outcome::Signed(Status::COMMITTED) => Ok(()),
            Outcome::Signed(status) => Err(Shortfall::ChangedNothing(status)),
            Outcome::Unproved(why)
                if require == Require::Committed || matches!(why, Unproved::RetiredKey(_)) =>
            {
                Err(Shortfall::OrderingOnly(why))
            }
            // Anybody can cut the outcome out of a receipt, so its absence must not hide a conflict.
            Outcome::Unproved(_)
                if self.had_outcome_key
                    && self.group.iter().chain([&self.event]).any(is_conditional) =>
            {
                Err(Shortfall::MayHaveLost)
            }
            Outcome::Unproved(_) => Ok(()),
        }
    }
}
