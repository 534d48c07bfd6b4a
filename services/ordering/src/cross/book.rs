//! The transactions that a chain has not finished with. Part of the replicated state: no I/O.

use std::{collections::BTreeMap, sync::Arc};

use prost::Message;
use selvage_ledger::Hash;
use selvage_proto::selvage::v1::{
    cross::{Decision, Half, Letter, Step, step::Phase},
    raft::Admitted,
};
use tokio::time::Instant;

use super::Standing;
use crate::{room::Load, state::Unsealed};

/// The most that may be unfinished. Every snapshot holds all of it.
const LOAD_MAX: Load = Load { envelopes: 1000, bytes: 16 << 20 };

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
        if weight(&unsealed.admitted).is_none() {
            return Some(unsealed);
        }
        self.held.insert(Arc::clone(&unsealed.id), unsealed);
        None
    }

    /// Takes a step, and returns the event that it releases. Only a held event can be decided, and
    /// that releases it, so the first decision wins.
    pub(crate) fn step(&mut self, Step { id, phase }: Step, now: Instant) -> Option<Unsealed> {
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

    /// Takes the decision on a held event from its verdict, for a backup whose blocks and rejections
    /// are newer than its book.
    pub(crate) fn settle(&mut self, id: &str, rejection: Option<String>) {
        if let Some(since) = self.held(id).map(|held| held.since) {
            let (commit, reason) = (rejection.is_none(), rejection.unwrap_or_default());
            let phase = Some(Phase::Decide(Decision { commit, reason }));
            self.step(Step { id: id.into(), phase }, since);
        }
    }

    pub(crate) fn held(&self, id: &str) -> Option<&Unsealed> {
        self.held.get(id)
    }

    pub(crate) fn has_nonce(&self, nonce: &Hash) -> bool {
        self.held.values().any(|unsealed| unsealed.nonce() == Some(nonce))
    }

    /// Whether so much `more` may be held.
    pub(crate) fn has_room(&self, more: Load) -> bool {
        let held = self.held.values().filter_map(|unsealed| weight(&unsealed.admitted));
        self.held.len() + self.untold.len() + more.envelopes <= LOAD_MAX.envelopes
            && held.sum::<usize>() + more.bytes <= LOAD_MAX.bytes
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

/// The bytes that an envelope takes in the book, if it is one to be held.
pub(crate) fn weight(admitted: &Admitted) -> Option<usize> {
    (admitted.half.is_some() && decision(admitted).is_none()).then(|| admitted.encoded_len())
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
}
