//! The guarantees that the simulation checks.

/// A guarantee that the service has violated.
#[derive(Debug)]
#[expect(dead_code, reason = "a failure prints the fields")]
pub(super) enum Violation {
    /// An acknowledged event is missing, or differs from what was sent.
    Lost(String),
    /// An id has two verdicts, or was accepted twice.
    Doubled(String),
    /// An event is stored although it was refused, or is in a block although it breaks a rule.
    Unwanted(String),
    /// An id was said to be taken, but no other event has it.
    FalseConflict(String),
    /// An event precedes an earlier one of its request, or one that was acknowledged before it was
    /// sent.
    Reordered(Vec<String>),
    /// An event's verdict has changed.
    Revised(String),
    /// A read lacks something that a client had been told before the read began.
    Stale(String),
    /// A search or a feed returned something other than what the chain has.
    Misread(String),
    /// A verdict, a view or a correction differs from the model's.
    Misjudged(String),
    /// Two different blocks have this number, or the block's hash or time does not follow from the
    /// previous block.
    Forked(u64),
    /// A Committer would refuse this block, or would fail one of its entries for its endorsement.
    Invalid(u64),
    /// A cross-chain transaction is on only one chain, or its outcome differs from what a client
    /// was told.
    Split(String),
    /// An erased value is shown, or is in a file of a replica that has confirmed its erasure.
    Unerased(String),
    /// A replica is at a format level that it does not support.
    RaisedEarly(String),
    /// The faults have ended, and the chain does not recover.
    Stuck(String),
    Panicked(String),
}
