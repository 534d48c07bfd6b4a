//! Runs the two passes over a table, which may come from a text file or a workbook. Between the
//! passes, the rows are kept in a temporary file.

use std::{borrow::Cow, mem};

use rayon::prelude::*;

use super::{
    cell::{Cell, CellClass, Kind, Record},
    column::Column,
    draft::Draft,
    error::RowError,
    exported,
    header::Header,
    inference::Ambiguity,
    non_data::{Candidate, DataStats, Exclusion},
    number::Decimal,
    options::{Context, Options},
    role::Role,
    row::{Row, RowCallback, RowResult},
    row_id::{RowContent, legacy_decimal},
};
use crate::{
    error::Error,
    formula::unescape,
    notice::{Notice, Notify},
    quote::quote,
    spool::Spool,
};

/// The most ambiguous columns that are reported at once.
const AMBIGUITIES_MAX: usize = 20;

/// The second pass takes about this many bytes of rows at a time.
const CHUNK_BYTES: usize = 512 << 10;

/// The state of the first pass.
pub(super) struct Table<'a> {
    layout: Layout<'a>,
    context: Context<'a>,
    above: Vec<Record>,
    data: DataStats,
    spool: Spool<(Record, Option<Exclusion>)>,
    /// The most recent row. It is judged only once it is known whether it is the last.
    newest: Option<Record>,
    /// The first row, if it may hold units. It is judged after the columns' types are known.
    first: Option<Record>,
    rows: u64,
    /// The first line that repeats the header, and the number of such lines.
    repeats: Option<(u64, u64)>,
}

/// The header and columns, which convert a row to an event.
struct Layout<'a> {
    header: Header,
    columns: Vec<Column>,
    is_export: bool,
    options: &'a Options,
    chain: &'a str,
}

impl<'a> Table<'a> {
    /// Starts a table. `above` holds the rows above its header.
    pub(super) fn new(
        header: Header,
        above: Vec<Record>,
        context: Context<'a>,
    ) -> Result<Self, Error> {
        let (columns, is_export) = (header.columns(context.options)?, header.is_export());
        if is_export {
            context.note(exported::NOTE);
        } else {
            let details = columns.iter().filter(|column| column.role == Role::Detail);
            let notes = details.filter_map(|it| context.options.note_on_detail(&it.name));
            notes.for_each(|note| context.note(note));
        }
        Ok(Self {
            layout: Layout {
                header,
                columns,
                is_export,
                options: context.options,
                chain: context.chain,
            },
            context,
            above,
            data: DataStats::default(),
            spool: Spool::new()?,
            newest: None,
            first: None,
            rows: 0,
            repeats: None,
        })
    }

    pub(super) fn push(&mut self, record: Record) -> Result<(), Error> {
        let (header, context) = (&self.layout.header, self.context);
        if record.cells.iter().all(Cell::is_empty) {
            return Ok(());
        }
        if header.is_repeated_by(&record.cells) {
            self.repeats.get_or_insert((record.line, 0)).1 += 1;
            return Ok(());
        }
        if self.layout.is_header(&record.cells) {
            let cause = format!(
                "this is another header than line {}; remove the wrong one, or import each table \
                 from a file of its own",
                header.line
            );
            return Err(Error::at(record.line, cause));
        }
        if (self.rows + 1).is_multiple_of(1000) {
            (context.notify)(Notice::Progress { stage: "scanning", done: self.rows, total: None });
        }
        self.take_newest(false)?;
        self.newest = Some(record);
        Ok(())
    }

    pub(super) fn columns(&self) -> &[Column] {
        &self.layout.columns
    }

    /// Adds a line that could not be split into cells.
    pub(super) fn push_bad(&mut self, line: u64, cause: String) -> Result<(), Error> {
        self.take_newest(false)?;
        self.spool.push(&(Record { line, cells: Vec::new() }, Some(Exclusion::Bad(cause))))
    }

    fn take_newest(&mut self, is_last: bool) -> Result<(), Error> {
        let Some(mut record) = self.newest.take() else { return Ok(()) };
        self.rows += 1;
        let mut exclusion = self.layout.prepare(&mut record.cells).err();
        if exclusion.is_none() {
            let classes = self.layout.classify_row(&record);
            let row = self.layout.candidate(&record, &classes);
            if self.layout.is_export {
                self.observe(&record, &classes);
            } else if self.rows == 1 && !row.has_values() {
                self.first = Some(Record { line: record.line, cells: record.cells.clone() });
            } else {
                exclusion = self.data.totals(row, is_last);
                if exclusion.is_none() {
                    self.observe(&record, &classes);
                }
            }
        }
        self.spool.push(&(record, exclusion))
    }

    /// Adds a row to the statistics, unless it has no entity and so cannot be an event.
    fn observe(&mut self, record: &Record, classes: &[CellClass]) {
        let row = self.layout.candidate(record, classes);
        if row.text(Role::Entity).is_empty() {
            return;
        }
        self.data.add(row);
        for ((column, cell), class) in
            self.layout.columns.iter_mut().zip(&record.cells).zip(classes)
        {
            column.observe(record.line, cell, class);
        }
    }

    /// Ends the first pass, and runs the second.
    pub(super) fn finish(mut self, each: RowCallback) -> Result<(), Error> {
        self.take_newest(true)?;
        let units = self.first.take().and_then(|first| {
            let classes = self.layout.classify_row(&first);
            let exclusion = self.data.units(self.layout.candidate(&first, &classes));
            if exclusion.is_none() {
                self.observe(&first, &classes);
            }
            Some((first.line, exclusion?))
        });
        self.layout.decide(self.context.notify)?;
        self.report_rows_above_header(each)?;

        let (layout, data, mut rows) = (self.layout, self.data, self.spool.rewind()?);
        let convert = |(record, exclusion): (Record, Option<Exclusion>)| {
            let exclusion = exclusion
                .or_else(|| Some(units.as_ref().filter(|it| it.0 == record.line)?.1.clone()))
                .or_else(|| data.remark(layout.candidate(&record, &[])));
            let found = match exclusion {
                Some(Exclusion::Bad(cause)) => RowResult::Bad(cause),
                Some(Exclusion::LeftOut(what)) => RowResult::LeftOut(what),
                None => layout.row(&record.cells).into(),
            };
            (record.line, found)
        };
        // An event repeats the names of its columns, so they count towards its size.
        let name_bytes: usize =
            layout.columns.iter().map(|it| it.name.len() + size_of::<Cell>()).sum();
        let mut read_chunk = || {
            let (mut chunk, mut bytes) = (Vec::new(), 0);
            while bytes < CHUNK_BYTES
                && let Some(row) = rows.next()?
            {
                bytes += name_bytes + row.0.cells.iter().map(|cell| cell.1.len()).sum::<usize>();
                chunk.push(row);
            }
            Ok::<_, Error>(chunk)
        };
        // While all cores convert one chunk, this thread passes on the one before and reads the next.
        let (mut chunk, mut converted) = (read_chunk()?, Vec::new());
        while !chunk.is_empty() || !converted.is_empty() {
            let (current, previous) = (chunk, mem::take(&mut converted));
            chunk = rayon::in_place_scope(|scope| {
                scope.spawn(|_| converted = current.into_par_iter().map(&convert).collect());
                previous.into_iter().try_for_each(|(line, found)| each(line, found))?;
                read_chunk()
            })?;
        }
        Ok(())
    }

    fn report_rows_above_header(&self, each: RowCallback) -> Result<(), Error> {
        let (context, header) = (self.context, self.layout.header.line);
        let mut titles = Vec::new();
        for record in &self.above {
            let classes = self.layout.classify_row(record);
            let row = self.layout.candidate(record, &classes);
            if self.data.is_resembled_by(row) {
                let cause = format!(
                    "{} looks like a row, but is above the header on line {header}; move it or \
                     remove it",
                    row.quote()
                );
                each(record.line, RowResult::Bad(cause))?;
            } else {
                titles.push(row.quote());
            }
        }
        let and = |more| if more == 0 { String::new() } else { format!(" and {more} more") };
        if let [title, more @ ..] = &titles[..] {
            let more = and(more.len() as u64);
            context.note(format!("the header is line {header}; left out above it: {title}{more}"));
        }
        if let Some((line, count)) = self.repeats {
            context.note(format!("left out, as the header again: line {line}{}", and(count - 1)));
        }
        Ok(())
    }
}

impl Layout<'_> {
    /// Returns whether `cells` look like a header: the entity and type cells hold their columns'
    /// own names.
    fn is_header(&self, cells: &[Cell]) -> bool {
        self.columns.iter().enumerate().all(|(place, column)| {
            !matches!(column.role, Role::Entity | Role::Type)
                || cells.get(place).is_some_and(|cell| column.is_called(&cell.1))
        })
    }

    /// Truncates a row to the header's width, and undoes the escaping and repetition that an export
    /// adds.
    fn prepare(&self, cells: &mut Vec<Cell>) -> Result<(), Exclusion> {
        let width = self.columns.len();
        if let Some(extra) = cells.iter().skip(width).find(|cell| !cell.is_empty()) {
            let advice = match self.header.separator {
                Some(separator) => format!("a cell with {separator:?} in it needs quotes"),
                None => "give its column a heading".into(),
            };
            let extra = quote(extra.trimmed());
            let cause = format!("{extra} is beyond the header's {width} columns; {advice}");
            return Err(Exclusion::Bad(cause));
        }
        cells.truncate(width);
        if !self.is_export {
            return Ok(());
        }
        if self.header.separator.is_some() {
            cells.iter_mut().for_each(|cell| cell.1 = unescape(&cell.1));
        }
        let text = |heading| self.text(cells, heading);
        if let Some(why) = exported::why_left_out(text("status"), text("entity_id")) {
            return Err(Exclusion::LeftOut(why));
        }
        exported::drop_repeated_details(&self.columns, cells)
            .map_err(|it| Exclusion::Bad(it.to_string()))
    }

    /// Returns the text of the cell under `heading`, which is empty if there is no such cell.
    fn text<'c>(&self, cells: &'c [Cell], heading: &str) -> &'c str {
        let mut cells = self.columns.iter().zip(cells);
        cells.find(|(column, _)| column.heading == heading).map_or("", |(_, cell)| &*cell.1)
    }

    fn classify_row(&self, record: &Record) -> Vec<CellClass> {
        let cells = self.columns.iter().zip(&record.cells);
        cells.map(|(column, cell)| column.classify(cell, self.options)).collect()
    }

    fn candidate<'a>(&'a self, record: &'a Record, classes: &'a [CellClass]) -> Candidate<'a> {
        Candidate { columns: &self.columns, cells: &record.cells, classes }
    }

    /// Decides the type of every column, and reports each one that is ambiguous.
    fn decide(&mut self, notify: Notify) -> Result<(), Error> {
        let options = self.options;
        let ambiguities = self.columns.iter_mut().filter_map(|column| column.decide(options).err());
        let mut ambiguities: Vec<_> = ambiguities.take(AMBIGUITIES_MAX).collect();
        let Some(Ambiguity(line, cause)) = ambiguities.pop() else { return Ok(()) };
        for Ambiguity(line, cause) in ambiguities {
            notify(Notice::BadRow { line, cause });
        }
        Err(Error::at(line, format!("{cause}. Nothing was sent")))
    }

    fn row(&self, cells: &[Cell]) -> Result<Row, RowError> {
        let text = |heading| self.text(cells, heading);
        let group = self.is_export.then(|| exported::group(text("atomic_group"), text("status")));
        Ok(Row { group: group.flatten(), ..self.event(cells)? })
    }

    fn event(&self, cells: &[Cell]) -> Result<Row, RowError> {
        let (options, mut draft) = (self.options, Draft::default());
        let filled =
            self.columns.iter().zip(cells).filter(|(it, cell)| !it.is_blank(cell, options));
        let has_entity = filled.clone().any(|(column, _)| column.role == Role::Entity);
        for (column, cell) in filled {
            // If the entity is missing, report that instead of a cell's error, because such a row
            // was not part of the columns' statistics.
            match column.add(cell, &mut draft, options, self.is_export) {
                Err(cause) if has_entity => return Err(cause),
                Err(_) => draft.add(Role::Detail, &column.name, &cell.trimmed().into())?,
                Ok(()) => {}
            }
        }
        let has_flags =
            self.columns.iter().any(|it| it.flags.is_text || it.flags.decimal.is_some());
        draft.finish(options, self.chain, |_| {
            (self.legacy(cells, false), has_flags.then(|| self.legacy(cells, true)))
        })
    }

    /// Returns the row's content as release 0.1.0 read it. `has_flags` applies the current
    /// `--decimal` and `--text`.
    fn legacy(&self, cells: &[Cell], has_flags: bool) -> RowContent {
        let (mut content, mut has_type) = (RowContent::default(), false);
        for (column, cell) in self.columns.iter().zip(cells).filter(|(_, it)| !it.is_empty()) {
            let text: Cow<str> = match cell.0 {
                Kind::Formula => format!("=\"{}\"", cell.1.replace('"', "\"\"")).into(),
                _ if self.is_export => cell.1.as_str().into(),
                _ => cell.trimmed().into(),
            };
            let decimal = match (has_flags, column.flags.decimal) {
                _ if cell.0 == Kind::Number || (has_flags && column.flags.is_text) => {
                    Decimal::Point
                }
                (true, Some(given)) => given,
                _ => legacy_decimal(&text, self.header.separator),
            };
            content.add_legacy(column.role, &column.name, &text, decimal);
            has_type |= column.role == Role::Type;
        }
        if let Some(kind) = self.options.event_type.as_deref().filter(|_| !has_type) {
            content.add_legacy(Role::Type, "", kind, Decimal::Point);
        }
        content
    }
}
