//! Where a chain's owner adds behaviour in Rust.
//!
//! Hooks run on one replica, on a thread that may block, and only their results are replicated. So
//! they need not be deterministic, and may change while replicas restart one by one. That replica
//! is the leader, except that whichever takes a cross-chain event certifies it. After a change of
//! leader, a hook may be asked again about what was not yet sealed.
//!
//! Unless every rule [is quick](Rule::is_quick), the rules are asked before an envelope is accepted,
//! for several requests at once. They may then be asked about a retry, or about an envelope that is
//! refused afterwards.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;
use selvage_event::{Event, SYSTEM_ENTITY};

const REASON_BYTES_MAX: usize = 1024;

/// The rules and the finalizer of a chain. By default everything passes and nothing is added.
#[derive(Clone, Default)]
pub struct Hooks {
    /// Asked in order, until one rejects.
    pub rules: Vec<Arc<dyn Rule>>,
    /// Asked about each block before it is signed.
    pub finalizer: Option<Arc<dyn Finalizer>>,
}

impl Hooks {
    /// The message of the first rule that rejects. Rules are not asked about the chain's own events.
    pub(crate) fn certify(&self, candidate: &Candidate<'_>) -> Result<(), String> {
        if candidate.event.is_some_and(|event| event.entity == SYSTEM_ENTITY) {
            return Ok(());
        }
        self.rules.iter().try_for_each(|rule| rule.check(candidate)).map_err(shortened)
    }
}

/// The reason for a rejection, cut to the length that a chain keeps.
pub(crate) fn shortened(mut reason: String) -> String {
    reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
    reason
}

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

/// The last word on a block.
pub trait Finalizer: Send + Sync {
    /// Envelopes to add after the draft's entries, each with an id of its own. Events among them
    /// should use the entity `SYSTEM`. After an error nothing is sealed, and it is asked again.
    fn finalize(&self, draft: &Draft<'_>) -> Result<Vec<Bytes>, String>;
}

/// A block that is not yet signed.
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    /// Its number.
    pub number: u64,
    /// The hash of the block before it.
    pub previous_hash: &'a [u8; 32],
    /// The time that it will carry.
    pub time: SystemTime,
    /// The submitted envelopes in it.
    pub entries: &'a [Bytes],
}
