//! The result of looking up an id.

use bytes::Bytes;
use selvage_ledger::Height;

/// An accepted envelope and its verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The envelope as it was first submitted. A rejected envelope is redacted.
    pub envelope: Bytes,
    /// Whether the envelope is pending, rejected or in a block.
    pub verdict: Verdict,
}

/// The status of an accepted envelope. `Rejected` and `Ordered` are final.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The envelope is waiting for the rules or for its block.
    Pending,
    /// A rule rejected the envelope, with this message.
    Rejected(String),
    /// The envelope is in a block, at this height.
    Ordered(Height),
}
