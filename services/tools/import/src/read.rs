//! Reads events from files as people save them: CSV, TSV, workbooks, JSON and JSON Lines.
//!
//! The reader never guesses. A table is read twice: the first pass infers each column's type and
//! conventions from all of its cells, and the second builds the events. A column that can be read
//! in two ways is an error. A row that cannot be read is a bad row, or an error if it also makes
//! the following rows unreliable. Memory does not grow with the number of rows.

pub(crate) mod cell;
mod column;
mod delimited;
pub(crate) mod draft;
pub(crate) mod error;
pub(crate) mod exported;
mod header;
mod inference;
mod json;
pub(crate) mod json_text;
mod links;
mod name;
mod non_data;
pub(crate) mod number;
pub(crate) mod object;
pub(crate) mod options;
mod record;
pub(crate) mod role;
pub(crate) mod row;
pub(crate) mod row_id;
mod signed;
mod source;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod time;
mod workbook;

use std::io::{Cursor, Read};

use self::{options::Context, source::Source};
use crate::{error::Error, notice::Notify};

pub use encoding_rs::Encoding;
pub use jiff::tz::TimeZone;
pub use number::Decimal;
pub use options::{Choice, Format, Options};
pub use row::{Row, RowCallback, RowResult};
pub use time::{DateOrder, search_time, time_zone};

/// Reads all of `input` as events for `chain`, and passes each row to `each`. After an error, the
/// rows that were already passed must be discarded.
pub fn rows(
    input: &mut dyn Read,
    options: &Options,
    chain: &str,
    notify: Notify,
    each: RowCallback,
) -> Result<(), Error> {
    let mut has_rows = false;
    read_any(input, Context { options, chain, notify }, &mut |line, found| {
        has_rows = true;
        each(line, found)
    })?;
    has_rows.then_some(()).ok_or_else(|| Error::Input("the file has no rows to import".into()))
}

fn read_any(input: &mut dyn Read, context: Context, each: RowCallback) -> Result<(), Error> {
    let options = context.options;
    let mut magic = Vec::new();
    input.take(workbook::MAGIC_BYTES).read_to_end(&mut magic).map_err(Error::Read)?;
    let is_workbook = workbook::is_start(&magic)?;
    let mut input = Cursor::new(magic).chain(input);
    if is_workbook {
        return workbook::read(&mut input, context, each);
    }
    if options.sheet.is_some() {
        return Err(Error::Input("--sheet is for workbooks, and this is a text file".into()));
    }
    let (source, head) = Source::open(&mut input, options.encoding)?;
    let looks_like_json = json::is_start(&head);
    match options.format.unwrap_or(if looks_like_json { Format::Json } else { Format::Table }) {
        Format::Table => delimited::read(source, context, each),
        Format::Json => json::read(source, &head, context, each),
    }
}
