//! The answers that one stream owes.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashMap;
use selvage_proto::committerpb::TxStatus;

use crate::batch::{Batch, Entry, Key};

#[derive(Default)]
pub(super) struct Owed {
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
    Send(&'a [Entry]),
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
    pub(super) fn start(&mut self, batch: Batch, takes_runs: bool) -> &[Entry] {
        self.started += 1;
        self.entries += batch.entries.len();
        self.bytes += batch.bytes;
        let step = if batch.is_run && !takes_runs { 1 } else { batch.entries.len() };
        let flight = Flight { batch, statuses: Vec::new(), unanswered: 0, step };
        self.flights.insert(self.started, flight);
        self.advance(self.started)
    }

    pub(super) fn answer(&mut self, answer: TxStatus) -> Progress<'_> {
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
        self.entries -= batch.entries.len();
        self.bytes -= batch.bytes;
        Progress::Answered(batch, statuses)
    }

    /// The batches that are not fully answered, oldest first.
    pub(super) fn into_batches(self) -> impl DoubleEndedIterator<Item = Batch> {
        self.flights.into_values().map(|flight| flight.batch)
    }

    fn advance(&mut self, id: u64) -> &[Entry] {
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
