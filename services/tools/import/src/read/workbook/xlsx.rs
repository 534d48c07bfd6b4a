//! Reads Excel's `.xlsx` workbooks. A sheet is read cell by cell, so empty areas cost nothing.

use std::{collections::HashMap, fs::File, io::BufReader};

use calamine::{DataRef, ExcelDateTime, Reader, Xlsx};
use jiff::{SignedDuration, civil::date};

use super::{
    format,
    merges::Merge,
    sheet::{
        Budget, Rows, SheetRow, boolean_cell, choose, clock_cell, damaged, date_cell, iso_cell,
        number_cell, uncalculated,
    },
};
use crate::{
    error::Error,
    read::cell::{Cell, Kind, Record},
};

type Workbook = Xlsx<BufReader<File>>;

const DAY_MILLIS: f64 = 86_400_000.0;

pub(super) fn read(file: BufReader<File>, sheet: Option<&str>, take: Rows) -> Result<(), Error> {
    let mut workbook = Xlsx::new(file).map_err(damaged)?;
    let sheets = workbook.sheets_metadata().to_vec();
    let sheet = choose(&sheets, sheet, |name| has_cells(&mut workbook, name))?;
    inspect(&mut workbook, &sheet)?;

    let mut merges: HashMap<u32, Vec<Merge>> = HashMap::new();
    for range in workbook.merge_cells_by_sheet_name(&sheet).map_err(damaged)? {
        let rows = (range.start.0.into(), range.end.0.into());
        let columns = (range.start.1.into(), range.end.1.into());
        merges.entry(range.start.0).or_default().push(Merge { rows, columns });
    }
    let counts_from_1904 = workbook.has_1904_epoch();
    let mut cells = workbook.worksheet_cells_reader(&sheet).map_err(damaged)?;
    let mut current: Option<SheetRow> = None;
    while let Some((found, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let (row, column) = found.get_position();
        let cell = cell(found.get_value(), counts_from_1904);
        if cell.1.is_empty() {
            continue;
        }
        let line = u64::from(row) + 1;
        current.take_if(|it| it.record.line != line).map_or(Ok(()), &mut *take)?;
        let SheetRow { record, shown, .. } = current.get_or_insert_with(|| SheetRow {
            record: Record { line, cells: Vec::new() },
            shown: Vec::new(),
            merges: merges.remove(&row).unwrap_or_default(),
        });
        if cell.0 == Kind::Number
            && let Some(style) = cells.styles().get(style).and_then(|it| it.number_format.as_ref())
            && let Some(text) = format::render(&style.format_code, &cell.1)
        {
            shown.push((column as usize, text));
        }
        record.cells.resize(column as usize, Cell::default());
        record.cells.push(cell);
    }
    current.map_or(Ok(()), take)
}

fn has_cells(workbook: &mut Workbook, sheet: &str) -> Result<bool, Error> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    while let Some(cell) = cells.next_cell().map_err(damaged)? {
        if *cell.get_value() != DataRef::Empty {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Rejects a sheet that is too large, has its cells out of order, or has a formula without a saved
/// result.
fn inspect(workbook: &mut Workbook, sheet: &str) -> Result<(), Error> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let (mut budget, mut last) = (Budget::default(), None);
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let (row, column) = cell.pos;
        let text_bytes = match &cell.value {
            DataRef::Empty if cell.formula.is_some() => {
                return Err(uncalculated(u64::from(row) + 1));
            }
            DataRef::Empty => continue,
            DataRef::String(text) => text.len(),
            DataRef::SharedString(text) => text.len(),
            _ => 0,
        };
        let width = match last.replace(cell.pos) {
            Some(last) if last >= cell.pos => return Err(damaged("its cells are out of order")),
            Some((last_row, last_column)) if last_row == row => u64::from(column - last_column),
            _ => u64::from(column) + 1,
        };
        budget.spend(width, text_bytes as u64)?;
    }
    Ok(())
}

fn cell(value: &DataRef, counts_from_1904: bool) -> Cell {
    match value {
        DataRef::Empty => Cell::default(),
        DataRef::Int(number) => number_cell(*number as f64),
        DataRef::Float(number) => number_cell(*number),
        DataRef::String(text) | DataRef::DurationIso(text) => Cell(Kind::Text, text.clone()),
        DataRef::SharedString(text) => Cell(Kind::Text, (*text).into()),
        DataRef::Bool(boolean) => boolean_cell(*boolean),
        DataRef::DateTime(serial) => moment(serial, counts_from_1904),
        DataRef::DateTimeIso(text) => iso_cell(text),
        DataRef::Error(error) => Cell(Kind::Text, error.to_string()),
    }
}

/// Converts Excel's serial number of days to a date, a time of day or a duration, to the
/// millisecond.
fn moment(serial: &ExcelDateTime, counts_from_1904: bool) -> Cell {
    let days = serial.as_f64();
    let time = SignedDuration::from_millis((days * DAY_MILLIS).round() as i64);
    // Excel wrongly treats 1900 as a leap year, so the days before March 1900 count from one day
    // later.
    let start = match days {
        _ if serial.is_duration() || days < 1.0 => return clock_cell(time),
        _ if counts_from_1904 => date(1904, 1, 1),
        ..61.0 => date(1899, 12, 31),
        _ => date(1899, 12, 30),
    };
    let moment = start.at(0, 0, 0, 0).checked_add(time);
    moment.map_or_else(|_| Cell(Kind::Text, "#####".into()), date_cell)
}
