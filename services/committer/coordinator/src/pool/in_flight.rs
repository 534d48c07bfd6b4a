//! Tracks the batches in flight on one stream, and matches answers to them.
//!
//! Selvage's services answer each batch in one message and in order, so a message can be matched to
//! a batch directly. Fabric-X's services split and merge answers freely. As soon as a message
//! matches no batch exactly, all batches are therefore indexed by transaction id.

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

/// The batches that have been sent on one stream and are not fully answered.
#[derive(Default)]
pub(super) struct InFlight {
    /// The batches that were sent in one message and are not indexed. All of them are newer than
    /// those in `indexed`.
    unindexed: VecDeque<Batch>,
    /// The indexed batches, by a serial number that gives their order.
    indexed: BTreeMap<u64, PartialBatch>,
    /// For each unanswered entry of an indexed batch, the batch's serial number and the entry's
    /// position in it. The graph never has the same id in flight twice.
    awaited: HashMap<Key, (u64, usize)>,
    started: u64,
    entries: usize,
    bytes: usize,
}

/// A batch whose answers are collected one entry at a time.
struct PartialBatch {
    batch: Batch,
    /// One slot for each entry that has been sent so far.
    statuses: Vec<TxStatus>,
    unanswered: usize,
    /// How many entries are sent at a time: either one, or the whole batch.
    step: usize,
}

/// The effect of one answer.
pub(super) enum Progress<'a> {
    /// The answer matches no entry in flight: it is late, repeated or meant for another stream.
    Unexpected,
    /// The entry's batch needs more answers.
    Waiting,
    /// These entries of the same batch may now be sent.
    Send(&'a [PendingTx]),
    /// The entry's batch now has all of its statuses.
    Answered(Batch, Vec<TxStatus>),
}

impl InFlight {
    pub(super) fn entries(&self) -> usize {
        self.entries
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Starts tracking `batch`, and returns the entries to send now. If the batch is a run and the
    /// stream does not support runs, its entries are sent one at a time, each after the previous
    /// one is answered.
    pub(super) fn start(&mut self, batch: Batch, supports_runs: bool) -> &[PendingTx] {
        self.entries += batch.entries.len();
        self.bytes += batch.bytes;
        if batch.is_run && !supports_runs {
            self.index();
            return self.insert_indexed(batch, 1);
        }
        &self.unindexed.push_back_mut(batch).entries
    }

    /// Removes and returns the unindexed batch whose entries exactly match `answers`, if there is
    /// one.
    pub(super) fn answered_by(&mut self, answers: &[TxStatus]) -> Option<Batch> {
        let is_answered = |batch: &Batch| {
            let asked = batch.entries.iter().map(|entry| Some(&entry.tx));
            asked.eq(answers.iter().map(|answer| answer.r#ref.as_ref()))
        };
        let batch = self.unindexed.remove(self.unindexed.iter().position(is_answered)?)?;
        Some(self.untrack(batch))
    }

    /// Records the answer for one entry.
    pub(super) fn answer(&mut self, answer: TxStatus) -> Progress<'_> {
        self.index();
        let Some(tx) = &answer.r#ref else { return Progress::Unexpected };
        let key = Key::tx_id(&tx.tx_id);
        let Some(&(id, index)) = self.awaited.get(&key) else { return Progress::Unexpected };
        let partial = self.indexed.get_mut(&id).expect("an awaited entry has a batch");
        if partial.batch.entries[index].tx != *tx {
            return Progress::Unexpected;
        }
        self.awaited.remove(&key);
        partial.statuses[index] = answer;
        partial.unanswered -= 1;
        if partial.unanswered > 0 {
            return Progress::Waiting;
        }
        if partial.statuses.len() < partial.batch.entries.len() {
            return Progress::Send(self.advance(id));
        }
        let PartialBatch { batch, statuses, .. } =
            self.indexed.remove(&id).expect("it was just there");
        Progress::Answered(self.untrack(batch), statuses)
    }

    /// Returns the batches that are not fully answered, oldest first.
    pub(super) fn into_batches(self) -> impl DoubleEndedIterator<Item = Batch> {
        self.indexed.into_values().map(|partial| partial.batch).chain(self.unindexed)
    }

    /// Subtracts a fully answered batch from the totals.
    fn untrack(&mut self, batch: Batch) -> Batch {
        self.entries -= batch.entries.len();
        self.bytes -= batch.bytes;
        batch
    }

    fn index(&mut self) {
        while let Some(batch) = self.unindexed.pop_front() {
            let step = batch.entries.len();
            self.insert_indexed(batch, step);
        }
    }

    /// Indexes `batch`, and returns its first `step` entries.
    fn insert_indexed(&mut self, batch: Batch, step: usize) -> &[PendingTx] {
        self.started += 1;
        let partial = PartialBatch { batch, statuses: Vec::new(), unanswered: 0, step };
        self.indexed.insert(self.started, partial);
        self.advance(self.started)
    }

    /// Marks the next entries of an indexed batch as awaited, and returns them.
    fn advance(&mut self, id: u64) -> &[PendingTx] {
        let partial = self.indexed.get_mut(&id).expect("only an indexed batch advances");
        let next =
            Range { start: partial.statuses.len(), end: partial.statuses.len() + partial.step };
        partial.statuses.resize(next.end, TxStatus::default());
        partial.unanswered = partial.step;
        for index in next.clone() {
            self.awaited.insert(Key::tx_id(&partial.batch.entries[index].tx.tx_id), (id, index));
        }
        &partial.batch.entries[next]
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
    use selvage_ledger::{Height, Status};

    use super::*;

    /// Returns an answer whose status code is the entry's index, so that a mismatch shows.
    fn answer(entry: &PendingTx) -> TxStatus {
        Status(entry.tx.tx_num as i32).of(entry.tx.clone())
    }

    #[test]
    fn batch_is_settled_once_whether_answered_whole_regrouped_or_twice() {
        for seed in 0..200 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let (mut in_flight, mut unsent, mut settled) =
                (InFlight::default(), Vec::new(), Vec::new());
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
                    let sent = in_flight.start(batch, rng.random_bool(0.9));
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
                if let Some(batch) = in_flight.answered_by(&answers) {
                    settled.push((batch, answers));
                    continue;
                }
                for one in answers {
                    match in_flight.answer(one) {
                        Progress::Unexpected | Progress::Waiting => {}
                        Progress::Send(entries) => {
                            unsent.push(entries.iter().map(answer).collect())
                        }
                        Progress::Answered(batch, statuses) => settled.push((batch, statuses)),
                    }
                }
            }
            assert_eq!(
                (settled.len(), in_flight.entries(), in_flight.bytes()),
                (20, 0, 0),
                "seed {seed}"
            );
            for (batch, statuses) in settled {
                assert_eq!(statuses, Vec::from_iter(batch.entries.iter().map(answer)));
            }
        }
    }
}
