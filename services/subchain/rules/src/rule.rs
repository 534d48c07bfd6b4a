//! The interface through which the ordering service asks a rule for its verdict.

use bytes::Bytes;
use selvage_event::Event;

/// A condition that an accepted envelope must meet to enter a block.
pub trait Rule: Send + Sync {
    /// Passes `candidate`, or rejects it for good with a message for its submitter.
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String>;

    /// Whether [`Self::check`] never takes much longer than reading the envelope does. If all rules
    /// say so, they are asked after the acknowledgement, where each envelope waits for those before it.
    fn is_quick(&self) -> bool {
        false
    }
}

impl<F: Fn(&Candidate<'_>) -> Result<(), String> + Send + Sync> Rule for F {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        self(candidate)
    }
}

/// What a [`Rule`] judges.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// The name of the chain that it was sent to.
    pub chain: &'a str,
    /// The event's or transaction's id.
    pub id: &'a str,
    /// The entry that a block would hold.
    pub envelope: &'a Bytes,
    /// The event in it. A transaction from Broadcast has none.
    pub event: Option<&'a Event>,
}
