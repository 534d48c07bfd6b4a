//! Reading events from files as people save them: CSV, TSV, JSON and JSON Lines.
//!
//! A reader holds one row at a time. What it leaves out, or could have read in two ways, it tells
//! of. What it cannot read is a bad row or, if the rows after it are in doubt too, an error.

mod cell;
mod documents;
mod draft;
mod record;
mod source;
mod table;
#[cfg(test)]
mod tests;

use std::io::Read;

pub use cell::Decimal;
pub(crate) use cell::{check_time, typed};
pub(crate) use draft::{Draft, Role, with_member};
pub use encoding_rs::Encoding;

use self::source::Source;
use crate::{Error, Tell};

/// The kinds of file.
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
    /// The decimal mark in its cells.
    pub decimal: Option<Decimal>,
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
    /// Columns that are details, whatever they are called.
    pub detail_columns: Vec<String>,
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
    /// Whether it has an `expected_version`, and so may meet a conflict.
    pub is_conditional: bool,
    /// Whether it came with a signature.
    pub is_signed: bool,
}

/// Takes the line on which a row starts, and the row or what is wrong with it.
pub type Each<'a> = &'a mut dyn FnMut(u64, Result<Row, String>) -> Result<(), Error>;

/// Reads all of `input` as events for `chain`. After an error, no row before it is to be trusted.
pub fn rows(
    input: &mut dyn Read,
    options: &Options,
    chain: &str,
    tell: Tell,
    each: Each,
) -> Result<(), Error> {
    let (source, head) = Source::open(input, options.encoding)?;
    let reading = Reading { options, chain, tell };
    let looks_like_json = documents::is_start(&head);
    match options.format.unwrap_or(if looks_like_json { Format::Json } else { Format::Table }) {
        Format::Table => table::read(source, reading, each),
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
fn shown(text: &str) -> String {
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
