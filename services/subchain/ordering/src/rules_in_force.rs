//! Finding and compiling the certification rules that are in force.
//!
//! From format level 2 they are the rules that the chain last recorded, whatever this replica's own
//! settings say. Before that level, each replica uses its own.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_config::Ordering;
use selvage_core::{State, level};
use selvage_rules::{CertificationError, Certifier};
use sha2::{Digest, Sha256};

use crate::error::Unavailable;

#[derive(Clone)]
pub(crate) struct RulesInForce {
    /// The block that put the rules in force, which identifies them. It is 0 if the chain has never
    /// had any, and [`Self::LOCAL`] for a replica's own.
    pub(crate) block: u64,
    pub(crate) certifier: Arc<Certifier>,
}

impl RulesInForce {
    pub(crate) const LOCAL: u64 = u64::MAX;
}

type Compiled = Result<Arc<Certifier>, Unavailable>;

/// A replica's own rules, and the compiled form of those that its chain last recorded.
pub(crate) struct RuleCache {
    pub(crate) own: Arc<Certifier>,
    /// The hash of the own rules' text, which the replica reports to the leader.
    pub(crate) own_digest: Bytes,
    none: Arc<Certifier>,
    recorded: Mutex<Option<(Bytes, Compiled)>>,
}

impl RuleCache {
    pub(crate) fn new(config: &Ordering) -> Result<Self, CertificationError> {
        let own = Arc::new(Certifier::with_erasable(&config.certification, &config.erasable)?);
        let none = if own.is_default() { Arc::clone(&own) } else { Arc::default() };
        Ok(Self { own_digest: digest(&own), own, none, recorded: Mutex::default() })
    }

    /// Returns the digest that a replica without rules reports.
    pub(crate) fn digest_of_none(&self) -> Bytes {
        digest(&self.none)
    }

    pub(crate) fn local(&self) -> RulesInForce {
        RulesInForce { block: RulesInForce::LOCAL, certifier: Arc::clone(&self.own) }
    }

    /// Returns the rules in force in `state`. It fails if only a later release can compile them.
    pub(crate) fn in_force(&self, state: &State) -> Result<RulesInForce, Unavailable> {
        let certifier = match state.rules.block {
            0 if !state.config.allows(level::RECORDED_RULES) => return Ok(self.local()),
            0 => Arc::clone(&self.none),
            _ => self.compiled(&state.rules.text)?,
        };
        Ok(RulesInForce { block: state.rules.block, certifier })
    }

    /// Returns whether the rules in force in `state` are this replica's own.
    pub(crate) fn are_own_in_force(&self, state: &State) -> bool {
        self.in_force(state).is_ok_and(|rules| Arc::ptr_eq(&rules.certifier, &self.own))
    }

    /// Returns what an administrator should know about the rules in force in `state`, if anything.
    pub(crate) fn warning(&self, state: &State) -> Option<String> {
        match self.in_force(state) {
            Ok(rules) if Arc::ptr_eq(&rules.certifier, &self.own) => None,
            Ok(_) => Some(
                "the certification rules in this replica's settings are not those in force, which \
                 change once the leader and most replicas have the same"
                    .into(),
            ),
            Err(Unavailable(reason)) => Some(reason),
        }
    }

    /// Returns whether the replica must keep the entities' views. It also does so for its own rules,
    /// so that the views are ready when those come into force.
    pub(crate) fn need_views(&self, state: &State) -> bool {
        self.own.names_entity() || self.in_force(state).is_ok_and(|it| it.certifier.names_entity())
    }

    fn compiled(&self, text: &Bytes) -> Compiled {
        let mut recorded = self.recorded.lock();
        // The text can be long, so it is recognised by its address. The cache keeps that in use.
        recorded.take_if(|(known, _)| !std::ptr::eq(&known[..], &text[..]));
        let compile = || match self.own.text().as_bytes() == &text[..] {
            true => Ok(Arc::clone(&self.own)),
            false => Certifier::from_text(text).map(Arc::new).map_err(|error| {
                Unavailable(format!("this release cannot apply the rules in force: {error}"))
            }),
        };
        recorded.get_or_insert_with(|| (text.clone(), compile())).1.clone()
    }
}

fn digest(rules: &Certifier) -> Bytes {
    Bytes::copy_from_slice(&Sha256::digest(rules.text()))
}
