//! The answers that one stream owes.
//!
//! Selvage's services answer a batch whole and in order, which needs no index. Fabric-X's regroup
//! answers freely, so batches are indexed by entry as soon as an answer fits none of them whole.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
};

use foldhash::HashMap;
use selvage_proto::committerpb::TxStatus;

use crate::{
    access::Key,
    batch::{Batch, PendingTx},
};

#[derive(Default)]
pub(super) struct Owed {
    /// Batches that were sent whole and are not indexed. They started later than all of `flights`.
    whole: VecDeque<Batch>,
    flights: BTreeMap<u64, Flight>,
    /// Each awaited entry's flight and index. The graph never has one id in flight twice.
    awaited: HashMap<Key, (u64, usize)>,
    started: u64,
    entries: usize,
    bytes: usize,
}

struct Flight {
    batch: Batch,
    /// One for each entry sent so far.
    statuses: Vec<TxStatus>,
    unanswered: usize,
    /// How many entries go out at a time.
    step: usize,
}

/// What an answer leads to.
pub(super) enum Progress<'a> {
    /// It was late, repeated or meant for another stream.
    Unexpected,
    /// Its batch awaits more.
    Waiting,
    /// These entries of its batch may be sent now.
    Send(&'a [PendingTx]),
    /// Its batch has all its statuses.
    Answered(Batch, Vec<TxStatus>),
}

impl Owed {
    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes on `batch`, and returns the entries to send now. A run goes to a stream that takes no
    /// runs one entry at a time, each after the answer to the last.
    pub(super) fn start(&mut self, batch: Batch, takes_runs: bool) -> &[PendingTx] {
        self.entries += batch.entries.len();
        self.bytes += batch.bytes;
        if batch.is_run && !takes_runs {
            self.index();
            return self.fly(batch, 1);
        }
        &self.whole.push_back_mut(batch).entries
    }

    /// Takes the batch that `answers` answer exactly, if there is one that is not indexed.
    pub(super) fn answered_by(&mut self, answers: &[TxStatus]) -> Option<Batch> {
        let is_answered = |batch: &Batch| {
            let asked = batch.entries.iter().map(|entry| Some(&entry.tx));
            asked.eq(answers.iter().map(|answer| answer.r#ref.as_ref()))
        };
        let batch = self.whole.remove(self.whole.iter().position(is_answered)?)?;
        Some(self.settled(batch))
    }

    pub(super) fn answer(&mut self, answer: TxStatus) -> Progress<'_> {
        self.index();
        let Some(tx) = &answer.r#ref else { return Progress::Unexpected };
        let key = Key::tx_id(&tx.tx_id);
        let Some(&(id, index)) = self.awaited.get(&key) else { return Progress::Unexpected };
        let flight = self.flights.get_mut(&id).expect("an awaited entry has a flight");
        if flight.batch.entries[index].tx != *tx {
            return Progress::Unexpected;
        }
        self.awaited.remove(&key);
        flight.statuses[index] = answer;
        flight.unanswered -= 1;
        if flight.unanswered > 0 {
            return Progress::Waiting;
        }
        if flight.statuses.len() < flight.batch.entries.len() {
            return Progress::Send(self.advance(id));
        }
        let Flight { batch, statuses, .. } = self.flights.remove(&id).expect("it was just there");
        Progress::Answered(self.settled(batch), statuses)
    }

    /// The batches that are not fully answered, oldest first.
    pub(super) fn into_batches(self) -> impl DoubleEndedIterator<Item = Batch> {
        self.flights.into_values().map(|flight| flight.batch).chain(self.whole)
    }

    fn settled(&mut self, batch: Batch) -> Batch {
        self.entries -= batch.entries.len();
        self.bytes -= batch.bytes;
        batch
    }

    fn index(&mut self) {
        while let Some(batch) = self.whole.pop_front() {
            let step = batch.entries.len();
            self.fly(batch, step);
        }
    }

    fn fly(&mut self, batch: Batch, step: usize) -> &[PendingTx] {
        self.started += 1;
        let flight = Flight { batch, statuses: Vec::new(), unanswered: 0, step };
        self.flights.insert(self.started, flight);
        self.advance(self.started)
    }

    fn advance(&mut self, id: u64) -> &[PendingTx] {
        let flight = self.flights.get_mut(&id).expect("only a known flight advances");
        let next = Range { start: flight.statuses.len(), end: flight.statuses.len() + flight.step };
        flight.statuses.resize(next.end, TxStatus::default());
        flight.unanswered = flight.step;
        for index in next.clone() {
            self.awaited.insert(Key::tx_id(&flight.batch.entries[index].tx.tx_id), (id, index));
        }
        &flight.batch.entries[next]
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
    use selvage_ledger::{Height, Status};

    use super::*;

    /// A status that tells the entry.
    fn answer(entry: &PendingTx) -> TxStatus {
        Status(entry.tx.tx_num as i32).of(entry.tx.clone())
    }

    #[test]
    fn batch_is_settled_once_whether_answered_whole_regrouped_or_twice() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (mut owed, mut unsent, mut settled) = (Owed::default(), Vec::new(), Vec::new());
            let mut blocks = 0..20;
            while !blocks.is_empty() || !unsent.is_empty() {
                if let Some(block) = rng.random_bool(0.5).then(|| blocks.next()).flatten() {
                    let tx = |index| {
                        Height::new(selvage_ledger::BlockNumber(block), index)
                            .tx_ref(format!("{block}.{index}"))
                    };
                    let entry = |index| PendingTx::rejected(tx(index), Status::NO_WRITES);
                    let entries = (0..rng.random_range(1..5)).map(entry).collect();
                    let batch = Batch { entries, bytes: 1, is_run: true, ..Batch::default() };
                    let sent = owed.start(batch, rng.random_bool(0.9));
                    unsent.push(Vec::from_iter(sent.iter().map(answer)));
                    continue;
                }
                unsent.shuffle(rng);
                let Some(mut answers) = unsent.pop() else { continue };
                match rng.random_range(0..12) {
                    0 => unsent.push(answers.split_off(answers.len() / 2)),
                    1 => answers.extend(unsent.pop().unwrap_or_default()),
                    2 => answers.reverse(),
                    3 => unsent.push(answers.clone()),
                    _ => {}
                }
                if let Some(batch) = owed.answered_by(&answers) {
                    settled.push((batch, answers));
                    continue;
                }
                for one in answers {
                    match owed.answer(one) {
                        Progress::Unexpected | Progress::Waiting => {}
                        Progress::Send(entries) => {
                            unsent.push(entries.iter().map(answer).collect())
                        }
                        Progress::Answered(batch, statuses) => settled.push((batch, statuses)),
                    }
                }
            }
            assert_eq!((settled.len(), owed.entries(), owed.bytes()), (20, 0, 0), "seed {seed}");
            for (batch, statuses) in settled {
                assert_eq!(statuses, Vec::from_iter(batch.entries.iter().map(answer)));
            }
        }
    }
}
