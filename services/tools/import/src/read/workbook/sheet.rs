//! What the readers of both workbook formats share: rows, size limits and the choice of a sheet.

use std::fmt::Display;

use calamine::{SheetType, SheetVisible};

use super::merges::Merge;
use crate::{
    error::Error,
    quote::{quote, quote_list},
    read::cell::Record,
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
