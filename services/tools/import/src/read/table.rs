//! Runs the two passes over a table, which may come from a text file or a workbook. Between the
//! passes, the rows are kept in a temporary file.

use std::borrow::Cow;

use super::{
    Decimal, Draft, Each, Found, Reading, Role, Row,
    cell::{Cell, Kind, Look, Record},
    column::{Column, Doubt},
    exported,
    header::Header,
    identity::{Gist, former_decimal},
    margins::{Body, Candidate, Verdict},
    shown,
};
use crate::{Error, Notice, export::unguarded, tape::Tape};

/// The most ambiguous columns that are reported at once.
const DOUBTS_MAX: usize = 20;

/// The state of the first pass.
pub(super) struct Table<'a> {
    layout: Layout<'a>,
    above: Vec<Record>,
    body: Body,
    tape: Tape<(Record, Option<Verdict>)>,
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
    reading: Reading<'a>,
}

impl<'a> Table<'a> {
    /// Starts a table. `above` holds the rows above its header.
    pub(super) fn new(
        header: Header,
        above: Vec<Record>,
        reading: Reading<'a>,
    ) -> Result<Self, Error> {
        let (columns, is_export) = (header.columns(reading.options)?, header.is_export());
        if is_export {
            reading.note(exported::NOTE);
        }
        Ok(Self {
            layout: Layout { header, columns, is_export, reading },
            above,
            body: Body::default(),
            tape: Tape::new()?,
            newest: None,
            first: None,
            rows: 0,
            repeats: None,
        })
    }

    pub(super) fn push(&mut self, record: Record) -> Result<(), Error> {
        let Layout { header, reading, .. } = &self.layout;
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
            (reading.tell)(Notice::Progress { stage: "surveying", done: self.rows, total: None });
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
        self.tape.push(&(Record { line, cells: Vec::new() }, Some(Verdict::Bad(cause))))
    }

    fn take_newest(&mut self, is_last: bool) -> Result<(), Error> {
        let Some(mut record) = self.newest.take() else { return Ok(()) };
        self.rows += 1;
        let mut verdict = self.layout.prepare(&mut record.cells).err();
        if verdict.is_none() {
            let looks = self.layout.looks(&record);
            let row = self.layout.candidate(&record, &looks);
            if self.layout.is_export {
                self.observe(&record, &looks);
            } else if self.rows == 1 && !row.has_values() {
                self.first = Some(Record { line: record.line, cells: record.cells.clone() });
            } else {
                verdict = self.body.totals(row, is_last);
                if verdict.is_none() {
                    self.observe(&record, &looks);
                }
            }
        }
        self.tape.push(&(record, verdict))
    }

    /// Adds a row to the statistics, unless it has no entity and so cannot be an event.
    fn observe(&mut self, record: &Record, looks: &[Look]) {
        let row = self.layout.candidate(record, looks);
        if row.text(Role::Entity).is_empty() {
            return;
        }
        self.body.add(row);
        for ((column, cell), look) in self.layout.columns.iter_mut().zip(&record.cells).zip(looks) {
            column.observe(record.line, cell, look);
        }
    }

    /// Ends the first pass, and runs the second.
    pub(super) fn finish(mut self, each: Each) -> Result<(), Error> {
        self.take_newest(true)?;
        let mut units = self.first.take().and_then(|first| {
            let looks = self.layout.looks(&first);
            let verdict = self.body.units(self.layout.candidate(&first, &looks));
            if verdict.is_none() {
                self.observe(&first, &looks);
            }
            Some((first.line, verdict?))
        });
        self.layout.decide()?;
        self.tell_of_margins(each)?;

        let (layout, mut rows) = (self.layout, self.tape.rewind()?);
        while let Some((record, verdict)) = rows.next()? {
            let verdict = (verdict.or_else(|| Some(units.take_if(|it| it.0 == record.line)?.1)))
                .or_else(|| self.body.remark(layout.candidate(&record, &[])));
            let found = match verdict {
                Some(Verdict::Bad(cause)) => Found::Bad(cause),
                Some(Verdict::LeftOut(what)) => Found::LeftOut(what),
                None => layout.row(&record.cells).into(),
            };
            each(record.line, found)?;
        }
        Ok(())
    }

    fn tell_of_margins(&self, each: Each) -> Result<(), Error> {
        let (reading, header) = (self.layout.reading, self.layout.header.line);
        let mut titles = Vec::new();
        for record in &self.above {
            let looks = self.layout.looks(record);
            let row = self.layout.candidate(record, &looks);
            if self.body.is_resembled_by(row) {
                let cause = format!(
                    "{} looks like a row, but is above the header on line {header}; move it or \
                     remove it",
                    row.shown()
                );
                each(record.line, Found::Bad(cause))?;
            } else {
                titles.push(row.shown());
            }
        }
        let and = |more| if more == 0 { String::new() } else { format!(" and {more} more") };
        if let [title, more @ ..] = &titles[..] {
            let more = and(more.len() as u64);
            reading.note(format!("the header is line {header}; left out above it: {title}{more}"));
        }
        if let Some((line, count)) = self.repeats {
            reading.note(format!("left out, as the header again: line {line}{}", and(count - 1)));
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
    fn prepare(&self, cells: &mut Vec<Cell>) -> Result<(), Verdict> {
        let width = self.columns.len();
        if let Some(extra) = cells.iter().skip(width).find(|cell| !cell.is_empty()) {
            let advice = match self.header.separator {
                Some(separator) => format!("a cell with {separator:?} in it needs quotes"),
                None => "give its column a heading".into(),
            };
            let extra = shown(extra.trimmed());
            let cause = format!("{extra} is beyond the header's {width} columns; {advice}");
            return Err(Verdict::Bad(cause));
        }
        cells.truncate(width);
        if !self.is_export {
            return Ok(());
        }
        if self.header.separator.is_some() {
            cells.iter_mut().for_each(|cell| cell.1 = unguarded(&cell.1));
        }
        let text = |heading| {
            let mut cells = self.columns.iter().zip(&*cells);
            cells.find(|(column, _)| column.heading == heading).map_or("", |(_, cell)| &*cell.1)
        };
        if let Some(why) = exported::why_left_out(text("status"), text("entity_id")) {
            return Err(Verdict::LeftOut(why));
        }
        exported::drop_repeated_details(&self.columns, cells).map_err(Verdict::Bad)
    }

    fn looks(&self, record: &Record) -> Vec<Look> {
        let cells = self.columns.iter().zip(&record.cells);
        cells.map(|(column, cell)| column.look(cell, self.reading.options)).collect()
    }

    fn candidate<'a>(&'a self, record: &'a Record, looks: &'a [Look]) -> Candidate<'a> {
        Candidate { columns: &self.columns, cells: &record.cells, looks }
    }

    /// Decides the type of every column, and reports each one that is ambiguous.
    fn decide(&mut self) -> Result<(), Error> {
        let Reading { options, tell, .. } = self.reading;
        let doubts = self.columns.iter_mut().filter_map(|column| column.decide(options).err());
        let mut doubts: Vec<_> = doubts.take(DOUBTS_MAX).collect();
        let Some(Doubt(line, cause)) = doubts.pop() else { return Ok(()) };
        for Doubt(line, cause) in doubts {
            tell(Notice::BadRow { line, cause });
        }
        Err(Error::at(line, format!("{cause}. Nothing was sent")))
    }

    fn row(&self, cells: &[Cell]) -> Result<Row, String> {
        let (options, mut draft) = (self.reading.options, Draft::default());
        let filled = self.columns.iter().zip(cells).filter(|(it, cell)| !it.is_void(cell, options));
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
        draft.finish(self.reading, |_| [false, true].map(|it| self.former(cells, it)))
    }

    /// Returns the row's content as release 0.1.0 read it. `has_flags` applies the current
    /// `--decimal` and `--text`.
    fn former(&self, cells: &[Cell], has_flags: bool) -> Gist {
        let (mut gist, mut has_type) = (Gist::default(), false);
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
                _ => former_decimal(&text, self.header.separator),
            };
            gist.add_former(column.role, &column.name, &text, decimal);
            has_type |= column.role == Role::Type;
        }
        if let Some(kind) = self.reading.options.event_type.as_deref().filter(|_| !has_type) {
            gist.add_former(Role::Type, "", kind, Decimal::Point);
        }
        gist
    }
}
