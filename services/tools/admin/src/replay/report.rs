//! Collects a replay's results. [`Report`] is the sink that replaces the sidecar's ledger.

use std::{collections::BTreeMap, fmt, path::Path};

use parking_lot::Mutex;
use selvage_ledger::Status;
use selvage_sidecar::{Comparison, Error, Finished, Sink};

use super::output::Output;

/// A notification for the user while a replay runs.
#[derive(Debug)]
pub enum Event<'a> {
    /// The ledger and the database are open.
    Began {
        /// The directory in which the ledger was found.
        ledger: &'a Path,
        /// The number of blocks in the ledger.
        height: u64,
        /// The number of blocks that the database has already committed.
        resumed_at: u64,
    },
    /// Another block has been committed. This holds the totals so far.
    Progress(&'a Summary),
    /// An entry got a different status than the ledger records. The string is its transaction id,
    /// if it has one.
    Difference(Comparison, Option<String>),
}

/// The totals of a replay.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The number of blocks replayed.
    pub blocks: u64,
    /// The number of entries in those blocks.
    pub transactions: u64,
    /// The number of entries that got a different status than the ledger records.
    pub differences: u64,
    compared: u64,
    /// The number of recorded statuses after block 0 that were compared with a status that this run
    /// computed, and did not just read back from the database.
    pub(super) checked: u64,
    pub(super) resumed_at: u64,
    by_status: BTreeMap<Status, u64>,
}

pub(super) struct Report {
    state: Mutex<(Summary, Option<Output>)>,
    on_event: Box<dyn Fn(Event) + Send + Sync>,
}

impl Report {
    pub(super) fn new(
        resumed_at: u64,
        statuses: Option<Output>,
        on_event: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Self {
        Self {
            state: Mutex::new((Summary { resumed_at, ..Summary::default() }, statuses)),
            on_event,
        }
    }

    pub(super) fn blocks(&self) -> u64 {
        self.state.lock().0.blocks
    }

    /// Returns the totals, and the output to which the statuses were written.
    pub(super) fn finish(&self) -> (Summary, Option<Output>) {
        let (summary, statuses) = &mut *self.state.lock();
        (summary.clone(), statuses.take())
    }
}

impl Sink for Report {
    fn append(&self, block: &Finished) -> Result<(), Error> {
        let (summary, statuses) = &mut *self.state.lock();
        // Each session starts again from block 0, so skip the blocks that are already counted.
        if block.number().is_within(summary.blocks) {
            return Ok(());
        }
        for (height, status) in block.statuses() {
            summary.transactions += 1;
            *summary.by_status.entry(status).or_default() += 1;
            if let Some(file) = statuses {
                file.write(|out| {
                    writeln!(out, "{}\t{}\t{}", height.block, height.index, status.0)
                })?;
            }
        }
        for comparison in block.comparisons() {
            summary.compared += 1;
            summary.checked += u64::from(!block.number().is_within(summary.resumed_at.max(1)));
            if comparison.recorded != comparison.found {
                summary.differences += 1;
                (self.on_event)(Event::Difference(
                    comparison,
                    block.tx_id(comparison.height.index),
                ));
            }
        }
        summary.blocks += 1;
        (self.on_event)(Event::Progress(summary));
        Ok(())
    }

    /// Does nothing, because a later run rebuilds the whole report.
    fn sync(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { blocks, transactions, differences, compared, resumed_at, by_status, .. } = self;
        writeln!(f, "Blocks: {blocks}. Transactions: {transactions}.")?;
        let width = transactions.to_string().len() + 2;
        for (status, count) in by_status {
            writeln!(f, "{count:width$}  {status}")?;
        }
        if *resumed_at > 0 {
            writeln!(f, "The database already held the statuses before block {resumed_at}.")?;
        }
        match differences {
            _ if *compared == 0 => write!(f, "The ledger records no statuses to compare."),
            0 => write!(f, "All {compared} recorded statuses match."),
            1 => write!(f, "1 of {compared} recorded statuses differs."),
            _ => write!(f, "{differences} of {compared} recorded statuses differ."),
        }
    }
}
