//! Records how the rows of a file overlap with earlier imports.

use std::collections::BTreeMap;

use super::{counter::DiskCounter, staged::StagedRow};
use crate::error::Error;

/// The most line numbers of known rows that a message lists.
const LINES_SHOWN: usize = 5;
/// The number of new rows in the sample.
const SAMPLE_ROWS: usize = 64;

/// How a file overlaps with earlier imports. Rows that have their own `event_id` are not counted.
pub(super) struct Overlap {
    pub(super) rows: u64,
    pub(super) known: u64,
    pub(super) first_lines: Vec<u64>,
    /// The ids of the rows that the chain already has.
    pub(super) known_ids: DiskCounter,
    /// A sample of the rows that the chain does not have: those with the lowest ids. Ids are
    /// hashes, so the sample is random.
    pub(super) sample: BTreeMap<String, StagedRow>,
}

impl Overlap {
    pub(super) fn add(&mut self, row: &StagedRow) -> Result<(), Error> {
        if row.has_own_id {
            return Ok(());
        }
        self.rows += 1;
        if !row.is_known {
            self.offer_to_sample(row);
            return Ok(());
        }
        self.known += 1;
        if self.first_lines.len() < LINES_SHOWN {
            self.first_lines.push(row.line);
        }
        self.known_ids.count(&[row.id.as_bytes()]).map(drop)
    }

    fn offer_to_sample(&mut self, row: &StagedRow) {
        let is_full = self.sample.len() == SAMPLE_ROWS;
        if !is_full || self.sample.last_key_value().is_some_and(|(last, _)| row.id < *last) {
            self.sample.insert(row.id.clone(), row.clone());
            if is_full {
                self.sample.pop_last();
            }
        }
    }
}
