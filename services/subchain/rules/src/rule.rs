//! The interface through which the ordering service asks a rule for its verdict.

use bytes::Bytes;
use selvage_event::Event;

/// A condition that an accepted envelope must meet to enter a block.
pub trait Rule: Send + Sync {
    /// Passes `candidate`, or rejects it permanently with a message for its submitter.
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String>;

    /// Returns whether [`Self::check`] never takes much longer than reading the envelope. If all
    /// rules are quick, they run after the acknowledgement, on one envelope at a time. Otherwise
    /// they run before it, so that a slow check delays only its own request.
    fn is_quick(&self) -> bool {
        false
    }
}

impl<F: Fn(&Candidate<'_>) -> Result<(), String> + Send + Sync> Rule for F {
    fn check(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        self(candidate)
    }
}

/// The envelope that a [`Rule`] checks.
///
/// A rule is called once for each event of an atomic group, as if that event had been sent alone.
/// If it rejects one of them, the whole group is rejected.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// The name of the chain that the envelope was sent to.
    pub chain: &'a str,
    /// The event's or transaction's id.
    pub id: &'a str,
    /// The entry that a block would hold. For an event of an atomic group, it is the entry that
    /// the event would have alone, without an endorsement.
    pub envelope: &'a Bytes,
    /// The event in the envelope. A transaction from Broadcast has none.
    pub event: Option<&'a Event>,
}
