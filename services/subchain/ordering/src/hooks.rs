//! The extension points through which an embedding program adds rules and a finalizer in Rust.
//!
//! Hooks run on one replica, on a thread that may block, and only their results are replicated. So
//! they need not be deterministic, and may change while the replicas restart one by one. They run
//! on the leader, except that a cross-chain event is certified by the replica that receives it.
//! After a change of leader, a hook may be called again for envelopes that were not yet sealed.
//!
//! Unless every rule [is quick](Rule::is_quick), the rules run before an envelope is accepted, for
//! several requests at once. For a correction they always do. They may then also be called for a
//! retry, or for an envelope that is refused afterwards.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
pub use selvage_rules::{Candidate, Rule};

const REASON_BYTES_MAX: usize = 1024;

/// The rules and the finalizer of a chain. By default everything passes and nothing is added.
#[derive(Clone, Default)]
pub struct Hooks {
    /// The rules, which are called in order until one rejects. They come after the checks of the
    /// `certification` settings, and are not asked about the chain's own events.
    pub rules: Vec<Arc<dyn Rule>>,
    /// The finalizer, which is called for each block before the block is signed.
    pub finalizer: Option<Arc<dyn Finalizer>>,
}

impl Hooks {
    /// Runs the rules until one rejects.
    pub(crate) fn certify(&self, candidate: &Candidate<'_>) -> Result<(), Rejected> {
        self.rules.iter().try_for_each(|rule| rule.check(candidate)).map_err(Rejected::new)
    }
}

/// The reason for which an envelope is rejected, as its submitter will read it.
#[derive(Clone, Debug)]
pub(crate) struct Rejected(pub(crate) String);

impl Rejected {
    /// Truncates `reason` to the length that a chain stores.
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        let mut reason = reason.into();
        reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
        Self(reason)
    }
}

/// A hook that can append entries to each block before the block is signed.
pub trait Finalizer: Send + Sync {
    /// Returns the envelopes to append to the draft's entries. Each needs a unique id, and events
    /// among them should use the entity `SYSTEM`. After an error nothing is sealed, and the
    /// finalizer is called again later.
    fn finalize(&self, draft: &Draft<'_>) -> Result<Vec<Bytes>, String>;
}

/// A block that is not yet signed.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    /// The block's number.
    pub number: u64,
    /// The hash of the previous block.
    pub previous_hash: &'a [u8; 32],
    /// The time that the block will carry.
    pub time: SystemTime,
    /// The submitted envelopes in the block, exactly as it will hold them. An atomic group is one
    /// envelope, whose transaction has a write for each of its events.
    pub entries: &'a [Bytes],
}
