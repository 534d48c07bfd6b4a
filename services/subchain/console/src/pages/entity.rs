//! The entity page: an entity's state now or on a date, and a timeline of what each event changed.

use askama::Template;
use axum::{http::StatusCode, response::Response};
use jiff::civil::Date;
use selvage_api::{EntityState, RawJson, SearchPage, Status};
use selvage_serve::api::{Error, Query};

use crate::{
    details::{self, Changes, Details, Limits},
    event::{Event, Row},
    format::{FULL_CHARS, Time, visible},
    links::Links,
    problem::Problem,
    query::Search,
    visit::{Frame, Visit, respond},
};

const PAGE_EVENTS: usize = 25;
const CHANGES: Limits = Limits { rows: 12, chars: 120 };
const STATE_DETAILS: Limits = Limits { rows: 50, chars: 200 };

#[derive(Template)]
#[template(path = "entity.html")]
struct Page {
    frame: Frame,
    id: String,
    name: String,
    /// The date whose state is shown, or an empty string for the present.
    date: String,
    state: Option<State>,
    /// Why the state could not be read. An entity that has no state is not a problem.
    problem: Option<Problem>,
    entries: Vec<Entry>,
    url: String,
    csv_url: String,
    first_url: Option<String>,
    next_url: Option<String>,
}

struct State {
    version: u64,
    row: Row,
    recorded: Option<Time>,
    details: Details,
}

/// One event of the timeline.
struct Entry {
    row: Row,
    /// How the event's details differ from those of the last committed event before it.
    changes: Changes,
    /// Why the event did not change the state, if it did not.
    failure: Option<String>,
}

/// Handles `GET entity`.
pub(super) async fn get(visit: Visit, query: Query) -> Result<Response, Error> {
    let (id, cursor, links) = (super::id(&query)?, query.text("cursor"), &visit.links);
    let date: Option<Date> =
        query.parse("date", || "a date such as 2026-03-01".into(), |text| text.parse().ok())?;
    let (entries, next) = timeline(&visit, id, cursor).await?;
    if entries.is_empty() && cursor.is_none() {
        let whose = if visit.is_restricted() { " from your party" } else { "" };
        let message = format!("The chain has no event{whose} about the entity '{id:.512}'");
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    }
    let (state, problem) = match state(&visit, id, date).await {
        Ok(state) => (Some(state), None),
        Err(error) if matches!(error.status().as_u16(), 403 | 404) => (None, None),
        Err(error) => (None, Some(error.into())),
    };
    let page = Page {
        frame: visit.frame("", id),
        id: id.into(),
        name: visible(id, FULL_CHARS),
        date: date.map(|it| it.to_string()).unwrap_or_default(),
        state,
        problem,
        entries,
        url: links.entity(id),
        csv_url: links.page("search.csv", &[("entity_id", id)]),
        first_url: cursor.map(|_| links.entity(id)),
        next_url: next.map(|cursor| links.page("entity", &[("id", id), ("cursor", &*cursor)])),
    };
    respond(page).await
}

/// Reads the entity's state as the chain had it at the end of `date`, or now.
async fn state(visit: &Visit, id: &str, date: Option<Date>) -> Result<State, Error> {
    let mut parameters = vec![("id", id.to_owned())];
    parameters.extend(date.map(|date| ("as_of", format!("{date}T23:59:59.999999Z"))));
    let convert = |found: EntityState, links: &Links| {
        let event = Event::parse(&found.state);
        State {
            version: found.version,
            row: event.row(links),
            recorded: event.time("timestamp"),
            details: details::list(event.get("details"), STATE_DETAILS, links),
        }
    };
    visit.parse(visit.get("entities/-", &parameters).await?, convert).await
}

/// Returns one page of the timeline, newest first, and the cursor of the next page.
async fn timeline(
    visit: &Visit,
    id: &str,
    cursor: Option<&str>,
) -> Result<(Vec<Entry>, Option<String>), Error> {
    let mut search = Search(vec![("entity_id".into(), id.into())]);
    let body = visit.get("events", &search.for_api(PAGE_EVENTS, cursor)).await?;
    let next = visit.parse(body.clone(), |page: SearchPage, _| page.next_cursor).await?;

    // The page's oldest event is compared with the last committed event before the page.
    let mut earlier = None;
    if next.is_some() {
        search.0.push(("status".into(), "committed".into()));
        let body = visit.get("events", &search.for_api(1, next.as_deref())).await?;
        earlier = visit.parse(body, |mut page: SearchPage, _| page.events.pop()).await?;
    }
    let convert = move |page: SearchPage, links: &Links| entries(&page.events, earlier, links);
    Ok((visit.parse(body, convert).await?, next))
}

/// Builds the entries for `events`, which are newest first and follow the state `earlier`.
fn entries(events: &[RawJson], earlier: Option<RawJson>, links: &Links) -> Vec<Entry> {
    let (mut state, mut entries) = (earlier.as_ref().map(Event::parse), Vec::new());
    for event in events.iter().rev().map(Event::parse) {
        let failure = match (event.status(), event.expectation()) {
            (Status::Committed, _) => None,
            (Status::Conflict, _) if event.get("atomic_group").is_some() => {
                Some("Its atomic group lost a conflict".into())
            }
            (Status::Conflict, Some(expected)) => {
                Some(format!("It expected {expected} and lost a conflict"))
            }
            _ => Some("The Committer did not accept it".into()),
        };
        let before = state.as_ref().and_then(|it| it.get("details"));
        let changes = details::compare(before, event.get("details"), CHANGES, links);
        let is_committed = failure.is_none();
        entries.push(Entry { row: event.row(links), changes, failure });
        if is_committed {
            state = Some(event);
        }
    }
    entries.reverse();
    entries
}
