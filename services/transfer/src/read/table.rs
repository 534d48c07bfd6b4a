//! CSV and TSV: finding the header and the separator, and reading the rows below.

use std::collections::{HashSet, VecDeque};

use selvage_event::{
    json::Json,
    limits::{DEPTH_MAX, EVENT_BYTES_MAX},
};

use super::{
    Draft, Each, Reading, Role, Row,
    cell::{self, Numbers, typed},
    draft::{self, EXPORT_NOTE, alike},
    listed, record, shown,
    source::{Line, Source},
};
use crate::{Error, export::unguarded};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// How many lines with text are searched for the header.
const HEAD_LINES_MAX: usize = 100;

pub(super) fn read(source: Source, reading: Reading, each: Each) -> Result<(), Error> {
    let mut lines = Lines::open(source)?;
    let mut table = Table::new(find_header(&mut lines, reading, each)?, reading)?;
    while let Some(first) = lines.next()? {
        let cells = record::cells(&first, table.header.separator, || lines.next())?;
        if cells.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        if table.header.is_repeated_by(&cells) {
            reading.note(format!("line {} repeats the header, and is left out", first.number));
        } else if table.is_header(&cells) {
            let cause = format!(
                "this is another header than line {}; remove the wrong one, or import each table \
                 from a file of its own",
                table.header.line
            );
            return Err(Error::at(first.number, cause));
        } else {
            each(first.number, table.row(&cells, first.number))?;
        }
    }
    table.numbers.finish(reading)
}

/// A file's lines, of which the first can be looked at more than once.
struct Lines<'a> {
    head: VecDeque<Line>,
    source: Source<'a>,
}

impl<'a> Lines<'a> {
    fn open(mut source: Source<'a>) -> Result<Self, Error> {
        let (mut head, mut with_text, mut bytes) = (VecDeque::new(), 0, 0);
        while with_text < HEAD_LINES_MAX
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

struct Header {
    line: u64,
    separator: char,
    /// Up to the last one that is not empty.
    headings: Vec<String>,
}

impl Header {
    fn has(&self, role: Role, Reading { options, .. }: Reading) -> bool {
        self.headings.iter().any(|heading| options.role(heading, false) == role)
    }

    /// The column that every event needs and that it lacks, with the way to name another.
    fn lack(&self, reading: Reading) -> Option<String> {
        let [entity, kind, ..] = reading.options.renamed();
        let needs_type = reading.options.event_type.is_none();
        let mut needed = [(entity, ""), (kind, ", or give every row one with --event-type TYPE")]
            .into_iter()
            .take(1 + usize::from(needs_type));
        let ((role, flag, given), or) = needed.find(|(it, _)| !self.has(it.0, reading))?;
        let name = given.or(role.field()).unwrap_or_default();
        Some(format!("no column {name}; name the one to use with {flag} COLUMN{or}"))
    }

    /// Whether `line` would be an event below it. A title seldom fills most of the columns.
    fn fits(&self, line: &Line, Reading { options, .. }: Reading) -> bool {
        let cells = record::cells(line, self.separator, || Ok(None)).unwrap_or_default();
        let is_needed = |heading| matches!(options.role(heading, false), Role::Entity | Role::Type);
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        cells.len() >= self.headings.len()
            && 2 * filled > self.headings.len()
            && self.headings.iter().zip(&cells).all(|(it, cell)| !cell.is_empty() || !is_needed(it))
    }

    fn is_repeated_by(&self, cells: &[String]) -> bool {
        cells.len() >= self.headings.len()
            && self.headings.iter().zip(cells).all(|(heading, cell)| alike(heading, cell))
    }
}

/// Takes the lines up to the first record that names the columns that every event needs.
fn find_header(lines: &mut Lines, reading: Reading, each: Each) -> Result<Header, Error> {
    let mut likeliest: Option<((bool, usize), Header)> = None;
    for (start, first) in lines.head.iter().enumerate().filter(|(_, line)| has_text(line)) {
        let mut readings: Vec<_> = (SEPARATORS.into_iter().rev())
            .filter_map(|separator| {
                let mut rest = lines.head.range(start + 1..);
                let mut headings =
                    record::cells(first, separator, || Ok(rest.next().cloned())).ok()?;
                while headings.pop_if(|last| last.trim().is_empty()).is_some() {}
                Some((
                    Header { line: first.number, separator, headings },
                    lines.head.len() - rest.len(),
                ))
            })
            .collect();
        readings.sort_by_key(|(header, _)| (header.lack(reading).is_none(), header.headings.len()));
        let Some((header, end)) = readings.pop() else { continue };
        if header.lack(reading).is_none() {
            let above = lines.head.drain(..end).take(start);
            let (rows, titles): (Vec<_>, Vec<_>) = above
                .filter(|line| has_text(line) && !line.text.starts_with("sep="))
                .partition(|line| !line.text.starts_with("# ") && header.fits(line, reading));
            for row in rows {
                let cause = format!(
                    "it looks like a row, but is above the header on line {}; move it or remove it",
                    header.line
                );
                each(row.number, Err(cause))?;
            }
            if let [title, more @ ..] = &titles[..] {
                let more =
                    if more.is_empty() { "".into() } else { format!(" and {} more", more.len()) };
                let (line, title) = (header.line, shown(&title.text));
                reading
                    .note(format!("the header is line {line}; left out above it: {title}{more}"));
            }
            return Ok(header);
        }
        let score = (header.has(Role::Entity, reading), header.headings.len());
        if likeliest.as_ref().is_none_or(|(best, _)| score > *best) {
            likeliest = Some((score, header));
        }
    }
    Err(match likeliest {
        Some((_, header)) => {
            let headings = listed(header.headings.iter().map(|it| &**it));
            let lack = header.lack(reading).unwrap_or_default();
            Error::at(
                header.line,
                format!("this seems to be the header ({headings}), but it has {lack}"),
            )
        }
        None => Error::Input("the file has no header".into()),
    })
}

struct Table<'a> {
    header: Header,
    columns: Vec<Column>,
    is_export: bool,
    numbers: Numbers,
    reading: Reading<'a>,
}

struct Column {
    name: String,
    role: Role,
    is_text: bool,
    /// The first line with a number in it, and the first with other text.
    number: Option<u64>,
    text: Option<(u64, String)>,
}

impl<'a> Table<'a> {
    fn new(header: Header, reading: Reading<'a>) -> Result<Self, Error> {
        let (options, headings) = (reading.options, header.headings.iter().map(|it| &**it));
        let is_export = draft::is_export(headings.clone());
        let column = |(heading, place): (&str, usize)| {
            let name = Some(draft::key(heading)).filter(|name| !name.is_empty());
            let name = name.unwrap_or_else(|| format!("column_{place}"));
            let (role, is_text) = (options.role(&name, is_export), options.is_text(&name));
            Column { name, role, is_text, number: None, text: None }
        };
        let columns: Vec<_> = headings.clone().zip(1..).map(column).collect();

        let mut seen = HashSet::new();
        let uses =
            columns.iter().map(|it| (it.role == Role::Detail, it.role.field().unwrap_or(&it.name)));
        if let Some((_, name)) = uses.into_iter().find(|it| !seen.insert(*it)) {
            return Err(Error::at(header.line, format!("two columns are called {}", shown(name))));
        }
        let renamed = options.renamed().into_iter().filter_map(|(.., given)| given);
        let others = options.text_columns.iter().chain(&options.detail_columns).map(|it| &**it);
        let is_there = |name: &&str| columns.iter().any(|column| alike(&column.name, name));
        if let Some(name) = renamed.chain(others).find(|name| !is_there(name)) {
            let cause = format!("there is no column {}, only {}", shown(name), listed(headings));
            return Err(Error::at(header.line, cause));
        }
        if is_export {
            reading.note(EXPORT_NOTE);
        }
        let numbers = Numbers::new(options.decimal, header.separator);
        Ok(Self { header, columns, is_export, numbers, reading })
    }

    /// Whether `cells` have the columns' own names in place of an entity and its event's type.
    fn is_header(&self, cells: &[String]) -> bool {
        self.columns.iter().enumerate().all(|(place, column)| {
            !matches!(column.role, Role::Entity | Role::Type)
                || cells.get(place).is_some_and(|cell| alike(&column.name, cell))
        })
    }

    fn row(&mut self, cells: &[String], line: u64) -> Result<Row, String> {
        let (count, width) = (cells.len(), self.columns.len());
        if count < width {
            return Err(format!("it has only {count} of the {width} cells that the header names"));
        }
        if let Some(extra) = cells[width..].iter().find(|cell| !cell.trim().is_empty()) {
            let (extra, separator) = (shown(extra), self.header.separator);
            return Err(format!(
                "{extra} is beyond the header's {width} columns; a cell with {separator:?} in it \
                 needs quotes"
            ));
        }
        let mut draft = Draft::default();
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            let original = self.is_export.then(|| unguarded(cell));
            let cell = original.as_ref().unwrap_or(cell).as_str();
            let trimmed = cell.trim();
            let number;
            let value = match column.role {
                _ if trimmed.is_empty() => continue,
                Role::Entity | Role::Type | Role::Id if self.is_export => cell.into(),
                Role::Entity | Role::Type | Role::Id => trimmed.into(),
                Role::Time | Role::Version => typed(trimmed),
                _ if column.is_text => cell.into(),
                Role::Details | Role::Reference("details_metadata") if trimmed.starts_with('{') => {
                    Json::parse(trimmed, DEPTH_MAX)
                        .map_err(|it| format!("{}: {it}", column.name))?
                }
                Role::Reference(_) | Role::Addition => trimmed.into(),
                Role::Details | Role::Detail => {
                    number = self.numbers.read(trimmed, line);
                    column.observe(number.is_some(), trimmed, line, self.reading);
                    match (&number, typed(cell)) {
                        (Some(number), _) => cell::number(number),
                        (None, Json::Bool(truth)) => Json::Bool(truth),
                        (None, _) => cell.into(),
                    }
                }
            };
            if column.role == Role::Time && !self.is_export {
                cell::check_time(&column.name, &value)?;
            }
            draft.add(column.role, &column.name, &value, Some(cell))?;
        }
        draft.finish(self.reading)
    }
}

impl Column {
    /// Tells, once, of a column that has both numbers and text: a rule or a query may trip on it.
    fn observe(&mut self, is_number: bool, cell: &str, line: u64, reading: Reading) {
        match (is_number, &self.number, &self.text) {
            (true, None, _) => self.number = Some(line),
            (false, _, None) => self.text = Some((line, shown(cell))),
            _ => return,
        }
        if let (Some(number), Some((line, cell))) = (self.number, &self.text) {
            let name = shown(&self.name);
            reading.note(format!(
                "line {line}: {cell} is not a number, though {name} is one on line {number}; \
                 --text {name} keeps the whole column as text"
            ));
        }
    }
}
