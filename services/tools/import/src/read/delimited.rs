//! Reads CSV and TSV: detects the separator and the header, and splits the lines into rows.

use std::collections::VecDeque;

use selvage_event::limits::EVENT_BYTES_MAX;

use super::{
    cell::{Cell, Kind, Record},
    header::{HEAD_ROWS_MAX, Header, Search},
    options::{Context, Options},
    record::{self, SEPARATORS, Split},
    row::RowCallback,
    source::{Line, Source},
    table::Table,
};
use crate::error::Error;

pub(super) fn read(source: Source, context: Context, each: RowCallback) -> Result<(), Error> {
    let mut lines = Lines::open(source)?;
    let (header, separator, above) = find_header(&mut lines, context.options)?;
    let is_export = header.is_export();
    let mut table = Table::new(header, above, context)?;
    while let Some(first) = lines.next()? {
        let line = first.number;
        match record::split_record(first, separator, is_export, || lines.next())? {
            Split::Cells(cells) => table.push(Record { line, cells })?,
            Split::Bad(cause) => table.push_bad(line, cause)?,
        }
    }
    table.finish(each)
}

/// A file's lines. The first ones are buffered, so that they can be examined more than once.
struct Lines<'a> {
    head: VecDeque<Line>,
    source: Source<'a>,
}

impl<'a> Lines<'a> {
    fn open(mut source: Source<'a>) -> Result<Self, Error> {
        let (mut head, mut with_text, mut bytes) = (VecDeque::new(), 0, 0);
        while with_text < HEAD_ROWS_MAX
            && bytes < EVENT_BYTES_MAX
            && let Some(line) = source.next_line()?
        {
            with_text += usize::from(has_text(&line));
            bytes += size_of::<Line>() + line.text.len();
            head.push_back(line);
        }
        Ok(Self { head, source })
    }

    fn next(&mut self) -> Result<Option<Line>, Error> {
        self.head.pop_front().map_or_else(|| self.source.next_line(), |line| Ok(Some(line)))
    }
}

fn has_text(line: &Line) -> bool {
    line.text.contains(char::is_alphanumeric)
}

/// Consumes the lines up to the end of the header. Returns the header, its separator, and the rows
/// above it.
fn find_header(lines: &mut Lines, options: &Options) -> Result<(Header, char, Vec<Record>), Error> {
    let mut search = Search::default();
    for (start, first) in lines.head.iter().enumerate().filter(|(_, line)| has_text(line)) {
        let readings = SEPARATORS.into_iter().rev().filter_map(|separator| {
            let mut rest = lines.head.range(start + 1..);
            let split_record =
                record::split_record(first.clone(), separator, true, || Ok(rest.next().cloned()));
            let Ok(Split::Cells(cells)) = split_record else { return None };
            let header = Header::new(first.number, Some(separator), &cells);
            Some((header, separator, lines.head.len() - rest.len()))
        });
        let best = readings
            .max_by_key(|(it, ..)| (it.missing_column(options).is_none(), it.headings.len()));
        if let Some((header, separator, end)) = best
            && let Some(header) = search.offer(header, options)
        {
            let above = lines.head.drain(..end).take(start);
            let above = above.filter(|line| has_text(line) && !line.text.starts_with("sep="));
            let above = above.map(|line| row_above_header(line, separator)).collect();
            return Ok((header, separator, above));
        }
    }
    Err(search.failure(options))
}

/// Converts a line above the header to a row. A comment, or a line that is not valid CSV, becomes a
/// single cell.
fn row_above_header(line: Line, separator: char) -> Record {
    let cells = match record::split_record(line.clone(), separator, false, || Ok(None)) {
        Ok(Split::Cells(cells)) if !line.text.starts_with("# ") => cells,
        _ => vec![Cell(Kind::Bare, line.text)],
    };
    Record { line: line.number, cells }
}
