//! Splits one record of a text file into cells, following RFC 4180 but allowing spaces around
//! cells.
//!
//! Common CSV readers let an unclosed quote run to the next quote or to the end of the file, and so
//! lose rows silently. This parser reports the line of that quote.

use super::{
    cell::{Cell, Kind},
    source::{Line, ROW_BYTES_MAX},
};
use crate::{error::Error, quote::quote};

/// The characters that may separate the cells of a text file.
pub(super) const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// The most columns of a table. This is also a spreadsheet's limit.
pub(super) const COLUMNS_MAX: usize = 16_384;

pub(super) enum Split {
    Cells(Vec<Cell>),
    /// The reason why the line cannot be split into cells. The next line can still be read.
    Bad(String),
}

/// Splits the record that starts with `line`. A quoted cell may continue on lines from `more`.
/// `is_standard` says that the file is known to follow RFC 4180, so a backslash never escapes a
/// quote.
pub(super) fn split_record(
    mut line: Line,
    separator: char,
    is_standard: bool,
    mut more: impl FnMut() -> Result<Option<Line>, Error>,
) -> Result<Split, Error> {
    let is_padding = |letter: char| letter != separator && letter.is_whitespace();
    let ends_cell = |rest: &str| {
        rest.trim_start_matches(is_padding).chars().next().is_none_or(|it| it == separator)
    };
    let (mut at, mut bytes, mut cells) = (0, line.text.len(), Vec::new());
    loop {
        let (start, opened, mut cell) = (at, line.number, None);
        let unpadded = line.text[at..].trim_start_matches(is_padding);
        if let Some((text, rest)) = formula(unpadded).filter(|(_, rest)| ends_cell(rest)) {
            (cell, at) = (Some(Cell(Kind::Formula, text)), line.text.len() - rest.len());
        } else if let Some(inside) = unpadded.strip_prefix('"') {
            let mut text = String::new();
            let mut used = unquote(inside, &mut text);
            let is_clean = used.is_some_and(|used| ends_cell(&inside[used..]));
            if !is_standard
                && let Some(end) = escaped_end(inside).filter(|end| ends_cell(&inside[*end..]))
                && !(is_clean && used.is_some_and(|used| is_balanced(&inside[used..])))
            {
                return Ok(misquoted(&unpadded[..=end], "a backslash before a quote"));
            }
            at = line.text.len() - inside.len();
            while used.is_none() {
                text.push('\n');
                (line, at) = (more()?.ok_or_else(|| unclosed(opened))?, 0);
                bytes += line.text.len() + 1;
                if bytes > ROW_BYTES_MAX {
                    return Err(unclosed(opened));
                }
                used = unquote(&line.text, &mut text);
            }
            at += used.expect("the loop ends only at the closing quote");
            if ends_cell(&line.text[at..]) {
                cell = Some(match formula(&text) {
                    Some((text, "")) if !is_standard => Cell(Kind::Formula, text),
                    _ => Cell(Kind::Quoted, text),
                });
            } else if line.number != opened {
                return Err(unclosed(opened));
            } else {
                // In `"Big" box` the quotes are part of the text, but `"1/2" pipe"` is malformed.
                let tail = line.text[at..].split(separator).next().unwrap_or_default();
                if text.contains(separator) || tail.contains('"') || !is_balanced(&line.text[at..])
                {
                    return Ok(misquoted(&line.text[start..at + tail.len()], "a stray quote"));
                }
                at = start;
            }
        }
        let rest = &line.text[at..];
        let end = rest.find(separator).unwrap_or(rest.len());
        cells.push(cell.unwrap_or_else(|| Cell(Kind::Bare, rest[..end].trim().to_owned())));
        if end == rest.len() {
            return Ok(Split::Cells(cells));
        }
        if cells.len() > COLUMNS_MAX {
            return Err(Error::at(line.number, "the row is over the limit of 16,384 columns"));
        }
        at += end + separator.len_utf8();
    }
}

fn unclosed(line: u64) -> Error {
    let cause = "a cell starts with a quote that is not closed; close it, or write the cell in \
                 quotes with each of its own doubled";
    Error::at(line, cause)
}

fn misquoted(cell: &str, fault: &str) -> Split {
    Split::Bad(format!(
        "the cell {} has {fault}; in CSV, a quote inside quotes is written twice",
        quote(cell.trim())
    ))
}

fn is_balanced(text: &str) -> bool {
    text.bytes().filter(|byte| *byte == b'"').count() % 2 == 0
}

/// Parses a formula `="text"` at the start of `cell`, and returns its text and what follows it.
fn formula(cell: &str) -> Option<(String, &str)> {
    let (inside, mut text) = (cell.strip_prefix("=\"")?, String::new());
    let used = unquote(inside, &mut text)?;
    Some((text, &inside[used..]))
}

/// Appends quoted text to `out`. If the closing quote is found, returns the number of bytes
/// consumed.
fn unquote(text: &str, out: &mut String) -> Option<usize> {
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('"') {
        out.push_str(before);
        let Some(after) = after.strip_prefix('"') else { return Some(text.len() - after.len()) };
        out.push('"');
        rest = after;
    }
    out.push_str(rest);
    None
}

/// If the quoted text contains `\"`, returns the number of bytes up to and including its closing
/// quote, treating the backslash as an escape.
fn escaped_end(text: &str) -> Option<usize> {
    let (mut bytes, mut has_escape) = (text.bytes().zip(1..), false);
    loop {
        match bytes.next()? {
            (b'\\', _) => has_escape |= bytes.next()?.0 == b'"',
            (b'"', end) => return has_escape.then_some(end),
            _ => {}
        }
    }
}
