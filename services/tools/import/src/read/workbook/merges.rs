//! Rejects merged cells among a table's data. Only the first cell of a range has the value, and the
//! file does not say whether it applies to each cell (like a lot number) or to all of them together
//! (like a weight).

use rust_xlsxwriter::utility::column_number_to_name;

use crate::{
    error::Error,
    quote::quote,
    read::{cell::Record, column::Column, role::Role},
};

/// The first and last row and column of a range, counted from 0.
#[derive(Clone, Copy)]
pub(super) struct Merge {
    pub(super) rows: (u64, u64),
    pub(super) columns: (u64, u64),
}

/// Checks the rows under the header for merged cells.
#[derive(Default)]
pub(super) struct Check {
    /// The range seen so far that extends furthest down, and its value, quoted for a message.
    lowest: Option<(Merge, String)>,
}

impl Check {
    /// Checks a row and the ranges that start in it. A label that spans several columns, as in a
    /// row of totals, is allowed.
    pub(super) fn row(
        &mut self,
        record: &Record,
        merges: Vec<Merge>,
        columns: &[Column],
    ) -> Result<(), Error> {
        if let Some((merge, value)) =
            self.lowest.as_ref().filter(|it| record.line - 1 <= it.0.rows.1)
        {
            return Err(merge.refusal(value));
        }
        let filled = |place: usize| record.cells.get(place).filter(|it| !it.is_empty());
        let entity = columns.iter().position(|it| it.role == Role::Entity);
        let entity = entity.filter(|place| filled(*place).is_some());
        for merge in merges {
            let (left, right) = (merge.columns.0 as usize, merge.columns.1 as usize);
            let Some(value) = filled(left).map(|it| quote(it.trimmed())) else { continue };
            let mut covered = columns.iter().skip(left + 1).take(right.saturating_sub(left));
            if entity.is_some_and(|it| it != left) && covered.any(|it| !it.heading.is_empty()) {
                return Err(merge.refusal(&value));
            }
            if self.lowest.as_ref().is_none_or(|it| it.0.rows.1 < merge.rows.1) {
                self.lowest = Some((merge, value));
            }
        }
        Ok(())
    }
}

impl Merge {
    fn refusal(&self, value: &str) -> Error {
        let name = |row: u64, column: u64| {
            let letters = column_number_to_name(column.min(16_383) as u16);
            format!("{letters}{}", row.saturating_add(1))
        };
        let (first, last) = (name(self.rows.0, self.columns.0), name(self.rows.1, self.columns.1));
        let cause = format!(
            "the cells {first}:{last} are merged, so {value} may hold for each or for all \
             together; unmerge them, and give each its value. Nothing was sent"
        );
        Error::at(self.rows.0.saturating_add(1), cause)
    }
}
