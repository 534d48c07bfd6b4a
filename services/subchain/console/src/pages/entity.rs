//! The entity page: an entity's lineage, its state now or on a date, and a timeline of what each
//! event changed.

use askama::Template;
use axum::{http::StatusCode, response::Response};
use jiff::civil::Date;
use selvage_api::{EntityState, SearchPage};
use selvage_serve::api::{Error, Query};

use crate::{
    details::{self, Details, Limits, Source},
    erased,
    event::{Event, Row, parse_json},
    format::{FULL_CHARS, Time, visible},
    lineage::{Drawing, NODE_HEIGHT, NODE_WIDTH, Side},
    links::Links,
    problem::Problem,
    query::Search,
    timeline::{self, Entry},
    visit::{Frame, Visit, respond},
};

const PAGE_EVENTS: usize = 25;
const STATE_DETAILS: Limits = Limits { rows: 50, chars: 200 };
/// How much of the lineage is drawn in each direction.
const LINEAGE_LIMITS: [(&str, &str); 2] = [("depth", "4"), ("limit", "30")];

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
    /// The drawing if the entity has links, or why they could not be read.
    lineage: Result<Option<Drawing>, Problem>,
    entries: Vec<Entry>,
    url: String,
    csv_url: String,
    bundle_url: String,
    first_url: Option<String>,
    next_url: Option<String>,
}

struct State {
    version: u64,
    /// The entity's latest committed event.
    row: Row,
    recorded: Option<Time>,
    /// The latest value of each detail, or `None` if they are too large for the API to keep.
    details: Option<Details>,
}

/// Handles `GET entity`.
pub(super) async fn get(visit: Visit, query: Query) -> Result<Response, Error> {
    let (id, cursor, links) = (super::id(&query)?, query.text("cursor"), &visit.links);
    let date: Option<Date> =
        query.parse("date", || "a date such as 2026-03-01".into(), |text| text.parse().ok())?;
    let (entries, next) = timeline(&visit, id, cursor).await?;
    let (mut state, mut lineage) = (Ok(None), Ok(None));
    // Both depend on other parties' events.
    if !visit.is_restricted() {
        state = unless_absent(read_state(&visit, id, date).await);
        lineage = unless_absent(read_lineage(&visit, id).await).map(Option::flatten);
    }
    // An entity without events has a page if it is the input of another.
    if entries.is_empty() && cursor.is_none() && matches!(lineage, Ok(None)) {
        let whose = if visit.is_restricted() { " from your party" } else { "" };
        let message = format!("The chain has no event{whose} about the entity '{id:.512}'");
        return Err(Error::new(StatusCode::NOT_FOUND, message));
    }
    let (state, problem) = state.map_or_else(|problem| (None, Some(problem)), |it| (it, None));
    let page = Page {
        frame: visit.frame("", id),
        id: id.into(),
        name: visible(id, FULL_CHARS),
        date: date.map(|it| it.to_string()).unwrap_or_default(),
        state,
        problem,
        lineage,
        entries,
        url: links.entity(id),
        csv_url: links.page("search.csv", &[("entity_id", id)]),
        bundle_url: links.page("search.bundle", &[("entity_id", id)]),
        first_url: cursor.map(|_| links.entity(id)),
        next_url: next.map(|cursor| links.page("entity", &[("id", id), ("cursor", &*cursor)])),
    };
    respond(page).await
}

fn unless_absent<T>(result: Result<T, Error>) -> Result<Option<T>, Problem> {
    match result {
        Err(error) if matches!(error.status().as_u16(), 403 | 404) => Ok(None),
        other => other.map(Some).map_err(Problem::from),
    }
}

/// Reads the entity's state as the chain had it at the end of `date`, or now.
async fn read_state(visit: &Visit, id: &str, date: Option<Date>) -> Result<State, Error> {
    let mut parameters = vec![("id", id.to_owned())];
    parameters.extend(date.map(|date| ("as_of", format!("{date}T23:59:59.999999Z"))));
    let convert = |found: EntityState, links: &Links| {
        let event = Event::parse(&found.state);
        let list = |raw| {
            let values = &parse_json(raw);
            let source = Source { values: Some(values), erased: erased::of_entity(values, links) };
            details::list(&source, STATE_DETAILS, links)
        };
        State {
            version: found.version,
            row: event.row(links),
            recorded: event.time("timestamp"),
            details: found.details.as_ref().map(list),
        }
    };
    visit.parse(visit.get("entities/-", &parameters).await?, convert).await
}

async fn read_lineage(visit: &Visit, id: &str) -> Result<Option<Drawing>, Error> {
    let mut sides = Vec::new();
    for direction in ["back", "forward"] {
        let parameters = [[("id", id), ("direction", direction)], LINEAGE_LIMITS].concat();
        let body = visit.get("entities/-/lineage", &parameters).await?;
        sides.push(visit.parse(body, |page, _| Side::new(page)).await?);
    }
    Ok(Drawing::new(id, &sides, &visit.links))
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

    // The page's events may follow or correct those before the page.
    let mut earlier = Vec::new();
    if next.is_some() {
        search.0.push(("status".into(), "committed".into()));
        let body = visit.get("events", &search.for_api(PAGE_EVENTS, next.as_deref())).await?;
        earlier = visit.parse(body, |page: SearchPage, _| page.events).await?;
    }
    let convert =
        move |page: SearchPage, links: &Links| timeline::entries(&page.events, &earlier, links);
    Ok((visit.parse(body, convert).await?, next))
}
