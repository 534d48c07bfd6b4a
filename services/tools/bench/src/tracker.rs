//! Matches statuses with the blocks that were sent, and measures their latency.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use selvage_ledger::{Height, Status};
use selvage_proto::committerpb::TxStatus;

use crate::{error::Error, report::Percentiles};

/// The status of the entries that are sent only to fill the status table.
pub(super) const FILLER: Status = Status::EMPTY_NAMESPACES;

/// The entries that still await a status, and the latencies of those that have one.
#[derive(Default)]
pub(super) struct StatusTracker {
    open: BTreeMap<u64, OpenBlock>,
    /// Each latency, with the number of transactions that had it. Transactions of one block that
    /// are answered together share one item.
    latencies: Vec<(Duration, u64)>,
    answered: u64,
}

struct OpenBlock {
    due: Instant,
    /// The expected status of each entry, by index, or `None` once it has arrived.
    awaited: Vec<Option<Status>>,
    awaited_count: usize,
}

impl StatusTracker {
    /// Records a block as sent. Its latency counts from `due`, and its first `valid` entries must
    /// commit.
    pub(super) fn sent(&mut self, number: u64, valid: usize, entries: usize, due: Instant) {
        let mut awaited = vec![Some(Status::COMMITTED); valid];
        awaited.resize(entries, Some(FILLER));
        self.open.insert(number, OpenBlock { due, awaited, awaited_count: entries });
    }

    /// Records a status. Fails if it is wrong, repeated, or for an entry that was never sent.
    pub(super) fn received(&mut self, answer: &TxStatus, now: Instant) -> Result<(), Error> {
        let height = answer.r#ref.as_ref().map(Height::from).ok_or(Error::StatusWithoutHeight)?;
        let status = Status(answer.status);
        let stray = || Error::StrayStatus { height, status };
        let block = self.open.get_mut(&height.block.0).ok_or_else(stray)?;
        let awaited = block.awaited.get_mut(height.index as usize).and_then(Option::take);
        let expected = awaited.ok_or_else(stray)?;
        if status != expected {
            return Err(Error::WrongStatus { height, status, expected });
        }

        let latency = now.saturating_duration_since(block.due);
        match self.latencies.last_mut() {
            Some((last, count)) if *last == latency => *count += 1,
            _ => self.latencies.push((latency, 1)),
        }
        self.answered += 1;
        block.awaited_count -= 1;
        if block.awaited_count == 0 {
            self.open.remove(&height.block.0);
        }
        Ok(())
    }

    pub(super) fn answered(&self) -> u64 {
        self.answered
    }

    /// Returns the percentiles of the latencies so far, in milliseconds, by the nearest-rank
    /// method.
    pub(super) fn percentiles(&mut self) -> Percentiles {
        self.latencies.sort_unstable();
        let at = |percent: u64| {
            let rank = (self.answered * percent).div_ceil(100);
            let mut seen = 0;
            let item = self.latencies.iter().find(|(_, count)| {
                seen += count;
                seen >= rank
            });
            item.map_or(0.0, |(latency, _)| latency.as_secs_f64() * 1e3)
        };
        Percentiles { p50: at(50), p90: at(90), p99: at(99), max: at(100) }
    }
}

#[cfg(test)]
mod tests {
    use selvage_ledger::BlockNumber;

    use super::*;

    fn answer(block: u64, index: u32, status: Status) -> TxStatus {
        status.of(Height::new(BlockNumber(block), index).tx_ref("id"))
    }

    #[test]
    fn a_wrong_status_is_named_with_its_height() {
        let (mut tracker, now) = (StatusTracker::default(), Instant::now());
        tracker.sent(7, 2, 2, now);
        let error = tracker.received(&answer(7, 1, Status::MVCC_CONFLICT), now).unwrap_err();
        let expected = "block 7, entry 1 got ABORTED_MVCC_CONFLICT (3), not COMMITTED (1)";
        assert_eq!(error.to_string(), expected);
    }

    #[test]
    fn a_repeated_or_unknown_status_is_refused() {
        let (mut tracker, now) = (StatusTracker::default(), Instant::now());
        tracker.sent(7, 2, 2, now);
        tracker.received(&answer(7, 0, Status::COMMITTED), now).unwrap();
        for (block, index) in [(7, 0), (7, 2), (8, 0)] {
            let result = tracker.received(&answer(block, index, Status::COMMITTED), now);
            assert!(matches!(result, Err(Error::StrayStatus { .. })), "{block}, {index}");
        }
        assert_eq!(tracker.answered(), 1);
    }

    #[test]
    fn percentiles_weigh_every_transaction() {
        let (mut tracker, start) = (StatusTracker::default(), Instant::now());
        tracker.sent(0, 100, 100, start);
        for (indexes, seconds) in [(99..100, 4), (0..50, 1), (90..99, 3), (50..90, 2)] {
            for index in indexes {
                let now = start + Duration::from_secs(seconds);
                tracker.received(&answer(0, index, Status::COMMITTED), now).unwrap();
            }
        }
        assert_eq!(tracker.percentiles(), Percentiles { p50: 1e3, p90: 2e3, p99: 3e3, max: 4e3 });
    }
}
