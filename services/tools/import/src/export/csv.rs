//! Formats an export as CSV, escaped so that a spreadsheet cannot run any text as a formula.

use super::table::{Layout, Value};

/// The characters after which a spreadsheet may start a new cell. One that expects semicolons as
/// separators treats our quotes as ordinary text.
const BREAKS: [char; 3] = [';', '\r', '\n'];

pub(super) fn header(layout: &Layout) -> String {
    let cell =
        |heading: String| match heading.chars().all(|it| it.is_alphanumeric() || "_.".contains(it))
        {
            true => heading,
            false => quoted(&guarded(&heading)),
        };
    // Without a byte-order mark, Excel reads UTF-8 as the local code page.
    format!("\u{feff}{}\r\n", layout.headings().map(cell).collect::<Vec<_>>().join(","))
}

pub(super) fn row(values: &[Value]) -> String {
    let cell = |value: &Value| match value {
        Value::Empty => String::new(),
        Value::Number(text) | Value::Word(text) => text.clone(),
        Value::Truth(truth) => truth.to_string(),
        Value::Text(text) => quoted(&guarded(text)),
        Value::Json(json) => quoted(&guarded_json(json)),
    };
    values.iter().map(cell).collect::<Vec<_>>().join(",") + "\r\n"
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// Returns whether a spreadsheet could run `text` as a formula, as it is or with its leading
/// apostrophes and quotes removed.
fn is_formula(text: &str) -> bool {
    let is_padding = |it: char| it.is_whitespace() || matches!(it, '\'' | '"');
    text.trim_start_matches(is_padding).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// Returns whether `part` needs an apostrophe in front. `breaks` is the number of [`BREAKS`] before
/// it in the cell.
fn needs_guard(breaks: usize, part: &str) -> bool {
    is_formula(part)
        || (breaks == 0 && part.trim_start_matches('\'').starts_with(['\t', '\r', '\n']))
}

fn guarded(text: &str) -> String {
    let mut cell = String::with_capacity(text.len());
    for (breaks, part) in text.split_inclusive(BREAKS).enumerate() {
        if needs_guard(breaks, part) {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}

/// Escapes the semicolons in JSON if a formula could start after one. They occur only inside
/// strings, where `\u003b` has the same meaning.
fn guarded_json(json: &str) -> String {
    if json.split(';').any(is_formula) { json.replace(';', r"\u003b") } else { json.into() }
}

/// Reverses [`escape`], and returns the original text of an exported cell.
pub(crate) fn unguarded(cell: &str) -> String {
    let mut text = String::with_capacity(cell.len());
    for (breaks, part) in cell.split_inclusive(BREAKS).enumerate() {
        let bare = part.strip_prefix('\'').filter(|bare| needs_guard(breaks, bare));
        text.push_str(bare.unwrap_or(part));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_stays_text_and_can_be_read_back() {
        for text in ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", "\r1", " =1", "＝1", "'=1"] {
            assert_eq!(guarded(text), format!("'{text}"));
            assert_eq!(unguarded(&guarded(text)), text);
        }
        for text in ["007", "a=b", "'tis", "", "a;b", "a\r\n\nb"] {
            assert_eq!(guarded(text), text);
            assert_eq!(unguarded(text), text);
        }
    }

    #[test]
    fn no_formula_starts_where_cells_end_at_semicolons() {
        for (text, cell) in [
            ("a;=1+1;", "a;'=1+1;"),
            ("a;\"=1", "a;'\"=1"),
            ("a;'=1", "a;''=1"),
            ("a\r\n@b", "a\r\n'@b"),
            ("\r=1", "'\r'=1"),
        ] {
            assert_eq!(guarded(text), cell);
            assert_eq!(unguarded(cell), text);
        }
        assert_eq!(guarded_json(r#"{"x":"a;=1+1;"}"#), r#"{"x":"a\u003b=1+1\u003b"}"#);
        assert_eq!(guarded_json(r#"{"x":"a;b","y":-1}"#), r#"{"x":"a;b","y":-1}"#);
    }

    #[test]
    fn a_row_has_the_outcome_and_quotes_all_text() {
        let event = r#"{"event_id":"a\"b","entity_id":"=A1","event_type":"x;=y","timestamp":1.5,
            "details":{"kg":1.50},"submitted_by":null,"expected_version":null,"chain":"c",
            "block":2,"index":0,"status":"conflict"}"#;
        let row = r#""c",2,0,"conflict","a""b",1970-01-01T00:00:01.500000Z,"'=A1","x;'=y",,new,,,,,"{""kg"":1.50}""#;
        let layout = Layout::new(&["kg".into(), "status".into()]).unwrap();
        assert_eq!(super::row(&layout.row(event).unwrap()), format!("{row},,,1.50,\r\n"));
        assert!(header(&layout).ends_with("details_metadata,kg,details.status\r\n"));
    }
}
