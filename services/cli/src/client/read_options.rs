//! The flags of `selvage event import` that say how to read the file.

use clap::{Args, ValueEnum};
use selvage_import::read::{self, Choice, DateOrder, Decimal, Encoding, TimeZone};

use crate::arguments::ArgumentError;

#[derive(Args)]
#[command(next_help_heading = "Reading the file")]
pub(super) struct ReadArgs {
    /// Use this column as entity_id
    #[arg(long, value_name = "COLUMN")]
    entity_column: Option<String>,
    /// Use this column as event_type
    #[arg(long, value_name = "COLUMN")]
    type_column: Option<String>,
    /// Use this column as event_id. The id alone then decides whether a row is new
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// Use this column as occurred_at
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// Use this column as corrects: the id of the event that the row replaces
    #[arg(long, value_name = "COLUMN")]
    corrects_column: Option<String>,
    /// Use this column as void: whether the row withdraws that event instead
    #[arg(long, value_name = "COLUMN", requires = "corrects_column")]
    void_column: Option<String>,
    /// Use this column as inputs: the entities that the row's entity was made from, as in A;B
    #[arg(long, value_name = "COLUMN")]
    inputs_column: Option<String>,
    /// The event type for rows that have none
    #[arg(long, value_name = "TYPE")]
    event_type: Option<String>,
    /// Keep this column's values as text, whatever they look like. May be repeated
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// Read this column's values as numbers, even 007, (7.25) and 4.00638E+12. May be repeated
    #[arg(long, value_name = "COLUMN")]
    number: Vec<String>,
    /// Treat cells with this text, such as NULL or n/a, as empty. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    empty: Vec<String>,
    /// Keep this column as a detail, even if it is named like an event field. May be repeated
    #[arg(long, value_name = "COLUMN")]
    detail: Vec<String>,
    /// Make this column's values erasable later, or with '*' those of all details. May be repeated
    #[arg(long, value_name = "COLUMN")]
    erasable: Vec<String>,
    /// The decimal mark in all columns, or in one column: point or comma. May be repeated
    #[arg(long, value_name = "[COLUMN=]MARK", value_parser = decimal)]
    decimal: Vec<Choice<Decimal>>,
    /// The order of day, month and year in all columns, or in one column: dmy, mdy or ymd. May be
    /// repeated
    #[arg(long, value_name = "[COLUMN=]ORDER", value_parser = date_order)]
    date_order: Vec<Choice<DateOrder>>,
    /// The time zone for times without a UTC offset, such as Europe/Berlin, UTC or +05:30
    #[arg(long, value_name = "ZONE", value_parser = time_zone, allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// The sheet to read, if a workbook has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The file's encoding, such as windows-1252 [default: from its byte-order mark, or else UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The format of a text file [default: detected from its content]
    #[arg(long, value_name = "KIND")]
    format: Option<Kind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "jsonl")]
    Json,
}

/// Parses `WORD` or `COLUMN=WORD`, where `WORD` is one of `words`.
fn choice<T: Copy>(text: &str, words: &[(&str, T)]) -> Option<Choice<T>> {
    let (column, word) = text.rsplit_once('=').map_or((None, text), |it| (Some(it.0.into()), it.1));
    let (_, value) = words.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))?;
    Some(Choice { column, value: *value })
}

fn decimal(text: &str) -> Result<Choice<Decimal>, ArgumentError> {
    choice(text, &[("point", Decimal::Point), ("comma", Decimal::Comma)])
        .ok_or(ArgumentError::Decimal)
}

fn date_order(text: &str) -> Result<Choice<DateOrder>, ArgumentError> {
    use DateOrder::{DayFirst, MonthFirst, YearFirst};
    choice(text, &[("dmy", DayFirst), ("mdy", MonthFirst), ("ymd", YearFirst)])
        .ok_or(ArgumentError::DateOrder)
}

pub(super) fn time_zone(name: &str) -> Result<TimeZone, ArgumentError> {
    read::time_zone(name).ok_or(ArgumentError::TimeZone)
}

fn encoding(name: &str) -> Result<&'static Encoding, ArgumentError> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or(ArgumentError::Encoding)
}

impl From<ReadArgs> for read::Options {
    fn from(reading: ReadArgs) -> Self {
        Self {
            format: reading.format.map(|kind| match kind {
                Kind::Csv => read::Format::Table,
                Kind::Json => read::Format::Json,
            }),
            sheet: reading.sheet,
            decimals: reading.decimal,
            date_orders: reading.date_order,
            time_zone: reading.time_zone,
            empty_cells: reading.empty,
            encoding: reading.encoding,
            entity_column: reading.entity_column,
            type_column: reading.type_column,
            id_column: reading.id_column,
            time_column: reading.time_column,
            corrects_column: reading.corrects_column,
            void_column: reading.void_column,
            inputs_column: reading.inputs_column,
            event_type: reading.event_type,
            text_columns: reading.text,
            number_columns: reading.number,
            detail_columns: reading.detail,
            erasable_columns: reading.erasable,
            always_erasable: Vec::new(),
            drops_signatures: false,
        }
    }
}
