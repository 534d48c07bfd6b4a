//! Reads `.xlsx` and `.ods` workbooks, whose cells carry their own types.
//!
//! A few kilobytes of a workbook can expand to gigabytes, so its size is checked before it is read.

mod format;
mod merges;
mod ods;
mod sheet;
mod xlsx;

use std::{
    fs::File,
    io::{self, BufReader, Read},
};

use zip::ZipArchive;

use self::sheet::{BYTES_MAX, SheetRow, damaged, too_large};
use super::{
    header::{HEAD_ROWS_MAX, Header, Search},
    options::Context,
    row::RowCallback,
    table::Table,
};
use crate::error::Error;

/// The number of bytes at the start of a file that show whether it is a workbook.
pub(super) const MAGIC_BYTES: u64 = 4;
/// The size limit for a workbook's styles, which take far more space in memory than in the file.
const STYLE_BYTES_MAX: u64 = 16 << 20;

/// Returns whether a file that starts with `magic` is a ZIP archive, as both workbook formats are.
/// Fails for an `.xls` or encrypted workbook.
pub(super) fn is_start(magic: &[u8]) -> Result<bool, Error> {
    if magic == b"\xd0\xcf\x11\xe0" {
        let cause = "the file is an .xls workbook, or has a password; save it as .xlsx without one";
        return Err(Error::Input(cause.into()));
    }
    Ok(magic == b"PK\x03\x04")
}

pub(super) fn read(input: &mut dyn Read, context: Context, each: RowCallback) -> Result<(), Error> {
    let mut file = tempfile::tempfile().map_err(Error::Scratch)?;
    if io::copy(&mut input.take(BYTES_MAX + 1), &mut file).map_err(Error::Read)? > BYTES_MAX {
        return Err(too_large("256 MiB"));
    }
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    measure(&mut archive)?;

    let options = context.options;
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
            Some(header) => table = Some(Table::new(header, std::mem::take(&mut above), context)?),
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
