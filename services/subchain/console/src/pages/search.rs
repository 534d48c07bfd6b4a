//! The search page. Its box opens an entity, an event or a block directly, or lists matching events.

use askama::Template;
use axum::{
    http::{StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use jiff::civil::Date;
use selvage_api::{Outcome, SearchPage};
use selvage_serve::api::{Error, Query};

use crate::{
    bundle::file_name,
    event::{self, Row},
    format::{NAME_CHARS, visible},
    links::Links,
    problem::Problem,
    query::{FIELDS, OPERATORS, Search},
    visit::{Frame, NO_PARAMETERS, Visit, respond},
};

const PAGE_EVENTS: usize = 50;
/// The most conditions that the page lists. The API refuses a search that has more.
const CONDITIONS_MAX: usize = 100;
const QUERY_BYTES_MAX: usize = 8 << 10;

#[derive(Template)]
#[template(path = "search.html")]
struct Page {
    frame: Frame,
    search: Search,
    conditions: Vec<Condition>,
    /// The kind and URL of each thing whose id is exactly the text of the box.
    matches: Vec<(&'static str, String)>,
    problem: Option<Problem>,
    rows: Vec<Row>,
    csv_url: String,
    bundle_url: Option<String>,
    first_url: Option<String>,
    next_url: Option<String>,
}

/// A condition that the form has no field for, such as one from a link.
struct Condition {
    name: String,
    value: String,
    label: String,
    shown_value: String,
    /// The URL of the same search without this condition.
    remove_url: String,
}

/// Handles `GET search`.
pub(super) async fn get(visit: Visit, query: Query, uri: Uri) -> Result<Response, Error> {
    let (search, cursor, links) = (Search::of(&uri), query.text("cursor"), &visit.links);
    if search.0.len() > CONDITIONS_MAX {
        let message = format!("A search may have at most {CONDITIONS_MAX} conditions");
        return Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    // The page repeats the search in a link for each of its conditions.
    if uri.query().is_some_and(|query| query.len() > QUERY_BYTES_MAX) {
        let message = format!("A search may be at most {QUERY_BYTES_MAX} bytes long");
        return Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, message));
    }
    let matches = match search.only_text().filter(|_| cursor.is_none()) {
        Some(text) => exact_matches(&visit, text).await?,
        None => Vec::new(),
    };
    if let [(_, url)] = &matches[..] {
        return Ok(Redirect::to(url).into_response());
    }
    let found = async {
        let body = visit.get("events", &search.for_api(PAGE_EVENTS, cursor)).await?;
        let rows = |it: SearchPage, links: &Links| (event::rows(&it.events, links), it.next_cursor);
        visit.parse(body, rows).await
    };
    let (status, problem, (rows, next)) = match found.await {
        Ok(found) => (StatusCode::OK, None, found),
        Err(error) => (error.status(), Some(error.into()), Default::default()),
    };
    let at = |cursor| links.page("search", &[&search.0[..], &[("cursor".into(), cursor)]].concat());
    let page = Page {
        frame: visit.frame("search", "Search"),
        conditions: conditions(&search, links),
        matches,
        problem,
        rows,
        csv_url: links.page("search.csv", &search.0),
        bundle_url: search.has_chain_order().then(|| links.page("search.bundle", &search.0)),
        first_url: cursor.map(|_| links.page("search", &search.0)),
        next_url: next.map(at),
        search,
    };
    Ok((status, respond(page).await?).into_response())
}

impl Page {
    fn verify_command(&self) -> String {
        format!("selvage proof verify {} --genesis genesis.block", file_name(&self.frame.chain))
    }

    /// Returns the type of the input for a time. A date picker would drop a time of day.
    fn input_type(&self, name: &str) -> &'static str {
        let value = self.search.field(name);
        let is_date = value.parse::<Date>().is_ok_and(|date| date.to_string() == value);
        if value.is_empty() || is_date { "date" } else { "text" }
    }
}

/// Finds the entity, the event and the block that `text` names exactly.
async fn exact_matches(visit: &Visit, text: &str) -> Result<Vec<(&'static str, String)>, Error> {
    let (links, mut matches) = (&visit.links, Vec::new());
    let of_entity = [("entity_id", text), ("status", "any"), ("limit", "1")];
    if let Some(body) = unless_absent(visit.get("events", &of_entity).await)?
        && visit.parse(body, |page: SearchPage, _| !page.events.is_empty()).await?
    {
        matches.push(("entity", links.entity(text)));
    }
    let of_event = [("id", text), ("wait", "ordered"), ("timeout", "0")];
    if unless_absent(visit.json::<Outcome>("events/-", &of_event).await)?.is_some() {
        matches.push(("event", links.event(text)));
    }
    let lower = text.to_ascii_lowercase();
    let block = lower.trim_start_matches("block").trim_start_matches([' ', '#']);
    if super::block::is_id(block)
        && unless_absent(visit.open(&format!("blocks/{block}"), NO_PARAMETERS).await)?.is_some()
    {
        matches.push(("block", links.page("block", &[("id", block)])));
    }
    Ok(matches)
}

/// Treats a failed look-up as no match, since the search that follows reports what is wrong. Only a
/// rate limit is an error, because that search might pass it and say that nothing was found.
fn unless_absent<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.status() == StatusCode::TOO_MANY_REQUESTS => Err(error),
        other => Ok(other.ok()),
    }
}

fn conditions(search: &Search, links: &Links) -> Vec<Condition> {
    let has_field = |at: usize, name: &String| {
        FIELDS.contains(&&**name) && search.0.iter().position(|it| it.0 == *name) == Some(at)
    };
    let condition = |(at, (name, value)): (usize, &(String, String))| {
        let path = name.strip_prefix("details.").unwrap_or(name);
        let comparison = |(sign, suffix): &(&str, &str)| {
            let path = path.strip_suffix(suffix).filter(|it| !it.ends_with('~') || *sign == "=")?;
            Some(format!("{} {sign}", visible(path, NAME_CHARS)))
        };
        Condition {
            name: name.clone(),
            value: value.clone(),
            label: OPERATORS.iter().find_map(comparison).expect("every name has the empty suffix"),
            shown_value: visible(value, NAME_CHARS),
            remove_url: links.page("search", &[&search.0[..at], &search.0[at + 1..]].concat()),
        }
    };
    search.0.iter().enumerate().filter(|(at, it)| !has_field(*at, &it.0)).map(condition).collect()
}
