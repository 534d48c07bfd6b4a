//! Formats an export as CSV, escaped so that a spreadsheet cannot run any text as a formula.

use super::table::{Layout, Value};
use crate::formula::{escape, escape_json};

pub(super) fn header(layout: &Layout) -> String {
    let cell =
        |heading: String| match heading.chars().all(|it| it.is_alphanumeric() || "_.".contains(it))
        {
            true => heading,
            false => quoted(&escape(&heading)),
        };
    // Without a byte-order mark, Excel reads UTF-8 as the local code page.
    format!("\u{feff}{}\r\n", layout.headings().map(cell).collect::<Vec<_>>().join(","))
}

pub(super) fn row(values: &[Value]) -> String {
    let cell = |value: &Value| match value {
        Value::Empty => String::new(),
        Value::Number(text) | Value::Word(text) => text.clone(),
        Value::Boolean(boolean) => boolean.to_string(),
        Value::Text(text) => quoted(&escape(text)),
        Value::Json(json) => quoted(&escape_json(json)),
    };
    values.iter().map(cell).collect::<Vec<_>>().join(",") + "\r\n"
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_has_the_outcome_and_quotes_all_text() {
        let event = r#"{"event_id":"a\"b","entity_id":"=A1","event_type":"x;=y","timestamp":1.5,
            "details":{"kg":1.50},"submitted_by":null,"expected_version":null,"chain":"c",
            "block":2,"index":0,"status":"conflict"}"#;
        let row = r#""c",2,0,"conflict","a""b",1970-01-01T00:00:01.500000Z,"'=A1","x;'=y",,new,,,,,"{""kg"":1.50}""#;
        let layout = Layout::new(&["kg".into(), "status".into()]).unwrap();
        assert_eq!(super::row(&layout.row(event).unwrap()), format!("{row},,,,,,,,1.50,\r\n"));
        assert!(header(&layout).ends_with("atomic_group,erasable,kg,details.status\r\n"));
    }
}
