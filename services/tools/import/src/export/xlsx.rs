//! Writes an export as an Excel workbook. Text goes into text cells, which a spreadsheet neither
//! runs as formulas nor converts to numbers. Rows are buffered in a temporary file.

use std::io::{self, Seek, Write};

use rust_xlsxwriter::{Format, XlsxError};
use selvage_event::json::same_number;

use super::table::{Layout, Value};
use crate::error::Error;

pub(super) struct Workbook {
    workbook: rust_xlsxwriter::Workbook,
    /// The cell format that keeps a cell as text even when somebody edits it.
    text: Format,
    rows: u32,
}

impl Workbook {
    pub(super) fn new(layout: &Layout) -> Result<Self, Error> {
        let mut workbook = rust_xlsxwriter::Workbook::new();
        workbook.add_worksheet_with_constant_memory().map_err(failure)?;
        let mut this = Self { workbook, text: Format::new().set_num_format("@"), rows: 0 };
        this.push(&layout.headings().map(Value::Text).collect::<Vec<_>>())?;
        let sheet = this.workbook.worksheet_from_index(0).map_err(failure)?;
        sheet.set_name("Events").and_then(|it| it.set_freeze_panes(1, 0)).map_err(failure)?;
        Ok(this)
    }

    pub(super) fn push(&mut self, values: &[Value]) -> Result<(), Error> {
        let (sheet, row) = (self.workbook.worksheet_from_index(0).map_err(failure)?, self.rows);
        for (column, value) in (0..).zip(values) {
            let written = match value {
                Value::Empty => continue,
                Value::Boolean(boolean) => sheet.write_boolean(row, column, *boolean),
                Value::Number(digits) if let Some(number) = exact(digits) => {
                    sheet.write_number(row, column, number)
                }
                Value::Number(text) | Value::Word(text) | Value::Text(text) | Value::Json(text) => {
                    sheet.write_string_with_format(row, column, text, &self.text)
                }
            };
            written.map_err(failure)?;
        }
        self.rows += 1;
        Ok(())
    }

    pub(super) fn save(&mut self, out: &mut dyn Write) -> Result<(), Error> {
        let mut file = tempfile::tempfile().map_err(Error::Scratch)?;
        self.workbook.save_to_writer(&mut file).map_err(failure)?;
        file.rewind().map_err(Error::Scratch)?;
        io::copy(&mut file, out).map(drop).map_err(Error::Write)
    }
}

/// Parses a number, if a spreadsheet's 15 significant digits can hold it exactly.
fn exact(digits: &str) -> Option<f64> {
    let number = digits.parse().ok().filter(|it: &f64| it.abs() < 1e15)?;
    same_number(digits, &format!("{number:.14e}")).then_some(number)
}

fn failure(error: XlsxError) -> Error {
    let limit = match error {
        XlsxError::RowColumnLimitError => "a sheet holds at most 1,048,575 events",
        XlsxError::MaxStringLengthExceeded => {
            "an event's details are longer than the 32,767 characters that a cell holds"
        }
        other => return Error::Scratch(io::Error::other(other)),
    };
    Error::Input(format!("{limit}; narrow the export, or use --format csv or --format jsonl"))
}
