//! Converts a workbook's typed values to cells.

use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
};

use crate::{
    error::Error,
    read::{
        cell::{Cell, Kind},
        number,
    },
};

/// Returns the error for a formula without a saved result, which would otherwise be read as an
/// empty cell.
pub(super) fn uncalculated(line: u64) -> Error {
    let cause = "a formula has no saved result; open the workbook in a spreadsheet, and save it";
    Error::at(line, cause)
}

pub(super) fn number_cell(value: f64) -> Cell {
    match value.is_finite() {
        true => Cell(Kind::Number, number::of_double(value)),
        false => Cell(Kind::Text, "#NUM!".into()),
    }
}

pub(super) fn boolean_cell(boolean: bool) -> Cell {
    Cell(Kind::Boolean, if boolean { "TRUE" } else { "FALSE" }.into())
}

pub(super) fn date_cell(moment: DateTime) -> Cell {
    match moment.time() == Time::midnight() {
        true => Cell(Kind::Date, moment.date().to_string()),
        false => Cell(Kind::Date, moment.to_string()),
    }
}

/// Makes a cell from an ISO 8601 date, which may have an offset.
pub(super) fn iso_cell(text: &str) -> Cell {
    let local = text.parse().ok().filter(|_| text.parse::<jiff::Timestamp>().is_err());
    local.map_or_else(|| Cell(Kind::Date, text.into()), date_cell)
}

/// Makes a cell from a time of day or a duration, formatted as `08:30:00`.
pub(super) fn clock_cell(time: SignedDuration) -> Cell {
    let (sign, millis) = (if time.is_negative() { "-" } else { "" }, time.as_millis().abs());
    let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    let fraction =
        if millis % 1000 == 0 { String::new() } else { format!(".{:03}", millis % 1000) };
    Cell(Kind::Text, format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"))
}
