//! What the readers of both workbook formats share: rows, size limits, the choice of a sheet, and
//! the conversion of typed values to cells.

use std::fmt::Display;

use calamine::{SheetType, SheetVisible};
use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
};

use super::merges::Merge;
use crate::{
    error::Error,
    quote::{quote, quote_list},
    read::{
        cell::{Cell, Kind, Record},
        number,
    },
};

/// The size limit for a workbook, both compressed and uncompressed, and for the text in its cells.
pub(super) const BYTES_MAX: u64 = 256 << 20;

/// The most cells of a workbook, including empty cells between filled ones.
const CELLS_MAX: u64 = 4_000_000;

/// A row of a sheet.
pub(super) struct SheetRow {
    pub(super) record: Record,
    /// The whole numbers that their number format displays differently, each as its column and the
    /// displayed text.
    pub(super) shown: Vec<(usize, String)>,
    /// The merged ranges that start in this row.
    pub(super) merges: Vec<Merge>,
}

/// A callback that receives a sheet's rows from top to bottom.
pub(super) type Rows<'a> = &'a mut dyn FnMut(SheetRow) -> Result<(), Error>;

/// Counts the cells and text of a workbook, to enforce the limits on them.
#[derive(Default)]
pub(super) struct Budget {
    pub(super) cells: u64,
    pub(super) text_bytes: u64,
}

impl Budget {
    pub(super) fn spend(&mut self, cells: u64, text_bytes: u64) -> Result<(), Error> {
        self.cells = self.cells.saturating_add(cells);
        self.text_bytes = self.text_bytes.saturating_add(text_bytes);
        match (self.cells > CELLS_MAX, self.text_bytes > BYTES_MAX) {
            (true, _) => Err(too_large("4,000,000 cells, with the empty ones between the others")),
            (_, true) => Err(too_large("256 MiB of text")),
            _ => Ok(()),
        }
    }
}

pub(super) fn too_large(limit: &str) -> Error {
    Error::Input(format!(
        "the workbook is over the limit of {limit}; save the sheet as CSV, which may have any size"
    ))
}

pub(super) fn damaged(cause: impl Display) -> Error {
    Error::Input(format!("the file cannot be read as an .xlsx or .ods workbook: {cause}"))
}

/// Returns the sheet that the user has named, or else the only visible sheet for which `has_cells`
/// is true.
pub(super) fn choose(
    sheets: &[calamine::Sheet],
    named: Option<&str>,
    mut has_cells: impl FnMut(&str) -> Result<bool, Error>,
) -> Result<String, Error> {
    let sheets = sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(named) = named {
        let mut names = sheets.clone().map(|sheet| &*sheet.name);
        let found = names.find(|name| name.to_lowercase() == named.to_lowercase());
        return found.map(Into::into).ok_or_else(|| {
            let (named, names) = (quote(named), quote_list(sheets.map(|sheet| &*sheet.name)));
            Error::Input(format!("the workbook has no sheet {named}, only {names}"))
        });
    }
    let mut filled = Vec::new();
    for sheet in sheets.filter(|sheet| sheet.visible == SheetVisible::Visible) {
        if has_cells(&sheet.name)? {
            filled.push(&*sheet.name);
        }
    }
    match filled[..] {
        [only] => Ok(only.into()),
        [] => Err(Error::Input("the workbook is empty".into())),
        _ => Err(Error::Input(format!(
            "the workbook has the sheets {}; choose one with --sheet NAME",
            quote_list(filled)
        ))),
    }
}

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
