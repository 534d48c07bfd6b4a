//! The table of the cross-chain transactions that a chain has not finished.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use prost::Message;
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    cross::{CommitMessage, Decision, Half, Step, step::Phase},
    raft::Admitted,
};

use super::{half::is_undecided, limits::Footprint};
use crate::backlog::Unsealed;

/// A cross-chain transaction, as one of its two chains knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrossChainTransaction {
    /// The chain that coordinates the transaction.
    pub source: String,
    /// The other chain.
    pub destination: String,
    /// The transaction's status.
    pub tx_state: TransactionState,
}

/// The status of a cross-chain transaction. `Committed` and `RolledBack` are final.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionState {
    /// At the source: the destination has not prepared yet.
    Pending,
    /// At the destination: the event is prepared, and waits for the source's decision.
    Prepared,
    /// At the source: the decision is to commit, and the destination has not confirmed it yet.
    InDoubt,
    /// Both events are in blocks, or are certain to be.
    Committed,
    /// Neither event will ever be in a block, for this reason.
    RolledBack(String),
}

/// The transactions that await a decision, or the destination's confirmation of one.
#[derive(Default)]
pub struct TransactionTable {
    /// The events that are certified and have reserved their ids, and wait for a decision.
    held: BTreeMap<Arc<str>, Unsealed>,
    /// This chain's decisions that their destinations have not confirmed.
    unconfirmed: BTreeMap<String, CommitMessage>,
    /// The footprint of each transaction in the two maps above. Only the leader's admission check
    /// reads these, so it does no harm that a snapshot omits the party of an unconfirmed decision.
    footprints: BTreeMap<String, Footprint>,
}

impl TransactionTable {
    /// Holds an accepted envelope if it needs a decision, and otherwise returns it.
    pub(crate) fn hold_if_undecided(&mut self, unsealed: Unsealed) -> Option<Unsealed> {
        if !is_undecided(&unsealed.admitted) {
            return Some(unsealed);
        }
        let footprint = Footprint::of(&unsealed.admitted, unsealed.content.single());
        self.footprints.extend(footprint.map(|it| (unsealed.id.to_string(), it)));
        self.held.insert(Arc::clone(&unsealed.id), unsealed);
        None
    }

    /// Applies a step, and returns the event that it releases, if any. Only a held event can be
    /// decided, and deciding releases it, so the first decision is final.
    pub(crate) fn step(&mut self, Step { id, phase, .. }: Step, now: Instant) -> Option<Unsealed> {
        let Phase::Decide(decision) = phase? else {
            self.unconfirmed.remove(&id)?;
            self.footprints.remove(&id);
            return None;
        };
        let mut unsealed = self.held.remove(id.as_str())?;
        let party = self.footprints.remove(&id).and_then(|footprint| footprint.party);
        let Half { message, at_source } = &mut **unsealed.admitted.half.get_or_insert_default();
        let message = message.get_or_insert_default();
        (message.event, message.decision) = (String::new(), Some(decision));
        if *at_source {
            self.footprints.insert(id.clone(), Footprint { party, ..footprint(message) });
            self.unconfirmed.insert(id, message.clone());
        }
        Some(Unsealed { since: now, ..unsealed })
    }

    /// Returns whether applying `step` would change anything.
    pub(crate) fn awaits(&self, step: &Step) -> bool {
        match step.phase {
            Some(Phase::Decide(_)) => self.held.contains_key(step.id.as_str()),
            Some(Phase::Confirm(())) => self.unconfirmed.contains_key(&step.id),
            None => false,
        }
    }

    /// Iterates over every transaction in the table, with its id.
    pub fn unfinished(&self) -> impl Iterator<Item = (String, CrossChainTransaction)> {
        let held = self.held.values().filter_map(|it| it.admitted.half.as_ref()?.message.as_ref());
        held.chain(self.unconfirmed.values()).filter_map(|message| {
            let CommitMessage { id, source, destination, decision, .. } = message.clone();
            let tx_state =
                self.state_of(&id).or(decision.map(|it| TransactionState::RolledBack(it.reason)));
            Some((id, CrossChainTransaction { source, destination, tx_state: tx_state? }))
        })
    }

    /// Decides a held event that is already in a block, or that was rejected for the reason in
    /// `rejection`. A restore needs this when a backup's records are newer than its table.
    pub fn decide_from_verdict(&mut self, id: &str, rejection: Option<String>) {
        if let Some(since) = self.held(id).map(|held| held.since) {
            let (commit, reason) = (rejection.is_none(), rejection.unwrap_or_default());
            let phase = Some(Phase::Decide(Decision { commit, reason }));
            self.step(Step { id: id.into(), phase, ..Step::default() }, since);
        }
    }

    /// Iterates over the events that wait for a decision.
    pub fn all_held(&self) -> impl Iterator<Item = &Unsealed> {
        self.held.values()
    }

    pub(crate) fn held(&self, id: &str) -> Option<&Unsealed> {
        self.held.get(id)
    }

    pub(crate) fn has_nonce(&self, nonce: &Hash) -> bool {
        self.held.values().any(|unsealed| unsealed.content.nonces().any(|it| it == *nonce))
    }

    /// Returns whether the limits allow the transaction `next`, once `earlier` have been added.
    pub fn has_capacity(&self, earlier: &[Footprint], next: &Footprint) -> bool {
        next.fits(self.footprints.values().chain(earlier))
    }

    /// Returns the status of a transaction, or `None` if it is final or the id is unknown.
    pub fn state_of(&self, id: &str) -> Option<TransactionState> {
        match self.held.get(id) {
            Some(held) if prepare_message(held).is_some() => Some(TransactionState::Pending),
            Some(_) => Some(TransactionState::Prepared),
            None => self
                .unconfirmed
                .get(id)?
                .decision
                .as_ref()?
                .commit
                .then_some(TransactionState::InDoubt),
        }
    }

    /// Iterates over the ids of the transactions for which this chain has a message to send.
    pub fn outgoing_ids(&self) -> impl Iterator<Item = &str> {
        let undecided = self.held.values().filter_map(prepare_message);
        undecided.chain(self.unconfirmed.values()).map(|message| message.id.as_str())
    }

    /// Returns the prepare request or the decision that this chain must send for a transaction.
    pub fn outgoing(&self, id: &str) -> Option<&CommitMessage> {
        self.held.get(id).and_then(prepare_message).or_else(|| self.unconfirmed.get(id))
    }

    /// Returns the held events and the unconfirmed decisions, as a snapshot stores them.
    pub fn snapshot(&self) -> (Vec<Admitted>, Vec<CommitMessage>) {
        let held = self.held.values().map(|unsealed| unsealed.admitted.clone());
        (held.collect(), self.unconfirmed.values().cloned().collect())
    }

    /// Rebuilds the table from the result of [`Self::snapshot`].
    pub fn restore(
        held: Vec<Admitted>,
        unconfirmed: Vec<CommitMessage>,
        namespace: &str,
        now: Instant,
    ) -> Self {
        let mut table = Self {
            held: BTreeMap::new(),
            footprints: unconfirmed.iter().map(|it| (it.id.clone(), footprint(it))).collect(),
            unconfirmed: unconfirmed.into_iter().map(|it| (it.id.clone(), it)).collect(),
        };
        for admitted in held {
            table.hold_if_undecided(Unsealed::new(admitted, namespace, now));
        }
        table
    }
}

/// Returns the footprint of an unconfirmed decision whose party is unknown.
fn footprint(decision: &CommitMessage) -> Footprint {
    Footprint { peer: decision.destination.clone(), party: None, bytes: decision.encoded_len() }
}

/// Returns the prepare request for a held event, if this chain is the transaction's source.
fn prepare_message(held: &Unsealed) -> Option<&CommitMessage> {
    held.admitted.half.as_ref().filter(|half| half.at_source)?.message.as_ref()
}
