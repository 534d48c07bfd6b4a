//! The transactions that a chain has not finished with. Part of the replicated state: no I/O.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    cross::{Decision, Half, Letter, Step, step::Phase},
    raft::Admitted,
};
use tokio::time::Instant;

use super::{Crossing, Standing};
use crate::state::Unsealed;

/// How many may be unfinished with one peer. A peer that is gone then keeps no other out.
const PEER_TRANSACTIONS_MAX: usize = 1000;
/// The size of all that is unfinished, which every snapshot holds.
const BYTES_MAX: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Book {
    /// Events that are certified and have their ids, and wait for a decision.
    held: BTreeMap<Arc<str>, Unsealed>,
    /// This chain's decisions that their destinations have not confirmed.
    untold: BTreeMap<String, Letter>,
}

impl Book {
    /// Holds an accepted envelope if it needs a decision, and otherwise gives it back.
    pub(crate) fn admit(&mut self, unsealed: Unsealed) -> Option<Unsealed> {
        if !is_undecided(&unsealed.admitted) {
            return Some(unsealed);
        }
        self.held.insert(Arc::clone(&unsealed.id), unsealed);
        None
    }

    /// Takes a step, and returns the event that it releases. Only a held event can be decided, and
    /// that releases it, so the first decision wins.
    pub(crate) fn step(&mut self, Step { id, phase, .. }: Step, now: Instant) -> Option<Unsealed> {
        let Phase::Decide(decision) = phase? else {
            self.untold.remove(&id);
            return None;
        };
        let mut unsealed = self.held.remove(id.as_str())?;
        let Half { letter, at_source } = &mut **unsealed.admitted.half.get_or_insert_default();
        let letter = letter.get_or_insert_default();
        (letter.event, letter.decision) = (String::new(), Some(decision));
        if *at_source {
            self.untold.insert(id, letter.clone());
        }
        Some(Unsealed { since: now, ..unsealed })
    }

    /// Whether `step` would change anything.
    pub(crate) fn awaits(&self, step: &Step) -> bool {
        match step.phase {
            Some(Phase::Decide(_)) => self.held.contains_key(step.id.as_str()),
            Some(Phase::Confirm(())) => self.untold.contains_key(&step.id),
            None => false,
        }
    }

    /// Every transaction in it.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (String, Crossing)> {
        let held = self.held.values().filter_map(|it| it.admitted.half.as_ref()?.letter.as_ref());
        held.chain(self.untold.values()).map(
            |Letter { id, source, destination, decision, .. }| {
                let rolled_back =
                    || Standing::RolledBack(decision.clone().unwrap_or_default().reason);
                let standing = self.standing(id).unwrap_or_else(rolled_back);
                (
                    id.clone(),
                    Crossing { source: source.clone(), destination: destination.clone(), standing },
                )
            },
        )
    }

    /// Takes the decision on a held event from its verdict, for a backup whose blocks and rejections
    /// are newer than its book.
    pub(crate) fn settle(&mut self, id: &str, rejection: Option<String>) {
        if let Some(since) = self.held(id).map(|held| held.since) {
            let (commit, reason) = (rejection.is_none(), rejection.unwrap_or_default());
            let phase = Some(Phase::Decide(Decision { commit, reason }));
            self.step(Step { id: id.into(), phase, ..Step::default() }, since);
        }
    }

    pub(crate) fn held(&self, id: &str) -> Option<&Unsealed> {
        self.held.get(id)
    }

    pub(crate) fn has_nonce(&self, nonce: &Hash) -> bool {
        self.held.values().any(|unsealed| unsealed.nonce() == Some(nonce))
    }

    /// Whether it can admit `next`, after those `before` it.
    pub(crate) fn has_room(&self, before: &[Admitted], next: &Admitted) -> bool {
        if !is_undecided(next) {
            return true;
        }
        let held = self.held.values().map(|unsealed| &unsealed.admitted);
        let held = held.chain(before.iter().filter(|it| is_undecided(it))).chain([next]);
        let untold = self.untold.values().map(|it| (Some(&*it.destination), it.encoded_len()));
        let (own_peer, mut transactions, mut bytes) = (peer(next), 0, 0);
        for (peer, size) in held.map(|it| (peer(it), it.encoded_len())).chain(untold) {
            transactions += usize::from(peer == own_peer);
            bytes += size;
        }
        transactions <= PEER_TRANSACTIONS_MAX && bytes <= BYTES_MAX
    }

    /// The standing of a transaction, unless that is final.
    pub(super) fn standing(&self, id: &str) -> Option<Standing> {
        match self.held.get(id) {
            Some(held) if outgoing(held).is_some() => Some(Standing::Pending),
            Some(_) => Some(Standing::Prepared),
            None => self.untold.get(id)?.decision.as_ref()?.commit.then_some(Standing::InDoubt),
        }
    }

    /// The transactions for which this chain has a letter to send.
    pub(super) fn owed(&self) -> impl Iterator<Item = &str> {
        let undecided = self.held.values().filter_map(outgoing);
        undecided.chain(self.untold.values()).map(|letter| letter.id.as_str())
    }

    pub(super) fn letter(&self, id: &str) -> Option<&Letter> {
        self.held.get(id).and_then(outgoing).or_else(|| self.untold.get(id))
    }

    pub(crate) fn snapshot(&self) -> (Vec<Admitted>, Vec<Letter>) {
        let held = self.held.values().map(|unsealed| unsealed.admitted.clone());
        (held.collect(), self.untold.values().cloned().collect())
    }

    pub(crate) fn restore(
        held: Vec<Admitted>,
        untold: Vec<Letter>,
        namespace: &str,
        now: Instant,
    ) -> Self {
        let held = held.into_iter().map(|admitted| Unsealed::new(admitted, namespace, now));
        Self {
            held: held.map(|unsealed| (Arc::clone(&unsealed.id), unsealed)).collect(),
            untold: untold.into_iter().map(|letter| (letter.id.clone(), letter)).collect(),
        }
    }
}

/// The decision on an envelope that is part of a transaction.
pub(crate) fn decision(admitted: &Admitted) -> Option<&Decision> {
    admitted.half.as_ref()?.letter.as_ref()?.decision.as_ref()
}

/// Whether an envelope is one to be held.
fn is_undecided(admitted: &Admitted) -> bool {
    admitted.half.is_some() && decision(admitted).is_none()
}

/// The other chain of an envelope's transaction.
fn peer(admitted: &Admitted) -> Option<&str> {
    let Half { letter, at_source } = admitted.half.as_deref()?;
    letter.as_ref().map(|letter| if *at_source { &*letter.destination } else { &*letter.source })
}

fn outgoing(held: &Unsealed) -> Option<&Letter> {
    held.admitted.half.as_ref().filter(|half| half.at_source)?.letter.as_ref()
}

#[cfg(test)]
mod tests {
    use selvage_proto::common::HeaderType;

    use super::*;

    #[test]
    fn verdict_in_a_backup_is_the_decision_that_a_restored_source_still_owes() {
        let half = |id: &str, at_source| {
            let envelope =
                selvage_ledger::envelope::unsigned(HeaderType::Message, "a", id, "tx".into());
            let letter = Some(Letter { id: id.into(), ..Letter::default() });
            let half = Some(Half { letter, at_source }.into());
            Admitted { envelope: envelope.encode_to_vec().into(), half, ..Admitted::default() }
        };
        let held = vec![half("no", true), half("open", true), half("in", false), half("yes", true)];
        let mut book = Book::restore(held, Vec::new(), "events", Instant::now());
        book.settle("no", Some("refused".into()));
        ["in", "yes", "no", "other"].into_iter().for_each(|id| book.settle(id, None));
        assert_eq!(Vec::from_iter(book.owed()), ["open", "no", "yes"]);
        let standings = ["open", "in", "no", "yes"].map(|id| book.standing(id));
        assert_eq!(standings, [Some(Standing::Pending), None, None, Some(Standing::InDoubt)]);
    }

    #[test]
    fn peer_that_confirms_nothing_uses_up_its_own_places_only() {
        let letter = |id: usize, source: &str, destination: &str| Letter {
            id: id.to_string(),
            source: source.into(),
            destination: destination.into(),
            ..Letter::default()
        };
        let half = |source, destination| {
            let letter = Some(letter(0, source, destination));
            let half = Some(Half { letter, at_source: source == "here" }.into());
            Admitted { half, ..Admitted::default() }
        };
        let untold = (1..PEER_TRANSACTIONS_MAX).map(|id| letter(id, "here", "gone")).collect();
        let book = Book::restore(Vec::new(), untold, "events", Instant::now());
        let last = [half("here", "gone")];
        assert!(book.has_room(&[], &last[0]));
        let next = [
            half("here", "gone"),
            half("gone", "here"),
            half("here", "other"),
            Admitted::default(),
        ];
        assert_eq!(next.map(|next| book.has_room(&last, &next)), [false, false, true, true]);
    }
}
