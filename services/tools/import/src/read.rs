//! Reading events from files as people save them: CSV, TSV, workbooks, JSON and JSON Lines.
//!
//! Nothing is guessed. A table is read twice: the first pass decides each column's type and
//! convention from all of its cells, and the second makes the events. A column that can be read in
//! two ways stops the reading. What cannot be read at all is a bad row or, if the rows after it are
//! in doubt too, an error. Memory does not grow with the number of rows.

mod cell;
mod column;
mod delimited;
mod documents;
mod draft;
mod exported;
mod header;
pub(crate) mod identity;
mod margins;
mod name;
mod number;
mod record;
mod signed;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod workbook;

use std::io::{Cursor, Read};

pub(crate) use cell::{truth, typed};
pub(crate) use documents::stored_row;
pub(crate) use draft::{Draft, Role, with_member};
pub use encoding_rs::Encoding;
pub(crate) use exported::heading_of_detail;
pub use jiff::tz::TimeZone;
pub use number::Decimal;
pub use time::{DateOrder, time_zone};
pub(crate) use time::{check as check_time, local_times};

use self::source::Source;
use crate::{Error, Tell};

/// The most text of one row. An export's row can be several times as long as the event that was
/// sent, since it repeats a signed event's details, and CSV doubles every quote.
const ROW_BYTES_MAX: usize = 16 << 20;
/// The most columns of a table, as in a spreadsheet.
const COLUMNS_MAX: usize = 16_384;

/// The kinds of text file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines of cells under a header, separated by commas, semicolons, tabs or bars.
    Table,
    /// An array of objects, or one object after another.
    Json,
}

/// How to read a file. A column is named by its heading, or by its key in JSON.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Its kind. By default its first bytes tell.
    pub format: Option<Format>,
    /// Its encoding, if that is not UTF-8 and no byte-order mark names it.
    pub encoding: Option<&'static Encoding>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// The decimal marks of its numbers.
    pub decimals: Vec<Choice<Decimal>>,
    /// The orders of day, month and year in its dates.
    pub date_orders: Vec<Choice<DateOrder>>,
    /// Where the times without an offset were taken.
    pub time_zone: Option<TimeZone>,
    /// Cells that stand for no value, in any letter case.
    pub empty_cells: Vec<String>,
    /// The column in place of `entity_id`.
    pub entity_column: Option<String>,
    /// The column in place of `event_type`.
    pub type_column: Option<String>,
    /// The column in place of `event_id`.
    pub id_column: Option<String>,
    /// The column in place of `occurred_at`.
    pub time_column: Option<String>,
    /// The type of the rows that have none.
    pub event_type: Option<String>,
    /// Columns whose values are text, whatever they look like.
    pub text_columns: Vec<String>,
    /// Columns whose values are numbers, even if they look like codes.
    pub number_columns: Vec<String>,
    /// Columns that are details, whatever they are called.
    pub detail_columns: Vec<String>,
    /// Whether exported events lose their signatures, since they are to get new ones.
    pub drops_signatures: bool,
}

/// A convention that the user has named.
#[derive(Clone, Debug)]
pub struct Choice<T> {
    /// The column that follows it. Without one, every column that has no choice of its own does.
    pub column: Option<String>,
    /// The convention.
    pub value: T,
}

impl<T: Copy> Choice<T> {
    /// What `choices` say of the column for whose names `is_called` is true.
    fn among(choices: &[Self], is_called: impl Fn(&str) -> bool) -> Option<T> {
        let own = choices.iter().rfind(|it| it.column.as_deref().is_some_and(&is_called));
        own.or_else(|| choices.iter().rfind(|it| it.column.is_none())).map(|it| it.value)
    }
}

/// What a row of a file turns out to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// An event.
    Event(Row),
    /// Something that may be meant as an event, and why it cannot be sent.
    Bad(String),
    /// Something that is certainly not to be sent, such as a row of totals, and what it is.
    LeftOut(String),
}

impl From<Result<Row, String>> for Found {
    fn from(row: Result<Row, String>) -> Self {
        row.map_or_else(Self::Bad, Self::Event)
    }
}

/// A row that a server will take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The event to submit, as JSON on one line.
    pub request: String,
    /// The `event_id` in it, if the file gave one.
    pub id: Option<String>,
    /// A hash of what it says, which does not depend on how the file was saved.
    pub digest: [u8; 32],
    /// The hashes that release 0.1.0 gave it, with no flags for its cells and with today's.
    pub former_digests: [[u8; 32]; 2],
    /// The names and values that release 0.1.0 read without flags, if those give another hash.
    pub former_values: Vec<(String, String)>,
    /// Whether it has an `expected_version`, and so may meet a conflict.
    pub is_conditional: bool,
    /// Whether it came with a signature.
    pub is_signed: bool,
}

/// Takes the line on which a row starts, and what the row is.
pub type Each<'a> = &'a mut dyn FnMut(u64, Found) -> Result<(), Error>;

/// Reads all of `input` as events for `chain`. After an error, no row before it is to be trusted.
pub fn rows(
    input: &mut dyn Read,
    options: &Options,
    chain: &str,
    tell: Tell,
    each: Each,
) -> Result<(), Error> {
    let mut has_rows = false;
    read_any(input, Reading { options, chain, tell }, &mut |line, found| {
        has_rows = true;
        each(line, found)
    })?;
    has_rows.then_some(()).ok_or_else(|| Error::Input("the file has no rows to import".into()))
}

fn read_any(input: &mut dyn Read, reading: Reading, each: Each) -> Result<(), Error> {
    let options = reading.options;
    let mut magic = Vec::new();
    input.take(workbook::MAGIC_BYTES).read_to_end(&mut magic).map_err(Error::Read)?;
    let is_workbook = workbook::is_start(&magic)?;
    let mut input = Cursor::new(magic).chain(input);
    if is_workbook {
        return workbook::read(&mut input, reading, each);
    }
    if options.sheet.is_some() {
        return Err(Error::Input("--sheet is for workbooks, and this is a text file".into()));
    }
    let (source, head) = Source::open(&mut input, options.encoding)?;
    let looks_like_json = documents::is_start(&head);
    match options.format.unwrap_or(if looks_like_json { Format::Json } else { Format::Table }) {
        Format::Table => delimited::read(source, reading, each),
        Format::Json => documents::read(source, &head, reading, each),
    }
}

/// What every reader works with.
#[derive(Clone, Copy)]
struct Reading<'a> {
    options: &'a Options,
    chain: &'a str,
    tell: Tell<'a>,
}

impl Reading<'_> {
    fn note(self, note: impl Into<String>) {
        (self.tell)(crate::Notice::Note(note.into()));
    }
}

/// Users' text in a message: quoted, short, and harmless to a terminal.
pub(crate) fn shown(text: &str) -> String {
    const CHARS_MAX: usize = 60;
    match text.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first few of some names.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().take(20).map(shown).collect::<Vec<_>>().join(", ")
}
