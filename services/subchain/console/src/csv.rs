//! Streams all results of a search as a CSV file, one page of the API at a time.

use axum::{
    body::{Body, Bytes},
    http::Uri,
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use selvage_api::{RawJson, SearchPage};
use selvage_event::json::Style;
use selvage_serve::api::Error;

use crate::{
    download::{attachment, broken_off, part, with_retries},
    event::Event,
    query::Search,
    visit::Visit,
};

/// The byte-order mark tells spreadsheets that the file is UTF-8.
const HEADER: &str = "\u{feff}event_id,entity_id,event_type,submitted_by,organisation,status,\
    occurred_at,recorded_at,block,index,corrects,void,corrected_by,details\r\n";
const PAGE_EVENTS: usize = 1000;
const MONTHS: &str =
    "january february march april may june july august september october november december";

/// Handles `GET search.csv`.
pub(crate) async fn get(visit: Visit, uri: Uri) -> Result<Response, Error> {
    let search = Search::of(&uri);
    let (first, cursor) = page(&visit, &search, None).await?;
    let name = format!("{}-events.csv", visit.chain);
    let rest = stream::try_unfold((visit, search, cursor), |(visit, search, cursor)| async move {
        let Some(cursor) = cursor else { return Ok(None) };
        let (lines, next) = with_retries(|| page(&visit, &search, Some(&cursor))).await?;
        Ok(Some((lines, (visit, search, next))))
    });
    let parts = stream::iter([Ok(HEADER.into()), Ok(first)]).chain(rest).map_err(broken_off);
    Ok(attachment(&name, "text/csv; charset=utf-8", Body::from_stream(parts)))
}

/// Returns the lines for the page at `cursor`, and the cursor of the next page.
async fn page(
    visit: &Visit,
    search: &Search,
    cursor: Option<&str>,
) -> Result<(Bytes, Option<String>), Error> {
    let source = visit.get("events", &search.for_api(PAGE_EVENTS, cursor)).await?;
    let converted = visit.parse(source.clone(), move |page: SearchPage, _| {
        let text = page.events.iter().map(line).collect();
        (part(text, source), page.next_cursor)
    });
    converted.await
}

fn line(raw: &RawJson) -> String {
    let event = Event::parse(raw);
    let field = |name| event.text(name).unwrap_or_default();
    let time = |name| event.time(name).map(|it| it.iso()).unwrap_or_default();
    let details = event.get("details").map(|it| it.to_vec(Style::AsSent)).unwrap_or_default();
    let texts = ["event_id", "entity_id", "event_type", "submitted_by", "organisation", "status"];
    let mut cells: Vec<_> = texts.into_iter().map(|name| text_cell(field(name))).collect();
    cells.extend([time("occurred_at"), time("timestamp")]);
    cells.extend([field("block").into(), field("index").into()]);
    let void = if event.is_void() { "true" } else { "" };
    cells.extend([text_cell(field("corrects")), void.into(), text_cell(field("corrected_by"))]);
    // With its semicolons escaped, the JSON means the same and needs no apostrophes.
    cells.push(text_cell(&String::from_utf8_lossy(&details).replace(';', "\\u003b")));
    cells.join(",") + "\r\n"
}

/// Quotes `text`. If a spreadsheet could read it as a formula, a number, a date or a truth value, an
/// apostrophe is put before it.
fn text_cell(text: &str) -> String {
    let (word, rest) =
        text.split_at(text.find(|it: char| !it.is_alphabetic()).unwrap_or(text.len()));
    let word = word.to_lowercase();
    let is_month = word.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(&word));
    let is_at_risk = match &*word {
        "" => !text.is_empty() && !text.starts_with('{'),
        "true" | "false" => rest.trim().is_empty(),
        _ => is_month && !rest.is_empty() && !rest.contains(char::is_alphabetic),
    };
    let mut cell = String::from(if is_at_risk { "\"'" } else { "\"" });
    // A spreadsheet that splits at semicolons ignores these quotes, and starts a cell at each part.
    for (at, part) in text.split_inclusive([';', '\n', '\r']).enumerate() {
        if at > 0 && part.trim_start().starts_with(['=', '+', '-', '@', '"']) {
            cell.push('\'');
        }
        cell += &part.replace('"', "\"\"");
    }
    cell + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_says_what_its_event_corrects_and_what_has_corrected_it() {
        let event =
            r#"{"event_id":"b","corrects":"a","void":true,"corrected_by":"c","details":{}}"#;
        let line = line(&serde_json::from_str(event).unwrap());
        assert!(line.ends_with(",\"a\",true,\"c\",\"{}\"\r\n"), "{line}");
        assert_eq!(line.split(',').count(), HEADER.split(',').count());
    }

    #[test]
    fn only_text_that_a_spreadsheet_would_convert_gets_an_apostrophe() {
        for text in ["=1+1", "+1", "-1", "@a", "\t=1", " =1", "＝1", "007", "'a", "TRUE", "SEPT-2"]
        {
            assert_eq!(text_cell(text), format!("\"'{text}\""));
        }
        for text in ["", "PALLET-1", "שלום", "{}", "may", "MARKET-1", "a,b\n"] {
            assert_eq!(text_cell(text), format!("\"{text}\""));
        }
        assert_eq!(text_cell(r#"a"b"#), r#""a""b""#);
        assert_eq!(text_cell("a;=1+1; b\n@c"), "\"a;'=1+1; b\n'@c\"");
    }
}
