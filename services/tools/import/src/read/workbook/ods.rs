//! Reads LibreOffice's `.ods` workbooks.
//!
//! calamine expands every sheet into a full rectangle, and one XML attribute can repeat a cell a
//! million times. So the size of each rectangle is checked in the XML first.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
};

use calamine::{Data, Ods, Reader};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::{
    format::FORMAT_BYTES_MAX,
    merges::Merge,
    sheet::{
        Budget, Rows, SheetRow, boolean_cell, choose, clock_cell, damaged, iso_cell, number_cell,
        uncalculated,
    },
};
use crate::{
    error::Error,
    read::{
        cell::{Cell, Kind, Record, boolean},
        number::are_digits,
    },
};

/// The information about a sheet that calamine does not provide.
#[derive(Default)]
struct Extras {
    /// Whether the table has a name. calamine lists only such tables as sheets.
    is_sheet: bool,
    /// The displayed text of each whole number that its format shows differently, by [`place`].
    shown: HashMap<u64, String>,
    /// The merged ranges that start in each row.
    merges: HashMap<u64, Vec<Merge>>,
    /// The line of the first formula that has no saved result, not even an empty one.
    uncalculated: Option<u64>,
}

pub(super) fn read(
    mut archive: ZipArchive<BufReader<File>>,
    sheet: Option<&str>,
    take: Rows,
) -> Result<(), Error> {
    let extras = measure(BufReader::new(archive.by_name("content.xml").map_err(damaged)?))?;
    let mut workbook = Ods::new(archive.into_inner()).map_err(damaged)?;
    let sheets = workbook.sheets_metadata().to_vec();
    let has_cells = |name: &str| Ok(!workbook.worksheet_range(name).map_err(damaged)?.is_empty());
    let sheet = choose(&sheets, sheet, has_cells)?;
    let mut described = sheets.iter().zip(extras.iter().filter(|it| it.is_sheet));
    let extras = described.find(|(it, _)| it.name == sheet).map(|(_, extras)| extras);
    if let Some(line) = extras.and_then(|it| it.uncalculated) {
        return Err(uncalculated(line));
    }

    let range = workbook.worksheet_range(&sheet).map_err(damaged)?;
    let (top, left) = range.start().unwrap_or_default();
    for (row, values) in (u64::from(top)..).zip(range.rows()) {
        let mut cells = vec![Cell::default(); left as usize];
        let mut shown = Vec::new();
        cells.extend((u64::from(left)..).zip(values).map(|(column, value)| {
            let text = extras.and_then(|it| it.shown.get(&place(row, column)));
            // LibreOffice saves some booleans as 0 and 1.
            if let Some(boolean) = text.and_then(|it| boolean(it)) {
                return boolean_cell(boolean);
            }
            shown.extend(text.map(|it| (column as usize, it.clone())));
            cell(value)
        }));
        if !cells.iter().all(Cell::is_empty) {
            let merges = extras.and_then(|it| it.merges.get(&row)).cloned().unwrap_or_default();
            take(SheetRow { record: Record { line: row + 1, cells }, shown, merges })?;
        }
    }
    Ok(())
}

fn place(row: u64, column: u64) -> u64 {
    row << 32 | column
}

fn cell(value: &Data) -> Cell {
    match value {
        Data::Empty => Cell::default(),
        Data::Int(number) => number_cell(*number as f64),
        Data::Float(number) => number_cell(*number),
        Data::Bool(boolean) => boolean_cell(*boolean),
        Data::DateTimeIso(text) => iso_cell(text),
        Data::DurationIso(text) => {
            text.parse().map_or_else(|_| Cell(Kind::Text, text.clone()), clock_cell)
        }
        other => Cell(Kind::Text, other.to_string()),
    }
}

/// The state of the XML scan within a sheet.
#[derive(Default)]
struct Position {
    row: u64,
    column: u64,
    /// The number of times that the current row is repeated.
    row_repeats: u64,
    cell_repeats: u64,
    /// The digits of the current cell, if it is a whole number.
    digits: Option<String>,
    shown: String,
    /// Whether the current cell has a formula, and so far neither a value nor a paragraph.
    lacks_result: bool,
    /// The height of the rectangle from the first cell to the last filled one.
    height: u64,
    width: u64,
}

/// Scans the XML, rejects sheets that are too large, and collects each sheet's [`Extras`].
fn measure(content: impl BufRead) -> Result<Vec<Extras>, Error> {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(content), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    let (mut budget, mut at, mut extras) = (Budget::default(), Position::default(), Vec::new());
    let mut is_in_table = false;
    loop {
        buffer.clear();
        let copies = at.row_repeats.saturating_mul(at.cell_repeats).max(1);
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) => match tag.name().0 {
                "table:table" if is_in_table => return Err(damaged("a table is inside another")),
                "table:table" => {
                    (at, is_in_table) = (Position::default(), true);
                    let is_sheet = tag.try_get_attribute("table:name").map_err(damaged)?.is_some();
                    extras.push(Extras { is_sheet, ..Extras::default() });
                }
                // These would hide the repeats of the outer row or cell from the budget.
                "table:table-row" if at.row_repeats > 0 => {
                    return Err(damaged("a row is inside another"));
                }
                "table:table-cell" | "table:covered-table-cell" if at.cell_repeats > 0 => {
                    return Err(damaged("a cell is inside another"));
                }
                "table:table-row" => at.row_repeats = count(&tag, "table:number-rows-repeated")?,
                "table:table-cell" | "table:covered-table-cell" => {
                    if let Some((merge, sheet)) =
                        at.enter(&tag, &mut budget)?.zip(extras.last_mut())
                    {
                        sheet.merges.entry(at.row).or_default().push(merge);
                    }
                }
                "text:p" => {
                    at.lacks_result = false;
                    at.shown.clear();
                }
                "text:s" => {
                    let spaces = count(&tag, "text:c")?;
                    budget.spend(0, spaces.saturating_mul(copies))?;
                    at.show(&" ".repeat(spaces.min(FORMAT_BYTES_MAX as u64) as usize));
                }
                _ => {}
            },
            Event::End(tag) => match tag.name().0 {
                "table:table" => is_in_table = false,
                "table:table-row" => {
                    (at.row, at.column, at.row_repeats) =
                        (at.row.saturating_add(at.row_repeats), 0, 0);
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    if let Some(sheet) = extras.last_mut() {
                        at.leave(sheet);
                    }
                }
                _ => {}
            },
            Event::Text(text) if at.cell_repeats > 0 => {
                let text = text.xml10_content();
                budget.spend(0, copies.saturating_mul(text.len() as u64))?;
                at.show(&text);
            }
            Event::GeneralRef(name) => {
                budget.spend(0, copies)?;
                let reference = format!("&{};", name.xml10_content());
                at.show(&quick_xml::escape::unescape(&reference).map_err(damaged)?);
            }
            Event::CData(_) => budget.spend(0, copies)?,
            Event::Eof => return Ok(extras),
            _ => {}
        }
    }
}

impl Position {
    /// Starts a cell, and charges the budget for the area that it adds to the sheet's rectangle.
    /// Returns the merged range that its value fills, if any.
    fn enter(&mut self, tag: &BytesStart, budget: &mut Budget) -> Result<Option<Merge>, Error> {
        self.cell_repeats = count(tag, "table:number-columns-repeated")?;
        let (mut has_value, mut has_formula) = (false, false);
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(damaged)?;
            let name = attribute.key.0;
            if name == "office:value" && are_digits(&attribute.value) {
                self.digits = Some(attribute.value.to_string());
            }
            has_value |= name.contains("value");
            has_formula |= name == "table:formula";
        }
        self.lacks_result = has_formula && !has_value;
        if !has_value && !has_formula {
            return Ok(None);
        }
        let before = self.height * self.width;
        self.height = self.height.max(self.row.saturating_add(self.row_repeats.max(1)));
        self.width = self.width.max(self.column.saturating_add(self.cell_repeats));
        let copies = self.row_repeats.saturating_mul(self.cell_repeats);
        let repeated_bytes = (copies.saturating_sub(1)).saturating_mul(text_bytes(tag));
        budget.spend(self.height.saturating_mul(self.width) - before, repeated_bytes)?;
        let span =
            |first: u64, name| count(tag, name).map(|it| (first, first.saturating_add(it - 1)));
        let rows = span(self.row, "table:number-rows-spanned")?;
        let columns = span(self.column, "table:number-columns-spanned")?;
        Ok((rows.0 < rows.1 || columns.0 < columns.1).then_some(Merge { rows, columns }))
    }

    fn show(&mut self, text: &str) {
        if self.digits.is_some() && self.shown.len() + text.len() <= FORMAT_BYTES_MAX {
            self.shown.push_str(text);
        }
    }

    /// Ends a cell, and records its [`Extras`].
    fn leave(&mut self, sheet: &mut Extras) {
        if self.lacks_result {
            sheet.uncalculated.get_or_insert(self.row + 1);
        }
        let shown = self.shown.trim();
        if self.digits.take().is_some_and(|it| it != shown) && !shown.is_empty() {
            for row in self.row..self.row + self.row_repeats {
                let columns = self.column..self.column + self.cell_repeats;
                sheet.shown.extend(columns.map(|column| (place(row, column), shown.into())));
            }
        }
        self.shown.clear();
        (self.column, self.cell_repeats) = (self.column.saturating_add(self.cell_repeats), 0);
    }
}

/// Returns the size of the attributes that calamine copies into each repeated cell.
fn text_bytes(tag: &BytesStart) -> u64 {
    let copied = tag.attributes().flatten().filter(|it| !it.key.0.ends_with("-type"));
    let copied = copied.filter(|it| it.key.0.contains("-value") || it.key.0 == "table:formula");
    copied.map(|it| it.value.len() as u64).sum()
}

/// Reads an attribute that holds a count. The default is 1.
fn count(tag: &BytesStart, name: &str) -> Result<u64, Error> {
    match tag.try_get_attribute(name).map_err(damaged)? {
        Some(count) => count.value.parse().map(|it: u64| it.max(1)).map_err(damaged),
        None => Ok(1),
    }
}
