//! Reads events from files as people save them: CSV, TSV, workbooks, JSON and JSON Lines.
//!
//! The reader never guesses. A table is read twice: the first pass infers each column's type and
//! conventions from all of its cells, and the second builds the events. A column that can be read
//! in two ways is an error. A row that cannot be read is a bad row, or an error if it also makes
//! the following rows unreliable. Memory does not grow with the number of rows.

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

/// The size limit for one row. An exported row can be several times as long as the event that was
/// sent, because it repeats a signed event's details, and CSV doubles every quote.
const ROW_BYTES_MAX: usize = 16 << 20;
/// The most columns of a table. This is also a spreadsheet's limit.
const COLUMNS_MAX: usize = 16_384;

/// The format of a text file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines of cells under a header, separated by commas, semicolons, tabs or vertical bars.
    Table,
    /// An array of objects, or one object after another.
    Json,
}

/// How to read a file. A column is named by its heading, or by its key in JSON.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The file's format. By default it is detected from the first bytes.
    pub format: Option<Format>,
    /// The file's encoding, if that is not UTF-8 and no byte-order mark names it.
    pub encoding: Option<&'static Encoding>,
    /// The sheet to read from a workbook.
    pub sheet: Option<String>,
    /// The decimal marks of the file's numbers.
    pub decimals: Vec<Choice<Decimal>>,
    /// The order of day, month and year in the file's dates.
    pub date_orders: Vec<Choice<DateOrder>>,
    /// The time zone for times that have no UTC offset.
    pub time_zone: Option<TimeZone>,
    /// Cell texts that mean "no value". They are compared without regard to case.
    pub empty_cells: Vec<String>,
    /// The column to use as `entity_id`.
    pub entity_column: Option<String>,
    /// The column to use as `event_type`.
    pub type_column: Option<String>,
    /// The column to use as `event_id`.
    pub id_column: Option<String>,
    /// The column to use as `occurred_at`.
    pub time_column: Option<String>,
    /// The event type for rows that have none.
    pub event_type: Option<String>,
    /// Columns whose values are text, whatever they look like.
    pub text_columns: Vec<String>,
    /// Columns whose values are numbers, even if they look like codes.
    pub number_columns: Vec<String>,
    /// Columns that are details, even if they are named like an event field.
    pub detail_columns: Vec<String>,
    /// Whether to remove the signatures of exported events, because they will be signed again.
    pub drops_signatures: bool,
}

/// A convention, such as a decimal mark, that the user has chosen for one column or for all.
#[derive(Clone, Debug)]
pub struct Choice<T> {
    /// The column to which the choice applies. `None` applies it to every column that has no choice
    /// of its own.
    pub column: Option<String>,
    /// The chosen convention.
    pub value: T,
}

impl<T: Copy> Choice<T> {
    /// Returns the choice that applies to a column. `is_called` tests whether a name refers to that
    /// column.
    fn among(choices: &[Self], is_called: impl Fn(&str) -> bool) -> Option<T> {
        let own = choices.iter().rfind(|it| it.column.as_deref().is_some_and(&is_called));
        own.or_else(|| choices.iter().rfind(|it| it.column.is_none())).map(|it| it.value)
    }
}

/// The result of reading one row of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// A valid event.
    Event(Row),
    /// A row that may be meant as an event, with the reason why it cannot be sent.
    Bad(String),
    /// A row that is certainly not an event to send, such as a row of totals, with a description of
    /// it.
    LeftOut(String),
}

impl From<Result<Row, String>> for Found {
    fn from(row: Result<Row, String>) -> Self {
        row.map_or_else(Self::Bad, Self::Event)
    }
}

/// A row that passes the checks that a server makes on an event's form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The event to submit, as JSON on one line.
    pub request: String,
    /// The event's `event_id`, if the file gave one.
    pub id: Option<String>,
    /// A hash of the row's content, which does not depend on how the file was saved.
    pub digest: [u8; 32],
    /// The digests that release 0.1.0 gave the row: without any flags, and with the current
    /// `--decimal` and `--text`.
    pub former_digests: [[u8; 32]; 2],
    /// The names and values that release 0.1.0 read without flags, or empty if they give the same
    /// digest as today's.
    pub former_values: Vec<(String, String)>,
    /// Whether the event has an `expected_version`, and so may end in a conflict.
    pub is_conditional: bool,
    /// Whether the event came with a signature.
    pub is_signed: bool,
}

/// A callback that receives the line on which each row starts, and the result of reading it.
pub type Each<'a> = &'a mut dyn FnMut(u64, Found) -> Result<(), Error>;

/// Reads all of `input` as events for `chain`, and passes each row to `each`. After an error, the
/// rows that were already passed must be discarded.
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

/// The options, chain name and notice callback that the readers of all formats need.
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

/// Quotes a user's text for a message. The text is truncated, and its control characters are
/// escaped.
pub(crate) fn shown(text: &str) -> String {
    const CHARS_MAX: usize = 60;
    match text.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes the first few of `names`, separated by commas.
fn listed<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().take(20).map(shown).collect::<Vec<_>>().join(", ")
}
