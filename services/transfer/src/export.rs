//! Writing a chain's events, each with its outcome, as CSV or JSON Lines.

use std::io::Write;

use selvage_client::rest::{self, Chain, FeedQuery};
use selvage_event::{
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use crate::{Error, Notice, Patience};

const COLUMNS: [&str; 15] = [
    "chain",
    "block",
    "index",
    "status",
    "event_id",
    "timestamp",
    "entity_id",
    "event_type",
    "occurred_at",
    "expected_version",
    "submitted_by",
    "organisation",
    "sender",
    "details_cid",
    "details",
];

/// A spreadsheet that expects semicolons takes our quotes for text, and starts a cell after these.
const BREAKS: [char; 3] = [';', '\r', '\n'];

/// The kinds of export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For spreadsheets: fixed columns, with `details` as JSON in one of them.
    Csv,
    /// Each event as stored, with its `chain`, `block`, `index` and `status`.
    JsonLines,
}

/// Writes the events that `query` asks for, each once and in order, across broken connections.
/// Returns how many there were.
pub async fn run(
    chain: &Chain,
    query: &FeedQuery,
    format: Format,
    out: &mut dyn Write,
    patience: Patience<'_>,
) -> Result<u64, Error> {
    let mut feed = chain.feed(query).await?;
    if format == Format::Csv {
        // Without a byte-order mark, Excel reads UTF-8 as the local code page.
        write!(out, "\u{feff}{}\r\n", COLUMNS.join(",")).map_err(Error::Write)?;
    }
    let (mut count, mut backoff) = (0_u64, patience.backoff());
    loop {
        if !feed.has_more_at_hand() {
            out.flush().map_err(Error::Write)?;
            (patience.tell)(Notice::Progress { stage: "exporting", done: count, total: None });
        }
        let event = match feed.next().await {
            Ok(Some(event)) => event,
            Ok(None) => return out.flush().map(|()| count).map_err(Error::Write),
            Err(rest::Error::NoOutcome) => {
                return Err(Error::Unfinished(format!(
                    "after {count} events, the chain's Committer gives no outcome; if it has none \
                     or that is down, --wait ordered exports without outcomes"
                )));
            }
            Err(error) => {
                // A stream that has just been opened again ends the trouble, even on a quiet chain.
                if feed.has_heard() {
                    backoff.reset();
                }
                patience.bear(&mut backoff, error).await?;
                continue;
            }
        };
        let written = match format {
            Format::Csv => write!(out, "{}\r\n", csv_row(&event.json)?),
            Format::JsonLines => writeln!(out, "{}", event.json),
        };
        written.map_err(Error::Write)?;
        count += 1;
    }
}

fn csv_row(event: &str) -> Result<String, rest::Error> {
    let event = Json::parse(event, DEPTH_MAX + 2).map_err(|_| rest::Error::Garbled("an event"))?;
    let cell = |column: &str| match (column, event.get(column)) {
        ("expected_version", Some(Json::Null)) => "new".into(),
        (_, None | Some(Json::Null)) => String::new(),
        ("timestamp", Some(Json::Integer(seconds) | Json::Float(seconds))) => time(seconds),
        (_, Some(Json::Integer(number) | Json::Float(number))) => (*number).into(),
        (_, Some(Json::String(text))) => quoted(&guarded(text)),
        (_, Some(other)) => {
            quoted(&guarded_json(&String::from_utf8_lossy(&other.to_vec(Style::AsSent))))
        }
    };
    Ok(COLUMNS.map(cell).join(","))
}

/// Unix seconds in RFC 3339.
pub fn time(seconds: &str) -> String {
    let micros = seconds.parse().map(|seconds: f64| (seconds * 1e6).round() as i64);
    let time = micros.ok().and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok());
    time.map_or_else(|| seconds.into(), |time| format!("{time:.6}"))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// Whether a spreadsheet could run it, now or with its apostrophes and quotes taken off.
fn is_formula(text: &str) -> bool {
    let is_padding = |it: char| it.is_whitespace() || matches!(it, '\'' | '"');
    text.trim_start_matches(is_padding).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// `part` comes after so many of a text's [`BREAKS`].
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

/// JSON has semicolons only in its strings, where an escape says the same.
fn guarded_json(json: &str) -> String {
    if json.split(';').any(is_formula) { json.replace(';', r"\u003b") } else { json.into() }
}

/// The text that an export's cell stands for.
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
        assert_eq!(csv_row(event).unwrap(), row);
    }
}
