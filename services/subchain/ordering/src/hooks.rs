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
use selvage_event::SYSTEM_ENTITY;
pub use selvage_rules::{Candidate, Rule};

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
