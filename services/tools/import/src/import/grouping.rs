//! Decides which rows of a file are sent together as atomic groups.
//!
//! With `--atomic` the whole file is one group. Otherwise each group of an export is sent as a
//! group again, because one of its events alone could commit where the group would not.

use std::{collections::HashSet, mem};

use selvage_event::limits::{BULK_BYTES_MAX, BULK_EVENTS_MAX};

use super::{report::Report, staged::StagedRow};
use crate::{
    error::Error,
    read::row::ExportedGroup,
    spool::{Spool, SpoolReader},
};

/// Takes a file's good rows in order, and spools them with their group sizes.
pub(super) struct Grouper<'a> {
    report: &'a Report<'a>,
    spool: Spool<StagedRow>,
    /// All rows so far, if the whole file is one group.
    file: Option<Rows>,
    /// The exported group that is being read, and its rows so far.
    exported: Option<(ExportedGroup, Rows)>,
    /// The number of rows that cannot be sent, because the file lacks part of their group.
    bad: u64,
    /// The ids of the committed groups of which only a part has been read.
    partial: HashSet<String>,
}

#[derive(Default)]
struct Rows {
    rows: Vec<StagedRow>,
    bytes: usize,
}

impl Rows {
    /// Adds a row, and returns whether the rows still fit in one request.
    fn push(&mut self, row: StagedRow) -> bool {
        self.bytes += row.request.len();
        self.rows.push(row);
        self.rows.len() <= BULK_EVENTS_MAX && self.bytes <= BULK_BYTES_MAX
    }
}

impl<'a> Grouper<'a> {
    pub(super) fn new(report: &'a Report<'a>, is_one_group: bool) -> Result<Self, Error> {
        let file = is_one_group.then(Rows::default);
        let (spool, partial) = (Spool::new()?, HashSet::new());
        Ok(Self { report, spool, file, exported: None, bad: 0, partial })
    }

    /// Adds the next row, which an export shows as an event of `group`.
    pub(super) fn push(
        &mut self,
        row: StagedRow,
        group: Option<ExportedGroup>,
    ) -> Result<(), Error> {
        if self.exported.as_ref().map(|(current, _)| current) != group.as_ref() {
            self.end_exported()?;
        }
        let Some(group) = group else { return self.add(vec![row]) };
        let (group, rows) = self.exported.get_or_insert_with(|| (group, Rows::default()));
        if !rows.push(row) || rows.rows.len() >= group.size {
            self.end_exported()?;
        }
        Ok(())
    }

    /// Returns the spooled rows, and the number of rows that turned out to be bad.
    /// `skips_rows` says whether unreadable rows will be skipped, whose groups are unknown.
    pub(super) fn finish(
        mut self,
        skips_rows: bool,
    ) -> Result<(SpoolReader<StagedRow>, u64), Error> {
        self.end_exported()?;
        if skips_rows && !self.partial.is_empty() {
            let cause = "the file has only part of an atomic group, and a bad row may be the \
                rest of it; nothing was sent. Correct the bad rows";
            return Err(Error::Input(cause.into()));
        }
        if let Some(file) = self.file.take() {
            self.add(file.rows)?;
        }
        Ok((self.spool.rewind()?, self.bad))
    }

    /// Passes on the exported group that has been read. A filtered export may hold only part of a
    /// group, and that part may be sent only if the group is known to have committed.
    fn end_exported(&mut self) -> Result<(), Error> {
        let Some((group, Rows { rows, .. })) = mem::take(&mut self.exported) else { return Ok(()) };
        if rows.len() == group.size {
            return self.add(rows);
        }
        if group.is_committed {
            if self.partial.insert(group.id) || self.file.is_some() {
                return self.add(rows);
            }
            return Err(Error::Input(format!(
                "line {}: the events of its atomic group are not next to each other, and nothing \
                 was sent; put the rows back in the export's order",
                rows[0].line
            )));
        }
        for row in rows {
            self.bad += 1;
            let what = "the other events of its atomic group are not next to it, and the export \
                does not show whether the group committed; export again without --wait ordered";
            self.report.bad(row.line, row.describe(what));
        }
        Ok(())
    }

    /// Adds rows that must commit together.
    fn add(&mut self, rows: Vec<StagedRow>) -> Result<(), Error> {
        if let Some(file) = &mut self.file {
            let cause = "--atomic sends the whole file as one transaction, which holds at most 1000 \
                events and 4 MiB; nothing was sent";
            let fits = rows.into_iter().all(|row| file.push(row));
            return if fits { Ok(()) } else { Err(Error::Input(cause.into())) };
        }
        // One `expected_version` can make every event of a group conflict.
        let (group_size, is_conditional) = (rows.len(), rows.iter().any(|it| it.is_conditional));
        for mut row in rows {
            (row.group_size, row.is_conditional) = (group_size, is_conditional);
            self.spool.push(&row)?;
        }
        Ok(())
    }
}
