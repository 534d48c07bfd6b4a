//! One record of a table: RFC 4180, with spaces allowed around cells.
//!
//! Common CSV readers take a quote that is never closed to run to the end of the file, or up to the
//! next quote, and so lose rows without a word. This one says where that quote is.

use selvage_event::limits::EVENT_BYTES_MAX;

use super::source::Line;
use crate::Error;

/// The cells of the record that starts with `first`. A quoted cell may go on into `more` lines.
pub(super) fn cells(
    first: &Line,
    separator: char,
    mut more: impl FnMut() -> Result<Option<Line>, Error>,
) -> Result<Vec<String>, Error> {
    let is_padding = |letter: char| letter != separator && letter.is_whitespace();
    let (mut line, mut at, mut bytes) = (first.clone(), 0, first.text.len());
    let mut cells = Vec::new();
    loop {
        let (start, opened) = (at, line.number);
        let mut cell = None;
        if let Some(inside) = line.text[at..].trim_start_matches(is_padding).strip_prefix('"') {
            let unclosed = || {
                let cause = "a cell starts with a quote that is not closed; close it, or write the \
                             cell in quotes with each of its own doubled";
                Error::at(opened, cause)
            };
            let mut text = String::new();
            at = line.text.len() - inside.len();
            loop {
                if let Some(used) = unquote(&line.text[at..], &mut text) {
                    at = line.text.len()
                        - line.text[at + used..].trim_start_matches(is_padding).len();
                    break;
                }
                text.push('\n');
                (line, at) = (more()?.ok_or_else(unclosed)?, 0);
                bytes += line.text.len() + 1;
                if bytes > EVENT_BYTES_MAX {
                    return Err(unclosed());
                }
            }
            match line.text[at..].chars().next().is_none_or(|next| next == separator) {
                true => cell = Some(text),
                // As in `"Big" box`: the quotes are part of the text.
                false if line.number == opened => at = start,
                false => return Err(unclosed()),
            }
        }
        let rest = &line.text[at..];
        let end = rest.find(separator).unwrap_or(rest.len());
        cells.push(cell.unwrap_or_else(|| rest[..end].trim().to_owned()));
        if end == rest.len() {
            return Ok(cells);
        }
        at += end + separator.len_utf8();
    }
}

/// Copies quoted text to `out`. If its closing quote is there, returns the bytes used.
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
