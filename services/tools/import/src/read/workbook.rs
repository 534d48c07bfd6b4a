//! Reads `.xlsx` and `.ods` workbooks, whose cells carry their own types.
//!
//! A few kilobytes of a workbook can expand to gigabytes, so its size is checked before it is read.

mod format;
mod merges;
mod ods;
mod xlsx;

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufReader, Read},
};

use calamine::{SheetType, SheetVisible};
use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
};
use zip::ZipArchive;

use self::merges::Merge;
use super::{
    Each, Reading,
    cell::{Cell, Kind, Record},
    header::{HEAD_ROWS_MAX, Header, Search},
    listed, number, shown,
    table::Table,
};
use crate::Error;

/// The number of bytes at the start of a file that show whether it is a workbook.
pub(super) const MAGIC_BYTES: u64 = 4;
/// The size limit for a workbook, both compressed and uncompressed, and for the text in its cells.
const BYTES_MAX: u64 = 256 << 20;
/// The size limit for a workbook's styles, which take far more space in memory than in the file.
const STYLE_BYTES_MAX: u64 = 16 << 20;
/// The most cells of a workbook, including empty cells between filled ones.
const CELLS_MAX: u64 = 4_000_000;

/// A row of a sheet.
struct SheetRow {
    record: Record,
    /// The whole numbers that their number format displays differently, each as its column and the
    /// displayed text.
    shown: Vec<(usize, String)>,
    /// The merged ranges that start in this row.
    merges: Vec<Merge>,
}

/// A callback that receives a sheet's rows from top to bottom.
type Rows<'a> = &'a mut dyn FnMut(SheetRow) -> Result<(), Error>;

/// Returns whether a file that starts with `magic` is a ZIP archive, as both workbook formats are.
/// Fails for an `.xls` or encrypted workbook.
pub(super) fn is_start(magic: &[u8]) -> Result<bool, Error> {
    if magic == b"\xd0\xcf\x11\xe0" {
        let cause = "the file is an .xls workbook, or has a password; save it as .xlsx without one";
        return Err(Error::Input(cause.into()));
    }
    Ok(magic == b"PK\x03\x04")
}

pub(super) fn read(input: &mut dyn Read, reading: Reading, each: Each) -> Result<(), Error> {
    let mut file = tempfile::tempfile().map_err(Error::Scratch)?;
    if io::copy(&mut input.take(BYTES_MAX + 1), &mut file).map_err(Error::Read)? > BYTES_MAX {
        return Err(too_large("256 MiB"));
    }
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    measure(&mut archive)?;

    let options = reading.options;
    let (mut table, mut search, mut above) = (None::<Table>, Search::default(), Vec::new());
    let mut merged = merges::Check::default();
    let mut take = |SheetRow { mut record, shown, merges }| {
        let columns = table.as_ref().map_or(&[][..], Table::columns);
        for (place, text) in shown {
            let is_name = columns.get(place).is_some_and(|it| it.role.is_name());
            format::apply(&mut record.cells[place], text, is_name);
        }
        if let Some(table) = &mut table {
            merged.row(&record, merges, table.columns())?;
            return table.push(record);
        }
        match search.offer(Header::new(record.line, None, &record.cells), options) {
            Some(header) => table = Some(Table::new(header, std::mem::take(&mut above), reading)?),
            None if above.len() + 1 == HEAD_ROWS_MAX => return Err(search.failure(options)),
            None => above.push(record),
        }
        Ok(())
    };
    match archive.index_for_name("content.xml") {
        Some(_) => ods::read(archive, options.sheet.as_deref(), &mut take)?,
        None => xlsx::read(archive.into_inner(), options.sheet.as_deref(), &mut take)?,
    }
    table.ok_or_else(|| search.failure(options))?.finish(each)
}

/// Rejects an archive whose declared uncompressed size is too large, and then verifies that the
/// declared sizes are true.
fn measure(archive: &mut ZipArchive<BufReader<File>>) -> Result<(), Error> {
    let mut bytes = 0_u64;
    for index in 0..archive.len() {
        bytes = bytes.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
        if bytes > BYTES_MAX {
            return Err(too_large("256 MiB when unpacked"));
        }
    }
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let (size, name) = (part.size(), part.name_raw().to_ascii_lowercase());
        if size > STYLE_BYTES_MAX && name.ends_with(b"styles.xml") {
            return Err(too_large("16 MiB of styles"));
        }
        if io::copy(&mut part.take(size + 1), &mut io::sink()).map_err(damaged)? > size {
            return Err(damaged("a part is larger than it says"));
        }
    }
    Ok(())
}

/// Counts the cells and text of a workbook, to enforce the limits on them.
#[derive(Default)]
struct Budget {
    cells: u64,
    text_bytes: u64,
}

impl Budget {
    fn spend(&mut self, cells: u64, text_bytes: u64) -> Result<(), Error> {
        self.cells = self.cells.saturating_add(cells);
        self.text_bytes = self.text_bytes.saturating_add(text_bytes);
        match (self.cells > CELLS_MAX, self.text_bytes > BYTES_MAX) {
            (true, _) => Err(too_large("4,000,000 cells, with the empty ones between the others")),
            (_, true) => Err(too_large("256 MiB of text")),
            _ => Ok(()),
        }
    }
}

fn too_large(limit: &str) -> Error {
    Error::Input(format!(
        "the workbook is over the limit of {limit}; save the sheet as CSV, which may have any size"
    ))
}

fn damaged(cause: impl Display) -> Error {
    Error::Input(format!("the file cannot be read as an .xlsx or .ods workbook: {cause}"))
}

/// Returns the sheet that the user has named, or else the only visible sheet for which `has_cells`
/// is true.
fn choose(
    sheets: &[calamine::Sheet],
    named: Option<&str>,
    mut has_cells: impl FnMut(&str) -> Result<bool, Error>,
) -> Result<String, Error> {
    let sheets = sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(named) = named {
        let mut names = sheets.clone().map(|sheet| &*sheet.name);
        let found = names.find(|name| name.to_lowercase() == named.to_lowercase());
        return found.map(Into::into).ok_or_else(|| {
            let (named, names) = (shown(named), listed(sheets.map(|sheet| &*sheet.name)));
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
            listed(filled)
        ))),
    }
}

/// Returns the error for a formula without a saved result, which would otherwise be read as an
/// empty cell.
fn uncalculated(line: u64) -> Error {
    let cause = "a formula has no saved result; open the workbook in a spreadsheet, and save it";
    Error::at(line, cause)
}

fn number_cell(value: f64) -> Cell {
    match value.is_finite() {
        true => Cell(Kind::Number, number::of_double(value)),
        false => Cell(Kind::Text, "#NUM!".into()),
    }
}

fn truth_cell(truth: bool) -> Cell {
    Cell(Kind::Truth, if truth { "TRUE" } else { "FALSE" }.into())
}

fn date_cell(moment: DateTime) -> Cell {
    match moment.time() == Time::midnight() {
        true => Cell(Kind::Date, moment.date().to_string()),
        false => Cell(Kind::Date, moment.to_string()),
    }
}

/// Makes a cell from an ISO 8601 date, which may have an offset.
fn iso_cell(text: &str) -> Cell {
    let local = text.parse().ok().filter(|_| text.parse::<jiff::Timestamp>().is_err());
    local.map_or_else(|| Cell(Kind::Date, text.into()), date_cell)
}

/// Makes a cell from a time of day or a duration, formatted as `08:30:00`.
fn clock_cell(time: SignedDuration) -> Cell {
    let (sign, millis) = (if time.is_negative() { "-" } else { "" }, time.as_millis().abs());
    let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    let fraction =
        if millis % 1000 == 0 { String::new() } else { format!(".{:03}", millis % 1000) };
    Cell(Kind::Text, format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"))
}
