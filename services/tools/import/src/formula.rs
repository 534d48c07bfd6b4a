//! Escapes CSV cells that a spreadsheet would run as formulas, and reverses that escaping on
//! import.

/// The characters after which a spreadsheet may start a new cell. One that expects semicolons as
/// separators treats our quotes as ordinary text.
const BREAKS: [char; 3] = [';', '\r', '\n'];

/// Returns whether a spreadsheet could run `text` as a formula, as it is or with its leading
/// apostrophes and quotes removed.
fn is_formula(text: &str) -> bool {
    let is_padding = |it: char| it.is_whitespace() || matches!(it, '\'' | '"');
    text.trim_start_matches(is_padding).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// Returns whether `part` needs an apostrophe in front. `breaks` is the number of [`BREAKS`] before
/// it in the cell.
fn needs_escape(breaks: usize, part: &str) -> bool {
    is_formula(part)
        || (breaks == 0 && part.trim_start_matches('\'').starts_with(['\t', '\r', '\n']))
}

/// Puts an apostrophe before each part of `text` that a spreadsheet could run as a formula.
pub(crate) fn escape(text: &str) -> String {
    let mut cell = String::with_capacity(text.len());
    for (breaks, part) in text.split_inclusive(BREAKS).enumerate() {
        if needs_escape(breaks, part) {
            cell.push('\'');
        }
        cell.push_str(part);
    }
    cell
}

/// Escapes the semicolons in JSON if a formula could start after one. They occur only inside
/// strings, where `\u003b` has the same meaning.
pub(crate) fn escape_json(json: &str) -> String {
    if json.split(';').any(is_formula) { json.replace(';', r"\u003b") } else { json.into() }
}

/// Reverses [`escape`], and returns the original text of an exported cell.
pub(crate) fn unescape(cell: &str) -> String {
    let mut text = String::with_capacity(cell.len());
    for (breaks, part) in cell.split_inclusive(BREAKS).enumerate() {
        let bare = part.strip_prefix('\'').filter(|bare| needs_escape(breaks, bare));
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
            assert_eq!(escape(text), format!("'{text}"));
            assert_eq!(unescape(&escape(text)), text);
        }
        for text in ["007", "a=b", "'tis", "", "a;b", "a\r\n\nb"] {
            assert_eq!(escape(text), text);
            assert_eq!(unescape(text), text);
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
            assert_eq!(escape(text), cell);
            assert_eq!(unescape(cell), text);
        }
        assert_eq!(escape_json(r#"{"x":"a;=1+1;"}"#), r#"{"x":"a\u003b=1+1\u003b"}"#);
        assert_eq!(escape_json(r#"{"x":"a;b","y":-1}"#), r#"{"x":"a;b","y":-1}"#);
    }
}
